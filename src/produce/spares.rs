//! Emptied batches that are kept, so that the next ones need not grow from nothing.

use super::limits::{MAX_SPARE_BYTES, SPARE_DIVISOR};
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

    pub(super) fn take(&mut self) -> BatchBuilder {
        let Some(builder) = self.builders.pop() else { return BatchBuilder::new(self.codec) };
        self.room += builder.capacity();
        builder
    }

    pub(super) fn give(&mut self, mut builder: BatchBuilder) {
        if let Some(room) = self.room.checked_sub(builder.capacity()) {
            self.room = room;
            builder.clear();
            self.builders.push(builder);
        }
    }
}
