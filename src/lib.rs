//! A Kafka consumer runtime.
#![warn(missing_docs)]

#[cfg(feature = "cli")]
mod admin;

#[cfg(feature = "cli")]
mod cli;

mod cluster;

mod config;

mod error;
mod group;
mod ids;
mod limits;

mod net;

mod partition;

mod producer;

mod record;

#[cfg(feature = "cli")]
mod sink;

mod stats;

#[cfg(feature = "testing")]
pub mod testing;

mod varint;
mod wire;

pub use config::Config;
pub use error::{BoxError, Error, ErrorKind};
pub use partition::{Partition, Revoke, Start};
pub use record::{Headers, OwnedRecord, Record};
pub use stats::status;
pub use stats::status::Status;
