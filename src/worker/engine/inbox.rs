//! What reaches the engine: chunks, the conductor's messages, and the handler's requests.

use std::time::Instant;

use super::Engine;
use super::calls::{Call, Task};
use crate::channel::{Chunk, Origin, ToConductor, ToWorker};
use crate::error::{Error, ErrorKind};
use crate::ids::Position;
use crate::partition::{OwnershipId, Partition, Revoke, Start};
use crate::worker::context::{Request, Steer};
use crate::worker::queue::{Phase, Queue};

impl Engine {
    pub(super) fn read_mail(&mut self, now: Instant) {
        while let Some(message) = self.wiring.inbox.try_receive() {
            match message {
                ToWorker::Ring(ring) => self.rings.push(ring),
                ToWorker::Chunk(chunk) => self.accept(chunk, now),
                ToWorker::Assign(starts, promises) => {
                    let partitions = starts.iter().map(|(partition, _)| partition.clone()).collect();
                    self.queues.extend(starts.into_iter().map(|(new, start)| (new.id(), Queue::new(new, start))));
                    self.agenda.push_back(Task { promises, ..Task::new(Call::Assigned, partitions) });
                }
                ToWorker::Seek(partition, to, promise) => {
                    self.seek(partition.id(), to, now);
                    promise.into_iter().for_each(|promise| promise.keep());
                }
                ToWorker::Revoke(partitions, Revoke::Clean) => self.revoke(partitions, now),
                ToWorker::Revoke(partitions, Revoke::Lost) => self.lose(partitions, now),
                ToWorker::Acked(id, verdict) => self.handle_verdict(id, verdict, now),
                ToWorker::Stop => self.stopping = true,
                ToWorker::Finish(outcome) => _ = self.outcome.get_or_insert(outcome),
            }
        }
        let (mut rings, pool) = (std::mem::take(&mut self.rings), self.wiring.pool.clone());
        rings.retain_mut(|ring| ring.drain(&pool, |chunk| self.accept(chunk, now)));
        self.rings = rings;
    }

    fn accept(&mut self, chunk: Chunk, now: Instant) {
        let ownership = chunk.ownership;
        if let Some(queue) = self.queues.get_mut(&ownership) {
            queue.insert(chunk);
            self.review(ownership, now);
        }
    }

    fn revoke(&mut self, partitions: Vec<Partition>, now: Instant) {
        for partition in &partitions {
            self.end_delivery(partition.id(), Phase::Revoking, now);
        }
        if self.flushes_itself {
            self.agenda.push_back(Task::new(Call::Flush, Vec::new()));
        }
        if !partitions.is_empty() {
            self.agenda.push_back(Task::new(Call::Revoked(Revoke::Clean), partitions));
        }
    }

    /// The handler hears of a loss before any flush, and once, even if a clean revocation was under way.
    fn lose(&mut self, mut partitions: Vec<Partition>, now: Instant) {
        partitions.retain(|partition| match self.queues.get(&partition.id()).map(|queue| queue.phase) {
            None | Some(Phase::Lost) => false,
            Some(Phase::Releasing) => {
                self.release(partition.id(), None);
                false
            }
            Some(_) => {
                self.end_delivery(partition.id(), Phase::Lost, now);
                !self.current.as_ref().is_some_and(|task| task.call != Call::Assigned && task.names(partition))
            }
        });
        let is_lost = |partition: &Partition| self.queues.get(&partition.id()).is_some_and(|q| q.phase == Phase::Lost);
        self.agenda.retain_mut(|task| {
            if task.call != Call::Revoked(Revoke::Clean) {
                return true;
            }
            task.partitions.retain(|partition| !is_lost(partition));
            !task.partitions.is_empty()
        });
        // Only those that `assigned` has yet to name wait for that call, which may come after a flush.
        let introduces = |task: &Task, partition: &Partition| task.call == Call::Assigned && task.names(partition);
        let (unnamed, named): (Vec<_>, Vec<_>) =
            partitions.into_iter().partition(|lost| self.agenda.iter().any(|task| introduces(task, lost)));
        if let Some(last) = self.agenda.iter().rposition(|task| unnamed.iter().any(|lost| introduces(task, lost))) {
            self.agenda.insert(last + 1, Task::new(Call::Revoked(Revoke::Lost), unnamed));
        }
        if !named.is_empty() {
            self.agenda.push_front(Task::new(Call::Revoked(Revoke::Lost), named));
        }
    }

