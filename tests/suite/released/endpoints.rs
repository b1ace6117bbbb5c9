//! The released routes of `admin.listen`, the metrics with their types and labels, and the fields of the status.

use std::collections::BTreeSet;

use pinlane::testing::{Api, Cluster, Fault};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{ANY_INTEGER, ANY_NUMBER, ANY_TEXT, assert_includes, exec};
use crate::admin::Served;
use crate::binary::{UNTIL_END, cluster_with, exits};
use crate::support::binary::pinlane;
use crate::support::wait_until;

const STAGES: &[&str] = &["fetch", "ring", "handler", "commit", "age"];

/// Each metric's name, type and labels.
const METRICS: &[(&str, &str, &[&str])] = &[
    ("pinlane_build_info", "gauge", &["version"]),
    ("pinlane_live", "gauge", &[]),
    ("pinlane_ready", "gauge", &[]),
    ("pinlane_problems", "gauge", &[]),
    ("pinlane_memory_used_bytes", "gauge", &[]),
    ("pinlane_memory_limit_bytes", "gauge", &[]),
    ("pinlane_owned_partitions", "gauge", &[]),
    ("pinlane_unassigned_partitions", "gauge", &[]),
    ("pinlane_waiting_partitions", "gauge", &["reason"]),
    ("pinlane_records_total", "counter", &[]),
    ("pinlane_fetched_bytes_total", "counter", &[]),
    ("pinlane_commits_total", "counter", &[]),
    ("pinlane_commit_failures_total", "counter", &[]),
    ("pinlane_rebalances_total", "counter", &[]),
    ("pinlane_leader_moves_total", "counter", &[]),
    ("pinlane_retries_total", "counter", &[]),
    ("pinlane_dead_letters_total", "counter", &[]),
    ("pinlane_gaps_total", "counter", &[]),
    ("pinlane_truncations_total", "counter", &[]),
    ("pinlane_worker_records_total", "counter", &["worker"]),
    ("pinlane_worker_partitions", "gauge", &["worker"]),
    ("pinlane_worker_memory_used_bytes", "gauge", &["worker"]),
    ("pinlane_worker_core", "gauge", &["worker"]),
    ("pinlane_worker_stuck", "gauge", &["worker"]),
    ("pinlane_broker_fetches_total", "counter", &["broker"]),
    ("pinlane_broker_fetched_bytes_total", "counter", &["broker"]),
    ("pinlane_broker_lanes", "gauge", &["broker"]),
    ("pinlane_broker_partitions", "gauge", &["broker"]),
    ("pinlane_broker_throttled_seconds_total", "counter", &["broker"]),
    ("pinlane_partition_lag", "gauge", &["topic", "partition"]),
    ("pinlane_partition_position", "gauge", &["topic", "partition"]),
    ("pinlane_partition_committed", "gauge", &["topic", "partition"]),
    ("pinlane_partition_oldest_ack_age_seconds", "gauge", &["topic", "partition"]),
    ("pinlane_latency_seconds", "histogram", &["stage"]),
];

const BUCKET_BOUNDS: &[f64] = &[
    0.000_001, 0.000_01, 0.000_025, 0.000_05, 0.000_1, 0.000_25, 0.000_5, 0.001, 0.002_5, 0.005, 0.01, 0.025, 0.05,
    0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 60.0, 600.0, 3600.0,
];

/// A consumer that has stopped moving in a state where every metric and nearly every status field has a value.
///
/// It is the only member of its group, and takes one of two partitions. The record at offset 1 has become a dead letter
/// that the broker does not confirm, so its `Ack` stays open and the partition waits.
struct Stalled {
    served: Served,
    topic: String,
    core: usize,
    _cluster: Cluster,
    _directory: TempDir,
}

impl Stalled {
    fn start() -> Self {
        let (cluster, topic) = cluster_with(2, 5);
        cluster.create_topic("dead", 1);
        cluster.inject(Fault::hold(Api::Produce));
        let directory = tempfile::tempdir().unwrap();
        let core = core_affinity::get_core_ids().unwrap()[0].id;
        let settings = [
            "run.partitions=",
            &format!("run.topics={topic}"),
            "run.partitions.max=1",
            "session.timeout.ms=6000",
            "heartbeat.interval.ms=100",
            "run.workers=1",
            &format!("run.pin={core}"),
            UNTIL_END,
            "run.drain.ms=600000",
            "run.deferred.max=1",
            "run.dead.letter.topic=dead",
            "sink.type=exec",
            &exec::child(directory.path(), r#""offset":1,"#),
        ];
        let served = Served::start(&cluster, &topic, &settings);
        wait_until("it is ready, and the partition waits for its dead letter", || {
            let status = served.status();
            let partition = &status["partitions"][0];
            served.get("/readyz").0 == 200 && partition["waiting"].is_string() && partition["committed"] == 1
        });
        Self { served, topic, core, _cluster: cluster, _directory: directory }
    }
}

#[track_caller]
pub(super) fn assert_has_stages(report: &Value, stages: &[&str]) {
    for stage in stages {
        let latency = report["latencies"].as_array().unwrap().iter().find(|latency| latency["stage"] == *stage);
        let expected = json!({
            "count": ANY_INTEGER, "p50_seconds": ANY_NUMBER, "p90_seconds": ANY_NUMBER, "p99_seconds": ANY_NUMBER,
            "p999_seconds": ANY_NUMBER, "max_seconds": ANY_NUMBER,
        });
        assert_includes(latency.unwrap_or_else(|| panic!("{stage} is missing from {report:#}")), &expected);
    }
}

/// The labels of each series of one metric, as names and values.
fn series<'a>(page: &'a str, name: &str) -> Vec<Vec<(&'a str, &'a str)>> {
    let labels = |line: &'a str| match line.strip_prefix(name)?.split_at_checked(1)? {
        (" ", _) => Some(Vec::new()),
        ("{", rest) => rest.split_once("\"}")?.0.split("\",").map(|label| label.split_once("=\"")).collect(),
        _ => None,
    };
    page.lines().filter_map(labels).collect()
}

