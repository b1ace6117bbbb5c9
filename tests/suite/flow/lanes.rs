//! The extra connections that a backlog on a long link gets: how they open and close, and what they must leave alone.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use pinlane::testing::{Api, Cluster, Fault};

use super::{MIB, backlog, most_lanes, reading};
use crate::admin::Served;
use crate::binary::consumer;
use crate::support::binary::Process;
use crate::support::ledger::Ledger;
use crate::support::link::LongLink;
use crate::support::proxy::Proxy;
use crate::support::run::Run;
use crate::support::shared::shared;
use crate::support::{Brokers, PATIENCE, unique, wait_until};

/// A broker with a few partitions and no backlog needs no more lanes than this.
const LANES_AT_REST: usize = 3;
const ROUND_TRIP_MS: u64 = 80;

/// Waits for all of a topic, checks that it came once and in order, and returns the most lanes that a broker had.
#[track_caller]
fn read_to_end(run: &mut Run, kafka: &dyn Brokers, topic: &str) -> usize {
    let ends = kafka.end_offsets(topic);
    let ledger = run.ledger.clone();
    let mut peak = 0;
    run.wait_until("every record is handled", |status| {
        peak = peak.max(most_lanes(status));
        ledger.has_reached(topic, &ends)
    });
    ledger.assert_each_once_in_order(topic, &ends);
    peak
}

#[test]
fn one_partitions_backlog_gets_many_lanes_which_close_within_ten_seconds_of_its_end() {
    let cluster = Cluster::start(1).unwrap();
    let topic = backlog(&cluster, 1, 48 * MIB);
    let proxy = Proxy::through(&cluster.bootstrap(), Arc::new(LongLink::new(ROUND_TRIP_MS)));
    let mut run = Run::start(reading(&proxy.bootstrap(), &topic), &Ledger::new());
    let peak = read_to_end(&mut run, &cluster, &topic);
    let ended = Instant::now();
    assert!(peak >= 8, "the backlog got only {peak} lanes");
    run.wait_until("the extra lanes are closed", |status| most_lanes(status) <= LANES_AT_REST);
    assert!(ended.elapsed() <= Duration::from_secs(10), "they closed after {:?}", ended.elapsed());

    cluster.fill(&topic, 10);
    run.expect_all(&cluster, &topic);
    run.stop().unwrap();
}

#[test]
fn one_failed_dial_does_not_keep_a_backlog_from_its_lanes() {
    let cluster = Cluster::start(1).unwrap();
    // Even one lane reads this in less than a minute, so a limit that lasts that long would show.
    let topic = backlog(&cluster, 16, 48 * MIB);
    let link = Arc::new(LongLink::new(ROUND_TRIP_MS).refusing_once());
    let proxy = Proxy::through(&cluster.bootstrap(), link.clone());
    let mut run = Run::start(reading(&proxy.bootstrap(), &topic), &Ledger::new());
    run.wait_until("a dial has failed", |_| !link.has_refusals_left());
    let peak = read_to_end(&mut run, &cluster, &topic);
    assert!(peak >= 8, "the backlog got only {peak} lanes");
    run.stop().unwrap();
}

#[test]
fn a_throttle_on_one_lane_pauses_them_all() {
    const MAX_LANES: u64 = 8;
    const THROTTLE: Duration = Duration::from_secs(3);
    let cluster = Cluster::start(1).unwrap();
    let topic = backlog(&cluster, 16, 96 * MIB);
    let proxy = Proxy::through(&cluster.bootstrap(), Arc::new(LongLink::new(ROUND_TRIP_MS)));
    let config = reading(&proxy.bootstrap(), &topic).set("run.lanes", MAX_LANES);
    let mut run = Run::start(config, &Ledger::new());
    run.wait_until("the broker has many lanes", |status| most_lanes(status) > LANES_AT_REST);

    let injected = Instant::now();
    cluster.inject(Fault::throttle(Api::Fetch, THROTTLE).times(1));
    run.wait_until("the throttle is known", |status| !status.brokers()[0].throttled().is_zero());
    // Each lane may have had one more Fetch on its way.
    let allowed = cluster.requests(Api::Fetch) + MAX_LANES;
    wait_until("fetching goes on", || cluster.requests(Api::Fetch) > allowed);
    assert!(injected.elapsed() >= THROTTLE, "fetching went on after {:?}", injected.elapsed());
    run.stop().unwrap();
}

