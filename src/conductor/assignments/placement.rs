//! Puts new partitions on workers. The same sequence of assignments always gives the same placement.

use std::collections::{BTreeMap, BTreeSet};

use super::{Action, Assignments, Owned, OwnershipState, PendingAssignment};
use crate::channel::ToWorker;
use crate::client::{Metadata, View};
use crate::error::{Error, ErrorKind};
use crate::ids::TopicPartition;
use crate::partition::{Partition, Start};

impl Assignments {
    /// Places each pending partition on a worker, unless its previous owner is still draining it.
    pub(in crate::conductor) fn place_pending(&mut self, metadata: &Metadata) {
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
        if copartition && let Some(error) = self.unequal_counts(&placed, &metadata.view) {
            self.actions.push_back(Action::Fail(error));
            return;
        }

        // A worker that has yet to hear of a loss gets that partition back, so two never have it at once.
        let key = |name: &TopicPartition| ((!copartition).then(|| name.topic.clone()), name.index);
        let mut loads = vec![0_usize; self.closed.len()];
        let mut anchors = BTreeMap::new();
        for Owned { partition, state, .. } in self.owned.values().filter(|owned| !self.closed[owned.partition.worker()])
        {
            loads[partition.worker()] += usize::from(*state == OwnershipState::Active);
            if copartition || *state == OwnershipState::Lost {
                anchors.insert(key(partition.name()), partition.worker());
            }
        }
        let mut calls = BTreeMap::<_, (Vec<_>, Vec<_>)>::new();
        for (name, pending) in placed {
            let open = (0..loads.len()).filter(|worker| !self.closed[*worker]);
            let Some(lightest) = open.min_by_key(|worker| loads[*worker]) else { return };
            let worker = *anchors.entry(key(&name)).or_insert(lightest);
            loads[worker] += 1;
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
            self.actions.push_back(Action::Tell(worker, ToWorker::Assign(starts, promises)));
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

    fn unequal_counts(&self, placed: &[(TopicPartition, PendingAssignment)], view: &View) -> Option<Error> {
        let topics = self.topics().chain(placed.iter().map(|(name, _)| &name.topic));
        let mut counts = topics.filter_map(|name| Some((name, view.partition_count(name)?)));
        let (one, count) = counts.next()?;
        let (other, differs) = counts.find(|(_, other)| *other != count)?;
        let why = format!(
            "run.copartition needs equal partition counts, but {one:?} has {count} and {other:?} has {differs}"
        );
        // The kind is not `Config`, because a restart is the cure while topics grow one after the other.
        Some(Error::new(ErrorKind::UnknownTopic, why))
    }
}
