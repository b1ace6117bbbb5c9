//! One topic's batches that are still filling. Callers write to it and the producer's thread takes from it, both under
//! the inbox's lock.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::delivery::{BatchReceipt, Delivery, Receipt, SendOutcome};
use super::message::{Message, cannot_write};
use super::partitioner::partition_of;
use crate::config::ProducerSettings;
use crate::error::{Error, ErrorKind};
use crate::ids::{TopicName, TopicPartition};
use crate::limits::BATCH_OVERHEAD_BYTES;
use crate::wire::BatchBuilder;

pub(super) struct TopicBuffer {
    name: TopicName,
    settings: ProducerSettings,
    /// The index is the partition's number. It is empty until the metadata has come.
    partitions: Vec<PartitionBuffer>,
    /// The messages that wait for metadata, and those sent after them.
    unrouted: VecDeque<Unrouted>,
    /// The partition that messages without a key go to, until its batch is full or is taken.
    sticky: usize,
}

#[derive(Default)]
struct PartitionBuffer {
    has_leader: bool,
    /// Only the last one takes more records.
    batches: VecDeque<FillingBatch>,
}

pub(super) struct FillingBatch {
    pub builder: BatchBuilder,
    pub claim: BatchReceipt,
    /// When its first record was sent.
    pub since: Instant,
}

/// A copy of a message whose partition cannot be chosen yet.
struct Unrouted {
    partition: Option<i32>,
    timestamp_ms: i64,
    key: Option<Vec<u8>>,
    value: Option<Vec<u8>>,
    headers: Vec<(Vec<u8>, Option<Vec<u8>>)>,
    receipt: Receipt,
    size: usize,
    since: Instant,
}

/// What appending a message has done.
pub(super) struct Appended {
    pub delivery: Delivery,
    /// What it adds to the memory in use.
    pub bytes: usize,
    /// It began a batch or waits for metadata, so the producer's thread has something new to do.
    pub is_news: bool,
}

/// A partition that has records to write.
pub(super) struct Backlogged {
    pub partition: TopicPartition,
    /// When its oldest record was sent.
    pub since: Instant,
    pub has_full_batch: bool,
}

impl Unrouted {
    fn charge(&self) -> usize {
        self.size + BATCH_OVERHEAD_BYTES
    }

    fn fail(self, error: Error) -> (BatchReceipt, SendOutcome) {
        (BatchReceipt { bytes: self.charge(), receipts: vec![self.receipt] }, Err(error))
    }
}

impl TopicBuffer {
    pub(super) fn new(name: TopicName, settings: ProducerSettings) -> Self {
        let sticky = usize::from(fastrand::u16(..));
        Self { name, settings, partitions: Vec::new(), unrouted: VecDeque::new(), sticky }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.unrouted.is_empty() && self.partitions.iter().all(|partition| partition.batches.is_empty())
    }

    /// When the oldest message that waits for metadata was sent.
    pub(super) fn unrouted_since(&self) -> Option<Instant> {
        self.unrouted.front().map(|message| message.since)
    }

    /// `size` is the message's, and `flush` is the number of the next flush.
    pub(super) fn append(&mut self, message: &Message<'_>, size: usize, timestamp_ms: i64, flush: u64) -> Appended {
        let index = if self.unrouted.is_empty() { self.choose(message.partition, message.key, size) } else { None };
        let Some(index) = index else { return self.hold(message, size, timestamp_ms, flush) };
        let batch = self.batch_with_space(index, size, Instant::now);
        let is_new = batch.builder.count() == 0;
        let size_before = batch.builder.size();
        batch.builder.push(timestamp_ms, message.key, message.value, message.headers());
        let mut bytes = batch.builder.size() - size_before;
        let receipts = &mut batch.claim.receipts;
        if receipts.last().is_none_or(|receipt| receipt.flush != flush) {
            receipts.push(Receipt::new(flush));
            bytes += BATCH_OVERHEAD_BYTES;
        }
        batch.claim.bytes += bytes;
        let last = receipts.len() - 1;
        Appended { delivery: receipts[last].issue(), bytes, is_news: is_new }
    }

    /// Takes new metadata: whether each partition has a leader. `as_of` is when it was asked for.
    pub(super) fn route(&mut self, leaders: &[bool], as_of: Instant, settled: &mut Vec<(BatchReceipt, SendOutcome)>) {
        // A topic that was created anew may have fewer partitions.
        while self.partitions.len() > leaders.len() {
            let index = self.partitions.len() - 1;
            let error = self.no_such_partition(index as i32, leaders.len());
            let batches = self.partitions.remove(index).batches;
            settled.extend(batches.into_iter().map(|batch| (batch.claim, Err(error.clone()))));
        }
        self.partitions.resize_with(leaders.len(), PartitionBuffer::default);
        for (partition, has_leader) in self.partitions.iter_mut().zip(leaders) {
            partition.has_leader = *has_leader;
        }
        while let Some(message) = self.unrouted.pop_front() {
            match (self.choose(message.partition, message.key.as_deref(), message.size), message.partition) {
                (Some(index), _) => self.append_held(index, message),
                (None, Some(index)) if as_of >= message.since => {
                    settled.push(message.fail(self.no_such_partition(index, leaders.len())));
                }
                // The topic may have grown since the metadata was asked for.
                (None, _) => {
                    self.unrouted.push_front(message);
                    break;
                }
            }
        }
    }

