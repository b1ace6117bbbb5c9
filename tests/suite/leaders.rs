//! Partitions follow their leaders, and notice when a log is rewritten.

use pinlane::Status;
use pinlane::status::Waiting;
use pinlane::testing::{Api, Cluster, Fault};

use crate::support::kafka::free_port;
use crate::support::ledger::Ledger;
use crate::support::run::{Run, config, owning, partition};
use crate::support::shared::exclusive;
use crate::support::{Brokers, labels, wait_until};

/// This is longer than any test waits, so only a runtime that does not wait for the old socket passes.
const ENDLESS: u32 = 600_000;

fn broker_of(status: &Status, topic: &str, index: i32) -> Option<i32> {
    partition(status, topic, index)?.broker()
}

fn order_survives_moves_there_and_back_with_chunks_still_queued(kafka: &dyn Brokers) {
    let topic = kafka.topic(1);
    let ledger = Ledger::new();
    ledger.block(|_| true);
    let mut run = Run::start(owning(kafka, &topic), &ledger);
    for (round, broker) in (1..).zip([1, 2, 1]) {
        kafka.move_leader(&topic, 0, broker);
        kafka.fill(&topic, 100);
        run.wait_until("the new leader's records are seen", |status| {
            partition(status, &topic, 0).is_some_and(|it| it.broker() == Some(broker) && it.end() == Some(100 * round))
        });
    }
    ledger.release();
    run.expect_all(kafka, &topic);
}
on_both!(order_survives_moves_there_and_back_with_chunks_still_queued);

on_kfake!(order_survives_moves_there_and_back_with_chunks_still_queued);

#[test]
fn the_old_leaders_late_reply_is_dropped() {
    let cluster = Cluster::start(2).unwrap();
    let topic = cluster.topic(1);
    cluster.fill(&topic, 100);
    let late = cluster.inject(Fault::stall(Api::Fetch).on(1).times(1));
    let config = owning(&cluster, &topic).set("metadata.max.age.ms", 50).set("request.timeout.ms", ENDLESS);
    let mut run = Run::start(config, &Ledger::new());
    run.wait_until("half of the reply is out", |_| late.hits() == 1);

    cluster.move_leader(&topic, 0, 2);
    cluster.fill(&topic, 100);
    run.expect_all(&cluster, &topic);
    late.lift();
    cluster.move_leader(&topic, 0, 1);
    cluster.fill(&topic, 100);
    run.expect_all(&cluster, &topic);
}

#[test]
fn a_lookup_that_the_old_leader_never_answers_starts_again_on_the_new_one() {
    for lookup in [Api::ListOffsets, Api::OffsetForLeaderEpoch] {
        let cluster = Cluster::start(3).unwrap();
        let topic = cluster.topic(1);
        cluster.fill(&topic, 10);
        let is_first = lookup == Api::ListOffsets;
        let silence = cluster.inject(Fault::hold(lookup).on(if is_first { 1 } else { 2 }));
        let config = config(&cluster.bootstrap()).set("run.partitions", &topic).set("request.timeout.ms", 2000);
        let mut run = Run::start(config, &Ledger::new());
        if !is_first {
            run.expect_all(&cluster, &topic);
            cluster.move_leader(&topic, 0, 2);
        }
        run.wait_until("the lookup is held", |_| silence.hits() > 0);

        cluster.move_leader(&topic, 0, 3);
        cluster.fill(&topic, 10);
        run.expect_all(&cluster, &topic);
    }
}

#[test]
fn stale_metadata_does_not_route_a_partition_backwards() {
    let cluster = Cluster::start(2).unwrap();
    let topic = cluster.topic(1);
    cluster.fill(&topic, 10);
    let mut run = Run::start(owning(&cluster, &topic).set("metadata.max.age.ms", 20), &Ledger::new());
    run.expect_all(&cluster, &topic);

    // Only the old leader's hint tells of the move.
    let stale = cluster.inject(Fault::stale_metadata());
    cluster.move_leader(&topic, 0, 2);
    cluster.fill(&topic, 10);
    run.expect_all(&cluster, &topic);
    let seen = stale.hits();
    run.wait_until("more stale replies have come", |status| {
        assert_eq!(broker_of(status, &topic, 0), Some(2));
        stale.hits() > seen + 3
    });
    assert_eq!(run.status().counters().leader_moves(), 1);
}

#[test]
fn a_topic_that_metadata_briefly_omits_keeps_its_position() {
    let cluster = Cluster::start(1).unwrap();
    let topic = cluster.topic(2);
    cluster.fill(&topic, 10);
    let config = config(&cluster.bootstrap()).set("run.topics", &topic).set("metadata.max.age.ms", 20);
    let mut run = Run::start(config, &Ledger::new());
    run.expect_all(&cluster, &topic);

    for fault in [Fault::error(Api::Metadata, 3), Fault::error(Api::Metadata, 5), Fault::empty(Api::Metadata)] {
        let fault = cluster.inject(fault.times(2));
        let asked = cluster.requests(Api::Metadata);
        run.wait_until("metadata is whole again", |_| fault.hits() == 2 && cluster.requests(Api::Metadata) > asked + 4);
        cluster.fill(&topic, 10);
        run.expect_all(&cluster, &topic);
    }
}

