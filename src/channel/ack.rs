//! The handle through which deferred work is finished from any thread.

use std::fmt;

use super::{Sender, ToWorker};
use crate::error::{BoxError, Error};
use crate::record::OwnedRecord;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct AckId(pub u64);

pub(crate) enum Verdict {
    Done,
    Failed(BoxError),
    Rejected(Box<Rejection>),
    Dropped,
    /// The dead letter that the `Ack` waited for has been stored, or cannot be.
    DeadLettered(Result<(), Error>),
}

pub(crate) struct Rejection {
    pub record: OwnedRecord,
    pub cause: BoxError,
}

/// Unfinished work, from [`Context::defer`](crate::Context::defer). The commit does not pass it until
/// [`done`](Self::done) is called.
///
/// Acks finish in any order, on any thread. Dropping one never counts as success: while its partition is active that
/// stops the runtime, and during a revocation it holds the commit where it is. Once
/// [`Partition::is_owned`](crate::Partition::is_owned) is false, an `Ack` does nothing.
///
/// ```compile_fail
/// #![deny(unused_must_use)]
/// fn forget(cx: &mut pinlane::Context<'_>) {
///     cx.defer();
/// }
/// ```
#[must_use = "the commit waits for this Ack; dropping it stops the runtime"]
pub struct Ack {
    id: AckId,
    worker: Option<Sender<ToWorker>>,
}

impl Ack {
    pub(crate) fn new(id: AckId, worker: Sender<ToWorker>) -> Self {
        Self { id, worker: Some(worker) }
    }

    /// The work is finished and safe: the commit may pass it.
    pub fn done(mut self) {
        self.finish(Verdict::Done);
    }

    /// The work failed. The runtime stops with this error, and the commit stays before the work.
    pub fn fail(mut self, error: impl Into<BoxError>) {
        self.finish(Verdict::Failed(error.into()));
    }

    /// This record can never succeed, and any other work that the `Ack` stands for is done. The record goes to
    /// `run.dead.letter.topic`, and the commit may pass it once it is stored there. With no such topic, and on a
    /// stream, the runtime stops as after [`fail`](Self::fail).
    ///
    /// ```
    /// # use pinlane::{Ack, OwnedRecord};
    /// fn finish(record: OwnedRecord, ack: Ack) {
    ///     match record.value() {
    ///         Some(_) => ack.done(),
    ///         None => ack.reject(record, "the order has no value"),
    ///     }
    /// }
    /// ```
    pub fn reject(mut self, record: OwnedRecord, error: impl Into<BoxError>) {
        self.finish(Verdict::Rejected(Box::new(Rejection { record, cause: error.into() })));
    }

    fn finish(&mut self, verdict: Verdict) {
        match (self.worker.take(), verdict) {
            (Some(worker), Verdict::Done) => worker.send(ToWorker::Acked(self.id, Verdict::Done)),
            (Some(worker), verdict) => worker.send_urgent(ToWorker::Acked(self.id, verdict)),
            (None, _) => {}
        }
    }
}

impl Drop for Ack {
    fn drop(&mut self) {
        self.finish(Verdict::Dropped);
    }
}

impl fmt::Debug for Ack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Ack").field(&self.id.0).finish()
    }
}
