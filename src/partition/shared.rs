//! What the threads tell each other about one ownership without sending a message.
//!
//! Commits, fetch credit and `run.until=end` depend on these values; the status only reads them. Each writer has a
//! block on cache lines of its own, so that one thread's writes do not slow another's. None is written per record.

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use crossbeam_utils::CachePadded;
use crossbeam_utils::atomic::AtomicCell;

use super::{FinishedOffsets, Waiting};
use crate::ids::Position;
use crate::sync::{AtomicOptional, lock};

#[derive(Debug, Default)]
pub(crate) struct SharedState {
    pub worker: CachePadded<WorkerState>,
    pub cursor: CachePadded<CursorState>,
    pub conductor: CachePadded<ConductorState>,
    /// Bytes fetched and not yet handled, which the partition's fetch credit limits. The fetcher adds when it seals a
    /// block. Dropping the block subtracts, and then wakes the fetchers that wait on the pool.
    pub queued_bytes: CachePadded<AtomicUsize>,
}

impl SharedState {
    /// The end of what can be read, from a Fetch or from the conductor's survey, whichever has seen further.
    pub(crate) fn end(&self) -> Option<i64> {
        self.cursor.end.get().max(self.conductor.end.get())
    }

    pub(crate) fn high_watermark(&self) -> Option<i64> {
        self.cursor.high_watermark.get().max(self.conductor.high_watermark.get()).max(self.end())
    }

    /// The number of offsets that lie behind an open transaction.
    pub(crate) fn withheld(&self) -> Option<u64> {
        let end = self.end()?;
        Some(u64::try_from(self.high_watermark()? - end).unwrap_or(0))
    }

    /// Why the partition is not flowing. The worker's reason comes before the fetcher's.
    pub(crate) fn waiting(&self) -> Option<Waiting> {
        self.worker.waiting.load().or(self.cursor.waiting.load())
    }

    /// Goes on from an ownership on another worker of this process, which got as far as `done`.
    pub(crate) fn succeed(&self, predecessor: &Self, done: Option<Position>) {
        // One that never began to read has not taken up what it inherited.
        let has_started = predecessor.worker.start.get().is_some();
        let finished = if has_started { &predecessor.worker.finished } else { &predecessor.conductor.inherited };
        *lock(&self.conductor.inherited) = lock(finished).clone();
        *lock(&self.conductor.handed_over) = done.or(*lock(&predecessor.conductor.handed_over));
        if let Some(offset) = predecessor.conductor.stop_offset.get() {
            self.conductor.stop_offset.set(offset);
        }
    }

    /// Forgets the ends, because the log may have become shorter. The caller holds the cursor.
    pub(crate) fn forget_ends(&self) {
        self.cursor.end.clear();
        self.cursor.high_watermark.clear();
        self.conductor.end.clear();
        self.conductor.high_watermark.clear();
    }
}

/// Written by the partition's worker.
#[derive(Debug, Default)]
pub(crate) struct WorkerState {
    /// The offset at which this ownership began.
    pub start: AtomicOptional,
    /// The next offset to deliver.
    pub position: AtomicOptional,
    /// The watermark, for `Partition::watermark` and for a handover that is given up.
    pub done: Mutex<Option<Position>>,
    /// The newest watermark that the committer has not taken, and when it was reached. One overwrites another, so
    /// frequent flushes queue nothing.
    pub watermark: Mutex<Option<(Position, Instant)>>,
    /// The offset of the oldest open `Ack`, and when it was made.
    pub oldest_ack: Mutex<Option<(i64, Instant)>>,
    /// What an async handler has finished beyond the watermark. It is written before the watermark and read after it.
    /// The committer may so pair it with an older watermark, which is safe because its offsets are absolute.
    pub finished: Mutex<Option<Arc<FinishedOffsets>>>,
    /// The offset of the oldest record that an async handler has yet to finish, and when it was read.
    pub oldest_call: Mutex<Option<(i64, Instant)>>,
    /// The time that the worker has spent delivering the partition, for `run.balance`.
    pub busy_ns: AtomicU64,
    /// The record that has failed and is to be tried again.
    pub retrying: Mutex<Option<Retrying>>,
    /// The time of the newest record of the batch with which the partition's latest turn began.
    pub timestamp_ms: AtomicOptional,
    /// Why the worker does not deliver the partition.
    pub waiting: AtomicCell<Option<Waiting>>,
    /// How often the partition has begun to wait for `Ack`s, a retry or a resume. The fetcher rations one that does.
    pub waits: AtomicU64,
    /// Asks the fetcher to leave the partition out. Clearing it is followed by `BufferPool::wake_waiters`.
    pub halted: AtomicBool,
    /// The worker has no more to do for this ownership.
    pub released: AtomicBool,
}

#[derive(Clone, Debug)]
pub(crate) struct Retrying {
    pub offset: i64,
    /// When it first failed.
    pub since: Instant,
    /// The last error, with its causes.
    pub error: String,
}

/// Written by the thread that holds the partition's cursor: a fetcher, or the conductor between fetchers.
#[derive(Debug, Default)]
pub(crate) struct CursorState {
    /// The end of what can be read, as a broker last gave it.
    pub end: AtomicOptional,
    /// The end of the log, which lies past `end` while a transaction is open.
    pub high_watermark: AtomicOptional,
    /// The broker whose fetcher holds the cursor.
    pub broker: AtomicOptional,
    /// Why the partition is not being fetched.
    pub waiting: AtomicCell<Option<Waiting>>,
}

/// Written by the conductor.
#[derive(Debug, Default)]
pub(crate) struct ConductorState {
    /// Where fetching began. It stands in for the position in lag, because a blocked worker never learns of it.
    pub first_fetched: AtomicOptional,
    /// Where `run.until=end` stops.
    pub stop_offset: AtomicOptional,
    /// The offset that Kafka last accepted or reported as committed.
    pub committed: AtomicOptional,
    /// How far the previous worker of this process got. Unlike the `Start` that names it, it has a leader epoch.
    pub handed_over: Mutex<Option<Position>>,
    /// What the previous owner finished beyond the offset at which this ownership begins.
    pub inherited: Mutex<Option<Arc<FinishedOffsets>>>,
    /// The most characters that a commit's metadata may have. It is zero if no metadata is written.
    pub metadata_limit: AtomicUsize,
    /// The end of what can be read, as the last survey found it.
    pub end: AtomicOptional,
    pub high_watermark: AtomicOptional,
    pub behind: AtomicCell<Option<Behind>>,
    /// Delivery has stood at an open transaction for more than a moment.
    pub awaits_transaction: AtomicBool,
}

/// What the conductor's own clock says of the age of the records that are not delivered yet.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Behind {
    /// Delivery has never caught up, so the oldest was written before the partition was assigned, at this time.
    SinceAssignment(Instant),
    /// All that was written before this time has been delivered.
    SinceCaughtUp(Instant),
}
