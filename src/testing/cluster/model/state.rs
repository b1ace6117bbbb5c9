//! All that the brokers know. They share one state, so nothing is replicated and no broker lags.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use fastrand::Rng;
use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use super::api::SessionCache;
use super::group::CoordinatedGroup;
use super::log::PartitionLog;
use super::transactions::{PartitionById, TransactionCoordinator};
use crate::limits::MAX_EMBEDDED_PARTITIONS;

/// The settings that all brokers share.
pub(crate) struct BrokerConfig {
    /// The host that every broker advertises.
    pub host: &'static str,
    /// The partition count of a topic that is created on first use. With `None`, no topic is.
    pub auto_create: Option<i32>,
    /// The heartbeat interval under KIP-848, where the broker chooses it.
    pub consumer_heartbeat: Duration,
    /// The session timeout under KIP-848.
    pub consumer_session: Duration,
    /// Whether the KIP-848 assignor moves partitions at every change of the group, instead of as few as it can.
    pub rotates_assignments: bool,
    /// Whether a broker serves a Fetch for a partition that another one leads (KIP-392).
    pub followers_serve: bool,
    /// Whether a partition's first batch is cut at the limit when it does not fit. Kafka leaves it out instead.
    pub cuts_first_batch: bool,
}

impl BrokerConfig {
    pub(crate) fn new(host: &'static str) -> Self {
        Self {
            host,
            auto_create: None,
            // These two are far shorter than Kafka's, so that tests of a handover are quick.
            consumer_heartbeat: Duration::from_millis(500),
            consumer_session: Duration::from_secs(6),
            rotates_assignments: false,
            followers_serve: false,
            cuts_first_batch: false,
        }
    }
}

pub(crate) struct ClusterState {
    pub config: BrokerConfig,
    pub brokers: Vec<BrokerNode>,
    pub topics: BTreeMap<String, StoredTopic>,
    /// The broker that coordinates every group and transaction, even while it is stopped. With `None`, they spread
    /// over the live brokers.
    pub fixed_coordinator: Option<i32>,
    pub(super) groups: BTreeMap<String, CoordinatedGroup>,
    pub(super) transactions: TransactionCoordinator,
    ids: Rng,
}

pub(crate) struct BrokerNode {
    pub id: i32,
    pub port: u16,
    pub is_up: bool,
    /// The replica to which this broker sends readers of the partitions that it leads.
    pub preferred_replica: Option<i32>,
    pub(super) sessions: SessionCache,
}

pub(crate) struct StoredTopic {
    pub id: Uuid,
    pub logs: Vec<PartitionLog>,
}

/// Why a topic cannot be made as asked.
#[derive(Debug)]
pub(crate) struct TopicRefusal {
    pub code: ResponseError,
    pub reason: String,
}

impl TopicRefusal {
    pub(super) fn new(code: ResponseError, reason: impl Into<String>) -> Self {
        Self { code, reason: reason.into() }
    }
}

impl BrokerNode {
    pub(super) fn stop(&mut self) {
        self.is_up = false;
        self.sessions.clear();
    }
}

impl ClusterState {
    pub(super) fn new(config: BrokerConfig, seed: u64) -> Self {
        Self {
            config,
            brokers: Vec::new(),
            topics: BTreeMap::new(),
            fixed_coordinator: None,
            groups: BTreeMap::new(),
            transactions: TransactionCoordinator::default(),
            ids: Rng::with_seed(seed),
        }
    }

    pub(crate) fn add_broker(&mut self, id: i32, port: u16) {
        let sessions = SessionCache::default();
        self.brokers.push(BrokerNode { id, port, is_up: true, preferred_replica: None, sessions });
    }

    pub(crate) fn broker(&self, id: i32) -> &BrokerNode {
        self.brokers.iter().find(|broker| broker.id == id).unwrap_or_else(|| panic!("there is no broker {id}"))
    }

    pub(crate) fn broker_mut(&mut self, id: i32) -> &mut BrokerNode {
        self.brokers.iter_mut().find(|broker| broker.id == id).unwrap_or_else(|| panic!("there is no broker {id}"))
    }

    /// The live broker that coordinates a group or a transactional id, if there is one.
    pub(super) fn coordinator(&self, key: &str) -> Option<&BrokerNode> {
        match self.fixed_coordinator {
            Some(id) => Some(self.broker(id)).filter(|broker| broker.is_up),
            None => nth_live_broker(&self.brokers, key.bytes().map(usize::from).sum()),
        }
    }

