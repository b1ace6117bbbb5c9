//! Partitions given and taken at run time, through a `Handle` or a file.

use std::fs;
use std::sync::mpsc;

use pinlane::testing::{Api, Fault};
use pinlane::{Config, ErrorKind, Revoke, Runtime, Start, Status, handler_fn};

use super::spy::Spy;
use super::{ENDLESS, assert_fails, filled};
use crate::support::ledger::Ledger;
use crate::support::run::{Run, config, owning};
use crate::support::{Brokers, PATIENCE, binary};

on_both!(the_binary_follows_its_partitions_file);

fn unassigned(kafka: &dyn Brokers, topic: &str) -> Config {
    owning(kafka, topic).set("run.partitions", "")
}

fn owned(status: &Status) -> Vec<i32> {
    status.partitions().iter().map(|partition| partition.index()).collect()
}

#[test]
fn assign_and_unassign_are_idempotent_and_leave_other_partitions_alone() {
    let (cluster, topic) = filled(2, 0);
    let spy = Spy::default();
    let run = spy.run(unassigned(&cluster, &topic));
    for partitions in [&[0][..], &[0], &[0, 1, 1], &[]] {
        run.handle.assign(&topic, partitions, Start::Committed).wait().unwrap();
    }
    for partitions in [&[1][..], &[1, 9], &[]] {
        run.handle.unassign(&topic, partitions).wait().unwrap();
    }
    let expected =
        [format!("assigned [{topic}-0]"), format!("assigned [{topic}-1]"), format!("revoked [{topic}-1] Clean")];
    assert_eq!(spy.calls(), expected);
    assert_eq!(owned(&run.status()), [0]);
}

#[test]
fn unassign_completes_only_after_the_last_commit() {
    let (cluster, topic) = filled(1, 10);
    let mut run = Run::start(owning(&cluster, &topic).set("run.flush.ms", ENDLESS), &Ledger::new());
    run.expect_all(&cluster, &topic);
    run.wait_until("the start is committed", Status::is_ready);
    let held = cluster.inject(Fault::hold(Api::OffsetCommit));
    let mut gone = run.handle.unassign(&topic, &[0]);
    run.wait_until("the commit is held", |_| held.hits() > 0);
    let idle = &mut std::task::Context::from_waker(std::task::Waker::noop());
    assert!(std::pin::Pin::new(&mut gone).poll(idle).is_pending());
    held.lift();
    gone.wait().unwrap();
    assert_eq!(cluster.committed(&topic, &topic, 0), Some(10));
}

#[test]
fn calls_made_before_run_are_carried_out_in_order_though_nobody_waits() {
    let (cluster, topic) = filled(3, 10);
    let runtime = Runtime::new(unassigned(&cluster, &topic).set("run.until", "end")).unwrap();
    let handle = runtime.handle();
    handle.assign(&topic, &[0, 1], Start::Committed);
    handle.unassign(&topic, &[1]);
    handle.assign(&topic, &[2], Start::Offset(7));
    let (seen, records) = mpsc::channel();
    let make = move |_: &_| {
        let seen = seen.clone();
        Ok(handler_fn(move |record| Ok(seen.send((record.partition().index(), record.offset()))?)))
    };
    runtime.run(make).unwrap();
    let mut records: Vec<_> = records.try_iter().collect();
    records.sort_unstable();
    assert_eq!(records, (0..10).map(|offset| (0, offset)).chain([(2, 7), (2, 8), (2, 9)]).collect::<Vec<_>>());
    assert_fails(handle.assign(&topic, &[1], Start::Committed).wait(), ErrorKind::Stopped, "stopped");
}

#[test]
fn a_call_on_a_runtime_that_never_starts_does_not_hang() {
    let (cluster, topic) = filled(1, 0);
    let runtime = Runtime::new(unassigned(&cluster, &topic)).unwrap();
    let [waited, queued] = [(); 2].map(|()| runtime.handle().assign(&topic, &[0], Start::Committed));
    assert_fails(waited.wait(), ErrorKind::Usage, "has not been started");
    drop(runtime);
    assert_fails(queued.wait(), ErrorKind::Stopped, "stopped");
}

#[test]
fn assigning_what_does_not_exist_fails_that_call_alone() {
    let (cluster, topic) = filled(2, 10);
    let mut run = Run::start(unassigned(&cluster, &topic), &Ledger::new());
    let refusals = [
        (run.handle.assign("absent", &[0], Start::Committed), ErrorKind::UnknownTopic, "does not exist"),
        (run.handle.assign(&topic, &[0, 2], Start::Committed), ErrorKind::UnknownTopic, "its topic has 2"),
        (run.handle.assign(&topic, &[-1], Start::Committed), ErrorKind::UnknownTopic, "numbered from 0"),
        (run.handle.assign("no spaces", &[0], Start::Committed), ErrorKind::Usage, "no spaces"),
        (run.handle.assign(&topic, &[0], Start::Offset(-1)), ErrorKind::Offset, "negative"),
    ];
    for (pending, kind, text) in refusals {
        assert_fails(pending.wait(), kind, text);
    }
    assert_eq!(owned(&run.status()), [0; 0]);
    run.handle.assign(&topic, &[0, 1], Start::Committed).wait().unwrap();
    run.expect_all(&cluster, &topic);
}

