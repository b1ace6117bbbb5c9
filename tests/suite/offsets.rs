//! Where reading starts, and what is committed.

use pinlane::testing::{Api, Cluster, Fault};
use pinlane::{Config, ErrorKind, Revoke, handler_fn};

use crate::support::ledger::Ledger;
use crate::support::run::{Run, owning, partition};
use crate::support::shared::shared;
use crate::support::{Brokers, labels};

/// Runs to the end of the log, and returns partition 0's values.
fn drain(config: Config, topic: &str) -> Vec<String> {
    let ledger = Ledger::new();
    Run::start(config.set("run.until", "end"), &ledger).join().unwrap();
    ledger.values(topic, 0)
}

fn a_failed_record_is_where_the_commit_stops_and_the_next_run_starts(kafka: &dyn Brokers) {
    let topic = kafka.topic(1);
    kafka.fill(&topic, 100);
    let fail = |_: &_| Ok(handler_fn(|record| if record.offset() == 50 { Err("poison".into()) } else { Ok(()) }));
    let error = Run::with(owning(kafka, &topic), fail).join().unwrap_err();
    assert_eq!((error.kind(), error.partition(), error.offset()), (ErrorKind::Handler, Some((&*topic, 0)), Some(50)));
    assert_eq!(kafka.commits(&topic, &topic), [Some(50)]);

    // The committed offset is in the middle of a batch.
    assert_eq!(drain(owning(kafka, &topic), &topic), labels(0, 50..100));
}

fn a_reset_by_duration_starts_at_the_first_record_that_is_young_enough(kafka: &dyn Brokers) {
    let topic = kafka.topic(1);
    kafka.fill(&topic, 10);
    let reading = |age| {
        let config = owning(kafka, &topic).set("run.commit", false);
        drain(config.set("auto.offset.reset", format!("by_duration:{age}")), &topic)
    };
    assert_eq!(reading("P36500D"), labels(0, 0..10));
    assert_eq!(reading("PT0S"), labels(0, 0..0));

    kafka.delete_records(&topic, 0, 4);
    let behind_the_log = owning(kafka, &topic).set("run.partitions", format!("{topic}:0@1"));
    assert_eq!(drain(behind_the_log.set("auto.offset.reset", "by_duration:P36500D"), &topic), labels(0, 4..10));
}

fn a_stop_commits_what_was_handled_and_not_what_was_queued(kafka: &dyn Brokers) {
    let topic = kafka.topic(1);
    kafka.fill(&topic, 5000);
    let ledger = Ledger::new();
    ledger.block(|record| record.offset() == 50);
    let mut run = Run::start(owning(kafka, &topic), &ledger);
    run.wait_until("the handler is blocked", |_| ledger.blocked() == 1);
    assert!(kafka.commits(&topic, &topic)[0] <= Some(50));

    run.handle.stop();
    run.wait_until("it drains", |status| status.state() == pinlane::status::State::Draining);
    ledger.release();
    run.join().unwrap();
    assert_eq!(kafka.commits(&topic, &topic), [Some(ledger.count() as i64)]);
    assert_eq!(drain(owning(kafka, &topic), &topic), labels(0, ledger.count() as i64..5000));
}

fn starting_at_the_latest_offset_is_committed_before_any_record_comes(kafka: &dyn Brokers) {
    let topic = kafka.topic(1);
    kafka.fill(&topic, 5);
    let config = || owning(kafka, &topic).set("auto.offset.reset", "latest").set("run.flush.ms", 600_000);
    let mut run = Run::start(config(), &Ledger::new());
    run.wait_until("the start is committed", |_| kafka.commits(&topic, &topic) == [Some(5)]);
    run.stop().unwrap();

    kafka.fill(&topic, 10);
    assert_eq!(drain(config(), &topic), labels(0, 5..15));
}

fn records_lost_to_retention_stop_the_runtime_unless_a_policy_is_set(kafka: &dyn Brokers) {
    let topic = kafka.topic(1);
    kafka.fill(&topic, 1000);
    kafka.delete_records(&topic, 0, 200);
    let config = || owning(kafka, &topic).set("run.commit", false).set("run.partitions", format!("{topic}:0@100"));

    let error = Run::start(config(), &Ledger::new()).join().unwrap_err();
    assert_eq!((error.kind(), error.partition()), (ErrorKind::Offset, Some((&*topic, 0))));
    assert!(error.to_string().contains("100") && error.to_string().contains("200"), "{error}");

    for (policy, first) in [("earliest", 200), ("latest", 1000)] {
        let ledger = Ledger::new();
        let mut run = Run::start(config().set("auto.offset.reset", policy), &ledger);
        run.wait_until("the gap is passed", |status| {
            status.counters().gaps() == 1 && partition(status, &topic, 0).unwrap().position() == Some(1000)
        });
        assert_eq!(ledger.values(&topic, 0), labels(0, first..1000));
    }
}

