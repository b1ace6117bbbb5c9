//! Two groups of `pinlane` processes, one for each protocol, and a group with async handlers read a live topic while
//! Kafka and they themselves are hurt. All are behind a long link, over which a backlog is also read in each round.
//!
//! ```text
//! PINLANE_CHAOS_SECONDS=1800 PINLANE_CHAOS_SEED=7 cargo test --test suite chaos -- --ignored --nocapture
//! ```
//!
//! Each round pairs a fault of the cluster with one of a member. Rounds go on for that long, and until each fault has
//! come once. The seed fixes the faults and their order, but not the timing. A failure keeps journals and logs.
#![cfg(all(target_os = "linux", feature = "tokio"))]

mod backlog;
mod bombs;
mod group;
mod keyed;
mod ledger;
mod usage;

use std::collections::BTreeMap;
use std::io;
use std::net::TcpStream;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use serde_json::json;

use self::backlog::Backlog;
use self::group::Group;
use self::keyed::KeyedGroup;
use self::usage::Usage;
use crate::key_order::witness;
use crate::support::kafka::{Kafka, Producer};
use crate::support::link::LongLink;
use crate::support::proxy::{Middlebox, Proxy};
use crate::support::shared::exclusive;
use crate::support::wait_until;

const MEMBERS: usize = 3;
const ROUND_TRIP_MS: u64 = 20;
const RECORDS_A_SECOND: u32 = 100;
const RECORD_BYTES: usize = 100;
/// Every partition must flow this soon after a fault. It covers Kafka's own failover and a session, on a busy machine.
const RECOVERY: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum ClusterFault {
    KillBroker,
    FreezeBroker,
    MoveLeaders,
    AddPartition,
    CutReplies,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum MemberFault {
    Kill,
    /// The member is frozen until the others have taken its partitions over.
    Freeze,
    /// The member is frozen for about a session or less, so that it may or may not be evicted.
    Stall,
    Restart,
    None,
}

fn now_ms() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as i64
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} is not a whole number")))
}

/// Cuts a fraction of the replies short, each at a random byte.
struct ReplyCutter {
    fraction: f64,
    random: fastrand::Rng,
    cuts: u64,
}

impl ReplyCutter {
    fn apply(&mut self, reply: &mut Vec<u8>) {
        if self.random.f64() < self.fraction {
            reply.truncate(self.random.usize(1..reply.len()));
            self.cuts += 1;
        }
    }
}

struct CuttingLink {
    link: LongLink,
    cutter: Arc<Mutex<ReplyCutter>>,
}

impl Middlebox for CuttingLink {
    fn pass_on(&self, key: i16, mut reply: Vec<u8>, client: &TcpStream) -> io::Result<()> {
        let size = reply.len();
        self.cutter.lock().unwrap().apply(&mut reply);
        let is_cut = reply.len() < size;
        self.link.pass_on(key, reply, client)?;
        if is_cut { Err(io::ErrorKind::ConnectionAborted.into()) } else { Ok(()) }
    }
}

struct Chaos<'a> {
    kafka: &'a Kafka,
    topic: &'a str,
    partitions: i32,
    producer: Producer,
    cutter: Arc<Mutex<ReplyCutter>>,
    /// Each group comes with the usage of its first member, which is never ended.
    groups: [(Group, Usage); 2],
    keyed: KeyedGroup,
    backlog: Backlog,
    random: fastrand::Rng,
    recoveries: BTreeMap<String, Vec<Duration>>,
}

