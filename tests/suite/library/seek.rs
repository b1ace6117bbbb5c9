//! Seeks and pauses, alone and against the other things that happen to a partition.

use std::sync::mpsc;
use std::time::{Duration, SystemTime};

use pinlane::status::Waiting;
use pinlane::testing::{Api, Fault};
use pinlane::{Context, ErrorKind, Failure, Handler, Partition, Record, Revoke, Start};

use super::spy::{FLUSH, Spy, T, push, steer};
use super::{assert_fails, filled};
use crate::support::Brokers;
use crate::support::ledger::Ledger;
use crate::support::run::{Run, owning, partition};

on_both!(a_seek_past_the_end_stops_the_runtime_whatever_the_reset_policy);

#[test]
fn a_seek_in_assigned_sets_the_start() {
    let second = Start::Time(SystemTime::UNIX_EPOCH + Duration::from_millis(1));
    for (start, first) in [(Start::Offset(2), 2), (Start::Earliest, 0), (Start::Latest, 3), (second, 1)] {
        let spy = Spy::default().on_assigned(move |spy, cx| {
            cx.seek(&spy.partition(0), start);
            Ok(())
        });
        let mut driver = spy.driver(&[]);
        push(&mut driver, 0, 1).unwrap();
        driver.advance(FLUSH).unwrap();
        push(&mut driver, 0, 2).unwrap();
        driver.assign(T, &[0]).unwrap();
        push(&mut driver, 0, 1).unwrap();
        driver.advance(FLUSH).unwrap();
        let expected = (first..4).map(|offset| format!("0@{offset}")).chain([format!("flush 0:{first}..4")]);
        assert_eq!(spy.calls()[1..], expected.collect::<Vec<_>>(), "{start:?}");
    }
}

#[test]
fn a_later_seek_drops_only_what_has_not_been_delivered() {
    let spy = Spy::default().on_record(|_, record, cx| {
        if record.offset() == 1 {
            cx.seek(record.partition(), Start::Offset(4));
        }
        Ok(())
    });
    let mut driver = spy.driver(&[]);
    push(&mut driver, 0, 5).unwrap();
    driver.assign(T, &[0]).unwrap();
    driver.advance(FLUSH).unwrap();
    assert_eq!(spy.calls(), ["assigned [t-0]", "0@0", "0@1", "0@4", "flush 0:0..2 0:4..5"]);
    assert_eq!(driver.committed(T, 0), Some(5));
}

#[test]
fn the_commit_follows_a_seek_either_way_once_earlier_work_is_done() {
    for target in [1, 9] {
        let spy = Spy::default().on_record(|spy, record, cx| {
            if record.offset() == 3 {
                spy.keep(0, 3, cx.defer());
                cx.pause(record.partition());
            }
            Ok(())
        });
        let mut driver = spy.drive(&[]);
        push(&mut driver, 0, 10).unwrap();
        steer(&mut driver, 0, move |cx, partition| cx.seek(partition, Start::Offset(target))).unwrap();
        driver.advance(FLUSH).unwrap();
        assert_eq!(driver.committed(T, 0), Some(3));
        spy.ack(0, 3).done();
        assert_eq!(driver.committed(T, 0), Some(target));
    }
}

#[test]
fn a_pause_holds_one_partition_and_a_resume_goes_on_where_it_stopped() {
    let spy = Spy::default();
    let mut driver = spy.drive(&[]);
    push(&mut driver, 0, 1).unwrap();
    steer(&mut driver, 0, |cx, partition| cx.pause(partition)).unwrap();
    push(&mut driver, 0, 2).unwrap();
    push(&mut driver, 1, 1).unwrap();
    assert_eq!(spy.partition(0).lag(), Some(2));
    steer(&mut driver, 0, |cx, partition| cx.resume(partition)).unwrap();
    assert_eq!(spy.calls(), ["0@0", "flush 0:0..1", "1@0", "flush 1:0..1", "0@1", "0@2"]);
    assert_eq!(spy.partition(0).lag(), Some(0));
}

