//! What this process owns: on which worker, and how far each handover has come.

mod leaving;
mod placement;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::time::Instant;

use super::Wiring;
use crate::channel::{Promise, ToWorker};
use crate::error::Error;
use crate::ids::{TopicId, TopicName, TopicPartition};
use crate::partition::{OwnershipId, Partition, Start};

/// What the roster wants done, in this order.
pub(super) enum Action {
    /// With the start to use if there is no commit.
    Own(Partition, TopicId, Option<Start>),
    StopReading(OwnershipId),
    StopCommitting(OwnershipId),
    Tell(usize, ToWorker),
    Settle(Promise, Result<(), Error>),
    /// A handover left work uncommitted on these workers.
    Report(Error, BTreeSet<usize>),
    Fail(Error),
}

pub(super) struct Assignments {
    wiring: Wiring,
    owned: BTreeMap<OwnershipId, Owned>,
    /// Leaves out those that are lost, which stay in `owned` only until their worker has heard.
    current: BTreeMap<TopicPartition, OwnershipId>,
    /// Those being handed over, and by when.
    leaving: BTreeMap<OwnershipId, Instant>,
    /// To be owned as soon as an earlier ownership of the same partition has ended.
    pending: BTreeMap<TopicPartition, PendingAssignment>,
    /// By worker: it takes no more partitions.
    closed: Vec<bool>,
    /// Active partitions that have yet to reach their end.
    unfinished: usize,
    pub actions: Vec<Action>,
    /// The set of partitions has changed since this was last cleared.
    pub has_changed: bool,
}

struct Owned {
    partition: Partition,
    topic_id: TopicId,
    phase: Phase,
    start: Start,
    fallback: Option<Start>,
    /// It has reached the end that `run.until` sets, or a batch that cannot be read.
    is_finished: bool,
    broken: Option<Error>,
    /// Of calls to `unassign`.
    promises: Vec<Promise>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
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
    /// It comes from a stream that closes, and goes on from where that was done.
    inherits: bool,
    promises: Vec<Promise>,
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
            actions: Vec::new(),
            has_changed: false,
        }
    }

    /// For a partition that is owned already, any start but `Committed` is a seek.
    pub(super) fn want(
        &mut self,
        name: TopicPartition,
        start: Start,
        fallback: Option<Start>,
        promise: Option<&Promise>,
    ) {
        if let Some(owned) = self.current.get(&name).map(|ownership| &self.owned[ownership]) {
            let (worker, is_active) = (owned.partition.worker(), owned.phase == Phase::Active);
            if is_active && start == Start::Committed {
                return;
            }
            // A stream reads its mail before it returns another record, so nobody need wait for it.
            let promise = promise.filter(|_| !is_active || !self.wiring.has_streams);
            promise.inspect(|promise| promise.needs(&self.wiring.workers[worker].thread, Some(&owned.partition)));
            if is_active {
                let seek = ToWorker::Seek(owned.partition.clone(), start, promise.map(Promise::fork));
                self.handle_read(owned.partition.id());
                return self.actions.push(Action::Tell(worker, seek));
            }
        }
        let pending = self.pending.entry(name).or_insert(PendingAssignment {
            start,
            fallback,
            inherits: false,
            promises: Vec::new(),
        });
        if start != Start::Committed {
            (pending.start, pending.inherits) = (start, false);
        }
        pending.promises.extend(promise.map(Promise::fork));
    }

    pub(super) fn settle(&mut self, promise: Promise, outcome: Result<(), Error>) {
        self.actions.push(Action::Settle(promise, outcome));
    }

    /// The worker reads the partition anew, as after a seek.
    pub(super) fn handle_read(&mut self, ownership: OwnershipId) {
        if let Some(owned) = self.owned.get_mut(&ownership).filter(|owned| owned.phase == Phase::Active) {
            owned.broken = None;
            self.unfinished += usize::from(std::mem::take(&mut owned.is_finished));
        }
    }

    pub(super) fn handle_end(&mut self, ownership: OwnershipId, broken: Option<Error>) {
        if let Some(owned) = self.owned.get_mut(&ownership).filter(|owned| owned.phase == Phase::Active) {
            owned.broken = broken;
            self.unfinished -= usize::from(!std::mem::replace(&mut owned.is_finished, true));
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

    pub(super) fn has_any_on(&self, worker: usize) -> bool {
        self.partitions().any(|partition| partition.worker() == worker)
    }

    pub(super) fn is_closed(&self, worker: usize) -> bool {
        self.closed[worker]
    }

    pub(super) fn open_workers(&self) -> usize {
        self.closed.iter().filter(|closed| !**closed).count()
    }

    /// In order of topic and number.
    pub(super) fn partitions(&self) -> impl Iterator<Item = &Partition> {
        self.current.values().map(|ownership| &self.owned[ownership].partition)
    }

    /// Lost, though the worker has yet to say that it knows.
    pub(super) fn lost(&self) -> impl Iterator<Item = &Partition> {
        let any = if self.owned.len() > self.current.len() { usize::MAX } else { 0 };
        self.owned.values().take(any).filter(|owned| owned.phase == Phase::Lost).map(|owned| &owned.partition)
    }

    pub(super) fn broken(&self) -> impl Iterator<Item = &Error> {
        self.owned.values().filter_map(|owned| owned.broken.as_ref())
    }

    /// Each topic that is owned, at one step a topic.
    pub(super) fn topics(&self) -> impl Iterator<Item = &TopicName> {
        let first = self.current.keys().next().map(|name| &name.topic);
        std::iter::successors(first, |topic| {
            let last = TopicPartition { topic: TopicName::clone(topic), index: i32::MAX };
            self.current.range((Bound::Excluded(last), Bound::Unbounded)).next().map(|(name, _)| &name.topic)
        })
    }
}
