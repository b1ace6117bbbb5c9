//! Stands in for the conductor, the fetchers and the brokers, towards one worker.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::courier::StandInCourier;
use super::log::Log;
use crate::channel::{Body, Chunk, Cursor, Origin, Receiver, Sender, ToConductor, ToWorker, channel};
use crate::commit::METADATA_CHARS;
use crate::config::Settings;
use crate::error::{Error, ErrorKind};
use crate::ids::{Position, TopicPartition};
use crate::memory::BufferPool;
use crate::metrics::WorkerGauges;
use crate::partition::{OwnershipId, Partition, Revoke, Start};
use crate::sync::lock;
use crate::worker::{Engine, WorkerWiring};

pub(super) struct StandIn {
    settings: Arc<Settings>,
    worker: Sender<ToWorker>,
    inbox: Receiver<ToConductor>,
    pool: Arc<BufferPool>,
    pub courier: StandInCourier,
    pub logs: BTreeMap<TopicPartition, Log>,
    owned: BTreeMap<TopicPartition, OwnedPartition>,
    /// These are to be owned once their handover has ended.
    pending: Vec<TopicPartition>,
    /// When a stop gives up on the worker.
    stop: Option<Instant>,
    pub failure: Option<Error>,
}

struct OwnedPartition {
    partition: Partition,
    cursor: Option<Cursor>,
    /// When its handover runs out of time.
    leaving: Option<Instant>,
}

impl StandIn {
    pub(super) fn new(settings: Settings, now: Instant) -> (Self, Engine) {
        let settings = Arc::new(settings);
        let gauges = Arc::<WorkerGauges>::default();
        let (worker, worker_inbox) = channel();
        let (conductor, inbox) = channel();
        let pool = BufferPool::new(settings.run.memory, Arc::clone(&gauges));
        let wiring = WorkerWiring {
            index: 0,
            settings: Arc::clone(&settings),
            inbox: worker_inbox,
            thread: Default::default(),
            sender: worker.clone(),
            conductor,
            pool: Arc::clone(&pool),
            gauges,
            lease: Arc::default(),
            rate: Arc::default(),
        };
        let mut engine = Engine::new(wiring, true, now);
        let link = engine.output().connect(&settings, 1);
        let stand_in = Self {
            courier: StandInCourier::new(link, settings.transactions.is_some()),
            settings,
            worker,
            inbox,
            pool,
            logs: BTreeMap::new(),
            owned: BTreeMap::new(),
            pending: Vec::new(),
            stop: None,
            failure: None,
        };
        (stand_in, engine)
    }

    #[cfg(feature = "tokio")]
    pub(super) fn worker_notify(&self) -> &crate::channel::Notify {
        self.worker.notify()
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.stop.is_some()
    }

    pub(super) fn assign(&mut self, names: impl IntoIterator<Item = TopicPartition>) {
        let mut starts = Vec::new();
        for name in names {
            match self.owned.get(&name) {
                Some(owned) if owned.leaving.is_some() => self.pending.push(name),
                Some(_) => {}
                None => {
                    let partition = Partition::new(name.clone(), 0);
                    let shared = &partition.shared().conductor;
                    *lock(&shared.inherited) = self.logs.get(&name).and_then(|log| log.finished.clone());
                    if self.settings.run.commit.covers(&name.topic) {
                        shared.metadata_limit.store(METADATA_CHARS, Relaxed);
                    }
                    starts.push((partition.clone(), Start::Committed));
                    self.owned.insert(name, OwnedPartition { partition, cursor: None, leaving: None });
                }
            }
        }
        if !starts.is_empty() {
            self.worker.send_urgent(ToWorker::Assign(starts, Vec::new()));
        }
    }

    pub(super) fn revoke(&mut self, names: Vec<TopicPartition>, how: Revoke, now: Instant) {
        self.pending.retain(|pending| !names.contains(pending));
        let partitions = self.end_delivery(names, how, now);
        if !partitions.is_empty() {
            self.worker.send_urgent(ToWorker::Revoke(partitions, how));
        }
    }

    /// Returns the partitions of which the worker has to be told.
    fn end_delivery(&mut self, names: Vec<TopicPartition>, how: Revoke, now: Instant) -> Vec<Partition> {
        let end = |name| match how {
            Revoke::Lost => {
                let partition = self.owned.remove(&name)?.partition;
                partition.disown();
                Some(partition)
            }
            Revoke::Clean => {
                let owned = self.owned.get_mut(&name).filter(|owned| owned.leaving.is_none())?;
                owned.cursor = None;
                owned.leaving = Some(now + self.settings.run.drain);
                Some(owned.partition.clone())
            }
        };
        names.into_iter().filter_map(end).inspect(Partition::deactivate).collect()
    }

    pub(super) fn stop(&mut self, now: Instant) {
        if self.stop.is_none() {
            self.stop = Some(now + self.settings.run.drain);
            self.pending.clear();
            let partitions = self.end_delivery(self.owned.keys().cloned().collect(), Revoke::Clean, now);
            self.worker.send_urgent(ToWorker::Revoke(partitions, Revoke::Clean));
            self.worker.send_urgent(ToWorker::Stop);
        }
    }

    /// The next time at which [`step`](Self::step) has something to do unasked.
    pub(super) fn deadline(&self) -> Option<Instant> {
        self.owned.values().filter_map(|owned| owned.leaving).min()
    }