#[test]
fn a_member_of_a_group_cannot_assign_or_unassign() {
    let (cluster, topic) = filled(1, 0);
    let runtime = Runtime::new(config(&cluster.bootstrap()).set("run.topics", &topic).set("group.id", "g")).unwrap();
    assert_fails(runtime.handle().assign(&topic, &[0], Start::Committed).wait(), ErrorKind::Usage, "in a group");
    assert_fails(runtime.handle().unassign(&topic, &[0]).wait(), ErrorKind::Usage, "in a group");
}

#[test]
fn a_handler_that_waits_for_its_own_worker_gets_an_error_and_the_call_goes_on() {
    let (cluster, topic) = filled(2, 0);
    cluster.fill_partitions(&topic, 0..1, 1);
    let (tell, outcomes) = mpsc::channel();
    let config = owning(&cluster, &topic).set("run.partitions", format!("{topic}:0")).set("run.workers", 1);
    let mut run = Run::with(config, move |worker| {
        let handle = worker.handle();
        let tell = tell.clone();
        Ok(handler_fn(move |record| {
            let topic = record.partition().topic();
            tell.send(handle.assign(topic, &[1], Start::Committed).wait())?;
            Ok(tell.send(handle.unassign(topic, &[0]).wait())?)
        }))
    });
    for _ in 0..2 {
        assert_fails(outcomes.recv_timeout(*PATIENCE).unwrap(), ErrorKind::Usage, "the thread that has to complete it");
    }
    run.wait_until("both calls are carried out", |status| owned(status) == [1]);
    assert_eq!(cluster.committed(&topic, &topic, 0), Some(1));
}

#[test]
fn giving_up_and_regaining_a_partition_with_its_queue_full_repeats_nothing_and_leaks_nothing() {
    let (cluster, topic) = filled(1, 0);
    let ledger = Ledger::new();
    ledger.block(|_| true);
    let mut run = Run::start(owning(&cluster, &topic).set("run.memory", "1MiB"), &ledger);
    for _ in 0..30 {
        let next = ledger.count() + 130;
        cluster.fill(&topic, 2000);
        ledger.block(move |record| record.offset() >= next as i64);
        run.wait_until("records are queued", |status| {
            ledger.count() == next && ledger.blocked() == 1 && status.memory_used() > 0
        });
        run.handle.unassign(&topic, &[0]);
        let back = run.handle.assign(&topic, &[0], Start::Committed);
        let leaving = ledger.read(&topic, 0, |records| records[next - 1].partition().clone());
        run.wait_until("the handover has begun", |_| !leaving.is_active());
        ledger.block(|record| record.partition().is_active());
        back.wait().unwrap();
    }
    ledger.release();
    run.expect_all(&cluster, &topic);
    run.wait_until("all memory is back", |status| status.memory_used() == 0);
    assert_eq!(ledger.revocations(), vec![(topic, 0, Revoke::Clean); 30]);
}

#[test]
fn a_partitions_file_that_cannot_be_used_changes_nothing_and_says_why() {
    let (cluster, topic) = filled(4, 10);
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("partitions");
    let ledger = Ledger::new();
    let mut run = Run::start(unassigned(&cluster, &topic).set("run.partitions.file", path.display()), &ledger);
    let says = |status: &Status, text: &str| status.problems().iter().any(|problem| problem.contains(text));
    run.wait_until("the missing file is reported", |status| says(status, "run.partitions.file"));

    fs::write(&path, format!("{topic}:0-1\n")).unwrap();
    run.wait_until("it is followed", |status| owned(status) == [0, 1] && status.problems().is_empty());
    let bad = [
        (format!("{topic}:3-2\n"), "backwards"),
        (String::new(), "`none`"),
        (format!("{topic}:2"), "half-written"),
        ("misspelt:0-1\n".to_owned(), "\"misspelt\" does not exist"),
        (format!("{topic}:40\n"), "its topic has 4"),
    ];
    for (text, why) in bad {
        fs::write(&path, text).unwrap();
        run.wait_until(why, |status| says(status, why));
        assert_eq!(owned(&run.status()), [0, 1]);
    }
    fs::write(&path, format!("{topic}:1-3\n")).unwrap();
    run.wait_until("it is followed", |status| owned(status) == [1, 2, 3] && status.problems().is_empty());
    assert_eq!(ledger.revocations(), [(topic.clone(), 0, Revoke::Clean)]);
    run.expect_all(&cluster, &topic);

    fs::write(&path, "none\n").unwrap();
    run.wait_until("all is given up", |status| status.partitions().is_empty());
    assert!(cluster.has_committed_all(&topic, &topic));
}

fn the_binary_follows_its_partitions_file(kafka: &dyn Brokers) {
    let topic = kafka.topic(2);
    kafka.fill(&topic, 1);
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("partitions");
    fs::write(&path, format!("{topic}:0\n")).unwrap();
    let process = binary::run(&[
        ("bootstrap.servers", &kafka.bootstrap()),
        ("group.id", &topic),
        ("run.partitions.file", path.to_str().unwrap()),
        ("sink.format", "value"),
    ]);
    assert_eq!(process.lines(1), ["0:0;"]);
    fs::write(&path, "").unwrap();
    process.wait_for_log("the file lists no partitions");
    kafka.fill_partitions(&topic, 0..1, 1);
    assert_eq!(process.lines(1), ["0:1;"]);

    fs::write(&path, format!("{topic}:1\n")).unwrap();
    assert_eq!(process.lines(1), ["1:0;"]);
    kafka.fill(&topic, 1);
    assert_eq!(process.lines(1), ["1:1;"]);
}
