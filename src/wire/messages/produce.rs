//! The messages that write records.

use std::sync::Arc;

use super::*;

messages! {
    InitProducerIdRequest: Encode {
        transactional_id: Option<String>,
        transaction_timeout_ms: i32 = i32::MAX,
        /// The id and epoch in use, if only a new epoch is wanted.
        producer_id: i64 [3..] = -1,
        producer_epoch: i16 [3..] = -1,
    }
    InitProducerIdResponse: Decode {
        throttle_time_ms: i32,
        error_code: Code,
        producer_id: i64 = -1,
        producer_epoch: i16,
    }

    ProduceRequest: Encode {
        protocol: TransactionVersion,
        transactional_id: Option<String>,
        /// The default waits for all in-sync replicas, unlike in Kafka's schema.
        acks: i16 = -1,
        timeout_ms: i32,
        topic_data: Vec<TopicProduceData>,
    }
    TopicProduceData: Encode {
        name: TopicName,
        partition_data: Vec<PartitionProduceData>,
    }
    PartitionProduceData: Encode {
        index: i32,
        /// The sender keeps these bytes for a retry.
        records: Arc<Vec<u8>>,
    }
    ProduceResponse: Decode {
        responses: Vec<TopicProduceResponse>,
        throttle_time_ms: i32,
    }
    TopicProduceResponse: Decode {
        name: TopicName,
        partition_responses: Vec<PartitionProduceResponse>,
    }
    PartitionProduceResponse: Decode {
        index: i32,
        error_code: Code,
        base_offset: i64,
        _: i64, // The log append time.
        _: i64 [5..], // The log start offset.
        record_errors: Vec<BatchIndexAndErrorMessage> [8..],
        error_message: Option<String> [8..],
    }
    BatchIndexAndErrorMessage: Decode {
        _: i32, // The record's place in its batch.
        batch_index_error_message: Option<String>,
    }
}

exchange!(InitProducerId: InitProducerIdRequest => InitProducerIdResponse);
exchange!(Produce: ProduceRequest => ProduceResponse, fn max_version(&self) -> i16 {
    if self.transactional_id.is_some() { self.protocol.newest(Self::API) } else { *Self::API.versions().end() }
});

impl Encode for Arc<Vec<u8>> {
    fn encode(&self, w: &mut Writer<'_>) {
        w.put(&**self);
    }
}
