//! The released protocol of the `exec` sink: the calls, the answers and the child's environment.

use std::fs;
use std::path::Path;

use pinlane::testing::{Api, Fault};
use serde_json::{Value, json};

use super::records::cluster_with_orders;
use super::{ANY_INTEGER, assert_includes, fixture, parse};
use crate::binary::{UNTIL_END, assert_logged, cluster_with, consumer, exits};
use crate::support::binary::Process;
use crate::support::wait_until;

const REFUSE_NOTHING: &str = "no call holds this text";

/// The `sink.command` setting for a child that notes its calls in `directory`, and answers with an error those that
/// hold the text `refuse`.
pub(super) fn child(directory: &Path, refuse: &str) -> String {
    format!("sink.command={}", json!(["sh", fixture("child.sh"), directory, refuse]))
}

/// The calls that the only worker's child has got, without those that later versions add.
fn calls(directory: &Path) -> Vec<Value> {
    let text = fs::read_to_string(directory.join("calls-0-of-1")).unwrap_or_default();
    let whole_lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    let is_released =
        |call: &Value| ["assigned", "record", "flush", "revoked"].iter().any(|name| call["call"] == *name);
    whole_lines.map(parse).filter(is_released).collect()
}

#[test]
fn a_child_gets_the_released_calls_and_then_the_end_of_its_input() {
    let cluster = cluster_with_orders();
    let directory = tempfile::tempdir().unwrap();
    let settings = [UNTIL_END, "run.workers=1", "sink.type=exec", &child(directory.path(), REFUSE_NOTHING)];
    assert_logged(&exits(0, &mut consumer(&cluster, "orders", &settings)), "the child's input has ended");
    assert_eq!(cluster.committed("orders", "orders", 0), Some(11));

    let partitions = json!([{"topic": "orders", "partition": 0}]);
    let mut expected = vec![json!({"call": "assigned", "partitions": partitions})];
    for mut record in fs::read_to_string(fixture("orders.jsonl")).unwrap().lines().map(parse) {
        record["call"] = json!("record");
        expected.push(record);
    }
    expected.push(json!({"call": "revoked", "partitions": partitions, "lost": false}));

    let calls = calls(directory.path());
    let others: Vec<_> = calls.iter().filter(|call| call["call"] != "flush").collect();
    assert_includes(&json!(others), &json!(expected));
    assert!(others.iter().all(|call| call.get("id").is_none()), "only a flush asks for an answer: {others:?}");
    let revoked = calls.iter().position(|call| call["call"] == "revoked").unwrap();
    assert_includes(&calls[revoked - 1], &json!({"call": "flush", "id": ANY_INTEGER}));
}

#[test]
fn each_child_learns_its_worker_from_the_environment() {
    let (cluster, topic) = cluster_with(2, 1);
    let directory = tempfile::tempdir().unwrap();
    let settings = [UNTIL_END, "run.workers=2", "sink.type=exec", &child(directory.path(), REFUSE_NOTHING)];
    exits(0, &mut consumer(&cluster, &topic, &settings));
    for name in ["calls-0-of-2", "calls-1-of-2"] {
        assert!(directory.path().join(name).exists(), "{name}");
    }
}

#[test]
fn with_retries_a_record_has_an_id_and_an_attempt_and_an_error_repeats_it() {
    let (cluster, topic) = cluster_with(1, 1);
    let directory = tempfile::tempdir().unwrap();
    let command = child(directory.path(), r#""attempt":1"#);
    let settings = [UNTIL_END, "run.workers=1", "run.retry.max=1", "sink.type=exec", &command];
    exits(0, &mut consumer(&cluster, &topic, &settings));

    let records: Vec<_> = calls(directory.path()).into_iter().filter(|call| call["call"] == "record").collect();
    let expected = [1, 2].map(|attempt| json!({"offset": 0, "attempt": attempt, "id": ANY_INTEGER}));
    assert_includes(&json!(records), &json!(expected));
    assert_eq!(cluster.committed(&topic, &topic, 0), Some(1));
}

#[test]
fn an_error_in_answer_to_a_flush_exits_1_and_commits_no_record() {
    let (cluster, topic) = cluster_with(1, 1);
    let directory = tempfile::tempdir().unwrap();
    let settings = [UNTIL_END, "sink.type=exec", &child(directory.path(), r#""call":"flush""#)];
    assert_logged(&exits(1, &mut consumer(&cluster, &topic, &settings)), "refused");
    assert!(cluster.committed(&topic, &topic, 0) <= Some(0));
}

#[test]
fn a_member_that_is_fenced_tells_its_child_that_the_partitions_are_lost() {
    const FENCED_MEMBER_EPOCH: i16 = 110;
    let (cluster, topic) = cluster_with(1, 1);
    let directory = tempfile::tempdir().unwrap();
    let command = child(directory.path(), REFUSE_NOTHING);
    let settings = ["run.partitions=", &format!("run.topics={topic}"), "run.workers=1", "sink.type=exec", &command];
    let _process = Process::spawn(&mut consumer(&cluster, &topic, &settings));
    let first = |name: &str| calls(directory.path()).into_iter().find(|call| call["call"] == name);

    wait_until("the child has a record", || first("record").is_some());
    cluster.inject(Fault::error(Api::ConsumerGroupHeartbeat, FENCED_MEMBER_EPOCH).times(1));
    wait_until("the partition is revoked", || first("revoked").is_some());
    let expected = json!({"partitions": [{"topic": topic, "partition": 0}], "lost": true});
    assert_includes(&first("revoked").unwrap(), &expected);
}
