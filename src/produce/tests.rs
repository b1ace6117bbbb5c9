use std::io::{Read, Write};
use std::net::TcpStream;
use std::thread;
use std::time::{Duration, Instant};

use super::*;
use crate::config::Config;
use crate::error::ErrorKind;
use crate::limits::{MAX_MESSAGE_BYTES, MIB};
use crate::testing::{Api, Cluster, Fault};
use crate::wire::{
    BatchHeader, Code, Codec, Decompressor, FetchDecoder, FetchItem, FetchPartition, FetchRequest, FetchTopic, Walk,
    encode_request,
};

const PATIENCE: Duration = Duration::from_secs(60);

fn cluster(brokers: usize, partitions: i32) -> Cluster {
    let cluster = Cluster::start(brokers).unwrap();
    cluster.create_topic("orders", partitions);
    cluster
}

fn start(cluster: &Cluster, keys: &[(&str, &str)]) -> Producer {
    let config = Config::new().set("bootstrap.servers", cluster.bootstrap()).set("retry.backoff.ms", 5);
    Producer::new(keys.iter().fold(config, |config, (key, value)| config.set(key, value))).unwrap()
}

fn producer(cluster: &Cluster) -> Producer {
    start(cluster, &[("batch.size", "200")])
}

fn send_number(producer: &Producer, partition: i32, number: usize) -> Delivery {
    producer.send(Message::to("orders").partition(partition).value(number.to_string().as_bytes())).unwrap()
}

fn send_numbers(producer: &Producer, numbers: std::ops::Range<usize>) -> Vec<Delivery> {
    numbers.map(|number| send_number(producer, 0, number)).collect()
}

fn wait_for(condition: impl Fn() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !condition() {
        assert!(Instant::now() < deadline, "the condition never held");
        thread::sleep(Duration::from_millis(1));
    }
}

/// A partition's batches, as its leader serves them.
fn log(cluster: &Cluster, partition: i32) -> Vec<u8> {
    let partitions = vec![FetchPartition { partition, partition_max_bytes: i32::MAX, ..FetchPartition::default() }];
    let topics = vec![FetchTopic { topic: "orders".into(), partitions, ..FetchTopic::default() }];
    let mut request = Vec::new();
    encode_request(&mut request, &FetchRequest { topics, ..FetchRequest::default() }, 12, 1, "test");
    for mut socket in cluster.bootstrap().split(',').filter_map(|address| TcpStream::connect(address).ok()) {
        let mut reply = vec![0; 4];
        if socket.write_all(&request).and_then(|()| socket.read_exact(&mut reply)).is_err() {
            continue;
        }
        let size = u32::from_be_bytes(reply[..].try_into().unwrap());
        socket.take(size.into()).read_to_end(&mut reply).unwrap();
        let mut decoder = FetchDecoder::new(12, 1);
        let (head, _) = decoder.next(&reply).unwrap().unwrap();
        if let Some((used, FetchItem::Partition(found))) = decoder.next(&reply[head..]).unwrap()
            && found.code == Code::NONE
        {
            return reply[head + used..][..found.records_len].to_vec();
        }
    }
    panic!("no broker serves partition {partition}");
}

