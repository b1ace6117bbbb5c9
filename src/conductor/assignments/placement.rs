//! Chooses a worker for each new partition. The same sequence of assignments always gives the same placement.

use std::collections::BTreeMap;

use crate::client::View;
use crate::error::{Error, ErrorKind};
use crate::ids::{TopicName, TopicPartition};
use crate::partition::Partition;

/// The partitions that must share a worker. With `run.copartition` the topic does not count.
type PartitionSet = (Option<TopicName>, i32);

pub(super) struct Placement {
    copartition: bool,
    /// The number of active partitions on each worker that takes more.
    loads: BTreeMap<usize, usize>,
    /// The sets whose worker is decided.
    anchors: BTreeMap<PartitionSet, usize>,
}

impl Placement {
    pub(super) fn new(copartition: bool, closed: &[bool]) -> Self {
        let open = (0..closed.len()).filter(|worker| !closed[*worker]);
        Self { copartition, loads: open.map(|worker| (worker, 0)).collect(), anchors: BTreeMap::new() }
    }

    /// Counts an owned partition towards its worker's load.
    pub(super) fn count(&mut self, partition: &Partition) {
        if let Some(load) = self.loads.get_mut(&partition.worker()) {
            *load += 1;
        }
    }

    /// Sends the partition's set to the worker that has it now, unless that worker is closed.
    pub(super) fn anchor(&mut self, partition: &Partition) {
        if self.loads.contains_key(&partition.worker()) {
            self.anchors.insert(self.set_of(partition.name()), partition.worker());
        }
    }

    /// Returns the worker of the partition's set, or else the wanted one, or else the one with the least load. `None` if
    /// all are closed.
    pub(super) fn choose(&mut self, name: &TopicPartition, wanted: Option<usize>) -> Option<usize> {
        let (&lightest, _) = self.loads.iter().min_by_key(|(_, load)| **load)?;
        let unanchored = wanted.filter(|worker| self.loads.contains_key(worker)).unwrap_or(lightest);
        let worker = *self.anchors.entry(self.set_of(name)).or_insert(unanchored);
        *self.loads.entry(worker).or_default() += 1;
        Some(worker)
    }

    fn set_of(&self, name: &TopicPartition) -> PartitionSet {
        ((!self.copartition).then(|| name.topic.clone()), name.index)
    }
}

/// Returns an error if the topics cannot be co-partitioned.
pub(super) fn unequal_counts<'a>(topics: impl Iterator<Item = &'a TopicName>, view: &View) -> Option<Error> {
    let mut counts = topics.filter_map(|name| Some((name, view.partition_count(name)?)));
    let (one, count) = counts.next()?;
    let (other, differs) = counts.find(|(_, other)| *other != count)?;
    let why =
        format!("run.copartition needs equal partition counts, but {one:?} has {count} and {other:?} has {differs}");
    // The kind is not `Config`, because a restart is the cure while topics grow one after the other.
    Some(Error::new(ErrorKind::UnknownTopic, why))
}