#[test]
#[ignore = "needs Java and Maven"]
fn kafkas_quota_holds_for_all_lanes_together() {
    const QUOTA: u64 = 1_000_000;
    const RECORDS: i64 = 20_000;
    // Kafka measures a rate over eleven seconds, so a new client may take that much at once.
    const BURST: u64 = 11 * QUOTA;
    let kafka = shared();
    let client = unique("client");
    kafka.admin().set_fetch_quota(&client, QUOTA);
    let topic = kafka.topic_with(1, 1, &[]);
    kafka.producer(&[]).fill(&topic, 0..1, RECORDS, 1000);
    let proxy = Proxy::through(&kafka.bootstrap(), Arc::new(LongLink::new(40)));

    let started = Instant::now();
    let mut run = Run::start(reading(&proxy.bootstrap(), &topic).set("client.id", &client), &Ledger::new());
    let peak = read_to_end(&mut run, &kafka, &topic);
    let status = run.status();
    let allowed = BURST + (started.elapsed().as_secs() + 1) * QUOTA;
    assert!(peak > LANES_AT_REST, "the backlog got only {peak} lanes");
    assert!(status.counters().bytes() <= allowed, "{:?} in {:?}", status.counters(), started.elapsed());
    assert!(!status.brokers()[0].throttled().is_zero(), "the status shows no throttle");
    run.stop().unwrap();
}

/// Kafka empties a reply that does not fit what is left of the quota, so small replies could crowd out large ones.
#[test]
#[ignore = "needs Java and Maven"]
fn under_a_quota_a_backlog_is_not_starved_by_a_live_partition() {
    const QUOTA: u64 = 50_000;
    const FIRST_RECORDS: i64 = 400;
    let kafka = shared();
    let client = unique("client");
    kafka.admin().set_fetch_quota(&client, QUOTA);
    let behind = kafka.topic_with(1, 1, &[]);
    kafka.producer(&[("batch.size", "16384")]).fill(&behind, 0..1, 3000, 1000);
    let live = kafka.topic(1);
    let broker = kafka.leaders(&behind)[0].unwrap();
    kafka.admin().move_leader(&live, 0, broker);
    let mut producer = kafka.producer(&[]);
    producer.flow(&live, 20, 1000);

    let ledger = Ledger::new();
    let config = reading(&kafka.bootstrap(), &format!("{behind},{live}")).set("client.id", &client);
    let mut run = Run::start(config, &ledger);
    run.wait_until("the backlog is being read", |_| ledger.has_reached(&behind, &[FIRST_RECORDS]));
    let ahead = [kafka.admin().end_offsets(&live)[0] + 1];
    run.wait_until("the live partition flows too", |_| ledger.has_reached(&live, &ahead));
    run.stop().unwrap();
}

#[test]
fn with_forty_descriptors_lanes_leave_enough_for_probes_and_no_broker_is_blamed() {
    let cluster = Cluster::start(3).unwrap();
    // Both the backlog and the number of partitions call for more lanes than there are descriptors.
    let topic = backlog(&cluster, 1024, 32 * MIB);
    let records: i64 = cluster.end_offsets(&topic).iter().sum();
    let proxy = Proxy::through(&cluster.bootstrap(), Arc::new(LongLink::new(ROUND_TRIP_MS)));
    let bootstrap = format!("bootstrap.servers={}", proxy.bootstrap());
    let unlimited = consumer(&cluster, &topic, &[&bootstrap, "admin.listen=127.0.0.1:0", "sink.type=discard"]);
    let mut command = Command::new("sh");
    command.args(["-c", r#"ulimit -n 40 && exec "$@""#, "sh"]).stdin(Stdio::null());
    let process = Process::spawn(command.arg(unlimited.get_program()).args(unlimited.get_args()));
    let address = process.wait_for_log("http://").split_once("http://").unwrap().1.to_owned();
    let served = Served { process, address };

    wait_until("every record is handled", || {
        assert_three_probes_are_served_at_once(&served.address);
        served.status()["counters"]["records"] == records
    });
    wait_until("all is committed", || cluster.has_committed_all(&topic, &topic));
    assert_three_probes_are_served_at_once(&served.address);
    let log = served.process.log();
    for blame in ["refused", "reach", "Too many open files"] {
        assert!(!log.contains(blame), "the log says {blame:?}:\n{log}");
    }
}

/// The last to connect is the first to ask, so all three must have been accepted.
fn assert_three_probes_are_served_at_once(address: &str) {
    let probes = [(); 3].map(|()| TcpStream::connect(address).unwrap());
    for mut probe in probes.iter().rev() {
        probe.set_read_timeout(Some(*PATIENCE)).unwrap();
        probe.write_all(b"GET /livez HTTP/1.1\r\nHost: test\r\n\r\n").unwrap();
        let mut status_line = [0; 12];
        probe.read_exact(&mut status_line).unwrap();
        assert_eq!(&status_line, b"HTTP/1.1 200");
    }
}
