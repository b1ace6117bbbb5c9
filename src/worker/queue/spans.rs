//! One partition's position, and the spans of offsets that it has passed since the last flush.

use std::ops::Range;

use crate::ids::Position;
use crate::partition::Start;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Seek {
    Answered,
    /// No jump has said yet where reading goes on. The offset is the one that the seek named, if it named one.
    Unanswered(Option<i64>),
}

pub(super) struct Spans {
    /// This is `None` until the first jump.
    position: Option<Position>,
    seek: Seek,
    /// The open span runs from here to the position.
    open_from: i64,
    /// The unflushed spans that a seek or a truncation has closed.
    closed: Vec<Range<i64>>,
}

impl Spans {
    pub(super) fn new() -> Self {
        Self { position: None, seek: Seek::Unanswered(None), open_from: 0, closed: Vec::new() }
    }

    pub(super) fn position(&self) -> Option<Position> {
        self.position
    }

    pub(super) fn is_seeking(&self) -> bool {
        self.seek != Seek::Answered
    }

    pub(super) fn begin_seek(&mut self, to: Start) {
        self.seek = match to {
            Start::Offset(offset) => Seek::Unanswered(Some(offset)),
            _ => Seek::Unanswered(None),
        };
    }

    /// Returns the offset that the seek named, if it named one.
    pub(super) fn end_seek(&mut self) -> Option<i64> {
        match std::mem::replace(&mut self.seek, Seek::Answered) {
            Seek::Unanswered(sought) => sought,
            Seek::Answered => None,
        }
    }

    pub(super) fn advance(&mut self, to: Position) {
        self.position = Some(to);
    }

    /// A gap stays inside the open span. A seek, or a step back, starts a new one.
    pub(super) fn jump(&mut self, to: Position) {
        let is_gap = !self.is_seeking() && self.position.is_some_and(|from| to.offset >= from.offset);
        if !is_gap {
            self.closed.extend(self.open());
            self.open_from = to.offset;
        }
        self.position = Some(to);
    }

    /// Makes the open span start at an offset that was sought but is gone from the log. Returns whether it grew.
    pub(super) fn extend_back_to(&mut self, sought: i64) -> bool {
        let is_gone = sought < self.open_from;
        if is_gone {
            self.open_from = sought;
        }
        is_gone
    }

    fn open(&self) -> Option<Range<i64>> {
        let span = self.open_from..self.position?.offset;
        (span.start != span.end).then_some(span)
    }

    pub(super) fn unflushed(&self) -> impl Iterator<Item = Range<i64>> {
        self.closed.iter().cloned().chain(self.open())
    }

    /// Forgets the spans, and returns the position up to which they reached.
    pub(super) fn flush(&mut self) -> Option<Position> {
        let position = self.position?;
        self.closed.clear();
        self.open_from = position.offset;
        Some(position)
    }
}
