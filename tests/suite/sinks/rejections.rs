//! An `exec` child that says which records can never succeed.

use serde_json::Value;

use super::exec::{child, with_child};
use crate::binary::{UNTIL_END, assert_logged, cluster_with, consumer, exits};
use crate::support::Brokers;

/// Rejects, in its answer to each flush, the records whose offsets end in 99. It exits if a record asks for an answer.
const REJECTS_IN_FLUSH: &str = r#"while read -r line; do
    case $line in
        *'"record"'*'"id":'*) exit 3;;
        *'99,"timestamp"'*) place=${line#*,}; list="$list,{${place%%,\"timestamp*},\"error\":\"bad order\"}";;
        *'"flush"'*) id=${line##*:}; echo "{\"id\":${id%?},\"rejected\":[${list#,}]}"; list=;;
    esac
done"#;

on_both!(records_that_a_flush_rejects_become_dead_letters_and_the_rest_are_committed);
fn records_that_a_flush_rejects_become_dead_letters_and_the_rest_are_committed(kafka: &dyn Brokers) {
    let topic = kafka.topic(3);
    let dead = kafka.topic(1);
    kafka.fill(&topic, 500);
    let settings = [UNTIL_END, "sink.answers=flush", &format!("run.dead.letter.topic={dead}")];
    exits(0, &mut with_child(kafka, &topic, REJECTS_IN_FLUSH, &settings));
    assert!(kafka.has_committed_all(&topic, &topic));

    let letters = exits(0, &mut consumer(kafka, &dead, &[UNTIL_END])).lines;
    assert!(letters.iter().all(|line| line.contains("bad order")));
    let value = |line: &String| serde_json::from_str::<Value>(line).unwrap()["value"].as_str().unwrap().to_owned();
    let mut values: Vec<_> = letters.iter().map(value).collect();
    let mut expected: Vec<_> = (0..15).map(|at| format!("{}:{};", at / 5, at % 5 * 100 + 99)).collect();
    values.sort();
    expected.sort();
    assert_eq!(values, expected);
}

#[test]
fn a_rejection_that_cannot_be_honoured_stops_the_run_before_that_record_is_committed() {
    let wrong_offset = REJECTS_IN_FLUSH.replace(r#"timestamp*},"#, r#"timestamp*}000,"#);
    for (script, settings, words) in [
        (REJECTS_IN_FLUSH, &["sink.answers=flush"][..], "bad order"),
        (REJECTS_IN_FLUSH, &[], "needs sink.answers=flush"),
        (
            &wrong_offset,
            &["sink.answers=flush", "run.dead.letter.topic=dead"],
            "not among the records since its last flush",
        ),
    ] {
        let (cluster, topic) = cluster_with(1, 150);
        cluster.create_topic("dead", 1);
        assert_logged(&exits(1, &mut with_child(&cluster, &topic, script, &[&[UNTIL_END], settings].concat())), words);
        assert!(cluster.committed(&topic, &topic, 0) <= Some(99));
    }
}

#[test]
fn a_child_that_rejects_everything_stops_the_run_after_the_limit() {
    let rejects_all = REJECTS_IN_FLUSH.replace(r#"*'99,"timestamp"'*"#, r#"*'"timestamp"'*"#);
    for (records, code) in [(100, 0), (101, 1)] {
        let (cluster, topic) = cluster_with(1, records);
        cluster.create_topic("dead", 1);
        let settings = [UNTIL_END, "sink.answers=flush", "run.dead.letter.topic=dead"];
        let finished = exits(code, &mut with_child(&cluster, &topic, &rejects_all, &settings));
        assert_eq!(finished.log.contains("more than 100 records in a row"), code == 1, "{}", finished.log);
        assert!(cluster.committed(&topic, &topic, 0) <= Some(100));
    }
    // Good records between them end each streak.
    let (cluster, topic) = cluster_with(1, 300);
    cluster.create_topic("dead", 1);
    let settings = [UNTIL_END, "sink.answers=flush", "run.dead.letter.topic=dead", "run.dead.letter.max=1"];
    exits(0, &mut with_child(&cluster, &topic, REJECTS_IN_FLUSH, &settings));
}

#[test]
fn a_record_that_the_child_says_not_to_retry_is_a_dead_letter_at_once() {
    let (cluster, topic) = cluster_with(1, 3);
    cluster.create_topic("dead", 1);
    let refuse =
        r#"case $line in *'0:1;'*) echo "$line" >&2; echo "{\"id\":$id,\"error\":\"no\",\"retry\":false}"; id=;; esac"#;
    let settings = [UNTIL_END, "run.retry.max=5", "run.dead.letter.topic=dead"];
    let log = exits(0, &mut with_child(&cluster, &topic, &child(refuse), &settings)).log;
    assert_eq!((log.matches("\"attempt\"").count(), cluster.end_offsets("dead")), (1, vec![1]));
}
