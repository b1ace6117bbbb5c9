//! Fetch.

use std::time::{Duration, Instant};

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_response::{
    AbortedTransaction, FetchableTopicResponse, LeaderIdAndEpoch, NodeEndpoint, PartitionData,
};
use kafka_protocol::messages::{FetchRequest, FetchResponse};

use super::Call;
use super::session::Wanted;
use crate::limits::MIB;
use crate::testing::cluster::fault::Effect;
use crate::testing::cluster::log::{Log, Slice};
use crate::testing::cluster::state::{HOST, State};

/// Kafka's default for the broker's `fetch.max.bytes`.
const REPLY_BYTES: usize = 55 * MIB;

pub(super) fn fetch(call: &Call<'_>, request: FetchRequest) -> FetchResponse {
    let session = match call.scripted() {
        Err(
            error @ (ResponseError::FetchSessionIdNotFound
            | ResponseError::InvalidFetchSessionEpoch
            | ResponseError::FetchSessionTopicIdError),
        ) => Err(error),
        _ => call.state().broker(call.broker()).sessions.begin(&request, call.version),
    };
    let (session, wanted) = match session {
        Ok(session) => session,
        Err(error) => return FetchResponse::default().with_error_code(error.code()),
    };
    let is_incremental = request.session_epoch > 0;
    if call.throttle_ms() > 0 {
        return FetchResponse::default()
            .with_session_id(if is_incremental { session } else { 0 })
            .with_throttle_time_ms(call.throttle_ms());
    }

    let mut found = Vec::new();
    let deadline = Instant::now() + Duration::from_millis(request.max_wait_ms.try_into().unwrap_or(0));
    call.connection.park(Some(deadline), |state| {
        found = read_all(call, state, &request, &wanted);
        found.is_empty()
            || found.iter().any(|(data, _)| is_urgent(data))
            || found.iter().map(|(_, slice)| slice.bytes).sum::<usize>() >= size(request.min_bytes)
    });

    let mut response = FetchResponse::default().with_session_id(session);
    let (mut idle, mut served) = (Vec::new(), Vec::new());
    for (mut wanted, (data, slice)) in wanted.into_iter().zip(found) {
        let bounds = Some((data.log_start_offset, data.high_watermark));
        if std::mem::replace(&mut wanted.told, bounds) != bounds || is_urgent(&data) || slice.bytes > 0 {
            add(&mut response, &wanted, data.with_records(Some(Bytes::from(slice.pieces.concat()))));
        }
        if slice.bytes > 0 { &mut served } else { &mut idle }.push(wanted);
    }
    idle.append(&mut served);
    let mut state = call.state();
    state.broker(call.broker()).sessions.finish(session, idle);
    response.node_endpoints = hinted_brokers(&state, &response);
    response
}

fn is_urgent(data: &PartitionData) -> bool {
    data.error_code != 0 || data.preferred_read_replica.0 >= 0
}

fn size(bytes: i32) -> usize {
    bytes.try_into().unwrap_or(0)
}

fn read_all(
    call: &Call<'_>,
    state: &mut State,
    request: &FetchRequest,
    wanted: &[Wanted],
) -> Vec<(PartitionData, Slice)> {
    let limit = size(request.max_bytes).min(REPLY_BYTES);
    let mut taken = 0;
    let read_one = |wanted: &Wanted| {
        let data = PartitionData::default().with_partition_index(wanted.ask.partition).with_aborted_transactions(None);
        let log = match state.topic(&wanted.name, wanted.id).and_then(|topic| topic.log(wanted.ask.partition)) {
            Ok(log) => log,
            Err(error) => return refuse(data, error),
        };
        if let Err(error) = call.scripted().and_then(|()| check(call, log, wanted)) {
            return refuse(hint(call, data, log, error), error);
        }
        if let Some(&Effect::Redirect(broker)) = call.effect {
            return (data.with_high_watermark(log.end).with_preferred_read_replica(broker.into()), Slice::default());
        }
        let (offset, read_committed) = (wanted.ask.fetch_offset, request.isolation_level == 1);
        let room = size(wanted.ask.partition_max_bytes).min(limit.saturating_sub(taken));
        let slice = log.read(offset, log.visible_end(read_committed), room, taken == 0);
        taken += slice.bytes;
        let aborted = log.aborted_within(offset, slice.next).map(|aborted| {
            AbortedTransaction::default().with_producer_id(aborted.producer.into()).with_first_offset(aborted.first)
        });
        let data = data
            .with_high_watermark(log.end)
            .with_last_stable_offset(log.visible_end(true))
            .with_log_start_offset(log.start)
            .with_aborted_transactions(read_committed.then(|| aborted.collect()));
        (data, slice)
    };
    wanted.iter().map(read_one).collect()
}

fn check(call: &Call<'_>, log: &Log, wanted: &Wanted) -> Result<(), ResponseError> {
    log.check_leader(call.broker(), wanted.ask.current_leader_epoch)?;
    if (log.start..=log.end).contains(&wanted.ask.fetch_offset) { Ok(()) } else { Err(ResponseError::OffsetOutOfRange) }
}

fn refuse(data: PartitionData, error: ResponseError) -> (PartitionData, Slice) {
    (data.with_error_code(error.code()).with_high_watermark(-1), Slice::default())
}

/// Names the leader to a client that asked the wrong one (KIP-951).
fn hint(call: &Call<'_>, data: PartitionData, log: &Log, error: ResponseError) -> PartitionData {
    match (log.leader, error) {
        (Some(leader), ResponseError::NotLeaderOrFollower | ResponseError::FencedLeaderEpoch) if call.version >= 16 => {
            data.with_current_leader(
                LeaderIdAndEpoch::default().with_leader_id(leader.into()).with_leader_epoch(log.epoch()),
            )
        }
        _ => data,
    }
}

fn hinted_brokers(state: &State, response: &FetchResponse) -> Vec<NodeEndpoint> {
    let partitions = || response.responses.iter().flat_map(|topic| &topic.partitions);
    let hinted =
        state.brokers.iter().filter(|broker| partitions().any(|data| data.current_leader.leader_id == broker.id));
    hinted
        .map(|broker| {
            NodeEndpoint::default().with_node_id(broker.id.into()).with_host(HOST.into()).with_port(broker.port.into())
        })
        .collect()
}

/// Keeps the order in which partitions were served, so a topic may appear more than once, as it may from Kafka.
fn add(response: &mut FetchResponse, wanted: &Wanted, data: PartitionData) {
    match response.responses.last_mut() {
        Some(topic) if topic.topic == wanted.name && topic.topic_id == wanted.id => topic.partitions.push(data),
        _ => response.responses.push(
            FetchableTopicResponse::default()
                .with_topic(wanted.name.clone())
                .with_topic_id(wanted.id)
                .with_partitions(vec![data]),
        ),
    }
}
