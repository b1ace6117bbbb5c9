//! What the status and the log say while a runtime is behind, held up or about to surprise its operator.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use pinlane::status::{PartitionStatus, ProblemKind, Waiting};
use pinlane::testing::{Api, Cluster, Fault};
use pinlane::{Ack, Context, ErrorKind, Failure, Handler, Partition, Record, Runtime, Start, Status};

use crate::support::batch::Batch;
use crate::support::ledger::Ledger;
use crate::support::run::{Run, config, owning};
use crate::support::shared::{exclusive, shared};
use crate::support::{Brokers, binary, unique, wait_until};

fn problem(status: &Status, kind: ProblemKind) -> Option<&str> {
    let index = status.problem_kinds().iter().position(|listed| *listed == kind)?;
    Some(&status.problems()[index])
}

fn first(status: &Status, is_so: impl Fn(&PartitionStatus) -> bool) -> bool {
    status.partitions().first().is_some_and(is_so)
}

/// A handler that keeps its partition from making progress.
#[derive(Clone)]
enum Obstacle {
    Pause,
    Retry,
    OpenAck(Arc<Mutex<Option<Ack>>>),
}

impl Handler for Obstacle {
    fn record(&mut self, record: Record<'_>, cx: &mut Context<'_>) -> Result<(), Failure> {
        match self {
            Self::Retry => return Err(Failure::retry("the database is down", Duration::from_millis(20))),
            Self::OpenAck(ack) if record.offset() == 0 => *ack.lock().unwrap() = Some(cx.defer()),
            Self::OpenAck(_) | Self::Pause => {}
        }
        Ok(())
    }

    fn flush(&mut self, _: &mut Context<'_>) -> Result<(), Failure> {
        Ok(())
    }

    fn assigned(&mut self, partitions: &[Partition], cx: &mut Context<'_>) -> Result<(), Failure> {
        if let Self::Pause = self {
            cx.pause(&partitions[0]);
        }
        Ok(())
    }
}

fn lag_follows_the_log_while_the_handler_is_blocked_paused_or_retrying(kafka: &dyn Brokers) {
    let topic = kafka.topic(1);
    kafka.fill(&topic, 10_000);
    let config = || {
        let config = owning(kafka, &topic).set("group.id", unique("group"));
        config.set("max.partition.fetch.bytes", "8KiB").set("run.stall.ms", 500)
    };
    let ledger = Ledger::new();
    ledger.block(|_| true);
    let blocked = Run::start(config(), &ledger);
    let paused = Run::with(config(), |_| Ok(Obstacle::Pause));
    let retrying = Run::with(config(), |_| Ok(Obstacle::Retry));
    let mut runs = [blocked, paused, retrying];
    for run in &mut runs {
        run.wait_until("the first lag is known", |status| first(status, |it| it.lag() == Some(10_000)));
    }

    kafka.fill(&topic, 5000);
    for run in &mut runs {
        run.wait_until("every kind of lag has grown", |status| {
            first(status, |it| {
                (it.lag(), it.commit_lag()) == (Some(15_000), Some(15_000))
                    && it.lag_time() >= Some(Duration::from_secs(1))
            })
        });
    }
    let [blocked, paused, retrying] = &mut runs;
    retrying.wait_until("the retry is listed", |status| {
        problem(status, ProblemKind::Retrying).is_some_and(|text| text.contains("the database is down"))
            && first(status, |it| it.retry().is_some_and(|(offset, _)| offset == 0))
    });
    blocked.wait_until("the blocked call is listed", |it| it.problem_kinds() == [ProblemKind::HandlerBlocked]);
    assert_eq!(paused.status().problems(), [""; 0]);

    ledger.release();
    blocked.wait_until("all is well again", |status| {
        let is_caught_up = |it: &PartitionStatus| (it.commit_lag(), it.lag_time()) == (Some(0), Some(Duration::ZERO));
        first(status, is_caught_up) && status.problems().is_empty()
    });
}

fn an_open_ack_shows_as_commit_lag_and_then_as_a_problem(kafka: &dyn Brokers) {
    let topic = kafka.topic(1);
    kafka.fill(&topic, 1000);
    let ack = Arc::new(Mutex::new(None));
    let handler = Obstacle::OpenAck(Arc::clone(&ack));
    let mut run = Run::with(owning(kafka, &topic).set("run.stall.ms", 500), move |_| Ok(handler.clone()));
    run.wait_until("the held commit is listed", |status| {
        problem(status, ProblemKind::CommitHeld).is_some_and(|text| text.contains(&format!("{topic}-0")))
            && first(status, |it| (it.lag(), it.commit_lag()) == (Some(0), Some(1000)))
    });

    ack.lock().unwrap().take().unwrap().done();
    run.wait_until("it is over", |status| {
        status.problems().is_empty() && first(status, |it| it.commit_lag() == Some(0))
    });
}

