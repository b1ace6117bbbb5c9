//! The binary as a user runs it: its command line, exit codes, signals, logs and small commands.

mod commands;

use std::fs;
use std::net::TcpListener;
use std::process::Command;

use pinlane::testing::{Api, Cluster, Fault};
use serde_json::Value;

use crate::support::binary::{Finished, Process, pinlane};
use crate::support::shared::shared;
use crate::support::{Brokers, kcat, label, wait_until};

pub const UNTIL_END: &str = "run.until=end";

/// Starts `pinlane run` on all of a topic, committing to a group of the same name, with further `KEY=VALUE` settings.
pub fn consumer(kafka: &dyn Brokers, topic: &str, settings: &[&str]) -> Command {
    let mut command = pinlane(["run", "--set=run.workers=2", "--set=run.pin=off", "--set=run.flush.ms=50"]);
    command.arg(format!("--set=bootstrap.servers={}", kafka.bootstrap()));
    command.args([format!("--set=run.partitions={topic}"), format!("--set=group.id={topic}")]);
    command.args(settings.iter().map(|setting| format!("--set={setting}")));
    command
}

#[track_caller]
pub fn exits(code: i32, command: &mut Command) -> Finished {
    ends_with(code, Process::spawn(command))
}

#[track_caller]
pub fn ends_with(code: i32, process: Process) -> Finished {
    let finished = process.finish();
    assert_eq!(finished.status.code(), Some(code), "{}\n{}", finished.lines.join("\n"), finished.log);
    finished
}

#[track_caller]
pub fn assert_logged(finished: &Finished, text: &str) {
    assert!(finished.log.contains(text), "{text:?} is not in:\n{}", finished.log);
}

/// Checks that these JSON lines are the labelled records below each partition's end, each once and in order.
#[track_caller]
pub fn assert_each_once(lines: &[String], ends: &[i64]) {
    let mut next = vec![0; ends.len()];
    for line in lines {
        let record: Value = serde_json::from_str(line).unwrap_or_else(|error| panic!("{error}: {line}"));
        let partition = record["partition"].as_u64().unwrap() as usize;
        assert_eq!(record["offset"], next[partition], "{line}");
        assert_eq!(record["value"], label(partition as i32, next[partition]));
        next[partition] += 1;
    }
    assert_eq!(next, ends);
}

pub fn cluster_with(partitions: i32, records: i64) -> (Cluster, String) {
    let cluster = Cluster::start(3).unwrap();
    let topic = cluster.topic(partitions);
    cluster.fill(&topic, records);
    (cluster, topic)
}

#[test]
fn later_files_and_then_set_win() {
    let (cluster, topic) = cluster_with(2, 3);
    let directory = tempfile::tempdir().unwrap();
    fs::write(
        directory.path().join("a.properties"),
        format!("bootstrap.servers={}\nsink.type=discard", cluster.bootstrap()),
    )
    .unwrap();
    fs::write(directory.path().join("b.toml"), "run.partitions = 'other'\n[sink]\ntype = 'stdout'\nformat = 'value'")
        .unwrap();
    let partitions = format!("run.partitions={topic}:1@1");
    let args = ["run", "--set", &partitions, "a.properties", "b.toml", "--set", UNTIL_END];
    assert_eq!(exits(0, pinlane(args).current_dir(&directory)).lines, ["1:1;", "1:2;"]);
}

#[test]
fn a_bad_command_line_or_configuration_exits_2() {
    let (cluster, topic) = cluster_with(1, 0);
    let servers = format!("--set=bootstrap.servers={}", cluster.bootstrap());
    let cases: [(&[&str], &str); 8] = [
        (&[], "Usage"),
        (&["run", "missing.toml"], "missing.toml"),
        (&["run", &servers], "nothing to consume"),
        (&["run", &servers, "--set=run.topic=a"], "run.topics"),
        (&["run", "--set", "hunter2"], "KEY=VALUE"),
        (&["top", "no-port"], "HOST:PORT"),
        (&["sandbox", "--port=0", "--topic=a/b"], "a topic's name"),
        (&["bench", &servers, &format!("--set=run.topics={topic}")], "--topic"),
    ];
    for (args, text) in cases {
        let finished = exits(2, &mut pinlane(args));
        assert_logged(&finished, text);
        assert!(finished.lines.is_empty() && !finished.log.contains("hunter2"));
    }
    assert_eq!(cluster.end_offsets(&topic), [0]);
}

