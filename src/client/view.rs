//! The brokers, topics and leaders, as last heard.

use std::collections::{BTreeMap, BTreeSet};

use crate::ids::{Address, BrokerId, TopicId, TopicName, TopicPartition};

#[derive(Debug, Default)]
pub(crate) struct View {
    pub cluster_id: Option<String>,
    pub brokers: BTreeMap<BrokerId, Broker>,
    pub topics: BTreeMap<TopicName, Topic>,
    /// Topics that were asked for by name and do not exist.
    pub missing: BTreeSet<TopicName>,
    /// This counts the metadata responses, so it is zero before the first.
    pub revision: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Broker {
    pub address: Address,
    pub rack: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Topic {
    pub id: TopicId,
    pub internal: bool,
    /// The index is the partition's number.
    pub partitions: Vec<Leadership>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Leadership {
    pub leader: Option<BrokerId>,
    pub epoch: i32,
    /// The replicas that are online.
    pub replicas: Vec<BrokerId>,
}

/// What metadata must cover.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Wanted {
    All,
    Named(Vec<TopicName>),
}

impl View {
    /// `None` if the partition is unknown, or its topic is no longer the one that had this id.
    pub(crate) fn leadership(&self, partition: &TopicPartition, id: TopicId) -> Option<&Leadership> {
        let topic = self.topics.get(&partition.topic).filter(|topic| !topic.id.differs_from(id))?;
        topic.partitions.get(usize::try_from(partition.index).ok()?)
    }

    pub(crate) fn partition_count(&self, topic: &str) -> Option<usize> {
        self.topics.get(topic).map(|topic| topic.partitions.len())
    }

    pub(crate) fn topic_id(&self, name: &str) -> TopicId {
        self.topics.get(name).map_or(TopicId::NONE, |topic| topic.id)
    }
}
