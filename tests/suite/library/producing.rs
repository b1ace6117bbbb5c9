//! The standalone producer, as a program uses it.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};

use pinlane::{Config, Delivery, ErrorKind, Message, Producer, handler_fn};

use crate::support::ledger::Ledger;
use crate::support::run::{Run, config};
use crate::support::shared::shared;
use crate::support::{Brokers, label, tool, unique};

fn settings(kafka: &dyn Brokers) -> Config {
    Config::new().set("bootstrap.servers", kafka.bootstrap())
}

fn read_all(kafka: &dyn Brokers, topic: &str) -> Ledger {
    let ledger = Ledger::new();
    Run::start(config(&kafka.bootstrap()).set("run.topics", topic).set("run.until", "end"), &ledger).join().unwrap();
    ledger
}

/// Awaits with no runtime, and polls again only when it is woken.
fn block_on<T>(future: impl Future<Output = T>) -> T {
    struct Unpark(Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    let mut future = pin!(future);
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(value) => return value,
            Poll::Pending => thread::park(),
        }
    }
}

fn each_delivery_gives_the_place_of_its_record_in_any_of_several_topics(kafka: &dyn Brokers) {
    let topics = [kafka.topic(3), kafka.topic(5)];
    let producer = Producer::new(settings(kafka).set("batch.size", 500).set("buffer.memory", "20KiB")).unwrap();
    let write = |topic: &String| {
        let send = |number: usize| {
            let text = number.to_string();
            producer.clone().send(Message::to(topic).key(text.as_bytes()).value(text.as_bytes())).unwrap()
        };
        let deliveries: Vec<Delivery> = (0..2000).map(send).collect();
        deliveries.into_iter().map(|delivery| block_on(delivery).unwrap()).collect::<Vec<_>>()
    };
    let places =
        thread::scope(|scope| topics.each_ref().map(|topic| scope.spawn(|| write(topic))).map(|it| it.join().unwrap()));
    for (topic, places) in topics.iter().zip(places) {
        let ledger = read_all(kafka, topic);
        assert_eq!(ledger.count(), 2000);
        let values: Vec<_> = (0..5).map(|partition| ledger.values(topic, partition)).collect();
        for (number, (partition, offset)) in places.into_iter().enumerate() {
            assert_eq!(values[partition as usize][offset as usize], number.to_string());
        }
    }
}

fn a_copy_keeps_the_records_key_value_headers_and_timestamp(kafka: &dyn Brokers) {
    let [input, output] = [kafka.topic(1), kafka.topic(1)];
    let producer = Producer::new(settings(kafka)).unwrap();
    let time = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64 - 5000;
    let tombstone = Message::to(&input).key(b"k").header("a", b"1").timestamp_ms(time);
    assert_eq!(producer.send(tombstone).unwrap().wait().unwrap(), (0, 0));

    let config = config(&kafka.bootstrap()).set("run.topics", &input).set("run.until", "end");
    let target = output.clone();
    let copy = move |_: &_| {
        let producer = producer.clone();
        let target = target.clone();
        Ok(handler_fn(move |record| {
            producer.send(Message::copy(&target, &record).header("b", b"2"))?.wait()?;
            Ok(())
        }))
    };
    Run::with(config, copy).join().unwrap();
    read_all(kafka, &output).read(&output, 0, |records| {
        let [record] = records else { panic!("{} records were written", records.len()) };
        assert_eq!((record.key(), record.value(), record.timestamp_ms()), (Some(&b"k"[..]), None, Some(time)));
        assert!(record.headers().eq([(&b"a"[..], Some(&b"1"[..])), (&b"b"[..], Some(&b"2"[..]))]));
    });
}

fn a_missing_topic_fails_its_own_messages_and_the_next_flush(kafka: &dyn Brokers) {
    let topic = kafka.topic(1);
    let missing = unique("missing");
    let producer = Producer::new(settings(kafka)).unwrap();
    let lost = producer.send(Message::to(&missing).value(b"lost")).unwrap();
    assert_eq!(producer.send(Message::to(&topic).value(b"kept")).unwrap().wait().unwrap(), (0, 0));
    for error in [producer.flush().wait().unwrap_err(), lost.wait().unwrap_err()] {
        assert_eq!(error.kind(), ErrorKind::UnknownTopic);
        assert!(error.to_string().contains(&missing), "{error}");
    }
    producer.flush().wait().unwrap();
}

on_both!(
    each_delivery_gives_the_place_of_its_record_in_any_of_several_topics,
    a_copy_keeps_the_records_key_value_headers_and_timestamp,
    a_missing_topic_fails_its_own_messages_and_the_next_flush,
);

