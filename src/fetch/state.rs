//! All that a fetcher knows of one partition, and what one reply does to it.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::batches::{Fetched, LogShape, bytes_before};
use super::limits::{CATCH_UP_WAIT, EMPTY_WAIT_FACTOR, FEW_BATCHES, MOST_WAITS_REMEMBERED, UNSERVED_PATIENCE};
use super::sizes::Sizes;
use super::stripes::Stripes;
use super::table::LaneId;
use crate::channel::{Body, Chunk, ChunkSender, Cursor};
use crate::memory::BudgetSnapshot;
use crate::partition::Waiting;

/// Which of the planner's lists has the partition. It is in one at most.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum PlanList {
    Unassigned,
    /// This lane tails or short-polls it.
    Polled(LaneId),
    Behind,
    Held,
    /// It is in no list, because it can be given no more Fetches than it has. The end of one lists it again.
    Unlisted,
}

/// How the partition's handler has been taking its records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum HandlerPace {
    Unknown,
    /// It has had to wait for Acks, a retry or a resume, and has not got far without that since.
    Halting,
    Flowing,
}

/// The catch-up Fetches in a row that have brought a partition nothing.
#[derive(Clone, Copy, Debug, Default)]
struct Misses {
    count: u32,
    /// How many of them had it in first place, and when the first of those ended.
    as_first: u32,
    since: Option<Instant>,
    /// The status says so, and the conductor lists it as a problem.
    is_reported: bool,
}

pub(super) struct FetchState {
    pub cursor: Cursor,
    pub listing: PlanList,
    pub stripes: Stripes,
    /// The end of what the broker would serve, as far as it is known.
    pub end: i64,
    /// No Fetch for the partition has ended yet, so it may have any backlog or none.
    pub is_new: bool,
    pub shape: Option<LogShape>,
    /// The size of a part that had to be discarded for want of memory.
    pub need: usize,
    misses: Misses,
    /// How long a broker may hold a catch-up Fetch for it. Some cancel a read of tiered storage when that time ends.
    pub catch_up_wait: Duration,
    /// Its next batch cannot be framed, which the worker will report.
    is_broken: bool,
    /// The worker's count of this partition's waits at the last push, and the bytes pushed since that count changed.
    waits: u64,
    pushed_since_wait: usize,
}

impl FetchState {
    pub(super) fn new(cursor: Cursor) -> Self {
        let shared = cursor.partition.shared();
        let end = shared.cursor.end.get().max(shared.conductor.stop_offset.get()).unwrap_or(-1);
        Self {
            cursor,
            listing: PlanList::Unlisted,
            stripes: Stripes::default(),
            end,
            is_new: true,
            shape: None,
            need: 0,
            misses: Misses::default(),
            catch_up_wait: CATCH_UP_WAIT,
            is_broken: false,
            waits: 0,
            pushed_since_wait: 0,
        }
    }

    pub(super) fn worker(&self) -> usize {
        self.cursor.partition.worker()
    }

    pub(super) fn position(&self) -> i64 {
        self.cursor.position.offset
    }

    pub(super) fn queued(&self) -> usize {
        self.cursor.partition.shared().queued_bytes.load(Relaxed)
    }

    fn stop_offset(&self) -> i64 {
        self.cursor.partition.shared().conductor.stop_offset.get().unwrap_or(i64::MAX)
    }

    /// How many wanted offsets lie beyond the cursor and every stripe.
    pub(super) fn unfetched(&self) -> i64 {
        self.end.min(self.stop_offset()).saturating_sub(self.stripes.frontier(self.position())).max(0)
    }

    /// Whether records wait for its handler. Those in hand count, because `end` grows stale while nothing is fetched.
    pub(super) fn has_records_left(&self) -> bool {
        self.unfetched() > 0 || self.queued() > 0
    }

    /// Whether a catch-up Fetch could be sent for it now, given a lane and credit.
    pub(super) fn wants_fetch(&self, sizes: &Sizes) -> bool {
        let may_stripe = sizes.allow_stripes
            && self.shape.is_some()
            && self.misses.count == 0
            && self.stripes.are_worthwhile(sizes.part.max(sizes.part_limit / 4));
        self.unfetched() > 0 && (self.stripes.is_empty() || may_stripe)
    }

