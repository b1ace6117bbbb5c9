//! Exactly once on real Kafka, while members are killed, frozen past their session and restarted, and while
//! coordinators and leaders move. The members are behind a long link. Each incident happens once, and a longer run goes
//! on at random and also kills brokers:
//!
//! ```sh
//! PINLANE_CHAOS_SECONDS=1800 cargo test --test suite output::soak -- --ignored --nocapture
//! ```
//!
//! `PINLANE_CHAOS_FLUSH_MS=1000` commits less often, which leaves most of a small machine to other work.

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{env, thread};

use pinlane::{Config, Context, Failure, Handler, Message, Partition, Record, Revoke, Runtime};

use super::java::{Contents, read_with_java};
use crate::support::binary::Process;
use crate::support::link::LongLink;
use crate::support::proxy::Proxy;
use crate::support::shared::{Lease, exclusive};
use crate::support::{Brokers, eventually, unique};

const PARTITIONS: i32 = 6;
const ROUND_TRIP_MS: u64 = 20;
const RECORDS_A_SECOND: u32 = 200;
/// A member's process finds its settings here, one a line.
const MEMBER_SETTINGS: &str = "PINLANE_TEST_MEMBER";

fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |text| text.parse().expect("a whole number"))
}

fn is_rejected(offset: i64) -> bool {
    offset % 97 == 0
}

/// Sends each record to one topic in its partition's order, and to another under a key of its own. It also counts, and
/// sends the counts at each flush, which add up only if it forgets them at each loss.
struct Spread {
    topics: [String; 3],
    unflushed: BTreeMap<i32, u64>,
}

impl Handler for Spread {
    fn record(&mut self, record: Record<'_>, cx: &mut Context<'_>) -> Result<(), Failure> {
        let index = record.partition().index();
        let value = format!("{index}:{}", record.offset());
        cx.send(Message::to(&self.topics[0]).key(&index.to_be_bytes()).value(value.as_bytes()))?;
        if is_rejected(record.offset()) {
            return Err(Failure::reject("on purpose"));
        }
        cx.send(Message::to(&self.topics[1]).key(value.as_bytes()).value(value.as_bytes()))?;
        *self.unflushed.entry(index).or_default() += 1;
        Ok(())
    }

    fn flush(&mut self, cx: &mut Context<'_>) -> Result<(), Failure> {
        for (index, count) in std::mem::take(&mut self.unflushed) {
            cx.send(Message::to(&self.topics[2]).value(format!("{index}:{count}").as_bytes()))?;
        }
        Ok(())
    }

    fn revoked(&mut self, partitions: &[Partition], _: Revoke) -> Result<(), Failure> {
        for partition in partitions {
            self.unflushed.remove(&partition.index());
        }
        Ok(())
    }
}

fn be_a_member(settings: &str) {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let pairs = settings.lines().map(|line| line.split_once('=').unwrap());
    let runtime = Runtime::new(pairs.fold(Config::new(), |config, (key, value)| config.set(key, value))).unwrap();
    let handle = runtime.handle();
    let mut signals = signal_hook::iterator::Signals::new([libc::SIGTERM]).unwrap();
    thread::spawn(move || signals.forever().for_each(|_| handle.stop()));
    let outcome = runtime.run(|worker| {
        let topics =
            ["app.ordered", "app.spread", "app.counts"].map(|key| worker.config().get(key).unwrap().to_string());
        Ok(Spread { topics, unflushed: BTreeMap::new() })
    });
    outcome.unwrap();
}

/// One group with its own output topics. Its first member is static.
struct Service {
    group: String,
    /// The handler's three topics, and that of the dead letters.
    topics: [String; 4],
    settings: String,
    members: Vec<Process>,
    aborts: usize,
}

