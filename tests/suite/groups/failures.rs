//! Handlers, coordinators and followers that fail.

use pinlane::testing::{Api, Cluster, Fault};
use pinlane::{ErrorKind, Revoke, Status};

use super::{Group, PROTOCOLS, at_once, await_assignments, protocols, running_partitions};
use crate::support::ledger::Ledger;
use crate::support::run::Run;
use crate::support::shared::exclusive;
use crate::support::{Brokers, wait_until};

under_both_protocols!(a_stuck_handler_ends_the_membership_and_its_record_goes_to_another);

fn a_stuck_handler_ends_the_membership_and_its_record_goes_to_another(group: &Group) {
    let topic = group.kafka.topic(1);
    let ledger = Ledger::new();
    let stuck = Run::start(group.reading(&topic).set("max.poll.interval.ms", 1000).set("run.drain.ms", 1000), &ledger);
    await_assignments(&[&stuck], &[1]);
    group.kafka.fill(&topic, 10);
    group.await_commits(&topic);
    ledger.block(|record| record.offset() == 10);
    group.kafka.fill(&topic, 10);
    let mut heir = group.join(&topic, &Ledger::new());
    assert_eq!(stuck.join().unwrap_err().kind(), ErrorKind::Stuck);
    heir.wait_until("it has read the rest", |status| status.counters().records() == 10);
    assert_eq!(heir.ledger.offsets(&topic, 0), Vec::from_iter(10..20));
    ledger.release();
}

fn heartbeat(protocol: &str) -> Api {
    if protocol == "classic" { Api::Heartbeat } else { Api::ConsumerGroupHeartbeat }
}

#[test]
fn a_member_whose_heartbeats_go_unanswered_stops_commits_nothing_and_rejoins() {
    at_once(&PROTOCOLS, |protocol| {
        let cluster = Cluster::start(3).unwrap();
        let group = Group::new(&cluster, protocol);
        let topic = cluster.topic(2);
        let config = group.reading(&topic).set("session.timeout.ms", 3000).set("run.flush.ms", 600_000);
        let mut run = Run::start(config, &Ledger::new());
        cluster.fill(&topic, 10);
        run.expect_all(&cluster, &topic);

        let cut = cluster.inject(Fault::disconnect(heartbeat(protocol)));
        run.wait_until("it has let go", |status| status.partitions().is_empty());
        wait_until("the handler has heard", || run.ledger.revocations().len() == 2);
        assert!(run.ledger.revocations().iter().all(|(_, _, how)| *how == Revoke::Lost));
        assert!(cluster.commits(&group.id, &topic).iter().all(|commit| commit.unwrap_or(0) == 0));
        cluster.fill(&topic, 10);
        cut.lift();
        run.wait_until("it has read everything again", |status| status.counters().records() == 60);
        assert_eq!(run.ledger.offsets(&topic, 0), Vec::from_iter((0..10).chain(0..20)));
    });
}

#[test]
fn lost_replies_and_refused_commits_during_a_handover_repeat_nothing() {
    at_once(&PROTOCOLS, |protocol| {
        let cluster = Cluster::start(3).unwrap();
        let group = Group::new(&cluster, protocol);
        let topic = cluster.topic(4);
        let ledger = Ledger::new();
        let mut first = Run::start(group.reading(&topic).set("run.flush.ms", 600_000), &ledger);
        cluster.fill(&topic, 10);
        first.expect_all(&cluster, &topic);

        let rebalance_in_progress = 27;
        let stale_member_epoch = 113;
        let faults = match protocol {
            "classic" => vec![
                Fault::cut(Api::JoinGroup).times(3),
                Fault::cut(Api::SyncGroup).times(2),
                Fault::error(Api::OffsetCommit, rebalance_in_progress).times(3),
            ],
            _ => vec![
                Fault::cut(Api::ConsumerGroupHeartbeat).times(6),
                Fault::error(Api::OffsetCommit, stale_member_epoch).times(3),
            ],
        };
        let faults: Vec<_> = faults.into_iter().map(|fault| cluster.inject(fault)).collect();
        let second = group.join(&topic, &ledger);
        await_assignments(&[&first, &second], &[2, 2]);
        cluster.fill(&topic, 10);
        first.expect_all(&cluster, &topic);
        assert!(faults.iter().all(|fault| fault.hits() >= 2));
        assert!(ledger.revocations().iter().all(|(_, _, how)| *how == Revoke::Clean));
    });
}

#[test]
fn an_assignment_that_outruns_the_metadata_is_taken_up_when_that_arrives() {
    let cluster = Cluster::start(3).unwrap();
    let group = Group::new(&cluster, "consumer");
    let topic = cluster.topic(2);
    let mut run = group.join(&format!("{topic},late"), &Ledger::new());
    await_assignments(&[&run], &[2]);
    let epoch = |status: &Status| status.group().unwrap().generation();
    let before = epoch(&run.status());
    let stale = cluster.inject(Fault::stale_metadata());
    cluster.create_topic("late", 1);
    cluster.fill("late", 10);
    run.wait_until("it is assigned the topic", |status| epoch(status) > before && stale.hits() > 1);
    cluster.fill(&topic, 10);
    run.expect_all(&cluster, &topic);
    assert_eq!(running_partitions(&run.status()).len(), 2);
    stale.lift();
    run.expect_all(&cluster, "late");
}