impl Chaos<'_> {
    fn round(&mut self, cluster: ClusterFault, member: MemberFault) {
        let reading = self.backlog.start_reading();
        let began = Instant::now();
        let broker = self.random.i32(1..=3);
        let may_be_first = matches!(member, MemberFault::Freeze | MemberFault::Stall);
        let victim = self.random.usize(usize::from(!may_be_first)..MEMBERS);
        let victims = self.groups.each_ref().map(|(group, _)| group.members()[victim]);
        let lag = self.random.u64(..1000);
        let stall = self.random.u64(..7000);

        match cluster {
            ClusterFault::KillBroker => self.kafka.kill(broker),
            ClusterFault::FreezeBroker => self.kafka.freeze(broker),
            ClusterFault::MoveLeaders => self.move_leaders(),
            ClusterFault::AddPartition => self.add_partition(),
            ClusterFault::CutReplies => self.cutter.lock().unwrap().fraction = 0.05,
        }
        thread::sleep(Duration::from_millis(lag));
        let mut each = |act: fn(&mut Group, usize)| {
            self.groups.iter_mut().zip(victims).for_each(|((group, _), victim)| act(group, victim));
        };
        let keyed_victim = self.keyed.hurt(member, victim);
        match member {
            MemberFault::Kill => each(Group::kill),
            MemberFault::Freeze => each(Group::freeze),
            MemberFault::Stall => {
                each(Group::freeze);
                thread::sleep(Duration::from_millis(stall));
                each(Group::thaw);
                self.keyed.members.thaw(keyed_victim);
            }
            MemberFault::Restart => each(Group::stop),
            MemberFault::None => {}
        }
        let cuts = self.cuts();
        self.await_flow();
        let recovery = began.elapsed();
        for fault in [format!("{cluster:?}"), format!("member {member:?}")] {
            self.recoveries.entry(fault).or_default().push(recovery);
        }

        for ((group, _), victim) in self.groups.iter_mut().zip(victims) {
            match member {
                MemberFault::Kill | MemberFault::Restart => group.start(),
                MemberFault::Freeze => group.thaw(victim),
                MemberFault::Stall | MemberFault::None => {}
            }
        }
        self.keyed.mend(member, keyed_victim);
        match cluster {
            ClusterFault::KillBroker | ClusterFault::FreezeBroker => self.kafka.heal(),
            ClusterFault::MoveLeaders => self.move_leaders(),
            ClusterFault::AddPartition => {}
            ClusterFault::CutReplies => {
                wait_until("many replies are cut", || self.cuts() >= cuts + 50);
                self.cutter.lock().unwrap().fraction = 0.0;
            }
        }
        self.backlog.finish_reading(reading);
        self.settle();
        println!("{cluster:?} and {member:?}: flowing after {recovery:.1?}, whole after {:.1?}", began.elapsed());
    }

    fn cuts(&self) -> u64 {
        self.cutter.lock().unwrap().cuts
    }

    fn move_leaders(&self) {
        for topic in [self.backlog.topic.as_str(), self.topic] {
            wait_until("leaders move", || self.kafka.admin().rotate_leaders(topic) > 0);
        }
    }

    fn add_partition(&mut self) {
        self.partitions += 1;
        self.kafka.admin().add_partitions(self.topic, self.partitions);
        self.producer.flush();
        self.producer.flow(self.topic, RECORDS_A_SECOND, RECORD_BYTES);
    }

    fn await_groups(&mut self, what: &str, is_so: impl Fn(&Group) -> bool) {
        for (group, _) in &mut self.groups {
            wait_until(&format!("{what} in the {} group", group.protocol), || {
                group.audit();
                is_so(group)
            });
        }
    }

    fn await_flow(&mut self) {
        let partitions = self.partitions;
        let now = now_ms();
        self.keyed.await_flow(partitions);
        self.await_groups("every partition flows", |group| group.ledger.has_passed(partitions, now));
    }

    fn settle(&mut self) {
        self.await_groups("every member has a partition", |group| {
            group.members().into_iter().all(|member| group.ledger.is_owner(member))
        });
        self.await_flow();
        for (group, usage) in &mut self.groups {
            usage.sample(group.pid(0));
        }
    }

    fn run(&mut self, length: Duration) {
        use {ClusterFault::*, MemberFault::*};

        self.producer.flow(self.topic, RECORDS_A_SECOND, RECORD_BYTES);
        for (group, _) in &mut self.groups {
            (0..MEMBERS).for_each(|_| group.start());
        }
        self.settle();
        let began = Instant::now();
        for cycle in 0.. {
            let mut cluster = [KillBroker, FreezeBroker, MoveLeaders, AddPartition, CutReplies];
            let mut members = [Kill, Freeze, Stall, Restart, None];
            self.random.shuffle(&mut cluster);
            self.random.shuffle(&mut members);
            for (cluster, member) in cluster.into_iter().zip(members) {
                if cycle > 0 && began.elapsed() >= length {
                    return;
                }
                self.round(cluster, member);
            }
        }
    }

    /// Drains the topic, stops the members, prints the figures, and returns every broken promise.
    fn finish(&mut self) -> Vec<String> {
        self.producer.flush();
        let ends = self.kafka.admin().end_offsets(self.topic);
        self.await_groups("all is delivered and committed", |group| group.ledger.has_finished(&ends));
        println!("{} records in {} partitions; {} replies cut", ends.iter().sum::<i64>(), ends.len(), self.cuts());

        let mut breaches = self.keyed.finish(self.topic, &ends);
        breaches.extend(self.backlog.finish());
        for (fault, times) in &mut self.recoveries {
            times.sort();
            let count = times.len();
            let median = times[times.len() / 2];
            let worst = times[times.len() - 1];
            println!("{fault}: {count} times, flowing again after {median:.1?} (median) and {worst:.1?} (worst)");
            breaches.extend((worst > RECOVERY).then(|| format!("recovery: {fault} took {worst:?}")));
        }
        for (group, usage) in &mut self.groups {
            for member in group.members() {
                group.stop(member);
            }
            let found = group.breaches();
            let ledger = &group.ledger;
            let protocol = group.protocol;
            println!(
                "{protocol}: {} deliveries, {} repeats, {} stragglers, {} ownerships, {} calls of revoked(Lost)",
                ledger.records,
                ledger.repeated(),
                ledger.stragglers,
                ledger.tenures(),
                ledger.losses
            );
            breaches.extend(found.into_iter().chain(usage.growth()).map(|breach| format!("{protocol}: {breach}")));
        }
        breaches
    }
}

