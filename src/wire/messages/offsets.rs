//! The messages that commit offsets and read them back.

use super::*;

messages! {
    /// The defaults commit without being a member.
    OffsetCommitRequest: Encode {
        group_id: String,
        generation_id_or_member_epoch: i32 = -1,
        member_id: String,
        group_instance_id: Option<String> [7..],
        _: i64 [0..=4] = -1, // This leaves the retention time to the broker.
        topics: Vec<OffsetCommitRequestTopic>,
    }
    OffsetCommitRequestTopic: Encode {
        name: TopicName [0..=9],
        topic_id: TopicId [10..],
        partitions: Vec<OffsetCommitRequestPartition>,
    }
    OffsetCommitRequestPartition: Encode {
        partition_index: i32,
        committed_offset: i64,
        committed_leader_epoch: i32 [6..] = NO_EPOCH,
        committed_metadata: String,
    }
    OffsetCommitResponse: Decode {
        throttle_time_ms: i32,
        topics: Vec<OffsetCommitResponseTopic>,
    }
    OffsetCommitResponseTopic: Decode {
        name: TopicName [0..=9],
        topic_id: TopicId [10..],
        partitions: Vec<OffsetCommitResponsePartition>,
    }
    OffsetCommitResponsePartition: Decode {
        partition_index: i32,
        error_code: Code,
    }

    OffsetFetchRequestTopic: Encode {
        name: TopicName [0..=9],
        topic_id: TopicId [10..],
        partition_indexes: Vec<i32>,
    }
    OffsetFetchResponseGroup: Decode {
        _: String, // The group id.
        topics: Vec<OffsetFetchResponseTopic>,
        error_code: Code,
    }
    OffsetFetchResponseTopic: Decode {
        name: TopicName [0..=9],
        topic_id: TopicId [10..],
        partitions: Vec<OffsetFetchResponsePartition>,
    }
    OffsetFetchResponsePartition: Decode {
        partition_index: i32,
        /// The offset is negative where nothing is committed.
        committed_offset: i64,
        committed_leader_epoch: i32 [5..] = NO_EPOCH,
        metadata: String,
        error_code: Code,
    }
}

exchange!(OffsetCommit: OffsetCommitRequest => OffsetCommitResponse, fn max_version(&self) -> i16 {
    newest_for(Self::API, 9, self.topics.iter().map(|topic| topic.topic_id))
});

/// Asks for one group's offsets. The default member and epoch skip the broker's check of membership.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct OffsetFetchRequest {
    pub group_id: String,
    pub member_id: Option<String>,
    pub member_epoch: i32,
    /// `None` asks for every topic, and is answered with names.
    pub topics: Option<Vec<OffsetFetchRequestTopic>>,
    pub require_stable: bool,
}

impl Default for OffsetFetchRequest {
    fn default() -> Self {
        Self { group_id: String::new(), member_id: None, member_epoch: -1, topics: None, require_stable: false }
    }
}

impl Encode for OffsetFetchRequest {
    fn encode(&self, w: &mut Writer<'_>) {
        if w.version >= 8 {
            w.length(Some(1));
        }
        w.put(&self.group_id);
        if w.version >= 9 {
            w.put(&self.member_id);
            w.put(&self.member_epoch);
        }
        w.put(&self.topics);
        if w.version >= 8 {
            w.tags();
        }
        if w.version >= 7 {
            w.put(&self.require_stable);
        }
        w.tags();
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct OffsetFetchResponse {
    pub throttle_time_ms: i32,
    pub topics: Vec<OffsetFetchResponseTopic>,
    /// The group's error.
    pub error_code: Code,
}

impl Decode for OffsetFetchResponse {
    fn decode(r: &mut Reader<'_>) -> Result<Self, Flaw> {
        let throttle_time_ms = r.get()?;
        let OffsetFetchResponseGroup { topics, error_code } = if r.version < 8 {
            OffsetFetchResponseGroup { topics: r.get()?, error_code: r.get()? }
        } else {
            only_group(r)?
        };
        r.tags()?;
        Ok(Self { throttle_time_ms, topics, error_code })
    }
}

exchange!(OffsetFetch: OffsetFetchRequest => OffsetFetchResponse, fn max_version(&self) -> i16 {
    self.topics.as_ref().map_or(9, |topics| newest_for(Self::API, 9, topics.iter().map(|topic| topic.topic_id)))
});
