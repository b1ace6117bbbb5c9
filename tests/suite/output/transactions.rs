//! `run.exactly.once`, under both transaction protocols.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use pinlane::status::ProblemKind;
use pinlane::testing::{Api, Cluster, Fault};
use pinlane::{Config, ErrorKind, Failure, Message, Runtime};

use super::{Pipe, read_committed, sending};
use crate::support::proxy::Proxy;
use crate::support::run::Run;
use crate::support::shared::shared;
use crate::support::{Brokers, label, wait_until};

/// A cluster with the first protocol, and one with the second.
fn clusters() -> [(Cluster, bool); 2] {
    [false, true].map(|is_v2| {
        let cluster = Cluster::start(3).unwrap();
        if !is_v2 {
            cluster.inject(Fault::versions(Api::EndTxn, 0..=4));
        }
        (cluster, is_v2)
    })
}

/// Starts one worker, and waits until it has committed some records.
fn warmed_up(pipe: &Pipe<'_>, config: Config) -> Run {
    pipe.kafka.fill(&pipe.input, 5);
    let mut run = pipe.start(config.set("run.workers", 1));
    pipe.await_commits(&mut run);
    run
}

fn output_dead_letters_and_offsets_commit_together(kafka: &dyn Brokers) {
    let pipe = Pipe::new(kafka, 3);
    let letters = kafka.topic(1);
    kafka.fill(&pipe.input, 100);
    let output = pipe.output.clone();
    let config = pipe.exactly_once().set("run.dead.letter.topic", &letters).set("run.until", "end");
    let run = Run::with(config, move |_| {
        let output = output.clone();
        Ok(sending(move |record, cx| {
            cx.send(Message::copy(&output, &record).partition(record.partition().index()))?;
            if record.offset() == 7 { Err(Failure::reject("seven")) } else { Ok(()) }
        }))
    });
    let handle = run.handle.clone();
    run.join().unwrap();
    wait_until("the offsets are committed", || pipe.commits() == [Some(100); 3]);
    wait_until("the output is committed", || read_committed(kafka, &pipe.output).count() == 297);
    wait_until("the dead letters are committed", || read_committed(kafka, &letters).count() == 3);
    let mut found = read_committed(kafka, &letters).values(&letters, 0);
    found.sort();
    assert_eq!(found, [label(0, 7), label(1, 7), label(2, 7)]);
    let counters = handle.status().counters();
    assert!(counters.transactions() >= 2 && counters.aborted_transactions() == 0, "{counters:?}");
}

fn rebalances_and_moves_between_workers_abort_nothing(kafka: &dyn Brokers) {
    for protocol in ["classic", "auto"] {
        let pipe = Pipe::new(kafka, 6);
        let config = || pipe.exactly_once().set("group.protocol", protocol);
        let mut first = pipe.start(config());
        let mut runs = Vec::new();
        for round in 0..3 {
            let mut second = pipe.start(config());
            // Transactions are under way all through the rebalance.
            second.wait_until("it has its share", |status| {
                kafka.fill(&pipe.input, 3);
                status.partitions().len() == 3 && status.is_ready()
            });
            let moved = second.status().partitions()[0].clone();
            kafka.fill(&pipe.input, 3);
            second.handle.place(&pipe.input, moved.index(), 1 - moved.worker()).wait().unwrap();
            kafka.fill(&pipe.input, 3);
            runs.push(second.handle.clone());
            second.stop().unwrap_or_else(|error| panic!("round {round}: {error}"));
        }
        pipe.await_commits(&mut first);
        runs.push(first.handle.clone());
        first.stop().unwrap();
        pipe.assert_mirrored();
        assert!(runs.iter().all(|run| run.status().counters().aborted_transactions() == 0));
        assert_eq!(pipe.count_calls("lost"), 0);
    }
}

on_both!(output_dead_letters_and_offsets_commit_together, rebalances_and_moves_between_workers_abort_nothing);

