//! `format.key` and `format.value`.

use std::fs;

use super::exec::{child, with_child};
use crate::binary::{UNTIL_END, assert_logged, cluster_with, consumer, exits};
use crate::support::Brokers;

#[test]
fn each_format_gives_one_type_and_json_keeps_every_digit_on_one_line() {
    let (cluster, topic) = cluster_with(1, 0);
    cluster.produce(&topic, 0, Some(b"k"), Some(b"{\r\n\"id\": 18446744073709551617, \"a\":\"x\\ny\"}"));
    cluster.produce(&topic, 0, None, None);
    let read = |key: &str, value: &str| {
        let formats = [format!("format.key={key}"), format!("format.value={value}")];
        let lines =
            exits(0, &mut consumer(&cluster, &topic, &[UNTIL_END, "group.id=", &formats[0], &formats[1]])).lines;
        assert!(lines.len() == 2 && lines[1].contains(r#""key":null,"value":null"#), "{lines:?}");
        lines[0].split_once(r#""key":"#).unwrap().1.to_owned()
    };
    assert_eq!(
        read("base64", "json"),
        r#"{"base64":"aw=="},"value":{  "id": 18446744073709551617, "a":"x\ny"},"headers":[]}"#
    );
    assert_eq!(read("text", "text"), read("auto", "auto"));
}

on_both!(a_record_that_does_not_fit_is_a_dead_letter_in_every_sink_and_otherwise_stops_the_run);
fn a_record_that_does_not_fit_is_a_dead_letter_in_every_sink_and_otherwise_stops_the_run(kafka: &dyn Brokers) {
    let topic = kafka.topic(1);
    let unclosed = "[".repeat(200_000);
    for value in [&b"1"[..], b"{\"a\":", b"\"\xff\"", b"", b"1 2", unclosed.as_bytes(), b"2"] {
        kafka.produce(&topic, 0, None, Some(value));
    }
    let stopped = exits(1, &mut consumer(kafka, &topic, &[UNTIL_END, "format.value=json"]));
    assert_logged(&stopped, "at offset 1");
    assert_logged(&stopped, "the value is not JSON, as format.value requires");
    assert_eq!((stopped.lines.len(), kafka.commits(&topic, &topic)), (1, vec![Some(1)]));

    let dead = kafka.topic(1);
    let directory = tempfile::tempdir().unwrap();
    let settings =
        [UNTIL_END, "group.id=", "format.value=json", "run.retry.max=9", &format!("run.dead.letter.topic={dead}")];
    let printed = exits(0, &mut consumer(kafka, &topic, &settings)).lines;
    assert!(printed.len() == 2 && printed[1].contains(r#""value":2,"#), "{printed:?}");
    exits(
        0,
        consumer(kafka, &topic, &[&settings[..], &["sink.type=file", "sink.path=."]].concat()).current_dir(&directory),
    );
    let stored = fs::read_to_string(directory.path().join(format!("{topic}/0/{:020}.jsonl", 0))).unwrap();
    assert_eq!(stored.lines().collect::<Vec<_>>(), printed);
    let log = exits(0, &mut with_child(kafka, &topic, &child(r#"echo "$line" >&2"#), &settings)).log;
    assert_eq!(log.matches(r#""call":"record""#).count(), 2);
    assert_eq!(kafka.end_offsets(&dead), [15]);
}
