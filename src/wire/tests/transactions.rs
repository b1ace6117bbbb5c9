use super::*;

#[test]
fn a_transactions_requests_are_read_as_written() {
    use theirs::{add_partitions_to_txn_request as adding, txn_offset_commit_request as committing};
    let transactional_id = || "id".to_owned();

    let find = FindCoordinatorRequest { key: transactional_id(), key_type: CoordinatorType::Transaction };
    reads_as(&find, Api::FindCoordinator.versions(), |version| {
        let request = theirs::FindCoordinatorRequest::default().with_key_type(1);
        if version < 4 { request.with_key(text("id")) } else { request.with_coordinator_keys(vec![text("id")]) }
    });

    let topics = vec![AddPartitionsToTxnTopic { name: "t".into(), partitions: vec![3] }];
    let add =
        AddPartitionsToTxnRequest { transactional_id: transactional_id(), producer_id: 7, producer_epoch: 2, topics };
    reads_as(&add, Api::AddPartitionsToTxn.versions(), |_| {
        let topic = adding::AddPartitionsToTxnTopic::default().with_name(text("t")).with_partitions(vec![3]);
        theirs::AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(text("id"))
            .with_v3_and_below_producer_id(7.into())
            .with_v3_and_below_producer_epoch(2)
            .with_v3_and_below_topics(vec![topic])
    });

    let add = AddOffsetsToTxnRequest {
        transactional_id: transactional_id(),
        producer_id: 7,
        producer_epoch: 2,
        group_id: "g".into(),
    };
    reads_as(&add, Api::AddOffsetsToTxn.versions(), |_| {
        let request = theirs::AddOffsetsToTxnRequest::default().with_transactional_id(text("id"));
        request.with_producer_id(7.into()).with_producer_epoch(2).with_group_id(text("g"))
    });

    let partitions =
        vec![TxnOffsetCommitRequestPartition { partition_index: 3, committed_offset: 9, committed_leader_epoch: 4 }];
    let commit = TxnOffsetCommitRequest {
        protocol: TransactionVersion::V2,
        transactional_id: transactional_id(),
        group_id: "g".into(),
        producer_id: 7,
        producer_epoch: 2,
        generation_id: 5,
        member_id: "m".into(),
        group_instance_id: Some("i".into()),
        topics: vec![TxnOffsetCommitRequestTopic { name: "t".into(), partitions }],
    };
    reads_as(&commit, Api::TxnOffsetCommit.versions(), |_| {
        let partition = committing::TxnOffsetCommitRequestPartition::default()
            .with_partition_index(3)
            .with_committed_offset(9)
            .with_committed_leader_epoch(4)
            .with_committed_metadata(None);
        let topic = committing::TxnOffsetCommitRequestTopic::default().with_name(text("t"));
        theirs::TxnOffsetCommitRequest::default()
            .with_transactional_id(text("id"))
            .with_group_id(text("g"))
            .with_producer_id(7.into())
            .with_producer_epoch(2)
            .with_generation_id(5)
            .with_member_id(text("m"))
            .with_group_instance_id(Some(text("i")))
            .with_topics(vec![topic.with_partitions(vec![partition])])
    });

    let end = EndTxnRequest {
        transactional_id: transactional_id(),
        producer_id: 7,
        producer_epoch: 2,
        committed: true,
        ..Default::default()
    };
    reads_as(&end, Api::EndTxn.versions(), |_| {
        let request = theirs::EndTxnRequest::default().with_transactional_id(text("id"));
        request.with_producer_id(7.into()).with_producer_epoch(2).with_committed(true)
    });
}

#[test]
fn a_transactions_responses_are_read_as_written() {
    use theirs::txn_offset_commit_response as their;
    decodes::<TxnOffsetCommitRequest, _>(Api::TxnOffsetCommit.versions(), |_| {
        let partition = their::TxnOffsetCommitResponsePartition::default().with_partition_index(3).with_error_code(22);
        let topic =
            their::TxnOffsetCommitResponseTopic::default().with_name(text("t")).with_partitions(vec![partition]);
        let partitions = vec![TxnPartitionResult { partition_index: 3, error_code: Code(22) }];
        let topics = vec![TxnTopicResult { name: "t".into(), partitions }];
        (
            theirs::TxnOffsetCommitResponse::default().with_topics(vec![topic]),
            TxnPartitionsResponse { throttle_time_ms: 0, topics },
        )
    });
    decodes::<EndTxnRequest, _>(Api::EndTxn.versions(), |version| {
        let producer_id = known_since(version, 5, 7_i64);
        let producer_epoch = known_since(version, 5, 3_i16);
        let response = theirs::EndTxnResponse::default().with_producer_id(producer_id.into());
        (
            response.with_producer_epoch(producer_epoch),
            EndTxnResponse { producer_id, producer_epoch, ..Default::default() },
        )
    });
}

#[test]
fn the_second_protocol_needs_the_finalized_feature_and_the_first_keeps_to_its_versions() {
    let versions = |level| {
        let offer = |api: Api| ApiVersion { api_key: api.key(), min_version: 0, max_version: 13 };
        Versions::from(&ApiVersionsResponse {
            api_keys: [Api::Produce, Api::TxnOffsetCommit, Api::EndTxn].map(offer).into(),
            finalized_features: vec![FinalizedFeature { name: "transaction.version".into(), max_version_level: level }],
            ..Default::default()
        })
    };
    for (level, expected) in [(1, [11, 4, 4]), (2, [12, 5, 5])] {
        let versions = versions(level);
        let protocol = versions.transaction_version();
        let picked = [
            versions.pick(&ProduceRequest { protocol, transactional_id: Some("id".into()), ..Default::default() }),
            versions.pick(&TxnOffsetCommitRequest { protocol, ..Default::default() }),
            versions.pick(&EndTxnRequest { protocol, ..Default::default() }),
        ];
        assert_eq!(picked, expected.map(Ok));
    }
}
