//! Dead letters from deferred work, and the records that are hard to make dead letters of.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use pinlane::testing::Driver;
use pinlane::{ErrorKind, OwnedRecord, Revoke, Start};

use super::spy::{FLUSH, Spy, T, push};
use super::{ALL_CAUSES, assert_fails, filled, layered_error};
use crate::support::ledger::Ledger;
use crate::support::run::{Run, config, owning};
use crate::support::shared::shared;
use crate::support::{Brokers, wait_until};

on_both!(a_rejected_ack_is_a_dead_letter_with_all_of_its_causes, the_dead_letter_topic_never_feeds_itself);

/// Defers every record of partition 0, and keeps a copy of each.
struct Deferred {
    spy: Spy,
    records: Arc<Mutex<Vec<OwnedRecord>>>,
    driver: Driver<Spy>,
}

impl Deferred {
    fn new(settings: &[(&str, &str)], count: usize) -> Self {
        let records = Arc::<Mutex<Vec<OwnedRecord>>>::default();
        let kept = Arc::clone(&records);
        let spy = Spy::default().on_record(move |spy, record, cx| {
            kept.lock().unwrap().push(record.detach());
            spy.keep(0, record.offset(), cx.defer());
            Ok(())
        });
        let mut driver = spy.drive(settings);
        push(&mut driver, 0, count).unwrap();
        driver.advance(FLUSH).unwrap();
        Self { spy, records, driver }
    }

    fn reject(&mut self, offset: i64) -> Result<(), pinlane::Error> {
        let record = self.records.lock().unwrap()[offset as usize].clone();
        self.spy.ack(0, offset).reject(record, "not an order");
        self.driver.advance(Duration::ZERO)
    }

    fn dead_letters(&self) -> Vec<i64> {
        self.driver.dead_letters().iter().map(OwnedRecord::offset).collect()
    }
}

/// Reads a topic to its end.
fn read(kafka: &dyn Brokers, topic: &str) -> Vec<OwnedRecord> {
    let records = Arc::<Mutex<Vec<OwnedRecord>>>::default();
    let kept = Arc::clone(&records);
    let spy = Spy::default().on_record(move |_, record, _| {
        kept.lock().unwrap().push(record.detach());
        Ok(())
    });
    spy.run(config(&kafka.bootstrap()).set("run.topics", topic).set("run.until", "end")).join().unwrap();
    records.lock().unwrap().clone()
}

fn a_rejected_ack_is_a_dead_letter_with_all_of_its_causes(kafka: &dyn Brokers) {
    let topic = kafka.topic(1);
    let dead = kafka.topic(1);
    kafka.fill(&topic, 5);
    let spy = Spy::default().on_record(|_, record, cx| {
        match record.offset() {
            1 => return Err(layered_error().into()),
            3 => cx.defer().reject(record.detach(), layered_error()),
            _ => cx.defer().done(),
        }
        Ok(())
    });
    spy.run(owning(kafka, &topic).set("run.dead.letter.topic", &dead).set("run.until", "end")).join().unwrap();
    assert_eq!(kafka.commits(&topic, &topic), [Some(5)]);
    let letters = read(kafka, &dead);
    let header = |name| letters.iter().map(move |letter| str::from_utf8(letter.header(name).unwrap()).unwrap());
    assert!(header("pinlane.offset").eq(["1", "3"]));
    assert!(header("pinlane.error").eq([ALL_CAUSES; 2]));
}

#[test]
fn without_a_dead_letter_topic_a_rejected_ack_stops_the_runtime() {
    let mut work = Deferred::new(&[], 2);
    work.spy.ack(0, 0).done();
    assert_fails(work.reject(1), ErrorKind::Handler, "t-0 at offset 1: the handler failed: not an order");
    assert_eq!(work.driver.committed(T, 0), Some(1));
}

#[test]
fn only_too_many_rejected_acks_in_a_row_stop_the_runtime() {
    let mut work = Deferred::new(&[("run.dead.letter.topic", "failed"), ("run.dead.letter.max", "2")], 6);
    work.reject(0).unwrap();
    work.reject(1).unwrap();
    work.spy.ack(0, 2).done();
    work.reject(3).unwrap();
    work.reject(4).unwrap();
    assert_fails(work.reject(5), ErrorKind::Handler, "at offset 5: the handler failed after 2 dead letters in a row");
    assert_eq!(work.dead_letters(), [0, 1, 3, 4]);
    assert_eq!(work.driver.committed(T, 0), Some(5));
}

#[test]
fn a_rejection_counts_during_a_handover_and_not_after_it() {
    let mut work = Deferred::new(&[("run.dead.letter.topic", "failed")], 2);
    work.driver.revoke(T, &[0], Revoke::Clean).unwrap();
    work.reject(0).unwrap();
    work.driver.advance(20 * FLUSH).unwrap();
    work.reject(1).unwrap();
    assert_eq!(work.dead_letters(), [0]);
    assert_eq!(work.driver.committed(T, 0), Some(1));
}

#[test]
#[ignore = "needs Java and Maven"]
fn a_record_that_fits_its_topic_only_compressed_becomes_a_dead_letter() {
    const SIZE: usize = 3_000_000;
    let kafka = shared();
    for codec in ["gzip", "lz4", "zstd"] {
        let topic = kafka.topic(1);
        let dead = kafka.topic(1);
        kafka.producer(&[("compression.type", codec), ("max.request.size", "4000000")]).fill(&topic, 0..1, 2, SIZE);
        let spy = Spy::default().on_record(|_, _, _| Err("too long".into()));
        spy.run(owning(&kafka, &topic).set("run.dead.letter.topic", &dead).set("run.until", "end")).join().unwrap();
        let values = |topic| read(&kafka, topic).iter().map(|it| it.value().unwrap().to_vec()).collect::<Vec<_>>();
        let letters = values(&dead);
        assert!(letters.len() == 2 && letters[0].len() == SIZE && letters == values(&topic), "{codec}");
    }
}

fn the_dead_letter_topic_never_feeds_itself(kafka: &dyn Brokers) {
    let dead = kafka.topic(1);
    kafka.fill(&dead, 1);
    let spy = Spy::default().on_record(|_, _, _| Err("not an order".into()));
    let run = spy.run(config(&kafka.bootstrap()).set("run.dead.letter.topic", &dead));
    run.handle.assign(&dead, &[0], Start::Earliest).wait().unwrap();
    assert_fails(run.join(), ErrorKind::Handler, "a record of run.dead.letter.topic");
    assert_eq!(kafka.end_offsets(&dead), [1]);
}

#[test]
fn a_partitions_file_that_lists_the_dead_letter_topic_is_not_obeyed() {
    let (cluster, dead) = filled(1, 1);
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("partitions");
    std::fs::write(&path, format!("{dead}:0\n")).unwrap();
    let config = config(&cluster.bootstrap()).set("run.partitions.file", path.display());
    let run = Run::start(config.set("run.dead.letter.topic", &dead), &Ledger::new());
    wait_until("it is a problem", || run.status().problems().iter().any(|it| it.contains("would never leave")));
    assert!(run.status().partitions().is_empty());
}
