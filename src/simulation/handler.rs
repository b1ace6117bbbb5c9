//! A handler that uses all of the API at random, and tells the ledger what it sees and does.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::ledger::{ExpectedNext, FailedCall};
use super::scenario::Workload;
use super::world::{Coverage, LastingFault, ScheduledAck, World};
use crate::channel::Notify;
use crate::metrics::StatusCell;
use crate::{Context, Failure, Handler, Partition, Record, Revoke, Start};

pub(super) struct ErraticHandler {
    pub world: Rc<RefCell<World>>,
    pub process: usize,
    pub status: Arc<StatusCell>,
    pub notify: Arc<Notify>,
    /// Its last call keeps the thread until this time.
    pub busy_until: Rc<Cell<Instant>>,
    pub owned: Vec<HandledPartition>,
}

pub(super) struct HandledPartition {
    partition: Partition,
    /// The ledger's number for this ownership.
    ownership: usize,
    paused_until: Option<Instant>,
}

impl ErraticHandler {
    /// May take its time, ask for the call again, or fail for good.
    fn misbehave(&self, world: &mut World, call: FailedCall) -> Result<(), Failure> {
        let hazards = world.scenario.hazards;
        if world.happens(hazards.slowness) {
            let most = if world.rng.u8(..20) == 0 { 3000 } else { 150 };
            self.busy_until.set(world.after(0..most));
            // This ends the run of records, so that other threads have their turn.
            self.notify.interrupt();
        }
        if world.happens(hazards.retry) {
            return Err(Failure::retry("not now", Duration::from_millis(world.rng.u64(..300))));
        }
        if world.happens(hazards.failure) {
            world.ledger.note_failure(self.process, call);
            return Err("for good".into());
        }
        Ok(())
    }

    /// May defer the call's work, and then returns the id of the `Ack`.
    fn maybe_defer(&self, world: &mut World, cx: &mut Context<'_>) -> Option<u64> {
        if !world.happens(world.scenario.hazards.defer) {
            return None;
        }
        let most = if world.rng.u8(..20) == 0 { 2500 } else { 300 };
        let due = world.after(0..most);
        let id = world.rng.u64(..);
        world.acks.push(ScheduledAck { due, id, process: self.process, ack: cx.defer() });
        Some(id)
    }

    /// Resumes the partitions whose pause is over, and may pause or seek one.
    fn steer(&mut self, world: &mut World, cx: &mut Context<'_>) {
        let hazards = world.scenario.hazards;
        let chosen = world.rng.usize(..self.owned.len().max(1));
        for (position, owned) in self.owned.iter_mut().enumerate() {
            let index = owned.partition.index() as usize;
            let must_pause = world.lasting_fault == Some(LastingFault::PausedPartition(index));
            if must_pause || (position == chosen && world.happens(hazards.pause)) {
                owned.paused_until = Some(world.after(0..800));
                cx.pause(&owned.partition);
            } else if owned.paused_until.is_some_and(|until| until <= world.now) {
                owned.paused_until = None;
                cx.resume(&owned.partition);
            }
            if position == chosen && world.happens(hazards.seek) {
                owned.seek(world, cx);
            }
        }
    }
}

impl HandledPartition {
    fn seek(&self, world: &mut World, cx: &mut Context<'_>) {
        let index = self.partition.index() as usize;
        world.cover_if_striped(index, Coverage::SeekDuringStripes);
        let log = world.cluster.log(index);
        let furthest_back = if world.scenario.workload == Workload::Trickle { log.stored.end - 25 } else { 0 };
        let offset = world.rng.i64(log.stored.start.max(furthest_back)..=log.stored.end);
        let (start, expected) = match world.rng.u8(..8) {
            0 => (Start::Earliest, ExpectedNext::Earliest),
            1 => (Start::Latest, ExpectedNext::Latest(log.stored.last_stable_offset())),
            2 => (Start::Committed, ExpectedNext::Committed),
            _ => (Start::Offset(offset), ExpectedNext::Offset(offset)),
        };
        tracing::trace!("seek of {} to {start:?}", self.partition);
        cx.seek(&self.partition, start);
        world.ledger.note_seek(self.ownership, log, expected);
    }
}

impl Handler for ErraticHandler {
    fn record(&mut self, record: Record<'_>, cx: &mut Context<'_>) -> Result<(), Failure> {
        let shared = Rc::clone(&self.world);
        let world = &mut *shared.borrow_mut();
        let partition = record.partition();
        let offset = record.offset();
        let index = partition.index() as usize;
        let owned = self.owned.iter().find(|owned| owned.partition == *partition && owned.paused_until.is_none());
        let id = record.key().and_then(|key| key.try_into().ok()).map(usize::from_le_bytes);
        let (Some(&HandledPartition { ownership, .. }), Some(id)) = (owned, id) else {
            world.ledger.report_breach("order", format!("{partition} offset {offset} is not owned, paused or aborted"));
            return Ok(());
        };
        tracing::trace!("record {id} of {partition} at {offset}, try {}", cx.attempt());
        let jump = world.ledger.check_order(ownership, world.cluster.log(index), id, offset);
        world.covered.extend(jump);
        if world.lasting_fault == Some(LastingFault::RetryingPartition(index)) {
            return Err(Failure::retry("not yet", Duration::from_millis(300)));
        }
        let ack = self.maybe_defer(world, cx);
        self.misbehave(world, FailedCall::Record)?;
        world.ledger.note_handled(ownership, id, ack);
        self.steer(world, cx);
        if world.happens(20) {
            cx.flush_soon();
        }
        Ok(())
    }

    fn flush(&mut self, cx: &mut Context<'_>) -> Result<(), Failure> {
        let shared = Rc::clone(&self.world);
        let world = &mut *shared.borrow_mut();
        let ack = if cx.spans().is_empty() { None } else { self.maybe_defer(world, cx) };
        self.misbehave(world, FailedCall::Other)?;
        if !cx.spans().is_empty() {
            tracing::trace!("flushed {:?}, with Ack {ack:?}", cx.spans());
        }
        for owned in &self.owned {
            let log = world.cluster.log(owned.partition.index() as usize);
            world.ledger.note_flush(owned.ownership, log, cx.spans(), ack);
        }
        self.steer(world, cx);
        Ok(())
    }

    fn assigned(&mut self, partitions: &[Partition], cx: &mut Context<'_>) -> Result<(), Failure> {
        let shared = Rc::clone(&self.world);
        let world = &mut *shared.borrow_mut();
        self.misbehave(world, FailedCall::Other)?;
        tracing::trace!("assigned {partitions:?}");
        for partition in partitions {
            let ownership = world.ledger.note_assigned(partition, self.process, &self.status);
            self.owned.push(HandledPartition { partition: partition.clone(), ownership, paused_until: None });
        }
        self.steer(world, cx);
        Ok(())
    }

    fn revoked(&mut self, partitions: &[Partition], how: Revoke) -> Result<(), Failure> {
        let shared = Rc::clone(&self.world);
        let world = &mut *shared.borrow_mut();
        self.misbehave(world, FailedCall::Other)?;
        tracing::trace!("revoked {partitions:?}, {how:?}");
        if how == Revoke::Lost {
            world.covered.insert(Coverage::LostPartition);
        }
        for partition in partitions {
            match self.owned.iter().position(|owned| owned.partition == *partition) {
                Some(position) => world.ledger.note_revoked(self.owned.remove(position).ownership, how),
                None => world.ledger.report_breach("handover", format!("{partition} was revoked, but is not owned")),
            }
        }
        Ok(())
    }
}
