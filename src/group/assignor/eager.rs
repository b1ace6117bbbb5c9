//! The assignors `range` and `roundrobin`, which take no account of who owns what.

use super::{Candidate, Plan, partitions};
use crate::client::Topic;
use crate::ids::TopicName;

/// Cuts each topic into runs of consecutive partitions. The first members take one more where it does not divide.
pub(super) fn range(members: &[&Candidate], topics: &[(&TopicName, &Topic)]) -> Plan {
    let mut assignments = vec![Vec::new(); members.len()];
    for &(name, topic) in topics {
        let readers: Vec<usize> = (0..members.len()).filter(|&at| members[at].topics.contains(name)).collect();
        let count = topic.partitions.len();
        let mut rest = partitions(name, count);
        for (rank, &reader) in readers.iter().enumerate() {
            let length = count / readers.len() + usize::from(rank < count % readers.len());
            assignments[reader].extend(rest.by_ref().take(length));
        }
    }
    Plan { assignments, ..Plan::default() }
}

/// Deals all partitions out in turn, passing over members that do not read the topic.
pub(super) fn round_robin(members: &[&Candidate], topics: &[(&TopicName, &Topic)]) -> Plan {
    let mut assignments = vec![Vec::new(); members.len()];
    let mut turns = (0..members.len()).cycle();
    for &(name, topic) in topics {
        let readers = turns.by_ref().filter(|&at| members[at].topics.contains(name));
        for (partition, reader) in partitions(name, topic.partitions.len()).zip(readers) {
            assignments[reader].push(partition);
        }
    }
    Plan { assignments, ..Plan::default() }
}
