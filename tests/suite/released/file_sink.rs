//! Version 1 of the file sink's layout: what the release wrote is continued, and what is written now has its form.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use pinlane::testing::Cluster;

use super::records::{assert_are_the_released_lines, cluster_with_orders};
use super::{fixture, parse};
use crate::binary::{UNTIL_END, consumer, exits};
use crate::support::Brokers;

/// The directory of the topic `.audit`, whose leading dot is escaped.
const AUDIT: &str = "%2Eaudit/1";
const ORDERS: &str = "orders/0";

fn cluster_with_orders_and_audit() -> Cluster {
    let cluster = cluster_with_orders();
    cluster.create_topic(".audit", 2);
    cluster.fill_partitions(".audit", 1..2, 4);
    cluster
}

fn writer(cluster: &Cluster, root: &Path) -> Command {
    let path = format!("sink.path={}", root.display());
    let settings = [UNTIL_END, "run.partitions=orders,.audit", "sink.type=file", &path, "sink.roll.bytes=300"];
    consumer(cluster, "orders", &settings)
}

/// The text of each of a partition's files of records, by name.
fn files(directory: &Path) -> BTreeMap<String, String> {
    let names = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let read = |name: String| (name.clone(), fs::read_to_string(directory.join(name)).unwrap());
    names.filter(|name| name.ends_with(".jsonl")).map(read).collect()
}

/// Checks that each file holds whole lines and is named for its first offset, and returns the lines of all.
#[track_caller]
fn lines(directory: &Path) -> Vec<String> {
    let mut lines = Vec::new();
    for (name, text) in files(directory) {
        let first_offset = parse(text.lines().next().unwrap())["offset"].as_i64().unwrap();
        assert_eq!(name, format!("{first_offset:020}.jsonl"));
        assert!(text.ends_with('\n'), "{name} ends in an unfinished line");
        lines.extend(text.lines().map(str::to_owned));
    }
    lines
}

#[track_caller]
fn assert_holds_each_record_once(root: &Path) {
    assert_are_the_released_lines(&lines(&root.join(ORDERS)));
    let offsets: Vec<_> = lines(&root.join(AUDIT)).iter().map(|line| parse(line)["offset"].clone()).collect();
    assert_eq!(offsets, [0, 1, 2, 3]);
}

#[test]
fn a_directory_that_the_release_left_with_a_torn_line_is_continued() {
    let released = fixture("file-sink");
    let newest = files(&released.join(ORDERS)).into_values().last().unwrap();
    assert!(newest.contains('\n') && !newest.ends_with('\n'), "the fixture has lost its torn line");
    let root = tempfile::tempdir().unwrap();
    exits(0, Command::new("cp").arg("-R").arg(released.join(".")).arg(root.path()));

    // This cluster has no commits, so only the files can say where to go on.
    let cluster = cluster_with_orders_and_audit();
    exits(0, &mut writer(&cluster, root.path()));

    assert_holds_each_record_once(root.path());
    assert_eq!(cluster.committed("orders", "orders", 0), Some(11));
    for partition in [ORDERS, AUDIT] {
        let continued = files(&root.path().join(partition));
        for (name, text) in files(&released.join(partition)) {
            let whole_lines = &text[..=text.rfind('\n').unwrap()];
            assert!(continued[&name].starts_with(whole_lines), "{partition}/{name} was rewritten");
        }
    }
}

#[test]
fn a_new_directory_has_the_released_layout() {
    let root = tempfile::tempdir().unwrap();
    exits(0, &mut writer(&cluster_with_orders_and_audit(), root.path()));
    assert_holds_each_record_once(root.path());
    assert!(files(&root.path().join(ORDERS)).len() > 1, "sink.roll.bytes starts no new file");
}

#[test]
fn a_directory_that_the_release_has_locked_is_left_alone() {
    let root = tempfile::tempdir().unwrap();
    let lock = File::create(root.path().join(".lock")).unwrap();
    lock.lock().unwrap();
    exits(1, &mut writer(&cluster_with_orders_and_audit(), root.path()));
    assert!(!root.path().join(ORDERS).exists());
}
