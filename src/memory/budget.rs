//! How a worker's budget, its part of `run.memory`, is divided.
//!
//! Partitions that wait may keep a quarter of it. Backlogs are fetched up to five eighths, so one always fits beside
//! those. Long polls reserve nothing and go on up to seven eighths. The last eighth takes their replies.

/// What one worker can take, as a fetcher saw it a moment ago.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct BudgetSnapshot {
    pub budget: usize,
    pub used: usize,
    /// Bytes that the worker has in hand and is free to deliver.
    pub runnable: usize,
    pub has_oversized: bool,
    /// How many fetchers send to this worker.
    pub senders: usize,
    pub ring_is_full: bool,
    /// This differs from an earlier snapshot's if credit may have come back since.
    pub changes: u64,
}

impl BudgetSnapshot {
    /// Whether `bytes` may go beyond the budget. Anything smaller will fit within it sooner or later.
    pub(crate) fn is_oversized(bytes: usize, budget: usize) -> bool {
        bytes > budget / 4
    }

    /// The most that a worker's waiting partitions may hold together.
    pub(crate) fn stall_limit(budget: usize) -> usize {
        budget / 4
    }

    pub(crate) fn admits_poll(&self) -> bool {
        !self.ring_is_full && self.used < self.budget / 8 * 7
    }

    /// `reserved` is what this fetcher has asked for already. Each fetcher has a cap of its own, so that a dead
    /// broker's reservations cost the others nothing.
    pub(crate) fn admits_backlog(&self, reserved: usize, bytes: usize) -> bool {
        let is_under_cap = reserved < self.budget / 2 / self.senders.max(1);
        let fits = self.used + reserved + bytes <= self.budget / 8 * 5;
        let may_exceed = Self::is_oversized(bytes, self.budget) && !self.has_oversized;
        is_under_cap && (fits || may_exceed)
    }
}
