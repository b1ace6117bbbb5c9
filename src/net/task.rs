//! Work that may block, kept off the event loops.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

use crossbeam_channel::{Receiver, bounded};
use mio::Waker;

use super::error::Cause;
use crate::limits::MAX_HELPER_THREADS;

/// Starts helper threads for one connection.
#[derive(Clone)]
pub(super) struct Helpers {
    pub waker: Arc<Waker>,
    /// How many run in the whole runtime. Only a count: it orders nothing.
    pub running: Arc<AtomicUsize>,
}

/// A result that arrives later. Dropping it abandons the thread, which nothing can interrupt.
pub(super) struct Task<T>(Receiver<Result<T, Cause>>);

impl Helpers {
    /// Runs `job` on a thread of its own, then wakes the connection's loop.
    pub(super) fn spawn<T: Send + 'static>(&self, job: impl FnOnce() -> Result<T, Cause> + Send + 'static) -> Task<T> {
        let (sender, receiver) = bounded(1);
        let Self { waker, running } = self.clone();
        let others = running.fetch_add(1, Relaxed);
        let started = if others < MAX_HELPER_THREADS {
            thread::Builder::new().name("pinlane-dial".into()).spawn(move || {
                // Either fails only when the connection has gone, or its deadline is about to end the wait.
                let _ = sender.send(job());
                let _ = waker.wake();
                running.fetch_sub(1, Relaxed);
            })
        } else {
            Err(io::Error::other("too many earlier name lookups or token requests have not returned"))
        };
        match started {
            Ok(_) => Task(receiver),
            Err(error) => {
                self.running.fetch_sub(1, Relaxed);
                Task::finished(Err(error.into()))
            }
        }
    }
}

impl<T> Task<T> {
    pub(super) fn finished(result: Result<T, Cause>) -> Self {
        let (sender, receiver) = bounded(1);
        let _ = sender.send(result);
        Self(receiver)
    }

    pub(super) fn is_finished(&self) -> bool {
        !self.0.is_empty()
    }

    /// Gives the result once.
    pub(super) fn take(&mut self) -> Result<Option<T>, Cause> {
        self.0.try_recv().ok().transpose()
    }
}
