//! Single values: their spellings, their ranges and their defaults.

use std::time::Duration;

use tracing::level_filters::LevelFilter;

use super::{Scratch, assert_refused, config, refusal, settings, sink};
use crate::config::*;
use crate::sink::{SinkFormat, SinkSettings};

#[test]
fn defaults_skip_no_record_and_open_no_port() {
    let Settings { net, fetch, group, run, admin_listen, log, notes, .. } = settings(&["group.id=g"]);
    let ms = Duration::from_millis;
    assert_eq!((fetch.reset, fetch.read_committed, fetch.check_crcs), (None, true, true));
    assert_eq!((fetch.min_bytes, fetch.max_bytes, fetch.partition_max_bytes), (1, 2 << 20, 1 << 20));
    assert_eq!((fetch.max_wait, fetch.lanes), (ms(500), 32));
    assert_eq!((&*net.client_id, net.receive_buffer, net.auto_create_topics), ("pinlane", None, false));
    assert!(net.security.tls.is_none() && net.security.sasl.is_none());
    assert_eq!(
        (group.protocol, group.session_timeout, group.heartbeat_interval),
        (GroupProtocol::Auto, ms(45_000), ms(3000))
    );
    assert_eq!(group.assignors, [Assignor::CooperativeSticky, Assignor::Range]);
    assert!(matches!(&run.source, Source::Partitions(specs) if specs.is_empty()) && !run.source_given);
    assert_eq!((run.commit, run.workers, run.pin, run.memory), (CommitTopics::All, None, Pin::Auto, 128 << 20));
    assert_eq!((run.flush, run.drain, run.deferred_max), (ms(1000), ms(20_000), 4096));
    assert_eq!((run.retry_max, run.dead_letter_topic, run.dead_letter_max), (0, None, 100));
    assert_eq!(run.retry_backoff, Backoff { first: ms(100), max: ms(10_000) });
    assert_eq!((sink(&config(&[])), admin_listen), (SinkSettings::Stdout(SinkFormat::Json), None));
    assert_eq!(log, LogSettings { format: LogFormat::Text, level: LevelFilter::INFO });
    assert!(notes.is_empty());
}

#[test]
fn sizes_take_units() {
    let memory = |text: &str| settings(&[&format!("run.memory={text}")]).run.memory;
    for text in ["64MiB", " 64 mib ", "64Mi", "64m", "65536KiB", "67108864", "67_108_864", "0.0625GiB", "+64M"] {
        assert_eq!(memory(text), 64 << 20, "{text}");
    }
    assert_eq!(memory("64MB"), 64_000_000);
    for text in ["64", "1023KiB", "2TiB", "-1", "MiB", "64XB", "1,5GiB", "1.2.3G", "67.108.864", "1e9", &"9".repeat(60)]
    {
        assert_refused(&[&format!("run.memory={text}")], "expected a size from 1MiB to 1TiB");
    }
    assert_refused(&["fetch.max.bytes=2GiB"], "to 2147483647");
    assert_eq!(settings(&["socket.receive.buffer.bytes=0", "send.buffer.bytes=1k"]).net.send_buffer, Some(1024));
}

#[test]
fn times_take_units_and_fit_the_protocol() {
    let flush = |text: &str| settings(&[&format!("run.flush.ms={text}")]).run.flush.as_millis();
    assert_eq!(
        ["250", "250ms", "1.5s", "2 min", "1H", "2147483647"].map(flush),
        [250, 250, 1500, 120_000, 3_600_000, 2147483647]
    );
    for text in ["0", "-5", "1.000", "1.000ms", "1,000", "2147483648", "soon"] {
        assert_refused(&[&format!("run.flush.ms={text}")], "expected milliseconds from 1 to 2147483647");
    }
}

