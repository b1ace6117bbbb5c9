//! Writes batches.

use std::io::{self, Write};

use lz4_flex::frame::{BlockSize, FrameEncoder, FrameInfo};

use super::header::at;
use super::{BATCH_HEADER_BYTES, Codec};
use crate::ids::NO_EPOCH;
use crate::varint::{self, put_signed};

/// What lets a broker recognise a batch that it is sent twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ProducerStamp {
    pub id: i64,
    pub epoch: i16,
    /// The sequence number of the batch's first record.
    pub sequence: i32,
}

impl ProducerStamp {
    pub(crate) const NONE: Self = Self { id: -1, epoch: -1, sequence: -1 };

    /// Writes the stamp into a finished batch, and renews its checksum.
    pub(crate) fn apply(self, batch: &mut [u8]) {
        set(batch, at::PRODUCER_ID, self.id.to_be_bytes());
        set(batch, at::PRODUCER_EPOCH, self.epoch.to_be_bytes());
        set(batch, at::BASE_SEQUENCE, self.sequence.to_be_bytes());
        let crc = crc_fast::crc32_iscsi(&batch[at::ATTRIBUTES..]);
        set(batch, at::CRC, crc.to_be_bytes());
    }
}

/// How far a [`BatchBuilder`] had come, so that later records can be taken back.
#[derive(Clone, Copy, Debug)]
pub(crate) struct BatchMark {
    size: usize,
    count: i32,
    max_timestamp: i64,
}

/// Collects records into one batch. The public fields may be set at any time before [`Self::finish`].
#[derive(Clone, Debug)]
pub(crate) struct BatchBuilder {
    pub base_offset: i64,
    pub leader_epoch: i32,
    pub producer: ProducerStamp,
    /// Any of `BatchHeader::{APPEND_TIME, TRANSACTIONAL, CONTROL}`.
    pub flags: u16,
    /// The next record's offset, less `base_offset`. Raising it leaves a gap, as compaction does.
    pub next_delta: i32,
    codec: Codec,
    /// Space for the header, followed by the records.
    bytes: Vec<u8>,
    count: i32,
    base_timestamp: i64,
    max_timestamp: i64,
}

impl BatchBuilder {
    pub(crate) fn new(codec: Codec) -> Self {
        Self {
            base_offset: 0,
            leader_epoch: NO_EPOCH,
            producer: ProducerStamp::NONE,
            flags: 0,
            next_delta: 0,
            codec,
            bytes: vec![0; BATCH_HEADER_BYTES],
            count: 0,
            base_timestamp: -1,
            max_timestamp: -1,
        }
    }

