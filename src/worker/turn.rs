//! One partition's turn on the worker: some whole batches, checked, decompressed and walked in place.

use std::ops::Range;
use std::time::Instant;

use super::context::{Context, Requests};
use super::{Failure, Handler};
use crate::channel::Notify;
use crate::ids::Position;
use crate::memory::Block;
use crate::partition::Partition;
use crate::record::{Fields, Record};
use crate::wire::{AbortFilter, BATCH_HEADER_BYTES, BatchError, BatchHeader, Codec, Decompressor, Walk};

/// A chunk, and how far into it the worker is. It lies in its queue between turns.
pub(super) struct OpenChunk {
    block: Block,
    /// Where the current batch starts.
    at: usize,
    filter: AbortFilter,
    /// The current batch has passed its CRC and the filter, which must see each batch once.
    is_checked: bool,
    /// Where the last turn left the current batch, and the decoder's count when it was decompressed.
    left_at: Option<(Walk, u64)>,
}

impl Drop for OpenChunk {
    fn drop(&mut self) {
        self.block.mark_read(self.at);
    }
}

impl OpenChunk {
    pub(super) fn new(block: Block, filter: AbortFilter) -> Self {
        Self { block, at: 0, filter, is_checked: false, left_at: None }
    }

    pub(super) fn is_finished(&self) -> bool {
        self.at == self.block.len()
    }

    /// The memory that the chunk holds.
    pub(super) fn cost(&self) -> usize {
        self.block.cost()
    }
}

/// The worker's one decompressed batch, which all turns use.
pub(super) struct Decoder {
    decompressor: Decompressor,
    /// How many batches have been decompressed. The count names the one that is held.
    inflated: u64,
    check_crcs: bool,
}

impl Decoder {
    pub(super) fn new(check_crcs: bool) -> Self {
        Self { decompressor: Decompressor::default(), inflated: 0, check_crcs }
    }

    /// Frees a buffer that one large batch has grown.
    pub(super) fn trim(&mut self) {
        self.decompressor.trim();
    }
}

pub(super) struct Turn {
    pub partition: Partition,
    chunk: OpenChunk,
    /// The position is just past the last record delivered or batch skipped.
    pub position: Position,
    /// The offset of the record most recently lent.
    pub offset: i64,
    /// How many records have been delivered since `since`.
    pub delivered: u64,
    pub since: Instant,
    /// Why the next batch or record cannot be read.
    corruption: Option<BatchError>,
    /// The bytes that may still be opened. A turn ends at the first batch boundary without any.
    pub budget: usize,
    /// The turn opens no batch from here on, because `run.until=end` stops here or `run.skip` begins. Kafka's end
    /// offsets lie between batches, so no record needs comparing with it.
    limit: i64,
    /// The first offset of the next entry of `run.skip`.
    next_skip: Option<i64>,
    batch: Option<OpenBatch>,
}

/// How far delivery may go before the engine is asked again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stride {
    Free,
    OneRecord,
    Stop,
}

struct OpenBatch {
    header: BatchHeader,
    walk: Walk,
    inflated: u64,
}

#[inline(always)]
fn body<'a>(chunk: &'a OpenChunk, header: &BatchHeader, decoder: &'a Decoder) -> &'a [u8] {
    match header.codec() {
        Codec::None => &chunk.block[chunk.at + BATCH_HEADER_BYTES..chunk.at + header.size],
        _ => decoder.decompressor.output(),
    }
}

impl Turn {
    pub(super) fn new(partition: Partition, chunk: OpenChunk, position: Position, budget: usize, now: Instant) -> Self {
        Self {
            next_skip: None,
            limit: partition.shared().conductor.stop_offset.get().unwrap_or(i64::MAX),
            partition,
            chunk,
            position,
            offset: position.offset,
            delivered: 0,
            since: now,
            corruption: None,
            budget,
            batch: None,
        }
    }

    pub(super) fn stop_before_skip(&mut self, first: i64) {
        self.limit = self.limit.min(first);
        self.next_skip = Some(first);
    }

