//! Partitions passing between members that are alive.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use pinlane::status::Waiting;
use pinlane::{Ack, Config, Context, Failure, Handler, Partition, Record, Revoke};

use super::{Group, at_once, await_assignments, running_partitions};
use crate::support::ledger::Ledger;
use crate::support::run::{Clerk, Run};
use crate::support::{Brokers, wait_until};

under_both_protocols!(
    partitions_that_stay_keep_their_worker_and_their_ownership,
    backlogs_change_hands_with_no_repeat_and_one_owner_at_a_time,
    a_partition_is_not_handed_over_while_a_record_of_it_is_being_handled,
    an_ack_from_an_earlier_ownership_moves_no_commit,
    a_pause_ends_with_the_ownership,
    a_static_member_returns_to_its_partitions_and_disturbs_nobody,
    a_static_member_that_restarts_while_it_gives_partitions_up_leaves_none_unread,
    what_is_written_between_two_runs_from_latest_is_not_skipped,
);

fn partitions_that_stay_keep_their_worker_and_their_ownership(group: &Group) {
    let topic = group.kafka.topic(6);
    let ledger = Ledger::new();
    group.kafka.fill(&topic, 50);
    let mut first = group.join(&topic, &ledger);
    first.expect_all(group.kafka, &topic);
    first.wait_until("it is ready", |status| status.is_ready());
    let before = first.status();
    assert_eq!(before.group().unwrap().protocol(), Some(group.protocol));

    let second = group.join(&topic, &ledger);
    await_assignments(&[&first, &second], &[3, 3]);
    assert!(running_partitions(&first.status()).iter().all(|kept| running_partitions(&before).contains(kept)));
    let moved: BTreeSet<_> = running_partitions(&second.status()).into_iter().map(|(_, index, _)| index).collect();
    assert_eq!(ledger.revocations().len(), 3);
    assert!(ledger.revocations().iter().all(|(_, index, how)| moved.contains(index) && *how == Revoke::Clean));
    group.kafka.fill(&topic, 50);
    first.expect_all(group.kafka, &topic);
    assert!(first.status().counters().rebalances() >= 2);
}

/// Takes its time, and panics if a partition is assigned while any member still has it.
struct Sentry {
    clerk: Clerk,
    owned: Arc<Mutex<BTreeSet<i32>>>,
    is_slow: Arc<AtomicBool>,
}

impl Handler for Sentry {
    fn record(&mut self, record: Record<'_>, cx: &mut Context<'_>) -> Result<(), Failure> {
        if self.is_slow.load(Ordering::Relaxed) {
            thread::sleep(Duration::from_millis(10));
        }
        self.clerk.record(record, cx)
    }

    fn flush(&mut self, _: &mut Context<'_>) -> Result<(), Failure> {
        Ok(())
    }

    fn assigned(&mut self, partitions: &[Partition], cx: &mut Context<'_>) -> Result<(), Failure> {
        assert!(partitions.iter().all(|it| self.owned.lock().unwrap().insert(it.index())), "two owners at once");
        self.clerk.assigned(partitions, cx)
    }

    fn revoked(&mut self, partitions: &[Partition], how: Revoke) -> Result<(), Failure> {
        self.owned.lock().unwrap().retain(|&index| partitions.iter().all(|it| it.index() != index));
        self.clerk.revoked(partitions, how)
    }
}

/// Members come and go while queues are full and commits follow each other closely.
fn churn(group: &Group, tune: impl Fn(Config) -> Config) -> Ledger {
    let topic = group.kafka.topic(6);
    let ledger = Ledger::new();
    group.kafka.fill(&topic, 3000);
    let owned = Arc::default();
    let is_slow = Arc::new(AtomicBool::new(true));
    let join = || {
        let ledger = ledger.clone();
        let owned = Arc::clone(&owned);
        let is_slow = Arc::clone(&is_slow);
        Run::with(tune(group.reading(&topic).set("run.flush.ms", 5)), move |worker| {
            Ok(Sentry { clerk: Clerk::new(&ledger, worker), owned: Arc::clone(&owned), is_slow: Arc::clone(&is_slow) })
        })
    };
    let mut stayer = join();
    await_assignments(&[&stayer], &[6]);
    for _ in 0..2 {
        let second = join();
        let third = join();
        await_assignments(&[&stayer, &second, &third], &[2, 2, 2]);
        second.handle.stop();
        third.stop().unwrap();
        second.join().unwrap();
    }
    await_assignments(&[&stayer], &[6]);
    is_slow.store(false, Ordering::Relaxed);
    stayer.ledger = ledger.clone();
    stayer.expect_all(group.kafka, &topic);
    group.await_commits(&topic);
    stayer.wait_until("all memory is given back", |status| status.memory_used() == 0);
    stayer.stop().unwrap();
    assert!(ledger.revocations().iter().all(|(_, _, how)| *how == Revoke::Clean));
    ledger
}

