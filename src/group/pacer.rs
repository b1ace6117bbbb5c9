//! When the next request may go to the coordinator, and when to give up on the one in flight.

use std::time::{Duration, Instant};

use super::GroupEvent;
use crate::config::Backoff;

pub(super) struct Pacer {
    backoff: Backoff,
    flight: Option<Flight>,
    /// The next heartbeat is due an interval after this; at once if there is none.
    last_sent: Option<Instant>,
    failures: u32,
    retry_at: Option<Instant>,
}

struct Flight {
    sent: Instant,
    patience: Option<(Instant, Escape)>,
}

/// How long a request may go unanswered, if the connection's own timeout is too long.
pub(super) type Patience = Option<(Duration, Escape)>;

/// What to do about a request that goes unanswered.
#[derive(Clone, Copy)]
pub(super) enum Escape {
    Reconnect,
    FindCoordinator,
}

impl Pacer {
    pub(super) fn new(backoff: Backoff) -> Self {
        Self { backoff, flight: None, last_sent: None, failures: 0, retry_at: None }
    }

    pub(super) fn is_busy(&self) -> bool {
        self.flight.is_some()
    }

    /// When a request that should follow the last by `gap` may go. `None` while one is in flight.
    pub(super) fn due(&self, now: Instant, gap: Duration) -> Option<Instant> {
        let due = self.last_sent.map_or(now, |sent| sent + gap);
        self.flight.is_none().then(|| self.retry_at.unwrap_or(due))
    }

    pub(super) fn send(&mut self, now: Instant, patience: Patience) {
        self.flight = Some(Flight { sent: now, patience: patience.map(|(wait, escape)| (now + wait, escape)) });
        self.last_sent = Some(now);
        self.retry_at = None;
    }

    /// Ends the flight, and returns when it began.
    pub(super) fn land(&mut self) -> Option<Instant> {
        self.flight.take().map(|flight| flight.sent)
    }

    pub(super) fn succeed(&mut self) {
        self.failures = 0;
    }

    /// The next request goes after a backoff, whether that is sooner or later than its turn.
    pub(super) fn fail(&mut self, now: Instant) {
        self.failures = self.failures.saturating_add(1);
        self.retry_at = Some(now + self.backoff.after(self.failures));
    }

    /// Brings the next heartbeat forward to now.
    pub(super) fn hurry(&mut self) {
        self.last_sent = None;
    }

    pub(super) fn patience(&self) -> Option<Instant> {
        Some(self.flight.as_ref()?.patience?.0)
    }

    pub(super) fn poll_escape(&mut self, now: Instant) -> Option<GroupEvent> {
        let (_, escape) = self.flight.as_mut()?.patience.take_if(|(until, _)| now >= *until)?;
        Some(match escape {
            Escape::Reconnect => GroupEvent::Reconnect,
            Escape::FindCoordinator => GroupEvent::FindCoordinator,
        })
    }
}
