//! All that a worker knows of one partition. Only that worker's thread touches it.

mod attempts;
mod prefetch;
mod spans;

use std::time::Instant;

use self::attempts::Attempts;
pub(super) use self::attempts::{Retry, Streak};
use self::prefetch::Prefetch;
use self::spans::Spans;
use super::context::Span;
use crate::channel::Chunk;
use crate::commit::Watermark;
use crate::ids::Position;
use crate::partition::{Partition, Start, Waiting};

/// How far the ownership has come on the worker.
///
/// ```text
/// Assigning ──► Active ──► Revoking ──► Releasing ──► (the queue is removed)
///     └───────────┴───────────┴───────► Lost ───────► (the queue is removed)
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum QueueState {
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

/// Whether there is more to read. A seek makes it `Open` again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ReadState {
    Open,
    /// The partition has reached the end that `run.until=end` set.
    Ended,
    /// The partition has met a batch that cannot be read.
    Corrupt,
}

/// What a partition that waits does with its prefetch.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Stall {
    /// What the partition adds to the worker's stalled bytes.
    pub bytes: usize,
    /// The prefetch was dropped for want of memory, and is not fetched again while the partition waits.
    pub is_evicted: bool,
}

pub(super) struct Queue {
    pub partition: Partition,
    pub state: QueueState,
    pub read_state: ReadState,
    pub is_paused: bool,
    pub prefetch: Prefetch,
    pub stall: Stall,
    spans: Spans,
    pub attempts: Attempts,
    pub watermark: Watermark,
    /// Since when the partition has had `run.deferred.max` open `Ack`s.
    pub acks_full_since: Option<Instant>,
}

impl Queue {
    pub(super) fn new(partition: Partition, start: Start) -> Self {
        Self {
            partition,
            state: QueueState::Assigning(start),
            read_state: ReadState::Open,
            is_paused: false,
            prefetch: Prefetch::default(),
            stall: Stall::default(),
            spans: Spans::new(),
            attempts: Attempts::default(),
            watermark: Watermark::default(),
            acks_full_since: None,
        }
    }

    /// A chunk that is not wanted is dropped here, which gives its memory back.
    pub(super) fn accept(&mut self, chunk: Chunk) {
        if self.state == QueueState::Active && self.read_state != ReadState::Corrupt {
            self.prefetch.insert(chunk);
        }
    }

    /// The next offset to deliver, once the start is known.
    pub(super) fn position(&self) -> Option<Position> {
        self.spans.position()
    }

    pub(super) fn is_seeking(&self) -> bool {
        self.spans.is_seeking()
    }

    /// Notes that delivery has come this far.
    pub(super) fn move_to(&mut self, position: Position) {
        self.spans.advance(position);
        self.partition.shared().worker.position.set(position.offset);
    }

    fn jump(&mut self, to: Position) {
        self.spans.jump(to);
        self.attempts.retry = None;
        self.partition.shared().worker.position.set(to.offset);
    }

    /// Makes the queue wait for the jump that says where `to` is.
    pub(super) fn begin_seek(&mut self, to: Start) {
        self.spans.begin_seek(to);
        self.read_state = ReadState::Open;
        self.attempts.retry = None;
        // A step back over offsets already covered needs no broker's answer, so the very next flush includes it.
        if let Start::Offset(offset) = to
            && let Some(start) = self.partition.shared().worker.start.get()
            && let Some(position) = self.position()
            && (start..=position.offset).contains(&offset)
        {
            self.jump(Position::at(offset));
        }
    }

    /// Applies a jump from the conductor. Returns whether it leaves something for the next flush to cover.
    pub(super) fn handle_jump(&mut self, to: Position) -> bool {
        let is_start = self.position().is_none();
        self.jump(to);
        let sought = self.spans.end_seek();
        if is_start {
            // No work precedes the start, and a start at `latest` must survive a restart.
            self.partition.shared().worker.start.set(to.offset);
            self.mark_flushed();
        }
        let spans_a_gap = sought.is_some_and(|sought| self.spans.extend_back_to(sought));
        !is_start || spans_a_gap
    }

    pub(super) fn unflushed_spans(&self) -> impl Iterator<Item = Span> {
        self.spans.unflushed().map(|span| Span { partition: self.partition.clone(), from: span.start, next: span.end })
    }

    pub(super) fn mark_flushed(&mut self) {
        if let Some(position) = self.spans.flush() {
            self.watermark.flush(position);
        }
    }

    fn is_at_end(&self) -> bool {
        let Some(stop_offset) = self.partition.shared().conductor.stop_offset.get() else { return false };
        !self.is_seeking() && self.position().is_some_and(|position| position.offset >= stop_offset)
    }

    /// Why the worker will not deliver this partition even if it has records.
    pub(super) fn waiting(&self) -> Option<Waiting> {
        match self.state {
            QueueState::Assigning(_) => Some(Waiting::Assigning),
            QueueState::Revoking | QueueState::Releasing | QueueState::Lost => Some(Waiting::Revoking),
            QueueState::Active if self.read_state == ReadState::Corrupt => Some(Waiting::Corrupt),
            QueueState::Active if self.is_at_end() => Some(Waiting::End),
            QueueState::Active if self.is_paused => Some(Waiting::Paused),
            QueueState::Active if self.attempts.retry_time().is_some() => Some(Waiting::Retry),
            QueueState::Active if self.acks_full_since.is_some() => Some(Waiting::Acks),
            QueueState::Active => None,
        }
    }
}
