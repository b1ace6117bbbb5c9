//! Finds the size of reply that a broker's quota lets through.
//!
//! Kafka empties a reply that does not fit what is left of the quota. While one lane's small replies keep some of it in
//! use, another's large ones would be emptied for ever. So replies shrink with each throttle, and grow as they pass.

use std::time::Instant;

use super::limits::{LEAST_QUOTA_REPLY_BYTES, THROTTLE_SHRINK};

#[derive(Debug)]
pub(super) struct QuotaFit {
    reply_limit: Option<usize>,
    least_limit: usize,
    /// A Fetch that was sent before this time says nothing about the present limit.
    changed_at: Instant,
}

impl QuotaFit {
    /// The limit never falls below `min_bytes`, which a long poll waits for.
    pub(super) fn new(min_bytes: usize, now: Instant) -> Self {
        Self { reply_limit: None, least_limit: min_bytes.max(LEAST_QUOTA_REPLY_BYTES), changed_at: now }
    }

    pub(super) fn reply_limit(&self) -> Option<usize> {
        self.reply_limit
    }

    /// The broker has throttled a Fetch that was sent at `sent_at`. Fetches now aim at `reply` bytes.
    pub(super) fn handle_throttle(&mut self, reply: usize, sent_at: Instant, now: Instant) {
        self.change(reply / THROTTLE_SHRINK, sent_at, now);
    }

    /// A reply has brought `bytes` of records, and was not throttled. One for many partitions can be far from full,
    /// because each of them reserves more than it gets.
    pub(super) fn handle_passed(&mut self, bytes: usize, sent_at: Instant, now: Instant) {
        if let Some(limit) = self.reply_limit.filter(|limit| bytes >= limit / 4) {
            self.change(limit.saturating_mul(2), sent_at, now);
        }
    }

    fn change(&mut self, limit: usize, sent_at: Instant, now: Instant) {
        if sent_at >= self.changed_at {
            self.reply_limit = Some(limit.max(self.least_limit));
            self.changed_at = now;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn the_limit_changes_once_for_each_round_of_fetches() {
        let start = Instant::now();
        let at = |second| start + Duration::from_secs(second);
        let mut fit = QuotaFit::new(1, start);
        fit.handle_passed(1_000_000, at(0), at(0));
        assert_eq!(fit.reply_limit(), None);
        fit.handle_throttle(1_600_000, at(0), at(1));
        fit.handle_throttle(400_000, at(0), at(2));
        fit.handle_passed(1_600_000, at(0), at(2));
        assert_eq!(fit.reply_limit(), Some(400_000));
        fit.handle_throttle(400_000, at(3), at(4));
        fit.handle_passed(100, at(5), at(6));
        assert_eq!(fit.reply_limit(), Some(100_000));
        fit.handle_passed(30_000, at(6), at(7));
        fit.handle_passed(100_000, at(6), at(7));
        assert_eq!(fit.reply_limit(), Some(200_000));
    }

    #[test]
    fn the_limit_has_a_floor_that_honours_fetch_min_bytes() {
        let now = Instant::now();
        for (min_bytes, floor) in [(1, LEAST_QUOTA_REPLY_BYTES), (500_000, 500_000)] {
            let mut fit = QuotaFit::new(min_bytes, now);
            fit.handle_throttle(1, now, now);
            assert_eq!(fit.reply_limit(), Some(floor));
        }
    }
}