    pub(super) fn backlog(&self) -> impl Iterator<Item = Backlogged> {
        self.partitions.iter().zip(0..).filter_map(|(partition, index)| {
            let oldest = partition.batches.front()?;
            Some(Backlogged {
                partition: TopicPartition { topic: self.name.clone(), index },
                since: oldest.since,
                has_full_batch: partition.batches.len() > 1 || oldest.builder.size() >= self.settings.batch_bytes,
            })
        })
    }

    pub(super) fn take_batch(&mut self, index: usize) -> Option<FillingBatch> {
        let count = self.partitions.len();
        let batches = &mut self.partitions.get_mut(index)?.batches;
        let batch = batches.pop_front()?;
        if batches.is_empty() && self.sticky % count == index {
            self.sticky = index + 1;
        }
        Some(batch)
    }

    /// Fails the messages that wait for metadata and were sent by `time`.
    pub(super) fn fail_unrouted(
        &mut self,
        time: Instant,
        error: &Error,
        settled: &mut Vec<(BatchReceipt, SendOutcome)>,
    ) {
        let count = self.unrouted.partition_point(|message| message.since <= time);
        if count > 0 {
            let error = cannot_write(&self.name, error.clone());
            settled.extend(self.unrouted.drain(..count).map(|message| message.fail(error.clone())));
        }
    }

    /// Fails the partition's batches that were begun by `time`.
    pub(super) fn fail_batches(
        &mut self,
        index: usize,
        time: Instant,
        error: &Error,
        settled: &mut Vec<(BatchReceipt, SendOutcome)>,
    ) {
        let Some(PartitionBuffer { batches, .. }) = self.partitions.get_mut(index) else { return };
        let count = batches.partition_point(|batch| batch.since <= time);
        settled.extend(batches.drain(..count).map(|batch| (batch.claim, Err(error.clone()))));
    }

    fn choose(&mut self, partition: Option<i32>, key: Option<&[u8]>, size: usize) -> Option<usize> {
        let count = self.partitions.len();
        if let Some(index) = partition {
            return usize::try_from(index).ok().filter(|index| *index < count);
        }
        if count == 0 {
            return None;
        }
        let by_key = key.and_then(|key| partition_of(self.settings.partitioner, key, count));
        Some(by_key.unwrap_or_else(|| self.choose_sticky(size)))
    }

    /// Fills one batch at a time, and passes over partitions without a leader.
    fn choose_sticky(&mut self, size: usize) -> usize {
        let count = self.partitions.len();
        let current = &self.partitions[self.sticky % count];
        let is_full = current.batches.back().is_some_and(|batch| !self.has_space(batch, size));
        let start = self.sticky + usize::from(is_full);
        let with_leader = (start..start + count).find(|index| self.partitions[index % count].has_leader);
        self.sticky = with_leader.unwrap_or(start) % count;
        self.sticky
    }

    fn has_space(&self, batch: &FillingBatch, size: usize) -> bool {
        batch.builder.size() + size <= self.settings.batch_bytes
    }

    fn batch_with_space(&mut self, index: usize, size: usize, since: impl FnOnce() -> Instant) -> &mut FillingBatch {
        let has_space = self.partitions[index].batches.back().is_some_and(|batch| self.has_space(batch, size));
        let batches = &mut self.partitions[index].batches;
        if !has_space {
            let claim = BatchReceipt { receipts: Vec::new(), bytes: 0 };
            batches.push_back(FillingBatch { builder: BatchBuilder::new(self.settings.codec), claim, since: since() });
        }
        let last = batches.len() - 1;
        &mut batches[last]
    }

    fn hold(&mut self, message: &Message<'_>, size: usize, timestamp_ms: i64, flush: u64) -> Appended {
        let mut receipt = Receipt::new(flush);
        let delivery = receipt.issue();
        let held = Unrouted {
            partition: message.partition,
            timestamp_ms,
            key: message.key.map(<[u8]>::to_vec),
            value: message.value.map(<[u8]>::to_vec),
            headers: message.headers().map(|(name, value)| (name.to_vec(), value.map(<[u8]>::to_vec))).collect(),
            receipt,
            size,
            since: Instant::now(),
        };
        let appended = Appended { delivery, bytes: held.charge(), is_news: self.unrouted.is_empty() };
        self.unrouted.push_back(held);
        appended
    }

    fn append_held(&mut self, index: usize, message: Unrouted) {
        let batch = self.batch_with_space(index, message.size, || message.since);
        let headers = message.headers.iter().map(|(name, value)| (&name[..], value.as_deref()));
        batch.builder.push(message.timestamp_ms, message.key.as_deref(), message.value.as_deref(), headers);
        batch.claim.bytes += message.charge();
        batch.claim.receipts.push(message.receipt);
    }

    fn no_such_partition(&self, index: i32, count: usize) -> Error {
        let why = format!("there is no such partition; the topic has {count}");
        Error::new(ErrorKind::UnknownTopic, why).in_partition(&TopicPartition { topic: self.name.clone(), index })
    }
}

impl Backlogged {
    /// When its oldest batch may go, if nobody is waiting for it.
    pub(super) fn due(&self, linger: Duration) -> Instant {
        if self.has_full_batch { self.since } else { self.since + linger }
    }
}
