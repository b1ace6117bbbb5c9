//! What this process owns: on which worker, and how far each handover has come.
//!
//! A wanted partition is pending until any earlier ownership of it has ended. It is then placed on a worker, and goes
//! through the [`OwnershipState`]s: `Active`, `Draining` and `Committing`, or from any of those to `Lost`.

mod placement;
mod uncommitted;
mod unread;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Bound;
use std::time::Instant;

use self::placement::{Placement, unequal_counts};
use self::uncommitted::uncommitted;
use self::unread::Unread;
use super::Wiring;
use crate::channel::{Promise, ToWorker};
use crate::client::Metadata;
use crate::commit::Committer;
use crate::error::Error;
use crate::group::Member;
use crate::ids::{Position, TopicId, TopicName, TopicPartition};
use crate::limits::MISSING_GRACE;
use crate::partition::{OwnershipId, Partition, Revoke, Start};
use crate::sync::lock;

/// What the conductor must do for the assignments, in order.
pub(super) enum Action {
    /// Starts to route and commit a partition. The start is the one to use if there is no commit.
    Own(Partition, TopicId, Option<Start>),
    StopReading(OwnershipId),
    StopCommitting(OwnershipId),
    Tell(usize, ToWorker),
    Settle(Promise, Result<(), Error>),
    /// A handover left work uncommitted on these workers.
    ReportUncommitted(Error, BTreeSet<usize>),
    Fail(Error),
}

pub(super) struct Assignments {
    wiring: Wiring,
    owned: BTreeMap<OwnershipId, Owned>,
    /// The ownership of each partition. It leaves out those that are lost, which stay in `owned` only until their
    /// worker has heard.
    current: BTreeMap<TopicPartition, OwnershipId>,
    /// The ownerships that are being handed over, each with its deadline.
    leaving: BTreeMap<OwnershipId, Instant>,
    /// The partitions to be owned as soon as any earlier ownership of each has ended.
    pending: BTreeMap<TopicPartition, PendingAssignment>,
    /// For each worker, whether it takes no more partitions.
    closed: Vec<bool>,
    /// The number of active partitions that have yet to reach their end.
    unfinished: usize,
    pub unread: Unread,
    actions: VecDeque<Action>,
    /// The set of partitions has changed since this was last cleared.
    has_changed: bool,
    /// A partition has set out for another worker since this was last cleared.
    has_begun_move: bool,
    /// The partitions that a `Handle` has paused, owned or not.
    paused: BTreeSet<TopicPartition>,
}

struct Owned {
    partition: Partition,
    topic_id: TopicId,
    state: OwnershipState,
    start: Start,
    fallback: Option<Start>,
    /// It has reached the end that `run.until` sets, or a batch that cannot be read.
    is_finished: bool,
    broken: Option<Error>,
    /// The calls to `unassign` that wait for this ownership to end.
    promises: Vec<Promise>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum OwnershipState {
    Active,
    /// The worker is flushing and waiting for `Ack`s.
    Draining,
    /// Only the last commit is left.
    Committing,
    Lost,
}

struct PendingAssignment {
    start: Start,
    fallback: Option<Start>,
    /// The ownership on another worker of this process from whose watermark it goes on.
    predecessor: Option<Partition>,
    /// That watermark, once it is known.
    predecessor_done: Option<Position>,
    /// The worker that it is being moved to.
    worker: Option<usize>,
    promises: Vec<Promise>,
}

impl PendingAssignment {
    fn new(start: Start, fallback: Option<Start>) -> Self {
        Self { start, fallback, predecessor: None, predecessor_done: None, worker: None, promises: Vec::new() }
    }

    fn succeeding(owned: &Owned) -> Self {
        Self { predecessor: Some(owned.partition.clone()), ..Self::new(owned.start, owned.fallback) }
    }

