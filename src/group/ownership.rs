//! Tracks the partitions that this member owns, those that the group wants it to own, and the lease on them.
//!
//! A partition enters `target` when the group assigns it, and `owned` with the `Assign` event. When it leaves the
//! target it is also in `revoking`, from the `Revoke` event until the conductor has drained and committed it.
//!
//! The lease is the time until which the coordinator cannot have evicted this member. Nothing is owned without it.

use std::collections::BTreeSet;
use std::time::Instant;

use super::GroupEvent;
use crate::client::View;
use crate::ids::TopicPartition;

#[derive(Default)]
pub(super) struct OwnedPartitions {
    /// The partitions that are assigned and not yet released. They include those in `revoking`.
    owned: BTreeSet<TopicPartition>,
    /// The group's latest assignment for this member.
    target: BTreeSet<TopicPartition>,
    revoking: Vec<TopicPartition>,
    /// Whether `owned` and `target` may differ. This flag saves comparing them on every wake-up.
    may_differ: bool,
    /// The coordinator cannot have evicted this member before this time.
    lease_end: Option<Instant>,
    is_leased: bool,
}

impl OwnedPartitions {
    pub(super) fn owned(&self) -> &BTreeSet<TopicPartition> {
        &self.owned
    }

    pub(super) fn target(&self) -> &BTreeSet<TopicPartition> {
        &self.target
    }

    /// Returns what the group must not give to another member: all that is owned, or could be at any moment.
    pub(super) fn claims(&self) -> BTreeSet<TopicPartition> {
        &self.owned | &self.target
    }

    pub(super) fn has_claims(&self) -> bool {
        !self.owned.is_empty() || !self.target.is_empty()
    }

    pub(super) fn is_reconciled(&self) -> bool {
        !self.may_differ
    }

    pub(super) fn has_partitions_to_revoke(&self) -> bool {
        self.may_differ && (!self.revoking.is_empty() || !self.owned.is_subset(&self.target))
    }

    pub(super) fn is_leased(&self) -> bool {
        self.is_leased
    }

    pub(super) fn lease(&self) -> Option<Instant> {
        self.lease_end.filter(|_| !self.owned.is_empty())
    }

    pub(super) fn set_target(&mut self, target: BTreeSet<TopicPartition>) {
        self.may_differ |= target != self.target;
        self.target = target;
    }

    pub(super) fn renew(&mut self, now: Instant, lease_end: Instant) {
        self.lease_end = Some(lease_end);
        self.is_leased = now < lease_end;
    }

    /// Drops every owned partition if the lease has run out, and returns whether any was dropped.
    ///
    /// The target stays. If the coordinator turns out to have kept this member, the partitions are assigned again, as
    /// a new ownership.
    pub(super) fn expire_lease(&mut self, now: Instant) -> bool {
        if self.lease_end.is_none_or(|lease_end| now >= lease_end) {
            self.is_leased = false;
        }
        if self.is_leased {
            return false;
        }
        self.drop_owned()
    }

    /// Gives up the owned partitions and the target, and returns whether any partition was owned.
    pub(super) fn clear(&mut self) -> bool {
        self.set_target(BTreeSet::new());
        self.drop_owned()
    }

    fn drop_owned(&mut self) -> bool {
        let owned_any = !self.owned.is_empty();
        self.may_differ |= owned_any;
        self.owned.clear();
        self.revoking.clear();
        owned_any
    }

    /// Ends the revocation that is under way.
    pub(super) fn release(&mut self) {
        for partition in self.revoking.drain(..) {
            self.owned.remove(&partition);
        }
    }

    /// Whether part of the target waits for metadata.
    pub(super) fn lacks_metadata(&self, view: &View) -> bool {
        self.may_differ && self.target.difference(&self.owned).any(|partition| !is_known(view, partition))
    }

    /// Takes the next step towards the target. Revocations come first, so that new partitions are placed on the
    /// workers that they free.
    pub(super) fn reconcile(&mut self, view: &View, may_add: bool) -> Option<GroupEvent> {
        if !self.may_differ || !self.revoking.is_empty() {
            return None;
        }
        self.revoking = self.owned.difference(&self.target).cloned().collect();
        if !self.revoking.is_empty() {
            return Some(GroupEvent::Revoke(self.revoking.clone()));
        }
        let mut added = Vec::new();
        if self.is_leased && may_add {
            added.extend(self.target.difference(&self.owned).filter(|partition| is_known(view, partition)).cloned());
            self.owned.extend(added.iter().cloned());
        }
        self.may_differ = self.owned.len() < self.target.len();
        if added.is_empty() { None } else { Some(GroupEvent::Assign(added)) }
    }
}

fn is_known(view: &View, partition: &TopicPartition) -> bool {
    let Some(topic) = view.topics.get(&partition.topic) else { return false };
    usize::try_from(partition.index).is_ok_and(|index| index < topic.partitions.len())
}
