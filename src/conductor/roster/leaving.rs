//! How an ownership ends: handed over within `run.drain.ms`, or lost.

use std::collections::BTreeMap;
use std::time::Instant;

use super::{Order, Owned, Phase, Roster, Wish};
use crate::cluster::Metadata;
use crate::commit::Committer;
use crate::error::{Error, ErrorKind};
use crate::ids::{Position, TopicPartition};
use crate::limits::{MISSING_GRACE, NAMED_PARTITIONS};
use crate::partition::{Partition, Revoke, Slot, Start};
use crate::pending::Promise;
use crate::ring::ToWorker;
use crate::stats::lock;

impl Roster {
    /// Begins a clean handover. The promise is settled after the last commit.
    pub(in crate::conductor) fn revoke(
        &mut self,
        names: impl IntoIterator<Item = TopicPartition>,
        promise: Option<&Promise>,
        now: Instant,
    ) {
        let mut calls = BTreeMap::<_, Vec<_>>::new();
        for name in names {
            for overtaken in self.wishes.remove(&name).into_iter().flat_map(|wish| wish.promises) {
                self.settle(overtaken, Ok(()));
            }
            let Some(owned) = self.current.get(&name).and_then(|slot| self.owned.get_mut(slot)) else { continue };
            let (partition, phase) = (owned.partition.clone(), owned.phase);
            owned.promises.extend(promise.map(Promise::fork));
            if let Some(promise) = promise.filter(|_| phase != Phase::Committing) {
                promise.needs(&self.wiring.crew[partition.worker()].gauges, Some(&partition));
            }
            if phase == Phase::Active {
                self.end_delivery(partition.slot(), Phase::Draining);
                self.leaving.insert(partition.slot(), now + self.wiring.settings.run.drain);
                calls.entry(partition.worker()).or_default().push(partition);
            }
        }
        self.tell(calls, Revoke::Clean);
    }

    /// Hands over all that a worker has, and gives it no more. With `pass_on`, other workers take its partitions up.
    pub(in crate::conductor) fn close(&mut self, worker: usize, pass_on: bool, now: Instant) {
        if !pass_on {
            self.wishes.clear();
        }
        if std::mem::replace(&mut self.closed[worker], true) {
            return;
        }
        let own =
            self.owned.values().filter(|owned| owned.partition.worker() == worker && owned.phase == Phase::Active);
        let heir =
            |owned: &Owned| Wish { start: owned.start, fallback: owned.fallback, inherits: true, promises: Vec::new() };
        let heirs: Vec<_> = own.map(|owned| (owned.partition.name().clone(), heir(owned))).collect();
        if heirs.is_empty() {
            self.orders.push(Order::Tell(worker, ToWorker::Revoke(Vec::new(), Revoke::Clean))); // For the last flush.
        }
        self.revoke(heirs.iter().map(|(name, _)| name.clone()), None, now);
        self.orders.push(Order::Tell(worker, ToWorker::Stop));
        self.wishes.extend(heirs.into_iter().filter(|_| pass_on));
    }

    /// Gives everything up without a commit.
    pub(in crate::conductor) fn lose_all(&mut self) {
        self.wishes.clear();
        let slots: Vec<_> = self.current.values().copied().collect();
        if !slots.is_empty() {
            self.give_up(slots, "the group no longer counts this process as the owner");
        }
    }

    /// A topic that was deleted and created again is read from its start. Its old offsets mean nothing.
    /// `is_reassigned` says that the group sees new partitions too, and may give them to another member.
    pub(in crate::conductor) fn handle_view(&mut self, metadata: &Metadata, is_reassigned: bool) {
        let is_replaced = |owned: &&Owned| owned.topic_id.differs_from(metadata.view.topic_id(owned.partition.topic()));
        let replaced = self.current.values().map(|slot| &self.owned[slot]).filter(is_replaced);
        let replaced: Vec<_> = replaced.map(|owned| (owned.partition.clone(), owned.phase)).collect();
        let mut last = None;
        for (partition, phase) in &replaced {
            if last.replace(partition.topic()) != Some(partition.topic()) {
                tracing::warn!(
                    "topic {:?} was deleted and created again; reading it from its start",
                    partition.topic()
                );
            }
            if is_reassigned {
                self.wishes.remove(partition.name());
            } else if *phase == Phase::Active || self.wishes.contains_key(partition.name()) {
                let wish = Wish { start: Start::Earliest, fallback: None, inherits: false, promises: Vec::new() };
                let wish = self.wishes.entry(partition.name().clone()).or_insert(wish);
                (wish.start, wish.inherits) = (Start::Earliest, false);
            }
        }
        self.lose(replaced.iter().map(|(partition, _)| partition.slot()).collect(), &Ok(()));
    }

    pub(in crate::conductor) fn handle_released(&mut self, slot: Slot, done: Option<Position>) {
        let Some(owned) = self.owned.get_mut(&slot) else { return };
        match owned.phase {
            Phase::Lost => _ = self.owned.remove(&slot),
            Phase::Draining => {
                owned.phase = Phase::Committing;
                let partition = owned.partition.clone();
                if let (Some(done), Some(next)) = (done, partition.gauges().position.get())
                    && done.offset < next
                {
                    tracing::info!(
                        "{partition}: offsets {} to {} are not done, and will be delivered again",
                        done.offset,
                        next - 1
                    );
                }
                self.bequeath(&partition, done.map(|done| done.offset));
            }
            Phase::Active | Phase::Committing => {}
        }
    }

