//! A Kafka processing runtime. One thread per broker fetches, lock-free rings carry each partition to one worker pinned
//! to a core, and only finished work is committed.
//!
//! ```no_run
//! use pinlane::{Config, Runtime, handler_fn};
//!
//! let config = Config::new()
//!     .set("bootstrap.servers", "localhost:9092")
//!     .set("group.id", "billing")
//!     .set("run.topics", "orders");
//! Runtime::new(config)?.run(|_worker| {
//!     Ok(handler_fn(|record| {
//!         println!("{} at {}: {:?}", record.partition(), record.offset(), record.value());
//!         Ok(())
//!     }))
//! })?;
//! # Ok::<(), pinlane::Error>(())
//! ```
//!
//! # Promises
//! - **No loss.** A commit never passes a record until a later [`Handler::flush`] has returned `Ok` and every [`Ack`]
//!   deferred for it is done.
//! - **Order.** While a partition is owned it stays on one worker, and its records arrive once, in offset order.
//! - **Clean handover.** A stop or rebalance that finishes within `run.drain.ms` repeats nothing.
//! - **Isolation.** A paused or retrying partition holds up no other, a blocked handler no other worker, and a dead
//!   broker no other broker's partitions.
//! - **One memory limit**, `run.memory`, whatever the number of brokers and partitions.
//! - **Nothing is silent.** Each partition is being fetched, or its [`Status`] says why not.
//!
//! # Where to start
//! | To | Use |
//! | --- | --- |
//! | Process records on pinned workers | [`Handler`] and [`Runtime::run`] |
//! | Wait for services, many records at once and in key order | `AsyncHandler` and `Runtime::run_async` |
//! | Finish records later, on other threads | [`Context::defer`] |
//! | Read on your own threads or executor | [`Runtime::streams`] |
//! | Write records | [`Producer`] |
//! | Stop, watch, or choose partitions at run time | [`Handle`] |
//!
//! # Features
//! | Feature | Brings | On by default |
//! | --- | --- | --- |
//! | `cli` | The binary, and `pinlane::main`, which gives your handler its command line, signals, logs and probes | Yes |
//! | `tokio` | Async handlers | Yes |
//! | `testing` | `pinlane::testing` | Yes |
//! | `serde` | `Serialize` for [`Status`] | Yes |
//! | `keystores`, `oauth`, `kerberos` | PKCS#12 stores and encrypted keys; tokens from a server; GSSAPI | Yes |
//! | `aws` | AWS MSK IAM | No |
//! | `registry` | `RegistryDecoder`, for Avro, Protobuf and JSON Schema | No |
//! | `http` | The binary's `http` sink | Yes |
//! | `postgres`, `jq` | The binary's `postgres` sink; its jq filters | No |
//!
//! With no features you get plain handlers, streams and the producer, with TLS, PLAIN and SCRAM.
#![warn(missing_docs)]
// Some shared code serves only one feature. The default build, which has these, finds what is really dead.
#![cfg_attr(
    not(all(feature = "cli", feature = "tokio", feature = "kerberos", feature = "oauth")),
    allow(dead_code, unused_imports)
)]

#[cfg(feature = "cli")]
mod admin;
mod channel;
#[cfg(feature = "cli")]
mod cli;
mod client;
mod commit;
mod conductor;
mod config;
mod error;
mod fetch;
#[cfg(any(feature = "cli", feature = "registry"))]
mod format;
#[cfg(pinlane_fuzz)]
#[path = "../fuzz/targets/mod.rs"]
pub mod fuzz;
mod group;
mod ids;
mod limits;
#[cfg(all(doctest, feature = "cli"))]
mod manual;
mod memory;
mod metrics;
#[cfg(pinlane_micro)]
#[path = "../benches/micro/cases.rs"]
pub mod micro;
mod named;
mod net;
mod partition;
mod produce;
mod record;
mod runtime;
#[cfg(all(test, feature = "testing"))]
mod simulation;
#[cfg(feature = "cli")]
mod sink;
mod sync;
#[cfg(feature = "testing")]
pub mod testing;
mod varint;
mod wire;
mod worker;

pub use channel::{Ack, Pending};
#[cfg(all(feature = "cli", feature = "tokio"))]
pub use cli::main_async;
#[cfg(feature = "cli")]
pub use cli::{binary_main, main};
pub use config::Config;
pub use error::{BoxError, Error, ErrorKind};
#[cfg(feature = "registry")]
pub use format::RegistryDecoder;
pub use metrics::status;
pub use metrics::status::Status;
pub use partition::{Partition, Revoke, Start};
pub use produce::{Delivery, Message, Producer};
pub use record::{Headers, OwnedRecord, Record};
pub use runtime::{Handle, Runtime, Worker};
#[cfg(feature = "tokio")]
pub use worker::keyed::{AsyncContext, AsyncHandler, async_handler_fn};
pub use worker::{Context, Event, Failure, Handler, Span, Stream, handler_fn};
