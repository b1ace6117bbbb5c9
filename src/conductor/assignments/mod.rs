//! What this process owns: on which worker, and how far each handover has come.
//!
//! A wanted partition is pending until any earlier ownership of it has ended. It is then placed on a worker, and goes
//! through the [`OwnershipState`]s: `Active`, `Draining` and `Committing`, or from any of those to `Lost`.

mod leaving;
mod placement;
mod unread;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Bound;
use std::time::Instant;

use self::unread::Unread;
use super::Wiring;
use crate::channel::{Promise, ToWorker};
use crate::error::Error;
use crate::ids::{TopicId, TopicName, TopicPartition};
use crate::partition::{OwnershipId, Partition, Start};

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
            unread: Unread::default(),
            actions: VecDeque::new(),
            has_changed: false,
        }
    }

    pub(super) fn next_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    /// Whether the set of partitions has changed since the last call.
    pub(super) fn take_changed(&mut self) -> bool {
        std::mem::take(&mut self.has_changed)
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
        let pending = self.pending.entry(name).or_insert(PendingAssignment {
            start,
            fallback,
            inherits: false,
            promises: Vec::new(),
        });
        if start != Start::Committed {
            pending.start = start;
            pending.inherits = false;
        }
        pending.promises.extend(promise.map(Promise::fork));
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
