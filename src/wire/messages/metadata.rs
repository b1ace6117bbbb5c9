//! The messages that find leaders and coordinators.

use super::*;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct MetadataRequest {
    /// `None` asks for every topic.
    pub topics: Option<Vec<TopicName>>,
    /// This is false by default, unlike in Kafka's schema.
    pub allow_auto_topic_creation: bool,
}

impl Encode for MetadataRequest {
    fn encode(&self, w: &mut Writer<'_>) {
        w.length(self.topics.as_ref().map(Vec::len));
        for name in self.topics.iter().flatten() {
            if w.version >= 10 {
                w.put(&TopicId::NONE);
            }
            w.put(name);
            w.tags();
        }
        w.put(&self.allow_auto_topic_creation);
        if (8..=10).contains(&w.version) {
            w.put(&false); // This declines the cluster's authorized operations.
        }
        if w.version >= 8 {
            w.put(&false); // This declines the topics' authorized operations.
        }
        w.tags();
    }
}

messages! {
    MetadataResponse: Decode {
        throttle_time_ms: i32,
        brokers: Vec<MetadataResponseBroker>,
        cluster_id: Option<String>,
        _: BrokerId, // The controller.
        topics: Vec<MetadataResponseTopic>,
        _: i32 [8..=10], // Authorized operations.
        error_code: Code [13..],
    }
    MetadataResponseBroker: Decode, builds 128 {
        node_id: BrokerId,
        address: Address,
        rack: Option<String>,
    }
    MetadataResponseTopic: Decode, builds 512 {
        error_code: Code,
        name: TopicName,
        topic_id: TopicId [10..],
        is_internal: bool,
        partitions: Vec<MetadataResponsePartition>,
        _: i32 [8..], // Authorized operations.
    }
    MetadataResponsePartition: Decode, builds 40 {
        error_code: Code,
        partition_index: i32,
        /// The id is negative while there is no leader.
        leader_id: BrokerId,
        leader_epoch: i32 [7..] = NO_EPOCH,
        replica_nodes: Vec<BrokerId>,
        isr_nodes: Vec<BrokerId>,
        offline_replicas: Vec<BrokerId> [5..],
    }
}

exchange!(Metadata: MetadataRequest => MetadataResponse);

/// Asks for the coordinator of one group.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct FindCoordinatorRequest {
    /// The group id or the transactional id.
    pub key: String,
    pub key_type: CoordinatorType,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum CoordinatorType {
    #[default]
    Group = 0,
    Transaction = 1,
}

impl Encode for FindCoordinatorRequest {
    fn encode(&self, w: &mut Writer<'_>) {
        let key_type = self.key_type as i8;
        if w.version < 4 {
            w.put(&self.key);
            w.put(&key_type);
        } else {
            w.put(&key_type);
            w.length(Some(1));
            w.put(&self.key);
        }
        w.tags();
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct FindCoordinatorResponse {
    pub throttle_time_ms: i32,
    pub error_code: Code,
    pub error_message: Option<String>,
    pub node_id: BrokerId,
    pub address: Address,
}

messages! {
    Coordinator: Decode {
        _: String, // The key.
        node_id: BrokerId,
        address: Address,
        error_code: Code,
        error_message: Option<String>,
    }
}

impl Decode for FindCoordinatorResponse {
    fn decode(r: &mut Reader<'_>) -> Result<Self, Flaw> {
        let throttle_time_ms = r.get()?;
        let Coordinator { node_id, address, error_code, error_message } = if r.version < 4 {
            Coordinator { error_code: r.get()?, error_message: r.get()?, node_id: r.get()?, address: r.get()? }
        } else {
            only_group(r)?
        };
        r.tags()?;
        Ok(Self { throttle_time_ms, error_code, error_message, node_id, address })
    }
}

exchange!(FindCoordinator: FindCoordinatorRequest => FindCoordinatorResponse);
