//! The workload with `run.exactly.once`: its handler, its couriers, and the audit of what they commit.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::ledger::FailedCall;
use super::scenario::{OUTPUT, OUTPUT_PARTITIONS, TOPIC};
use super::socket::VirtualSockets;
use super::world::{Coverage, World};
use crate::channel::Notify;
use crate::client::Dispatcher;
use crate::conductor::Wiring;
use crate::produce::{Courier, CourierLink, Supplier, run_round};
use crate::wire::{BatchHeader, Decompressor, Walk};
use crate::{Context, Failure, Handler, Message, Partition, Record, Revoke};

/// Sends each record's key, which is its id, with the number of its partition.
pub(super) struct TransactingHandler {
    pub world: Rc<RefCell<World>>,
    pub process: usize,
    pub notify: Arc<Notify>,
    /// Its last call keeps the thread until this time.
    pub busy_until: Rc<Cell<Instant>>,
}

impl TransactingHandler {
    fn misbehave(&self, call: FailedCall) -> Result<(), Failure> {
        let world = &mut *self.world.borrow_mut();
        let hazards = world.scenario.hazards;
        if world.happens(hazards.slowness) {
            let most = if world.rng.u8(..20) == 0 { 3000 } else { 150 };
            self.busy_until.set(world.after(0..most));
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
}

impl Handler for TransactingHandler {
    fn record(&mut self, record: Record<'_>, cx: &mut Context<'_>) -> Result<(), Failure> {
        let index = record.partition().index();
        tracing::trace!("record of {} at {}, try {}", record.partition(), record.offset(), cx.attempt());
        self.world.borrow_mut().ledger.deliveries += 1;
        let source = [index as u8];
        let message = Message::to(OUTPUT).key(record.key().unwrap_or_default()).value(&source).timestamp_ms(0);
        cx.send(message.partition(index % OUTPUT_PARTITIONS))?;
        self.misbehave(FailedCall::Record)
    }

    fn flush(&mut self, _: &mut Context<'_>) -> Result<(), Failure> {
        self.misbehave(FailedCall::Other)
    }

    fn revoked(&mut self, partitions: &[Partition], how: Revoke) -> Result<(), Failure> {
        tracing::trace!("revoked {partitions:?}, {how:?}");
        if how == Revoke::Lost {
            self.world.borrow_mut().covered.insert(Coverage::LostPartition);
        }
        Ok(())
    }
}

pub(super) struct VirtualCourier {
    courier: Courier,
    dispatcher: Dispatcher<VirtualSockets>,
}

impl VirtualCourier {
    pub(super) fn new(
        link: CourierLink,
        worker: usize,
        wiring: &Wiring,
        sockets: VirtualSockets,
        world: &mut World,
    ) -> Self {
        let courier = Courier::new(link, &wiring.settings, worker, &wiring.identity, world.rng.u64(..), world.now);
        Self {
            courier: courier.expect("the settings are valid"),
            dispatcher: Dispatcher::new(sockets, wiring.settings.net.reconnect_backoff),
        }
    }

    pub(super) fn has_ended(&self, now: Instant) -> bool {
        self.courier.has_finished(now)
    }

    /// Returns when it is next due.
    pub(super) fn step(&mut self, world: &World) -> Instant {
        run_round(&mut self.courier, &mut self.dispatcher, || world.now).unwrap_or(world.never)
    }
}

/// Checks that the committed output is that of the records before each committed offset, once each and in order.
pub(super) fn audit(world: &mut World) {
    let mut committed = vec![Vec::new(); world.cluster.partition_count()];
    let mut decompressor = Decompressor::default();
    for batch in world.cluster.model.state.topics[OUTPUT].logs.iter().flat_map(|log| log.committed_batches()) {
        let header = BatchHeader::parse(&batch.bytes).unwrap().unwrap();
        decompressor.inflate(header.codec(), header.body(&batch.bytes)).unwrap();
        let mut walk = Walk::new(&header);
        while let Some(record) = walk.next(decompressor.output()).unwrap() {
            let id = usize::from_le_bytes(record.key.unwrap().try_into().unwrap());
            committed[usize::from(record.value.unwrap()[0])].push(id);
        }
    }
    for (index, ids) in committed.into_iter().enumerate() {
        let commit = world.cluster.committed(index).map_or(0, |commit| commit.offset);
        let due = world.cluster.log(index).history.records.partition_point(|record| record.offset < commit);
        if !ids.iter().copied().eq(0..due) {
            let how =
                format!("{TOPIC}-{index} is committed at {commit}, after {due} records, and has the output {ids:?}");
            world.ledger.report_breach("exactly once", how);
        }
    }
}