    /// Keeps the turn from running into an entry of `run.skip`, which may begin inside a batch. Call it whenever a
    /// record is ready. It says how far delivery may go before the next call.
    pub(super) fn approach_skip(&mut self, decoder: &Decoder) -> Stride {
        let (Some(first), Some(batch)) = (self.next_skip, &self.batch) else { return Stride::Free };
        // The next batch is left to another turn, which looks again.
        self.budget = 0;
        if batch.header.next_offset() <= first {
            return Stride::Free;
        }
        let mut ahead = batch.walk;
        match ahead.next(body(&self.chunk, &batch.header, decoder)) {
            Ok(Some(fields)) if fields.offset >= first => {
                self.position.offset = self.position.offset.max(first);
                Stride::Stop
            }
            Err(_) if self.position.offset >= first => Stride::Stop,
            _ => Stride::OneRecord,
        }
    }

    /// Keeps the turn from delivering more than `records` before the engine is asked again.
    pub(super) fn stride_within(&mut self, records: u64) -> Stride {
        // The next batch is left to another turn, which counts again.
        self.budget = 0;
        let in_batch = self.batch.as_ref().map_or(0, |batch| batch.walk.remaining());
        if u64::from(in_batch) <= records { Stride::Free } else { Stride::OneRecord }
    }

    /// The offsets from the position to the end of the current batch, as far as a damaged header tells.
    pub(super) fn rest_of_batch(&self) -> Range<i64> {
        let from = self.position.offset;
        let claimed = BatchHeader::claimed_next_offset(&self.chunk.block[self.chunk.at..]);
        from..claimed.unwrap_or(0).max(from.saturating_add(1))
    }

    pub(super) fn is_corrupt(&self) -> bool {
        self.corruption.is_some()
    }

    /// Gives the chunk back, unless it has proved unreadable. The chunk keeps the place in its open batch, so that a
    /// partition that pauses often does not start that batch anew each time.
    pub(super) fn close(mut self) -> Result<OpenChunk, BatchError> {
        if let Some(batch) = self.batch {
            self.chunk.left_at = Some((batch.walk, batch.inflated));
        }
        self.corruption.map_or(Ok(self.chunk), Err)
    }

    #[inline]
    pub(super) fn has_record(&self) -> bool {
        self.batch.as_ref().is_some_and(|batch| batch.walk.remaining() > 0)
    }

    /// The time of the open batch's newest record.
    pub(super) fn timestamp_ms(&self) -> Option<i64> {
        self.batch.as_ref().map(|batch| batch.header.max_timestamp).filter(|time| *time >= 0)
    }

    /// Moves on until a record is ready. Returns false if the turn is over.
    #[inline]
    pub(super) fn advance(&mut self, decoder: &mut Decoder) -> bool {
        while self.corruption.is_none() && !self.has_record() {
            match self.finish_batch(decoder).and_then(|()| self.open_batch(decoder)) {
                Ok(true) => {}
                Ok(false) => return false,
                Err(error) => self.corruption = Some(error),
            }
        }
        self.corruption.is_none()
    }

    /// Passes the offsets that compaction removed from the end of a batch whose records have all been delivered.
    #[inline]
    fn finish_batch(&mut self, decoder: &Decoder) -> Result<(), BatchError> {
        let Some(OpenBatch { header, mut walk, .. }) = self.batch.take() else { return Ok(()) };
        // One more step refuses any bytes after the last record.
        walk.next(body(&self.chunk, &header, decoder))?;
        self.pass(&header);
        Ok(())
    }

    fn pass(&mut self, header: &BatchHeader) {
        if header.next_offset() > self.position.offset {
            self.position = Position { offset: header.next_offset(), epoch: header.leader_epoch };
        }
        self.chunk.at += header.size;
        self.chunk.is_checked = false;
    }

