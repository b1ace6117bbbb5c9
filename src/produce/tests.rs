use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::mpsc::{self, Receiver};

use super::*;
use crate::config::Config;
use crate::limits::{MAX_MESSAGE_BYTES, MIB, PRODUCER_QUEUE_BYTES};
use crate::testing::{Api, Cluster, Fault};
use crate::wire::{
    BatchHeader, Code, Decompressor, FetchDecoder, FetchItem, FetchPartition, FetchRequest, FetchTopic, Walk,
    encode_request,
};

const PATIENCE: Duration = Duration::from_secs(60);

fn cluster(brokers: usize, partitions: i32) -> Cluster {
    let cluster = Cluster::start(brokers).unwrap();
    cluster.create_topic("orders", partitions);
    cluster
}

fn start(cluster: &Cluster, options: Options, request_timeout: Duration) -> Producer {
    let config = Config::new().set("bootstrap.servers", cluster.bootstrap()).set("run.topics", "orders");
    let mut settings = config.set("retry.backoff.ms", 5).settings().unwrap().net;
    settings.request_timeout = request_timeout;
    Producer::start(Connector::new(&settings).unwrap(), &settings, "orders", options).unwrap()
}

fn producer(cluster: &Cluster) -> Producer {
    start(cluster, Options { batch_bytes: 200, ..Options::default() }, PATIENCE)
}

fn numbered(number: usize) -> Message {
    Message { partition: Some(0), value: Some(number.to_string().into_bytes()), ..Message::default() }
}

fn send_numbers(producer: &Producer, numbers: std::ops::Range<usize>) {
    numbers.for_each(|number| producer.send(numbered(number), None).unwrap());
}

fn watch(producer: &Producer, message: Message) -> Receiver<Result<(), Error>> {
    let (tell, told) = mpsc::channel();
    producer.send(message, Some(Box::new(move |result| drop(tell.send(result))))).unwrap();
    told
}

fn failure(producer: &Producer, message: Message) -> Error {
    watch(producer, message).recv_timeout(PATIENCE).unwrap().unwrap_err()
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
    let (log, mut decompressor, mut picked) = (log(cluster, partition), Decompressor::default(), Vec::new());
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
    for codec in Codec::ALL {
        let cluster = cluster(1, 1);
        let producer = start(&cluster, Options { codec, ..Options::default() }, PATIENCE);
        let headers = vec![(b"h".to_vec(), None)];
        producer.send(Message { key: Some(vec![]), headers, timestamp: Some(7), ..Message::default() }, None).unwrap();
        producer.flush(PATIENCE).unwrap();
        let found = read(&cluster, 0, |codec, record| {
            (codec, record.timestamp, record.key.map(<[u8]>::len), record.value.is_some(), record.headers.to_vec())
        });
        assert_eq!(found, [(codec, 7, Some(0), false, vec![2, b'h', 1])]);
    }
}

#[test]
fn keys_choose_partitions_and_messages_without_one_spread() {
    let cluster = cluster(3, 4);
    let producer = producer(&cluster);
    for number in 0..400 {
        let key = (number >= 390).then(|| b"abc".to_vec());
        producer.send(Message { partition: None, key, ..numbered(number) }, None).unwrap();
    }
    producer.flush(PATIENCE).unwrap();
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
        producer.flush(PATIENCE).unwrap();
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
    producer.flush(PATIENCE).unwrap();

    let held = cluster.inject(Fault::hold(Api::Produce).times(1));
    send_numbers(&producer, 100..200);
    wait_for(|| held.hits() == 1);
    cluster.stop_broker(first);
    producer.flush(PATIENCE).unwrap();

    cluster.start_broker(first);
    cluster.move_leader("orders", 0, first);
    send_numbers(&producer, 200..300);
    producer.flush(PATIENCE).unwrap();
    assert_eq!(numbers(&cluster, 0), Vec::from_iter(0..300));
}