#[test]
fn a_pause_ends_with_its_ownership() {
    let spy = Spy::default();
    let mut driver = spy.drive(&[]);
    steer(&mut driver, 0, |cx, partition| cx.pause(partition)).unwrap();
    push(&mut driver, 0, 1).unwrap();
    driver.revoke(T, &[0], Revoke::Lost).unwrap();
    driver.assign(T, &[0]).unwrap();
    assert_eq!(spy.calls(), ["revoked [t-0] Lost", "assigned [t-0]", "0@0"]);
}

#[test]
fn a_pause_and_the_limit_of_open_acks_do_not_lift_each_other() {
    let spy = Spy::deferring();
    let mut driver = spy.drive(&[("run.deferred.max", "1")]);
    push(&mut driver, 0, 2).unwrap();
    steer(&mut driver, 0, |cx, partition| cx.resume(partition)).unwrap();
    steer(&mut driver, 0, |cx, partition| cx.pause(partition)).unwrap();
    spy.ack(0, 0).done();
    driver.advance(FLUSH).unwrap();
    assert_eq!(spy.calls(), ["0@0", "flush 0:0..1"]);
    steer(&mut driver, 0, |cx, partition| cx.resume(partition)).unwrap();
    assert_eq!(spy.calls(), ["0@1"]);
}

#[test]
fn a_partition_from_an_ended_ownership_is_refused() {
    let spy = Spy::default();
    let mut driver = spy.drive(&[]);
    let stale = spy.partition(0);
    driver.revoke(T, &[0], Revoke::Clean).unwrap();
    driver.assign(T, &[0]).unwrap();
    spy.in_next_flush(move |cx| cx.seek(&stale, Start::Earliest));
    assert_fails(driver.advance(FLUSH), ErrorKind::Usage, "has been revoked");
}

#[test]
fn steering_a_partition_in_its_last_flush_does_nothing() {
    let spy = Spy::default();
    let mut driver = spy.drive(&[]);
    push(&mut driver, 0, 2).unwrap();
    let leaving = spy.partition(0);
    spy.in_next_flush(move |cx| cx.seek(&leaving, Start::Offset(0)));
    driver.stop().unwrap();
    assert_eq!(driver.committed(T, 0), Some(2));
}

#[test]
fn a_driver_refuses_a_seek_past_the_end() {
    let mut driver = Spy::default().drive(&[]);
    let outcome = steer(&mut driver, 0, |cx, partition| cx.seek(partition, Start::Offset(1)));
    assert_fails(outcome, ErrorKind::Offset, "t-0 at offset 1: cannot seek");
}

fn a_seek_past_the_end_stops_the_runtime_whatever_the_reset_policy(kafka: &dyn Brokers) {
    let topic = kafka.topic(1);
    kafka.fill(&topic, 10);
    let mut run = Run::start(owning(kafka, &topic).set("auto.offset.reset", "earliest"), &Ledger::new());
    run.expect_all(kafka, &topic);
    run.handle.assign(&topic, &[0], Start::Offset(11));
    assert_fails(run.join(), ErrorKind::Offset, "offset 11 is past the end of the log, which holds 0 to 10");
    assert_eq!(kafka.commits(&topic, &topic), [Some(10)]);
}

#[test]
fn a_lookup_for_an_earlier_seek_does_not_undo_a_later_one() {
    let (cluster, topic) = filled(1, 10);
    let ledger = Ledger::new();
    let mut run = Run::start(owning(&cluster, &topic), &ledger);
    run.expect_all(&cluster, &topic);
    let late = cluster.inject(Fault::hold(Api::ListOffsets).times(1));
    run.handle.assign(&topic, &[0], Start::Earliest).wait().unwrap();
    run.wait_until("the lookup is held", |_| late.hits() == 1);
    run.handle.assign(&topic, &[0], Start::Offset(8)).wait().unwrap();
    late.lift();
    cluster.fill(&topic, 1);
    run.wait_until("the new record is handled", |_| ledger.has_reached(&topic, &[11]));
    assert_eq!(ledger.offsets(&topic, 0)[10..], [8, 9, 10]);
}