#[test]
fn a_cluster_that_goes_away_is_reported_and_resumed() {
    let cluster = Cluster::start(3).unwrap();
    let topic = cluster.topic(3);
    cluster.fill(&topic, 10);
    let mut run = Run::start(owning(&cluster, &topic), &Ledger::new());
    run.expect_all(&cluster, &topic);

    (1..=3).for_each(|broker| cluster.stop_broker(broker));
    run.wait_until("each partition says why it waits", |status| {
        let is_explained =
            |it: Option<Waiting>| matches!(it, Some(Waiting::Broker | Waiting::Leader | Waiting::Validation));
        !status.problems().is_empty() && status.partitions().iter().all(|it| is_explained(it.waiting()))
    });
    cluster.fill(&topic, 10);
    cluster.start_broker(3);
    run.expect_all(&cluster, &topic);
    run.wait_until("all is well", |status| status.problems().is_empty() && cluster.has_committed_all(&topic, &topic));
}

#[test]
fn metadata_comes_from_another_broker_when_one_falls_silent() {
    for silent in 1..=2 {
        let cluster = Cluster::start(2).unwrap();
        let topic = cluster.topic(2);
        cluster.fill(&topic, 10);
        cluster.inject(Fault::hold(Api::Metadata).on(silent));
        let config = config(&cluster.bootstrap()).set("run.topics", &topic).set("request.timeout.ms", 500);
        Run::start(config, &Ledger::new()).expect_all(&cluster, &topic);
    }
}

#[test]
#[ignore = "needs Java and Maven"]
fn a_follower_in_the_rack_is_left_when_it_stops_and_found_again_at_its_new_address() {
    let kafka = exclusive();
    let topic = kafka.topic(1);
    kafka.fill(&topic, 100);
    let mut run = Run::start(owning(&kafka, &topic).set("client.rack", "r2"), &Ledger::new());
    run.wait_until("the follower serves", |status| {
        // A leader redirects only when it is asked, and only to a follower that has the offset.
        kafka.fill(&topic, 1);
        broker_of(status, &topic, 0) == Some(2)
    });
    kafka.fill(&topic, 100);
    run.expect_all(&kafka, &topic);

    kafka.shut_down(2);
    kafka.fill(&topic, 100);
    run.expect_all(&kafka, &topic);

    kafka.change_port(2, free_port());
    kafka.restart(2);
    kafka.move_leader(&topic, 0, 2);
    kafka.fill(&topic, 100);
    run.expect_all(&kafka, &topic);
    let address = format!("127.0.0.1:{}", kafka.port(2, "PLAINTEXT"));
    assert!(run.status().brokers().iter().any(|broker| broker.id() == 2 && broker.address() == address));
}

#[test]
fn a_follower_that_lacks_the_offset_sends_the_partition_back_to_its_leader_and_resets_nothing() {
    const OFFSET_OUT_OF_RANGE: i16 = 1;
    let cluster = Cluster::start(2).unwrap();
    let topic = cluster.topic(1);
    cluster.fill(&topic, 100);
    cluster.inject(Fault::redirect(2).on(1).times(3));
    let lacking = cluster.inject(Fault::error(Api::Fetch, OFFSET_OUT_OF_RANGE).on(2));
    let lookups = cluster.inject(Fault::hold(Api::ListOffsets).on(2));
    let config = owning(&cluster, &topic).set("run.partitions", format!("{topic}:0@0")).set("client.rack", "r2");
    let mut run = Run::start(config.set("auto.offset.reset", "latest"), &Ledger::new());
    run.expect_all(&cluster, &topic);
    assert!(lacking.hits() > 0);
    assert_eq!((lookups.hits(), run.status().counters().gaps()), (0, 0));
}

#[test]
#[ignore = "needs Java and Maven"]
fn records_and_commits_go_on_when_brokers_die_swap_ports_and_all_move() {
    let kafka = exclusive();
    let topic = kafka.topic(3);
    let spare = free_port();
    let config = owning(&kafka, &topic).set("bootstrap.servers", format!("{},127.0.0.1:{spare}", kafka.bootstrap()));
    let mut run = Run::start(config, &Ledger::new());
    let mut expect_more = || {
        kafka.fill(&topic, 100);
        run.expect_all(&kafka, &topic);
        run.wait_until("all is committed", |_| kafka.has_committed_all(&topic, &topic));
    };
    expect_more();

    // The coordinator dies while there is nothing to commit.
    let coordinator = kafka.admin().coordinator(&topic);
    let pair = [coordinator, 1 + coordinator % 3];
    for &broker in pair.iter() {
        kafka.kill(broker);
    }
    expect_more();

    let ports = pair.map(|broker| kafka.port(broker, "PLAINTEXT"));
    kafka.change_port(pair[0], ports[1]);
    kafka.change_port(pair[1], ports[0]);
    kafka.heal();
    (0..3).for_each(|partition| kafka.move_leader(&topic, partition, partition + 1));
    expect_more();

    // Only bootstrap.servers still leads to the cluster.
    for (broker, port) in (1..).zip([spare, free_port(), free_port()]) {
        kafka.kill(broker);
        kafka.change_port(broker, port);
    }
    kafka.heal();
    expect_more();
}

