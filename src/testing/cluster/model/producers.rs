//! What one partition remembers of idempotent producers, so that it stores each of their batches once and in order.

use std::collections::{BTreeMap, VecDeque};

use kafka_protocol::ResponseError;

use super::batch::StoredHeader;

/// Kafka remembers this many of a producer's batches, and so recognises a repeat of any of them.
const REMEMBERED_BATCHES: usize = 5;

/// Each producer's latest batches, with their offsets.
#[derive(Default)]
pub(super) struct ProducerStates(BTreeMap<i64, VecDeque<(StoredHeader, i64)>>);

impl ProducerStates {
    /// The offset at which this same batch was stored a short while ago.
    pub(super) fn find_repeat(&self, header: &StoredHeader) -> Option<i64> {
        let identity = |header: &StoredHeader| (header.producer_epoch, header.sequence, header.last_delta);
        let recent = self.0.get(&header.producer)?;
        recent.iter().find(|(earlier, _)| identity(earlier) == identity(header)).map(|&(_, offset)| offset)
    }

    /// Checks that a batch follows on from its producer's last one.
    pub(super) fn check_sequence(&self, header: &StoredHeader) -> Result<(), ResponseError> {
        let expected = match self.0.get(&header.producer).and_then(VecDeque::back) {
            Some((last, _)) if header.producer_epoch < last.producer_epoch => {
                return Err(ResponseError::InvalidProducerEpoch);
            }
            Some((last, _)) if header.producer_epoch == last.producer_epoch => {
                last.sequence.wrapping_add(last.last_delta).wrapping_add(1) & i32::MAX
            }
            _ => 0,
        };
        if header.sequence == expected { Ok(()) } else { Err(ResponseError::OutOfOrderSequenceNumber) }
    }

    pub(super) fn remember(&mut self, header: StoredHeader, offset: i64) {
        let recent = self.0.entry(header.producer).or_default();
        if recent.len() == REMEMBERED_BATCHES {
            recent.pop_front();
        }
        recent.push_back((header, offset));
    }

    /// Forgets the batches that a truncation to `end` has removed.
    pub(super) fn truncate(&mut self, end: i64) {
        for recent in self.0.values_mut() {
            recent.retain(|&(_, offset)| offset < end);
        }
    }
}
