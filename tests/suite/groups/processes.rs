//! The binary in a group on real Kafka: restarted, killed and frozen under load.

use std::collections::BTreeSet;

use super::peer::{Handled, Peer, await_even_sharing, tally};
use super::{Group, at_once, protocols};
use crate::support::shared::shared;
use crate::support::{Brokers, wait_until};

const PARTITIONS: usize = 6;

#[track_caller]
fn await_sharing(peers: &[&Peer]) {
    let readers: Vec<_> = peers.iter().map(|peer| || peer.output.handled()).collect();
    await_even_sharing(PARTITIONS, &readers.iter().map(|reader| reader as _).collect::<Vec<_>>());
}

/// Each owner starts from a commit and reads on without a gap, so two at once would show as a repeat.
#[test]
#[ignore = "needs Java and Maven"]
fn a_rolling_restart_under_load_loses_and_repeats_nothing() {
    let kafka = shared();
    at_once(protocols(&kafka), |protocol| {
        let group = Group::new(&kafka, protocol);
        let topic = kafka.topic(PARTITIONS as i32);
        let mut producer = kafka.producer(&[]);
        producer.flow(&topic, 600, 0);
        let start = || Peer::pinlane(&group, &topic, &[]);
        let mut peers = vec![start(), start(), start()];
        let mut handled = Vec::new();
        for _ in 0..3 {
            await_sharing(&Vec::from_iter(&peers));
            handled.push(peers.remove(0).stop());
            peers.push(start());
        }
        await_sharing(&Vec::from_iter(&peers));
        producer.flush();
        group.await_commits(&topic);
        handled.extend(peers.into_iter().map(Peer::stop));

        assert!(handled.iter().flat_map(Handled::values).all(|offsets| offsets.is_sorted()));
        for (partition, counts) in tally(&handled, &kafka.end_offsets(&topic)).iter().enumerate() {
            let wrong = counts.iter().enumerate().find(|(_, count)| **count != 1);
            assert_eq!(wrong, None, "an offset of partition {partition}, and how often it was handled");
        }
    });
}

#[test]
#[ignore = "needs Java and Maven"]
fn a_killed_and_a_frozen_member_lose_nothing_and_the_thawed_one_moves_no_commit() {
    let kafka = shared();
    at_once(protocols(&kafka), |protocol| {
        let group = Group::new(&kafka, protocol);
        let topic = kafka.topic(PARTITIONS as i32);
        let mut producer = kafka.producer(&[]);
        producer.flow(&topic, 600, 0);
        let [mut killed, mut frozen, survivor] = [(); 3].map(|()| Peer::pinlane(&group, &topic, &[]));
        await_sharing(&[&killed, &frozen, &survivor]);
        let commits = || Vec::from_iter(kafka.commits(&group.id, &topic).into_iter().map(|it| it.unwrap_or(0)));
        let mut floor = Vec::new();
        wait_until("all have commits, and the one to freeze has work beyond its own", || {
            floor = commits();
            let beyond = |(&index, offsets): (&i32, &Vec<i64>)| offsets.last() >= Some(&floor[index as usize]);
            floor.iter().all(|&commit| commit > 0) && frozen.output.handled().iter().any(beyond)
        });
        frozen.process.signal(libc::SIGSTOP);
        killed.process.signal(libc::SIGKILL);
        await_sharing(&[&survivor]);
        producer.flush();
        group.await_commits(&topic);

        let ends = kafka.end_offsets(&topic);
        frozen.process.signal(libc::SIGCONT);
        frozen.process.wait_for_log("giving up all partitions");
        assert_eq!(commits(), ends);
        // Had the member moved a commit back meanwhile, it would now start there and repeat records up to these ends.
        producer.flow(&topic, 600, 0);
        await_sharing(&[&frozen, &survivor]);
        producer.flush();
        group.await_commits(&topic);

        let handled = [killed.output.handled(), frozen.stop(), survivor.stop()];
        for (partition, counts) in tally(&handled, &kafka.end_offsets(&topic)).iter().enumerate() {
            let may_repeat = floor[partition]..ends[partition] - 1;
            let victims = handled[..2].iter().filter_map(|victim| victim.get(&(partition as i32))).flatten();
            let by_victims: BTreeSet<_> = victims.filter(|offset| may_repeat.contains(*offset)).collect();
            let is_right = |offset, count| count == 1 || count == 2 && by_victims.contains(&offset);
            let wrong = (0..).zip(counts).find(|&(offset, &count)| !is_right(offset, count));
            assert_eq!(wrong, None, "an offset of partition {partition} outside {may_repeat:?}, and its count");
        }
    });
}

#[test]
#[ignore = "needs Java and Maven"]
fn a_static_member_that_is_killed_and_started_at_once_gets_its_partitions_back() {
    let kafka = shared();
    at_once(protocols(&kafka), |protocol| {
        let group = Group::new(&kafka, protocol);
        let topic = kafka.topic(PARTITIONS as i32);
        let mut producer = kafka.producer(&[]);
        producer.flow(&topic, 120, 0);
        let start = || Peer::pinlane(&group, &topic, &["group.instance.id=phoenix"]);
        let mut killed = start();
        await_sharing(&[&killed]);
        killed.process.signal(libc::SIGKILL);
        let heir = start();
        await_sharing(&[&heir]);
        producer.flush();
        group.await_commits(&topic);
        let counts = tally(&[killed.output.handled(), heir.stop()], &kafka.end_offsets(&topic));
        assert!(counts.iter().flatten().all(|&count| count > 0));
    });
}