#[test]
fn every_metric_keeps_its_name_type_and_labels() {
    let stalled = Stalled::start();
    let page = stalled.served.get("/metrics").1;
    for &(name, kind, labels) in METRICS {
        assert!(page.contains(&format!("# TYPE {name} {kind}\n")), "there is no {kind} {name} in:\n{page}");
        for suffix in if kind == "histogram" { &["_sum", "_count"][..] } else { &[""] } {
            let all = series(&page, &format!("{name}{suffix}"));
            assert!(!all.is_empty(), "{name}{suffix} has no series in:\n{page}");
            for found in all {
                let names: BTreeSet<_> = found.iter().map(|(name, _)| name).collect();
                assert!(labels.iter().all(|label| names.contains(label)), "{name} has the labels {found:?}");
            }
        }
    }
    assert!(series(&page, "pinlane_waiting_partitions")[0].contains(&("reason", "open_acks")), "{page}");

    let buckets = series(&page, "pinlane_latency_seconds_bucket");
    for &stage in STAGES {
        let of_stage = buckets.iter().filter(|labels| labels.contains(&("stage", stage))).flatten();
        let bounds: Vec<f64> =
            of_stage.filter(|(name, _)| *name == "le").map(|(_, bound)| bound.parse().unwrap()).collect();
        assert!(BUCKET_BOUNDS.iter().all(|bound| bounds.contains(bound)), "{stage} has the buckets {bounds:?}");
    }
}

#[test]
fn the_status_keeps_its_fields() {
    let Stalled { served, topic, core, .. } = &mut Stalled::start();
    let status = served.status();
    let expected = json!({
        "version": ANY_TEXT, "state": "running", "live": true, "ready": true, "problems": [],
        "memory_used_bytes": ANY_INTEGER, "memory_limit_bytes": 128 << 20,
        "group": {
            "id": topic, "protocol": "classic", "member_id": ANY_TEXT, "generation": ANY_INTEGER, "leader": true,
            "unassigned": [{"topic": topic, "partition": 1}],
        },
        "counters": {
            "records": 2, "bytes": ANY_INTEGER, "commits": ANY_INTEGER, "commit_failures": ANY_INTEGER,
            "rebalances": ANY_INTEGER, "leader_moves": 0, "retries": 0, "dead_letters": 1, "gaps": 0, "truncations": 0,
        },
        "workers": [
            {"index": 0, "core": core, "partitions": 1, "records": 2, "memory_used_bytes": ANY_INTEGER, "stuck": false},
        ],
        "brokers": [{
            "id": 1, "address": ANY_TEXT, "rack": null, "lanes": ANY_INTEGER, "partitions": ANY_INTEGER,
            "fetches": ANY_INTEGER, "bytes": ANY_INTEGER, "throttled_seconds": ANY_NUMBER,
        }],
        "partitions": [{
            "topic": topic, "partition": 0, "broker": 1, "worker": 0, "core": core, "start": 0, "position": 2,
            "committed": 1, "end": 5, "until": 5, "lag": 3, "oldest_ack_offset": 1,
            "oldest_ack_age_seconds": ANY_NUMBER, "waiting": "open_acks",
        }],
    });
    assert_includes(&status, &expected);
    assert_has_stages(&status, STAGES);
    let view = exits(0, &mut pinlane(["top", "--once", &served.address])).lines.concat();
    assert!(view.contains(topic.as_str()), "{view}");

    served.process.signal(libc::SIGTERM);
    wait_until("the status says that it is draining", || served.status()["state"] == "draining");
}

#[test]
fn the_routes_answer_as_they_did() {
    let (cluster, topic) = cluster_with(1, 0);
    let silence = cluster.inject(Fault::hold(Api::Metadata));
    let served = Served::start(&cluster, &topic, &[]);
    assert_includes(&served.status(), &json!({"state": "starting", "ready": false, "group": null, "partitions": []}));
    assert_eq!(served.get("/livez"), (200, "ok\n".into()));
    assert_eq!(served.get("/readyz").0, 503);
    silence.lift();
    wait_until("it is ready", || served.get("/readyz") == (200, "ok\n".into()));

    let routes = [
        ("/livez", "text/plain"),
        ("/readyz?verbose", "text/plain"),
        ("/metrics", "text/plain; version=0.0.4"),
        ("/status", "application/json"),
    ];
    for (route, content_type) in routes {
        for method in ["GET", "HEAD"] {
            let response = served.exchange(&format!("{method} {route} HTTP/1.1\r\nHost: test\r\n\r\n")).to_lowercase();
            assert!(response.starts_with("http/1.1 200 "), "{method} {route}: {response}");
            assert!(response.contains(&format!("\r\ncontent-type: {content_type}")), "{method} {route}: {response}");
        }
    }
    assert_eq!(served.get("/no-such-route").0, 404);
}
