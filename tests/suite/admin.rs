//! What `admin.listen` serves, and `pinlane top`, which reads it.

use std::collections::BTreeSet;
use std::io::{Read, Seek, Write};
use std::net::{TcpListener, TcpStream};

use serde_json::{Value, json};

use crate::binary::{assert_logged, cluster_with, consumer, ends_with, exits};
use crate::support::binary::{Process, pinlane};
use crate::support::shared::shared;
use crate::support::{Brokers, PATIENCE, tool, wait_until};

/// A consumer that serves `admin.listen` on a free port.
pub struct Served {
    pub process: Process,
    pub address: String,
}

impl Served {
    pub fn start(kafka: &dyn Brokers, topic: &str, settings: &[&str]) -> Self {
        let settings = [&["admin.listen=127.0.0.1:0", "sink.type=discard"], settings].concat();
        let process = Process::spawn(&mut consumer(kafka, topic, &settings));
        let address = process.wait_for_log("http://").split_once("http://").unwrap().1.to_owned();
        Self { process, address }
    }

    fn connect(&self) -> TcpStream {
        let stream = TcpStream::connect(&self.address).unwrap();
        stream.set_read_timeout(Some(*PATIENCE)).unwrap();
        stream
    }

    /// Returns the whole response, with its headers.
    pub fn exchange(&self, request: &str) -> String {
        let mut stream = self.connect();
        stream.write_all(request.as_bytes()).unwrap();
        std::io::read_to_string(stream).unwrap()
    }

    /// Returns the status code and the body.
    fn send(&self, request: &str) -> (u16, String) {
        let response = self.exchange(request);
        (response[9..12].parse().unwrap(), response.split_once("\r\n\r\n").unwrap().1.to_owned())
    }

    pub fn get(&self, path: &str) -> (u16, String) {
        self.send(&format!("GET {path} HTTP/1.1\r\nHost: test\r\n\r\n"))
    }

    pub fn status(&self) -> Value {
        serde_json::from_str(&self.get("/status").1).unwrap()
    }

    fn wait_for_commits(&self, partitions: usize, offset: i64) {
        wait_until("the status shows every commit", || {
            let status = self.status();
            status["partitions"].as_array().unwrap().iter().filter(|it| it["committed"] == offset).count() == partitions
        });
    }
}

