//! Smooths a value that changes with every reply, so that the status shows what holds most of the time.

use std::time::{Duration, Instant};

use super::limits::STEADY_TIME;

#[derive(Debug)]
pub(super) struct Steady<T> {
    shown: T,
    latest: T,
    since: Instant,
    /// By how much the time spent differing from `shown` exceeds the time spent agreeing with it.
    doubt: Duration,
}

impl<T: Copy + PartialEq> Steady<T> {
    pub(super) fn new(value: T, now: Instant) -> Self {
        Self { shown: value, latest: value, since: now, doubt: Duration::ZERO }
    }

    pub(super) fn get(&self) -> T {
        self.shown
    }

    /// Notes the value from now on. It returns true if that changes what is shown.
    pub(super) fn observe(&mut self, value: T, now: Instant) -> bool {
        let elapsed = now.saturating_duration_since(self.since);
        self.doubt = if self.latest == self.shown { self.doubt.saturating_sub(elapsed) } else { self.doubt + elapsed };
        let has_changed = self.doubt >= STEADY_TIME;
        if has_changed {
            self.shown = self.latest;
            self.doubt = Duration::ZERO;
        }
        self.latest = value;
        self.since = now;
        has_changed
    }

    /// When the latest value will be shown, if it lasts.
    pub(super) fn deadline(&self) -> Option<Instant> {
        (self.latest != self.shown).then(|| self.since + (STEADY_TIME - self.doubt))
    }
}
