//! One partition's turn on the worker: some whole batches, checked, decompressed and walked in place.

use std::time::Instant;

use super::context::{Context, Desk};
use super::{Failure, Handler};
use crate::channel::Notify;
use crate::ids::Position;
use crate::limits::TURN_BYTES;
use crate::memory::Block;
use crate::partition::Partition;
use crate::record::{Fields, Record};
use crate::wire::{AbortFilter, BATCH_HEADER_BYTES, BatchError, BatchHeader, Codec, Decompressor, Walk};

/// A chunk, and how far into it the worker is. It lies in its queue between turns.
pub(super) struct Reading {
    pub block: Block,
    /// Where the current batch starts.
    at: usize,
    filter: AbortFilter,
    /// The current batch has passed its CRC and the filter, which must see each batch once.
    vetted: bool,
    /// Where the last turn left the current batch, and the decoder's count when it was decompressed.
    left_at: Option<(Walk, u64)>,
}

impl Reading {
    pub(super) fn new(block: Block, filter: AbortFilter) -> Self {
        Self { block, at: 0, filter, vetted: false, left_at: None }
    }

    pub(super) fn is_finished(&self) -> bool {
        self.at == self.block.len()
    }
}

/// What turns share: the worker's one decompressed batch.
pub(super) struct Decoder {
    pub decompressor: Decompressor,
    /// Counts the batches decompressed, and so names the one that it holds.
    pub inflated: u64,
    pub check_crcs: bool,
}

pub(super) struct Turn {
    pub partition: Partition,
    pub reading: Reading,
    /// Just past the last record delivered or batch skipped.
    pub position: Position,
    /// The record most recently lent.
    pub offset: i64,
    /// Records delivered since `since`.
    pub delivered: u64,
    pub since: Instant,
    pub broken: Option<BatchError>,
    /// Bytes that may still be opened. A turn ends at the first batch boundary without any.
    pub budget: usize,
    /// Kafka's end offsets lie between batches, so no record needs comparing with this.
    until: i64,
    batch: Option<Batch>,
}

struct Batch {
    header: BatchHeader,
    walk: Walk,
    inflated: u64,
}

#[inline(always)]
fn body<'a>(reading: &'a Reading, header: &BatchHeader, decoder: &'a Decoder) -> &'a [u8] {
    match header.codec() {
        Codec::None => &reading.block[reading.at + BATCH_HEADER_BYTES..reading.at + header.size],
        _ => decoder.decompressor.output(),
    }
}

impl Turn {
    pub(super) fn new(partition: Partition, reading: Reading, position: Position, now: Instant) -> Self {
        let until = partition.shared().conductor.stop_offset.get().unwrap_or(i64::MAX);
        let (offset, budget) = (position.offset, TURN_BYTES);
        Self {
            partition,
            reading,
            position,
            offset,
            delivered: 0,
            since: now,
            broken: None,
            budget,
            until,
            batch: None,
        }
    }

    /// Notes the place in the open batch, so that a partition that pauses often does not start it anew each time.
    pub(super) fn suspend(mut self) -> Self {
        if let Some(batch) = self.batch.take() {
            self.reading.left_at = Some((batch.walk, batch.inflated));
        }
        self
    }

    #[inline]
    pub(super) fn has_record(&self) -> bool {
        self.batch.as_ref().is_some_and(|batch| batch.walk.remaining() > 0)
    }

    /// The time of the open batch's newest record.
    pub(super) fn timestamp_ms(&self) -> Option<i64> {
        self.batch.as_ref().map(|batch| batch.header.max_timestamp).filter(|time| *time >= 0)
    }

    /// Moves on until a record is ready. False if the turn is over.
    #[inline]
    pub(super) fn advance(&mut self, decoder: &mut Decoder) -> bool {
        while self.broken.is_none() && !self.has_record() {
            match self.finish_batch(decoder).and_then(|()| self.open_batch(decoder)) {
                Ok(true) => {}
                Ok(false) => return false,
                Err(error) => self.broken = Some(error),
            }
        }
        self.broken.is_none()
    }

