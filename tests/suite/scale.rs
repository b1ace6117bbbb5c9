//! Order and completeness with many partitions on many lanes.

use pinlane::Status;

use crate::support::kafka::Kafka;
use crate::support::ledger::Ledger;
use crate::support::run::{Run, config, owning};
use crate::support::shared::{exclusive, shared};
use crate::support::{Brokers, binary, unique, wait_until};

const CONNECTION_LIMIT: usize = 5;

fn most_lanes(status: &Status) -> usize {
    status.brokers().iter().map(|broker| broker.lanes()).max().unwrap_or(0)
}

/// Waits until each runtime has handled a record from each partition that was written after this call began.
fn all_partitions_flow(kafka: &Kafka, topic: &str, runs: &mut [(&str, Run)]) {
    let ahead: Vec<_> = kafka.admin().end_offsets(topic).iter().map(|end| end + 1).collect();
    for (name, run) in runs {
        let ledger = run.ledger.clone();
        run.wait_until(&format!("every partition flows ({name})"), |_| ledger.has_reached(topic, &ahead));
    }
}

/// One storm serves five runtimes, because making 3,072 replicas takes most of the time.
#[test]
#[ignore = "needs Java and Maven"]
fn a_thousand_partitions_arrive_once_and_in_order_through_leader_moves_and_a_killed_broker() {
    let kafka = exclusive();
    if kafka.major_version() < 3 {
        return eprintln!("skipped, because Kafka 2 does not finish this many leader moves in time");
    }
    let topic = kafka.topic(1024);
    // Every lane gets batches of 20 KB, which are oversized for the last runtime.
    kafka.producer(&[]).fill(&topic, 0..1024, 1, 0);
    let mut producer = kafka.producer(&[("linger.ms", "500")]);
    for partition in (0..1024).step_by(16) {
        producer.send(&topic, partition, None, Some(format!("{partition}:1;{:20000}", "").as_bytes()));
    }
    producer.flush();
    #[cfg(target_os = "linux")]
    three_threads_fetch(&kafka, &topic);

    // Only the limited runtime comes from 127.0.0.1. Without IPv6 all do, and a limit would stop replication.
    let unlimited = kafka.bootstrap_of("INTERNAL");
    assert!(unlimited.starts_with('['), "this test needs the IPv6 loopback address, ::1");
    kafka.admin().set_on_brokers("max.connections.per.ip.overrides", &format!("127.0.0.1:{CONNECTION_LIMIT}"));
    let client = unique("client");
    kafka.admin().set_fetch_quota(&client, 30_000);
    let base = || config(&unlimited).set("run.partitions", &topic).set("run.flush.ms", 1000);
    let large = kafka.topic(6);
    let mut bulk_producer = kafka.producer(&[]);
    let cramped = base().set("fetch.max.bytes", "16KiB").set("run.memory", "1MiB");
    let mut runs = [
        ("defaults", base().set("group.id", &topic)),
        ("a quota", base().set("client.id", &client)),
        ("few connections", base().set("bootstrap.servers", kafka.bootstrap())),
        ("one lane", base().set("run.lanes", 1)),
        ("oversized batches", cramped.set("run.partitions", format!("{topic},{large}"))),
    ]
    .map(|(name, config)| (name, Run::start(config, &Ledger::new())));
    producer.flow(&topic, 300, 0);
    // Each of these records is larger than a worker's budget in the last runtime.
    bulk_producer.flow(&large, 1, 600_000);
    all_partitions_flow(&kafka, &topic, &mut runs);
    runs[0].1.wait_until("a broker has many lanes", |status| most_lanes(status) > CONNECTION_LIMIT);
    assert!((1..=CONNECTION_LIMIT).contains(&most_lanes(&runs[2].1.status())));
    assert_eq!(most_lanes(&runs[3].1.status()), 1);

    // Chunks from the old leaders wait in the rings while the new leaders' arrive.
    for (_, run) in runs.iter() {
        run.ledger.block(|_| true);
    }
    runs[0].1.wait_until("chunks are queued", |status| status.memory_used() > 0);
    assert!(kafka.admin().rotate_leaders(&topic) > 512);
    kafka.admin().rotate_leaders(&large);
    runs[0].1.wait_until("it has followed the leaders", |status| status.counters().leader_moves() > 512);
    assert!(kafka.admin().rotate_leaders(&topic) > 512);
    for (_, run) in runs.iter() {
        run.ledger.release();
    }

    let coordinator = kafka.admin().coordinator(&topic);
    kafka.kill(coordinator);
    all_partitions_flow(&kafka, &topic, &mut runs);
    kafka.restart(coordinator);
    kafka.admin().await_health();
    assert!(kafka.admin().rotate_leaders(&topic) > 512);
    wait_until("the restarted broker leads", || kafka.leaders(&topic).contains(&Some(coordinator)));
    all_partitions_flow(&kafka, &topic, &mut runs);
    producer.flush();
    bulk_producer.flush();

    runs[4].1.expect_all(&kafka, &large);
    runs[0].1.wait_until("all is committed", |_| kafka.has_committed_all(&topic, &topic));
    assert!(runs[1].1.status().brokers().iter().any(|broker| !broker.throttled().is_zero()));
    for (name, mut run) in runs {
        println!("checking the runtime with {name}");
        run.expect_all(&kafka, &topic);
        run.wait_until("its memory is back", |status| status.memory_used() == 0);
        run.stop().unwrap();
    }
}

#[cfg(target_os = "linux")]
fn three_threads_fetch(kafka: &Kafka, topic: &str) {
    let process =
        binary::run(&[("bootstrap.servers", &kafka.bootstrap()), ("run.topics", topic), ("run.workers", "2")]);
    process.lines(1024 + 64);
    let names = |prefix| process.threads(prefix).into_iter().map(|(name, _)| name).collect::<Vec<_>>();
    assert_eq!(names("pl-fetch"), ["pl-fetch-1", "pl-fetch-2", "pl-fetch-3"]);
    assert_eq!(names("pl-work"), ["pl-work-0", "pl-work-1"]);
}

#[test]
#[ignore = "needs Java and Maven"]
fn batches_larger_than_all_memory_get_through_on_several_lanes_at_once() {
    let kafka = shared();
    let topic = kafka.topic_with(200, 1, &[("max.message.bytes", "8000000")]);
    let mut producer = kafka.producer(&[("max.request.size", "8000000")]);
    producer.fill(&topic, 0..200, 20, 1000);
    for partition in [0, 3, 100, 101, 102, 195, 198, 199] {
        producer.fill(&topic, partition..partition + 1, 1, 5_000_000);
    }
    producer.fill(&topic, 0..200, 5, 0);

    let mut run = Run::start(owning(&kafka, &topic).set("run.memory", "4MiB"), &Ledger::new());
    run.expect_all(&kafka, &topic);
    run.wait_until("its memory is back", |status| status.memory_used() == 0 && most_lanes(status) > 1);
    run.stop().unwrap();
}

fn order_survives_leader_moves_under_load(kafka: &dyn Brokers) {
    let topic = kafka.topic(6);
    let mut run = Run::start(owning(kafka, &topic).set("max.partition.fetch.bytes", 2000), &Ledger::new());
    for round in 1..=6 {
        kafka.fill(&topic, 400);
        for partition in 0..6 {
            kafka.move_leader(&topic, partition, 1 + (partition + round) % 3);
        }
    }
    run.expect_all(kafka, &topic);
    run.stop().unwrap();
    assert!(kafka.has_committed_all(&topic, &topic));
}
on_both!(order_survives_leader_moves_under_load);
