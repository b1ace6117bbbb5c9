//! Keeps all workers together to `run.rate`.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::sync::lock;

/// A thread wakes a little late, and may make up for this much. It is also the largest burst after a lull.
const CATCH_UP: Duration = Duration::from_millis(10);

/// The earliest time that no record has been given yet. All of a runtime's workers share it.
#[derive(Debug, Default)]
pub(crate) struct RateSchedule(Mutex<Option<Instant>>);

/// One thread's place in the schedule. Times are given out in the order of asking, so no worker starves.
pub(super) struct RatePace {
    schedule: Arc<RateSchedule>,
    interval: Duration,
    reserved: Option<Instant>,
    /// The last time was decided by the rate, and not by a lull or a slow handler.
    is_binding: bool,
}

impl RatePace {
    pub(super) fn new(schedule: &Arc<RateSchedule>, per_second: u32) -> Self {
        let interval = Duration::from_nanos(1_000_000_000_u64.div_ceil(per_second.into()));
        Self { schedule: Arc::clone(schedule), interval, reserved: None, is_binding: false }
    }

    /// When the next record may be delivered. The answer stays the same until that time is spent.
    pub(super) fn due(&mut self, now: Instant) -> Instant {
        *self.reserved.get_or_insert_with(|| {
            let mut next = lock(&self.schedule.0);
            let earliest = now.checked_sub(CATCH_UP).unwrap_or(now);
            let due = next.map_or(now, |next| next.max(earliest));
            self.is_binding = due > earliest;
            *next = Some(due + self.interval);
            due
        })
    }

    pub(super) fn is_binding(&self) -> bool {
        self.is_binding
    }

    pub(super) fn spend(&mut self) {
        self.reserved = None;
    }
}
