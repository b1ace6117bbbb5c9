//! The chunks that have been fetched for one partition and not yet delivered.

use std::collections::VecDeque;
use std::time::Instant;

use crate::channel::{Body, Chunk, Generation, Stamp};
use crate::wire::AbortFilter;
use crate::worker::turn::OpenChunk;

#[derive(Default)]
pub(in crate::worker) struct Prefetch {
    /// The stamp of the chunk that comes next.
    next: Stamp,
    /// The chunks in order of sequence. There are holes while a chunk is still in another ring.
    chunks: VecDeque<Chunk>,
    /// The chunk that the partition's last turn left unfinished.
    open: Option<OpenChunk>,
    /// The memory that these chunks hold, with the one that a turn is reading.
    bytes: usize,
}

impl Prefetch {
    pub(in crate::worker) fn bytes(&self) -> usize {
        self.bytes
    }

    /// A chunk of an earlier generation is dropped, which gives its memory back.
    pub(super) fn insert(&mut self, chunk: Chunk) {
        if chunk.stamp.generation != self.next.generation {
            return;
        }
        if let Body::Batches { block, .. } = &chunk.body {
            self.bytes += block.cost();
        }
        let place = self.chunks.partition_point(|earlier| earlier.stamp.sequence < chunk.stamp.sequence);
        self.chunks.insert(place, chunk);
    }

    /// The next chunk in order, once the one before it has been read.
    fn front(&self) -> Option<&Body> {
        let next = self.chunks.front().filter(|chunk| chunk.stamp == self.next && self.open.is_none());
        next.map(|chunk| &chunk.body)
    }

    fn pop(&mut self) -> Option<Body> {
        self.next.sequence += 1;
        self.chunks.pop_front().map(|chunk| chunk.body)
    }

    pub(in crate::worker) fn has_next(&self) -> bool {
        self.open.is_some() || self.front().is_some()
    }

    /// Takes the next chunk if it carries no records.
    pub(in crate::worker) fn pop_marker(&mut self) -> Option<Body> {
        match self.front()? {
            Body::Batches { .. } => None,
            _ => self.pop(),
        }
    }

    /// Opens the next chunk if it carries records, and returns when it arrived.
    pub(in crate::worker) fn open_next(&mut self) -> Option<Instant> {
        if !matches!(self.front()?, Body::Batches { .. }) {
            return None;
        }
        let Body::Batches { block, aborted, arrived } = self.pop()? else { return None };
        self.open = Some(OpenChunk::new(block, AbortFilter::new(aborted)));
        Some(arrived)
    }

    /// Hands the open chunk to a turn, which gives it back with [`put_back`](Self::put_back).
    pub(in crate::worker) fn take_open(&mut self) -> Option<OpenChunk> {
        self.open.take()
    }

    pub(in crate::worker) fn put_back(&mut self, chunk: OpenChunk) {
        if chunk.is_finished() {
            self.bytes -= chunk.cost();
        } else {
            self.open = Some(chunk);
        }
    }

    /// Drops all that was fetched, and begins a generation that fences off all that is still on its way.
    pub(in crate::worker) fn discard(&mut self) -> Generation {
        self.chunks.clear();
        self.open = None;
        self.bytes = 0;
        self.next = Stamp { generation: self.next.generation.next(), sequence: 0 };
        self.next.generation
    }
}
