//! Async handlers: many calls at once, in order for each key.
//!
//! | Part | Owns | Thread |
//! | --- | --- | --- |
//! | `runner` | An engine, the timers, and what each call's end leads to | The worker's |
//! | `partition` | One partition's calls, failures and handover | The worker's |
//! | `unfinished` | Its records that are read and not finished, chained by key | The worker's |
//! | `call_queue` | The calls that may start, `run.concurrency` and `run.rate` | All workers and tasks, under one lock |
//! | `task` | The user's future, its timeout and its cancellation | tokio's |
//! | `output` | The messages that a call has sent | tokio's |
//!
//! A record is copied out of its chunk, so that one which waits long pins no block. It enters the call queue when all
//! earlier records of its key are finished. Only `task` knows of tokio, so the simulation runs all the rest.

mod call_queue;
mod handler;
mod limits;
mod output;
mod partition;
mod runner;
mod task;
mod unfinished;

pub(crate) use call_queue::CallQueue;
#[cfg(all(test, feature = "testing"))]
pub(crate) use call_queue::{CallOutcome, CallTask};
pub use handler::{AsyncContext, AsyncHandler, async_handler_fn};
pub(crate) use output::MessageWriter;
pub(crate) use runner::KeyedRunner;
pub(crate) use task::tokio_spawner;
