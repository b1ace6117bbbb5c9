//! One worker's open `Ack`s, and the watermarks that each holds back. Only that worker's thread touches them.

use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::context::Span;
use super::queue::QueueState;
use super::queues::Queues;
use super::scheduler::Scheduler;
use crate::channel::{AckId, Verdict};
use crate::commit::HoldKey;
use crate::error::{Error, ErrorKind};
use crate::ids::Position;
use crate::partition::OwnershipId;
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
        if queue.watermark.open() == 1 {
            *lock(&queue.partition.shared().worker.oldest_ack) = queue.watermark.oldest();
        }
        self.holds.insert(id, Holds::Record((ownership, key)));
    }

    /// Makes the `Ack` hold all that the spans' partitions have passed since their last flush.
    pub(super) fn hold_spans(&mut self, id: AckId, spans: &[Span], queues: &mut Queues, now: Instant) {
        let mut holds = Vec::new();
        for span in spans {
            let ownership = span.partition.id();
            let key = queues.get_mut(ownership).and_then(|queue| queue.watermark.hold_period(now));
            if let Some(key) = key {
                holds.push((ownership, key));
            }
        }
        self.holds.insert(id, Holds::Spans(holds));
    }

    /// Returns an error if the verdict stops the runtime. An `Ack` that was voided, or whose partitions have been
    /// handed over, finds nothing here.
    pub(super) fn handle_verdict(
        &mut self,
        id: AckId,
        verdict: Verdict,
        scheduler: &mut Scheduler,
        now: Instant,
    ) -> Result<(), Error> {
        let Some(holds) = self.holds.remove(&id) else { return Ok(()) };
        let has_failed = matches!(verdict, Verdict::Failed(_));
        let mut blamed = None;
        for &(ownership, key) in holds.as_slice() {
            let Some(queue) = scheduler.queues.get_mut(ownership).filter(|queue| queue.state != QueueState::Lost)
            else {
                continue;
            };
            if let Verdict::Done = verdict {
                queue.watermark.lift(key);
            } else {
                let offset = queue.watermark.abandon(key);
                // Dropping an `Ack` is how a handler gives up work during a revocation.
                if blamed.is_none() && (has_failed || queue.partition.is_active()) {
                    blamed = offset.map(|offset| (queue.partition.clone(), offset));
                }
            }
            scheduler.reconcile(ownership, now);
            scheduler.queues.publish(ownership, now);
        }
        let error = match verdict {
            Verdict::Done => return Ok(()),
            Verdict::Failed(cause) => Error::new(ErrorKind::Handler, "an Ack failed").caused_by(cause),
            Verdict::Dropped => Error::new(ErrorKind::Handler, "an Ack was dropped without `done` or `fail`"),
        };
        match blamed {
            Some((partition, offset)) => Err(error.in_partition(partition.name()).at_offset(offset)),
            None if has_failed && holds.as_slice().is_empty() => Err(error),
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
