//! Questions to a cluster, for the commands that ask a few and end. Each call blocks, and tries again after a leader or a
//! coordinator has moved.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::thread;
use std::time::Instant;

use super::commits;
use crate::config::{NetSettings, PartitionSpec, Settings, Source, read_partitions_file};
use crate::error::{Error, ErrorKind};
use crate::ids::{Address, BrokerId, TopicName};
use crate::limits::CHECK_COORDINATOR_WAIT;
use crate::net::{BlockingConnection, Connector, NetError};
use crate::wire::{
    Api, ApiRequest, Code, FindCoordinatorRequest, ListOffsetsPartition, ListOffsetsRequest, ListOffsetsTopic,
    MetadataRequest, MetadataResponse, MetadataResponseTopic, OffsetFetchRequest, Remedy, refusal, remedy,
};

/// A topic and a partition's number.
pub(super) type PartitionKey = (TopicName, i32);
pub(super) type Offsets = BTreeMap<PartitionKey, i64>;

/// Why one attempt failed.
pub(super) enum AttemptError {
    Passing(Error),
    Lasting(Error),
}

impl From<NetError> for AttemptError {
    fn from(error: NetError) -> Self {
        if error.is_fatal() { Self::Lasting(error.into()) } else { Self::Passing(error.into()) }
    }
}

/// Fails if the code is an error, which is then said to be about `subject`.
pub(super) fn accept(subject: impl std::fmt::Display, api: Api, code: Code) -> Result<(), AttemptError> {
    if !code.is_error() {
        return Ok(());
    }
    let refusal = refusal(api, code);
    let error = Error::new(refusal.kind(), subject.to_string()).caused_by(refusal);
    let is_missing = api == Api::Metadata && code == Code::UNKNOWN_TOPIC_OR_PARTITION;
    Err(if is_missing || remedy(api, code) == Remedy::Stop {
        AttemptError::Lasting(error)
    } else {
        AttemptError::Passing(error)
    })
}

pub(super) struct ClusterClient {
    settings: NetSettings,
    connector: Connector,
    connections: HashMap<Address, BlockingConnection>,
}

impl ClusterClient {
    pub(super) fn new(settings: &NetSettings) -> Result<Self, Error> {
        Ok(Self { settings: settings.clone(), connector: Connector::new(settings)?, connections: HashMap::new() })
    }

    /// Repeats the attempt until it succeeds, fails for good, or has had its time.
    pub(super) fn retrying<T>(
        &mut self,
        mut attempt: impl FnMut(&mut Self) -> Result<T, AttemptError>,
    ) -> Result<T, Error> {
        let give_up = Instant::now() + CHECK_COORDINATOR_WAIT.min(self.settings.request_timeout);
        let mut failures = 0;
        loop {
            match attempt(self) {
                Ok(found) => return Ok(found),
                Err(AttemptError::Passing(_)) if Instant::now() < give_up => failures += 1,
                Err(AttemptError::Passing(error) | AttemptError::Lasting(error)) => return Err(error),
            }
            thread::sleep(self.settings.retry_backoff.after(failures).min(CHECK_COORDINATOR_WAIT));
        }
    }

    pub(super) fn call<R: ApiRequest>(&mut self, address: &Address, request: &R) -> Result<R::Response, NetError> {
        let open = self.connections.remove(address);
        let mut connection = open.map_or_else(|| BlockingConnection::connect(&self.connector, address), Ok)?;
        let reply = connection.call(request)?;
        self.connections.insert(address.clone(), connection);
        Ok(reply)
    }

    /// Asks the bootstrap addresses in turn, beginning with one that has answered before.
    fn call_any<R: ApiRequest>(&mut self, request: &R) -> Result<R::Response, NetError> {
        let mut addresses = self.settings.bootstrap.clone();
        addresses.sort_by_key(|address| !self.connections.contains_key(address));
        let (last, others) = addresses.split_last().expect("bootstrap.servers is never empty");
        for address in others {
            match self.call(address, request) {
                Err(error) if !error.is_fatal() => {}
                outcome => return outcome,
            }
        }
        self.call(last, request)
    }

    /// Describes these topics, or all of them. The topics and their partitions are sorted.
    pub(super) fn metadata(&mut self, topics: Option<Vec<TopicName>>) -> Result<MetadataResponse, AttemptError> {
        let mut reply = self.call_any(&MetadataRequest { topics, ..Default::default() })?;
        reply.topics.sort_by(|a, b| a.name.cmp(&b.name));
        for topic in &mut reply.topics {
            accept(format_args!("topic {:?}", topic.name), Api::Metadata, topic.error_code)?;
            topic.partitions.sort_by_key(|partition| partition.partition_index);
        }
        Ok(reply)
    }

