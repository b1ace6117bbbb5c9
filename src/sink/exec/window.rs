//! Decides how many records the child is given between two flushes. It has no pipe and no clock.
//!
//! A stop or a rebalance has to wait until the child has worked through all that it was given, and a pipe holds
//! hundreds of records. Only an answered flush shows how far the child has come. So the window starts at one record,
//! and each flush measures how many the child gets through in the target time.
//!
//! A child may also be slow because each flush is costly, as when it uploads a file. A smaller window would not help
//! that child, and would starve it. So the cost of a flush is estimated apart, from windows of different sizes, and
//! the target time is lengthened by twice that cost.

use std::time::{Duration, Instant};

use crate::sink::limits::EXEC_PIPELINE_BYTES;

/// The window grows by at most this factor at each flush, because the first few records may be unusually cheap.
const MAX_GROWTH: u64 = 4;

/// After this many flushes in a row with a window of one record, the cost of a flush is measured again.
const REMEASURE_AFTER: u32 = 4;

pub(super) struct FlushWindow {
    target: Duration,
    /// A flush is due after this many records.
    limit: u64,
    /// The records since the last flush.
    unflushed: Option<RecordRun>,
    /// Those of them that came since the worker last waited for records.
    burst: Option<RecordRun>,
    unflushed_bytes: usize,
    /// How long the worker has waited for the child since the last flush.
    waited: Duration,
    flush_cost: FlushCost,
    flushes_at_one: u32,
}

#[derive(Clone, Copy)]
struct RecordRun {
    began: Instant,
    records: u64,
}

/// An estimate of what a flush costs however few records it has.
#[derive(Default)]
struct FlushCost {
    seconds: f64,
    /// The first flush, or a later one that was much faster. The larger the window grows, the more it tells.
    fastest: Option<FlushTime>,
    /// The last flush of another size. It follows a cost that changes.
    previous: Option<FlushTime>,
}

#[derive(Clone, Copy)]
struct FlushTime {
    records: f64,
    seconds: f64,
}

impl FlushWindow {
    pub(super) fn new(target: Duration) -> Self {
        Self {
            target,
            limit: 1,
            unflushed: None,
            burst: None,
            unflushed_bytes: 0,
            waited: Duration::ZERO,
            flush_cost: FlushCost::default(),
            flushes_at_one: 0,
        }
    }

    /// Counts a record that is about to be sent. The clock is read only at the start of a burst.
    pub(super) fn add_record(&mut self, clock: impl Fn() -> Instant) {
        let burst = self.burst.get_or_insert_with(|| RecordRun { began: clock(), records: 0 });
        burst.records += 1;
        self.unflushed.get_or_insert(RecordRun { began: burst.began, records: 0 }).records += 1;
    }

    /// Counts bytes that were written to the child, and the time that it took to accept them.
    pub(super) fn add_write(&mut self, bytes: usize, waited: Duration) {
        self.unflushed_bytes += bytes;
        self.waited += waited;
    }

    pub(super) fn end_burst(&mut self) {
        self.burst = None;
    }

    /// A window that is larger than the pipe and the buffers needs no flush, because those already hold the worker
    /// back. A fast child is therefore flushed only as `run.flush.ms` says.
    pub(super) fn is_flush_due(&self) -> bool {
        self.unflushed.is_some_and(|run| run.records >= self.limit) && self.unflushed_bytes < EXEC_PIPELINE_BYTES
    }

    /// Sizes the next window, after a flush that was sent at `asked` has been answered at `now`.
    pub(super) fn handle_answer(&mut self, asked: Instant, now: Instant) {
        let waited = (self.waited + (now - asked)).as_secs_f64();
        if let Some(unflushed) = self.unflushed {
            self.resize(unflushed, waited, now);
        }
        self.unflushed = None;
        self.burst = None;
        self.unflushed_bytes = 0;
        self.waited = Duration::ZERO;
    }

    fn resize(&mut self, unflushed: RecordRun, waited: f64, now: Instant) {
        self.flushes_at_one = if self.limit == 1 { self.flushes_at_one + 1 } else { 0 };
        if self.flushes_at_one > REMEASURE_AFTER {
            self.flush_cost = FlushCost::default();
        }
        self.flush_cost.measure(FlushTime { records: unflushed.records as f64, seconds: waited });
        let target = self.target.as_secs_f64() + 2.0 * self.flush_cost.seconds;
        let records_in_target = |records: u64, seconds: f64| (records as f64 * target / seconds) as u64;
        if waited > target {
            // The child needed at least the time that the worker waited.
            self.limit = records_in_target(unflushed.records, waited).clamp(1, self.limit);
        } else {
            // The child needed at most the time since a run began, so it is known to be at least this fast.
            let runs = [Some(unflushed), self.burst].into_iter().flatten();
            let known =
                runs.map(|run| records_in_target(run.records, (now - run.began).as_secs_f64())).fold(0, u64::max);
            self.limit = known.clamp(self.limit, self.limit.max(unflushed.records).saturating_mul(MAX_GROWTH));
        }
    }
}

