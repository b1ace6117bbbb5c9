//! One partition: its batches, leader epochs, producers, transactions and commits.

use std::cmp::Ordering;
use std::collections::{HashMap, VecDeque};

use bytes::Bytes;
use kafka_protocol::ResponseError;

use super::batch::{Batch, Header};

/// Kafka remembers this many of a producer's batches, and so recognises a repeat of any of them.
const REMEMBERED: usize = 5;

pub(super) struct Log {
    pub leader: Option<i32>,
    pub start: i64,
    pub end: i64,
    /// By group.
    pub commits: HashMap<String, Commit>,
    batches: VecDeque<Batch>,
    /// The offset at which each leader epoch began, from epoch 0.
    epochs: Vec<i64>,
    /// Each producer's latest batches, with their offsets.
    producers: HashMap<i64, VecDeque<(Header, i64)>>,
    /// The first offset of each producer's open transaction.
    open: HashMap<i64, i64>,
    /// In the order of their markers, as Kafka lists them.
    aborted: Vec<Aborted>,
}

pub(super) struct Commit {
    pub offset: i64,
    pub epoch: i32,
    pub metadata: Option<String>,
}

pub(super) struct Aborted {
    pub producer: i64,
    pub first: i64,
    marker: i64,
}

/// What one Fetch takes from one partition.
#[derive(Default)]
pub(super) struct Slice {
    pub pieces: Vec<Bytes>,
    pub bytes: usize,
    /// One past the last offset of the last batch, whole or not.
    pub next: i64,
}

impl Log {
    pub(super) fn new(leader: Option<i32>) -> Self {
        Self {
            leader,
            start: 0,
            end: 0,
            commits: HashMap::new(),
            batches: VecDeque::new(),
            epochs: vec![0],
            producers: HashMap::new(),
            open: HashMap::new(),
            aborted: Vec::new(),
        }
    }

    pub(super) fn epoch(&self) -> i32 {
        self.epochs.len() as i32 - 1
    }

    pub(super) fn epoch_at(&self, offset: i64) -> i32 {
        self.epochs.partition_point(|&start| start <= offset) as i32 - 1
    }

    /// Where `epoch` ended. `None` if it has not begun.
    pub(super) fn end_of_epoch(&self, epoch: i32) -> Option<i64> {
        let next = usize::try_from(epoch).ok()? + 1;
        (next <= self.epochs.len()).then(|| self.epochs.get(next).copied().unwrap_or(self.end))
    }

    pub(super) fn elect(&mut self, leader: Option<i32>) {
        self.leader = leader;
        self.epochs.push(self.end);
    }

    /// Whether `broker` may serve a client that believes in `epoch`, which is negative if it names none.
    pub(super) fn check_leader(&self, broker: i32, epoch: i32) -> Result<(), ResponseError> {
        match epoch.cmp(&self.epoch()) {
            Ordering::Less if epoch >= 0 => Err(ResponseError::FencedLeaderEpoch),
            Ordering::Greater => Err(ResponseError::UnknownLeaderEpoch),
            _ if self.leader != Some(broker) => Err(ResponseError::NotLeaderOrFollower),
            _ => Ok(()),
        }
    }

    /// How far a client may read.
    pub(super) fn visible_end(&self, read_committed: bool) -> i64 {
        self.open.values().copied().min().filter(|_| read_committed).unwrap_or(self.end).max(self.start)
    }