    /// Describes the topics that the settings name, with only the partitions that they name. If they name none, it
    /// describes every topic but Kafka's internal ones.
    pub(super) fn selected_topics(&mut self, settings: &Settings) -> Result<Vec<MetadataResponseTopic>, Error> {
        let listed = listed_partitions(settings)?;
        let mut names: BTreeSet<TopicName> = listed.iter().map(|spec| spec.topic.clone()).collect();
        let all = |client: &mut Self| client.retrying(|client| client.metadata(None));
        if let Source::Subscription(subscription) = &settings.run.source {
            names.extend(subscription.topics.iter().cloned());
            if subscription.pattern.is_some() {
                let matching = all(self)?.topics.into_iter().filter(|it| subscription.covers(&it.name, it.is_internal));
                names.extend(matching.map(|topic| topic.name));
            }
        } else if !settings.run.source_given {
            return Ok(all(self)?.topics.into_iter().filter(|topic| !topic.is_internal).collect());
        }
        let mut topics = self.retrying(|client| client.metadata(Some(names.iter().cloned().collect())))?.topics;
        for topic in &mut topics {
            let count = topic.partitions.len();
            let named = listed.iter().filter(|spec| spec.topic == topic.name).filter_map(|spec| spec.indexes.as_ref());
            if let Some(last) = named.map(|range| *range.end()).find(|&last| last as usize >= count) {
                let why = format!("topic {:?} has {count} partitions, so there is no partition {last}", topic.name);
                return Err(Error::new(ErrorKind::UnknownTopic, why));
            }
            let selected: BTreeSet<i32> =
                commits::selected(topic, &listed).into_iter().map(|(index, _)| index).collect();
            topic.partitions.retain(|partition| selected.contains(&partition.partition_index));
        }
        Ok(topics)
    }

    /// Asks each partition's leader for the offset at `timestamp`, which may also be `EARLIEST` or `LATEST`. The offset
    /// is -1 where no record is that late.
    pub(super) fn offsets(
        &mut self,
        partitions: &[PartitionKey],
        timestamp: i64,
        read_committed: bool,
    ) -> Result<Offsets, Error> {
        let wanted: BTreeSet<&PartitionKey> = partitions.iter().collect();
        let names: BTreeSet<TopicName> = partitions.iter().map(|(topic, _)| topic.clone()).collect();
        self.retrying(|client| {
            let cluster = client.metadata(Some(names.iter().cloned().collect()))?;
            let mut offsets = Offsets::new();
            for broker in &cluster.brokers {
                let topics = led_by(broker.node_id, &cluster.topics, &wanted, timestamp);
                if topics.is_empty() {
                    continue;
                }
                let request = ListOffsetsRequest { read_committed, topics, ..Default::default() };
                for topic in client.call(&broker.address, &request)?.topics {
                    for partition in topic.partitions {
                        let index = partition.partition_index;
                        accept(format_args!("{}-{index}", topic.name), Api::ListOffsets, partition.error_code)?;
                        offsets.insert((topic.name.clone(), index), partition.offset);
                    }
                }
            }
            match partitions.iter().find(|key| !offsets.contains_key(key)) {
                Some((topic, index)) => Err(AttemptError::Passing(Error::new(
                    ErrorKind::Unreachable,
                    format!("{topic}-{index} has no leader"),
                ))),
                None => Ok(offsets),
            }
        })
    }

    pub(super) fn coordinator(&mut self, group: &str) -> Result<Address, AttemptError> {
        let found = self.call_any(&FindCoordinatorRequest { key: group.into(), ..Default::default() })?;
        accept(format_args!("group {group:?}"), Api::FindCoordinator, found.error_code)?;
        Ok(found.address)
    }

    pub(super) fn commits(&mut self, group: &str) -> Result<Offsets, Error> {
        self.retrying(|client| {
            let coordinator = client.coordinator(group)?;
            let reply =
                client.call(&coordinator, &OffsetFetchRequest { group_id: group.into(), ..Default::default() })?;
            let commits = commits::from_reply(reply);
            accept(
                format_args!("group {group:?}"),
                Api::OffsetFetch,
                commits.as_ref().err().copied().unwrap_or(Code::NONE),
            )?;
            Ok(commits.unwrap_or_default())
        })
    }
}

/// Returns the entries of `run.partitions` or of its file.
pub(super) fn listed_partitions(settings: &Settings) -> Result<Vec<PartitionSpec>, Error> {
    match &settings.run.source {
        Source::Subscription(_) => Ok(Vec::new()),
        Source::Partitions(partitions) => Ok(partitions.clone()),
        Source::File(path) => read_partitions_file(path),
    }
}

pub(super) fn keys(topics: &[MetadataResponseTopic]) -> Vec<PartitionKey> {
    topics.iter().flat_map(|topic| topic.partitions.iter().map(|it| (topic.name.clone(), it.partition_index))).collect()
}

/// Lists only the partitions that have a leader, so that a table can show the others without offsets.
pub(super) fn keys_with_leaders(topics: &[MetadataResponseTopic]) -> Vec<PartitionKey> {
    let mut keys = Vec::new();
    for topic in topics {
        let led = topic.partitions.iter().filter(|partition| partition.leader_id.0 >= 0);
        keys.extend(led.map(|partition| (topic.name.clone(), partition.partition_index)));
    }
    keys
}

fn led_by(
    broker: BrokerId,
    topics: &[MetadataResponseTopic],
    wanted: &BTreeSet<&PartitionKey>,
    timestamp: i64,
) -> Vec<ListOffsetsTopic> {
    let of_topic = |topic: &MetadataResponseTopic| {
        let indexes = topic.partitions.iter().filter(|it| it.leader_id == broker).map(|it| it.partition_index);
        let indexes = indexes.filter(|&index| wanted.contains(&(topic.name.clone(), index)));
        let partitions =
            indexes.map(|partition_index| ListOffsetsPartition { partition_index, timestamp, ..Default::default() });
        ListOffsetsTopic { name: topic.name.clone(), partitions: partitions.collect() }
    };
    topics.iter().map(of_topic).filter(|topic| !topic.partitions.is_empty()).collect()
}