impl Service {
    fn start(kafka: &Lease, bootstrap: &str, input: &str, protocol: &str) -> Self {
        let group = unique("group");
        let topics = [3, 5, 1, 1].map(|partitions| kafka.topic_with(partitions, 3, &[("min.insync.replicas", "2")]));
        let [ordered, spread, counts, letters] = &topics;
        let settings = format!(
            "bootstrap.servers={bootstrap}\ngroup.id={group}\ngroup.protocol={protocol}\nrun.topics={input}\n\
             run.exactly.once=true\nrun.workers=2\nrun.pin=off\nsession.timeout.ms=6000\nheartbeat.interval.ms=500\n\
             app.ordered={ordered}\napp.spread={spread}\napp.counts={counts}\nrun.dead.letter.topic={letters}\n\
             run.flush.ms={}\n",
            setting("PINLANE_CHAOS_FLUSH_MS", 100)
        );
        let mut service = Self { group, topics, settings, members: Vec::new(), aborts: 0 };
        service.members = vec![service.spawn(0), service.spawn(1)];
        service
    }

    fn spawn(&self, member: usize) -> Process {
        let instance = if member == 0 { "group.instance.id=first" } else { "" };
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(["--include-ignored", "--nocapture", "--exact", thread::current().name().unwrap()]);
        Process::spawn(command.env(MEMBER_SETTINGS, format!("{}{instance}", self.settings)))
    }

    fn end(&mut self, member: usize, signal: i32) {
        let mut process = self.members.remove(member);
        process.signal(signal);
        let finished = process.finish();
        self.aborts += finished.log.matches("a transaction is aborted").count();
        let may_fail = signal == libc::SIGKILL || finished.log.contains("Uncommitted: ");
        assert!(finished.status.success() || may_fail, "{}", finished.log);
    }

    fn restart(&mut self, member: usize, signal: i32) {
        self.end(member, signal);
        let process = self.spawn(member);
        self.members.insert(member, process);
    }

    /// Waits until all that the input holds now is committed.
    fn catch_up(&self, kafka: &Lease, input: &str) {
        let ends = kafka.end_offsets(input);
        let is_reached =
            || kafka.commits(&self.group, input).iter().zip(&ends).all(|(commit, end)| *commit >= Some(*end));
        assert!(
            eventually(is_reached),
            "{}",
            self.members.iter().map(Process::log).collect::<Vec<_>>().join("\n---\n")
        );
    }

    /// Waits until each member has partitions.
    fn await_balance(&self) {
        let has_some = |member: &Process| {
            let log = member.log();
            log.lines()
                .rfind(|line| line.contains("this member of the group owns"))
                .is_some_and(|it| !it.ends_with("no partitions"))
        };
        assert!(eventually(|| self.members.iter().all(has_some)), "{}", self.members[0].log());
    }

    fn check(&self, found: &BTreeMap<String, Vec<Contents>>, ends: &[i64]) {
        let [ordered, mut spread, counts, letters] = self.topics.each_ref().map(|topic| {
            let mut numbers = vec![Vec::new(); ends.len()];
            for record in &found[topic] {
                let text = String::from_utf8_lossy(record.value.as_ref().unwrap());
                let (index, number) = text.split(';').next().unwrap().split_once(':').unwrap();
                numbers[index.parse::<usize>().unwrap()].push(number.parse::<i64>().unwrap());
            }
            numbers
        });
        for (index, end) in ends.iter().enumerate() {
            let (rejected, accepted): (Vec<_>, Vec<_>) = (0..*end).partition(|offset| is_rejected(*offset));
            let wrong = ordered[index].iter().zip(&accepted).position(|(found, expected)| found != expected);
            assert_eq!((wrong, ordered[index].len()), (None, accepted.len()), "the order of partition {index}");
            spread[index].sort();
            assert!(spread[index] == accepted, "the spread output of partition {index}");
            assert_eq!(counts[index].iter().sum::<i64>(), accepted.len() as i64, "the counts of partition {index}");
            assert_eq!(letters[index], rejected);
        }
    }
}

#[derive(Clone, Copy, Debug)]
enum Incident {
    MoveCoordinators,
    Freeze(usize),
    Kill(usize),
    Stop(usize),
    MoveLeaders,
    KillBroker(i32),
}

