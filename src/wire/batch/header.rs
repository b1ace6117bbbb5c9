//! The fixed part of a batch.

use super::{BatchError, Codec};
use crate::limits::MAX_BATCH_BYTES;

pub(crate) const BATCH_HEADER_BYTES: usize = 61;

/// Where each field starts.
pub(super) mod at {
    pub const LENGTH: usize = 8;
    /// This is also the number of bytes that the length does not count.
    pub const LEADER_EPOCH: usize = 12;
    pub const MAGIC: usize = 16;
    pub const CRC: usize = 17;
    /// The checksum covers everything from here on.
    pub const ATTRIBUTES: usize = 21;
    pub const LAST_OFFSET_DELTA: usize = 23;
    pub const BASE_TIMESTAMP: usize = 27;
    pub const MAX_TIMESTAMP: usize = 35;
    pub const PRODUCER_ID: usize = 43;
    pub const PRODUCER_EPOCH: usize = 51;
    pub const BASE_SEQUENCE: usize = 53;
    pub const COUNT: usize = 57;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct BatchHeader {
    pub base_offset: i64,
    /// The size of the whole batch, header included.
    pub size: usize,
    pub leader_epoch: i32,
    pub last_offset_delta: i32,
    pub base_timestamp: i64,
    pub max_timestamp: i64,
    pub producer_id: i64,
    /// After compaction the number of records may be less than the offsets spanned, or zero.
    pub count: u32,
    crc: u32,
    attributes: u16,
    codec: Codec,
}

impl BatchHeader {
    pub(crate) const APPEND_TIME: u16 = 0x08;
    pub(crate) const TRANSACTIONAL: u16 = 0x10;
    pub(crate) const CONTROL: u16 = 0x20;
    const CODEC: u16 = 0x07;

    /// Parses the header of the batch that `bytes` start with. Returns `None` unless all of that batch is there.
    #[inline]
    pub(crate) fn parse(bytes: &[u8]) -> Result<Option<Self>, BatchError> {
        // Every format has its length and its magic byte in the same place.
        match bytes.get(at::MAGIC) {
            None => return Ok(None),
            Some(2) => {}
            Some(&magic @ (0 | 1)) => return Err(BatchError::Legacy(magic)),
            Some(&magic) => return Err(BatchError::Magic(magic)),
        }
        let length = i32::from_be_bytes(field(bytes, at::LENGTH));
        let size = match usize::try_from(length).unwrap_or(0) + at::LEADER_EPOCH {
            ..BATCH_HEADER_BYTES => return Err(BatchError::TooSmall),
            size if size > MAX_BATCH_BYTES => return Err(BatchError::TooLarge),
            size if size > bytes.len() => return Ok(None),
            size => size,
        };
        let attributes = u16::from_be_bytes(field(bytes, at::ATTRIBUTES));
        let codec = (attributes & Self::CODEC) as u8;
        let header = Self {
            base_offset: i64::from_be_bytes(field(bytes, 0)),
            size,
            leader_epoch: i32::from_be_bytes(field(bytes, at::LEADER_EPOCH)),
            last_offset_delta: i32::from_be_bytes(field(bytes, at::LAST_OFFSET_DELTA)),
            base_timestamp: i64::from_be_bytes(field(bytes, at::BASE_TIMESTAMP)),
            max_timestamp: i64::from_be_bytes(field(bytes, at::MAX_TIMESTAMP)),
            producer_id: i64::from_be_bytes(field(bytes, at::PRODUCER_ID)),
            count: i32::from_be_bytes(field(bytes, at::COUNT)).try_into().map_err(|_| BatchError::Count)?,
            crc: u32::from_be_bytes(field(bytes, at::CRC)),
            attributes,
            codec: *Codec::ALL.get(usize::from(codec)).ok_or(BatchError::UnknownCodec(codec))?,
        };
        let span = i64::from(header.last_offset_delta) + 1;
        if header.base_offset < 0 || span < 1 || header.base_offset.checked_add(span).is_none() {
            return Err(BatchError::Offsets);
        }
        Ok(Some(header))
    }

    /// Where the batch that `bytes` start with says that it ends, even if it cannot be parsed. A message in an old
    /// format begins with its last offset.
    pub(crate) fn claimed_next_offset(bytes: &[u8]) -> Option<i64> {
        let bytes = bytes.get(..at::BASE_TIMESTAMP)?;
        let delta = if bytes[at::MAGIC] < 2 { 0 } else { i32::from_be_bytes(field(bytes, at::LAST_OFFSET_DELTA)) };
        i64::from_be_bytes(field(bytes, 0)).checked_add(i64::from(delta) + 1)
    }

    /// Where to fetch after this batch, whichever of its records survive.
    #[inline]
    pub(crate) fn next_offset(&self) -> i64 {
        self.base_offset + i64::from(self.last_offset_delta) + 1
    }

    #[inline]
    pub(crate) fn codec(&self) -> Codec {
        self.codec
    }

    #[inline]
    pub(crate) fn has_append_time(&self) -> bool {
        self.attributes & Self::APPEND_TIME != 0
    }

    #[inline]
    pub(crate) fn is_transactional(&self) -> bool {
        self.attributes & Self::TRANSACTIONAL != 0
    }

    #[inline]
    pub(crate) fn is_control(&self) -> bool {
        self.attributes & Self::CONTROL != 0
    }

    /// The records section, still compressed. `batch` starts with the bytes parsed, and may go on past this batch.
    #[inline]
    pub(crate) fn body<'a>(&self, batch: &'a [u8]) -> &'a [u8] {
        &batch[BATCH_HEADER_BYTES..self.size]
    }

    /// Checks the checksum of `batch`, which starts with the bytes that were parsed.
    #[inline]
    pub(crate) fn check_crc(&self, batch: &[u8]) -> Result<(), BatchError> {
        if crc_fast::crc32_iscsi(&batch[at::ATTRIBUTES..self.size]) == self.crc { Ok(()) } else { Err(BatchError::Crc) }
    }
}

#[inline(always)]
fn field<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    let mut field = [0; N];
    field.copy_from_slice(&bytes[at..at + N]);
    field
}
