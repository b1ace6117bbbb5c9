//! One worker's partitions at one broker that wait for credit: which goes next, and whether it may.

use std::collections::VecDeque;
use std::time::Instant;

use super::table::{FetchKey, FetchState, FetchTable};
use crate::limits::{KIB, TRICKLE_BYTES, WINDOW_PATIENCE};
use crate::memory::BudgetSnapshot;

/// The sizes that follow from the settings and a worker's budget of memory.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sizes {
    /// The most that one Fetch asks for.
    pub reply: usize,
    /// The most that it asks for of one partition.
    pub part: usize,
    /// What one worker may have waiting or on its way.
    pub window: usize,
}

impl Sizes {
    /// What one partition may have queued: the part being handled and the next.
    pub(super) fn credit(&self) -> usize {
        2 * self.part
    }
}

#[derive(Debug, Default)]
pub(super) struct Backlog {
    /// Partitions known to have more on the broker, the longest unserved first. The first in a Fetch always gets a
    /// whole batch, so this order also gets oversized batches through.
    pub behind: VecDeque<FetchKey>,
    /// Partitions with no credit of their own.
    pub held: Vec<FetchKey>,
    /// Bytes expected from Fetches in flight.
    pub reserved: usize,
    /// `BudgetSnapshot::changes` when `held` was last looked through.
    pub seen: u64,
    /// A lane was free and the worker had no room.
    pub refused: bool,
    /// Since when the window has been closed.
    closed_since: Option<Instant>,
}

impl Backlog {
    /// Takes the next partition that may be fetched, and reserves the bytes expected of it.
    pub(super) fn pick(
        &mut self,
        table: &FetchTable,
        snapshot: &BudgetSnapshot,
        sizes: Sizes,
        typical: Option<f64>,
        now: Instant,
    ) -> Option<(FetchKey, usize)> {
        while let Some(&id) = self.behind.front() {
            match table.get(id) {
                Some(state) if state.has_credit(snapshot, sizes.credit()) => break,
                Some(_) => self.held.push(id),
                None => {}
            }
            self.behind.pop_front();
        }
        let expected = |state: &FetchState| {
            let lag = (state.end - state.cursor.position.offset) as f64;
            let guess = state.bytes_per_offset.or(typical).map_or(usize::MAX, |each| (each * lag) as usize);
            guess.saturating_add(KIB).min(sizes.part).max(state.need)
        };
        let first = table.get(*self.behind.front()?)?;
        let is_open = snapshot.runnable + self.reserved < sizes.window;
        let place = if is_open || (expected(first) <= TRICKLE_BYTES && first.queued() == 0) {
            Some(0)
        } else if now >= *self.closed_since.get_or_insert(now) + WINDOW_PATIENCE {
            let is_starved = |state: &FetchState| state.queued() == 0 && state.has_credit(snapshot, sizes.credit());
            self.behind.iter().position(|id| table.get(*id).is_some_and(is_starved))
        } else {
            None
        };
        let choice = place.and_then(|place| Some((place, expected(table.get(self.behind[place])?))));
        let Some((place, bytes)) = choice.filter(|(_, bytes)| snapshot.admits_backlog(self.reserved, *bytes)) else {
            self.refused = true;
            return None;
        };
        self.closed_since = None;
        self.reserved += bytes;
        Some((self.behind.remove(place)?, bytes))
    }

    /// When patience with a closed window runs out.
    pub(super) fn deadline(&self, now: Instant) -> Option<Instant> {
        self.closed_since.map(|since| since + WINDOW_PATIENCE).filter(|time| self.refused && *time > now)
    }
}
