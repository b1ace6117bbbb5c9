//! One partition's calls, failures and handover. Only its worker's thread touches them.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::call_queue::AsyncCall;
use super::limits::{ERROR_BYTES, FAILURE_BYTES, RESERVED_FRACTION, RESUME_MARGIN};
use super::unfinished::{UnfinishedRecords, cost};
use crate::error::BoxError;
use crate::ids::Position;
use crate::partition::{CallOrder, Partition, Retrying, Waiting};
use crate::record::Record;
use crate::sync::lock;
use crate::worker::queue::{Queue, Retry};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum CallPhase {
    Open,
    /// A clean revocation waits for the calls and dead letters that are under way.
    Draining,
    /// Its time is nearly up, so it waits only for cancelled calls to be dropped.
    Cancelled,
    /// Likewise, and nothing more is committed.
    Lost,
}

pub(super) struct KeyedPartition {
    pub partition: Partition,
    pub phase: CallPhase,
    pub records: UnfinishedRecords,
    /// The calls that are queued or running.
    pub calls: usize,
    /// The dead letters that are being written.
    pub letters_out: usize,
    /// The records that have failed for good, until they are taken as dead letters.
    pub rejected: VecDeque<(i64, BoxError)>,
    /// The dead letters in a row.
    pub streak: u32,
    pub highest_success: Option<i64>,
    pub last_letter: Option<i64>,
    /// The calls and dead letters for records that a seek or a truncation has dropped. They still hold their keys, so
    /// nothing is read until they have ended.
    pub orphans: usize,
    /// While the partition is paused, these are the records whose calls could start.
    parked: Option<Vec<i64>>,
    failed: BTreeMap<i64, FailedRecord>,
    /// The record for which there was no room.
    refused: Option<RecordNeed>,
    /// The oldest unfinished offset, and since when it has been that.
    oldest: Option<(i64, Instant)>,
    /// What the worker's total holds for this partition.
    pub counted_bytes: usize,
}

struct FailedRecord {
    retry: Retry,
    since: Instant,
    error: String,
}

/// The worker's memory for records, as one partition sees it.
#[derive(Clone, Copy)]
pub(super) struct MemoryRoom {
    pub limit: usize,
    pub used_by_others: usize,
    pub partitions: usize,
}

impl MemoryRoom {
    fn fits(self, own_bytes: usize) -> bool {
        let reserved = self.limit / RESERVED_FRACTION;
        let limit = if own_bytes <= reserved / self.partitions { self.limit } else { self.limit - reserved };
        self.used_by_others + own_bytes <= limit
    }
}

#[derive(Clone, Copy)]
struct RecordNeed {
    offset: i64,
    bytes: usize,
}

impl KeyedPartition {
    pub(super) fn new(partition: Partition, order: CallOrder) -> Self {
        Self {
            partition,
            phase: CallPhase::Open,
            records: UnfinishedRecords::new(order),
            calls: 0,
            letters_out: 0,
            rejected: VecDeque::new(),
            streak: 0,
            highest_success: None,
            last_letter: None,
            orphans: 0,
            parked: None,
            failed: BTreeMap::new(),
            refused: None,
            oldest: None,
            counted_bytes: 0,
        }
    }

    pub(super) fn bytes(&self) -> usize {
        self.records.bytes() + self.failed.len() * FAILURE_BYTES
    }

    // Reading

    /// Takes the record, or returns false if there is no room for it.
    pub(super) fn read(
        &mut self,
        record: Record<'_>,
        epoch: i32,
        memory: MemoryRoom,
        ready: &mut Vec<AsyncCall>,
    ) -> bool {
        let offset = record.offset();
        if self.records.skip_if_finished(Position { offset, epoch }) {
            return true;
        }
        let fields = [record.key(), record.value(), Some(record.fields.headers)];
        let need = RecordNeed { offset, bytes: cost(fields.into_iter().flatten().map(<[u8]>::len).sum()) };
        if self.lack(need, memory, self.metadata_limit()).is_some() {
            self.refused = Some(need);
            return false;
        }
        let may_start = self.records.add(record, epoch);
        if may_start {
            self.start(offset, false, ready);
        }
        true
    }

    /// Why no record can be taken now.
    pub(super) fn obstacle(&mut self, memory: MemoryRoom) -> Option<Waiting> {
        let less_margin = |limit: usize| limit - limit / RESUME_MARGIN;
        let with_margin = |need: RecordNeed| RecordNeed { bytes: need.bytes + self.bytes() / RESUME_MARGIN, ..need };
        let lack =
            self.refused.and_then(|need| self.lack(with_margin(need), memory, less_margin(self.metadata_limit())));
        if lack.is_none() {
            self.refused = None;
        }
        if self.orphans > 0 {
            Some(Waiting::Calls)
        } else if !self.rejected.is_empty() {
            Some(Waiting::Retry)
        } else {
            lack
        }
    }

    fn lack(&self, need: RecordNeed, memory: MemoryRoom, metadata: usize) -> Option<Waiting> {
        let bytes = self.bytes() + need.bytes;
        // One record of any size gets in while any memory is free.
        let is_first = self.records.is_empty() && memory.used_by_others < memory.limit;
        if !is_first && !memory.fits(bytes) {
            return Some(Waiting::Memory);
        }
        (metadata > 0 && !self.records.fits_map(need.offset, metadata)).then_some(Waiting::Metadata)
    }