    fn pace(&self, sizes: &Sizes) -> HandlerPace {
        let waits = self.cursor.partition.shared().worker.waits.load(Relaxed);
        // The more often it has waited, the more it must get through first. So a prefetch that it loses at its next
        // wait is small beside what it has delivered.
        let proof = waits.min(MOST_WAITS_REMEMBERED) as usize * sizes.credit;
        if waits == self.waits && self.pushed_since_wait > self.queued() + proof {
            HandlerPace::Flowing
        } else if waits > 0 {
            HandlerPace::Halting
        } else {
            HandlerPace::Unknown
        }
    }

    /// Whether it gets only a little at a time, so that it can keep all of that while it waits.
    fn is_rationed(&self, budget: &BudgetSnapshot, sizes: &Sizes) -> bool {
        match self.pace(sizes) {
            HandlerPace::Halting => true,
            HandlerPace::Unknown => budget.is_crowded(),
            HandlerPace::Flowing => false,
        }
    }

    /// Whether the partition itself may have more fetched for it.
    pub(super) fn has_credit(&self, budget: &BudgetSnapshot, sizes: &Sizes) -> bool {
        let has_space = if self.is_rationed(budget, sizes) {
            let is_full = budget.stalled > BudgetSnapshot::stall_limit(budget.budget);
            // There is always memory for a ration. A batch that is larger has to wait its turn.
            let exceeds_ration = self.shape.is_some_and(|shape| shape.batch_bytes() > sizes.ration);
            let would_overfill =
                is_full && exceeds_ration && self.pace(sizes) == HandlerPace::Halting && self.unfetched() > 0;
            self.queued() < sizes.ration && self.stripes.is_empty() && !would_overfill
        } else {
            self.queued() < sizes.credit
        };
        has_space
            && budget.admits_poll()
            && !self.is_broken
            && !self.cursor.partition.shared().worker.halted.load(Relaxed)
            && self.position() < self.stop_offset()
    }

    /// The most to ask for in one Fetch. `typical` stands in for a shape that has not been measured.
    pub(super) fn request_bytes(&self, budget: &BudgetSnapshot, sizes: &Sizes, typical: Option<LogShape>) -> usize {
        let mut bytes = if self.is_rationed(budget, sizes) {
            sizes.ration
        } else if self.stripes.are_worthwhile(sizes.part_limit / 8) {
            sizes.part
        } else {
            // Each request wastes part of a batch, so fewer and larger ones waste less.
            sizes.largest_part
        };
        if self.shape.is_none() {
            bytes = bytes.min(sizes.first_part);
        }
        self.shape.or(typical).map_or(bytes, |shape| shape.round_to_batches(bytes)).min(sizes.part_limit)
    }

    /// Whether it is to be given exactly one batch at a time. A broker cuts the last batch of any larger request, and
    /// where a ration holds only a few, too much has been fetched twice that way.
    pub(super) fn takes_single_batches(&self, sizes: &Sizes) -> bool {
        let has_few_batches = self.shape.is_some_and(|shape| sizes.ration < FEW_BATCHES * shape.batch_bytes());
        has_few_batches && self.pace(sizes) == HandlerPace::Halting && !self.stripes.are_worthwhile(sizes.ration)
    }

    /// The offset at which `lane` asked for the partition, unless that lane's reply no longer counts for it.
    pub(super) fn fetch_offset(&self, lane: LaneId) -> Option<i64> {
        if self.listing == PlanList::Polled(lane) { Some(self.position()) } else { self.stripes.fetch_offset(lane) }
    }

    pub(super) fn set_end(&mut self, end: i64) {
        // The replies of several stripes may come in any order.
        self.end = if self.stripes.len() > 1 { self.end.max(end) } else { end };
        let shown = &self.cursor.partition.shared().cursor.end;
        if shown.get() != Some(self.end) {
            shown.set(self.end);
        }
    }

    /// A part of `bytes` found no room. It is asked for again once there is.
    pub(super) fn handle_no_room(&mut self, lane: LaneId, bytes: usize) {
        if self.fetch_offset(lane) == Some(self.position()) {
            self.need = bytes;
            self.end = self.end.max(self.position() + 1);
        }
        self.stripes.abandon();
    }

