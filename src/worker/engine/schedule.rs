//! Whose turn it is, and what a partition that must wait may keep.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant, SystemTime};

use super::Engine;
use crate::channel::{Body, Origin, ToConductor};
use crate::error::{Error, ErrorKind};
use crate::ids::Position;
use crate::limits::{EMPTY_TURNS, TURN_BYTES};
use crate::memory::BudgetSnapshot;
use crate::partition::{OwnershipId, Waiting};
use crate::wire::AbortFilter;
use crate::worker::queue::{Phase, Queue, Retry};
use crate::worker::turn::{Reading, Turn};

impl Engine {
    /// Leaves a turn open with a record ready, if any partition has one near at hand.
    pub(super) fn find_records(&mut self, now: Instant) -> bool {
        let mut budget = TURN_BYTES;
        for _ in 0..EMPTY_TURNS {
            let is_new = self.turn.is_none();
            if self.halted || (is_new && !self.start_turn(budget, now)) {
                return false;
            }
            if let Some(turn) = &mut self.turn
                && turn.advance(&mut self.decoder)
            {
                turn.since = now;
                match turn.timestamp_ms().filter(|_| is_new) {
                    Some(written) => self.wiring.gauges.age.record(age(written), 1),
                    // Handlers that are slow, or defer each record, give way at the end of the batch.
                    None if !is_new && !self.ready.is_empty() => turn.budget = 0,
                    None => {}
                }
                let retry = self.queues.get(&turn.partition.id()).and_then(|queue| queue.retry);
                self.desk.attempt = retry.map_or(1, |retry| retry.failures.saturating_add(1));
                if retry.is_some() {
                    self.notify().interrupt(); // The record after this one is a first try again.
                }
                return true;
            }
            budget = self.end_chunk(now);
        }
        false
    }

    /// Ends the open turn, and returns the next one's budget. A partition with budget left goes straight on to its
    /// next chunk: at one small chunk a round, a trickle would fall ever further behind a neighbour's backlog.
    fn end_chunk(&mut self, now: Instant) -> usize {
        let left = self.turn.as_ref().map(|turn| (turn.partition.id(), turn.budget));
        self.end_turn(now);
        match left {
            Some((ownership, budget @ 1..)) if self.ready.len() > 1 && self.ready.back() == Some(&ownership) => {
                self.ready.rotate_right(1);
                budget
            }
            _ => TURN_BYTES,
        }
    }

    fn start_turn(&mut self, budget: usize, now: Instant) -> bool {
        while let Some(ownership) = self.ready.pop_front() {
            let Some(queue) = self.queues.get_mut(&ownership) else { continue };
            queue.listed = false;
            let Some(position) = queue.position.filter(|_| queue.waiting().is_none()) else { continue };
            if let Some(Body::Batches { .. }) = queue.front()
                && let Some(Body::Batches { block, aborted, arrived }) = queue.pop()
            {
                self.wiring.gauges.ring.record(now.saturating_duration_since(arrived), 1);
                queue.reading = Some(Reading::new(block, AbortFilter::new(aborted)));
            }
            if let Some(reading) = queue.reading.take() {
                self.turn.insert(Turn::new(queue.partition.clone(), reading, position, now)).budget = budget;
                return true;
            }
        }
        false
    }

    /// Copies the open turn's progress to its queue and to the gauges.
    pub(super) fn record_progress(&mut self, now: Instant) {
        let Some(turn) = &mut self.turn else { return };
        let ownership = turn.partition.id();
        let Some(queue) = self.queues.get_mut(&ownership) else { return };
        if let delivered @ 1.. = std::mem::take(&mut turn.delivered) {
            let each = now.saturating_duration_since(turn.since).div_f64(delivered as f64);
            self.wiring.gauges.handler.record(each, delivered);
            self.wiring.gauges.records.fetch_add(delivered, Relaxed);
            (queue.retry, queue.delivered) = (None, queue.delivered + delivered);
        }
        if queue.position != Some(turn.position) {
            queue.move_to(turn.position);
            self.touch(ownership);
        }
    }

    pub(super) fn touch(&mut self, ownership: OwnershipId) {
        if self.queues.get_mut(&ownership).is_some_and(|queue| !std::mem::replace(&mut queue.touched, true)) {
            self.touched.push(ownership);
        }
    }

    pub(super) fn end_turn_of(&mut self, ownership: OwnershipId, now: Instant) {
        if self.turn.as_ref().is_some_and(|turn| turn.partition.id() == ownership) {
            self.end_turn(now);
        }
    }

    pub(super) fn end_turn(&mut self, now: Instant) {
        self.record_progress(now);
        let Some(Turn { partition, reading, position, broken, .. }) = self.turn.take().map(Turn::suspend) else {
            return;
        };
        let ownership = partition.id();
        let Some(queue) = self.queues.get_mut(&ownership) else { return };
        if let Some(cause) = broken {
            queue.broken = true;
            queue.discard();
            let why = "the partition has stopped at a batch that cannot be read; repair the log, or seek past it";
            let error = Error::new(ErrorKind::Corrupt, why).caused_by(cause);
            self.tell(ToConductor::Broken(ownership, error.in_partition(partition.name()).at_offset(position.offset)));
        } else if reading.is_finished() {
            queue.bytes -= reading.block.cost();
        } else {
            queue.reading = Some(reading);
        }
        self.review(ownership, now);
    }

