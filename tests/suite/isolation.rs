//! One slow part holds up no other, and memory stays within its limit.

use pinlane::Revoke;
use pinlane::status::Waiting;
use pinlane::testing::{Api, Cluster, Fault};

use crate::support::Brokers;
use crate::support::ledger::Ledger;
use crate::support::run::{Run, config, owning, partition};
use crate::support::shared::shared;

/// This is longer than any test waits, so a partition that is left behind a parked Fetch fails its test.
const ENDLESS_POLL: u32 = 600_000;

fn a_blocked_handler_does_not_hold_up_another_partition_of_its_broker(kafka: &dyn Brokers) {
    let topic = kafka.topic(2);
    kafka.move_leader(&topic, 1, 1);
    // These records are more than the blocked worker's budget holds.
    kafka.fill(&topic, 60_000);
    let ledger = Ledger::new();
    ledger.block(|record| record.partition().index() == 0);
    let config = owning(kafka, &topic).set("run.memory", "1MiB").set("max.partition.fetch.bytes", "16KiB");
    let mut run = Run::start(config, &ledger);

    run.wait_until("the other partition is committed", |_| kafka.commits(&topic, &topic) == [Some(0), Some(60_000)]);
    run.wait_until("the blocked one says why it waits", |status| {
        assert!(status.memory_used() <= status.memory_limit());
        partition(status, &topic, 0).unwrap().waiting() == Some(Waiting::Backpressure)
    });
    ledger.release();
    run.expect_all(kafka, &topic);
}

fn a_backlog_is_not_left_behind_the_long_poll_of_an_idle_partition(kafka: &dyn Brokers) {
    let topic = kafka.topic(2);
    kafka.move_leader(&topic, 1, 1);
    kafka.fill_partitions(&topic, 0..1, 60_000);
    let ledger = Ledger::new();
    ledger.block(|_| true);
    let config = owning(kafka, &topic).set("run.memory", "1MiB").set("fetch.max.wait.ms", ENDLESS_POLL);
    let mut run = Run::start(config.set("max.partition.fetch.bytes", "16KiB"), &ledger);

    run.wait_until("the backlog is held back", |status| {
        partition(status, &topic, 0).is_some_and(|it| it.waiting() == Some(Waiting::Backpressure))
    });
    ledger.release();
    run.expect_all(kafka, &topic);
}

fn a_moved_partition_and_its_commits_are_not_left_behind_a_long_poll(kafka: &dyn Brokers) {
    let topic = kafka.topic(2);
    kafka.fill(&topic, 1);
    let mut run = Run::start(owning(kafka, &topic).set("fetch.max.wait.ms", ENDLESS_POLL), &Ledger::new());
    run.expect_all(kafka, &topic);

    kafka.move_leader(&topic, 0, 2);
    kafka.fill_partitions(&topic, 0..1, 1);
    run.wait_until("the new record is committed", |_| kafka.has_committed_all(&topic, &topic));
    run.stop().unwrap();
}

/// A member learns of the other only through a heartbeat.
fn a_rebalance_is_not_left_behind_a_long_poll(kafka: &dyn Brokers) {
    let topic = kafka.topic(6);
    let ledger = Ledger::new();
    kafka.fill(&topic, 1);
    let member = || {
        let config = config(&kafka.bootstrap()).set("run.topics", &topic).set("group.id", &topic);
        Run::start(config.set("fetch.max.wait.ms", ENDLESS_POLL), &ledger)
    };
    let mut first = member();
    first.expect_all(kafka, &topic);

    let mut second = member();
    second.wait_until("it has its half", |status| status.partitions().len() == 3);
    kafka.fill(&topic, 1);
    second.expect_all(kafka, &topic);
    assert!(ledger.revocations().iter().all(|(.., how)| *how == Revoke::Clean));
}

on_both!(
    a_rebalance_is_not_left_behind_a_long_poll,
    a_blocked_handler_does_not_hold_up_another_partition_of_its_broker,
    a_backlog_is_not_left_behind_the_long_poll_of_an_idle_partition,
    a_moved_partition_and_its_commits_are_not_left_behind_a_long_poll,
);

/// One lane of 20 partitions has no session, and one of 70 has.
#[test]
#[ignore = "needs Java and Maven"]
fn small_replies_reach_every_partition_before_any_backlog_ends() {
    let kafka = shared();
    let topic = kafka.topic_with(210, 1, &[]);
    kafka.producer(&[("batch.size", "1500")]).fill(&topic, 0..210, 30, 1000);
    for count in [60, 210] {
        let ledger = Ledger::new();
        ledger.block(|record| record.offset() == 29);
        let config = owning(&kafka, &topic).set("run.partitions", format!("{topic}:0-{}", count - 1));
        let config =
            config.set("run.commit", false).set("run.lanes", 1).set("fetch.max.bytes", 2500).set("run.workers", 1);
        let mut run = Run::start(config, &ledger);
        run.wait_until("a backlog ends", |_| ledger.blocked() == 1);

        let starved =
            |first: i32| (first..count).step_by(3).filter(|&index| ledger.offsets(&topic, index).is_empty()).count();
        let leading = (0..count).max_by_key(|&index| ledger.offsets(&topic, index).len()).unwrap();
        assert_eq!(starved(leading % 3), 0, "of the partitions that share a broker with partition {leading}");
    }
}

