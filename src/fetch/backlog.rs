//! One worker's partitions at one broker that are behind: which is fetched next, and whether it may be.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use super::batches::LogShape;
use super::sizes::Sizes;
use super::state::{FetchState, PlanList};
use super::steady::Steady;
use super::table::{FetchKey, FetchTable, LaneId};
use crate::limits::{KIB, TRICKLE_BYTES, WINDOW_PATIENCE};
use crate::memory::{Arrival, BudgetSnapshot, BufferPool, Purpose, Reservations};
use crate::partition::Waiting;

/// One partition's place in a catch-up Fetch.
#[derive(Clone, Copy, Debug)]
pub(super) struct Pick {
    pub key: FetchKey,
    pub fetch_offset: i64,
    pub max_bytes: usize,
    pub reserved: usize,
}

/// The Fetch for which partitions are being picked.
#[derive(Clone, Copy)]
pub(super) struct Picking<'a> {
    pub lane: LaneId,
    pub sizes: &'a Sizes,
    /// The latest shape of any partition, for those that have none of their own.
    pub typical: Option<LogShape>,
    /// Nothing has been picked for it yet.
    pub is_empty: bool,
    pub now: Instant,
}

/// Why a lane was free and nothing was fetched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum IdleReason {
    Window,
    Memory,
}

pub(super) struct Backlog {
    /// What the worker could take at the start of this step.
    pub budget: BudgetSnapshot,
    reservations: Reservations,
    /// The partitions that want a Fetch, the longest unserved first.
    behind: VecDeque<FetchKey>,
    /// The partitions that have no credit of their own.
    held: Vec<FetchKey>,
    /// Whether any of those has records left to handle.
    holds_backlog: bool,
    /// The partitions that may have a hole between their stripes.
    holed: VecDeque<FetchKey>,
    /// The partition picked last had more than one Fetch could bring.
    left_more: bool,
    refusal: Option<IdleReason>,
    refused_since: Option<Instant>,
    /// What the partitions in `behind` are said to wait for.
    reason: Steady<Waiting>,
}

impl Backlog {
    pub(super) fn new(pool: Arc<BufferPool>, now: Instant) -> Self {
        Self {
            budget: pool.snapshot(),
            reservations: Reservations::new(pool),
            behind: VecDeque::new(),
            held: Vec::new(),
            holds_backlog: false,
            holed: VecDeque::new(),
            left_more: false,
            refusal: None,
            refused_since: None,
            reason: Steady::new(Waiting::Network, now),
        }
    }

    /// Lists a partition that is in no list, if it wants a Fetch. It returns false if the partition has caught up.
    pub(super) fn list(&mut self, key: FetchKey, state: &mut FetchState, sizes: &Sizes) -> bool {
        if !state.wants_fetch(sizes) {
            return !state.stripes.is_empty();
        }
        state.listing = PlanList::Behind;
        state.show(Some(self.reason.get()));
        if state.was_crowded_out() {
            self.behind.push_front(key);
        } else {
            self.behind.push_back(key);
        }
        true
    }

    pub(super) fn hold(&mut self, key: FetchKey, state: &mut FetchState) {
        state.listing = PlanList::Held;
        let awaits_own_fetch = state.queued() == 0 && !state.stripes.is_empty();
        state.show(Some(if awaits_own_fetch { Waiting::Network } else { Waiting::Backpressure }));
        self.holds_backlog |= state.has_records_left();
        self.held.push(key);
    }

    pub(super) fn note_hole(&mut self, key: FetchKey) {
        self.holed.push_back(key);
    }

    /// Starts a step. The held partitions whose credit has come back are added to `released`.
    pub(super) fn handle_budget(
        &mut self,
        budget: BudgetSnapshot,
        table: &mut FetchTable,
        sizes: &Sizes,
        released: &mut Vec<FetchKey>,
    ) {
        let has_changed = budget.changes != self.budget.changes || budget.ring_is_full != self.budget.ring_is_full;
        self.budget = budget;
        self.refusal = None;
        if !has_changed {
            return;
        }
        self.holds_backlog = false;
        self.held.retain(|&key| {
            let Some(state) = table.get_mut(key) else { return false };
            if state.has_credit(&budget, sizes) {
                state.listing = PlanList::Unlisted;
                released.push(key);
                return false;
            }
            self.holds_backlog |= state.has_records_left();
            true
        });
    }