    /// Notes that the record most recently lent has failed, and returns its history.
    pub(in crate::worker) fn note_failure(&mut self, is_error: bool, now: Instant) -> Retry {
        self.desk.void_acks();
        if let Some(turn) = &mut self.turn {
            turn.position.offset = turn.offset;
        }
        self.record_progress(now);
        self.lender().map_or_else(Retry::default, |queue| {
            let retry = queue.retry.get_or_insert_default();
            retry.failures = retry.failures.saturating_add(1);
            retry.errors = retry.errors.saturating_add(u32::from(is_error));
            *retry
        })
    }

    /// The queue whose turn it is.
    pub(in crate::worker) fn lender(&mut self) -> Option<&mut Queue> {
        self.queues.get_mut(&self.turn.as_ref()?.partition.id())
    }

    /// Sets the failed record's partition aside until `time`.
    pub(in crate::worker) fn retry_record(&mut self, time: Instant, now: Instant) {
        let Some(ownership) = self.turn.as_ref().map(|turn| turn.partition.id()) else { return };
        if let Some(retry) = self.queues.get_mut(&ownership).and_then(|queue| queue.retry.as_mut()) {
            retry.not_before = Some(time);
            self.retries.insert((time, ownership));
        }
        self.wiring.gauges.retries.fetch_add(1, Relaxed);
        self.end_turn(now);
    }

    /// Brings all that depends on a queue's state into line with it. Every change to a queue ends here.
    pub(super) fn review(&mut self, ownership: OwnershipId, now: Instant) {
        let in_turn = self.turn.as_ref().is_some_and(|turn| turn.partition.id() == ownership);
        if !in_turn {
            self.follow_jumps(ownership, now);
        }
        let Some(queue) = self.queues.get_mut(&ownership) else { return };
        let acks_full = queue.watermark.open() >= self.wiring.settings.run.deferred_max;
        queue.acks_full_since = acks_full.then(|| queue.acks_full_since.unwrap_or(now));
        let waiting = queue.waiting();
        if in_turn {
            return if waiting.is_some() {
                self.end_turn(now)
            };
        }

        if waiting == Some(Waiting::End) && !std::mem::replace(&mut queue.ended, true) {
            queue.discard();
            self.newly_ended.push(ownership);
        }
        let stalled_elsewhere = self.stalled_bytes - queue.stalled;
        let is_too_much = stalled_elsewhere + queue.bytes > BudgetSnapshot::stall_limit(self.wiring.pool.budget());
        if waiting.is_none() {
            queue.shed = false;
        } else if let Some(position) = queue.position.filter(|_| queue.bytes > 0 && is_too_much && !queue.seeking) {
            queue.shed = true;
            self.wiring.conductor.send(ToConductor::Read(ownership, queue.discard(), Origin::Resume(position)));
        }

        let shared = queue.partition.shared();
        shared.worker.waiting.store(waiting);
        let halt = queue.shed || !matches!(waiting, None | Some(Waiting::Retry | Waiting::Acks));
        let stalled = if waiting.is_some() { queue.bytes } else { 0 };
        if shared.worker.halted.load(Relaxed) != halt || stalled != queue.stalled {
            shared.worker.halted.store(halt, Relaxed);
            (queue.stalled, self.stalled_bytes) = (stalled, stalled_elsewhere + stalled);
            self.wiring.pool.set_stalled(self.stalled_bytes);
        }
        if waiting.is_none() && !queue.listed && (queue.reading.is_some() || queue.front().is_some()) {
            queue.listed = true;
            self.ready.push_back(ownership);
        }
    }

    /// Applies the chunks at the front of a queue that carry no records.
    fn follow_jumps(&mut self, ownership: OwnershipId, now: Instant) {
        while let Some(queue) = self.queues.get_mut(&ownership)
            && matches!(queue.front(), Some(Body::Jump(_) | Body::Fatal(_)))
        {
            match queue.pop() {
                Some(Body::Jump(to)) => {
                    let is_first = queue.position.is_none();
                    queue.jump(to);
                    queue.seeking = false;
                    if is_first {
                        // No work precedes the start, and a start at `latest` must survive a restart.
                        queue.partition.shared().worker.start.set(to.offset);
                        queue.flushed();
                        self.publish(ownership, now);
                    } else {
                        self.touch(ownership);
                    }
                    if self.queues.get_mut(&ownership).is_some_and(Queue::span_gap) {
                        self.touch(ownership);
                    }
                }
                Some(Body::Fatal(error)) => self.fail(error, now),
                _ => {}
            }
        }
    }

    pub(super) fn release(&mut self, ownership: OwnershipId, done: Option<Position>) {
        if let Some(queue) = self.queues.remove(&ownership) {
            debug_assert!(queue.phase != Phase::Active && queue.stalled == 0, "delivery ends before a queue goes");
            queue.partition.shared().worker.released.store(true, Relaxed);
            self.tell(ToConductor::Released(ownership, done));
        }
    }
}

fn age(written_ms: i64) -> Duration {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    now.saturating_sub(Duration::from_millis(written_ms.unsigned_abs()))
}
