//! One partition: its batches, leader epochs, transactions and committed offsets.

use std::cmp::Ordering;
use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use kafka_protocol::ResponseError;

use super::batch::{StoredBatch, StoredHeader};
use super::producers::{FirstSequence, ProducerStates};
use super::transactions::{ProducerIdAndEpoch, TransactionEnd};

pub(crate) struct PartitionLog {
    pub leader: Option<i32>,
    pub start: i64,
    /// The offset of the next batch. Raising it before an append leaves a gap, as compaction does.
    pub end: i64,
    /// The offset that each group has committed.
    pub commits: BTreeMap<String, StoredOffset>,
    batches: VecDeque<StoredBatch>,
    /// The leader epochs that this log's history has passed through, oldest first. It is never empty.
    epochs: Vec<EpochEntry>,
    producers: ProducerStates,
    /// The first offset of each producer's open transaction.
    open_transactions: BTreeMap<i64, i64>,
    /// These are in the order of their markers, as Kafka lists them.
    aborted: Vec<AbortedRange>,
}

pub(crate) struct StoredOffset {
    pub offset: i64,
    pub epoch: i32,
    pub metadata: Option<String>,
}

#[derive(Clone, Copy)]
struct EpochEntry {
    epoch: i32,
    start: i64,
}

pub(super) struct AbortedRange {
    pub producer: i64,
    pub first: i64,
    marker: i64,
}

/// What one Fetch asks of one partition.
pub(super) struct LogRead {
    pub offset: i64,
    pub read_committed: bool,
    pub max_bytes: usize,
    pub oversized_first_batch: OversizedBatch,
    /// The read begins this many batches too early.
    pub repeated_batches: usize,
}

/// What a read does with a first batch that is larger than its limit.
pub(super) enum OversizedBatch {
    SendWhole,
    LeaveOut,
    Cut,
}

/// What one Fetch takes from one partition.
#[derive(Default)]
pub(super) struct LogSlice {
    pub batches: Vec<Bytes>,
    pub bytes: usize,
    /// The first offset of the first batch.
    first: i64,
    /// One past the last offset of the last batch, whether that is whole or not.
    next: i64,
}

impl PartitionLog {
    pub(super) fn new(leader: Option<i32>) -> Self {
        Self {
            leader,
            start: 0,
            end: 0,
            commits: BTreeMap::new(),
            batches: VecDeque::new(),
            epochs: vec![EpochEntry { epoch: 0, start: 0 }],
            producers: ProducerStates::default(),
            open_transactions: BTreeMap::new(),
            aborted: Vec::new(),
        }
    }

    pub(crate) fn epoch(&self) -> i32 {
        self.epochs.last().map_or(0, |entry| entry.epoch)
    }

    pub(super) fn epoch_at(&self, offset: i64) -> i32 {
        self.epochs.iter().rfind(|entry| entry.start <= offset).map_or(-1, |entry| entry.epoch)
    }

    /// Answers OffsetForLeaderEpoch: the newest epoch in this history that is no later than `epoch`, and the offset at
    /// which that one ended. `None` if `epoch` has not begun.
    pub(crate) fn end_of_epoch(&self, epoch: i32) -> Option<(i32, i64)> {
        if !(0..=self.epoch()).contains(&epoch) {
            return None;
        }
        let (earlier, later) = self.epochs.split_at(self.epochs.partition_point(|entry| entry.epoch <= epoch));
        let found = earlier.last().map_or(epoch, |entry| entry.epoch);
        Some((found, later.first().map_or(self.end, |entry| entry.start)))
    }

    pub(crate) fn elect(&mut self, leader: Option<i32>) {
        self.leader = leader;
        self.epochs.push(EpochEntry { epoch: self.epoch() + 1, start: self.end });
    }

    /// Elects a leader that lacks the batch that holds `offset` and all later ones, and knows nothing of their epochs.
    pub(crate) fn elect_unclean(&mut self, leader: Option<i32>, offset: i64) {
        let next_epoch = self.epoch() + 1;
        let kept_count = self.index_of(offset);
        let mut batches = std::mem::take(&mut self.batches);
        // Replaying the batches that are kept finds the end, and reopens each transaction whose marker is lost.
        self.start = batches.get(kept_count).map_or(self.start, |lost| self.start.min(lost.first()));
        self.end = self.start;
        self.open_transactions.clear();
        self.aborted.clear();
        for batch in batches.drain(..kept_count) {
            self.push(batch);
        }
        self.producers.truncate(self.end);
        self.epochs.retain(|entry| entry.start < self.end);
        self.epochs.push(EpochEntry { epoch: next_epoch, start: self.end });
        self.leader = leader;
    }

    /// Checks that `broker` may serve a client that believes in `epoch`, which is negative if the client names none.
    pub(super) fn check_leader(&self, broker: i32, epoch: i32) -> Result<(), ResponseError> {
        match epoch.cmp(&self.epoch()) {
            Ordering::Less if epoch >= 0 => Err(ResponseError::FencedLeaderEpoch),
            Ordering::Greater => Err(ResponseError::UnknownLeaderEpoch),
            _ if self.leader != Some(broker) => Err(ResponseError::NotLeaderOrFollower),
            _ => Ok(()),
        }
    }

    /// The first offset of the oldest open transaction, or else the end.
    pub(crate) fn last_stable_offset(&self) -> i64 {
        self.open_transactions.values().min().map_or(self.end, |&first| first.max(self.start))
    }