fn a_topic_recreated_with_fewer_partitions_leaves_no_ghosts(kafka: &dyn Brokers) {
    let topic = kafka.topic(4);
    let base = || config(&kafka.bootstrap()).set("metadata.max.age.ms", 200);
    let member =
        |protocol| base().set("run.topics", &topic).set("group.id", unique("group")).set("group.protocol", protocol);
    let configs =
        [base().set("run.partitions", &topic), base().set("run.partitions", "none"), member("classic"), member("auto")];
    let mut runs = configs.map(|config| Run::start(config, &Ledger::new()));
    runs[1].handle.assign(&topic, &[0, 1, 2, 3], Start::Earliest).wait().unwrap();
    for run in &mut runs {
        run.wait_until("it owns all four", |status| status.is_ready() && status.partitions().len() == 4);
    }

    kafka.delete_topic(&topic);
    kafka.create_topic(&topic, 2);
    kafka.fill(&topic, 10);
    for run in &mut runs {
        run.expect_all(kafka, &topic);
        run.wait_until("it is ready with two", |it| {
            it.is_ready() && it.partitions().len() == 2 && it.problems().is_empty()
        });
    }
}

fn a_run_to_the_end_fails_if_its_topic_is_replaced_with_records_unread(kafka: &dyn Brokers) {
    let topic = kafka.topic(1);
    kafka.fill(&topic, 10_000);
    let base = || config(&kafka.bootstrap()).set("run.until", "end").set("metadata.max.age.ms", 200);
    let configs = [
        base().set("run.partitions", &topic),
        base().set("run.pattern", &topic),
        base().set("run.pattern", &topic).set("group.id", &topic),
    ];
    let mut runs = configs.map(|config| Run::with(config, |_| Ok(Obstacle::Pause)));
    for run in &mut runs {
        run.wait_until("it knows where to stop", |status| first(status, |it| it.until() == Some(10_000)));
    }
    kafka.delete_topic(&topic);
    kafka.create_topic(&topic, 1);
    for run in runs {
        let error = run.join().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::UnknownTopic, "{error}");
        assert!(error.to_string().contains(&topic), "{error}");
    }
}

fn a_missing_dead_letter_topic_is_listed_before_it_is_needed(kafka: &dyn Brokers) {
    let topic = kafka.topic(1);
    let dead_letters = unique("dead-letters");
    let mut run = Run::start(owning(kafka, &topic).set("run.dead.letter.topic", &dead_letters), &Ledger::new());
    run.wait_until("it is ready, with a problem", |status| {
        status.is_ready() && problem(status, ProblemKind::DeadLetterTopic).is_some_and(|it| it.contains(&dead_letters))
    });
    kafka.create_topic(&dead_letters, 1);
    run.wait_until("the problem is gone", |status| status.problems().is_empty());
}

fn a_start_that_the_commit_overrides_is_logged_and_debug_shows_the_way_there(kafka: &dyn Brokers) {
    let topic = kafka.topic(1);
    kafka.fill(&topic, 10);
    let run = |start: &str| {
        let settings = [
            ("bootstrap.servers", &*kafka.bootstrap()),
            ("group.id", &topic),
            ("run.partitions", &format!("{topic}:0@{start}")),
            ("run.until", "end"),
            ("log.level", "debug"),
            ("log.format", "json"),
        ];
        binary::run(&settings).finish().log
    };
    let log = run("3");
    assert!(!log.contains("is ignored"), "{log}");
    let events: Vec<serde_json::Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let has = |message: &str, offset: i64| {
        let is_there = |event: &serde_json::Value| event["topic"] == *topic && event["partition"] == 0;
        events.iter().any(|event| event["message"] == message && is_there(event) && event["offset"] == offset)
    };
    assert!(has("fetching", 3) && has("committed", 10), "{log}");
    assert!(events.iter().any(|event| event["message"] == "connected" && event["address"].is_string()), "{log}");

    let log = run("5");
    assert!(log.contains(&format!("`@5` is ignored for {topic}-0")) && log.contains("the commit, 10"), "{log}");
}

