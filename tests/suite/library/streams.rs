//! Streams on the caller's threads: each commits, seeks and closes on its own.

use std::thread;
use std::time::{Duration, Instant};

use pinlane::status::State;
use pinlane::testing::{Api, Fault};
use pinlane::{Config, Context, Error, ErrorKind, Event, Handle, Partition, Revoke, Runtime, Start, Stream};

use super::{assert_fails, filled};
use crate::support::run::{config, owning};
use crate::support::{Brokers, PATIENCE, wait_until};

on_both!(one_streams_commit_and_seek_leave_the_others_alone, closing_a_stream_passes_its_partitions_on_from_its_commit);

fn open<const N: usize>(config: Config) -> (Handle, [Stream; N]) {
    let runtime = Runtime::new(config).unwrap();
    (runtime.handle(), runtime.streams(N).unwrap().try_into().unwrap())
}

#[track_caller]
fn assigned(stream: &mut Stream) -> Vec<Partition> {
    match stream.poll(*PATIENCE).unwrap().0 {
        Event::Assigned(partitions) => partitions.to_vec(),
        other => panic!("expected an assignment, not {other:?}"),
    }
}

#[track_caller]
fn revoked(stream: &mut Stream) -> Revoke {
    match stream.poll(*PATIENCE).unwrap().0 {
        Event::Revoked(_, how) => how,
        other => panic!("expected a revocation, not {other:?}"),
    }
}

/// Expects these offsets of one partition, and returns the context of the last.
#[track_caller]
fn read(stream: &mut Stream, partition: i32, offsets: std::ops::Range<i64>) -> Context<'_> {
    let check = |event: Event<'_>, offset| {
        let is_due = matches!(event, Event::Record(r) if (r.partition().index(), r.offset()) == (partition, offset));
        assert!(is_due, "expected {partition}@{offset}, not {event:?}");
    };
    for offset in offsets.start..offsets.end - 1 {
        check(stream.poll(*PATIENCE).unwrap().0, offset);
    }
    let (event, cx) = stream.poll(*PATIENCE).unwrap();
    check(event, offsets.end - 1);
    cx
}

/// Commits nothing more.
pub fn poll_to_end(stream: &mut Stream) -> Result<(), Error> {
    loop {
        match stream.poll(*PATIENCE)?.0 {
            Event::End => return Ok(()),
            Event::Idle => panic!("the stream does not end"),
            _ => {}
        }
    }
}

fn one_streams_commit_and_seek_leave_the_others_alone(kafka: &dyn Brokers) {
    let topic = kafka.topic(2);
    kafka.fill(&topic, 50);
    let (_, [mut one, mut other]) = open(owning(kafka, &topic));
    let own = assigned(&mut one);
    assigned(&mut other);
    read(&mut one, 0, 0..10);
    read(&mut other, 1, 0..20);
    one.commit().wait().unwrap();
    let commits = kafka.commits(&topic, &topic);
    assert!(commits[0] == Some(10) && commits[1] <= Some(0), "{commits:?}");

    read(&mut one, 0, 10..11).seek(&own[0], Start::Offset(3));
    read(&mut one, 0, 3..5);
    read(&mut other, 1, 20..30);
    one.commit().wait().unwrap();
    other.commit().wait().unwrap();
    assert_eq!(kafka.commits(&topic, &topic), [Some(5), Some(30)]);
}

fn closing_a_stream_passes_its_partitions_on_from_its_commit(kafka: &dyn Brokers) {
    let topic = kafka.topic(2);
    kafka.fill_partitions(&topic, 0..1, 50);
    let (handle, [mut one, mut other]) =
        open(config(&kafka.bootstrap()).set("run.topics", &topic).set("group.id", &topic));
    let before = assigned(&mut one);
    assigned(&mut other);
    read(&mut one, 0, 0..10);
    one.commit();
    read(&mut one, 0, 10..20);
    one.close().unwrap();
    assert_eq!(kafka.commits(&topic, &topic)[0], Some(10));

    let after = assigned(&mut other);
    assert!(after[0].index() == 0 && after != before && !before[0].is_active());
    read(&mut other, 0, 10..50);
    other.commit();
    other.close().unwrap();
    assert_eq!(handle.status().state(), State::Stopped);
    assert_eq!(kafka.commits(&topic, &topic)[0], Some(50));
}

#[test]
fn a_dropped_stream_passes_on_from_its_first_open_ack_even_without_a_group() {
    let (cluster, topic) = filled(1, 50);
    let (_, [mut one, mut other]) = open(config(&cluster.bootstrap()).set("run.topics", &topic));
    assigned(&mut one);
    let _open = read(&mut one, 0, 0..8).defer();
    read(&mut one, 0, 8..20);
    one.commit().wait().unwrap();
    drop(one);
    assigned(&mut other);
    read(&mut other, 0, 7..50);
}

