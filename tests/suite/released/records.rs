//! The released forms of a record: the JSON line, the raw value, and the headers of a dead letter.

use std::fs;

use pinlane::testing::Cluster;
use serde_json::json;

use super::{exec, fixture, parse};
use crate::binary::{UNTIL_END, consumer, exits};
use crate::support::batch::{Batch, Header};

/// A cluster whose topic `orders` holds the records from which the release printed `orders.jsonl`.
pub(super) fn cluster_with_orders() -> Cluster {
    let cluster = Cluster::start(1).unwrap();
    cluster.create_topic("orders", 1);
    let headers: [Header<'_>; _] = [(b"h", Some(b"x")), (b"null", None), (b"h", Some(b"y")), (b"\xfe", Some(b"\xfd"))];
    let stamped = Batch::default()
        .timestamp_ms(1_700_000_000_000)
        .record(Some(b"k"), Some(b"v"))
        .record_with_headers(Some(b"headers"), Some(b"v"), &headers)
        .record(None, None)
        .record(Some(b""), Some(b""))
        .record(Some(b"\xff"), Some(b"\x00\xff\xfe\xfb"))
        .record(Some("café 😀".as_bytes()), Some(b"\"quoted\" \\ \n\t\x00\x7f"))
        .gap(2)
        .record(Some(b"json"), Some(br#"{"amount": 12.50}"#))
        .record(Some(b"long"), Some("0123456789".repeat(50).as_bytes()));
    cluster.append("orders", 0, &stamped.bytes());
    cluster.append("orders", 0, &Batch::of(["no timestamp"]).timestamp_ms(-1).bytes());
    cluster
}

/// Checks that these lines are those of `orders.jsonl` byte for byte, except that they may end with more members.
#[track_caller]
pub(super) fn assert_are_the_released_lines(lines: &[impl AsRef<str>]) {
    let released = fs::read_to_string(fixture("orders.jsonl")).unwrap();
    for (line, released) in lines.iter().map(AsRef::as_ref).zip(released.lines()) {
        let members = released.strip_suffix('}').unwrap();
        assert!(line.starts_with(members) && parse(line).is_object(), "the release wrote\n{released}\nand not\n{line}");
    }
    assert_eq!(lines.len(), released.lines().count());
}

#[test]
fn the_json_line_is_what_it_was() {
    let cluster = cluster_with_orders();
    assert_are_the_released_lines(&exits(0, &mut consumer(&cluster, "orders", &[UNTIL_END])).lines);
}

#[test]
fn the_value_format_is_the_raw_value_and_a_newline() {
    let cluster = cluster_with_orders();
    let output = consumer(&cluster, "orders", &[UNTIL_END, "sink.format=value"]).output().unwrap();
    assert!(output.stdout.starts_with(b"v\nv\n\n\n\x00\xff\xfe\xfb\n\"quoted\" \\ \n\t\x00\x7f\n{"), "{output:?}");
}

#[test]
fn a_dead_letter_is_the_record_with_the_released_headers_after_its_own() {
    let cluster = cluster_with_orders();
    cluster.create_topic("dead", 1);
    let directory = tempfile::tempdir().unwrap();
    let refuses_every_record = exec::child(directory.path(), r#""call":"record""#);
    let settings = [UNTIL_END, "sink.type=exec", &refuses_every_record, "run.dead.letter.topic=dead"];
    exits(0, &mut consumer(&cluster, "orders", &settings));

    let letters = exits(0, &mut consumer(&cluster, "dead", &[UNTIL_END])).lines;
    let originals = fs::read_to_string(fixture("orders.jsonl")).unwrap();
    assert_eq!(letters.len(), originals.lines().count());
    for (letter, original) in letters.iter().map(|line| parse(line)).zip(originals.lines().map(parse)) {
        assert_eq!(letter["key"], original["key"]);
        assert_eq!(letter["value"], original["value"]);
        let own_headers = original["headers"].as_array().unwrap();
        let added = letter["headers"].as_array().unwrap().strip_prefix(own_headers.as_slice()).unwrap();
        let expected = [
            json!(["pinlane.topic", "orders"]),
            json!(["pinlane.partition", "0"]),
            json!(["pinlane.offset", original["offset"].to_string()]),
            json!(["pinlane.timestamp", original["timestamp"].as_i64().map(|time| time.to_string())]),
            json!(["pinlane.error", "refused"]),
        ];
        for header in expected {
            assert!(added.contains(&header), "{header} is missing from {letter}");
        }
    }
}