    /// Only the group knows whether the predecessor's last transaction committed. If none ever has, reading starts
    /// where it did before, since `latest` would skip records.
    fn resume_from_commit(&mut self) {
        let Some(predecessor) = &self.predecessor else { return };
        self.start = Start::Committed;
        self.fallback = predecessor.shared().worker.start.get().map(Start::Offset).or(self.fallback);
    }
}

impl Assignments {
    pub(super) fn new(wiring: Wiring) -> Self {
        Self {
            closed: vec![false; wiring.workers.len()],
            wiring,
            owned: BTreeMap::new(),
            current: BTreeMap::new(),
            leaving: BTreeMap::new(),
            pending: BTreeMap::new(),
            unfinished: 0,
            unread: Unread::default(),
            actions: VecDeque::new(),
            has_changed: false,
            has_begun_move: false,
            paused: BTreeSet::new(),
        }
    }

    pub(super) fn next_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    /// Whether the set of partitions has changed since the last call.
    pub(super) fn take_changed(&mut self) -> bool {
        std::mem::take(&mut self.has_changed)
    }

    /// Whether a move has begun since the last call.
    pub(super) fn take_begun_move(&mut self) -> bool {
        std::mem::take(&mut self.has_begun_move)
    }

    /// Makes a partition pending. For one that is owned already, any start but `Committed` is a seek.
    pub(super) fn want(
        &mut self,
        name: TopicPartition,
        start: Start,
        fallback: Option<Start>,
        promise: Option<&Promise>,
    ) {
        if let Some(owned) = self.current.get(&name).map(|ownership| &self.owned[ownership]) {
            let worker = owned.partition.worker();
            let is_active = owned.state == OwnershipState::Active;
            if is_active && start == Start::Committed {
                return;
            }
            // A stream reads its messages before it returns another record, so nobody need wait for it.
            let promise = promise.filter(|_| !is_active || !self.wiring.has_streams);
            if let Some(promise) = promise {
                promise.needs(&self.wiring.workers[worker].thread, Some(&owned.partition));
            }
            if is_active {
                let seek = ToWorker::Seek(owned.partition.clone(), start, promise.map(Promise::fork));
                self.handle_read(owned.partition.id());
                self.actions.push_back(Action::Tell(worker, seek));
                return;
            }
        }
        let pending = self.pending.entry(name).or_insert(PendingAssignment::new(start, fallback));
        if start != Start::Committed {
            pending.start = start;
            pending.predecessor = None;
        }
        pending.promises.extend(promise.map(Promise::fork));
    }

    /// Places each pending partition on a worker, unless its previous owner is still draining it.
    pub(super) fn place_pending(&mut self, metadata: &Metadata) {
        if self.pending.is_empty() {
            return;
        }
        let copartition = self.wiring.settings.run.copartition;
        let busy: BTreeSet<_> = self.leaving.keys().map(|ownership| self.owned[ownership].partition.index()).collect();
        let is_free =
            |name: &TopicPartition| !(self.current.contains_key(name) || copartition && busy.contains(&name.index));
        let placed: Vec<_> = self.pending.extract_if(.., |name, _| is_free(name)).collect();
        if placed.is_empty() {
            return;
        }
        let new_topics = placed.iter().map(|(name, _)| &name.topic);
        if copartition && let Some(error) = unequal_counts(self.topics().chain(new_topics), &metadata.view) {
            self.actions.push_back(Action::Fail(error));
            return;
        }

        let mut placement = Placement::new(copartition, &self.closed);
        for owned in self.owned.values() {
            if owned.state == OwnershipState::Active {
                placement.count(&owned.partition);
            }
            // A worker that has yet to hear of a loss gets that partition back, so two never have it at once.
            if copartition || owned.state == OwnershipState::Lost {
                placement.anchor(&owned.partition);
            }
        }
        let mut calls = BTreeMap::<_, (Vec<_>, Vec<_>)>::new();
        for (name, mut pending) in placed {
            if self.wiring.settings.transactions.is_some() {
                pending.resume_from_commit();
            }
            let Some(worker) = placement.choose(&name, pending.worker) else { return };
            let (starts, promises) = calls.entry(worker).or_default();
            starts.push((self.own(name, worker, &pending, metadata), pending.start));
            promises.extend(pending.promises);
        }
        for (worker, (starts, mut promises)) in calls {
            // A stream's own thread may be the one that waits, and it will hear at its next poll.
            let kept = if self.wiring.has_streams { std::mem::take(&mut promises) } else { Vec::new() };
            for promise in &promises {
                promise.needs(&self.wiring.workers[worker].thread, None);
            }
            let partitions = starts.iter().map(|(partition, _)| partition);
            let paused: Vec<_> = partitions.filter(|new| self.paused.contains(new.name())).cloned().collect();
            self.actions.push_back(Action::Tell(worker, ToWorker::Assign(starts, promises)));
            if !paused.is_empty() {
                self.actions.push_back(Action::Tell(worker, ToWorker::SetPaused(paused, true, None)));
            }
            for promise in kept {
                self.settle(promise, Ok(()));
            }
        }
    }

