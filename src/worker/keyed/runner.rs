//! Drives an engine for an async handler: it reads records ahead, queues their calls, and acts on how each ends.
//!
//! Whatever changes a partition adds it to `touched`. At the end of each step, [`KeyedRunner::settle`] tells the engine
//! what follows for those: whether they can take more, and whether their handover may go on.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use rustc_hash::FxHashMap;

use super::call_queue::{AsyncCall, CallEnd, CallOutcome, CallQueue};
use super::limits::{RESUME_MARGIN, call_grace};
use super::partition::{CallPhase, KeyedPartition, MemoryRoom};
use crate::channel::ToConductor;
use crate::error::{Error, ErrorKind, with_causes};
use crate::limits::DEAD_LETTER_RECHECK;
use crate::partition::{OwnershipId, Partition, Revoke, Waiting};
use crate::sync::lock;
use crate::worker::calls::Callback;
use crate::worker::engine::{WorkerStep, later};
use crate::worker::failure::FailureKind;
use crate::worker::ownership_list::OwnershipList;
use crate::worker::queue::QueueChange;
use crate::worker::sleep::Sleeper;
use crate::worker::{DeadLetterWriter, Engine, Failure, Progress};

pub(crate) struct KeyedRunner {
    engine: Engine,
    queue: Arc<CallQueue>,
    partitions: FxHashMap<OwnershipId, KeyedPartition>,
    /// The calls that are yet to be submitted, and how many the queue wants.
    ready: Vec<AsyncCall>,
    wanted: usize,
    /// This is kept only for its allocation.
    ended: Vec<CallEnd>,
    timers: BTreeSet<(Instant, OwnershipId, CallTimer)>,
    touched: OwnershipList,
    /// The partitions that wait for what other partitions hold: memory, or the keys of a lost ownership.
    blocked: OwnershipList,
    /// The partitions with records that have failed for good and are not dead letters yet.
    rejecting: OwnershipList,
    /// The lost partitions whose calls have yet to be dropped.
    lost: Vec<Partition>,
    memory: RecordMemory,
    /// The dead letters since the last success, over all partitions.
    streak: u32,
    has_halted: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum CallTimer {
    Retry(i64),
    Cancel,
}

/// What the unfinished records of all partitions take. Their limit equals the budget for fetched chunks.
struct RecordMemory {
    limit: usize,
    used: usize,
    /// What has been given back since the blocked partitions were last looked at.
    freed: usize,
}

impl RecordMemory {
    fn room_for(&self, partition: &KeyedPartition, partitions: usize) -> MemoryRoom {
        MemoryRoom { limit: self.limit, used_by_others: self.used - partition.counted_bytes, partitions }
    }

    fn count(&mut self, partition: &mut KeyedPartition, bytes: usize) {
        self.used = self.used - partition.counted_bytes + bytes;
        self.freed += partition.counted_bytes.saturating_sub(bytes);
        partition.counted_bytes = bytes;
    }
}

impl KeyedRunner {
    pub(crate) fn new(mut engine: Engine, queue: Arc<CallQueue>, dead_letters: Option<DeadLetterWriter>) -> Self {
        engine.dead_letters.set_writer(dead_letters);
        engine.scheduler.queues.changes = Some(Default::default());
        // The call queue keeps to `run.rate`.
        engine.scheduler.pace = None;
        Self {
            memory: RecordMemory { limit: engine.wiring.pool.budget(), used: 0, freed: 0 },
            engine,
            queue,
            partitions: FxHashMap::default(),
            ready: Vec::new(),
            wanted: 0,
            ended: Vec::new(),
            timers: BTreeSet::new(),
            touched: OwnershipList::default(),
            blocked: OwnershipList::default(),
            rejecting: OwnershipList::default(),
            lost: Vec::new(),
            streak: 0,
            has_halted: false,
        }
    }

    /// The body of a worker's thread.
    pub(crate) fn run(mut self) {
        self.engine.claim_thread();
        let sleeper = Sleeper::new(self.engine.wiring.settings.run.spin);
        loop {
            match self.step(Instant::now()) {
                Progress::Busy => {}
                Progress::Wait(deadline) => sleeper.wait(self.engine.notify(), deadline),
                Progress::Finished => break,
            }
        }
        self.engine.tell(ToConductor::Exited(self.engine.wiring.index));
    }