    /// Adds a record. A `timestamp` of -1 is none.
    #[inline]
    pub(crate) fn push<'a>(
        &mut self,
        timestamp: i64,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: impl IntoIterator<Item = (&'a [u8], Option<&'a [u8]>), IntoIter: Clone>,
    ) {
        if self.count == 0 {
            self.base_timestamp = timestamp;
        }
        self.max_timestamp = self.max_timestamp.max(timestamp);
        let headers = headers.into_iter();
        let deltas = [timestamp.wrapping_sub(self.base_timestamp), self.next_delta.into()];
        let header_count = headers.clone().count() as i64;
        let size = 1
            + deltas.into_iter().chain([header_count]).map(number_size).sum::<usize>()
            + field_size(key)
            + field_size(value)
            + headers.clone().map(|(name, value)| field_size(Some(name)) + field_size(value)).sum::<usize>();

        let out = &mut self.bytes;
        out.reserve(size + varint::MAX_BYTES);
        put_signed(out, size as i64);
        out.push(0); // Attributes.
        for delta in deltas {
            put_signed(out, delta);
        }
        put_field(out, key);
        put_field(out, value);
        put_signed(out, header_count);
        for (name, value) in headers {
            put_field(out, Some(name));
            put_field(out, value);
        }
        self.count += 1;
        self.next_delta += 1;
    }

    pub(crate) fn count(&self) -> usize {
        self.count as usize
    }

    /// The size of the batch so far, before compression.
    pub(crate) fn size(&self) -> usize {
        self.bytes.len()
    }

    /// The memory that it holds.
    pub(crate) fn capacity(&self) -> usize {
        self.bytes.capacity()
    }

    pub(crate) fn mark(&self) -> BatchMark {
        BatchMark { size: self.bytes.len(), count: self.count, max_timestamp: self.max_timestamp }
    }

    /// Takes back the records that were added after the mark.
    pub(crate) fn truncate(&mut self, mark: BatchMark) {
        self.bytes.truncate(mark.size);
        self.next_delta -= self.count - mark.count;
        self.count = mark.count;
        self.max_timestamp = mark.max_timestamp;
    }

    /// Takes all records back, and keeps the memory for the next batch.
    pub(crate) fn clear(&mut self) {
        self.truncate(BatchMark { size: BATCH_HEADER_BYTES, count: 0, max_timestamp: -1 });
    }

    pub(crate) fn finish(&self) -> Vec<u8> {
        let mut batch = compress(self.codec, &self.bytes).expect("compressing from memory to memory cannot fail");
        let length = (batch.len() - at::LEADER_EPOCH) as i32;
        set(&mut batch, 0, self.base_offset.to_be_bytes());
        set(&mut batch, at::LENGTH, length.to_be_bytes());
        set(&mut batch, at::LEADER_EPOCH, self.leader_epoch.to_be_bytes());
        set(&mut batch, at::MAGIC, [2]);
        set(&mut batch, at::ATTRIBUTES, (self.flags | self.codec as u16).to_be_bytes());
        set(&mut batch, at::LAST_OFFSET_DELTA, (self.next_delta - 1).max(0).to_be_bytes());
        set(&mut batch, at::BASE_TIMESTAMP, self.base_timestamp.to_be_bytes());
        set(&mut batch, at::MAX_TIMESTAMP, self.max_timestamp.to_be_bytes());
        set(&mut batch, at::COUNT, self.count.to_be_bytes());
        self.producer.apply(&mut batch);
        batch
    }
}

/// Compresses what follows the space for the header.
fn compress(codec: Codec, batch: &[u8]) -> io::Result<Vec<u8>> {
    let (header, records) = batch.split_at(BATCH_HEADER_BYTES);
    Ok(match codec {
        Codec::None => batch.to_vec(),
        Codec::Gzip => {
            let mut encoder = flate2::write::GzEncoder::new(header.to_vec(), flate2::Compression::default());
            encoder.write_all(records)?;
            encoder.finish()?
        }
        Codec::Snappy => [header, &snap::raw::Encoder::new().compress_vec(records)?].concat(),
        Codec::Lz4 => {
            let frame = FrameInfo::new().block_size(BlockSize::Max64KB);
            let mut out = Vec::with_capacity(batch.len() / 2);
            out.extend_from_slice(header);
            let mut encoder = FrameEncoder::with_frame_info(frame, out);
            encoder.write_all(records)?;
            encoder.finish()?
        }
        Codec::Zstd => [header, &zstd::bulk::compress(records, zstd::DEFAULT_COMPRESSION_LEVEL)?].concat(),
    })
}

fn set<const N: usize>(batch: &mut [u8], at: usize, field: [u8; N]) {
    batch[at..at + N].copy_from_slice(&field);
}

#[inline]
fn put_field(out: &mut Vec<u8>, field: Option<&[u8]>) {
    put_signed(out, field.map_or(-1, |bytes| bytes.len() as i64));
    out.extend_from_slice(field.unwrap_or_default());
}

fn field_size(field: Option<&[u8]>) -> usize {
    field.map_or(1, |bytes| number_size(bytes.len() as i64) + bytes.len())
}

fn number_size(value: i64) -> usize {
    let zigzag = ((value << 1) ^ (value >> 63)) as u64;
    (zigzag | 1).ilog2() as usize / 7 + 1
}
