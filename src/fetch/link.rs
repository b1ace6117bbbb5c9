//! What a fetcher measures of the way to its broker: how long it is, and whether it is very slow.

use std::time::Duration;

use super::limits::{CRAWL_BYTES, DISTANT_ROUND_TRIP, LEAST_REPLY_BYTES, REPLY_TIME, ROUND_TRIP_PER_LANE};

#[derive(Debug, Default)]
pub(super) struct LinkEstimate {
    /// The least time from a request to the first byte of its reply.
    round_trip: Option<Duration>,
    reply_limit: Option<usize>,
    /// The latest reply of any size came so slowly that more lanes are unlikely to help.
    is_crawling: bool,
}

impl LinkEstimate {
    pub(super) fn round_trip(&self) -> Option<Duration> {
        self.round_trip
    }

    pub(super) fn is_distant(&self) -> bool {
        self.round_trip.is_some_and(|time| time >= DISTANT_ROUND_TRIP)
    }

    /// The most that a lane brings in `REPLY_TIME`, if replies have been taking longer.
    pub(super) fn reply_limit(&self) -> Option<usize> {
        self.reply_limit
    }

    /// How many lanes a backlog on this link is likely to need.
    pub(super) fn likely_depth(&self) -> usize {
        let round_trip = self.round_trip.filter(|_| !self.is_crawling).unwrap_or_default();
        round_trip.div_duration_f64(ROUND_TRIP_PER_LANE) as usize
    }

    /// An exchange with the broker took `time`, so a round trip takes no longer.
    pub(super) fn handle_exchange(&mut self, time: Duration) {
        self.round_trip = Some(self.round_trip.map_or(time, |least| least.min(time)));
    }

    /// A reply of `bytes` took `time` from its first byte to its last.
    pub(super) fn handle_transfer(&mut self, bytes: usize, time: Duration) {
        if let Some(round_trip) = self.round_trip.filter(|_| bytes >= 2 * CRAWL_BYTES) {
            self.is_crawling = time > round_trip.mul_f64(bytes as f64 / CRAWL_BYTES as f64);
        }
        if time > 2 * REPLY_TIME {
            let in_good_time = bytes as f64 * REPLY_TIME.div_duration_f64(time);
            self.reply_limit = Some((in_good_time as usize).max(LEAST_REPLY_BYTES));
        } else if let Some(limit) = self.reply_limit
            && time < REPLY_TIME / 2
            && bytes >= limit / 2
        {
            self.reply_limit = Some(bytes.max(limit).saturating_mul(2));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replies_shrink_on_a_slow_link_and_grow_when_it_recovers() {
        let mut link = LinkEstimate::default();
        link.handle_transfer(1_000_000, Duration::from_millis(900));
        assert_eq!(link.reply_limit(), None);
        link.handle_transfer(1_000_000, Duration::from_secs(20));
        assert_eq!(link.reply_limit(), Some(50_000));
        link.handle_transfer(100, Duration::ZERO);
        assert_eq!(link.reply_limit(), Some(50_000), "a small reply says nothing of the rate");
        link.handle_transfer(50_000, Duration::from_millis(10));
        assert_eq!(link.reply_limit(), Some(100_000));
    }
}
