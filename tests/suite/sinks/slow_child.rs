//! An `exec` child of any speed commits, stops and hands over cleanly.

use std::fs;
use std::path::Path;

use serde_json::Value;

use super::exec::{child, with_child};
use crate::binary::{UNTIL_END, cluster_with, ends_with, exits};
use crate::support::binary::Process;
use crate::support::{Brokers, wait_until};

/// Takes 100 ms over each record, and then appends it to a file that all children share.
fn slow_child() -> String {
    child(r#"case $line in *'"record"'*) sleep 0.1; echo "$line" >> handled;; esac"#)
}

/// Returns the offsets that the children have handled, by partition, in the order in which they did so.
fn handled(directory: &Path, partitions: usize) -> Vec<Vec<i64>> {
    let mut offsets = vec![Vec::new(); partitions];
    for line in fs::read_to_string(directory.join("handled")).unwrap_or_default().split_inclusive('\n') {
        let Ok(record) = serde_json::from_str::<Value>(line) else { continue };
        offsets[record["partition"].as_u64().unwrap() as usize].push(record["offset"].as_i64().unwrap());
    }
    offsets
}

#[track_caller]
fn assert_committed_exactly_what_was_handled(kafka: &dyn Brokers, topic: &str, handled: &[Vec<i64>]) {
    for (offsets, commit) in handled.iter().zip(kafka.commits(topic, topic)) {
        assert_eq!(*offsets, Vec::from_iter(0..commit.unwrap_or(0)));
    }
}

on_both!(a_slow_child_commits_and_stops_cleanly_with_default_settings);
fn a_slow_child_commits_and_stops_cleanly_with_default_settings(kafka: &dyn Brokers) {
    let topic = kafka.topic(1);
    kafka.fill(&topic, 5000);
    let directory = tempfile::tempdir().unwrap();
    let mut process =
        Process::spawn(with_child(kafka, &topic, &slow_child(), &["run.flush.ms="]).current_dir(&directory));
    wait_until("it has committed several times", || kafka.commits(&topic, &topic)[0] >= Some(20));
    process.signal(libc::SIGTERM);
    let at_signal = handled(directory.path(), 1)[0].len();
    ends_with(0, process);
    let handled = handled(directory.path(), 1);
    assert!(handled[0].len() <= at_signal + 30, "{at_signal} at the signal, and then {handled:?}");
    assert_committed_exactly_what_was_handled(kafka, &topic, &handled);
}

on_both!(a_slow_child_has_finished_before_the_next_owner_begins);
fn a_slow_child_has_finished_before_the_next_owner_begins(kafka: &dyn Brokers) {
    let topic = kafka.topic(2);
    kafka.fill(&topic, 5000);
    let directory = tempfile::tempdir().unwrap();
    let topics = format!("run.topics={topic}");
    let member = |script: &str| {
        let settings = ["run.partitions=", &topics, "run.workers=1", "run.flush.ms="];
        Process::spawn(with_child(kafka, &topic, script, &settings).current_dir(&directory))
    };
    let first = member(&slow_child());
    wait_until("the first member is at work", || handled(directory.path(), 2).concat().len() >= 15);
    let second = member(&child(r#"case $line in *'"record"'*) echo "$line" >> handled;; esac"#));
    wait_until("the second has read its partition", || {
        handled(directory.path(), 2).iter().any(|it| it.contains(&4999))
    });
    for mut member in [first, second] {
        member.signal(libc::SIGTERM);
        ends_with(0, member);
    }
    assert_committed_exactly_what_was_handled(kafka, &topic, &handled(directory.path(), 2));
}

#[test]
fn a_child_that_slows_down_is_not_killed_while_it_still_reads() {
    // The pipe is full of records when the child slows down, and they take it longer than the timeout.
    let (cluster, topic) = cluster_with(1, 2000);
    let script = child(r#"case $line in *'"0:19'??';'*) sleep 0.06;; esac"#);
    exits(0, &mut with_child(&cluster, &topic, &script, &[UNTIL_END, "sink.timeout.ms=3000", "run.flush.ms=600000"]));
    assert!(cluster.has_committed_all(&topic, &topic));
}

#[test]
fn a_child_whose_flushes_are_slow_still_gets_large_batches() {
    let (cluster, topic) = cluster_with(1, 60);
    let directory = tempfile::tempdir().unwrap();
    let script = child(r#"case $line in *'"flush"'*) sleep 0.5; echo "$id" >> flushes;; esac"#);
    // The target for the work ahead is a quarter of the timeout, which is less than one flush takes.
    let settings = [UNTIL_END, "run.workers=1", "run.flush.ms=600000", "sink.timeout.ms=1900"];
    exits(0, with_child(&cluster, &topic, &script, &settings).current_dir(&directory));
    let flushes = fs::read_to_string(directory.path().join("flushes")).unwrap();
    assert!(flushes.lines().count() < 30, "{flushes}");
}
