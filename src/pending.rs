//! The result of a call that another thread completes.

use std::fmt;
use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::task::{Context, Poll, Waker};
use std::thread::{self, ThreadId};
use std::time::Instant;

use crate::error::{Error, ErrorKind};
use crate::limits::START_GRACE;
use crate::partition::Partition;
use crate::stats::{Board, WorkerGauges, lock};

/// The outcome of a call that the runtime completes later. Await it on any executor, or [`wait`](Self::wait).
/// Dropping it cancels nothing.
pub struct Pending {
    shared: Arc<Shared>,
    board: Arc<Board>,
}

/// One share of the work behind a [`Pending`], which completes when the last share is settled.
pub(crate) struct Promise {
    shared: Arc<Shared>,
    outcome: Option<Result<(), Error>>,
}

struct Shared {
    progress: Mutex<Progress>,
    changed: Condvar,
}

struct Progress {
    open: usize,
    outcome: Result<(), Error>,
    waker: Option<Waker>,
    /// The workers that must run for it to complete. For a handover, only until they have released the partition.
    needs: Vec<(Arc<WorkerGauges>, Option<Partition>)>,
}

impl Pending {
    pub(crate) fn new(board: &Arc<Board>) -> (Promise, Self) {
        let progress = Mutex::new(Progress { open: 1, outcome: Ok(()), waker: None, needs: Vec::new() });
        let shared = Arc::new(Shared { progress, changed: Condvar::new() });
        (Promise { shared: Arc::clone(&shared), outcome: None }, Self { shared, board: Arc::clone(board) })
    }

    /// Blocks until the call completes.
    ///
    /// # Errors
    /// The call's own, or [`ErrorKind::Usage`] where waiting would never end: on the worker's or stream's thread that
    /// has to carry the call out, or when the runtime is not started within five seconds. The call itself goes on.
    pub fn wait(self) -> Result<(), Error> {
        let (me, since) = (Some(thread::current().id()), Instant::now());
        let mut progress = lock(&self.shared.progress);
        while progress.open > 0 {
            let is_released = |partition: &Partition| partition.gauges().released.load(Relaxed);
            let mut needed = progress.needs.iter().filter(|(_, until)| !until.as_ref().is_some_and(is_released));
            // A stream that nobody has polled is most likely still in this thread's hands.
            let is_mine = |driver: Option<ThreadId>| driver == me || driver.is_none() && since.elapsed() >= START_GRACE;
            if needed.any(|(worker, _)| is_mine(*lock(&worker.driver))) {
                let why = "`Pending::wait` was called on the thread that has to complete it; \
                           drop the `Pending`, or wait on another thread";
                return Err(Error::new(ErrorKind::Usage, why));
            }
            if since.elapsed() >= START_GRACE && !self.board.post().started {
                let why = "`Pending::wait` was called, but the runtime has not been started with `run` or `streams`";
                return Err(Error::new(ErrorKind::Usage, why));
            }
            progress =
                self.shared.changed.wait_timeout(progress, START_GRACE).unwrap_or_else(PoisonError::into_inner).0;
        }
        progress.outcome.clone()
    }
}

impl Future for Pending {
    type Output = Result<(), Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut progress = lock(&self.shared.progress);
        if progress.open == 0 {
            return Poll::Ready(progress.outcome.clone());
        }
        progress.waker = Some(cx.waker().clone());
        Poll::Pending
    }
}

impl fmt::Debug for Pending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pending").field("complete", &(lock(&self.shared.progress).open == 0)).finish()
    }
}

impl Promise {
    pub(crate) fn fork(&self) -> Self {
        lock(&self.shared.progress).open += 1;
        Self { shared: Arc::clone(&self.shared), outcome: None }
    }

    pub(crate) fn needs(&self, worker: &Arc<WorkerGauges>, until_released: Option<&Partition>) {
        lock(&self.shared.progress).needs.push((Arc::clone(worker), until_released.cloned()));
        self.shared.changed.notify_all();
    }

    pub(crate) fn keep(self) {
        self.settle(Ok(()));
    }

    pub(crate) fn settle(mut self, outcome: Result<(), Error>) {
        self.outcome = Some(outcome);
    }
}

/// A share that is dropped unsettled fails, so no `Pending` outlives its runtime unanswered.
impl Drop for Promise {
    fn drop(&mut self) {
        let stopped = || Err(Error::new(ErrorKind::Stopped, "the runtime stopped before the call could complete"));
        let outcome = self.outcome.take().unwrap_or_else(stopped);
        let mut progress = lock(&self.shared.progress);
        if progress.outcome.is_ok() {
            progress.outcome = outcome;
        }
        progress.open -= 1;
        if progress.open == 0 {
            let waker = progress.waker.take();
            drop(progress);
            self.shared.changed.notify_all();
            waker.into_iter().for_each(Waker::wake);
        }
    }
}
