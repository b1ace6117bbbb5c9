//! What crosses threads: chunks and their memory, control messages, and the wake-up that goes with them.

mod account;
mod ack;
mod bell;
mod feed;
mod messages;
mod post;

pub(crate) use account::{Account, Block};
pub use ack::Ack;
pub(crate) use ack::{AckId, Verdict};
pub(crate) use bell::Bell;
pub(crate) use feed::{Feed, Intake};
pub(crate) use messages::*;
pub(crate) use post::{Mailbox, Post, mailbox, poll_waker};
