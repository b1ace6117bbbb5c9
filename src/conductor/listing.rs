//! Turns the topics and partitions that the configuration names into those that exist.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use crate::client::Metadata;
use crate::config::{PartitionSpec, Source, Subscription};
use crate::error::{Error, ErrorKind};
use crate::ids::{TopicName, TopicPartition};
use crate::limits::{DELETED_GRACE, MISSING_GRACE};
use crate::partition::Start;

#[derive(Default)]
pub(super) struct Listing {
    /// `None` until the partitions file has been read.
    specs: Option<Vec<PartitionSpec>>,
    /// Only if it has a pattern.
    subscription: Option<Subscription>,
    /// What the file says, until metadata has confirmed it.
    candidate: Option<Vec<PartitionSpec>>,
    file_error: Option<Error>,
    listed: BTreeSet<TopicPartition>,
    /// What is named and does not exist, and since when something has not.
    absent: Vec<Error>,
    absent_since: Option<Instant>,
    /// Metadata has answered for all that is named.
    is_resolved: bool,
    matches_nothing: bool,
    revision: Option<u64>,
}

pub(super) struct Changes {
    /// With the start to use if there is no commit.
    pub added: Vec<(TopicPartition, Option<Start>)>,
    pub removed: Vec<TopicPartition>,
}

pub(super) fn no_such_topic(topic: &str) -> Error {
    Error::new(ErrorKind::UnknownTopic, format!("topic {topic:?} does not exist"))
}

pub(super) fn no_such_partition(topic: &TopicName, index: i32, count: usize) -> Error {
    let why = format!("the partition does not exist: its topic has {count}, numbered from 0");
    Error::new(ErrorKind::UnknownTopic, why).in_partition(&TopicPartition { topic: topic.clone(), index })
}

impl Listing {
    pub(super) fn new(source: &Source) -> Self {
        let whole = |topic: &TopicName| PartitionSpec { topic: topic.clone(), indexes: None, fallback: None };
        match source {
            Source::Subscription(subscription) => Self {
                specs: Some(subscription.topics.iter().map(whole).collect()),
                subscription: subscription.pattern.is_some().then(|| subscription.clone()),
                ..Self::default()
            },
            Source::Partitions(specs) => Self { specs: Some(specs.clone()), ..Self::default() },
            Source::File(_) => Self::default(),
        }
    }

    /// A file that cannot be used changes nothing.
    pub(super) fn handle_file(&mut self, specs: Result<Vec<PartitionSpec>, Error>) {
        (self.candidate, self.file_error) = (specs.as_ref().ok().cloned(), specs.err());
    }

    /// Takes up what the file says, unless it names what does not exist: a slip must not cost the ownership.
    fn vet_candidate(&mut self, metadata: &Metadata, now: Instant) {
        for PartitionSpec { topic, indexes, .. } in self.candidate.iter().flatten().filter(|_| !self.listed.is_empty())
        {
            let last = indexes.as_ref().map_or(0, |indexes| *indexes.end());
            self.file_error = match metadata.view.topics.get(topic).map(|known| known.partitions.len()) {
                Some(count) if (last as usize) < count => continue,
                Some(count) => Some(no_such_partition(topic, last, count)),
                None if metadata.missing_for(topic, now).is_some() => Some(no_such_topic(topic)),
                None => metadata.refusal(topic).cloned(),
            };
            return;
        }
        if let Some(specs) = self.candidate.take() {
            (self.specs, self.file_error, self.revision) = (Some(specs), None, None);
        }
    }

    pub(super) fn has_pattern(&self) -> bool {
        self.subscription.is_some()
    }

    pub(super) fn topics(&self) -> impl Iterator<Item = &TopicName> {
        self.specs.iter().chain(&self.candidate).flatten().map(|spec| &spec.topic)
    }

    /// `None` unless the metadata or the file has changed. What is listed stays so while its topic is missing.
    pub(super) fn resolve(&mut self, metadata: &Metadata, now: Instant) -> Result<Option<Changes>, Error> {
        self.vet_candidate(metadata, now);
        let view = &metadata.view;
        let Some(specs) = self.specs.as_ref().filter(|_| self.revision != Some(view.revision)) else { return Ok(None) };
        (self.revision, self.is_resolved) = (Some(view.revision), view.revision > 0);
        self.absent.clear();
        let mut wanted = BTreeMap::new();
        for PartitionSpec { topic, indexes, fallback } in specs {
            metadata.refusal(topic).cloned().map_or(Ok(()), Err)?;
            let name = |index| TopicPartition { topic: topic.clone(), index };
            let (first, last) = indexes.clone().map_or((0, i32::MAX), std::ops::RangeInclusive::into_inner);
            wanted.extend(self.listed.range(name(first)..=name(last)).map(|old| (old.clone(), *fallback)));
            match view.topics.get(topic).map(|known| known.partitions.len()) {
                Some(count) => {
                    wanted.extend(
                        (first..=last).take_while(|index| (*index as usize) < count).map(|i| (name(i), *fallback)),
                    );
                    let beyond = indexes.is_some() && last as usize >= count;
                    self.absent.extend(beyond.then(|| no_such_partition(topic, first.max(count as i32), count)));
                }
                None if metadata.missing_for(topic, now).is_some() => self.absent.push(no_such_topic(topic)),
                None => self.is_resolved = false,
            }
        }
        if let Some(subscription) = &self.subscription {
            for (topic, known) in view.topics.iter().filter(|(name, known)| subscription.covers(name, known.internal)) {
                wanted.extend(
                    (0..known.partitions.len() as i32)
                        .map(|index| (TopicPartition { topic: topic.clone(), index }, None)),
                );
            }
            let may_return =
                |old: &&TopicPartition| metadata.missing_for(&old.topic, now).is_some_and(|time| time < DELETED_GRACE);
            wanted.extend(self.listed.iter().filter(may_return).map(|old| (old.clone(), None)));
            self.matches_nothing = self.is_resolved && wanted.is_empty();
        }
        self.absent_since = (!self.absent.is_empty()).then(|| self.absent_since.unwrap_or(now));
        let removed = self.listed.extract_if(.., |old| !wanted.contains_key(old)).collect();
        let added = wanted.into_iter().filter(|(name, _)| self.listed.insert(name.clone())).collect();
        Ok(Some(Changes { added, removed }))
    }

    /// Whether all that is named exists, and is listed.
    pub(super) fn is_complete(&self) -> bool {
        self.is_resolved && self.absent.is_empty()
    }

    pub(super) fn lacks_topics(&self) -> bool {
        !self.absent.is_empty() || self.candidate.is_some()
    }

    /// What keeps `run.until=end` from ever being reached.
    pub(super) fn obstacle(&self, now: Instant) -> Option<&Error> {
        let lasts = self.absent_since.is_some_and(|since| now >= since + MISSING_GRACE);
        self.absent.first().filter(|_| lasts).or(self.file_error.as_ref().filter(|_| self.specs.is_none()))
    }

    pub(super) fn problems(&self) -> impl Iterator<Item = String> {
        let file = self.file_error.iter().map(|error| format!("run.partitions.file is ignored for now: {error}"));
        let pattern =
            self.subscription.iter().flat_map(|subscription| &subscription.pattern).filter(|_| self.matches_nothing);
        let pattern = pattern.map(|pattern| format!("no topic matches run.pattern {:?}", pattern.text));
        self.absent.iter().map(Error::to_string).chain(file).chain(pattern)
    }
}
