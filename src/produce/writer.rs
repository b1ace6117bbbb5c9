//! One partition's batches, from their compression until the broker's answer. Only the producer's thread touches them.
//!
//! One batch is in flight at a time. It keeps its producer id and sequence through every retry, so that the broker
//! can tell a repeat. A partition that gives up a batch whose fate is unknown also gives up its producer id. Otherwise
//! the broker would take the next batch, with the same sequence, for a repeat, and confirm it without storing it.

use std::collections::VecDeque;
use std::time::Instant;

use super::buffer::FillingBatch;
use super::delivery::{BatchReceipt, SendOutcome};
use crate::error::Error;
use crate::ids::TopicPartition;
use crate::limits::KIB;
use crate::record::Headers;
use crate::wire::{BatchBuilder, BatchHeader, Codec, Decompressor, ProducerStamp, Walk};

pub(super) struct PartitionWriter {
    partition: TopicPartition,
    /// The producer id and sequence of the next batch. Each partition has its own, so that one can start afresh alone.
    stamp: Option<ProducerStamp>,
    /// The last producer id that this partition gave up. It may never use that one again.
    spent_id: Option<i64>,
    /// There is more than one only after a batch has been split.
    batches: VecDeque<SealedBatch>,
    is_in_flight: bool,
    failures: u32,
    retry_at: Option<Instant>,
}

struct SealedBatch {
    bytes: Vec<u8>,
    count: u32,
    /// The stamp that `bytes` carry.
    stamp: ProducerStamp,
    /// How often it has been sent with that stamp.
    sends: u32,
    claim: BatchReceipt,
    since: Instant,
}

impl SealedBatch {
    fn new(builder: BatchBuilder, claim: BatchReceipt, since: Instant) -> Self {
        Self { count: builder.count() as u32, stamp: builder.producer, bytes: builder.finish(), sends: 0, claim, since }
    }

    fn header(&self) -> BatchHeader {
        BatchHeader::parse(&self.bytes).ok().flatten().expect("this batch was built here")
    }

    /// Builds the records again as two batches, the first of `count` records. The second may be empty.
    fn rebuild(&self, codec: Codec, count: u32) -> [BatchBuilder; 2] {
        let header = self.header();
        let mut decompressor = Decompressor::default();
        decompressor.inflate(header.codec(), header.body(&self.bytes)).expect("this batch was compressed here");
        let mut builders = [BatchBuilder::new(codec), BatchBuilder::new(codec)];
        let mut walk = Walk::new(&header);
        while let Some(record) = walk.next(decompressor.output()).expect("these records were encoded here") {
            let builder = &mut builders[usize::from(record.offset >= i64::from(count))];
            builder.push(record.timestamp, record.key, record.value, Headers::of(&record));
        }
        builders
    }

    fn halve(self) -> [Self; 2] {
        let [first, second] = self.rebuild(self.header().codec(), self.count / 2);
        let mut rest = VecDeque::from(self.claim.receipts);
        let mut receipts = Vec::new();
        let mut missing = self.count / 2;
        while missing > 0 {
            let receipt = if rest[0].count() > missing { Some(rest[0].split_first(missing)) } else { rest.pop_front() };
            missing -= receipt.as_ref().map_or(0, |receipt| receipt.count());
            receipts.extend(receipt);
        }
        // The second half is settled last, so it holds the memory of both.
        let second_claim = BatchReceipt { receipts: rest.into(), bytes: self.claim.bytes };
        [Self::new(first, BatchReceipt { receipts, bytes: 0 }, self.since), Self::new(second, second_claim, self.since)]
    }
}

impl PartitionWriter {
    pub(super) fn new(partition: TopicPartition) -> Self {
        Self {
            partition,
            stamp: None,
            spent_id: None,
            batches: VecDeque::new(),
            is_in_flight: false,
            failures: 0,
            retry_at: None,
        }
    }

    pub(super) fn is_in_flight(&self) -> bool {
        self.is_in_flight
    }

    /// When the oldest record of its sealed batches was sent.
    pub(super) fn since(&self) -> Option<Instant> {
        self.batches.front().map(|batch| batch.since)
    }