    /// Starts a Fetch of a hole between stripes. It goes before all else, since the stripes after it hold memory.
    /// A partition that has to be listed anew is added to `unlisted`.
    pub(super) fn pick_hole(
        &mut self,
        table: &mut FetchTable,
        picking: Picking<'_>,
        unlisted: &mut Vec<FetchKey>,
    ) -> Option<Pick> {
        while let Some(&key) = self.holed.front() {
            let hole = table.get_mut(key).and_then(|state| Some((state.stripes.first_hole(state.position())?, state)));
            let Some((hole, state)) = hole else {
                self.holed.pop_front();
                continue;
            };
            let bytes = hole_bytes(&hole, state.shape, picking.sizes);
            if let Some(reservation) = self.reservations.reserve(bytes, Purpose::Hole, Arrival::Distant, |_| true) {
                let fetch_offset = hole.start;
                state.stripes.start(picking.lane, hole, reservation);
                return Some(Pick { key, fetch_offset, max_bytes: bytes, reserved: bytes });
            }
            // The stripes may be what fills the memory, so waiting for room could last for ever.
            state.stripes.abandon();
            unlisted.push(key);
        }
        None
    }

    /// Starts a Fetch of the next partition that may have one. That partition is then in no list.
    pub(super) fn pick(
        &mut self,
        table: &mut FetchTable,
        picking: Picking<'_>,
        unlisted: &mut Vec<FetchKey>,
    ) -> Option<Pick> {
        if self.refusal.is_some() {
            return None;
        }
        let first = self.first_ready(table, picking.sizes, unlisted)?;
        if !picking.is_empty && first.must_come_first(picking.sizes) {
            return None;
        }
        let mut outcome = self.start(0, table, picking, false);
        if outcome.is_err() {
            let since = *self.refused_since.get_or_insert(picking.now);
            // A slow worker is nearly always full, which must not keep out a partition that has nothing.
            if picking.now >= since + WINDOW_PATIENCE
                && let Some(place) = self.first_starved(table, picking.sizes)
            {
                outcome = self.start(place, table, picking, true);
            }
        }
        match outcome {
            Ok(_) => self.refused_since = None,
            Err(refusal) => self.refusal = Some(refusal),
        }
        outcome.ok()
    }

