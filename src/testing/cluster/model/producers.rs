//! What one partition remembers of idempotent producers, so that it stores each of their batches once and in order.

use std::cmp::Ordering;
use std::collections::{BTreeMap, VecDeque};

use kafka_protocol::ResponseError;

use super::batch::StoredHeader;
use super::transactions::ProducerIdAndEpoch;

/// Kafka remembers this many of a producer's batches, and so recognises a repeat of any of them.
const REMEMBERED_BATCHES: usize = 5;

/// What a partition demands of a producer of which it knows nothing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum FirstSequence {
    /// The partition may have forgotten the producer, so it takes any sequence.
    Any,
    /// Every transaction under the second protocol begins at 0.
    Zero,
}

#[derive(Default)]
pub(super) struct ProducerStates(BTreeMap<i64, ProducerEntry>);

#[derive(Default)]
struct ProducerEntry {
    epoch: i16,
    /// The latest batches in that epoch, with their offsets.
    recent: VecDeque<(StoredHeader, i64)>,
}

impl ProducerStates {
    /// The offset at which a batch with the same epoch and sequences was stored a short while ago.
    pub(super) fn find_repeat(&self, header: &StoredHeader) -> Option<i64> {
        let identity = |header: &StoredHeader| (header.producer, header.sequence, header.last_delta);
        let recent = &self.0.get(&header.producer.id)?.recent;
        recent.iter().find(|(earlier, _)| identity(earlier) == identity(header)).map(|&(_, offset)| offset)
    }

    /// Checks that a batch follows on from its producer's last one.
    pub(super) fn check_sequence(&self, header: &StoredHeader, first: FirstSequence) -> Result<(), ResponseError> {
        let expected = match self.0.get(&header.producer.id) {
            None if first == FirstSequence::Any => header.sequence,
            None => 0,
            Some(entry) => match (header.producer.epoch.cmp(&entry.epoch), entry.recent.back()) {
                (Ordering::Less, _) => return Err(ResponseError::InvalidProducerEpoch),
                // After the largest sequence comes 0.
                (Ordering::Equal, Some((last, _))) => {
                    last.sequence.wrapping_add(last.last_delta).wrapping_add(1) & i32::MAX
                }
                _ => 0,
            },
        };
        if header.sequence == expected { Ok(()) } else { Err(ResponseError::OutOfOrderSequenceNumber) }
    }

    pub(super) fn remember(&mut self, header: StoredHeader, offset: i64) {
        let recent = &mut self.entry_in_epoch(header.producer).recent;
        if recent.len() == REMEMBERED_BATCHES {
            recent.pop_front();
        }
        recent.push_back((header, offset));
    }

    /// Takes note of a marker, which may begin a new epoch.
    pub(super) fn note_marker(&mut self, producer: ProducerIdAndEpoch) {
        self.entry_in_epoch(producer);
    }

    fn entry_in_epoch(&mut self, producer: ProducerIdAndEpoch) -> &mut ProducerEntry {
        let entry = self.0.entry(producer.id).or_default();
        if entry.epoch != producer.epoch {
            entry.epoch = producer.epoch;
            entry.recent.clear();
        }
        entry
    }

    /// Forgets the batches that a truncation to `end` has removed, and each producer that has none left.
    pub(super) fn truncate(&mut self, end: i64) {
        for entry in self.0.values_mut() {
            entry.recent.retain(|&(_, offset)| offset < end);
        }
        self.0.retain(|_, entry| !entry.recent.is_empty());
    }
}