#[test]
fn toml_numbers_and_lists_are_checked_like_text() {
    let scratch = Scratch::new();
    assert_eq!(scratch.load("a.toml", "run.lanes = 0x10").settings().unwrap().fetch.lanes, 16);
    assert_eq!(scratch.load("a.toml", "run.pin = [2, 0]").settings().unwrap().run.pin, Pin::Cores(vec![2, 0]));
    assert!(refusal(&scratch.load("a.toml", "group.id = ['a', 'b']")).contains("one value, not a list"));
    assert!(refusal(&scratch.load("a.toml", "run.topics = []")).contains("names no topic"));
    assert_refused(&["run.workers=0"], "from 1 to 1024");
    assert_refused(&[&format!("group.id={}", "g".repeat(40_000))], "longer than 4096 bytes");
}

#[test]
fn choices_take_any_case_and_librdkafkas_words() {
    let fetch = settings(&["auto.offset.reset=SMALLEST", "isolation.level=Read-Uncommitted", "check.crcs=No"]).fetch;
    assert_eq!((fetch.reset, fetch.read_committed, fetch.check_crcs), (Some(Reset::Earliest), false, false));
    assert_eq!(settings(&["auto.offset.reset=error"]).fetch.reset, Some(Reset::Fail));
    assert_refused(&["check.crcs=maybe"], "`true` or `false`");
}

#[test]
fn brokers_are_read_as_any_client_writes_them() {
    let list = "metadata.broker.list=PLAINTEXT://a:1, b ,[::1]:3,[fe80::1%eth0] INTERNAL://c_d:5/,";
    let brokers: Vec<_> = settings(&[list]).net.bootstrap.iter().map(ToString::to_string).collect();
    assert_eq!(brokers, ["a:1", "b:9092", "[::1]:3", "[fe80::1%eth0]:9092", "c_d:5"]);
    for (text, words) in [
        ("::1:9092", "brackets"),
        ("a:1;b:2", "commas"),
        ("a:70000", "up to 65535"),
        ("a:0", "from 1"),
        ("a:1,9093", "not `9093`"),
        ("[nope]:1", "not an IPv6 address"),
        ("https://a:443", "web address"),
        ("{{ BROKER }}", "expected `host:port`"),
        (",", "names no broker"),
        ("sasl_ssl://a:1", "set `security.protocol=SASL_SSL`"),
    ] {
        assert_refused(&[&format!("bootstrap.servers={text}")], words);
    }
}

#[test]
fn the_admin_port_is_public_only_when_asked() {
    let listen = |text: &str| settings(&[&format!("admin.listen={text}")]).admin_listen.map(|at| at.to_string());
    assert_eq!(listen("9464").unwrap(), "127.0.0.1:9464");
    assert_eq!(listen("[::1]:0").unwrap(), "[::1]:0");
    assert_eq!(listen("OFF"), None);
    assert_refused(&["admin.listen=:9464"], "`0.0.0.0:9464` for every interface");
    assert_refused(&["admin.listen=localhost"], "has no port");
}

#[test]
fn cores_are_listed_as_the_kernel_lists_them() {
    assert_eq!(settings(&["run.pin=4-6, 1"]).run.pin, Pin::Cores(vec![4, 5, 6, 1]));
    assert_eq!(settings(&["run.pin=Off"]).run.pin, Pin::Off);
    assert_refused(&["run.pin=3-1"], "cores such as");
    assert_refused(&["run.pin=0-2,2"], "core 2 twice");
    assert_refused(&["run.pin=0-4000000000"], "from 0 to 1023");
}

#[test]
fn a_pattern_matches_whole_names() {
    let Source::Subscription(subscription) = settings(&["run.pattern=a|b.*", "run.topics=c, c"]).run.source else {
        panic!("not a subscription");
    };
    assert_eq!(subscription.topics.len(), 1);
    assert_eq!(
        ["a", "ab", "bx", "xb", "c"].map(|topic| subscription.covers(topic, false)),
        [true, false, true, false, true]
    );
    assert_refused(&["run.pattern=a)|(b"], "not a regular expression");
    assert_refused(&["run.topics=^orders.*"], "goes in `run.pattern`");
    assert_refused(&["run.topics=orders:3"], "go in `run.partitions`");
    assert_refused(&["run.topics=../orders"], "not a topic name");
}
