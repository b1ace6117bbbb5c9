//! Moving partitions between workers, by hand and by load.

use std::thread;
use std::time::Duration;

use pinlane::{Config, Context, ErrorKind, Failure, Handler, Partition, Record, Revoke, Status};

use super::service::{Service, ms};
use super::{assert_fails, key_at, write};
use crate::support::Brokers;
use crate::support::ledger::Ledger;
use crate::support::run::{self, Clerk, Run, owning, partition};

on_both!(
    moves_lose_repeat_and_reorder_nothing_and_cause_no_rebalance,
    a_move_takes_along_what_is_finished_beyond_the_commit,
    hot_partitions_are_spread_with_their_sets_and_then_stay,
);

fn worker_of(status: &Status, topic: &str, index: i32) -> Option<usize> {
    partition(status, topic, index).map(|partition| partition.worker())
}

/// A clerk that takes this long for each record.
struct SlowClerk(Clerk, Duration);

impl Handler for SlowClerk {
    fn record(&mut self, record: Record<'_>, cx: &mut Context<'_>) -> Result<(), Failure> {
        thread::sleep(self.1);
        self.0.record(record, cx)
    }

    fn flush(&mut self, cx: &mut Context<'_>) -> Result<(), Failure> {
        self.0.flush(cx)
    }

    fn assigned(&mut self, partitions: &[Partition], cx: &mut Context<'_>) -> Result<(), Failure> {
        self.0.assigned(partitions, cx)
    }

    fn revoked(&mut self, partitions: &[Partition], how: Revoke) -> Result<(), Failure> {
        self.0.revoked(partitions, how)
    }
}

fn run_slowly(config: Config, time: Duration) -> Run {
    let ledger = Ledger::new();
    let shared = ledger.clone();
    let mut run = Run::with(config, move |worker| Ok(SlowClerk(Clerk::new(&shared, worker), time)));
    run.ledger = ledger;
    run
}

fn moves_lose_repeat_and_reorder_nothing_and_cause_no_rebalance(kafka: &dyn Brokers) {
    let topic = kafka.topic(2);
    kafka.fill(&topic, 2000);
    let config = run::config(&kafka.bootstrap()).set("group.id", &topic).set("run.topics", &topic);
    let mut run = run_slowly(config, Duration::from_micros(200));
    run.wait_until("the runtime is ready", Status::is_ready);
    let rebalances = run.status().counters().rebalances();
    let first = worker_of(&run.status(), &topic, 0).unwrap();
    for moves in 1..=10 {
        let worker = (first + moves) % 2;
        run.handle.place(&topic, 0, worker).wait().unwrap();
        let status = run.status();
        assert!(status.is_ready() && worker_of(&status, &topic, 0) == Some(worker));
    }
    run.handle.place(&topic, 0, first).wait().unwrap();
    assert_fails(run.handle.place(&topic, 0, 2).wait(), ErrorKind::Usage, "there is no worker 2");
    assert_fails(run.handle.place(&topic, 2, 0).wait(), ErrorKind::Usage, "does not own it");
    run.expect_all(kafka, &topic);
    assert_eq!(run.ledger.revocations(), vec![(topic.clone(), 0, Revoke::Clean); 10]);
    assert_eq!(run.status().counters().rebalances(), rebalances);
    run.stop().unwrap();
    assert!(kafka.has_committed_all(&topic, &topic));
}

fn a_move_takes_along_what_is_finished_beyond_the_commit(kafka: &dyn Brokers) {
    let topic = kafka.topic(1);
    write(kafka, &topic, 0, 1, (0..2000).map(key_at));
    let service = Service::with_stuck_key(ms(5));
    let mut run = service.run(owning(kafka, &topic).set("run.concurrency", 20));
    for moves in 1..=5 {
        run.wait_until("more calls finish", |_| service.finished() > 200 * moves);
        run.handle.place(&topic, 0, moves % 2).wait().unwrap();
    }
    run.wait_until("all other keys finish", |_| service.finished() == 1980);
    // Each of these begins before the last one's new owner has read anything.
    for moving in [0, 1, 0, 1].map(|worker| run.handle.place(&topic, 0, worker)) {
        moving.wait().unwrap();
    }
    run.wait_until("all is read again", |status| partition(status, &topic, 0).is_some_and(|it| it.lag() == Some(0)));
    run.stop().unwrap();
    service.then(Service::taking(ms(0))).run(owning(kafka, &topic).set("run.until", "end")).join().unwrap();
    assert_eq!(service.finished(), 2000);
    service.assert_once_in_key_order();
}

fn hot_partitions_are_spread_with_their_sets_and_then_stay(kafka: &dyn Brokers) {
    let orders = kafka.topic(4);
    let payments = kafka.topic(4);
    let config = run::config(&kafka.bootstrap()).set("run.partitions", format!("{orders},{payments}"));
    let mut run = run_slowly(config.set("run.copartition", true).set("run.balance", "auto"), ms(1));
    run.wait_until("the runtime is ready", Status::is_ready);
    let on_first = (0..4).filter(|index| worker_of(&run.status(), &orders, *index) == Some(0));
    let hot: Vec<_> = on_first.collect();
    assert_eq!(hot.len(), 2);
    for &index in &hot {
        kafka.fill_partitions(&orders, index..index + 1, 30_000);
    }
    let workers =
        |status: &Status, topic| hot.iter().filter_map(|index| worker_of(status, topic, *index)).sum::<usize>();
    run.wait_until("one set has moved", |status| workers(status, &orders) == 1 && workers(status, &payments) == 1);
    for &index in &hot {
        assert_eq!(worker_of(&run.status(), &orders, index), worker_of(&run.status(), &payments, index));
    }

    // At a millisecond each on two workers, these take longer than the samples for another move.
    let ledger = run.ledger.clone();
    let enough = ledger.count() + 7000;
    run.wait_until("both workers have been busy for a while", |_| ledger.count() > enough);
    assert_eq!(ledger.revocations().len(), 2);
    run.stop().unwrap();
    for &index in &hot {
        let offsets = ledger.offsets(&orders, index);
        assert!(offsets.iter().copied().eq(0..offsets.len() as i64));
    }
}
