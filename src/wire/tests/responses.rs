use super::*;
use crate::wire::codec::Flaw;

const CODE: Code = Code::NOT_LEADER_OR_FOLLOWER;

fn their_versions(code: i16) -> theirs::ApiVersionsResponse {
    let offer =
        theirs::api_versions_response::ApiVersion::default().with_api_key(18).with_min_version(1).with_max_version(2);
    theirs::ApiVersionsResponse::default().with_error_code(code).with_api_keys(vec![offer])
}

#[test]
fn connection_responses_decode() {
    decodes::<ApiVersionsRequest, _>(Api::ApiVersions.versions(), |v| {
        let api_keys = vec![ApiVersion { api_key: 18, min_version: 1, max_version: 2 }];
        let throttle_time_ms = since(v, 1, 9);
        let response = their_versions(6).with_throttle_time_ms(throttle_time_ms).with_finalized_features_epoch(4);
        (response, ApiVersionsResponse { error_code: CODE, api_keys, throttle_time_ms, ..Default::default() })
    });
    decodes::<SaslHandshakeRequest, _>(Api::SaslHandshake.versions(), |_| {
        let response = theirs::SaslHandshakeResponse::default().with_error_code(6).with_mechanisms(vec![text("A")]);
        (response, SaslHandshakeResponse { error_code: CODE, mechanisms: vec!["A".into()] })
    });
    decodes::<SaslAuthenticateRequest, _>(Api::SaslAuthenticate.versions(), |v| {
        let auth_bytes = AuthBytes(b"x".into());
        let session_lifetime_ms = since(v, 1, 8);
        let response = theirs::SaslAuthenticateResponse::default().with_error_code(6).with_auth_bytes("x".into());
        let response = response.with_error_message(Some(text("no"))).with_session_lifetime_ms(session_lifetime_ms);
        let error_message = Some("no".into());
        (response, SaslAuthenticateResponse { error_code: CODE, error_message, auth_bytes, session_lifetime_ms })
    });
}

#[test]
fn a_refusal_of_api_versions_decodes_in_either_layout() {
    for layout in [0, 3] {
        let reply = decode_response::<ApiVersionsRequest>(&frame(&their_versions(35), layout), 3, CORRELATION).unwrap();
        assert_eq!(reply.error_code, Code::UNSUPPORTED_VERSION);
        assert_eq!(Versions::from(&reply).best(Api::ApiVersions), Some(2));
    }
}

#[test]
fn a_reply_to_another_request_or_with_a_false_count_is_refused() {
    let decode =
        |frame: &[u8], correlation| decode_response::<SaslHandshakeRequest>(frame, 1, correlation).unwrap_err();
    let api = Api::SaslHandshake;
    let frame = unhex("0000000100007fffffff");
    assert_eq!(decode(&frame, 2), WireError::Correlation { api, expected: 2, found: 1 });
    assert_eq!(decode(&frame, 1), WireError::Malformed { api, version: 1, flaw: Flaw::Truncated });
    assert_eq!(decode(&unhex("000000010000fffffffe"), 1), WireError::Malformed { api, version: 1, flaw: Flaw::Length });
}

#[test]
fn metadata_decodes() {
    use theirs::metadata_response as their;
    decodes::<MetadataRequest, _>(Api::Metadata.versions(), |v| {
        let broker = their::MetadataResponseBroker::default().with_node_id(1.into()).with_host(text("host"));
        let partition = their::MetadataResponsePartition::default()
            .with_error_code(6)
            .with_partition_index(3)
            .with_leader_id(1.into())
            .with_leader_epoch(known_since(v, 7, 2))
            .with_replica_nodes(vec![1.into(), 4.into()])
            .with_isr_nodes(vec![1.into()])
            .with_offline_replicas(since(v, 5, vec![4.into()]));
        let topic = their::MetadataResponseTopic::default()
            .with_name(Some(text("t")))
            .with_topic_id(since(v, 10, UUID))
            .with_is_internal(true)
            .with_partitions(vec![partition])
            .with_unknown_tagged_field(5, "new".into());
        let response = theirs::MetadataResponse::default()
            .with_throttle_time_ms(9)
            .with_brokers(vec![broker.with_port(9092).with_rack(Some(text("r")))])
            .with_cluster_id(Some(text("c")))
            .with_topics(vec![topic])
            .with_error_code(since(v, 13, 6));
        let partitions = vec![MetadataResponsePartition {
            error_code: CODE,
            partition_index: 3,
            leader_id: BrokerId(1),
            leader_epoch: known_since(v, 7, 2),
            replica_nodes: vec![BrokerId(1), BrokerId(4)],
            isr_nodes: vec![BrokerId(1)],
            offline_replicas: since(v, 5, vec![BrokerId(4)]),
        }];
        let name = "t".into();
        let topic_id = since(v, 10, ID);
        let expected = MetadataResponse {
            throttle_time_ms: 9,
            brokers: vec![MetadataResponseBroker { node_id: BrokerId(1), address: address(), rack: Some("r".into()) }],
            cluster_id: Some("c".into()),
            topics: vec![MetadataResponseTopic {
                error_code: Code::NONE,
                name,
                topic_id,
                is_internal: true,
                partitions,
            }],
            error_code: since(v, 13, CODE),
        };
        (response, expected)
    });
}

