//! Calls in key order as one would make them by hand, with rust-rdkafka and tokio.
//!
//! One thread polls. Each busy key has a task that works through that key's queue, and the lowest unfinished offset of
//! each partition is committed every second. It has no retries, no handover, and no memory of what finished beyond the
//! commit. `window=N` is the most records that it holds.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::{Condvar, Mutex};
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use tally::Job;
use tally::calls::Service;
use tokio::sync::Semaphore;

const COMMIT_INTERVAL: Duration = Duration::from_secs(1);

struct Call {
    partition: usize,
    offset: i64,
    key: Vec<u8>,
    value: Vec<u8>,
}

#[derive(Default)]
struct PartitionWork {
    /// The calls that wait behind each running one.
    busy_keys: HashMap<Vec<u8>, VecDeque<Call>>,
    unfinished: BTreeSet<i64>,
    next: i64,
}

struct Work {
    partitions: Vec<PartitionWork>,
    held: usize,
}

struct Shared {
    service: Service,
    permits: Semaphore,
    window: usize,
    work: Mutex<Work>,
    has_room: Condvar,
}

impl Shared {
    /// Returns the call if its key is free.
    fn add(&self, call: Call) -> Option<Call> {
        let mut work = self.work.lock().unwrap();
        if work.held == self.window {
            work = self.has_room.wait_while(work, |work| work.held > self.resume_at()).unwrap();
        }
        work.held += 1;
        let partition = &mut work.partitions[call.partition];
        partition.unfinished.insert(call.offset);
        partition.next = call.offset + 1;
        if let Some(waiting) = partition.busy_keys.get_mut(&call.key) {
            waiting.push_back(call);
            return None;
        }
        partition.busy_keys.insert(call.key.clone(), VecDeque::new());
        Some(call)
    }

    /// Returns the next call of the same key.
    fn finish(&self, call: &Call) -> Option<Call> {
        let mut work = self.work.lock().unwrap();
        work.held -= 1;
        if work.held == self.resume_at() {
            self.has_room.notify_one();
        }
        let partition = &mut work.partitions[call.partition];
        partition.unfinished.remove(&call.offset);
        let next = partition.busy_keys.get_mut(&call.key).unwrap().pop_front();
        if next.is_none() {
            partition.busy_keys.remove(&call.key);
        }
        next
    }

    fn resume_at(&self) -> usize {
        self.window - self.window / 8
    }

    async fn serve_key(&self, first: Call) {
        let mut next = Some(first);
        while let Some(call) = next {
            let permit = self.permits.acquire().await.unwrap();
            self.service.begin();
            if !self.service.time.is_zero() {
                tokio::time::sleep(self.service.time).await;
            }
            self.service.end(call.offset, &call.key, &call.value);
            drop(permit);
            next = self.finish(&call);
        }
    }

    fn offsets_to_commit(&self, topic: &str) -> TopicPartitionList {
        let mut list = TopicPartitionList::new();
        for (partition, index) in self.work.lock().unwrap().partitions.iter().zip(0..) {
            let offset = partition.unfinished.first().copied().unwrap_or(partition.next);
            list.add_partition_offset(topic, index, Offset::Offset(offset)).unwrap();
        }
        list
    }
}

fn main() {
    let job = Job::from_args();
    let consumer: BaseConsumer = ClientConfig::new()
        .set("bootstrap.servers", &job.boot)
        .set("group.id", format!("bench-{}", tally::now_ns()))
        .set("auto.offset.reset", "earliest")
        .set("enable.auto.commit", "false")
        .set("check.crcs", "true")
        .set("fetch.queue.backoff.ms", "1")
        .set("queued.min.messages", "20000")
        .set("fetch.max.bytes", "1048576")
        .create()
        .unwrap();
    consumer.subscribe(&[&job.topic]).unwrap();

    let service = Service::new(&job);
    let shared: &Shared = Box::leak(Box::new(Shared {
        permits: Semaphore::new(service.concurrency),
        service,
        window: job.get("window").unwrap(),
        work: Mutex::new(Work { partitions: (0..job.partitions).map(|_| PartitionWork::default()).collect(), held: 0 }),
        has_room: Condvar::new(),
    }));
    let threads = job.get("threads").unwrap();
    let tokio = tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_time().build().unwrap();
    let mut commit_at = Instant::now() + COMMIT_INTERVAL;
    loop {
        if let Some(message) = consumer.poll(Duration::from_millis(100)) {
            let message = message.unwrap();
            let call = Call {
                partition: message.partition() as usize,
                offset: message.offset(),
                key: message.key().unwrap().to_vec(),
                value: message.payload().unwrap().to_vec(),
            };
            if let Some(first) = shared.add(call) {
                tokio.spawn(shared.serve_key(first));
            }
        }
        if Instant::now() >= commit_at {
            commit_at += COMMIT_INTERVAL;
            consumer.commit(&shared.offsets_to_commit(&job.topic), CommitMode::Async).unwrap();
        }
    }
}
