//! Calls to `Handle::assign` and `Handle::unassign`. Each waits for metadata if it must, and those on one topic are
//! carried out in order.

use std::collections::BTreeSet;
use std::time::Instant;

use super::listing::{no_such_partition, no_such_topic};
use crate::channel::Promise;
use crate::client::Metadata;
use crate::conductor::assignments::Assignments;
use crate::error::{Error, ErrorKind};
use crate::ids::{TopicName, TopicPartition};
use crate::limits::{FIRST_CONTACT, MISSING_GRACE};
use crate::partition::Start;

pub(super) struct Call {
    pub topic: TopicName,
    pub indexes: Vec<i32>,
    /// Where to start, or `None` to unassign.
    pub from: Option<Start>,
    pub promise: Promise,
    pub since: Instant,
}

#[derive(Default)]
pub(in crate::conductor) struct Calls(Vec<Call>);

impl Call {
    /// Whether the call can be carried out, or `None` while it must wait for metadata.
    fn check(&self, metadata: &Metadata, now: Instant) -> Option<Result<(), Error>> {
        let topic = &self.topic;
        if self.from.is_none() {
            return Some(Ok(()));
        }
        if let Some(error) = metadata.refusal(topic) {
            return Some(Err(error.clone()));
        }
        let (error, patience) = match metadata.view.partition_count(topic) {
            Some(count) => match self.indexes.iter().find(|index| !(0..count as i32).contains(index)) {
                Some(index) => (no_such_partition(topic, *index, count), MISSING_GRACE),
                None => return Some(Ok(())),
            },
            None if metadata.missing_for(topic, now).is_some() => (no_such_topic(topic), MISSING_GRACE),
            None => {
                let why = format!("no broker has answered about topic {topic:?}");
                (Error::new(ErrorKind::Unreachable, why), FIRST_CONTACT)
            }
        };
        (now >= self.since + patience).then_some(Err(error))
    }

    fn apply(&self, assignments: &mut Assignments, metadata: &Metadata, now: Instant) {
        let names = self.indexes.iter().map(|&index| TopicPartition { topic: self.topic.clone(), index });
        if let Some(start) = self.from {
            for name in names {
                assignments.want(name, start, None, Some(&self.promise));
            }
        } else {
            // An assignment made just before this call is carried out, however briefly.
            assignments.place_pending(metadata);
            assignments.revoke(names, Some(&self.promise), now);
        }
    }
}

impl Calls {
    pub(super) fn push(&mut self, call: Call) {
        self.0.push(call);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The topics of the calls that wait for metadata.
    pub(super) fn topics(&self) -> impl Iterator<Item = &TopicName> {
        self.0.iter().filter(|call| call.from.is_some()).map(|call| &call.topic)
    }

    /// Drops the calls to `assign`, because the runtime is stopping.
    pub(in crate::conductor) fn drop_assigns(&mut self) {
        self.0.retain(|call| call.from.is_none());
    }

    pub(in crate::conductor) fn carry_out(&mut self, assignments: &mut Assignments, metadata: &Metadata, now: Instant) {
        let mut waiting_topics = BTreeSet::new();
        for call in std::mem::take(&mut self.0) {
            let outcome = if waiting_topics.contains(&call.topic) { None } else { call.check(metadata, now) };
            let Some(outcome) = outcome else {
                waiting_topics.insert(call.topic.clone());
                self.0.push(call);
                continue;
            };
            if outcome.is_ok() {
                call.apply(assignments, metadata, now);
            }
            assignments.settle(call.promise, outcome);
        }
    }
}
