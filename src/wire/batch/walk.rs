//! Steps through a batch's records in place. This runs for every record, so it allocates nothing.

use super::{BatchError, BatchHeader};
use crate::record::Fields;
use crate::varint::{take_bytes, take_signed, take_unsigned};

/// A place in a batch. It borrows nothing, so it can be kept between calls, and a copy can go back to a record.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Walk {
    base_offset: i64,
    base_timestamp: i64,
    append_time: bool,
    /// Bytes of the body that have been read.
    at: usize,
    records_left: u32,
    /// The offset deltas that the next record may have, both inclusive.
    least_delta: u32,
    last_delta: u32,
}

impl Walk {
    #[inline]
    pub(crate) fn remaining(&self) -> u32 {
        self.records_left
    }

    /// No record at or after this offset has been read.
    pub(crate) fn least_offset(&self) -> i64 {
        self.base_offset + i64::from(self.least_delta)
    }

    #[inline]
    pub(crate) fn new(header: &BatchHeader) -> Self {
        let append_time = header.has_append_time();
        Self {
            base_offset: header.base_offset,
            base_timestamp: if append_time { header.max_timestamp } else { header.base_timestamp },
            append_time,
            at: 0,
            records_left: header.count,
            least_delta: 0,
            last_delta: header.last_offset_delta as u32,
        }
    }

    /// Returns the next record. `body` is the batch's records section, decompressed, and the same in every call.
    /// An error leaves the walk where it was.
    #[inline(always)]
    pub(crate) fn next<'a>(&mut self, body: &'a [u8]) -> Result<Option<Fields<'a>>, BatchError> {
        use BatchError::Record;

        if self.records_left == 0 {
            return if self.at == body.len() { Ok(None) } else { Err(BatchError::Leftover) };
        }
        let mut rest = body.get(self.at..).ok_or(Record)?;
        // The first byte holds attributes, none of which is in use.
        let Some(Some([_, record @ ..])) = take_bytes(&mut rest) else { return Err(Record) };
        let mut record = record;
        let timestamp_delta = take_signed(&mut record).ok_or(Record)?;
        // The rotation undoes the zigzag, except that a negative delta comes out huge and fails the range check below.
        let delta = take_unsigned(&mut record).ok_or(Record)?.rotate_right(1);
        let key = take_bytes(&mut record).ok_or(Record)?;
        let value = take_bytes(&mut record).ok_or(Record)?;
        let headers = if let [0] = record { &[] } else { checked_headers(record)? };
        if delta < u64::from(self.least_delta) || delta > u64::from(self.last_delta) {
            return Err(BatchError::RecordOffset);
        }
        self.at = body.len() - rest.len();
        self.records_left -= 1;
        self.least_delta = delta as u32 + 1;
        Ok(Some(Fields {
            offset: self.base_offset + delta as i64,
            timestamp: self.base_timestamp.wrapping_add(if self.append_time { 0 } else { timestamp_delta }),
            append_time: self.append_time,
            key,
            value,
            headers,
        }))
    }
}

/// Checks that `bytes` are a count and exactly that many headers, and returns the headers.
#[inline(never)]
fn checked_headers(mut bytes: &[u8]) -> Result<&[u8], BatchError> {
    let count = take_signed(&mut bytes).ok_or(BatchError::Record)?;
    let headers = bytes;
    for _ in 0..u64::try_from(count).map_err(|_| BatchError::Headers)? {
        let (Some(Some(_name)), Some(_value)) = (take_bytes(&mut bytes), take_bytes(&mut bytes)) else {
            return Err(BatchError::Headers);
        };
    }
    if bytes.is_empty() { Ok(headers) } else { Err(BatchError::Record) }
}
