//! Deferred work: what an open `Ack` holds back, and what becomes of one that is late, dropped or forgotten.

use std::thread;
use std::time::Duration;

use pinlane::status::Waiting;
use pinlane::{ErrorKind, Event, Revoke, Runtime, Start};

use super::spy::{FLUSH, Spy, T, push};
use super::{assert_fails, filled};
use crate::support::Brokers;
use crate::support::ledger::Ledger;
use crate::support::run::{Run, owning, partition};

on_both!(
    an_ack_from_an_earlier_ownership_does_not_rewind_the_commit,
    an_ack_taken_when_a_stream_is_idle_holds_all_since_its_last_commit,
);

#[test]
fn acks_finish_in_any_order_on_any_thread_and_the_commit_waits_for_the_oldest() {
    let spy = Spy::deferring();
    let mut driver = spy.drive(&[]);
    push(&mut driver, 0, 4).unwrap();
    driver.advance(FLUSH).unwrap();
    for (offset, committed) in [(2, 0), (0, 1), (3, 1), (1, 4)] {
        let ack = spy.ack(0, offset);
        thread::spawn(|| ack.done()).join().unwrap();
        assert_eq!(driver.committed(T, 0), Some(committed));
    }
}

#[test]
fn a_finished_ack_still_needs_a_flush() {
    let spy = Spy::default().on_record(|_, _, cx| {
        cx.defer().done();
        Ok(())
    });
    let mut driver = spy.drive(&[]);
    push(&mut driver, 0, 1).unwrap();
    assert_eq!(driver.committed(T, 0), Some(0));
    driver.advance(FLUSH).unwrap();
    assert_eq!(driver.committed(T, 0), Some(1));
}

#[test]
fn an_ack_from_flush_holds_all_of_its_spans() {
    let spy = Spy::default().on_flush(|spy, cx| {
        spy.keep(0, cx.spans()[0].from(), cx.defer());
        Ok(())
    });
    let mut driver = spy.drive(&[]);
    for _ in 0..2 {
        push(&mut driver, 0, 2).unwrap();
        push(&mut driver, 1, 3).unwrap();
        driver.advance(FLUSH).unwrap();
    }
    assert_eq!([driver.committed(T, 0), driver.committed(T, 1)], [Some(0), Some(0)]);
    spy.ack(0, 0).done();
    assert_eq!([driver.committed(T, 0), driver.committed(T, 1)], [Some(2), Some(3)]);
    spy.ack(0, 2).done();
    assert_eq!([driver.committed(T, 0), driver.committed(T, 1)], [Some(4), Some(6)]);
}

#[test]
fn an_ack_from_idle_holds_all_since_the_last_flush() {
    let spy = Spy::default().on_idle(|spy, cx| {
        spy.keep(0, spy.acks() as i64, cx.defer());
        Ok(())
    });
    let mut driver = spy.drive(&[]);
    push(&mut driver, 0, 1).unwrap();
    driver.advance(FLUSH).unwrap();
    push(&mut driver, 0, 1).unwrap();
    push(&mut driver, 1, 1).unwrap();
    driver.advance(FLUSH).unwrap();
    assert_eq!([driver.committed(T, 0), driver.committed(T, 1)], [Some(0), Some(0)]);
    for (ack, committed) in [(0, [1, 0]), (2, [1, 1]), (1, [2, 1])] {
        spy.ack(0, ack).done();
        assert_eq!([driver.committed(T, 0), driver.committed(T, 1)], committed.map(Some));
    }
}

#[test]
fn an_ack_from_assigned_holds_the_other_partitions_unflushed_records() {
    let spy = Spy::default();
    let mut driver = spy.drive(&[]);
    push(&mut driver, 0, 2).unwrap();
    spy.clone().on_assigned(|spy, cx| {
        spy.keep(0, 0, cx.defer());
        Ok(())
    });
    driver.assign(T, &[2]).unwrap();
    driver.advance(FLUSH).unwrap();
    assert_eq!(driver.committed(T, 0), Some(0));
    spy.ack(0, 0).done();
    assert_eq!(driver.committed(T, 0), Some(2));
}