    /// How far a client may read.
    pub(super) fn visible_end(&self, read_committed: bool) -> i64 {
        if read_committed { self.last_stable_offset() } else { self.end }
    }

    /// Appends a client's batch, unless it repeats a recent one, and returns its offset.
    pub(super) fn produce(&mut self, batch: StoredBatch, first: FirstSequence) -> Result<i64, ResponseError> {
        let offset = self.end;
        if let Some(header) = batch.header.filter(|header| header.producer.id >= 0) {
            if let Some(first_offset) = self.producers.find_repeat(&header) {
                return Ok(first_offset);
            }
            self.producers.check_sequence(&header, first)?;
            self.producers.remember(header, offset);
        }
        self.append(batch);
        Ok(offset)
    }

    /// Appends a batch without any check. Transactional batches and markers open and end transactions.
    pub(crate) fn append(&mut self, batch: StoredBatch) {
        self.push(batch.stamp(self.end, self.epoch()));
    }

    /// Ends a producer's transaction. The model has no wall clock, so the marker takes the time of the last batch.
    pub(super) fn append_marker(&mut self, producer: ProducerIdAndEpoch, verdict: TransactionEnd) {
        let last_header = self.batches.back().and_then(|batch| batch.header);
        self.producers.note_marker(producer);
        self.append(StoredBatch::marker(producer, verdict, last_header.map_or(0, |header| header.max_time)));
    }

    fn push(&mut self, batch: StoredBatch) {
        if let Some(header) = batch.header.filter(StoredHeader::is_transactional) {
            if !header.is_control() {
                self.open_transactions.entry(header.producer.id).or_insert(batch.first());
            } else if let Some(verdict) = batch.verdict() {
                let first = self.open_transactions.remove(&header.producer.id);
                if let Some(first) = first.filter(|_| verdict == TransactionEnd::Abort) {
                    self.aborted.push(AbortedRange { producer: header.producer.id, first, marker: batch.first() });
                }
            }
        }
        self.end = batch.next();
        self.batches.push_back(batch);
    }

    /// Moves the start of the log up, as retention does.
    pub(crate) fn delete_before(&mut self, offset: i64) {
        self.start = offset.clamp(self.start, self.end);
        self.batches.drain(..self.index_of(self.start));
        self.aborted.retain(|aborted| aborted.marker >= self.start);
    }

    /// Removes the batches that `is_removed` picks, and returns their offsets. It is not asked about the last batch, or
    /// about those of transactions.
    #[cfg(test)]
    pub(crate) fn compact(&mut self, mut is_removed: impl FnMut() -> bool) -> Vec<std::ops::Range<i64>> {
        let mut removed = Vec::new();
        self.batches.retain(|batch| {
            let is_spared = batch.next() == self.end || batch.header.is_some_and(|header| header.is_transactional());
            let is_kept = is_spared || !is_removed();
            if !is_kept {
                removed.push(batch.first()..batch.next());
            }
            is_kept
        });
        removed
    }

    #[cfg(test)]
    pub(crate) fn batches(&self) -> &VecDeque<StoredBatch> {
        &self.batches
    }

    /// The batches of the transactions that have committed, even behind one that is open.
    #[cfg(test)]
    pub(crate) fn committed_batches(&self) -> impl Iterator<Item = &StoredBatch> {
        self.batches.iter().filter(|batch| {
            let Some(header) = batch.header.filter(|header| !header.is_control()) else { return false };
            let producer = header.producer.id;
            let is_open = self.open_transactions.get(&producer).is_some_and(|first| *first <= batch.first());
            let covers = |it: &AbortedRange| it.producer == producer && (it.first..it.marker).contains(&batch.first());
            !is_open && !self.aborted.iter().any(covers)
        })
    }

    /// The index of the batch that holds `offset`, or else of the next one.
    fn index_of(&self, offset: i64) -> usize {
        self.batches.partition_point(|batch| batch.next() <= offset)
    }

    /// Reads up to the limit, even if that cuts the last batch.
    pub(super) fn read(&self, read: &LogRead) -> LogSlice {
        let until = self.visible_end(read.read_committed);
        let first_index = self.index_of(read.offset).saturating_sub(read.repeated_batches);
        let mut slice = LogSlice::default();
        for batch in self.batches.range(first_index..).take_while(|batch| batch.first() < until) {
            let is_first = slice.batches.is_empty();
            let length = match read.oversized_first_batch {
                OversizedBatch::SendWhole if is_first => batch.bytes.len(),
                OversizedBatch::LeaveOut if is_first && batch.bytes.len() > read.max_bytes => 0,
                _ => batch.bytes.len().min(read.max_bytes.saturating_sub(slice.bytes)),
            };
            if length == 0 {
                break;
            }
            if is_first {
                slice.first = batch.first();
            }
            slice.batches.push(batch.bytes.slice(..length));
            slice.bytes += length;
            slice.next = batch.next();
        }
        slice
    }

    /// The aborted transactions that overlap a slice.
    pub(super) fn aborted_within(&self, slice: &LogSlice) -> impl Iterator<Item = &AbortedRange> {
        self.aborted.iter().filter(|aborted| aborted.marker >= slice.first && aborted.first < slice.next)
    }

    /// The offset and time of the first record at or after `time`.
    pub(super) fn find_by_time(&self, time: i64) -> Option<(i64, i64)> {
        self.batches.iter().find_map(|batch| batch.find(self.start, time))
    }

    pub(super) fn latest_time(&self) -> Option<i64> {
        self.batches.iter().filter_map(|batch| Some(batch.header?.max_time)).max()
    }
}
