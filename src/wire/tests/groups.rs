use super::*;

const CODE: Code = Code::REBALANCE_IN_PROGRESS;

fn some(text: &str) -> Option<String> {
    Some(text.into())
}

#[test]
fn a_join_goes_both_ways() {
    let request = JoinGroupRequest {
        group_id: "g".into(),
        session_timeout_ms: 8,
        rebalance_timeout_ms: 9,
        member_id: "m".into(),
        group_instance_id: some("i"),
        protocol_type: "consumer".into(),
        protocols: vec![JoinGroupRequestProtocol { name: "range".into(), metadata: b"x".into() }],
        reason: some("why"),
    };
    reads_as(&request, Api::JoinGroup.versions(), |v| {
        let protocol = theirs::join_group_request::JoinGroupRequestProtocol::default().with_name(text("range"));
        theirs::JoinGroupRequest::default()
            .with_group_id(text("g"))
            .with_session_timeout_ms(8)
            .with_rebalance_timeout_ms(9)
            .with_member_id(text("m"))
            .with_group_instance_id(since(v, 5, Some(text("i"))))
            .with_protocol_type(text("consumer"))
            .with_protocols(vec![protocol.with_metadata("x".into())])
            .with_reason(since(v, 8, Some(text("why"))))
    });
    decodes::<JoinGroupRequest, _>(Api::JoinGroup.versions(), |v| {
        let member = theirs::join_group_response::JoinGroupResponseMember::default().with_member_id(text("o"));
        let response = theirs::JoinGroupResponse::default()
            .with_throttle_time_ms(9)
            .with_error_code(27)
            .with_generation_id(5)
            .with_protocol_type(since(v, 7, Some(text("consumer"))))
            .with_protocol_name(Some(text("range")))
            .with_leader(text("l"))
            .with_skip_assignment(v >= 9)
            .with_member_id(text("m"))
            .with_members(vec![member.with_group_instance_id(since(v, 5, Some(text("i")))).with_metadata("x".into())]);
        let member = JoinGroupResponseMember {
            member_id: "o".into(),
            group_instance_id: since(v, 5, some("i")),
            metadata: b"x".into(),
        };
        let expected = JoinGroupResponse {
            throttle_time_ms: 9,
            error_code: CODE,
            generation_id: 5,
            protocol_type: since(v, 7, some("consumer")),
            protocol_name: some("range"),
            leader: "l".into(),
            skip_assignment: v >= 9,
            member_id: "m".into(),
            members: vec![member],
        };
        (response, expected)
    });
}

#[test]
fn a_sync_goes_both_ways() {
    let request = SyncGroupRequest {
        group_id: "g".into(),
        generation_id: 5,
        member_id: "m".into(),
        group_instance_id: some("i"),
        protocol_type: some("consumer"),
        protocol_name: some("range"),
        assignments: vec![SyncGroupRequestAssignment { member_id: "o".into(), assignment: b"x".into() }],
    };
    reads_as(&request, Api::SyncGroup.versions(), |v| {
        let assignment = theirs::sync_group_request::SyncGroupRequestAssignment::default().with_member_id(text("o"));
        theirs::SyncGroupRequest::default()
            .with_group_id(text("g"))
            .with_generation_id(5)
            .with_member_id(text("m"))
            .with_group_instance_id(since(v, 3, Some(text("i"))))
            .with_protocol_type(since(v, 5, Some(text("consumer"))))
            .with_protocol_name(since(v, 5, Some(text("range"))))
            .with_assignments(vec![assignment.with_assignment("x".into())])
    });
    decodes::<SyncGroupRequest, _>(Api::SyncGroup.versions(), |v| {
        let response = theirs::SyncGroupResponse::default()
            .with_throttle_time_ms(9)
            .with_error_code(27)
            .with_protocol_type(since(v, 5, Some(text("consumer"))))
            .with_protocol_name(since(v, 5, Some(text("range"))))
            .with_assignment("x".into());
        let (protocol_type, protocol_name) = since(v, 5, (some("consumer"), some("range")));
        let assignment = b"x".into();
        (
            response,
            SyncGroupResponse { throttle_time_ms: 9, error_code: CODE, protocol_type, protocol_name, assignment },
        )
    });
}

