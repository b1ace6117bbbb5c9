//! Groups that pinlane shares with Kafka's own consumer and with librdkafka.

use pinlane::Config;
use pinlane::testing::Cluster;

use super::peer::{Handled, Java, Peer, await_even_sharing, await_every_record};
use super::{Group, at_once, await_assignments, has_kip_848};
use crate::support::ledger::Ledger;
use crate::support::run::Run;
use crate::support::shared::{Lease, shared};
use crate::support::{Brokers, wait_until};

const PARTITIONS: i32 = 6;

fn handled(ledger: &Ledger, topic: &str) -> Handled {
    (0..PARTITIONS).map(|index| (index, ledger.offsets(topic, index))).collect()
}

/// Lets `first` read alone, so that it leads; has the other two join; and takes pinlane out again.
fn mix(kafka: &Lease, java: &Java, first: &str, tune: impl Fn(Config) -> Config, for_java: &[&str], for_kcat: &str) {
    let group = Group::new(kafka, "classic");
    let topic = kafka.topic(PARTITIONS);
    let ledger = Ledger::new();
    let mut producer = kafka.producer(&[]);
    producer.flow(&topic, 60, 0);
    let start_ours = || Run::start(tune(group.reading(&topic)), &ledger);
    let start_java = || java.join(&group, &topic, for_java);
    let start_kcat = || Peer::kcat(&group, &topic, for_kcat);
    let ours = (first == "pinlane").then(start_ours);
    let theirs = (first == "java").then(start_java);
    let kcat = (first == "kcat").then(start_kcat);
    wait_until("the first member reads", || {
        let mut outputs = theirs.iter().chain(kcat.iter().map(|kcat| &kcat.output));
        ledger.count() > 0 || outputs.any(|output| !output.handled().is_empty())
    });
    let ours = ours.unwrap_or_else(start_ours);
    let theirs = theirs.unwrap_or_else(start_java);
    let kcat = kcat.unwrap_or_else(start_kcat);
    let members: [&dyn Fn() -> Handled; 3] =
        [&|| handled(&ledger, &topic), &|| theirs.handled(), &|| kcat.output.handled()];
    let partitions_read = await_even_sharing(PARTITIONS as usize, &members);
    if !for_java.contains(&"group.protocol=consumer") {
        assert_eq!(ours.status().group().unwrap().is_leader(), first == "pinlane");
    }

    ours.stop().unwrap();
    await_even_sharing(PARTITIONS as usize, &members[1..]);
    producer.flush();
    await_every_record(&kafka.end_offsets(&topic), || members.map(|handled| handled()).into());
    for index in &partitions_read[0] {
        let last = ledger.offsets(&topic, *index).pop().unwrap();
        let repeats = |handled: &&dyn Fn() -> Handled| handled().get(index).is_some_and(|all| all.contains(&last));
        assert!(!members[1..].iter().any(repeats), "pinlane's last record of partition {index} was handled again");
    }
}

#[test]
#[ignore = "needs Java, Maven and kcat"]
fn three_clients_share_by_each_classic_assignor_whichever_leads() {
    let kafka = shared();
    let java = Java::start(&kafka);
    let assignors = [("cooperative-sticky", "CooperativeSticky"), ("range", "Range"), ("roundrobin", "RoundRobin")];
    for (assignor, class) in assignors {
        eprintln!("sharing by {assignor}");
        let strategy = format!("partition.assignment.strategy=org.apache.kafka.clients.consumer.{class}Assignor");
        at_once(&["pinlane", "java", "kcat"], |leader| {
            let tune = |config: Config| config.set("partition.assignment.strategy", assignor);
            mix(&kafka, &java, leader, tune, &[&strategy, "heartbeat.interval.ms=200"], assignor);
        });
    }
}

/// kcat stays with the classic protocol, which the coordinator translates. If it is first, the group is converted.
#[test]
#[ignore = "needs Java, Maven and kcat"]
fn three_clients_share_a_group_that_the_coordinator_assigns_whichever_is_first() {
    let kafka = shared();
    if !has_kip_848(&kafka) {
        return;
    }
    let java = Java::start(&kafka);
    at_once(&["pinlane", "java", "kcat"], |first| {
        let tune = |config: Config| config.set("group.protocol", "consumer");
        mix(&kafka, &java, first, tune, &["group.protocol=consumer"], "range");
    });
}

