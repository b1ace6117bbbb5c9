//! A commit's list of finished records is believed only where it is true.

use pinlane::Start;
use pinlane::testing::{Api, Cluster, Fault};

use super::service::{Service, ms};
use super::{STUCK, commit_client, key_at, write};
use crate::support::kafka::Kafka;
use crate::support::ledger::Ledger;
use crate::support::run::{Run, owning, partition};
use crate::support::{Brokers, shared, unique, wait_until};

on_both!(
    metadata_that_is_foreign_stale_cut_or_copied_skips_nothing,
    a_plain_handler_in_the_same_group_reads_on_from_the_commit,
    a_seek_forgets_what_was_finished,
);

/// Finishes all of 300 records but those of the stuck key, and returns the topic and the commit's metadata.
fn finish_around_stuck_key(kafka: &dyn Brokers, topic: String) -> (String, String) {
    write(kafka, &topic, 0, 1, (0..300).map(key_at));
    let service = Service::with_stuck_key(ms(0));
    let mut run = service.run(owning(kafka, &topic));
    run.wait_until("all other keys finish", |_| service.finished() == 297);
    run.stop().unwrap();
    let (offset, metadata) = commit_client::read(kafka, &topic, &topic);
    assert!(offset == 7 && metadata.starts_with("pinlane:1:"), "{offset} {metadata}");
    (topic, metadata)
}

/// The offsets that a run to the end is given.
fn offsets_delivered(kafka: &dyn Brokers, group: &str, topic: &str) -> Vec<i64> {
    let service = Service::taking(ms(0));
    service.run(owning(kafka, topic).set("group.id", group).set("run.until", "end")).join().unwrap();
    service.offsets(0)
}

fn metadata_that_is_foreign_stale_cut_or_copied_skips_nothing(kafka: &dyn Brokers) {
    let (topic, own) = finish_around_stuck_key(kafka, kafka.topic(1));
    let twin = kafka.topic(1);
    write(kafka, &twin, 0, 1, (0..300).map(key_at));
    let cases = [
        ("Parallel Consumer's", &*topic, &*topic, 7, "bAAFHg=="),
        ("cut short", &topic, &topic, 7, &own[..own.len() - 4]),
        ("a later version's", &topic, &topic, 7, &own.replace(":1:", ":2:")),
        ("at a translated offset", &topic, &topic, 5, &own),
        ("in another group", &unique("group"), &topic, 7, &own),
        ("on another topic", &topic, &twin, 7, &own),
    ];
    for (case, group, topic, offset, metadata) in cases {
        commit_client::write(kafka, group, topic, offset, metadata);
        assert_eq!(offsets_delivered(kafka, group, topic), Vec::from_iter(offset..300), "{case}");
    }
    commit_client::write(kafka, &topic, &topic, 7, &own);
    assert_eq!(offsets_delivered(kafka, &topic, &topic), [7, 107, 207]);
    assert_eq!(commit_client::read(kafka, &topic, &topic), (300, String::new()));
}

#[test]
#[ignore = "needs Java and Maven"]
fn metadata_copied_from_another_cluster_with_the_same_names_and_offsets_skips_nothing() {
    let target = shared::shared();
    let topic = target.topic(1);
    write(&target, &topic, 0, 1, (0..300).map(key_at));
    let source = Cluster::start(1).unwrap();
    source.create_topic(&topic, 1);
    let (topic, metadata) = finish_around_stuck_key(&source, topic);
    commit_client::write(&target, &topic, &topic, 7, &metadata);
    assert_eq!(offsets_delivered(&target, &topic, &topic), Vec::from_iter(7..300));
}

fn a_plain_handler_in_the_same_group_reads_on_from_the_commit(kafka: &dyn Brokers) {
    let (topic, _) = finish_around_stuck_key(kafka, kafka.topic(1));
    assert_eq!(kafka.commits(&topic, &topic), [Some(7)]);
    let ledger = Ledger::new();
    Run::start(owning(kafka, &topic).set("run.until", "end"), &ledger).join().unwrap();
    assert_eq!(ledger.offsets(&topic, 0), Vec::from_iter(7..300));
    assert_eq!(commit_client::read(kafka, &topic, &topic), (300, String::new()));
}

