//! Group membership: a small coordinator for each protocol. Sessions expire when a request next looks at the group.

mod classic;
mod consumer;
mod describe;
mod requests;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{OffsetCommitRequest, TxnOffsetCommitRequest};

use self::classic::ClassicGroup;
use self::consumer::ConsumerGroup;
pub(super) use self::describe::{consumer_group_describe, describe_groups, list_groups};
pub(super) use self::requests::{
    ParkedJoin, consumer_group_heartbeat, heartbeat, join_group, leave_group, poll_sync_group,
};
use super::api::RequestContext;
use super::state::ClusterState;

/// At most one of the two has members: unlike Kafka, this coordinator does not mix the protocols in a group.
#[derive(Default)]
pub(super) struct CoordinatedGroup {
    classic: ClassicGroup,
    consumer: ConsumerGroup,
}

/// Finds the group as it stands now, if this broker coordinates it.
fn find_group<'a>(
    context: &RequestContext,
    state: &'a mut ClusterState,
    id: &str,
) -> Result<&'a mut CoordinatedGroup, ResponseError> {
    context.scripted_error()?;
    context.check_coordinator(state, id)?;
    if id.is_empty() {
        return Err(ResponseError::InvalidGroupId);
    }
    let group = state.groups.entry(id.to_owned()).or_default();
    group.classic.expire(context.now);
    group.consumer.expire(context.now);
    Ok(group)
}

/// Checks that the sender may commit for its group. A client that is no member may only while the group is empty.
pub(super) fn check_commit(
    context: &RequestContext,
    state: &mut ClusterState,
    request: &OffsetCommitRequest,
) -> Result<(), ResponseError> {
    let group = find_group(context, state, &request.group_id)?;
    let generation = request.generation_id_or_member_epoch;
    if !group.consumer.is_empty() {
        return group.consumer.check_commit(&request.member_id, generation);
    }
    if group.classic.is_empty() && generation < 0 {
        return Ok(());
    }
    group.classic.check_commit(context.now, &request.member_id, request.group_instance_id.as_ref(), generation)
}

/// Checks that the member named in a transaction is current (KIP-447). A request that names none is not checked.
pub(super) fn check_transactional_commit(
    context: &RequestContext,
    state: &mut ClusterState,
    request: &TxnOffsetCommitRequest,
) -> Result<(), ResponseError> {
    let group = find_group(context, state, &request.group_id)?;
    let instance_id = request.group_instance_id.as_ref();
    if request.generation_id < 0 && request.member_id.is_empty() && instance_id.is_none() {
        return Ok(());
    }
    if group.consumer.is_empty() {
        return group.classic.check_generation(&request.member_id, instance_id, request.generation_id).map(drop);
    }
    match group.consumer.check_commit(&request.member_id, request.generation_id) {
        Err(ResponseError::StaleMemberEpoch) => Err(ResponseError::IllegalGeneration),
        outcome => outcome,
    }
}
