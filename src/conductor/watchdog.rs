//! Interrupts busy workers so that they look at the clock, and notices one that no longer does.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::Wiring;
use crate::error::{Error, ErrorKind};
use crate::limits::TICK;
use crate::metrics::Problem;
use crate::metrics::status::ProblemKind;

/// A stream that awaits `ready` has no timer, so it is woken on every tick of this many.
const TICKS_PER_STREAM_WAKE: u32 = 10;

pub(super) struct Watchdog {
    wiring: Wiring,
    period: Duration,
    last_tick: Instant,
    ticks: u32,
    workers: Vec<WatchedWorker>,
}

#[derive(Clone, Default)]
struct WatchedWorker {
    /// How often the worker had looked for messages at the last tick.
    clears: u64,
    /// For how long that count has not changed while the worker was awake.
    silence: Duration,
    is_stuck: bool,
}

/// Under `run.rate` such a stream needs a finer timer.
fn has_paced_streams(wiring: &Wiring) -> bool {
    wiring.has_streams && wiring.settings.run.rate.is_some()
}

impl Watchdog {
    pub(super) fn new(wiring: Wiring, now: Instant) -> Self {
        Self {
            period: if has_paced_streams(&wiring) {
                TICK / 20
            } else {
                wiring.settings.run.flush.clamp(TICK / 20, TICK)
            },
            last_tick: now,
            ticks: 0,
            workers: vec![WatchedWorker::default(); wiring.workers.len()],
            wiring,
        }
    }

    pub(super) fn deadline(&self) -> Instant {
        self.last_tick + self.period
    }

    /// Call it at the deadline. It reports a stuck worker once.
    pub(super) fn tick(&mut self, has_exited: impl Fn(usize) -> bool, now: Instant) -> Option<Error> {
        // Time in which this thread did not run either, as in a frozen process, is not a worker's fault.
        let elapsed = now.saturating_duration_since(self.last_tick).min(2 * TICK);
        self.last_tick = now;
        self.ticks = self.ticks.wrapping_add(1);
        let mut newly_stuck = None;
        for (index, (handle, worker)) in self.wiring.workers.iter().zip(&mut self.workers).enumerate() {
            let notify = handle.sender.notify();
            let clears = notify.clears();
            let is_alive = clears != worker.clears || notify.is_asleep() || has_exited(index);
            worker.clears = clears;
            worker.silence = if is_alive { Duration::ZERO } else { worker.silence + elapsed };
            notify.interrupt();
            // A stream that has given up waiting still looks asleep, until it is woken and does not answer.
            let is_wake_due = self.wiring.has_streams && self.ticks.is_multiple_of(TICKS_PER_STREAM_WAKE);
            if is_wake_due || has_paced_streams(&self.wiring) {
                notify.notify_owner();
            }
            if worker.silence > self.wiring.settings.group.max_poll_interval && !worker.is_stuck {
                worker.is_stuck = true;
                handle.gauges.stuck.store(true, Relaxed);
                newly_stuck = Some(index);
            }
        }
        newly_stuck.map(|index| self.stuck_error(index))
    }

    /// The workers that have been silent for `run.stall.ms`.
    pub(super) fn problems(&self) -> impl Iterator<Item = Problem> {
        let limit = self.wiring.settings.run.stall;
        let silent = (0..self.workers.len()).filter(move |index| self.workers[*index].silence > limit);
        silent.map(move |index| {
            let text = if self.wiring.has_streams {
                format!("stream {index} has not been polled for more than {limit:?}")
            } else {
                format!("worker {index}: the handler has not returned for more than {limit:?}")
            };
            Problem::new(ProblemKind::HandlerBlocked, text)
        })
    }

    fn stuck_error(&self, index: usize) -> Error {
        let what = if self.wiring.has_streams {
            format!("stream {index} has not been polled")
        } else {
            format!("worker {index} is stuck: its handler has not returned")
        };
        let limit = self.wiring.settings.group.max_poll_interval;
        Error::new(ErrorKind::Stuck, format!("{what} for {limit:?} (max.poll.interval.ms)"))
    }
}