fn read<T>(cluster: &Cluster, partition: i32, pick: impl Fn(Codec, crate::record::Fields<'_>) -> T) -> Vec<T> {
    let log = log(cluster, partition);
    let mut decompressor = Decompressor::default();
    let mut picked = Vec::new();
    let mut rest = &log[..];
    while let Some(header) = BatchHeader::parse(rest).unwrap() {
        header.check_crc(rest).unwrap();
        decompressor.inflate(header.codec(), header.body(rest)).unwrap();
        let mut walk = Walk::new(&header);
        while let Some(fields) = walk.next(decompressor.output()).unwrap() {
            picked.push(pick(header.codec(), fields));
        }
        rest = &rest[header.size..];
    }
    picked
}

fn numbers(cluster: &Cluster, partition: i32) -> Vec<usize> {
    read(cluster, partition, |_, fields| str::from_utf8(fields.value.unwrap()).unwrap().parse().unwrap())
}

#[test]
fn every_field_reaches_the_log_in_every_codec() {
    for (codec, name) in Codec::ALL.into_iter().zip(["none", "gzip", "snappy", "lz4", "zstd"]) {
        let cluster = cluster(1, 1);
        let producer = start(&cluster, &[("compression.type", name)]);
        // The first waits for metadata, and the second goes straight into a batch.
        for _ in 0..2 {
            let message = Message::to("orders").key(b"").nullable_header("h", None).timestamp_ms(7);
            producer.send(message).unwrap().wait().unwrap();
        }
        let found = read(&cluster, 0, |codec, record| {
            (codec, record.timestamp, record.key.map(<[u8]>::len), record.value.is_some(), record.headers.to_vec())
        });
        assert_eq!(found, vec![(codec, 7, Some(0), false, vec![2, b'h', 1]); 2]);
    }
}

#[test]
fn keys_choose_partitions_and_messages_without_one_spread() {
    let cluster = cluster(3, 4);
    let producer = producer(&cluster);
    for number in 0..400 {
        let value = number.to_string();
        let message = Message::to("orders").value(value.as_bytes());
        producer.send(if number >= 390 { message.key(b"abc") } else { message }).unwrap();
    }
    producer.flush().wait().unwrap();
    let logs: Vec<_> = (0..4).map(|partition| numbers(&cluster, partition)).collect();
    assert!(logs[479470107 % 4].ends_with(&Vec::from_iter(390..400)));
    assert!(logs.iter().all(|log| log.is_sorted() && log.first() < Some(&390) && !log.is_empty()), "{logs:?}");
    assert_eq!(logs.concat().len(), 400);
}

#[test]
fn retries_neither_repeat_nor_reorder() {
    let cluster = cluster(1, 1);
    let producer = producer(&cluster);
    let refusals = [-1, 3, 6, 7, 19, 45, 59].map(|code| Fault::error(Api::Produce, code));
    let losses = [Fault::cut(Api::Produce), Fault::disconnect(Api::Produce), Fault::empty(Api::Produce)];
    let mut sent = 0;
    for fault in refusals.into_iter().chain(losses) {
        let injected = cluster.inject(fault.times(2));
        send_numbers(&producer, sent..sent + 50);
        sent += 50;
        producer.flush().wait().unwrap();
        assert_eq!(injected.hits(), 2);
    }
    assert_eq!(numbers(&cluster, 0), Vec::from_iter(0..sent));
}

#[test]
fn writing_follows_the_leader_through_moves_and_a_stopped_broker() {
    let cluster = cluster(3, 1);
    let producer = producer(&cluster);
    let first = cluster.leader("orders", 0).unwrap();
    send_numbers(&producer, 0..100);
    producer.flush().wait().unwrap();

    let held = cluster.inject(Fault::hold(Api::Produce).times(1));
    send_numbers(&producer, 100..200);
    wait_for(|| held.hits() == 1);
    cluster.stop_broker(first);
    producer.flush().wait().unwrap();

    cluster.start_broker(first);
    cluster.move_leader("orders", 0, first);
    send_numbers(&producer, 200..300);
    producer.flush().wait().unwrap();
    assert_eq!(numbers(&cluster, 0), Vec::from_iter(0..300));
}

#[test]
fn a_record_after_one_of_unknown_fate_is_not_taken_for_its_repeat() {
    let cluster = cluster(1, 1);
    let producer = start(&cluster, &[("delivery.timeout.ms", "2000")]);
    let cut = cluster.inject(Fault::cut(Api::Produce));
    assert_eq!(send_number(&producer, 0, 0).wait().unwrap_err().kind(), ErrorKind::Unreachable);
    cut.lift();
    assert_eq!(send_number(&producer, 0, 1).wait().unwrap(), (0, 1));
    assert_eq!(numbers(&cluster, 0), [0, 1]);
}

#[test]
fn a_refused_batch_is_split_so_that_only_a_lone_record_fails() {
    let cluster = cluster(1, 1);
    let producer = start(&cluster, &[("linger.ms", "60000")]);
    send_number(&producer, 0, 9);
    producer.flush().wait().unwrap();
    // Four records, then two, then one.
    cluster.inject(Fault::error(Api::Produce, Code::MESSAGE_TOO_LARGE.0).times(3));
    let deliveries = send_numbers(&producer, 0..4);
    let error = producer.flush().wait().unwrap_err().to_string();
    assert!(error.contains("orders-0") && error.contains("max.message.bytes"), "{error}");
    let places: Vec<_> = deliveries.into_iter().map(|delivery| delivery.wait().ok()).collect();
    assert_eq!(places, [None, Some((0, 1)), Some((0, 2)), Some((0, 3))]);
    assert_eq!(numbers(&cluster, 0), [9, 1, 2, 3]);
}

#[test]
fn a_missing_acl_fails_the_delivery_and_names_the_grant() {
    for (api, code) in [(Api::Metadata, 29), (Api::InitProducerId, 31), (Api::Produce, 29)] {
        let cluster = cluster(1, 1);
        cluster.inject(Fault::error(api, code));
        let error = send_number(&producer(&cluster), 0, 0).wait().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Security);
        assert!(error.to_string().contains("orders") && error.to_string().contains("Write"), "{error}");
    }
}

