//! Decides which partition has its turn. It runs on the worker's thread.
//!
//! # States
//! Each queue is in exactly one of these states:
//!
//! | State | Meaning | It ends when |
//! | --- | --- | --- |
//! | Empty | It may deliver, but its next chunk has not come | That chunk arrives |
//! | Ready | It may deliver and has its next chunk. It stands in `ready` | Those before it have had their turns |
//! | In turn | `turn` holds its open chunk, and its records are being delivered | The turn's bytes or the chunk run out, or it must wait |
//! | Waiting | [`Queue::waiting`] names a reason not to deliver, such as a pause or a retry | The reason goes away |
//!
//! # Invariants
//! 1. At most one turn is open. During it the turn has the true position, and
//!    [`record_progress`](Scheduler::record_progress) copies that to the queue before anything else reads it.
//! 2. Every change to a queue is followed by [`reconcile`](Scheduler::reconcile), which alone adds to `ready`.
//! 3. `ready` and `retries` may name a queue that has changed or gone since, so an entry is checked when it is taken.
//! 4. `stalls` knows what every waiting queue holds. Those that are stuck lose their prefetch when it is too much, so
//!    that they never starve the others of memory for long.
//! 5. Once halted, the scheduler opens no turn again. Flushes and revocations go on.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant, SystemTime};

use super::WorkerWiring;
use super::ownership_list::OwnershipList;
use super::queue::{Queue, QueueChange, QueueState, ReadState, Retry};
use super::queues::Queues;
use super::rate::RatePace;
use super::stalls::Stalls;
use super::turn::{Decoder, Stride, Turn};
use crate::channel::{Body, Chunk, Origin, Sender, ToConductor};
use crate::config::{Settings, SkipList};
use crate::error::{Error, ErrorKind};
use crate::ids::Position;
use crate::limits::{EMPTY_TURNS, TURN_BYTES};
use crate::metrics::WorkerGauges;
use crate::partition::{OwnershipId, Start, Waiting};

pub(super) struct Scheduler {
    settings: Arc<Settings>,
    conductor: Sender<ToConductor>,
    gauges: Arc<WorkerGauges>,

    pub queues: Queues,
    pub turn: Option<Turn>,
    pub decoder: Decoder,
    /// The number of records that the handler has been given, over all partitions.
    pub delivered: u64,
    ready: OwnershipList,
    /// When each failed record is to be tried again.
    retries: BTreeSet<(Instant, OwnershipId)>,
    stalls: Stalls,
    is_halted: bool,
    /// An async handler has enough records in hand, so no turn goes on.
    pub is_sated: bool,
    /// This is set under `run.rate`, unless the driver keeps to that itself.
    pub pace: Option<RatePace>,
    /// No record is delivered before this time.
    paced_until: Option<Instant>,
    /// The value of `delivered` at which `run.flush.records` asks for a flush.
    flush_at: Option<u64>,
}

/// The open turn has a record ready.
pub(super) struct ReadyRecord {
    /// Which try at that record this is.
    pub attempt: u32,
    /// The engine must be asked again before the record after it.
    pub is_alone: bool,
}

impl Scheduler {
    pub(super) fn new(wiring: &WorkerWiring, has_handler: bool) -> Self {
        Self {
            settings: Arc::clone(&wiring.settings),
            conductor: wiring.conductor.clone(),
            gauges: Arc::clone(&wiring.gauges),
            queues: Queues::new(wiring.conductor.clone(), wiring.settings.run.drain, has_handler),
            turn: None,
            decoder: Decoder::new(wiring.settings.fetch.check_crcs),
            delivered: 0,
            ready: OwnershipList::default(),
            retries: BTreeSet::new(),
            stalls: Stalls::new(Arc::clone(&wiring.pool)),
            is_halted: false,
            is_sated: false,
            pace: wiring.settings.run.rate.map(|rate| RatePace::new(&wiring.rate, rate)),
            paced_until: None,
            flush_at: wiring.settings.run.flush_records.filter(|_| has_handler).map(u64::from),
        }
    }