#[test]
#[ignore = "needs Java, Maven and Python"]
fn promises_hold_while_brokers_members_and_connections_fail() {
    if witness::run_if_member() {
        return;
    }
    let length = Duration::from_secs(setting("PINLANE_CHAOS_SECONDS", 0));
    let seed = setting("PINLANE_CHAOS_SEED", 1);
    let kafka = exclusive();
    let partitions = 6;
    let topic = &kafka.topic_with(partitions, 3, &[("min.insync.replicas", "2")]);
    let folder = tempfile::Builder::new().prefix("pinlane-chaos-").tempdir().unwrap().keep();
    println!("seed {seed}; journals and logs are in {}", folder.display());

    let cutter = Arc::new(Mutex::new(ReplyCutter { fraction: 0.0, random: fastrand::Rng::with_seed(seed), cuts: 0 }));
    let link = CuttingLink { link: LongLink::new(ROUND_TRIP_MS), cutter: Arc::clone(&cutter) };
    let proxy = Proxy::through(&kafka.bootstrap(), Arc::new(link));
    let backlog = Backlog::new(&kafka, &proxy.bootstrap());
    // `auto` is KIP-848 wherever the brokers have it.
    let groups = ["classic", "auto"].map(|protocol| Group::new(protocol, topic, &proxy.bootstrap(), &folder));
    let breaches = thread::scope(|scope| {
        let _watching = groups.each_ref().map(|group| {
            let id = group.id.clone();
            let journal = group.journal.clone();
            let mut admin = kafka.admin();
            let (watching, ended) = mpsc::channel::<()>();
            scope.spawn(move || {
                while ended.recv_timeout(Duration::from_millis(500)) == Err(RecvTimeoutError::Timeout) {
                    journal.add(&json!({"call": "commits", "offsets": admin.commits(&id, topic)}));
                }
            });
            watching
        });
        let producer = kafka.producer(&[("request.timeout.ms", "3000")]);
        let random = fastrand::Rng::with_seed(seed);
        let groups = groups.map(|group| (group, Usage::default()));
        let recoveries = BTreeMap::new();
        let keyed = KeyedGroup::start(topic, &proxy.bootstrap());
        let mut chaos =
            Chaos { kafka: &kafka, topic, partitions, producer, cutter, groups, keyed, backlog, random, recoveries };
        chaos.run(length);
        chaos.finish()
    });
    assert!(breaches.is_empty(), "{} promises were broken:\n{:.5000}", breaches.len(), breaches.join("\n"));
    std::fs::remove_dir_all(folder).unwrap();
}
