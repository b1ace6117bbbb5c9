//! What crosses threads: chunks on their rings, control messages, and the wake-up that goes with both.

mod ack;
mod control;
mod cursor;
mod messages;
mod notify;
mod pending;
mod ring;

pub use ack::Ack;
pub(crate) use ack::{AckId, Rejection, Verdict};
pub(crate) use control::{Receiver, Sender, channel, poll_waker};
pub(crate) use cursor::{Cursor, Generation, Origin, Return, Stamp};
pub(crate) use messages::*;
pub(crate) use notify::Notify;
pub use pending::Pending;
pub(crate) use pending::{Promise, Started, WorkerThread};
pub(crate) use ring::{ChunkReceiver, ChunkSender};
