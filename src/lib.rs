//! A Kafka consumer runtime.
#![warn(missing_docs)]

#[cfg(feature = "cli")]
mod admin;

#[cfg(feature = "cli")]
mod cli;

mod cluster;
mod commit;
mod conductor;

mod config;

mod error;
mod fetch;
mod fetcher;
mod group;
mod ids;
mod limits;

mod net;

mod partition;
mod pending;

mod producer;

mod record;
mod ring;
mod runtime;

#[cfg(feature = "cli")]
mod sink;

mod stats;

#[cfg(feature = "testing")]
pub mod testing;

mod varint;
mod wire;
mod worker;

#[cfg(feature = "cli")]
pub use cli::{binary_main, main};
pub use config::Config;
pub use error::{BoxError, Error, ErrorKind};
pub use partition::{Partition, Revoke, Start};
pub use pending::Pending;
pub use record::{Headers, OwnedRecord, Record};
pub use ring::Ack;
pub use runtime::{Handle, Runtime, Worker};
pub use stats::status;
pub use stats::status::Status;
pub use worker::{Context, Event, Failure, Handler, Span, Stream, handler_fn};
