//! A handler that does not return, and a stream that is not polled.

use std::time::Duration;

use pinlane::status::State;
use pinlane::{ErrorKind, Runtime};

use super::streams::poll_to_end;
use super::{assert_fails, filled};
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
