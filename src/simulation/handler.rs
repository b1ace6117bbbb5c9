//! A handler that uses all of the API at random, and tells the ledger what it sees and does.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::ledger::{Failed, Place, Tenure};
use super::world::{Deferred, Holdout, Seen, World};
use crate::channel::Notify;
use crate::metrics::StatusCell;
use crate::{Context, Failure, Handler, Partition, Record, Revoke, Start};

pub(super) struct Erratic {
    pub world: Rc<RefCell<World>>,
    pub process: usize,
    pub status: Arc<StatusCell>,
    pub notify: Arc<Notify>,
    /// Until when its last call keeps the thread.
    pub busy_until: Rc<std::cell::Cell<Instant>>,
    pub owned: Vec<Owned>,
}

pub(super) struct Owned {
    partition: Partition,
    tenure: usize,
    paused_until: Option<Instant>,
}

impl Erratic {
    /// Takes its time, and perhaps asks for the call again.
    fn falter(&self, world: &mut World, how: Failed) -> Result<(), Failure> {
        if world.strikes(world.plan.slowness) {
            let most = if world.dice.u8(..20) == 0 { 3000 } else { 150 };
            self.busy_until.set(world.after(0..most));
            self.notify.interrupt(); // Ends the run of records, so that other threads have their turn.
        }
        if world.strikes(world.plan.retry) {
            return Err(Failure::retry("not now", Duration::from_millis(world.dice.u64(..300))));
        }
        if world.strikes(world.plan.failure) {
            world.ledger.note_failure(self.process, how);
            return Err("for good".into());
        }
        Ok(())
    }

    fn defer(&self, world: &mut World, cx: &mut Context<'_>) -> Option<u64> {
        world.strikes(world.plan.defer).then(|| {
            let most = if world.dice.u8(..20) == 0 { 2500 } else { 300 };
            let (due, id) = (world.after(0..most), world.dice.u64(..));
            world.deferred.push(Deferred { due, id, process: self.process, ack: cx.defer() });
            id
        })
    }

    fn steer(&mut self, world: &mut World, cx: &mut Context<'_>) {
        let chosen = world.dice.usize(..self.owned.len().max(1));
        for (place, Owned { partition, tenure, paused_until }) in self.owned.iter_mut().enumerate() {
            let index = partition.index() as usize;
            let is_held_out = world.holdout == Some(Holdout::Paused(index));
            if is_held_out || (place == chosen && world.strikes(world.plan.pause)) {
                *paused_until = Some(world.after(0..800));
                cx.pause(partition);
            } else if paused_until.take_if(|until| *until <= world.now).is_some() {
                cx.resume(partition);
            }
            if place == chosen && world.strikes(world.plan.seek) {
                let log = &world.cluster.logs[index];
                let offset = world.dice.i64(log.start.max(log.end - 25)..=log.end);
                let (start, place) = match world.dice.u8(..8) {
                    0 => (Start::Earliest, Place::Earliest),
                    1 => (Start::Latest, Place::Latest(log.end)),
                    2 => (Start::Committed, Place::Committed),
                    _ => (Start::Offset(offset), Place::Offset(offset)),
                };
                tracing::trace!("seek of {partition} to {start:?}");
                cx.seek(partition, start);
                world.ledger.note_seek(*tenure, log, place);
            }
        }
    }
}

impl Handler for Erratic {
    fn record(&mut self, record: Record<'_>, cx: &mut Context<'_>) -> Result<(), Failure> {
        let shared = Rc::clone(&self.world);
        let world = &mut *shared.borrow_mut();
        let (partition, offset) = (record.partition(), record.offset());
        let index = partition.index() as usize;
        let owned = self.owned.iter().find(|owned| owned.partition == *partition && owned.paused_until.is_none());
        let id = record.key().and_then(|key| key.try_into().ok()).map(usize::from_le_bytes);
        let (Some(&Owned { tenure, .. }), Some(id)) = (owned, id) else {
            world.ledger.breach("order", format!("{partition} offset {offset} is not owned, paused or aborted"));
            return Ok(());
        };
        tracing::trace!("record {id} of {partition} at {offset}, try {}", cx.attempt());
        world.seen.extend(world.ledger.check_order(tenure, &world.cluster.logs[index], id, offset));
        if world.holdout == Some(Holdout::Retrying(index)) {
            return Err(Failure::retry("not yet", Duration::from_millis(300)));
        }
        let ack = self.defer(world, cx);
        self.falter(world, Failed::InRecord)?;
        world.ledger.note_handled(tenure, id, ack);
        self.steer(world, cx);
        if world.strikes(20) {
            cx.flush_soon();
        }
        Ok(())
    }

    fn flush(&mut self, cx: &mut Context<'_>) -> Result<(), Failure> {
        let shared = Rc::clone(&self.world);
        let world = &mut *shared.borrow_mut();
        let ack = if cx.spans().is_empty() { None } else { self.defer(world, cx) };
        self.falter(world, Failed::Badly)?;
        if !cx.spans().is_empty() {
            tracing::trace!("flushed {:?}, with Ack {ack:?}", cx.spans());
        }
        for Owned { partition, tenure, .. } in &self.owned {
            world.ledger.note_flush(*tenure, &world.cluster.logs[partition.index() as usize], cx.spans(), ack);
        }
        self.steer(world, cx);
        Ok(())
    }

    fn assigned(&mut self, partitions: &[Partition], cx: &mut Context<'_>) -> Result<(), Failure> {
        let shared = Rc::clone(&self.world);
        let world = &mut *shared.borrow_mut();
        self.falter(world, Failed::Badly)?;
        tracing::trace!("assigned {partitions:?}");
        for partition in partitions {
            let tenure = world.ledger.begin(Tenure::new(partition.clone(), self.process, Arc::clone(&self.status)));
            self.owned.push(Owned { partition: partition.clone(), tenure, paused_until: None });
        }
        self.steer(world, cx);
        Ok(())
    }

    fn revoked(&mut self, partitions: &[Partition], how: Revoke) -> Result<(), Failure> {
        let shared = Rc::clone(&self.world);
        let world = &mut *shared.borrow_mut();
        self.falter(world, Failed::Badly)?;
        tracing::trace!("revoked {partitions:?}, {how:?}");
        world.seen.extend((how == Revoke::Lost).then_some(Seen::Loss));
        for partition in partitions {
            match self.owned.iter().position(|owned| owned.partition == *partition) {
                Some(place) => world.ledger.note_revoked(self.owned.remove(place).tenure, how),
                None => world.ledger.breach("handover", format!("{partition} was revoked, but is not owned")),
            }
        }
        Ok(())
    }
}
