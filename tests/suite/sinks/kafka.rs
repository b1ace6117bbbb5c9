//! The `kafka` sink.

use std::process::Command;
use std::{fs, thread};

use pinlane::testing::Cluster;
use serde_json::Value;

use super::fixtures::{dead_offsets, read_all, write_values};
#[cfg(feature = "jq")]
use super::fixtures::{how_to_blocks, run_how_to};
use crate::admin::Served;
use crate::binary::{UNTIL_END, assert_logged, cluster_with, consumer, exits};
use crate::support::binary::Process;
use crate::support::kcat::{self, kcat};
use crate::support::shared::shared;
use crate::support::{Brokers, labels, wait_until};

fn copier(kafka: &dyn Brokers, topic: &str, output: &str, settings: &[&str]) -> Command {
    consumer(kafka, topic, &[&["sink.type=kafka", &format!("sink.topic={output}")], settings].concat())
}

fn values(kafka: &dyn Brokers, topic: &str) -> Vec<String> {
    read_all(kafka, topic).iter().map(|record| record["value"].as_str().unwrap().to_owned()).collect()
}

#[test]
#[ignore = "needs Java, Maven and kcat"]
fn a_copy_through_another_cluster_and_back_keeps_keys_headers_timestamps_and_partitions() {
    let kafka = &shared();
    let [topic, copy, returned] = [(); 3].map(|()| kafka.topic(2));
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
    let mut producer = kafka.producer(&[]);
    let headers = [("h", Some(&b"\xff"[..])), ("none", None), ("h", Some(b""))];
    producer.send_with(&topic, 0, Some(now - 5000), Some(b"\xfe"), Some(b"\x00\xff"), &headers);
    producer.send_with(&topic, 0, Some(now - 9000), Some(b"gone"), None, &[]);
    producer.send_with(&topic, 1, Some(now - 1000), None, Some(b""), &[]);
    producer.fill(&topic, 0..2, 500, 0);
    producer.flush();

    let same = [UNTIL_END, "sink.keep.partition=true"];
    exits(0, &mut copier(kafka, &topic, &copy, &same));
    let other = Cluster::start(1).unwrap();
    other.create_topic(&topic, 2);
    let to = |cluster: &dyn Brokers| format!("--set=sink.bootstrap.servers={}", cluster.bootstrap());
    exits(0, copier(kafka, &copy, &topic, &same).arg(to(&other)));
    exits(0, copier(&other, &topic, &returned, &same).arg(to(kafka)));

    for partition in ["0", "1"] {
        let format = "%o %T %K %S %h\n";
        let read = |topic: &str| {
            let options = ["-C", "-e", "-q", "-t", topic, "-p", partition, "-X", "fetch.wait.max.ms=10", "-f", format];
            Command::new("kcat").args(["-b", &kafka.bootstrap()]).args(options).output().unwrap().stdout
        };
        let original = read(&topic);
        assert!(original.len() > 5000 && read(&returned) == original);
    }
    let contents = |topic: &str| {
        let mut records = read_all(kafka, topic);
        records.iter_mut().for_each(|record| record["topic"] = Value::Null);
        records.sort_by_key(|record| (record["partition"].as_i64(), record["offset"].as_i64()));
        records
    };
    assert_eq!(contents(&returned), contents(&topic));
}

#[test]
#[ignore = "needs Java, Maven and kcat"]
fn with_exactly_once_each_record_is_copied_once_through_kills() {
    let kafka = &shared();
    let [topic, copy] = [(); 2].map(|()| kafka.topic(2));
    let topics = format!("run.topics={topic}");
    // A static member takes its own place again at once.
    let group = ["run.partitions=", &topics, "group.protocol=classic", "group.instance.id=copier", "run.workers=1"];
    let settings = [&group[..], &["run.exactly.once=true", "sink.keep.partition=true"]].concat();
    // With the long interval the kill leaves a transaction open.
    for flush in ["run.flush.ms=10", "run.flush.ms=5000", "run.flush.ms=10"] {
        let before = kafka.end_offsets(&copy)[0];
        let mut process = Process::spawn(copier(kafka, &topic, &copy, &settings).args(["--set", flush]));
        thread::scope(|scope| {
            scope.spawn(|| kafka.fill(&topic, 5000));
            wait_until("the copy grows", || kafka.end_offsets(&copy)[0] > before + 10);
            process.signal(libc::SIGKILL);
        });
        process.finish();
    }
    exits(0, copier(kafka, &topic, &copy, &settings).args(["--set", UNTIL_END]));
    for partition in 0..2 {
        let read = || kcat::consume(&kafka.bootstrap(), &copy, partition, "beginning");
        wait_until("the last transaction's markers are written", || read().len() >= 15_000);
        assert!(read() == labels(partition, 0..15_000));
    }
}