    /// Elects a live broker for each partition whose leader is `old`.
    pub(crate) fn replace_leader(&mut self, old: Option<i32>) {
        let logs = self.topics.values_mut().flat_map(|topic| topic.logs.iter_mut().enumerate());
        for (index, log) in logs.filter(|(_, log)| log.leader == old) {
            log.elect(nth_live_broker(&self.brokers, index).map(|broker| broker.id));
        }
    }

    /// The id that a request carries, or a new one if it carries none.
    pub(super) fn member_id_for(&mut self, requested: &StrBytes) -> StrBytes {
        if requested.is_empty() { format!("member-{:016x}", self.ids.u64(..)).into() } else { requested.clone() }
    }

    pub(super) fn check_new_topic(&self, name: &str, partitions: i32) -> Result<(), TopicRefusal> {
        let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
        if matches!(name, "" | "." | "..") || name.len() > 249 || !name.bytes().all(is_legal) {
            let reason = "a name is 1 to 249 letters, digits, dots, dashes and underscores";
            return Err(TopicRefusal::new(ResponseError::InvalidTopicException, reason));
        }
        if self.topics.contains_key(name) {
            return Err(TopicRefusal::new(ResponseError::TopicAlreadyExists, "it exists already"));
        }
        check_partition_count(partitions)
    }

    pub(crate) fn create_topic(&mut self, name: &str, partitions: i32) -> Result<(), TopicRefusal> {
        self.check_new_topic(name, partitions)?;
        // Kafka reserves the ids 0 and 1.
        let id = Uuid::from_u128(self.ids.u128(2..));
        self.topics.insert(name.to_owned(), StoredTopic { id, logs: Vec::new() });
        self.grow_topic(name, partitions)
    }

    pub(crate) fn grow_topic(&mut self, name: &str, total: i32) -> Result<(), TopicRefusal> {
        check_partition_count(total)?;
        let Some(topic) = self.topics.get_mut(name) else {
            return Err(TopicRefusal::new(ResponseError::UnknownTopicOrPartition, "it does not exist"));
        };
        let existing = topic.logs.len();
        if (total as usize) < existing {
            return Err(TopicRefusal::new(ResponseError::InvalidPartitions, format!("it has {existing} partitions")));
        }
        for index in existing..total as usize {
            let leader = nth_live_broker(&self.brokers, index).map(|broker| broker.id);
            topic.logs.push(PartitionLog::new(leader));
        }
        Ok(())
    }

    pub(super) fn abort_timed_out_transactions(&mut self, now: Instant) {
        self.transactions.abort_timed_out(now, &mut self.topics);
    }

    pub(super) fn partition_key(&self, topic: &str, partition: i32) -> Result<PartitionById, ResponseError> {
        let has_partition = |topic: &&StoredTopic| usize::try_from(partition).is_ok_and(|it| it < topic.logs.len());
        let topic = self.topics.get(topic).filter(has_partition).ok_or(ResponseError::UnknownTopicOrPartition)?;
        Ok((topic.id, partition))
    }

    pub(crate) fn log(&mut self, topic: &str, partition: i32) -> Result<&mut PartitionLog, ResponseError> {
        self.log_by_name_or_id(topic, Uuid::nil(), partition)
    }

    /// Finds a log for a request that names its topic in older versions, with a nil id, and gives the id in newer ones.
    pub(super) fn log_by_name_or_id(
        &mut self,
        name: &str,
        id: Uuid,
        partition: i32,
    ) -> Result<&mut PartitionLog, ResponseError> {
        let topic = if id.is_nil() {
            self.topics.get_mut(name).ok_or(ResponseError::UnknownTopicOrPartition)?
        } else {
            self.topics.values_mut().find(|topic| topic.id == id).ok_or(ResponseError::UnknownTopicId)?
        };
        let log = usize::try_from(partition).ok().and_then(|index| topic.logs.get_mut(index));
        log.ok_or(ResponseError::UnknownTopicOrPartition)
    }
}

/// The `nth` broker, counting round, or else the next one that is up.
fn nth_live_broker(brokers: &[BrokerNode], nth: usize) -> Option<&BrokerNode> {
    brokers.iter().cycle().skip(nth % brokers.len()).take(brokers.len()).find(|broker| broker.is_up)
}

pub(crate) fn check_partition_count(count: i32) -> Result<(), TopicRefusal> {
    if (1..=MAX_EMBEDDED_PARTITIONS).contains(&count) {
        return Ok(());
    }
    let reason = format!("a topic has 1 to {MAX_EMBEDDED_PARTITIONS} partitions, not {count}");
    Err(TopicRefusal::new(ResponseError::InvalidPartitions, reason))
}
