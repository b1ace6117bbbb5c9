//! Emptied batches that are kept, so that the next ones need not grow from nothing.

use super::limits::{MAX_SPARE_BYTES, MAX_SPARE_EXCESS, MIN_SPARE_BYTES, SPARE_DIVISOR};
use crate::config::ProducerSettings;
use crate::wire::{BatchBuilder, Codec};

pub(super) struct SpareBuilders {
    codec: Codec,
    builders: Vec<BatchBuilder>,
    /// How much more memory they may hold.
    room: usize,
}

impl SpareBuilders {
    pub(super) fn new(settings: &ProducerSettings) -> Self {
        let room = (settings.memory / SPARE_DIVISOR).min(MAX_SPARE_BYTES);
        Self { codec: settings.codec, builders: Vec::new(), room }
    }

    /// A batch counts with its size, so one that is likely to stay small is not given much memory.
    pub(super) fn take(&mut self, likely_size: usize) -> BatchBuilder {
        let fits = |builder: &BatchBuilder| builder.capacity() / MAX_SPARE_EXCESS <= likely_size;
        let Some(index) = self.builders.iter().rposition(fits) else { return BatchBuilder::new(self.codec) };
        let builder = self.builders.remove(index);
        self.room += builder.capacity();
        builder
    }

    pub(super) fn give(&mut self, mut builder: BatchBuilder) {
        if builder.capacity() >= MIN_SPARE_BYTES
            && let Some(room) = self.room.checked_sub(builder.capacity())
        {
            self.room = room;
            builder.clear();
            self.builders.push(builder);
        }
    }
}
