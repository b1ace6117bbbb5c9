//! Delivering a record, and sending one, allocates nothing.

use std::alloc::{GlobalAlloc, Layout, System};
use std::hint::black_box;
use std::io::Write;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use pinlane::testing::Cluster;
use pinlane::{Context, Failure, Handler, Message, Record, Runtime, handler_fn};

use crate::support::batch::Batch;
use crate::support::binary::{rerun, rerun_input};
use crate::support::run::config;
use crate::support::{Brokers, labels};

static BY_ALL_THREADS: AtomicU64 = AtomicU64::new(0);

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn count() {
    BY_ALL_THREADS.fetch_add(1, Relaxed);
}

// SAFETY: each call goes to `System` as it came, and counting does not allocate.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count();
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        count();
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        count();
        unsafe { System.realloc(block, layout, size) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        unsafe { System.dealloc(block, layout) }
    }
}

const BATCH: i64 = 1000;
const BATCHES: i64 = 100;
/// The topic has one partition for each of Kafka's codecs, with the codec's number.
const CODECS: i16 = 5;

fn compress(codec: i16, records: &[u8]) -> Vec<u8> {
    match codec {
        0 => records.to_vec(),
        1 => {
            let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
            encoder.write_all(records).and_then(|()| encoder.finish()).unwrap()
        }
        2 => snap::raw::Encoder::new().compress_vec(records).unwrap(),
        3 => {
            let mut encoder = lz4_flex::frame::FrameEncoder::new(Vec::new());
            encoder.write_all(records).unwrap();
            encoder.finish().unwrap()
        }
        _ => zstd::encode_all(records, 1).unwrap(),
    }
}

/// The runtime has a process to itself, so that the cluster's allocations are not counted.
#[test]
fn no_thread_allocates_for_each_record_under_any_codec() {
    if let Some(input) = rerun_input() {
        let (bootstrap, topic) = input.split_once(' ').unwrap();
        return drain(bootstrap, topic);
    }
    let cluster = Cluster::start(3).unwrap();
    let topic = cluster.topic(CODECS.into());
    for codec in 0..CODECS {
        let batch = Batch::of(labels(0, 0..BATCH)).compressed(codec, |records| compress(codec, records));
        cluster.append(&topic, codec.into(), &batch.bytes().repeat(BATCHES as usize));
    }
    println!("{}", rerun(&format!("{} {topic}", cluster.bootstrap())));
}

fn drain(bootstrap: &str, topic: &str) {
    static RECORDS: AtomicU64 = AtomicU64::new(0);
    static AT_FIRST_RECORD: AtomicU64 = AtomicU64::new(0);
    let config = config(bootstrap).set("run.partitions", topic).set("group.id", topic).set("run.flush.ms", 600_000);
    let runtime = Runtime::new(config.set("run.until", "end")).unwrap();
    let outcome = runtime.run(|_| {
        Ok(handler_fn(|record| {
            black_box((record.key(), record.value(), record.timestamp_ms(), record.headers().count()));
            if RECORDS.fetch_add(1, Relaxed) == 0 {
                AT_FIRST_RECORD.store(BY_ALL_THREADS.load(Relaxed), Relaxed);
            }
            Ok(())
        }))
    });
    outcome.unwrap();

    let records = RECORDS.load(Relaxed);
    let total = BY_ALL_THREADS.load(Relaxed) - AT_FIRST_RECORD.load(Relaxed);
    eprintln!("{total} allocations for {records} records");
    assert_eq!(records as i64, i64::from(CODECS) * BATCHES * BATCH);
    // Requests and chunks allocate, some 300 times in all, and a worker may take a chunk between any two records.
    assert!((1..records / 500).contains(&total));
}

#[test]
fn sending_allocates_for_each_batch_and_not_for_each_record() {
    static AT_FIRST_RECORD: AtomicU64 = AtomicU64::new(0);
    struct Forward;
    impl Handler for Forward {
        fn record(&mut self, record: Record<'_>, cx: &mut Context<'_>) -> Result<(), Failure> {
            if record.offset() == 0 {
                AT_FIRST_RECORD.store(BY_ALL_THREADS.load(Relaxed), Relaxed);
            }
            cx.send(Message::copy("out", &record).key(&record.offset().to_be_bytes()).header("by", b"forward"))
        }

        fn flush(&mut self, _: &mut Context<'_>) -> Result<(), Failure> {
            Ok(())
        }
    }

    let Some(bootstrap) = rerun_input() else {
        let cluster = Cluster::start(1).unwrap();
        cluster.create_topic("in", 1);
        cluster.create_topic("out", 3);
        cluster.append("in", 0, &Batch::of(labels(0, 0..BATCH)).bytes().repeat(2 * BATCHES as usize));
        println!("{}", rerun(&cluster.bootstrap()));
        return;
    };
    // Only full batches are sent, so that their number does not depend on the machine's speed.
    let config = config(&bootstrap).set("run.topics", "in").set("run.flush.ms", 600_000).set("linger.ms", 100_000);
    let runtime = Runtime::new(config.set("run.until", "end")).unwrap();
    let handle = runtime.handle();
    runtime.run(|_| Ok(Forward)).unwrap();
    let total = BY_ALL_THREADS.load(Relaxed) - AT_FIRST_RECORD.load(Relaxed);
    let records = handle.status().counters().sent_records();
    eprintln!("{total} allocations for {records} records");
    assert_eq!(records as i64, 2 * BATCHES * BATCH);
    assert!((1..records / 20).contains(&total));
}
