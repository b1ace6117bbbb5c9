//! The offsets beyond a partition's watermark whose records are finished.

use std::ops::Range;

use crate::ids::Position;

/// Runs of finished offsets, in order. Offsets that hold no record count as finished.
///
/// An offset alone does not name a record, because a truncated log fills it again. With its leader epoch it does.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct FinishedOffsets(Vec<FinishedRun>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct FinishedRun {
    pub offsets: Range<i64>,
    /// The leader epoch under which these records were written.
    pub epoch: i32,
}

impl FinishedOffsets {
    /// Adds offsets that lie above all the others. An empty range adds nothing.
    pub(crate) fn push(&mut self, offsets: Range<i64>, epoch: i32) {
        if offsets.is_empty() {
            return;
        }
        debug_assert!(self.end() <= Some(offsets.start), "runs are added in order");
        match self.0.last_mut() {
            Some(last) if last.offsets.end == offsets.start && last.epoch == epoch => last.offsets.end = offsets.end,
            _ => self.0.push(FinishedRun { offsets, epoch }),
        }
    }

    /// One past the highest finished offset.
    pub(crate) fn end(&self) -> Option<i64> {
        self.0.last().map(|run| run.offsets.end)
    }

    /// Whether the record at this offset, in a batch of this epoch, is finished.
    pub(crate) fn covers(&self, record: Position) -> bool {
        let run = self.0.get(self.0.partition_point(|run| run.offsets.end <= record.offset));
        run.is_some_and(|run| run.offsets.contains(&record.offset) && run.epoch == record.epoch)
    }

    /// The runs, less all that lies before `first`.
    pub(crate) fn runs_from(&self, first: i64) -> impl Iterator<Item = FinishedRun> {
        let runs = &self.0[self.0.partition_point(|run| run.offsets.end <= first)..];
        runs.iter().map(move |run| FinishedRun { offsets: run.offsets.start.max(first)..run.offsets.end, ..*run })
    }
}