    pub(super) fn retry_at(&self) -> Option<Instant> {
        self.retry_at
    }

    /// The stamp of the next batch, given the newest producer id. `None` calls for a new id.
    pub(super) fn next_stamp(&self, newest: Option<ProducerStamp>) -> Option<ProducerStamp> {
        self.stamp.or(newest.filter(|newest| Some(newest.id) != self.spent_id))
    }

    /// Compresses a batch, which takes no more records from now on.
    pub(super) fn seal(&mut self, mut batch: FillingBatch, stamp: ProducerStamp) {
        batch.builder.producer = stamp;
        self.batches.push_back(SealedBatch::new(batch.builder, batch.claim, batch.since));
    }

    /// Returns the bytes of the oldest batch, which is then in flight.
    pub(super) fn send(&mut self, stamp: ProducerStamp) -> Option<Vec<u8>> {
        let batch = self.batches.front_mut()?;
        if batch.stamp != stamp {
            stamp.apply(&mut batch.bytes);
            batch.stamp = stamp;
            batch.sends = 0;
        }
        batch.sends += 1;
        self.stamp = Some(stamp);
        self.is_in_flight = true;
        self.retry_at = None;
        Some(batch.bytes.clone())
    }

    pub(super) fn handle_written(&mut self, base_offset: i64, settled: &mut Vec<(BatchReceipt, SendOutcome)>) {
        self.is_in_flight = false;
        self.failures = 0;
        let Some(batch) = self.batches.pop_front() else { return };
        if let Some(stamp) = &mut self.stamp {
            stamp.sequence = stamp.sequence.wrapping_add(batch.count as i32) & i32::MAX;
        }
        settled.push((batch.claim, Ok((self.partition.index, base_offset))));
    }

    /// The batch is to be sent again. `delay` gives the wait after so many failures in a row.
    pub(super) fn handle_retry(&mut self, delay: impl FnOnce(u32) -> Instant) {
        self.is_in_flight = false;
        self.failures = self.failures.saturating_add(1);
        self.retry_at = Some(delay(self.failures));
    }

    /// The broker will never take the batch as it is. If one record may be to blame, the others get their own try.
    pub(super) fn handle_refused(
        &mut self,
        error: Error,
        refusal: ProduceRefusal,
        settled: &mut Vec<(BatchReceipt, SendOutcome)>,
    ) {
        self.is_in_flight = false;
        let Some(batch) = self.batches.pop_front() else { return };
        if batch.sends > 1 {
            self.renounce_id();
        }
        let may_shrink = batch.header().codec() != Codec::Zstd && batch.bytes.len() > KIB;
        if refusal != ProduceRefusal::OfBatch && batch.count > 1 {
            let [first, second] = batch.halve();
            self.batches.push_front(second);
            self.batches.push_front(first);
        } else if refusal == ProduceRefusal::OfSize && may_shrink {
            // A topic's limit applies after compression, so the strongest codec may bring the record under it.
            let [builder, _] = batch.rebuild(Codec::Zstd, 1);
            self.batches.push_front(SealedBatch::new(builder, batch.claim, batch.since));
        } else {
            settled.push((batch.claim, Err(error.in_partition(&self.partition))));
        }
    }

    pub(super) fn renounce_id(&mut self) {
        if let Some(stamp) = self.stamp {
            self.spent_id = Some(stamp.id);
            self.stamp = None;
        }
    }

    /// Fails the batches that were begun by `time`, unless a broker has one now.
    pub(super) fn fail_until(&mut self, time: Instant, error: &Error, settled: &mut Vec<(BatchReceipt, SendOutcome)>) {
        if self.is_in_flight || self.since().is_none_or(|since| since > time) {
            return;
        }
        self.renounce_id();
        self.retry_at = None;
        settled.extend(self.batches.drain(..).map(|batch| (batch.claim, Err(error.clone()))));
    }
}

/// What a broker has refused for good.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ProduceRefusal {
    OfSize,
    /// Something in one of the records, such as its timestamp.
    OfRecord,
    OfBatch,
}
