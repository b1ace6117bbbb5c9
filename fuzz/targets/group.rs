//! What other members of a classic group send.

use std::collections::BTreeSet;

use crate::client::{Leadership, Topic, View};
use crate::config::Assignor;
use crate::group::{assignor, blob};
use crate::wire::JoinGroupResponseMember;

/// Reads the input as an assignment, and as subscriptions with `|` between them. Whatever those claim, the leader
/// gives no partition to two members, and each reads back its own share.
pub(super) fn assign(input: &[u8]) {
    const ASSIGNORS: [Assignor; 4] =
        [Assignor::CooperativeSticky, Assignor::Range, Assignor::RoundRobin, Assignor::Weighted];
    let [choice, bytes @ ..] = input else { return };
    let assignor = ASSIGNORS[usize::from(*choice) % ASSIGNORS.len()];
    let _ = blob::decode_assignment(assignor, bytes);

    let members: Vec<_> = (bytes.splitn(6, |&byte| byte == b'|').enumerate())
        .map(|(id, metadata)| JoinGroupResponseMember {
            member_id: id.to_string(),
            metadata: metadata.into(),
            ..Default::default()
        })
        .map(|member| blob::decode_subscription(assignor, member))
        .collect();
    let topic = |count| Topic { partitions: vec![Leadership::default(); count], ..Topic::default() };
    let view = View { topics: [("a".into(), topic(7)), ("b".into(), topic(2))].into(), ..View::default() };
    let plan = assignor::assign(assignor, &members, &view);

    let mut given = BTreeSet::new();
    for ((member, share), bytes) in members.iter().zip(&plan.shares).zip(blob::encode_assignments(assignor, &plan)) {
        assert!(blob::decode_assignment(assignor, &bytes).unwrap().0.iter().eq(share));
        for partition in share {
            assert!(given.insert(partition), "{partition} is given twice");
            assert!(member.topics.contains(&partition.topic), "{partition} was not asked for");
            assert!(view.leadership(partition, Default::default()).is_some(), "{partition} does not exist");
        }
    }
}
