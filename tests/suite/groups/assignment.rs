//! Who gets what: subscriptions, assignors, and topics that change.

use pinlane::{ErrorKind, Revoke};

use super::{Group, await_assignments, has_kip_848, running_partitions};
use crate::support::ledger::Ledger;
use crate::support::run::Run;
use crate::support::shared::shared;
use crate::support::{Brokers, labels, unique, wait_until};

under_both_protocols!(
    a_spare_member_idles_and_takes_over_while_another_group_gets_every_record,
    a_pattern_takes_in_a_topic_that_is_created_later,
    added_partitions_are_read_from_their_first_record_whoever_leads,
    a_recreated_topic_is_read_from_its_first_record,
    copartitioned_topics_share_a_member_and_a_worker,
    of_two_members_with_one_instance_id_one_ends_with_an_error,
);

on_both!(
    weighted_shares_by_worker_count,
    partitions_beyond_the_members_caps_are_reported_until_one_joins_for_them,
    a_switch_to_an_eager_assignor_loses_what_was_held_and_skips_nothing,
);

fn a_spare_member_idles_and_takes_over_while_another_group_gets_every_record(group: &Group) {
    let topic = group.kafka.topic(1);
    let ledger = Ledger::new();
    group.kafka.fill(&topic, 20);
    let mut owner = group.join(&topic, &ledger);
    owner.expect_all(group.kafka, &topic);
    let mut spare = group.join(&topic, &ledger);
    spare.wait_until("it is ready", |status| status.is_ready());
    assert!(spare.status().partitions().is_empty() && spare.status().brokers().is_empty());

    owner.stop().unwrap();
    group.kafka.fill(&topic, 20);
    spare.expect_all(group.kafka, &topic);
    Group::new(group.kafka, group.protocol).join(&topic, &Ledger::new()).expect_all(group.kafka, &topic);
}

fn a_recreated_topic_is_read_from_its_first_record(group: &Group) {
    let kafka = group.kafka;
    let topic = group.kafka.topic(1);
    let ledger = Ledger::new();
    kafka.fill(&topic, 20);
    let mut run = group.join(&topic, &ledger);
    run.wait_until("all is committed", |_| kafka.has_committed_all(&group.id, &topic));

    kafka.delete_topic(&topic);
    kafka.create_topic(&topic, 1);
    kafka.fill(&topic, 50);
    run.wait_until("the new topic is committed", |_| kafka.commits(&group.id, &topic) == [Some(50)]);
    assert_eq!(ledger.values(&topic, 0), [labels(0, 0..20), labels(0, 0..50)].concat());
}

fn a_pattern_takes_in_a_topic_that_is_created_later(group: &Group) {
    let stem = unique("pattern");
    let [early, late, unmatched] = [".a", ".b", ".a.old"].map(|ending| format!("{stem}{ending}"));
    group.kafka.create_topic(&early, 2);
    group.kafka.create_topic(&unmatched, 1);
    let config = group.member().set("run.pattern", format!(r"{stem}\.\w")).set("metadata.max.age.ms", 500);
    let mut run = Run::start(config, &Ledger::new());
    await_assignments(&[&run], &[2]);
    group.kafka.create_topic(&late, 3);
    group.kafka.fill(&late, 10);
    run.expect_all(group.kafka, &late);
    await_assignments(&[&run], &[5]);
    assert_eq!(run.ledger.revocations(), []);
}

fn added_partitions_are_read_from_their_first_record_whoever_leads(group: &Group) {
    let other = group.kafka.topic(1);
    let topic = group.kafka.topic(2);
    let leader = group.join(&other, &Ledger::new());
    await_assignments(&[&leader], &[1]);
    let mut reader = Run::start(group.reading(&topic).set("auto.offset.reset", "latest"), &Ledger::new());
    await_assignments(&[&leader, &reader], &[1, 2]);
    assert_eq!(leader.status().group().unwrap().is_leader(), group.protocol == "classic");
    group.kafka.add_partitions(&topic, 4);
    group.kafka.fill(&topic, 10);
    reader.expect_all(group.kafka, &topic);
    assert_eq!(reader.ledger.count(), 40);
}

fn copartitioned_topics_share_a_member_and_a_worker(group: &Group) {
    let left = group.kafka.topic(6);
    let right = group.kafka.topic(6);
    let uneven = group.kafka.topic(5);
    let join = |group: &Group, other: &str| {
        Run::start(group.reading(&format!("{left},{other}")).set("run.copartition", true), &Ledger::new())
    };
    let members = [join(group, &right), join(group, &right)];
    await_assignments(&members.each_ref(), &[6, 6]);
    for member in &members {
        let places = |topic: &str| {
            let of_topic = running_partitions(&member.status()).into_iter().filter(|(name, ..)| name == topic);
            of_topic.map(|(_, index, worker)| (index, worker)).collect::<Vec<_>>()
        };
        assert_eq!(places(&left), places(&right));
        assert!((0..2).all(|worker| places(&left).iter().any(|place| place.1 == worker)));
    }
    let error = join(&Group::new(group.kafka, group.protocol), &uneven).join().unwrap_err();
    assert!(error.to_string().contains("run.copartition"), "{error}");
}

