//! The requests that the embedded brokers answer. A new one needs its name in `Api` and a line in `answer`.

mod commit;
mod fetch;
mod lookup;
mod metadata;
mod produce;
mod session;

use std::ops::RangeInclusive;
use std::sync::MutexGuard;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::{ApiVersionsRequest, ApiVersionsResponse, ProduceRequest};
use kafka_protocol::protocol::{Decodable, Encodable};

use super::fault::{Api, Effect};
use super::server::Connection;
use super::state::State;
use super::{group, guard};
use crate::error::BoxError;
pub(super) use metadata::snapshot;
pub(super) use session::Sessions;

/// One request's circumstances.
pub(super) struct Call<'a> {
    pub connection: &'a Connection<'a>,
    pub version: i16,
    pub effect: Option<&'a Effect>,
}

impl Call<'_> {
    pub(super) fn broker(&self) -> i32 {
        self.connection.broker
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.connection.shared.lock()
    }

    /// The error that a fault wants in place of the work.
    pub(super) fn scripted(&self) -> Result<(), ResponseError> {
        if let Some(Effect::Error(code)) = self.effect { Err(*code) } else { Ok(()) }
    }

    pub(super) fn throttle_ms(&self) -> i32 {
        if let Some(Effect::Throttle(time)) = self.effect { time.as_millis().try_into().unwrap_or(i32::MAX) } else { 0 }
    }

    pub(super) fn check_coordinator(&self, state: &State, group: &str) -> Result<(), ResponseError> {
        let is_here = state.coordinator(group).is_some_and(|broker| broker.id == self.broker());
        if is_here { Ok(()) } else { Err(ResponseError::NotCoordinator) }
    }
}

/// An outcome as an error code.
pub(super) fn code<T>(outcome: &Result<T, ResponseError>) -> i16 {
    outcome.as_ref().err().map_or(0, ResponseError::code)
}

pub(super) fn versions(api: Api) -> RangeInclusive<i16> {
    let known = api.key().valid_versions();
    match api {
        // kafka-protocol knows only the replies of these three in their last version.
        Api::OffsetCommit | Api::OffsetFetch => known.min..=9,
        Api::InitProducerId => known.min..=5,
        _ => known.min..=known.max,
    }
}

/// Carries a request out and appends the reply's body. False if the client wants no reply.
pub(super) fn answer(api: Api, call: &Call<'_>, mut body: Bytes, out: &mut Vec<u8>) -> Result<bool, BoxError> {
    match api {
        Api::ApiVersions if !call.connection.versions(api).contains(&call.version) => {
            offer(call).with_error_code(ResponseError::UnsupportedVersion.code()).encode(out, 0)?;
        }
        Api::ApiVersions => serve(call, body, out, |call, _: ApiVersionsRequest| offer(call))?,
        Api::Metadata => serve(call, body, out, metadata::metadata)?,
        Api::CreateTopics => serve(call, body, out, metadata::create_topics)?,
        Api::Produce => {
            let request: ProduceRequest = guard::decode(&mut body, call.version)?;
            let wants_reply = request.acks != 0;
            reply(call, request, out, produce::produce)?;
            return Ok(wants_reply);
        }
        Api::InitProducerId => serve(call, body, out, produce::init_producer_id)?,
        Api::Fetch => serve(call, body, out, fetch::fetch)?,
        Api::ListOffsets => serve(call, body, out, lookup::list_offsets)?,
        Api::OffsetForLeaderEpoch => serve(call, body, out, lookup::offset_for_leader_epoch)?,
        Api::FindCoordinator => serve(call, body, out, commit::find_coordinator)?,
        Api::OffsetCommit => serve(call, body, out, commit::offset_commit)?,
        Api::OffsetFetch => serve(call, body, out, commit::offset_fetch)?,
        Api::JoinGroup => serve(call, body, out, group::join_group)?,
        Api::SyncGroup => serve(call, body, out, group::sync_group)?,
        Api::Heartbeat => serve(call, body, out, group::heartbeat)?,
        Api::LeaveGroup => serve(call, body, out, group::leave_group)?,
        Api::ConsumerGroupHeartbeat => serve(call, body, out, group::consumer_group_heartbeat)?,
    }
    Ok(true)
}

fn serve<Q: Decodable, R: Encodable + Default>(
    call: &Call<'_>,
    mut body: Bytes,
    out: &mut Vec<u8>,
    handle: fn(&Call<'_>, Q) -> R,
) -> Result<(), BoxError> {
    reply(call, guard::decode(&mut body, call.version)?, out, handle)
}

fn reply<Q, R: Encodable + Default>(
    call: &Call<'_>,
    request: Q,
    out: &mut Vec<u8>,
    handle: fn(&Call<'_>, Q) -> R,
) -> Result<(), BoxError> {
    let response = if let Some(Effect::Empty) = call.effect { R::default() } else { handle(call, request) };
    out.reserve(response.compute_size(call.version)?);
    Ok(response.encode(out, call.version)?)
}

fn offer(call: &Call<'_>) -> ApiVersionsResponse {
    let offered = Api::ALL.iter().map(|&api| (api, call.connection.versions(api)));
    let apis = offered.filter(|(_, versions)| !versions.is_empty()).map(|(api, versions)| {
        // Kafka claims Produce from 0 too, because librdkafka compresses only if it does.
        let min = if api == Api::Produce && *versions.start() == 3 { 0 } else { *versions.start() };
        ApiVersion::default().with_api_key(api.key() as i16).with_min_version(min).with_max_version(*versions.end())
    });
    ApiVersionsResponse::default()
        .with_error_code(code(&call.scripted()))
        .with_api_keys(apis.collect())
        .with_throttle_time_ms(call.throttle_ms())
}