    /// Opens or skips one batch. Returns false if there is none to open in this turn.
    fn open_batch(&mut self, decoder: &mut Decoder) -> Result<bool, BatchError> {
        let chunk = &mut self.chunk;
        let rest = &chunk.block[chunk.at..];
        if self.budget == 0 || rest.is_empty() || self.position.offset >= self.limit {
            return Ok(false);
        }
        let Some(header) = BatchHeader::parse(rest)? else {
            chunk.at = chunk.block.len();
            return Ok(false);
        };
        if header.base_offset >= self.limit {
            self.position.offset = self.limit;
            return Ok(false);
        }
        let bytes = &rest[..header.size];
        self.budget = self.budget.saturating_sub(header.size);
        if !chunk.is_checked {
            chunk.is_checked = true;
            if decoder.check_crcs {
                header.check_crc(bytes)?;
            }
            // A batch that was passed before must not set the position's epoch back.
            if chunk.filter.skips(&header, bytes)? || header.next_offset() <= self.position.offset {
                self.pass(&header);
                return Ok(true);
            }
        }
        let left_at = chunk.left_at.take();
        let is_held =
            left_at.is_some_and(|(_, count)| count == decoder.inflated) && !decoder.decompressor.output().is_empty();
        if header.codec() != Codec::None && !is_held {
            decoder.inflated += 1;
            decoder.decompressor.inflate(header.codec(), &bytes[BATCH_HEADER_BYTES..])?;
        }
        // A retry goes back a record, which a walk cannot.
        let onward = left_at.map(|(walk, _)| walk).filter(|walk| walk.least_offset() <= self.position.offset);
        let mut walk = onward.unwrap_or_else(|| Walk::new(&header));
        if header.base_offset < self.position.offset {
            let body = body(chunk, &header, decoder);
            let mut ahead = walk;
            while ahead.next(body)?.is_some_and(|fields| fields.offset < self.position.offset) {
                walk = ahead;
            }
        }
        self.position.epoch = header.leader_epoch;
        self.batch = Some(OpenBatch { header, walk, inflated: decoder.inflated });
        Ok(true)
    }

    /// The hot loop. It returns when the turn is over, the worker is interrupted, or the handler fails.
    #[inline]
    pub(super) fn deliver<H: Handler>(
        &mut self,
        handler: &mut H,
        decoder: &mut Decoder,
        requests: &mut Requests,
        notify: &Notify,
    ) -> Result<(), Failure> {
        let cx = &mut Context { requests, spans: &[] };
        let ownership = self.partition.id();
        while self.advance(decoder) {
            let Some(batch) = &mut self.batch else { break };
            let body = body(&self.chunk, &batch.header, decoder);
            // A local copy of the walk can stay in registers.
            let mut walk = batch.walk;
            let outcome = loop {
                let fields = match walk.next(body) {
                    Ok(Some(fields)) => fields,
                    Ok(None) => break Ok(()),
                    Err(error) => {
                        self.corruption = Some(error);
                        break Ok(());
                    }
                };
                self.offset = fields.offset;
                cx.requests.output.begin_call(Some((ownership, fields.offset)));
                if let Err(failure) = handler.record(Record { partition: &self.partition, fields }, cx) {
                    break Err(failure);
                }
                self.position.offset = fields.offset + 1;
                self.delivered += 1;
                if notify.is_interrupted() {
                    break Ok(());
                }
            };
            batch.walk = walk;
            if outcome.is_err() || notify.is_interrupted() {
                return outcome;
            }
        }
        Ok(())
    }

    /// Lends the next record to a stream, for which that counts as delivery. Returns `None` if it proves unreadable.
    #[inline(always)]
    pub(super) fn lend<'a>(&'a mut self, decoder: &'a Decoder) -> Option<Record<'a>> {
        let batch = self.batch.as_mut()?;
        match batch.walk.next(body(&self.chunk, &batch.header, decoder)) {
            Ok(fields) => {
                let fields = fields?;
                self.offset = fields.offset;
                self.position.offset = fields.offset + 1;
                self.delivered += 1;
                Some(Record { partition: &self.partition, fields })
            }
            Err(error) => {
                self.corruption = Some(error);
                None
            }
        }
    }

    /// Counts the record most recently lent as delivered, although the handler failed on it.
    pub(super) fn pass_last_lent(&mut self) {
        self.position.offset = self.offset + 1;
        self.delivered += 1;
    }

    /// Finds the record most recently lent again.
    pub(super) fn last_lent<'a>(&'a self, decoder: &'a Decoder) -> Option<Record<'a>> {
        let header = &self.batch.as_ref()?.header;
        let body = body(&self.chunk, header, decoder);
        let mut walk = Walk::new(header);
        let mut records = std::iter::from_fn(|| walk.next(body).ok().flatten());
        let fields = records.find(|fields: &Fields<'_>| fields.offset == self.offset)?;
        Some(Record { partition: &self.partition, fields })
    }
}