#[test]
fn a_commit_leaves_out_open_acks_and_close_waits_for_them() {
    let (cluster, topic) = filled(1, 50);
    let (handle, [mut stream]) = open(owning(&cluster, &topic));
    assigned(&mut stream);
    let ack = read(&mut stream, 0, 0..8).defer();
    read(&mut stream, 0, 8..20);
    stream.commit().wait().unwrap();
    assert_eq!(cluster.committed(&topic, &topic, 0), Some(7));

    let closing = thread::spawn(|| stream.close());
    wait_until("it drains", || handle.status().state() == State::Draining);
    ack.done();
    closing.join().unwrap().unwrap();
    assert_eq!(cluster.committed(&topic, &topic, 0), Some(20));
}

#[test]
fn an_ack_dropped_by_a_streams_user_is_the_error_of_a_later_poll() {
    let (cluster, topic) = filled(1, 50);
    let (_, [mut stream]) = open(owning(&cluster, &topic));
    assigned(&mut stream);
    drop(read(&mut stream, 0, 0..8).defer());
    assert_eq!(revoked(&mut stream), Revoke::Clean);
    stream.commit();
    assert_fails(poll_to_end(&mut stream), ErrorKind::Handler, "at offset 7: an Ack was dropped");
    assert_eq!(cluster.committed(&topic, &topic, 0), Some(7));
}

#[test]
fn a_handover_waits_for_the_poll_after_the_revocation() {
    let (cluster, topic) = filled(1, 10);
    let (handle, [mut stream]) = open(owning(&cluster, &topic));
    assigned(&mut stream);
    read(&mut stream, 0, 0..10);
    let gone = handle.unassign(&topic, &[0]);
    assert_eq!(revoked(&mut stream), Revoke::Clean);
    stream.commit().wait().unwrap();
    assert_eq!((cluster.committed(&topic, &topic, 0), handle.status().partitions().len()), (Some(10), 1));
    assert!(matches!(stream.poll(Duration::ZERO).unwrap().0, Event::Idle));
    thread::spawn(|| gone.wait()).join().unwrap().unwrap();
    assert!(handle.status().partitions().is_empty());
}

#[test]
fn a_seek_on_the_assignment_sets_the_start() {
    let (cluster, topic) = filled(1, 10);
    let (_, [mut stream]) = open(owning(&cluster, &topic));
    let (Event::Assigned(partitions), mut cx) = stream.poll(*PATIENCE).unwrap() else { panic!("not an assignment") };
    cx.seek(&partitions[0], Start::Offset(6));
    read(&mut stream, 0, 6..10).flush_soon();
    stream.close().unwrap();
    assert_eq!(cluster.committed(&topic, &topic, 0), Some(10));
}

#[test]
fn a_commit_that_is_never_stored_fails() {
    let (cluster, topic) = filled(1, 10);
    cluster.inject(Fault::hold(Api::OffsetCommit));
    let (_, [mut stream]) = open(owning(&cluster, &topic).set("run.drain.ms", 300));
    assigned(&mut stream);
    read(&mut stream, 0, 0..10);
    assert_fails(stream.commit().wait(), ErrorKind::Uncommitted, "run.drain.ms");
    assert_fails(stream.close(), ErrorKind::Uncommitted, "offsets 0 to 9");
}

#[test]
fn a_commit_after_a_clean_stop_succeeds_and_every_poll_says_end() {
    let (cluster, topic) = filled(1, 10);
    let (handle, [mut stream]) = open(owning(&cluster, &topic).set("run.until", "end"));
    assigned(&mut stream);
    read(&mut stream, 0, 0..10);
    revoked(&mut stream);
    stream.commit();
    // A loop that commits whenever it is idle must not fail for being a moment late.
    wait_until("the runtime has stopped", || {
        stream.poll(Duration::ZERO).unwrap();
        stream.commit().wait().unwrap();
        handle.status().state() == State::Stopped
    });
    poll_to_end(&mut stream).unwrap();
    stream.commit().wait().unwrap();
    assert!(matches!(stream.poll(*PATIENCE).unwrap().0, Event::End));
    assert_eq!(cluster.committed(&topic, &topic, 0), Some(10));
}

#[test]
fn a_poll_is_idle_after_its_wait_while_the_broker_is_silent() {
    let (cluster, topic) = filled(1, 10);
    let silence = cluster.inject(Fault::hold(Api::Fetch));
    let (_, [mut stream]) = open(owning(&cluster, &topic));
    assigned(&mut stream);
    wait_until("a fetch is held", || {
        matches!(stream.poll(Duration::ZERO).unwrap().0, Event::Idle) && silence.hits() > 0
    });
    let start = Instant::now();
    let wait = Duration::from_millis(50);
    assert!(matches!(stream.poll(wait).unwrap().0, Event::Idle) && start.elapsed() >= wait);
    silence.lift();
    read(&mut stream, 0, 0..10);
}

