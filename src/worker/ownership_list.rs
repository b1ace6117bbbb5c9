//! A first-in, first-out list in which each ownership stands at most once.

use std::collections::VecDeque;

use rustc_hash::FxHashSet;

use crate::partition::OwnershipId;

#[derive(Default)]
pub(super) struct OwnershipList {
    order: VecDeque<OwnershipId>,
    members: FxHashSet<OwnershipId>,
}

impl OwnershipList {
    /// An ownership that is in the list already keeps its place.
    pub(super) fn push(&mut self, ownership: OwnershipId) {
        let is_new = self.members.insert(ownership);
        if is_new {
            self.order.push_back(ownership);
        }
    }

    pub(super) fn pop(&mut self) -> Option<OwnershipId> {
        let ownership = self.order.pop_front()?;
        self.members.remove(&ownership);
        Some(ownership)
    }

    pub(super) fn contains(&self, ownership: OwnershipId) -> bool {
        self.members.contains(&ownership)
    }

    pub(super) fn last(&self) -> Option<OwnershipId> {
        self.order.back().copied()
    }

    pub(super) fn move_last_to_front(&mut self) {
        self.order.rotate_right(1);
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = OwnershipId> {
        self.order.iter().copied()
    }

    pub(super) fn len(&self) -> usize {
        self.order.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.order.is_empty()
    }
}
