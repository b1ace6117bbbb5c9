use super::*;

#[test]
fn connection_requests_are_read_as_written() {
    reads_as(&ApiVersionsRequest::default(), Api::ApiVersions.versions(), |v| {
        theirs::ApiVersionsRequest::default()
            .with_client_software_name(since(v, 3, text("pinlane")))
            .with_client_software_version(since(v, 3, text(env!("CARGO_PKG_VERSION"))))
    });
    reads_as(&SaslHandshakeRequest { mechanism: "PLAIN".into() }, Api::SaslHandshake.versions(), |_| {
        theirs::SaslHandshakeRequest::default().with_mechanism(text("PLAIN"))
    });
    let request = SaslAuthenticateRequest { auth_bytes: AuthBytes(b"secret".into()) };
    reads_as(&request, Api::SaslAuthenticate.versions(), |_| {
        theirs::SaslAuthenticateRequest::default().with_auth_bytes("secret".into())
    });
    assert_eq!(format!("{request:?}"), "SaslAuthenticateRequest { auth_bytes: <hidden> }");
}

#[test]
fn lookups_are_read_as_written() {
    let request = MetadataRequest { topics: Some(vec!["t".into()]), allow_auto_topic_creation: true };
    let topic = theirs::metadata_request::MetadataRequestTopic::default().with_name(Some(text("t")));
    reads_as(&request, Api::Metadata.versions(), |_| {
        theirs::MetadataRequest::default().with_topics(Some(vec![topic.clone()]))
    });
    reads_as(&MetadataRequest::default(), Api::Metadata.versions(), |_| {
        theirs::MetadataRequest::default().with_topics(None).with_allow_auto_topic_creation(false)
    });
    reads_as(&FindCoordinatorRequest { key: "g".into(), ..Default::default() }, Api::FindCoordinator.versions(), |v| {
        let request = theirs::FindCoordinatorRequest::default();
        if v < 4 { request.with_key(text("g")) } else { request.with_coordinator_keys(vec![text("g")]) }
    });
}

#[test]
fn a_fetch_is_read_as_written() {
    use theirs::fetch_request as their;
    let partitions =
        vec![FetchPartition { partition: 3, current_leader_epoch: 2, fetch_offset: 40, partition_max_bytes: 9 }];
    let request = FetchRequest {
        max_wait_ms: 500,
        min_bytes: 1,
        max_bytes: 99,
        read_committed: true,
        session_id: 5,
        session_epoch: 6,
        topics: vec![FetchTopic { topic: "t".into(), topic_id: ID, partitions }],
        forgotten_topics_data: vec![ForgottenTopic { topic: "t".into(), topic_id: ID, partitions: vec![4] }],
        rack_id: "r".into(),
        by_name: true,
    };
    reads_as(&request, Api::Fetch.versions(), |v| {
        let (name, id): (theirs::TopicName, _) = (text(if v < 13 { "t" } else { "" }), since(v, 13, UUID));
        let partition =
            their::FetchPartition::default().with_partition(3).with_current_leader_epoch(known_since(v, 9, 2));
        let partition = partition.with_fetch_offset(40).with_partition_max_bytes(9);
        let topic = their::FetchTopic::default().with_topic(name.clone()).with_topic_id(id);
        let forgotten = their::ForgottenTopic::default().with_topic(name).with_topic_id(id).with_partitions(vec![4]);
        theirs::FetchRequest::default()
            .with_max_wait_ms(500)
            .with_min_bytes(1)
            .with_max_bytes(99)
            .with_isolation_level(1)
            .with_session_id(since(v, 7, 5))
            .with_session_epoch(known_since(v, 7, 6))
            .with_topics(vec![topic.with_partitions(vec![partition])])
            .with_forgotten_topics_data(since(v, 7, vec![forgotten]))
            .with_rack_id(since(v, 11, text("r")))
    });
}

