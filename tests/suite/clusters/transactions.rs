//! The embedded cluster answers idempotent and transactional producers as Kafka does.

use pinlane::testing::{Api, Cluster, Fault};

use super::raw_client::{Identity, Protocol, RawClient};
use crate::support::ledger::Ledger;
use crate::support::run::{Run, config};
use crate::support::shared::shared;
use crate::support::{Brokers, wait_until};

const ILLEGAL_GENERATION: i16 = 22;
const UNKNOWN_MEMBER_ID: i16 = 25;
const OUT_OF_ORDER_SEQUENCE_NUMBER: i16 = 45;
const INVALID_PRODUCER_EPOCH: i16 = 47;
const INVALID_TXN_STATE: i16 = 48;
const INVALID_PRODUCER_ID_MAPPING: i16 = 49;
const INVALID_TRANSACTION_TIMEOUT: i16 = 50;
const UNSTABLE_OFFSET_COMMIT: i16 = 88;
const PRODUCER_FENCED: i16 = 90;

const COMMIT: bool = true;
const ABORT: bool = false;
const NO_MEMBER: (&str, i32) = ("", -1);

/// A client for each protocol that the brokers have.
fn clients(kafka: &dyn Brokers) -> Vec<RawClient> {
    let mut clients = vec![RawClient::new(kafka, Protocol::V1)];
    if clients[0].has_second_protocol() {
        clients.push(RawClient::new(kafka, Protocol::V2));
    }
    clients
}

/// Writes the first record of a transaction, after adding the partition if the protocol calls for that.
fn begin(client: &RawClient, producer: Identity, sequence: i32, value: &str) {
    if client.protocol == Protocol::V1 {
        client.add_partition(producer).unwrap();
    }
    client.produce(producer, sequence, value).unwrap();
}

/// Checks what a reader of committed records gets from the topic, up to a last record that is written now.
#[track_caller]
fn assert_committed(kafka: &dyn Brokers, topic: &str, expected: &[&str]) {
    let last = kafka.produce(topic, 0, None, Some(b"last"));
    let reading = config(&kafka.bootstrap()).set("run.partitions", topic).set("auto.offset.reset", "earliest");
    let ledger = Ledger::new();
    let mut run = Run::start(reading.set("isolation.level", "read_committed"), &ledger);
    run.wait_until("the last record is read", |_| ledger.has_reached(topic, &[last + 1]));
    assert_eq!(ledger.values(topic, 0), [expected, &["last"]].concat());
}

on_both!(a_leader_stores_each_sequence_once_and_in_order);
fn a_leader_stores_each_sequence_once_and_in_order(kafka: &dyn Brokers) {
    let mut client = RawClient::new(kafka, Protocol::V1);
    client.transactional_id = None;
    let producer = client.init(Identity::NONE).unwrap();
    assert_eq!(client.produce(producer, i32::MAX, "a"), Ok(0), "an unknown producer may begin anywhere");
    for sequence in 0..5 {
        assert_eq!(client.produce(producer, sequence, "b"), Ok(i64::from(sequence) + 1));
    }
    assert_eq!(client.produce(producer, 0, "other"), Ok(1), "the fifth batch back is still recognised");
    assert_eq!(client.produce(producer, i32::MAX, "a"), Err(OUT_OF_ORDER_SEQUENCE_NUMBER), "the sixth is not");
    assert_eq!(client.produce(producer, 6, "gap"), Err(OUT_OF_ORDER_SEQUENCE_NUMBER));
    assert_eq!(client.produce(producer.with_epoch(1), 5, "c"), Err(OUT_OF_ORDER_SEQUENCE_NUMBER));
    assert_eq!(client.produce(producer.with_epoch(1), 0, "c"), Ok(6));
    assert_eq!(client.produce(producer, 4, "b"), Err(INVALID_PRODUCER_EPOCH));
}