    fn end_delivery(&mut self, ownership: OwnershipId, phase: Phase, now: Instant) {
        self.end_turn_of(ownership, now);
        if let Some(queue) = self.queues.get_mut(&ownership) {
            queue.phase = phase;
            queue.discard();
            self.review(ownership, now);
        }
    }

    /// Holds come first: they belong to the record or flush just handled, whatever else the call asked for.
    pub(super) fn apply_requests(&mut self, now: Instant) {
        if self.desk.requests.is_empty() {
            return;
        }
        self.apply_holds(now);
        let mut requests = std::mem::take(&mut self.desk.requests);
        let lender = self.turn.as_ref().map(|turn| turn.partition.id());
        for request in requests.drain(..) {
            match request {
                Request::Defer(_) => {}
                Request::Flush if self.current.as_ref().is_some_and(|task| task.call == Call::Flush) => {}
                Request::Flush if self.flushes_itself => self.plan_flush(),
                Request::Flush => self.flushed(now),
                Request::Steer(partition, steer) => self.steer(&partition, steer, now),
            }
        }
        self.desk.requests = requests;
        if let Some(ownership) = lender {
            self.review(ownership, now);
        }
    }

    fn steer(&mut self, partition: &Partition, steer: Steer, now: Instant) {
        let ownership = partition.id();
        let Some(queue) = self.queues.get_mut(&ownership).filter(|queue| queue.phase != Phase::Releasing) else {
            let whose = if partition.is_active() { "belongs to another worker" } else { "has been revoked" };
            let why = format!("{steer:?} names a `Partition` that {whose}; use only those that `assigned` gave");
            return self.fail(Error::new(ErrorKind::Usage, why).in_partition(partition.name()), now);
        };
        match steer {
            Steer::Pause => queue.paused = true,
            Steer::Resume => queue.paused = false,
            Steer::Seek(to) => self.seek(ownership, to, now),
        }
        self.review(ownership, now);
    }

    fn seek(&mut self, ownership: OwnershipId, to: Start, now: Instant) {
        self.end_turn_of(ownership, now);
        let Some(queue) = self.queues.get_mut(&ownership) else { return };
        match queue.phase {
            Phase::Assigning(_) => queue.phase = Phase::Assigning(to),
            Phase::Active => {
                (queue.seeking, queue.broken, queue.ended, queue.retry) = (true, false, false, None);
                // A step back over ground already covered needs no broker's word, so the very next flush has it.
                if let (Start::Offset(offset), Some(start), Some(position)) =
                    (to, queue.partition.shared().worker.start.get(), queue.position)
                    && (start..=position.offset).contains(&offset)
                {
                    queue.jump(Position::at(offset));
                }
                self.read_from(ownership, Origin::Start(to));
                self.touch(ownership);
                self.review(ownership, now);
            }
            Phase::Revoking | Phase::Releasing | Phase::Lost => {}
        }
    }

    /// Drops the partition's prefetch and has it fetched anew.
    pub(super) fn read_from(&mut self, ownership: OwnershipId, origin: Origin) {
        if let Some(queue) = self.queues.get_mut(&ownership) {
            queue.sought = if let Origin::Start(Start::Offset(offset)) = origin { Some(offset) } else { None };
            let generation = queue.discard();
            self.tell(ToConductor::Read(ownership, generation, origin));
        }
    }
}