fn backlogs_change_hands_with_no_repeat_and_one_owner_at_a_time(group: &Group) {
    churn(group, |config| config);
}

on_both!(an_eager_assignor_revokes_everything_and_still_repeats_nothing);

on_kfake!(an_eager_assignor_revokes_everything_and_still_repeats_nothing);

fn an_eager_assignor_revokes_everything_and_still_repeats_nothing(kafka: &dyn Brokers) {
    let ledger = churn(&Group::new(kafka, "classic"), |config| config.set("partition.assignment.strategy", "range"));
    assert!((0..6).all(|index| ledger.revocations()[..6].iter().any(|revoked| revoked.1 == index)));
}

fn a_partition_is_not_handed_over_while_a_record_of_it_is_being_handled(group: &Group) {
    let topic = group.kafka.topic(2);
    let ledger = Ledger::new();
    group.kafka.fill(&topic, 100);
    ledger.block(|record| record.offset() == 50);
    let mut first = group.join(&topic, &ledger);
    first.wait_until("both workers are blocked", |_| ledger.blocked() == 2);
    let second = group.join(&topic, &ledger);
    first.wait_until("one partition is being revoked", |status| running_partitions(status).len() == 1);

    // The wait is longer than a session, so the member stays in the group only if its heartbeats go on.
    let since = Instant::now();
    first.wait_until("a session has passed", |_| {
        assert!(second.status().partitions().is_empty());
        since.elapsed() > super::SESSION + Duration::from_secs(1)
    });
    ledger.release();
    await_assignments(&[&first, &second], &[1, 1]);
    first.expect_all(group.kafka, &topic);
    assert_eq!(ledger.revocations().iter().map(|revoked| revoked.2).collect::<Vec<_>>(), [Revoke::Clean]);
}

/// Keeps an `Ack` for the first record of each partition.
struct Hoarder(Arc<Mutex<Vec<(i32, Ack)>>>);

impl Handler for Hoarder {
    fn record(&mut self, record: Record<'_>, cx: &mut Context<'_>) -> Result<(), Failure> {
        if record.offset() == 0 {
            self.0.lock().unwrap().push((record.partition().index(), cx.defer()));
        }
        Ok(())
    }

    fn flush(&mut self, _: &mut Context<'_>) -> Result<(), Failure> {
        Ok(())
    }
}

fn an_ack_from_an_earlier_ownership_moves_no_commit(group: &Group) {
    let topic = group.kafka.topic(2);
    let acks = Arc::<Mutex<Vec<_>>>::default();
    group.kafka.fill(&topic, 10);
    let hoard = Arc::clone(&acks);
    let mut first = Run::with(group.reading(&topic).set("run.drain.ms", 500), move |_| Ok(Hoarder(Arc::clone(&hoard))));
    first.wait_until("both acks are open", |status| status.counters().records() == 20);

    let second = group.join(&topic, &Ledger::new());
    await_assignments(&[&first, &second], &[1, 1]);
    let moved = running_partitions(&second.status())[0].1;
    group.kafka.fill(&topic, 90);
    wait_until("the second has read its partition", || second.ledger.count() == 100);
    assert_eq!(second.ledger.offsets(&topic, moved)[0], 0, "the open ack's record is delivered again");
    second.stop().unwrap();
    await_assignments(&[&first], &[2]);

    // The stale Ack is finished first, so that any effect of it would show in the commit that the other allows.
    let mut acks = std::mem::take(&mut *acks.lock().unwrap());
    acks.sort_by_key(|(index, _)| *index != moved);
    for (_, ack) in acks {
        ack.done();
    }
    wait_until("both are committed", || {
        let commits = group.kafka.commits(&group.id, &topic);
        assert_eq!(commits[moved as usize], Some(100));
        commits == [Some(100); 2]
    });
}

/// Pauses its partition after the fifth record.
struct Pauser(Clerk);

impl Handler for Pauser {
    fn record(&mut self, record: Record<'_>, cx: &mut Context<'_>) -> Result<(), Failure> {
        if record.offset() == 4 {
            cx.pause(record.partition());
        }
        self.0.record(record, cx)
    }

