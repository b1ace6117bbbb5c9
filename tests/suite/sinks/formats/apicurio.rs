//! The `registry` format against Apicurio, with records from Confluent's Python serializers.

use std::process::Command;

use serde_json::{Value, json};

use super::how_to;
use crate::binary::{UNTIL_END, assert_logged, cluster_with, consumer, exits};
use crate::security::stubs::HttpStub;
use crate::support::binary::{Process, pinlane};
use crate::support::shared::shared;
use crate::support::{Brokers, tool, user_cache};

/// Returns the server and the URL of its Confluent API.
fn start_apicurio() -> (Process, String) {
    let jar = user_cache().unwrap().join("tools/apicurio/target/registry-1-runner.jar");
    assert!(jar.exists(), "{} is missing; tests/run.sh builds it", jar.display());
    let mut command = Command::new("java");
    command.args(["-XX:TieredStopAtLevel=1", "-Xmx300m", "-Dquarkus.http.host=127.0.0.1", "-Dquarkus.http.port=0"]);
    let server = Process::spawn(command.args(["-Dquarkus.log.console.stderr=true", "-jar"]).arg(jar));
    let line = server.wait_for_log("Listening on: ");
    let url = format!("{}/apis/ccompat/v6", line.split_once("Listening on: ").unwrap().1.trim());
    (server, url)
}

/// Writes the records, and returns what Confluent's deserializers make of each.
fn write_records(kafka: &dyn Brokers, topic: &str, url: &str) -> Vec<Value> {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/suite/sinks/formats/records.py");
    parse(&exits(0, tool("python3").args([script, &kafka.bootstrap(), topic, url])).lines)
}

fn parse(lines: &[String]) -> Vec<Value> {
    lines.iter().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[track_caller]
fn assert_same_records(lines: &[String], expected: &[Value]) {
    assert_eq!(lines.len(), expected.len());
    for (ours, theirs) in parse(lines).iter().zip(expected) {
        assert_eq!([&ours["key"], &ours["value"]], [&theirs["key"], &theirs["value"]], "at offset {}", ours["offset"]);
    }
}

/// One test, because the registry takes longer to start than the rest takes to run.
#[test]
#[ignore = "needs Java, Maven and Python"]
fn what_confluents_serializers_write_is_decoded_as_their_deserializers_decode_it() {
    let (_server, url) = start_apicurio();
    let kafka = shared();
    let topic = kafka.topic(1);
    let dead = kafka.topic(1);
    let expected = write_records(&kafka, &topic, &url);
    assert_eq!(expected.len(), 114);
    // The second schema to be registered is the keys', a string, and this one is cut short.
    for bad in [&b"plain text"[..], b"\0\0\0\x7f\x7fan unknown id", b"\0\0\0\0\x02\x7e", &[1; 20]] {
        kafka.produce(&topic, 0, None, Some(bad));
    }

    let registry = format!("schema.registry.url={url}");
    let formats = ["format.key=registry", "format.value=registry", &registry];
    let dead_letters = format!("run.dead.letter.topic={dead}");
    let lines = exits(0, &mut consumer(&kafka, &topic, &[&formats[..], &[UNTIL_END, &dead_letters]].concat())).lines;
    assert_same_records(&lines, &expected);
    assert!(lines[1].contains(r#""wide":-1234567890123456789012345678901234567890.12345,"#), "{}", lines[1]);
    let letters = exits(0, &mut consumer(&kafka, &dead, &[UNTIL_END])).lines;
    assert_eq!(letters.len(), 4);
    for (letter, words) in
        letters.iter().zip(["no schema id", "has no schema 32639", "as Avro with schema 2", "has no schema 01010101-"])
    {
        assert!(letter.contains(words), "{letter}");
    }

    let check = |url: &str| {
        let mut command = pinlane(["check", "--connect", "-b", &kafka.bootstrap(), "-t", &topic]);
        command.args(["--set=format.value=registry", &format!("--set=schema.registry.url={url}")]);
        Process::spawn(&mut command).finish()
    };
    let good = check(&url);
    assert!(good.status.success() && good.lines.iter().any(|line| line.starts_with("ok") && line.contains(&url)));
    assert_logged(&check(url.trim_end_matches("/v6")), "has no registry's API at that path");

    let (cluster, _) = cluster_with(1, 0);
    cluster.create_topic("orders", 1);
    how_to::follow("decode-avro.md", &[("localhost:9092", &cluster.bootstrap()), ("http://localhost:8081", &url)]);
}

/// Apicurio has no GUIDs, so a stub serves the schemas that the serializers have registered with their own mock.
#[test]
#[ignore = "needs Python"]
fn a_guid_in_a_header_finds_its_schema() {
    let (cluster, topic) = cluster_with(1, 0);
    let expected = write_records(&cluster, &topic, "mock://registry");
    let known = expected.clone();
    let registry = HttpStub::start(move |request| {
        let found =
            known.iter().find(|it| request.line == format!("GET /schemas/guids/{}", it["guid"].as_str().unwrap()));
        found.map_or((404, json!({}).to_string()), |it| (200, it["reply"].to_string()))
    });
    let settings = [UNTIL_END, "format.value=registry", &format!("schema.registry.url={}", registry.url(""))];
    assert_same_records(&exits(0, &mut consumer(&cluster, &topic, &settings)).lines, &expected);
    assert_eq!(registry.requests().len(), 3);
}
