//! Finds the size of reply that a broker's quota lets through.
//!
//! Kafka empties a reply that does not fit what is left of the quota. While one lane's small replies keep some of it in
//! use, another's large ones would be emptied for ever. So replies shrink with each throttle, and grow as they pass.

use std::time::Instant;

use super::limits::{LEAST_REPLY_BYTES, THROTTLE_SHRINK};

#[derive(Debug, Default)]
pub(super) struct QuotaFit {
    reply_limit: Option<usize>,
    /// A Fetch that was sent before this time says nothing about the present limit.
    shrunk_at: Option<Instant>,
}

impl QuotaFit {
    pub(super) fn reply_limit(&self) -> Option<usize> {
        self.reply_limit
    }

    /// The broker has throttled a Fetch that was sent at `sent_at`. Fetches now aim at `reply` bytes.
    pub(super) fn handle_throttle(&mut self, reply: usize, sent_at: Instant, now: Instant) {
        if self.shrunk_at.is_none_or(|time| sent_at >= time) {
            self.reply_limit = Some((reply / THROTTLE_SHRINK).max(LEAST_REPLY_BYTES));
            self.shrunk_at = Some(now);
        }
    }

    /// A reply has brought `bytes` of records, and was not throttled.
    pub(super) fn handle_passed(&mut self, bytes: usize) {
        if let Some(limit) = self.reply_limit.filter(|limit| bytes >= limit / 2) {
            self.reply_limit = Some(limit.saturating_mul(2));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn replies_shrink_once_for_each_round_of_throttles_and_grow_when_full_ones_pass() {
        let start = Instant::now();
        let at = |second| start + Duration::from_secs(second);
        let mut fit = QuotaFit::default();
        fit.handle_passed(1_000_000);
        assert_eq!(fit.reply_limit(), None);
        fit.handle_throttle(1_600_000, at(0), at(1));
        fit.handle_throttle(400_000, at(0), at(2));
        assert_eq!(fit.reply_limit(), Some(400_000));
        fit.handle_throttle(400_000, at(3), at(4));
        fit.handle_passed(100);
        assert_eq!(fit.reply_limit(), Some(100_000));
        fit.handle_passed(100_000);
        assert_eq!(fit.reply_limit(), Some(200_000));
        fit.handle_throttle(1, at(5), at(6));
        assert_eq!(fit.reply_limit(), Some(LEAST_REPLY_BYTES));
    }
}
