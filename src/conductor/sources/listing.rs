//! Turns the topics and partitions that the configuration names into those that exist.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::time::Instant;

use crate::client::Metadata;
use crate::conductor::assignments::Assignments;
use crate::config::{PartitionSpec, Source, Subscription};
use crate::error::{Error, ErrorKind};
use crate::ids::{TopicName, TopicPartition};
use crate::limits::{DELETED_GRACE, MISSING_GRACE};
use crate::metrics::Problem;
use crate::metrics::status::ProblemKind;
use crate::partition::Start;

/// Partitions, each with the start to use if it has no commit.
type Selection = BTreeMap<TopicPartition, Option<Start>>;

#[derive(Default)]
pub(in crate::conductor) struct Listing {
    /// What is named. It is `None` until the partitions file has been read.
    specs: Option<Vec<PartitionSpec>>,
    /// The subscription, if it has a pattern.
    subscription: Option<Subscription>,
    /// What the file now says, until metadata has confirmed it.
    candidate: Option<Vec<PartitionSpec>>,
    file_error: Option<Error>,
    /// The partitions that the last resolution selected.
    listed: BTreeSet<TopicPartition>,
    /// The topics of those partitions.
    listed_topics: BTreeSet<TopicName>,
    /// One error for each thing that is named and does not exist.
    absent: Vec<Error>,
    absent_since: Option<Instant>,
    /// Metadata has answered for all that is named.
    is_resolved: bool,
    matches_nothing: bool,
    /// The revision of the view that the last resolution used.
    revision: Option<u64>,
}

pub(in crate::conductor) struct Changes {
    added: Selection,
    removed: Vec<TopicPartition>,
}

impl Changes {
    pub(in crate::conductor) fn apply(self, assignments: &mut Assignments, now: Instant) {
        assignments.revoke(self.removed, None, now);
        for (name, fallback) in self.added {
            assignments.want(name, Start::Committed, fallback, None);
        }
    }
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
    pub(in crate::conductor) fn handle_file(&mut self, specs: Result<Vec<PartitionSpec>, Error>) {
        self.file_error = specs.as_ref().err().cloned();
        self.candidate = specs.ok();
    }

    pub(super) fn has_pattern(&self) -> bool {
        self.subscription.is_some()
    }

    pub(super) fn topics(&self) -> impl Iterator<Item = &TopicName> {
        self.specs.iter().chain(&self.candidate).flatten().map(|spec| &spec.topic)
    }

    pub(super) fn listed_topics(&self) -> impl Iterator<Item = &TopicName> {
        self.listed_topics.iter()
    }

    /// Returns `None` unless the metadata or the file has changed.
    pub(in crate::conductor) fn resolve(
        &mut self,
        metadata: &Metadata,
        now: Instant,
    ) -> Result<Option<Changes>, Error> {
        self.accept_candidate(metadata, now);
        let revision = metadata.view.revision;
        if self.specs.is_none() || self.revision == Some(revision) {
            return Ok(None);
        }
        self.revision = Some(revision);
        self.is_resolved = revision > 0;
        let mut selection = self.select_named(metadata, now)?;
        self.select_matching(&mut selection, metadata, now);
        self.absent_since = if self.absent.is_empty() { None } else { self.absent_since.or(Some(now)) };

        let removed = self.listed.extract_if(.., |name| !selection.contains_key(name)).collect();
        self.listed_topics = selection.keys().map(|name| name.topic.clone()).collect();
        selection.retain(|name, _| !self.listed.contains(name));
        self.listed.extend(selection.keys().cloned());
        Ok(Some(Changes { added: selection, removed }))
    }

    /// Whether all that is named exists, and is listed.
    pub(super) fn is_complete(&self) -> bool {
        self.is_resolved && self.absent.is_empty()
    }

    pub(super) fn lacks_topics(&self) -> bool {
        !self.absent.is_empty() || self.candidate.is_some()
    }

