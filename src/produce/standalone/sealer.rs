//! Takes the batches that are due from the inbox, compresses them and gives them to the outbox. It runs on the
//! producer's thread.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::buffer::FillingBatch;
use super::delivery::BatchReceipt;
use super::inbox::{Inbox, InboxState};
use crate::channel::Notify;
use crate::ids::TopicPartition;
use crate::produce::driver::Supplier;
use crate::produce::limits::MAX_IN_FLIGHT;
use crate::produce::outbox::{Outbox, SealedBatch, SendOutcome};

pub(super) struct Sealer {
    outbox: Outbox<BatchReceipt>,
    inbox: EndOnDrop,
    linger: Duration,
    /// The revision of the metadata that the topics' buffers have.
    revision: u64,
}

/// This also acts after a panic, so that no caller waits for a thread that is gone.
struct EndOnDrop(Arc<Inbox>);

impl Drop for EndOnDrop {
    fn drop(&mut self) {
        self.0.end();
    }
}

impl Sealer {
    pub(super) fn new(inbox: Arc<Inbox>, outbox: Outbox<BatchReceipt>, linger: Duration) -> Self {
        Self { outbox, inbox: EndOnDrop(inbox), linger, revision: 0 }
    }

    /// Gives the topics their metadata. Returns the messages for which there will be none.
    fn route(&mut self, state: &mut InboxState, now: Instant) -> Vec<(BatchReceipt, SendOutcome)> {
        let is_new = self.revision != self.outbox.revision();
        self.revision = self.outbox.revision();
        let mut failed = Vec::new();
        for (name, topic) in &mut state.topics {
            if is_new && let Some(leaders) = self.outbox.leaders(name) {
                topic.route(leaders, &mut state.spares);
            }
            while let Some((index, since)) = topic.oldest_unrouted() {
                match self.outbox.look_up(name, index, since, now) {
                    Some(Ok(leaders)) => topic.route(leaders, &mut state.spares),
                    Some(Err(error)) => failed.extend(topic.fail_oldest_unrouted(error)),
                    None => break,
                }
            }
        }
        state.topics.retain(|_, topic| !topic.is_abandoned());
        failed
    }

    /// Takes at most one batch of each partition. Returns them, and when more will be due.
    ///
    /// A batch that is not full goes on filling while its partition has another on its way. Once one has lingered long
    /// enough the others go with it, which saves requests.
    fn take_due(&self, state: &mut InboxState, now: Instant) -> (Vec<(TopicPartition, FillingBatch)>, Option<Instant>) {
        let mut due = Vec::new();
        let mut lingering = Vec::new();
        let mut oldest: Option<Instant> = None;
        for (partition, batch) in state.topics.values().flat_map(|topic| topic.oldest_batches()) {
            let queued = self.outbox.queued(&partition);
            if batch.is_full && queued < MAX_IN_FLIGHT {
                due.push(partition);
            } else if queued == 0 {
                oldest = Some(oldest.map_or(batch.since, |other| other.min(batch.since)));
                lingering.push(partition);
            }
        }
        let mut next = oldest.map(|since| since + self.linger);
        if !due.is_empty() {
            next = Some(now);
        }
        if state.is_urgent() || oldest.is_some_and(|since| now >= since + self.linger) {
            next = (!due.is_empty()).then_some(now);
            due.append(&mut lingering);
        }
        let take = |partition: TopicPartition| {
            let batch = state.topics.get_mut(&partition.topic)?.take_batch(partition.index as usize)?;
            Some((partition, batch))
        };
        (due.into_iter().filter_map(take).collect(), next)
    }
}

impl Supplier for Sealer {
    type BatchClaim = BatchReceipt;

    fn outbox(&mut self) -> &mut Outbox<BatchReceipt> {
        &mut self.outbox
    }

    fn notify(&self) -> &Notify {
        &self.inbox.0.notify
    }

    fn supply(&mut self, now: Instant) -> Option<Instant> {
        let inbox = Arc::clone(&self.inbox.0);
        // Callers that wait for memory go on while this thread compresses the next batches.
        inbox.settle(self.outbox.take_settled());
        let mut state = inbox.lock();
        let failed = self.route(&mut state, now);
        let (batches, next) = self.take_due(&mut state, now);
        let close_by = state.close_by();
        drop(state);
        inbox.settle(failed);
        for (partition, FillingBatch { builder, claim, since, is_full }) in batches {
            self.outbox.push(&partition, SealedBatch::new(&builder, claim, since, is_full), now);
            inbox.lock().spares.give(builder);
        }
        next.into_iter().chain(close_by).min()
    }

    fn has_finished(&self, now: Instant) -> bool {
        let state = self.inbox.0.lock();
        state.close_by().is_some_and(|time| state.is_empty() || now >= time)
    }
}
