//! The extra duties of the member that leads a classic group: to assign, and to notice when topics change.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use super::assignor::{self, Candidate};
use super::blob;
use crate::client::View;
use crate::config::Assignor;
use crate::ids::{TopicName, TopicPartition};
use crate::wire::{JoinGroupResponseMember, SyncGroupRequestAssignment};

pub(super) struct Leader {
    assignor: Assignor,
    members: Vec<Candidate>,
    /// Every member's topics, with the partition counts that the assignment was made for.
    counts: BTreeMap<TopicName, usize>,
    /// The view's revision at the election.
    elected_at: u64,
    /// When to stop waiting for a newer one.
    pub assign_by: Instant,
    /// False for a static leader that returns to a group whose assignment stands.
    must_assign: bool,
    /// How many members subscribe to each topic.
    readers: BTreeMap<TopicName, usize>,
    /// Whether its assignment was the last of the rebalance, if it made one.
    pub is_final: Option<bool>,
}

impl Leader {
    pub(super) fn new(
        assignor: Assignor,
        members: Vec<JoinGroupResponseMember>,
        must_assign: bool,
        elected_at: u64,
        assign_by: Instant,
    ) -> Self {
        let members: Vec<_> = members.into_iter().map(|member| blob::decode_subscription(assignor, member)).collect();
        let counts = members.iter().flat_map(|member| &member.topics).map(|topic| (topic.clone(), 0)).collect();
        let mut readers = BTreeMap::new();
        for topic in members.iter().flat_map(|member| &member.topics) {
            *readers.entry(topic.clone()).or_default() += 1;
        }
        Self { assignor, members, counts, readers, elected_at, assign_by, must_assign, is_final: None }
    }

    pub(super) fn topics(&self) -> impl Iterator<Item = &TopicName> {
        self.counts.keys()
    }

    /// The first reply after the election may answer a request from before it, without the other members' topics.
    pub(super) fn is_ready(&self, now: Instant, view: &View) -> bool {
        match view.revision.saturating_sub(self.elected_at) {
            _ if now >= self.assign_by => true,
            0 => false,
            1 => self.topics().all(|topic| view.topics.contains_key(topic) || view.missing.contains(topic)),
            _ => true,
        }
    }

    pub(super) fn assign(&mut self, view: &View) -> Vec<SyncGroupRequestAssignment> {
        self.counts.iter_mut().for_each(|(topic, count)| *count = partition_count(view, topic));
        let members = std::mem::take(&mut self.members);
        if !self.must_assign {
            return Vec::new();
        }
        let plan = assignor::assign(self.assignor, &members, view);
        self.is_final = Some(!plan.is_partial);
        let shares = members.into_iter().zip(blob::encode_assignments(self.assignor, &plan));
        shares.map(|(member, assignment)| SyncGroupRequestAssignment { member_id: member.id, assignment }).collect()
    }

    /// Whether an assignment that was left standing seems older than a topic of this member's, or than its growth.
    /// A static leader that returns sees only its own share.
    pub(super) fn doubts(&self, subscribed: &BTreeSet<TopicName>, share: &BTreeSet<TopicPartition>) -> bool {
        let is_short = |topic: &TopicName| {
            let (Some(&count), Some(&readers)) = (self.counts.get(topic), self.readers.get(topic)) else { return true };
            let held = share.iter().filter(|partition| partition.topic == *topic).count();
            if readers == 1 { held < count } else { held == 0 && count >= readers }
        };
        !self.must_assign && subscribed.iter().any(is_short)
    }

    /// Whether a topic has appeared, grown or gone since the assignment. Followers rely on the leader to see it.
    pub(super) fn is_outdated(&self, view: &View) -> bool {
        self.counts.iter().any(|(topic, &count)| partition_count(view, topic) != count)
    }
}

fn partition_count(view: &View, topic: &str) -> usize {
    view.topics.get(topic).map_or(0, |topic| topic.partitions.len())
}
