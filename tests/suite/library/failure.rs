//! What follows when a handler's call returns an error or panics.

use std::error::Error as _;
use std::io;
use std::time::Duration;

use pinlane::{ErrorKind, Failure, Revoke};

use super::spy::{FLUSH, Spy, T, push};
use super::{ALL_CAUSES, ENDLESS, assert_fails, filled, layered_error};
use crate::support::run::{Run, owning};

const DELAY: Duration = Duration::from_millis(300);

fn failing_at(offset: i64) -> Spy {
    Spy::default().on_record(
        move |_, record, _| if record.offset() == offset { Err(io::Error::other("no good"))? } else { Ok(()) },
    )
}

#[test]
fn a_retried_record_holds_up_only_its_own_partition() {
    let spy = Spy::default().on_record(|_, record, cx| match (record.partition().index(), record.offset()) {
        (0, 1) if cx.attempt() < 3 => Err(Failure::retry("busy", DELAY)),
        _ => Ok(()),
    });
    let mut driver = spy.drive(&[("run.flush.ms", "400")]);
    push(&mut driver, 0, 3).unwrap();
    push(&mut driver, 1, 1).unwrap();
    driver.advance(DELAY - Duration::from_millis(1)).unwrap();
    assert_eq!(spy.calls(), ["0@0", "0@1", "1@0"]);
    driver.advance(DELAY + Duration::from_millis(1)).unwrap();
    assert_eq!(spy.calls(), ["0@1 try 2", "flush 0:0..1 1:0..1", "0@1 try 3", "0@2"]);
    assert_eq!(driver.committed(T, 0), Some(1));
}

#[test]
fn a_retried_flush_gets_the_same_spans_and_commits_only_when_it_succeeds() {
    let spy =
        Spy::default().on_flush(|_, cx| if cx.attempt() == 1 { Err(Failure::retry("busy", DELAY)) } else { Ok(()) });
    let mut driver = spy.drive(&[]);
    push(&mut driver, 0, 1).unwrap();
    driver.advance(FLUSH).unwrap();
    push(&mut driver, 0, 1).unwrap();
    assert_eq!(driver.committed(T, 0), Some(0));
    driver.advance(DELAY).unwrap();
    assert_eq!(spy.calls(), ["0@0", "flush 0:0..1", "flush 0:0..1", "0@1"]);
    assert_eq!(driver.committed(T, 0), Some(1));
}

#[test]
fn nothing_is_delivered_until_a_retried_assigned_succeeds() {
    let spy =
        Spy::default().on_assigned(|_, cx| if cx.attempt() == 1 { Err(Failure::retry("busy", DELAY)) } else { Ok(()) });
    let mut driver = spy.drive(&[]);
    push(&mut driver, 0, 1).unwrap();
    assert_eq!(spy.calls(), [""; 0]);
    driver.advance(DELAY).unwrap();
    assert_eq!(spy.calls(), ["assigned [t-0, t-1]", "0@0"]);
}

#[test]
fn a_record_that_is_being_retried_does_not_delay_a_revocation() {
    let spy = Spy::default().on_record(|_, record, _| {
        if record.offset() == 1 { Err(Failure::retry("busy", Duration::MAX)) } else { Ok(()) }
    });
    let mut driver = spy.drive(&[]);
    push(&mut driver, 0, 3).unwrap();
    driver.revoke(T, &[0], Revoke::Clean).unwrap();
    driver.assign(T, &[0]).unwrap();
    assert_eq!(spy.calls(), ["0@0", "0@1", "flush 0:0..1", "revoked [t-0] Clean", "assigned [t-0]", "0@1"]);
}

#[test]
fn a_flush_that_never_succeeds_fails_the_stop() {
    let spy = Spy::default().on_flush(|_, _| Err(Failure::retry("busy", DELAY)));
    let mut driver = spy.drive(&[]);
    push(&mut driver, 0, 1).unwrap();
    assert_fails(driver.stop(), ErrorKind::Uncommitted, "run.drain.ms");
    assert_eq!(driver.committed(T, 0), Some(0));
}

#[test]
fn an_error_from_record_is_repeated_as_configured_then_flushes_and_stops() {
    let spy = failing_at(1);
    let mut driver = spy.drive(&[("run.retry.max", "2"), ("run.flush.ms", "600000")]);
    push(&mut driver, 0, 3).unwrap();
    assert_fails(driver.advance(60 * FLUSH), ErrorKind::Handler, "t-0 at offset 1");
    assert_eq!(spy.calls(), ["0@0", "0@1", "0@1 try 2", "0@1 try 3", "flush 0:0..1", "revoked [t-0, t-1] Clean"]);
    assert_eq!(driver.committed(T, 0), Some(1));
}

#[test]
fn run_returns_an_error_from_record_with_its_place_and_commits_up_to_it() {
    let (cluster, topic) = filled(1, 100);
    let run = failing_at(42).run(owning(&cluster, &topic).set("run.flush.ms", ENDLESS));
    let error = assert_fails(run.join(), ErrorKind::Handler, "no good");
    assert_eq!((error.partition(), error.offset()), (Some((&*topic, 0)), Some(42)));
    assert_eq!(error.source().unwrap().to_string(), "no good");
    assert_eq!(cluster.committed(&topic, &topic, 0), Some(42));
}

#[test]
fn a_driver_collects_dead_letters() {
    let spy = failing_at(1);
    let mut driver = spy.drive(&[("run.dead.letter.topic", "failed")]);
    push(&mut driver, 0, 3).unwrap();
    driver.stop().unwrap();
    assert!(driver.dead_letters().iter().map(|record| record.offset()).eq([1]));
    assert_eq!(driver.committed(T, 0), Some(3));
}