#[test]
fn a_partition_is_refused_until_it_is_added() {
    let cluster = cluster(1, 1);
    let producer = producer(&cluster);
    assert_eq!(send_number(&producer, 1, 5).wait().unwrap_err().partition(), Some(("orders", 1)));
    cluster.add_partitions("orders", 2);
    assert_eq!(send_number(&producer, 1, 5).wait().unwrap(), (1, 0));
}

#[test]
fn a_message_that_no_broker_would_store_is_refused_at_once() {
    let cluster = cluster(1, 1);
    let producer = producer(&cluster);
    let huge = vec![0; MAX_MESSAGE_BYTES];
    let to_orders = || Message::to("orders");
    let messages =
        [to_orders().value(&huge), to_orders().partition(-1), to_orders().timestamp_ms(-1), Message::to("a b")];
    for (message, words) in messages.into_iter().zip(["limit of 96 MiB", "numbered from 0", "negative", "a b"]) {
        let error = producer.send(message).unwrap_err();
        assert!(error.kind() == ErrorKind::Usage && error.to_string().contains(words), "{error}");
    }
    assert_eq!(cluster.requests(Api::ApiVersions), 0);
}

#[test]
fn a_flush_waits_for_earlier_messages_only() {
    let cluster = cluster(2, 2);
    let producer = producer(&cluster);
    let [first, second] = [1, 2].map(|broker| cluster.inject(Fault::hold(Api::Produce).on(broker)));
    send_number(&producer, 0, 0);
    let flushed = producer.flush();
    let later = send_number(&producer, 1, 0);
    wait_for(|| first.hits() == 1 && second.hits() == 1);
    assert!(format!("{flushed:?}").contains("complete: false"));
    first.lift();
    flushed.wait().unwrap();
    second.lift();
    later.wait().unwrap();
}

#[test]
fn a_busy_connection_does_not_hold_up_another_partitions_full_batches() {
    let cluster = cluster(1, 2);
    let producer = start(&cluster, &[("batch.size", "200"), ("linger.ms", "60000")]);
    let held = cluster.inject(Fault::hold(Api::Produce).times(1));
    send_numbers(&producer, 0..20);
    wait_for(|| held.hits() == 1);
    let deliveries: Vec<_> = (0..100).map(|number| send_number(&producer, 1, number)).collect();
    assert!(deliveries.into_iter().take(50).map(|it| it.wait().unwrap()).eq((0..50).map(|offset| (1, offset))));
    held.lift();
}

#[test]
fn a_full_buffer_takes_no_more_and_a_drop_fails_what_is_left() {
    let cluster = cluster(1, 1);
    cluster.inject(Fault::hold(Api::Produce));
    let producer = start(&cluster, &[("buffer.memory", "4MiB")]);
    let value = vec![0; MIB / 2];
    let deliveries: Vec<_> =
        std::iter::from_fn(|| producer.try_send(&Message::to("orders").value(&value)).unwrap()).take(9).collect();
    assert_eq!(deliveries.len(), 7);
    drop(producer);
    assert!(deliveries.into_iter().all(|delivery| delivery.wait().unwrap_err().kind() == ErrorKind::Stopped));
}
