//! One worker's share of `run.memory`: the blocks that hold its fetched bytes, and the credit that fetchers wait for.
//!
//! Each partition's bytes get a block of their own, so one that stalls pins nothing of another's. The lock is taken
//! once to lend a block and once to take it back.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use super::Bell;
use crate::fetch::Room;
use crate::limits::{CHUNK_OVERHEAD_BYTES, IDLE_BLOCK_BYTES};
use crate::partition::Partition;
use crate::stats::{WorkerGauges, lock};

pub(crate) struct Account {
    share: usize,
    gauges: Arc<WorkerGauges>,
    /// Bytes pushed to the worker and not yet handled. A fall is followed by a change to the books.
    queued: AtomicUsize,
    /// How many fetchers draw on this account.
    pub(super) feeders: AtomicUsize,
    books: Mutex<Books>,
}

#[derive(Default)]
struct Books {
    used: usize,
    /// The size of the one block allowed beyond the share, or zero.
    oversized: usize,
    /// The part of `queued` that belongs to partitions which are not being delivered.
    stalled: usize,
    /// Spare blocks by size. The last in is the first out, as it is the likeliest to be in cache.
    idle: BTreeMap<usize, Vec<Box<[u8]>>>,
    idle_bytes: usize,
    /// Rises whenever there may be new credit.
    changes: u64,
    waiters: Vec<Arc<Bell>>,
}

/// Fetched bytes of one partition. Dropping it gives the memory and the credit back.
pub(crate) struct Block {
    bytes: Box<[u8]>,
    len: usize,
    oversized: bool,
    account: Arc<Account>,
    queued_for: Option<Partition>,
}

/// Rounds up to one of four sizes in each doubling, so that blocks can be reused and waste stays under a quarter.
fn size_class(len: usize) -> usize {
    len.next_multiple_of((len.next_power_of_two() / 8).max(256))
}

impl Account {
    pub(crate) fn new(share: usize, gauges: Arc<WorkerGauges>) -> Arc<Self> {
        Arc::new(Self { share, gauges, queued: 0.into(), feeders: 0.into(), books: Mutex::default() })
    }

    pub(crate) fn share(&self) -> usize {
        self.share
    }

    /// A block of `len` bytes, if they fit. One that is large for the share may go beyond it, one at a time.
    pub(crate) fn lend(self: &Arc<Self>, len: usize) -> Option<Block> {
        let size = size_class(len);
        let mut books = lock(&self.books);
        let oversized = books.used + size + CHUNK_OVERHEAD_BYTES > self.share;
        let mut evicted = Vec::new();
        let reused = if oversized {
            if books.oversized > 0 || !Room::is_oversized(len, self.share) {
                return None;
            }
            books.oversized = len;
            None
        } else {
            books.used += size + CHUNK_OVERHEAD_BYTES;
            let reused = books.take_idle(size);
            let spare = self.share - books.used;
            books.evict(spare, &mut evicted);
            reused
        };
        self.gauges.memory_used.store(books.used + books.oversized, Relaxed);
        drop((books, evicted));
        let bytes = reused.unwrap_or_else(|| vec![0; if oversized { len } else { size }].into());
        Some(Block { bytes, len, oversized, account: Arc::clone(self), queued_for: None })
    }

    pub(crate) fn room(&self) -> Room {
        let books = lock(&self.books);
        Room {
            share: self.share,
            used: books.used,
            runnable: self.queued.load(Relaxed).saturating_sub(books.stalled),
            has_oversized: books.oversized > 0,
            feeders: self.feeders.load(Relaxed),
            ring_is_full: false,
            changes: books.changes,
        }
    }

    /// Rings `bell` at the first change after the one that a [`Room`] saw, which may be at once.
    pub(crate) fn watch(&self, seen: u64, bell: &Arc<Bell>) {
        let mut books = lock(&self.books);
        if books.changes != seen {
            bell.ring();
        } else if !books.waiters.iter().any(|waiter| Arc::ptr_eq(waiter, bell)) {
            books.waiters.push(Arc::clone(bell));
        }
    }

    /// Tells waiting fetchers to look again.
    pub(crate) fn nudge(&self) {
        self.change(|_| {});
    }

