//! `run` returns, whatever is wrong, and says what was not committed.

use pinlane::testing::{Api, Cluster, Fault};
use pinlane::{ErrorKind, handler_fn};

use crate::support::Brokers;
use crate::support::ledger::Ledger;
use crate::support::run::{Run, owning};
use crate::support::shared::exclusive;

/// This is longer than any test waits.
const ENDLESS: u32 = 600_000;

fn expect_a_stop_to_name_what_was_not_committed(kafka: &dyn Brokers, cut_off: impl Fn(i32)) {
    let topic = kafka.topic(1);
    kafka.fill(&topic, 77);
    let config = owning(kafka, &topic).set("run.flush.ms", ENDLESS).set("request.timeout.ms", ENDLESS);
    let mut run = Run::start(config.set("run.drain.ms", 500), &Ledger::new());
    run.expect_all(kafka, &topic);
    (1..=3).for_each(cut_off);

    let error = run.stop().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Uncommitted, "{error}");
    assert!(error.to_string().contains(&format!("{topic}-0 offsets 0 to 76")), "{error}");
}

#[test]
fn a_stop_with_every_broker_down_names_what_was_not_committed() {
    let cluster = Cluster::start(3).unwrap();
    expect_a_stop_to_name_what_was_not_committed(&cluster, |broker| cluster.stop_broker(broker));
}

#[test]
#[ignore = "needs Java and Maven"]
fn a_stop_with_every_broker_frozen_names_what_was_not_committed() {
    let kafka = exclusive();
    expect_a_stop_to_name_what_was_not_committed(&kafka, |broker| kafka.freeze(broker));
}

#[test]
fn a_stop_does_not_wait_for_a_request_that_is_never_answered() {
    for api in [Api::ApiVersions, Api::Metadata, Api::FindCoordinator, Api::OffsetFetch, Api::ListOffsets, Api::Fetch] {
        let cluster = Cluster::start(1).unwrap();
        let topic = cluster.topic(1);
        let silence = cluster.inject(Fault::hold(api));
        let endless = ["request.timeout.ms", "socket.connection.setup.timeout.ms", "run.drain.ms"];
        let config = endless.iter().fold(owning(&cluster, &topic), |config, key| config.set(key, ENDLESS));
        let mut run = Run::start(config, &Ledger::new());
        run.wait_until("the request is held", |_| silence.hits() > 0);
        run.stop().unwrap_or_else(|error| panic!("{api:?}: {error}"));
    }
}

fn a_stop_ends_after_the_topic_is_deleted(kafka: &dyn Brokers) {
    let topic = kafka.topic(1);
    kafka.fill(&topic, 10);
    let config = owning(kafka, &topic).set("run.flush.ms", ENDLESS).set("run.drain.ms", 500);
    let mut run = Run::start(config, &Ledger::new());
    run.expect_all(kafka, &topic);
    kafka.delete_topic(&topic);
    // The runtime may or may not learn of the deletion before its last commit.
    assert!(run.stop().err().is_none_or(|error| error.kind() == ErrorKind::Uncommitted));
}

fn a_handler_can_stop_the_runtime_with_its_queue_full(kafka: &dyn Brokers) {
    let topic = kafka.topic(1);
    kafka.fill(&topic, 100_000);
    let run = Run::with(owning(kafka, &topic).set("run.memory", "1MiB"), |worker| {
        let handle = worker.handle().clone();
        Ok(handler_fn(move |record| {
            if record.offset() >= 10 {
                handle.stop();
            }
            Ok(())
        }))
    });
    run.join().unwrap();
    assert!(kafka.commits(&topic, &topic)[0] > Some(10));
}

fn a_panic_stops_the_runtime_and_its_record_is_not_committed(kafka: &dyn Brokers) {
    let topic = kafka.topic(1);
    kafka.fill(&topic, 100);
    let run = Run::with(owning(kafka, &topic), |_| {
        Ok(handler_fn(|record| if record.offset() == 50 { panic!("out of cheese") } else { Ok(()) }))
    });
    let error = run.join().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Panic);
    assert!(error.to_string().contains("out of cheese"), "{error}");
    assert!(kafka.commits(&topic, &topic)[0] <= Some(50));
}

fn a_handler_that_never_returns_stops_the_runtime_and_its_record_is_not_committed(kafka: &dyn Brokers) {
    let topic = kafka.topic(1);
    kafka.fill(&topic, 100);
    let ledger = Ledger::new();
    ledger.block(|record| record.offset() == 50);
    let config = owning(kafka, &topic).set("max.poll.interval.ms", 1000).set("run.drain.ms", 200);

    assert_eq!(Run::start(config, &ledger).join().unwrap_err().kind(), ErrorKind::Stuck);
    assert!(kafka.commits(&topic, &topic)[0] <= Some(50));
    ledger.release();
}

on_both!(
    a_stop_ends_after_the_topic_is_deleted,
    a_handler_can_stop_the_runtime_with_its_queue_full,
    a_panic_stops_the_runtime_and_its_record_is_not_committed,
    a_handler_that_never_returns_stops_the_runtime_and_its_record_is_not_committed,
);

on_kfake!(
    a_stop_ends_after_the_topic_is_deleted,
    a_handler_can_stop_the_runtime_with_its_queue_full,
    a_panic_stops_the_runtime_and_its_record_is_not_committed,
    a_handler_that_never_returns_stops_the_runtime_and_its_record_is_not_committed,
);
