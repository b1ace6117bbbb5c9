//! What reaches the engine: chunks, the conductor's messages, and the handler's requests.

use std::time::Instant;

use super::Engine;
use super::calls::{Call, Task};
use crate::error::{Error, ErrorKind};
use crate::fetch::Origin;
use crate::ids::Position;
use crate::partition::{Partition, Revoke, Slot, Start};
use crate::ring::{Chunk, ToConductor, ToWorker};
use crate::worker::context::{Request, Steer};
use crate::worker::queue::{Phase, Queue};

impl Engine {
    pub(super) fn read_mail(&mut self, now: Instant) {
        while let Some(message) = self.wiring.mailbox.take() {
            match message {
                ToWorker::Intake(intake) => self.intakes.push(intake),
                ToWorker::Chunk(chunk) => self.accept(chunk, now),
                ToWorker::Assign(starts, promises) => {
                    let partitions = starts.iter().map(|(partition, _)| partition.clone()).collect();
                    self.queues.extend(starts.into_iter().map(|(new, start)| (new.slot(), Queue::new(new, start))));
                    self.agenda.push_back(Task { promises, ..Task::new(Call::Assigned, partitions) });
                }
                ToWorker::Seek(partition, to, promise) => {
                    self.seek(partition.slot(), to, now);
                    promise.into_iter().for_each(|promise| promise.keep());
                }
                ToWorker::Revoke(partitions, Revoke::Clean) => self.revoke(partitions, now),
                ToWorker::Revoke(partitions, Revoke::Lost) => self.lose(partitions, now),
                ToWorker::Acked(id, verdict) => self.handle_verdict(id, verdict, now),
                ToWorker::Stop => self.stopping = true,
                ToWorker::Finish(outcome) => _ = self.outcome.get_or_insert(outcome),
            }
        }
        let (mut intakes, account) = (std::mem::take(&mut self.intakes), self.wiring.account.clone());
        intakes.retain_mut(|intake| intake.drain(&account, |chunk| self.accept(chunk, now)));
        self.intakes = intakes;
    }

    fn accept(&mut self, chunk: Chunk, now: Instant) {
        let slot = chunk.slot;
        if let Some(queue) = self.queues.get_mut(&slot) {
            queue.insert(chunk);
            self.review(slot, now);
        }
    }

    fn revoke(&mut self, partitions: Vec<Partition>, now: Instant) {
        for partition in &partitions {
            self.end_delivery(partition.slot(), Phase::Revoking, now);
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
        partitions.retain(|partition| match self.queues.get(&partition.slot()).map(|queue| queue.phase) {
            None | Some(Phase::Lost) => false,
            Some(Phase::Releasing) => {
                self.release(partition.slot(), None);
                false
            }
            Some(_) => {
                self.end_delivery(partition.slot(), Phase::Lost, now);
                !self.current.as_ref().is_some_and(|task| task.call != Call::Assigned && task.names(partition))
            }
        });
        let is_lost =
            |partition: &Partition| self.queues.get(&partition.slot()).is_some_and(|q| q.phase == Phase::Lost);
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

    fn end_delivery(&mut self, slot: Slot, phase: Phase, now: Instant) {
        self.end_turn_of(slot, now);
        if let Some(queue) = self.queues.get_mut(&slot) {
            queue.phase = phase;
            queue.discard();
            self.review(slot, now);
        }
    }

    /// Holds come first: they belong to the record or flush just handled, whatever else the call asked for.
    pub(super) fn apply_requests(&mut self, now: Instant) {
        if self.desk.requests.is_empty() {
            return;
        }
        self.apply_holds(now);
        let mut requests = std::mem::take(&mut self.desk.requests);
        let lender = self.turn.as_ref().map(|turn| turn.partition.slot());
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
        if let Some(slot) = lender {
            self.review(slot, now);
        }
    }

    fn steer(&mut self, partition: &Partition, steer: Steer, now: Instant) {
        let slot = partition.slot();
        let Some(queue) = self.queues.get_mut(&slot).filter(|queue| queue.phase != Phase::Releasing) else {
            let whose = if partition.is_active() { "belongs to another worker" } else { "has been revoked" };
            let why = format!("{steer:?} names a `Partition` that {whose}; use only those that `assigned` gave");
            return self.fail(Error::new(ErrorKind::Usage, why).in_partition(partition.name()), now);
        };
        match steer {
            Steer::Pause => queue.paused = true,
            Steer::Resume => queue.paused = false,
            Steer::Seek(to) => self.seek(slot, to, now),
        }
        self.review(slot, now);
    }

    fn seek(&mut self, slot: Slot, to: Start, now: Instant) {
        self.end_turn_of(slot, now);
        let Some(queue) = self.queues.get_mut(&slot) else { return };
        match queue.phase {
            Phase::Assigning(_) => queue.phase = Phase::Assigning(to),
            Phase::Active => {
                (queue.seeking, queue.broken, queue.ended, queue.retry) = (true, false, false, None);
                // A step back over ground already covered needs no broker's word, so the very next flush has it.
                if let (Start::Offset(offset), Some(start), Some(position)) =
                    (to, queue.partition.gauges().start.get(), queue.position)
                    && (start..=position.offset).contains(&offset)
                {
                    queue.jump(Position::at(offset));
                }
                self.read_from(slot, Origin::Start(to));
                self.touch(slot);
                self.review(slot, now);
            }
            Phase::Revoking | Phase::Releasing | Phase::Lost => {}
        }
    }

    /// Drops the partition's prefetch and has it fetched anew.
    pub(super) fn read_from(&mut self, slot: Slot, origin: Origin) {
        if let Some(queue) = self.queues.get_mut(&slot) {
            queue.sought = if let Origin::Start(Start::Offset(offset)) = origin { Some(offset) } else { None };
            let generation = queue.discard();
            self.tell(ToConductor::Read(slot, generation, origin));
        }
    }
}
