//! Encodes the payloads of a classic group: the subscription that each member sends to the leader, and the assignment
//! that it gets back.
//!
//! `weighted` adds user data of its own, big-endian, to which later versions may only append:
//! - to a subscription: version (i16, 0), workers (u32), the most partitions per topic (i32, -1 for any);
//! - to an assignment: whether another round follows (u8), then the unassigned partitions as an assignment.
//!
//! That byte is [`OWES_ROUND`] for a static member that must give partitions up, and `cooperative-sticky` then sends it
//! too. Otherwise the other assignors add nothing, because a broker will not convert such a group to KIP-848.

use std::collections::BTreeSet;

use super::assignor::{Candidate, Capacity, Plan};
use crate::config::Assignor;
use crate::ids::TopicPartition;
use crate::wire::{
    ConsumerProtocolAssignment, ConsumerProtocolSubscription, ConsumerProtocolTopic, JoinGroupResponseMember, WireError,
};

pub(super) const NO_GENERATION: i32 = -1;

/// The group waits for this member to join again. Should it restart first, only this tells its successor, to whom the
/// coordinator gives the same assignment without a rebalance.
const OWES_ROUND: u8 = 2;

/// What a member reads in its assignment.
pub(crate) struct MemberAssignment {
    pub partitions: BTreeSet<TopicPartition>,
    pub summary: Option<WeightedSummary>,
    pub owes_round: bool,
}

/// What the `weighted` assignor tells every member about the whole group.
#[derive(Default)]
pub(crate) struct WeightedSummary {
    pub is_partial: bool,
    pub unassigned: Vec<TopicPartition>,
}

pub(super) fn encode_subscription(assignor: Assignor, member: &Candidate) -> Vec<u8> {
    let user_data = match assignor {
        // The user data repeats the generation, for leaders that predate its own field.
        Assignor::CooperativeSticky => Some(member.generation.to_be_bytes().to_vec()),
        Assignor::Weighted => {
            let Capacity { workers, per_topic } = member.capacity;
            let per_topic = per_topic.and_then(|cap| i32::try_from(cap).ok()).unwrap_or(-1);
            Some([&0i16.to_be_bytes()[..], &workers.to_be_bytes(), &per_topic.to_be_bytes()].concat())
        }
        Assignor::Range | Assignor::RoundRobin => None,
    };
    let subscription = ConsumerProtocolSubscription {
        topics: member.topics.iter().cloned().collect(),
        user_data,
        owned_partitions: by_topic(&member.owned),
        generation_id: member.generation,
        rack_id: member.rack.clone(),
    };
    subscription.to_bytes()
}

/// A member whose subscription cannot be read gets nothing, so that it cannot stop the rest of the group.
pub(crate) fn decode_subscription(assignor: Assignor, member: JoinGroupResponseMember) -> Candidate {
    let subscription = ConsumerProtocolSubscription::from_bytes(&member.metadata).unwrap_or_else(|error| {
        tracing::warn!("group member {:?} gets no partitions: {error}", member.member_id);
        ConsumerProtocolSubscription::default()
    });
    let mut generation = subscription.generation_id;
    let mut capacity = Capacity::EQUAL;
    match (assignor, subscription.user_data.as_deref().unwrap_or_default()) {
        (Assignor::CooperativeSticky, &[a, b, c, d]) if generation == NO_GENERATION => {
            generation = i32::from_be_bytes([a, b, c, d]);
        }
        (Assignor::Weighted, &[_, _, a, b, c, d, e, f, g, h, ..]) => {
            capacity.workers = u32::from_be_bytes([a, b, c, d]).max(1);
            capacity.per_topic = i32::from_be_bytes([e, f, g, h]).try_into().ok();
        }
        _ => {}
    }
    Candidate {
        id: member.member_id,
        instance_id: member.group_instance_id,
        topics: subscription.topics.into_iter().collect(),
        owned: flatten(subscription.owned_partitions).collect(),
        generation,
        rack: subscription.rack_id,
        capacity,
    }
}

/// Encodes each member's assignment, in the order of the plan.
pub(crate) fn encode_assignments(assignor: Assignor, members: &[Candidate], plan: &Plan) -> Vec<Vec<u8>> {
    let encode = |partitions: &[TopicPartition], user_data| {
        ConsumerProtocolAssignment { assigned_partitions: by_topic(partitions), user_data }.to_bytes()
    };
    let unassigned = encode(&plan.unassigned, None);
    let user_data = |member: &Candidate, partitions: &[TopicPartition]| {
        let gives_up = || member.owned.iter().any(|owned| partitions.binary_search(owned).is_err());
        let owes_round = plan.is_partial && member.instance_id.is_some() && gives_up();
        let round = if owes_round { OWES_ROUND } else { u8::from(plan.is_partial) };
        match assignor {
            Assignor::Weighted => Some([&[round], &unassigned[..]].concat()),
            _ => owes_round.then(|| vec![round]),
        }
    };
    let shares = members.iter().zip(&plan.assignments);
    shares.map(|(member, partitions)| encode(partitions, user_data(member, partitions))).collect()
}

pub(crate) fn decode_assignment(assignor: Assignor, bytes: &[u8]) -> Result<MemberAssignment, WireError> {
    let assignment = ConsumerProtocolAssignment::from_bytes(bytes)?;
    let user_data = assignment.user_data.as_deref().unwrap_or_default();
    let summary = match (assignor, user_data) {
        (Assignor::Weighted, [round, rest @ ..]) => Some(WeightedSummary {
            is_partial: *round != 0,
            unassigned: flatten(ConsumerProtocolAssignment::from_bytes(rest)?.assigned_partitions).collect(),
        }),
        _ => None,
    };
    let owes_round = matches!(
        (assignor, user_data),
        (Assignor::Weighted, [OWES_ROUND, ..]) | (Assignor::CooperativeSticky, [OWES_ROUND])
    );
    Ok(MemberAssignment { partitions: flatten(assignment.assigned_partitions).collect(), summary, owes_round })
}

fn by_topic<'a>(sorted: impl IntoIterator<Item = &'a TopicPartition>) -> Vec<ConsumerProtocolTopic> {
    let mut topics: Vec<ConsumerProtocolTopic> = Vec::new();
    for TopicPartition { topic, index } in sorted {
        match topics.last_mut() {
            Some(last) if last.topic == *topic => last.partitions.push(*index),
            _ => topics.push(ConsumerProtocolTopic { topic: topic.clone(), partitions: vec![*index] }),
        }
    }
    topics
}

fn flatten(topics: Vec<ConsumerProtocolTopic>) -> impl Iterator<Item = TopicPartition> {
    topics.into_iter().flat_map(|ConsumerProtocolTopic { topic, partitions }| {
        partitions.into_iter().map(move |index| TopicPartition { topic: topic.clone(), index })
    })
}
