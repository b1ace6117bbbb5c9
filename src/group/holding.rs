//! The partitions that this member holds, those that it should, and the lease on them.

use std::collections::BTreeSet;
use std::time::Instant;

use super::GroupEvent;
use crate::client::View;
use crate::ids::TopicPartition;

#[derive(Default)]
pub(super) struct Holding {
    /// Assigned and not yet released, so with those being revoked.
    held: BTreeSet<TopicPartition>,
    /// What the group last gave this member.
    target: BTreeSet<TopicPartition>,
    revoking: Vec<TopicPartition>,
    /// Whether `held` and `target` may differ. It saves comparing them on every wake-up.
    is_dirty: bool,
    /// The coordinator cannot have evicted this member before then.
    expires: Option<Instant>,
    is_leased: bool,
}

impl Holding {
    pub(super) fn held(&self) -> &BTreeSet<TopicPartition> {
        &self.held
    }

    pub(super) fn target(&self) -> &BTreeSet<TopicPartition> {
        &self.target
    }

    /// What the group must not give to another member: all that is held, or could be at any moment.
    pub(super) fn claims(&self) -> BTreeSet<TopicPartition> {
        &self.held | &self.target
    }

    pub(super) fn has_claims(&self) -> bool {
        !self.held.is_empty() || !self.target.is_empty()
    }

    pub(super) fn is_reconciled(&self) -> bool {
        !self.is_dirty
    }

    pub(super) fn has_surplus(&self) -> bool {
        self.is_dirty && (!self.revoking.is_empty() || !self.held.is_subset(&self.target))
    }

    pub(super) fn is_leased(&self) -> bool {
        self.is_leased
    }

    pub(super) fn lease(&self) -> Option<Instant> {
        self.expires.filter(|_| !self.held.is_empty())
    }

    pub(super) fn aim_at(&mut self, target: BTreeSet<TopicPartition>) {
        self.is_dirty |= target != self.target;
        self.target = target;
    }

    pub(super) fn renew(&mut self, now: Instant, expires: Instant) {
        self.expires = Some(expires);
        self.is_leased = now < expires;
    }

    /// Whether the lease has run out on something. The target stays: if the coordinator turns out to have kept this
    /// member, the partitions are taken up again, as a new ownership.
    pub(super) fn lapse(&mut self, now: Instant) -> bool {
        self.is_leased &= self.expires.is_some_and(|expires| now < expires);
        !self.is_leased && self.drop_held()
    }

    /// Gives up every claim. Returns whether anything was held.
    pub(super) fn clear(&mut self) -> bool {
        self.aim_at(BTreeSet::new());
        self.drop_held()
    }

    fn drop_held(&mut self) -> bool {
        let held_any = !self.held.is_empty();
        self.is_dirty |= held_any;
        self.held.clear();
        self.revoking.clear();
        held_any
    }

    pub(super) fn release(&mut self) {
        for partition in self.revoking.drain(..) {
            self.held.remove(&partition);
        }
    }

    /// Whether part of the target waits for metadata.
    pub(super) fn lacks_metadata(&self, view: &View) -> bool {
        self.is_dirty && self.target.difference(&self.held).any(|partition| !is_known(view, partition))
    }

    /// The next step towards the target. Revocations come first, so that additions are placed on the workers that
    /// they free.
    pub(super) fn step(&mut self, view: &View, may_add: bool) -> Option<GroupEvent> {
        if !self.is_dirty || !self.revoking.is_empty() {
            return None;
        }
        self.revoking = self.held.difference(&self.target).cloned().collect();
        if !self.revoking.is_empty() {
            return Some(GroupEvent::Revoke(self.revoking.clone()));
        }
        let mut added = Vec::new();
        if self.is_leased && may_add {
            added.extend(self.target.difference(&self.held).filter(|partition| is_known(view, partition)).cloned());
            self.held.extend(added.iter().cloned());
        }
        self.is_dirty = self.held.len() < self.target.len();
        (!added.is_empty()).then_some(GroupEvent::Assign(added))
    }
}

fn is_known(view: &View, partition: &TopicPartition) -> bool {
    let topic = view.topics.get(&partition.topic);
    topic.zip(usize::try_from(partition.index).ok()).is_some_and(|(topic, index)| index < topic.partitions.len())
}
