//! However a handler holds records up, the bytes fetched stay within 1.1 times those delivered, plus `run.memory`.

use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::{Duration, Instant};

use pinlane::testing::Cluster;
use pinlane::{Ack, Config, Context, Failure, Handler, Record};

use super::{MIB, backlog, reading};
use crate::support::run::Run;

/// A handler that holds records up in one way.
#[derive(Clone)]
enum Delaying {
    /// Each record is deferred, and its `Ack` is sent off with the time at which to finish it.
    Defers(Sender<(Instant, Ack)>),
    /// The first attempt at every eighth record fails.
    Retries,
    Sleeps,
}

const DELAY: Duration = Duration::from_millis(20);

impl Handler for Delaying {
    fn record(&mut self, record: Record<'_>, cx: &mut Context<'_>) -> Result<(), Failure> {
        match self {
            Self::Defers(acks) => acks.send((Instant::now() + DELAY, cx.defer())).unwrap(),
            Self::Retries if record.offset() % 8 == 0 && cx.attempt() == 1 => {
                return Err(Failure::retry("busy", DELAY));
            }
            Self::Retries => {}
            Self::Sleeps => thread::sleep(Duration::from_micros(200)),
        }
        Ok(())
    }

    fn flush(&mut self, _: &mut Context<'_>) -> Result<(), Failure> {
        Ok(())
    }
}

/// Reads a backlog of 64 MiB to its end, and checks how much was fetched for it.
#[track_caller]
fn assert_little_is_refetched(brokers: usize, partitions: i32, configure: fn(Config) -> Config, handler: Delaying) {
    const BACKLOG_BYTES: usize = 64 * MIB;
    let cluster = Cluster::start(brokers).unwrap();
    let topic = backlog(&cluster, partitions, BACKLOG_BYTES);
    let mut run = Run::with(configure(reading(&cluster.bootstrap(), &topic)), move |_| Ok(handler.clone()));
    let allowed = BACKLOG_BYTES as u64 * 11 / 10 + run.status().memory_limit();
    let end = cluster.end_offsets(&topic)[0];
    run.wait_until("every record is handled, or too much was fetched", |status| {
        assert!(status.memory_used() <= status.memory_limit(), "{} bytes are held", status.memory_used());
        let finished = status.partitions().iter().filter(|partition| partition.position() == Some(end));
        finished.count() == partitions as usize || status.counters().bytes() > allowed
    });
    let counters = run.status().counters();
    assert!(counters.bytes() <= allowed, "{counters:?}, where {allowed} bytes are allowed");
    run.stop().unwrap();
}

#[test]
fn a_handler_that_defers_costs_no_refetching() {
    let (acks, to_finish) = mpsc::channel::<(Instant, Ack)>();
    thread::spawn(move || {
        for (due, ack) in to_finish {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            ack.done();
        }
    });
    let configure =
        |config: Config| config.set("run.workers", 4).set("run.memory", "32MiB").set("run.deferred.max", 16);
    assert_little_is_refetched(3, 16, configure, Delaying::Defers(acks));
}

#[test]
fn a_handler_that_retries_costs_no_refetching() {
    let configure = |config: Config| config.set("run.workers", 4).set("run.memory", "32MiB");
    assert_little_is_refetched(3, 16, configure, Delaying::Retries);
}

#[test]
fn many_brokers_and_a_slow_handler_cost_no_refetching() {
    let configure = |config: Config| config.set("run.workers", 1).set("run.memory", "4MiB");
    assert_little_is_refetched(16, 32, configure, Delaying::Sleeps);
}