    /// Passes the offsets that compaction removed from the end of a batch whose records have all been delivered.
    #[inline]
    pub(super) fn finish_batch(&mut self, decoder: &Decoder) -> Result<(), BatchError> {
        if let Some(Batch { header, mut walk, .. }) = self.batch.take_if(|batch| batch.walk.remaining() == 0) {
            walk.next(body(&self.reading, &header, decoder))?; // Refuses bytes after the last record.
            self.pass(&header);
        }
        Ok(())
    }

    fn pass(&mut self, header: &BatchHeader) {
        if header.next_offset() > self.position.offset {
            self.position = Position { offset: header.next_offset(), epoch: header.leader_epoch };
        }
        self.reading.at += header.size;
        self.reading.vetted = false;
    }

    /// Opens or skips one batch. False if there is none to open in this turn.
    fn open_batch(&mut self, decoder: &mut Decoder) -> Result<bool, BatchError> {
        let reading = &mut self.reading;
        let rest = &reading.block[reading.at..];
        if self.budget == 0 || rest.is_empty() || self.position.offset >= self.until {
            return Ok(false);
        }
        let Some(header) = BatchHeader::parse(rest)? else {
            reading.at = reading.block.len();
            return Ok(false);
        };
        if header.base_offset >= self.until {
            self.position.offset = self.until;
            return Ok(false);
        }
        let bytes = &rest[..header.size];
        self.budget = self.budget.saturating_sub(header.size);
        if !std::mem::replace(&mut reading.vetted, true) {
            if decoder.check_crcs {
                header.check_crc(bytes)?;
            }
            // A batch that was passed before must not set the position's epoch back.
            if reading.filter.skips(&header, bytes)? || header.next_offset() <= self.position.offset {
                self.pass(&header);
                return Ok(true);
            }
        }
        let left_at = reading.left_at.take();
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
            let (body, mut ahead) = (body(reading, &header, decoder), walk);
            while ahead.next(body)?.is_some_and(|fields| fields.offset < self.position.offset) {
                walk = ahead;
            }
        }
        self.position.epoch = header.leader_epoch;
        self.batch = Some(Batch { header, walk, inflated: decoder.inflated });
        Ok(true)
    }

    /// The hot loop. It returns when the turn is over, the bell wants attention, or the handler fails.
    #[inline]
    pub(super) fn deliver<H: Handler>(
        &mut self,
        handler: &mut H,
        decoder: &mut Decoder,
        desk: &mut Desk,
        notify: &Notify,
    ) -> Result<(), Failure> {
        let cx = &mut Context { desk, spans: &[] };
        while self.advance(decoder) {
            let Some(batch) = &mut self.batch else { break };
            let (body, mut walk) = (body(&self.reading, &batch.header, decoder), batch.walk);
            let outcome = loop {
                let fields = match walk.next(body) {
                    Ok(Some(fields)) => fields,
                    Ok(None) => break Ok(()),
                    Err(error) => {
                        self.broken = Some(error);
                        break Ok(());
                    }
                };
                self.offset = fields.offset;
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

    /// Lends the next record to a stream, for which that counts as delivery. `None` if it proves unreadable.
    #[inline(always)]
    pub(super) fn lend<'a>(&'a mut self, decoder: &'a Decoder) -> Option<Record<'a>> {
        let batch = self.batch.as_mut()?;
        match batch.walk.next(body(&self.reading, &batch.header, decoder)) {
            Ok(fields) => {
                let fields = fields?;
                self.offset = fields.offset;
                self.position.offset = fields.offset + 1;
                self.delivered += 1;
                Some(Record { partition: &self.partition, fields })
            }
            Err(error) => {
                self.broken = Some(error);
                None
            }
        }
    }

    /// Finds the record most recently lent again.
    pub(super) fn last_lent<'a>(&'a self, decoder: &'a Decoder) -> Option<Record<'a>> {
        let header = &self.batch.as_ref()?.header;
        let (body, mut walk) = (body(&self.reading, header, decoder), Walk::new(header));
        let mut records = std::iter::from_fn(|| walk.next(body).ok().flatten());
        let fields = records.find(|fields: &Fields<'_>| fields.offset == self.offset)?;
        Some(Record { partition: &self.partition, fields })
    }
}