    // Turns

    /// The ownership whose turn it is.
    pub(super) fn current(&self) -> Option<OwnershipId> {
        self.turn.as_ref().map(|turn| turn.partition.id())
    }

    pub(super) fn current_queue(&mut self) -> Option<&mut Queue> {
        self.queues.get_mut(self.current()?)
    }

    /// Whether a queue awaits a turn that it will get.
    pub(super) fn has_ready(&self) -> bool {
        !self.ready.is_empty() && self.may_deliver()
    }

    fn may_deliver(&self) -> bool {
        !self.is_halted && !self.is_sated && self.paced_until.is_none()
    }

    /// Whether `run.flush.records` have been delivered since the last flush.
    pub(super) fn is_flush_due(&self) -> bool {
        self.flush_at.is_some_and(|count| self.delivered >= count)
    }

    /// Leaves a turn open with a record ready, if any partition has one near at hand.
    pub(super) fn find_records(&mut self, now: Instant) -> Option<ReadyRecord> {
        let mut budget = TURN_BYTES;
        for _ in 0..EMPTY_TURNS {
            if !self.may_deliver() {
                return None;
            }
            let is_new = self.turn.is_none();
            if is_new {
                self.turn = self.start_turn(budget, now);
            }
            let turn = self.turn.as_mut()?;
            let has_record = turn.advance(&mut self.decoder);
            let stride = if has_record { turn.approach_skip(&self.decoder) } else { Stride::Stop };
            if stride == Stride::Stop {
                budget = self.end_chunk(now);
                continue;
            }
            turn.since = now;
            if is_new && let Some(written) = turn.timestamp_ms() {
                self.gauges.age.record(age(written), 1);
                turn.partition.shared().worker.timestamp_ms.set(written);
            }
            if !is_new && !self.ready.is_empty() {
                // A handler that is slow, or defers each record, gives way at the end of the batch.
                turn.budget = 0;
            }
            let until_flush = self.flush_at.map(|count| turn.stride_within(count.saturating_sub(self.delivered)));
            if let Some(pace) = &mut self.pace {
                self.paced_until = Some(pace.due(now)).filter(|due| *due > now);
                self.gauges.held_by.store(pace.is_binding().then_some(Waiting::Rate));
            }
            if self.paced_until.is_some() {
                return None;
            }
            let is_counted = self.pace.is_some() || [Some(stride), until_flush].contains(&Some(Stride::OneRecord));
            let attempt = self.current_queue()?.attempts.next_attempt();
            // The record after a retried one is a first try again.
            return Some(ReadyRecord { attempt, is_alone: attempt > 1 || is_counted });
        }
        None
    }

    fn start_turn(&mut self, budget: usize, now: Instant) -> Option<Turn> {
        loop {
            let ownership = self.ready.pop()?;
            let Some(queue) = self.queues.get_mut(ownership).filter(|queue| queue.waiting().is_none()) else {
                continue;
            };
            let Some(position) = queue.position() else { continue };
            let skip = self.settings.run.skip.next(queue.partition.name(), position.offset);
            if let Some(skip) = skip.as_ref().filter(|skip| skip.contains(&position.offset)) {
                self.pass_over(ownership, position, skip.end, now);
                continue;
            }
            if let Some(arrived) = queue.prefetch.open_next() {
                self.gauges.ring.record(now.saturating_duration_since(arrived), 1);
            }
            if let Some(chunk) = queue.prefetch.take_open() {
                let mut turn = Turn::new(queue.partition.clone(), chunk, position, budget, now);
                if let Some(skip) = skip {
                    turn.stop_before_skip(skip.start);
                }
                return Some(turn);
            }
        }
    }

