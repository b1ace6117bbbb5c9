//! Decides what each of one broker's lanes fetches next.
//!
//! A Fetch cannot be cancelled, and the broker pays for every partition in it. So partitions are kept apart by what
//! they need, and each is in one of these states:
//!
//! | State | Meaning |
//! | --- | --- |
//! | Unassigned | It has caught up, or is not known to be behind, and no lane has it |
//! | Tailing | It has caught up, and waits in a long poll with about 32 others |
//! | Short-polling | It is unassigned while every tailing lane is parked, so a spare lane polls it briefly |
//! | Behind | The broker has more for it, and it waits for its turn in its worker's [`Backlog`] |
//! | Catching up | It is in a Fetch with at most a few others, on a lane that tails nothing |
//! | Held | It has no credit, and is given no Fetch |
//!
//! These invariants hold between steps:
//!
//! - A partition is in one list at most, which its [`PlanList`] names. One that is in none has a stripe in flight or a
//!   hole to fill, and the end of that Fetch lists it again.
//! - A polled partition has no stripes. One that is behind or held may have some, on a long link.
//! - Every catch-up Fetch has reserved memory in the worker's pool. Long polls reserve nothing.
//! - A reply counts for a partition only if the lane still polls it or has a stripe of it. Whatever else it brings is
//!   dropped, and a cursor that leaves takes no stripe with it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::backlog::{Backlog, Pick, Picking};
use super::batches::LogShape;
use super::limits::{BACKLOG_COUNT_INTERVAL, CATCH_UP_WAIT, LONGEST_CATCH_UP_WAIT, SMALL_RECORD_BYTES};
use super::polls::{Filling, PollRole, PollSet, Polls};
use super::request::{self, LanePlan};
use super::sizes::{LinkTraits, Sizes};
use super::state::{FetchState, PlanList};
use super::table::{FetchKey, FetchTable, LaneId};
use crate::channel::Cursor;
use crate::config::FetchSettings;
use crate::limits::{LANE_PARTITIONS, SHORT_WAIT, SPARE_LANES};
use crate::memory::{BudgetSnapshot, BufferPool};
use crate::partition::OwnershipId;
use crate::wire::{FetchRequest, FetchedPartition};

/// How a lane's Fetch has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum FetchOutcome {
    Answered { session_id: i32, partitions: usize, was_throttled: bool },
    Failed,
}

pub(super) struct Planner {
    settings: FetchSettings,
    link: LinkTraits,
    sizes: Sizes,
    table: FetchTable,
    polls: Polls,
    /// There is one for each worker, and they take turns.
    backlogs: Vec<Backlog>,
    next_backlog: usize,
    /// How many catch-up Fetches are in flight, and how many of those the broker may hold for long.
    catch_up_fetches: usize,
    slow_fetches: usize,
    /// The latest shape of any partition, for those that have none of their own.
    typical: Option<LogShape>,
    /// The backlog that no Fetch has asked for, and when it is next counted. This is kept only on a long link.
    unfetched_bytes: usize,
    next_count: Instant,
    /// When a partition was last let back in, or picked to catch up.
    last_change: Instant,
    /// Partitions that are about to be listed. It is empty between calls, and kept for its allocation.
    unlisted: Vec<FetchKey>,
}

impl Planner {
    pub(super) fn new(settings: FetchSettings, pools: impl Iterator<Item = Arc<BufferPool>>, now: Instant) -> Self {
        Self {
            settings,
            link: LinkTraits::default(),
            sizes: Sizes::default(),
            table: FetchTable::default(),
            polls: Polls::default(),
            backlogs: pools.map(|pool| Backlog::new(pool, now)).collect(),
            next_backlog: 0,
            catch_up_fetches: 0,
            slow_fetches: 0,
            typical: None,
            unfetched_bytes: 0,
            next_count: now,
            last_change: now,
            unlisted: Vec::new(),
        }
    }

    pub(super) fn adopt(&mut self, cursor: Cursor) {
        let key = self.table.insert(FetchState::new(cursor));
        self.list(key);
    }

    /// Gives a cursor up at once. Whatever a Fetch in flight brings for it is dropped.
    pub(super) fn surrender(&mut self, ownership: OwnershipId) -> Option<Cursor> {
        self.table.remove(self.table.of_ownership(ownership)?)
    }

    pub(super) fn evict_all(&mut self) -> Vec<Cursor> {
        self.table.keys().into_iter().filter_map(|key| self.table.remove(key)).collect()
    }

