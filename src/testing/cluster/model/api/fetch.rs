//! Fetch. Every request is parked first, and answered as soon as it has enough bytes, an error or no time left.

use std::time::{Duration, Instant};

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_response::{
    AbortedTransaction, FetchableTopicResponse, LeaderIdAndEpoch, NodeEndpoint, PartitionData,
};
use kafka_protocol::messages::{FetchRequest, FetchResponse};

use super::session::SessionPartition;
use super::{Handled, ParkedRequest, Readiness, RequestContext};
use crate::limits::MIB;
use crate::testing::cluster::model::log::{LogRead, LogSlice, OversizedBatch};
use crate::testing::cluster::model::message::ResponseBody;
use crate::testing::cluster::model::{ClusterState, Effect, PartitionLog};

/// This is Kafka's default for the broker's `fetch.max.bytes`.
const MAX_RESPONSE_BYTES: usize = 55 * MIB;

/// A response whose records still lie in the log's own batches. They are copied only when it is encoded.
#[derive(Clone, Debug, Default)]
pub(crate) struct FetchResult {
    pub response: FetchResponse,
    /// The batches of each partition, in the order of the response.
    pub records: Vec<Vec<Bytes>>,
}

impl FetchResult {
    pub(crate) fn into_response(mut self) -> FetchResponse {
        let partitions = self.response.responses.iter_mut().flat_map(|topic| &mut topic.partitions);
        for (partition, batches) in partitions.zip(self.records) {
            partition.records = Some(batches.concat().into());
        }
        self.response
    }

    /// Keeps the order in which partitions were served, so a topic may appear more than once, as it may from Kafka.
    fn add(&mut self, partition: &SessionPartition, read: PartitionRead) {
        self.records.push(read.slice.batches);
        match self.response.responses.last_mut() {
            Some(topic) if topic.topic == partition.name && topic.topic_id == partition.id => {
                topic.partitions.push(read.data);
            }
            _ => self.response.responses.push(
                FetchableTopicResponse::default()
                    .with_topic(partition.name.clone())
                    .with_topic_id(partition.id)
                    .with_partitions(vec![read.data]),
            ),
        }
    }
}

pub(in crate::testing::cluster::model) struct ParkedFetch {
    /// The id is 0 for a Fetch without a session.
    session_id: i32,
    partitions: Vec<SessionPartition>,
    min_bytes: usize,
    max_bytes: usize,
    read_committed: bool,
    arrived: Instant,
    deadline: Instant,
}

/// What a Fetch finds in one partition.
struct PartitionRead {
    data: PartitionData,
    slice: LogSlice,
}

impl PartitionRead {
    fn without_records(data: PartitionData) -> Self {
        Self { data, slice: LogSlice::default() }
    }

    fn refused(data: PartitionData, error: ResponseError) -> Self {
        Self::without_records(data.with_error_code(error.code()).with_high_watermark(-1))
    }

    fn is_urgent(&self) -> bool {
        self.data.error_code != 0 || self.data.preferred_read_replica.0 >= 0
    }
}

pub(super) fn fetch(context: &RequestContext, state: &mut ClusterState, request: &FetchRequest) -> Handled {
    let answer = |response| Handled::Answered(ResponseBody::Fetch(FetchResult { response, records: Vec::new() }));
    let session = match context.scripted_error() {
        Err(
            error @ (ResponseError::FetchSessionIdNotFound
            | ResponseError::InvalidFetchSessionEpoch
            | ResponseError::FetchSessionTopicIdError),
        ) => Err(error),
        _ => state.broker_mut(context.broker).sessions.begin(request, context.version),
    };
    let (session_id, partitions) = match session {
        Ok(session) => session,
        Err(error) => return answer(FetchResponse::default().with_error_code(error.code())),
    };
    if context.throttle_ms() > 0 {
        let is_incremental = request.session_epoch > 0;
        let response = FetchResponse::default().with_session_id(if is_incremental { session_id } else { 0 });
        return answer(response.with_throttle_time_ms(context.throttle_ms()));
    }
    Handled::Parked(ParkedRequest::Fetch(ParkedFetch {
        session_id,
        partitions,
        min_bytes: size(request.min_bytes),
        max_bytes: size(request.max_bytes).min(MAX_RESPONSE_BYTES),
        read_committed: request.isolation_level == 1,
        arrived: context.now,
        deadline: context.now + Duration::from_millis(request.max_wait_ms.try_into().unwrap_or(0)),
    }))
}

impl ParkedFetch {
    pub(super) fn poll(&mut self, context: &RequestContext, state: &mut ClusterState) -> Readiness<FetchResult> {
        let mut reads = self.read_all(context, state, 0);
        let mut next_poll = self.deadline;
        if let Some(Effect::SlowReads(time)) = context.effect {
            let time_allowed = self.deadline.min(context.now) - self.arrived;
            if time_allowed < time {
                for read in &mut reads {
                    read.slice = LogSlice::default();
                }
                next_poll = self.arrived + time.min(self.deadline - self.arrived);
            }
        }
        let has_enough = reads.iter().map(|read| read.slice.bytes).sum::<usize>() >= self.min_bytes;
        let is_due = context.now >= self.deadline;
        if !(has_enough || is_due || reads.is_empty() || reads.iter().any(PartitionRead::is_urgent)) {
            // The abort of a transaction that times out may uncover records.
            return Readiness::Pending(state.transactions.next_timeout().into_iter().chain([next_poll]).min());
        }
        if let Some(Effect::RepeatBatches(count)) = context.effect {
            reads = self.read_all(context, state, count);
        }
        Readiness::Ready(self.respond(context, state, reads))
    }

