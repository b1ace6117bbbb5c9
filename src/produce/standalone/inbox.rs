//! What callers and the producer's thread share: the topics' buffers, the memory in use, flushes and the close.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::task::Waker;
use std::time::{Duration, Instant};

use super::buffer::TopicBuffer;
use super::delivery::{BatchReceipt, Delivery, advance, stopped};
use crate::channel::{Notify, Pending, Promise, Started};
use crate::config::ProducerSettings;
use crate::error::Error;
use crate::ids::TopicName;
use crate::metrics::OutputGauges;
use crate::produce::message::Message;
use crate::produce::outbox::SendOutcome;
use crate::produce::spares::SpareBuilders;
use crate::sync::lock;

pub(super) struct Inbox {
    settings: ProducerSettings,
    gauges: Arc<OutputGauges>,
    /// This wakes the producer's thread.
    pub notify: Notify,
    state: Mutex<InboxState>,
    /// This is signalled when memory is given back, and when the thread ends.
    progress: Condvar,
}

pub(super) struct InboxState {
    pub topics: BTreeMap<TopicName, TopicBuffer>,
    pub spares: SpareBuilders,
    /// What every message without an outcome counts against `buffer.memory`.
    bytes: usize,
    /// The number of callers that wait for memory.
    blocked: usize,
    /// The tasks that wait for memory.
    wakers: Vec<Waker>,
    /// The flushes that have yet to complete, oldest first.
    flushes: VecDeque<(FlushPeriod, Promise)>,
    /// The messages sent since the last flush.
    current: FlushPeriod,
    /// The number of the flush that will end the current period.
    next_flush: u64,
    close_by: Option<Instant>,
    has_ended: bool,
}

/// The messages between two flushes.
#[derive(Default)]
struct FlushPeriod {
    unsettled: u64,
    first_failure: Option<Error>,
}

#[derive(Clone, Copy)]
pub(super) enum WhenFull<'a> {
    Wait,
    Refuse,
    /// Refuse, and call this when memory has been given back.
    Wake(&'a Waker),
}

impl InboxState {
    /// Whether a caller is waiting, so that no batch should linger.
    pub(super) fn is_urgent(&self) -> bool {
        self.blocked > 0 || !self.wakers.is_empty() || !self.flushes.is_empty() || self.close_by.is_some()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.bytes == 0
    }

    pub(super) fn close_by(&self) -> Option<Instant> {
        self.close_by
    }

    fn period(&mut self, flush: u64) -> &mut FlushPeriod {
        match (self.next_flush - flush) as usize {
            0 => &mut self.current,
            age => {
                let index = self.flushes.len() - age;
                &mut self.flushes[index].0
            }
        }
    }

    fn take_complete_flushes(&mut self) -> Vec<(FlushPeriod, Promise)> {
        let count = self.flushes.iter().take_while(|(period, _)| period.unsettled == 0).count();
        self.flushes.drain(..count).collect()
    }
}

impl Inbox {
    pub(super) fn new(settings: ProducerSettings, gauges: Arc<OutputGauges>) -> Self {
        let state = InboxState {
            topics: BTreeMap::new(),
            spares: SpareBuilders::new(&settings),
            bytes: 0,
            blocked: 0,
            wakers: Vec::new(),
            flushes: VecDeque::new(),
            current: FlushPeriod::default(),
            next_flush: 0,
            close_by: None,
            has_ended: false,
        };
        Self { settings, gauges, notify: Notify::default(), state: Mutex::new(state), progress: Condvar::new() }
    }

