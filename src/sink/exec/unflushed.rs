//! Copies of the records since the last flush, kept so that the child can reject some of them in its answer.

use std::collections::{BTreeSet, HashMap};

use serde::Deserialize;

use crate::sink::limits::{EXEC_KEPT_BYTES, EXEC_KEPT_RECORDS};
use crate::{OwnedRecord, Partition, Record};

/// One entry of an answer's `rejected`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct RejectedRecord {
    topic: String,
    partition: i32,
    offset: i64,
    error: String,
}

#[derive(Default)]
pub(super) struct UnflushedRecords {
    records: Vec<OwnedRecord>,
    bytes: usize,
    /// `run.dead.letter.max`. The runtime cannot keep it, because it does not see the good records between rejections.
    max_streak: u32,
    /// How many records in a row have been rejected, on this worker and in each of its partitions.
    streak: u32,
    partition_streaks: HashMap<Partition, u32>,
}

impl UnflushedRecords {
    pub(super) fn new(max_streak: u32) -> Self {
        Self { max_streak, ..Self::default() }
    }

    pub(super) fn push(&mut self, record: &Record<'_>) {
        let length = |bytes: Option<&[u8]>| bytes.map_or(0, <[u8]>::len);
        let headers: usize = record.headers().map(|(name, value)| name.len() + length(value) + 2).sum();
        self.bytes += length(record.key()) + length(record.value()) + headers;
        self.records.push(record.detach());
    }

    pub(super) fn is_full(&self) -> bool {
        self.bytes >= EXEC_KEPT_BYTES || self.records.len() >= EXEC_KEPT_RECORDS
    }

    /// Empties the list, and returns the rejected records with their errors, in the order of their delivery. Records of
    /// partitions that were lost meanwhile are left out, because their next owner reads them again.
    ///
    /// It fails if the child names a record that it was not given. The record that it meant would be committed as good.
    /// It also fails if too many are rejected in a row.
    pub(super) fn take(&mut self, rejected: Vec<RejectedRecord>) -> Result<Vec<(OwnedRecord, String)>, String> {
        self.bytes = 0;
        self.partition_streaks.retain(|partition, _| partition.is_owned());
        if rejected.is_empty() && self.streak == 0 && self.partition_streaks.is_empty() {
            self.records.clear();
            return Ok(Vec::new());
        }
        let by_place = rejected.iter().enumerate().map(|(at, it)| ((it.topic.as_str(), it.partition, it.offset), at));
        let by_place: HashMap<_, _> = by_place.collect();
        let mut unmatched: BTreeSet<usize> = by_place.values().copied().collect();
        let mut found = Vec::new();
        for record in self.records.drain(..) {
            let partition = record.partition();
            let Some(&at) = by_place.get(&(partition.topic(), partition.index(), record.offset())) else {
                self.streak = 0;
                self.partition_streaks.remove(partition);
                continue;
            };
            unmatched.remove(&at);
            let in_partition = self.partition_streaks.entry(partition.clone()).or_default();
            *in_partition += 1;
            self.streak += 1;
            if self.streak.max(*in_partition) > self.max_streak {
                return Err(format!(
                    "sink.command rejected more than {} records in a row (run.dead.letter.max), the last in {partition} \
                     at offset {}: {}",
                    self.max_streak,
                    record.offset(),
                    super::printable(&rejected[at].error)
                ));
            }
            if partition.is_owned() {
                found.push((record, rejected[at].error.clone()));
            }
        }
        match unmatched.first().map(|&at| &rejected[at]) {
            Some(RejectedRecord { topic, partition, offset, .. }) => Err(format!(
                "sink.command rejected offset {offset} of partition {partition} of {topic:?}, which is not among the \
                 records since its last flush"
            )),
            None => Ok(found),
        }
    }
}