fn an_ack_taken_when_a_stream_is_idle_holds_all_since_its_last_commit(kafka: &dyn Brokers) {
    for commits_first in [false, true] {
        let topic = kafka.topic(1);
        kafka.fill(&topic, 5);
        let mut stream = Runtime::new(owning(kafka, &topic)).unwrap().streams(1).unwrap().remove(0);
        let mut seen = 0;
        let ack = loop {
            match stream.poll(Duration::from_millis(10)).unwrap() {
                (Event::Record(_), _) => seen += 1,
                (Event::Idle, mut cx) if seen == 5 => break cx.defer(),
                _ => {}
            }
        };
        if !commits_first {
            stream.poll(Duration::ZERO).unwrap();
        }
        stream.commit().wait().unwrap();
        assert_eq!(kafka.commits(&topic, &topic), [Some(0)]);
        ack.done();
        stream.commit().wait().unwrap();
        assert_eq!(kafka.commits(&topic, &topic), [Some(5)]);
    }
}

#[test]
fn a_dropped_or_failed_ack_stops_the_runtime_and_names_its_offset() {
    for text in ["dropped", "no good"] {
        let spy = Spy::deferring();
        let mut driver = spy.drive(&[]);
        push(&mut driver, 0, 3).unwrap();
        spy.ack(0, 0).done();
        spy.ack(0, 2).done();
        if text == "dropped" {
            drop(spy.ack(0, 1))
        } else {
            spy.ack(0, 1).fail(text)
        }
        let error = assert_fails(driver.advance(Duration::ZERO), ErrorKind::Handler, text);
        assert_eq!((error.partition(), error.offset()), (Some((T, 0)), Some(1)));
        assert_eq!(driver.committed(T, 0), Some(1));
    }
}

#[test]
fn a_handover_waits_for_open_acks() {
    let spy = Spy::deferring();
    let mut driver = spy.drive(&[]);
    push(&mut driver, 0, 1).unwrap();
    driver.revoke(T, &[0], Revoke::Clean).unwrap();
    driver.assign(T, &[0]).unwrap();
    driver.advance(10 * FLUSH).unwrap();
    assert_eq!(spy.calls(), ["0@0", "flush 0:0..1", "revoked [t-0] Clean"]);
    spy.ack(0, 0).done();
    assert_eq!(driver.committed(T, 0), Some(1));
    assert_eq!(spy.calls(), ["assigned [t-0]"]);
}

#[test]
fn an_ack_dropped_while_draining_holds_the_commit_and_ends_the_wait() {
    let spy = Spy::deferring();
    let mut driver = spy.drive(&[]);
    push(&mut driver, 0, 3).unwrap();
    driver.revoke(T, &[0], Revoke::Clean).unwrap();
    spy.ack(0, 0).done();
    let _still_open = spy.ack(0, 2);
    drop(spy.ack(0, 1));
    spy.calls();
    driver.assign(T, &[0]).unwrap();
    assert_eq!(spy.calls(), ["assigned [t-0]", "0@1", "0@2"]);
    assert_eq!(driver.committed(T, 0), Some(1));
}

#[test]
fn acks_do_nothing_after_their_ownership_has_ended() {
    for how in [Revoke::Lost, Revoke::Clean] {
        let spy = Spy::deferring();
        let mut driver = spy.drive(&[]);
        push(&mut driver, 0, 3).unwrap();
        let [done, failed, dropped] = [0, 1, 2].map(|offset| spy.ack(0, offset));
        driver.revoke(T, &[0], how).unwrap();
        driver.advance(20 * FLUSH).unwrap();
        driver.assign(T, &[0]).unwrap();
        assert_eq!(spy.acks(), 3);

        done.done();
        failed.fail("too late");
        drop(dropped);
        driver.advance(FLUSH).unwrap();
        assert_eq!(driver.committed(T, 0), Some(0), "{how:?}");
    }
}

