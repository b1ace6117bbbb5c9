//! One partition's messages, from routing until the broker's answer.

use std::collections::VecDeque;
use std::time::Instant;

use super::{Done, Message, Options};
use crate::error::Error;
use crate::ids::{BrokerId, TopicPartition};
use crate::limits::KIB;
use crate::wire::{BatchBuilder, Codec, ProducerStamp};

pub(super) struct QueuedMessage {
    /// Its timestamp has been filled in.
    pub message: Message,
    pub done: Option<Done>,
    pub since: Instant,
}

pub(super) type Settled = Vec<(QueuedMessage, Result<(), Error>)>;

pub(super) struct PartitionQueue {
    pub partition: TopicPartition,
    pub leader: Option<BrokerId>,
    /// The identity and sequence of the next batch. Each partition has its own, so that one can start afresh alone.
    pub stamp: Option<ProducerStamp>,
    /// The last producer id that this partition gave up. It may never use it again.
    pub spent_id: Option<i64>,
    pub in_flight: bool,
    pub failures: u32,
    pub retry_at: Option<Instant>,
    messages: VecDeque<QueuedMessage>,
    bytes: usize,
    batch: Option<SealedBatch>,
    /// Lowered when the broker refuses a batch for what one of its records may be to blame for.
    most_records: usize,
    /// The first message was refused on its own, and gets one more try with the strongest codec.
    must_compress: bool,
}

/// The first `count` messages, encoded. A retry sends the same ones, or the broker could not tell that it is one.
struct SealedBatch {
    count: usize,
    bytes: Vec<u8>,
    sends: u32,
}

impl PartitionQueue {
    pub(super) fn new(partition: TopicPartition) -> Self {
        Self {
            partition,
            leader: None,
            stamp: None,
            spent_id: None,
            in_flight: false,
            failures: 0,
            retry_at: None,
            messages: VecDeque::new(),
            bytes: 0,
            batch: None,
            most_records: usize::MAX,
            must_compress: false,
        }
    }

    pub(super) fn push(&mut self, pending: QueuedMessage) {
        self.bytes += pending.message.size();
        self.messages.push_back(pending);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.messages.is_empty()
    }

    /// When the oldest message arrived, unless a broker has it now.
    pub(super) fn waiting_since(&self) -> Option<Instant> {
        self.messages.front().filter(|_| !self.in_flight).map(|pending| pending.since)
    }

    /// When the next batch may go.
    pub(super) fn due(&self, options: &Options, hurry: bool) -> Option<Instant> {
        let since = self.waiting_since()?;
        let lingers = !hurry && self.batch.is_none() && self.bytes < options.batch_bytes;
        Some(self.retry_at.unwrap_or(if lingers { since + options.linger } else { since }))
    }

    /// The batch to send next, if it takes no more than `space`. It is then in flight.
    pub(super) fn send(&mut self, options: &Options, space: usize) -> Option<Vec<u8>> {
        let stamp = self.stamp?;
        let batch = self.batch.get_or_insert_with(|| {
            let mut builder = BatchBuilder::new(if self.must_compress { Codec::Zstd } else { options.codec });
            builder.producer = stamp;
            for QueuedMessage { message, .. } in self.messages.iter().take(self.most_records) {
                if builder.count() > 0 && builder.size() + message.size() > options.batch_bytes {
                    break;
                }
                let headers = message.headers.iter().map(|(name, value)| (&name[..], value.as_deref()));
                let timestamp = message.timestamp.unwrap_or(-1);
                builder.push(timestamp, message.key.as_deref(), message.value.as_deref(), headers);
            }
            SealedBatch { count: builder.count(), bytes: builder.finish(), sends: 0 }
        });
        if batch.bytes.len() > space {
            return None;
        }
        batch.sends += 1;
        self.in_flight = true;
        self.retry_at = None;
        Some(batch.bytes.clone())
    }

    pub(super) fn written(&mut self, settled: &mut Settled) {
        let Some(batch) = self.batch.take() else { return };
        if let Some(stamp) = &mut self.stamp {
            stamp.sequence = stamp.sequence.wrapping_add(batch.count as i32) & i32::MAX;
        }
        self.failures = 0;
        self.most_records = self.most_records.saturating_add(self.most_records / 8 + 1);
        self.settle(batch.count, &Ok(()), settled);
    }

    /// The broker will never take the batch. If `divisible`, its halves get a try of their own.
    pub(super) fn refused(&mut self, error: Error, divisible: bool, settled: &mut Settled) {
        let Some(batch) = self.batch.take() else { return };
        if batch.sends > 1 {
            self.renounce();
        }
        if divisible && batch.count > 1 {
            self.most_records = batch.count / 2;
        } else if divisible && !self.must_compress && batch.bytes.len() > KIB {
            // A topic's limit applies after compression, so this may be how the record got into its own topic.
            self.most_records = 1;
            self.must_compress = true;
        } else {
            self.settle(batch.count, &Err(error.in_partition(&self.partition)), settled);
        }
    }

    /// Gives up the producer id, and with it the batch. This must follow any batch whose fate is unknown: the broker
    /// would take the next one, with the same sequence, for a repeat, and confirm it without writing it.
    pub(super) fn renounce(&mut self) {
        self.batch = None;
        self.spent_id = self.stamp.take().map(|stamp| stamp.id).or(self.spent_id);
    }

    /// Fails the messages that arrived by `time`, and any in a batch with one, unless a broker has them now.
    pub(super) fn fail_until(&mut self, time: Instant, error: impl FnOnce() -> Error, settled: &mut Settled) {
        if self.waiting_since().is_none_or(|since| since > time) {
            return;
        }
        let mut count = self.messages.partition_point(|pending| pending.since <= time);
        if let Some(batch) = &self.batch {
            count = count.max(batch.count);
            self.renounce();
        }
        self.settle(count, &Err(error().in_partition(&self.partition)), settled);
    }

    fn settle(&mut self, count: usize, result: &Result<(), Error>, settled: &mut Settled) {
        self.must_compress = false;
        for pending in self.messages.drain(..count) {
            self.bytes -= pending.message.size();
            settled.push((pending, result.clone()));
        }
    }
}