on_both!(status_and_metrics_show_where_each_partition_is);
fn status_and_metrics_show_where_each_partition_is(kafka: &dyn Brokers) {
    let topic = kafka.topic(3);
    kafka.fill(&topic, 50);
    let served = Served::start(kafka, &topic, &[]);
    served.wait_for_commits(3, 50);

    let status = served.status();
    assert_eq!((&status["state"], &status["counters"]["records"]), (&json!("running"), &json!(150)));
    let expected = json!({
        "topic": topic, "partition": 1, "broker": 2, "worker": 1, "core": null, "start": 0, "position": 50,
        "committed": 50, "end": 50, "until": null, "lag": 0, "oldest_ack_offset": null,
        "oldest_ack_age_seconds": null, "waiting": null, "high_watermark": 50, "lag_seconds": 0.0, "commit_lag": 0,
        "withheld": 0, "retry_offset": null, "retry_age_seconds": null,
    });
    assert_eq!(status["partitions"][1], expected);

    let metrics = served.get("/metrics").1;
    let value = |series: &str| metrics.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
    assert_eq!(value("pinlane_records_total"), Some("150"), "{metrics}");
    assert_eq!(value(&format!(r#"pinlane_partition_committed{{topic="{topic}",partition="2"}}"#)), Some("50"));
    let handled = value(r#"pinlane_latency_seconds_count{stage="handler"}"#).filter(|&count| count != "0");
    assert_eq!(value(r#"pinlane_latency_seconds_bucket{stage="handler",le="+Inf"}"#), Some(handled.unwrap()));

    let manual = include_str!("../../docs/operations.md");
    let names: BTreeSet<_> =
        metrics.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()).collect();
    assert!(names.len() > 20);
    for name in names {
        assert!(manual.contains(&format!("`{name}`")), "{name} is not in the manual");
    }
    let objects =
        [&status, &status["counters"], &status["workers"][0], &status["brokers"][0], &status["partitions"][0]];
    for field in objects.into_iter().flat_map(|object| object.as_object().unwrap().keys()) {
        let is_listed = manual.contains(&format!("`{field}`")) || manual.contains(&format!("`{field}[]`"));
        assert!(is_listed, "{field} is not in the manual");
    }
}

#[test]
#[ignore = "needs Java, Maven and promtool"]
fn metrics_pass_promtool() {
    let kafka = shared();
    let topic = kafka.topic(3);
    kafka.fill(&topic, 50);
    let served = Served::start(&kafka, &topic, &["run.pin=auto"]);
    served.wait_for_commits(3, 50);
    let mut page = tempfile::tempfile().unwrap();
    page.write_all(served.get("/metrics").1.as_bytes()).and_then(|()| page.rewind()).unwrap();
    exits(0, tool("promtool").args(["check", "metrics"]).stdin(page));
}

#[test]
fn an_unreachable_cluster_is_live_but_not_ready_until_it_answers() {
    let (cluster, topic) = cluster_with(1, 1);
    (1..=3).for_each(|broker| cluster.stop_broker(broker));
    let mut served = Served::start(&cluster, &topic, &[]);
    wait_until("the problem is named", || served.get("/readyz").1.contains("127.0.0.1"));
    assert_eq!((served.get("/readyz").0, served.get("/livez").0), (503, 200));
    (1..=3).for_each(|broker| cluster.start_broker(broker));
    wait_until("it is ready", || served.get("/readyz") == (200, "ok\n".into()));
    served.process.signal(libc::SIGTERM);
    ends_with(0, served.process);
}

#[test]
fn a_stuck_worker_fails_the_liveness_probe() {
    let (cluster, topic) = cluster_with(1, 10_000);
    // Nobody reads the sink's output, so the worker blocks.
    let settings = ["sink.type=stdout", "max.poll.interval.ms=1000", "run.drain.ms=600000"];
    let served = Served::start(&cluster, &topic, &settings);
    wait_until("the probe fails", || served.get("/livez").0 == 503);
    assert!(served.get("/livez").1.contains("worker 0 is stuck"));
}

#[test]
fn bad_requests_are_refused_and_idle_clients_keep_no_probe_out() {
    let (cluster, topic) = cluster_with(1, 0);
    let served = Served::start(&cluster, &topic, &[]);
    let idle: Vec<_> = (0..100).map(|_| served.connect()).collect();
    assert_eq!(served.get("/livez?verbose"), (200, "ok\n".into()));
    assert_eq!((&idle[0]).read(&mut [0]).unwrap(), 0, "the oldest is closed");
    assert_eq!(served.send("HEAD /status HTTP/1.1\r\n\r\n"), (200, String::new()));
    assert_eq!(served.get("/missing").0, 404);
    assert_eq!(served.send("POST /status HTTP/1.1\r\nContent-Length: 2\r\n\r\n{}").0, 405);
    assert_eq!(served.send("\x16\x03\x01 not HTTP").0, 400);
    assert_eq!(served.get(&"/long".repeat(10_000)).0, 431);
}

#[test]
fn top_prints_one_view_to_a_pipe() {
    let (cluster, topic) = cluster_with(1024, 1);
    let served = Served::start(&cluster, &topic, &[]);
    served.wait_for_commits(1024, 1);
    let lines = exits(0, &mut pinlane(["top", &served.address, "--interval-ms=100"])).lines;
    assert!(lines.iter().all(|line| line.chars().count() <= 80));
    for text in ["running, ready", "WORKER", "BROKER", "handler", &format!("{topic}-0"), "of 1024 partitions"] {
        assert!(lines.iter().any(|line| line.contains(text)), "{text:?} is not in {lines:#?}");
    }
}

#[test]
fn top_says_when_the_address_is_some_other_server() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let top = Process::spawn(&mut pinlane(["top", &listener.local_addr().unwrap().to_string()]));
    let mut stream = listener.accept().unwrap().0;
    stream.write_all(b"HTTP/1.0 200 OK\r\n\r\n<html>").unwrap();
    stream.shutdown(std::net::Shutdown::Write).unwrap();
    assert_logged(&ends_with(1, top), "is that a consumer's admin.listen?");
}
