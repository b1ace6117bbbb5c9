//! What callers and the producer's thread share: new messages, the count of bytes held, and the request to stop.

use std::mem;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use mio::Waker;

use super::queue::Settled;
use super::{Done, Full, Message, stopped};
use crate::error::{Error, ErrorKind};
use crate::limits::PRODUCER_QUEUE_BYTES;

pub(super) struct Inbox {
    waker: Arc<Waker>,
    state: Mutex<InboxState>,
    /// Signalled when messages settle and when the thread ends.
    progress: Condvar,
}

#[derive(Default)]
struct InboxState {
    arrived: Vec<(Message, Option<Done>)>,
    /// The size of every message that has not settled.
    bytes: usize,
    flushers: usize,
    /// The first failure that no callback was told of.
    unreported: Option<Error>,
    /// Why messages are being held up, if they are.
    trouble: Option<Error>,
    close_by: Option<Instant>,
    ended: bool,
}

/// What callers want of the thread, apart from their messages.
pub(super) struct Urgency {
    /// Someone waits, so nothing lingers.
    pub hurry: bool,
    pub close_by: Option<Instant>,
}

impl InboxState {
    /// A message larger than the whole queue gets in when that is empty.
    fn has_space(&self, message: &Message) -> bool {
        self.ended || self.bytes == 0 || self.bytes + charge(message) <= PRODUCER_QUEUE_BYTES
    }
}

fn charge(message: &Message) -> usize {
    message.size() + size_of::<super::queue::QueuedMessage>()
}

impl Inbox {
    pub(super) fn new(waker: Arc<Waker>) -> Self {
        Self { waker, state: Mutex::default(), progress: Condvar::new() }
    }

    pub(super) fn push(&self, message: Message, done: Option<Done>) -> Result<(), Error> {
        let mut state = self.lock();
        if !state.has_space(&message) {
            // Every message held has a deadline, so this wait has one.
            state = self.hurry_until(state, Duration::MAX, |state| state.has_space(&message));
        }
        let unreported = state.unreported.take();
        self.admit(state, message, done);
        unreported.map_or(Ok(()), Err)
    }

    pub(super) fn try_push(&self, message: Message, done: Option<Done>) -> Result<(), Full> {
        let state = self.lock();
        if !state.has_space(&message) {
            return Err(Full);
        }
        self.admit(state, message, done);
        Ok(())
    }

    pub(super) fn flush(&self, timeout: Duration) -> Result<(), Error> {
        let mut state = self.hurry_until(self.lock(), timeout, |state| state.bytes == 0 || state.ended);
        match state.unreported.take() {
            Some(error) => Err(error),
            None if state.bytes == 0 => Ok(()),
            None if state.ended => Err(stopped()),
            None => Err(overdue(timeout, state.trouble.as_ref())),
        }
    }

    /// Returns once the thread has ended, or soon after it should have.
    pub(super) fn close(&self, within: Duration) {
        let mut state = self.lock();
        state.close_by = Some(Instant::now() + within);
        drop(self.hurry_until(state, within * 2, |state| state.ended));
    }

    /// Swaps the new messages into `arrived`, which is empty.
    pub(super) fn take(&self, arrived: &mut Vec<(Message, Option<Done>)>) -> Urgency {
        let mut state = self.lock();
        mem::swap(&mut state.arrived, arrived);
        Urgency { hurry: state.flushers > 0, close_by: state.close_by }
    }

    /// Runs the callbacks, and only then frees their space, so that a flush returns after them.
    pub(super) fn settle(&self, settled: Settled, trouble: Option<&Error>) {
        let mut bytes = 0;
        let mut unreported = None;
        for (pending, result) in settled {
            bytes += charge(&pending.message);
            match pending.done {
                Some(done) => done(result),
                None => unreported = unreported.or(result.err()),
            }
        }
        let mut state = self.lock();
        state.bytes -= bytes;
        state.unreported = state.unreported.take().or(unreported);
        state.trouble = trouble.cloned();
        drop(state);
        if bytes > 0 {
            self.progress.notify_all();
        }
    }

    /// The thread is gone: nothing more will be written.
    pub(super) fn end(&self) {
        let mut state = self.lock();
        state.ended = true;
        let arrived = mem::take(&mut state.arrived);
        drop(state);
        for done in arrived.into_iter().filter_map(|(_, done)| done) {
            done(Err(stopped()));
        }
        self.progress.notify_all();
    }

    fn admit(&self, mut state: MutexGuard<'_, InboxState>, message: Message, done: Option<Done>) {
        if state.ended {
            match done {
                Some(done) => {
                    drop(state);
                    done(Err(stopped()));
                }
                None => state.unreported = Some(stopped()),
            }
            return;
        }
        state.bytes += charge(&message);
        state.arrived.push((message, done));
        let first = state.arrived.len() == 1;
        drop(state);
        if first {
            self.wake();
        }
    }

    fn hurry_until<'a>(
        &self,
        mut state: MutexGuard<'a, InboxState>,
        timeout: Duration,
        ready: impl Fn(&InboxState) -> bool,
    ) -> MutexGuard<'a, InboxState> {
        state.flushers += 1;
        self.wake();
        let waited = self.progress.wait_timeout_while(state, timeout, |state| !ready(state));
        let (mut state, _) = waited.unwrap_or_else(PoisonError::into_inner);
        state.flushers -= 1;
        state
    }

    fn wake(&self) {
        if let Err(error) = self.waker.wake() {
            tracing::warn!(%error, "cannot wake the producer");
        }
    }

    fn lock(&self) -> MutexGuard<'_, InboxState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Takes its kind from whatever was in the way.
pub(super) fn overdue(waited: Duration, trouble: Option<&Error>) -> Error {
    let message = format!("no broker confirmed the write within {waited:?}");
    match trouble {
        Some(trouble) => Error::new(trouble.kind(), message).caused_by(trouble.clone()),
        None => Error::new(ErrorKind::Unreachable, message),
    }
}
