//! One worker's buffer pool: the blocks that hold its fetched bytes, and the credit that fetchers wait for.
//!
//! Each partition's bytes get a block of their own, so a partition that stalls pins no other's memory. The lock is
//! taken once to allocate a block and once to give it back.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::task::Waker;

use super::BudgetSnapshot;
use super::storage::Storage;
use crate::limits::{CHUNK_OVERHEAD_BYTES, IDLE_BLOCK_BYTES};
use crate::metrics::WorkerGauges;
use crate::partition::Partition;
use crate::sync::lock;

pub(crate) struct BufferPool {
    budget: usize,
    gauges: Arc<WorkerGauges>,
    /// Bytes pushed to the worker and not yet handled. Every fall is followed by a change to `state`.
    queued: AtomicUsize,
    /// How many fetchers send to this worker.
    pub senders: AtomicUsize,
    state: Mutex<PoolState>,
}

#[derive(Default)]
struct PoolState {
    used: usize,
    /// The room that is held free for Fetches in flight.
    reserved: usize,
    /// The bytes of those Fetches that are expected at any moment.
    imminent: usize,
    /// One of those Fetches is for a block beyond the budget.
    awaits_oversized: bool,
    /// The size of the one block allowed beyond the budget, or zero.
    oversized: usize,
    /// The part of `queued` that belongs to partitions which are not being delivered.
    stalled: usize,
    /// Spare blocks by size. The last in is the first out, as it is the likeliest to be in cache.
    idle: BTreeMap<usize, Vec<Storage>>,
    idle_bytes: usize,
    /// This rises whenever there may be new credit.
    changes: u64,
    waiters: Vec<Waker>,
}

/// Fetched bytes of one partition. Dropping the block gives the memory and the credit back.
pub(crate) struct Block {
    bytes: Storage,
    len: usize,
    /// How many of the fetched bytes have been of no use so far. What is left at the drop counts as discarded.
    unused: usize,
    /// The leading bytes that repeat what the worker has been given before.
    overlap: usize,
    is_oversized: bool,
    pool: Arc<BufferPool>,
    queued_for: Option<Partition>,
}

/// Rounds up to one of four sizes in each doubling, so that blocks can be reused and waste stays under a quarter.
fn size_class(len: usize) -> usize {
    len.next_multiple_of((len.next_power_of_two() / 8).max(256))
}

impl BufferPool {
    pub(crate) fn new(budget: usize, gauges: Arc<WorkerGauges>) -> Arc<Self> {
        Arc::new(Self { budget, gauges, queued: 0.into(), senders: 0.into(), state: Mutex::default() })
    }

    pub(crate) fn budget(&self) -> usize {
        self.budget
    }

    /// A block of `len` bytes, if they fit. A block that is large for the budget may go beyond it, one at a time.
    pub(crate) fn allocate(self: &Arc<Self>, len: usize) -> Option<Block> {
        self.allocate_reserved(len, 0)
    }

    /// Like [`Self::allocate`], for a caller that gives up `reserved` bytes of room.
    pub(super) fn allocate_reserved(self: &Arc<Self>, len: usize, reserved: usize) -> Option<Block> {
        let size = size_class(len);
        let mut state = lock(&self.state);
        state.reserved -= reserved;
        // What was reserved is granted, even though a block's size is rounded up.
        let held_for_others = if len <= reserved { 0 } else { state.reserved };
        let is_oversized = state.used + held_for_others + size + CHUNK_OVERHEAD_BYTES > self.budget;
        let mut evicted = Vec::new();
        let mut reused = None;
        if is_oversized {
            if state.oversized > 0 || !BudgetSnapshot::is_oversized(len, self.budget) {
                return None;
            }
            state.oversized = len;
        } else {
            state.used += size + CHUNK_OVERHEAD_BYTES;
            reused = state.take_idle(size);
            let spare = self.budget - state.used;
            state.evict(spare, &mut evicted);
        }
        self.gauges.memory_used.store(state.used + state.oversized, Relaxed);
        // The allocator is called only once the lock is free.
        drop(state);
        drop(evicted);
        let bytes = reused.unwrap_or_else(|| Storage::new(if is_oversized { len } else { size }));
        Some(Block { bytes, len, unused: len, overlap: 0, is_oversized, pool: Arc::clone(self), queued_for: None })
    }

    pub(crate) fn snapshot(&self) -> BudgetSnapshot {
        self.snapshot_of(&lock(&self.state))
    }

    /// Holds free as many bytes as `grant` returns, if it returns any number. Zero claims the one block that may
    /// go beyond the budget.
    pub(super) fn reserve(
        &self,
        imminent: usize,
        grant: impl FnOnce(&BudgetSnapshot) -> Option<usize>,
    ) -> Option<usize> {
        let mut state = lock(&self.state);
        let bytes = grant(&self.snapshot_of(&state))?;
        state.reserved += bytes;
        state.imminent += imminent;
        state.awaits_oversized |= bytes == 0;
        Some(bytes)
    }

    pub(super) fn release_oversized(&self) {
        self.change(|state| state.awaits_oversized = false);
    }

    pub(super) fn release(&self, reserved: usize, imminent: usize) {
        self.change(|state| {
            state.reserved -= reserved;
            state.imminent -= imminent;
        });
    }

    fn snapshot_of(&self, state: &PoolState) -> BudgetSnapshot {
        BudgetSnapshot {
            budget: self.budget,
            used: state.used + state.reserved,
            stalled: state.stalled,
            imminent: state.imminent,
            runnable: self.queued.load(Relaxed).saturating_sub(state.stalled),
            has_oversized: state.oversized > 0 || state.awaits_oversized,
            senders: self.senders.load(Relaxed),
            ring_is_full: false,
            changes: state.changes,
        }
    }

