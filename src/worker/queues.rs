//! A worker's queues, and what the conductor has yet to hear about them. Only that worker's thread touches them.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::context::Span;
use super::ownership_list::OwnershipList;
use super::queue::{Queue, QueueChange, QueueState, ReadState};
use crate::channel::{Promise, Sender, ToConductor};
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
    /// The queues that have just ended. A seek before the next report takes that back.
    newly_ended: Vec<OwnershipId>,
    /// The partitions for which `released` is yet to be planned.
    newly_released: Vec<Partition>,
    /// When the queues that are `Finishing` stop waiting for their `Ack`s. Each `Ack` of theirs puts it off.
    ack_deadline: Option<Instant>,
    /// A queue that is `Finishing` awaits the next flush.
    end_awaits_flush: bool,
    drain: Duration,
    consumer: QueueConsumer,
    /// This is present if the records go to an async handler.
    pub changes: Option<QueueChanges>,
}

/// What an async handler's runner has yet to act on.
#[derive(Default)]
pub(super) struct QueueChanges {
    pub changes: Vec<(OwnershipId, QueueChange)>,
    /// These are kept once it has.
    pub promises: Vec<Promise>,
}

/// Who the queues are read by, which decides what an end and a revocation wait for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum QueueConsumer {
    Handler,
    Stream,
    /// The stream's revocations go ahead without their open `Ack`s.
    DroppedStream,
}

impl Queues {
    pub(super) fn new(conductor: Sender<ToConductor>, drain: Duration, has_handler: bool) -> Self {
        Self {
            conductor,
            by_ownership: FxHashMap::default(),
            unflushed: OwnershipList::default(),
            newly_done: Vec::new(),
            newly_ended: Vec::new(),
            newly_released: Vec::new(),
            ack_deadline: None,
            end_awaits_flush: false,
            drain,
            consumer: if has_handler { QueueConsumer::Handler } else { QueueConsumer::Stream },
            changes: None,
        }
    }

    pub(super) fn add(&mut self, partition: Partition, start: Start) {
        let mut queue = Queue::new(partition, start);
        queue.open_calls.holds_handover = self.changes.is_some();
        queue.open_calls.inherits = self.changes.is_some();
        self.by_ownership.insert(queue.partition.id(), queue);
    }

    pub(super) fn note_change(&mut self, ownership: OwnershipId, change: QueueChange) {
        if let Some(pending) = &mut self.changes {
            pending.changes.push((ownership, change));
        }
    }

    /// Keeps the promise once the changes so far have taken effect.
    pub(super) fn keep_when_applied(&mut self, promise: Promise) {
        match &mut self.changes {
            Some(pending) => pending.promises.push(promise),
            None => promise.keep(),
        }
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
        self.end_awaits_flush = false;
        std::mem::take(&mut self.unflushed)
    }

    /// What a flush would cover now.
    pub(super) fn unflushed_spans(&self) -> impl Iterator<Item = Span> {
        self.unflushed().filter(|queue| queue.state.can_commit()).flat_map(Queue::unflushed_spans)
    }

    /// The offsets that a transaction must commit at this flush: those that have moved, and those that Kafka lacks.
    /// Output alone is not fenced, so with `needs_one` there is at least one, if any position is known.
    pub(super) fn transaction_offsets(&self, needs_one: bool) -> Vec<(Partition, Position)> {
        let is_held = |queue: &Queue| matches!(queue.state, QueueState::Active | QueueState::Revoking);
        let offset = |queue: &Queue| Some((queue.partition.clone(), queue.position()?));
        let is_due = |queue: &&Queue| {
            let has_moved = queue.state.can_commit() && self.unflushed.contains(queue.partition.id());
            let committed = queue.partition.shared().conductor.committed.get();
            // A partition with a hold has its offset in a transaction already.
            let is_settled = is_held(queue) && queue.watermark.open() == 0;
            has_moved || (is_settled && committed != queue.position().map(|position| position.offset))
        };
        let mut offsets: Vec<_> = self.iter().filter(is_due).filter_map(offset).collect();
        if offsets.is_empty() && needs_one {
            offsets.extend(self.iter().filter(|queue| is_held(queue)).filter_map(offset).min_by_key(|(it, _)| it.id()));
        }
        offsets.sort_by_key(|(partition, _)| partition.id());
        offsets
    }