#[test]
fn an_added_partition_that_outruns_the_metadata_is_still_read_from_its_first_record() {
    let cluster = Cluster::start(3).unwrap();
    let group = Group::new(&cluster, "consumer");
    let topic = cluster.topic(1);
    let mut run = Run::start(group.reading(&topic).set("auto.offset.reset", "latest"), &Ledger::new());
    await_assignments(&[&run], &[1]);
    let epoch = |status: &Status| status.group().unwrap().generation();
    let before = epoch(&run.status());
    let stale = cluster.inject(Fault::stale_metadata());
    cluster.add_partitions(&topic, 2);
    cluster.fill(&topic, 10);
    run.wait_until("it is assigned the partition", |status| epoch(status) > before && stale.hits() > 1);
    assert_eq!(running_partitions(&run.status()).len(), 1);
    stale.lift();
    run.expect_all(&cluster, &topic);
}

#[test]
fn auto_takes_the_newer_protocol_unless_the_coordinator_refuses_it() {
    let cluster = Cluster::start(1).unwrap();
    let chosen = || {
        let run = Group::new(&cluster, "auto").join(&cluster.topic(1), &Ledger::new());
        await_assignments(&[&run], &[1]);
        run.status().group().unwrap().protocol()
    };
    assert_eq!(chosen(), Some("consumer"));
    let unsupported_version = 35;
    let _refusal = cluster.inject(Fault::error(Api::ConsumerGroupHeartbeat, unsupported_version));
    assert_eq!(chosen(), Some("classic"));
}

#[test]
#[ignore = "needs Java and Maven"]
fn busy_and_idle_groups_outlive_their_coordinator() {
    let kafka = exclusive();
    let busy = kafka.topic(3);
    let idle = kafka.topic(3);
    kafka.fill(&idle, 10);
    let victim = kafka.admin().coordinator("any");
    let members = protocols(&kafka).iter().flat_map(|&protocol| [(protocol, &busy), (protocol, &idle)]);
    let members = members.map(|(protocol, topic)| {
        let mut groups = std::iter::repeat_with(|| Group::new(&kafka, protocol));
        let group = groups.find(|group| kafka.admin().coordinator(&group.id) == victim).unwrap();
        let run = Run::start(group.reading(topic).set("session.timeout.ms", 60_000), &Ledger::new());
        (group, topic, run)
    });
    let mut members: Vec<_> = members.collect();
    let mut producer = kafka.producer(&[]);
    producer.flow(&busy, 200, 0);
    for (_, _, run) in &mut members {
        run.wait_until("it commits", |status| status.is_ready() && status.counters().commits() > 0);
    }

    kafka.kill(victim);
    wait_until("the groups have moved", || kafka.admin().coordinator("any") != victim);
    producer.flush();
    kafka.fill(&idle, 10);
    for (group, topic, run) in &mut members {
        group.await_commits(topic);
        // Under KIP-848 these brokers' session is shorter than their failover, so the lease may lapse.
        if group.protocol == "classic" || run.ledger.revocations().is_empty() {
            run.expect_all(&kafka, topic);
            assert_eq!(run.ledger.revocations(), []);
        }
        for (end, partition) in kafka.end_offsets(topic).into_iter().zip(0..) {
            let handled = std::collections::BTreeSet::from_iter(run.ledger.offsets(topic, partition));
            assert!(handled.into_iter().eq(0..end));
        }
    }
    // The next coordinator runs a rebalance as well.
    for (group, topic, run) in members {
        let newcomer = group.join(topic, &Ledger::new());
        await_assignments(&[&run, &newcomer], &[2, 1]);
    }
}

#[test]
#[ignore = "needs Java and Maven"]
fn bytes_come_from_the_follower_in_the_rack_and_order_survives_its_restart() {
    let kafka = exclusive();
    let topic = kafka.topic(1);
    let leader = 1;
    let follower = 2;
    let bytes = |status: &Status, id| status.brokers().iter().find(|it| it.id() == id).map_or(0, |it| it.bytes());
    let await_bytes = |runs: &mut [Run], broker| {
        for run in runs {
            let before = bytes(&run.status(), broker);
            run.wait_until(&format!("broker {broker} serves it"), |status| {
                let is_there = status.partitions().iter().any(|it| it.broker() == Some(broker));
                is_there && bytes(status, broker) > before + 10_000
            });
        }
    };
    let runs = protocols(&kafka).iter().map(|protocol| {
        let mut groups = std::iter::repeat_with(|| Group::new(&kafka, protocol));
        let group = groups.find(|group| kafka.admin().coordinator(&group.id) != follower).unwrap();
        Run::start(group.reading(&topic).set("client.rack", "r2"), &Ledger::new())
    });
    let mut runs: Vec<_> = runs.collect();
    let mut producer = kafka.producer(&[]);
    producer.flow(&topic, 100, 300);
    await_bytes(&mut runs, follower);
    assert!(runs.iter().all(|run| bytes(&run.status(), leader) == 0));

    kafka.kill(follower);
    await_bytes(&mut runs, leader);
    kafka.restart(follower);
    await_bytes(&mut runs, follower);
    producer.flush();
    for run in runs.iter_mut() {
        run.expect_all(&kafka, &topic);
    }
}