    fn own(
        &mut self,
        name: TopicPartition,
        worker: usize,
        pending: &PendingAssignment,
        metadata: &Metadata,
    ) -> Partition {
        let fallback = if metadata.is_new(&name) { Some(Start::Earliest) } else { pending.fallback };
        let topic_id = metadata.view.topic_id(&name.topic);
        let partition = Partition::new(name.clone(), worker);
        if let Some(predecessor) = &pending.predecessor {
            partition.shared().succeed(predecessor.shared(), pending.predecessor_done);
        }
        let owned = Owned {
            partition: partition.clone(),
            topic_id,
            state: OwnershipState::Active,
            start: pending.start,
            fallback,
            is_finished: false,
            broken: None,
            promises: Vec::new(),
        };
        self.owned.insert(partition.id(), owned);
        self.current.insert(name, partition.id());
        self.actions.push_back(Action::Own(partition.clone(), topic_id, fallback));
        self.unfinished += 1;
        self.has_changed = true;
        partition
    }

    /// Begins a clean handover. The promise is settled after the last commit.
    pub(super) fn revoke(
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

    /// Moves an active partition to another worker, with those that must share its worker. The promise is kept once
    /// `assigned` has returned there.
    pub(super) fn move_to(&mut self, name: &TopicPartition, worker: usize, promise: Option<&Promise>, now: Instant) {
        let copartition = self.wiring.settings.run.copartition;
        let is_moved = |owned: &&Owned| {
            let is_in_set = owned.partition.name() == name || (copartition && owned.partition.index() == name.index);
            is_in_set && owned.state == OwnershipState::Active && owned.partition.worker() != worker
        };
        let successor = |owned: &Owned| {
            let promises = Vec::from_iter(promise.map(Promise::fork));
            let pending = PendingAssignment { worker: Some(worker), promises, ..PendingAssignment::succeeding(owned) };
            (owned.partition.name().clone(), pending)
        };
        let successors: Vec<_> = self.owned.values().filter(is_moved).map(successor).collect();
        self.has_begun_move |= !successors.is_empty();
        self.revoke(successors.iter().map(|(name, _)| name.clone()), promise, now);
        self.pending.extend(successors);
    }

    /// Pauses or resumes partitions, for this ownership and any later one.
    pub(super) fn set_paused(
        &mut self,
        names: impl Iterator<Item = TopicPartition>,
        is_paused: bool,
        promise: &Promise,
    ) {
        let mut calls = BTreeMap::<_, Vec<_>>::new();
        for name in names {
            if let Some(partition) = self.partition(&name) {
                calls.entry(partition.worker()).or_default().push(partition.clone());
            }
            if is_paused {
                self.paused.insert(name);
            } else {
                self.paused.remove(&name);
            }
        }
        for (worker, partitions) in calls {
            let message =
                ToWorker::SetPaused(partitions, is_paused, (!self.wiring.has_streams).then(|| promise.fork()));
            self.actions.push_back(Action::Tell(worker, message));
            if self.wiring.has_streams {
                // A stream reads its messages before it returns another record, so nobody need wait for it.
                self.settle(promise.fork(), Ok(()));
            } else {
                promise.needs(&self.wiring.workers[worker].thread, None);
            }
        }
    }

    /// Hands over all that a worker has, and gives it no more. With `pass_on`, other workers take its partitions up.
    pub(super) fn close(&mut self, worker: usize, pass_on: bool, now: Instant) {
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
        let successors: Vec<_> =
            own.map(|owned| (owned.partition.name().clone(), PendingAssignment::succeeding(owned))).collect();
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

    /// Ends the ownerships of a worker whose transaction is aborted, and gives it the active ones again.
    pub(super) fn rewind(&mut self, ownerships: Vec<OwnershipId>) {
        let mut active = Vec::new();
        let mut draining = Vec::new();
        for ownership in ownerships {
            let Some(owned) = self.owned.get(&ownership) else { continue };
            match owned.state {
                OwnershipState::Active => {
                    let worker = Some(owned.partition.worker());
                    let pending = PendingAssignment { worker, ..PendingAssignment::succeeding(owned) };
                    self.pending.insert(owned.partition.name().clone(), pending);
                    active.push(ownership);
                }
                OwnershipState::Draining => draining.push(ownership),
                OwnershipState::Committing | OwnershipState::Lost => {}
            }
        }
        // To a probe this is a move, which leaves the process ready.
        self.has_begun_move |= !active.is_empty();
        self.lose(active, &Ok(()));
        if !draining.is_empty() {
            self.give_up(draining, "the last transaction was aborted");
        }
    }

    /// Gives everything up without a commit.
    pub(super) fn lose_all(&mut self) {
        self.pending.clear();
        let ownerships: Vec<_> = self.current.values().copied().collect();
        if !ownerships.is_empty() {
            self.give_up(ownerships, "the group no longer counts this process as the owner");
        }
    }

    /// A topic that was deleted and created again is read from its start. Its old offsets mean nothing.
    pub(super) fn handle_view(&mut self, metadata: &Metadata, member: Option<&Member>) {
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
                let pending = PendingAssignment::new(Start::Earliest, None);
                let pending = self.pending.entry(partition.name().clone()).or_insert(pending);
                pending.start = Start::Earliest;
                pending.predecessor = None;
            }
        }
        self.lose(replaced.iter().map(|(partition, _)| partition.id()).collect(), &Ok(()));
    }

