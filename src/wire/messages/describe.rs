//! The messages that list groups and describe their members.

use super::*;

messages! {
    ListGroupsRequest: Encode {
        /// An empty list asks for groups in every state.
        states_filter: Vec<String> [4..],
    }
    ListGroupsResponse: Decode {
        throttle_time_ms: i32,
        error_code: Code,
        groups: Vec<ListedGroup>,
    }
    ListedGroup: Decode {
        group_id: String,
        protocol_type: String,
        group_state: String [4..],
    }

    DescribeGroupsRequest: Encode {
        groups: Vec<String>,
        _: bool [3..], // This declines the authorized operations.
    }
    DescribeGroupsResponse: Decode {
        throttle_time_ms: i32,
        groups: Vec<DescribedGroup>,
    }
    /// A group that does not exist, or that uses KIP-848, is described as `Dead`, with no error and no members.
    DescribedGroup: Decode {
        error_code: Code,
        group_id: String,
        group_state: String,
        protocol_type: String,
        _: String, // The assignor.
        members: Vec<DescribedGroupMember>,
        _: i32 [3..], // The authorized operations.
    }
    DescribedGroupMember: Decode {
        member_id: String,
        group_instance_id: Option<String> [4..],
        client_id: String,
        client_host: String,
        _: Vec<u8>, // The subscription.
        member_assignment: Vec<u8>,
    }

    ConsumerGroupDescribeRequest: Encode {
        group_ids: Vec<String>,
        include_authorized_operations: bool,
    }
    ConsumerGroupDescribeResponse: Decode {
        throttle_time_ms: i32,
        groups: Vec<DescribedConsumerGroup>,
    }
    DescribedConsumerGroup: Decode {
        error_code: Code,
        _: Option<String>, // The error's message.
        _: String, // The group id.
        group_state: String,
        _: i32, // The group's epoch.
        _: i32, // The assignment's epoch.
        _: String, // The assignor.
        members: Vec<DescribedConsumerGroupMember>,
        _: i32, // Authorized operations.
    }
    DescribedConsumerGroupMember: Decode {
        member_id: String,
        instance_id: Option<String>,
        _: Option<String>, // The rack.
        _: i32, // The member's epoch.
        client_id: String,
        client_host: String,
        _: Vec<String>, // The subscribed topics.
        _: Option<String>, // The subscribed pattern.
        assignment: DescribedAssignment,
        _: DescribedAssignment, // The target assignment.
    }
    DescribedAssignment: Decode {
        topic_partitions: Vec<DescribedAssignmentTopic>,
    }
    DescribedAssignmentTopic: Decode {
        _: TopicId,
        topic_name: TopicName,
        partitions: Vec<i32>,
    }
}

exchange!(ListGroups: ListGroupsRequest => ListGroupsResponse);
exchange!(DescribeGroups: DescribeGroupsRequest => DescribeGroupsResponse);
exchange!(ConsumerGroupDescribe: ConsumerGroupDescribeRequest => ConsumerGroupDescribeResponse);
