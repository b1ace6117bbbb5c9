//! One period of ownership of a partition, and the ways in which it starts and ends.

mod finished;
mod shared;
mod waiting;

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::SystemTime;

pub(crate) use self::finished::{FinishedOffsets, FinishedRun};
pub(crate) use self::shared::Behind;
pub(crate) use self::shared::Retrying;
use self::shared::SharedState;
pub use self::waiting::Waiting;
use crate::ids::TopicPartition;
use crate::sync::lock;

/// How an ownership ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Revoke {
    /// Finished work is committed before the next owner starts.
    Clean,
    /// Another member may own the partition already. Nothing more is committed.
    Lost,
}

/// Where to read a partition from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Start {
    /// The group's commit, or where `auto.offset.reset` says if there is none.
    Committed,
    /// The oldest record that the log still holds.
    Earliest,
    /// The end of the log: only records written from now on.
    Latest,
    /// This offset.
    Offset(i64),
    /// The first record at or after this time, or the end of the log if there is none.
    Time(SystemTime),
}

/// Which of a partition's async calls go one at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CallOrder {
    Key,
    Partition,
    Unordered,
}

/// Names one ownership. No two in a process share an id, so whatever arrives late for an old one finds nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct OwnershipId(u64);

/// One period of ownership of a partition, from `assigned` to `revoked`.
///
/// It is cheap to clone, compare and hash, so it suits a map of per-partition state. A partition that is revoked and
/// assigned again is a new `Partition`, unequal to the old one.
#[derive(Clone)]
pub struct Partition(Arc<Ownership>);

struct Ownership {
    id: OwnershipId,
    name: TopicPartition,
    worker: usize,
    /// Cleared by the conductor. Only a hint: the message that follows is what ends delivery.
    active: AtomicBool,
    /// Cleared by the conductor or the worker, whichever first sees the ownership end.
    owned: AtomicBool,
    shared: SharedState,
}

impl Partition {
    pub(crate) fn new(name: TopicPartition, worker: usize) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let id = OwnershipId(NEXT_ID.fetch_add(1, Relaxed));
        Self(Arc::new(Ownership {
            id,
            name,
            worker,
            active: AtomicBool::new(true),
            owned: AtomicBool::new(true),
            shared: Default::default(),
        }))
    }

    /// The topic's name.
    #[inline]
    pub fn topic(&self) -> &str {
        &self.0.name.topic
    }

    /// The partition's number within its topic.
    #[inline]
    pub fn index(&self) -> i32 {
        self.0.name.index
    }

    /// Offsets between what has been delivered and the end of what can be read, once both are known. It moves every
    /// few batches, not with every record, and the end is at most a few seconds old.
    pub fn lag(&self) -> Option<u64> {
        let shared = self.shared();
        let position = shared.worker.position.get().or(shared.conductor.first_fetched.get())?;
        Some(u64::try_from(shared.end()? - position).unwrap_or(0))
    }

    /// The offset before which all is done, once that is known: flushed, with every [`Ack`](crate::Ack) finished and
    /// every dead letter stored. A handler that stores its own offsets learns from it which dead letters are safe.
    pub fn watermark(&self) -> Option<i64> {
        lock(&self.shared().worker.done).map(|done| done.offset)
    }

    /// False for good once revocation begins. Slow work can check it and give up early.
    #[inline]
    pub fn is_active(&self) -> bool {
        self.0.active.load(Relaxed)
    }

    /// False for good once this partition's [`Ack`](crate::Ack)s no longer count, and another process may be at work on
    /// its records. It stays true while a clean revocation waits for `Ack`s.
    #[inline]
    pub fn is_owned(&self) -> bool {
        self.0.owned.load(Relaxed)
    }

    pub(crate) fn disown(&self) {
        self.0.owned.store(false, Relaxed);
    }

    pub(crate) fn deactivate(&self) {
        self.0.active.store(false, Relaxed);
    }

    pub(crate) fn id(&self) -> OwnershipId {
        self.0.id
    }

    pub(crate) fn name(&self) -> &TopicPartition {
        &self.0.name
    }

    pub(crate) fn worker(&self) -> usize {
        self.0.worker
    }

    pub(crate) fn shared(&self) -> &SharedState {
        &self.0.shared
    }
}

impl PartialEq for Partition {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Partition {}

impl Hash for Partition {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.id.hash(state);
    }
}

/// As Kafka's tools write it: `orders-3`.
impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.name.fmt(f)
    }
}

impl fmt::Debug for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