    pub(super) fn handle_released(&mut self, ownership: OwnershipId, done: Option<Position>) {
        let Some(owned) = self.owned.get_mut(&ownership) else { return };
        match owned.state {
            OwnershipState::Lost => _ = self.owned.remove(&ownership),
            OwnershipState::Draining => {
                owned.state = OwnershipState::Committing;
                let partition = owned.partition.clone();
                if let (Some(done), Some(next)) = (done, partition.shared().worker.position.get())
                    && done.offset < next
                {
                    let which = if lock(&partition.shared().worker.finished).is_some() { "some of " } else { "" };
                    tracing::info!(
                        "{partition}: {which}offsets {} to {} are not done, and will be delivered again",
                        done.offset,
                        next - 1
                    );
                }
                self.carry_position(&partition, done);
            }
            OwnershipState::Active | OwnershipState::Committing => {}
        }
    }

    /// Ends the handovers whose last commit is stored, and those that have run out of time.
    pub(super) fn advance(&mut self, committer: &Committer, metadata: &Metadata, now: Instant) {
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

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.leaving.values().min().copied()
    }

    fn give_up(&mut self, ownerships: Vec<OwnershipId>, why: &str) {
        let partitions: Vec<_> = ownerships.iter().map(|ownership| self.owned[ownership].partition.clone()).collect();
        let error = uncommitted(&partitions, why);
        for partition in &partitions {
            if self.owned[&partition.id()].state == OwnershipState::Draining {
                let done = *lock(&partition.shared().worker.done);
                self.carry_position(partition, done);
            }
        }
        self.actions
            .push_back(Action::ReportUncommitted(error.clone(), partitions.iter().map(Partition::worker).collect()));
        self.lose(ownerships, &Err(error));
    }

    /// Has the next worker go on from where the last was done.
    fn carry_position(&mut self, partition: &Partition, done: Option<Position>) {
        if let (Some(successor), Some(done)) =
            (self.pending.get_mut(partition.name()).filter(|pending| pending.predecessor.is_some()), done)
        {
            successor.start = Start::Offset(done.offset);
            successor.predecessor_done = Some(done);
        }
    }