#[test]
fn a_heartbeat_and_a_leave_go_both_ways() {
    let request =
        HeartbeatRequest { group_id: "g".into(), generation_id: 5, member_id: "m".into(), group_instance_id: None };
    reads_as(&request, Api::Heartbeat.versions(), |_| {
        theirs::HeartbeatRequest::default().with_group_id(text("g")).with_generation_id(5).with_member_id(text("m"))
    });
    decodes::<HeartbeatRequest, _>(Api::Heartbeat.versions(), |_| {
        let response = theirs::HeartbeatResponse::default().with_throttle_time_ms(9).with_error_code(27);
        (response, HeartbeatResponse { throttle_time_ms: 9, error_code: CODE })
    });

    let members = vec![MemberIdentity { member_id: "m".into(), group_instance_id: some("i"), reason: some("why") }];
    reads_as(
        &LeaveGroupRequest { group_id: "g".into(), member_id: "m".into(), members },
        Api::LeaveGroup.versions(),
        |v| {
            let member = theirs::leave_group_request::MemberIdentity::default().with_member_id(text("m"));
            let member = member.with_group_instance_id(Some(text("i"))).with_reason(since(v, 5, Some(text("why"))));
            let request = theirs::LeaveGroupRequest::default().with_group_id(text("g"));
            if v < 3 { request.with_member_id(text("m")) } else { request.with_members(vec![member]) }
        },
    );
    decodes::<LeaveGroupRequest, _>(Api::LeaveGroup.versions(), |v| {
        let member = theirs::leave_group_response::MemberResponse::default().with_member_id(text("m"));
        let response = theirs::LeaveGroupResponse::default().with_throttle_time_ms(9).with_error_code(27);
        let members = since(v, 3, vec![MemberResponse { member_id: "m".into(), error_code: Code(25) }]);
        let expected = LeaveGroupResponse { throttle_time_ms: 9, error_code: CODE, members };
        (response.with_members(since(v, 3, vec![member.with_error_code(25)])), expected)
    });
}

#[test]
fn a_groups_description_goes_both_ways() {
    use theirs::describe_groups_response as their;
    reads_as(&DescribeGroupsRequest { groups: vec!["g".into()] }, Api::DescribeGroups.versions(), |_| {
        theirs::DescribeGroupsRequest::default().with_groups(vec![text("g")])
    });
    decodes::<DescribeGroupsRequest, _>(Api::DescribeGroups.versions(), |_| {
        let member =
            their::DescribedGroupMember::default().with_member_id(text("m")).with_member_assignment("x".into());
        let group = their::DescribedGroup::default().with_error_code(27).with_group_state(text("Stable"));
        let response = theirs::DescribeGroupsResponse::default().with_groups(vec![group.with_members(vec![member])]);
        let member =
            DescribedGroupMember { member_id: "m".into(), member_assignment: b"x".into(), ..Default::default() };
        let group = DescribedGroup {
            error_code: CODE,
            group_state: "Stable".into(),
            members: vec![member],
            ..Default::default()
        };
        (response, DescribeGroupsResponse { throttle_time_ms: 0, groups: vec![group] })
    });
}

#[test]
fn a_subscription_may_end_where_an_earlier_version_does_but_not_inside_a_field() {
    // kafka-go writes version 1, the topic "t" and no user data.
    let from_kafka_go = unhex("000100000001000174ffffffff");
    let expected = ConsumerProtocolSubscription { topics: vec!["t".into()], ..Default::default() };
    assert_eq!(ConsumerProtocolSubscription::from_bytes(&from_kafka_go), Ok(expected));
    assert!(ConsumerProtocolSubscription::from_bytes(&[&from_kafka_go[..], &[0, 0, 0, 1, 0]].concat()).is_err());
}