on_both!(the_first_protocol_keeps_its_epoch_and_sequences);
fn the_first_protocol_keeps_its_epoch_and_sequences(kafka: &dyn Brokers) {
    let mut client = RawClient::new(kafka, Protocol::V1);
    let producer = client.init(Identity::NONE).unwrap();
    assert_eq!(client.end(producer, ABORT), Err(INVALID_TXN_STATE), "nothing has been added");
    if client.has_second_protocol() {
        // Brokers before 3.6 take such writes, and the transaction never ends.
        assert_eq!(client.produce(producer, 0, "stray"), Err(INVALID_TXN_STATE));
        assert_eq!(client.commit_offset(producer, NO_MEMBER, 1), Err(INVALID_TXN_STATE));
    }
    assert_eq!(client.add_partition(Identity { id: producer.id + 1, ..producer }), Err(INVALID_PRODUCER_ID_MAPPING));

    begin(&client, producer, 0, "committed");
    assert_eq!(client.end(producer, COMMIT), Ok(producer));
    assert_eq!(client.end(producer, COMMIT), Ok(producer));
    assert_eq!(client.end(producer, ABORT), Err(INVALID_TXN_STATE));
    begin(&client, producer, 1, "aborted");
    assert_eq!(client.end(producer, ABORT), Ok(producer));

    let bumped = producer.with_epoch(producer.epoch + 1);
    assert_eq!(client.init(producer), Ok(bumped));
    assert_eq!(client.init(producer), Ok(bumped), "a bump may be repeated");
    client.timeout_ms = 16 * 60 * 1000;
    assert_eq!(client.init(bumped), Err(INVALID_TRANSACTION_TIMEOUT));
    assert_committed(kafka, &client.topic, &["committed"]);
}

on_both!(the_second_protocol_begins_an_epoch_with_each_transaction);
fn the_second_protocol_begins_an_epoch_with_each_transaction(kafka: &dyn Brokers) {
    let client = RawClient::new(kafka, Protocol::V2);
    if !client.has_second_protocol() {
        return;
    }
    let initial = client.init(Identity::NONE).unwrap();
    let [first, second, third] = [1, 2, 3].map(|epoch| initial.with_epoch(epoch));
    assert_eq!(client.end(initial, COMMIT), Err(INVALID_TXN_STATE), "nothing has been written");
    assert_eq!(client.end(initial, ABORT), Ok(first));

    assert_eq!(client.produce(first, 1, "early"), Err(OUT_OF_ORDER_SEQUENCE_NUMBER));
    begin(&client, first, 0, "committed");
    assert_eq!(client.end(first, COMMIT), Ok(second));
    assert_eq!(client.end(first, COMMIT), Ok(second));
    assert_eq!(client.end(first, ABORT), Err(INVALID_TXN_STATE));
    assert_eq!(client.produce(first, 1, "late"), Err(INVALID_PRODUCER_EPOCH));

    begin(&client, second, 0, "aborted");
    assert_eq!(client.end(first, COMMIT), Err(PRODUCER_FENCED), "a late EndTxn cannot end the next transaction");
    assert_eq!(client.end(second, ABORT), Ok(third));
    assert_committed(kafka, &client.topic, &["committed"]);
}

on_both!(a_new_producer_fences_the_old_one_and_aborts_its_work);
fn a_new_producer_fences_the_old_one_and_aborts_its_work(kafka: &dyn Brokers) {
    for client in clients(kafka) {
        let old = client.init(Identity::NONE).unwrap();
        begin(&client, old, 0, "old");
        let new = client.init(Identity::NONE).unwrap();
        assert_eq!(new, old.with_epoch(old.epoch + 2), "one bump aborts, and another is the new producer's");

        assert_eq!(client.produce(old, 1, "zombie"), Err(INVALID_PRODUCER_EPOCH));
        assert_eq!(client.add_partition(old), Err(PRODUCER_FENCED));
        assert_eq!(client.end(old, COMMIT), Err(PRODUCER_FENCED));
        assert_eq!(client.init(old), Err(PRODUCER_FENCED));
        begin(&client, new, 0, "new");
        client.end(new, COMMIT).unwrap();
        assert_committed(kafka, &client.topic, &["new"]);
    }
}

