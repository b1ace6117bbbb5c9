//! The assignors, with which the leader of a classic group divides the partitions among the members.

mod eager;
mod sticky;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use crate::client::View;
use crate::config::Assignor;
use crate::ids::{TopicName, TopicPartition};

/// What one member told the leader.
#[derive(Clone, Debug)]
pub(crate) struct Candidate {
    pub id: String,
    pub instance_id: Option<String>,
    pub topics: BTreeSet<TopicName>,
    /// The partitions that the member still owns.
    pub owned: BTreeSet<TopicPartition>,
    /// The generation in which the member was last assigned `owned`.
    pub generation: i32,
    pub rack: Option<String>,
    pub capacity: Capacity,
}

/// How much a member can take. Only members that use `weighted` say so.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Capacity {
    /// The member's worker threads, of which there is at least one.
    pub workers: u32,
    /// The most partitions of any one topic.
    pub per_topic: Option<u32>,
}

impl Capacity {
    pub(crate) const EQUAL: Self = Self { workers: 1, per_topic: None };
}

#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Plan {
    /// Each member's partitions, sorted, in the order in which the members were given.
    pub assignments: Vec<Vec<TopicPartition>>,
    /// Partitions that no member may take.
    pub unassigned: Vec<TopicPartition>,
    /// Whether some partitions wait for their owners to give them up, so that another round follows.
    pub is_partial: bool,
}

/// Returns the name under which every client knows the assignor.
pub(super) fn name(assignor: Assignor) -> &'static str {
    match assignor {
        Assignor::CooperativeSticky => "cooperative-sticky",
        Assignor::Range => "range",
        Assignor::RoundRobin => "roundrobin",
        Assignor::Weighted => "weighted",
    }
}

/// Whether members keep their partitions while they rejoin.
pub(super) fn is_cooperative(assignor: Assignor) -> bool {
    matches!(assignor, Assignor::CooperativeSticky | Assignor::Weighted)
}

/// Assigns the partitions. The order of `members` does not matter, and topics that `view` lacks are left out.
pub(crate) fn assign(assignor: Assignor, members: &[Candidate], view: &View) -> Plan {
    // Static members go first and by instance id, as in Java, so that a restart does not change their assignment.
    let mut order: Vec<usize> = (0..members.len()).collect();
    order.sort_by_key(|&at| (members[at].instance_id.is_none(), &members[at].instance_id, &members[at].id));
    let sorted: Vec<&Candidate> = order.iter().map(|&at| &members[at]).collect();
    let topics: BTreeSet<&TopicName> = members.iter().flat_map(|member| &member.topics).collect();
    let topics: Vec<_> = topics.into_iter().filter_map(|name| view.topics.get_key_value(name)).collect();

    let mut plan = match assignor {
        Assignor::Range => eager::range(&sorted, &topics),
        Assignor::RoundRobin => eager::round_robin(&sorted, &topics),
        Assignor::CooperativeSticky | Assignor::Weighted => sticky::assign(&sorted, &topics, view),
    };
    let mut assignments: Vec<_> = order.into_iter().zip(plan.assignments).collect();
    assignments.sort_by_key(|(at, _)| *at);
    plan.assignments = assignments.into_iter().map(|(_, assignment)| assignment).collect();
    plan
}

/// Lists the partitions of a topic that has `count` of them.
pub(super) fn partitions(topic: &TopicName, count: usize) -> impl Iterator<Item = TopicPartition> {
    (0..).take(count).map(|index| TopicPartition { topic: topic.clone(), index })
}