    fn lose(&mut self, ownerships: Vec<OwnershipId>, outcome: &Result<(), Error>) {
        let mut calls = BTreeMap::<_, Vec<_>>::new();
        let mut released = Vec::new();
        for &ownership in &ownerships {
            let Owned { partition, state, .. } = &self.owned[&ownership];
            if *state == OwnershipState::Committing {
                released.push(ownership);
            } else {
                calls.entry(partition.worker()).or_default().push(partition.clone());
            }
            self.end_delivery(ownership, OwnershipState::Lost);
        }
        // The workers hear first. Otherwise one could begin a clean revocation after a caller has learnt of the loss.
        self.tell(calls, Revoke::Lost);
        for ownership in ownerships {
            self.end(ownership, outcome);
        }
        for ownership in released {
            self.owned.remove(&ownership);
        }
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

    pub(super) fn settle(&mut self, promise: Promise, outcome: Result<(), Error>) {
        self.actions.push_back(Action::Settle(promise, outcome));
    }

    /// The worker reads the partition anew, as after a seek.
    pub(super) fn handle_read(&mut self, ownership: OwnershipId) {
        if let Some(owned) = self.owned.get_mut(&ownership).filter(|owned| owned.state == OwnershipState::Active) {
            owned.broken = None;
            if owned.is_finished {
                owned.is_finished = false;
                self.unfinished += 1;
            }
        }
    }

    pub(super) fn handle_end(&mut self, ownership: OwnershipId, broken: Option<Error>) {
        if let Some(owned) = self.owned.get_mut(&ownership).filter(|owned| owned.state == OwnershipState::Active) {
            owned.broken = broken;
            self.unread.remove(owned.partition.name(), owned.topic_id);
            if !owned.is_finished {
                owned.is_finished = true;
                self.unfinished -= 1;
            }
        }
    }

    /// No partition is on its way in or out.
    pub(super) fn is_steady(&self) -> bool {
        self.pending.is_empty() && self.leaving.is_empty()
    }

    pub(super) fn is_at_end(&self) -> bool {
        self.unfinished == 0
    }

    pub(super) fn is_empty(&self) -> bool {
        self.current.is_empty()
    }

    pub(super) fn holds(&self, name: &TopicPartition) -> bool {
        self.current.contains_key(name)
    }

    pub(super) fn partition(&self, name: &TopicPartition) -> Option<&Partition> {
        self.current.get(name).map(|ownership| &self.owned[ownership].partition)
    }

    pub(super) fn is_pending(&self, name: &TopicPartition) -> bool {
        self.pending.contains_key(name)
    }

    pub(super) fn has_any_on(&self, worker: usize) -> bool {
        self.partitions().any(|partition| partition.worker() == worker)
    }

    pub(super) fn is_closed(&self, worker: usize) -> bool {
        self.closed[worker]
    }

    pub(super) fn open_workers(&self) -> usize {
        self.closed.iter().filter(|closed| !**closed).count()
    }

    /// The owned partitions, in order of topic and number.
    pub(super) fn partitions(&self) -> impl Iterator<Item = &Partition> {
        self.current.values().map(|ownership| &self.owned[ownership].partition)
    }

    /// The partitions that are lost, although their workers have yet to say that they know.
    pub(super) fn lost(&self) -> impl Iterator<Item = &Partition> {
        // A stream asks at every commit, so the usual case of none must not cost a search.
        let count = self.owned.len() - self.current.len();
        self.owned
            .values()
            .filter(|owned| owned.state == OwnershipState::Lost)
            .take(count)
            .map(|owned| &owned.partition)
    }

    pub(super) fn broken(&self) -> impl Iterator<Item = &Error> {
        self.owned.values().filter_map(|owned| owned.broken.as_ref())
    }

    /// Each topic that is owned. The cost follows the number of topics, and not of partitions.
    pub(super) fn topics(&self) -> impl Iterator<Item = &TopicName> {
        let first = self.current.keys().next().map(|name| &name.topic);
        std::iter::successors(first, |topic| {
            let last = TopicPartition { topic: TopicName::clone(topic), index: i32::MAX };
            self.current.range((Bound::Excluded(last), Bound::Unbounded)).next().map(|(name, _)| &name.topic)
        })
    }
}
