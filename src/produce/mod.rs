//! Writes records. There are two ways in, and both lead to an outbox, which gets sealed batches stored.
//!
//! ```text
//! any thread ── Producer ── inbox ──► sealer ──┐
//!                                              ├── outbox ── brokers
//! a handler ─── Context ─── output ─► courier ─┘
//! ```
//!
//! | Part | Owns | Thread |
//! | --- | --- | --- |
//! | `standalone` | The `Producer`: its lock, its batches and its deliveries | Callers', and the producer's |
//! | `output` | One worker's batches, their compression, and which flush waits for which | The worker's |
//! | `courier` | The order of that worker's batches and commits | The courier's |
//! | `outbox` | Metadata, sequence numbers, retries, connections and transactions | The producer's or the courier's |
//! | `driver` | The sockets and the clock | The same |
//!
//! All writes are idempotent and wait for all in-sync replicas.

mod courier;
mod dead_letter;
mod driver;
mod limits;
mod message;
mod outbox;
mod output;
mod parcels;
mod partitioner;
mod spares;
mod standalone;
#[cfg(all(test, feature = "testing"))]
mod tests;

pub(crate) use self::courier::Courier;
pub(crate) use self::dead_letter::with_dead_letter;
pub(crate) use self::driver::drive;
#[cfg(all(test, feature = "testing"))]
pub(crate) use self::driver::{Supplier, run_round};
pub use self::message::Message;
#[cfg(feature = "tokio")]
pub(crate) use self::message::OwnedMessage;
pub(crate) use self::outbox::SharedIdentity;
pub(crate) use self::output::{Output, OutputNews};
#[cfg(feature = "testing")]
pub(crate) use self::parcels::{CourierLink, CourierReport, Parcel, ToCourier};
pub use self::standalone::{Delivery, Producer};
