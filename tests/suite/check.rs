//! `pinlane check` passes nothing that would go wrong at once, and says where a run would start. Also the ways in which
//! settings reach a command.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use crate::binary::{UNTIL_END, assert_each_once, assert_logged, cluster_with, consumer, exits};
use crate::support::Brokers;
use crate::support::binary::{Finished, pinlane};

fn check(settings: &[&str]) -> Command {
    let mut command = pinlane(["check", "-b", "127.0.0.1", "-t", "orders"]);
    command.args(settings.iter().map(|setting| format!("--set={setting}")));
    command
}

#[track_caller]
fn assert_printed(finished: &Finished, text: &str) {
    assert!(finished.lines.iter().any(|line| line.contains(text)), "{text:?} is not in {:#?}", finished.lines);
}

#[test]
fn a_placeholder_fails_the_check_and_is_a_warning_in_a_run() {
    assert_logged(&exits(2, &mut check(&["group.id=${GROUP_ID}"])), "group.id: holds `${GROUP_ID}`");
    let (cluster, topic) = cluster_with(1, 1);
    assert_logged(&exits(0, &mut consumer(&cluster, &topic, &[UNTIL_END, "group.id=${GROUP_ID}"])), "`${env:NAME}`");
}

#[test]
fn a_command_that_cannot_be_started_fails_the_check() {
    let directory = tempfile::tempdir().unwrap();
    for (name, text, mode) in [
        ("good.sh", "#!/usr/bin/env sh\ntouch started\n", 0o755),
        ("plain.sh", "#!/bin/sh\n", 0o644),
        ("windows.sh", "#!/bin/sh\r\n", 0o755),
    ] {
        fs::write(directory.path().join(name), text).unwrap();
        fs::set_permissions(directory.path().join(name), fs::Permissions::from_mode(mode)).unwrap();
    }
    for (command, code, words) in [
        ("./good.sh", 0, "ok      sink      runs \"./good.sh\""),
        ("sh,plain.sh", 0, "ok      sink"),
        ("sh,-c,a.b", 0, "ok      sink"),
        ("pyhton3,good.sh", 2, "sink.command: \"pyhton3\" is not on the PATH"),
        ("good.sh", 2, "write `./`"),
        ("./god.sh", 2, "does not exist"),
        ("./plain.sh", 2, "not an executable file"),
        ("./windows.sh", 2, "\"/bin/sh\\r\" does not exist"),
        ("sh,plian.sh", 2, "the script \"plian.sh\" does not exist"),
    ] {
        let finished =
            exits(code, check(&["sink.type=exec", &format!("sink.command={command}")]).current_dir(&directory));
        if code == 0 { assert_printed(&finished, words) } else { assert_logged(&finished, words) }
    }
    assert!(!directory.path().join("started").exists());
}

#[test]
fn a_path_that_cannot_be_written_to_fails_the_check_and_a_good_one_is_left_alone() {
    let directory = tempfile::tempdir().unwrap();
    let with_path = |code, path: &str| {
        exits(code, check(&["sink.type=file", "group.id=g", &format!("sink.path={path}")]).current_dir(&directory))
    };
    let finished = with_path(0, "new/records");
    assert_printed(&finished, "will create");
    assert_printed(&finished, "warning the file sink resumes from its own files");
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 0);
    fs::write(directory.path().join("file"), "").unwrap();
    std::os::unix::fs::symlink("unmounted", directory.path().join("link")).unwrap();
    for path in ["file", "file/records", "link/records"] {
        assert_logged(&with_path(2, path), "sink.path: cannot write in");
    }
}

#[test]
fn settings_under_which_the_binary_would_wait_for_ever_are_refused() {
    let (cluster, topic) = cluster_with(1, 0);
    let settings = ["run.topics=", "run.partitions=none", UNTIL_END];
    assert_logged(&exits(2, &mut check(&settings)), "would never be reached");
    assert_logged(&exits(2, &mut consumer(&cluster, &topic, &settings)), "would never be reached");
    assert_printed(&exits(0, &mut pinlane(["check", "-b", "127.0.0.1"])), "warning there is nothing to consume");
}

on_both!(the_check_says_whether_the_group_is_new_and_where_it_would_start);
fn the_check_says_whether_the_group_is_new_and_where_it_would_start(kafka: &dyn Brokers) {
    let topic = kafka.topic(3);
    kafka.fill(&topic, 5);
    exits(0, &mut consumer(kafka, &topic, &[UNTIL_END, &format!("run.partitions={topic}:0-1")]));
    let connect = |source: &str, group: &str, reset: &str| {
        let mut command = pinlane(["check", "--connect", "-b", &kafka.bootstrap(), "-t", source]);
        exits(0, command.args([format!("--set=group.id={group}"), format!("--set=auto.offset.reset={reset}")]))
    };

    let known = connect(&topic, &topic, "");
    assert_printed(&known, &format!("ok      group     {topic}, coordinated by"));
    assert_printed(&known, &format!("{topic}: 2 of 3 partitions at the group's commit"));
    assert_printed(&known, &format!("{topic}: 1 of 3 partitions at the earliest record"));
    assert_printed(
        &connect(&format!("{topic}:0@2"), &topic, ""),
        "1 of 1 partitions at the group's commit, which wins",
    );

    let mistyped = connect(&topic, &format!("{topic}-typo"), "latest");
    assert!(!mistyped.lines.iter().any(|line| line.starts_with("ok      group")), "{:#?}", mistyped.lines);
    assert_printed(&mistyped, &format!("NEW     group     {topic}-typo"));
    assert_printed(&mistyped, "3 of 3 partitions at the end, skipping");
}

#[test]
fn variables_win_over_files_and_flags_win_over_variables() {
    let (cluster, topic) = cluster_with(2, 3);
    let file = tempfile::NamedTempFile::with_suffix(".properties").unwrap();
    fs::write(&file, "run.pattern=other.*\nrun.until=forever\nsink.type=${env:SINK:-stdout}\n").unwrap();
    let run = |topic: &str| {
        let mut command = pinlane(["run", "-b", &cluster.bootstrap(), "-t", topic, "--set=sink.format=json"]);
        command.arg(file.path()).envs([
            ("SINK", ""),
            ("PINLANE_RUN_UNTIL", "end"),
            ("PINLANE_BOOTSTRAP_SERVERS", "not an address"),
            ("PINLANE_SINK_FORMAT", "value"),
            ("PINLANE_SERVICE_HOST", "set by Kubernetes"),
        ]);
        exits(0, &mut command).lines
    };
    assert_each_once(&run(&topic), &[3, 3]);
    assert_each_once(&run(&format!("{topic}:1")), &[0, 3]);
    let finished = exits(0, check(&[]).env("PINLANE_GROUP_ID", "billing").env("PINLANE_RUN_WROKERS", "2"));
    assert_printed(&finished, "# PINLANE_GROUP_ID");
    assert_printed(&finished, "did you mean PINLANE_RUN_WORKERS?");
}
