//! Produce and InitProducerId.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::produce_response::{PartitionProduceResponse, TopicProduceResponse};
use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse, ProduceRequest, ProduceResponse};

use super::{RequestContext, code};
use crate::testing::cluster::model::{ClusterState, StoredBatch};

pub(super) fn produce(context: &RequestContext, state: &mut ClusterState, request: ProduceRequest) -> ProduceResponse {
    let topics = request.topic_data.into_iter().map(|topic| {
        let partitions = topic.partition_data.iter().map(|partition| {
            let outcome = write(context, state, &topic, partition);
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
    topic: &TopicProduceData,
    data: &PartitionProduceData,
) -> Result<(i64, i64), ResponseError> {
    context.scripted_error()?;
    let batches = data.records.as_deref().and_then(StoredBatch::split).ok_or(ResponseError::CorruptMessage)?;
    let [batch] = <[StoredBatch; 1]>::try_from(batches).map_err(|_| ResponseError::InvalidRecord)?;
    if !batch.is_intact() {
        return Err(ResponseError::CorruptMessage);
    }
    let log = state.log_by_name_or_id(&topic.name, topic.topic_id, data.index)?;
    log.check_leader(context.broker, -1)?;
    Ok((log.produce(batch)?, log.start))
}

pub(super) fn init_producer_id(
    context: &RequestContext,
    state: &mut ClusterState,
    request: InitProducerIdRequest,
) -> InitProducerIdResponse {
    let outcome = context.scripted_error().and_then(|()| {
        if request.transactional_id.is_some() {
            return Err(ResponseError::TransactionalIdAuthorizationFailed);
        }
        state.last_producer_id += 1;
        Ok(state.last_producer_id)
    });
    InitProducerIdResponse::default()
        .with_error_code(code(&outcome))
        .with_producer_id(outcome.unwrap_or(-1).into())
        .with_throttle_time_ms(context.throttle_ms())
}