    /// Notes that the partition has been delivered as far as `run.until=end` goes.
    pub(super) fn begin_end(&mut self, ownership: OwnershipId, now: Instant) {
        if let Some(queue) = self.get_mut(ownership) {
            queue.read_state = ReadState::Finishing;
            queue.prefetch.discard();
            self.check_end(ownership, now);
        }
    }

    /// A partition ends only when its work is done, because the stop that follows tells handlers to give work up.
    fn check_end(&mut self, ownership: OwnershipId, now: Instant) {
        let Some(queue) = self.by_ownership.get_mut(&ownership) else { return };
        if queue.read_state != ReadState::Finishing || queue.open_calls.has_unfinished {
            return;
        }
        if self.consumer == QueueConsumer::Handler && self.unflushed.contains(ownership) {
            self.end_awaits_flush = true;
        } else if queue.watermark.open() > 0 {
            self.ack_deadline = Some(now + self.drain);
        } else {
            queue.read_state = ReadState::Ended;
            self.newly_ended.push(ownership);
        }
    }

    /// Whether nothing is left to read, and only a flush keeps some partition from ending.
    pub(super) fn needs_last_flush(&self) -> bool {
        self.end_awaits_flush && self.iter().all(|queue| queue.read_state != ReadState::Open)
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.ack_deadline
    }

    /// Ends the partitions none of whose `Ack`s has finished for `run.drain.ms`. Their handler may be waiting for
    /// `revoked`, and if it is not, the stop reports the work that is left.
    pub(super) fn handle_time(&mut self, now: Instant) {
        if self.ack_deadline.is_none_or(|deadline| now < deadline) {
            return;
        }
        self.ack_deadline = None;
        for (ownership, queue) in &mut self.by_ownership {
            if queue.read_state == ReadState::Finishing && queue.watermark.open() > 0 {
                queue.read_state = ReadState::Ended;
                self.newly_ended.push(*ownership);
            }
        }
    }

    /// Hands the partition's watermark to the committer if it has moved, and ends a revocation that has no more to
    /// wait for.
    pub(super) fn publish(&mut self, ownership: OwnershipId, now: Instant) {
        let Some(queue) = self.by_ownership.get_mut(&ownership) else { return };
        if !queue.state.can_commit() {
            return;
        }
        let shared = &queue.partition.shared().worker;
        *lock(&shared.oldest_ack) = queue.watermark.oldest();
        if let Some(done) = queue.watermark.take_change() {
            *lock(&shared.done) = Some(done);
            // A watermark that the committer has not taken yet has been announced already.
            let untaken = lock(&shared.watermark).replace((done, now));
            if untaken.is_none() {
                self.newly_done.push(queue.partition.clone());
            }
        }
        let must_wait = self.consumer != QueueConsumer::DroppedStream && queue.watermark.may_advance();
        if queue.state == QueueState::Releasing && !must_wait && !queue.open_calls.holds_handover {
            let done = queue.watermark.done();
            self.release(ownership, done);
        } else {
            self.check_end(ownership, now);
        }
    }

    /// Makes revocations, under way or to come, go ahead without their open `Ack`s.
    pub(super) fn stop_waiting_for_acks(&mut self, now: Instant) {
        self.consumer = QueueConsumer::DroppedStream;
        let ownerships: Vec<_> = self.by_ownership.keys().copied().collect();
        for ownership in ownerships {
            self.publish(ownership, now);
        }
    }

    /// Makes the partition's `Ack`s count no more. `done` is how far a clean revocation got.
    pub(super) fn release(&mut self, ownership: OwnershipId, done: Option<Position>) {
        let Some(queue) = self.by_ownership.get_mut(&ownership) else { return };
        queue.partition.disown();
        if queue.open_calls.holds_handover {
            // The partition stays this worker's until its calls have ended, so no other worker overlaps them.
            queue.state = QueueState::Lost;
            return self.note_change(ownership, QueueChange::Lost);
        }
        queue.state = QueueState::Released(done);
        if self.consumer == QueueConsumer::Handler {
            self.newly_released.push(queue.partition.clone());
        } else {
            self.remove(ownership);
        }
    }

    pub(super) fn take_released(&mut self) -> Vec<Partition> {
        std::mem::take(&mut self.newly_released)
    }

    /// Removes a queue that has been released, and lets the handover go on.
    pub(super) fn remove(&mut self, ownership: OwnershipId) {
        let Some(queue) = self.by_ownership.remove(&ownership) else { return };
        let QueueState::Released(done) = queue.state else { unreachable!("a queue is released before it goes") };
        debug_assert!(queue.stall.bytes == 0, "delivery ends before a queue goes");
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
