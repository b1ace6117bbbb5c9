//! Open `Ack`s, and the watermarks that they hold back.

use std::time::Instant;

use super::{Call, Engine};
use crate::channel::{AckId, ToConductor, Verdict};
use crate::commit::HoldKey;
use crate::error::{Error, ErrorKind};
use crate::ids::Position;
use crate::partition::OwnershipId;
use crate::sync::lock;
use crate::worker::context::Request;
use crate::worker::queue::Phase;

/// What one `Ack` holds back.
pub(super) enum Holds {
    Record([(OwnershipId, HoldKey); 1]),
    Spans(Vec<(OwnershipId, HoldKey)>),
}

impl Holds {
    fn as_slice(&self) -> &[(OwnershipId, HoldKey)] {
        match self {
            Self::Record(hold) => hold,
            Self::Spans(holds) => holds,
        }
    }
}

impl Engine {
    /// Registers the `Ack`s that the last call made.
    pub(super) fn apply_holds(&mut self, now: Instant) {
        let mut requests = std::mem::take(&mut self.desk.requests);
        for request in requests.extract_if(.., |request| matches!(request, Request::Defer(_))) {
            if let Request::Defer(id) = request {
                let holds = self.hold(now);
                self.acks.insert(id, holds);
            }
        }
        self.desk.requests = requests;
    }

    fn hold(&mut self, now: Instant) -> Holds {
        match (self.current.as_ref().map(|task| task.call), &self.turn) {
            (Some(Call::Flush), _) => {
                let ownerships = self.spans.iter().map(|span| span.partition.id());
                let held = ownerships.filter_map(|ownership| {
                    Some((ownership, self.queues.get_mut(&ownership)?.watermark.hold_period(now)?))
                });
                Holds::Spans(held.collect())
            }
            (None, Some(turn)) if let Some(queue) = self.queues.get_mut(&turn.partition.id()) => {
                let key = queue.watermark.hold_record(Position { offset: turn.offset, ..turn.position }, now);
                if queue.watermark.open() == 1 {
                    *lock(&queue.partition.shared().worker.oldest_ack) = queue.watermark.oldest();
                }
                Holds::Record([(turn.partition.id(), key)])
            }
            _ => Holds::Spans(Vec::new()),
        }
    }

    /// An `Ack` that was voided, or whose partitions have been handed over, finds nothing here.
    pub(super) fn handle_verdict(&mut self, id: AckId, verdict: Verdict, now: Instant) {
        let Some(holds) = self.acks.remove(&id) else { return };
        let mut place = None;
        for &(ownership, key) in holds.as_slice() {
            let Some(queue) = self.queues.get_mut(&ownership).filter(|queue| queue.phase != Phase::Lost) else {
                continue;
            };
            if let Verdict::Done = verdict {
                queue.watermark.lift(key);
            } else if let Some(offset) = queue.watermark.abandon(key)
                && (queue.partition.is_active() || matches!(verdict, Verdict::Failed(_)))
            {
                place.get_or_insert((queue.partition.clone(), offset));
            }
            self.review(ownership, now);
            self.publish(ownership, now);
        }
        let error = match verdict {
            Verdict::Done => return,
            Verdict::Failed(cause) => Error::new(ErrorKind::Handler, "an Ack failed").caused_by(cause),
            Verdict::Dropped if place.is_none() => return,
            Verdict::Dropped => Error::new(ErrorKind::Handler, "an Ack was dropped without `done` or `fail`"),
        };
        match place {
            Some((partition, offset)) => self.fail(error.in_partition(partition.name()).at_offset(offset), now),
            None if holds.as_slice().is_empty() => self.fail(error, now),
            None => {}
        }
    }

    /// Hands the partition's watermark to the committer if it has moved, and ends a revocation that has no more to
    /// wait for.
    pub(super) fn publish(&mut self, ownership: OwnershipId, now: Instant) {
        let Some(queue) = self.queues.get_mut(&ownership).filter(|queue| queue.phase != Phase::Lost) else { return };
        let (done, shared) = (queue.watermark.done(), queue.partition.shared());
        *lock(&shared.worker.oldest_ack) = queue.watermark.oldest();
        if std::mem::replace(&mut queue.published, done) != done
            && std::mem::replace(&mut *lock(&shared.worker.watermark), done.map(|done| (done, now))).is_none()
        {
            self.newly_done.push(queue.partition.clone());
        }
        if queue.phase == Phase::Releasing && (self.impatient || !queue.watermark.may_advance()) {
            self.release(ownership, done);
        }
    }

    pub(super) fn report_done(&mut self) {
        if !self.newly_done.is_empty() {
            self.wiring.conductor.send(ToConductor::Done(std::mem::take(&mut self.newly_done)));
        }
        for ownership in
            self.newly_ended.drain(..).filter(|ownership| self.queues.get(ownership).is_some_and(|queue| queue.ended))
        {
            self.wiring.conductor.send(ToConductor::Ended(ownership));
        }
    }

    /// Makes revocations, under way or to come, go ahead without their open `Ack`s.
    pub(in crate::worker) fn stop_waiting_for_acks(&mut self, now: Instant) {
        self.impatient = true;
        for ownership in self.queues.keys().copied().collect::<Vec<_>>() {
            self.publish(ownership, now);
        }
    }

    pub(super) fn check_ack_waits(&mut self, now: Instant) {
        if self.acks.is_empty() || self.halted {
            return;
        }
        let limit = self.wiring.settings.group.max_poll_interval;
        let mut active = self.queues.values().filter(|queue| queue.phase == Phase::Active);
        if let Some(queue) = active.find(|queue| queue.acks_full_since.is_some_and(|since| now >= since + limit)) {
            let (open, oldest) = (queue.watermark.open(), queue.watermark.oldest().map_or(0, |(offset, _)| offset));
            let why = format!("none of {open} open Acks (run.deferred.max) finished within max.poll.interval.ms");
            self.fail(Error::new(ErrorKind::Stuck, why).in_partition(queue.partition.name()).at_offset(oldest), now);
        }
    }
}