on_both!(
    lag_follows_the_log_while_the_handler_is_blocked_paused_or_retrying,
    an_open_ack_shows_as_commit_lag_and_then_as_a_problem,
    a_topic_recreated_with_fewer_partitions_leaves_no_ghosts,
    a_run_to_the_end_fails_if_its_topic_is_replaced_with_records_unread,
    a_missing_dead_letter_topic_is_listed_before_it_is_needed,
    a_start_that_the_commit_overrides_is_logged_and_debug_shows_the_way_there,
);

/// The topic has 10 plain records, and then 1,000 in a transaction that `commit` ends.
fn check_an_open_transaction(kafka: &dyn Brokers, topic: &str, commit: impl FnOnce()) {
    let settings = [("bootstrap.servers", &*kafka.bootstrap()), ("run.topics", topic), ("run.until", "end")];
    let process = binary::run(&settings);
    process.wait_for_log("stops at offset 10, where a transaction is still open. The 1000 offsets");
    assert!(process.finish().status.success());

    let mut run = Run::start(owning(kafka, topic).set("run.stall.ms", 500), &Ledger::new());
    run.wait_until("the transaction is shown", |status| {
        problem(status, ProblemKind::OpenTransaction).is_some_and(|text| text.contains("at offset 10"))
            && first(status, |it| {
                it.waiting() == Some(Waiting::Transaction)
                    && (it.lag(), it.withheld(), it.commit_lag()) == (Some(0), Some(1000), Some(1000))
            })
    });
    commit();
    let ledger = run.ledger.clone();
    run.wait_until("its records have come", |status| {
        ledger.count() == 1010
            && status.problems().is_empty()
            && first(status, |it| (it.waiting(), it.withheld()) == (None, Some(0)))
    });
}

#[test]
fn an_open_transaction_is_reported() {
    let cluster = Cluster::start(1).unwrap();
    let topic = cluster.topic(1);
    cluster.fill(&topic, 10);
    cluster.append(&topic, 0, &Batch::of(["open"; 1000]).in_transaction(7).bytes());
    check_an_open_transaction(&cluster, &topic, || _ = cluster.append(&topic, 0, &Batch::marker(7, true).bytes()));
}

#[test]
#[ignore = "needs Java and Maven"]
fn an_open_transaction_is_reported_on_kafka() {
    let kafka = shared();
    let topic = kafka.topic(1);
    kafka.fill(&topic, 10);
    let mut producer = kafka.producer(&[("transactional.id", &topic), ("transaction.timeout.ms", "600000")]);
    for _ in 0..1000 {
        producer.send(&topic, 0, None, Some(b"open"));
    }
    producer.flush();
    check_an_open_transaction(&kafka, &topic, || producer.commit());
}

#[test]
#[ignore = "needs Java and Maven"]
fn an_operators_reset_of_an_idle_partition_is_kept_and_reported() {
    let kafka = shared();
    let topic = kafka.topic(1);
    kafka.fill(&topic, 10);
    let mut run = Run::start(owning(&kafka, &topic), &Ledger::new());
    run.wait_until("all is committed", |_| kafka.has_committed_all(&topic, &topic));

    kafka.admin().commit(&topic, &topic, 0, 4);
    run.wait_until("the reset is noticed", |status| {
        problem(status, ProblemKind::CommitChanged).is_some_and(|text| text.contains("from 10 to 4"))
    });
    run.stop().unwrap();
    assert_eq!(kafka.commits(&topic, &topic), [Some(4)]);
}

#[test]
#[ignore = "needs Java and Maven"]
fn a_frozen_leader_is_left_long_before_the_metadata_or_a_request_expires() {
    let kafka = exclusive();
    let topic = kafka.topic(1);
    kafka.fill(&topic, 10);
    let config = config(&kafka.bootstrap()).set("run.partitions", &topic);
    let config = config.set("metadata.max.age.ms", 3_600_000).set("request.timeout.ms", 3_600_000);
    let mut run = Run::start(config, &Ledger::new());
    run.expect_all(&kafka, &topic);

    let leader = kafka.leaders(&topic)[0];
    kafka.freeze(leader.unwrap());
    run.wait_until("another broker serves it", |status| {
        first(status, |it| it.broker().is_some() && it.broker() != leader)
    });
    kafka.thaw(leader.unwrap());
}