#[test]
fn a_handler_that_has_panicked_is_not_called_again() {
    let spy =
        Spy::default().on_record(|_, record, _| if record.offset() == 1 { panic!("out of cheese") } else { Ok(()) });
    let mut driver = spy.drive(&[]);
    let error = assert_fails(push(&mut driver, 0, 2), ErrorKind::Panic, "out of cheese");
    assert_eq!(error.offset(), Some(1));
    assert_fails(driver.stop(), ErrorKind::Panic, "out of cheese");
    assert_eq!(spy.calls(), ["0@0", "0@1"]);
    assert_eq!(driver.committed(T, 0), Some(0));
}

#[test]
fn an_error_from_another_call_is_that_handlers_last() {
    let cases = [
        (Spy::default().on_assigned(|_, _| Err("no good".into())), "assigned", 1, None),
        (Spy::default().on_flush(|_, _| Err("no good".into())), "flush", 3, Some(0)),
        (Spy::default().on_revoked(|_| Err("no good".into())), "revoked", 4, Some(1)),
    ];
    for (spy, name, count, committed) in cases {
        let mut driver = spy.driver(&[]);
        push(&mut driver, 0, 1).unwrap();
        let outcome = driver.assign(T, &[0, 1]).and_then(|()| driver.revoke(T, &[0], Revoke::Clean));
        assert_fails(outcome, ErrorKind::Handler, &format!("`{name}` failed: no good"));
        assert_fails(driver.stop(), ErrorKind::Handler, "no good");
        assert_eq!(spy.calls(), ["assigned [t-0, t-1]", "0@0", "flush 0:0..1", "revoked [t-0] Clean"][..count]);
        assert_eq!(driver.committed(T, 0), committed, "{name}");
    }
}

#[test]
fn a_handler_that_cannot_be_built_stops_the_runtime() {
    let (cluster, topic) = filled(2, 1);
    let run = Run::with(owning(&cluster, &topic), |worker| match worker.index() {
        0 => Ok(Spy::default()),
        index => Err(format!("{index} of {} has no database", worker.count()).into()),
    });
    assert_fails(run.join(), ErrorKind::Handler, "1 of 2 has no database");
    assert!(cluster.committed(&topic, &topic, 1) <= Some(0));
}

#[test]
fn a_call_that_fails_voids_its_acks() {
    let first_fails = |spy: &Spy, cx: &mut pinlane::Context<'_>, tag| {
        if cx.attempt() > 1 {
            return Ok(());
        }
        spy.keep(0, tag, cx.defer());
        drop(cx.defer());
        Err(Failure::retry("busy", DELAY))
    };
    let spy = Spy::default().on_record(move |spy, _, cx| first_fails(spy, cx, 0));
    let spy = spy.on_flush(move |spy, cx| first_fails(spy, cx, 1));
    let mut driver = spy.drive(&[]);
    push(&mut driver, 0, 1).unwrap();
    driver.advance(FLUSH + DELAY).unwrap();
    assert_eq!(driver.committed(T, 0), Some(1));
    spy.ack(0, 0).fail("void");
    spy.ack(0, 1).fail("void");
    driver.advance(Duration::ZERO).unwrap();
}

#[test]
fn a_rejected_record_is_not_retried_and_becomes_a_dead_letter_or_stops_the_runtime() {
    let rejecting = || {
        let on_record = |offset| if offset == 1 { Err(Failure::reject("not an order")) } else { Ok(()) };
        Spy::default().on_record(move |_, record, _| on_record(record.offset()))
    };
    let spy = rejecting();
    let mut driver = spy.drive(&[("run.retry.max", "5"), ("run.dead.letter.topic", "failed")]);
    push(&mut driver, 0, 3).unwrap();
    assert_eq!(spy.calls(), ["0@0", "0@1", "0@2"]);
    assert!(driver.dead_letters().iter().map(|record| record.offset()).eq([1]));

    let mut driver = rejecting().drive(&[("run.retry.max", "5")]);
    assert_fails(push(&mut driver, 0, 3), ErrorKind::Handler, "t-0 at offset 1: the handler failed: not an order");
    assert_eq!(driver.committed(T, 0), Some(1));
}

#[test]
fn a_fatal_failure_commits_up_to_its_record_and_stops_without_a_retry_or_a_dead_letter() {
    let spy = Spy::default()
        .on_record(|_, record, _| if record.offset() == 1 { Err(Failure::fatal("the disk is full")) } else { Ok(()) });
    let mut driver = spy.drive(&[("run.retry.max", "5"), ("run.dead.letter.topic", "failed")]);
    assert_fails(push(&mut driver, 0, 3), ErrorKind::Handler, "t-0 at offset 1: the handler failed: the disk is full");
    assert_eq!(spy.calls(), ["0@0", "0@1", "flush 0:0..1", "revoked [t-0, t-1] Clean"]);
    assert_eq!((driver.committed(T, 0), driver.dead_letters().len()), (Some(1), 0));
}

#[test]
fn an_error_shows_each_of_its_causes_once() {
    let spy = Spy::default().on_record(|_, _, _| Err(layered_error().into()));
    let error = push(&mut spy.drive(&[]), 0, 1).unwrap_err();
    assert_eq!(error.to_string(), format!("t-0 at offset 0: the handler failed: {ALL_CAUSES}"));
}
