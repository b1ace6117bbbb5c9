//! Output through leader moves, cut connections, quotas, long links and the loss of a broker.

use std::io::{self, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use pinlane::testing::{Api, Cluster, Fault};
use pinlane::{Config, Message, Producer};

use super::{Pipe, read_committed};
use crate::support::proxy::{Middlebox, Proxy};
use crate::support::run::owning;
use crate::support::shared::shared;
use crate::support::{Brokers, label, unique, wait_until};

const PRODUCE: i16 = 0;

fn producer(bootstrap: &str) -> Config {
    Config::new().set("bootstrap.servers", bootstrap).set("retry.backoff.ms", 10).set("reconnect.backoff.ms", 10)
}

fn send_labels(producer: &Producer, topic: &str, partitions: i32, offsets: std::ops::Range<i64>) {
    for offset in offsets {
        for partition in 0..partitions {
            producer.send(Message::to(topic).partition(partition).value(label(partition, offset).as_bytes())).unwrap();
        }
    }
}

/// Small batches keep five in flight for each partition, so a cut loses several answers at once.
fn output_is_stored_once_and_in_order_through_cuts_moves_and_a_killed_broker(kafka: &dyn Brokers) {
    let pipe = Pipe::new(kafka, 6);
    let replies = AtomicU64::new(0);
    let proxy = Proxy::start(&kafka.bootstrap(), move |key, reply| {
        if key == PRODUCE && replies.fetch_add(1, Relaxed) % 23 == 22 {
            reply.truncate(5);
        }
    });
    let sender = Producer::new(producer(&proxy.bootstrap()).set("batch.size", 300)).unwrap();
    // A member could lose its session with the killed broker, and would then rightly send some output again.
    let mut run =
        pipe.start(owning(kafka, &pipe.input).set("bootstrap.servers", proxy.bootstrap()).set("batch.size", 300));
    let mut count = 0;
    thread::scope(|scope| {
        let faults = scope.spawn(|| {
            wait_until("output flows", || kafka.end_offsets(&pipe.output)[0] > 0);
            for topic in [&pipe.input, &pipe.output] {
                kafka.move_leader(topic, 0, 2);
            }
            kafka.stop_broker(2);
            kafka.start_broker(2);
        });
        while count < 1000 || !faults.is_finished() {
            send_labels(&sender, &pipe.input, 6, count..count + 100);
            count += 100;
            sender.flush().wait().unwrap();
        }
    });
    assert_eq!(kafka.end_offsets(&pipe.input), [count; 6]);
    run.wait_until("all output is stored", |status| status.counters().sent_records() >= 6 * count as u64);
    assert!(run.status().counters().send_failures() > 0);
    run.stop().unwrap();
    pipe.assert_mirrored();
}
on_both!(exclusive: output_is_stored_once_and_in_order_through_cuts_moves_and_a_killed_broker);

#[test]
#[ignore = "needs Java and Maven"]
fn a_quota_slows_a_producer_down_and_loses_nothing() {
    let kafka = shared();
    let topic = kafka.topic(1);
    let client = unique("client");
    kafka.tool("ConfigCommand", &["--alter", "--client", &client, "--add-config", "producer_byte_rate=10000"]);
    let throttled = Arc::new(AtomicU64::new(0));
    let seen = Arc::clone(&throttled);
    let proxy = Proxy::start(&kafka.bootstrap(), move |key, reply| {
        // The throttle time is the last field before the empty list of tags.
        if key == PRODUCE && reply[reply.len() - 5..reply.len() - 1] != [0; 4] {
            seen.fetch_add(1, Relaxed);
        }
    });
    let config = producer(&proxy.bootstrap()).set("client.id", client).set("compression.type", "none");
    let producer = Producer::new(config.set("batch.size", 1000)).unwrap();
    let mut count = 0;
    wait_until("the broker has throttled several requests", || {
        send_labels(&producer, &topic, 1, count..count + 500);
        count += 500;
        producer.flush().wait().unwrap();
        throttled.load(Relaxed) > 2
    });
    read_committed(&kafka, &topic).assert_each_once_in_order(&topic, &[count]);
}

#[test]
fn a_leader_that_has_frozen_is_left_as_soon_as_another_takes_over() {
    let cluster = Cluster::start(3).unwrap();
    let topic = cluster.topic(1);
    let producer = Producer::new(producer(&cluster.bootstrap()).set("request.timeout.ms", 600_000)).unwrap();
    let held = cluster.inject(Fault::hold(Api::Produce).on(1));
    send_labels(&producer, &topic, 1, 0..10);
    let flushed = producer.flush();
    wait_until("the leader has the batch", || held.hits() > 0);
    cluster.move_leader(&topic, 0, 2);
    wait_until("it is confirmed", || format!("{flushed:?}").contains("complete: true"));
    flushed.wait().unwrap();
    read_committed(&cluster, &topic).assert_each_once_in_order(&topic, &[10]);
}

#[test]
fn a_leader_that_keeps_refusing_is_asked_ever_less_often() {
    let cluster = Cluster::start(1).unwrap();
    let topic = cluster.topic(1);
    let producer = Producer::new(producer(&cluster.bootstrap())).unwrap();
    cluster.inject(Fault::error(Api::Produce, 6).times(9));
    let start = Instant::now();
    producer.send(Message::to(&topic)).unwrap().wait().unwrap();
    // The last six waits begin at retry.backoff.ms and double.
    assert!(start.elapsed() >= Duration::from_millis(630));
}

#[test]
fn records_wait_for_a_leader_and_go_on_in_a_topic_that_was_created_anew() {
    let cluster = Cluster::start(1).unwrap();
    let topic = cluster.topic(1);
    let producer = Producer::new(producer(&cluster.bootstrap())).unwrap();
    send_labels(&producer, &topic, 1, 0..5);
    producer.flush().wait().unwrap();

    // A broker that has just restarted may not know the topic. The sequences must outlive that.
    let forgotten = cluster.inject(Fault::error(Api::Metadata, 3).times(3));
    cluster.inject(Fault::cut(Api::Produce).times(1));
    send_labels(&producer, &topic, 1, 5..10);
    producer.flush().wait().unwrap();
    wait_until("the topic has been missing", || {
        cluster.inject(Fault::error(Api::Produce, 3).times(1));
        let end = cluster.end_offsets(&topic)[0];
        send_labels(&producer, &topic, 1, end..end + 1);
        producer.flush().wait().unwrap();
        forgotten.hits() == 3
    });
    read_committed(&cluster, &topic).assert_each_once_in_order(&topic, &cluster.end_offsets(&topic));

    let leaderless = cluster.inject(Fault::error(Api::Metadata, 5).times(3));
    cluster.delete_topic(&topic);
    send_labels(&producer, &topic, 1, 0..5);
    wait_until("the topic has had no leader", || leaderless.hits() == 3);
    cluster.create_topic(&topic, 1);
    producer.flush().wait().unwrap();
    read_committed(&cluster, &topic).assert_each_once_in_order(&topic, &[5]);
}

/// Delays each reply, and counts the connections.
struct CountingLink(AtomicU64);

impl Middlebox for CountingLink {
    fn admit(&self) -> bool {
        self.0.fetch_add(1, Relaxed);
        true
    }

    fn pass_on(&self, _: i16, reply: Vec<u8>, mut client: &TcpStream) -> io::Result<()> {
        thread::sleep(Duration::from_millis(20));
        client.write_all(&reply)
    }
}

#[test]
fn a_long_link_gets_more_connections_for_full_batches_and_none_for_a_trickle() {
    let cluster = Cluster::start(1).unwrap();
    let topic = cluster.topic(12);
    let link = Arc::new(CountingLink(AtomicU64::new(0)));
    let proxy = Proxy::through(&cluster.bootstrap(), link.clone());
    let producer =
        Producer::new(producer(&proxy.bootstrap()).set("batch.size", "100KiB").set("compression.type", "none"))
            .unwrap();
    for offset in 0..5 {
        send_labels(&producer, &topic, 12, offset..offset + 1);
        producer.flush().wait().unwrap();
    }
    assert!(link.0.load(Relaxed) <= 2);
    for offset in 5..40 {
        for partition in 0..12 {
            let value = label(partition, offset) + &".".repeat(20_000);
            producer.send(Message::to(&topic).partition(partition).value(value.as_bytes())).unwrap();
        }
    }
    producer.flush().wait().unwrap();
    assert!((6..=33).contains(&link.0.load(Relaxed)), "{} connections", link.0.load(Relaxed));
    read_committed(&cluster, &topic).assert_each_once_in_order(&topic, &[40; 12]);
}

/// One record a batch and 20 replies a second make the backlog take five seconds, and a transaction has two.
fn a_backlog_that_no_transaction_has_time_for_is_committed_in_parts(kafka: &dyn Brokers) {
    let pipe = Pipe::new(kafka, 1);
    kafka.fill(&pipe.input, 100);
    let proxy = Proxy::start(&kafka.bootstrap(), |key, _| {
        if key == PRODUCE {
            thread::sleep(Duration::from_millis(50));
        }
    });
    let config = pipe.exactly_once().set("bootstrap.servers", proxy.bootstrap());
    let mut run = pipe.start(config.set("batch.size", 1).set("transaction.timeout.ms", 2000));
    pipe.await_commits(&mut run);
    assert!(pipe.count_calls("lost") > 0, "no transaction overran");
    run.stop().unwrap();
    pipe.assert_mirrored();
}
on_both!(a_backlog_that_no_transaction_has_time_for_is_committed_in_parts);
