//! Values that one thread writes and others read. None is written per record.

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crossbeam_utils::atomic::AtomicCell;
use hdrhistogram::Histogram;

use super::bottleneck::Bottleneck;
use super::output::OutputGauges;
use crate::partition::Waiting;
use crate::sync::{AtomicOptional, lock};

#[derive(Debug, Default)]
pub(crate) struct WorkerGauges {
    pub core: AtomicOptional,
    pub records: AtomicU64,
    pub retries: AtomicU64,
    pub dead_letters: AtomicU64,
    pub skipped: AtomicU64,
    /// The call other than `record` that is being retried: its name, when it first failed, and its last error.
    pub retrying_call: Mutex<Option<(&'static str, Instant, String)>>,
    pub memory_used: AtomicUsize,
    /// The memory of the records that an async handler has yet to finish.
    pub unfinished_bytes: AtomicUsize,
    /// Why the worker as a whole takes records no faster.
    pub held_by: AtomicCell<Option<Waiting>>,
    /// The bytes that were fetched into this worker's pool and never read. Whoever drops a block adds to it.
    pub discarded_bytes: AtomicU64,
    /// Written by the conductor.
    pub stuck: AtomicBool,
    pub output: Arc<OutputGauges>,
    pub ring: Timing,
    pub handler: Timing,
    pub age: Timing,
}

/// Written by the broker's fetcher. It outlives that thread, so that totals never fall.
#[derive(Debug, Default)]
pub(crate) struct BrokerGauges {
    pub lanes: AtomicUsize,
    /// The least time from a request to the first byte of its reply.
    pub round_trip_ns: AtomicOptional,
    /// The bytes that catch-up Fetches have asked for and the workers do not have yet.
    pub bytes_in_flight: AtomicUsize,
    pub bottleneck: AtomicCell<Option<Bottleneck>>,
    pub fetches: AtomicU64,
    pub bytes: AtomicU64,
    /// The bytes that were dropped for want of memory.
    pub discarded_bytes: AtomicU64,
    /// The bytes that came for a cursor that had left, or had moved to another lane.
    pub stale_bytes: AtomicU64,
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