    pub(crate) fn set_stalled(&self, bytes: usize) {
        self.change(|books| books.stalled = bytes);
    }

    fn change(&self, edit: impl FnOnce(&mut Books)) {
        let mut books = lock(&self.books);
        edit(&mut books);
        books.changes += 1;
        let waiters = std::mem::take(&mut books.waiters);
        drop(books);
        waiters.iter().for_each(|waiter| waiter.ring());
    }
}

impl Books {
    fn take_idle(&mut self, size: usize) -> Option<Box<[u8]>> {
        let block = self.idle.get_mut(&size)?.pop()?;
        self.idle_bytes -= size;
        Some(block)
    }

    /// Frees spare blocks, from the size that hoards the most, until they take no more than `limit`.
    fn evict(&mut self, limit: usize, evicted: &mut Vec<Box<[u8]>>) {
        while self.idle_bytes > limit {
            let hoard = self.idle.iter().max_by_key(|(size, blocks)| *size * blocks.len()).map(|(size, _)| *size);
            evicted.extend(hoard.and_then(|size| self.take_idle(size)));
        }
    }
}

impl Block {
    /// Keeps the first `len` bytes, and counts the block against `partition`'s credit until it is dropped.
    pub(crate) fn seal(&mut self, len: usize, partition: &Partition) {
        self.len = len;
        partition.gauges().queued.fetch_add(self.cost(), Relaxed);
        self.account.queued.fetch_add(self.cost(), Relaxed);
        self.queued_for = Some(partition.clone());
    }

    /// The memory that it really holds.
    pub(crate) fn cost(&self) -> usize {
        self.bytes.len() + CHUNK_OVERHEAD_BYTES
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        let (cost, account) = (self.cost(), &self.account);
        if let Some(partition) = &self.queued_for {
            partition.gauges().queued.fetch_sub(cost, Relaxed);
            account.queued.fetch_sub(cost, Relaxed);
        }
        let kept = Some(std::mem::take(&mut self.bytes)).filter(|_| !self.oversized);
        let mut evicted = Vec::new();
        account.change(|books| {
            if let Some(bytes) = kept {
                books.used -= cost;
                books.idle_bytes += bytes.len();
                books.idle.entry(bytes.len()).or_default().push(bytes);
                books.evict(IDLE_BLOCK_BYTES, &mut evicted);
            } else {
                books.oversized = 0;
            }
            account.gauges.memory_used.store(books.used + books.oversized, Relaxed);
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
    use crate::limits::{KIB, MIB};

    fn account() -> Arc<Account> {
        Account::new(MIB, Arc::default())
    }

    #[test]
    fn blocks_stay_within_the_share_and_return_all_of_it() {
        let account = account();
        let blocks: Vec<_> = std::iter::from_fn(|| account.lend(60 * KIB)).collect();
        assert_eq!(blocks.len(), 15);
        assert_eq!(account.room().used, blocks.iter().map(Block::cost).sum::<usize>());
        drop(blocks);
        assert_eq!(account.room().used, 0);
    }

    #[test]
    fn spare_blocks_count_against_the_share() {
        let account = account();
        drop(std::iter::from_fn(|| account.lend(60 * KIB)).collect::<Vec<_>>());
        let _held: Vec<_> = std::iter::from_fn(|| account.lend(100 * KIB)).collect();
        let books = lock(&account.books);
        assert!(books.used + books.idle_bytes <= MIB);
    }

    #[test]
    fn one_oversized_block_is_lent_at_a_time() {
        let account = account();
        let first = account.lend(5 * MIB).unwrap();
        assert!(account.lend(5 * MIB).is_none());
        assert!(account.lend(KIB).is_some(), "it leaves the share to the others");
        drop(first);
        assert!(account.lend(5 * MIB).is_some());
    }

    #[test]
    fn credit_rings_a_watcher_whether_it_returns_before_or_after_the_watch() {
        let (account, bell) = (account(), Arc::<Bell>::default());
        let (first, second) = (account.lend(KIB), account.lend(KIB));
        let seen = account.room().changes;
        drop(first);
        account.watch(seen, &bell);
        assert!(bell.answer());
        account.watch(account.room().changes, &bell);
        assert!(!bell.answer());
        drop(second);
        assert!(bell.answer());
    }
}