impl FlushCost {
    /// Takes the higher of two estimates, because one that is too low starves the child.
    fn measure(&mut self, flush: FlushTime) {
        let (Some(fastest), Some(previous)) = (self.fastest, self.previous) else {
            // One flush cannot tell the two costs apart. This guess makes the next window larger, and that one can.
            *self = Self { seconds: flush.seconds, fastest: Some(flush), previous: Some(flush) };
            return;
        };
        let by_previous = flush.time_for_no_records(previous);
        let estimates = [flush.time_for_no_records(fastest), by_previous];
        self.seconds = estimates.into_iter().flatten().reduce(f64::max).unwrap_or(self.seconds.min(flush.seconds));
        if by_previous.is_some() {
            self.previous = Some(flush);
        }
        if flush.seconds < fastest.seconds / 2.0 {
            self.fastest = Some(flush);
        }
    }
}

impl FlushTime {
    /// Draws a line through two flushes. Returns `None` if their sizes are too alike for that.
    fn time_for_no_records(self, other: Self) -> Option<f64> {
        if self.records.max(other.records) < 2.0 * self.records.min(other.records) {
            return None;
        }
        let per_record = (self.seconds - other.seconds) / (self.records - other.records);
        Some((self.seconds - per_record * self.records).clamp(0.0, self.seconds.min(other.seconds)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RECORD_BYTES: usize = 160;

    struct Model {
        window: FlushWindow,
        now: Instant,
    }

    impl Model {
        fn new() -> Self {
            Self { window: FlushWindow::new(Duration::from_secs(1)), now: Instant::now() }
        }

        /// Sends a backlog until a flush is due or 10,000 records are sent, and returns how many were sent.
        fn flush(&mut self, record_seconds: f64, flush_seconds: f64) -> u64 {
            let mut records = 0;
            while !self.window.is_flush_due() && records < 10_000 {
                self.window.add_record(|| self.now);
                self.window.add_write(RECORD_BYTES, Duration::ZERO);
                records += 1;
            }
            self.answer_after(records as f64 * record_seconds + flush_seconds);
            records
        }

        fn answer_after(&mut self, seconds: f64) {
            let asked = self.now;
            self.now += Duration::from_secs_f64(seconds);
            self.window.handle_answer(asked, self.now);
        }
    }

    #[test]
    fn about_a_second_of_work_lies_ahead_of_a_slow_child() {
        for record_seconds in [0.002, 0.02, 0.1, 0.5, 3.0, 9.0] {
            let mut model = Model::new();
            let sizes: Vec<u64> = (0..40).map(|_| model.flush(record_seconds, 0.001)).collect();
            let seconds = |records: u64| records as f64 * record_seconds;
            assert!(sizes.iter().all(|&size| size <= 4 || seconds(size) < 1.3), "{record_seconds}: {sizes:?}");
            assert!(sizes.iter().all(|&size| seconds(size) < 20.0), "{record_seconds}: {sizes:?}");
            assert!(seconds(sizes[39]) >= 0.5, "{record_seconds}: {sizes:?}");
        }
    }

    #[test]
    fn a_fast_child_is_not_held_back_even_if_its_flushes_are_slow_and_uneven() {
        for flush_seconds in [0.0001, 0.8, 2.0, 12.0] {
            for seed in 0..20 {
                let mut random = fastrand::Rng::with_seed(seed);
                let mut model = Model::new();
                let mut flush = || model.flush(1e-6, flush_seconds * (0.75 + random.f64() / 2.0));
                let sizes: Vec<u64> = (0..40).map(|_| flush()).collect();
                assert!(sizes[30..].iter().all(|&size| size == 10_000), "{flush_seconds}: {sizes:?}");
            }
        }
    }

    #[test]
    fn the_window_follows_a_child_that_slows_down_and_recovers() {
        let mut model = Model::new();
        let mut tenth = |record_seconds| (0..10).map(|_| model.flush(record_seconds, 0.001)).last().unwrap();
        assert_eq!(tenth(1e-6), 10_000);
        assert!((5..=12).contains(&tenth(0.1)));
        assert_eq!(tenth(1e-6), 10_000);
    }

    #[test]
    fn a_quiet_topic_does_not_make_a_slow_child_look_fast() {
        let mut model = Model::new();
        for _ in 0..50 {
            // The child handles the record while the worker waits, so it answers the flush at once.
            model.window.add_record(|| model.now);
            model.window.end_burst();
            model.now += Duration::from_millis(500);
            model.answer_after(0.0001);
        }
        assert!(model.flush(0.1, 0.0) <= 10);
    }
}