#[test]
#[ignore = "needs Java and Maven"]
fn a_running_classic_group_moves_to_the_newest_protocol_on_offer_one_member_at_a_time() {
    let kafka = shared();
    let group = Group::new(&kafka, "classic");
    let topic = kafka.topic(PARTITIONS);
    let ledger = Ledger::new();
    let mut producer = kafka.producer(&[]);
    producer.flow(&topic, 120, 0);
    let newest = if has_kip_848(&kafka) { "consumer" } else { "classic" };
    let old = group.join(&topic, &ledger);
    await_assignments(&[&old], &[6]);
    let mut new = Run::start(group.reading(&topic).set("group.protocol", newest), &ledger);
    await_assignments(&[&old, &new], &[3, 3]);
    assert_eq!(new.status().group().unwrap().protocol(), Some(newest));
    old.stop().unwrap();
    producer.flush();
    new.expect_all(&kafka, &topic);
}

#[test]
#[ignore = "needs Java, Maven and kcat"]
fn a_default_member_leaves_a_classic_group_its_protocol_and_its_assignor() {
    let kafka = shared();
    let group = Group::new(&kafka, "auto");
    let topic = kafka.topic(PARTITIONS);
    let ledger = Ledger::new();
    let mut producer = kafka.producer(&[]);
    producer.flow(&topic, 120, 0);
    let kcat = Peer::kcat(&group, &topic, "range");
    wait_until("kcat reads", || !kcat.output.handled().is_empty());

    let ours = group.join(&topic, &ledger);
    let mut read = await_even_sharing(PARTITIONS as usize, &[&|| kcat.output.handled(), &|| handled(&ledger, &topic)]);
    read.sort();
    assert_eq!(read, [[0, 1, 2].into(), [3, 4, 5].into()]);
    assert_eq!(ours.status().group().unwrap().protocol(), Some("classic"));

    // Once the group is empty, its members may have the newest protocol, and the second follows the first.
    kcat.stop();
    ours.stop().unwrap();
    let first = group.join(&topic, &ledger);
    await_assignments(&[&first], &[6]);
    let second = group.join(&topic, &ledger);
    await_assignments(&[&first, &second], &[3, 3]);
    let newest = if has_kip_848(&kafka) { "consumer" } else { "classic" };
    assert_eq!([first, second].map(|member| member.status().group().unwrap().protocol() == Some(newest)), [true; 2]);
}

#[test]
#[ignore = "needs Java and Maven"]
fn a_static_member_does_not_inherit_the_pattern_of_a_java_predecessor() {
    let kafka = shared();
    if !has_kip_848(&kafka) {
        return;
    }
    let group = Group::new(&kafka, "consumer");
    let topic = kafka.topic(1);
    let other = format!("{topic}.other");
    kafka.create_topic(&other, 2);
    kafka.fill_partitions(&other, 1..2, 1);
    let java = Java::start(&kafka);
    let predecessor = java.join(&group, &format!("{topic}.*"), &["group.protocol=consumer", "group.instance.id=only"]);
    wait_until("Java reads the other topic", || predecessor.handled().contains_key(&1));
    drop(predecessor);

    let mut ours = Run::start(group.reading(&topic).set("group.instance.id", "only"), &Ledger::new());
    ours.wait_until("it is ready, with its own topic alone", |status| {
        status.is_ready() && status.partitions().len() == 1
    });
}

#[test]
#[ignore = "needs kcat"]
fn kcat_and_pinlane_share_a_group_on_the_embedded_cluster() {
    let cluster = Cluster::start(3).unwrap();
    let group = Group::new(&cluster, "auto");
    let topic = cluster.topic(PARTITIONS);
    let ledger = Ledger::new();
    let kcat = Peer::kcat(&group, &topic, "cooperative-sticky");
    let produce_and_look = || {
        cluster.fill(&topic, 1);
        kcat.output.handled()
    };
    await_even_sharing(PARTITIONS as usize, &[&produce_and_look]);
    let ours = group.join(&topic, &ledger);
    await_even_sharing(PARTITIONS as usize, &[&produce_and_look, &|| handled(&ledger, &topic)]);
    assert_eq!(ours.status().group().unwrap().protocol(), Some("classic"));
    kcat.stop();
    await_assignments(&[&ours], &[6]);
}