#[test]
fn a_record_after_one_of_unknown_fate_is_not_taken_for_its_repeat() {
    let cluster = cluster(1, 1);
    let producer = start(&cluster, Options::default(), Duration::from_millis(500));
    let cut = cluster.inject(Fault::cut(Api::Produce));
    assert_eq!(failure(&producer, numbered(0)).kind(), ErrorKind::Unreachable);
    cut.lift();
    watch(&producer, numbered(1)).recv_timeout(PATIENCE).unwrap().unwrap();
    assert_eq!(numbers(&cluster, 0), [0, 1]);
}

#[test]
fn a_refused_batch_is_split_so_that_only_a_lone_record_fails() {
    let cluster = cluster(1, 1);
    let producer = start(&cluster, Options { linger: PATIENCE, ..Options::default() }, PATIENCE);
    // Four records, then two, then one.
    cluster.inject(Fault::error(Api::Produce, Code::MESSAGE_TOO_LARGE.0).times(3));
    let first = watch(&producer, numbered(0));
    send_numbers(&producer, 1..4);
    producer.flush(PATIENCE).unwrap();
    let error = first.try_recv().unwrap().unwrap_err().to_string();
    assert!(error.contains("orders-0") && error.contains("max.message.bytes"), "{error}");
    assert_eq!(numbers(&cluster, 0), [1, 2, 3]);
}

#[test]
fn a_missing_acl_fails_the_callback_and_names_the_grant() {
    for (api, code) in [(Api::Metadata, 29), (Api::InitProducerId, 31), (Api::Produce, 29)] {
        let cluster = cluster(1, 1);
        cluster.inject(Fault::error(api, code));
        let error = failure(&producer(&cluster), numbered(0));
        assert_eq!(error.kind(), ErrorKind::Security);
        assert!(error.to_string().contains("orders") && error.to_string().contains("Write"), "{error}");
    }
}

#[test]
fn a_missing_topic_fails_the_callback_or_else_the_flush() {
    let cluster = Cluster::start(1).unwrap();
    let producer = start(&cluster, Options::default(), Duration::from_secs(1));
    let told = watch(&producer, numbered(0));
    producer.send(numbered(1), None).unwrap();
    for error in [producer.flush(PATIENCE).unwrap_err(), told.try_recv().unwrap().unwrap_err()] {
        assert_eq!(error.kind(), ErrorKind::UnknownTopic);
        assert!(error.to_string().contains("orders"), "{error}");
    }
}

#[test]
fn a_partition_is_refused_until_it_is_added() {
    let cluster = cluster(1, 1);
    let producer = producer(&cluster);
    let message = || Message { partition: Some(1), ..numbered(5) };
    assert_eq!(failure(&producer, message()).partition(), Some(("orders", 1)));
    cluster.add_partitions("orders", 2);
    watch(&producer, message()).recv_timeout(PATIENCE).unwrap().unwrap();
    assert_eq!(numbers(&cluster, 1), [5]);
}

#[test]
fn a_record_past_the_limit_fails_without_being_sent() {
    let cluster = cluster(1, 1);
    let error = failure(&producer(&cluster), Message { value: Some(vec![0; MAX_MESSAGE_BYTES]), ..numbered(0) });
    assert!(error.to_string().contains("limit of 96 MiB"), "{error}");
    assert_eq!(cluster.requests(Api::Produce), 0);
}

#[test]
fn a_full_queue_hands_the_message_back_and_a_drop_fails_what_is_left() {
    let cluster = cluster(1, 1);
    cluster.inject(Fault::hold(Api::Produce));
    let producer = producer(&cluster);
    let large = || Message { value: Some(vec![0; MIB / 2]), ..numbered(0) };
    let told: Vec<_> = (1..PRODUCER_QUEUE_BYTES / (MIB / 2)).map(|_| watch(&producer, large())).collect();
    assert!(matches!(producer.try_send(large(), None), Err(Full)), "the queue has no bound");
    assert_eq!(producer.flush(Duration::ZERO).unwrap_err().kind(), ErrorKind::Unreachable);
    drop(producer);
    assert!(told.iter().all(|told| told.recv_timeout(PATIENCE).unwrap().unwrap_err().kind() == ErrorKind::Stopped));
}