/// The proxy hides the feature and leaves the versions, which is how an upgraded cluster looks.
#[test]
#[ignore = "needs Java and Maven"]
fn the_finalized_feature_chooses_the_protocol_and_lost_replies_repeat_nothing() {
    const ADD_PARTITIONS: i16 = 24;
    const FEATURE: &[u8] = b"transaction.version";
    let kafka = shared();
    for hides_feature in [false, true] {
        let pipe = Pipe::new(&kafka, 3);
        let additions = Arc::new(AtomicU64::new(0));
        let seen = Arc::clone(&additions);
        let replies = AtomicU64::new(0);
        let proxy = Proxy::start(&kafka.bootstrap(), move |key, reply| match key {
            18 if hides_feature => {
                while let Some(at) = reply.windows(FEATURE.len()).position(|window| window == FEATURE) {
                    reply[at] = b'_';
                }
            }
            0 | 22 | 24..=28 => {
                seen.fetch_add(u64::from(key == ADD_PARTITIONS), Relaxed);
                if replies.fetch_add(1, Relaxed) % 7 == 6 {
                    reply.truncate(5);
                }
            }
            _ => {}
        });
        let mut run = pipe.start(pipe.exactly_once().set("bootstrap.servers", proxy.bootstrap()));
        for _ in 0..6 {
            kafka.fill(&pipe.input, 20);
            pipe.await_commits(&mut run);
        }
        run.stop().unwrap();
        pipe.assert_mirrored();
        assert_eq!(additions.load(Relaxed) > 0, hides_feature || kafka.major_version() < 4);
    }
}

#[test]
fn what_can_be_retried_is_retried_within_the_transaction() {
    for (cluster, is_v2) in clusters() {
        cluster.inject(Fault::error(Api::InitProducerId, 51).times(12));
        cluster.inject(Fault::error(Api::OffsetFetch, 88).times(8));
        let pipe = Pipe::new(&cluster, 2);
        let mut run = warmed_up(&pipe, pipe.exactly_once().set("retry.backoff.max.ms", 20));
        let mut apis = vec![Api::Produce, Api::TxnOffsetCommit, Api::EndTxn];
        if !is_v2 {
            apis.extend([Api::AddPartitionsToTxn, Api::AddOffsetsToTxn]);
        }
        let mut faults = vec![Fault::error(Api::TxnOffsetCommit, 22), Fault::empty(Api::TxnOffsetCommit)];
        for api in apis {
            let codes: &[i16] = if api == Api::Produce { &[-1, 6, 7, 19, 51] } else { &[-1, 7, 14, 15, 16, 51] };
            faults.extend(codes.iter().map(|code| Fault::error(api, *code)));
            faults.extend([Fault::cut(api), Fault::disconnect(api)]);
        }
        for fault in faults {
            let injected = cluster.inject(fault.clone().times(2));
            run.wait_until(&format!("{fault:?} has applied"), |_| {
                cluster.fill(&pipe.input, 1);
                injected.hits() == 2
            });
        }
        pipe.await_commits(&mut run);
        assert_eq!(run.status().counters().aborted_transactions(), 0);
        run.stop().unwrap();
        pipe.assert_mirrored();
        assert_eq!(cluster.requests(Api::AddPartitionsToTxn) == 0, is_v2);
        assert_eq!(cluster.requests(Api::OffsetCommit), 0);
    }
}

#[test]
fn under_the_first_protocol_a_resent_request_is_followed_by_a_new_epoch() {
    let [(cluster, _), _] = clusters();
    let pipe = Pipe::new(&cluster, 1);
    let mut run = warmed_up(&pipe, pipe.exactly_once());
    assert_eq!(cluster.requests(Api::InitProducerId), 1);
    let faults =
        [Fault::disconnect(Api::EndTxn), Fault::disconnect(Api::TxnOffsetCommit), Fault::error(Api::EndTxn, 7)];
    for (fault, bumps) in faults.into_iter().zip(2..) {
        cluster.inject(fault.times(1));
        cluster.fill(&pipe.input, 1);
        run.wait_until("the epoch is bumped", |_| cluster.requests(Api::InitProducerId) == bumps);
    }
    cluster.fill(&pipe.input, 1);
    pipe.await_commits(&mut run);
    pipe.assert_mirrored();
}

#[test]
fn after_an_abort_the_handler_starts_again_from_the_commit() {
    for (cluster, _) in clusters() {
        let pipe = Pipe::new(&cluster, 2);
        let mut run = warmed_up(&pipe, pipe.exactly_once().set("transaction.timeout.ms", 2000));
        let produce = [45, 47, 48, 59, 120].map(|code| (Api::Produce, code));
        let others = [(Api::TxnOffsetCommit, 25), (Api::TxnOffsetCommit, 120), (Api::EndTxn, 48), (Api::EndTxn, 90)];
        for (round, (api, code)) in produce.into_iter().chain(others).enumerate() {
            cluster.inject(Fault::error(api, code).times(1));
            cluster.fill(&pipe.input, 3);
            run.wait_until("the partitions are back", |_| pipe.count_calls("assigned") >= 2 * (round + 2));
            pipe.await_commits(&mut run);
            assert!(pipe.count_calls("lost") >= 2 * (round + 1), "{api:?} {code}");
        }
        assert!(run.status().counters().aborted_transactions() >= 9);
        run.stop().unwrap();
        pipe.assert_mirrored();
    }
}

