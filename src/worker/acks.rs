//! One worker's open `Ack`s, and the watermarks that each holds back. Only that worker's thread touches them.

use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::dead_letters::DeadLetters;
use super::queue::{QueueState, ReadState};
use super::queues::Queues;
use super::scheduler::Scheduler;
use crate::channel::{AckId, Rejection, Verdict};
use crate::commit::HoldKey;
use crate::error::{Error, ErrorKind};
use crate::ids::Position;
use crate::partition::{OwnershipId, Partition};
use crate::sync::lock;

/// What one `Ack` holds back. That of a record needs no allocation.
enum Holds {
    Record((OwnershipId, HoldKey)),
    Spans(Vec<(OwnershipId, HoldKey)>),
}

impl Holds {
    fn as_slice(&self) -> &[(OwnershipId, HoldKey)] {
        match self {
            Self::Record(hold) => std::slice::from_ref(hold),
            Self::Spans(holds) => holds,
        }
    }

    fn count_verdict(&self, queues: &mut Queues) {
        if let Self::Record((ownership, _)) = self
            && let Some(queue) = queues.get_mut(*ownership)
        {
            queue.attempts.deferred -= 1;
        }
    }

    fn lift(&self, scheduler: &mut Scheduler, now: Instant) {
        for &(ownership, key) in self.as_slice() {
            if let Some(queue) = scheduler.queues.get_mut(ownership).filter(|queue| queue.state.can_commit()) {
                queue.watermark.lift(key);
                scheduler.reconcile(ownership, now);
                scheduler.queues.publish(ownership, now);
            }
        }
    }

    /// Keeps the commits before this work for good. Returns the first place at which that is an error.
    fn abandon(&self, is_dropped: bool, scheduler: &mut Scheduler, now: Instant) -> Option<(Partition, i64)> {
        let mut blamed = None;
        for &(ownership, key) in self.as_slice() {
            let Some(queue) = scheduler.queues.get_mut(ownership).filter(|queue| queue.state.can_commit()) else {
                continue;
            };
            let offset = queue.watermark.abandon(key);
            // Dropping an `Ack` is how a handler gives up work during a revocation. At the end of `run.until=end`
            // there is no next owner to do that work.
            let is_excused = is_dropped && !queue.partition.is_active() && queue.read_state != ReadState::Ended;
            if blamed.is_none() && !is_excused {
                blamed = offset.map(|offset| (queue.partition.clone(), offset));
            }
            scheduler.queues.publish(ownership, now);
        }
        blamed
    }
}

#[derive(Default)]
pub(super) struct OpenAcks {
    holds: FxHashMap<AckId, Holds>,
}

impl OpenAcks {
    /// Makes the `Ack` hold the record most recently lent.
    pub(super) fn hold_record(&mut self, id: AckId, scheduler: &mut Scheduler, now: Instant) {
        let Some(turn) = &scheduler.turn else { return };
        let ownership = turn.partition.id();
        let Some(queue) = scheduler.queues.get_mut(ownership) else { return };
        let key = queue.watermark.hold_record(Position { offset: turn.offset, ..turn.position }, now);
        queue.attempts.deferred += 1;
        if queue.watermark.open() == 1 {
            *lock(&queue.partition.shared().worker.oldest_ack) = queue.watermark.oldest();
        }
        self.holds.insert(id, Holds::Record((ownership, key)));
    }

    /// Makes the `Ack` hold all that has been delivered since the last flush.
    pub(super) fn hold_unflushed(&mut self, id: AckId, scheduler: &mut Scheduler, now: Instant) {
        let moved = scheduler.queues.unflushed().filter(|queue| queue.unflushed_spans().next().is_some());
        let ownerships: Vec<_> =
            moved.filter(|queue| queue.state.can_commit()).map(|queue| queue.partition.id()).collect();
        self.hold_periods(id, ownerships, scheduler, now);
    }

    /// Makes the `Ack` hold these partitions where their last flush left them.
    pub(super) fn hold_periods(
        &mut self,
        id: AckId,
        ownerships: Vec<OwnershipId>,
        scheduler: &mut Scheduler,
        now: Instant,
    ) {
        let mut holds = Vec::new();
        for ownership in ownerships {
            let Some(queue) = scheduler.queues.get_mut(ownership) else { continue };
            let Some(key) = queue.watermark.hold_period(now) else { continue };
            *lock(&queue.partition.shared().worker.oldest_ack) = queue.watermark.oldest();
            holds.push((ownership, key));
            scheduler.reconcile(ownership, now);
        }
        self.holds.insert(id, Holds::Spans(holds));
    }