    /// The broker has refused the partition on `lane`. It returns the cursor, if the refusal is about its position.
    pub(super) fn handle_refusal(&mut self, key: FetchKey, lane: LaneId) -> Option<Cursor> {
        let state = self.table.get_mut(key)?;
        if state.fetch_offset(lane)? == state.position() {
            return self.table.remove(key);
        }
        // An offset ahead may be out of range while the cursor's is not. A Fetch at the cursor will tell.
        state.stripes.abandon();
        None
    }

    /// Puts the partition into the list where it belongs, if it is in none.
    fn list(&mut self, key: FetchKey) {
        let Some(state) = self.table.get_mut(key).filter(|state| state.listing == PlanList::Unlisted) else { return };
        let is_behind = self.backlogs[state.worker()].list(key, state, &self.sizes);
        if !is_behind {
            state.mark_caught_up();
            self.polls.list(key, state);
        }
    }

    fn list_unlisted(&mut self) {
        let mut unlisted = std::mem::take(&mut self.unlisted);
        unlisted.drain(..).for_each(|key| self.list(key));
        self.unlisted = unlisted;
    }

    /// Starts a round of [`Self::plan`], with what each worker can take and what is known of the link.
    pub(super) fn prepare(&mut self, budgets: &[BudgetSnapshot], link: LinkTraits, now: Instant) {
        let Some(budget) = budgets.first() else { return };
        if link.depth.is_some() && now >= self.next_count {
            self.unfetched_bytes = self.count_unfetched_bytes();
            self.next_count = now + BACKLOG_COUNT_INTERVAL;
        }
        self.sizes = Sizes::new(&self.settings, budget, self.table.len(), budgets.len(), self.unfetched_bytes, link);
        for (backlog, budget) in self.backlogs.iter_mut().zip(budgets) {
            backlog.handle_budget(*budget, &mut self.table, &self.sizes, &mut self.unlisted);
        }
        if !self.unlisted.is_empty() {
            self.last_change = now;
        }
        if link.depth.is_some() && self.link.depth.is_none() {
            // Partitions that were content with one Fetch may now have stripes.
            self.unlisted.extend(self.table.keys());
        }
        self.link = link;
        self.list_unlisted();
    }

    /// Ends a round.
    pub(super) fn show_reasons(&mut self, now: Instant) {
        for backlog in &mut self.backlogs {
            backlog.show_reason(&self.table, &self.sizes, now);
        }
    }

    pub(super) fn lanes_wanted(&self) -> usize {
        if self.table.len() == 0 {
            // A new fetcher connects while its first cursors are still being looked up.
            return if self.table.is_unused() { (1 + SPARE_LANES).min(self.settings.lanes) } else { 0 };
        }
        let usual = self.table.len().div_ceil(LANE_PARTITIONS) + SPARE_LANES;
        let deep = self.polls.tailing_lanes() + self.link.depth.unwrap_or(0);
        (usual.max(deep) + self.slow_fetches).min(self.settings.lanes)
    }

    /// The most catch-up Fetches that the known backlog could keep busy, and that there is memory for.
    pub(super) fn useful_depth(&self) -> usize {
        let backlog = self.count_unfetched_bytes();
        let least_reply = self.sizes.reply.div_ceil(4).max(1);
        let reservable: usize = self.backlogs.iter().map(|backlog| backlog.budget.broker_cap()).sum();
        let affordable = reservable.div_ceil(self.sizes.part_limit.div_ceil(4).max(1));
        (self.catch_up_fetches + backlog.div_ceil(least_reply)).min(affordable).min(self.settings.lanes)
    }

    fn count_unfetched_bytes(&self) -> usize {
        let bytes = |state: &FetchState| {
            let shape = state.shape.or(self.typical);
            let offsets = state.unfetched();
            shape.map_or((offsets as usize).saturating_mul(SMALL_RECORD_BYTES), |shape| shape.bytes_in(offsets))
        };
        self.table.states().map(bytes).fold(0, usize::saturating_add)
    }

    /// What one Fetch aims at.
    pub(super) fn reply_bytes(&self) -> usize {
        self.sizes.reply
    }

    pub(super) fn catch_up_fetches(&self) -> usize {
        self.catch_up_fetches
    }

    pub(super) fn wants_more_lanes(&self) -> bool {
        self.backlogs.iter().any(|backlog| backlog.wants_more_lanes(&self.sizes))
    }

    pub(super) fn is_limited_by_workers(&self) -> bool {
        !self.wants_more_lanes() && self.backlogs.iter().any(|backlog| backlog.is_limited_by_worker(&self.sizes))
    }

    pub(super) fn bytes_in_flight(&self) -> usize {
        self.backlogs.iter().map(Backlog::bytes_in_flight).sum()
    }

