//! Values that one thread writes and others read. None is written per record.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::thread::ThreadId;
use std::time::{Duration, Instant};

use crossbeam_utils::atomic::AtomicCell;
use hdrhistogram::Histogram;

use super::lock;
use super::status::Waiting;
use crate::ids::Position;

/// A number that is never negative and may not be known yet.
#[derive(Debug)]
pub(crate) struct Gauge(AtomicI64);

impl Default for Gauge {
    fn default() -> Self {
        Self(AtomicI64::new(-1))
    }
}

impl Gauge {
    pub(crate) fn get(&self) -> Option<i64> {
        Some(self.0.load(Relaxed)).filter(|value| *value >= 0)
    }

    pub(crate) fn set(&self, value: i64) {
        self.0.store(value, Relaxed);
    }

    pub(crate) fn clear(&self) {
        self.set(-1);
    }
}

#[derive(Debug, Default)]
pub(crate) struct PartitionGauges {
    // Written by the worker.
    pub start: Gauge,
    pub position: Gauge,
    pub oldest_ack: Mutex<Option<(i64, Instant)>>,
    pub held: AtomicCell<Option<Waiting>>,
    /// Asks the fetcher to leave the partition out. Clearing it is followed by `Account::nudge`.
    pub halted: AtomicBool,
    /// The worker has no more to do for this ownership.
    pub released: AtomicBool,
    /// The newest watermark that the committer has not taken, and when it was reached. One overwrites another, so
    /// frequent flushes queue nothing.
    pub done: Mutex<Option<(Position, Instant)>>,

    // Written by whichever thread has the cursor.
    pub end: Gauge,
    pub broker: Gauge,
    pub unrouted: AtomicCell<Option<Waiting>>,

    // Written by the conductor.
    pub until: Gauge,
    pub committed: Gauge,

    /// Bytes fetched and not yet handled. The fetcher adds and the worker subtracts, before `Account::nudge`.
    pub queued: AtomicUsize,
}

#[derive(Debug, Default)]
pub(crate) struct WorkerGauges {
    pub core: Gauge,
    pub records: AtomicU64,
    pub retries: AtomicU64,
    pub dead_letters: AtomicU64,
    pub memory_used: AtomicUsize,
    /// Written by the conductor.
    pub stuck: AtomicBool,
    /// The thread that last drove this worker, which therefore must not wait for it.
    pub driver: Mutex<Option<ThreadId>>,
    pub ring: Timing,
    pub handler: Timing,
    pub age: Timing,
}

/// Written by the broker's fetcher. It outlives that thread, so that totals never fall.
#[derive(Debug, Default)]
pub(crate) struct BrokerGauges {
    pub lanes: AtomicUsize,
    pub fetches: AtomicU64,
    pub bytes: AtomicU64,
    pub throttled_ms: AtomicU64,
    pub throttled_until: Mutex<Option<Instant>>,
    pub fetch: Timing,
}

/// One thread's histogram of one stage. Only a reader of the status ever contends for it.
#[derive(Debug)]
pub(crate) struct Timing(Mutex<Histogram<u64>>);

impl Default for Timing {
    fn default() -> Self {
        Self(Mutex::new(Self::empty()))
    }
}

impl Timing {
    /// Nanoseconds up to about a hundred days, which a record's age can reach. The size is fixed, at some 50 KiB.
    pub(super) fn empty() -> Histogram<u64> {
        Histogram::new_with_max(1 << 53, 2).expect("these bounds are valid")
    }

    pub(crate) fn record(&self, time: Duration, count: u64) {
        lock(&self.0).saturating_record_n(u64::try_from(time.as_nanos()).unwrap_or(u64::MAX), count);
    }

    pub(super) fn add_to(&self, total: &mut Histogram<u64>) {
        total.add(&*lock(&self.0)).expect("all timings have the same bounds");
    }
}
