//! One partition's records and commit, as a broker would keep them.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use crate::error::{Error, ErrorKind};
use crate::partition::{FinishedOffsets, Start};
use crate::wire::{BatchBuilder, Codec};

#[derive(Default)]
pub(super) struct Log {
    batches: Vec<DriverBatch>,
    pub end: i64,
    pub committed: Option<i64>,
    /// What the commit's metadata lists.
    pub finished: Option<Arc<FinishedOffsets>>,
}

pub(super) struct DriverBatch {
    pub bytes: Vec<u8>,
    pub next: i64,
    /// The time of its one record. A gap has none.
    time: Option<SystemTime>,
}

impl Log {
    pub(super) fn push(
        &mut self,
        timestamp_ms: i64,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: &[(&str, Option<&[u8]>)],
    ) -> i64 {
        let mut batch = BatchBuilder::new(Codec::None);
        batch.push(timestamp_ms, key, value, headers.iter().map(|(name, value)| (name.as_bytes(), *value)));
        let since_epoch = u64::try_from(timestamp_ms).ok().map(Duration::from_millis);
        self.append(batch, since_epoch.and_then(|since| SystemTime::UNIX_EPOCH.checked_add(since)));
        self.end - 1
    }

    /// Appends a batch that compaction has emptied.
    pub(super) fn skip(&mut self, offsets: u16) {
        if offsets > 0 {
            let mut batch = BatchBuilder::new(Codec::None);
            batch.next_delta = offsets.into();
            self.append(batch, None);
        }
    }

    fn append(&mut self, mut batch: BatchBuilder, time: Option<SystemTime>) {
        batch.base_offset = self.end;
        self.end += i64::from(batch.next_delta);
        self.batches.push(DriverBatch { bytes: batch.finish(), next: self.end, time });
    }

    pub(super) fn batch_at(&self, offset: i64) -> Option<&DriverBatch> {
        self.batches.get(self.batches.partition_point(|batch| batch.next <= offset))
    }

    pub(super) fn find(&self, start: Start) -> Result<i64, Error> {
        Ok(match start {
            Start::Committed => self.committed.unwrap_or(0),
            Start::Earliest => 0,
            Start::Latest => self.end,
            Start::Time(time) => {
                self.batches.iter().find(|batch| batch.time >= Some(time)).map_or(self.end, |batch| batch.next - 1)
            }
            Start::Offset(offset) if (0..=self.end).contains(&offset) => offset,
            Start::Offset(offset) => {
                let why = format!("cannot seek: offset {offset} is outside the log, which holds 0 to {}", self.end);
                return Err(Error::new(ErrorKind::Offset, why).at_offset(offset));
            }
        })
    }
}
