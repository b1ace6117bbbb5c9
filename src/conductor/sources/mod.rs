//! What this process has been told to read: by its configuration, by `run.partitions.file`, and through a `Handle`.

mod calls;
mod listing;

use std::collections::BTreeSet;
use std::time::Instant;

use self::calls::{Call, Calls};
use self::listing::Listing;
use super::assignments::Assignments;
use crate::channel::Promise;
use crate::client::Wanted;
use crate::config::Source;
use crate::ids::TopicName;
use crate::partition::Start;

pub(super) struct Sources {
    pub listing: Listing,
    pub calls: Calls,
    /// `run.partitions` is `none`, and `Handle::assign` has not been called yet.
    awaits_assign: bool,
}

impl Sources {
    pub(super) fn new(source: &Source) -> Self {
        Self {
            listing: Listing::new(source),
            calls: Calls::default(),
            awaits_assign: matches!(source, Source::Partitions(specs) if specs.is_empty()),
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
    pub(super) fn awaits_metadata(&self) -> bool {
        self.listing.lacks_topics() || !self.calls.is_empty()
    }

    /// The topics that metadata must cover: those named here, those that the group needs, and those still owned.
    pub(super) fn wanted_topics(&self, for_group: Wanted, assignments: &Assignments) -> Wanted {
        match for_group {
            Wanted::Named(for_group) if !self.listing.has_pattern() => {
                let own = self.listing.topics().chain(self.calls.topics()).chain(assignments.topics());
                let names: BTreeSet<_> = own.cloned().chain(for_group).collect();
                Wanted::Named(names.into_iter().collect())
            }
            _ => Wanted::All,
        }
    }
}