#[tokio::test]
async fn streams_of_two_runtimes_are_awaited_together_and_a_cancelled_wait_loses_nothing() {
    let clusters = [filled(1, 0), filled(1, 0)];
    let [(_, [mut one]), (_, [mut other])] = clusters.each_ref().map(|(cluster, topic)| open(owning(cluster, topic)));
    let mut seen = [Vec::new(), Vec::new()];
    for round in 0..40 {
        let (cluster, topic) = &clusters[round % 2];
        cluster.fill(topic, 3);
        while seen[0].len() + seen[1].len() < 3 * (round + 1) {
            let (side, stream) = tokio::select! {
                () = one.ready() => (0, &mut one),
                () = other.ready() => (1, &mut other),
                () = tokio::time::sleep(*PATIENCE) => panic!("neither stream is ready"),
            };
            if let Event::Record(record) = stream.poll(Duration::ZERO).unwrap().0 {
                seen[side].push(record.offset());
            }
        }
    }
    assert!(seen.iter().all(|offsets| offsets.iter().copied().eq(0..60)), "{seen:?}");
    one.commit().await.unwrap();
    assert_eq!(clusters.map(|(cluster, topic)| cluster.committed(&topic, &topic, 0) == Some(60)), [true, false]);
}

#[test]
fn a_streams_own_thread_can_wait_for_an_assignment_but_not_for_a_handover() {
    let (cluster, topic) = filled(1, 10);
    let (handle, [mut stream]) = open(owning(&cluster, &topic).set("run.partitions", ""));
    stream.poll(Duration::ZERO).unwrap();
    handle.assign(&topic, &[0], Start::Offset(4)).wait().unwrap();
    assigned(&mut stream);
    read(&mut stream, 0, 4..6);
    handle.assign(&topic, &[0], Start::Offset(1)).wait().unwrap();
    read(&mut stream, 0, 1..10);
    assert_fails(handle.unassign(&topic, &[0]).wait(), ErrorKind::Usage, "the thread that has to complete it");
    assert_eq!(revoked(&mut stream), Revoke::Clean);
}

#[test]
fn a_streams_own_thread_can_wait_for_a_handover_that_lacks_only_its_commit() {
    let (cluster, topic) = filled(1, 10);
    let (handle, [mut stream]) = open(owning(&cluster, &topic).set("run.drain.ms", 1000));
    assigned(&mut stream);
    read(&mut stream, 0, 0..10);
    cluster.inject(Fault::hold(Api::OffsetCommit));
    let handover = handle.unassign(&topic, &[0]);
    revoked(&mut stream);
    stream.commit();
    stream.poll(Duration::ZERO).unwrap();
    assert_fails(handover.wait(), ErrorKind::Uncommitted, "run.drain.ms");
}

#[test]
fn a_thread_that_has_passed_a_stream_on_can_wait_for_its_handover() {
    let (cluster, topic) = filled(1, 10);
    let (handle, [mut stream]) = open(owning(&cluster, &topic));
    let partition = assigned(&mut stream).remove(0);
    read(&mut stream, 0, 0..1);
    let (moved, has_moved) = std::sync::mpsc::channel();
    let reader = thread::spawn(move || {
        read(&mut stream, 0, 1..10);
        stream.poll(Duration::ZERO).unwrap();
        moved.send(()).unwrap();
        wait_until("the handover has begun", || !partition.is_active());
        revoked(&mut stream);
        stream.commit();
        poll_to_end(&mut stream)
    });
    has_moved.recv().unwrap();
    let outcome = handle.unassign(&topic, &[0]).wait();
    handle.stop();
    outcome.and(reader.join().unwrap()).unwrap();
    assert_eq!(cluster.committed(&topic, &topic, 0), Some(10));
}

#[test]
fn a_partition_of_another_stream_is_refused() {
    let (cluster, topic) = filled(2, 10);
    let (_, [mut one, mut other]) = open(owning(&cluster, &topic));
    assigned(&mut one);
    let theirs = assigned(&mut other);
    read(&mut one, 0, 0..1).pause(&theirs[0]);
    assert_fails(poll_to_end(&mut one), ErrorKind::Usage, "belongs to another worker");
    assert_fails(other.close(), ErrorKind::Usage, "belongs to another worker");
}

#[test]
fn no_streams_is_an_error() {
    let (cluster, topic) = filled(1, 0);
    assert_fails(Runtime::new(owning(&cluster, &topic)).unwrap().streams(0), ErrorKind::Usage, "not 0");
}

#[test]
#[cfg(feature = "cli")]
fn each_key_that_streams_ignore_is_named_in_the_log() {
    let (cluster, topic) = filled(1, 0);
    let config = Config::new().set("bootstrap.servers", cluster.bootstrap()).set("run.topics", topic);
    let config = config.set("run.workers", 2).set("run.dead.letter.topic", "failed").set("run.retry.max", "");
    let log = tempfile::NamedTempFile::new().unwrap();
    let subscriber = tracing_subscriber::fmt().with_writer(log.reopen().unwrap()).finish();
    tracing::subscriber::with_default(subscriber, || Runtime::new(config).unwrap().streams(1).unwrap());
    let log = std::fs::read_to_string(log.path()).unwrap();
    let notes = log.lines().filter_map(|line| line.split_once(": has no effect")?.0.rsplit(' ').next());
    assert_eq!(notes.collect::<Vec<_>>(), ["run.workers", "run.dead.letter.topic"]);
}
