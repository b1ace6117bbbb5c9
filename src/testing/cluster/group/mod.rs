//! Group membership: a small coordinator for each protocol. Sessions expire when a request next looks at the group.

mod classic;
mod consumer;

use std::collections::HashMap;
use std::time::Instant;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::OffsetCommitRequest;

pub(super) use classic::{heartbeat, join_group, leave_group, sync_group};
pub(super) use consumer::consumer_group_heartbeat;

use super::api::Call;
use super::state::State;

pub(super) type Groups = HashMap<String, Group>;

/// At most one of the two has members: unlike Kafka, this coordinator does not mix the protocols in a group.
#[derive(Default)]
pub(super) struct Group {
    classic: classic::Classic,
    consumer: consumer::Consumers,
}

/// The group as it stands now, if this broker coordinates it.
fn open<'a>(call: &Call<'_>, state: &'a mut State, id: &str) -> Result<&'a mut Group, ResponseError> {
    call.scripted().and(call.check_coordinator(state, id))?;
    if id.is_empty() {
        return Err(ResponseError::InvalidGroupId);
    }
    let group = state.groups.entry(id.to_owned()).or_default();
    let now = Instant::now();
    group.classic.expire(now);
    group.consumer.expire(now);
    Ok(group)
}

/// Whether the sender may commit for its group. One that is no member may only while the group is empty.
pub(super) fn check_commit(
    call: &Call<'_>,
    state: &mut State,
    request: &OffsetCommitRequest,
) -> Result<(), ResponseError> {
    let group = open(call, state, &request.group_id)?;
    let generation = request.generation_id_or_member_epoch;
    match (group.classic.is_empty(), group.consumer.is_empty()) {
        (true, true) if generation < 0 => Ok(()),
        (_, true) => group.classic.check_commit(&request.member_id, request.group_instance_id.as_ref(), generation),
        (_, false) => group.consumer.check_commit(&request.member_id, generation),
    }
}