#[test]
fn a_consumer_heartbeat_goes_both_ways_and_keeps_null_apart_from_empty() {
    use theirs::{consumer_group_heartbeat_request as asked, consumer_group_heartbeat_response as told};
    let versions = || Api::ConsumerGroupHeartbeat.versions();
    reads_as(&ConsumerGroupHeartbeatRequest::default(), versions(), |_| {
        theirs::ConsumerGroupHeartbeatRequest::default()
    });
    for count in [None, Some(0), Some(2)] {
        let ours = count.map(|count| vec![TopicPartitions { topic_id: ID, partitions: vec![3, 4] }; count]);
        let request = ConsumerGroupHeartbeatRequest {
            group_id: "g".into(),
            member_id: "m".into(),
            member_epoch: 5,
            instance_id: some("i"),
            rack_id: some("r"),
            rebalance_timeout_ms: 8,
            subscribed_topic_names: Some(vec!["t".into()]),
            subscribed_topic_regex: some("t.*"),
            server_assignor: some("range"),
            topic_partitions: ours.clone(),
        };
        reads_as(&request, versions(), |v| {
            let owned = asked::TopicPartitions::default().with_topic_id(UUID).with_partitions(vec![3, 4]);
            theirs::ConsumerGroupHeartbeatRequest::default()
                .with_group_id(text("g"))
                .with_member_id(text("m"))
                .with_member_epoch(5)
                .with_instance_id(Some(text("i")))
                .with_rack_id(Some(text("r")))
                .with_rebalance_timeout_ms(8)
                .with_subscribed_topic_names(Some(vec![text("t")]))
                .with_subscribed_topic_regex(since(v, 1, Some(text("t.*"))))
                .with_server_assignor(Some(text("range")))
                .with_topic_partitions(count.map(|count| vec![owned; count]))
        });
        decodes::<ConsumerGroupHeartbeatRequest, _>(versions(), |_| {
            let target = told::TopicPartitions::default().with_topic_id(UUID).with_partitions(vec![3, 4]);
            let response = theirs::ConsumerGroupHeartbeatResponse::default()
                .with_throttle_time_ms(9)
                .with_error_code(27)
                .with_error_message(Some(text("no")))
                .with_member_id(Some(text("m")))
                .with_member_epoch(5)
                .with_heartbeat_interval_ms(8)
                .with_assignment(
                    count.map(|count| told::Assignment::default().with_topic_partitions(vec![target; count])),
                );
            let expected = ConsumerGroupHeartbeatResponse {
                throttle_time_ms: 9,
                error_code: CODE,
                error_message: some("no"),
                member_id: some("m"),
                member_epoch: 5,
                heartbeat_interval_ms: 8,
                assignment: ours.clone(),
            };
            (response, expected)
        });
    }
}

/// A payload that claims `version`. One past the newest has a field more.
fn payload(message: &impl Encodable, version: i16) -> Vec<u8> {
    let mut bytes = version.to_be_bytes().to_vec();
    message.encode(&mut bytes, version.min(3)).unwrap();
    bytes.extend(since(version, 4, vec![1, 2, 3]));
    bytes
}

#[test]
fn member_payloads_of_every_version_go_both_ways() {
    use theirs::{consumer_protocol_assignment as assigned, consumer_protocol_subscription as owned};
    let topics = vec![ConsumerProtocolTopic { topic: "t".into(), partitions: vec![3, 4] }];
    for v in 0..=4 {
        let generation_id = if v >= 2 { 5 } else { -1 };
        let topic = owned::TopicPartition::default().with_topic(text("t")).with_partitions(vec![3, 4]);
        let their_subscription = theirs::ConsumerProtocolSubscription::default()
            .with_topics(vec![text("t")])
            .with_user_data(Some("x".into()))
            .with_owned_partitions(since(v, 1, vec![topic]))
            .with_generation_id(generation_id)
            .with_rack_id(since(v, 3, Some(text("r"))));
        let subscription = ConsumerProtocolSubscription {
            topics: vec!["t".into()],
            user_data: Some(b"x".into()),
            owned_partitions: since(v, 1, topics.clone()),
            generation_id,
            rack_id: since(v, 3, some("r")),
        };
        assert_eq!(subscription.to_bytes(), payload(&their_subscription, 3));
        assert_eq!(ConsumerProtocolSubscription::from_bytes(&payload(&their_subscription, v)), Ok(subscription));

        let topic = assigned::TopicPartition::default().with_topic(text("t")).with_partitions(vec![3, 4]);
        let their_assignment = theirs::ConsumerProtocolAssignment::default().with_assigned_partitions(vec![topic]);
        let assignment = ConsumerProtocolAssignment { assigned_partitions: topics.clone(), user_data: None };
        assert_eq!(assignment.to_bytes(), payload(&their_assignment, 3));
        assert_eq!(ConsumerProtocolAssignment::from_bytes(&payload(&their_assignment, v)), Ok(assignment));
    }
    assert_eq!(ConsumerProtocolAssignment::from_bytes(&[]), Ok(ConsumerProtocolAssignment::default()));
    for bad in ["00", "ffff00000000ffffffff", "00007fffffff"] {
        assert!(ConsumerProtocolAssignment::from_bytes(&unhex(bad)).is_err());
        assert!(ConsumerProtocolSubscription::from_bytes(&unhex(bad)).is_err());
    }
}