    /// Obeys an entry of `run.skip`. The partition is fetched anew, since what lies between may not be readable.
    fn pass_over(&mut self, ownership: OwnershipId, from: Position, to: i64, now: Instant) {
        let Some(queue) = self.queues.get_mut(ownership) else { return };
        // An entry may reach past the end of the log, and a Fetch may not.
        let shared = queue.partition.shared();
        let ends = [shared.cursor.end.get(), shared.conductor.stop_offset.get()];
        let skipped = from.offset..ends.into_iter().flatten().fold(to, i64::min);
        let position = if skipped.is_empty() { from } else { Position::at(skipped.end) };
        if !skipped.is_empty() {
            tracing::warn!("passing over {}, as run.skip says", SkipList::entry(queue.partition.name(), &skipped));
            self.gauges.skipped.fetch_add(skipped.end.abs_diff(skipped.start), Relaxed);
        }
        queue.move_to(position);
        let generation = queue.prefetch.discard();
        self.conductor.send(ToConductor::Read(ownership, generation, Origin::Resume(position)));
        self.queues.mark_unflushed(ownership);
        self.reconcile(ownership, now);
    }

    /// Ends the open turn, and returns the next one's budget. A partition with budget left goes straight on to its
    /// next chunk: at one small chunk a round, a trickle would fall ever further behind a neighbour's backlog.
    fn end_chunk(&mut self, now: Instant) -> usize {
        let ownership = self.current();
        let left = self.turn.as_ref().map_or(0, |turn| turn.budget);
        self.end_turn(now);
        if left > 0 && self.ready.len() > 1 && self.ready.last() == ownership {
            self.ready.move_last_to_front();
            return left;
        }
        TURN_BYTES
    }

    /// Copies the open turn's progress to its queue and to the gauges.
    pub(super) fn record_progress(&mut self, now: Instant) {
        let Some(turn) = &mut self.turn else { return };
        let ownership = turn.partition.id();
        let Some(queue) = self.queues.get_mut(ownership) else { return };
        let delivered = std::mem::take(&mut turn.delivered);
        if delivered > 0 {
            let spent = now.saturating_duration_since(turn.since);
            turn.partition.shared().worker.busy_ns.fetch_add(spent.as_nanos() as u64, Relaxed);
            self.gauges.handler.record(spent.div_f64(delivered as f64), delivered);
            if let Some(pace) = &mut self.pace {
                pace.spend();
            }
            self.gauges.records.fetch_add(delivered, Relaxed);
            self.delivered += delivered;
            queue.note_delivered(delivered);
        }
        if queue.position() != Some(turn.position) {
            queue.move_to(turn.position);
            self.queues.mark_unflushed(ownership);
        }
    }

    fn end_turn_of(&mut self, ownership: OwnershipId, now: Instant) {
        if self.current() == Some(ownership) {
            self.end_turn(now);
        }
    }

    pub(super) fn end_turn(&mut self, now: Instant) {
        self.record_progress(now);
        let Some(turn) = self.turn.take() else { return };
        let ownership = turn.partition.id();
        let unreadable = if turn.is_corrupt() { turn.rest_of_batch() } else { 0..0 };
        let Some(queue) = self.queues.get_mut(ownership) else { return };
        match turn.close() {
            Ok(chunk) => queue.prefetch.put_back(chunk),
            Err(cause) => {
                queue.read_state = ReadState::Corrupt;
                queue.prefetch.discard();
                let entry = SkipList::entry(queue.partition.name(), &unreadable);
                let why = format!(
                    "the partition has stopped at a batch that cannot be read; \
                     repair the log, or give its records up with run.skip={entry}"
                );
                let error = Error::new(ErrorKind::Corrupt, why).caused_by(cause);
                let error = error.in_partition(queue.partition.name()).at_offset(unreadable.start);
                self.conductor.send(ToConductor::Broken(ownership, error));
            }
        }
        self.reconcile(ownership, now);
    }

    // Failures

    /// Notes that the record most recently lent has failed, and returns its history.
    pub(super) fn note_failure(&mut self, is_error: bool, now: Instant) -> Retry {
        if let Some(turn) = &mut self.turn {
            turn.position.offset = turn.offset;
        }
        if let Some(pace) = &mut self.pace {
            pace.spend();
        }
        self.record_progress(now);
        self.current_queue().map_or_else(Retry::default, |queue| queue.attempts.note_failure(is_error))
    }