    /// Returns `None` if the buffer is full and the caller does not wait.
    pub(super) fn send(&self, message: &Message<'_>, when_full: WhenFull<'_>) -> Result<Option<Delivery>, Error> {
        let size = message.size();
        message.check(size)?;
        let timestamp_ms = message.timestamp_or_now();
        // A message larger than the whole buffer gets in when that is empty.
        let is_full =
            |state: &InboxState| !state.has_ended && state.bytes > 0 && state.bytes + size > self.settings.memory;

        let mut guard = lock(&self.state);
        if is_full(&guard) {
            self.notify.notify_owner();
            match when_full {
                WhenFull::Wait => guard.blocked += 1,
                WhenFull::Refuse => return Ok(None),
                WhenFull::Wake(waker) => {
                    guard.wakers.push(waker.clone());
                    return Ok(None);
                }
            }
            // Every buffered message has a deadline, so this wait has one.
            guard = self.progress.wait_while(guard, |state| is_full(state)).unwrap_or_else(PoisonError::into_inner);
            guard.blocked -= 1;
        }
        let state = &mut *guard;
        if state.has_ended {
            return Err(stopped());
        }
        let topic = match state.topics.get_mut(message.topic) {
            Some(topic) => topic,
            None => {
                let name = message.topic_name()?;
                state.topics.entry(name.clone()).or_insert(TopicBuffer::new(name, self.settings))
            }
        };
        let appended = topic.append(message, size, timestamp_ms, state.next_flush, &mut state.spares);
        state.bytes += appended.bytes;
        state.current.unsettled += 1;
        drop(guard);
        if appended.is_news {
            self.notify.notify_owner();
        }
        Ok(Some(appended.delivery))
    }

    pub(super) fn flush(&self) -> Pending {
        let started = Started::default();
        started.set();
        let (promise, pending) = Pending::new(&started);
        let mut state = lock(&self.state);
        if state.has_ended {
            promise.settle(Err(stopped()));
            return pending;
        }
        let period = std::mem::take(&mut state.current);
        state.flushes.push_back((period, promise));
        state.next_flush += 1;
        let complete = state.take_complete_flushes();
        if !state.flushes.is_empty() {
            self.notify.notify_owner();
        }
        drop(state);
        finish_flushes(complete);
        pending
    }

    /// Returns once the thread has ended, or soon after it should have.
    pub(super) fn close(&self, within: Duration) {
        let mut state = lock(&self.state);
        state.close_by = Some(Instant::now() + within);
        self.notify.notify_owner();
        drop(self.progress.wait_timeout_while(state, within * 2, |state| !state.has_ended));
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, InboxState> {
        lock(&self.state)
    }

    /// Reports the outcomes, and only then gives the memory back, so that a flush completes after its deliveries.
    pub(super) fn settle(&self, settled: Vec<(BatchReceipt, SendOutcome)>) {
        if settled.is_empty() {
            return;
        }
        let mut reported = Vec::new();
        let mut bytes = 0;
        for (claim, outcome) in settled {
            bytes += claim.bytes;
            let mut position = 0;
            for mut receipt in claim.receipts {
                let count = receipt.count();
                receipt.settle(&advance(&outcome, position));
                reported.push((receipt.flush, count, outcome.as_ref().err().cloned()));
                position += count;
            }
        }
        let failures = reported.iter().filter_map(|(_, count, error)| Some((*count, error.as_ref()?)));
        if let Some((_, error)) = failures.clone().next() {
            let count: u32 = failures.map(|(count, _)| count).sum();
            tracing::warn!(count, "records were not written: {error}");
        }

        let mut state = lock(&self.state);
        state.bytes -= bytes;
        self.gauges.buffered_bytes.store(state.bytes, Relaxed);
        for (flush, count, error) in reported {
            let period = state.period(flush);
            period.unsettled -= u64::from(count);
            period.first_failure = period.first_failure.take().or(error);
        }
        let complete = state.take_complete_flushes();
        let wakers = std::mem::take(&mut state.wakers);
        drop(state);
        self.progress.notify_all();
        wakers.into_iter().for_each(Waker::wake);
        finish_flushes(complete);
    }

    /// The thread has gone. Dropping what is left fails it.
    pub(super) fn end(&self) {
        let mut state = lock(&self.state);
        state.has_ended = true;
        let count = state.flushes.iter().map(|(period, _)| period.unsettled).sum::<u64>() + state.current.unsettled;
        let topics = std::mem::take(&mut state.topics);
        let flushes = std::mem::take(&mut state.flushes);
        let wakers = std::mem::take(&mut state.wakers);
        drop(state);
        drop(topics);
        if count > 0 {
            tracing::warn!(count, "records were not written: {}", stopped());
        }
        wakers.into_iter().for_each(Waker::wake);
        for (_, promise) in flushes {
            promise.settle(Err(stopped()));
        }
        self.progress.notify_all();
    }
}

fn finish_flushes(complete: Vec<(FlushPeriod, Promise)>) {
    for (period, promise) in complete {
        promise.settle(period.first_failure.map_or(Ok(()), Err));
    }
}
