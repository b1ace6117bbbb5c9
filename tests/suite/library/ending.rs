//! Under `run.until=end`, the runtime stops when the work is done, and not when it has only been delivered.

use pinlane::status::{State, Waiting};
use pinlane::{Config, ErrorKind};

use super::spy::Spy;
use super::{ENDLESS, assert_fails, filled};
use crate::support::Brokers;
use crate::support::run::{Run, owning, partition};

on_both!(partitions_stay_active_until_their_acks_are_done);

fn to_the_end(kafka: &dyn Brokers, topic: &str) -> Config {
    owning(kafka, topic).set("run.until", "end").set("run.flush.ms", ENDLESS)
}

/// Returns once the conductor has stored a commit that was made after the last delivery, and so has had every chance
/// to begin a stop.
fn commit_after_the_last_delivery(run: &mut Run, spy: &Spy, topic: &str) {
    run.wait_until("all is delivered", |status| {
        spy.acks() == 2 && partition(status, topic, 0).is_some_and(|it| it.waiting() == Some(Waiting::End))
    });
    spy.ack(0, 0).done();
    run.wait_until("the first is committed", |status| {
        partition(status, topic, 0).is_some_and(|it| it.committed() == Some(1))
    });
}

fn partitions_stay_active_until_their_acks_are_done(kafka: &dyn Brokers) {
    let topic = kafka.topic(1);
    kafka.fill(&topic, 2);
    let spy = Spy::deferring();
    let mut run = spy.run(to_the_end(kafka, &topic).set("run.drain.ms", ENDLESS));
    commit_after_the_last_delivery(&mut run, &spy, &topic);
    assert!(spy.partition(0).is_active() && run.status().state() == State::Running);
    spy.ack(0, 1).done();
    run.join().unwrap();
    assert_eq!(kafka.commits(&topic, &topic), [Some(2)]);
}

#[test]
fn the_last_flush_comes_while_its_partitions_are_active() {
    let (cluster, topic) = filled(3, 10);
    let spy = Spy::default().on_flush(|_, cx| {
        let is_wanted = cx.spans().iter().all(|span| span.partition().is_active());
        let ack = cx.defer();
        if is_wanted {
            ack.done();
        }
        Ok(())
    });
    spy.run(to_the_end(&cluster, &topic)).join().unwrap();
    assert_eq!(cluster.commits(&topic, &topic), [Some(10); 3]);
}

#[test]
fn acks_that_wait_for_revoked_get_it_after_the_drain_time_and_may_not_be_dropped() {
    for finishes in [true, false] {
        let (cluster, topic) = filled(1, 1);
        let spy = Spy::deferring().on_revoked(move |spy| {
            let ack = spy.ack(0, 0);
            if finishes {
                ack.done();
            }
            Ok(())
        });
        let outcome = spy.run(to_the_end(&cluster, &topic).set("run.drain.ms", 2000)).join();
        if finishes {
            outcome.unwrap();
        } else {
            assert_fails(outcome, ErrorKind::Handler, "at offset 0: an Ack was dropped");
        }
        assert_eq!(cluster.commits(&topic, &topic), [Some(i64::from(finishes))]);
    }
}
