//! Turns chunks into records, on a worker's thread for a [`Handler`] or on the caller's thread for a [`Stream`].
//!
//! | Part | Owns |
//! | --- | --- |
//! | `runner`, `stream` | The thread, the clock and the user's code. Each drives one engine |
//! | `engine` | The inbox. It decides what happens next, and passes each event to the part below that it concerns |
//! | `calls` | The calls other than `record` that are due, and the flush timer |
//! | `acks` | Which partitions each open `Ack` holds back |
//! | `scheduler` | Whose turn it is, and the timers of retries |
//! | `queues`, `queue` | Each partition's chunks, position and watermark |
//! | `turn` | The batch being read, and the loop over its records |

mod acks;
mod calls;
mod context;
mod engine;
mod failure;
mod handler;
mod ownership_list;
mod queue;
mod queues;
mod runner;
mod scheduler;
mod sleep;
mod stream;
mod turn;

pub use context::{Context, Span};
pub(crate) use engine::{Engine, Wiring};
pub use failure::Failure;
pub use handler::{Handler, handler_fn};
pub(crate) use runner::{DeadLetters, Progress, Runner};
pub use stream::{Event, Stream};
