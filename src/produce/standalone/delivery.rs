//! How the outcome of a write gets from the producer's thread to whoever waits for it.
//!
//! The records that enter a batch one after the other share one [`Outcomes`], so a message costs no allocation.

use std::fmt;
use std::ops::Range;
use std::pin::Pin;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::task::{Context, Poll, Waker};

use crate::error::{Error, ErrorKind};
use crate::produce::outbox::{BatchClaim, SendOutcome};
use crate::sync::lock;

type OnOutcome = Box<dyn FnOnce(SendOutcome) + Send>;

/// The outcome of one [`Producer::send`](crate::Producer::send): the partition and the offset at which the record is
/// stored. Await it on any executor, or [`wait`](Self::wait). Dropping it cancels nothing.
///
/// After a timeout or a stop, the record may have been stored all the same.
pub struct Delivery {
    outcomes: Arc<Outcomes>,
    index: u32,
}

#[derive(Default)]
struct Outcomes {
    state: Mutex<OutcomeState>,
    changed: Condvar,
}

#[derive(Default)]
struct OutcomeState {
    /// Runs of records, each with the outcome of its first. There are several only if the batch was split.
    known: Vec<(Range<u32>, SendOutcome)>,
    wakers: Vec<(u32, Waker)>,
    callbacks: Vec<(u32, OnOutcome)>,
}

/// The duty to report on a run of consecutive records of one batch.
pub(super) struct Receipt {
    outcomes: Arc<Outcomes>,
    records: Range<u32>,
    /// The number of the flush that covers these records.
    pub flush: u64,
}

impl OutcomeState {
    fn get(&self, index: u32) -> Option<SendOutcome> {
        let (records, first) = self.known.iter().find(|(records, _)| records.contains(&index))?;
        Some(advance(first, index - records.start))
    }
}

/// The outcome of the record that comes `count` after this one. An offset that the broker did not give stays -1.
pub(super) fn advance(first: &SendOutcome, count: u32) -> SendOutcome {
    first.clone().map(|(partition, offset)| (partition, if offset < 0 { offset } else { offset + i64::from(count) }))
}

impl Delivery {
    /// Blocks until the record is stored or has failed, and returns its partition and offset. The offset is -1 if the
    /// broker says only that it has the record already.
    ///
    /// # Errors
    /// Why the record was not stored, or was not confirmed within `delivery.timeout.ms`.
    pub fn wait(self) -> Result<(i32, i64), Error> {
        let mut state = lock(&self.outcomes.state);
        loop {
            if let Some(outcome) = state.get(self.index) {
                return outcome;
            }
            state = self.outcomes.changed.wait(state).unwrap_or_else(PoisonError::into_inner);
        }
    }

    /// Calls `callback` with the outcome. It may run on the producer's thread, so it must not block.
    pub(crate) fn then(self, callback: impl FnOnce(SendOutcome) + Send + 'static) {
        let mut state = lock(&self.outcomes.state);
        match state.get(self.index) {
            Some(outcome) => {
                drop(state);
                callback(outcome);
            }
            None => state.callbacks.push((self.index, Box::new(callback))),
        }
    }
}

impl Future for Delivery {
    type Output = Result<(i32, i64), Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut state = lock(&self.outcomes.state);
        if let Some(outcome) = state.get(self.index) {
            return Poll::Ready(outcome);
        }
        // The wakers are kept in order of their records, which is also the usual order of first polls.
        match state.wakers.binary_search_by_key(&self.index, |(index, _)| *index) {
            Ok(at) => state.wakers[at].1.clone_from(cx.waker()),
            Err(at) => state.wakers.insert(at, (self.index, cx.waker().clone())),
        }
        Poll::Pending
    }
}

impl fmt::Debug for Delivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Delivery").field("outcome", &lock(&self.outcomes.state).get(self.index)).finish()
    }
}

impl Receipt {
    pub(super) fn new(flush: u64) -> Self {
        Self { outcomes: Arc::default(), records: 0..0, flush }
    }

    pub(super) fn count(&self) -> u32 {
        self.records.end - self.records.start
    }

    /// Covers one more record.
    pub(super) fn issue(&mut self) -> Delivery {
        let index = self.records.end;
        self.records.end += 1;
        Delivery { outcomes: Arc::clone(&self.outcomes), index }
    }

    /// Takes the first `count` records into a receipt of their own.
    fn split_first(&mut self, count: u32) -> Self {
        let records = self.records.start..self.records.start + count;
        self.records.start = records.end;
        Self { outcomes: Arc::clone(&self.outcomes), records, flush: self.flush }
    }

    /// Reports the outcome of the first record. The others lie at the offsets that follow.
    pub(super) fn settle(&mut self, first: &SendOutcome) {
        let records = std::mem::replace(&mut self.records, 0..0);
        let mut state = lock(&self.outcomes.state);
        state.known.push((records.clone(), first.clone()));
        let wakers: Vec<_> = state.wakers.extract_if(.., |(index, _)| records.contains(index)).collect();
        let callbacks: Vec<_> = state.callbacks.extract_if(.., |(index, _)| records.contains(index)).collect();
        drop(state);
        self.outcomes.changed.notify_all();
        for (_, waker) in wakers {
            waker.wake();
        }
        for (index, callback) in callbacks {
            callback(advance(first, index - records.start));
        }
    }
}

/// A receipt that is dropped unsettled fails, so that nobody waits for a thread that has gone.
impl Drop for Receipt {
    fn drop(&mut self) {
        if !self.records.is_empty() {
            self.settle(&Err(stopped()));
        }
    }
}

/// What must be reported and given back once a batch has its outcome.
pub(super) struct BatchReceipt {
    /// In the order of the batch's records.
    pub receipts: Vec<Receipt>,
    /// What the records count against `buffer.memory`.
    pub bytes: usize,
}

impl BatchClaim for BatchReceipt {
    /// The rest is settled last, so it holds the memory of both parts.
    fn split_first(&mut self, count: u32) -> Self {
        let mut missing = count;
        let mut whole = 0;
        while missing > 0 && self.receipts[whole].count() <= missing {
            missing -= self.receipts[whole].count();
            whole += 1;
        }
        let mut receipts: Vec<_> = self.receipts.drain(..whole).collect();
        if missing > 0 {
            receipts.push(self.receipts[0].split_first(missing));
        }
        Self { receipts, bytes: 0 }
    }
}

pub(super) fn stopped() -> Error {
    Error::new(ErrorKind::Stopped, "the producer stopped before the broker confirmed the record")
}
