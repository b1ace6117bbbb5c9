//! `pinlane read`, `pinlane write`, `pinlane topics` and `pinlane group`.

mod write;

use std::process::Command;

use serde_json::{Value, json};

use crate::binary::{UNTIL_END, assert_each_once, assert_logged, cluster_with, consumer, ends_with, exits};
use crate::support::batch::Batch;
use crate::support::binary::{Process, pinlane};
use crate::support::{Brokers, wait_until};

fn command(kafka: &dyn Brokers, args: &[&str]) -> Command {
    let mut command = pinlane(args);
    command.args(["-b", &kafka.bootstrap()]);
    command
}

#[track_caller]
fn objects(kafka: &dyn Brokers, args: &[&str]) -> Vec<Value> {
    exits(0, &mut command(kafka, args)).lines.iter().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Returns the partition and offset of each record that is printed, sorted.
#[track_caller]
fn read(kafka: &dyn Brokers, topic: &str, flags: &[&str]) -> Vec<(i64, i64)> {
    let records = objects(kafka, &[&["read", "-t", topic], flags].concat());
    let mut places: Vec<_> =
        records.iter().map(|it| (it["partition"].as_i64().unwrap(), it["offset"].as_i64().unwrap())).collect();
    places.sort();
    places
}

on_both!(read_prints_the_records_that_are_asked_for_and_commits_nothing);
fn read_prints_the_records_that_are_asked_for_and_commits_nothing(kafka: &dyn Brokers) {
    let topic = kafka.topic(3);
    kafka.fill_partitions(&topic, 0..2, 10);
    let group = format!("--set=group.id={topic}");
    let all = exits(0, &mut command(kafka, &["read", "-t", &topic, &group, "--set=sink.type=discard"]));
    assert_each_once(&all.lines, &[10, 10, 0]);
    assert_eq!((all.log.as_str(), kafka.commits(&topic, &topic)), ("", vec![None; 3]));

    assert_eq!(read(kafka, &topic, &["--last=2"]), [(0, 8), (0, 9), (1, 8), (1, 9)]);
    assert_eq!(read(kafka, &topic, &["--last=50", &format!("--set=run.skip={topic}:0@3")]).len(), 20);
    assert_eq!(read(kafka, &topic, &["--from=3", "--to=5"]), [(0, 3), (0, 4), (1, 3), (1, 4)]);
    assert_eq!(read(kafka, &topic, &["--last=1", "--to=5"]), [(0, 4), (1, 4)]);
    assert_eq!(read(kafka, &format!("{topic}:1@4"), &["--count=2"]), [(1, 4), (1, 5)]);
    assert_eq!(read(kafka, &topic, &["--from=1h"]).len(), 20);
    for nothing in ["--from=99", "--to=1h", "--last=0", "--from=2999-01-01T00:00:00Z"] {
        assert_eq!(read(kafka, &topic, &[nothing]), []);
    }

    let keys: Vec<String> = (0..200).map(|at| if at < 3 { "rare".into() } else { format!("key-{at}") }).collect();
    kafka.fill_keyed(&topic, 2, &keys);
    assert_eq!(read(kafka, &topic, &["--key=rare"]), [(2, 0), (2, 1), (2, 2)]);
    assert_eq!(read(kafka, &topic, &["--key=rare", "--last=2"]), [(2, 1), (2, 2)]);

    assert_logged(&exits(1, &mut command(kafka, &["read", "-t", "no-such-topic"])), "no-such-topic");
    assert_logged(&exits(1, &mut command(kafka, &["read", "-t", &format!("{topic}:3")])), "no partition 3");
}

#[test]
fn read_counts_records_and_not_offsets_and_finds_times() {
    let (cluster, topic) = cluster_with(1, 0);
    cluster.append(&topic, 0, &Batch::of(["a", "b"]).timestamp_ms(1_700_000_000_000).bytes());
    cluster.append(&topic, 0, &Batch::of(["aborted"; 50]).in_transaction(7).timestamp_ms(1_700_000_060_000).bytes());
    cluster.append(&topic, 0, &Batch::marker(7, false).bytes());
    assert_eq!(read(&cluster, &topic, &["--last=1"]), [(0, 1)]);
    cluster.fill(&topic, 1);
    assert_eq!(read(&cluster, &topic, &["--to=2023-11-14T22:14:00Z"]), [(0, 0), (0, 1)]);
    assert_eq!(read(&cluster, &topic, &["--from=2023-11-14T22:14:00Z"]), [(0, 53)]);
}

#[test]
fn read_follows_new_records_until_a_signal() {
    let (cluster, topic) = cluster_with(1, 5);
    let mut process =
        Process::spawn(&mut command(&cluster, &["read", "-t", &topic, "--last=1", "-f", "--set=sink.format=value"]));
    assert_eq!(process.lines(1), ["0:4;"]);
    cluster.fill(&topic, 1);
    assert_eq!(process.lines(1), ["0:5;"]);
    process.signal(libc::SIGINT);
    ends_with(0, process);
}

on_both!(topics_shows_leaders_and_offsets);
fn topics_shows_leaders_and_offsets(kafka: &dyn Brokers) {
    let topic = kafka.topic(2);
    kafka.fill(&topic, 10);
    kafka.delete_records(&topic, 1, 4);
    let rows = objects(kafka, &["topics", "-t", &topic, "--json"]);
    let summary: Vec<_> =
        rows.iter().map(|it| json!([it["partition"], it["leader"], it["start"], it["end"]])).collect();
    let leaders = kafka.leaders(&topic);
    assert_eq!(summary, [json!([0, leaders[0], 0, 10]), json!([1, leaders[1], 4, 10])]);
    assert_eq!(exits(0, &mut command(kafka, &["topics", "-t", &topic])).lines.len(), 3);
    let table = exits(0, &mut command(kafka, &["topics"])).lines;
    let row =
        table.iter().map(|line| line.split_whitespace().collect::<Vec<_>>()).find(|cells| cells[0] == topic).unwrap();
    assert_eq!((row[1], row[3]), ("2", "16"));
}

on_both!(group_shows_members_and_lag_and_refuses_a_reset_while_it_has_members);
fn group_shows_members_and_lag_and_refuses_a_reset_while_it_has_members(kafka: &dyn Brokers) {
    for protocol in ["group.protocol=classic", "group.protocol=auto"] {
        let topic = kafka.topic(2);
        kafka.fill(&topic, 10);
        let describe = || objects(kafka, &["group", &topic, "--json"]).remove(0);
        assert_logged(&exits(1, &mut command(kafka, &["group", &topic])), "does not exist");

        let settings = ["run.partitions=", &format!("run.topics={topic}"), "sink.type=discard", protocol];
        let mut member = Process::spawn(&mut consumer(kafka, &topic, &settings));
        wait_until("all is committed", || kafka.has_committed_all(&topic, &topic));
        let group = describe();
        let id = &group["members"][0]["member"];
        assert!(id.is_string(), "{group}");
        assert_eq!(
            group["partitions"][1],
            json!({"topic": topic, "partition": 1, "committed": 10, "end": 10, "lag": 0, "member": id})
        );
        assert!(objects(kafka, &["group", "--json"]).iter().any(|row| row["group"] == *topic));
        assert_logged(&exits(1, &mut command(kafka, &["group", &topic, "--reset=earliest", "--yes"])), "has members");

        member.signal(libc::SIGTERM);
        ends_with(0, member);
        kafka.fill(&topic, 3);
        let heading = exits(0, &mut command(kafka, &["group", &topic])).lines.remove(0);
        assert_eq!(heading, format!("group {topic}   state Empty   members 0   lag 6"));
    }
}

on_both!(a_reset_shows_its_plan_and_changes_nothing_without_yes);
fn a_reset_shows_its_plan_and_changes_nothing_without_yes(kafka: &dyn Brokers) {
    let topic = kafka.topic(2);
    kafka.fill(&topic, 10);
    exits(0, &mut consumer(kafka, &topic, &[UNTIL_END]));
    let reset = |flags: &[&str]| {
        let plan = objects(kafka, &[&["group", &topic, "--json"], flags].concat());
        (plan.iter().map(|row| row["new"].as_i64().unwrap()).collect::<Vec<_>>(), kafka.commits(&topic, &topic))
    };
    assert_eq!(reset(&["--reset=earliest"]), (vec![0, 0], vec![Some(10); 2]));
    assert_eq!(reset(&["--reset=1h", "--yes"]), (vec![0, 0], vec![Some(0); 2]));
    assert_eq!(reset(&["--reset=99", "--yes"]), (vec![10, 10], vec![Some(10); 2]));
    assert_eq!(reset(&["--reset=8", "-t", &format!("{topic}:1"), "--yes"]), (vec![8], vec![Some(10), Some(8)]));
    assert_eq!(exits(0, &mut consumer(kafka, &topic, &[UNTIL_END, "sink.format=value"])).lines, ["1:8;", "1:9;"]);

    let archive = ["group", &topic, "--reset=earliest", "--yes", "--set=sink.type=file", "--set=sink.path=."];
    assert_logged(&exits(2, &mut command(kafka, &archive)), "offsets of its own");
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join(&topic), "a program with the group's name").unwrap();
    exits(0, command(kafka, &["group", &topic]).current_dir(&directory));

    let file = tempfile::NamedTempFile::with_suffix(".properties").unwrap();
    std::fs::write(&file, format!("group.id={topic}\n")).unwrap();
    assert_eq!(objects(kafka, &["group", file.path().to_str().unwrap(), "--json"])[0]["group"], *topic);
    assert_logged(
        &exits(1, &mut command(kafka, &["group", "mistyped", "--reset=earliest", "--yes"])),
        "no commits to reset",
    );
}