#[test]
fn a_failure_exits_1_and_with_json_logs_every_line_is_json() {
    let (cluster, topic) = cluster_with(1, 10);
    cluster.delete_records(&topic, 0, 5);
    let gone = format!("run.partitions={topic}:0@2");
    let log = exits(1, &mut consumer(&cluster, &topic, &[&gone, "log.format=json", "admin.listen=127.0.0.1:0"])).log;
    let events: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).expect(line)).collect();
    let last = events.last().unwrap();
    assert!(events.len() > 1 && last["level"] == "ERROR", "{log}");
    assert!(last["message"].as_str().unwrap().contains("auto.offset.reset"), "{log}");
}

on_both!(a_signal_drains_and_the_next_run_repeats_nothing);
fn a_signal_drains_and_the_next_run_repeats_nothing(kafka: &dyn Brokers) {
    let topic = kafka.topic(4);
    kafka.fill(&topic, 4000);
    let mut lines = Vec::new();
    for signal in [libc::SIGTERM, libc::SIGINT] {
        let mut process = Process::spawn(&mut consumer(kafka, &topic, &["run.flush.ms=600000"]));
        lines.extend(process.lines(100));
        process.signal(signal);
        lines.extend(ends_with(0, process).lines);
        kafka.fill(&topic, 100);
    }
    lines.extend(exits(0, &mut consumer(kafka, &topic, &[UNTIL_END])).lines);
    assert_each_once(&lines, &[4200; 4]);
    assert!(kafka.has_committed_all(&topic, &topic));
}

#[test]
fn a_second_signal_does_not_wait_for_the_drain() {
    let (cluster, topic) = cluster_with(1, 1);
    let _silence = cluster.inject(Fault::stall(Api::OffsetCommit));
    let mut process = Process::spawn(&mut consumer(&cluster, &topic, &["run.drain.ms=600000"]));
    process.lines(1);
    process.signal(libc::SIGTERM);
    process.wait_for_log("a second signal");
    process.signal(libc::SIGINT);
    ends_with(1, process);
}

#[test]
fn a_member_logs_its_partitions_after_each_rebalance() {
    let (cluster, topic) = cluster_with(10, 0);
    let topics = format!("run.topics={topic}");
    let member = || Process::spawn(&mut consumer(&cluster, &topic, &["run.partitions=", &topics]));
    let first = member();
    assert!(first.wait_for_log(" owns ").ends_with(&format!("{topic}-7 and 2 more")), "{}", first.log());
    let second = member();
    for member in [first, second] {
        wait_until("it names its half", || member.log().lines().any(|line| line.matches(&topic).count() == 5));
    }
}

#[test]
fn completions_know_the_commands_and_flags() {
    for shell in ["bash", "zsh", "fish"] {
        let script = exits(0, &mut pinlane(["completions", shell])).lines.concat();
        assert!(script.contains("sandbox") && script.contains("value-bytes"), "{script}");
    }
}

fn sandbox() -> (Process, String) {
    let process = Process::spawn(&mut pinlane(["sandbox", "--port=0", "--topic=orders:2"]));
    let servers = process.lines(1)[0].strip_prefix("bootstrap.servers=").unwrap().to_owned();
    (process, servers)
}

#[test]
fn the_sandbox_serves_its_topics_until_a_signal() {
    let (mut process, servers) = sandbox();
    let servers = format!("--set=bootstrap.servers={servers}");
    let bench = exits(0, &mut pinlane(["bench", &servers, "--topic=orders", "--rate=100", "--seconds=1", "--json"]));
    assert_eq!(serde_json::from_str::<Value>(&bench.lines[0]).unwrap()["partitions"], 2);
    process.signal(libc::SIGINT);
    ends_with(0, process);
}