    pub(crate) fn step(&mut self, now: Instant) -> Progress {
        let step = self.engine.next(now);
        self.apply_changes(now);
        self.collect(now);
        self.run_timers(now);
        match step {
            WorkerStep::Records => self.read(now),
            WorkerStep::Call => self.call(now),
            WorkerStep::Wait(_) => {}
            WorkerStep::Drained => return Progress::Finished,
        }
        let letters_due = self.write_dead_letters(now);
        let has_news = self.settle(now);

        let room = self.queue.submit(self.engine.wiring.index, &mut self.ready, now);
        let was_sated = self.engine.scheduler.is_sated;
        self.wanted = room.calls;
        self.engine.scheduler.is_sated = room.calls == 0;
        let gauges = &self.engine.wiring.gauges;
        gauges.held_by.store((room.calls == 0).then_some(room.held_by));
        gauges.unfinished_bytes.store(self.memory.used, Relaxed);
        match step {
            WorkerStep::Wait(deadline) if !has_news && was_sated == self.engine.scheduler.is_sated => {
                let timer = self.timers.first().map(|(time, ..)| *time);
                Progress::Wait([timer, letters_due, room.deadline].into_iter().flatten().fold(deadline, Instant::min))
            }
            _ => Progress::Busy,
        }
    }

    // What the engine asks for

    fn read(&mut self, now: Instant) {
        let Engine { scheduler, wiring, .. } = &mut self.engine;
        let Some(turn) = &mut scheduler.turn else { return };
        let count = self.partitions.len();
        let Some(partition) = self.partitions.get_mut(&turn.partition.id()) else { return };
        self.touched.push(turn.partition.id());
        let memory = self.memory.room_for(partition, count);
        // The engine was asked before this step's changes, and may know of no obstacle yet.
        if partition.obstacle(memory).is_some() {
            return;
        }
        let mut is_taken = true;
        while is_taken && turn.advance(&mut scheduler.decoder) {
            let epoch = turn.position.epoch;
            let Some(record) = turn.lend(&scheduler.decoder) else { break };
            is_taken = partition.read(record, epoch, memory, &mut self.ready);
            if self.ready.len() >= self.wanted || wiring.inbox.notify.is_interrupted() {
                break;
            }
        }
        // A record counts as delivered when it is finished.
        turn.delivered = 0;
        partition.show_oldest(now);
        if !is_taken {
            // The next turn begins at the record for which there was no room.
            turn.position.offset = turn.offset;
            scheduler.end_turn(now);
        }
    }

    fn call(&mut self, now: Instant) {
        let (callback, partitions, _) = self.engine.begin_call();
        let partitions = partitions.to_vec();
        let queues = &mut self.engine.scheduler.queues;
        let run = &self.engine.wiring.settings.run;
        match callback {
            Callback::Assigned => {
                for partition in partitions {
                    let mut new = KeyedPartition::new(partition.clone(), run.order);
                    let is_paused = queues.get(partition.id()).is_some_and(|queue| queue.is_paused_by_handle);
                    new.set_paused(is_paused || self.has_halted, &mut self.ready);
                    self.partitions.insert(partition.id(), new);
                    self.touched.push(partition.id());
                }
            }
            Callback::Flush => {
                for ownership in self.touched.iter() {
                    queues.mark_unflushed(ownership);
                }
                let unflushed: Vec<_> = queues.unflushed().map(|queue| queue.partition.id()).collect();
                for ownership in unflushed {
                    if let (Some(partition), Some(queue)) =
                        (self.partitions.get_mut(&ownership), queues.get_mut(ownership))
                    {
                        partition.prepare_flush(queue);
                    }
                }
            }
            Callback::Revoked(Revoke::Clean) => {
                let cancel_at = now + call_grace(run.drain);
                for ownership in partitions.iter().map(Partition::id) {
                    self.enter(ownership, CallPhase::Draining);
                    self.timers.insert((cancel_at, ownership, CallTimer::Cancel));
                }
            }
            Callback::Revoked(Revoke::Lost) | Callback::Released | Callback::Idle => {}
        }
        self.engine.complete_call(now);
    }

    fn apply_changes(&mut self, now: Instant) {
        let pending = self.engine.scheduler.queues.changes.as_mut().map(std::mem::take).unwrap_or_default();
        for (ownership, change) in pending.changes {
            self.apply_change(ownership, change);
        }
        for promise in pending.promises {
            promise.keep();
        }
        if self.engine.scheduler.is_halted() {
            self.halt(now);
        }
    }

