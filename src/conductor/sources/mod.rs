//! What this process has been told to read: by its configuration, by `run.partitions.file`, and through a `Handle`.

mod calls;
mod listing;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use self::calls::{Call, Calls};
use self::listing::{Listing, no_such_topic};
use super::Wiring;
use super::assignments::Assignments;
use crate::channel::Promise;
use crate::client::{Metadata, Wanted};
use crate::config::{Settings, Source};
use crate::ids::TopicName;
use crate::limits::MISSING_GRACE;
use crate::metrics::Problem;
use crate::metrics::status::ProblemKind;
use crate::partition::Start;

pub(super) struct Sources {
    settings: Arc<Settings>,
    /// Streams write no dead letters, so they have none.
    dead_letter_topic: Option<TopicName>,
    started_at: Instant,
    pub listing: Listing,
    pub calls: Calls,
    /// `run.partitions` is `none`, and `Handle::assign` has not been called yet.
    awaits_assign: bool,
}

impl Sources {
    pub(super) fn new(wiring: &Wiring, now: Instant) -> Self {
        let settings = Arc::clone(&wiring.settings);
        let source = &settings.run.source;
        Self {
            listing: Listing::new(source),
            calls: Calls::default(),
            awaits_assign: matches!(source, Source::Partitions(specs) if specs.is_empty()),
            dead_letter_topic: settings.run.dead_letter_topic.clone().filter(|_| !wiring.has_streams),
            started_at: now,
            settings,
        }
    }

    /// Takes a call to `Handle::assign`, or to `Handle::unassign` if `from` is `None`.
    pub(super) fn handle_call(
        &mut self,
        topic: TopicName,
        indexes: Vec<i32>,
        from: Option<Start>,
        promise: Promise,
        now: Instant,
    ) {
        if from.is_some() {
            self.awaits_assign = false;
        }
        self.calls.push(Call { topic, indexes, from, promise, since: now });
    }

    pub(super) fn awaits_assign(&self) -> bool {
        self.awaits_assign
    }

    /// Whether everything that has been named exists and has been passed on to the assignments.
    pub(super) fn is_complete(&self) -> bool {
        self.listing.is_complete() && self.calls.is_empty() && !self.awaits_assign
    }

    /// Whether something that has been named is not in the metadata yet.
    pub(super) fn awaits_metadata(&self, metadata: &Metadata) -> bool {
        let lacks_dead_letters = self.dead_letter_topic().is_some_and(|topic| metadata.view.missing.contains(topic));
        self.listing.lacks_topics() || !self.calls.is_empty() || lacks_dead_letters
    }

    /// The topics that metadata must cover: those in use, and those that the group needs.
    pub(super) fn wanted_topics(&self, for_group: Wanted, assignments: &Assignments) -> Wanted {
        match for_group {
            Wanted::Named(for_group) if !self.listing.has_pattern() => {
                let mut names = self.topics_in_use(assignments);
                names.extend(for_group);
                Wanted::Named(names.into_iter().collect())
            }
            _ => Wanted::All,
        }
    }

    /// The topics that are named, that match the pattern or that are still owned, and the one for dead letters.
    pub(super) fn topics_in_use(&self, assignments: &Assignments) -> BTreeSet<TopicName> {
        let named = self.listing.topics().chain(self.calls.topics()).chain(self.dead_letter_topic());
        let matching = self.listing.listed_topics().filter(|_| self.listing.has_pattern());
        named.chain(matching).chain(assignments.topics()).cloned().collect()
    }

    pub(super) fn problems(&self, metadata: &Metadata, now: Instant) -> Vec<Problem> {
        let mut problems = self.listing.problems();
        if self.awaits_assign && self.settings.run.until_end && now >= self.started_at + MISSING_GRACE {
            let text =
                "run.until=end cannot end yet: run.partitions lists nothing, and Handle::assign has not been called";
            problems.push(Problem::new(ProblemKind::Source, text));
        }
        if let Some(topic) = self.dead_letter_topic() {
            let missing = metadata.missing_for(topic, now).map(|_| no_such_topic(topic));
            if let Some(cause) = metadata.refusal(topic).or(missing.as_ref()) {
                let text = format!("the first dead letter will stop the runtime (run.dead.letter.topic): {cause}");
                problems.push(Problem::new(ProblemKind::DeadLetterTopic, text));
            }
        }
        problems
    }

    fn dead_letter_topic(&self) -> Option<&TopicName> {
        self.dead_letter_topic.as_ref()
    }
}
