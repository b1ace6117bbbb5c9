//! `pinlane write`.

use std::io::{Seek, Write};
use std::process::Command;

use pinlane::testing::{Api, Fault};
use serde_json::{Value, json};

use super::{command, objects};
use crate::binary::{assert_logged, cluster_with, ends_with, exits};
use crate::support::batch::{Batch, Header};
use crate::support::binary::{Process, pinlane};
use crate::support::{Brokers, wait_until};

fn write(kafka: &dyn Brokers, flags: &[&str], input: impl AsRef<[u8]>) -> Command {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(input.as_ref()).and_then(|()| file.rewind()).unwrap();
    let mut command = command(kafka, &[&["write"], flags].concat());
    command.stdin(file);
    command
}

fn lines_of(kafka: &dyn Brokers, topic: &str, flags: &[&str]) -> String {
    exits(0, &mut command(kafka, &[&["read", "-t", topic], flags].concat())).lines.join("\n")
}

fn members(kafka: &dyn Brokers, topic: &str, name: &str) -> Value {
    objects(kafka, &["read", "-t", topic]).iter().map(|record| record[name].clone()).collect()
}

on_both!(a_copy_through_json_keeps_keys_headers_timestamps_and_bytes);
fn a_copy_through_json_keeps_keys_headers_timestamps_and_bytes(kafka: &dyn Brokers) {
    let (source, original) = cluster_with(1, 0);
    let every_byte: Vec<u8> = (0..=255).collect();
    let headers: [Header<'_>; 4] = [(b"a", Some(b"1")), (b"a", None), (b"", Some(b"")), (b"\xff", Some(&every_byte))];
    let batch = Batch::default()
        .timestamp_ms(1_700_000_000_000)
        .record_with_headers(Some(&every_byte), Some(&every_byte[..128]), &headers)
        .record(None, Some(b""))
        .record(Some(b""), None)
        .record(Some(b"null"), Some(br#"{"base64":"aw=="}"#))
        .record(Some("é\u{2028}😀".as_bytes()), Some(&every_byte.repeat(1000)));
    source.append(&original, 0, &batch.bytes());
    let printed = lines_of(&source, &original, &[]);

    let copy = kafka.topic(1);
    exits(0, &mut write(kafka, &["--json", "-t", &copy], &printed));
    assert_eq!(lines_of(kafka, &copy, &[]), printed.replace(&format!("\"{original}\""), &format!("\"{copy}\"")));
}

on_both!(every_line_is_stored_in_order_however_the_file_was_saved);
fn every_line_is_stored_in_order_however_the_file_was_saved(kafka: &dyn Brokers) {
    let topic = kafka.topic(2);
    let numbers: Vec<String> = (0..20_000).map(|number| number.to_string()).collect();
    exits(0, &mut write(kafka, &["-t", &format!("{topic}:1")], numbers.join("\n")));
    assert_eq!(kafka.end_offsets(&topic), [0, 20_000]);
    assert_eq!(lines_of(kafka, &topic, &["--set=sink.format=value"]), numbers.join("\n"));

    let topic = kafka.topic(1);
    exits(0, &mut write(kafka, &["-t", &topic], b"\xef\xbb\xbfa\r\n\r\n\xff\n"));
    exits(0, &mut write(kafka, &["-t", &topic, "-K", "=>"], "k=>a=>b\n"));
    exits(0, &mut write(kafka, &["-t", &topic, "--json"], "\u{feff}{\"value\":{\"n\": 1.10}}\r\n \r\n"));
    exits(0, &mut write(kafka, &["-t", &topic, "--json", "--set=format.value=json"], r#"{"value":"quoted"}"#));
    exits(0, &mut write(kafka, &["-t", &topic], ""));
    assert_eq!(
        members(kafka, &topic, "value"),
        json!(["a", "", {"base64": "/w=="}, "a=>b", "{\"n\": 1.10}", "\"quoted\""])
    );
    assert_eq!(members(kafka, &topic, "key")[3], "k");
}

#[test]
fn a_sandbox_creates_the_topic_unless_that_is_declined() {
    let sandbox = pinlane::testing::Cluster::sandbox(1, 0, 1).unwrap();
    let declined = exits(1, &mut write(&sandbox, &["-t", "new", "--set=allow.auto.create.topics=false"], "a"));
    assert_logged(&declined, "line 1: cannot write to new");
    exits(0, &mut write(&sandbox, &["-t", "new"], "a"));
    assert_eq!(sandbox.end_offsets("new"), [1]);
}

#[test]
fn an_objects_partition_counts_only_in_its_own_topic() {
    let (cluster, topic) = cluster_with(3, 0);
    let own = json!({"topic": topic, "partition": 2, "value": "a"}).to_string();
    exits(0, &mut write(&cluster, &["--json"], &own));
    exits(0, &mut write(&cluster, &["--json", "-t", &topic], &own));
    exits(0, &mut write(&cluster, &["--json", "-t", &format!("{topic}:1")], &own));
    assert_eq!(cluster.end_offsets(&topic), [0, 1, 2]);

    let foreign = r#"{"topic":"wider","partition":7,"value":"a"}"#;
    exits(0, &mut write(&cluster, &["--json", "-t", &topic], foreign));
    let kept = exits(1, &mut write(&cluster, &["--json", "-t", &topic, "--keep-partitions"], foreign));
    assert_logged(&kept, "no such partition");
}

#[test]
fn a_line_that_cannot_be_read_is_named_and_all_before_it_are_stored() {
    for (line, words) in [
        ("{\"value\":", "EOF while parsing"),
        ("[\"a\"]", "not a JSON object"),
        (r#"{"key":"k"}"#, "missing field `value`"),
        (r#"{"value":"v","header":[]}"#, "unknown field `header`"),
        (r#"{"value":{"base64":"*"}}"#, "base64 is not valid"),
        (r#"{"value":"\ud800"}"#, "surrogate"),
        (r#"{"value":"v","headers":{"a":"b"}}"#, "list of [name, value]"),
        (r#"{"value":"v","timestamp":1.5}"#, "whole number"),
        (r#"{"value":"v","timestamp":-5}"#, "cannot be negative"),
    ] {
        let (cluster, topic) = cluster_with(1, 0);
        let input = format!("{{\"value\":\"first\"}}\n\n{line}\n{{\"value\":\"last\"}}\n");
        let finished = exits(1, &mut write(&cluster, &["--json", "-t", &topic], input));
        assert_logged(&finished, "line 3: ");
        assert_logged(&finished, words);
        assert_eq!(cluster.end_offsets(&topic), [1], "{line}");
    }
    let (cluster, topic) = cluster_with(1, 0);
    let refused = |code, flags: &[&str], input: &[u8], words| {
        assert_logged(&exits(code, &mut write(&cluster, flags, input)), words)
    };
    refused(1, &["-t", &topic], b"\xff\xfea\0\n\0", "UTF-16");
    refused(1, &["-t", &topic, "-K", ":"], b"a", "line 1: it has no key separator");
    refused(1, &["-t", &topic, "--set=format.value=json"], b"a", "line 1: the value is not JSON");
    refused(1, &["--json"], br#"{"value":"v"}"#, "no `topic`");
    refused(2, &[], b"a", "--topic");
    refused(2, &["-t", "a/b"], b"a", "a topic's name");
    let mut endless = write(&cluster, &["-t", &topic], "");
    assert_logged(&exits(1, endless.stdin(std::fs::File::open("/dev/zero").unwrap())), "limit of 128 MiB");
    assert_eq!(cluster.end_offsets(&topic), [0]);
}

#[test]
#[ignore = "needs Java and Maven"]
fn a_record_that_the_broker_refuses_is_named_by_its_line() {
    let kafka = crate::support::shared::shared();
    let topic = kafka.topic_with(1, 3, &[("max.message.bytes", "1000")]);
    let mut random = fastrand::Rng::with_seed(7);
    let input = format!("a\nb\n{}\n", (0..5000).map(|_| random.alphanumeric()).collect::<String>());
    assert_logged(&exits(1, &mut write(&kafka, &["-t", &topic], input)), "line 3: ");
    assert_eq!(kafka.end_offsets(&topic), [2]);
}

#[test]
fn a_line_is_sent_as_it_arrives_and_success_needs_the_brokers_word() {
    let (cluster, topic) = cluster_with(1, 0);
    let (reader, mut writer) = std::io::pipe().unwrap();
    let mut typing = command(&cluster, &["write", "-t", &topic, "--set=delivery.timeout.ms=1500"]);
    let process = Process::spawn(typing.stdin(reader));
    writeln!(writer, "first").unwrap();
    wait_until("the first line is stored", || cluster.end_offsets(&topic) == [1]);
    cluster.inject(Fault::stall(Api::Produce));
    writeln!(writer, "second").unwrap();
    drop(writer);
    assert_logged(&ends_with(1, process), "line 2: ");
}

#[test]
fn an_address_that_nothing_listens_on_is_reported_before_any_input_is_read() {
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    assert_logged(
        &exits(1, &mut pinlane(["write", "-t", "a", "-b", &closed, "--set=request.timeout.ms=1000"])),
        &closed,
    );
}

#[cfg(feature = "jq")]
#[test]
fn jq_makes_any_number_of_records_from_a_line_or_none_if_it_fails() {
    let (cluster, topic) = cluster_with(1, 0);
    exits(0, &mut write(&cluster, &["-t", &topic, "--jq", ".[]"], "[\"a\",{\"n\":9007199254740993}]\n[]\n"));
    let keyed = ["-t", &topic, "--json", "--jq", ".[] | {key: .id, value: .}"];
    assert_logged(
        &exits(1, &mut write(&cluster, &keyed, "[{\"id\":7}]\n[{\"id\":8},9]\n")),
        "line 2: the jq program failed",
    );
    assert_eq!(members(&cluster, &topic, "value"), json!(["a", "{\"n\":9007199254740993}", "{\"id\":7}"]));
    assert_eq!(members(&cluster, &topic, "key"), json!([null, null, "7"]));
    let partly = ["-t", &topic, "--json", "--jq", "{value: 1, timestamp: .[]}"];
    assert_logged(&exits(1, &mut write(&cluster, &partly, "[5,6,-7]")), "Its first 2 results are stored");
    assert_eq!(cluster.end_offsets(&topic), [5]);
}
