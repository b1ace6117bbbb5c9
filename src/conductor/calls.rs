//! `Handle::assign` and `unassign`: each waits for metadata if it must, and those on one topic keep their order.

use std::collections::VecDeque;
use std::time::Instant;

use super::assignments::Assignments;
use super::listing::{no_such_partition, no_such_topic};
use crate::channel::Promise;
use crate::client::Metadata;
use crate::error::{Error, ErrorKind};
use crate::ids::{TopicName, TopicPartition};
use crate::limits::{FIRST_CONTACT, MISSING_GRACE};
use crate::partition::Start;

pub(super) struct Call {
    pub topic: TopicName,
    pub indexes: Vec<i32>,
    /// `None` to unassign.
    pub from: Option<Start>,
    pub promise: Promise,
    pub since: Instant,
}

#[derive(Default)]
pub(super) struct Calls(pub VecDeque<Call>);

impl Call {
    /// `None` while it must wait.
    fn verdict(&self, metadata: &Metadata, now: Instant) -> Option<Result<(), Error>> {
        let (topic, waited) = (&self.topic, now.saturating_duration_since(self.since));
        if self.from.is_none() {
            return Some(Ok(()));
        }
        if let Some(error) = metadata.refusal(topic) {
            return Some(Err(error.clone()));
        }
        let (error, patience) = match metadata.view.topics.get(topic).map(|known| known.partitions.len()) {
            Some(count) => match self.indexes.iter().find(|index| !(0..count as i32).contains(index)) {
                Some(index) => (no_such_partition(topic, *index, count), MISSING_GRACE),
                None => return Some(Ok(())),
            },
            None if metadata.missing_for(topic, now).is_some() => (no_such_topic(topic), MISSING_GRACE),
            None => (
                Error::new(ErrorKind::Unreachable, format!("no broker has answered about topic {topic:?}")),
                FIRST_CONTACT,
            ),
        };
        (waited >= patience).then_some(Err(error))
    }
}

impl Calls {
    pub(super) fn topics(&self) -> impl Iterator<Item = &TopicName> {
        self.0.iter().filter(|call| call.from.is_some()).map(|call| &call.topic)
    }

    pub(super) fn carry_out(&mut self, assignments: &mut Assignments, metadata: &Metadata, now: Instant) {
        let mut held_up = Vec::new();
        for call in std::mem::take(&mut self.0) {
            let is_behind = held_up.contains(&call.topic);
            let Some(verdict) = call.verdict(metadata, now).filter(|_| !is_behind) else {
                held_up.extend((!is_behind).then(|| call.topic.clone()));
                self.0.push_back(call);
                continue;
            };
            let names = call.indexes.iter().map(|&index| TopicPartition { topic: call.topic.clone(), index });
            match call.from {
                _ if verdict.is_err() => {}
                Some(start) => names.for_each(|name| assignments.want(name, start, None, Some(&call.promise))),
                None => {
                    assignments.grant(metadata); // An assignment just before this is carried out, however briefly.
                    assignments.revoke(names, Some(&call.promise), now);
                }
            }
            assignments.settle(call.promise, verdict);
        }
    }
}
