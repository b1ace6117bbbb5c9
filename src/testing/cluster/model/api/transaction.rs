//! InitProducerId, AddPartitionsToTxn, AddOffsetsToTxn, TxnOffsetCommit and EndTxn.

use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnTopicResult,
};
use kafka_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use kafka_protocol::messages::{
    AddOffsetsToTxnRequest, AddOffsetsToTxnResponse, AddPartitionsToTxnRequest, AddPartitionsToTxnResponse,
    EndTxnRequest, EndTxnResponse, InitProducerIdRequest, InitProducerIdResponse, TxnOffsetCommitRequest,
    TxnOffsetCommitResponse,
};

use super::{RequestContext, code};
use crate::testing::cluster::model::log::StoredOffset;
use crate::testing::cluster::model::transactions::{
    Participant, ProducerIdAndEpoch, TransactionEnd, TransactionProtocol,
};
use crate::testing::cluster::model::{Api, ClusterState, group};

/// This is Kafka's default for `transaction.max.timeout.ms`.
const MAX_TIMEOUT_MS: i32 = 15 * 60 * 1000;

const NO_PRODUCER: ProducerIdAndEpoch = ProducerIdAndEpoch { id: -1, epoch: -1 };

pub(super) fn protocol_of(api: Api, version: i16) -> TransactionProtocol {
    let first_version = if api == Api::Produce { 12 } else { 5 };
    if version >= first_version { TransactionProtocol::V2 } else { TransactionProtocol::V1 }
}

/// Replaces an error that a client of this version would not know with the one that stood for it before.
pub(super) fn known_error(error: ResponseError, api: Api, version: i16) -> ResponseError {
    let knows_fenced = version >= if api == Api::InitProducerId { 4 } else { 2 };
    let knows_abortable = version >= if api == Api::Produce { 11 } else { 4 };
    match error {
        ResponseError::ProducerFenced if !knows_fenced => ResponseError::InvalidProducerEpoch,
        ResponseError::TransactionAbortable if !knows_abortable => ResponseError::InvalidTxnState,
        other => other,
    }
}

fn check_coordinator(context: &RequestContext, state: &ClusterState, id: &str) -> Result<(), ResponseError> {
    context.scripted_error()?;
    if id.is_empty() {
        return Err(ResponseError::InvalidRequest);
    }
    context.check_coordinator(state, id)
}

pub(super) fn init_producer_id(
    context: &RequestContext,
    state: &mut ClusterState,
    request: &InitProducerIdRequest,
) -> InitProducerIdResponse {
    let outcome = match &request.transactional_id {
        None => context.scripted_error().map(|()| state.transactions.new_producer()),
        Some(id) => check_coordinator(context, state, id).and_then(|()| {
            if !(1..=MAX_TIMEOUT_MS).contains(&request.transaction_timeout_ms) {
                return Err(ResponseError::InvalidTransactionTimeout);
            }
            let timeout = Duration::from_millis(request.transaction_timeout_ms as u64);
            let current = ProducerIdAndEpoch { id: request.producer_id.0, epoch: request.producer_epoch };
            let current = (current != NO_PRODUCER).then_some(current);
            let outcome = state.transactions.init_producer(id, timeout, current, &mut state.topics);
            outcome.map_err(|error| known_error(error, Api::InitProducerId, context.version))
        }),
    };
    let producer = outcome.unwrap_or(NO_PRODUCER);
    InitProducerIdResponse::default()
        .with_error_code(code(&outcome))
        .with_producer_id(producer.id.into())
        .with_producer_epoch(producer.epoch)
        .with_throttle_time_ms(context.throttle_ms())
}

pub(super) fn add_partitions_to_txn(
    context: &RequestContext,
    state: &mut ClusterState,
    request: &AddPartitionsToTxnRequest,
) -> AddPartitionsToTxnResponse {
    let id = &request.v3_and_below_transactional_id;
    let producer =
        ProducerIdAndEpoch { id: request.v3_and_below_producer_id.0, epoch: request.v3_and_below_producer_epoch };
    let all_exist = request
        .v3_and_below_topics
        .iter()
        .all(|topic| topic.partitions.iter().all(|&index| state.partition_key(&topic.name, index).is_ok()));

    let mut response = AddPartitionsToTxnResponse::default().with_throttle_time_ms(context.throttle_ms());
    for topic in &request.v3_and_below_topics {
        let partitions = topic.partitions.iter().map(|&index| {
            let outcome = check_coordinator(context, state, id).and_then(|()| {
                let partition = Participant::Partition(state.partition_key(&topic.name, index)?);
                if !all_exist {
                    return Err(ResponseError::OperationNotAttempted);
                }
                let outcome = state.transactions.add(context.now, id, producer, partition);
                outcome.map_err(|error| known_error(error, Api::AddPartitionsToTxn, context.version))
            });
            AddPartitionsToTxnPartitionResult::default()
                .with_partition_index(index)
                .with_partition_error_code(code(&outcome))
        });
        let result = AddPartitionsToTxnTopicResult::default().with_name(topic.name.clone());
        response.results_by_topic_v3_and_below.push(result.with_results_by_partition(partitions.collect()));
    }
    response
}

