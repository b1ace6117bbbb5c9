//! One topic's batches that are still filling. Callers write to it and the producer's thread takes from it, both under
//! the inbox's lock.

use std::collections::VecDeque;
use std::time::Instant;

use super::delivery::{BatchReceipt, Delivery, Receipt};
use crate::config::ProducerSettings;
use crate::error::Error;
use crate::ids::{TopicName, TopicPartition};
use crate::limits::BATCH_OVERHEAD_BYTES;
use crate::produce::message::{Message, OwnedMessage, cannot_write};
use crate::produce::outbox::SendOutcome;
use crate::produce::partitioner::TopicLayout;
use crate::produce::spares::SpareBuilders;
use crate::wire::BatchBuilder;

pub(super) struct TopicBuffer {
    name: TopicName,
    batch_bytes: usize,
    layout: TopicLayout,
    /// Each partition's batches, of which only the last takes more records.
    partitions: Vec<VecDeque<FillingBatch>>,
    /// The messages that wait for metadata, and those sent after them.
    unrouted: VecDeque<Unrouted>,
}

pub(super) struct FillingBatch {
    pub builder: BatchBuilder,
    pub claim: BatchReceipt,
    /// When its first record was sent.
    pub since: Instant,
    /// A message has found no space in it.
    pub is_full: bool,
}

/// A copy of a message whose partition cannot be chosen yet.
struct Unrouted {
    message: OwnedMessage,
    receipt: Receipt,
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

impl Unrouted {
    fn charge(&self) -> usize {
        self.message.size() + BATCH_OVERHEAD_BYTES
    }
}

impl TopicBuffer {
    pub(super) fn new(name: TopicName, settings: ProducerSettings) -> Self {
        Self {
            name,
            batch_bytes: settings.batch_bytes,
            layout: TopicLayout::new(settings.partitioner, fastrand::u16(..)),
            partitions: Vec::new(),
            unrouted: VecDeque::new(),
        }
    }

    /// Whether the topic has never been found, and nothing waits for it.
    pub(super) fn is_abandoned(&self) -> bool {
        self.unrouted.is_empty() && self.partitions.is_empty()
    }

    /// The partition that the oldest message without a route names, and when that was sent.
    pub(super) fn oldest_unrouted(&self) -> Option<(Option<i32>, Instant)> {
        self.unrouted.front().map(|held| (held.message.as_message().partition, held.since))
    }

    /// `size` is the message's, and `flush` is the number of the next flush.
    #[inline]
    pub(super) fn append(
        &mut self,
        message: &Message<'_>,
        size: usize,
        timestamp_ms: i64,
        flush: u64,
        spares: &mut SpareBuilders,
    ) -> Appended {
        let index = if self.unrouted.is_empty() { self.choose(message, size) } else { None };
        let Some(index) = index else { return self.hold(message, flush) };
        let batch = self.batch_with_space(index, size, Instant::now, spares);
        let is_new = batch.builder.count() == 0;
        let size_before = batch.builder.size();
        message.write_to(&mut batch.builder, timestamp_ms);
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

    /// Takes new metadata, and puts the messages that have waited for it into batches.
    pub(super) fn route(&mut self, leaders: Vec<bool>, spares: &mut SpareBuilders) {
        // A topic that was created anew may have fewer partitions. The outbox fails the batches of those that are gone.
        self.partitions.resize_with(leaders.len().max(self.partitions.len()), VecDeque::new);
        self.layout.leaders = leaders;
        while let Some(held) = self.unrouted.pop_front() {
            let message = held.message.as_message();
            let Some(index) = self.choose(&message, held.message.size()) else {
                self.unrouted.push_front(held);
                return;
            };
            let batch = self.batch_with_space(index, held.message.size(), || held.since, spares);
            message.write_to(&mut batch.builder, message.timestamp_or_now());
            batch.claim.bytes += held.charge();
            batch.claim.receipts.push(held.receipt);
        }
    }

    pub(super) fn fail_oldest_unrouted(&mut self, error: Error) -> Option<(BatchReceipt, SendOutcome)> {
        let held = self.unrouted.pop_front()?;
        let claim = BatchReceipt { bytes: held.charge(), receipts: vec![held.receipt] };
        Some((claim, Err(cannot_write(&self.name, error))))
    }

    /// The oldest batch of each partition that has one.
    pub(super) fn oldest_batches(&self) -> impl Iterator<Item = (TopicPartition, &FillingBatch)> {
        self.partitions.iter().zip(0..).filter_map(|(batches, index)| {
            let oldest = batches.front()?;
            Some((TopicPartition { topic: self.name.clone(), index }, oldest))
        })
    }

    pub(super) fn take_batch(&mut self, index: usize) -> Option<FillingBatch> {
        let batches = self.partitions.get_mut(index)?;
        let batch = batches.pop_front()?;
        if batches.is_empty() {
            self.layout.move_on(index);
        }
        Some(batch)
    }

    #[inline]
    fn choose(&mut self, message: &Message<'_>, size: usize) -> Option<usize> {
        self.layout.choose(message.partition, message.key, |index| {
            let Some(batch) = self.partitions[index].back_mut().filter(|batch| !batch.is_full) else { return false };
            batch.is_full = batch.builder.size() + size > self.batch_bytes;
            batch.is_full
        })
    }

    #[inline]
    fn batch_with_space(
        &mut self,
        index: usize,
        size: usize,
        since: impl FnOnce() -> Instant,
        spares: &mut SpareBuilders,
    ) -> &mut FillingBatch {
        let batches = &mut self.partitions[index];
        if let Some(last) = batches.back_mut() {
            last.is_full |= last.builder.size() + size > self.batch_bytes;
        }
        if batches.back().is_none_or(|last| last.is_full) {
            let claim = BatchReceipt { receipts: Vec::new(), bytes: 0 };
            let builder = spares.take(batches.back().map_or(0, |last| last.builder.size()));
            batches.push_back(FillingBatch { builder, claim, since: since(), is_full: false });
        }
        let last = batches.len() - 1;
        &mut batches[last]
    }

    #[cold]
    fn hold(&mut self, message: &Message<'_>, flush: u64) -> Appended {
        let mut receipt = Receipt::new(flush);
        let delivery = receipt.issue();
        let held = Unrouted { message: message.detach(), receipt, since: Instant::now() };
        let appended = Appended { delivery, bytes: held.charge(), is_news: self.unrouted.is_empty() };
        self.unrouted.push_back(held);
        appended
    }
}