fn records_are_stored_once_and_in_order_through_leader_moves_and_a_killed_broker(kafka: &dyn Brokers) {
    let topic = kafka.topic(6);
    let producer = Producer::new(settings(kafka).set("batch.size", 2000)).unwrap();
    let mut count = 0;
    thread::scope(|scope| {
        let faults = scope.spawn(|| {
            for partition in 0..3 {
                kafka.move_leader(&topic, partition, 2);
            }
            kafka.stop_broker(2);
            kafka.start_broker(2);
        });
        while count < 1000 || !faults.is_finished() {
            for offset in count..count + 50 {
                for partition in 0..6 {
                    producer
                        .send(Message::to(&topic).partition(partition).value(label(partition, offset).as_bytes()))
                        .unwrap();
                }
            }
            count += 50;
            producer.flush().wait().unwrap();
        }
    });
    assert_eq!(kafka.end_offsets(&topic), [count; 6]);
    read_all(kafka, &topic).assert_each_once_in_order(&topic, &[count; 6]);
}
on_both!(exclusive: records_are_stored_once_and_in_order_through_leader_moves_and_a_killed_broker);

fn kcat(kafka: &dyn Brokers, args: &[&str]) -> Vec<String> {
    let output = tool("kcat").args(["-q", "-b", &kafka.bootstrap()]).args(args).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let mut lines: Vec<_> = String::from_utf8(output.stdout).unwrap().lines().map(String::from).collect();
    lines.sort();
    lines
}

#[test]
#[ignore = "needs Java, Maven and kcat"]
fn librdkafka_reads_every_codec_and_places_keys_alike() {
    let kafka = shared();
    let folder = tempfile::tempdir().unwrap();
    let input = folder.path().join("input");
    let lines: Vec<_> =
        (0..300).map(|number| (format!("key-{number}"), format!("{number}{}", "x".repeat(900)))).collect();
    std::fs::write(&input, lines.iter().map(|(key, value)| format!("{key}:{value}\n")).collect::<String>()).unwrap();
    let read = |topic: &str| kcat(&kafka, &["-C", "-e", "-X", "check.crcs=true", "-t", topic, "-f", "%p %k %s %h\\n"]);

    for (partitioner, codecs) in
        [("murmur2_random", &["none", "gzip", "snappy", "lz4"][..]), ("consistent_random", &["zstd"])]
    {
        let theirs = kafka.topic(7);
        let placement = format!("partitioner={partitioner}");
        kcat(&kafka, &["-P", "-t", &theirs, "-K:", "-H", "h=1", "-X", &placement, "-l", input.to_str().unwrap()]);
        let expected = read(&theirs);
        assert_eq!(expected.len(), lines.len());
        for codec in codecs {
            let ours = kafka.topic(7);
            let producer =
                Producer::new(settings(&kafka).set("compression.type", codec).set("partitioner", partitioner)).unwrap();
            for (key, value) in &lines {
                producer
                    .send(Message::to(&ours).key(key.as_bytes()).value(value.as_bytes()).header("h", b"1"))
                    .unwrap();
            }
            producer.flush().wait().unwrap();
            assert!(read(&ours) == expected, "{codec} with {partitioner}");
        }
    }
}

#[test]
#[ignore = "needs Java and Maven"]
fn only_the_record_that_is_too_large_for_its_topic_fails() {
    let kafka = shared();
    let topic = kafka.topic_with(1, 3, &[("max.message.bytes", "10000")]);
    let producer = Producer::new(settings(&kafka).set("linger.ms", 60_000)).unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    let mut send = |size| {
        let value: Vec<_> = (0..size).map(|_| random.u8(..)).collect();
        producer.send(Message::to(&topic).value(&value)).unwrap()
    };
    let deliveries = [4000, 4000, 20_000, 4000, 4000].map(&mut send);
    let error = producer.flush().wait().unwrap_err().to_string();
    assert!(error.contains(&format!("{topic}-0")) && error.contains("max.message.bytes"), "{error}");
    assert_eq!(
        deliveries.map(|it| it.wait().ok().map(|(_, offset)| offset)),
        [Some(0), Some(1), None, Some(2), Some(3)]
    );
}

#[test]
fn a_wrong_producer_key_stops_a_producer_and_not_a_runtime() {
    let config = || Config::new().set("bootstrap.servers", "localhost:9092").set("compression.type", "brotli");
    let error = Producer::new(config()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Config);
    assert!(error.to_string().contains("compression.type"), "{error}");
    pinlane::Runtime::new(config().set("run.topics", "orders")).unwrap();
}