pub(super) fn add_offsets_to_txn(
    context: &RequestContext,
    state: &mut ClusterState,
    request: &AddOffsetsToTxnRequest,
) -> AddOffsetsToTxnResponse {
    let id = &request.transactional_id;
    let producer = ProducerIdAndEpoch { id: request.producer_id.0, epoch: request.producer_epoch };
    let outcome = check_coordinator(context, state, id).and_then(|()| {
        let outcome = state.transactions.add(context.now, id, producer, Participant::Group(&request.group_id));
        outcome.map_err(|error| known_error(error, Api::AddOffsetsToTxn, context.version))
    });
    AddOffsetsToTxnResponse::default().with_error_code(code(&outcome)).with_throttle_time_ms(context.throttle_ms())
}

pub(super) fn txn_offset_commit(
    context: &RequestContext,
    state: &mut ClusterState,
    request: &TxnOffsetCommitRequest,
) -> TxnOffsetCommitResponse {
    let allowed = admit_offsets(context, state, request);
    let mut response = TxnOffsetCommitResponse::default().with_throttle_time_ms(context.throttle_ms());
    for topic in &request.topics {
        let partitions = topic.partitions.iter().map(|partition| {
            let key = allowed.and_then(|()| state.partition_key(&topic.name, partition.partition_index));
            if let Ok(key) = key {
                let offset = StoredOffset {
                    offset: partition.committed_offset,
                    epoch: partition.committed_leader_epoch,
                    metadata: partition.committed_metadata.as_ref().map(ToString::to_string),
                };
                state.transactions.hold_offset(&request.transactional_id, &request.group_id, key, offset);
            }
            TxnOffsetCommitResponsePartition::default()
                .with_partition_index(partition.partition_index)
                .with_error_code(code(&key))
        });
        let result = TxnOffsetCommitResponseTopic::default().with_name(topic.name.clone());
        response.topics.push(result.with_partitions(partitions.collect()));
    }
    response
}

/// Checks the producer with the transaction's coordinator, and then the member with its group.
fn admit_offsets(
    context: &RequestContext,
    state: &mut ClusterState,
    request: &TxnOffsetCommitRequest,
) -> Result<(), ResponseError> {
    context.scripted_error()?;
    context.check_coordinator(state, &request.group_id)?;
    let protocol = protocol_of(Api::TxnOffsetCommit, context.version);
    let producer = ProducerIdAndEpoch { id: request.producer_id.0, epoch: request.producer_epoch };
    let participant = Participant::Group(&request.group_id);
    let outcome =
        state.transactions.admit_write(context.now, protocol, &request.transactional_id, producer, participant);
    outcome.map_err(|error| known_error(error, Api::TxnOffsetCommit, context.version))?;
    group::check_transactional_commit(context, state, request)
}

pub(super) fn end_txn(context: &RequestContext, state: &mut ClusterState, request: &EndTxnRequest) -> EndTxnResponse {
    let id = &request.transactional_id;
    let protocol = protocol_of(Api::EndTxn, context.version);
    let producer = ProducerIdAndEpoch { id: request.producer_id.0, epoch: request.producer_epoch };
    let verdict = if request.committed { TransactionEnd::Commit } else { TransactionEnd::Abort };
    let outcome = check_coordinator(context, state, id).and_then(|()| {
        let outcome = state.transactions.end(protocol, id, producer, verdict, &mut state.topics);
        outcome.map_err(|error| known_error(error, Api::EndTxn, context.version))
    });
    let next = outcome.ok().filter(|_| protocol == TransactionProtocol::V2).unwrap_or(NO_PRODUCER);
    EndTxnResponse::default()
        .with_error_code(code(&outcome))
        .with_producer_id(next.id.into())
        .with_producer_epoch(next.epoch)
        .with_throttle_time_ms(context.throttle_ms())
}
