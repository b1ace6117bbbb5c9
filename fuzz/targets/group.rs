//! What other members of a classic group send.

use std::collections::BTreeSet;

use crate::client::{Leadership, Topic, View};
use crate::config::Assignor;
use crate::group::{assignor, payload};
use crate::wire::JoinGroupResponseMember;

/// Reads the input as an assignment, and as subscriptions with `|` between them. Whatever those claim, the leader
/// gives no partition to two members, and each reads back its own assignment.
pub(super) fn assign(input: &[u8]) {
    const ASSIGNORS: [Assignor; 4] =
        [Assignor::CooperativeSticky, Assignor::Range, Assignor::RoundRobin, Assignor::Weighted];
    let [choice, bytes @ ..] = input else { return };
    let assignor = ASSIGNORS[usize::from(*choice) % ASSIGNORS.len()];
    let _ = payload::decode_assignment(assignor, bytes);

    let members: Vec<_> = (bytes.splitn(6, |&byte| byte == b'|').enumerate())
        .map(|(id, metadata)| JoinGroupResponseMember {
            member_id: id.to_string(),
            metadata: metadata.into(),
            ..Default::default()
        })
        .map(|member| payload::decode_subscription(assignor, member))
        .collect();
    let topic = |count| Topic { partitions: vec![Leadership::default(); count], ..Topic::default() };
    let view = View { topics: [("a".into(), topic(7)), ("b".into(), topic(2))].into(), ..View::default() };
    let plan = assignor::assign(assignor, &members, &view);

    let mut given = BTreeSet::new();
    for ((member, assignment), bytes) in
        members.iter().zip(&plan.assignments).zip(payload::encode_assignments(assignor, &members, &plan))
    {
        assert!(payload::decode_assignment(assignor, &bytes).unwrap().partitions.iter().eq(assignment));
        for partition in assignment {
            assert!(given.insert(partition), "{partition} is given twice");
            assert!(member.topics.contains(&partition.topic), "{partition} was not asked for");
            assert!(view.leadership(partition, Default::default()).is_some(), "{partition} does not exist");
        }
    }
}
