//! The programs in `examples/`, run as their readers would run them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{PipeWriter, Write};
use std::ops::Range;
use std::path::Path;
use std::time::SystemTime;

use pinlane::testing::Cluster;
use rusqlite::Connection;
use tempfile::TempDir;

use crate::support::binary::{Process, example};
use crate::support::{Brokers, labels, shared, wait_until};

on_both!(handler, commit_per_stream, join, database, slow_service, replay);

/// A directory with a configuration file in it. The group has the topic's name.
struct Setup(TempDir);

struct Example {
    process: Process,
    input: PipeWriter,
}

impl Setup {
    fn new(kafka: &dyn Brokers, topic: &str, settings: &[(&str, &str)]) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let bootstrap = kafka.bootstrap();
        let path = directory.path().to_str().unwrap();
        let database = directory.path().join("records.db");
        let common = [
            ("bootstrap.servers", &*bootstrap),
            ("group.id", topic),
            ("run.pin", "off"),
            ("run.flush.ms", "50"),
            ("app.directory", path),
            ("app.database", database.to_str().unwrap()),
        ];
        let text: String = common.iter().chain(settings).map(|(key, value)| format!("{key}={value}\n")).collect();
        fs::write(directory.path().join("example.properties"), text).unwrap();
        Self(directory)
    }

    fn path(&self) -> &Path {
        self.0.path()
    }

    fn start(&self, name: &str) -> Example {
        let (stdin, input) = std::io::pipe().unwrap();
        Example {
            process: Process::spawn(example(name).arg(self.path().join("example.properties")).stdin(stdin)),
            input,
        }
    }
}

impl Example {
    #[track_caller]
    fn ask(&mut self, line: &str, answer: &str) {
        writeln!(self.input, "{line}").unwrap();
        assert_eq!(self.process.lines(1), [answer], "{}", self.process.log());
    }

    /// Ends its input, and returns the rest of its output.
    #[track_caller]
    fn succeed(self) -> Vec<String> {
        drop(self.input);
        let finished = self.process.finish();
        assert!(finished.status.success(), "{}", finished.log);
        finished.lines
    }

    fn kill(mut self) -> Vec<String> {
        self.process.signal(libc::SIGKILL);
        self.process.finish().lines
    }
}

#[test]
fn unit_test() {
    let finished = Process::spawn(&mut example("unit_test")).finish();
    assert_eq!(finished.lines, ["each record was saved once"], "{}", finished.log);
}

/// Follows steps 3 to 5 of the tutorial, on the cluster that it uses, and expects the output that it shows.
#[test]
fn tutorial() {
    let page = include_str!("../../../docs/tutorial.md");
    let shown: Vec<_> = page.lines().filter(|line| line.starts_with("saved ")).collect();
    let order = |number| format!("order {number}");
    let cluster = Cluster::start(1).unwrap();
    cluster.create_topic("orders", 1);
    let write = |numbers: Range<i64>| {
        for number in numbers {
            cluster.produce("orders", 0, None, Some(order(number).as_bytes()));
        }
    };
    let setup = Setup::new(&cluster, "billing", &[("run.topics", "orders"), ("run.flush.ms", "1h")]);
    let start = |name, until| {
        Process::spawn(example(name).current_dir(setup.path()).args(["example.properties", "--set", until]))
    };
    let saved = || fs::read_to_string(setup.path().join("orders.txt")).unwrap();

    write(0..3);
    assert_eq!(start("handler", "run.until=end").finish().lines.len(), 3);

    write(3..253);
    let mut killed = start("tutorial", "run.until=forever");
    assert_eq!(killed.lines(2), shown[..2]);
    wait_until("both batches are committed", || cluster.committed("billing", "orders", 0) == Some(203));
    killed.signal(libc::SIGKILL);
    assert_eq!(killed.finish().lines, [""; 0]);
    assert_eq!(saved().lines().count(), 200);

    let resumed = start("tutorial", "run.until=end").finish();
    assert!(resumed.status.success(), "{}", resumed.log);
    assert_eq!(resumed.lines, shown[2..]);
    assert!(saved().lines().eq((3..253).map(order)));
}

fn handler(kafka: &dyn Brokers) {
    let topic = kafka.topic(1);
    kafka.fill(&topic, 2);
    let setup = Setup::new(kafka, &topic, &[("run.topics", &topic), ("run.until", "end")]);
    let lines = setup.start("handler").succeed();
    let line = |offset, bytes| format!("{topic}-0@{offset} on worker 0, which has seen {bytes} bytes");
    assert_eq!(lines, [line(0, 4), line(1, 8)]);
    assert!(kafka.has_committed_all(&topic, &topic));
}

