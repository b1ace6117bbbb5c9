//! Keeps `run.dead.letter.max` for rows that the database refuses.
//!
//! The runtime cannot count these, because it hears of them only after the transaction that passes them.

use rustc_hash::FxHashMap;

use super::batch::{RefusedRecords, RowBatch};
use crate::Partition;

/// How many records in a row have been refused, on this worker and in each of its partitions.
#[derive(Clone, Default)]
pub(super) struct RefusalStreaks {
    worker: u32,
    partitions: FxHashMap<Partition, u32>,
}

impl RefusalStreaks {
    /// Counts the batch, and returns the place of the first record that makes a streak longer than `most`.
    pub(super) fn count(&mut self, batch: &RowBatch, refused: &RefusedRecords, most: u32) -> Option<usize> {
        self.partitions.retain(|partition, _| partition.is_owned());
        for (index, record) in batch.records().enumerate() {
            if refused.contains_key(&index) {
                let in_partition = self.partitions.entry(record.partition().clone()).or_default();
                *in_partition += 1;
                self.worker += 1;
                if self.worker.max(*in_partition) > most {
                    return Some(index);
                }
            } else {
                self.worker = 0;
                self.partitions.remove(record.partition());
            }
        }
        None
    }
}