    /// When a stop gives up on a worker whose calls keep asking to be repeated.
    pub(super) fn abandon_at(&self) -> Option<Instant> {
        self.stop
    }

    /// Answers the worker. Returns true if it has been sent anything.
    pub(super) fn step(&mut self, now: Instant) -> bool {
        for (partition, position) in self.courier.step() {
            partition.shared().conductor.committed.set(position.offset);
            self.logs.entry(partition.name().clone()).or_default().committed = Some(position.offset);
        }
        while let Some(message) = self.inbox.try_receive() {
            self.handle_message(message, now);
        }
        self.give_up_overdue(now);
        let pending = std::mem::take(&mut self.pending);
        self.assign(pending);
        self.fetch(now);
        self.worker.notify().is_notified()
    }

    fn handle_message(&mut self, message: ToConductor, now: Instant) {
        match message {
            ToConductor::Read(ownership, generation, origin) => {
                let is_meant =
                    |owned: &&mut OwnedPartition| owned.partition.id() == ownership && owned.leaving.is_none();
                let Some(owned) = self.owned.values_mut().find(is_meant) else { return };
                let name = owned.partition.name();
                let found = match origin {
                    Origin::Resume(position) => Ok(position),
                    Origin::Start(start) => self.logs.entry(name.clone()).or_default().find(start).map(Position::at),
                };
                let position = found.as_ref().map_or(Position::at(0), |position| *position);
                let mut cursor = Cursor::new(owned.partition.clone(), generation, position);
                let is_found = found.is_ok();
                if let Origin::Start(_) = origin {
                    let body = found.map_or_else(|error| Body::Fatal(error.in_partition(name)), Body::Jump);
                    self.worker.send(ToWorker::Chunk(Chunk { ownership, stamp: cursor.stamp(), body }));
                }
                owned.cursor = is_found.then_some(cursor);
            }
            ToConductor::Done(partitions) => partitions.iter().for_each(|partition| self.commit(partition)),
            ToConductor::Released(ownership, _) => {
                let found = self.owned.values().find(|owned| owned.partition.id() == ownership);
                if let Some(partition) = found.map(|owned| owned.partition.clone()) {
                    self.commit(&partition);
                    self.owned.remove(partition.name());
                }
            }
            ToConductor::Rewind(ownerships) => self.rewind(&ownerships, now),
            ToConductor::Failed(error) | ToConductor::Broken(_, error) => {
                self.failure.get_or_insert(error);
                self.stop(now);
            }
            _ => {}
        }
    }

    /// The worker has given these up after an abort. Those that were not leaving come back.
    fn rewind(&mut self, ownerships: &[OwnershipId], now: Instant) {
        let aborted = self.owned.iter().filter(|(_, owned)| ownerships.contains(&owned.partition.id()));
        let names: Vec<_> = aborted.map(|(name, _)| name.clone()).collect();
        for name in &names {
            if self.owned[name].leaving.is_none() {
                self.pending.push(name.clone());
            } else if self.is_stopping() {
                let error = Error::new(ErrorKind::Uncommitted, "the transaction was aborted").in_partition(name);
                self.failure.get_or_insert(error);
            }
        }
        self.end_delivery(names, Revoke::Lost, now);
    }

    fn commit(&mut self, partition: &Partition) {
        let is_owned = self.owned.get(partition.name()).is_some_and(|owned| owned.partition == *partition);
        let watermark = lock(&partition.shared().worker.watermark).take();
        if let Some((done, _)) = watermark
            && is_owned
            && self.settings.transactions.is_none()
            && self.settings.run.commit.covers(partition.topic())
        {
            let log = self.logs.entry(partition.name().clone()).or_default();
            log.committed = Some(done.offset);
            log.finished = lock(&partition.shared().worker.finished).clone();
        }
    }

    fn give_up_overdue(&mut self, now: Instant) {
        let overdue = self.owned.iter().filter(|(_, owned)| owned.leaving.is_some_and(|deadline| deadline <= now));
        let names: Vec<_> = overdue.map(|(name, _)| name.clone()).collect();
        let Some(first) = names.first() else { return };
        if self.is_stopping() {
            let why = "callbacks or Acks did not finish within run.drain.ms";
            self.failure.get_or_insert_with(|| Error::new(ErrorKind::Uncommitted, why).in_partition(first));
        }
        let partitions = self.end_delivery(names, Revoke::Lost, now);
        self.worker.send_urgent(ToWorker::Revoke(partitions, Revoke::Lost));
    }

    /// Gives each partition that may be fetched as many batches as `run.memory` has room for.
    fn fetch(&mut self, now: Instant) {
        for cursor in self.owned.values_mut().filter_map(|owned| owned.cursor.as_mut()) {
            let Some(log) = self.logs.get(cursor.partition.name()) else { continue };
            cursor.partition.shared().cursor.end.set(log.end);
            while !cursor.partition.shared().worker.halted.load(Relaxed)
                && let Some(batch) = log.batch_at(cursor.position.offset)
                && let Some(mut block) = self.pool.allocate(batch.bytes.len())
            {
                block.copy_from_slice(&batch.bytes);
                block.seal(batch.bytes.len(), &cursor.partition);
                cursor.position = Position::at(batch.next);
                let body = Body::Batches { block, aborted: Vec::new(), arrived: now };
                self.worker.send(ToWorker::Chunk(Chunk {
                    ownership: cursor.partition.id(),
                    stamp: cursor.stamp(),
                    body,
                }));
            }
        }
    }
}