fn records_deleted_ahead_of_a_slow_handler_are_reported_after_those_that_were_fetched(kafka: &dyn Brokers) {
    let topic = kafka.topic(1);
    // A producer could put all of one call's records into one batch, which would be fetched whole.
    for _ in 0..20 {
        kafka.fill(&topic, 1000);
    }
    let config = || owning(kafka, &topic).set("max.partition.fetch.bytes", "16KiB");
    let [strict, mut lenient] =
        [config(), config().set("run.commit", false).set("auto.offset.reset", "earliest")].map(|config| {
            let ledger = Ledger::new();
            ledger.block(|_| true);
            let mut run = Run::start(config, &ledger);
            run.wait_until("the handler is blocked", |_| ledger.blocked() == 1);
            run
        });
    kafka.delete_records(&topic, 0, 19_000);

    let ledger = strict.ledger.clone();
    ledger.release();
    let error = strict.join().unwrap_err();
    let fetched = ledger.count() as i64;
    assert_eq!((error.kind(), error.offset()), (ErrorKind::Offset, Some(fetched)), "{error}");
    assert!(error.to_string().contains("19000"), "{error}");
    assert_eq!(kafka.commits(&topic, &topic), [Some(fetched)]);

    let ledger = lenient.ledger.clone();
    ledger.release();
    lenient.wait_until("the gap is passed", |it| it.counters().gaps() == 1 && ledger.has_reached(&topic, &[20_000]));
    let fetched = ledger.count() as i64 - 1000;
    assert_eq!(ledger.values(&topic, 0), [labels(0, 0..fetched), labels(0, 19_000..20_000)].concat());
}

fn a_recreated_topic_is_read_from_its_first_record(kafka: &dyn Brokers) {
    let topic = kafka.topic(1);
    let other = kafka.topic(1);
    kafka.fill(&topic, 100);
    let ledger = Ledger::new();
    let config =
        owning(kafka, &topic).set("run.partitions", format!("{topic},{other}")).set("auto.offset.reset", "latest");
    let mut run = Run::start(config, &ledger);
    run.wait_until("it has started", |status| status.is_ready());
    kafka.fill(&topic, 100);
    run.wait_until("all is committed", |_| kafka.has_committed_all(&topic, &topic));

    kafka.delete_topic(&topic);
    kafka.create_topic(&topic, 1);
    kafka.fill(&topic, 300);
    kafka.fill(&other, 10);
    run.wait_until("the new topic is committed", |_| kafka.commits(&topic, &topic) == [Some(300)]);
    assert_eq!(ledger.values(&topic, 0), [labels(0, 100..200), labels(0, 0..300)].concat());
    assert_eq!(ledger.revocations(), [(topic.clone(), 0, Revoke::Lost)]);
    run.expect_all(kafka, &other);
}

fn an_added_partition_starts_at_its_first_record(kafka: &dyn Brokers) {
    let topic = kafka.topic(2);
    let config = owning(kafka, &topic).set("auto.offset.reset", "latest").set("metadata.max.age.ms", 500);
    let mut run = Run::start(config, &Ledger::new());
    run.wait_until("it has started", |status| status.is_ready());
    kafka.add_partitions(&topic, 4);
    kafka.fill(&topic, 10);
    run.expect_all(kafka, &topic);
}

on_both!(
    a_failed_record_is_where_the_commit_stops_and_the_next_run_starts,
    a_stop_commits_what_was_handled_and_not_what_was_queued,
    starting_at_the_latest_offset_is_committed_before_any_record_comes,
    records_lost_to_retention_stop_the_runtime_unless_a_policy_is_set,
    records_deleted_ahead_of_a_slow_handler_are_reported_after_those_that_were_fetched,
    a_recreated_topic_is_read_from_its_first_record,
    an_added_partition_starts_at_its_first_record,
    a_reset_by_duration_starts_at_the_first_record_that_is_young_enough,
);

on_kfake!(
    a_failed_record_is_where_the_commit_stops_and_the_next_run_starts,
    a_stop_commits_what_was_handled_and_not_what_was_queued,
    starting_at_the_latest_offset_is_committed_before_any_record_comes,
    records_lost_to_retention_stop_the_runtime_unless_a_policy_is_set,
    records_deleted_ahead_of_a_slow_handler_are_reported_after_those_that_were_fetched,
    a_recreated_topic_is_read_from_its_first_record,
    an_added_partition_starts_at_its_first_record,
    a_reset_by_duration_starts_at_the_first_record_that_is_young_enough,
);

