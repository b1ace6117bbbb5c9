//! Which threads run, where, and when they rest.
#![cfg(target_os = "linux")]

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use core_affinity::CoreId;
use pinlane::testing::Cluster;
use pinlane::{Config, ErrorKind, Runtime, handler_fn};

use crate::support::ledger::Ledger;
use crate::support::run::Run;
use crate::support::{Brokers, binary, wait_until};

/// The cores that the calling thread may use.
fn mask() -> Vec<usize> {
    core_affinity::get_core_ids().unwrap().iter().map(|core| core.id).collect()
}

fn reading(cluster: &Cluster) -> Config {
    let topic = cluster.topic(1);
    cluster.fill(&topic, 1);
    Config::new().set("bootstrap.servers", cluster.bootstrap()).set("run.topics", topic)
}

#[test]
fn a_handler_runs_on_its_core_and_the_threads_of_its_factory_on_any() {
    let cluster = Cluster::start(1).unwrap();
    let core = *mask().last().unwrap();
    let config = reading(&cluster).set("run.workers", 1).set("run.pin", core).set("run.until", "end");
    let (report, masks) = mpsc::channel();
    let run = Run::with(config, move |_| {
        let report = report.clone();
        report.send(thread::spawn(mask).join().unwrap())?;
        Ok(handler_fn(move |_| Ok(report.send(mask())?)))
    });
    run.join().unwrap();
    assert_eq!(masks.try_iter().collect::<Vec<_>>(), [mask(), vec![core]]);
}

#[test]
fn under_a_narrow_mask_workers_are_counted_and_pinned_within_it() {
    let cluster = Cluster::start(1).unwrap();
    let cores = mask();
    let narrowed = thread::spawn(move || {
        for &core in [cores.first(), cores.last()].into_iter().flatten() {
            assert!(core_affinity::set_for_current(CoreId { id: core }));
            let mut run = Run::start(reading(&cluster), &Ledger::new());
            run.wait_until("a record is handled", |status| status.counters().records() == 1);
            assert_eq!(run.status().workers().iter().map(|worker| worker.core()).collect::<Vec<_>>(), [Some(core)]);

            let outside = reading(&cluster).set("run.pin", core + 1).set("run.until", "end");
            let refused = Runtime::new(outside).and_then(|runtime| runtime.run(|_| Ok(handler_fn(|_| Ok(())))));
            assert_eq!(refused.unwrap_err().kind(), ErrorKind::Config);
        }
    });
    narrowed.join().unwrap();
}

/// A thread that spins, or that wakes now and then to look for space, never leaves its CPU clock still.
fn a_fetcher_rests_while_its_queue_is_full_and_wakes_when_there_is_space(kafka: &dyn Brokers) {
    const RECORDS: usize = 30_000;
    let topic = kafka.topic(1);
    kafka.fill(&topic, RECORDS as i64);
    let process = binary::run(&[
        ("bootstrap.servers", &kafka.bootstrap()),
        ("run.topics", &topic),
        ("max.partition.fetch.bytes", "4KiB"),
    ]);
    process.lines(1);
    wait_until("the fetcher does not run for half a second", || {
        let before = process.threads("pl-fetch");
        thread::sleep(Duration::from_millis(500));
        before.iter().any(|(_, time)| *time > 0) && process.threads("pl-fetch") == before
    });
    process.lines(RECORDS - 1);
}
on_both!(a_fetcher_rests_while_its_queue_is_full_and_wakes_when_there_is_space);

fn a_fetcher_starts_when_its_broker_joins_and_ends_when_it_serves_nothing(kafka: &dyn Brokers) {
    let topic = kafka.topic(1);
    kafka.stop_broker(3);
    let process = binary::run(&[("bootstrap.servers", &kafka.bootstrap()), ("run.topics", &topic)]);
    let expect_from = |offset: i64, fetcher: &str| {
        kafka.fill(&topic, 1);
        assert!(process.lines(1)[0].contains(&format!("\"offset\":{offset},")));
        wait_until(&format!("only {fetcher} is left"), || {
            process.threads("pl-fetch").iter().map(|(name, _)| name).eq([fetcher])
        });
    };
    expect_from(0, "pl-fetch-1");

    kafka.start_broker(3);
    kafka.move_leader(&topic, 0, 3);
    expect_from(1, "pl-fetch-3");
}
on_both!(exclusive: a_fetcher_starts_when_its_broker_joins_and_ends_when_it_serves_nothing);
