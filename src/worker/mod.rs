//! Turns chunks into records, on a worker's thread for a [`Handler`] or on the caller's thread for a [`Stream`].
//!
//! | Part | Owns |
//! | --- | --- |
//! | `runner`, `stream` | The thread, the clock and the user's code. Each drives one engine |
//! | `keyed` | The same for an async handler, whose records it orders by key |
//! | `engine` | The inbox and the flush timer. It decides what happens next, and passes each event to the part below that it concerns |
//! | `calls` | The calls other than `record` that are due |
//! | `acks` | Which partitions each open `Ack` holds back |
//! | `dead_letters` | The way to the dead-letter topic, and the rejected records that wait for it |
//! | `scheduler` | Whose turn it is, and the timers of retries |
//! | `rate` | When `run.rate` lets the next record go |
//! | `stalls` | What partitions that wait may keep of their prefetch |
//! | `queues`, `queue` | Each partition's chunks, position and watermark |
//! | `turn` | The batch being read, and the loop over its records |

mod acks;
mod calls;
mod context;
mod dead_letters;
mod engine;
mod failure;
mod handler;
#[cfg(feature = "tokio")]
pub(crate) mod keyed;
mod ownership_list;
mod queue;
mod queues;
mod rate;
mod runner;
mod scheduler;
mod sleep;
mod stalls;
mod stream;
mod turn;

pub use context::{Context, Span};
pub(crate) use dead_letters::DeadLetterWriter;
pub(crate) use engine::{Engine, WorkerWiring};
pub use failure::Failure;
pub use handler::{Handler, handler_fn};
pub(crate) use runner::{Progress, Runner};
pub use stream::{Event, Stream};