on_both!(a_transaction_that_times_out_is_aborted);
fn a_transaction_that_times_out_is_aborted(kafka: &dyn Brokers) {
    for mut client in clients(kafka) {
        client.timeout_ms = 2000;
        let producer = client.init(Identity::NONE).unwrap();
        begin(&client, producer, 0, "forgotten");
        assert_committed(kafka, &client.topic, &[]);
        match client.protocol {
            Protocol::V1 => assert_eq!(client.end(producer, COMMIT), Err(PRODUCER_FENCED)),
            Protocol::V2 => {
                assert_eq!(client.end(producer, COMMIT), Err(INVALID_TXN_STATE));
                assert_eq!(client.end(producer, ABORT), Ok(producer.with_epoch(producer.epoch + 1)));
            }
        }
    }
}

on_both!(offsets_are_unstable_until_their_transaction_ends);
fn offsets_are_unstable_until_their_transaction_ends(kafka: &dyn Brokers) {
    for client in clients(kafka) {
        let mut producer = client.init(Identity::NONE).unwrap();
        for (offset, verdict, before) in [(7, COMMIT, -1), (9, ABORT, 7)] {
            if client.protocol == Protocol::V1 {
                client.add_group(producer).unwrap();
            }
            client.commit_offset(producer, NO_MEMBER, offset).unwrap();
            assert_eq!(client.fetch_offset(true), Err(UNSTABLE_OFFSET_COMMIT));
            assert_eq!(client.fetch_offset(false), Ok(before));
            producer = client.end(producer, verdict).unwrap();
            wait_until("the offset is stable", || client.fetch_offset(true).is_ok());
            assert_eq!(client.fetch_offset(true), Ok(7));
        }
    }
}

on_both!(only_a_current_member_may_put_offsets_in_a_transaction);
fn only_a_current_member_may_put_offsets_in_a_transaction(kafka: &dyn Brokers) {
    for group_protocol in ["classic", "auto"] {
        let client = RawClient::new(kafka, Protocol::V1);
        let member = config(&kafka.bootstrap()).set("run.topics", &client.topic).set("group.id", &client.topic);
        let mut run = Run::start(member.set("group.protocol", group_protocol), &Ledger::new());
        run.wait_until("the member has its partition", |status| status.partitions().len() == 1);
        let status = run.status();
        let id = status.group().unwrap().member_id().unwrap();
        let generation = status.group().unwrap().generation().unwrap();

        let producer = client.init(Identity::NONE).unwrap();
        client.add_group(producer).unwrap();
        assert_eq!(client.commit_offset(producer, ("stranger", generation), 0), Err(UNKNOWN_MEMBER_ID));
        assert_eq!(client.commit_offset(producer, (id, generation + 1), 0), Err(ILLEGAL_GENERATION));
        assert_eq!(client.commit_offset(producer, (id, generation), 0), Ok(()));
        assert_eq!(client.commit_offset(producer, NO_MEMBER, 0), Ok(()), "a request with no member is not checked");
        client.end(producer, COMMIT).unwrap();
    }
}

#[test]
#[ignore = "needs Java and Maven"]
fn javas_producer_runs_transactions_on_the_embedded_cluster_under_both_protocols() {
    let java = shared();
    for protocol in [Protocol::V1, Protocol::V2] {
        let cluster = Cluster::start(3).unwrap();
        if protocol == Protocol::V1 {
            cluster.inject(Fault::versions(Api::EndTxn, 0..=4));
        }
        let topic = cluster.topic(1);
        let mut producer = java.producer(&[("bootstrap.servers", &cluster.bootstrap()), ("transactional.id", "java")]);
        producer.send(&topic, 0, None, Some(b"first"));
        producer.commit();
        producer.send(&topic, 0, None, Some(b"aborted"));
        producer.abort();
        producer.send(&topic, 0, None, Some(b"second"));
        producer.commit();
        assert_committed(&cluster, &topic, &["first", "second"]);
        assert_eq!(cluster.requests(Api::AddPartitionsToTxn) > 0, protocol == Protocol::V1);
    }
}