    /// What keeps `run.until=end` from ever being reached.
    pub(in crate::conductor) fn obstacle(&self, now: Instant) -> Option<&Error> {
        if self.specs.is_none() {
            return self.file_error.as_ref();
        }
        let has_lasted = self.absent_since.is_some_and(|since| now >= since + MISSING_GRACE);
        self.absent.first().filter(|_| has_lasted)
    }

    pub(super) fn problems(&self) -> Vec<Problem> {
        let mut problems: Vec<_> =
            self.absent.iter().map(|error| Problem::new(ProblemKind::MissingTopic, error)).collect();
        if let Some(error) = &self.file_error {
            problems
                .push(Problem::new(ProblemKind::Source, format!("run.partitions.file is ignored for now: {error}")));
        }
        if self.matches_nothing
            && let Some(Subscription { pattern: Some(pattern), .. }) = &self.subscription
        {
            let text = format!("no topic matches run.pattern {:?}", pattern.text);
            problems.push(Problem::new(ProblemKind::MissingTopic, text));
        }
        problems
    }

    /// Takes up what the file says. If that names something that does not exist, the partitions already owned are kept,
    /// because a typing mistake must not cost their ownership.
    fn accept_candidate(&mut self, metadata: &Metadata, now: Instant) {
        let Some(candidate) = &self.candidate else { return };
        if !self.listed.is_empty() {
            for PartitionSpec { topic, indexes, .. } in candidate {
                let last = indexes.as_ref().map_or(0, |indexes| *indexes.end());
                self.file_error = match metadata.view.partition_count(topic) {
                    Some(count) if (last as usize) < count => continue,
                    Some(count) => Some(no_such_partition(topic, last, count)),
                    None if metadata.missing_for(topic, now).is_some() => Some(no_such_topic(topic)),
                    None => metadata.refusal(topic).cloned(),
                };
                return;
            }
        }
        self.specs = self.candidate.take();
        self.file_error = None;
        self.revision = None;
    }

    /// Selects the partitions that the specs name, and notes those that do not exist.
    fn select_named(&mut self, metadata: &Metadata, now: Instant) -> Result<Selection, Error> {
        self.absent.clear();
        let mut selection = Selection::new();
        for PartitionSpec { topic, indexes, fallback } in self.specs.iter().flatten() {
            if let Some(error) = metadata.refusal(topic) {
                return Err(error.clone());
            }
            let name = |index| TopicPartition { topic: topic.clone(), index };
            let (first, last) = indexes.clone().map_or((0, i32::MAX), RangeInclusive::into_inner);
            let Some(count) = metadata.view.partition_count(topic) else {
                // What is listed stays so while its topic is missing.
                selection.extend(self.listed.range(name(first)..=name(last)).map(|old| (old.clone(), *fallback)));
                match metadata.missing_for(topic, now) {
                    Some(_) => self.absent.push(no_such_topic(topic)),
                    None => self.is_resolved = false,
                }
                continue;
            };
            let existing = first..=last.min(count as i32 - 1);
            selection.extend(existing.map(|index| (name(index), *fallback)));
            if indexes.is_some() && last as usize >= count {
                self.absent.push(no_such_partition(topic, first.max(count as i32), count));
            }
        }
        Ok(selection)
    }

    /// Adds the partitions of the topics that match `run.pattern`, and of those that did until a moment ago.
    fn select_matching(&mut self, selection: &mut Selection, metadata: &Metadata, now: Instant) {
        let Some(subscription) = &self.subscription else { return };
        for (name, topic) in &metadata.view.topics {
            if subscription.covers(name, topic.internal) {
                let indexes = 0..topic.partitions.len() as i32;
                selection.extend(indexes.map(|index| (TopicPartition { topic: name.clone(), index }, None)));
            }
        }
        let may_return =
            |old: &&TopicPartition| metadata.missing_for(&old.topic, now).is_some_and(|time| time < DELETED_GRACE);
        selection.extend(self.listed.iter().filter(may_return).map(|old| (old.clone(), None)));
        self.matches_nothing = self.is_resolved && selection.is_empty();
    }
}
