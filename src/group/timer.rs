//! Decides when the next request may go to the coordinator, and when to give up on the one in flight.
//!
//! At most one request is in flight. The next one follows the last by an interval that the protocol chooses, or comes
//! after a backoff if the last one failed.

use std::time::{Duration, Instant};

use super::GroupEvent;
use crate::config::Backoff;

pub(super) struct RequestTimer {
    backoff: Backoff,
    in_flight: Option<UnansweredRequest>,
    /// The next heartbeat is due an interval after this time, or at once if this is `None`.
    last_sent: Option<Instant>,
    /// The number of requests that have failed in a row.
    failures: u32,
    retry_at: Option<Instant>,
}

struct UnansweredRequest {
    sent: Instant,
    /// This is cleared when it fires, so that it fires once.
    timeout: Option<ReplyTimeout>,
}

/// A limit on the wait for a reply, for a request that cannot wait for the connection's own timeout.
#[derive(Clone, Copy)]
pub(super) struct ReplyTimeout {
    pub after: Duration,
    pub action: OnTimeout,
}

/// What to do about a request that goes unanswered.
#[derive(Clone, Copy)]
pub(super) enum OnTimeout {
    Reconnect,
    FindCoordinator,
}

impl RequestTimer {
    pub(super) fn new(backoff: Backoff) -> Self {
        Self { backoff, in_flight: None, last_sent: None, failures: 0, retry_at: None }
    }

    pub(super) fn has_request_in_flight(&self) -> bool {
        self.in_flight.is_some()
    }

    /// Returns when a request that follows the last one by `interval` may go, or `None` while one is in flight.
    pub(super) fn next_request_at(&self, now: Instant, interval: Duration) -> Option<Instant> {
        if self.has_request_in_flight() {
            return None;
        }
        let regular_time = self.last_sent.map_or(now, |sent| sent + interval);
        Some(self.retry_at.unwrap_or(regular_time))
    }

    pub(super) fn start_request(&mut self, now: Instant, timeout: Option<ReplyTimeout>) {
        self.in_flight = Some(UnansweredRequest { sent: now, timeout });
        self.last_sent = Some(now);
        self.retry_at = None;
    }

    /// Forgets the request in flight, if there is one, and returns when it was sent.
    pub(super) fn end_request(&mut self) -> Option<Instant> {
        self.in_flight.take().map(|request| request.sent)
    }

    pub(super) fn reset_backoff(&mut self) {
        self.failures = 0;
    }

    /// Makes the next request go after a backoff, whether that is sooner or later than its regular time.
    pub(super) fn back_off(&mut self, now: Instant) {
        self.failures = self.failures.saturating_add(1);
        self.retry_at = Some(now + self.backoff.after(self.failures));
    }

    /// Brings the next heartbeat forward to now.
    pub(super) fn heartbeat_now(&mut self) {
        self.last_sent = None;
    }

    /// Returns when the request in flight times out.
    pub(super) fn reply_deadline(&self) -> Option<Instant> {
        let request = self.in_flight.as_ref()?;
        Some(request.sent + request.timeout?.after)
    }

    /// Returns what the conductor must do, once, if the request in flight has timed out.
    pub(super) fn poll_timeout(&mut self, now: Instant) -> Option<GroupEvent> {
        if now < self.reply_deadline()? {
            return None;
        }
        let timeout = self.in_flight.as_mut()?.timeout.take()?;
        Some(match timeout.action {
            OnTimeout::Reconnect => GroupEvent::Reconnect,
            OnTimeout::FindCoordinator => GroupEvent::FindCoordinator,
        })
    }
}
