//! `format.key`, `format.value` and `sink.jq`.

#[cfg(feature = "registry")]
mod apicurio;
mod how_to;
#[cfg(feature = "jq")]
mod jq;
#[cfg(feature = "registry")]
mod registry;

use std::fs;

use super::exec::{child, with_child};
use crate::binary::{UNTIL_END, assert_logged, cluster_with, consumer, exits};
use crate::support::Brokers;
use crate::support::batch::Batch;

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

#[test]
fn every_line_has_its_own_offset_and_timestamp() {
    let (cluster, topic) = cluster_with(2, 0);
    let mut expected = Vec::new();
    for partition in 0..2 {
        let mut offset = 0;
        for (count, time) in [(250, 7), (1, 7), (30, 1_700_000_000_000), (900, 1_700_000_000_000), (5, -1)] {
            let batch = Batch::of(vec!["v"; count]).gap(37).timestamp_ms(time);
            cluster.append(&topic, partition, &batch.bytes());
            let time = if time < 0 { "null".into() } else { time.to_string() };
            expected.extend((offset..offset + count).map(|offset| {
                format!(r#"{{"topic":"{topic}","partition":{partition},"offset":{offset},"timestamp":{time},"key":null,"value":"v","headers":[]}}"#)
            }));
            offset += count + 37;
        }
    }
    let mut lines = exits(0, &mut consumer(&cluster, &topic, &[UNTIL_END, "run.workers=1"])).lines;
    lines.sort();
    expected.sort();
    assert_eq!(lines, expected);
}

#[test]
fn a_build_that_lacks_a_feature_names_it() {
    let (cluster, topic) = cluster_with(1, 0);
    for (setting, feature, is_built) in
        [("sink.jq=.", "jq", cfg!(feature = "jq")), ("format.key=registry", "registry", cfg!(feature = "registry"))]
    {
        let url = format!("schema.registry.url=http://{}", cluster.bootstrap().split(',').next().unwrap());
        let finished =
            exits(if is_built { 0 } else { 2 }, &mut consumer(&cluster, &topic, &[UNTIL_END, setting, &url]));
        assert_eq!(finished.log.contains(&format!("--features {feature}")), !is_built, "{}", finished.log);
    }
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
