//! Memory that is set aside in a worker's pool while a Fetch is in flight.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::{Block, BudgetSnapshot, BufferPool, Purpose};

/// One fetcher's reservations in one worker's pool.
pub(crate) struct Reservations {
    pool: Arc<BufferPool>,
    /// The sum of those that have not been dropped. Only the fetcher's thread uses it.
    outstanding: Arc<AtomicUsize>,
}

/// Room for one partition's part of a reply. It counts against the broker's cap until it is dropped.
pub(crate) struct Reservation {
    pool: Arc<BufferPool>,
    outstanding: Arc<AtomicUsize>,
    bytes: usize,
    /// What the pool still holds free for it.
    unallocated: usize,
    /// What it adds to [`BudgetSnapshot::imminent`].
    imminent: usize,
    is_beyond_budget: bool,
}

/// When reserved bytes are expected.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Arrival {
    /// They are as good as queued, and count against the small window that keeps a worker's queue in cache.
    Imminent,
    /// They have a long way to come, and count only against memory.
    Distant,
}

impl Reservations {
    pub(crate) fn new(pool: Arc<BufferPool>) -> Self {
        Self { pool, outstanding: Arc::default() }
    }

    pub(crate) fn outstanding(&self) -> usize {
        self.outstanding.load(Relaxed)
    }

    pub(crate) fn budget(&self) -> BudgetSnapshot {
        self.pool.snapshot()
    }

    /// Reserves `bytes` if they fit and `is_wanted` agrees. Both are judged under the pool's lock, so that two fetchers
    /// cannot take the same room.
    pub(crate) fn reserve(
        &self,
        bytes: usize,
        purpose: Purpose,
        arrival: Arrival,
        is_wanted: impl FnOnce(&BudgetSnapshot) -> bool,
    ) -> Option<Reservation> {
        let imminent = if arrival == Arrival::Imminent { bytes } else { 0 };
        let unallocated = self.pool.reserve(imminent, |budget| {
            let is_under_cap = purpose == Purpose::Hole || self.outstanding() < budget.broker_cap();
            if !is_under_cap || !is_wanted(budget) {
                None
            } else if budget.fits(bytes, purpose) {
                Some(bytes)
            } else {
                budget.may_exceed(bytes, purpose).then_some(0)
            }
        })?;
        self.outstanding.fetch_add(bytes, Relaxed);
        let outstanding = Arc::clone(&self.outstanding);
        Some(Reservation {
            pool: Arc::clone(&self.pool),
            outstanding,
            bytes,
            unallocated,
            imminent,
            is_beyond_budget: unallocated == 0,
        })
    }
}

impl Reservation {
    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    /// Turns the reservation into a block. One that is larger than the reservation may not fit.
    pub(crate) fn allocate(&mut self, len: usize) -> Option<Block> {
        let reserved = std::mem::take(&mut self.unallocated);
        self.pool.allocate_reserved(len, reserved)
    }

    /// Stops counting the bytes as imminent, so that a slow broker does not keep the others out.
    pub(crate) fn postpone(&mut self) {
        if self.imminent > 0 {
            self.pool.release(0, self.imminent);
            self.imminent = 0;
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.outstanding.fetch_sub(self.bytes, Relaxed);
        self.pool.release(self.unallocated, self.imminent);
        if self.is_beyond_budget {
            self.pool.release_oversized();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::limits::{KIB, MIB};

    fn reserve(fetcher: &Reservations, bytes: usize) -> Option<Reservation> {
        fetcher.reserve(bytes, Purpose::Backlog, Arrival::Imminent, |_| true)
    }

    #[test]
    fn all_that_many_fetchers_reserve_can_be_allocated() {
        let pool = BufferPool::new(MIB, Arc::default());
        let fetchers: Vec<_> = (0..30).map(|_| Reservations::new(Arc::clone(&pool))).collect();
        let mut granted: Vec<_> = fetchers.iter().filter_map(|fetcher| reserve(fetcher, 128 * KIB)).collect();
        assert_eq!(granted.len(), 5);
        let _polled: Vec<_> = std::iter::from_fn(|| pool.allocate(16 * KIB)).collect();
        let blocks: Vec<_> = granted.iter_mut().filter_map(|granted| granted.allocate(100 * KIB)).collect();
        assert_eq!(blocks.len(), 5);
    }

    #[test]
    fn only_one_fetcher_at_a_time_asks_for_a_batch_beyond_the_budget() {
        let pool = BufferPool::new(MIB, Arc::default());
        let [first, second] = [(); 2].map(|()| Reservations::new(Arc::clone(&pool)));
        let granted = reserve(&first, 5 * MIB);
        assert!(granted.is_some() && reserve(&second, 5 * MIB).is_none());
        drop(granted);
        assert!(reserve(&second, 5 * MIB).is_some());
    }

    #[test]
    fn a_broker_that_never_answers_holds_only_its_cap() {
        let pool = BufferPool::new(MIB, Arc::default());
        pool.senders.store(4, Relaxed);
        let dead = Reservations::new(Arc::clone(&pool));
        let mut held: Vec<_> = std::iter::from_fn(|| reserve(&dead, 64 * KIB)).collect();
        assert_eq!(dead.outstanding(), 128 * KIB);
        held.iter_mut().for_each(Reservation::postpone);
        assert_eq!((pool.snapshot().used, pool.snapshot().imminent), (128 * KIB, 0));
        drop(held);
        assert_eq!((pool.snapshot().used, dead.outstanding()), (0, 0));
    }
}