#[test]
#[ignore = "needs kcat"]
fn the_sandbox_creates_the_topic_that_kcat_writes_to() {
    let (_process, servers) = sandbox();
    kcat::produce(&servers, "new", 5, "lz4", ["hello".to_owned()]);
    let settings = [&format!("bootstrap.servers={servers}"), "run.topics=new", UNTIL_END, "sink.format=value"];
    assert_eq!(exits(0, pinlane(["run"]).args(settings.map(|setting| format!("--set={setting}")))).lines, ["hello"]);
}

#[test]
fn a_port_in_use_is_named() {
    let (cluster, topic) = cluster_with(1, 0);
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port().to_string();
    assert_logged(&exits(1, &mut pinlane(["sandbox", "--port", &port])), &port);
    assert_logged(&exits(1, &mut consumer(&cluster, &topic, &[&format!("admin.listen={port}")])), &port);
}

#[test]
fn the_demo_moves_leaders_and_passes_its_check() {
    let output = exits(0, &mut pinlane(["demo"])).lines.join("\n");
    assert!(output.lines().all(|line| line.chars().count() <= 80), "{output}");
    for text in ["BROKER 3", "moving orders-0 to broker 2", "end_to_end", ": 0 lost, 0 repeated, 0 reordered"] {
        assert!(output.contains(text), "{text:?} is not in:\n{output}");
    }
}

#[test]
fn bench_takes_the_file_of_a_consumer_that_has_transactions_and_a_rate() {
    let theirs =
        ["--set=group.id=billing", "--set=run.topics=orders", "--set=run.exactly.once=true", "--set=run.rate=1"];
    let finished = exits(0, pinlane(["bench", "--rate=500", "--seconds=1", "--json"]).args(theirs));
    let results: Value = serde_json::from_str(&finished.lines[0]).unwrap();
    assert_eq!(results["latencies"][0]["count"], results["sent"]);
}

#[test]
fn bench_reports_every_stage_as_json_and_svg() {
    let directory = tempfile::tempdir().unwrap();
    let args = ["bench", "--rate=500", "--seconds=1", "--json", "--svg=plot.svg"];
    let results: Value = serde_json::from_str(&exits(0, pinlane(args).current_dir(&directory)).lines[0]).unwrap();
    let latencies = results["latencies"].as_array().unwrap();
    let stages: Vec<_> = latencies.iter().map(|latency| latency["stage"].as_str().unwrap()).collect();
    assert_eq!(stages, ["end_to_end", "fetch", "ring", "handler", "commit", "age"]);
    assert_eq!(latencies[0]["count"], results["sent"]);
    let plot = fs::read_to_string(directory.path().join("plot.svg")).unwrap();
    assert!(plot.starts_with("<svg") && plot.contains(">end_to_end<") && !plot.contains("NaN"), "{plot}");
}

#[test]
#[ignore = "needs Java and Maven"]
fn bench_leaves_the_configured_group_and_topics_alone() {
    let kafka = shared();
    let theirs = kafka.topic(1);
    let scratch = kafka.topic(3);
    kafka.fill(&scratch, 10);
    let settings = [format!("bootstrap.servers={}", kafka.bootstrap()), format!("group.id={theirs}")];
    let mut command = pinlane(["bench", "--rate=300", "--seconds=1", "--json", "--topic", &scratch]);
    command.args(settings.map(|setting| format!("--set={setting}"))).arg(format!("--set=run.topics={theirs}"));
    let results: Value = serde_json::from_str(&exits(0, &mut command).lines[0]).unwrap();
    assert_eq!(results["sent"], kafka.end_offsets(&scratch).iter().sum::<i64>() - 3 * 11);
    wait_until("its own group has committed", || kafka.has_committed_all("pinlane-bench", &scratch));
    assert_eq!((kafka.end_offsets(&theirs), kafka.commits(&theirs, &scratch)), (vec![0], vec![None; 3]));
}