#[test]
fn a_silent_leader_brings_new_metadata_whatever_its_maximum_age() {
    let cluster = Cluster::start(2).unwrap();
    let topic = cluster.topic(1);
    cluster.fill(&topic, 10);
    let config = config(&cluster.bootstrap()).set("run.partitions", &topic);
    let config = config.set("metadata.max.age.ms", 3_600_000).set("request.timeout.ms", 3_600_000);
    let mut run = Run::start(config, &Ledger::new());
    run.expect_all(&cluster, &topic);

    let [fetches, _] = [Api::Fetch, Api::ListOffsets].map(|api| cluster.inject(Fault::hold(api).on(1)));
    wait_until("a Fetch is held", || fetches.hits() > 0);
    cluster.move_leader(&topic, 0, 2);
    cluster.fill(&topic, 10);
    run.expect_all(&cluster, &topic);
}

#[test]
fn a_broker_that_sends_nothing_and_a_coordinator_that_stores_nothing_are_listed() {
    for (api, kind) in [(Api::Fetch, ProblemKind::Stalled), (Api::OffsetCommit, ProblemKind::CommitFailing)] {
        let cluster = Cluster::start(1).unwrap();
        let topic = cluster.topic(1);
        cluster.fill(&topic, 10);
        let held = cluster.inject(Fault::hold(api));
        let config = owning(&cluster, &topic).set("run.stall.ms", 500).set("request.timeout.ms", 3_600_000);
        let mut run = Run::start(config, &Ledger::new());
        run.wait_until("it is listed", |status| problem(status, kind).is_some());
        held.lift();
        run.wait_until("it is over", |status| {
            status.problems().is_empty() && cluster.has_committed_all(&topic, &topic)
        });
    }
}

#[test]
fn lag_is_known_for_a_partition_whose_worker_was_blocked_before_it_could_start() {
    let cluster = Cluster::start(2).unwrap();
    let topic = cluster.topic(2);
    cluster.fill(&topic, 100);
    cluster.delete_records(&topic, 1, 30);
    let second_start = cluster.inject(Fault::hold(Api::ListOffsets).on(2));
    let ledger = Ledger::new();
    ledger.block(|_| true);
    let mut run = Run::start(owning(&cluster, &topic).set("run.workers", 1), &ledger);
    run.wait_until("the handler is blocked", |_| ledger.blocked() == 1);
    second_start.lift();
    run.wait_until("both lags are known", |status| {
        status.partitions().iter().map(PartitionStatus::lag).eq([Some(100), Some(70)])
    });
}

#[test]
fn a_leader_that_keeps_refusing_is_listed_without_a_break_and_as_nothing_else() {
    const UNKNOWN_SERVER_ERROR: i16 = -1;
    let cluster = Cluster::start(1).unwrap();
    let topic = cluster.topic(1);
    cluster.fill(&topic, 10);
    let refusals = cluster.inject(Fault::error(Api::Fetch, UNKNOWN_SERVER_ERROR));
    let mut run = Run::start(owning(&cluster, &topic).set("retry.backoff.max.ms", 100), &Ledger::new());
    run.wait_until("it is listed", |status| problem(status, ProblemKind::Refused).is_some());
    // These take longer than the 3 s after which a missing leader is listed.
    let enough = refusals.hits() + 50;
    run.wait_until("it has been refused many more times", |status| {
        assert_eq!(status.problem_kinds(), [ProblemKind::Refused], "{:?}", status.problems());
        refusals.hits() >= enough
    });
    refusals.lift();
    run.expect_all(&cluster, &topic);
    run.wait_until("it is over", |status| status.problems().is_empty());
}

#[test]
fn a_run_to_the_end_with_nothing_to_read_says_what_it_waits_for() {
    let cluster = Cluster::start(1).unwrap();
    let topic = cluster.topic(1);
    let config = config(&cluster.bootstrap()).set("run.partitions", "none").set("run.until", "end");
    let mut run = Run::start(config, &Ledger::new());
    run.wait_until("it says so", |it| problem(it, ProblemKind::Source).is_some_and(|it| it.contains("Handle::assign")));
    run.handle.assign(&topic, &[0], Start::Earliest).wait().unwrap();
    run.join().unwrap();
}

#[test]
fn the_bootstrap_connection_is_kept_for_the_broker_that_it_reached() {
    let cluster = Cluster::start(1).unwrap();
    let topic = cluster.topic(1);
    cluster.fill(&topic, 10);
    let config = config(&cluster.bootstrap()).set("run.partitions", &topic).set("run.lanes", 1).set("run.until", "end");
    Runtime::new(config).unwrap().run(|_| Ok(pinlane::handler_fn(|_| Ok(())))).unwrap();
    // Each connection begins with one ApiVersions, and the second connection is the lane.
    assert_eq!(cluster.requests(Api::ApiVersions), 2);
}
