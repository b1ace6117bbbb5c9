//! Consumer groups, under the classic protocol and KIP-848.

/// Makes three tests of each `fn scenario(group: &Group)`, one on each cluster. Each runs both protocols side by side.
macro_rules! under_both_protocols {
    ($($scenario:ident),+ $(,)?) => {$(
        mod $scenario {
            use $crate::groups::{Group, PROTOCOLS, at_once, protocols};

            #[test]
            fn embedded() {
                at_once(&PROTOCOLS, |protocol| {
                    super::$scenario(&Group::new(&pinlane::testing::Cluster::start(3).unwrap(), protocol));
                });
            }

            #[test]
            #[ignore = "needs Go"]
            fn kfake() {
                at_once(&PROTOCOLS, |protocol| super::$scenario(&Group::new(&$crate::support::kfake::Kfake::start(), protocol)));
            }

            #[test]
            #[ignore = "needs Java and Maven"]
            fn real() {
                let kafka = $crate::support::shared::shared();
                at_once(protocols(&kafka), |protocol| super::$scenario(&Group::new(&kafka, protocol)));
            }
        }
    )+};
}

const SESSION: std::time::Duration = std::time::Duration::from_secs(6);

mod assignment;
mod ending;
mod failures;
mod handover;
mod mixed;
mod peer;
mod processes;

use std::thread;

use pinlane::status::Waiting;
use pinlane::{Config, Status};

use crate::support::kafka::Kafka;
use crate::support::ledger::Ledger;
use crate::support::run::{self, Run};
use crate::support::{Brokers, eventually, unique, wait_until};

const PROTOCOLS: [&str; 2] = ["classic", "consumer"];

/// Lists the group protocols that a real cluster supports.
pub fn protocols(kafka: &Kafka) -> &'static [&'static str] {
    if has_kip_848(kafka) { &PROTOCOLS } else { &PROTOCOLS[..1] }
}

fn has_kip_848(kafka: &Kafka) -> bool {
    kafka.major_version() >= 4
}

/// A group with a name of its own.
pub struct Group<'a> {
    kafka: &'a dyn Brokers,
    id: String,
    protocol: &'static str,
}

impl<'a> Group<'a> {
    pub fn new(kafka: &'a dyn Brokers, protocol: &'static str) -> Self {
        Self { kafka, id: unique("group"), protocol }
    }

    /// Configures a member, but not what it reads. Its session is as long as the brokers' under KIP-848.
    fn member(&self) -> Config {
        run::config(&self.kafka.bootstrap())
            .set("group.id", &self.id)
            .set("group.protocol", self.protocol)
            .set("session.timeout.ms", SESSION.as_millis())
            .set("heartbeat.interval.ms", 200)
    }

    fn reading(&self, topics: &str) -> Config {
        self.member().set("run.topics", topics)
    }

    fn join(&self, topic: &str, ledger: &Ledger) -> Run {
        Run::start(self.reading(topic), ledger)
    }

    #[track_caller]
    fn await_commits(&self, topic: &str) {
        wait_until("everything is committed", || self.kafka.has_committed_all(&self.id, topic));
    }
}

/// Lists the partitions that have started and are not being given up, as topic, number and worker.
fn running_partitions(status: &Status) -> Vec<(String, i32, usize)> {
    let running =
        status.partitions().iter().filter(|it| it.start().is_some() && it.waiting() != Some(Waiting::Revoking));
    running.map(|it| (it.topic().to_owned(), it.index(), it.worker())).collect()
}

/// Waits until the members hold this many partitions each.
#[track_caller]
fn await_assignments(members: &[&Run], sizes: &[usize]) {
    let statuses = || members.iter().map(|member| member.status());
    let is_so = || {
        statuses().zip(sizes).all(|(it, &size)| it.partitions().len() == size && running_partitions(&it).len() == size)
    };
    let mut came_true = false;
    eventually(|| {
        came_true = is_so();
        came_true || members.iter().any(|member| member.has_ended())
    });
    let describe =
        |it: Status| format!("{} {:?} {:?} {:?}\n", it.state(), running_partitions(&it), it.group(), it.problems());
    assert!(came_true, "the assignments never became {sizes:?}:\n{}", statuses().map(describe).collect::<String>());
}

/// Runs cases that mostly wait side by side, each on a thread with its name.
fn at_once(cases: &[&'static str], run: impl Fn(&'static str) + Sync) {
    thread::scope(|scope| {
        for &case in cases {
            let run = &run;
            thread::Builder::new().name(case.into()).spawn_scoped(scope, move || run(case)).unwrap();
        }
    });
}