#[test]
fn output_that_cannot_be_stored_in_time_aborts_and_is_listed_until_it_can() {
    for (cluster, is_v2) in clusters() {
        let pipe = Pipe::new(&cluster, 2);
        let timeout = if is_v2 { 4000 } else { 500 };
        let mut run = warmed_up(&pipe, pipe.exactly_once().set("transaction.timeout.ms", timeout));
        let refused = cluster.inject(Fault::error(Api::Produce, 19).on(1));
        cluster.fill(&pipe.input, 3);
        if is_v2 {
            run.wait_until("the cause is listed", |status| {
                status.problem_kinds().contains(&ProblemKind::OutputFailing)
                    && status.problems().iter().any(|problem| problem.contains("NOT_ENOUGH_REPLICAS"))
            });
        }
        run.wait_until("it aborts", |status| status.counters().aborted_transactions() > 0);
        assert_eq!(pipe.commits()[0], Some(5));
        refused.lift();
        pipe.await_commits(&mut run);
        run.wait_until("no problem is left", |status| status.problems().is_empty());
        pipe.assert_mirrored();
    }
}

#[test]
fn an_abort_before_the_first_commit_returns_to_the_first_position_and_not_to_latest() {
    let cluster = Cluster::start(1).unwrap();
    let pipe = Pipe::new(&cluster, 1);
    cluster.fill(&pipe.input, 5);
    let refused = cluster.inject(Fault::error(Api::TxnOffsetCommit, 120));
    let held = cluster.inject(Fault::hold(Api::InitProducerId));
    let mut run = pipe.start(pipe.exactly_once().set("auto.offset.reset", "latest"));
    run.wait_until("it has started", |status| status.partitions().first().is_some_and(|it| it.start() == Some(5)));
    cluster.fill(&pipe.input, 5);
    held.lift();
    run.wait_until("it aborts", |status| status.counters().aborted_transactions() > 1);
    refused.lift();
    pipe.await_commits(&mut run);
    assert_eq!(read_committed(&cluster, &pipe.output).values(&pipe.output, 0), crate::support::labels(0, 5..10));
}

#[test]
fn an_abort_rewinds_only_its_own_worker() {
    let cluster = Cluster::start(1).unwrap();
    let pipe = Pipe::new(&cluster, 4);
    cluster.fill(&pipe.input, 5);
    let mut run = pipe.start(pipe.exactly_once());
    pipe.await_commits(&mut run);
    let before = std::mem::take(&mut *pipe.calls.lock().unwrap());
    cluster.inject(Fault::error(Api::Produce, 120).times(1));
    cluster.fill_partitions(&pipe.input, 0..1, 5);
    pipe.await_commits(&mut run);

    let (worker, ..) = *before.iter().find(|(.., index)| *index == 0).unwrap();
    let own: Vec<_> = before.iter().filter(|call| call.0 == worker).map(|call| call.2).collect();
    let expected = ["lost", "assigned"].map(|call| own.iter().map(move |index| (worker, call, *index)));
    assert_eq!(*pipe.calls.lock().unwrap(), Vec::from_iter(expected.into_iter().flatten()));
    pipe.assert_mirrored();
}

#[test]
fn an_idle_worker_ends_no_transaction_and_one_that_sends_nothing_commits_its_offsets() {
    for (cluster, _) in clusters() {
        let pipe = Pipe::new(&cluster, 1);
        cluster.fill(&pipe.input, 5);
        let flushes = Arc::new(AtomicU64::new(0));
        let counter = Arc::clone(&flushes);
        let config = pipe.exactly_once().set("run.flush.ms", 5).set("run.workers", 1);
        let mut run = Run::with(config, move |_| Ok(CountFlushes(Arc::clone(&counter))));
        pipe.await_commits(&mut run);
        run.wait_until("the worker is at rest", |status| status.partitions()[0].oldest_ack().is_none());
        let ends = cluster.requests(Api::EndTxn);
        let seen = flushes.load(Relaxed);
        wait_until("more flushes have passed", || flushes.load(Relaxed) > seen + 20);
        run.stop().unwrap();
        assert_eq!(cluster.requests(Api::EndTxn), ends);
    }
}

