//! librdkafka as a writer of the benchmark. `benches/write.py` describes the mode `produce`.
//!
//! The mode `create` makes a topic with the broker's timestamps and `replicas=N`, and `delete` removes one.

use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::thread;
use std::time::{Duration, Instant};

use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use tally::Job;

const PATIENCE: Duration = Duration::from_secs(120);
const VALUE_BYTES: usize = 100;

fn block_on<T>(future: impl Future<Output = T>) -> T {
    let mut future = pin!(future);
    loop {
        if let Poll::Ready(value) = future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            return value;
        }
        thread::sleep(Duration::from_millis(10));
    }
}

fn create(job: &Job) {
    let admin: AdminClient<_> = peer_rdkafka::config(job).create().unwrap();
    let topic = NewTopic::new(&job.topic, job.partitions, TopicReplication::Fixed(job.get("replicas").unwrap()));
    let topics = [topic.set("message.timestamp.type", "LogAppendTime").set("file.delete.delay.ms", "0")];
    block_on(admin.create_topics(&topics, &AdminOptions::new())).unwrap().remove(0).unwrap();
    let deadline = Instant::now() + PATIENCE;
    for partition in 0..job.partitions {
        while let Err(error) = admin.inner().fetch_watermarks(&job.topic, partition, PATIENCE) {
            assert!(Instant::now() < deadline, "partition {partition} has no leader: {error}");
            thread::sleep(Duration::from_millis(50));
        }
    }
}

fn delete(job: &Job) {
    let admin: AdminClient<_> = peer_rdkafka::config(job).create().unwrap();
    block_on(admin.delete_topics(&[&job.topic], &AdminOptions::new())).unwrap().remove(0).unwrap();
}

/// Only failures are reported back, which is librdkafka's fastest way. The witness notices a record that is missing.
fn produce(job: &Job) {
    let values = std::fs::read(job.get::<String>("values").unwrap()).unwrap();
    let mut config = peer_rdkafka::config(job);
    config.extend(job.settings.iter().filter(|(key, _)| key.contains('.')).cloned());
    let producer: BaseProducer = config.set("delivery.report.only.error", "true").create().unwrap();
    producer.client().fetch_metadata(Some(&job.topic), PATIENCE).unwrap();
    for (number, value) in (0..job.records).zip(values.chunks(VALUE_BYTES).cycle()) {
        if number == job.records / 3 {
            println!("started");
        }
        let key = number.to_be_bytes();
        let mut record = BaseRecord::to(&job.topic).key(&key[..]).payload(value);
        while let Err((error, back)) = producer.send(record) {
            assert_eq!(error, KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull));
            record = back;
            thread::sleep(Duration::from_millis(1));
        }
    }
    producer.flush(PATIENCE).unwrap();
    println!("done");
    std::io::stdin().lines().for_each(drop);
}

fn main() {
    let job = Job::from_args();
    match job.mode.as_str() {
        "create" => create(&job),
        "delete" => delete(&job),
        "produce" => produce(&job),
        other => panic!("unknown mode {other}"),
    }
}
