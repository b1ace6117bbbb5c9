//! All that a worker knows of one partition. Only that worker's thread touches it.

mod attempts;
mod open_calls;
mod prefetch;
mod spans;

use std::time::Instant;

use self::attempts::Attempts;
pub(super) use self::attempts::{Retry, Streak};
use self::open_calls::OpenCalls;
pub(super) use self::open_calls::QueueChange;
use self::prefetch::Prefetch;
use self::spans::Spans;
use super::context::Span;
use super::stalls::Stall;
use crate::channel::Chunk;
use crate::commit::Watermark;
use crate::ids::Position;
use crate::partition::{Partition, Retrying, Start, Waiting};
use crate::sync::lock;

/// How far the ownership has come on the worker.
///
/// ```text
/// Assigning ──► Active ──► Revoking ──► Releasing ──► Released ──► (the queue is removed)
///     └───────────┴───────────┴───────► Lost ────────────┘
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
    /// `released` is to come, and then the conductor hears how far a clean revocation got.
    Released(Option<Position>),
}

impl QueueState {
    /// Whether `Ack`s and flushes can still move the commit.
    pub(super) fn can_commit(self) -> bool {
        !matches!(self, Self::Lost | Self::Released(_))
    }
}

/// Whether there is more to read. A seek makes it `Open` again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ReadState {
    Open,
    /// The partition has been delivered as far as `run.until=end` goes, and awaits a flush or its open `Ack`s.
    Finishing,
    /// The runtime need not wait for this partition any longer.
    Ended,
    /// The partition has met a batch that cannot be read.
    Corrupt,
}

pub(super) struct Queue {
    pub partition: Partition,
    pub state: QueueState,
    pub read_state: ReadState,
    pub is_paused: bool,
    /// Only a `Handle` lifts this pause.
    pub is_paused_by_handle: bool,
    pub prefetch: Prefetch,
    pub stall: Stall,
    spans: Spans,
    pub attempts: Attempts,
    pub watermark: Watermark,
    /// Since when the partition has had `run.deferred.max` open `Ack`s.
    pub acks_full_since: Option<Instant>,
    pub open_calls: OpenCalls,
}

impl Queue {
    pub(super) fn new(partition: Partition, start: Start) -> Self {
        Self {
            partition,
            state: QueueState::Assigning(start),
            read_state: ReadState::Open,
            is_paused: false,
            is_paused_by_handle: false,
            prefetch: Prefetch::default(),
            stall: Stall::default(),
            spans: Spans::new(),
            attempts: Attempts::default(),
            watermark: Watermark::default(),
            acks_full_since: None,
            open_calls: OpenCalls::default(),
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

    pub(super) fn note_delivered(&mut self, records: u64) {
        self.attempts.delivered += records;
        self.end_retry();
    }

    /// Makes the record at the position wait until `time`, and tells the status why.
    pub(super) fn await_retry(&mut self, time: Instant, error: String, now: Instant) {
        self.attempts.set_retry_time(Some(time));
        let (Some(position), Some(_)) = (self.position(), self.attempts.retry) else { return };
        let mut retrying = lock(&self.partition.shared().worker.retrying);
        let since = retrying.as_ref().map_or(now, |earlier| earlier.since);
        *retrying = Some(Retrying { offset: position.offset, since, error });
    }

    pub(super) fn end_retry(&mut self) {
        if self.attempts.retry.is_some() {
            self.attempts.retry = None;
            *lock(&self.partition.shared().worker.retrying) = None;
        }
    }

    fn jump(&mut self, to: Position) {
        self.spans.jump(to);
        self.end_retry();
        self.partition.shared().worker.position.set(to.offset);
    }

    /// Makes the queue wait for the jump that says where `to` is.
    pub(super) fn begin_seek(&mut self, to: Start) {
        self.spans.begin_seek(to);
        self.read_state = ReadState::Open;
        self.end_retry();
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
            let shared = self.partition.shared();
            shared.worker.start.set(to.offset);
            if self.open_calls.inherits {
                let inherited = lock(&shared.conductor.inherited).clone();
                *lock(&shared.worker.finished) = inherited;
            }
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
            self.watermark.flush(self.open_calls.oldest.unwrap_or(position));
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
            QueueState::Revoking | QueueState::Releasing | QueueState::Lost | QueueState::Released(_) => {
                Some(Waiting::Revoking)
            }
            QueueState::Active if self.read_state == ReadState::Corrupt => Some(Waiting::Corrupt),
            QueueState::Active if self.is_at_end() => Some(Waiting::End),
            QueueState::Active if self.is_paused || self.is_paused_by_handle => Some(Waiting::Paused),
            QueueState::Active if self.attempts.retry_time().is_some() => Some(Waiting::Retry),
            QueueState::Active if self.acks_full_since.is_some() => Some(Waiting::Acks),
            QueueState::Active => self.open_calls.full,
        }
    }
}