#[test]
#[ignore = "needs Java, Maven and kcat"]
fn a_record_that_another_cluster_refuses_is_a_dead_letter() {
    let kafka = &shared();
    let small = kafka.topic_with(1, 3, &[("max.message.bytes", "2000")]);
    let (cluster, topic) = cluster_with(1, 0);
    cluster.create_topic("dead", 1);
    let mut random = fastrand::Rng::with_seed(3);
    let large: String = (0..5000).map(|_| random.alphanumeric()).collect();
    write_values(&cluster, &topic, 0, ["first", &large, "last"]);
    let directory = tempfile::tempdir().unwrap();
    let client = format!("\u{feff}# The other cluster\r\nbootstrap.servers={}\r\n", kafka.bootstrap());
    fs::write(directory.path().join("other.properties"), client).unwrap();
    let settings = [UNTIL_END, "sink.client.file=other.properties", "run.dead.letter.topic=dead"];
    exits(0, copier(&cluster, &topic, &small, &settings).current_dir(&directory));
    assert_eq!(kcat(&kafka.bootstrap(), &["-C", "-e", "-q", "-t", &small], ""), "first\nlast\n");
    assert_eq!(dead_offsets(&cluster, "dead"), [1]);
}

#[test]
fn nothing_is_committed_while_the_other_cluster_is_down() {
    let (cluster, topic) = cluster_with(1, 100);
    let other = Cluster::start(1).unwrap();
    other.create_topic("copy", 1);
    other.stop_broker(1);
    let servers = format!("sink.bootstrap.servers={}", other.bootstrap());
    let settings = ["sink.type=kafka", "sink.topic=copy", &servers, "run.stall.ms=100", "run.deferred.max=10"];
    let served = Served::start(&cluster, &topic, &settings);
    wait_until("the status says why", || {
        let status = served.status();
        status["partitions"][0]["waiting"] == "open_acks" && status["problems"].to_string().contains("Ack")
    });
    assert!(cluster.committed(&topic, &topic, 0) <= Some(0));
    other.start_broker(1);
    wait_until("all is committed", || cluster.has_committed_all(&topic, &topic));
    assert_eq!(values(&other, "copy"), labels(0, 0..100));
}

#[test]
fn a_copy_that_cannot_work_is_refused() {
    let (cluster, topic) = cluster_with(1, 1);
    let same_servers = format!("sink.bootstrap.servers={}", cluster.bootstrap());
    let cases: [(&str, &[&str], i32, &str); 5] = [
        (&topic, &[], 1, "copied without end"),
        (&topic, &[&same_servers], 1, "copied without end"),
        ("a/b", &[], 2, "is not a topic name"),
        ("copy", &["sink.client.file=absent.toml"], 1, "absent.toml"),
        ("copy", &[&same_servers, "run.exactly.once=true"], 2, "cannot reach another cluster"),
    ];
    for (output, settings, code, words) in cases {
        assert_logged(&exits(code, &mut copier(&cluster, &topic, output, settings)), words);
    }
    assert_eq!(cluster.end_offsets(&topic), [1]);
}

#[test]
#[cfg(feature = "jq")]
fn the_how_to_copies_the_large_orders() {
    const PAGE: &str = "copy-topic.md";
    let cluster = Cluster::start(1).unwrap();
    cluster.create_topic("orders", 1);
    cluster.create_topic("large-orders", 1);
    let json = how_to_blocks(PAGE, "json");
    write_values(&cluster, "orders", 0, json[0].lines());
    let directory = tempfile::tempdir().unwrap();
    exits(0, &mut run_how_to(PAGE, &cluster, directory.path()));
    assert_eq!(values(&cluster, "large-orders"), json[1].lines().collect::<Vec<_>>());
    assert_eq!(read_all(&cluster, "large-orders")[0]["key"], "Grace");
}

#[test]
#[cfg(feature = "jq")]
fn a_filter_leaves_json_values_as_they_are() {
    let (cluster, topic) = cluster_with(1, 0);
    cluster.create_topic("copy", 1);
    let json = [r#""text""#, "null", r#"{"base64":"AQI="}"#];
    write_values(&cluster, &topic, 0, json);
    cluster.produce(&topic, 0, None, None);
    exits(0, &mut copier(&cluster, &topic, "copy", &[UNTIL_END, "format.value=json", "sink.jq=select(true)"]));
    let copied: Vec<_> = read_all(&cluster, "copy").iter().map(|record| record["value"].clone()).collect();
    assert_eq!(copied, [&json.map(Value::from)[..], &[Value::Null]].concat());
}

#[test]
#[cfg(feature = "jq")]
fn a_program_neither_fills_a_tombstone_nor_makes_one_by_accident() {
    let (cluster, topic) = cluster_with(1, 0);
    write_values(&cluster, &topic, 0, [r#"{"id":1,"more":2}"#]);
    cluster.produce(&topic, 0, Some(b"gone"), None);
    let reshaped = [Value::from(r#"{"id":1}"#), Value::Null];
    for (program, code, expected) in [
        (".value | {id}", 0, &reshaped[..]),
        (".value |= {id}", 0, &reshaped),
        (".value = null", 0, &[Value::Null, Value::Null]),
        (".mistyped", 1, &[]),
    ] {
        let copy = cluster.topic(1);
        let settings = [UNTIL_END, "format.value=json", &format!("sink.jq={program}"), &format!("group.id={copy}")];
        exits(code, &mut copier(&cluster, &topic, &copy, &settings));
        let copied: Vec<_> = read_all(&cluster, &copy).iter().map(|record| record["value"].clone()).collect();
        assert_eq!(copied, expected, "{program}");
    }
}
