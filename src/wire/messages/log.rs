//! The messages that read a log: its records, its ends and its epochs.

use super::*;

messages! {
    /// Its response is read by a [`FetchDecoder`](crate::wire::FetchDecoder).
    FetchRequest: Encode {
        _: BrokerId [0..=14] = NO_BROKER,
        max_wait_ms: i32,
        min_bytes: i32,
        max_bytes: i32 = i32::MAX,
        /// This is Kafka's `IsolationLevel`, whose values are 0 and 1.
        read_committed: bool,
        session_id: i32 [7..],
        session_epoch: i32 [7..] = -1,
        topics: Vec<FetchTopic>,
        forgotten_topics_data: Vec<ForgottenTopic> [7..],
        rack_id: String [11..],
        /// This field is never sent. It keeps a fetch session that was opened with topic names on a version that has
        /// names, even when every topic in this request has an id.
        by_name: bool [-1],
    }
    FetchTopic: Encode {
        topic: TopicName [0..=12],
        topic_id: TopicId [13..],
        partitions: Vec<FetchPartition>,
    }
    FetchPartition: Encode {
        partition: i32,
        current_leader_epoch: i32 [9..] = NO_EPOCH,
        fetch_offset: i64,
        _: i32 [12..] = NO_EPOCH, // The last fetched epoch: OffsetForLeaderEpoch finds truncation instead.
        _: i64 [5..] = -1, // A follower's log start offset.
        partition_max_bytes: i32,
    }
    ForgottenTopic: Encode {
        topic: TopicName [0..=12],
        topic_id: TopicId [13..],
        partitions: Vec<i32>,
    }

    ListOffsetsRequest: Encode {
        _: BrokerId = NO_BROKER,
        /// This is Kafka's `IsolationLevel`, whose values are 0 and 1.
        read_committed: bool,
        topics: Vec<ListOffsetsTopic>,
        /// This limits a look-up in tiered storage. Zero leaves the limit to the broker.
        timeout_ms: i32 [10..],
    }
    ListOffsetsTopic: Encode {
        name: TopicName,
        partitions: Vec<ListOffsetsPartition>,
    }
    ListOffsetsPartition: Encode {
        partition_index: i32,
        current_leader_epoch: i32 [4..] = NO_EPOCH,
        /// Milliseconds since the Unix epoch, [`Self::EARLIEST`] or [`Self::LATEST`].
        timestamp: i64,
    }
    ListOffsetsResponse: Decode {
        throttle_time_ms: i32,
        topics: Vec<ListOffsetsTopicResponse>,
    }
    ListOffsetsTopicResponse: Decode {
        name: TopicName,
        partitions: Vec<ListOffsetsPartitionResponse>,
    }
    ListOffsetsPartitionResponse: Decode {
        partition_index: i32,
        error_code: Code,
        timestamp: i64 = -1,
        /// The offset is -1 where no record is as late as the timestamp.
        offset: i64 = -1,
        leader_epoch: i32 [4..] = NO_EPOCH,
    }

    OffsetForLeaderEpochRequest: Encode {
        _: BrokerId = NO_BROKER,
        topics: Vec<OffsetForLeaderTopic>,
    }
    OffsetForLeaderTopic: Encode {
        topic: TopicName,
        partitions: Vec<OffsetForLeaderPartition>,
    }
    OffsetForLeaderPartition: Encode {
        partition: i32,
        current_leader_epoch: i32 = NO_EPOCH,
        leader_epoch: i32,
    }
    OffsetForLeaderEpochResponse: Decode {
        throttle_time_ms: i32,
        topics: Vec<OffsetForLeaderTopicResult>,
    }
    OffsetForLeaderTopicResult: Decode {
        topic: TopicName,
        partitions: Vec<EpochEndOffset>,
    }
    EpochEndOffset: Decode {
        error_code: Code,
        partition: i32,
        leader_epoch: i32 = NO_EPOCH,
        end_offset: i64 = -1,
    }
}

/// The fields that open the reply to a Fetch.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct FetchResponse {
    pub throttle_time_ms: i32,
    pub error_code: Code,
    pub session_id: i32,
}

impl Decode for FetchResponse {
    fn decode(r: &mut Reader<'_>) -> Result<Self, Flaw> {
        if r.version < 7 {
            return Ok(Self { throttle_time_ms: r.get()?, ..Self::default() });
        }
        Ok(Self { throttle_time_ms: r.get()?, error_code: r.get()?, session_id: r.get()? })
    }
}

impl ListOffsetsPartition {
    pub(crate) const LATEST: i64 = -1;
    pub(crate) const EARLIEST: i64 = -2;
}

exchange!(Fetch: FetchRequest => FetchResponse, fn max_version(&self) -> i16 {
    let fetched = self.topics.iter().map(|topic| topic.topic_id);
    let forgotten = self.forgotten_topics_data.iter().map(|topic| topic.topic_id);
    newest_for(Self::API, 12, fetched.chain(forgotten).chain(self.by_name.then_some(TopicId::NONE)))
});
exchange!(ListOffsets: ListOffsetsRequest => ListOffsetsResponse);
exchange!(OffsetForLeaderEpoch: OffsetForLeaderEpochRequest => OffsetForLeaderEpochResponse);
