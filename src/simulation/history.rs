//! Writes to one partition's log, with gaps and transactions, and remembers every record that it ever held.

use fastrand::Rng;

use super::scenario::{Scenario, Workload};
use crate::ids::Position;
use crate::limits::KIB;
use crate::testing::cluster::model::{PartitionLog, StoredBatch};
use crate::wire::{BatchBuilder, BatchHeader, Codec};

/// Few producers write the transactions, so that one id commits soon after it has aborted.
const PRODUCERS: i64 = 3;

/// For an async handler a record has one of this many keys, by its id, and its value opens with the id.
pub(super) const CALL_KEYS: usize = 4;

/// A record that consumers are meant to see. Its id, which is also its key, is its index in [`History::records`].
pub(super) struct WrittenRecord {
    pub offset: i64,
    /// The record before it when it was written. Truncations make these links a tree.
    pub previous: Option<usize>,
    pub is_truncated: bool,
    /// Compaction has removed it, so a consumer may or may not see it.
    pub is_compacted: bool,
}

struct WrittenTransaction {
    producer: i64,
    /// The outcome is drawn at the start, so that the ledger knows which records count.
    aborts: bool,
    first_offset: i64,
    marker_offset: Option<i64>,
}

#[derive(Default)]
pub(super) struct History {
    pub records: Vec<WrittenRecord>,
    /// The furthest back that any truncation has gone.
    pub lowest_truncation: Option<i64>,
    pub bytes_written: usize,
    transactions: Vec<WrittenTransaction>,
    /// The size that the values in a backlog have for now. It changes, so that bytes per offset are hard to predict.
    usual_value_size: usize,
}

/// A partition as the brokers hold it now, and as it has been.
#[derive(Clone, Copy)]
pub(super) struct LogView<'a> {
    pub stored: &'a PartitionLog,
    pub history: &'a History,
}

impl LogView<'_> {
    /// Where a consumer that starts from `commit` goes on.
    pub(super) fn resumes_at(&self, commit: Position) -> i64 {
        self.stored.end_of_epoch(commit.epoch).map_or(commit.offset, |(_, end)| commit.offset.min(end))
    }

    /// The records that may come directly before the record `id`, newest first. All but the last are compacted.
    pub(super) fn predecessors(&self, id: usize) -> impl Iterator<Item = usize> {
        let records = &self.history.records;
        let pass_over = |id: &usize| records[*id].previous.filter(|_| records[*id].is_compacted);
        std::iter::successors(records[id].previous, pass_over)
    }

    /// The last record before the record `id` that compaction has left.
    pub(super) fn survivor_before(&self, id: usize) -> Option<usize> {
        self.predecessors(id).find(|previous| !self.history.records[*previous].is_compacted)
    }

    /// The offset of that record, or -1 if there is none.
    pub(super) fn offset_before(&self, id: usize) -> i64 {
        self.survivor_before(id).map_or(-1, |previous| self.history.records[previous].offset)
    }

    /// Whether `offset` lies between two batches.
    pub(super) fn is_in_gap(&self, offset: i64) -> bool {
        self.stored.batches().iter().find(|batch| batch.next() > offset).is_some_and(|batch| batch.first() > offset)
    }

    /// Whether `offset` lies after the start of an aborted transaction and before its marker.
    pub(super) fn is_in_aborted_transaction(&self, offset: i64) -> bool {
        let mut aborted = self.history.transactions.iter().filter(|transaction| transaction.aborts);
        aborted.any(|it| it.first_offset < offset && it.marker_offset.is_some_and(|marker| offset < marker))
    }

    /// Whether the record `earlier` is `later`, or came before it with no truncation between them.
    pub(super) fn leads_to(&self, earlier: usize, later: usize) -> bool {
        std::iter::successors(Some(later), |id| self.history.records[*id].previous).any(|id| id == earlier)
    }
}

pub(super) struct LogWriter<'a> {
    pub stored: &'a mut PartitionLog,
    pub history: &'a mut History,
}