    fn flush(&mut self, _: &mut Context<'_>) -> Result<(), Failure> {
        Ok(())
    }

    fn assigned(&mut self, partitions: &[Partition], cx: &mut Context<'_>) -> Result<(), Failure> {
        self.0.assigned(partitions, cx)
    }
}

fn a_pause_ends_with_the_ownership(group: &Group) {
    let topic = group.kafka.topic(2);
    let ledger = Ledger::new();
    group.kafka.fill(&topic, 10);
    let book = ledger.clone();
    let mut first = Run::with(group.reading(&topic), move |worker| Ok(Pauser(Clerk::new(&book, worker))));
    first.wait_until("both partitions are paused", |_| ledger.count() == 10);
    let second = group.join(&topic, &ledger);
    await_assignments(&[&first, &second], &[1, 1]);
    let moved = running_partitions(&second.status())[0].1;
    first.wait_until("the second has read the rest", |_| ledger.count() == 15);
    second.stop().unwrap();
    group.kafka.fill(&topic, 10);
    first.wait_until("it reads the partition that came back", |_| ledger.count() == 25);
    assert_eq!(ledger.offsets(&topic, moved), Vec::from_iter(0..20));
    assert_eq!(ledger.offsets(&topic, 1 - moved), Vec::from_iter(0..5));
}

fn a_static_member_returns_to_its_partitions_and_disturbs_nobody(group: &Group) {
    let topic = group.kafka.topic(4);
    let ledger = Ledger::new();
    let join = |name: &str| Run::start(group.reading(&topic).set("group.instance.id", name), &ledger);
    let indexes =
        |run: &Run| running_partitions(&run.status()).into_iter().map(|(_, index, _)| index).collect::<Vec<_>>();
    let mut stayer = join("stayer");
    let mut other = join("other");
    await_assignments(&[&stayer, &other], &[2, 2]);
    other.wait_until("it is ready", |status| status.is_ready());
    group.kafka.fill(&topic, 20);
    stayer.expect_all(group.kafka, &topic);
    let held = indexes(&other);
    let rebalances = stayer.status().counters().rebalances();

    other.stop().unwrap();
    group.kafka.fill(&topic, 20);
    let other = join("other");
    await_assignments(&[&stayer, &other], &[2, 2]);
    stayer.expect_all(group.kafka, &topic);
    assert_eq!((indexes(&other), stayer.status().counters().rebalances()), (held, rebalances));
}

fn a_static_member_that_restarts_while_it_gives_partitions_up_leaves_none_unread(group: &Group) {
    let assignors: &[_] = if group.protocol == "classic" { &["cooperative-sticky", "weighted"] } else { &[""] };
    at_once(assignors, |assignor| {
        let group = Group::new(group.kafka, group.protocol);
        let topic = group.kafka.topic(4);
        let config = group.reading(&topic).set("partition.assignment.strategy", assignor);
        let as_static = config.clone().set("group.instance.id", "first");
        let ledger = Ledger::new();
        group.kafka.fill(&topic, 10);
        ledger.block(|_| true);
        let mut first = Run::start(as_static.clone(), &ledger);
        first.wait_until("both workers are blocked", |_| ledger.blocked() == 2);
        let second = Run::start(config, &ledger);
        first.wait_until("two partitions are being revoked", |status| {
            status.partitions().iter().filter(|it| it.waiting() == Some(Waiting::Revoking)).count() == 2
        });

        first.handle.stop();
        first.wait_until("it is stopping", |status| running_partitions(status).is_empty());
        ledger.release();
        first.join().unwrap();
        let mut first = Run::start(as_static, &ledger);
        await_assignments(&[&first, &second], &[2, 2]);
        first.expect_all(group.kafka, &topic);
    });
}

fn what_is_written_between_two_runs_from_latest_is_not_skipped(group: &Group) {
    let topic = group.kafka.topic(1);
    let ledger = Ledger::new();
    let config = group.reading(&topic).set("auto.offset.reset", "latest");
    group.kafka.fill(&topic, 5);
    let mut first = Run::start(config.clone(), &ledger);
    first.wait_until("it is ready", |status| status.is_ready());
    assert_eq!(group.kafka.commits(&group.id, &topic), [Some(5)]);
    first.stop().unwrap();
    group.kafka.fill(&topic, 10);
    Run::start(config.set("run.until", "end"), &ledger).join().unwrap();
    assert_eq!(ledger.offsets(&topic, 0), Vec::from_iter(5..15));
}
