//! What one lane has been given to fetch, and the Fetch request that says so.

use std::time::Duration;

use super::backlog::{Backlog, Pick};
use super::batches::LogShape;
use super::limits::{CATCH_UP_WAIT, LEAST_POLL_BYTES};
use super::planner::FetchOutcome;
use super::polls::{PollRole, PollSet};
use super::session::{FetchEntry, FetchSession};
use super::sizes::Sizes;
use super::state::FetchState;
use super::table::{FetchTable, LaneId};
use crate::config::FetchSettings;
use crate::wire::{FetchPartition, FetchRequest, millis};

#[derive(Debug)]
pub(super) struct LanePlan {
    pub id: LaneId,
    /// The partitions that have caught up.
    pub polled: PollSet,
    /// The partitions that are behind. They come first in the request.
    pub picks: Vec<Pick>,
    /// How long the broker may hold the request.
    pub wait: Duration,
    session: FetchSession,
}

/// What the planner knows that a request depends on.
pub(super) struct RequestInputs<'a> {
    pub settings: &'a FetchSettings,
    pub sizes: &'a Sizes,
    pub table: &'a FetchTable,
    pub backlogs: &'a [Backlog],
    pub typical: Option<LogShape>,
    pub most_tailing: usize,
}

impl LanePlan {
    pub(super) fn new(id: LaneId) -> Self {
        Self {
            id,
            polled: PollSet::default(),
            picks: Vec::new(),
            wait: Duration::ZERO,
            session: FetchSession::default(),
        }
    }

    pub(super) fn is_tailing(&self) -> bool {
        self.polled.role == PollRole::Tailing
    }

    pub(super) fn is_catching_up(&self) -> bool {
        !self.picks.is_empty()
    }

    /// Whether it is catching up on records that the broker takes long to find.
    pub(super) fn is_slow(&self) -> bool {
        self.is_catching_up() && self.wait > CATCH_UP_WAIT
    }

    /// A poll for a partition whose end is not known is small. Its reply says who is behind, and a large one would keep
    /// that news back for many round trips.
    pub(super) fn has_new_partition(&self, table: &FetchTable) -> bool {
        self.polled.keys.iter().any(|key| table.get(*key).is_some_and(|state| state.is_new))
    }

    pub(super) fn request(&mut self, inputs: &RequestInputs<'_>) -> FetchRequest {
        let RequestInputs { settings, sizes, table, backlogs, typical, .. } = *inputs;
        let mut entries = Vec::with_capacity(self.picks.len() + self.polled.keys.len());
        for pick in &self.picks {
            entries.extend(table.get(pick.key).map(|state| entry(state, pick.fetch_offset, pick.max_bytes)));
        }
        for state in self.polled.keys.iter().filter_map(|key| table.get(*key)) {
            let max_bytes = state.request_bytes(&backlogs[state.worker()].budget, sizes, typical);
            entries.push(entry(state, state.position(), max_bytes));
        }
        let max_bytes = self.max_bytes(inputs);
        let mut request = FetchRequest {
            max_wait_ms: millis(self.wait),
            min_bytes: if self.is_catching_up() { 1 } else { saturate(settings.min_bytes.min(max_bytes)) },
            max_bytes: saturate(max_bytes),
            read_committed: settings.read_committed,
            rack_id: settings.rack.clone().unwrap_or_default(),
            ..Default::default()
        };
        self.session.shape(entries, &mut request);
        request
    }

    fn max_bytes(&self, inputs: &RequestInputs<'_>) -> usize {
        let RequestInputs { settings, sizes, .. } = inputs;
        // Long polls reserve nothing, so those of all brokers together ask for about a window. What exceeds that is
        // caught up on.
        let brokers = inputs.backlogs.first().map_or(1, |backlog| backlog.budget.senders.max(1));
        let polled = if self.polled.keys.is_empty() {
            0
        } else if self.has_new_partition(inputs.table) {
            LEAST_POLL_BYTES.min(sizes.reply)
        } else {
            let part_of_window = sizes.window / inputs.most_tailing / brokers;
            part_of_window.max(LEAST_POLL_BYTES).max(settings.min_bytes).min(sizes.reply)
        };
        let picked: usize = self.picks.iter().map(|pick| pick.max_bytes).sum();
        (picked + polled).min(sizes.reply + sizes.part_limit).min(settings.max_bytes)
    }

    pub(super) fn handle_outcome(&mut self, outcome: FetchOutcome) {
        match outcome {
            FetchOutcome::Answered { session_id, partitions, .. } => self.session.handle_reply(session_id, partitions),
            FetchOutcome::Failed => self.session.reset(),
        }
    }
}

fn entry(state: &FetchState, fetch_offset: i64, max_bytes: usize) -> FetchEntry {
    let name = state.cursor.partition.name();
    let entry = FetchPartition {
        partition: name.index,
        current_leader_epoch: state.cursor.leader_epoch,
        fetch_offset,
        partition_max_bytes: saturate(max_bytes),
    };
    FetchEntry { topic: name.topic.clone(), topic_id: state.cursor.topic_id, entry }
}

fn saturate(number: usize) -> i32 {
    i32::try_from(number).unwrap_or(i32::MAX)
}
