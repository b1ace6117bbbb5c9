//! The messages of group membership, under the classic protocol and KIP-848.

use super::*;

messages! {
    JoinGroupRequest: Encode {
        group_id: String,
        session_timeout_ms: i32,
        rebalance_timeout_ms: i32 = -1,
        member_id: String,
        group_instance_id: Option<String> [5..],
        protocol_type: String,
        protocols: Vec<JoinGroupRequestProtocol>,
        reason: Option<String> [8..],
    }
    JoinGroupRequestProtocol: Encode {
        name: String,
        metadata: Vec<u8>,
    }
    JoinGroupResponse: Decode {
        throttle_time_ms: i32,
        error_code: Code,
        generation_id: i32 = -1,
        protocol_type: Option<String> [7..],
        protocol_name: Option<String>,
        leader: String,
        skip_assignment: bool [9..],
        member_id: String,
        members: Vec<JoinGroupResponseMember>,
    }
    JoinGroupResponseMember: Decode {
        member_id: String,
        group_instance_id: Option<String> [5..],
        metadata: Vec<u8>,
    }

    SyncGroupRequest: Encode {
        group_id: String,
        generation_id: i32,
        member_id: String,
        group_instance_id: Option<String> [3..],
        protocol_type: Option<String> [5..],
        protocol_name: Option<String> [5..],
        assignments: Vec<SyncGroupRequestAssignment>,
    }
    SyncGroupRequestAssignment: Encode {
        member_id: String,
        assignment: Vec<u8>,
    }
    SyncGroupResponse: Decode {
        throttle_time_ms: i32,
        error_code: Code,
        protocol_type: Option<String> [5..],
        protocol_name: Option<String> [5..],
        assignment: Vec<u8>,
    }

    HeartbeatRequest: Encode {
        group_id: String,
        generation_id: i32,
        member_id: String,
        group_instance_id: Option<String> [3..],
    }
    HeartbeatResponse: Decode {
        throttle_time_ms: i32,
        error_code: Code,
    }

    LeaveGroupRequest: Encode {
        group_id: String,
        member_id: String [0..=2],
        members: Vec<MemberIdentity> [3..],
    }
    MemberIdentity: Encode {
        member_id: String,
        group_instance_id: Option<String>,
        reason: Option<String> [5..],
    }
    LeaveGroupResponse: Decode {
        throttle_time_ms: i32,
        error_code: Code,
        members: Vec<MemberResponse> [3..],
    }
    MemberResponse: Decode {
        member_id: String,
        _: Option<String>, // The instance id.
        error_code: Code,
    }

    /// `None` and -1 mean unchanged since the last heartbeat.
    ConsumerGroupHeartbeatRequest: Encode {
        group_id: String,
        member_id: String,
        member_epoch: i32,
        instance_id: Option<String>,
        rack_id: Option<String>,
        rebalance_timeout_ms: i32 = -1,
        subscribed_topic_names: Option<Vec<TopicName>>,
        /// Version 0 cannot carry a pattern.
        subscribed_topic_regex: Option<String> [1..],
        server_assignor: Option<String>,
        topic_partitions: Option<Vec<TopicPartitions>>,
    }
    ConsumerGroupHeartbeatResponse: Decode {
        throttle_time_ms: i32,
        error_code: Code,
        error_message: Option<String>,
        member_id: Option<String>,
        member_epoch: i32,
        heartbeat_interval_ms: i32,
        /// The whole target, or `None` if it has not changed.
        assignment: Option<Vec<TopicPartitions>>,
    }
    TopicPartitions: Encode & Decode {
        topic_id: TopicId,
        partitions: Vec<i32>,
    }
}

/// An assignment travels as a nullable struct around the array.
impl Decode for Option<Vec<TopicPartitions>> {
    fn decode(r: &mut Reader<'_>) -> Result<Self, Flaw> {
        if r.get::<i8>()? < 0 {
            return Ok(None);
        }
        let topics = r.get()?;
        r.tags()?;
        Ok(Some(topics))
    }
}

exchange!(JoinGroup: JoinGroupRequest => JoinGroupResponse);
exchange!(SyncGroup: SyncGroupRequest => SyncGroupResponse);
exchange!(Heartbeat: HeartbeatRequest => HeartbeatResponse);
exchange!(LeaveGroup: LeaveGroupRequest => LeaveGroupResponse);
exchange!(ConsumerGroupHeartbeat: ConsumerGroupHeartbeatRequest => ConsumerGroupHeartbeatResponse);
