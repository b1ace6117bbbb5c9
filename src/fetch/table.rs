//! The cursors that one fetcher has, and how to find them.

use rustc_hash::FxHashMap;

use super::state::FetchState;
use crate::channel::Cursor;
use crate::ids::{TopicId, TopicName};
use crate::partition::OwnershipId;
use crate::wire::FetchedPartition;

/// Names one stay of a cursor at a fetcher. Lists may keep a key after the cursor has left. It then finds nothing,
/// even if the same partition has come back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct FetchKey(u64);

/// Names one lane, which is one connection that carries Fetches. A fetcher never uses an id twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct LaneId(pub usize);

#[derive(Default)]
pub(super) struct FetchTable {
    states: FxHashMap<FetchKey, FetchState>,
    by_ownership: FxHashMap<OwnershipId, FetchKey>,
    by_id: FxHashMap<(TopicId, i32), FetchKey>,
    by_name: FxHashMap<(TopicName, i32), FetchKey>,
    inserted: u64,
}

impl FetchTable {
    pub(super) fn len(&self) -> usize {
        self.states.len()
    }

    /// Whether it has never had a cursor.
    pub(super) fn is_unused(&self) -> bool {
        self.inserted == 0
    }

    pub(super) fn insert(&mut self, state: FetchState) -> FetchKey {
        self.inserted += 1;
        let key = FetchKey(self.inserted);
        let cursor = &state.cursor;
        let name = cursor.partition.name();
        self.by_ownership.insert(cursor.partition.id(), key);
        self.by_id.insert((cursor.topic_id, name.index), key);
        self.by_name.insert((name.topic.clone(), name.index), key);
        self.states.insert(key, state);
        key
    }

    /// Takes the cursor out. Its stripes are dropped, with their memory.
    pub(super) fn remove(&mut self, key: FetchKey) -> Option<Cursor> {
        let cursor = self.states.remove(&key)?.cursor;
        let name = cursor.partition.name();
        self.by_ownership.remove(&cursor.partition.id());
        self.by_id.remove(&(cursor.topic_id, name.index));
        self.by_name.remove(&(name.topic.clone(), name.index));
        Some(cursor)
    }

    pub(super) fn keys(&self) -> Vec<FetchKey> {
        self.states.keys().copied().collect()
    }

    pub(super) fn states(&self) -> impl Iterator<Item = &FetchState> {
        self.states.values()
    }

    pub(super) fn get(&self, key: FetchKey) -> Option<&FetchState> {
        self.states.get(&key)
    }

    pub(super) fn get_mut(&mut self, key: FetchKey) -> Option<&mut FetchState> {
        self.states.get_mut(&key)
    }

    pub(super) fn of_ownership(&self, ownership: OwnershipId) -> Option<FetchKey> {
        self.by_ownership.get(&ownership).copied()
    }

    /// The partition that a part of a reply names. Fetch names topics by id from version 13 on.
    pub(super) fn named_by(&self, part: &FetchedPartition) -> Option<FetchKey> {
        match &part.topic_name {
            Some(name) => self.by_name.get(&(name.clone(), part.index)).copied(),
            None => self.by_id.get(&(part.topic_id, part.index)).copied(),
        }
    }
}
