//! Puts new partitions on workers. The same sequence of assignments always gives the same placement.

use std::collections::{BTreeMap, BTreeSet};

use super::{Action, Assignments, Owned, PendingAssignment, Phase};
use crate::channel::ToWorker;
use crate::client::{Metadata, View};
use crate::error::{Error, ErrorKind};
use crate::ids::TopicPartition;
use crate::partition::{Partition, Start};

impl Assignments {
    /// Grants every wish that waits for no handover.
    pub(in crate::conductor) fn grant(&mut self, metadata: &Metadata) {
        if self.pending.is_empty() {
            return;
        }
        let copartition = self.wiring.settings.run.copartition;
        let busy: BTreeSet<_> = self.leaving.keys().map(|ownership| self.owned[ownership].partition.index()).collect();
        let is_free =
            |name: &TopicPartition| !(self.current.contains_key(name) || copartition && busy.contains(&name.index));
        let granted: Vec<_> = self.pending.extract_if(.., |name, _| is_free(name)).collect();
        if granted.is_empty() {
            return;
        }
        if let Some(error) = copartition.then(|| self.unequal_counts(&granted, &metadata.view)).flatten() {
            return self.actions.push(Action::Fail(error));
        }

        // A worker that has yet to hear of a loss gets that partition back, so two never have it at once.
        let key = |name: &TopicPartition| ((!copartition).then(|| name.topic.clone()), name.index);
        let (mut loads, mut anchors) = (vec![0_usize; self.closed.len()], BTreeMap::new());
        for Owned { partition, phase, .. } in self.owned.values().filter(|owned| !self.closed[owned.partition.worker()])
        {
            loads[partition.worker()] += usize::from(*phase == Phase::Active);
            if copartition || *phase == Phase::Lost {
                anchors.insert(key(partition.name()), partition.worker());
            }
        }
        let mut calls = BTreeMap::<_, (Vec<_>, Vec<_>)>::new();
        for (name, pending) in granted {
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
            promises.iter().for_each(|promise| promise.needs(&self.wiring.workers[worker].thread, None));
            self.actions.push(Action::Tell(worker, ToWorker::Assign(starts, promises)));
            kept.into_iter().for_each(|promise| self.settle(promise, Ok(())));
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
        let (topic_id, partition) = (metadata.view.topic_id(&name.topic), Partition::new(name.clone(), worker));
        let owned = Owned {
            partition: partition.clone(),
            topic_id,
            phase: Phase::Active,
            start: pending.start,
            fallback,
            is_finished: false,
            broken: None,
            promises: Vec::new(),
        };
        self.owned.insert(partition.id(), owned);
        self.current.insert(name, partition.id());
        self.actions.push(Action::Own(partition.clone(), topic_id, fallback));
        (self.unfinished, self.has_changed) = (self.unfinished + 1, true);
        partition
    }

    fn unequal_counts(&self, granted: &[(TopicPartition, PendingAssignment)], view: &View) -> Option<Error> {
        let topics = self.topics().chain(granted.iter().map(|(name, _)| &name.topic));
        let mut counts = topics.filter_map(|name| Some((name, view.topics.get(name)?.partitions.len())));
        let (one, count) = counts.next()?;
        let (other, differs) = counts.find(|(_, other)| *other != count)?;
        let why = format!(
            "run.copartition needs equal partition counts, but {one:?} has {count} and {other:?} has {differs}"
        );
        // Not `Config`: while topics grow one after the other, a restart is the cure.
        Some(Error::new(ErrorKind::UnknownTopic, why))
    }
}