impl LogWriter<'_> {
    /// Writes a plain batch, a batch of a transaction or the marker that ends one.
    pub(super) fn write_batch(&mut self, rng: &mut Rng, scenario: &Scenario) {
        let is_open = |transaction: &WrittenTransaction| transaction.marker_offset.is_none();
        let oldest_open = self.history.transactions.iter().position(is_open);
        // A backlog has longer transactions, so that stripes begin inside them.
        let (writes_below, ends_below) = if scenario.workload.is_trickle() { (2, 8) } else { (4, 6) };
        match (rng.u8(..12), oldest_open) {
            (draw, _) if draw < writes_below => {
                let transaction = self.join_transaction(rng);
                self.write_records(rng, scenario, Some(transaction));
            }
            (draw, Some(transaction)) if draw < ends_below => self.write_marker(transaction),
            _ => self.write_records(rng, scenario, None),
        }
    }

    pub(super) fn end_transactions(&mut self) {
        for index in 0..self.history.transactions.len() {
            if self.history.transactions[index].marker_offset.is_none() {
                self.write_marker(index);
            }
        }
    }

    /// Finds the open transaction of a random producer, or begins one.
    fn join_transaction(&mut self, rng: &mut Rng) -> usize {
        let producer = rng.i64(0..PRODUCERS);
        let transactions = &mut self.history.transactions;
        if let Some(index) = transactions.iter().position(|it| it.producer == producer && it.marker_offset.is_none()) {
            return index;
        }
        let aborts = rng.u8(..3) > 0;
        transactions.push(WrittenTransaction { producer, aborts, first_offset: self.stored.end, marker_offset: None });
        transactions.len() - 1
    }

    /// Writes a batch with gaps before, within and after it, as compaction leaves them.
    fn write_records(&mut self, rng: &mut Rng, scenario: &Scenario, transaction: Option<usize>) {
        let gap = |rng: &mut Rng| if rng.u8(..6) == 0 { rng.i32(1..4) } else { 0 };
        let is_backlog = !scenario.workload.is_trickle();
        let has_wide_gap = is_backlog && rng.u8(..40) == 0;
        self.stored.end += if has_wide_gap { rng.i64(10..300) } else { gap(rng).into() };
        if is_backlog && (self.history.usual_value_size == 0 || rng.u8(..60) == 0) {
            // Without faults the batches are near the 16 KiB that producers write by default.
            let sizes = if scenario.workload == Workload::Backlog { 4 * KIB..40 * KIB } else { 2 * KIB..8 * KIB };
            self.history.usual_value_size = rng.usize(sizes);
        }
        let mut batch = BatchBuilder::new(Codec::None);
        let mut is_visible = true;
        if let Some(transaction) = transaction.map(|index| &self.history.transactions[index]) {
            batch.flags = BatchHeader::TRANSACTIONAL;
            batch.producer.id = transaction.producer;
            is_visible = !transaction.aborts;
        }
        for _ in 0..rng.usize(1..=4) {
            let offset = self.stored.end + i64::from(batch.next_delta);
            let mut key_number = is_visible.then(|| self.remember(offset));
            let mut value = vec![0; self.draw_value_size(rng, scenario)];
            if let Some(id) = key_number.filter(|_| scenario.workload == Workload::Calls) {
                value.splice(..0, id.to_le_bytes());
                key_number = Some(id % CALL_KEYS);
            }
            let key = key_number.map(usize::to_le_bytes);
            batch.push(-1, key.as_ref().map(|key| &key[..]), Some(&value), []);
            batch.next_delta += gap(rng);
        }
        self.append(batch);
    }

    fn draw_value_size(&self, rng: &mut Rng, scenario: &Scenario) -> usize {
        let is_trickle = scenario.workload.is_trickle();
        match rng.u8(..40) {
            0 if scenario.has_large_records && is_trickle => rng.usize(16 * KIB..80 * KIB),
            ..20 if scenario.has_large_records && is_trickle => rng.usize(..5 * KIB),
            _ if is_trickle => rng.usize(..20),
            0 if scenario.has_large_records => rng.usize(100 * KIB..300 * KIB),
            _ => rng.usize(..2 * self.history.usual_value_size),
        }
    }

    /// Adds a record to the history, and returns its id.
    fn remember(&mut self, offset: i64) -> usize {
        let records = &mut self.history.records;
        let previous = records.iter().rposition(|record| !record.is_truncated);
        records.push(WrittenRecord { offset, previous, is_truncated: false, is_compacted: false });
        records.len() - 1
    }

    fn write_marker(&mut self, transaction: usize) {
        let transaction = &mut self.history.transactions[transaction];
        transaction.marker_offset = Some(self.stored.end);
        let mut batch = BatchBuilder::new(Codec::None);
        batch.flags = BatchHeader::TRANSACTIONAL | BatchHeader::CONTROL;
        batch.producer.id = transaction.producer;
        // A marker's key is a version and a type, which is 0 for an abort and 1 for a commit.
        batch.push(-1, Some(&[0, 0, 0, u8::from(!transaction.aborts)]), None, []);
        self.append(batch);
    }

    fn append(&mut self, batch: BatchBuilder) {
        for batch in StoredBatch::split(&batch.finish()).expect("the batch is whole") {
            self.history.bytes_written += batch.bytes.len();
            self.stored.append(batch);
        }
    }

    /// Elects a leader that lacks the last `lost_batches` batches. The markers that it lacks are written again.
    pub(super) fn elect_unclean(&mut self, leader: i32, lost_batches: usize) {
        let first_lost = self.stored.batches().iter().rev().take(lost_batches).next_back();
        self.stored.elect_unclean(Some(leader), first_lost.map_or(self.stored.end, StoredBatch::first));
        let end = self.stored.end;
        self.history.lowest_truncation = Some(self.history.lowest_truncation.map_or(end, |lowest| lowest.min(end)));
        for record in self.history.records.iter_mut().filter(|record| record.offset >= end) {
            record.is_truncated = true;
        }
        self.history.transactions.retain(|transaction| transaction.first_offset < end);
        for index in 0..self.history.transactions.len() {
            if self.history.transactions[index].marker_offset.is_some_and(|marker| marker >= end) {
                self.write_marker(index);
            }
        }
    }

    /// Removes a share of the batches, as compaction does. It spares the last batch, and those of transactions.
    pub(super) fn compact(&mut self, rng: &mut Rng) {
        let percent = rng.u8(5..60);
        for removed in self.stored.compact(|| rng.u8(..100) < percent) {
            for record in self.history.records.iter_mut().filter(|record| !record.is_truncated) {
                record.is_compacted |= removed.contains(&record.offset);
            }
        }
    }

    /// Deletes the oldest batches, as retention does.
    pub(super) fn expire(&mut self, batches: usize) {
        if let Some(new_start) = self.stored.batches().iter().take(batches).next_back().map(StoredBatch::next) {
            self.stored.delete_before(new_start);
        }
    }
}