    fn apply_change(&mut self, ownership: OwnershipId, change: QueueChange) {
        let Some(queue) = self.engine.scheduler.queues.get_mut(ownership) else { return };
        let Some(partition) = self.partitions.get_mut(&ownership) else { return };
        self.touched.push(ownership);
        match change {
            QueueChange::Started => {
                let inherited = lock(&queue.partition.shared().worker.finished).clone();
                partition.highest_success = inherited.as_ref().and_then(|finished| Some(finished.end()? - 1));
                return partition.records.inherit(inherited);
            }
            QueueChange::Sought => {
                // The commit stays before the dropped records until the seek is answered. A step back needs no answer,
                // and the position shows it already.
                let bounds = [partition.records.oldest().or(queue.open_calls.oldest), queue.position()];
                queue.open_calls.oldest = bounds.into_iter().flatten().min_by_key(|position| position.offset);
                *lock(&queue.partition.shared().worker.finished) = None;
                queue.watermark.republish();
                if partition.has_failures() {
                    self.timers.retain(|(_, owner, _)| *owner != ownership);
                }
                partition.forget_from(i64::MIN);
            }
            QueueChange::Truncated(offset) => partition.forget_from(offset),
            QueueChange::Paused => {
                partition.set_paused(queue.is_paused_by_handle || self.has_halted, &mut self.ready);
                if !queue.is_paused_by_handle {
                    return;
                }
            }
            QueueChange::Lost => {
                self.lost.push(partition.partition.clone());
                return self.enter(ownership, CallPhase::Lost);
            }
        }
        self.withdraw(ownership);
    }

    /// Moves a handover on.
    fn enter(&mut self, ownership: OwnershipId, phase: CallPhase) {
        let Some(partition) = self.partitions.get_mut(&ownership).filter(|it| it.phase != CallPhase::Lost) else {
            return;
        };
        partition.phase = phase;
        self.touched.push(ownership);
        let must_cancel = phase != CallPhase::Draining && partition.calls > 0;
        if phase != CallPhase::Draining {
            partition.rejected.clear();
        }
        if must_cancel && phase == CallPhase::Cancelled {
            let KeyedPartition { partition, calls, .. } = partition;
            tracing::warn!("{partition}: cancelling {calls} calls, because run.drain.ms is nearly over");
        }
        self.withdraw(ownership);
        if must_cancel {
            self.queue.cancel(ownership);
        }
    }

    /// Takes back the partition's calls that have not started. Each then ends as `Withdrawn`.
    fn withdraw(&mut self, ownership: OwnershipId) {
        if self.partitions.get(&ownership).is_none_or(|partition| partition.calls == 0) {
            return;
        }
        for call in self.ready.extract_if(.., |call| call.record.partition().id() == ownership) {
            let offset = call.record.offset();
            let end = CallEnd { ownership, offset, outcome: CallOutcome::Withdrawn, duration: None };
            self.queue.report(self.engine.wiring.index, end);
        }
        self.queue.withdraw(ownership);
    }

    fn run_timers(&mut self, now: Instant) {
        while let Some(&(time, ownership, timer)) = self.timers.first().filter(|(time, ..)| *time <= now) {
            self.timers.pop_first();
            match (timer, self.partitions.get_mut(&ownership)) {
                (CallTimer::Retry(offset), Some(partition)) => partition.retry(offset, time, &mut self.ready),
                (CallTimer::Cancel, _) => self.enter(ownership, CallPhase::Cancelled),
                (_, None) => {}
            }
        }
    }

    // Calls that have ended

    fn collect(&mut self, now: Instant) {
        let mut ended = std::mem::take(&mut self.ended);
        self.queue.collect(self.engine.wiring.index, &mut ended, now);
        let delivered = self.engine.scheduler.delivered;
        for end in ended.drain(..) {
            self.handle_end(end, now);
        }
        self.engine.wiring.gauges.records.fetch_add(self.engine.scheduler.delivered - delivered, Relaxed);
        self.ended = ended;
    }