    /// Sets the failed record's partition aside until `time`.
    pub(super) fn retry_record(&mut self, time: Instant, error: String, now: Instant) {
        let Some(queue) = self.current_queue() else { return };
        queue.await_retry(time, error, now);
        let ownership = queue.partition.id();
        self.retries.insert((time, ownership));
        self.gauges.retries.fetch_add(1, Relaxed);
        self.end_turn(now);
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        let retry = self.retries.first().map(|(time, _)| *time);
        [retry, self.queues.deadline(), self.stalls.deadline(), self.paced_until].into_iter().flatten().min()
    }

    /// Lets the partitions go on whose retries have fallen due, and evicts those that are stuck.
    pub(super) fn handle_time(&mut self, now: Instant) {
        self.queues.handle_time(now);
        self.paced_until.take_if(|time| *time <= now);
        while let Some(&(time, ownership)) = self.retries.first().filter(|(time, _)| *time <= now) {
            self.retries.pop_first();
            let Some(queue) = self.queues.get_mut(ownership) else { continue };
            if queue.attempts.retry_time() == Some(time) {
                queue.attempts.set_retry_time(None);
                self.reconcile(ownership, now);
            }
        }
        for ownership in self.stalls.choose_evictions(&self.queues, now) {
            self.evict(ownership, now);
        }
    }

    pub(super) fn is_halted(&self) -> bool {
        self.is_halted
    }

    pub(super) fn halt(&mut self, now: Instant) {
        self.is_halted = true;
        self.end_turn(now);
    }

    /// Halts, and asks the conductor to stop the runtime.
    pub(super) fn fail(&mut self, error: Error, now: Instant) {
        self.halt(now);
        self.conductor.send(ToConductor::Failed(error));
    }

    // Changes to a queue

    pub(super) fn accept(&mut self, chunk: Chunk, now: Instant) {
        let ownership = chunk.ownership;
        if let Some(queue) = self.queues.get_mut(ownership) {
            queue.accept(chunk);
            self.reconcile(ownership, now);
        }
    }

    /// Has the partition fetched, now that `assigned` has returned.
    pub(super) fn activate(&mut self, ownership: OwnershipId, now: Instant) {
        let Some(queue) = self.queues.get_mut(ownership) else { return };
        if let QueueState::Assigning(start) = queue.state {
            queue.state = QueueState::Active;
            self.read_from(ownership, start, now);
        }
    }

    pub(super) fn seek(&mut self, ownership: OwnershipId, to: Start, now: Instant) {
        self.end_turn_of(ownership, now);
        let Some(queue) = self.queues.get_mut(ownership) else { return };
        queue.open_calls.inherits = false;
        match queue.state {
            QueueState::Assigning(_) => queue.state = QueueState::Assigning(to),
            QueueState::Active => {
                self.queues.note_change(ownership, QueueChange::Sought);
                self.queues.mark_unflushed(ownership);
                self.read_from(ownership, to, now);
            }
            QueueState::Revoking | QueueState::Releasing | QueueState::Lost | QueueState::Released(_) => {}
        }
    }

    /// Drops the partition's prefetch and has it fetched anew.
    fn read_from(&mut self, ownership: OwnershipId, start: Start, now: Instant) {
        let Some(queue) = self.queues.get_mut(ownership) else { return };
        queue.begin_seek(start);
        let generation = queue.prefetch.discard();
        self.conductor.send(ToConductor::Read(ownership, generation, Origin::Start(start)));
        self.reconcile(ownership, now);
    }

    pub(super) fn set_paused(&mut self, ownership: OwnershipId, is_paused: bool, now: Instant) {
        if let Some(queue) = self.queues.get_mut(ownership) {
            queue.is_paused = is_paused;
            self.reconcile(ownership, now);
        }
    }