    /// Appends a client's batch, unless it repeats a recent one, and returns its offset.
    pub(super) fn produce(&mut self, batch: Batch) -> Result<i64, ResponseError> {
        let offset = self.end;
        if let Some(header) = batch.header.filter(|header| header.producer >= 0) {
            let recent = self.producers.entry(header.producer).or_default();
            let identity = |header: &Header| (header.producer_epoch, header.sequence, header.last_delta);
            if let Some(&(_, offset)) = recent.iter().find(|(earlier, _)| identity(earlier) == identity(&header)) {
                return Ok(offset);
            }
            let expected = match recent.back() {
                Some((last, _)) if header.producer_epoch < last.producer_epoch => {
                    return Err(ResponseError::InvalidProducerEpoch);
                }
                Some((last, _)) if header.producer_epoch == last.producer_epoch => {
                    last.sequence.wrapping_add(last.last_delta).wrapping_add(1) & i32::MAX
                }
                _ => 0,
            };
            if header.sequence != expected {
                return Err(ResponseError::OutOfOrderSequenceNumber);
            }
            if recent.len() == REMEMBERED {
                recent.pop_front();
            }
            recent.push_back((header, offset));
        }
        self.append(batch);
        Ok(offset)
    }

    pub(super) fn append(&mut self, batch: Batch) {
        self.push(batch.stamp(self.end, self.epoch()));
    }

    fn push(&mut self, batch: Batch) {
        if let Some(header) = batch.header.filter(Header::is_transactional) {
            if !header.is_control() {
                self.open.entry(header.producer).or_insert(batch.first());
            } else if let Some(aborts) = batch.aborts()
                && let Some(first) = self.open.remove(&header.producer)
                && aborts
            {
                self.aborted.push(Aborted { producer: header.producer, first, marker: batch.first() });
            }
        }
        self.end = batch.next();
        self.batches.push_back(batch);
    }

    pub(super) fn truncate(&mut self, offset: i64) {
        let mut kept = std::mem::take(&mut self.batches);
        let count = kept.partition_point(|batch| batch.next() <= offset);
        let end = kept.get(count).map_or(self.end, Batch::first);
        kept.truncate(count);
        self.open.clear();
        self.aborted.clear();
        kept.into_iter().for_each(|batch| self.push(batch));
        self.producers.values_mut().for_each(|recent| recent.retain(|&(_, offset)| offset < end));
        self.end = end;
        self.start = self.start.min(end);
        self.epochs.iter_mut().for_each(|start| *start = end.min(*start));
        self.elect(self.leader);
    }

    pub(super) fn delete_before(&mut self, offset: i64) {
        self.start = offset.clamp(self.start, self.end);
        self.batches.drain(..self.index_of(self.start));
        self.aborted.retain(|aborted| aborted.marker >= self.start);
    }

    /// The batch that holds `offset`, or else the next one.
    fn index_of(&self, offset: i64) -> usize {
        self.batches.partition_point(|batch| batch.next() <= offset)
    }

    /// Reads `limit` bytes even if that cuts the last batch. A first batch that does not fit is left out, unless the
    /// limit is `waived`.
    pub(super) fn read(&self, offset: i64, until: i64, limit: usize, waived: bool) -> Slice {
        let mut slice = Slice::default();
        for batch in self.batches.range(self.index_of(offset)..).take_while(|batch| batch.first() < until) {
            let length = match (batch.bytes.len(), slice.bytes) {
                (whole, 0) if waived || whole <= limit => whole,
                (_, 0) => 0,
                (whole, taken) => whole.min(limit.saturating_sub(taken)),
            };
            if length == 0 {
                break;
            }
            slice.pieces.push(batch.bytes.slice(..length));
            slice.bytes += length;
            slice.next = batch.next();
        }
        slice
    }

    pub(super) fn aborted_within(&self, from: i64, next: i64) -> impl Iterator<Item = &Aborted> {
        self.aborted.iter().filter(move |aborted| aborted.marker >= from && aborted.first < next)
    }

    /// The offset and time of the first record at or after `time`.
    pub(super) fn find(&self, time: i64) -> Option<(i64, i64)> {
        self.batches.iter().find_map(|batch| batch.find(self.start, time))
    }

    pub(super) fn latest_time(&self) -> Option<i64> {
        self.batches.iter().filter_map(|batch| Some(batch.header?.max_time)).max()
    }
}
