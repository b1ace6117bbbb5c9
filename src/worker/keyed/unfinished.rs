//! One partition's records that have been read and are not finished. Only its worker's thread touches them.

use std::collections::{BTreeMap, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::limits::RECORD_OVERHEAD_BYTES;
use crate::commit::MapLoad;
use crate::ids::Position;
use crate::partition::{CallOrder, FinishedOffsets};
use crate::record::{OwnedRecord, Record};

/// A keyed 64-bit hash stands for the key. Should two keys ever share one, they would merely wait for each other.
type KeyHash = u64;

pub(super) struct UnfinishedRecords {
    order: CallOrder,
    hasher: RandomState,
    by_offset: BTreeMap<i64, UnfinishedRecord>,
    /// The offset of each key's newest record.
    last_of_key: FxHashMap<KeyHash, i64>,
    /// The number of runs of adjacent records with one key.
    stretches: u64,
    bytes: usize,
    /// One past the last record read.
    read_to: i64,
    /// The first offset of each leader epoch, from that of the oldest record on. A gap belongs to the record after it.
    epochs: VecDeque<Position>,
    /// What an earlier owner finished, until reading has passed it.
    inherited: Option<Arc<FinishedOffsets>>,
}

pub(super) struct UnfinishedRecord {
    pub record: OwnedRecord,
    /// Its call or its dead letter is under way.
    pub is_out: bool,
    /// This is `None` under `run.order=none`.
    key: Option<KeyHash>,
    next_of_key: Option<i64>,
}

/// The memory that a record with so many bytes takes while it is unfinished.
pub(super) fn cost(size: usize) -> usize {
    size + RECORD_OVERHEAD_BYTES
}

impl UnfinishedRecords {
    pub(super) fn new(order: CallOrder) -> Self {
        Self {
            order,
            hasher: RandomState::new(),
            by_offset: BTreeMap::new(),
            last_of_key: FxHashMap::default(),
            stretches: 0,
            bytes: 0,
            read_to: 0,
            epochs: VecDeque::new(),
            inherited: None,
        }
    }

    pub(super) fn inherit(&mut self, finished: Option<Arc<FinishedOffsets>>) {
        self.inherited = finished;
    }

    pub(super) fn is_empty(&self) -> bool {
        self.by_offset.is_empty()
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn get_mut(&mut self, offset: i64) -> Option<&mut UnfinishedRecord> {
        self.by_offset.get_mut(&offset)
    }

    pub(super) fn oldest(&self) -> Option<Position> {
        let (&offset, _) = self.by_offset.first_key_value()?;
        Some(Position { offset, epoch: self.epochs[self.epoch_index(offset)].epoch })
    }

    /// Passes over the record if an earlier owner finished it, and returns whether it did.
    pub(super) fn skip_if_finished(&mut self, at: Position) -> bool {
        let is_finished = self.inherited.as_ref().is_some_and(|inherited| inherited.covers(at));
        if is_finished {
            self.note_read(at);
        }
        is_finished
    }

    /// Whether a map of `limit` characters is sure to list all that finishes, if the record at `offset` is added.
    pub(super) fn fits_map(&self, offset: i64, limit: usize) -> bool {
        let Some((&oldest, _)) = self.by_offset.first_key_value() else { return true };
        // The earlier owner made sure of that for the records that its map left unfinished.
        let is_inherited = self.inherited.as_ref().is_some_and(|inherited| Some(offset) < inherited.end());
        let load = MapLoad {
            records: self.by_offset.len() as u64 + 1,
            stretches: self.stretches + 1,
            span: offset.abs_diff(oldest) + 1,
            epochs: self.epochs.len() + 1,
        };
        is_inherited || load.fits(limit)
    }

    /// Copies the record. Returns whether its call may start, because no earlier record has its key.
    pub(super) fn add(&mut self, record: Record<'_>, epoch: i32) -> bool {
        let offset = record.offset();
        self.note_read(Position { offset, epoch });
        let key = match self.order {
            CallOrder::Key => Some(self.hasher.hash_one(record.key())),
            CallOrder::Partition => Some(0),
            CallOrder::Unordered => None,
        };
        let record = record.detach();
        self.bytes += cost(record.size());
        self.link(offset, UnfinishedRecord { record, is_out: false, key, next_of_key: None })
    }

    /// Forgets a record that is the oldest of its key. Returns the offset of that key's next record.
    pub(super) fn finish(&mut self, offset: i64) -> Option<i64> {
        let finished = self.by_offset.remove(&offset)?;
        self.bytes -= cost(finished.record.size());
        if finished.next_of_key != Some(offset + 1) {
            self.stretches -= 1;
        }
        if let (Some(key), None) = (finished.key, finished.next_of_key) {
            self.last_of_key.remove(&key);
        }
        finished.next_of_key
    }

    /// Forgets all from `first` on, finished or not. Returns how many of those records were out.
    pub(super) fn forget_from(&mut self, first: i64) -> usize {
        let forgotten = self.by_offset.split_off(&first);
        self.bytes -= forgotten.values().map(|unfinished| cost(unfinished.record.size())).sum::<usize>();
        self.last_of_key.clear();
        self.stretches = 0;
        for (offset, kept) in std::mem::take(&mut self.by_offset) {
            self.link(offset, UnfinishedRecord { next_of_key: None, ..kept });
        }
        self.read_to = self.read_to.min(first);
        self.epochs.retain(|start| start.offset < first);
        self.inherited = None;
        forgotten.values().filter(|unfinished| unfinished.is_out).count()
    }

    /// What is finished beyond the oldest unfinished record, or beyond `position` if there is none.
    pub(super) fn finished(&mut self, position: i64) -> FinishedOffsets {
        self.inherited.take_if(|inherited| inherited.end() <= Some(self.read_to));
        let mut finished = FinishedOffsets::default();
        let mut own_end = position;
        if let Some(oldest) = self.oldest() {
            self.epochs.drain(..self.epoch_index(oldest.offset));
            own_end = self.read_to;
            let mut next = oldest.offset;
            for &unfinished in self.by_offset.keys().chain([&self.read_to]) {
                while next < unfinished {
                    let index = self.epoch_index(next);
                    let until = self.epochs.get(index + 1).map_or(unfinished, |later| later.offset.min(unfinished));
                    finished.push(next..until, self.epochs[index].epoch);
                    next = until;
                }
                next = unfinished + 1;
            }
        }
        for run in self.inherited.iter().flat_map(|inherited| inherited.runs_from(own_end)) {
            finished.push(run.offsets, run.epoch);
        }
        finished
    }

    /// Gives back the room that a burst of keys has left in the table.
    pub(super) fn trim(&mut self) {
        self.last_of_key.shrink_to(2 * self.last_of_key.len());
    }

    fn note_read(&mut self, at: Position) {
        if self.by_offset.is_empty() {
            self.epochs.clear();
            self.read_to = at.offset;
        }
        if self.epochs.back().is_none_or(|last| last.epoch != at.epoch) {
            self.epochs.push_back(Position { offset: self.read_to, epoch: at.epoch });
        }
        self.read_to = at.offset + 1;
    }

    fn epoch_index(&self, offset: i64) -> usize {
        self.epochs.partition_point(|start| start.offset <= offset) - 1
    }

    /// Puts a record behind the others of its key, and returns whether there are none.
    fn link(&mut self, offset: i64, unfinished: UnfinishedRecord) -> bool {
        let earlier = unfinished.key.and_then(|key| self.last_of_key.insert(key, offset));
        if let Some(earlier) = earlier.and_then(|earlier| self.by_offset.get_mut(&earlier)) {
            earlier.next_of_key = Some(offset);
        }
        if earlier != Some(offset - 1) {
            self.stretches += 1;
        }
        self.by_offset.insert(offset, unfinished);
        earlier.is_none()
    }
}
