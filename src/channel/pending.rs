//! The result of a call that another thread completes.

use std::fmt;
use std::pin::Pin;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::task::{Context, Poll, Waker};
use std::thread::{self, ThreadId};
use std::time::Instant;

use crate::error::{Error, ErrorKind};
use crate::limits::START_GRACE;
use crate::partition::Partition;
use crate::sync::lock;

/// The outcome of a call that the runtime completes later. Await it on any executor, or [`wait`](Self::wait).
/// Dropping it cancels nothing.
pub struct Pending {
    shared: Arc<Shared>,
    started: Started,
}

/// One part of the work behind a [`Pending`], which completes when the last part is settled.
pub(crate) struct Promise {
    shared: Arc<Shared>,
    outcome: Option<Result<(), Error>>,
}

/// Whether the threads that complete calls have been started. Waiting for them is a mistake until then.
#[derive(Clone, Debug, Default)]
pub(crate) struct Started(Arc<AtomicBool>);

/// The thread that last ran a worker or polled a stream. That thread must not wait for the worker.
#[derive(Clone, Debug, Default)]
pub(crate) struct WorkerThread(Arc<Mutex<Option<ThreadId>>>);

struct Shared {
    completion: Mutex<Completion>,
    changed: Condvar,
}

struct Completion {
    open_promises: usize,
    outcome: Result<(), Error>,
    waker: Option<Waker>,
    needs: Vec<NeededWorker>,
}

/// A worker that must run for the call to complete.
struct NeededWorker {
    thread: WorkerThread,
    /// In a handover, the worker is needed only until it has released this partition.
    until_released: Option<Partition>,
}

impl Started {
    pub(crate) fn set(&self) {
        self.0.store(true, Relaxed);
    }
}

impl WorkerThread {
    /// Notes that the calling thread runs the worker.
    pub(crate) fn claim(&self) {
        *lock(&self.0) = Some(thread::current().id());
    }
}

impl NeededWorker {
    fn is_this_thread(&self, is_past_grace: bool) -> bool {
        if self.until_released.as_ref().is_some_and(|partition| partition.shared().worker.released.load(Relaxed)) {
            return false;
        }
        match *lock(&self.thread.0) {
            Some(thread) => thread == thread::current().id(),
            // A stream that nobody has polled for so long is most likely still in this thread's hands.
            None => is_past_grace,
        }
    }
}

impl Pending {
    pub(crate) fn new(started: &Started) -> (Promise, Self) {
        let completion = Mutex::new(Completion { open_promises: 1, outcome: Ok(()), waker: None, needs: Vec::new() });
        let shared = Arc::new(Shared { completion, changed: Condvar::new() });
        (Promise { shared: Arc::clone(&shared), outcome: None }, Self { shared, started: started.clone() })
    }

    /// Blocks until the call completes.
    ///
    /// # Errors
    /// The call's own, or [`ErrorKind::Usage`] where waiting would never end: on the worker's or stream's thread that
    /// has to carry the call out, or when the runtime is not started within five seconds. The call itself goes on.
    pub fn wait(self) -> Result<(), Error> {
        let since = Instant::now();
        let mut completion = lock(&self.shared.completion);
        while completion.open_promises > 0 {
            let is_past_grace = since.elapsed() >= START_GRACE;
            if completion.needs.iter().any(|worker| worker.is_this_thread(is_past_grace)) {
                let why = "`Pending::wait` was called on the thread that has to complete it; \
                           drop the `Pending`, or wait on another thread";
                return Err(Error::new(ErrorKind::Usage, why));
            }
            if is_past_grace && !self.started.0.load(Relaxed) {
                let why = "`Pending::wait` was called, but the runtime has not been started with `run` or `streams`";
                return Err(Error::new(ErrorKind::Usage, why));
            }
            let waited = self.shared.changed.wait_timeout(completion, START_GRACE);
            completion = waited.unwrap_or_else(PoisonError::into_inner).0;
        }
        completion.outcome.clone()
    }
}

impl Future for Pending {
    type Output = Result<(), Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut completion = lock(&self.shared.completion);
        if completion.open_promises == 0 {
            return Poll::Ready(completion.outcome.clone());
        }
        completion.waker = Some(cx.waker().clone());
        Poll::Pending
    }
}

impl fmt::Debug for Pending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pending").field("complete", &(lock(&self.shared.completion).open_promises == 0)).finish()
    }
}

impl Promise {
    /// Adds another part to the same call.
    pub(crate) fn fork(&self) -> Self {
        lock(&self.shared.completion).open_promises += 1;
        Self { shared: Arc::clone(&self.shared), outcome: None }
    }

    /// Notes that the call cannot complete unless this worker runs, so that `wait` on its thread fails at once.
    pub(crate) fn needs(&self, thread: &WorkerThread, until_released: Option<&Partition>) {
        let worker = NeededWorker { thread: thread.clone(), until_released: until_released.cloned() };
        lock(&self.shared.completion).needs.push(worker);
        self.shared.changed.notify_all();
    }

    pub(crate) fn keep(self) {
        self.settle(Ok(()));
    }

    pub(crate) fn settle(mut self, outcome: Result<(), Error>) {
        self.outcome = Some(outcome);
    }
}

/// A promise that is dropped unsettled fails, so no `Pending` outlives its runtime unanswered.
impl Drop for Promise {
    fn drop(&mut self) {
        let stopped = || Err(Error::new(ErrorKind::Stopped, "the runtime stopped before the call could complete"));
        let outcome = self.outcome.take().unwrap_or_else(stopped);
        let mut completion = lock(&self.shared.completion);
        if completion.outcome.is_ok() {
            completion.outcome = outcome;
        }
        completion.open_promises -= 1;
        if completion.open_promises > 0 {
            return;
        }
        let waker = completion.waker.take();
        drop(completion);
        self.shared.changed.notify_all();
        if let Some(waker) = waker {
            waker.wake();
        }
    }
}
