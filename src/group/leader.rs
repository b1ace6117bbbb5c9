//! The extra duties of the member that leads a classic group: to assign, and to notice when topics change.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use super::assignor::{self, Candidate};
use super::payload;
use crate::client::View;
use crate::config::Assignor;
use crate::ids::{TopicName, TopicPartition};
use crate::wire::{JoinGroupResponseMember, SyncGroupRequestAssignment};

pub(super) struct Leader {
    assignor: Assignor,
    members: Vec<Candidate>,
    /// Every member's topics, with the partition counts that the assignment was made for.
    partition_counts: BTreeMap<TopicName, usize>,
    /// The view's revision at the election.
    elected_at: u64,
    /// When to stop waiting for a newer view.
    pub assign_by: Instant,
    /// This is false for a static leader that returns to a group whose assignment stands.
    must_assign: bool,
    /// How many members subscribe to each topic.
    subscribers: BTreeMap<TopicName, usize>,
    /// Whether the leader's assignment was the last of the rebalance, if it made one.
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
        let members: Vec<_> =
            members.into_iter().map(|member| payload::decode_subscription(assignor, member)).collect();
        let partition_counts =
            members.iter().flat_map(|member| &member.topics).map(|topic| (topic.clone(), 0)).collect();
        let mut subscribers = BTreeMap::new();
        for topic in members.iter().flat_map(|member| &member.topics) {
            *subscribers.entry(topic.clone()).or_default() += 1;
        }
        Self { assignor, members, partition_counts, subscribers, elected_at, assign_by, must_assign, is_final: None }
    }

    pub(super) fn topics(&self) -> impl Iterator<Item = &TopicName> {
        self.partition_counts.keys()
    }

    /// Whether the metadata is fresh enough to assign with.
    ///
    /// The first reply after the election may answer a request from before it, without the other members' topics.
    pub(super) fn is_ready(&self, now: Instant, view: &View) -> bool {
        if now >= self.assign_by {
            return true;
        }
        match view.revision.saturating_sub(self.elected_at) {
            0 => false,
            1 => self.topics().all(|topic| view.topics.contains_key(topic) || view.missing.contains(topic)),
            _ => true,
        }
    }

    pub(super) fn assign(&mut self, view: &View) -> Vec<SyncGroupRequestAssignment> {
        for (topic, count) in &mut self.partition_counts {
            *count = view.partition_count(topic).unwrap_or(0);
        }
        let members = std::mem::take(&mut self.members);
        if !self.must_assign {
            return Vec::new();
        }
        let plan = assignor::assign(self.assignor, &members, view);
        self.is_final = Some(!plan.is_partial);
        let encoded = payload::encode_assignments(self.assignor, &members, &plan);
        let assignments = members.into_iter().zip(encoded);
        assignments
            .map(|(member, assignment)| SyncGroupRequestAssignment { member_id: member.id, assignment })
            .collect()
    }

    /// Whether an inherited assignment seems to predate one of this member's topics, or some of its partitions. This
    /// is a guess, because a static leader that returns sees only its own assignment.
    pub(super) fn seems_incomplete(
        &self,
        subscribed: &BTreeSet<TopicName>,
        assignment: &BTreeSet<TopicPartition>,
    ) -> bool {
        let is_short = |topic: &TopicName| {
            let (Some(&count), Some(&subscribers)) = (self.partition_counts.get(topic), self.subscribers.get(topic))
            else {
                return true;
            };
            let assigned = assignment.iter().filter(|partition| partition.topic == *topic).count();
            if subscribers == 1 { assigned < count } else { assigned == 0 && count >= subscribers }
        };
        !self.must_assign && subscribed.iter().any(is_short)
    }

    /// Whether a topic has appeared, grown or gone since the assignment. Followers rely on the leader to see it.
    pub(super) fn is_outdated(&self, view: &View) -> bool {
        self.partition_counts.iter().any(|(topic, &count)| view.partition_count(topic).unwrap_or(0) != count)
    }
}