    fn metadata_limit(&self) -> usize {
        self.partition.shared().conductor.metadata_limit.load(Relaxed)
    }

    /// Drops all that was read from `first` on.
    pub(super) fn forget_from(&mut self, first: i64) {
        self.orphans += self.records.forget_from(first);
        self.rejected.retain(|(offset, _)| *offset < first);
        if let Some(parked) = &mut self.parked {
            parked.retain(|offset| *offset < first);
        }
        self.failed.split_off(&first);
        self.highest_success.take_if(|offset| *offset >= first);
        self.refused = None;
        self.show_retry();
    }

    // Calls

    /// Has the record's call made, unless the partition is paused or is being given up.
    pub(super) fn start(&mut self, offset: i64, has_waited: bool, ready: &mut Vec<AsyncCall>) {
        if self.phase != CallPhase::Open || !self.partition.is_active() {
            return;
        }
        if let Some(parked) = &mut self.parked {
            return parked.push(offset);
        }
        let Some(unfinished) = self.records.get_mut(offset) else { return };
        unfinished.is_out = true;
        self.calls += 1;
        let attempt = self.failed.get(&offset).map_or(1, |failed| failed.retry.failures.saturating_add(1));
        ready.push(AsyncCall { record: unfinished.record.clone(), attempt, has_waited });
    }

    pub(super) fn set_paused(&mut self, is_paused: bool, ready: &mut Vec<AsyncCall>) {
        if is_paused {
            self.parked.get_or_insert_default();
        } else {
            for offset in self.parked.take().unwrap_or_default() {
                self.start(offset, true, ready);
            }
        }
    }

    /// Notes that the record is done, and lets the next of its key start.
    pub(super) fn finish(&mut self, offset: i64, ready: &mut Vec<AsyncCall>) {
        let had_failed = self.failed.remove(&offset).is_some();
        if had_failed {
            self.show_retry();
        }
        let next_of_key = self.records.finish(offset);
        if let Some(next) = next_of_key {
            self.start(next, true, ready);
        }
    }

    /// Whether a handover has nothing left to wait for.
    pub(super) fn is_drained(&self) -> bool {
        match self.phase {
            CallPhase::Open => false,
            CallPhase::Draining => self.calls == 0 && self.letters_out == 0 && self.rejected.is_empty(),
            CallPhase::Cancelled | CallPhase::Lost => self.calls == 0,
        }
    }

    // Failures

    /// Returns the history of the record that failed.
    pub(super) fn note_failure(&mut self, offset: i64, is_error: bool, error: &str, now: Instant) -> Retry {
        let new = || FailedRecord { retry: Retry::default(), since: now, error: String::new() };
        let failed = self.failed.entry(offset).or_insert_with(new);
        failed.retry.failures = failed.retry.failures.saturating_add(1);
        failed.retry.errors = failed.retry.errors.saturating_add(u32::from(is_error));
        failed.error = error[..error.floor_char_boundary(ERROR_BYTES)].to_owned();
        let history = failed.retry;
        if self.is_oldest_failure(offset) {
            self.show_retry();
        }
        history
    }

    /// Whether a dead letter at this offset would lengthen the streak. Calls end in any order, so one that lies below a
    /// success does so only if it directly follows the last in the log.
    pub(super) fn is_in_a_row(&self, offset: i64) -> bool {
        Some(offset) > self.highest_success || self.last_letter == Some(offset - 1)
    }

    pub(super) fn has_failures(&self) -> bool {
        !self.failed.is_empty()
    }

    pub(super) fn is_oldest_failure(&self, offset: i64) -> bool {
        self.failed.first_key_value().is_some_and(|(oldest, _)| *oldest == offset)
    }

    pub(super) fn await_retry(&mut self, offset: i64, time: Instant) {
        if let Some(failed) = self.failed.get_mut(&offset) {
            failed.retry.not_before = Some(time);
        }
    }

    /// Starts the retry that was planned for `time`, unless a seek has dropped its record.
    pub(super) fn retry(&mut self, offset: i64, time: Instant, ready: &mut Vec<AsyncCall>) {
        if let Some(failed) = self.failed.get_mut(&offset).filter(|failed| failed.retry.not_before == Some(time)) {
            failed.retry.not_before = None;
            self.start(offset, true, ready);
        }
    }

    // What the other threads see

    fn show_retry(&self) {
        let oldest = self.failed.first_key_value();
        *lock(&self.partition.shared().worker.retrying) =
            oldest.map(|(&offset, failed)| Retrying { offset, since: failed.since, error: failed.error.clone() });
    }

    pub(super) fn show_oldest(&mut self, now: Instant) {
        let offset = self.records.oldest().map(|oldest| oldest.offset);
        if offset != self.oldest.map(|(offset, _)| offset) {
            self.oldest = offset.map(|offset| (offset, now));
            *lock(&self.partition.shared().worker.oldest_call) = self.oldest;
        }
    }

    /// Tells the queue how far the flush that follows may move the watermark, and what is finished beyond that.
    pub(super) fn prepare_flush(&mut self, queue: &mut Queue) {
        // Until a seek is answered, the position still lies past the records that it dropped.
        let Some(position) = queue.position().filter(|_| !queue.is_seeking()) else { return };
        queue.open_calls.oldest = self.records.oldest();
        let finished = self.records.finished(position.offset);
        *lock(&self.partition.shared().worker.finished) = finished.end().is_some().then(|| Arc::new(finished));
        queue.watermark.republish();
        self.records.trim();
    }
}
