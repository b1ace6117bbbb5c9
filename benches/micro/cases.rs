//! The stages that `main.rs` times. Each checks its own answer.

use std::hint::black_box;
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::Instant;

use crossbeam_utils::sync::{Parker, Unparker};

use crate::channel::{Body, Chunk, ChunkSender, Notify};
use crate::ids::TopicPartition;
use crate::memory::BufferPool;
use crate::partition::Partition;
use crate::wire::{BATCH_HEADER_BYTES, BatchBuilder, BatchHeader, Codec, Decompressor, Walk};

/// This many records of 100 bytes make a batch of about 64 KiB.
const RECORDS: u64 = 550;

/// One thing to time.
pub struct Case {
    /// The part of the runtime.
    pub stage: &'static str,
    /// The variant.
    pub name: &'static str,
    /// The records, chunks or wake-ups in one run.
    pub items: u64,
    /// One run.
    pub run: Box<dyn FnMut()>,
}

/// Makes every case.
pub fn cases() -> Vec<Case> {
    let codecs = Codec::ALL.into_iter().filter(|codec| *codec != Codec::None);
    [crc(), walk(), ring(), wake_up()].into_iter().chain(codecs.map(inflate)).collect()
}

fn batch(codec: Codec) -> (BatchHeader, Vec<u8>) {
    let mut builder = BatchBuilder::new(codec);
    let mut random = fastrand::Rng::with_seed(1);
    for number in 0..RECORDS {
        let user = random.u32(..100_000);
        let cents = random.u32(..1_000_000);
        let value =
            format!(r#"{{"action":{number},"user":"user-{user}","cents":{cents},"currency":"EUR","state":"paid"}}"#);
        builder.push(1_700_000_000_000, Some(&number.to_be_bytes()), Some(format!("{value:100}").as_bytes()), []);
    }
    let bytes = builder.finish();
    (BatchHeader::parse(&bytes).unwrap().unwrap(), bytes)
}

fn crc() -> Case {
    let (header, bytes) = batch(Codec::None);
    let run = move || header.check_crc(black_box(&bytes)).unwrap();
    Case { stage: "batch", name: "crc", items: RECORDS, run: Box::new(run) }
}

fn walk() -> Case {
    let (header, bytes) = batch(Codec::None);
    let run = move || {
        let body = black_box(&bytes[BATCH_HEADER_BYTES..]);
        let mut walk = Walk::new(&header);
        let mut total = 0;
        while let Some(fields) = walk.next(body).unwrap() {
            total += fields.value.map_or(0, <[u8]>::len) as u64;
        }
        assert_eq!(total, 100 * RECORDS);
    };
    Case { stage: "batch", name: "walk", items: RECORDS, run: Box::new(run) }
}

fn inflate(codec: Codec) -> Case {
    let (_, bytes) = batch(codec);
    let (_, plain) = batch(Codec::None);
    let mut decompressor = Decompressor::default();
    let run = move || {
        decompressor.inflate(codec, black_box(&bytes[BATCH_HEADER_BYTES..])).unwrap();
        assert_eq!(decompressor.output().len(), plain.len() - BATCH_HEADER_BYTES);
    };
    Case { stage: "codec", name: codec.name(), items: RECORDS, run: Box::new(run) }
}

/// Times a chunk's whole life on one thread, in which it is allocated, pushed, announced, taken and given back.
fn ring() -> Case {
    let pool = BufferPool::new(1 << 26, Arc::default());
    let notify = Arc::<Notify>::default();
    let (mut sender, mut receiver) = ChunkSender::new(&pool, &notify);
    let arrived = Instant::now();
    let partition = Partition::new(TopicPartition { topic: "orders".into(), index: 0 }, 0);
    let run = move || {
        let mut block = pool.allocate(1 << 16).unwrap();
        block.seal(1 << 16, &partition);
        let body = Body::Batches { block, aborted: Vec::new(), arrived };
        sender.push(Chunk { ownership: partition.id(), stamp: Default::default(), body });
        sender.wake_worker();
        let mut taken = 0;
        let was_notified = notify.clear();
        let is_open = receiver.drain(&pool, |_| taken += 1);
        assert!(was_notified && is_open && taken == 1);
    };
    Case { stage: "ring", name: "chunk", items: 1, run: Box::new(run) }
}

/// Returns a function that sleeps until it is notified.
fn sleeper(notify: Arc<Notify>) -> impl Fn() {
    struct Unpark(Unparker);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    let parker = Parker::new();
    let waker = Waker::from(Arc::new(Unpark(parker.unparker().clone())));
    move || {
        while !notify.clear() {
            if notify.prepare_to_sleep(&waker) {
                parker.park();
            }
        }
    }
}

/// Two threads wake each other in turn.
fn wake_up() -> Case {
    let ours = Arc::<Notify>::default();
    let theirs = Arc::<Notify>::default();
    let wait = sleeper(Arc::clone(&ours));
    let their_wait = sleeper(Arc::clone(&theirs));
    std::thread::spawn(move || {
        loop {
            their_wait();
            ours.notify_owner();
        }
    });
    let run = move || {
        theirs.notify_owner();
        wait();
    };
    Case { stage: "ring", name: "wake-up", items: 2, run: Box::new(run) }
}