#[test]
fn offset_lookups_are_read_as_a_consumers() {
    use theirs::{list_offsets_request as list, offset_for_leader_epoch_request as epoch};
    let partitions = vec![ListOffsetsPartition { partition_index: 3, current_leader_epoch: 2, timestamp: -2 }];
    let topics = vec![ListOffsetsTopic { name: "t".into(), partitions }];
    reads_as(&ListOffsetsRequest { read_committed: true, topics, timeout_ms: 8 }, Api::ListOffsets.versions(), |v| {
        let partition = list::ListOffsetsPartition::default()
            .with_partition_index(3)
            .with_current_leader_epoch(known_since(v, 4, 2));
        let topic = list::ListOffsetsTopic::default().with_name(text("t"));
        theirs::ListOffsetsRequest::default()
            .with_replica_id((-1).into())
            .with_isolation_level(1)
            .with_topics(vec![topic.with_partitions(vec![partition.with_timestamp(-2)])])
            .with_timeout_ms(since(v, 10, 8))
    });

    let partitions = vec![OffsetForLeaderPartition { partition: 3, current_leader_epoch: 2, leader_epoch: 1 }];
    let topics = vec![OffsetForLeaderTopic { topic: "t".into(), partitions }];
    reads_as(&OffsetForLeaderEpochRequest { topics }, Api::OffsetForLeaderEpoch.versions(), |_| {
        let partition = epoch::OffsetForLeaderPartition::default().with_partition(3).with_current_leader_epoch(2);
        let topic = epoch::OffsetForLeaderTopic::default().with_topic(text("t"));
        theirs::OffsetForLeaderEpochRequest::default()
            .with_replica_id((-1).into())
            .with_topics(vec![topic.with_partitions(vec![partition.with_leader_epoch(1)])])
    });
}

/// kafka-protocol stops at version 9 of the offset requests. The bytes for 10 are those that kafka-clients 4.4.0 writes.
fn assert_version_10<R: ApiRequest>(request: &R, hex: &str) {
    let mut frame = Vec::new();
    encode_request(&mut frame, request, 10, CORRELATION, "");
    assert_eq!(frame[15..], unhex(hex));
}

#[test]
fn a_commit_is_read_as_written() {
    use theirs::offset_commit_request as their;
    let partitions = vec![OffsetCommitRequestPartition {
        partition_index: 3,
        committed_offset: 40,
        committed_leader_epoch: 2,
        committed_metadata: String::new(),
    }];
    let request = OffsetCommitRequest {
        group_id: "g".into(),
        generation_id_or_member_epoch: 5,
        member_id: "m".into(),
        group_instance_id: Some("i".into()),
        topics: vec![OffsetCommitRequestTopic { name: "t".into(), topic_id: ID, partitions }],
    };
    reads_as(&request, *Api::OffsetCommit.versions().start()..=9, |v| {
        let partition = their::OffsetCommitRequestPartition::default().with_partition_index(3);
        let partition = partition.with_committed_offset(40).with_committed_leader_epoch(known_since(v, 6, 2));
        let topic = their::OffsetCommitRequestTopic::default().with_name(text("t"));
        theirs::OffsetCommitRequest::default()
            .with_group_id(text("g"))
            .with_generation_id_or_member_epoch(5)
            .with_member_id(text("m"))
            .with_group_instance_id(since(v, 7, Some(text("i"))))
            .with_topics(vec![topic.with_partitions(vec![partition])])
    });
    let java = "026700000005026d02690207070707070707070707070707070707020000000300000000000000280000000201000000";
    assert_version_10(&request, java);
}

