//! How a handler learns that its `Ack`s no longer count.

use std::sync::{Mutex, mpsc};

use pinlane::{ErrorKind, Revoke};

use super::assert_fails;
use super::spy::{FLUSH, Spy, T, push};
use crate::support::run::owning;
use crate::support::{Brokers, wait_until};

on_both!(a_partition_is_disowned_at_the_end_of_the_drain_even_while_its_worker_is_blocked);

#[test]
fn a_partition_stays_owned_while_a_clean_revocation_waits_for_its_acks() {
    let spy = Spy::deferring().noting_released();
    let mut driver = spy.drive(&[]);
    push(&mut driver, 0, 1).unwrap();
    let partition = spy.partition(0);
    driver.revoke(T, &[0], Revoke::Clean).unwrap();
    driver.assign(T, &[0]).unwrap();
    assert_eq!(spy.calls(), ["0@0", "flush 0:0..1", "revoked [t-0] Clean"]);
    assert!(partition.is_owned() && !partition.is_active());
    spy.ack(0, 0).done();
    assert_eq!(driver.committed(T, 0), Some(1));
    assert_eq!(spy.calls(), ["released [t-0]", "assigned [t-0]"]);
    assert!(!partition.is_owned() && spy.partition(0).is_owned() && spy.partition(1).is_owned());
}

#[test]
fn released_comes_once_after_a_loss_and_after_a_drain_that_runs_out() {
    let spy = Spy::deferring().noting_released();
    let mut driver = spy.drive(&[]);
    push(&mut driver, 0, 1).unwrap();
    push(&mut driver, 1, 1).unwrap();
    driver.revoke(T, &[0], Revoke::Lost).unwrap();
    assert_eq!(spy.calls(), ["0@0", "1@0", "revoked [t-0] Lost", "released [t-0]"]);
    driver.revoke(T, &[1], Revoke::Clean).unwrap();
    driver.advance(19 * FLUSH).unwrap();
    assert_eq!(spy.calls(), ["flush 1:0..1", "revoked [t-1] Clean"]);
    driver.advance(FLUSH).unwrap();
    driver.stop().unwrap();
    assert_eq!(spy.calls(), ["released [t-1]"]);
}

fn a_partition_is_disowned_at_the_end_of_the_drain_even_while_its_worker_is_blocked(kafka: &dyn Brokers) {
    let topic = kafka.topic(1);
    kafka.fill(&topic, 1);
    let (unblock, blocked) = mpsc::channel::<()>();
    let blocked = Mutex::new(blocked);
    let spy = Spy::default().noting_released().on_record(move |_, _, _| Ok(blocked.lock().unwrap().recv()?));
    let run = spy.run(owning(kafka, &topic).set("run.drain.ms", 2000));
    wait_until("the handler blocks", || spy.calls().iter().any(|call| call == "0@0"));
    let partition = spy.partition(0);
    assert!(partition.is_owned());

    assert_fails(run.handle.unassign(&topic, &[0]).wait(), ErrorKind::Uncommitted, "run.drain.ms");
    assert!(!partition.is_owned());
    unblock.send(()).unwrap();
    run.stop().unwrap();
    assert_eq!(spy.calls(), [format!("revoked [{topic}-0] Lost"), format!("released [{topic}-0]")]);
}
