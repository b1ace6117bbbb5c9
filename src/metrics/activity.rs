//! Shows whether one of the runtime's own threads is blocked.
//!
//! The conductor watches the workers. Nothing can be trusted to watch the conductor, so the reader of the status does.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::problem::{Problem, ProblemKind};
use crate::sync::lock;

/// Written by its thread, just after and just before it waits for its sockets.
#[derive(Debug)]
pub(crate) struct Activity {
    thread: String,
    /// How long one step may last before it is listed as a problem.
    stall: Duration,
    /// How long one step may last before the process is no longer live.
    stuck: Duration,
    awake_since: Mutex<Option<Instant>>,
}

impl Activity {
    pub(crate) fn new(thread: String, stall: Duration, stuck: Duration) -> Self {
        Self { thread, stall: stall.min(stuck), stuck, awake_since: Mutex::new(None) }
    }

    pub(crate) fn begin_step(&self, now: Instant) {
        *lock(&self.awake_since) = Some(now);
    }

    pub(crate) fn end_step(&self) {
        *lock(&self.awake_since) = None;
    }

    pub(super) fn is_stuck(&self, now: Instant) -> bool {
        self.step_time(now) > self.stuck
    }

    pub(super) fn problem(&self, now: Instant) -> Option<Problem> {
        let Self { thread, stall, .. } = self;
        (self.step_time(now) > *stall).then(|| {
            let text = format!(
                "{thread} has been blocked for more than {stall:?}. If the program has a tracing subscriber of its \
                 own, check that its writer does not block"
            );
            Problem::new(ProblemKind::ThreadBlocked, text)
        })
    }

    fn step_time(&self, now: Instant) -> Duration {
        lock(&self.awake_since).map_or(Duration::ZERO, |since| now.saturating_duration_since(since))
    }
}
