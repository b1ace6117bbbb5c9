//! `sink.jq` and `read --jq`.

use serde_json::{Value, json};

use crate::binary::{UNTIL_END, assert_logged, cluster_with, consumer, exits};
use crate::sinks::exec::{child, with_child};
use crate::support::Brokers;
use crate::support::binary::pinlane;

on_both!(each_result_is_a_line_and_a_record_on_which_the_program_fails_is_a_dead_letter);
fn each_result_is_a_line_and_a_record_on_which_the_program_fails_is_a_dead_letter(kafka: &dyn Brokers) {
    let topic = kafka.topic(1);
    let dead = kafka.topic(1);
    let deep = "[".repeat(100_000) + &"]".repeat(100_000);
    for value in ["[9007199254740993,18446744073709551614]", "[]", "[1,{}]", &deep, "[2]", "[]"] {
        kafka.produce(&topic, 0, None, Some(value.as_bytes()));
    }
    let settings = [UNTIL_END, "format.value=json", "sink.jq=.value[] + 1", &format!("run.dead.letter.topic={dead}")];
    let lines = exits(0, &mut consumer(kafka, &topic, &settings)).lines;
    assert_eq!(lines, ["9007199254740994", "18446744073709551615", "3"]);
    assert_eq!(kafka.end_offsets(&dead), [2]);
    assert!(kafka.has_committed_all(&topic, &topic), "a record with no result is committed too");
}

#[test]
fn read_counts_results_and_prints_their_values_raw() {
    let (cluster, topic) = cluster_with(1, 50);
    let read = |flags: &[&str]| exits(0, pinlane(["read", "-b", &cluster.bootstrap(), "-t", &topic]).args(flags)).lines;
    assert_eq!(read(&["--jq", ".offset | select(. % 10 == 9) | ., -.", "--count=3"]), ["9", "-9", "19"]);
    for program in ["select(.offset == 7)", "select(.offset == 7) | .value"] {
        assert_eq!(read(&["--jq", program, "--set=sink.format=value"]), ["0:7;"]);
    }
}

#[test]
fn a_child_gets_each_result_as_a_record_with_its_place() {
    let (cluster, topic) = cluster_with(1, 0);
    for value in ["a", "b"] {
        cluster.produce(&topic, 0, Some(b"k"), Some(value.as_bytes()));
    }
    let program = r#"sink.jq=select(.value == "b") | ., {key: "new", value: 1}, {call: "flush", offset: 9}"#;
    for answers in ["run.retry.max=0", "run.retry.max=1"] {
        let settings = [UNTIL_END, "group.id=", program, answers];
        let log = exits(0, &mut with_child(&cluster, &topic, &child(r#"echo "$line" >&2"#), &settings)).log;
        let calls = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let records = calls.filter(|call| call["call"] == "record");
        let seen: Value = records.map(|call| json!([call["offset"], call["key"], call["value"]])).collect();
        assert_eq!(seen, json!([[1, "k", "b"], [1, "new", 1], [1, "k", {"call": "flush", "offset": 9}]]));
    }
}

#[test]
fn a_program_that_is_wrong_or_halts_commits_nothing_past_its_record() {
    let (cluster, topic) = cluster_with(1, 3);
    cluster.create_topic("dead", 1);
    assert_logged(&exits(2, &mut consumer(&cluster, &topic, &["sink.jq=selec(.)"])), "`selec` is not defined");
    let settings = ["sink.jq=if .offset == 2 then halt end", "run.dead.letter.topic=dead"];
    assert_logged(&exits(1, &mut consumer(&cluster, &topic, &settings)), "halted");
    assert_eq!((cluster.committed(&topic, &topic, 0), cluster.end_offsets("dead")), (Some(2), vec![0]));
}