    fn handle_end(&mut self, end: CallEnd, now: Instant) {
        let CallEnd { ownership, offset, outcome, duration } = end;
        let Some(partition) = self.partitions.get_mut(&ownership) else { return };
        self.touched.push(ownership);
        if let Some(duration) = duration {
            self.engine.wiring.gauges.handler.record(duration, 1);
        }
        match outcome {
            CallOutcome::DeadLettered(_) => partition.letters_out -= 1,
            _ => partition.calls -= 1,
        }
        let counts = match partition.records.get_mut(offset) {
            Some(unfinished) => {
                unfinished.is_out = false;
                partition.phase != CallPhase::Lost
            }
            None => {
                partition.orphans -= 1;
                false
            }
        };
        match outcome {
            CallOutcome::Broken(error) => self.fail_at(error, ownership, offset, now),
            _ if !counts => {}
            CallOutcome::Returned(Ok(())) | CallOutcome::DeadLettered(Ok(())) => {
                if let CallOutcome::Returned(_) = outcome {
                    partition.highest_success = partition.highest_success.max(Some(offset));
                    partition.streak = 0;
                    self.streak = 0;
                }
                partition.finish(offset, &mut self.ready);
                let scheduler = &mut self.engine.scheduler;
                scheduler.delivered += 1;
                if let Some(queue) = scheduler.queues.get_mut(ownership) {
                    queue.note_delivered(1);
                }
            }
            CallOutcome::Returned(Err(failure)) => self.handle_failure(ownership, offset, failure, now),
            CallOutcome::Withdrawn => partition.start(offset, true, &mut self.ready),
            CallOutcome::Abandoned if !partition.partition.is_active() => {}
            CallOutcome::Abandoned => {
                let error = Error::new(ErrorKind::Stopped, "the tokio runtime that makes the calls has shut down");
                self.fail_at(error, ownership, offset, now);
            }
            CallOutcome::DeadLettered(Err(error)) => self.fail_at(error, ownership, offset, now),
        }
    }

    fn handle_failure(&mut self, ownership: OwnershipId, offset: i64, failure: Failure, now: Instant) {
        let Some(partition) = self.partitions.get_mut(&ownership) else { return };
        let (cause, kind) = failure.into_parts();
        let text = with_causes(&*cause);
        let history = partition.note_failure(offset, kind == FailureKind::Plain, &text, now);
        let run = &self.engine.wiring.settings.run;
        let delay = match kind {
            FailureKind::Retry(delay) => delay,
            FailureKind::Plain if history.errors <= run.retry_max => run.retry_backoff.after(history.errors),
            FailureKind::Plain | FailureKind::Reject => {
                partition.rejected.push_back((offset, cause));
                return self.rejecting.push(ownership);
            }
            FailureKind::Fatal => {
                let error = Error::new(ErrorKind::Handler, "the handler failed").caused_by(cause);
                return self.fail_at(error, ownership, offset, now);
            }
        };
        // In an outage thousands of keys fail, so only the oldest record is logged, at tries 1, 2, 4, 8 and so on.
        if history.failures.is_power_of_two() && partition.is_oldest_failure(offset) {
            let name = &partition.partition;
            let tries = history.failures;
            tracing::warn!(
                "{name} at offset {offset}: the handler failed: {text} (try {tries}; the next is in {delay:?})"
            );
        }
        let time = later(now, delay);
        partition.await_retry(offset, time);
        self.timers.insert((time, ownership, CallTimer::Retry(offset)));
        self.engine.wiring.gauges.retries.fetch_add(1, Relaxed);
    }

    /// Makes dead letters of the records that have failed for good, or else stops the runtime. Returns when to try
    /// again, if some must wait.
    fn write_dead_letters(&mut self, now: Instant) -> Option<Instant> {
        for ownership in std::mem::take(&mut self.rejecting).iter() {
            while self.write_dead_letter(ownership, now) {
                self.touched.push(ownership);
            }
            if self.partitions.get(&ownership).is_some_and(|partition| !partition.rejected.is_empty()) {
                self.rejecting.push(ownership);
            }
        }
        (!self.rejecting.is_empty()).then(|| now + DEAD_LETTER_RECHECK)
    }

    /// Returns false if the partition has no such record, or it must wait.
    fn write_dead_letter(&mut self, ownership: OwnershipId, now: Instant) -> bool {
        let Some(partition) = self.partitions.get(&ownership) else { return false };
        let Some(&(offset, _)) = partition.rejected.front() else { return false };
        let is_in_a_row = partition.is_in_a_row(offset);
        let dead_letters = &self.engine.dead_letters;
        let refusal = |streak| dead_letters.refusal(partition.partition.topic(), streak);
        // Failures tend to return sooner than successes, so a streak counts only once no call is left to end it.
        let refusal = match (refusal(0), refusal(partition.streak), refusal(self.streak)) {
            (None, ..) if !is_in_a_row => None,
            (None, Some(_), _) if partition.calls > 0 => return false,
            (None, None, Some(_)) if self.partitions.values().any(|other| other.calls > 0) => return false,
            (always, own, worker) => always.or(own).or(worker),
        };
        let Some(partition) = self.partitions.get_mut(&ownership) else { return false };
        let Some((offset, cause)) = partition.rejected.pop_front() else { return false };
        if let Some(error) = refusal {
            self.fail_at(error.caused_by(cause), ownership, offset, now);
            return true;
        }
        let Some(unfinished) = partition.records.get_mut(offset) else { return true };
        let queue = Arc::clone(&self.queue);
        let worker = self.engine.wiring.index;
        let on_stored = Box::new(move |outcome| {
            queue.report(
                worker,
                CallEnd { ownership, offset, outcome: CallOutcome::DeadLettered(outcome), duration: None },
            );
        });
        let is_taken = dead_letters.try_send(unfinished.record.as_record(), &cause, on_stored);
        if is_taken {
            unfinished.is_out = true;
            partition.letters_out += 1;
            partition.last_letter = Some(offset);
            partition.streak = if is_in_a_row { partition.streak + 1 } else { 1 };
            self.streak = if is_in_a_row { self.streak + 1 } else { 1 };
        } else {
            partition.rejected.push_front((offset, cause));
        }
        is_taken
    }