#[test]
fn a_paused_partition_loses_nothing_when_its_prefetch_is_dropped_for_want_of_memory() {
    let (cluster, topic) = filled(2, 60_000);
    let spy = Spy::default().on_record(|_, record, cx| {
        if (record.partition().index(), record.offset()) == (0, 150) {
            cx.pause(record.partition());
        }
        Ok(())
    });
    let mut run = spy.run(owning(&cluster, &topic).set("run.memory", "1MiB"));
    run.wait_until("the other is done", |_| cluster.commits(&topic, &topic) == [Some(151), Some(60_000)]);
    assert_eq!(partition(&run.status(), &topic, 0).unwrap().waiting(), Some(Waiting::Paused));
    let paused = spy.partition(0);
    spy.in_next_flush(move |cx| cx.resume(&paused));
    run.wait_until("both are done", |_| cluster.has_committed_all(&topic, &topic));
    let offsets = spy.calls().into_iter().filter_map(|call| call.strip_prefix("0@")?.parse::<i64>().ok());
    assert!(offsets.eq(0..60_000));
}

#[test]
fn a_seek_from_the_last_record_is_followed_under_until_end() {
    let (cluster, topic) = filled(1, 5);
    let run = Run::with(owning(&cluster, &topic).set("run.until", "end"), |_| Ok(Rewind(50)));
    let handle = run.handle.clone();
    run.join().unwrap();
    assert_eq!((handle.status().counters().records(), cluster.committed(&topic, &topic, 0)), (5 * 51, Some(5)));
}

/// Goes back from offset 4 to the start, this many times.
struct Rewind(u32);

impl Handler for Rewind {
    fn record(&mut self, record: Record<'_>, cx: &mut Context<'_>) -> Result<(), Failure> {
        if record.offset() == 4 && self.0 > 0 {
            self.0 -= 1;
            cx.seek(record.partition(), Start::Offset(0));
        }
        Ok(())
    }

    fn flush(&mut self, _: &mut Context<'_>) -> Result<(), Failure> {
        Ok(())
    }
}

#[test]
fn a_span_starts_at_the_offset_sought_even_if_retention_has_taken_it() {
    struct Resume(mpsc::Sender<(i64, i64)>);
    impl Handler for Resume {
        fn assigned(&mut self, partitions: &[Partition], cx: &mut Context<'_>) -> Result<(), Failure> {
            cx.seek(&partitions[0], Start::Offset(3));
            Ok(())
        }
        fn record(&mut self, _: Record<'_>, _: &mut Context<'_>) -> Result<(), Failure> {
            Ok(())
        }
        fn flush(&mut self, cx: &mut Context<'_>) -> Result<(), Failure> {
            Ok(cx.spans().iter().try_for_each(|span| self.0.send((span.from(), span.next())))?)
        }
    }
    let (cluster, topic) = filled(1, 10);
    let (sender, spans) = mpsc::channel();
    cluster.delete_records(&topic, 0, 7);
    let config = owning(&cluster, &topic).set("run.until", "end").set("auto.offset.reset", "earliest");
    Run::with(config, move |_| Ok(Resume(sender.clone()))).join().unwrap();
    assert_eq!(spans.try_iter().fold(3, |last, (from, next)| if from == last { next } else { -1 }), 10);
}

#[test]
fn a_partition_of_small_chunks_gets_as_many_bytes_a_turn_as_one_of_large_ones() {
    let spy = Spy::default();
    let mut driver = spy.driver(&[]);
    driver.assign(T, &[0, 1]).unwrap();
    let both = [spy.partition(0), spy.partition(1)];
    let paused = both.clone();
    spy.in_next_flush(move |cx| paused.iter().for_each(|partition| cx.pause(partition)));
    driver.advance(FLUSH).unwrap();
    for _ in 0..5 {
        driver.push(T, 0, None, Some(&[0; 1 << 16])).unwrap();
        driver.push(T, 1, None, Some(b"small")).unwrap();
    }
    spy.calls();
    spy.in_next_flush(move |cx| both.iter().for_each(|partition| cx.resume(partition)));
    driver.advance(FLUSH).unwrap();
    assert_eq!(spy.calls(), ["0@0", "1@0", "1@1", "1@2", "1@3", "1@4", "0@1", "0@2", "0@3", "0@4"]);
}