    /// Leaves out the partitions about which the session has no news, and moves those with records to its end.
    fn respond(
        &mut self,
        context: &RequestContext,
        state: &mut ClusterState,
        reads: Vec<PartitionRead>,
    ) -> FetchResult {
        let mut result = FetchResult::default();
        let mut idle = Vec::new();
        let mut served = Vec::new();
        for (mut partition, read) in self.partitions.drain(..).zip(reads) {
            let bounds = Some((read.data.log_start_offset, read.data.high_watermark));
            let has_records = read.slice.bytes > 0;
            if has_records || read.is_urgent() || partition.reported_bounds != bounds {
                result.add(&partition, read);
            }
            partition.reported_bounds = bounds;
            if has_records {
                served.push(partition);
            } else {
                idle.push(partition);
            }
        }
        idle.append(&mut served);
        state.broker_mut(context.broker).sessions.finish(self.session_id, idle);
        result.response.session_id = self.session_id;
        result.response.node_endpoints = hinted_brokers(state, &result.response);
        result
    }

    fn read_all(&self, context: &RequestContext, state: &mut ClusterState, repeats: usize) -> Vec<PartitionRead> {
        let mut reads = Vec::with_capacity(self.partitions.len());
        let mut taken = 0;
        for partition in &self.partitions {
            // Only the first partition that has records may exceed its limit (KIP-74).
            let oversized_first_batch = match taken {
                0 => OversizedBatch::SendWhole,
                _ if state.config.cuts_first_batch => OversizedBatch::Cut,
                _ => OversizedBatch::LeaveOut,
            };
            let wanted = LogRead {
                offset: partition.request.fetch_offset,
                read_committed: self.read_committed,
                max_bytes: size(partition.request.partition_max_bytes).min(self.max_bytes.saturating_sub(taken)),
                oversized_first_batch,
                repeated_batches: repeats,
            };
            let read = read_partition(context, state, partition, &wanted);
            taken += read.slice.bytes;
            reads.push(read);
        }
        reads
    }
}

fn read_partition(
    context: &RequestContext,
    state: &mut ClusterState,
    partition: &SessionPartition,
    wanted: &LogRead,
) -> PartitionRead {
    let index = partition.request.partition;
    let data = PartitionData::default().with_partition_index(index).with_aborted_transactions(None);
    let followers_serve = state.config.followers_serve;
    let preferred_replica = match context.effect {
        Some(Effect::Redirect(broker)) => Some(broker),
        _ => state.broker(context.broker).preferred_replica,
    };
    let log = match state.log_by_name_or_id(&partition.name, partition.id, index) {
        Ok(log) => log,
        Err(error) => return PartitionRead::refused(data, error),
    };
    if let Err(error) = check_access(context, log, partition, followers_serve) {
        return PartitionRead::refused(add_leader_hint(context, data, log, error), error);
    }
    let data = data.with_high_watermark(log.end);
    if let Some(replica) = preferred_replica.filter(|_| log.leader == Some(context.broker)) {
        return PartitionRead::without_records(data.with_preferred_read_replica(replica.into()));
    }
    let slice = log.read(wanted);
    let aborted = log.aborted_within(&slice).map(|aborted| {
        AbortedTransaction::default().with_producer_id(aborted.producer.into()).with_first_offset(aborted.first)
    });
    let data = data
        .with_last_stable_offset(log.last_stable_offset())
        .with_log_start_offset(log.start)
        .with_aborted_transactions(wanted.read_committed.then_some(aborted.collect()));
    PartitionRead { data, slice }
}

fn check_access(
    context: &RequestContext,
    log: &PartitionLog,
    partition: &SessionPartition,
    followers_serve: bool,
) -> Result<(), ResponseError> {
    context.scripted_error()?;
    match log.check_leader(context.broker, partition.request.current_leader_epoch) {
        Err(ResponseError::NotLeaderOrFollower) if followers_serve && log.leader.is_some() => {}
        outcome => outcome?,
    }
    let is_in_range = (log.start..=log.end).contains(&partition.request.fetch_offset);
    if is_in_range { Ok(()) } else { Err(ResponseError::OffsetOutOfRange) }
}

/// Names the leader to a client that asked the wrong broker (KIP-951).
fn add_leader_hint(
    context: &RequestContext,
    data: PartitionData,
    log: &PartitionLog,
    error: ResponseError,
) -> PartitionData {
    let is_about_leader = matches!(error, ResponseError::NotLeaderOrFollower | ResponseError::FencedLeaderEpoch);
    match log.leader {
        Some(leader) if is_about_leader && context.version >= 16 => data.with_current_leader(
            LeaderIdAndEpoch::default().with_leader_id(leader.into()).with_leader_epoch(log.epoch()),
        ),
        _ => data,
    }
}

fn hinted_brokers(state: &ClusterState, response: &FetchResponse) -> Vec<NodeEndpoint> {
    let partitions = || response.responses.iter().flat_map(|topic| &topic.partitions);
    let is_hinted = |id: i32| partitions().any(|data| data.current_leader.leader_id == id);
    let endpoints = state.brokers.iter().filter(|broker| is_hinted(broker.id)).map(|broker| {
        NodeEndpoint::default()
            .with_node_id(broker.id.into())
            .with_host(state.config.host.into())
            .with_port(broker.port.into())
    });
    endpoints.collect()
}

fn size(bytes: i32) -> usize {
    bytes.try_into().unwrap_or(0)
}
