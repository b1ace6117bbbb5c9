//! A worker's queues, and what the conductor has yet to hear about them. Only that worker's thread touches them.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use rustc_hash::FxHashMap;

use super::context::Span;
use super::ownership_list::OwnershipList;
use super::queue::{Queue, QueueState, ReadState};
use crate::channel::{Sender, ToConductor};
use crate::ids::Position;
use crate::partition::{OwnershipId, Partition, Start};
use crate::sync::lock;

pub(super) struct Queues {
    conductor: Sender<ToConductor>,
    by_ownership: FxHashMap<OwnershipId, Queue>,
    /// The queues that have moved since the last flush.
    unflushed: OwnershipList,
    /// The partitions whose new watermark the conductor has yet to hear of.
    newly_done: Vec<Partition>,
    /// The queues that have just reached their end. A seek before the next report takes that back.
    newly_ended: Vec<OwnershipId>,
    /// A stream that is dropped clears this, so that its revocations go ahead without their open `Ack`s.
    waits_for_acks: bool,
}

impl Queues {
    pub(super) fn new(conductor: Sender<ToConductor>) -> Self {
        Self {
            conductor,
            by_ownership: FxHashMap::default(),
            unflushed: OwnershipList::default(),
            newly_done: Vec::new(),
            newly_ended: Vec::new(),
            waits_for_acks: true,
        }
    }

    pub(super) fn add(&mut self, partition: Partition, start: Start) {
        self.by_ownership.insert(partition.id(), Queue::new(partition, start));
    }

    pub(super) fn get(&self, ownership: OwnershipId) -> Option<&Queue> {
        self.by_ownership.get(&ownership)
    }

    pub(super) fn get_mut(&mut self, ownership: OwnershipId) -> Option<&mut Queue> {
        self.by_ownership.get_mut(&ownership)
    }

    pub(super) fn state(&self, ownership: OwnershipId) -> Option<QueueState> {
        self.get(ownership).map(|queue| queue.state)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Queue> {
        self.by_ownership.values()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.by_ownership.is_empty()
    }

    /// Notes that the next flush has something of this queue's to cover.
    pub(super) fn mark_unflushed(&mut self, ownership: OwnershipId) {
        self.unflushed.push(ownership);
    }

    pub(super) fn unflushed(&self) -> impl Iterator<Item = &Queue> {
        self.unflushed.iter().filter_map(|ownership| self.get(ownership))
    }

    pub(super) fn take_unflushed(&mut self) -> OwnershipList {
        std::mem::take(&mut self.unflushed)
    }

    /// What a flush would cover now.
    pub(super) fn unflushed_spans(&self) -> impl Iterator<Item = Span> {
        self.unflushed().filter(|queue| queue.state != QueueState::Lost).flat_map(Queue::unflushed_spans)
    }

    pub(super) fn mark_ended(&mut self, ownership: OwnershipId) {
        if let Some(queue) = self.get_mut(ownership) {
            queue.read_state = ReadState::Ended;
            queue.prefetch.discard();
            self.newly_ended.push(ownership);
        }
    }

    /// Hands the partition's watermark to the committer if it has moved, and ends a revocation that has no more to
    /// wait for.
    pub(super) fn publish(&mut self, ownership: OwnershipId, now: Instant) {
        let Some(queue) = self.by_ownership.get_mut(&ownership) else { return };
        if queue.state == QueueState::Lost {
            return;
        }
        let shared = &queue.partition.shared().worker;
        *lock(&shared.oldest_ack) = queue.watermark.oldest();
        if let Some(done) = queue.watermark.take_change() {
            // A watermark that the committer has not taken yet has been announced already.
            let untaken = lock(&shared.watermark).replace((done, now));
            if untaken.is_none() {
                self.newly_done.push(queue.partition.clone());
            }
        }
        let must_wait = self.waits_for_acks && queue.watermark.may_advance();
        if queue.state == QueueState::Releasing && !must_wait {
            let done = queue.watermark.done();
            self.release(ownership, done);
        }
    }

    /// Makes revocations, under way or to come, go ahead without their open `Ack`s.
    pub(super) fn stop_waiting_for_acks(&mut self, now: Instant) {
        self.waits_for_acks = false;
        let ownerships: Vec<_> = self.by_ownership.keys().copied().collect();
        for ownership in ownerships {
            self.publish(ownership, now);
        }
    }

    /// Removes the queue. `done` is how far a clean revocation got.
    pub(super) fn release(&mut self, ownership: OwnershipId, done: Option<Position>) {
        let Some(queue) = self.by_ownership.remove(&ownership) else { return };
        debug_assert!(queue.state != QueueState::Active && queue.stall.bytes == 0, "delivery ends before a queue goes");
        queue.partition.shared().worker.released.store(true, Relaxed);
        self.conductor.send(ToConductor::Released(ownership, done));
    }

    /// Tells the conductor of all new watermarks in one message, and of the partitions that have reached their end.
    pub(super) fn report(&mut self) {
        if !self.newly_done.is_empty() {
            self.conductor.send(ToConductor::Done(std::mem::take(&mut self.newly_done)));
        }
        for ownership in self.newly_ended.drain(..) {
            if self.by_ownership.get(&ownership).is_some_and(|queue| queue.read_state == ReadState::Ended) {
                self.conductor.send(ToConductor::Ended(ownership));
            }
        }
    }
}
