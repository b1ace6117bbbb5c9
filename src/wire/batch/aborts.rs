//! Tells which batches hold nothing to deliver: transaction markers, and the data of aborted transactions.

use std::cmp::Reverse;

use rustc_hash::FxHashSet;

use super::{BatchError, BatchHeader, Codec, Decompressor, Walk};
use crate::wire::Aborted;

/// Follows the aborted transactions of one partition in one reply.
#[derive(Clone, Debug, Default)]
pub(crate) struct AbortFilter {
    /// Transactions that have not begun yet, the earliest last.
    ahead: Vec<Aborted>,
    /// Producers between the start of an aborted transaction and its marker.
    aborting: FxHashSet<i64>,
}

impl AbortFilter {
    pub(crate) fn new(mut aborted: Vec<Aborted>) -> Self {
        aborted.sort_unstable_by_key(|transaction| Reverse(transaction.first_offset));
        Self { ahead: aborted, aborting: FxHashSet::default() }
    }

    /// Whether to pass over the batch. Call it once for every batch, in order. `batch` starts with its header.
    #[inline]
    pub(crate) fn skips(&mut self, header: &BatchHeader, batch: &[u8]) -> Result<bool, BatchError> {
        if !header.is_transactional() && !header.is_control() {
            return Ok(false);
        }
        while let Some(begun) = self.ahead.pop_if(|transaction| transaction.first_offset < header.next_offset()) {
            self.aborting.insert(begun.producer_id);
        }
        let aborting = self.aborting.contains(&header.producer_id);
        if aborting && header.is_control() && is_abort_marker(header, batch)? {
            self.aborting.remove(&header.producer_id);
        }
        Ok(aborting || header.is_control())
    }
}

/// A control batch that compaction has emptied is not a marker.
fn is_abort_marker(header: &BatchHeader, batch: &[u8]) -> Result<bool, BatchError> {
    let mut body = header.body(batch);
    let mut decompressor = Decompressor::default();
    if header.codec() != Codec::None {
        decompressor.inflate(header.codec(), body)?;
        body = decompressor.output();
    }
    let Some(record) = Walk::new(header).next(body)? else { return Ok(false) };
    // The key is a version that is not negative, and a type, of which abort is zero.
    match record.key {
        Some(&[..0x80, _, high, low, ..]) => Ok([high, low] == [0, 0]),
        _ => Err(BatchError::Marker),
    }
}