#[test]
fn a_partition_that_is_held_back_is_not_fetched_in_a_loop() {
    let cluster = Cluster::start(2).unwrap();
    let topic = cluster.topic(2);
    cluster.fill_partitions(&topic, 0..1, 100_000);
    let ledger = Ledger::new();
    ledger.block(|_| true);
    let mut run = Run::start(owning(&cluster, &topic).set("run.memory", "1MiB").set("fetch.max.wait.ms", 20), &ledger);
    run.wait_until("it is held back", |status| {
        partition(status, &topic, 0).is_some_and(|it| it.waiting() == Some(Waiting::Backpressure))
    });

    // The idle partition's polls are the clock.
    let polls = run.status().brokers().iter().map(|it| it.fetches()).sum::<u64>();
    let fetches = run.status().brokers()[0].fetches();
    run.wait_until("time has passed", |status| status.brokers().get(1).is_some_and(|idle| idle.fetches() > polls + 30));
    assert!(run.status().brokers()[0].fetches() <= fetches + 5);
}

#[test]
fn a_broker_that_does_not_answer_holds_up_no_other_brokers_partitions() {
    let cluster = Cluster::start(3).unwrap();
    let topic = cluster.topic(3);
    cluster.fill(&topic, 1000);
    let silence = cluster.inject(Fault::stall(Api::Fetch).on(2));
    let config = owning(&cluster, &topic).set("run.workers", 1).set("request.timeout.ms", ENDLESS_POLL);
    let mut run = Run::start(config, &Ledger::new());

    run.wait_until("the others are committed", |_| {
        cluster.commits(&topic, &topic) == [Some(1000), Some(0), Some(1000)]
    });
    silence.lift();
    run.expect_all(&cluster, &topic);
}

#[cfg(target_os = "linux")]
mod memory {
    use std::fs;
    use std::sync::Arc;
    use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

    use crate::support::binary::{rerun, rerun_input};
    use crate::support::run::{Run, config};
    use crate::support::shared::exclusive;
    use crate::support::wait_until;

    const LIMIT: u64 = 32 << 20;
    const PARTITIONS: i32 = 90;
    const RECORD_BYTES: usize = 4096;
    /// Each partition of each topic has this many, so that the uncompressed topic alone holds ten times the limit.
    const RECORDS: u64 = 1 + 10 * LIMIT / RECORD_BYTES as u64 / PARTITIONS as u64;

    /// Memory is counted by process, so this test writes the backlog and then runs itself again to read it.
    #[test]
    #[ignore = "needs Java and Maven"]
    fn stays_within_the_limit_while_one_worker_is_blocked_and_the_others_drain_a_large_backlog() {
        if let Some(backlog) = rerun_input() {
            let (bootstrap, topics) = backlog.split_once(' ').unwrap();
            return drain(bootstrap, topics);
        }
        let kafka = exclusive();
        let topics = ["none", "zstd"].map(|codec| {
            let topic = kafka.topic_with(PARTITIONS, 1, &[]);
            let mut producer = kafka.producer(&[("compression.type", codec), ("batch.size", "131072")]);
            producer.fill(&topic, 0..PARTITIONS, RECORDS as i64, RECORD_BYTES);
            topic
        });
        println!("{}", rerun(&format!("{} {}", kafka.bootstrap(), topics.join(","))));
    }

    fn drain(bootstrap: &str, topics: &str) {
        let is_released = Arc::new(AtomicBool::new(false));
        let handled = Arc::new(AtomicU64::new(0));
        let shared = (Arc::clone(&is_released), Arc::clone(&handled));
        let config = config(bootstrap).set("run.partitions", topics).set("run.workers", 3).set("run.memory", LIMIT);
        let mut run = Run::with(config, move |worker| {
            let ((is_released, handled), is_blocked) = (shared.clone(), worker.index() == 0);
            Ok(pinlane::handler_fn(move |_| {
                if is_blocked {
                    wait_until("the worker is released", || is_released.load(Ordering::Relaxed));
                }
                handled.fetch_add(1, Ordering::Relaxed);
                Ok(())
            }))
        });

        let total = 2 * PARTITIONS as u64 * RECORDS;
        for (what, count) in [("the free workers have finished", total / 3 * 2), ("all have finished", total)] {
            run.wait_until(what, |status| {
                assert!(status.memory_used() <= LIMIT, "{} bytes are held", status.memory_used());
                handled.load(Ordering::Relaxed) == count
            });
            is_released.store(true, Ordering::Relaxed);
        }
        run.stop().unwrap();

        let status = fs::read_to_string("/proc/self/status").unwrap();
        let bytes = |field: &str| {
            let kib = status.lines().find_map(|line| line.strip_prefix(field)?.trim().strip_suffix(" kB")).unwrap();
            kib.parse::<u64>().unwrap() << 10
        };
        // The code of this unoptimised program takes over 30 MiB. It is left out, and so is half of the allowance.
        let peak = bytes("VmHWM:") - bytes("RssFile:");
        assert!(peak <= LIMIT + (16 << 20), "the peak of resident data was {peak} bytes");
    }
}
