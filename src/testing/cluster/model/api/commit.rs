//! FindCoordinator, OffsetCommit and OffsetFetch.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::offset_commit_response::{OffsetCommitResponsePartition, OffsetCommitResponseTopic};
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions, OffsetFetchResponseTopic,
    OffsetFetchResponseTopics,
};
use kafka_protocol::messages::{
    FindCoordinatorRequest, FindCoordinatorResponse, GroupId, OffsetCommitRequest, OffsetCommitResponse,
    OffsetFetchRequest, OffsetFetchResponse, TopicName,
};
use kafka_protocol::protocol::StrBytes;

use super::{RequestContext, code};
use crate::testing::cluster::model::log::StoredOffset;
use crate::testing::cluster::model::{ClusterState, group};

pub(super) fn find_coordinator(
    context: &RequestContext,
    state: &ClusterState,
    request: FindCoordinatorRequest,
) -> FindCoordinatorResponse {
    let find = |key: StrBytes| {
        let outcome = context
            .scripted_error()
            .and_then(|()| state.coordinator(&key).ok_or(ResponseError::CoordinatorNotAvailable));
        let (id, host, port) =
            outcome.map_or((-1, "", -1), |broker| (broker.id, state.config.host, broker.port.into()));
        Coordinator::default()
            .with_error_code(code(&outcome))
            .with_key(key)
            .with_node_id(id.into())
            .with_host(host.into())
            .with_port(port)
    };
    let response = FindCoordinatorResponse::default().with_throttle_time_ms(context.throttle_ms());
    if context.version >= 4 {
        return response.with_coordinators(request.coordinator_keys.into_iter().map(find).collect());
    }
    let found = find(request.key);
    response.with_error_code(found.error_code).with_node_id(found.node_id).with_host(found.host).with_port(found.port)
}

pub(super) fn offset_commit(
    context: &RequestContext,
    state: &mut ClusterState,
    request: OffsetCommitRequest,
) -> OffsetCommitResponse {
    let allowed = group::check_commit(context, state, &request);
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.into_iter().map(|partition| {
            let commit = StoredOffset {
                offset: partition.committed_offset,
                epoch: partition.committed_leader_epoch,
                metadata: partition.committed_metadata.map(|text| text.to_string()),
            };
            let log = allowed.and_then(|()| state.log(&topic.name, partition.partition_index));
            let outcome = log.map(|log| log.commits.insert(request.group_id.to_string(), commit));
            OffsetCommitResponsePartition::default()
                .with_partition_index(partition.partition_index)
                .with_error_code(code(&outcome))
        });
        OffsetCommitResponseTopic::default().with_partitions(partitions.collect()).with_name(topic.name)
    });
    OffsetCommitResponse::default().with_topics(topics.collect()).with_throttle_time_ms(context.throttle_ms())
}

pub(super) fn offset_fetch(
    context: &RequestContext,
    state: &mut ClusterState,
    request: OffsetFetchRequest,
) -> OffsetFetchResponse {
    let response = OffsetFetchResponse::default().with_throttle_time_ms(context.throttle_ms());
    if context.version >= 8 {
        let groups = request.groups.into_iter().map(|group| {
            let wanted = group.topics.map(|all| all.into_iter().map(|it| (it.name, it.partition_indexes)).collect());
            commits_of(context, state, group.group_id, wanted, request.require_stable)
        });
        return response.with_groups(groups.collect());
    }
    let wanted = request.topics.map(|all| all.into_iter().map(|it| (it.name, it.partition_indexes)).collect());
    let group = commits_of(context, state, request.group_id, wanted, request.require_stable);
    let topics = group.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.into_iter().map(|partition| {
            OffsetFetchResponsePartition::default()
                .with_partition_index(partition.partition_index)
                .with_committed_offset(partition.committed_offset)
                .with_committed_leader_epoch(partition.committed_leader_epoch)
                .with_metadata(partition.metadata)
                .with_error_code(partition.error_code)
        });
        OffsetFetchResponseTopic::default().with_name(topic.name).with_partitions(partitions.collect())
    });
    response.with_error_code(group.error_code).with_topics(topics.collect())
}

/// Looks up a group's offsets. A `wanted` of `None` asks for every one that the group has.
fn commits_of(
    context: &RequestContext,
    state: &mut ClusterState,
    group: GroupId,
    wanted: Option<Vec<(TopicName, Vec<i32>)>>,
    require_stable: bool,
) -> OffsetFetchResponseGroup {
    let outcome = context.scripted_error().and(context.check_coordinator(state, &group));
    let is_about_partitions = matches!(
        outcome,
        Ok(())
            | Err(ResponseError::UnstableOffsetCommit
                | ResponseError::UnknownTopicOrPartition
                | ResponseError::TopicAuthorizationFailed)
    );
    // Version 1 has nowhere else to put an error.
    if !is_about_partitions && context.version > 1 {
        return OffsetFetchResponseGroup::default().with_group_id(group).with_error_code(code(&outcome));
    }
    let topics = wanted.unwrap_or_else(|| committed_partitions(state, &group)).into_iter().map(|(name, indexes)| {
        let partitions = indexes.into_iter().map(|index| {
            let is_pending = |key| state.transactions.has_pending_offset(&group, key);
            let is_unstable = require_stable && state.partition_key(&name, index).is_ok_and(is_pending);
            let outcome = outcome.and(if is_unstable { Err(ResponseError::UnstableOffsetCommit) } else { Ok(()) });
            let commit =
                outcome.and_then(|()| state.log(&name, index)).ok().and_then(|log| log.commits.get(group.as_str()));
            OffsetFetchResponsePartitions::default()
                .with_partition_index(index)
                .with_committed_offset(commit.map_or(-1, |commit| commit.offset))
                .with_committed_leader_epoch(commit.map_or(-1, |commit| commit.epoch))
                .with_metadata(Some(commit.and_then(|commit| commit.metadata.clone()).unwrap_or_default().into()))
                .with_error_code(code(&outcome))
        });
        OffsetFetchResponseTopics::default().with_partitions(partitions.collect()).with_name(name)
    });
    OffsetFetchResponseGroup::default().with_topics(topics.collect()).with_group_id(group)
}

fn committed_partitions(state: &ClusterState, group: &str) -> Vec<(TopicName, Vec<i32>)> {
    let topics = state.topics.iter().map(|(name, topic)| {
        let committed = topic.logs.iter().zip(0..).filter(|(log, _)| log.commits.contains_key(group));
        (TopicName(name.clone().into()), committed.map(|(_, index)| index).collect::<Vec<_>>())
    });
    topics.filter(|(_, indexes)| !indexes.is_empty()).collect()
}
