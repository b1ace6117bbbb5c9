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

use super::{RequestContext, code};
use crate::testing::cluster::model::state::TopicRefusal;
use crate::testing::cluster::model::{ClusterState, Effect};

/// Describes every live broker and every topic.
pub(crate) fn describe_cluster(state: &ClusterState) -> MetadataResponse {
    describe(state, |_, _| true)
}

fn describe(state: &ClusterState, is_wanted: impl Fn(&str, uuid::Uuid) -> bool) -> MetadataResponse {
    let live = || state.brokers.iter().filter(|broker| broker.is_up);
    let replicas: Vec<_> = state.brokers.iter().map(|broker| BrokerId(broker.id)).collect();
    let in_sync: Vec<_> = live().map(|broker| BrokerId(broker.id)).collect();
    let brokers = live().map(|broker| {
        MetadataResponseBroker::default()
            .with_node_id(broker.id.into())
            .with_host(state.config.host.into())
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

pub(super) fn metadata(
    context: &RequestContext,
    state: &mut ClusterState,
    request: MetadataRequest,
) -> MetadataResponse {
    // Version 0 has no null, and asks for every topic by naming none.
    let wanted = request.topics.filter(|topics| context.version > 0 || !topics.is_empty());
    let mut response = if let Some(Effect::Stale(snapshot)) = &context.effect {
        MetadataResponse::clone(snapshot)
    } else {
        if let Some(partitions) = state.config.auto_create.filter(|_| request.allow_auto_topic_creation) {
            for name in wanted.iter().flatten().filter_map(|topic| topic.name.as_ref()) {
                // A topic that exists is described below, and one with a bad name is reported as unknown.
                let _ = state.create_topic(name, partitions);
            }
        }
        describe(state, |name, id| wanted.as_ref().is_none_or(|all| all.iter().any(|topic| refers_to(topic, name, id))))
    };
    if let Some(wanted) = wanted {
        response.topics = wanted.into_iter().map(|topic| select(&response.topics, topic)).collect();
    }
    match context.scripted_error() {
        Ok(()) => {}
        Err(error @ ResponseError::RebootstrapRequired) => response.error_code = error.code(),
        Err(error) => {
            for topic in &mut response.topics {
                topic.error_code = error.code();
                topic.partitions.clear();
            }
        }
    }
    response.with_throttle_time_ms(context.throttle_ms())
}

fn refers_to(wanted: &MetadataRequestTopic, name: &str, id: uuid::Uuid) -> bool {
    if wanted.topic_id.is_nil() {
        wanted.name.as_ref().is_some_and(|it| it.as_str() == name)
    } else {
        wanted.topic_id == id
    }
}

fn select(known: &[MetadataResponseTopic], wanted: MetadataRequestTopic) -> MetadataResponseTopic {
    let found = known.iter().find(|it| it.name.as_ref().is_some_and(|name| refers_to(&wanted, name, it.topic_id)));
    found.cloned().unwrap_or_else(|| {
        let by_name = wanted.topic_id.is_nil();
        let error = if by_name { ResponseError::UnknownTopicOrPartition } else { ResponseError::UnknownTopicId };
        MetadataResponseTopic::default()
            .with_error_code(error.code())
            .with_name(wanted.name)
            .with_topic_id(wanted.topic_id)
    })
}

pub(super) fn create_topics(
    context: &RequestContext,
    state: &mut ClusterState,
    request: CreateTopicsRequest,
) -> CreateTopicsResponse {
    let results = request.topics.into_iter().map(|topic| {
        let partitions = match topic.num_partitions {
            -1 if topic.assignments.is_empty() => state.config.auto_create.unwrap_or(1),
            -1 => topic.assignments.len() as i32,
            count => count,
        };
        let outcome = match context.scripted_error() {
            Err(code) => Err(TopicRefusal::new(code, "a scripted fault")),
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
    CreateTopicsResponse::default().with_topics(results.collect()).with_throttle_time_ms(context.throttle_ms())
}