fn commit_per_stream(kafka: &dyn Brokers) {
    let topic = kafka.topic(8);
    let setup = Setup::new(kafka, &topic, &[("run.topics", &topic), ("run.until", "end")]);
    for _ in 0..2 {
        kafka.fill(&topic, 1250);
        setup.start("commit_per_stream").succeed();
        assert!(kafka.has_committed_all(&topic, &topic));
    }
    let files = [0, 1, 2, 3].map(|n| fs::read_to_string(setup.path().join(format!("stream-{n}.log"))).unwrap());
    assert_eq!(files.each_ref().map(|file| file.lines().count()), [5000; 4]);
    for partition in 0..8 {
        let prefix = format!("{partition}:");
        let own = files[partition as usize % 4].lines().filter(|line| line.starts_with(&prefix));
        assert!(own.eq(labels(partition, 0..2500)), "partition {partition}");
    }
}

fn join(kafka: &dyn Brokers) {
    let mut topics = [kafka.topic(4), kafka.topic(4)];
    topics.sort();
    let key = |partition, number| format!("{partition}-{number:04}");
    for partition in 0..4 {
        for (topic, step) in topics.iter().zip([2, 3]) {
            // On every other partition, one topic goes on long after the other.
            let last = if step == 2 && partition % 2 == 0 { 700 } else { 600 };
            let keys: Vec<_> = (0..=last).step_by(step).map(|number| key(partition, number)).collect();
            kafka.fill_keyed(topic, partition, &keys);
        }
    }
    let setup = Setup::new(kafka, &topics[0], &[("run.topics", &topics.join(",")), ("run.until", "end")]);
    let mut lines = setup.start("join").succeed();
    lines.sort();
    let pairs = |p| (0..=600).step_by(6).map(move |n| format!("{} {p}:{}; {p}:{};", key(p, n), n / 2, n / 3));
    assert_eq!(lines, (0..4).flat_map(pairs).collect::<Vec<_>>());
    assert!(topics.iter().all(|topic| kafka.has_committed_all(&topics[0], topic)));
}

mod controller {
    use super::*;

    #[test]
    fn embedded() {
        let cluster = Cluster::start(3).unwrap();
        passes_partitions_between_two_processes(&cluster, &cluster.topic(1024));
    }

    #[test]
    #[ignore = "needs Java and Maven"]
    fn real() {
        let kafka = shared::exclusive();
        passes_partitions_between_two_processes(&kafka, &kafka.topic_with(1024, 1, &[]));
    }

    fn passes_partitions_between_two_processes(kafka: &dyn Brokers, topic: &str) {
        let setup = Setup::new(kafka, topic, &[("run.workers", "2")]);
        let mut one = setup.start("controller");
        let mut other = setup.start("controller");
        one.ask(&format!("assign {topic} 0 1023"), "ok");
        one.ask(&format!("assign {topic} 0 511"), "ok");
        std::thread::scope(|scope| {
            let writer = scope.spawn(|| (0..4).for_each(|_| kafka.fill(topic, 5)));
            let mut giver = &mut one;
            let mut taker = &mut other;
            let mut moves = 0;
            while moves < 3 || !writer.is_finished() {
                giver.ask(&format!("unassign {topic} 768 1023"), "ok");
                giver.ask(&format!("unassign {topic} 768 1023"), "ok");
                taker.ask(&format!("assign {topic} 768 1023"), "ok");
                std::mem::swap(&mut giver, &mut taker);
                moves += 1;
                let is_moving = || kafka.commits(topic, topic)[1023] >= Some(5 * moves.min(4));
                wait_until("the new owner has caught up", is_moving);
            }
        });
        wait_until("all is counted", || kafka.has_committed_all(topic, topic));
        let count = |partition| fs::read_to_string(setup.path().join(format!("{topic}-{partition}")));
        assert!((0..768).all(|partition| count(partition).is_err()), "a partition that never moved was revoked");
        one.succeed();
        other.succeed();
        for partition in 0..1024 {
            assert_eq!(count(partition).unwrap(), "20", "partition {partition}");
        }
    }
}

fn database(kafka: &dyn Brokers) {
    let topic = kafka.topic(3);
    let setup = Setup::new(kafka, &topic, &[("run.partitions", &topic), ("run.commit", "false"), ("run.workers", "2")]);
    let database = Connection::open(setup.path().join("records.db")).unwrap();
    database.pragma_update(None, "journal_mode", "wal").unwrap();
    let number = |sql| database.query_row(sql, (), |row| row.get::<_, i64>(0));
    let rows = || number("SELECT count(*) FROM records").unwrap_or(0);
    for _ in 0..5 {
        kafka.fill(&topic, 4000);
        let before = rows();
        let example = setup.start("database");
        wait_until("it has stored some more", || rows() > before);
        example.kill();
        assert_eq!(number("SELECT sum(next) FROM offsets").unwrap(), rows());
    }
    let mut example = setup.start("database");
    kafka.fill(&topic, 1);
    wait_until("it has stored all", || number("SELECT sum(next) FROM offsets").unwrap() == 60_003);
    example.process.signal(libc::SIGTERM);
    example.succeed();

    let right = "SELECT count(DISTINCT value) FROM records WHERE CAST(value AS TEXT) = part || ':' || position || ';'";
    assert_eq!((rows(), number(right).unwrap()), (60_003, 60_003));
    assert_eq!(kafka.commits(&topic, &topic), [None; 3]);
}

