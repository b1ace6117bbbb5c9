//! How a worker's budget, its part of `run.memory`, is divided. Bytes count from the moment they are reserved.
//!
//! | Up to | Is open to |
//! | --- | --- |
//! | 2/8 | Partitions that are stuck, before they must give up what was fetched for them |
//! | 4/8 | Stripes ahead of a partition's position |
//! | 5/8 | A backlog at a partition's position, so that one always fits beside stuck partitions |
//! | 7/8 | Holes between stripes, large batches that have waited, and long polls, which reserve nothing |
//! | 8/8 | The replies to those long polls |

/// What one worker can take, as a fetcher saw it a moment ago.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct BudgetSnapshot {
    pub budget: usize,
    /// The bytes in blocks, and those that fetchers have reserved.
    pub used: usize,
    /// The bytes that the worker has in hand and is free to deliver.
    pub runnable: usize,
    /// The bytes that it has in hand for partitions that wait.
    pub stalled: usize,
    /// The reserved bytes, of all fetchers, that are expected at any moment.
    pub imminent: usize,
    /// A block beyond the budget is held, or a Fetch for one is in flight.
    pub has_oversized: bool,
    /// How many fetchers send to this worker.
    pub senders: usize,
    pub ring_is_full: bool,
    /// This differs from an earlier snapshot's if credit may have come back since.
    pub changes: u64,
}

/// What a Fetch reserves memory for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    Stripe,
    Backlog,
    Hole,
    /// A batch that is larger than a request, and has waited because smaller ones keep taking the room.
    LargeBatch,
}

impl BudgetSnapshot {
    /// Whether `bytes` may go beyond the budget. Anything smaller will fit within it sooner or later.
    pub(crate) fn is_oversized(bytes: usize, budget: usize) -> bool {
        bytes > budget / 4
    }

    /// The most that a worker's stuck partitions may hold together.
    pub(crate) fn stall_limit(budget: usize) -> usize {
        budget / 4
    }

    /// Whether waiting partitions hold so much that any others which may wait should be fetched in small amounts.
    pub(crate) fn is_crowded(&self) -> bool {
        self.stalled > Self::stall_limit(self.budget) / 2
    }

    /// Whether a reply may safely be larger than what was reserved for it.
    pub(crate) fn is_roomy(&self) -> bool {
        self.used < self.budget / 4
    }

    /// The most that one fetcher may reserve, so that a dead broker holds little.
    pub(crate) fn broker_cap(&self) -> usize {
        self.budget / 2 / self.senders.max(1)
    }

    pub(crate) fn admits_poll(&self) -> bool {
        !self.ring_is_full && self.used < self.budget / 8 * 7
    }

    pub(crate) fn fits(&self, bytes: usize, purpose: Purpose) -> bool {
        let eighths = match purpose {
            Purpose::Stripe => 4,
            Purpose::Backlog => 5,
            Purpose::Hole | Purpose::LargeBatch => 7,
        };
        self.used + bytes <= self.budget / 8 * eighths
    }

    /// Whether a batch that is too large to wait for room may be fetched beyond the budget now.
    pub(crate) fn may_exceed(&self, bytes: usize, purpose: Purpose) -> bool {
        matches!(purpose, Purpose::Backlog | Purpose::LargeBatch)
            && Self::is_oversized(bytes, self.budget)
            && !self.has_oversized
    }
}
