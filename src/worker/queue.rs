//! All that a worker knows of one partition: its chunks in order, its position, and why it may have to wait.

use std::collections::VecDeque;
use std::time::Instant;

use super::context::Span;
use super::turn::Reading;
use crate::channel::{Body, Chunk, Generation, Stamp};
use crate::commit::Watermark;
use crate::ids::Position;
use crate::partition::{Partition, Start, Waiting};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    /// `assigned` has yet to return. Reading will start here.
    Assigning(Start),
    Active,
    /// Delivery has ended, and `flush` and `revoked` are to come.
    Revoking,
    /// `revoked` has returned, and only open `Ack`s delay the handover.
    Releasing,
    /// `revoked` is to come, and nothing more is committed.
    Lost,
}

/// The record at the position has failed before.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Retry {
    pub failures: u32,
    /// Those that count against `run.retry.max`.
    pub errors: u32,
    pub not_before: Option<Instant>,
}

/// Dead letters in a row. Each counts as a record delivered.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Streak {
    length: u32,
    /// The count of records delivered after the last.
    until: u64,
}

impl Streak {
    pub(super) fn length(self, delivered: u64) -> u32 {
        if delivered == self.until { self.length } else { 0 }
    }

    pub(super) fn extend(&mut self, delivered: u64) {
        *self = Self { length: self.length(delivered) + 1, until: delivered + 1 };
    }
}

pub(super) struct Queue {
    pub partition: Partition,
    pub phase: Phase,

    /// The stamp of the chunk that comes next.
    next: Stamp,
    /// In order of sequence, with holes while a chunk is still in another ring.
    chunks: VecDeque<Chunk>,
    pub reading: Option<Reading>,
    /// The memory held by `chunks` and the chunk being read.
    pub bytes: usize,

    /// `None` until the first jump.
    pub position: Option<Position>,
    /// A seek has yet to be answered by a jump.
    pub seeking: bool,
    /// The offset that it named, if any.
    pub sought: Option<i64>,
    span_from: i64,
    /// Unflushed spans that a seek or a truncation has closed.
    closed_spans: Vec<(i64, i64)>,
    pub watermark: Watermark,
    /// The watermark last handed to the committer.
    pub published: Option<Position>,

    pub delivered: u64,
    pub dead_letters: Streak,
    pub paused: bool,
    pub retry: Option<Retry>,
    pub acks_full_since: Option<Instant>,
    pub broken: bool,
    /// `Ended` has been sent for this generation.
    pub ended: bool,
    /// The prefetch was dropped for want of memory, and is not to be fetched again while the partition waits.
    pub shed: bool,
    /// What this queue adds to the worker's stalled bytes.
    pub stalled: usize,
    /// It is in the list of queues that await a turn.
    pub listed: bool,
    /// It is in the list of queues that have moved since the last flush.
    pub touched: bool,
}

impl Queue {
    pub(super) fn new(partition: Partition, start: Start) -> Self {
        Self {
            partition,
            phase: Phase::Assigning(start),
            next: Stamp::default(),
            chunks: VecDeque::new(),
            reading: None,
            bytes: 0,
            position: None,
            seeking: true,
            sought: None,
            span_from: 0,
            closed_spans: Vec::new(),
            watermark: Watermark::default(),
            published: None,
            delivered: 0,
            dead_letters: Streak::default(),
            paused: false,
            retry: None,
            acks_full_since: None,
            broken: false,
            ended: false,
            shed: false,
            stalled: 0,
            listed: false,
            touched: false,
        }
    }

    /// A chunk that is not wanted is dropped here, which gives its memory back.
    pub(super) fn insert(&mut self, chunk: Chunk) {
        if self.phase != Phase::Active || self.broken || chunk.stamp.generation != self.next.generation {
            return;
        }
        if let Body::Batches { block, .. } = &chunk.body {
            self.bytes += block.cost();
        }
        let place = self.chunks.partition_point(|earlier| earlier.stamp.sequence < chunk.stamp.sequence);
        self.chunks.insert(place, chunk);
    }

    /// The next chunk in order, once the one before it has been read.
    pub(super) fn front(&self) -> Option<&Body> {
        let next = self.chunks.front().filter(|chunk| chunk.stamp == self.next && self.reading.is_none());
        next.map(|chunk| &chunk.body)
    }

    pub(super) fn pop(&mut self) -> Option<Body> {
        self.front()?;
        self.next.sequence += 1;
        self.chunks.pop_front().map(|chunk| chunk.body)
    }

    /// Drops all that was fetched, and fences off all that is still on its way.
    pub(super) fn discard(&mut self) -> Generation {
        self.chunks.clear();
        self.reading = None;
        self.bytes = 0;
        self.next = Stamp { generation: self.next.generation.next(), sequence: 0 };
        self.next.generation
    }

    /// A gap stays inside the open span. A seek, or a step back, starts a new one.
    pub(super) fn jump(&mut self, to: Position) {
        match self.position {
            Some(from) if !self.seeking && to.offset >= from.offset => {}
            from => {
                let open = from.map(|from| (self.span_from, from.offset));
                self.closed_spans.extend(open.filter(|(from, next)| from != next));
                self.span_from = to.offset;
            }
        }
        self.retry = None;
        self.move_to(to);
    }

    /// After the jump that answers a seek: if the offset sought was gone, the span starts there all the same.
    pub(super) fn span_gap(&mut self) -> bool {
        self.sought.take().filter(|sought| *sought < self.span_from).map(|sought| self.span_from = sought).is_some()
    }

    pub(super) fn move_to(&mut self, position: Position) {
        self.position = Some(position);
        self.partition.shared().worker.position.set(position.offset);
    }

    pub(super) fn spans(&self) -> impl Iterator<Item = Span> {
        let open = self.position.map(|position| (self.span_from, position.offset)).filter(|(from, next)| from != next);
        let spans = self.closed_spans.iter().copied().chain(open);
        spans.map(|(from, next)| Span { partition: self.partition.clone(), from, next })
    }

    pub(super) fn flushed(&mut self) {
        if let Some(position) = self.position {
            self.closed_spans.clear();
            self.span_from = position.offset;
            self.watermark.flush(position);
        }
    }

    pub(super) fn is_at_end(&self) -> bool {
        let reached = self.position.zip(self.partition.shared().conductor.stop_offset.get());
        !self.seeking && reached.is_some_and(|(position, until)| position.offset >= until)
    }

    /// Why the worker will not deliver this partition even if it has records.
    pub(super) fn waiting(&self) -> Option<Waiting> {
        Some(match self.phase {
            Phase::Assigning(_) => Waiting::Assigning,
            Phase::Revoking | Phase::Releasing | Phase::Lost => Waiting::Revoking,
            Phase::Active if self.broken => Waiting::Corrupt,
            Phase::Active if self.is_at_end() => Waiting::End,
            Phase::Active if self.paused => Waiting::Paused,
            Phase::Active if self.retry.is_some_and(|retry| retry.not_before.is_some()) => Waiting::Retry,
            Phase::Active if self.acks_full_since.is_some() => Waiting::Acks,
            Phase::Active => return None,
        })
    }
}
