//! The messages that build and end a transaction.

use super::*;

/// The two protocols of KIP-890. A broker tells them apart by the version of each request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum TransactionVersion {
    /// The client adds partitions and the group itself, and keeps its epoch from one transaction to the next.
    #[default]
    V1,
    /// Brokers add them at the first write, and each transaction ends in a new epoch.
    V2,
}

impl TransactionVersion {
    /// The newest version of `api` that keeps to this protocol.
    pub(in crate::wire) fn newest(self, api: Api) -> i16 {
        match (self, api) {
            (Self::V1, Api::Produce) => 11,
            (Self::V1, Api::TxnOffsetCommit | Api::EndTxn) => 4,
            _ => *api.versions().end(),
        }
    }
}

/// It takes no room on the wire.
impl Encode for TransactionVersion {
    fn encode(&self, _: &mut Writer<'_>) {}
}

messages! {
    AddPartitionsToTxnRequest: Encode {
        transactional_id: String,
        producer_id: i64,
        producer_epoch: i16,
        topics: Vec<AddPartitionsToTxnTopic>,
    }
    AddPartitionsToTxnTopic: Encode {
        name: TopicName,
        partitions: Vec<i32>,
    }
    /// The response to AddPartitionsToTxn and to TxnOffsetCommit.
    TxnPartitionsResponse: Decode {
        throttle_time_ms: i32,
        topics: Vec<TxnTopicResult>,
    }
    TxnTopicResult: Decode {
        name: TopicName,
        partitions: Vec<TxnPartitionResult>,
    }
    TxnPartitionResult: Decode {
        partition_index: i32,
        error_code: Code,
    }

    AddOffsetsToTxnRequest: Encode {
        transactional_id: String,
        producer_id: i64,
        producer_epoch: i16,
        group_id: String,
    }
    AddOffsetsToTxnResponse: Decode {
        throttle_time_ms: i32,
        error_code: Code,
    }

    TxnOffsetCommitRequest: Encode {
        protocol: TransactionVersion,
        transactional_id: String,
        group_id: String,
        producer_id: i64,
        producer_epoch: i16,
        generation_id: i32,
        member_id: String,
        group_instance_id: Option<String>,
        topics: Vec<TxnOffsetCommitRequestTopic>,
    }
    TxnOffsetCommitRequestTopic: Encode {
        name: TopicName,
        partitions: Vec<TxnOffsetCommitRequestPartition>,
    }
    TxnOffsetCommitRequestPartition: Encode {
        partition_index: i32,
        committed_offset: i64,
        committed_leader_epoch: i32,
        _: Option<String>, // The metadata.
    }

    EndTxnRequest: Encode {
        protocol: TransactionVersion,
        transactional_id: String,
        producer_id: i64,
        producer_epoch: i16,
        committed: bool,
    }
    EndTxnResponse: Decode {
        throttle_time_ms: i32,
        error_code: Code,
        producer_id: i64 [5..] = -1,
        producer_epoch: i16 [5..] = -1,
    }
}

exchange!(AddPartitionsToTxn: AddPartitionsToTxnRequest => TxnPartitionsResponse);
exchange!(AddOffsetsToTxn: AddOffsetsToTxnRequest => AddOffsetsToTxnResponse);
exchange!(EndTxn: EndTxnRequest => EndTxnResponse, fn max_version(&self) -> i16 {
    self.protocol.newest(Self::API)
});

impl ApiRequest for TxnOffsetCommitRequest {
    const API: Api = Api::TxnOffsetCommit;
    type Response = TxnPartitionsResponse;

    fn max_version(&self) -> i16 {
        self.protocol.newest(Self::API)
    }
}
