use std::fs;
use std::os::unix::process::CommandExt;
use std::process::Command;

use serde_json::{Value, json};

use crate::binary::{UNTIL_END, assert_each_once, assert_logged, cluster_with, consumer, ends_with, exits};
use crate::support::binary::Process;
use crate::support::shared::shared;
use crate::support::{Brokers, wait_until};

/// A child in shell. It runs `on_line` for each line, which is in `$line`, and then answers if there is an `$id`.
pub fn child(on_line: &str) -> String {
    format!(
        r#"while read -r line; do
            id=; case $line in *'"id":'*) id=${{line##*:}}; id=${{id%?}};; esac
            {on_line}
            [ -z "$id" ] || echo "{{\"id\":$id}}"
        done"#
    )
}

pub fn with_child(kafka: &dyn Brokers, topic: &str, script: &str, settings: &[&str]) -> Command {
    let command = format!("sink.command={}", json!(["sh", "-c", script]));
    consumer(kafka, topic, &[&["sink.type=exec", &command], settings].concat())
}

on_both!(each_worker_has_a_child_that_sees_its_calls_in_order);
fn each_worker_has_a_child_that_sees_its_calls_in_order(kafka: &dyn Brokers) {
    let (topic, directory) = (kafka.topic(2), tempfile::tempdir().unwrap());
    kafka.fill(&topic, 300);
    let script = child(r#"echo "$line" >> "$PINLANE_WORKER-of-$PINLANE_WORKERS""#) + "; echo goodbye >&2";
    assert_logged(&exits(0, with_child(kafka, &topic, &script, &[UNTIL_END]).current_dir(&directory)), "goodbye");
    assert!(kafka.has_committed_all(&topic, &topic));

    let mut records = Vec::new();
    for name in ["0-of-2", "1-of-2"] {
        let text = fs::read_to_string(directory.path().join(name)).unwrap();
        let calls: Vec<Value> = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        let at = |call: &str| calls.iter().rposition(|it| it["call"] == call).unwrap();
        let partitions = json!([{"topic": topic, "partition": calls[at("record")]["partition"]}]);
        assert_eq!(calls[at("assigned")], json!({"call": "assigned", "partitions": partitions}));
        assert_eq!(calls[at("revoked")], json!({"call": "revoked", "partitions": partitions, "lost": false}));
        assert!(
            at("assigned") < at("record") && calls[at("record")..at("revoked")].iter().any(|it| it["call"] == "flush")
        );
        records.extend(calls.iter().filter(|it| it["call"] == "record").map(Value::to_string));
    }
    assert_each_once(&records, &[300; 2]);
}

#[test]
fn a_child_that_dies_hangs_or_prints_rubbish_is_named_and_nothing_is_committed() {
    let at_first_record = |act: &str| child(&format!(r#"case $line in *'"record"'*) {act};; esac"#));
    let at_flush =
        |act: &str| child(&format!(r#"case $line in *'"record"'*) s=1;; *flush*) [ "$s" ] && {act};; esac"#));
    let cases = [
        (at_first_record("exit 3"), 5, "exit status: 3"),
        (at_first_record("kill -9 $$"), 5000, "SIGKILL"),
        (at_first_record("exit 0"), 5, "exit status: 0"),
        (at_first_record("sleep 600"), 5, "did not answer a flush"),
        (at_first_record("sleep 600"), 5000, "did not answer a flush"),
        (at_first_record("echo hello"), 5, "printed \"hello\""),
        (at_first_record("yes"), 5000, "printed \"y\""),
        (at_flush(r"yes | tr -d '\n'"), 5, "longer than"),
        (at_flush(r#"echo "{\"id\":1$id}""#), 5, "was due"),
        (at_flush(r#"echo "$line""#), 5, "was due"),
        (at_flush(r#"echo "{\"id\":$id,\"error\":\"no database\"}""#), 5, "no database"),
    ];
    for (script, records, text) in cases {
        let (cluster, topic) = cluster_with(1, records);
        let timeout = if script.contains("sleep") { "sink.timeout.ms=1500" } else { "sink.timeout.ms=60000" };
        // The end of standard error, which `exits` waits for, shows that no descendant is left.
        assert_logged(&exits(1, &mut with_child(&cluster, &topic, &script, &[timeout, "run.workers=1"])), text);
        assert!(cluster.committed(&topic, &topic, 0) <= Some(0), "{script}");
    }
}

#[test]
fn a_child_that_reads_nothing_is_named() {
    let (cluster, topic) = cluster_with(1, 0);
    cluster.produce(&topic, 0, None, Some(&[b'a'; 500_000]));
    let settings = ["sink.timeout.ms=1500", "run.workers=1", "run.flush.ms=600000"];
    assert_logged(&exits(1, &mut with_child(&cluster, &topic, "sleep 600", &settings)), "read nothing");
    assert!(cluster.committed(&topic, &topic, 0) <= Some(0));
}

#[test]
fn a_program_that_does_not_exist_is_named() {
    let (cluster, topic) = cluster_with(1, 1);
    let mut command = consumer(&cluster, &topic, &["sink.type=exec", "sink.command=./no-such-program"]);
    assert_logged(&exits(1, &mut command), "\"./no-such-program\" cannot be started");
}

#[test]
fn ctrl_c_reaches_only_pinlane_so_the_child_answers_the_last_flush() {
    let (cluster, topic) = cluster_with(1, 3);
    let mut command = with_child(&cluster, &topic, &child(r#"echo "$line" >&2"#), &["run.flush.ms=600000"]);
    let process = Process::spawn(command.process_group(0));
    process.wait_for_log("0:2;");
    // SAFETY: a bare system call, on the group that the child just started leads.
    assert_eq!(unsafe { libc::killpg(process.id().cast_signed(), libc::SIGINT) }, 0);
    ends_with(0, process);
    assert!(cluster.has_committed_all(&topic, &topic));
}

#[test]
fn a_record_that_the_child_refuses_is_retried_and_then_a_dead_letter() {
    let (cluster, topic) = cluster_with(1, 3);
    cluster.create_topic("dead", 1);
    let refuse = r#"case $line in *'0:1;'*) echo "$line" >&2; echo "{\"id\":$id,\"error\":\"bad order\"}"; id=;; esac"#;
    let settings = [UNTIL_END, "run.retry.max=1", "run.dead.letter.topic=dead"];
    assert_logged(&exits(0, &mut with_child(&cluster, &topic, &child(refuse), &settings)), "\"attempt\":2");
    assert!(cluster.has_committed_all(&topic, &topic));
    let dead = exits(0, &mut consumer(&cluster, "dead", &[UNTIL_END])).lines;
    assert!(dead.len() == 1 && dead[0].contains("0:1;") && dead[0].contains("bad order"), "{dead:?}");
}

#[test]
#[ignore = "needs Java, Maven and Python"]
fn the_python_example_counts_each_record_once_through_a_kill_and_a_replay() {
    let kafka = shared();
    let (topic, directory) = (kafka.topic(3), tempfile::tempdir().unwrap());
    let database = directory.path().join("counts.db");
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/count_keys.py");
    let command = format!("sink.command={}", json!(["python3", example, database]));
    let counter = |settings: &[&str]| consumer(&kafka, &topic, &[&["sink.type=exec", &command], settings].concat());

    kafka.fill(&topic, 5000);
    let mut process = Process::spawn(&mut counter(&[]));
    wait_until("something is committed", || kafka.commits(&topic, &topic).iter().any(|&commit| commit > Some(0)));
    process.signal(libc::SIGKILL);
    process.finish();
    kafka.produce(&topic, 1, Some(b"k"), None);
    exits(0, &mut counter(&[UNTIL_END]));
    exits(0, &mut counter(&[UNTIL_END, "group.id="]));

    let query = "SELECT group_concat(key || '=' || records) FROM (SELECT * FROM counts ORDER BY key)";
    let counts: String = rusqlite::Connection::open(database).unwrap().query_row(query, [], |row| row.get(0)).unwrap();
    assert_eq!(counts, r#""k"=1,null=15000"#);
}