    /// Whether credit that comes back from this worker should wake the fetcher.
    pub(super) fn awaits_credit(&self, worker: usize) -> bool {
        self.backlogs[worker].awaits_credit()
    }

    pub(super) fn deadline(&self, now: Instant) -> Option<Instant> {
        self.backlogs.iter().filter_map(|backlog| backlog.deadline(now)).min()
    }

    /// The next Fetch for an idle lane, if it has anything to ask. `open` counts the broker's usable lanes.
    pub(super) fn plan(&mut self, lane: &mut LanePlan, open: usize, now: Instant) -> Option<FetchRequest> {
        let needed = self.table.len().div_ceil(LANE_PARTITIONS);
        let spares = self.spare_lanes(needed, open);
        let most_tailing = needed.min(open.saturating_sub(spares)).max(1);
        loop {
            let filling =
                Filling { lane: lane.id, table: &mut self.table, backlogs: &mut self.backlogs, sizes: &self.sizes };
            self.polls.assign(&mut lane.polled, most_tailing, filling);
            // A lane that polls also catches up only if no other can.
            let has_other_spare = spares > usize::from(lane.polled.role == PollRole::ShortPolling);
            if lane.polled.role == PollRole::None || !has_other_spare {
                self.pick(lane, now);
            }
            // Picking may have moved partitions to another list, where this lane can still find them.
            let is_worth_another_look = !self.unlisted.is_empty();
            self.list_unlisted();
            if lane.is_catching_up() || !lane.polled.keys.is_empty() {
                break;
            }
            if !is_worth_another_look {
                return None;
            }
        }
        lane.wait = self.wait(lane, spares, now);
        self.catch_up_fetches += usize::from(lane.is_catching_up());
        self.slow_fetches += usize::from(lane.is_slow());
        let context = request::RequestInputs {
            settings: &self.settings,
            sizes: &self.sizes,
            table: &self.table,
            backlogs: &self.backlogs,
            typical: self.typical,
            most_tailing,
        };
        Some(lane.request(&context))
    }

    /// How many of the open lanes are kept out of long polls.
    fn spare_lanes(&self, needed_for_tailing: usize, open: usize) -> usize {
        let usual = match open {
            ..2 => 0,
            _ if open >= needed_for_tailing + SPARE_LANES || open >= 4 * SPARE_LANES => SPARE_LANES,
            _ => 1,
        };
        usual.max(self.link.depth.unwrap_or(0).min(open / 2))
    }

    /// Gives the lane one hole, or else partitions that are behind, from each worker in turn until they fill a reply.
    fn pick(&mut self, lane: &mut LanePlan, now: Instant) {
        let mut picking = Picking { lane: lane.id, sizes: &self.sizes, typical: self.typical, is_empty: true, now };
        let mut backlogs = self.backlogs.iter_mut();
        lane.picks.extend(backlogs.find_map(|backlog| backlog.pick_hole(&mut self.table, picking, &mut self.unlisted)));

        let is_deep_enough = self.link.depth.is_some_and(|depth| self.catch_up_fetches - self.slow_fetches >= depth);
        if lane.picks.is_empty() && !is_deep_enough {
            let mut total = 0;
            let mut misses = 0;
            let mut turn = self.next_backlog;
            while misses < self.backlogs.len() && (total == 0 || total + self.sizes.part / 2 < self.sizes.reply) {
                let worker = turn;
                turn = (turn + 1) % self.backlogs.len();
                let Some(pick) = self.backlogs[worker].pick(&mut self.table, picking, &mut self.unlisted) else {
                    misses += 1;
                    continue;
                };
                if picking.is_empty {
                    // The next Fetch starts with the next worker, so that each has the first place in turn.
                    self.next_backlog = turn;
                }
                lane.picks.push(pick);
                picking.is_empty = false;
                total += pick.reserved;
                misses = 0;
                self.last_change = now;
            }
        }
        if self.sizes.allow_stripes {
            // A partition rejoins the end of its queue, so it gets a second stripe only when no other wants a first.
            self.unlisted.extend(lane.picks.iter().map(|pick| pick.key));
        }
    }