struct CountFlushes(Arc<AtomicU64>);

impl pinlane::Handler for CountFlushes {
    fn record(&mut self, _: pinlane::Record<'_>, _: &mut pinlane::Context<'_>) -> Result<(), Failure> {
        Ok(())
    }

    fn flush(&mut self, _: &mut pinlane::Context<'_>) -> Result<(), Failure> {
        self.0.fetch_add(1, Relaxed);
        Ok(())
    }
}

#[test]
fn a_panic_aborts_what_is_open_so_that_readers_go_on() {
    let cluster = Arc::new(Cluster::start(1).unwrap());
    let pipe = Pipe::new(&*cluster, 1);
    cluster.fill(&pipe.input, 1);
    let output = pipe.output.clone();
    let config = pipe.exactly_once().set("run.flush.ms", 200_000).set("transaction.timeout.ms", 300_000);
    let mut run = Run::with(config, move |_| {
        let output = output.clone();
        Ok(sending(move |record, cx| {
            assert_eq!(record.offset(), 0, "on purpose");
            cx.send(Message::copy(&output, &record))
        }))
    });
    run.wait_until("the output is written", |status| status.counters().sent_records() == 1);
    cluster.fill(&pipe.input, 1);
    assert_eq!(run.join().unwrap_err().kind(), ErrorKind::Panic);
    cluster.produce(&pipe.output, 0, None, Some(b"later"));
    wait_until("readers go on", || read_committed(&*cluster, &pipe.output).values(&pipe.output, 0) == ["later"]);
    assert_eq!(pipe.commits(), [None]);
}

#[test]
fn a_missing_acl_or_a_timeout_above_the_brokers_limit_stops_the_runtime() {
    let cases = [
        (Some((Api::FindCoordinator, 53)), "10000", ErrorKind::Security, "transactional.id"),
        (Some((Api::InitProducerId, 53)), "10000", ErrorKind::Security, "transactional.id"),
        (Some((Api::TxnOffsetCommit, 30)), "10000", ErrorKind::Security, "Read on the group"),
        (None, "3600000", ErrorKind::Config, "transaction.max.timeout.ms"),
    ];
    for (refusal, timeout, kind, advice) in cases {
        let cluster = Cluster::start(1).unwrap();
        let pipe = Pipe::new(&cluster, 1);
        if let Some((api, code)) = refusal {
            cluster.inject(Fault::error(api, code));
        }
        let error = pipe.start(pipe.exactly_once().set("transaction.timeout.ms", timeout)).join().unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(advice), "{error}");
    }
}

#[test]
fn what_cannot_be_exactly_once_is_refused() {
    let cluster = Cluster::start(1).unwrap();
    let pipe = Pipe::new(&cluster, 1);
    let mistakes = [
        ("group.id", "", "needs `group.id`"),
        ("run.commit", "false", "run.commit"),
        ("isolation.level", "read_uncommitted", "isolation.level"),
        ("run.flush.ms", "10000", "transaction.timeout.ms"),
        ("compression.type", "brotli", "compression.type"),
    ];
    for (key, value, words) in mistakes {
        let error = Runtime::new(pipe.exactly_once().set(key, value)).unwrap_err();
        assert!(error.kind() == ErrorKind::Config && error.to_string().contains(words), "{error}");
    }
    let error = Runtime::new(pipe.exactly_once()).unwrap().streams(1).unwrap_err();
    assert!(error.to_string().contains("run.exactly.once needs a `Handler`"), "{error}");
    // A file that is shared with another client's producer starts no transactions.
    Runtime::new(pipe.config().set("transactional.id", "theirs").set("transaction.timeout.ms", "soon")).unwrap();

    cluster.fill(&pipe.input, 1);
    let run = Run::with(pipe.exactly_once(), |_| {
        Ok(sending(|_, cx| {
            cx.defer().done();
            Ok(())
        }))
    });
    let error = run.join().unwrap_err();
    assert!(error.kind() == ErrorKind::Usage && error.to_string().contains("`defer`"), "{error}");
    assert!(pipe.commits()[0] < Some(1));
}