#[test]
#[ignore = "needs Java and Maven"]
fn a_commit_beyond_the_end_of_the_log_stops_the_runtime() {
    let kafka = shared();
    let topic = kafka.topic(1);
    kafka.fill(&topic, 10);
    kafka.admin().commit(&topic, &topic, 0, 5000);
    let error = Run::start(owning(&kafka, &topic), &Ledger::new()).join().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Offset, "{error}");
    assert_eq!(kafka.commits(&topic, &topic), [Some(5000)]);
}

#[test]
fn work_on_a_deleted_topic_is_not_committed_to_its_namesake() {
    let cluster = Cluster::start(1).unwrap();
    let topic = cluster.topic(1);
    cluster.fill(&topic, 1000);
    let ledger = Ledger::new();
    ledger.block(|record| record.offset() == 900);
    let mut run = Run::start(owning(&cluster, &topic), &ledger);
    run.wait_until("the handler is blocked", |_| ledger.blocked() == 1);

    let asked = cluster.requests(Api::Metadata);
    let held = cluster.inject(Fault::hold(Api::Fetch));
    cluster.delete_topic(&topic);
    cluster.create_topic(&topic, 1);
    cluster.fill(&topic, 2000);
    held.lift();
    run.wait_until("it has asked what became of the topic", |_| cluster.requests(Api::Metadata) > asked);
    ledger.block(|record| record.offset() == 0);
    run.wait_until("the new topic's first record comes", |_| ledger.blocked() == 1 && !ledger.revocations().is_empty());
    assert!(cluster.committed(&topic, &topic, 0) <= Some(0));
}

#[test]
fn an_error_in_looking_up_the_commit_is_not_taken_for_no_commit() {
    let cluster = Cluster::start(1).unwrap();
    let topic = cluster.topic(1);
    cluster.fill(&topic, 10);
    drain(owning(&cluster, &topic), &topic);
    cluster.fill(&topic, 10);

    let errors = [14, 15, 16, 88].map(|code| Fault::error(Api::OffsetFetch, code));
    let faults: Vec<_> =
        errors.into_iter().chain([Fault::empty(Api::OffsetFetch)]).map(|it| cluster.inject(it.times(1))).collect();
    assert_eq!(drain(owning(&cluster, &topic), &topic), labels(0, 10..20));
    assert!(faults.iter().all(|fault| fault.hits() == 1));
}

#[test]
fn one_commit_is_in_flight_and_the_next_carries_the_newest_offset() {
    let cluster = Cluster::start(1).unwrap();
    let topic = cluster.topic(1);
    let mut run = Run::start(owning(&cluster, &topic).set("run.flush.ms", 1), &Ledger::new());
    run.wait_until("the start is committed", |status| status.counters().commits() > 0);

    let held = cluster.inject(Fault::hold(Api::OffsetCommit));
    for _ in 0..5 {
        cluster.fill(&topic, 10);
        run.expect_all(&cluster, &topic);
        run.wait_until("a commit is held", |_| held.hits() > 0);
    }
    assert_eq!(held.hits(), 1);
    cluster.inject(Fault::error(Api::OffsetCommit, 16).times(1));
    held.lift();
    run.wait_until("the newest offset is committed", |_| cluster.committed(&topic, &topic, 0) == Some(50));
}

#[test]
fn commits_follow_the_coordinator() {
    let cluster = Cluster::start(3).unwrap();
    let topic = cluster.topic(3);
    let mut run = Run::start(owning(&cluster, &topic), &Ledger::new());
    for broker in 1..=3 {
        cluster.stop_broker(broker);
        cluster.fill(&topic, 10);
        run.wait_until("all is committed", |_| cluster.has_committed_all(&topic, &topic));
        cluster.start_broker(broker);
    }
    run.expect_all(&cluster, &topic);
}

/// The shortest retention is a minute, so the test deletes the commit itself.
#[test]
#[ignore = "needs Java and Maven"]
fn an_idle_partition_is_committed_again_so_that_its_offset_does_not_expire() {
    let kafka = shared();
    let topic = kafka.topic(1);
    kafka.fill(&topic, 10);
    drain(owning(&kafka, &topic), &topic);
    let mut run = Run::start(owning(&kafka, &topic), &Ledger::new());
    run.wait_until("it has started from the commit", |status| status.is_ready());

    kafka.admin().delete_commit(&topic, &topic, 0);
    run.wait_until("the commit is back", |_| kafka.commits(&topic, &topic) == [Some(10)]);
    assert_eq!(run.ledger.count(), 0);
}
