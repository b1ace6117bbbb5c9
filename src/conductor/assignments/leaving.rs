//! How an ownership ends: handed over within `run.drain.ms`, or lost.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use super::{Action, Assignments, Owned, OwnershipState, PendingAssignment};
use crate::channel::{Promise, ToWorker};
use crate::client::Metadata;
use crate::commit::Committer;
use crate::error::{Error, ErrorKind};
use crate::group::Member;
use crate::ids::{Position, TopicId, TopicPartition};
use crate::limits::{MISSING_GRACE, NAMED_PARTITIONS};
use crate::partition::{OwnershipId, Partition, Revoke, Start};
use crate::sync::lock;

impl Assignments {
    /// Begins a clean handover. The promise is settled after the last commit.
    pub(in crate::conductor) fn revoke(
        &mut self,
        names: impl IntoIterator<Item = TopicPartition>,
        promise: Option<&Promise>,
        now: Instant,
    ) {
        let mut calls = BTreeMap::<_, Vec<_>>::new();
        for name in names {
            for overtaken in self.pending.remove(&name).into_iter().flat_map(|pending| pending.promises) {
                self.settle(overtaken, Ok(()));
            }
            let Some(owned) = self.current.get(&name).and_then(|ownership| self.owned.get_mut(ownership)) else {
                continue;
            };
            let partition = owned.partition.clone();
            let state = owned.state;
            owned.promises.extend(promise.map(Promise::fork));
            if let Some(promise) = promise.filter(|_| state != OwnershipState::Committing) {
                promise.needs(&self.wiring.workers[partition.worker()].thread, Some(&partition));
            }
            if state == OwnershipState::Active {
                self.end_delivery(partition.id(), OwnershipState::Draining);
                self.leaving.insert(partition.id(), now + self.wiring.settings.run.drain);
                calls.entry(partition.worker()).or_default().push(partition);
            }
        }
        self.tell(calls, Revoke::Clean);
    }

    /// Hands over all that a worker has, and gives it no more. With `pass_on`, other workers take its partitions up.
    pub(in crate::conductor) fn close(&mut self, worker: usize, pass_on: bool, now: Instant) {
        if !pass_on {
            self.pending.clear();
        }
        if self.closed[worker] {
            return;
        }
        self.closed[worker] = true;
        let own = self
            .owned
            .values()
            .filter(|owned| owned.partition.worker() == worker && owned.state == OwnershipState::Active);
        let successor = |owned: &Owned| PendingAssignment {
            start: owned.start,
            fallback: owned.fallback,
            inherits: true,
            promises: Vec::new(),
        };
        let successors: Vec<_> = own.map(|owned| (owned.partition.name().clone(), successor(owned))).collect();
        if successors.is_empty() {
            // An empty revocation brings the handler's last flush about.
            self.actions.push_back(Action::Tell(worker, ToWorker::Revoke(Vec::new(), Revoke::Clean)));
        }
        self.revoke(successors.iter().map(|(name, _)| name.clone()), None, now);
        self.actions.push_back(Action::Tell(worker, ToWorker::Stop));
        if pass_on {
            self.pending.extend(successors);
        }
    }

    /// Gives everything up without a commit.
    pub(in crate::conductor) fn lose_all(&mut self) {
        self.pending.clear();
        let ownerships: Vec<_> = self.current.values().copied().collect();
        if !ownerships.is_empty() {
            self.give_up(ownerships, "the group no longer counts this process as the owner");
        }
    }

    /// A topic that was deleted and created again is read from its start. Its old offsets mean nothing.
    pub(in crate::conductor) fn handle_view(&mut self, metadata: &Metadata, member: Option<&Member>) {
        let is_replaced = |owned: &&Owned| owned.topic_id.differs_from(metadata.view.topic_id(owned.partition.topic()));
        let replaced = self.current.values().map(|ownership| &self.owned[ownership]).filter(is_replaced);
        let replaced: Vec<_> = replaced.map(|owned| (owned.partition.clone(), owned.state)).collect();
        let topics: BTreeSet<_> = replaced.iter().map(|(partition, _)| partition.topic()).collect();
        for topic in topics {
            tracing::warn!("topic {topic:?} was deleted and created again; reading it from its start");
        }
        for (partition, state) in &replaced {
            // A group that goes by topic ids sees new partitions, and may give them to another member. One that goes by
            // names revokes those that the new topic lacks. Without a group, those are dropped here.
            let exists = metadata.view.leadership(partition.name(), TopicId::NONE).is_some();
            if member.map_or(!exists, Member::is_assigned_by_id) {
                self.pending.remove(partition.name());
            } else if *state == OwnershipState::Active || self.pending.contains_key(partition.name()) {
                let pending =
                    PendingAssignment { start: Start::Earliest, fallback: None, inherits: false, promises: Vec::new() };
                let pending = self.pending.entry(partition.name().clone()).or_insert(pending);
                pending.start = Start::Earliest;
                pending.inherits = false;
            }
        }
        self.lose(replaced.iter().map(|(partition, _)| partition.id()).collect(), &Ok(()));
    }

