//! What is counted of one worker's output. None of it is written per record.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

#[derive(Debug, Default)]
pub(crate) struct OutputGauges {
    // Written by the thread that talks to the brokers.
    /// The records that brokers have confirmed, and the size of their batches.
    pub records: AtomicU64,
    pub bytes: AtomicU64,
    /// The batches that a broker refused, or whose answer was lost.
    pub failed_writes: AtomicU64,
    pub commits: AtomicU64,
    pub aborts: AtomicU64,
    /// Why output has been waiting for more than a moment.
    pub problem: Mutex<Option<String>>,

    // Written by the worker.
    pub buffered_bytes: AtomicUsize,
    /// The worker delivers no records, because its output is full or waits for metadata.
    pub is_blocked: AtomicBool,
}
