//! The service that the clients of `benches/calls.py` call, and its checks.
//!
//! A key is a number below [`KEYS`], in eight little-endian bytes. Key 0 is the hot one, whose records are not counted.

use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::sync::atomic::{AtomicI64, AtomicU64};
use std::sync::{Mutex, Once};
use std::time::Duration;

use crate::{Job, Tally, checksum};

pub const KEYS: u64 = 100_000;
pub const HOT_KEY: u64 = 0;

pub struct Service {
    /// How long a call takes: `call.ms=N`.
    pub time: Duration,
    /// The most calls at once: `concurrency=N`.
    pub concurrency: usize,
    total: u64,
    last_offsets: Vec<AtomicI64>,
    records: AtomicU64,
    sum: AtomicU64,
    started: Once,
    tally: Mutex<Tally>,
}

pub fn key_number(key: &[u8]) -> u64 {
    u64::from_le_bytes(key.try_into().expect("a key has eight bytes"))
}

impl Service {
    pub fn new(job: &Job) -> Self {
        Self {
            time: Duration::from_millis(job.get("call.ms").unwrap()),
            concurrency: job.get("concurrency").unwrap(),
            total: job.records,
            last_offsets: (0..KEYS).map(|_| AtomicI64::new(-1)).collect(),
            records: 0.into(),
            sum: 0.into(),
            started: Once::new(),
            tally: Mutex::new(Tally::new(job)),
        }
    }

    /// The first call starts the clocks.
    pub fn begin(&self) {
        self.started.call_once(|| self.tally.lock().unwrap().start());
    }

    /// Counts a call that has ended. The last one reports and ends the process.
    pub fn end(&self, offset: i64, key: &[u8], value: &[u8]) {
        let number = key_number(key);
        let last = self.last_offsets[number as usize].swap(offset, Relaxed);
        assert!(last < offset, "key {number} finished offset {offset} after {last}");
        if number == HOT_KEY {
            return;
        }
        self.sum.fetch_add(checksum(key, value), Relaxed);
        let records = self.records.fetch_add(1, AcqRel) + 1;
        if records == self.total {
            let mut tally = self.tally.lock().unwrap();
            tally.add(records, self.sum.load(Relaxed));
            tally.exit();
        }
    }
}
