//! Produce and InitProducerId.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::produce_response::{PartitionProduceResponse, TopicProduceResponse};
use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse, ProduceRequest, ProduceResponse};

use super::{Call, code};
use crate::testing::cluster::batch::Batch;

pub(super) fn produce(call: &Call<'_>, request: ProduceRequest) -> ProduceResponse {
    let topics = request.topic_data.into_iter().map(|topic| {
        let partitions = topic.partition_data.iter().map(|partition| {
            let outcome = write(call, &topic, partition);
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
    let response = ProduceResponse::default().with_responses(topics.collect());
    // Once for the whole request, rather than for each partition.
    call.connection.shared.wake();
    response.with_throttle_time_ms(call.throttle_ms())
}

/// Returns the batch's offset and the start of the log.
fn write(call: &Call<'_>, topic: &TopicProduceData, data: &PartitionProduceData) -> Result<(i64, i64), ResponseError> {
    call.scripted()?;
    let batches = data.records.as_deref().and_then(Batch::split).ok_or(ResponseError::CorruptMessage)?;
    let [batch] = <[Batch; 1]>::try_from(batches).map_err(|_| ResponseError::InvalidRecord)?;
    if !batch.is_intact() {
        return Err(ResponseError::CorruptMessage);
    }
    let mut state = call.state();
    let log = state.topic(&topic.name, topic.topic_id)?.log(data.index)?;
    log.check_leader(call.broker(), -1)?;
    Ok((log.produce(batch)?, log.start))
}

pub(super) fn init_producer_id(call: &Call<'_>, request: InitProducerIdRequest) -> InitProducerIdResponse {
    let outcome = call.scripted().and_then(|()| {
        if request.transactional_id.is_some() {
            return Err(ResponseError::TransactionalIdAuthorizationFailed);
        }
        let mut state = call.state();
        state.producers += 1;
        Ok(state.producers)
    });
    InitProducerIdResponse::default()
        .with_error_code(code(&outcome))
        .with_producer_id(outcome.unwrap_or(-1).into())
        .with_throttle_time_ms(call.throttle_ms())
}
