//! The thread that turns chunks into records for a handler, or the same work lent to a caller as a stream.

mod context;
mod engine;
mod handler;
mod queue;
mod runner;
mod sleep;
mod stream;
mod turn;

pub use context::{Context, Span};
pub(crate) use engine::{Engine, Wiring};
pub use handler::{Failure, Handler, handler_fn};
pub(crate) use runner::{DeadLetters, Progress, Runner};
pub use stream::{Event, Stream};