#[test]
#[ignore = "needs Java and Maven"]
fn frozen_leaders_are_left_behind_and_an_unclean_election_rewinds() {
    let kafka = exclusive();
    if kafka.major_version() < 3 {
        return eprintln!("skipped, because Kafka 2 does not recover from these freezes");
    }
    // Partition 0 is on brokers 1 and 2, and partition 1 on brokers 2 and 3.
    let topic = kafka.topic_with(2, 2, &[]);
    kafka.fill(&topic, 100);
    let ledger = Ledger::new();
    let config = config(&kafka.bootstrap()).set("run.partitions", &topic).set("request.timeout.ms", 2000);
    let mut run = Run::start(config.set("socket.connection.setup.timeout.ms", 2000), &ledger);
    run.expect_all(&kafka, &topic);

    kafka.freeze(2);
    run.wait_until("the frozen leader is replaced", |status| broker_of(status, &topic, 1) == Some(3));
    kafka.fill(&topic, 100);
    run.expect_all(&kafka, &topic);

    kafka.freeze(1);
    run.wait_until("partition 0 has no leader", |status| broker_of(status, &topic, 0).is_none());
    kafka.thaw(2);
    kafka.admin().elect_uncleanly(&topic, 0, 2);
    wait_until("the follower leads with its shorter log", || kafka.end_offsets(&topic) == [100, 200]);
    kafka.fill_partitions(&topic, 0..1, 200);
    run.wait_until("the new records are handled", |_| ledger.has_reached(&topic, &[300]));
    assert_eq!(ledger.values(&topic, 0), [labels(0, 0..200), labels(0, 100..300)].concat());
    assert_eq!(run.status().counters().truncations(), 1);
}

#[test]
fn a_truncated_log_is_read_again_from_where_it_diverged_and_the_commit_goes_back_too() {
    let cluster = Cluster::start(1).unwrap();
    let topic = cluster.topic(1);
    cluster.fill(&topic, 300);
    let ledger = Ledger::new();
    let mut run = Run::start(owning(&cluster, &topic), &ledger);
    run.wait_until("all is committed", |_| cluster.has_committed_all(&topic, &topic));

    cluster.truncate(&topic, 0, 100);
    cluster.fill(&topic, 50);
    run.wait_until("the commit has gone back", |_| cluster.committed(&topic, &topic, 0) == Some(150));
    assert_eq!(ledger.values(&topic, 0), [labels(0, 0..300), labels(0, 100..150)].concat());
    assert_eq!(run.status().counters().truncations(), 1);
}

#[test]
fn a_log_that_was_truncated_between_two_runs_is_noticed_from_the_commits_epoch() {
    let cluster = Cluster::start(1).unwrap();
    let topic = cluster.topic(1);
    cluster.fill(&topic, 200);
    let config = || owning(&cluster, &topic).set("run.until", "end");
    Run::start(config(), &Ledger::new()).join().unwrap();

    cluster.truncate(&topic, 0, 100);
    cluster.fill(&topic, 200);
    let ledger = Ledger::new();
    Run::start(config(), &ledger).join().unwrap();
    assert_eq!(ledger.values(&topic, 0), labels(0, 100..300));
}

#[test]
fn a_truncation_is_noticed_after_a_move_to_another_worker() {
    let cluster = Cluster::start(1).unwrap();
    let topic = cluster.topic(1);
    cluster.fill(&topic, 200);
    let mut run = Run::start(owning(&cluster, &topic), &Ledger::new());
    run.wait_until("all is committed", |_| cluster.has_committed_all(&topic, &topic));
    let other_worker = 1 - run.status().partitions()[0].worker();
    run.handle.place(&topic, 0, other_worker).wait().unwrap();
    run.wait_until("the other worker has started", |status| {
        status.partitions().iter().any(|it| it.worker() == other_worker && it.start() == Some(200))
    });
    run.stop().unwrap();

    cluster.truncate(&topic, 0, 100);
    cluster.fill(&topic, 200);
    let ledger = Ledger::new();
    Run::start(owning(&cluster, &topic).set("run.until", "end"), &ledger).join().unwrap();
    assert_eq!(ledger.values(&topic, 0), labels(0, 100..300));
}