fn an_ack_from_an_earlier_ownership_does_not_rewind_the_commit(kafka: &dyn Brokers) {
    let topic = kafka.topic(1);
    kafka.fill(&topic, 101);
    let spy = Spy::default().on_record(|spy, record, cx| {
        if record.offset() == 100 {
            spy.keep(0, 100, cx.defer());
        }
        Ok(())
    });
    let mut first = spy.run(owning(kafka, &topic).set("run.drain.ms", 2000));
    first.wait_until("the record is held", |_| spy.acks() == 1 && kafka.commits(&topic, &topic) == [Some(100)]);
    assert_fails(first.handle.unassign(&topic, &[0]).wait(), ErrorKind::Uncommitted, "offsets 100 to 100");

    kafka.fill(&topic, 399);
    Run::start(owning(kafka, &topic).set("run.until", "end"), &Ledger::new()).join().unwrap();
    first.handle.assign(&topic, &[0], Start::Committed).wait().unwrap();
    first.wait_until("it has a start", |status| partition(status, &topic, 0).is_some_and(|p| p.start() == Some(500)));
    spy.ack(0, 100).done();
    first.stop().unwrap();
    assert_eq!(kafka.commits(&topic, &topic), [Some(500)]);
}

#[test]
fn at_the_limit_of_open_acks_one_partition_waits_while_flushes_go_on() {
    let spy = Spy::deferring();
    let mut driver = spy.drive(&[("run.deferred.max", "2")]);
    push(&mut driver, 0, 4).unwrap();
    push(&mut driver, 1, 1).unwrap();
    driver.advance(FLUSH).unwrap();
    assert_eq!(spy.calls(), ["0@0", "0@1", "1@0", "flush 0:0..2 1:0..1"]);
    spy.ack(0, 1).done();
    driver.advance(Duration::ZERO).unwrap();
    assert_eq!(spy.calls(), ["0@2"]);
}

#[test]
fn waiting_at_the_limit_of_open_acks_for_too_long_counts_as_stuck() {
    let spy = Spy::deferring();
    let mut driver = spy.drive(&[("run.deferred.max", "2")]);
    push(&mut driver, 0, 4).unwrap();
    driver.advance(299 * FLUSH).unwrap();
    spy.ack(0, 0).done();
    driver.advance(299 * FLUSH).unwrap();
    assert_fails(driver.advance(2 * FLUSH), ErrorKind::Stuck, "t-0 at offset 1: none of 2 open Acks");
}

#[test]
fn a_forgotten_ack_shows_in_the_status_and_fails_the_stop() {
    let (cluster, topic) = filled(2, 5000);
    let spy = Spy::default().on_record(|spy, record, cx| {
        match (record.partition().index(), record.offset()) {
            (0, 7) => spy.keep(0, 7, cx.defer()),
            _ => cx.defer().done(),
        }
        Ok(())
    });
    let mut run = spy.run(owning(&cluster, &topic).set("run.drain.ms", 500));
    run.wait_until("all the rest is done", |status| {
        status.counters().records() == 10_000 && cluster.commits(&topic, &topic) == [Some(7), Some(5000)]
    });
    run.wait_until("the status names it", |status| {
        partition(status, &topic, 0).unwrap().oldest_ack().is_some_and(|(offset, age)| offset == 7 && !age.is_zero())
    });
    assert_fails(run.stop(), ErrorKind::Uncommitted, "offsets 7 to 4999");
    assert_eq!(cluster.committed(&topic, &topic, 0), Some(7));
}

#[test]
fn a_partition_at_the_limit_says_so_and_goes_on_in_the_middle_of_its_batch() {
    let (cluster, topic) = filled(1, 250);
    let spy = Spy::deferring();
    let mut run = spy.run(owning(&cluster, &topic).set("run.deferred.max", 10));
    run.wait_until("it waits", |status| {
        partition(status, &topic, 0).is_some_and(|p| p.waiting() == Some(Waiting::Acks))
    });
    for first in (0..250).step_by(10) {
        run.wait_until("ten are open", |_| spy.acks() == 10);
        let acks: Vec<_> = (first..first + 10).map(|offset| spy.ack(0, offset)).collect();
        acks.into_iter().rev().for_each(|ack| ack.done());
    }
    run.stop().unwrap();
    assert_eq!(cluster.committed(&topic, &topic, 0), Some(250));
}