    /// Calls `waker` at the first change after the one that a snapshot saw, which may be at once.
    pub(crate) fn watch(&self, seen: u64, waker: &Waker) {
        let mut state = lock(&self.state);
        if state.changes != seen {
            waker.wake_by_ref();
        } else if !state.waiters.iter().any(|waiter| waiter.data() == waker.data()) {
            state.waiters.push(waker.clone());
        }
    }

    /// Tells waiting fetchers to take a new snapshot.
    pub(crate) fn wake_waiters(&self) {
        self.change(|_| {});
    }

    pub(crate) fn set_stalled(&self, bytes: usize) {
        self.change(|state| state.stalled = bytes);
    }

    fn change(&self, edit: impl FnOnce(&mut PoolState)) {
        let mut state = lock(&self.state);
        edit(&mut state);
        state.changes += 1;
        let waiters = std::mem::take(&mut state.waiters);
        drop(state);
        waiters.into_iter().for_each(Waker::wake);
    }
}

impl PoolState {
    fn take_idle(&mut self, size: usize) -> Option<Storage> {
        let block = self.idle.get_mut(&size)?.pop()?;
        self.idle_bytes -= size;
        Some(block)
    }

    /// Frees spare blocks until they take no more than `limit`, starting with the size that holds the most.
    fn evict(&mut self, limit: usize, evicted: &mut Vec<Storage>) {
        while self.idle_bytes > limit {
            let fullest = self.idle.iter().max_by_key(|(size, blocks)| *size * blocks.len()).map(|(size, _)| *size);
            if let Some(size) = fullest {
                evicted.extend(self.take_idle(size));
            }
        }
    }
}

impl Block {
    /// Keeps the first `len` bytes, and counts the block against `partition`'s credit until it is dropped.
    pub(crate) fn seal(&mut self, len: usize, partition: &Partition) {
        self.len = len;
        partition.shared().queued_bytes.fetch_add(self.cost(), Relaxed);
        self.pool.queued.fetch_add(self.cost(), Relaxed);
        self.queued_for = Some(partition.clone());
    }

    /// Says that the first `len` bytes repeat what the worker has been given before.
    pub(crate) fn mark_overlap(&mut self, len: usize) {
        self.overlap = len;
    }

    /// Says that the worker has got through the first `len` bytes. It is called once, before the drop.
    pub(crate) fn mark_read(&mut self, len: usize) {
        self.unused -= len.saturating_sub(self.overlap);
    }

    /// The memory that the block really holds.
    pub(crate) fn cost(&self) -> usize {
        self.bytes.len() + CHUNK_OVERHEAD_BYTES
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        let cost = self.cost();
        if self.unused > 0 {
            self.pool.gauges.discarded_bytes.fetch_add(self.unused as u64, Relaxed);
        }
        if let Some(partition) = &self.queued_for {
            partition.shared().queued_bytes.fetch_sub(cost, Relaxed);
            self.pool.queued.fetch_sub(cost, Relaxed);
        }
        let bytes = std::mem::take(&mut self.bytes);
        // An oversized block is freed here, before another may be allocated.
        let reusable = (!self.is_oversized).then_some(bytes);
        let mut evicted = Vec::new();
        self.pool.change(|state| {
            if let Some(bytes) = reusable {
                state.used -= cost;
                state.idle_bytes += bytes.len();
                state.idle.entry(bytes.len()).or_default().push(bytes);
                state.evict(IDLE_BLOCK_BYTES, &mut evicted);
            } else {
                state.oversized = 0;
            }
            self.pool.gauges.memory_used.store(state.used + state.oversized, Relaxed);
        });
    }
}

impl Deref for Block {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}

impl DerefMut for Block {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.bytes[..self.len]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::channel::Notify;
    use crate::limits::{KIB, MIB};

    fn pool() -> Arc<BufferPool> {
        BufferPool::new(MIB, Arc::default())
    }

    #[test]
    fn blocks_stay_within_the_budget_and_return_all_of_it() {
        let pool = pool();
        let blocks: Vec<_> = std::iter::from_fn(|| pool.allocate(60 * KIB)).collect();
        assert_eq!(blocks.len(), 15);
        assert_eq!(pool.snapshot().used, blocks.iter().map(Block::cost).sum::<usize>());
        drop(blocks);
        assert_eq!(pool.snapshot().used, 0);
    }

    #[test]
    fn spare_blocks_count_against_the_budget() {
        let pool = pool();
        drop(std::iter::from_fn(|| pool.allocate(60 * KIB)).collect::<Vec<_>>());
        let _held: Vec<_> = std::iter::from_fn(|| pool.allocate(100 * KIB)).collect();
        let state = lock(&pool.state);
        assert!(state.used + state.idle_bytes <= MIB);
    }

    #[test]
    fn one_oversized_block_is_allocated_at_a_time() {
        let pool = pool();
        let first = pool.allocate(5 * MIB).unwrap();
        assert!(pool.allocate(5 * MIB).is_none());
        assert!(pool.allocate(KIB).is_some(), "it leaves the budget to the others");
        drop(first);
        assert!(pool.allocate(5 * MIB).is_some());
    }

    #[test]
    fn credit_wakes_a_watcher_whether_it_returns_before_or_after_the_watch() {
        let pool = pool();
        let notify = Arc::<Notify>::default();
        let waker = Waker::from(Arc::clone(&notify));
        let first = pool.allocate(KIB);
        let second = pool.allocate(KIB);
        let seen = pool.snapshot().changes;
        drop(first);
        pool.watch(seen, &waker);
        assert!(notify.clear());
        pool.watch(pool.snapshot().changes, &waker);
        assert!(!notify.clear());
        drop(second);
        assert!(notify.clear());
    }
}