    /// How long the broker may hold the lane's Fetch.
    fn wait(&self, lane: &LanePlan, spares: usize, now: Instant) -> Duration {
        if let Some(first) = lane.picks.first().and_then(|pick| self.table.get(pick.key)) {
            // The broker answers as soon as it has the records, so this matters only if it has to look for them.
            return first.catch_up_wait;
        }
        let wait = if lane.polled.role == PollRole::ShortPolling {
            (Duration::from_micros(250) * lane.polled.keys.len() as u32).clamp(SHORT_WAIT.start, SHORT_WAIT.end)
        } else if spares == 0 && self.backlogs.iter().any(Backlog::has_waiting) {
            // Credit that has been out for long will probably stay out, so a blocked worker causes little polling.
            (now.saturating_duration_since(self.last_change) / 2).max(Duration::from_millis(1))
        } else if lane.has_new_partition(&self.table) {
            // The reply will be the first news of where the partition ends.
            CATCH_UP_WAIT
        } else {
            self.settings.max_wait
        };
        wait.min(self.settings.max_wait)
    }

    /// The partition that a part of `lane`'s reply is for, unless that reply no longer counts for it.
    pub(super) fn handle_part(&mut self, lane: LaneId, part: &FetchedPartition) -> Option<FetchKey> {
        let key = self.table.named_by(part)?;
        let is_committed_only = self.settings.read_committed && part.last_stable_offset >= 0;
        let state = self.addressee(key, lane)?;
        if !part.code.is_error() && part.preferred_replica.is_none() {
            state.set_end(if is_committed_only { part.last_stable_offset } else { part.high_watermark });
            state.cursor.partition.shared().cursor.high_watermark.set(part.high_watermark);
        }
        Some(key)
    }

    pub(super) fn addressee(&mut self, key: FetchKey, lane: LaneId) -> Option<&mut FetchState> {
        self.table.get_mut(key).filter(|state| state.fetch_offset(lane).is_some())
    }

    /// The lane's Fetch is taking long, so its bytes no longer count as about to arrive.
    pub(super) fn postpone(&mut self, lane: &LanePlan) {
        for pick in &lane.picks {
            if let Some(reservation) = self.table.get_mut(pick.key).and_then(|s| s.stripes.reservation(lane.id)) {
                reservation.postpone();
            }
        }
    }

    /// The lane's Fetch has ended, and its partitions go where they now belong.
    pub(super) fn handle_end(&mut self, lane: &mut LanePlan, outcome: FetchOutcome, now: Instant) {
        self.catch_up_fetches -= usize::from(lane.is_catching_up());
        self.slow_fetches -= usize::from(lane.is_slow());
        lane.handle_outcome(outcome);
        // This runs backwards, so that those who got nothing keep their order at the front of the queue.
        for (place, pick) in lane.picks.drain(..).enumerate().rev() {
            self.end_stripe(pick, lane.id, place == 0, outcome, now);
        }
        self.end_poll(&mut lane.polled, lane.id);
    }

    fn end_stripe(&mut self, pick: Pick, lane: LaneId, was_first: bool, outcome: FetchOutcome, now: Instant) {
        let Some(state) = self.table.get_mut(pick.key) else { return };
        state.is_new = false;
        self.typical = state.shape.or(self.typical);
        let got_nothing = state.stripes.cancel(lane);
        if got_nothing && pick.fetch_offset < state.end {
            let longest_wait = self.settings.max_wait.max(LONGEST_CATCH_UP_WAIT);
            match outcome {
                FetchOutcome::Answered { was_throttled: false, .. } => {
                    state.handle_empty_reply(was_first, longest_wait, now)
                }
                FetchOutcome::Failed if was_first => state.handle_lost_turn(now),
                FetchOutcome::Failed | FetchOutcome::Answered { .. } => {}
            }
        }
        if state.stripes.first_hole(state.position()).is_some() {
            self.backlogs[state.worker()].note_hole(pick.key);
        }
        self.list(pick.key);
    }

    /// A tailing lane keeps those of its partitions that are still caught up. All others are listed anew.
    fn end_poll(&mut self, set: &mut PollSet, lane: LaneId) {
        let is_tailing = set.role == PollRole::Tailing;
        set.keys.retain(|&key| {
            let Some(state) = self.table.get_mut(key).filter(|state| state.listing == PlanList::Polled(lane)) else {
                return false;
            };
            state.is_new = false;
            let stays = is_tailing && state.position() >= state.end;
            if stays {
                state.show(None);
            } else {
                self.typical = state.shape.or(self.typical);
                state.listing = PlanList::Unlisted;
                self.unlisted.push(key);
            }
            stays
        });
        if !is_tailing {
            self.polls.resign(set);
        }
        self.list_unlisted();
    }

    /// The lane's connection is gone. Its partitions go to the others.
    pub(super) fn handle_closed(&mut self, mut lane: LanePlan, now: Instant) {
        self.polls.resign(&mut lane.polled);
        self.handle_end(&mut lane, FetchOutcome::Failed, now);
    }
}
