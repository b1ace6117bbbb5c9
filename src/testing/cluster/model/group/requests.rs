//! Takes each membership request to its group, and turns the outcome into a response.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::leave_group_response::MemberResponse;
use kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse, HeartbeatRequest, HeartbeatResponse,
    JoinGroupRequest, JoinGroupResponse, LeaveGroupRequest, LeaveGroupResponse, SyncGroupRequest, SyncGroupResponse,
};
use kafka_protocol::protocol::StrBytes;

use super::classic::ClassicGroup;
use super::consumer::AssignmentInputs;
use super::find_group;
use crate::testing::cluster::model::ClusterState;
use crate::testing::cluster::model::api::{Handled, ParkedRequest, Readiness, RequestContext, code};
use crate::testing::cluster::model::message::ResponseBody;

/// A JoinGroup that has been admitted, and waits for a generation to begin.
pub(in crate::testing::cluster::model) struct ParkedJoin {
    request: JoinGroupRequest,
    member_id: StrBytes,
    generation: i32,
}

impl ParkedJoin {
    pub(crate) fn poll(&self, context: &RequestContext, state: &mut ClusterState) -> Readiness<JoinGroupResponse> {
        let instance_id = self.request.group_instance_id.as_ref();
        let readiness = poll_classic(context, state, &self.request.group_id, |group| {
            group.join_outcome(&self.member_id, instance_id, self.generation)
        });
        readiness.map(|outcome| join_response(context, &self.request, &self.member_id, outcome))
    }
}

/// Asks a classic group for an answer that it may not have yet.
fn poll_classic<T>(
    context: &RequestContext,
    state: &mut ClusterState,
    group_id: &str,
    ask: impl FnOnce(&mut ClassicGroup) -> Result<Option<T>, ResponseError>,
) -> Readiness<Result<T, ResponseError>> {
    let group = match find_group(context, state, group_id) {
        Ok(group) => &mut group.classic,
        Err(error) => return Readiness::Ready(Err(error)),
    };
    match ask(group).transpose() {
        Some(outcome) => Readiness::Ready(outcome),
        None => Readiness::Pending(group.next_expiry()),
    }
}

pub(in crate::testing::cluster::model) fn join_group(
    context: &RequestContext,
    state: &mut ClusterState,
    request: JoinGroupRequest,
) -> Handled {
    let member_id = state.member_id_for(&request.member_id);
    let admitted = find_group(context, state, &request.group_id).and_then(|group| {
        if !group.consumer.is_empty() {
            return Err(ResponseError::InconsistentGroupProtocol);
        }
        group.classic.admit(context.now, &request, &member_id, context.version)
    });
    match admitted {
        Ok(generation) => Handled::Parked(ParkedRequest::Join(ParkedJoin { request, member_id, generation })),
        Err(error) => {
            Handled::Answered(ResponseBody::JoinGroup(join_response(context, &request, &member_id, Err(error))))
        }
    }
}

fn join_response(
    context: &RequestContext,
    request: &JoinGroupRequest,
    member_id: &StrBytes,
    outcome: Result<JoinGroupResponse, ResponseError>,
) -> JoinGroupResponse {
    let is_id_granted = matches!(outcome, Ok(_) | Err(ResponseError::MemberIdRequired));
    let member_id = if is_id_granted { member_id } else { &request.member_id };
    let error = code(&outcome);
    outcome
        .unwrap_or_default()
        .with_error_code(error)
        .with_member_id(member_id.clone())
        .with_throttle_time_ms(context.throttle_ms())
}

pub(in crate::testing::cluster::model) fn poll_sync_group(
    context: &RequestContext,
    state: &mut ClusterState,
    request: &SyncGroupRequest,
) -> Readiness<SyncGroupResponse> {
    poll_classic(context, state, &request.group_id, |group| group.sync(context.now, request)).map(|outcome| {
        let error = code(&outcome);
        outcome.unwrap_or_default().with_error_code(error).with_throttle_time_ms(context.throttle_ms())
    })
}

pub(in crate::testing::cluster::model) fn heartbeat(
    context: &RequestContext,
    state: &mut ClusterState,
    request: &HeartbeatRequest,
) -> HeartbeatResponse {
    let group = find_group(context, state, &request.group_id);
    let outcome = group.and_then(|group| group.classic.heartbeat(context.now, request));
    HeartbeatResponse::default().with_error_code(code(&outcome)).with_throttle_time_ms(context.throttle_ms())
}

pub(in crate::testing::cluster::model) fn leave_group(
    context: &RequestContext,
    state: &mut ClusterState,
    request: LeaveGroupRequest,
) -> LeaveGroupResponse {
    let mut response = LeaveGroupResponse::default().with_throttle_time_ms(context.throttle_ms());
    let group = match find_group(context, state, &request.group_id) {
        Ok(group) => &mut group.classic,
        Err(error) => return response.with_error_code(error.code()),
    };
    if context.version < 3 {
        return response.with_error_code(code(&group.leave(context.now, &request.member_id)));
    }
    for member in request.members {
        let outcome = group.leave(context.now, &member.member_id);
        response.members.push(
            MemberResponse::default()
                .with_error_code(code(&outcome))
                .with_member_id(member.member_id)
                .with_group_instance_id(member.group_instance_id),
        );
    }
    response
}

pub(in crate::testing::cluster::model) fn consumer_group_heartbeat(
    context: &RequestContext,
    state: &mut ClusterState,
    request: &ConsumerGroupHeartbeatRequest,
) -> ConsumerGroupHeartbeatResponse {
    let inputs = AssignmentInputs::new(state);
    let session_ends = context.now + state.config.consumer_session;
    let interval_ms = state.config.consumer_heartbeat.as_millis() as i32;
    let member_id = state.member_id_for(&request.member_id);
    let outcome = find_group(context, state, &request.group_id).and_then(|group| {
        if !group.classic.is_empty() {
            return Err(ResponseError::GroupIdNotFound);
        }
        group.consumer.heartbeat(&member_id, request, session_ends, &inputs)
    });
    let response = match outcome {
        Ok(response) if response.member_epoch < 0 => response,
        Ok(response) => response.with_heartbeat_interval_ms(interval_ms),
        Err(error) => ConsumerGroupHeartbeatResponse::default().with_error_code(error.code()),
    };
    response.with_throttle_time_ms(context.throttle_ms())
}
