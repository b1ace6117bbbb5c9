//! Writes what the clients read, and prints its checksum. It takes a client's command line, with these modes:
//!
//! - `create`: the topic, with `replicas=N`.
//! - `fill`: equally many records for each partition, with `size=BYTES codec=NAME batching=full|transactions`.
//! - `pace`: `rate=PER_SECOND`, to each partition in turn. It sends warm-up records until a line comes on standard
//!   input, rests until a second one, then sends RECORDS timed ones. `safe=true` makes them survive a leader move.

use std::io;
use std::pin::pin;
use std::sync::mpsc::{self, TryRecvError};
use std::task::{Context, Poll, Waker};
use std::thread;
use std::time::{Duration, Instant};

use rdkafka::ClientContext;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};
use tally::{Event, Job};

const PATIENCE: Duration = Duration::from_secs(120);
const BATCH_BYTES: u64 = 65536;
/// Every tenth transaction is aborted.
const TRANSACTION_RECORDS: u64 = 20_000;

struct Strict;

impl ClientContext for Strict {}

impl ProducerContext for Strict {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        if let Err((error, _)) = result {
            panic!("a record was not written: {error}");
        }
    }
}

struct Writer<'a> {
    job: &'a Job,
    producer: BaseProducer<Strict>,
    event: Event,
}

impl<'a> Writer<'a> {
    fn new(job: &'a Job, settings: &[(&str, &str)]) -> Self {
        let mut config = peer_rdkafka::config(job);
        config.extend(settings.iter().map(|&(key, value)| (key.into(), value.into())));
        let producer: BaseProducer<Strict> = config.create_with_context(Strict).unwrap();
        producer.client().fetch_metadata(Some(&job.topic), PATIENCE).unwrap();
        Writer { job, producer, event: Event::default() }
    }

    /// Sends the event, and returns its checksum.
    fn send(&self, partition: i32) -> u64 {
        let key = self.event.key();
        let value = &self.event.value[..];
        let mut record = BaseRecord::to(&self.job.topic).partition(partition).key(&key[..]).payload(value);
        while let Err((error, back)) = self.producer.send(record) {
            assert_eq!(error, KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull));
            record = back;
            self.producer.poll(Duration::from_millis(1));
        }
        self.producer.poll(Duration::ZERO);
        tally::checksum(&key, value)
    }

    fn flush(&self) {
        self.producer.flush(PATIENCE).unwrap();
    }

    /// Commits the open transaction and opens the next. With `abort`, one that is aborted goes between them.
    fn next_transaction(&mut self, size: usize, abort: bool) {
        self.producer.commit_transaction(PATIENCE).unwrap();
        self.producer.begin_transaction().unwrap();
        if abort {
            for partition in (0..self.job.partitions).cycle().take(TRANSACTION_RECORDS as usize) {
                self.event.invent(size);
                self.send(partition);
            }
            self.flush();
            self.producer.abort_transaction(PATIENCE).unwrap();
            self.producer.begin_transaction().unwrap();
        }
    }
}

fn create(job: &Job) {
    let admin: AdminClient<_> = peer_rdkafka::config(job).create().unwrap();
    let topics = [NewTopic::new(&job.topic, job.partitions, TopicReplication::Fixed(job.get("replicas").unwrap()))];
    let mut created = pin!(admin.create_topics(&topics, &AdminOptions::new()));
    loop {
        if let Poll::Ready(results) = created.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            results.unwrap().remove(0).unwrap();
            break;
        }
        thread::sleep(Duration::from_millis(10));
    }
    // A new topic refuses requests for a moment.
    let deadline = Instant::now() + PATIENCE;
    for partition in 0..job.partitions {
        while let Err(error) = admin.inner().fetch_watermarks(&job.topic, partition, PATIENCE) {
            assert!(Instant::now() < deadline, "partition {partition} has no leader: {error}");
            thread::sleep(Duration::from_millis(50));
        }
    }
}

fn fill(job: &Job) -> u64 {
    let size: usize = job.get("size").unwrap();
    let codec: String = job.get("codec").unwrap();
    let batch_bytes = BATCH_BYTES.to_string();
    let transactions = job.get::<String>("batching").unwrap() == "transactions";
    let mut settings = vec![
        ("linger.ms", "200"),
        ("enable.idempotence", "true"),
        ("batch.size", &batch_bytes),
        ("compression.codec", &codec),
        ("queue.buffering.max.messages", "1000000"),
    ];
    if transactions {
        settings.extend([("transactional.id", job.topic.as_str()), ("retry.backoff.ms", "2")]);
    }
    let mut writer = Writer::new(job, &settings);
    if transactions {
        writer.producer.init_transactions(PATIENCE).unwrap();
        writer.producer.begin_transaction().unwrap();
    }

    // Runs of 64 KiB a partition give the batches that a busy producer writes.
    let run = BATCH_BYTES / size as u64;
    let per_partition = job.records / job.partitions as u64;
    let mut sent = 0;
    let mut sum = 0;
    for first in (0..per_partition).step_by(run as usize) {
        for partition in 0..job.partitions {
            for _ in first..per_partition.min(first + run) {
                writer.event.invent(size);
                sum += writer.send(partition);
                sent += 1;
                if transactions && sent % TRANSACTION_RECORDS == 0 && sent < job.records {
                    writer.next_transaction(size, sent / TRANSACTION_RECORDS % 9 == 1);
                }
            }
        }
    }
    writer.flush();
    if transactions {
        writer.producer.commit_transaction(PATIENCE).unwrap();
    }
    sum
}

fn pace(job: &Job) -> u64 {
    let safety = if job.get("safe") == Some(true) { ("enable.idempotence", "true") } else { ("acks", "1") };
    let mut writer = Writer::new(job, &[("linger.ms", "0"), ("retry.backoff.ms", "1"), safety]);
    let gap = Duration::from_secs(1) / job.get("rate").unwrap();
    let mut partitions = (0..job.partitions).cycle();
    let mut send = |due: Instant, stamp: fn() -> u64| {
        writer.event.invent(100);
        thread::sleep(due.saturating_duration_since(Instant::now()));
        writer.event.value[..8].copy_from_slice(&stamp().to_le_bytes());
        writer.send(partitions.next().unwrap())
    };

    let (tell, lines) = mpsc::channel();
    thread::spawn(move || io::stdin().lines().try_for_each(|_| tell.send(())));
    let mut due = Instant::now();
    while lines.try_recv() == Err(TryRecvError::Empty) {
        send(due, || 0);
        due += gap;
    }
    lines.recv().expect("standard input was closed");
    let start = Instant::now();
    let sum = (0..job.records as u32).map(|index| send(start + gap * index, tally::now_ns)).sum();
    writer.flush();
    sum
}

fn main() {
    let job = Job::from_args();
    match job.mode.as_str() {
        "create" => create(&job),
        "fill" => println!("{}", fill(&job)),
        "pace" => println!("{}", pace(&job)),
        other => panic!("unknown mode {other}"),
    }
}
