//! Processes that are stopped, joined and killed while one key of 300 fails for ever.

use std::collections::BTreeSet;
use std::ops::Range;

use super::witness::{Members, run_if_member};
use super::{ENDLESS, STUCK, write};
use crate::support::shared::{Lease, shared};
use crate::support::{Brokers, unique, wait_until};

/// Writes a hundred keys in turn to each of three partitions. Partition 0 has the stuck key, first at offset 7.
fn write_orders(kafka: &Lease, topic: &str, offsets: Range<i64>) {
    for partition in 0..3 {
        let key =
            |offset| if (partition, offset % 100) == (0, 7) { STUCK.into() } else { format!("k{}", offset % 100) };
        write(kafka, topic, partition, 10, offsets.clone().map(key));
    }
}

/// How many records can finish, of so many in each partition.
fn finishable(records: i64) -> usize {
    (3 * records - records / 100) as usize
}

#[test]
#[ignore = "needs Java and Maven"]
fn no_finished_record_repeats_after_a_stop_or_a_handover_under_either_protocol() {
    if run_if_member() {
        return;
    }
    let kafka = shared();
    for protocol in crate::groups::protocols(&kafka) {
        let topic = kafka.topic(3);
        let group = unique("group");
        let mut members = Members::new(&[
            ("bootstrap.servers", &kafka.bootstrap()),
            ("group.id", &group),
            ("group.protocol", protocol),
            ("heartbeat.interval.ms", "300"),
            ("run.topics", &topic),
            ("run.concurrency", "30"),
        ]);
        write_orders(&kafka, &topic, 0..500);
        let first = members.start();
        members.wait_until("some records finish", |judge| judge.done.len() > 300);
        assert!(members.stop(first));

        let second = members.start();
        members.wait_until("the restart makes calls", |judge| judge.callers.contains(&second));
        let third = members.start();
        let mut written = 500;
        members.wait_until("the third member takes a partition over", |judge| {
            if judge.done.len() + 600 > finishable(written) {
                write_orders(&kafka, &topic, written..written + 300);
                written += 300;
            }
            judge.callers.contains(&third)
        });
        assert!(members.stop(second));
        members.wait_until("all other keys finish", |judge| judge.done.len() == finishable(written));
        assert!(members.stop(third));

        assert_eq!((&members.judge.breaches, &members.judge.repeats), (&Vec::new(), &BTreeSet::new()), "{protocol}");
        assert_eq!(kafka.commits(&group, &topic), [Some(7), Some(written), Some(written)]);
    }
}

#[test]
#[ignore = "needs Java and Maven"]
fn after_a_kill_only_what_finished_since_the_last_commit_repeats() {
    if run_if_member() {
        return;
    }
    let kafka = shared();
    let topic = kafka.topic(3);
    // The one flush comes when exactly the first records are finished.
    let mut members = Members::new(&[
        ("bootstrap.servers", &kafka.bootstrap()),
        ("group.id", &topic),
        ("run.partitions", &topic),
        ("run.flush.ms", &ENDLESS.to_string()),
        ("run.flush.records", &finishable(1000).to_string()),
    ]);
    write_orders(&kafka, &topic, 0..1000);
    let first = members.start();
    wait_until("the flush is committed", || kafka.commits(&topic, &topic) == [Some(7), Some(1000), Some(1000)]);
    write_orders(&kafka, &topic, 1000..1100);
    members.wait_until("all other keys finish", |judge| judge.done.len() == finishable(1100));
    members.kill(first);

    write_orders(&kafka, &topic, 1100..1200);
    let second = members.start();
    members.wait_until("all other keys finish again", |judge| judge.done.len() == finishable(1200));
    assert!(members.stop(second));
    assert_eq!(members.judge.breaches, [""; 0]);
    assert!(members.judge.repeats.iter().all(|repeat| (1000..1100).contains(&repeat.offset)));
    assert_eq!(members.judge.repeats.len(), finishable(100));
}
