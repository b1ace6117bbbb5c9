//! Produce.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::produce_response::{PartitionProduceResponse, TopicProduceResponse};
use kafka_protocol::messages::{ProduceRequest, ProduceResponse, TransactionalId};

use super::transaction::{known_error, protocol_of};
use super::{RequestContext, code};
use crate::testing::cluster::model::producers::FirstSequence;
use crate::testing::cluster::model::transactions::{Participant, TransactionProtocol};
use crate::testing::cluster::model::{Api, ClusterState, StoredBatch};

pub(super) fn produce(context: &RequestContext, state: &mut ClusterState, request: ProduceRequest) -> ProduceResponse {
    let topics = request.topic_data.into_iter().map(|topic| {
        let partitions = topic.partition_data.iter().map(|partition| {
            let outcome = write(context, state, request.transactional_id.as_ref(), &topic, partition);
            let (offset, start) = outcome.unwrap_or((-1, -1));
            PartitionProduceResponse::default()
                .with_index(partition.index)
                .with_error_code(code(&outcome))
                .with_base_offset(offset)
                .with_log_start_offset(start)
        });
        TopicProduceResponse::default()
            .with_partition_responses(partitions.collect())
            .with_topic_id(topic.topic_id)
            .with_name(topic.name)
    });
    ProduceResponse::default().with_responses(topics.collect()).with_throttle_time_ms(context.throttle_ms())
}

/// Returns the batch's offset and the start of the log.
fn write(
    context: &RequestContext,
    state: &mut ClusterState,
    transactional_id: Option<&TransactionalId>,
    topic: &TopicProduceData,
    data: &PartitionProduceData,
) -> Result<(i64, i64), ResponseError> {
    context.scripted_error()?;
    let batches = data.records.as_deref().and_then(StoredBatch::split).ok_or(ResponseError::CorruptMessage)?;
    let [batch] = <[StoredBatch; 1]>::try_from(batches).map_err(|_| ResponseError::InvalidRecord)?;
    if !batch.is_intact() {
        return Err(ResponseError::CorruptMessage);
    }
    let header = batch.header.filter(|header| !header.is_control()).ok_or(ResponseError::InvalidRecord)?;
    state.log_by_name_or_id(&topic.name, topic.topic_id, data.index)?.check_leader(context.broker, -1)?;

    let mut first_sequence = FirstSequence::Any;
    if header.is_transactional() {
        let id = transactional_id.ok_or(ResponseError::TransactionalIdAuthorizationFailed)?;
        let protocol = protocol_of(Api::Produce, context.version);
        let key = if topic.topic_id.is_nil() {
            state.partition_key(&topic.name, data.index)?
        } else {
            (topic.topic_id, data.index)
        };
        let outcome =
            state.transactions.admit_write(context.now, protocol, id, header.producer, Participant::Partition(key));
        outcome.map_err(|error| known_error(error, Api::Produce, context.version))?;
        if protocol == TransactionProtocol::V2 {
            first_sequence = FirstSequence::Zero;
        }
    }
    let log = state.log_by_name_or_id(&topic.name, topic.topic_id, data.index)?;
    Ok((log.produce(batch, first_sequence)?, log.start))
}