    /// The partition whose turn it is. Those before it that cannot be fetched leave the queue.
    fn first_ready<'t>(
        &mut self,
        table: &'t mut FetchTable,
        sizes: &Sizes,
        unlisted: &mut Vec<FetchKey>,
    ) -> Option<&'t FetchState> {
        while let Some(&key) = self.behind.front() {
            match table.get_mut(key) {
                Some(state) if !state.wants_fetch(sizes) => {
                    state.listing = PlanList::Unlisted;
                    unlisted.push(key);
                }
                Some(state) if !state.has_credit(&self.budget, sizes) => self.hold(key, state),
                Some(_) => return table.get(key),
                None => {}
            }
            self.behind.pop_front();
        }
        None
    }

    fn first_starved(&self, table: &FetchTable, sizes: &Sizes) -> Option<usize> {
        let has_nothing_coming = |state: &FetchState| {
            let has_nothing = state.queued() == 0 && state.stripes.is_empty();
            has_nothing && state.wants_fetch(sizes) && state.has_credit(&self.budget, sizes)
        };
        self.behind.iter().position(|key| table.get(*key).is_some_and(has_nothing_coming))
    }

    /// Reserves room for the partition at `place` in the queue, and makes its next range a stripe.
    fn start(
        &mut self,
        place: usize,
        table: &mut FetchTable,
        picking: Picking<'_>,
        is_starved: bool,
    ) -> Result<Pick, IdleReason> {
        let Picking { lane, sizes, typical, .. } = picking;
        let key = self.behind[place];
        let state = table.get_mut(key).expect("the caller has just looked at this partition");
        let shape = state.shape.or(typical);
        let most =
            if state.takes_single_batches(sizes) { 1 } else { state.request_bytes(&self.budget, sizes, typical) };
        let whole_backlog = shape.map_or(usize::MAX, |shape| shape.bytes_in(state.unfetched()).saturating_add(KIB));
        let expected = whole_backlog.min(most);
        // The backlog may have grown since its end was last seen. Only a roomy budget can take that unreserved.
        let max_bytes = if self.budget.is_roomy() { most } else { (2 * expected).min(most) };
        let reserved = if self.budget.is_roomy() { expected } else { max_bytes };
        // The first partition in a Fetch gets a whole batch, however little it asks for.
        let reserved =
            reserved.max(state.need).max(state.shape.map_or(0, |shape| shape.batch_bytes()).min(whole_backlog));

        let is_ahead = !state.stripes.is_empty();
        let is_trickle = reserved <= TRICKLE_BYTES && state.queued() == 0;
        let purpose = if is_ahead {
            Purpose::Stripe
        } else if is_starved && reserved > sizes.part_limit {
            Purpose::LargeBatch
        } else {
            Purpose::Backlog
        };
        let arrival = if sizes.allow_stripes { Arrival::Distant } else { Arrival::Imminent };
        let own = self.reservations.outstanding();
        let has_window = |budget: &BudgetSnapshot| {
            let coming = if arrival == Arrival::Imminent { budget.imminent.max(own) } else { 0 };
            is_starved || is_trickle || budget.runnable + coming < sizes.window
        };
        let Some(reservation) = self.reservations.reserve(reserved, purpose, arrival, has_window) else {
            let budget = self.reservations.budget();
            return Err(if has_window(&budget) { IdleReason::Memory } else { IdleReason::Window });
        };

        let fetch_offset = state.stripes.frontier(state.position());
        let offsets = shape.map_or(1, |shape| shape.offsets_in(max_bytes));
        state.stripes.start(lane, fetch_offset..fetch_offset.saturating_add(offsets), reservation);
        state.listing = PlanList::Unlisted;
        state.show(Some(self.reason.get()).filter(|reason| *reason == Waiting::Network));
        self.left_more = state.unfetched() > 0;
        self.behind.remove(place);
        Ok(Pick { key, fetch_offset, max_bytes, reserved })
    }

    /// Ends a step. It tells the queued partitions whether it is their worker or the network that they wait for.
    pub(super) fn show_reason(&mut self, table: &FetchTable, sizes: &Sizes, now: Instant) {
        let reason = if self.is_refused_by_worker(sizes) { Waiting::Backpressure } else { Waiting::Network };
        let has_changed = self.reason.observe(reason, now);
        if has_changed {
            for state in self.behind.iter().filter_map(|key| table.get(*key)) {
                state.show(Some(self.reason.get()));
            }
        }
    }

    fn is_hungry(&self, sizes: &Sizes) -> bool {
        self.budget.runnable < sizes.window / 2
    }

    fn is_refused_by_worker(&self, sizes: &Sizes) -> bool {
        self.refusal.is_some() && (!self.is_hungry(sizes) || self.budget.is_crowded())
    }

    /// Whether records wait at the broker because the worker has not handled those that it has.
    pub(super) fn is_limited_by_worker(&self, sizes: &Sizes) -> bool {
        self.is_refused_by_worker(sizes) || (self.holds_backlog && self.bytes_in_flight() == 0)
    }

    /// Whether the worker is short of records, and more Fetches at once could bring them.
    pub(super) fn wants_more_lanes(&self, sizes: &Sizes) -> bool {
        let could_stripe = !sizes.allow_stripes && self.left_more && self.bytes_in_flight() > 0;
        (could_stripe || !self.behind.is_empty()) && self.is_hungry(sizes) && self.refusal != Some(IdleReason::Memory)
    }

    pub(super) fn bytes_in_flight(&self) -> usize {
        self.reservations.outstanding()
    }

    /// Whether credit that comes back should wake the fetcher.
    pub(super) fn awaits_credit(&self) -> bool {
        self.refusal.is_some() || !self.held.is_empty()
    }

    /// Whether any partition is being left out of Fetches.
    pub(super) fn has_waiting(&self) -> bool {
        !self.held.is_empty() || !self.behind.is_empty()
    }

    pub(super) fn deadline(&self, now: Instant) -> Option<Instant> {
        let patience = self.refused_since.map(|since| since + WINDOW_PATIENCE);
        let patience = patience.filter(|time| self.refusal.is_some() && *time > now);
        patience.into_iter().chain(self.reason.deadline()).min()
    }
}

/// What to ask for to fill a hole. A broker always gives at least the first batch.
fn hole_bytes(hole: &Range<i64>, shape: Option<LogShape>, sizes: &Sizes) -> usize {
    let Some(shape) = shape else { return sizes.part };
    let likely = shape.bytes_in(hole.end - hole.start).saturating_add(shape.batch_bytes() / 2);
    shape.round_to_batches(likely.min(sizes.part)).min(sizes.part_limit)
}
