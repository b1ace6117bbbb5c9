//! What released values mean, how config files are read, and the keys that the release ignores.

use std::net::TcpListener;

use pinlane::{Config, Runtime};

use super::fixture;
use crate::binary::{UNTIL_END, assert_each_once, cluster_with, consumer, exits};
use crate::support::Brokers;
use crate::support::binary::pinlane;

/// A runtime that is built from this and never run opens no connection.
fn unconnected() -> Config {
    Config::new().set("bootstrap.servers", "localhost")
}

#[test]
fn sizes_keep_their_units() {
    let sizes: [(u64, &[&str]); _] = [
        (3 << 20, &["3145728", "3_145_728", "+3145728", "3145728B", "3072KiB", "3072Ki", "3072K", "3 mib"]),
        (3 << 20, &["3MiB", "3Mi", "3M"]),
        (3 << 29, &["1.5GiB", "1.5Gi", "1.5G"]),
        (1 << 40, &["1TiB", "1Ti", "1T"]),
        (1_000_000_000, &["1000000kB", "1000MB", "1GB", "0.001TB"]),
    ];
    for (bytes, spellings) in sizes {
        for size in spellings {
            let runtime = Runtime::new(unconnected().set("run.memory", size)).unwrap();
            assert_eq!(runtime.handle().status().memory_limit(), bytes, "{size}");
        }
    }
}

#[test]
fn times_keep_their_units() {
    // The heartbeat must be shorter than the session, which shows how long the session is.
    let accepts = |session: &str, heartbeat_ms: u32| {
        Runtime::new(unconnected().set("session.timeout.ms", session).set("heartbeat.interval.ms", heartbeat_ms))
            .is_ok()
    };
    for half_an_hour in ["1800000", "1800000ms", "1800s", "1800 sec", "30m", "30min", "0.5h"] {
        assert!(accepts(half_an_hour, 1_799_999), "{half_an_hour} is less than it was");
        assert!(!accepts(half_an_hour, 1_800_000), "{half_an_hour} is more than it was");
    }
}

#[test]
fn each_spelling_of_a_reset_policy_starts_where_it_did() {
    let (cluster, topic) = cluster_with(1, 3);
    let policies: [(&[&str], i32, usize); _] = [
        (&["", "earliest", "smallest", "beginning"], 0, 3),
        (&["latest", "largest", "end"], 0, 0),
        (&["none", "error"], 1, 0),
    ];
    for (spellings, exit_code, records) in policies {
        for spelling in spellings {
            let settings = [UNTIL_END, "run.commit=false", &format!("auto.offset.reset={spelling}")];
            assert_eq!(exits(exit_code, &mut consumer(&cluster, &topic, &settings)).lines.len(), records, "{spelling}");
        }
    }
}

#[test]
fn each_spelling_of_true_and_false_means_what_it_did() {
    let (cluster, topic) = cluster_with(1, 3);
    for (spellings, commit) in [(["true", "yes", "on", "1"], Some(3)), (["false", "no", "off", "0"], None)] {
        for spelling in spellings {
            let settings = [UNTIL_END, &format!("group.id=group-{spelling}"), &format!("run.commit={spelling}")];
            exits(0, &mut consumer(&cluster, &topic, &settings));
            assert_eq!(cluster.committed(&format!("group-{spelling}"), &topic, 0), commit, "{spelling}");
        }
    }
}

#[test]
fn config_files_are_read_as_they_were() {
    let expected = [
        ("bootstrap.servers", "localhost:9092,[::1]:9093"),
        ("client.id", "café"),
        ("check.crcs", "false"),
        ("run.topics", "orders,refunds"),
        ("run.pattern", r"audit-\d+"),
        ("run.workers", "4"),
        ("app.from.environment", "pinlane"),
        ("app.from.file", "one line"),
        ("app.from.properties", "4"),
        ("app.escaped", "${env:HOME}"),
    ];
    for name in ["settings.toml", "settings.properties"] {
        let config = Config::new().load(fixture(name)).unwrap();
        for (key, value) in expected {
            assert_eq!(config.get(key), Some(value), "{key} in {name}");
        }
        exits(0, pinlane(["check"]).arg(fixture(name)));
    }
}

/// A later version may honour one of these keys, as long as a consumer that has it in a shared file works as before.
#[test]
fn the_keys_of_other_clients_do_no_harm() {
    let closed_port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let registry = format!("schema.registry.url=http://{closed_port}");
    for name in ["ignored-java.properties", "ignored-librdkafka.properties"] {
        let (cluster, topic) = cluster_with(2, 3);
        let settings = [UNTIL_END, "run.dead.letter.topic=dead", &registry];
        cluster.create_topic("dead", 1);
        let finished = exits(0, consumer(&cluster, &topic, &settings).arg(fixture(name)));
        assert_each_once(&finished.lines, &[3, 3]);
        assert!(cluster.has_committed_all(&topic, &topic), "{name}");
    }
}