    /// Takes the records that `lane` has brought, and pushes to the worker all that now follows the cursor.
    pub(super) fn handle_records(&mut self, lane: LaneId, fetched: Fetched, ring: &mut ChunkSender) {
        let Some(from) = self.fetch_offset(lane) else { return };
        if fetched.batches.is_broken && from != self.position() {
            // The cursor will come to these bytes by itself, and the error then names the right offset.
            return self.stripes.abandon();
        }
        if fetched.batches.next_after(from).is_none() && !fetched.batches.is_broken {
            return;
        }
        if let Some(latest) = fetched.batches.shape(from) {
            self.shape = Some(self.shape.map_or(latest, |earlier| earlier.followed_by(latest)));
        }
        self.need = 0;
        self.misses = Misses::default();
        if self.listing == PlanList::Polled(lane) {
            return self.push(fetched, ring);
        }
        self.stripes.arrive(lane, fetched);
        // A reservation ends only after the push, so that the worker's window never seems empty in between.
        while let Some((fetched, _reservation)) = self.stripes.take_joinable(self.position()) {
            self.push(fetched, ring);
        }
    }

    /// Moves the cursor past the batches, and hands them to the worker.
    fn push(&mut self, fetched: Fetched, ring: &mut ChunkSender) {
        let Fetched { mut block, aborted, arrived, batches } = fetched;
        let overlap = bytes_before(&block[..batches.len], self.position());
        self.stripes.count_joined(batches.len - overlap, block.len());
        match batches.next_after(self.position()) {
            Some(next) => self.cursor.position = next,
            None if batches.is_broken => {}
            None => return,
        }
        if batches.is_broken {
            self.is_broken = true;
            self.stripes.abandon();
        }
        // The overlap stays in the block: it may hold the marker that ends one of this reply's aborted transactions.
        block.mark_overlap(overlap);
        block.seal(batches.len, &self.cursor.partition);
        self.count_push(block.cost());
        let body = Body::Batches { block, aborted, arrived };
        ring.push(Chunk { ownership: self.cursor.partition.id(), stamp: self.cursor.stamp(), body });
    }

    fn count_push(&mut self, bytes: usize) {
        let waits = self.cursor.partition.shared().worker.waits.load(Relaxed);
        if waits != self.waits {
            self.waits = waits;
            self.pushed_since_wait = 0;
        }
        self.pushed_since_wait = self.pushed_since_wait.saturating_add(bytes);
    }

    /// Whether others took up its last Fetch, so that it keeps its turn.
    pub(super) fn was_crowded_out(&self) -> bool {
        self.misses.count > 0 && self.misses.as_first == 0
    }

    /// Whether it has to come first in a Fetch. Only the first partition is sure of a batch that is larger than was
    /// asked for, or that lies in tiered storage.
    pub(super) fn must_come_first(&self, sizes: &Sizes) -> bool {
        self.misses.count >= 2
            || self.takes_single_batches(sizes)
            || self.catch_up_wait > CATCH_UP_WAIT
            || self.shape.is_some_and(|shape| shape.batch_bytes() > sizes.part_limit)
    }

    pub(super) fn mark_caught_up(&mut self) {
        self.misses = Misses::default();
        self.catch_up_wait = CATCH_UP_WAIT;
    }

    /// A catch-up Fetch has ended without an error, and has brought the partition nothing.
    pub(super) fn handle_empty_reply(&mut self, was_first: bool, longest_wait: Duration, now: Instant) {
        self.misses.count = self.misses.count.saturating_add(1);
        if !was_first {
            return;
        }
        self.catch_up_wait = (self.catch_up_wait * EMPTY_WAIT_FACTOR).min(longest_wait);
        self.handle_lost_turn(now);
    }

    /// A catch-up Fetch that had the partition in first place has come back empty, or has failed.
    pub(super) fn handle_lost_turn(&mut self, now: Instant) {
        self.misses.as_first = self.misses.as_first.saturating_add(1);
        let since = *self.misses.since.get_or_insert(now);
        // Time alone proves nothing, because the partition may have waited for its worker in between.
        self.misses.is_reported = self.misses.as_first > 2 && now >= since + UNSERVED_PATIENCE;
    }

    /// Publishes why the partition is not being fetched.
    pub(super) fn show(&self, waiting: Option<Waiting>) {
        let waiting = if self.misses.is_reported { Some(Waiting::Unserved) } else { waiting };
        let shown = &self.cursor.partition.shared().cursor.waiting;
        // A store would take the cache line from the worker, for every partition of every Fetch.
        if shown.load() != waiting {
            shown.store(waiting);
        }
    }
}
