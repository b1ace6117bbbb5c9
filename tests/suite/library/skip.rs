//! `run.skip` passes over exactly the offsets that it names.

use pinlane::testing::Cluster;
use pinlane::{Config, ErrorKind, Runtime};

use super::assert_fails;
use super::spy::{FLUSH, Spy, T, push};
use crate::support::batch::Batch;
use crate::support::ledger::Ledger;
use crate::support::run::{Run, owning};
use crate::support::shared::shared;
use crate::support::{Brokers, label, labels};

on_both!(only_the_listed_offsets_are_passed_over_wherever_they_lie_in_a_batch);

/// Reads to the end. Returns the values of partition 0, and how many offsets were skipped.
fn read(kafka: &dyn Brokers, topic: &str, skip: &str) -> (Vec<String>, u64) {
    let ledger = Ledger::new();
    let run = Run::start(owning(kafka, topic).set("run.until", "end").set("run.skip", skip), &ledger);
    let handle = run.handle.clone();
    run.join().unwrap();
    assert!(kafka.has_committed_all(topic, topic));
    (ledger.values(topic, 0), handle.status().counters().skipped())
}

/// Reads up to an unreadable batch, and returns the entry that the error advises.
fn advice(kafka: &dyn Brokers, topic: &str) -> String {
    let run = Run::start(owning(kafka, topic).set("run.until", "end"), &Ledger::new());
    let error = assert_fails(run.join(), ErrorKind::Corrupt, "run.skip=").to_string();
    error.split_once("run.skip=").unwrap().1.split_once(": ").unwrap().0.to_owned()
}

fn only_the_listed_offsets_are_passed_over_wherever_they_lie_in_a_batch(kafka: &dyn Brokers) {
    let topic = kafka.topic(2);
    kafka.fill(&topic, 300);
    let entries = ["0@0", "0@7", "0@8", "0@90-120", "0@95-100", "0@199", "0@290-9999", "2@5"];
    let (values, skipped) = read(kafka, &topic, &entries.map(|entry| format!("{topic}:{entry}")).join(", "));
    let kept = (0..300).filter(|offset| !matches!(offset, 0 | 7 | 8 | 90..=120 | 199 | 290..));
    assert_eq!(values, kept.map(|offset| label(0, offset)).collect::<Vec<_>>());
    assert_eq!(skipped, 45);
}

#[test]
fn an_entry_may_name_offsets_that_are_yet_to_be_written_or_hold_no_record() {
    let spy = Spy::default();
    let mut driver = spy.drive(&[("run.skip", "t:0@1-2,t:0@5")]);
    push(&mut driver, 0, 4).unwrap();
    driver.push_gap(T, 0, 3).unwrap();
    push(&mut driver, 0, 1).unwrap();
    driver.advance(FLUSH).unwrap();
    assert_eq!(spy.calls(), ["0@0", "0@3", "0@7", "flush 0:0..8"]);
}

#[test]
fn the_entry_that_an_error_advises_gets_past_each_kind_of_unreadable_batch() {
    let good = Batch::of(["a", "b", "c"]);
    let mut flipped = good.bytes();
    *flipped.last_mut().unwrap() ^= 1;
    let unknown_codec = good.clone().compressed(7, <[u8]>::to_vec).bytes();
    let not_gzip = good.compressed(1, <[u8]>::to_vec).bytes();
    for bad in [flipped, unknown_codec, not_gzip] {
        let cluster = Cluster::start(1).unwrap();
        let topic = cluster.topic(1);
        cluster.fill(&topic, 10);
        cluster.append(&topic, 0, &bad);
        cluster.fill(&topic, 5);
        let entry = advice(&cluster, &topic);
        assert_eq!(entry, format!("{topic}:0@10-12"));
        assert_eq!(read(&cluster, &topic, &entry), (labels(0, 13..18), 3));
    }
}

#[test]
#[ignore = "needs Java and Maven"]
fn the_entry_that_an_error_advises_gets_past_a_batch_that_expands_too_far() {
    let kafka = shared();
    let topic = kafka.topic_with(1, 1, &[]);
    let huge = [("compression.type", "zstd"), ("max.request.size", "200000000"), ("buffer.memory", "200000000")];
    kafka.fill(&topic, 3);
    kafka.producer(&huge).fill(&topic, 0..1, 1, 128 << 20);
    kafka.fill(&topic, 3);
    let entry = advice(&kafka, &topic);
    assert_eq!(entry, format!("{topic}:0@3"));
    assert_eq!(read(&kafka, &topic, &entry), (labels(0, 4..7), 1));
}

#[test]
fn an_entry_must_name_an_exact_place() {
    for entry in ["orders", "orders:1", "orders@5", "orders:0-3@5", "orders:1@-5", "orders:1@latest", "orders:1@9-5"] {
        let config = Config::new().set("bootstrap.servers", "localhost").set("run.skip", entry);
        assert_fails(Runtime::new(config), ErrorKind::Config, entry);
    }
}