#[test]
#[ignore = "needs Java and Maven"]
fn database_spans_join_up_across_aborted_transactions() {
    let kafka = shared::shared();
    let topic = kafka.topic(1);
    let setup = Setup::new(&kafka, &topic, &[("run.partitions", &topic), ("run.commit", "false")]);
    let mut producer = kafka.producer(&[("transactional.id", &topic)]);
    let database = Connection::open(setup.path().join("records.db")).unwrap();
    let number = |sql| database.query_row(sql, (), |row| row.get::<_, i64>(0));
    let example = setup.start("database");
    for round in 1..=4 {
        producer.send(&topic, 0, None, Some(b"value"));
        if round % 2 == 0 {
            producer.commit()
        } else {
            producer.abort()
        }
        // The example stops if a span does not start at the stored offset.
        wait_until("the marker is passed", || number("SELECT next FROM offsets").ok() == Some(2 * round));
    }
    example.kill();
    assert_eq!(number("SELECT sum(position) FROM records").unwrap(), 2 + 6);
}

fn slow_service(kafka: &dyn Brokers) {
    // One key has a twentieth of the records, so its calls fall far behind the others'.
    let key = |offset: i64| if offset % 20 == 0 { "hot".to_owned() } else { (offset % 997).to_string() };
    let topic = kafka.topic(1);
    kafka.fill_keyed(&topic, 0, &(0..3000).map(key).collect::<Vec<_>>());
    let setup = |until| Setup::new(kafka, &topic, &[("run.partitions", &topic), ("run.until", until)]);
    let endless = setup("forever");
    let to_the_end = setup("end");
    let calls = |lines: Vec<String>| {
        let offsets: Vec<i64> = lines.iter().map(|line| line.split(' ').nth(1).unwrap().parse().unwrap()).collect();
        let mut latest = BTreeMap::new();
        assert!(
            offsets.iter().all(|&offset| latest.insert(key(offset), offset) < Some(offset)),
            "a key is out of order"
        );
        offsets
    };

    let example = endless.start("slow_service");
    let mut lines = example.process.lines(1000);
    wait_until("something is committed", || kafka.commits(&topic, &topic)[0] > Some(0));
    lines.extend(example.kill());
    let first = calls(lines);
    let committed = kafka.commits(&topic, &topic)[0].unwrap();
    assert!(!first.is_sorted(), "the calls did not overlap");
    assert!(
        first.iter().collect::<BTreeSet<_>>().into_iter().take_while(|n| **n < committed).copied().eq(0..committed)
    );

    let second = calls(to_the_end.start("slow_service").succeed());
    assert!(second.iter().all(|&offset| offset >= committed));
    assert!(first.iter().chain(&second).collect::<BTreeSet<_>>().into_iter().copied().eq(0..3000));
    assert!(kafka.has_committed_all(&topic, &topic));
}

fn replay(kafka: &dyn Brokers) {
    let now_ms = || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis();
    let topic = kafka.topic(1);
    kafka.fill(&topic, 20);
    let between = now_ms() + 1;
    wait_until("the clock has moved", || now_ms() > between);
    kafka.fill(&topic, 10);

    let setup = Setup::new(kafka, &topic, &[("run.partitions", &topic)]);
    let mut example = setup.start("replay");
    let mut step = |line: &str, offsets: Range<i64>| {
        if !line.is_empty() {
            example.ask(line, &format!("> {line}"));
        }
        let expected: Vec<_> = offsets.map(|offset| format!("{topic}-0 {offset}")).collect();
        assert_eq!(example.process.lines(expected.len()), expected, "after {line:?}");
    };
    step("", 0..30);
    step("offset 25", 25..30);
    step(&format!("time {between}"), 20..30);
    step("start", 0..30);
    std::thread::scope(|scope| {
        let mover = scope.spawn(|| [2, 3].map(|broker| kafka.move_leader(&topic, 0, broker)));
        for offset in (0..30).cycle() {
            step(&format!("offset {offset}"), offset..30);
            if mover.is_finished() {
                break;
            }
        }
    });
    step("pause", 0..0);
    kafka.fill(&topic, 5);
    kafka.move_leader(&topic, 0, 1);
    step("offset 28", 0..0);
    step("resume", 28..35);
    step("pause", 0..0);
    kafka.fill(&topic, 5);
    step("end", 0..0);
    step("resume", 0..0);
    // The seek shows in the commit once the end has been looked up.
    wait_until("the commit has followed", || kafka.commits(&topic, &topic) == [Some(40)]);
    kafka.fill(&topic, 1);
    step("", 40..41);
    assert_eq!(example.succeed(), [""; 0]);
}
