//! What partitions that wait may keep of the records fetched for them. It runs on the worker's thread.
//!
//! A partition that waits for `Ack`s, a retry or a resume holds memory that the worker's other partitions may need.
//! The fetchers therefore ration it, so that ordinarily it keeps all that it has and nothing is fetched twice. Only
//! partitions that are stuck, having delivered nothing for a while, lose their prefetch, and only for as long as they
//! hold more than the stall limit together. The largest goes first.

use std::cmp::Reverse;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::queue::Queue;
use super::queues::Queues;
use crate::limits::STUCK_TIME;
use crate::memory::{BudgetSnapshot, BufferPool};
use crate::partition::{OwnershipId, Waiting};

/// One partition's part in this.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Stall {
    /// What the partition adds to the worker's stalled bytes.
    pub bytes: usize,
    /// The prefetch was dropped for want of memory, and is not fetched again while the partition waits.
    is_evicted: bool,
    is_waiting: bool,
    /// When it first waited after its last delivery, and how many records it had delivered by then.
    since: Option<(Instant, u64)>,
    /// When it first waited after it last finished a chunk.
    holding_since: Option<Instant>,
    last_held: usize,
    evictions: u32,
}

pub(super) struct Stalls {
    pool: Arc<BufferPool>,
    /// What all waiting partitions hold.
    bytes: usize,
    /// When to look for stuck partitions. It is set while `bytes` is over the limit.
    next_search: Option<Instant>,
}

impl Stall {
    pub(super) fn mark_evicted(&mut self) {
        self.is_evicted = true;
        self.evictions = self.evictions.saturating_add(1);
    }

    /// A partition that went on after an eviction was merely slow, so it is given longer the next time.
    fn patience(&self) -> Duration {
        (STUCK_TIME.start * 4_u32.saturating_pow(self.evictions)).min(STUCK_TIME.end)
    }
}

impl Stalls {
    pub(super) fn new(pool: Arc<BufferPool>) -> Self {
        Self { pool, bytes: 0, next_search: None }
    }

    fn limit(&self) -> usize {
        BudgetSnapshot::stall_limit(self.pool.budget())
    }

    /// Counts what the queue holds if it waits, and tells the fetchers how to treat it.
    pub(super) fn update(&mut self, queue: &mut Queue, waiting: Option<Waiting>, now: Instant) {
        let shared = &queue.partition.shared().worker;
        let stall = &mut queue.stall;
        let is_usually_short = matches!(
            waiting,
            Some(Waiting::Retry | Waiting::Acks | Waiting::Memory | Waiting::Metadata | Waiting::Calls)
        );
        let is_held_by_handler = is_usually_short || waiting == Some(Waiting::Paused);
        if is_held_by_handler && !stall.is_waiting {
            shared.waits.fetch_add(1, Relaxed);
        }
        stall.is_waiting = is_held_by_handler;
        if waiting.is_none() {
            stall.is_evicted = false;
        } else if is_held_by_handler && stall.since.is_none_or(|(_, count)| count != queue.attempts.delivered) {
            stall.since = Some((now, queue.attempts.delivered));
        }

        // During a short wait the partition is fetched up to its ration.
        let may_fetch = !stall.is_evicted && (waiting.is_none() || is_usually_short);
        if queue.prefetch.bytes() < stall.last_held {
            stall.holding_since = None;
        }
        stall.last_held = queue.prefetch.bytes();
        if is_held_by_handler && stall.last_held > 0 {
            stall.holding_since.get_or_insert(now);
        }
        let held = if waiting.is_some() { queue.prefetch.bytes() } else { 0 };
        if shared.halted.load(Relaxed) == may_fetch || held != stall.bytes {
            shared.halted.store(!may_fetch, Relaxed);
            self.bytes = self.bytes - stall.bytes + held;
            stall.bytes = held;
            self.pool.set_stalled(self.bytes);
        }
        if self.bytes > self.limit() {
            self.next_search.get_or_insert(now + STUCK_TIME.start);
        }
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.next_search
    }

    /// The partitions that must give up their prefetch now.
    pub(super) fn choose_evictions(&mut self, queues: &Queues, now: Instant) -> Vec<OwnershipId> {
        if self.next_search.is_none_or(|time| time > now) {
            return Vec::new();
        }
        self.next_search = (self.bytes > self.limit()).then(|| now + STUCK_TIME.start / 2);
        let is_stuck = |queue: &&Queue| {
            let has_waited = queue.stall.since.is_some_and(|(since, _)| now >= since + queue.stall.patience());
            // One that creeps through a chunk fetched before it was known to be slow gives that up, but only once.
            let has_crept = queue.stall.holding_since.is_some_and(|since| now >= since + STUCK_TIME.end);
            let has_waited = has_waited || (has_crept && queue.stall.evictions == 0);
            has_waited && queue.stall.bytes > 0 && !queue.is_seeking()
        };
        let mut stuck: Vec<_> = queues.iter().filter(is_stuck).map(|it| (it.stall.bytes, it.partition.id())).collect();
        stuck.sort_unstable_by_key(|(bytes, ownership)| (Reverse(*bytes), *ownership));
        let mut held: usize = stuck.iter().map(|(bytes, _)| bytes).sum();
        let mut chosen = Vec::new();
        for (bytes, ownership) in stuck {
            if held <= self.limit() {
                break;
            }
            held -= bytes;
            chosen.push(ownership);
        }
        chosen
    }
}