    /// Ends the handovers whose last commit is stored, and those that have run out of time.
    pub(in crate::conductor) fn advance(&mut self, committer: &Committer, metadata: &Metadata, now: Instant) {
        let (mut finished, mut overdue) = (Vec::new(), Vec::new());
        for (&slot, &deadline) in &self.leaving {
            let Owned { partition, phase, .. } = &self.owned[&slot];
            let is_deleted = || metadata.missing_for(partition.topic(), now).is_some_and(|time| time >= MISSING_GRACE);
            if *phase == Phase::Committing && (committer.is_stored(slot) || is_deleted()) {
                finished.push(slot);
            } else if now >= deadline || (*phase == Phase::Committing && committer.is_dead()) {
                overdue.push(slot);
            }
        }
        for slot in finished {
            self.end(slot, &Ok(()));
            self.owned.remove(&slot);
        }
        if !overdue.is_empty() {
            let why = if overdue.iter().any(|slot| self.owned[slot].phase == Phase::Draining) {
                "callbacks or Acks did not finish within run.drain.ms".to_owned()
            } else if let Some(cause) = committer.problem() {
                format!("the last commit failed ({cause})")
            } else {
                "the last commit was not stored within run.drain.ms".to_owned()
            };
            self.give_up(overdue, &why);
        }
    }

    pub(in crate::conductor) fn deadline(&self) -> Option<Instant> {
        self.leaving.values().min().copied()
    }

    fn give_up(&mut self, slots: Vec<Slot>, why: &str) {
        let partitions: Vec<_> = slots.iter().map(|slot| self.owned[slot].partition.clone()).collect();
        let error = uncommitted(&partitions, why);
        for partition in &partitions {
            let gauges = partition.gauges();
            let done = lock(&gauges.done).map(|(done, _)| done.offset);
            if self.owned[&partition.slot()].phase == Phase::Draining {
                self.bequeath(partition, done.or(gauges.committed.get()).or(gauges.start.get()));
            }
        }
        self.orders.push(Order::Report(error.clone(), partitions.iter().map(Partition::worker).collect()));
        self.lose(slots, &Err(error));
    }

    fn bequeath(&mut self, partition: &Partition, done: Option<i64>) {
        if let (Some(heir), Some(done)) = (self.wishes.get_mut(partition.name()).filter(|wish| wish.inherits), done) {
            heir.start = Start::Offset(done);
        }
    }

    fn lose(&mut self, slots: Vec<Slot>, outcome: &Result<(), Error>) {
        let mut calls = BTreeMap::<_, Vec<_>>::new();
        for slot in slots {
            let Owned { partition, phase, .. } = &self.owned[&slot];
            let (partition, is_released) = (partition.clone(), *phase == Phase::Committing);
            self.end_delivery(slot, Phase::Lost);
            self.end(slot, outcome);
            if is_released {
                self.owned.remove(&slot);
            } else {
                calls.entry(partition.worker()).or_default().push(partition);
            }
        }
        self.tell(calls, Revoke::Lost);
    }

    fn end_delivery(&mut self, slot: Slot, phase: Phase) {
        let Some(owned) = self.owned.get_mut(&slot) else { return };
        if std::mem::replace(&mut owned.phase, phase) == Phase::Active {
            owned.partition.deactivate();
            self.unfinished -= usize::from(!owned.is_finished);
            self.orders.push(Order::StopReading(slot));
        }
    }

    fn end(&mut self, slot: Slot, outcome: &Result<(), Error>) {
        let Some(owned) = self.owned.get_mut(&slot) else { return };
        self.current.remove(owned.partition.name());
        self.leaving.remove(&slot);
        (owned.broken, self.has_changed) = (None, true);
        self.orders.push(Order::StopCommitting(slot));
        self.orders.extend(owned.promises.drain(..).map(|promise| Order::Settle(promise, outcome.clone())));
    }

    fn tell(&mut self, calls: BTreeMap<usize, Vec<Partition>>, how: Revoke) {
        self.orders.extend(calls.into_iter().map(|(worker, ended)| Order::Tell(worker, ToWorker::Revoke(ended, how))));
    }
}

/// Names the ranges that the next owner will deliver again.
fn uncommitted(partitions: &[Partition], why: &str) -> Error {
    let from = |partition: &Partition| partition.gauges().committed.get().or(partition.gauges().start.get());
    let open = |partition: &Partition| {
        from(partition).zip(partition.gauges().position.get()).filter(|(from, next)| from < next)
    };
    let mut sorted: Vec<_> = partitions.iter().collect();
    sorted.sort_by_key(|partition| open(partition).is_none());
    let range = |partition: &&Partition| match (open(partition), from(partition)) {
        (Some((from, next)), _) => format!("{partition} offsets {from} to {}", next - 1),
        (None, Some(from)) => format!("{partition} from offset {from}"),
        (None, None) => partition.to_string(),
    };
    let mut ranges: Vec<_> = sorted.iter().take(NAMED_PARTITIONS).map(range).collect();
    if let more @ 1.. = sorted.len() - ranges.len() {
        ranges.push(format!("and {more} more partitions"));
        sorted[NAMED_PARTITIONS..].iter().for_each(|partition| tracing::debug!("not committed: {}", range(partition)));
    }
    Error::new(
        ErrorKind::Uncommitted,
        format!("{why}; not committed, and so to be delivered again: {}", ranges.join(", ")),
    )
}