fn cause(incident: Incident, kafka: &Lease, input: &str, services: &mut [Service]) {
    match incident {
        Incident::MoveCoordinators => {
            for topic in ["__transaction_state", "__consumer_offsets"] {
                kafka.admin().rotate_leaders(topic);
            }
        }
        Incident::MoveLeaders => {
            for topic in services.iter().flat_map(|service| &service.topics) {
                kafka.admin().rotate_leaders(topic);
            }
        }
        Incident::Freeze(member) => {
            for service in services.iter_mut() {
                service.await_balance();
                service.members[member].signal(libc::SIGSTOP);
            }
            // Only another member can commit what is written from now on, so the session has run out by then.
            let ends = kafka.end_offsets(input);
            eventually(|| kafka.end_offsets(input).iter().zip(&ends).all(|(now, before)| now > before));
            for service in services {
                service.catch_up(kafka, input);
                service.members[member].signal(libc::SIGCONT);
            }
        }
        Incident::Kill(member) | Incident::Stop(member) => {
            for service in services {
                service.await_balance();
                service.restart(member, if let Incident::Kill(_) = incident { libc::SIGKILL } else { libc::SIGTERM });
            }
        }
        Incident::KillBroker(broker) => {
            kafka.kill(broker);
            services.iter().for_each(|service| service.catch_up(kafka, input));
            kafka.heal();
        }
    }
}

#[test]
#[ignore = "needs Java and Maven"]
fn java_reads_each_output_exactly_once_and_in_order() {
    if let Ok(settings) = env::var(MEMBER_SETTINGS) {
        return be_a_member(&settings);
    }
    let length = Duration::from_secs(setting("PINLANE_CHAOS_SECONDS", 0));
    let mut random = fastrand::Rng::with_seed(setting("PINLANE_CHAOS_SEED", 1));
    let kafka = exclusive();
    let input = kafka.topic_with(PARTITIONS, 3, &[("min.insync.replicas", "2")]);
    let protocols = crate::groups::protocols(&kafka);
    let proxy = Proxy::through(&kafka.bootstrap(), Arc::new(LongLink::new(ROUND_TRIP_MS)));
    let mut services: Vec<_> =
        protocols.iter().map(|protocol| Service::start(&kafka, &proxy.bootstrap(), &input, protocol)).collect();
    let mut source = kafka.producer(&[]);
    source.flow(&input, RECORDS_A_SECOND, 20);
    services.iter().for_each(|service| service.catch_up(&kafka, &input));

    use Incident::*;
    let start = Instant::now();
    let at_random = std::iter::from_fn(|| {
        let member = random.usize(..2);
        let incidents = [MoveCoordinators, Freeze(member), Kill(member), Stop(member), MoveLeaders];
        let incident = if random.u8(..25) == 0 { KillBroker(random.i32(1..=3)) } else { incidents[random.usize(..5)] };
        (start.elapsed() < length).then_some(incident)
    });
    let mut tally = BTreeMap::<String, u32>::new();
    for incident in [MoveCoordinators, Freeze(1), Kill(0), MoveLeaders, Stop(1)].into_iter().chain(at_random) {
        println!("{:>5} s: {incident:?}", start.elapsed().as_secs());
        *tally.entry(format!("{incident:?}")).or_default() += 1;
        cause(incident, &kafka, &input, &mut services);
        services.iter().for_each(|service| service.catch_up(&kafka, &input));
    }

    source.flush();
    let ends = kafka.end_offsets(&input);
    for service in &mut services {
        service.await_balance();
        service.catch_up(&kafka, &input);
        service.end(1, libc::SIGTERM);
        service.end(0, libc::SIGTERM);
    }
    let topics: Vec<_> = services.iter().flat_map(|service| service.topics.clone()).collect();
    let found = read_with_java(&kafka, &topics);
    for service in &services {
        service.check(&found, &ends);
    }
    let aborts: Vec<_> = services.iter().map(|service| service.aborts).collect();
    let records: i64 = ends.iter().sum();
    println!("{records} inputs in {:?}, aborts by group {aborts:?}, incidents {tally:?}", start.elapsed());
}