    fn fail_at(&mut self, error: Error, ownership: OwnershipId, offset: i64, now: Instant) {
        let Some(partition) = self.partitions.get(&ownership) else { return };
        self.engine.fail(error.in_partition(partition.partition.name()).at_offset(offset), now);
        self.halt(now);
    }

    /// Starts no more calls, without waiting for the revocation that follows a failure.
    fn halt(&mut self, now: Instant) {
        if self.has_halted {
            return;
        }
        self.has_halted = true;
        self.engine.stop_delivery(now);
        let ownerships: BTreeSet<_> = self.partitions.keys().copied().collect();
        for ownership in ownerships {
            if let Some(partition) = self.partitions.get_mut(&ownership) {
                partition.set_paused(true, &mut self.ready);
            }
            self.withdraw(ownership);
        }
    }

    // What follows for the engine

    /// Returns whether any partition had changed.
    fn settle(&mut self, now: Instant) -> bool {
        let has_news = !self.touched.is_empty();
        while let Some(ownership) = self.touched.pop() {
            self.settle_partition(ownership, now);
            if self.memory.freed > self.memory.limit.saturating_sub(self.memory.used) / RESUME_MARGIN {
                self.touch_blocked();
            }
        }
        has_news
    }

    fn touch_blocked(&mut self) {
        self.memory.freed = 0;
        while let Some(ownership) = self.blocked.pop() {
            self.touched.push(ownership);
        }
    }

    fn settle_partition(&mut self, ownership: OwnershipId, now: Instant) {
        let count = self.partitions.len();
        let scheduler = &mut self.engine.scheduler;
        let (Some(partition), Some(queue)) = (self.partitions.get_mut(&ownership), scheduler.queues.get_mut(ownership))
        else {
            return;
        };
        partition.show_oldest(now);
        queue.open_calls.has_unfinished = !partition.records.is_empty();
        if partition.is_drained() {
            return self.release(ownership, now);
        }
        self.memory.count(partition, partition.bytes());
        let shares_keys = self.lost.iter().any(|lost| lost.name() == partition.partition.name());
        let obstacle = partition.obstacle(self.memory.room_for(partition, count));
        queue.open_calls.full = obstacle.or(shares_keys.then_some(Waiting::Calls));
        if shares_keys || obstacle == Some(Waiting::Memory) {
            self.blocked.push(ownership);
        }
        scheduler.queues.mark_unflushed(ownership);
        scheduler.reconcile(ownership, now);
        scheduler.queues.publish(ownership, now);
    }

    /// Lets the handover go on, now that no call is left.
    fn release(&mut self, ownership: OwnershipId, now: Instant) {
        let queues = &mut self.engine.scheduler.queues;
        let (Some(mut partition), Some(queue)) = (self.partitions.remove(&ownership), queues.get_mut(ownership)) else {
            return;
        };
        self.memory.count(&mut partition, 0);
        if partition.has_failures() {
            self.timers.retain(|(_, owner, _)| *owner != ownership);
        }
        queue.open_calls.holds_handover = false;
        if partition.phase == CallPhase::Lost {
            queues.release(ownership, None);
            self.lost.retain(|lost| lost.id() != ownership);
            self.touch_blocked();
        } else {
            partition.prepare_flush(queue);
            queue.mark_flushed();
            queues.publish(ownership, now);
        }
    }
}

/// Calls are left only if the runtime has given up on this worker, or its thread has panicked.
impl Drop for KeyedRunner {
    fn drop(&mut self) {
        for &ownership in self.partitions.keys() {
            self.queue.withdraw(ownership);
            self.queue.cancel(ownership);
        }
        self.engine.wiring.gauges.unfinished_bytes.store(0, Relaxed);
    }
}
