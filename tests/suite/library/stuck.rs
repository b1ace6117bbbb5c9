//! A handler that does not return, a stream that is not polled, and a log that blocks the runtime's own threads.

use std::sync::Mutex;
use std::time::Duration;
use std::{io, thread};

use pinlane::status::{ProblemKind, State};
use pinlane::{ErrorKind, Runtime};

use super::streams::poll_to_end;
use super::{assert_fails, filled};
use crate::support::binary::{rerun, rerun_input};
use crate::support::ledger::Ledger;
use crate::support::run::{Run, owning};
use crate::support::{Brokers, wait_until};

#[test]
fn a_stuck_handler_stops_the_runtime_and_is_abandoned() {
    let (cluster, topic) = filled(2, 10);
    let ledger = Ledger::new();
    ledger.block(|record| record.partition().index() == 0 && record.offset() == 5);
    let config = owning(&cluster, &topic).set("max.poll.interval.ms", 2000).set("run.drain.ms", 500);
    assert_fails(Run::start(config, &ledger).join(), ErrorKind::Stuck, "worker 0 is stuck");
    assert_eq!(ledger.blocked(), 1);
    ledger.release();
    let commits = cluster.commits(&topic, &topic);
    assert!(commits[0] <= Some(5) && commits[1] == Some(10), "{commits:?}");
}

#[test]
fn a_stream_that_is_not_polled_stops_the_runtime() {
    let (cluster, topic) = filled(1, 10);
    let config = owning(&cluster, &topic).set("max.poll.interval.ms", 300).set("run.drain.ms", 300);
    let runtime = Runtime::new(config).unwrap();
    let handle = runtime.handle();
    let mut stream = runtime.streams(1).unwrap().remove(0);
    stream.poll(Duration::from_millis(1)).unwrap();
    wait_until("the runtime has stopped", || handle.status().state() == State::Stopped);
    assert_fails(poll_to_end(&mut stream), ErrorKind::Stuck, "stream 0 has not been polled");
    assert_fails(stream.commit().wait(), ErrorKind::Stuck, "stream 0 has not been polled");
}

#[test]
fn a_subscriber_that_blocks_the_conductor_or_a_fetcher_fails_liveness_until_it_returns() {
    static GATE: Mutex<()> = Mutex::new(());
    let Some(blocked) = rerun_input() else {
        rerun("pl-conductor");
        rerun("pl-fetch-1");
        return;
    };
    let name = if blocked == "pl-conductor" { "the conductor" } else { "the fetcher of broker 1" };
    let writer = move || {
        if thread::current().name() == Some(&blocked) {
            drop(GATE.lock());
        }
        io::sink()
    };
    let subscriber = tracing_subscriber::fmt().with_max_level(tracing::Level::DEBUG).with_writer(writer).finish();
    tracing::subscriber::set_global_default(subscriber).unwrap();

    let (cluster, topic) = filled(1, 10);
    let closed = GATE.lock();
    let mut run = Run::start(owning(&cluster, &topic).set("max.poll.interval.ms", 2000), &Ledger::new());
    run.wait_until("it is not live, and says why", |status| {
        let mut problems = status.problem_kinds().iter().zip(status.problems());
        !status.is_live() && problems.any(|(kind, text)| *kind == ProblemKind::ThreadBlocked && text.starts_with(name))
    });
    drop(closed);
    run.expect_all(&cluster, &topic);
    run.wait_until("all is well again", |status| status.is_live() && status.problems().is_empty());
}

#[tokio::test]
async fn waiting_in_poll_or_ready_is_no_gap_between_polls() {
    let (cluster, topic) = filled(1, 0);
    let config = owning(&cluster, &topic).set("run.partitions", "").set("max.poll.interval.ms", 1000);
    let mut stream = Runtime::new(config).unwrap().streams(1).unwrap().remove(0);
    let twice_the_limit = Duration::from_secs(2);
    assert!(matches!(stream.poll(twice_the_limit).unwrap().0, pinlane::Event::Idle));
    tokio::time::timeout(twice_the_limit, stream.ready()).await.unwrap_err();
    stream.close().unwrap();
}
