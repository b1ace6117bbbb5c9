//! What the binary repeats after it is stopped or killed, and what Kafka's own tool says of its commits.

use std::collections::BTreeSet;
use std::os::unix::process::ExitStatusExt;

use crate::support::binary::{self, Process};
use crate::support::shared::shared;
use crate::support::{Brokers, kcat, label, unique, wait_until};

const PARTITIONS: i32 = 3;
/// This is far more than a pipe holds, so a binary whose output is not read stands in the middle of its backlog.
const RECORDS: i64 = 5000;

fn start(kafka: &dyn Brokers, topics: &str, group: &str, until: &str) -> Process {
    binary::run(&[
        ("bootstrap.servers", &kafka.bootstrap()),
        ("group.id", group),
        ("run.partitions", topics),
        ("run.until", until),
        ("run.workers", "2"),
        ("run.flush.ms", "10"),
    ])
}

fn finish(process: Process) -> Vec<String> {
    let finished = process.finish();
    assert!(finished.status.success(), "{}: {}", finished.status, finished.log);
    finished.lines
}

/// Returns each partition's offsets, in the order printed.
fn offsets(lines: &[String]) -> Vec<Vec<i64>> {
    let mut offsets = vec![Vec::new(); PARTITIONS as usize];
    for line in lines {
        let record: serde_json::Value = serde_json::from_str(line).unwrap();
        let partition = record["partition"].as_i64().unwrap();
        let offset = record["offset"].as_i64().unwrap();
        assert_eq!(record["value"], label(partition as i32, offset));
        offsets[partition as usize].push(offset);
    }
    offsets
}

fn a_restart_after_sigterm_repeats_nothing(kafka: &dyn Brokers) {
    let topic = kafka.topic(PARTITIONS);
    kafka.fill(&topic, RECORDS);
    let mut lines = Vec::new();
    for signal in [libc::SIGTERM, libc::SIGINT] {
        let mut process = start(kafka, &topic, &topic, "forever");
        lines.extend(process.lines(1234));
        process.signal(signal);
        lines.extend(finish(process));
        let printed = offsets(&lines).iter().map(|offsets| offsets.len() as i64).collect::<Vec<_>>();
        assert_eq!(kafka.commits(&topic, &topic).iter().map(|at| at.unwrap_or(0)).collect::<Vec<_>>(), printed);
        kafka.fill(&topic, 1000);
    }
    lines.extend(finish(start(kafka, &topic, &topic, "end")));
    assert!(offsets(&lines).into_iter().all(|offsets| offsets.into_iter().eq(0..RECORDS + 2000)));
}

fn a_restart_after_a_kill_loses_nothing_and_repeats_only_what_was_not_committed(kafka: &dyn Brokers) {
    let topic = kafka.topic(PARTITIONS);
    kafka.fill(&topic, 500);
    let mut process = start(kafka, &topic, &topic, "forever");
    let mut lines = process.lines(1500);
    wait_until("the first records are committed", || kafka.has_committed_all(&topic, &topic));
    kafka.fill(&topic, RECORDS);
    lines.extend(process.lines(3000));
    process.signal(libc::SIGKILL);
    let killed = process.finish();
    assert_eq!(killed.status.signal(), Some(libc::SIGKILL));
    lines.extend(killed.lines);

    let commits = kafka.commits(&topic, &topic);
    let again = offsets(&finish(start(kafka, &topic, &topic, "end")));
    assert!(again.iter().any(|offsets| !offsets.is_empty()), "the kill came too late to show anything");
    for ((before, after), commit) in offsets(&lines).into_iter().zip(again).zip(commits) {
        assert!(after.first().is_none_or(|&first| first >= commit.unwrap()));
        assert!(before.into_iter().chain(after).collect::<BTreeSet<_>>().into_iter().eq(0..500 + RECORDS));
    }
}

on_both!(
    a_restart_after_sigterm_repeats_nothing,
    a_restart_after_a_kill_loses_nothing_and_repeats_only_what_was_not_committed,
);

on_kfake!(
    a_restart_after_sigterm_repeats_nothing,
    a_restart_after_a_kill_loses_nothing_and_repeats_only_what_was_not_committed,
);

#[test]
#[ignore = "needs Java, Maven and kcat"]
fn kafkas_own_tool_shows_no_lag_on_plain_compacted_and_transactional_topics() {
    let kafka = shared();
    let plain = kafka.topic(1);
    kafka.fill(&plain, 100);

    let eager = [("cleanup.policy", "compact"), ("segment.ms", "1000"), ("min.cleanable.dirty.ratio", "0.01")];
    let compacted = kafka.topic_with(1, 1, &eager);
    let mut producer = kafka.producer(&[]);
    // Segments roll by their records' times. The later rounds overwrite the middle and the tail of the first batch.
    for (round, step) in [1, 2, 3, 99].into_iter().enumerate() {
        for key in (0..100).rev().step_by(step).rev() {
            let key = key.to_string();
            let value = format!("{key} in round {round}");
            let time = Some(1_600_000_000_000 + 60_000 * round as i64);
            producer.send_with(&compacted, 0, time, Some(key.as_bytes()), Some(value.as_bytes()), &[]);
        }
        producer.flush();
    }

    let transactional = kafka.topic(1);
    let mut producer = kafka.producer(&[("transactional.id", &unique("writer"))]);
    producer.send(&transactional, 0, None, Some(b"committed"));
    producer.commit();
    producer.send(&transactional, 0, None, Some(b"aborted"));
    producer.abort();
    wait_until("the last marker is written", || kafka.end_offsets(&transactional) == [4]);
    let by_kcat = |topic: &str| kcat::consume(&kafka.bootstrap(), topic, 0, "beginning");
    wait_until("the cleaner has run", || by_kcat(&compacted).len() == 102);

    let topics = [plain, compacted, transactional];
    let group = unique("group");
    let lines = finish(start(&kafka, &topics.join(","), &group, "end"));
    let records: Vec<serde_json::Value> = lines.iter().map(|line| serde_json::from_str(line).unwrap()).collect();
    let table = kafka.tool("consumer.group.ConsumerGroupCommand", &["--describe", "--group", &group]);
    for topic in &topics {
        let values = records.iter().filter(|record| record["topic"] == **topic).map(|record| &record["value"]);
        assert_eq!(values.map(|value| value.as_str().unwrap()).collect::<Vec<_>>(), by_kcat(topic));

        let end = kafka.end_offsets(topic)[0].to_string();
        let row = [group.as_str(), topic, "0", &end, &end, "0"];
        assert!(table.lines().any(|line| line.split_whitespace().take(6).eq(row)), "no {row:?} in\n{table}");
    }
}

#[test]
fn a_start_without_a_commit_is_logged() {
    let cluster = pinlane::testing::Cluster::start(1).unwrap();
    let topic = cluster.topic(PARTITIONS);
    let [first, second] = [(); 2].map(|()| start(&cluster, &topic, &topic, "end").finish().log);
    assert!(first.contains(&format!("no committed offset for {topic}-")), "{first}");
    assert!(!second.contains("no committed offset"), "{second}");
}
