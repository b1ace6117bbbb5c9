//! How far one partition has got, for a sink that resumes from its own store and not from the commit.
//!
//! A dead letter is written in the background, so the store can pass a rejected record before its dead letter is safe.
//! The store therefore lists such records too. After a crash they are read again, and the records between them are
//! passed over.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::Partition;

/// What a sink stores together with its data.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Bookmark {
    /// Each record before this offset is in the store, or was dropped or rejected.
    pub next: Option<i64>,
    /// The rejected records before `next` whose dead letters may not be stored yet, in rising order.
    pub rejected: Vec<i64>,
}

impl Bookmark {
    /// The offset from which the next owner reads.
    pub(super) fn start(&self) -> Option<i64> {
        self.rejected.first().copied().or(self.next)
    }
}

#[derive(Clone, Default)]
pub(super) struct StoreProgress {
    next: Option<i64>,
    /// Whether the records that arrive lie before `next`, and are read only to reach those in `rejected`.
    is_replaying: bool,
    rejected: BTreeSet<i64>,
}

impl StoreProgress {
    pub(super) fn resume(bookmark: &Bookmark) -> Self {
        let rejected: BTreeSet<_> = bookmark.rejected.iter().copied().collect();
        Self { next: bookmark.next, is_replaying: !rejected.is_empty(), rejected }
    }

    pub(super) fn next(&self) -> Option<i64> {
        self.next
    }

    /// Whether an earlier owner has been past this record.
    pub(super) fn is_replayed(&self, offset: i64) -> bool {
        self.is_replaying && Some(offset) < self.next
    }

    /// Whether an earlier owner has finished with this record.
    pub(super) fn is_stored(&self, offset: i64) -> bool {
        self.is_replayed(offset) && !self.rejected.contains(&offset)
    }

    pub(super) fn accept(&mut self, offset: i64) {
        self.rejected.remove(&offset);
        self.advance(offset.saturating_add(1));
    }

    /// Notes that the record has failed. If it is tried again and succeeds, `accept` takes that back.
    pub(super) fn reject(&mut self, offset: i64) {
        self.rejected.insert(offset);
    }

    /// Takes back `accept` for this record and all after it. `stored_next` is how far the store has got.
    #[cfg(feature = "postgres")]
    pub(super) fn take_back(&mut self, offset: i64, stored_next: Option<i64>) {
        self.rejected.insert(offset);
        self.next = stored_next.max(Some(offset));
    }

    /// Notes that delivery has reached `position`.
    pub(super) fn advance(&mut self, position: i64) {
        if !self.is_replayed(position) {
            self.is_replaying = false;
            self.next = Some(position);
        }
    }

    /// Forgets the rejected records whose dead letters are stored.
    pub(super) fn settle(&mut self, partition: &Partition) {
        if let Some(watermark) = partition.watermark() {
            self.rejected.retain(|&offset| offset >= watermark);
        }
    }

    pub(super) fn bookmark(&self) -> Bookmark {
        let rejected = self.rejected.iter().copied().take_while(|&offset| Some(offset) < self.next);
        Bookmark { next: self.next, rejected: rejected.collect() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replay_repeats_only_the_rejected_records_and_never_lowers_the_bookmark() {
        let stored = Bookmark { next: Some(10), rejected: vec![3, 7] };
        assert_eq!(stored.start(), Some(3));
        let mut progress = StoreProgress::resume(&stored);
        assert_eq!((3..12).filter(|&offset| !progress.is_stored(offset)).collect::<Vec<_>>(), [3, 7, 10, 11]);
        progress.accept(3);
        progress.advance(6);
        assert_eq!(progress.bookmark(), Bookmark { next: Some(10), rejected: vec![7] });

        // After the replay, an offset that comes again belongs to a new record in a truncated log.
        progress.accept(10);
        assert!(!progress.is_stored(5));
    }

    #[test]
    fn a_record_that_is_still_being_tried_is_not_listed() {
        let mut progress = StoreProgress::default();
        progress.accept(0);
        progress.reject(1);
        assert_eq!(progress.bookmark(), Bookmark { next: Some(1), rejected: vec![] });
        progress.advance(2);
        assert_eq!(progress.bookmark(), Bookmark { next: Some(2), rejected: vec![1] });
    }
}
