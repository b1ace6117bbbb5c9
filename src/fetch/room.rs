//! How a worker's share of `run.memory` is divided.
//!
//! Partitions that wait may keep a quarter of it. Backlogs are fetched up to five eighths, so one always fits beside
//! those. Long polls, which reserve nothing, go on up to seven eighths, and the rest takes their replies.

/// What one worker can take, as a fetcher saw it a moment ago.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Room {
    pub share: usize,
    pub used: usize,
    /// Bytes that the worker has in hand and is free to deliver.
    pub runnable: usize,
    pub has_oversized: bool,
    /// How many fetchers draw on the share.
    pub feeders: usize,
    pub ring_is_full: bool,
    /// Differs from an earlier look's if credit may have come back since.
    pub changes: u64,
}

impl Room {
    /// Whether `bytes` may go beyond the share. Anything smaller will fit within it sooner or later.
    pub(crate) fn is_oversized(bytes: usize, share: usize) -> bool {
        bytes > share / 4
    }

    pub(crate) fn stall_limit(share: usize) -> usize {
        share / 4
    }

    pub(super) fn admits_poll(&self) -> bool {
        !self.ring_is_full && self.used < self.share / 8 * 7
    }

    /// `reserved` is what this fetcher has asked for already. Each fetcher has a cap of its own, so that a dead
    /// broker's reservations cost the others nothing.
    pub(super) fn admits_backlog(&self, reserved: usize, bytes: usize) -> bool {
        let fits = self.used + reserved + bytes <= self.share / 8 * 5;
        reserved < self.share / 2 / self.feeders.max(1)
            && (fits || (Self::is_oversized(bytes, self.share) && !self.has_oversized))
    }
}