    /// Ends an `Ack` that waited for output. The output reports its own failure.
    pub(super) fn handle_output(&mut self, id: AckId, is_stored: bool, scheduler: &mut Scheduler, now: Instant) {
        match self.holds.remove(&id) {
            Some(holds) if is_stored => {
                holds.count_verdict(&mut scheduler.queues);
                holds.lift(scheduler, now);
            }
            Some(holds) => drop(holds.abandon(false, scheduler, now)),
            None => {}
        }
    }

    /// Returns an error if the verdict stops the runtime. An `Ack` that was voided, or whose partitions have been
    /// handed over, changes nothing.
    pub(super) fn handle_verdict(
        &mut self,
        id: AckId,
        verdict: Verdict,
        scheduler: &mut Scheduler,
        dead_letters: &mut DeadLetters,
        now: Instant,
    ) -> Result<(), Error> {
        let Some(holds) = self.holds.remove(&id) else { return Ok(()) };
        let (failure, is_dropped) = match verdict {
            Verdict::Done | Verdict::DeadLettered(Ok(())) => {
                holds.count_verdict(&mut scheduler.queues);
                holds.lift(scheduler, now);
                return Ok(());
            }
            Verdict::Rejected(rejection) => match refusal(&rejection, &holds, &mut scheduler.queues, dead_letters) {
                Some(error) => (error.caused_by(rejection.cause), false),
                None => {
                    // The `Ack` stays open until the dead letter is stored. Its record has been counted by now.
                    holds.count_verdict(&mut scheduler.queues);
                    self.holds.insert(id, Holds::Spans(holds.as_slice().to_vec()));
                    dead_letters.push(id, rejection);
                    return Ok(());
                }
            },
            Verdict::DeadLettered(Err(error)) => (error, false),
            Verdict::Failed(cause) => (Error::new(ErrorKind::Handler, "an Ack failed").caused_by(cause), false),
            Verdict::Dropped => {
                (Error::new(ErrorKind::Handler, "an Ack was dropped without `done`, `reject` or `fail`"), true)
            }
        };
        match holds.abandon(is_dropped, scheduler, now) {
            Some(_) if failure.partition().is_some() => Err(failure),
            Some((partition, offset)) => Err(failure.in_partition(partition.name()).at_offset(offset)),
            None if !is_dropped && holds.as_slice().is_empty() => Err(failure),
            None => Ok(()),
        }
    }

    /// Returns an error if a partition has stood at `run.deferred.max` for `limit` without one `Ack` finishing.
    pub(super) fn check_waits(&self, queues: &Queues, limit: Duration, now: Instant) -> Result<(), Error> {
        if self.holds.is_empty() {
            return Ok(());
        }
        let mut active = queues.iter().filter(|queue| queue.state == QueueState::Active);
        let Some(queue) = active.find(|queue| queue.acks_full_since.is_some_and(|since| now >= since + limit)) else {
            return Ok(());
        };
        let open = queue.watermark.open();
        let oldest = queue.watermark.oldest().map_or(0, |(offset, _)| offset);
        let why = format!("none of {open} open Acks (run.deferred.max) finished within max.poll.interval.ms");
        Err(Error::new(ErrorKind::Stuck, why).in_partition(queue.partition.name()).at_offset(oldest))
    }
}

/// Returns the error to stop with, if the record may not become a dead letter. Otherwise it counts it as one.
fn refusal(rejection: &Rejection, holds: &Holds, queues: &mut Queues, dead_letters: &DeadLetters) -> Option<Error> {
    let partition = rejection.record.partition();
    let attempts = &mut queues.get_mut(partition.id()).filter(|queue| queue.state.can_commit())?.attempts;
    let decided = attempts.decided();
    if let Some(error) = dead_letters.refusal(partition.topic(), attempts.rejected_acks.length(decided)) {
        return Some(error.in_partition(partition.name()).at_offset(rejection.record.offset()));
    }
    if let Holds::Record(_) = holds {
        attempts.rejected_acks.extend(decided);
    }
    None
}
