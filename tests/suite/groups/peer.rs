//! Members in other processes. Each writes the values that it handles to a file, one a line.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{PipeWriter, Write};
use std::process::Command;
use std::sync::Mutex;

use tempfile::{NamedTempFile, TempDir};

use super::Group;
use crate::support::binary::{self, Process};
use crate::support::kafka::Kafka;
use crate::support::{eventually, wait_until};

/// The offsets that a member has handled, by partition and in order.
pub type Handled = BTreeMap<i32, Vec<i64>>;

pub struct Output(NamedTempFile);

impl Output {
    fn new() -> Self {
        Self(NamedTempFile::new().unwrap())
    }

    pub fn handled(&self) -> Handled {
        let mut handled = Handled::new();
        let text = std::fs::read_to_string(self.0.path()).unwrap();
        for label in text.split_inclusive('\n').filter_map(|line| line.strip_suffix(";\n")) {
            let (partition, offset) = label.split_once(':').unwrap();
            handled.entry(partition.parse().unwrap()).or_default().push(offset.parse().unwrap());
        }
        handled
    }
}

pub struct Peer {
    pub process: Process,
    pub output: Output,
}

impl Peer {
    fn spawn(command: &Command) -> Self {
        let output = Output::new();
        let mut shell = Command::new("sh");
        shell.args(["-c", r#"exec "$@" >"$0""#]).arg(output.0.path());
        Self { process: Process::spawn(shell.arg(command.get_program()).args(command.get_args())), output }
    }

    pub fn pinlane(group: &Group, topic: &str, more: &[&str]) -> Self {
        let named = [
            format!("bootstrap.servers={}", group.kafka.bootstrap()),
            format!("group.id={}", group.id),
            format!("group.protocol={}", group.protocol),
            format!("run.topics={topic}"),
        ];
        let fixed = ["session.timeout.ms=6000", "heartbeat.interval.ms=200", "run.workers=2", "run.pin=off"];
        let settings = named.iter().map(String::as_str).chain(fixed).chain(["sink.format=value"]).chain(more.to_vec());
        Self::spawn(binary::pinlane(["run"]).args(settings.flat_map(|setting| ["--set", setting])))
    }

    pub fn kcat(group: &Group, topic: &str, assignor: &str) -> Self {
        let strategy = format!("partition.assignment.strategy={assignor}");
        let settings =
            [&strategy, "auto.offset.reset=earliest", "heartbeat.interval.ms=200", "auto.commit.interval.ms=200"];
        let mut kcat = Command::new("kcat");
        kcat.args(["-b", &group.kafka.bootstrap(), "-u", "-G", &group.id]);
        Self::spawn(kcat.args(settings.into_iter().flat_map(|setting| ["-X", setting])).arg(topic))
    }

    /// Sends SIGTERM, and expects a clean end.
    #[track_caller]
    pub fn stop(mut self) -> Handled {
        self.process.signal(libc::SIGTERM);
        let finished = self.process.finish();
        assert!(finished.status.success(), "{}\n{}", finished.status, finished.log);
        self.output.handled()
    }
}

/// One JVM for several of Kafka's own consumers, because it takes seconds to start.
pub struct Java {
    orders: PipeWriter,
    process: Mutex<Process>,
    _source: TempDir,
}

impl Java {
    pub fn start(kafka: &Kafka) -> Self {
        let (source, (input, orders)) = (TempDir::new().unwrap(), std::io::pipe().unwrap());
        let path = source.path().join("Consumers.java");
        std::fs::write(&path, include_str!("Consumers.java")).unwrap();
        let process = Process::spawn(kafka.java().arg(path).arg(kafka.bootstrap()).stdin(input));
        assert_eq!(process.lines(1), ["ready"]);
        Self { orders, process: Mutex::new(process), _source: source }
    }

    /// The consumer runs until its output or the JVM is dropped.
    pub fn join(&self, group: &Group, topic: &str, settings: &[&str]) -> Output {
        let output = Output::new();
        let order = format!("{}\t{topic}\tgroup.id={}\t{}\n", output.0.path().display(), group.id, settings.join("\t"));
        (&self.orders).write_all(order.as_bytes()).unwrap();
        output
    }
}

impl Drop for Java {
    fn drop(&mut self) {
        eprintln!("Java's consumers logged:\n{}", self.process.get_mut().unwrap().log());
    }
}

/// Waits for a stretch of a flowing topic in which each partition is read by one member, and each member reads an
/// equal number. Returns each member's partitions.
#[track_caller]
pub fn await_even_sharing(partitions: usize, members: &[&dyn Fn() -> Handled]) -> Vec<BTreeSet<i32>> {
    let look = || members.iter().map(|handled| handled()).collect::<Vec<_>>();
    let mut mark = look();
    let mut partitions_read = Vec::new();
    let is_shared = eventually(|| {
        let now = look();
        let news = |(now, mark): (&Handled, &Handled)| {
            let grown = now.iter().filter(|(index, offsets)| offsets.len() > mark.get(index).map_or(0, Vec::len) + 1);
            grown.map(|(index, _)| *index).collect::<BTreeSet<_>>()
        };
        partitions_read = now.iter().zip(&mark).map(news).collect();
        if partitions_read.iter().flatten().collect::<BTreeSet<_>>().len() < partitions {
            return false;
        }
        mark = now;
        partitions_read.iter().all(|read| read.len() == partitions / members.len())
    });
    assert!(is_shared, "the members never shared the partitions evenly, and last read {partitions_read:?}");
    partitions_read
}

/// Counts how often each offset was handled, by partition, and checks that none lies beyond `ends`.
pub fn tally(members: &[Handled], ends: &[i64]) -> Vec<Vec<usize>> {
    let mut counts: Vec<_> = ends.iter().map(|&end| vec![0; end as usize]).collect();
    for (&partition, offsets) in members.iter().flatten() {
        for &offset in offsets.iter() {
            counts[partition as usize][offset as usize] += 1;
        }
    }
    counts
}

#[track_caller]
pub fn await_every_record(ends: &[i64], handled: impl Fn() -> Vec<Handled>) {
    wait_until("every record is handled", || tally(&handled(), ends).iter().flatten().all(|&count| count > 0));
}