#[test]
fn a_coordinator_has_one_shape_at_every_version() {
    decodes::<FindCoordinatorRequest, _>(Api::FindCoordinator.versions(), |v| {
        let response = theirs::FindCoordinatorResponse::default().with_throttle_time_ms(9);
        let response = if v < 4 {
            let response = response.with_node_id(1.into()).with_host(text("host")).with_port(9092);
            response.with_error_code(6).with_error_message(Some(text("no")))
        } else {
            let one = theirs::find_coordinator_response::Coordinator::default().with_key(text("g"));
            let one = one.with_node_id(1.into()).with_host(text("host")).with_port(9092);
            response.with_coordinators(vec![one.with_error_code(6).with_error_message(Some(text("no")))])
        };
        let error_message = Some("no".into());
        let node_id = BrokerId(1);
        let address = address();
        (response, FindCoordinatorResponse { throttle_time_ms: 9, error_code: CODE, error_message, node_id, address })
    });
}

#[test]
fn offset_lookups_decode() {
    use theirs::{list_offsets_response as list, offset_for_leader_epoch_response as epoch};
    decodes::<ListOffsetsRequest, _>(Api::ListOffsets.versions(), |v| {
        let partition = list::ListOffsetsPartitionResponse::default().with_partition_index(3).with_error_code(6);
        let partition = partition.with_timestamp(8).with_offset(40).with_leader_epoch(known_since(v, 4, 2));
        let topic = list::ListOffsetsTopicResponse::default().with_name(text("t")).with_partitions(vec![partition]);
        let partition = ListOffsetsPartitionResponse {
            partition_index: 3,
            error_code: CODE,
            timestamp: 8,
            offset: 40,
            leader_epoch: known_since(v, 4, 2),
        };
        let topics = vec![ListOffsetsTopicResponse { name: "t".into(), partitions: vec![partition] }];
        let response = theirs::ListOffsetsResponse::default().with_throttle_time_ms(9).with_topics(vec![topic]);
        (response, ListOffsetsResponse { throttle_time_ms: 9, topics })
    });
    decodes::<OffsetForLeaderEpochRequest, _>(Api::OffsetForLeaderEpoch.versions(), |_| {
        let partition = epoch::EpochEndOffset::default().with_error_code(6).with_partition(3);
        let topic = epoch::OffsetForLeaderTopicResult::default().with_topic(text("t"));
        let topic = topic.with_partitions(vec![partition.with_leader_epoch(2).with_end_offset(40)]);
        let partitions = vec![EpochEndOffset { error_code: CODE, partition: 3, leader_epoch: 2, end_offset: 40 }];
        let topics = vec![OffsetForLeaderTopicResult { topic: "t".into(), partitions }];
        let response =
            theirs::OffsetForLeaderEpochResponse::default().with_throttle_time_ms(9).with_topics(vec![topic]);
        (response, OffsetForLeaderEpochResponse { throttle_time_ms: 9, topics })
    });
}

/// kafka-protocol stops at version 9 of the offset requests. The bytes for 10 are those that kafka-clients 4.4.0 writes.
fn version_10<R: ApiRequest>(hex: &str) -> R::Response {
    decode_response::<R>(&unhex(&format!("0000000100{hex}")), 10, 1).unwrap()
}

