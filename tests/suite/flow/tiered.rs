//! A backlog in tiered storage. Kafka 3.6 and 3.7 give up a remote read when the Fetch's wait ends.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use pinlane::status::Waiting;
use pinlane::testing::{Cluster, Fault};

use super::{MIB, backlog, reading};
use crate::support::kafka::{self, Kafka};
use crate::support::ledger::Ledger;
use crate::support::run::{Run, partition};
use crate::support::shared::alone;
use crate::support::wait_until;

const KAFKA_VERSION: &str = "3.7.1";

#[test]
fn a_backlog_that_is_slow_to_read_is_delivered() {
    let cluster = Cluster::start(1).unwrap();
    let topic = backlog(&cluster, 3, 12 * MIB);
    cluster.inject(Fault::slow_reads(Duration::from_millis(50)));
    let mut run = Run::start(reading(&cluster.bootstrap(), &topic), &Ledger::new());
    run.expect_all(&cluster, &topic);
    run.stop().unwrap();
}

#[test]
fn reads_that_outlast_even_a_long_poll_are_delivered() {
    let cluster = Cluster::start(1).unwrap();
    let topic = backlog(&cluster, 1, MIB / 2);
    cluster.inject(Fault::slow_reads(Duration::from_millis(300)));
    let mut run = Run::start(reading(&cluster.bootstrap(), &topic).set("fetch.max.wait.ms", 100), &Ledger::new());
    run.expect_all(&cluster, &topic);
    run.stop().unwrap();
}

#[test]
fn a_partition_that_is_behind_and_gets_nothing_is_reported_until_it_does() {
    let cluster = Cluster::start(1).unwrap();
    let topic = backlog(&cluster, 1, MIB);
    let unreadable = cluster.inject(Fault::slow_reads(Duration::from_secs(3600)));
    let config = reading(&cluster.bootstrap(), &topic).set("request.timeout.ms", 2000);
    let mut run = Run::start(config, &Ledger::new());
    run.wait_until("the partition is reported", |status| {
        partition(status, &topic, 0).is_some_and(|partition| partition.waiting() == Some(Waiting::Unserved))
    });

    unreadable.lift();
    run.expect_all(&cluster, &topic);
    run.wait_until("the report ends", |status| {
        status.problems().is_empty() && partition(status, &topic, 0).is_some_and(|it| it.waiting().is_none())
    });
    run.stop().unwrap();
}

#[test]
#[ignore = "needs Java and Maven"]
fn a_backlog_in_slow_remote_storage_is_delivered_by_kafka_3_7() {
    const PARTITIONS: i32 = 2;
    const RECORDS: i64 = 6000;
    let _turn = alone();
    let plugin = tempfile::tempdir().unwrap();
    compile_plugin(plugin.path());
    let kafka = Kafka::builder(1)
        .version(KAFKA_VERSION)
        .set("remote.log.storage.system.enable", true)
        .set("remote.log.storage.manager.class.name", "SlowRemoteStorage")
        .set("remote.log.storage.manager.class.path", plugin.path().display())
        .set("remote.log.metadata.manager.listener.name", "PLAINTEXT")
        .set("rlmm.config.remote.log.metadata.topic.replication.factor", 1)
        .set("rlmm.config.remote.log.metadata.topic.num.partitions", 1)
        .set("remote.log.manager.task.interval.ms", 200)
        .set("log.retention.check.interval.ms", 200)
        .start();
    let settings = [("remote.storage.enable", "true"), ("segment.bytes", "1048576"), ("local.retention.bytes", "1")];
    kafka.admin().create_topic("tiered", PARTITIONS, 1, &settings);
    kafka.producer(&[]).fill("tiered", 0..PARTITIONS, RECORDS, 1000);
    wait_until("most records are only in remote storage", || {
        let starts = kafka.tool("GetOffsetShell", &["--topic", "tiered", "--time", "earliest-local"]);
        let offsets = starts.lines().filter_map(|line| line.rsplit(':').next()?.parse::<i64>().ok());
        offsets.filter(|start| *start > RECORDS / 2).count() == PARTITIONS as usize
    });

    let ledger = Ledger::new();
    let ends = [RECORDS; PARTITIONS as usize];
    let mut run = Run::start(reading(&kafka.bootstrap(), "tiered"), &ledger);
    run.wait_until("every record is handled", |_| ledger.has_reached("tiered", &ends));
    ledger.assert_each_once_in_order("tiered", &ends);
    run.stop().unwrap();
}

fn compile_plugin(folder: &Path) {
    let source = folder.join("SlowRemoteStorage.java");
    fs::write(&source, include_str!("SlowRemoteStorage.java")).unwrap();
    let mut javac = Command::new("javac");
    let output = javac.args(["-proc:none", "-cp"]).arg(kafka::classpath(KAFKA_VERSION)).arg(source).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}
