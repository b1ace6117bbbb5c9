//! The partitions that have caught up, and the lanes that poll for them.

use std::collections::VecDeque;

use super::backlog::Backlog;
use super::sizes::Sizes;
use super::state::{FetchState, PlanList};
use super::table::{FetchKey, FetchTable, LaneId};

/// What a lane does for partitions that have caught up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum PollRole {
    #[default]
    None,
    /// It keeps its partitions from one long poll to the next.
    Tailing,
    /// It polls the unassigned partitions briefly, until a tailing lane comes back and takes them.
    ShortPolling,
}

/// The partitions that one lane polls.
#[derive(Debug, Default)]
pub(super) struct PollSet {
    pub role: PollRole,
    pub keys: Vec<FetchKey>,
}

#[derive(Debug, Default)]
pub(super) struct Polls {
    unassigned: VecDeque<FetchKey>,
    /// Those in flight on the short-polling lane, if there is one. A tailing lane may take them from it.
    short_polled: Option<Vec<FetchKey>>,
    tailing_lanes: usize,
}

/// What filling a poll set looks at and changes.
pub(super) struct Filling<'a> {
    pub lane: LaneId,
    pub table: &'a mut FetchTable,
    pub backlogs: &'a mut [Backlog],
    pub sizes: &'a Sizes,
}

impl Polls {
    pub(super) fn tailing_lanes(&self) -> usize {
        self.tailing_lanes
    }

    pub(super) fn list(&mut self, key: FetchKey, state: &mut FetchState) {
        state.listing = PlanList::Unassigned;
        self.unassigned.push_back(key);
    }

    /// Gives an idle lane its role and its partitions, so that at most `most_tailing` lanes share them evenly.
    pub(super) fn assign(&mut self, set: &mut PollSet, most_tailing: usize, mut filling: Filling<'_>) {
        self.resign(set);
        let quota = if self.tailing_lanes < most_tailing { filling.table.len().div_ceil(most_tailing) } else { 0 };
        self.fill_poll_set(set, quota, &mut filling);
        if !set.keys.is_empty() {
            set.role = PollRole::Tailing;
            self.tailing_lanes += 1;
        } else if self.short_polled.is_none() {
            self.fill_poll_set(set, usize::MAX, &mut filling);
            if !set.keys.is_empty() {
                set.role = PollRole::ShortPolling;
                self.short_polled = Some(set.keys.clone());
            }
        }
    }

    /// Takes the lane's role away. The caller sees to its partitions.
    pub(super) fn resign(&mut self, set: &mut PollSet) {
        match set.role {
            PollRole::None => {}
            PollRole::Tailing => self.tailing_lanes -= 1,
            PollRole::ShortPolling => self.short_polled = None,
        }
        set.role = PollRole::None;
    }

    /// Brings the set to `quota` partitions, or as near as there are any with credit.
    fn fill_poll_set(&mut self, set: &mut PollSet, quota: usize, filling: &mut Filling<'_>) {
        for key in set.keys.drain(quota.min(set.keys.len())..) {
            if let Some(state) = filling.table.get_mut(key) {
                self.list(key, state);
            }
        }
        set.keys.retain(|key| filling.admit(*key));
        while set.keys.len() < quota {
            let next = self.unassigned.pop_front().or_else(|| self.short_polled.as_mut()?.pop());
            let Some(key) = next else { break };
            let is_admitted = filling.admit(key);
            if is_admitted {
                set.keys.push(key);
            }
        }
    }
}

impl Filling<'_> {
    /// Gives the partition to the lane, or holds it back if it has no credit.
    fn admit(&mut self, key: FetchKey) -> bool {
        let Some(state) = self.table.get_mut(key) else { return false };
        let backlog = &mut self.backlogs[state.worker()];
        let has_credit = state.has_credit(&backlog.budget, self.sizes);
        if has_credit {
            state.listing = PlanList::Polled(self.lane);
            state.show(None);
        } else {
            backlog.hold(key, state);
        }
        has_credit
    }
}
