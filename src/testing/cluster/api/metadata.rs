//! Metadata and CreateTopics.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_topics_response::CreatableTopicResult;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{
    BrokerId, CreateTopicsRequest, CreateTopicsResponse, MetadataRequest, MetadataResponse, TopicName,
};

use super::{Call, code};
use crate::testing::cluster::fault::Effect;
use crate::testing::cluster::state::{HOST, Refusal, State};

/// Every live broker and every topic.
pub(in crate::testing::cluster) fn snapshot(state: &State) -> MetadataResponse {
    describe(state, |_, _| true)
}

fn describe(state: &State, is_wanted: impl Fn(&str, uuid::Uuid) -> bool) -> MetadataResponse {
    let live = || state.brokers.iter().filter(|broker| broker.is_up);
    let replicas: Vec<_> = state.brokers.iter().map(|broker| BrokerId(broker.id)).collect();
    let in_sync: Vec<_> = live().map(|broker| BrokerId(broker.id)).collect();
    let brokers = live().map(|broker| {
        MetadataResponseBroker::default()
            .with_node_id(broker.id.into())
            .with_host(HOST.into())
            .with_port(broker.port.into())
    });
    let topics = state.topics.iter().filter(|(name, topic)| is_wanted(name, topic.id)).map(|(name, topic)| {
        let partitions = topic.logs.iter().zip(0..).map(|(log, index)| {
            MetadataResponsePartition::default()
                .with_error_code(code(&log.leader.ok_or(ResponseError::LeaderNotAvailable)))
                .with_partition_index(index)
                .with_leader_id(log.leader.unwrap_or(-1).into())
                .with_leader_epoch(log.epoch())
                .with_replica_nodes(replicas.clone())
                .with_isr_nodes(in_sync.clone())
        });
        MetadataResponseTopic::default()
            .with_name(Some(TopicName(name.clone().into())))
            .with_topic_id(topic.id)
            .with_partitions(partitions.collect())
    });
    MetadataResponse::default()
        .with_brokers(brokers.collect())
        .with_cluster_id(Some("pinlane-embedded".into()))
        .with_controller_id(in_sync.first().copied().unwrap_or(BrokerId(-1)))
        .with_topics(topics.collect())
}

pub(super) fn metadata(call: &Call<'_>, request: MetadataRequest) -> MetadataResponse {
    // Version 0 has no null, and asks for every topic by naming none.
    let wanted = request.topics.filter(|topics| call.version > 0 || !topics.is_empty());
    let mut response = if let Some(Effect::Stale(snapshot)) = call.effect {
        MetadataResponse::clone(snapshot)
    } else {
        let mut state = call.state();
        if let Some(partitions) = state.auto_create.filter(|_| request.allow_auto_topic_creation) {
            for name in wanted.iter().flatten().filter_map(|topic| topic.name.as_ref()) {
                // One that exists is described below, and one with a bad name is reported as unknown.
                let _ = state.create_topic(name, partitions);
            }
        }
        describe(&state, |name, id| wanted.as_ref().is_none_or(|all| all.iter().any(|topic| means(topic, name, id))))
    };
    if let Some(wanted) = wanted {
        response.topics = wanted.into_iter().map(|topic| select(&response.topics, topic)).collect();
    }
    match call.scripted() {
        Ok(()) => {}
        Err(error @ ResponseError::RebootstrapRequired) => response.error_code = error.code(),
        Err(error) => response.topics.iter_mut().for_each(|topic| {
            topic.error_code = error.code();
            topic.partitions.clear();
        }),
    }
    response.with_throttle_time_ms(call.throttle_ms())
}

fn means(wanted: &MetadataRequestTopic, name: &str, id: uuid::Uuid) -> bool {
    if wanted.topic_id.is_nil() {
        wanted.name.as_ref().is_some_and(|it| it.as_str() == name)
    } else {
        wanted.topic_id == id
    }
}

fn select(known: &[MetadataResponseTopic], wanted: MetadataRequestTopic) -> MetadataResponseTopic {
    let found = known.iter().find(|it| it.name.as_ref().is_some_and(|name| means(&wanted, name, it.topic_id)));
    found.cloned().unwrap_or_else(|| {
        let by_name = wanted.topic_id.is_nil();
        let error = if by_name { ResponseError::UnknownTopicOrPartition } else { ResponseError::UnknownTopicId };
        MetadataResponseTopic::default()
            .with_error_code(error.code())
            .with_name(wanted.name)
            .with_topic_id(wanted.topic_id)
    })
}

pub(super) fn create_topics(call: &Call<'_>, request: CreateTopicsRequest) -> CreateTopicsResponse {
    let mut state = call.state();
    let results = request.topics.into_iter().map(|topic| {
        let partitions = match topic.num_partitions {
            -1 if topic.assignments.is_empty() => state.auto_create.unwrap_or(1),
            -1 => topic.assignments.len() as i32,
            count => count,
        };
        let outcome = match call.scripted() {
            Err(code) => Err(Refusal { code, reason: "a scripted fault".into() }),
            Ok(()) if request.validate_only => state.check_new_topic(&topic.name, partitions),
            Ok(()) => state.create_topic(&topic.name, partitions),
        };
        let id = state.topics.get(topic.name.as_str()).map(|topic| topic.id).unwrap_or_default();
        let result = CreatableTopicResult::default().with_name(topic.name);
        match outcome {
            Ok(()) => result
                .with_error_message(None)
                .with_topic_id(id)
                .with_num_partitions(partitions)
                .with_replication_factor(state.brokers.len() as i16),
            Err(refusal) => result.with_error_code(refusal.code.code()).with_error_message(Some(refusal.reason.into())),
        }
    });
    CreateTopicsResponse::default().with_topics(results.collect()).with_throttle_time_ms(call.throttle_ms())
}
