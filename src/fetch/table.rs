//! The cursors that one fetcher has, and how to find them.

use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::FxHashMap;

use crate::channel::Cursor;
use crate::ids::{TopicId, TopicName};
use crate::memory::BudgetSnapshot;
use crate::partition::{OwnershipId, Waiting};
use crate::wire::FetchedPartition;

/// Names one stay of a cursor at a fetcher. Lists may keep an id after the cursor has left; it then finds nothing,
/// even if the same partition has come back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct FetchKey(u64);

/// Names one lane, which is one connection that carries Fetches. A fetcher never uses an id twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct LaneId(pub usize);

#[derive(Debug)]
pub(crate) struct FetchState {
    pub cursor: Cursor,
    /// The one lane whose reply counts for it.
    pub(super) lane: Option<LaneId>,
    /// The end of what the broker would serve, as it last said.
    pub(super) end: i64,
    /// Its last Fetch moved it.
    pub(super) served: bool,
    /// The size of a part that had to be discarded for wanted of memory.
    pub(super) need: usize,
    pub(super) bytes_per_offset: Option<f64>,
    /// Its next batch cannot be framed, which the worker will report.
    pub(super) broken: bool,
}

impl FetchState {
    pub(super) fn is_behind(&self) -> bool {
        self.cursor.position.offset < self.end
    }

    pub(super) fn worker(&self) -> usize {
        self.cursor.partition.worker()
    }

    pub(super) fn queued(&self) -> usize {
        self.cursor.partition.shared().queued_bytes.load(Relaxed)
    }

    /// Whether the partition itself has credit: `window` bytes may be queued for it.
    pub(super) fn has_credit(&self, snapshot: &BudgetSnapshot, window: usize) -> bool {
        let shared = self.cursor.partition.shared();
        snapshot.admits_poll()
            && !self.broken
            && !shared.worker.halted.load(Relaxed)
            && self.queued() < window
            && shared.conductor.stop_offset.get().is_none_or(|until| self.cursor.position.offset < until)
    }

    pub(super) fn show(&self, waiting: Option<Waiting>) {
        let shown = &self.cursor.partition.shared().cursor.waiting;
        // A store would take the cache line from the worker, for every partition of every Fetch.
        if shown.load() != waiting {
            shown.store(waiting);
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct FetchTable {
    table: FxHashMap<FetchKey, FetchState>,
    by_ownership: FxHashMap<OwnershipId, FetchKey>,
    by_id: FxHashMap<(TopicId, i32), FetchKey>,
    by_name: FxHashMap<(TopicName, i32), FetchKey>,
    serial: u64,
}

impl FetchTable {
    pub(super) fn len(&self) -> usize {
        self.table.len()
    }

    pub(super) fn insert(&mut self, cursor: Cursor) -> FetchKey {
        self.serial += 1;
        let (id, name) = (FetchKey(self.serial), cursor.partition.name());
        self.by_ownership.insert(cursor.partition.id(), id);
        self.by_id.insert((cursor.topic_id, name.index), id);
        self.by_name.insert((name.topic.clone(), name.index), id);
        let state =
            FetchState { cursor, lane: None, end: -1, served: false, need: 0, bytes_per_offset: None, broken: false };
        self.table.insert(id, state);
        id
    }

    pub(super) fn remove(&mut self, id: FetchKey) -> Option<Cursor> {
        let cursor = self.table.remove(&id)?.cursor;
        let name = cursor.partition.name();
        self.by_ownership.remove(&cursor.partition.id());
        self.by_id.remove(&(cursor.topic_id, name.index));
        self.by_name.remove(&(name.topic.clone(), name.index));
        Some(cursor)
    }

    pub(super) fn ids(&self) -> Vec<FetchKey> {
        self.table.keys().copied().collect()
    }

    pub(super) fn get(&self, id: FetchKey) -> Option<&FetchState> {
        self.table.get(&id)
    }

    pub(super) fn get_mut(&mut self, id: FetchKey) -> Option<&mut FetchState> {
        self.table.get_mut(&id)
    }

    pub(super) fn of_ownership(&self, ownership: OwnershipId) -> Option<FetchKey> {
        self.by_ownership.get(&ownership).copied()
    }

    pub(super) fn named_by(&self, part: &FetchedPartition) -> Option<FetchKey> {
        match &part.topic_name {
            Some(name) => self.by_name.get(&(name.clone(), part.index)).copied(),
            None => self.by_id.get(&(part.topic_id, part.index)).copied(),
        }
    }
}