fn weighted_shares_by_worker_count(kafka: &dyn Brokers) {
    let group = Group::new(kafka, "classic");
    let topic = kafka.topic(10);
    let ledger = Ledger::new();
    let config = group.reading(&topic).set("partition.assignment.strategy", "weighted");
    kafka.fill(&topic, 20);
    let mut small = Run::start(config.clone().set("run.workers", 2), &ledger);
    await_assignments(&[&small], &[10]);
    let large = Run::start(config.set("run.workers", 8), &ledger);
    await_assignments(&[&small, &large], &[2, 8]);
    kafka.fill(&topic, 20);
    small.expect_all(kafka, &topic);
    assert_eq!(ledger.revocations().len(), 8);
}

fn partitions_beyond_the_members_caps_are_reported_until_one_joins_for_them(kafka: &dyn Brokers) {
    let group = Group::new(kafka, "classic");
    let topic = kafka.topic(5);
    let join = || Run::start(group.reading(&topic).set("run.partitions.max", 2), &Ledger::new());
    let unassigned = |run: &Run| run.status().group().map(|group| group.unassigned().len());
    let first = join();
    let second = join();
    await_assignments(&[&first, &second], &[2, 2]);
    wait_until("both report one partition", || [&first, &second].map(unassigned) == [Some(1); 2]);
    let third = join();
    await_assignments(&[&first, &second, &third], &[2, 2, 1]);
    wait_until("none is left over", || [&first, &second, &third].map(unassigned) == [Some(0); 3]);
}

fn of_two_members_with_one_instance_id_one_ends_with_an_error(group: &Group) {
    let topic = group.kafka.topic(2);
    let config = group.reading(&topic).set("group.instance.id", "twin");
    let first = Run::start(config.clone(), &Ledger::new());
    await_assignments(&[&first], &[2]);
    let second = Run::start(config.set("session.timeout.ms", 3000), &Ledger::new());
    let (loser, mut winner) = if group.protocol == "classic" { (first, second) } else { (second, first) };
    let error = loser.join().unwrap_err();
    assert!(error.kind() == ErrorKind::Group && error.to_string().contains("group.instance.id"), "{error}");
    group.kafka.fill(&topic, 10);
    winner.expect_all(group.kafka, &topic);
}

fn a_switch_to_an_eager_assignor_loses_what_was_held_and_skips_nothing(kafka: &dyn Brokers) {
    let group = Group::new(kafka, "classic");
    let topic = kafka.topic(2);
    let ledger = Ledger::new();
    kafka.fill(&topic, 10);
    let mut first = group.join(&topic, &ledger);
    group.await_commits(&topic);
    let second = Run::start(group.reading(&topic).set("partition.assignment.strategy", "range"), &ledger);
    await_assignments(&[&first, &second], &[1, 1]);
    kafka.fill(&topic, 10);
    first.expect_all(kafka, &topic);
    assert_eq!(ledger.revocations().iter().map(|revoked| revoked.2).collect::<Vec<_>>(), [Revoke::Lost; 2]);
}

#[test]
#[ignore = "needs Java and Maven"]
fn the_coordinator_uses_the_assignor_that_is_named_and_refuses_one_that_it_lacks() {
    let kafka = shared();
    let group = Group::new(&kafka, "consumer");
    let topic = kafka.topic(1);
    let topics = format!("{topic},{}", kafka.topic(1));
    let join = |assignor| Run::start(group.reading(&topics).set("group.remote.assignor", assignor), &Ledger::new());
    let error = join("fairest").join().unwrap_err().to_string();
    assert!(error.contains(if has_kip_848(&kafka) { "fairest" } else { "group.protocol=classic" }), "{error}");
    if has_kip_848(&kafka) {
        // `uniform` would give them a topic each.
        let mut members = [join("range"), join("range")];
        for member in members.iter_mut() {
            member.wait_until("it is ready", |status| status.is_ready());
        }
        wait_until("one has both", || members.iter().any(|member| running_partitions(&member.status()).len() == 2));
    }
}

#[test]
#[ignore = "needs Java and Maven"]
fn weighted_gives_each_member_the_partitions_in_its_rack() {
    let kafka = shared();
    let group = Group::new(&kafka, "classic");
    let topic = kafka.topic_with(6, 1, &[]);
    let config = group.reading(&topic).set("partition.assignment.strategy", "weighted");
    let members =
        [1, 2, 3].map(|rack| Run::start(config.clone().set("client.rack", format!("r{rack}")), &Ledger::new()));
    wait_until("each has its own broker's partitions", || {
        let indexes = |member: &Run| {
            running_partitions(&member.status()).into_iter().map(|(_, index, _)| index).collect::<Vec<_>>()
        };
        members.each_ref().map(indexes) == [[0, 3], [1, 4], [2, 5]]
    });
}
