//! How the brokers answer each request.

mod commit;
mod fetch;
mod lookup;
mod metadata;
mod produce;
mod session;
mod transaction;
mod versions;

use std::time::Instant;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::SyncGroupRequest;

pub(super) use self::fetch::FetchResult;
use self::fetch::ParkedFetch;
pub(crate) use self::metadata::describe_cluster;
pub(super) use self::session::SessionCache;
pub(super) use self::versions::VersionOffer;
use super::group::{self, ParkedJoin};
use super::message::{RequestBody, ResponseBody};
use super::script::Effect;
use super::state::ClusterState;

/// The circumstances of one request.
pub(super) struct RequestContext {
    /// The present time, which moves on while the request is parked.
    pub now: Instant,
    pub broker: i32,
    pub version: i16,
    pub correlation_id: i32,
    pub effect: Option<Effect>,
}

impl RequestContext {
    /// Fails with the error that a fault wants in place of the work.
    pub(super) fn scripted_error(&self) -> Result<(), ResponseError> {
        if let Some(Effect::Error(code)) = self.effect { Err(code) } else { Ok(()) }
    }

    pub(super) fn throttle_ms(&self) -> i32 {
        if let Some(Effect::Throttle(time)) = self.effect { time.as_millis().try_into().unwrap_or(i32::MAX) } else { 0 }
    }

    pub(super) fn check_coordinator(&self, state: &ClusterState, key: &str) -> Result<(), ResponseError> {
        let is_here = state.coordinator(key).is_some_and(|broker| broker.id == self.broker);
        if is_here { Ok(()) } else { Err(ResponseError::NotCoordinator) }
    }
}

/// Turns an outcome into an error code.
pub(super) fn code<T>(outcome: &Result<T, ResponseError>) -> i16 {
    outcome.as_ref().err().map_or(0, ResponseError::code)
}

/// What became of a request when it arrived.
pub(super) enum Handled {
    Answered(ResponseBody),
    Parked(ParkedRequest),
    WantsNoReply,
}

/// A request whose answer may have to wait.
pub(super) enum ParkedRequest {
    Fetch(ParkedFetch),
    Join(ParkedJoin),
    Sync(SyncGroupRequest),
}

/// Whether a parked request has its answer.
pub(super) enum Readiness<T> {
    Ready(T),
    /// Unless the cluster changes, there is no answer before this time.
    Pending(Option<Instant>),
}

impl<T> Readiness<T> {
    pub(super) fn map<U>(self, convert: impl FnOnce(T) -> U) -> Readiness<U> {
        match self {
            Self::Ready(answer) => Readiness::Ready(convert(answer)),
            Self::Pending(deadline) => Readiness::Pending(deadline),
        }
    }
}

impl ParkedRequest {
    pub(super) fn poll(&mut self, context: &RequestContext, state: &mut ClusterState) -> Readiness<ResponseBody> {
        match self {
            Self::Fetch(fetch) => fetch.poll(context, state).map(ResponseBody::Fetch),
            Self::Join(join) => join.poll(context, state).map(ResponseBody::JoinGroup),
            Self::Sync(request) => group::poll_sync_group(context, state, request).map(ResponseBody::SyncGroup),
        }
    }
}

/// Carries a request out, or begins to.
pub(super) fn handle(
    context: &RequestContext,
    state: &mut ClusterState,
    offer: &VersionOffer,
    request: RequestBody,
) -> Handled {
    use {RequestBody as In, ResponseBody as Out};

    let wants_reply = !matches!(&request, In::Produce(request) if request.acks == 0);
    let response = match request {
        _ if matches!(context.effect, Some(Effect::Empty)) => request.empty_response(),
        In::Fetch(request) => return fetch::fetch(context, state, &request),
        In::JoinGroup(request) => return group::join_group(context, state, request),
        In::SyncGroup(request) => return Handled::Parked(ParkedRequest::Sync(request)),
        In::ApiVersions(request) => Out::ApiVersions(offer.answer(context, &request)),
        In::Metadata(request) => Out::Metadata(metadata::metadata(context, state, request)),
        In::CreateTopics(request) => Out::CreateTopics(metadata::create_topics(context, state, request)),
        In::Produce(request) => Out::Produce(produce::produce(context, state, request)),
        In::InitProducerId(request) => Out::InitProducerId(transaction::init_producer_id(context, state, &request)),
        In::AddPartitionsToTxn(request) => {
            Out::AddPartitionsToTxn(transaction::add_partitions_to_txn(context, state, &request))
        }
        In::AddOffsetsToTxn(request) => Out::AddOffsetsToTxn(transaction::add_offsets_to_txn(context, state, &request)),
        In::TxnOffsetCommit(request) => Out::TxnOffsetCommit(transaction::txn_offset_commit(context, state, &request)),
        In::EndTxn(request) => Out::EndTxn(transaction::end_txn(context, state, &request)),
        In::ListOffsets(request) => Out::ListOffsets(lookup::list_offsets(context, state, request)),
        In::OffsetForLeaderEpoch(request) => {
            Out::OffsetForLeaderEpoch(lookup::offset_for_leader_epoch(context, state, request))
        }
        In::FindCoordinator(request) => Out::FindCoordinator(commit::find_coordinator(context, state, request)),
        In::OffsetCommit(request) => Out::OffsetCommit(commit::offset_commit(context, state, request)),
        In::OffsetFetch(request) => Out::OffsetFetch(commit::offset_fetch(context, state, request)),
        In::ListGroups(request) => Out::ListGroups(group::list_groups(context, state, &request)),
        In::DescribeGroups(request) => Out::DescribeGroups(group::describe_groups(context, state, request)),
        In::ConsumerGroupDescribe(request) => {
            Out::ConsumerGroupDescribe(group::consumer_group_describe(context, state, request))
        }
        In::Heartbeat(request) => Out::Heartbeat(group::heartbeat(context, state, &request)),
        In::LeaveGroup(request) => Out::LeaveGroup(group::leave_group(context, state, request)),
        In::ConsumerGroupHeartbeat(request) => {
            Out::ConsumerGroupHeartbeat(group::consumer_group_heartbeat(context, state, &request))
        }
    };
    if wants_reply { Handled::Answered(response) } else { Handled::WantsNoReply }
}
