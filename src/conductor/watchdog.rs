//! Makes busy workers look at the clock, and notices one that no longer does.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::Wiring;
use crate::error::{Error, ErrorKind};
use crate::limits::TICK;

pub(super) struct Watchdog {
    period: Duration,
    last: Instant,
    ticks: u32,
    /// For each worker: how often it had answered its bell, and for how long that has not changed.
    silences: Vec<(u64, Duration)>,
}

impl Watchdog {
    pub(super) fn new(wiring: &Wiring, now: Instant) -> Self {
        let period = wiring.settings.run.flush.clamp(TICK / 20, TICK);
        Self { period, last: now, ticks: 0, silences: vec![(0, Duration::ZERO); wiring.workers.len()] }
    }

    pub(super) fn deadline(&self) -> Instant {
        self.last + self.period
    }

    /// Call at the deadline. It reports a stuck worker once.
    pub(super) fn tick(&mut self, wiring: &Wiring, has_exited: impl Fn(usize) -> bool, now: Instant) -> Option<Error> {
        // Time in which this thread did not run either, as in a frozen process, is not a worker's fault.
        let passed = now.saturating_duration_since(std::mem::replace(&mut self.last, now)).min(2 * TICK);
        let (limit, mut verdict) = (wiring.settings.group.max_poll_interval, None);
        self.ticks = self.ticks.wrapping_add(1);
        for (index, (worker, silence)) in wiring.workers.iter().zip(&mut self.silences).enumerate() {
            let notify = worker.sender.notify();
            let is_alive = notify.clears() != silence.0 || notify.is_asleep() || has_exited(index);
            *silence = (notify.clears(), if is_alive { Duration::ZERO } else { silence.1 + passed });
            notify.interrupt();
            // A stream that awaits `ready` has no timer, and one that gave up waiting still looks asleep.
            if wiring.has_streams && self.ticks.is_multiple_of(10) {
                notify.notify_owner();
            }
            if silence.1 > limit && !worker.gauges.stuck.swap(true, Relaxed) {
                let what = if wiring.has_streams {
                    format!("stream {index} has not been polled")
                } else {
                    format!("worker {index} is stuck: its handler has not returned")
                };
                verdict = Some(Error::new(ErrorKind::Stuck, format!("{what} for {limit:?} (max.poll.interval.ms)")));
            }
        }
        verdict
    }
}
