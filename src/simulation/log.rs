//! One partition's log, with gaps, markers, aborted data and leader epochs. It remembers what it has lost.

use fastrand::Rng;

use crate::ids::Position;
use crate::limits::KIB;
use crate::wire::{Aborted, BatchBuilder, BatchHeader, Codec};

/// A record that consumers are meant to see. Its key is its place in [`Log::entries`].
pub(super) struct Entry {
    pub offset: i64,
    /// The one before it when it was written. Truncations make these a tree.
    pub previous: Option<usize>,
    pub is_cut: bool,
}

struct Batch {
    next: i64,
    bytes: Vec<u8>,
    aborted: Option<Aborted>,
}

pub(super) struct Log {
    pub leader: Option<usize>,
    pub start: i64,
    pub end: i64,
    pub entries: Vec<Entry>,
    /// The furthest back that any truncation has gone.
    pub lowest_cut: i64,
    /// Each epoch, and the offset at which it begins.
    epochs: Vec<(i32, i64)>,
    batches: Vec<Batch>,
}

impl Log {
    pub(super) fn new(leader: usize) -> Self {
        let (entries, batches, epochs) = (Vec::new(), Vec::new(), vec![(0, 0)]);
        Self { leader: Some(leader), start: 0, end: 0, entries, lowest_cut: i64::MAX, epochs, batches }
    }

    pub(super) fn epoch(&self) -> i32 {
        self.epochs.last().map_or(0, |(epoch, _)| *epoch)
    }

    pub(super) fn elect(&mut self, leader: Option<usize>) {
        self.leader = leader;
        self.epochs.push((self.epoch() + 1, self.end));
    }

    /// Elects a leader that lacks the last few batches.
    pub(super) fn elect_unclean(&mut self, leader: usize, lacks: usize) {
        let epoch = self.epoch() + 1;
        self.batches.truncate(self.batches.len().saturating_sub(lacks));
        self.end = self.batches.last().map_or(self.start, |batch| batch.next);
        self.entries.iter_mut().for_each(|entry| entry.is_cut |= entry.offset >= self.end);
        self.epochs.retain(|(_, from)| *from < self.end);
        self.epochs.push((epoch, self.end));
        (self.leader, self.lowest_cut) = (Some(leader), self.lowest_cut.min(self.end));
    }

    /// Deletes the oldest batches, as retention does.
    pub(super) fn expire(&mut self, count: usize) {
        let expired = self.batches.drain(..count.min(self.batches.len()));
        self.start = expired.map(|batch| batch.next).fold(self.start, i64::max);
    }

    /// Writes a batch with holes before, within and after it, as compaction leaves them.
    pub(super) fn append(&mut self, dice: &mut Rng, may_be_large: bool) {
        let hole = |dice: &mut Rng| if dice.u8(..6) == 0 { dice.i32(1..4) } else { 0 };
        let mut batch = self.begin(hole(dice).into());
        let mut previous = self.entries.iter().rposition(|entry| !entry.is_cut);
        for _ in 0..dice.usize(1..=4) {
            let size = match dice.u8(..40) {
                0 if may_be_large => dice.usize(16 * KIB..80 * KIB),
                ..20 if may_be_large => dice.usize(..5 * KIB),
                _ => dice.usize(..20),
            };
            let (id, offset) = (self.entries.len(), batch.base_offset + i64::from(batch.next_delta));
            self.entries.push(Entry { offset, previous: previous.replace(id), is_cut: false });
            batch.push(-1, Some(&id.to_le_bytes()), Some(&vec![0; size]), []);
            batch.next_delta += hole(dice);
        }
        self.finish(batch, None);
    }

    /// Writes a transaction that nobody may see, and its marker.
    pub(super) fn append_aborted(&mut self, producer_id: i64) {
        let aborted = Aborted { producer_id, first_offset: self.end };
        for (flags, key) in [(0, None), (BatchHeader::CONTROL, Some(&[0; 4][..]))] {
            let mut batch = self.begin(0);
            (batch.flags, batch.producer.id) = (flags | BatchHeader::TRANSACTIONAL, producer_id);
            batch.push(-1, key, None, []);
            self.finish(batch, Some(aborted));
        }
    }

    fn begin(&self, hole: i64) -> BatchBuilder {
        let mut batch = BatchBuilder::new(Codec::None);
        (batch.base_offset, batch.leader_epoch) = (self.end + hole, self.epoch());
        batch
    }

    fn finish(&mut self, batch: BatchBuilder, aborted: Option<Aborted>) {
        self.end = batch.base_offset + i64::from(batch.next_delta);
        self.batches.push(Batch { next: self.end, bytes: batch.finish(), aborted });
    }

    /// Up to `limit` bytes, which may end within a batch. It begins `again` batches too early.
    pub(super) fn read(&self, from: i64, again: usize, limit: usize, one_whole: bool) -> (Vec<u8>, Vec<Aborted>) {
        let (mut bytes, mut aborted) = (Vec::new(), Vec::new());
        let rest = &self.batches[self.batches.partition_point(|batch| batch.next <= from).saturating_sub(again)..];
        let limit = rest.first().filter(|_| one_whole).map_or(limit, |first| limit.max(first.bytes.len()));
        for batch in rest {
            bytes.extend_from_slice(&batch.bytes[..batch.bytes.len().min(limit - bytes.len())]);
            aborted.extend(batch.aborted.filter(|transaction| aborted.last() != Some(transaction)));
            if bytes.len() == limit {
                break;
            }
        }
        (bytes, aborted)
    }

    pub(super) fn first(&self) -> Position {
        let epoch = self.epochs.iter().rfind(|(_, from)| *from <= self.start).map_or(0, |(epoch, _)| *epoch);
        Position { offset: self.start, epoch }
    }

    /// The answer to OffsetForLeaderEpoch.
    pub(super) fn end_of(&self, epoch: i32) -> Position {
        let later = self.epochs.partition_point(|(known, _)| *known <= epoch);
        Position {
            offset: self.epochs.get(later).map_or(self.end, |(_, from)| *from),
            epoch: later.checked_sub(1).map_or(epoch, |last| self.epochs[last].0),
        }
    }

    /// Where a consumer that starts from `commit` goes on.
    pub(super) fn resumes_at(&self, commit: Position) -> i64 {
        if commit.epoch < 0 { commit.offset } else { commit.offset.min(self.end_of(commit.epoch).offset) }
    }

    /// Whether `earlier` came before `later` in one history, or is it.
    pub(super) fn leads_to(&self, earlier: usize, later: usize) -> bool {
        std::iter::successors(Some(later), |id| self.entries[*id].previous).any(|id| id == earlier)
    }
}
