//! The partitions that were given up before `run.until=end` had read them to their end.
//!
//! Usually another member reads the rest. But a deleted topic's partitions are given up too, and then the run must fail.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use crate::client::Metadata;
use crate::error::{Error, ErrorKind};
use crate::ids::{TopicId, TopicName, TopicPartition};
use crate::limits::MISSING_GRACE;

#[derive(Default)]
pub(in crate::conductor) struct Unread(BTreeMap<(TopicName, TopicId), UnreadTopic>);

#[derive(Default)]
struct UnreadTopic {
    indexes: BTreeSet<i32>,
    /// Only metadata from this time on can show that the topic has outlasted the newest of these losses.
    since: Option<Instant>,
}

impl Unread {
    pub(super) fn insert(&mut self, name: &TopicPartition, id: TopicId) {
        let topic = self.0.entry((name.topic.clone(), id)).or_default();
        topic.indexes.insert(name.index);
        topic.since = None;
    }

    /// The partition has come back, and has been read to its end.
    pub(super) fn remove(&mut self, name: &TopicPartition, id: TopicId) {
        if let Some(topic) = self.0.get_mut(&(name.topic.clone(), id)) {
            topic.indexes.remove(&name.index);
        }
    }

    /// Returns whether all their topics are known to exist still. It fails if one has been deleted.
    pub(in crate::conductor) fn check(&mut self, metadata: &Metadata, now: Instant) -> Result<bool, Error> {
        let mut is_certain = true;
        for ((name, id), topic) in &mut self.0 {
            let Some(&index) = topic.indexes.first() else { continue };
            let missing_for = metadata.missing_for(name, now);
            if id.differs_from(metadata.view.topic_id(name)) || missing_for.is_some_and(|time| time >= MISSING_GRACE) {
                let why = "the topic was deleted before run.until=end had read it to its end";
                let partition = TopicPartition { topic: name.clone(), index };
                return Err(Error::new(ErrorKind::UnknownTopic, why).in_partition(&partition));
            }
            let since = *topic.since.get_or_insert(now);
            is_certain &= missing_for.is_none() && metadata.as_of().is_some_and(|time| time >= since);
        }
        Ok(is_certain)
    }
}