fn a_seek_forgets_what_was_finished(kafka: &dyn Brokers) {
    let (topic, _) = finish_around_stuck_key(kafka, kafka.topic(1));
    let service = Service::with_stuck_key(ms(1));
    let mut run = service.run(owning(kafka, &topic));
    run.wait_until("all is read", |status| partition(status, &topic, 0).is_some_and(|it| it.position() == Some(300)));
    assert_eq!(service.finished(), 0);
    run.handle.assign(&topic, &[0], Start::Offset(100)).wait().unwrap();
    run.wait_until("the records come again", |_| service.finished() == 198);
    wait_until("the commit follows", || kafka.commits(&topic, &topic) == [Some(107)]);

    run.handle.assign(&topic, &[0], Start::Offset(208)).wait().unwrap();
    wait_until("the stuck key is left behind", || kafka.has_committed_all(&topic, &topic));
    run.stop().unwrap();
    assert_eq!((service.finished(), service.notes().overlaps), (198 + 92, 0));
}

#[test]
fn a_step_back_is_committed_without_its_list_even_if_a_stop_follows_at_once() {
    let cluster = Cluster::start(1).unwrap();
    let topic = cluster.topic(1);
    write(&cluster, &topic, 0, 1, (0..300).map(key_at));
    let service = Service::with_stuck_key(ms(0));
    let mut run = service.run(owning(&cluster, &topic));
    run.wait_until("all other keys finish", |_| service.finished() == 297);
    let _held = cluster.inject(Fault::hold(Api::ListOffsets));
    run.handle.assign(&topic, &[0], Start::Offset(2)).wait().unwrap();
    run.stop().unwrap();
    assert_eq!(commit_client::read(&cluster, &topic, &topic), (2, String::new()));
}

#[test]
fn records_that_replace_finished_ones_after_a_truncation_are_delivered() {
    for is_running in [false, true] {
        let cluster = Cluster::start(1).unwrap();
        let topic = cluster.topic(1);
        for key in ["a", STUCK, "b", "c", "d", "e"] {
            cluster.produce(&topic, 0, Some(key.as_bytes()), None);
        }
        let service = Service::with_stuck_key(ms(0));
        let mut run = service.run(owning(&cluster, &topic));
        run.wait_until("all other keys finish", |_| service.finished() == 5);
        if !is_running {
            run.stop().unwrap();
            cluster.truncate(&topic, 0, 4);
            run = service.run(owning(&cluster, &topic));
        } else {
            cluster.truncate(&topic, 0, 4);
        }
        for key in ["x", "y", "z"] {
            cluster.produce(&topic, 0, Some(key.as_bytes()), None);
        }
        run.wait_until("the new records finish", |_| service.finished() == 8);
        run.stop().unwrap();
        assert_eq!(service.offsets(0), [0, 2, 3, 4, 4, 5, 5, 6]);
        assert_eq!(offsets_delivered(&cluster, &topic, &topic), [1]);
    }
}

#[test]
#[ignore = "needs Java and Maven"]
fn commits_go_on_where_the_broker_allows_less_metadata_and_smaller_requests() {
    const PARTITIONS: i32 = 32;
    const RECORDS: usize = 3000;
    let _alone = shared::alone();
    let kafka = Kafka::builder(1).set("offset.metadata.max.bytes", 400).set("message.max.bytes", 5500).start();
    kafka.admin().create_topic("orders", PARTITIONS, 1, &[("max.message.bytes", "1000000")]);
    let config = crate::support::run::config(&kafka.bootstrap()).set("compression.type", "none");
    let producer = pinlane::Producer::new(config.clone()).unwrap();
    for (partition, offset) in (0..PARTITIONS).flat_map(|index| (0..RECORDS).map(move |offset| (index, offset))) {
        let key = if offset % 2 == 1 { STUCK.to_owned() } else { offset.to_string() };
        producer.send(pinlane::Message::to("orders").partition(partition).key(key.as_bytes())).unwrap();
    }
    producer.flush().wait().unwrap();

    // Nothing is flushed before the stop, so that all the maps are full when they first meet the broker.
    let config = config
        .set("run.partitions", "orders")
        .set("group.id", "billing")
        .set("run.workers", 1)
        .set("run.flush.ms", super::ENDLESS);
    let all = PARTITIONS as usize * RECORDS;
    let first = Service::with_stuck_key(ms(0));
    let mut run = first.run(config.clone());
    run.wait_until("all other keys finish", |_| first.finished() == all / 2);
    let handle = run.handle.clone();
    run.stop().unwrap();
    let failures = handle.status().counters().commit_failures();
    assert!(failures >= 2, "each limit refuses a commit, and {failures} were refused");
    assert_eq!(kafka.admin().commits("billing", "orders"), [Some(1); PARTITIONS as usize]);

    let second = first.then(Service::taking(ms(0)));
    second.run(config.set("run.until", "end")).join().unwrap();
    for partition in 0..PARTITIONS {
        let mut offsets = second.offsets(partition);
        offsets.dedup();
        assert_eq!(offsets, Vec::from_iter(0..RECORDS as i64));
    }
}