    pub(in crate::conductor) fn handle_released(&mut self, ownership: OwnershipId, done: Option<Position>) {
        let Some(owned) = self.owned.get_mut(&ownership) else { return };
        match owned.state {
            OwnershipState::Lost => _ = self.owned.remove(&ownership),
            OwnershipState::Draining => {
                owned.state = OwnershipState::Committing;
                let partition = owned.partition.clone();
                if let (Some(done), Some(next)) = (done, partition.shared().worker.position.get())
                    && done.offset < next
                {
                    tracing::info!(
                        "{partition}: offsets {} to {} are not done, and will be delivered again",
                        done.offset,
                        next - 1
                    );
                }
                self.carry_position(&partition, done.map(|done| done.offset));
            }
            OwnershipState::Active | OwnershipState::Committing => {}
        }
    }

    /// Ends the handovers whose last commit is stored, and those that have run out of time.
    pub(in crate::conductor) fn advance(&mut self, committer: &Committer, metadata: &Metadata, now: Instant) {
        let mut finished = Vec::new();
        let mut overdue = Vec::new();
        for (&ownership, &deadline) in &self.leaving {
            let Owned { partition, state, .. } = &self.owned[&ownership];
            let is_deleted = || metadata.missing_for(partition.topic(), now).is_some_and(|time| time >= MISSING_GRACE);
            if *state == OwnershipState::Committing && (committer.is_stored(ownership) || is_deleted()) {
                finished.push(ownership);
            } else if now >= deadline || (*state == OwnershipState::Committing && committer.is_dead()) {
                overdue.push(ownership);
            }
        }
        for ownership in finished {
            self.end(ownership, &Ok(()));
            self.owned.remove(&ownership);
        }
        if !overdue.is_empty() {
            let why = if overdue.iter().any(|ownership| self.owned[ownership].state == OwnershipState::Draining) {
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

    fn give_up(&mut self, ownerships: Vec<OwnershipId>, why: &str) {
        let partitions: Vec<_> = ownerships.iter().map(|ownership| self.owned[ownership].partition.clone()).collect();
        let error = uncommitted(&partitions, why);
        for partition in &partitions {
            let shared = partition.shared();
            let done = lock(&shared.worker.watermark).map(|(done, _)| done.offset);
            if self.owned[&partition.id()].state == OwnershipState::Draining {
                self.carry_position(partition, done.or(shared.conductor.committed.get()).or(shared.worker.start.get()));
            }
        }
        self.actions
            .push_back(Action::ReportUncommitted(error.clone(), partitions.iter().map(Partition::worker).collect()));
        self.lose(ownerships, &Err(error));
    }

    /// Has the next worker go on from where a closing stream was done.
    fn carry_position(&mut self, partition: &Partition, done: Option<i64>) {
        if let (Some(successor), Some(done)) =
            (self.pending.get_mut(partition.name()).filter(|pending| pending.inherits), done)
        {
            successor.start = Start::Offset(done);
        }
    }

    fn lose(&mut self, ownerships: Vec<OwnershipId>, outcome: &Result<(), Error>) {
        let mut calls = BTreeMap::<_, Vec<_>>::new();
        for ownership in ownerships {
            let Owned { partition, state, .. } = &self.owned[&ownership];
            let partition = partition.clone();
            let is_released = *state == OwnershipState::Committing;
            self.end_delivery(ownership, OwnershipState::Lost);
            self.end(ownership, outcome);
            if is_released {
                self.owned.remove(&ownership);
            } else {
                calls.entry(partition.worker()).or_default().push(partition);
            }
        }
        self.tell(calls, Revoke::Lost);
    }

    fn end_delivery(&mut self, ownership: OwnershipId, state: OwnershipState) {
        let Some(owned) = self.owned.get_mut(&ownership) else { return };
        let was_active = owned.state == OwnershipState::Active;
        owned.state = state;
        if was_active {
            owned.partition.deactivate();
            if !owned.is_finished {
                self.unfinished -= 1;
                if self.wiring.settings.run.until_end {
                    self.unread.insert(owned.partition.name(), owned.topic_id);
                }
            }
            self.actions.push_back(Action::StopReading(ownership));
        }
    }

    fn end(&mut self, ownership: OwnershipId, outcome: &Result<(), Error>) {
        let Some(owned) = self.owned.get_mut(&ownership) else { return };
        owned.partition.disown();
        self.current.remove(owned.partition.name());
        self.leaving.remove(&ownership);
        owned.broken = None;
        self.has_changed = true;
        self.actions.push_back(Action::StopCommitting(ownership));
        self.actions.extend(owned.promises.drain(..).map(|promise| Action::Settle(promise, outcome.clone())));
    }

    fn tell(&mut self, calls: BTreeMap<usize, Vec<Partition>>, how: Revoke) {
        self.actions
            .extend(calls.into_iter().map(|(worker, ended)| Action::Tell(worker, ToWorker::Revoke(ended, how))));
    }
}

/// Names the ranges that the next owner will deliver again.
fn uncommitted(partitions: &[Partition], why: &str) -> Error {
    let from =
        |partition: &Partition| partition.shared().conductor.committed.get().or(partition.shared().worker.start.get());
    let open = |partition: &Partition| {
        from(partition).zip(partition.shared().worker.position.get()).filter(|(from, next)| from < next)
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
        for partition in &sorted[NAMED_PARTITIONS..] {
            tracing::debug!("not committed: {}", range(partition));
        }
    }
    Error::new(
        ErrorKind::Uncommitted,
        format!("{why}; not committed, and so to be delivered again: {}", ranges.join(", ")),
    )
}