    /// A `Handle`'s resume also lifts the handler's own pause.
    pub(super) fn set_paused_by_handle(&mut self, ownership: OwnershipId, is_paused: bool, now: Instant) {
        if let Some(queue) = self.queues.get_mut(ownership) {
            queue.is_paused_by_handle = is_paused;
            queue.is_paused &= is_paused;
            self.queues.note_change(ownership, QueueChange::Paused);
            self.reconcile(ownership, now);
        }
    }

    /// Delivers no more of the partition, because it is being revoked or is lost.
    pub(super) fn end_delivery(&mut self, ownership: OwnershipId, state: QueueState, now: Instant) {
        self.end_turn_of(ownership, now);
        if let Some(queue) = self.queues.get_mut(ownership) {
            queue.state = state;
            queue.end_retry();
            queue.prefetch.discard();
            self.reconcile(ownership, now);
        }
    }

    /// Notes that all that has been delivered is safe, except what open `Ack`s hold.
    pub(super) fn mark_flushed(&mut self, now: Instant) {
        if let (Some(count), Some(records)) = (&mut self.flush_at, self.settings.run.flush_records) {
            *count = self.delivered + u64::from(records);
        }
        for ownership in self.queues.take_unflushed().iter() {
            if let Some(queue) = self.queues.get_mut(ownership) {
                queue.mark_flushed();
                self.queues.publish(ownership, now);
                self.reconcile(ownership, now);
            }
        }
    }

    /// Brings all that depends on a queue's state into line with it.
    pub(super) fn reconcile(&mut self, ownership: OwnershipId, now: Instant) {
        let is_in_turn = self.current() == Some(ownership);
        if !is_in_turn {
            self.follow_markers(ownership, now);
        }
        let Some(queue) = self.queues.get_mut(ownership) else { return };
        if queue.watermark.open() >= self.settings.run.deferred_max {
            queue.acks_full_since.get_or_insert(now);
        } else {
            queue.acks_full_since = None;
        }
        let waiting = queue.waiting();
        if is_in_turn {
            if waiting.is_some() {
                // Ending the turn reconciles the queue again.
                self.end_turn(now);
            }
            return;
        }

        queue.partition.shared().worker.waiting.store(waiting);
        match waiting {
            None if queue.prefetch.has_next() => self.ready.push(ownership),
            Some(Waiting::End) if queue.read_state == ReadState::Open => self.queues.begin_end(ownership, now),
            _ => {}
        }
        if let Some(queue) = self.queues.get_mut(ownership) {
            self.stalls.update(queue, waiting, now);
        }
    }

    /// Applies the chunks at the front of a queue that carry no records.
    fn follow_markers(&mut self, ownership: OwnershipId, now: Instant) {
        while let Some(queue) = self.queues.get_mut(ownership) {
            match queue.prefetch.pop_marker() {
                Some(Body::Jump(to)) => {
                    let change = match queue.position() {
                        None => Some(QueueChange::Started),
                        Some(from) => (to.offset < from.offset).then_some(QueueChange::Truncated(to.offset)),
                    };
                    let needs_flush = queue.handle_jump(to);
                    if let Some(change) = change {
                        self.queues.note_change(ownership, change);
                    }
                    if needs_flush {
                        self.queues.mark_unflushed(ownership);
                    }
                    self.queues.publish(ownership, now);
                }
                Some(Body::Fatal(error)) => self.fail(error, now),
                Some(Body::Batches { .. }) | None => return,
            }
        }
    }

    /// Drops a stuck partition's prefetch. It is fetched again once the partition can go on.
    fn evict(&mut self, ownership: OwnershipId, now: Instant) {
        let Some(queue) = self.queues.get_mut(ownership) else { return };
        let Some(position) = queue.position() else { return };
        queue.stall.mark_evicted();
        let generation = queue.prefetch.discard();
        // The fetchers must know to leave the partition out before they get its new cursor.
        self.reconcile(ownership, now);
        self.conductor.send(ToConductor::Read(ownership, generation, Origin::Resume(position)));
    }
}

fn age(written_ms: i64) -> Duration {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    now.saturating_sub(Duration::from_millis(written_ms.unsigned_abs()))
}