#[test]
fn an_offset_fetch_has_one_shape_at_every_version() {
    use theirs::offset_fetch_request as their;
    let request = OffsetFetchRequest {
        group_id: "g".into(),
        member_id: Some("m".into()),
        member_epoch: 5,
        topics: Some(vec![OffsetFetchRequestTopic { name: "t".into(), topic_id: ID, partition_indexes: vec![3, 4] }]),
        require_stable: true,
    };
    reads_as(&request, *Api::OffsetFetch.versions().start()..=9, |v| {
        let request = theirs::OffsetFetchRequest::default().with_require_stable(v >= 7);
        if v < 8 {
            let topic =
                their::OffsetFetchRequestTopic::default().with_name(text("t")).with_partition_indexes(vec![3, 4]);
            return request.with_group_id(text("g")).with_topics(Some(vec![topic]));
        }
        let topic = their::OffsetFetchRequestTopics::default().with_name(text("t")).with_partition_indexes(vec![3, 4]);
        let group = their::OffsetFetchRequestGroup::default().with_group_id(text("g")).with_topics(Some(vec![topic]));
        request.with_groups(vec![if v < 9 {
            group
        } else {
            group.with_member_id(Some(text("m"))).with_member_epoch(5)
        }])
    });
    assert_version_10(&request, "020267026d00000005020707070707070707070707070707070703000000030000000400000100");
}

#[test]
fn writes_are_read_as_written() {
    use theirs::produce_request as their;
    reads_as(&InitProducerIdRequest::default(), Api::InitProducerId.versions(), |_| {
        theirs::InitProducerIdRequest::default().with_transactional_id(None).with_transaction_timeout_ms(i32::MAX)
    });
    let partition_data = vec![PartitionProduceData { index: 3, records: vec![1; 200].into() }];
    let topic_data = vec![TopicProduceData { name: "t".into(), partition_data }];
    reads_as(
        &ProduceRequest { timeout_ms: 8, topic_data, ..ProduceRequest::default() },
        Api::Produce.versions(),
        |_| {
            let partition =
                their::PartitionProduceData::default().with_index(3).with_records(Some(vec![1; 200].into()));
            let topic = their::TopicProduceData::default().with_name(text("t")).with_partition_data(vec![partition]);
            theirs::ProduceRequest::default().with_acks(-1).with_timeout_ms(8).with_topic_data(vec![topic])
        },
    );
}

fn offering(api: Api, min_version: i16, max_version: i16) -> Versions {
    let api_keys = vec![ApiVersion { api_key: api.key(), min_version, max_version }];
    Versions::from(&ApiVersionsResponse { api_keys, ..ApiVersionsResponse::default() })
}

#[test]
fn a_topic_without_an_id_keeps_a_request_on_names() {
    for (topic_id, fetch, offsets) in [(ID, 18, 10), (TopicId::NONE, 12, 9)] {
        let versions = offering(Api::Fetch, 0, 99);
        let topics = vec![FetchTopic { topic_id, ..FetchTopic::default() }];
        assert_eq!(versions.pick(&FetchRequest { topics, ..FetchRequest::default() }), Ok(fetch));
        let forgotten_topics_data = vec![ForgottenTopic { topic_id, ..ForgottenTopic::default() }];
        assert_eq!(versions.pick(&FetchRequest { forgotten_topics_data, ..FetchRequest::default() }), Ok(fetch));
        assert_eq!(versions.pick(&FetchRequest { by_name: true, ..FetchRequest::default() }), Ok(12));

        let topics = vec![OffsetCommitRequestTopic { topic_id, ..OffsetCommitRequestTopic::default() }];
        assert_eq!(OffsetCommitRequest { topics, ..OffsetCommitRequest::default() }.max_version(), offsets);
        let topics = Some(vec![OffsetFetchRequestTopic { topic_id, ..OffsetFetchRequestTopic::default() }]);
        assert_eq!(OffsetFetchRequest { topics, ..OffsetFetchRequest::default() }.max_version(), offsets);
    }
}

#[test]
fn a_broker_without_a_shared_version_is_named_with_both_ranges() {
    assert_eq!(offering(Api::Fetch, 0, 11).best(Api::Fetch), Some(11));
    assert_eq!(offering(Api::Fetch, 19, 20).best(Api::Fetch), None);
    let message = |versions: Versions| versions.pick(&FetchRequest::default()).unwrap_err().to_string();
    assert!(message(offering(Api::Fetch, 0, 3)).contains("Fetch versions 0 to 3 and pinlane 4 to 18"));
    assert!(message(Versions::default()).contains("no version of Fetch"));
}