#[test]
fn the_answer_to_a_commit_decodes() {
    use theirs::offset_commit_response as their;
    let expected = |name: &str, topic_id| {
        let partitions = vec![OffsetCommitResponsePartition { partition_index: 3, error_code: CODE }];
        let topics = vec![OffsetCommitResponseTopic { name: name.into(), topic_id, partitions }];
        OffsetCommitResponse { throttle_time_ms: 9, topics }
    };
    decodes::<OffsetCommitRequest, _>(*Api::OffsetCommit.versions().start()..=9, |_| {
        let partition = their::OffsetCommitResponsePartition::default().with_partition_index(3).with_error_code(6);
        let topic = their::OffsetCommitResponseTopic::default().with_name(text("t")).with_partitions(vec![partition]);
        let response = theirs::OffsetCommitResponse::default().with_throttle_time_ms(9).with_topics(vec![topic]);
        (response, expected("t", TopicId::NONE))
    });
    let java = "00000009020707070707070707070707070707070702000000030006000000";
    assert_eq!(version_10::<OffsetCommitRequest>(java), expected("", ID));
}

#[test]
fn committed_offsets_have_one_shape_at_every_version() {
    use theirs::offset_fetch_response as their;
    let expected = |name: &str, topic_id, v| {
        let partition = OffsetFetchResponsePartition {
            partition_index: 3,
            committed_offset: 40,
            committed_leader_epoch: known_since(v, 5, 2),
            metadata: "x".into(),
            error_code: CODE,
        };
        let topics = vec![OffsetFetchResponseTopic { name: name.into(), topic_id, partitions: vec![partition] }];
        OffsetFetchResponse { throttle_time_ms: 9, topics, error_code: Code(14) }
    };
    macro_rules! topics {
        ($topic:ident, $partition:ident) => {{
            let partition = their::$partition::default().with_partition_index(3).with_committed_offset(40);
            let partition = partition.with_committed_leader_epoch(2).with_metadata(Some(text("x"))).with_error_code(6);
            vec![their::$topic::default().with_name(text("t")).with_partitions(vec![partition])]
        }};
    }
    decodes::<OffsetFetchRequest, _>(*Api::OffsetFetch.versions().start()..=9, |v| {
        let response = theirs::OffsetFetchResponse::default().with_throttle_time_ms(9);
        let response = if v < 8 {
            response.with_error_code(14).with_topics(topics!(OffsetFetchResponseTopic, OffsetFetchResponsePartition))
        } else {
            let group = their::OffsetFetchResponseGroup::default().with_group_id(text("g")).with_error_code(14);
            response
                .with_groups(vec![group.with_topics(topics!(OffsetFetchResponseTopics, OffsetFetchResponsePartitions))])
        };
        (response, expected("t", TopicId::NONE, v))
    });
    let java = "0000000902026702070707070707070707070707070707070200000003000000000000002800000002027800060000000e0000";
    assert_eq!(version_10::<OffsetFetchRequest>(java), expected("", ID, 10));
}

#[test]
fn answers_to_writes_decode() {
    use theirs::produce_response as their;
    decodes::<InitProducerIdRequest, _>(Api::InitProducerId.versions(), |_| {
        let response = theirs::InitProducerIdResponse::default().with_throttle_time_ms(9).with_error_code(6);
        let expected =
            InitProducerIdResponse { throttle_time_ms: 9, error_code: CODE, producer_id: 8, producer_epoch: 2 };
        (response.with_producer_id(8.into()).with_producer_epoch(2), expected)
    });
    decodes::<ProduceRequest, _>(Api::Produce.versions(), |v| {
        let partition =
            their::PartitionProduceResponse::default().with_index(3).with_error_code(6).with_base_offset(40);
        let partition = partition
            .with_record_errors(since(v, 8, vec![their::BatchIndexAndErrorMessage::default().with_batch_index(1)]))
            .with_error_message(since(v, 8, Some(text("no"))));
        let topic =
            their::TopicProduceResponse::default().with_name(text("t")).with_partition_responses(vec![partition]);
        let partition_responses = vec![PartitionProduceResponse {
            index: 3,
            error_code: CODE,
            base_offset: 40,
            record_errors: since(v, 8, vec![BatchIndexAndErrorMessage { batch_index_error_message: None }]),
            error_message: since(v, 8, Some("no".into())),
        }];
        let responses = vec![TopicProduceResponse { name: "t".into(), partition_responses }];
        let response = theirs::ProduceResponse::default().with_responses(vec![topic]).with_throttle_time_ms(9);
        (response, ProduceResponse { responses, throttle_time_ms: 9 })
    });
}
