//! Keeps the board true, and logs each problem once.

use std::collections::BTreeMap;
use std::time::Instant;

use super::Hub;
use crate::client::Peer;
use crate::error::Error;
use crate::group::Member;
use crate::ids::BrokerId;
use crate::limits::{MISSING_GRACE, NAMED_PARTITIONS, REPORT_INTERVAL, SECOND_OPINION};
use crate::metrics::status::State;
use crate::partition::{Partition, Waiting};

pub(super) struct Report {
    /// `None` is at once.
    due: Option<Instant>,
    problems: Vec<String>,
    /// What fetchers last said of their brokers, and when.
    unreachable: BTreeMap<BrokerId, (Error, Instant)>,
    /// Since when some partition has had no leader.
    leaderless: Option<Instant>,
    has_all_starts: bool,
    has_logged_share: bool,
}

impl Report {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            due: Some(now),
            problems: Vec::new(),
            unreachable: BTreeMap::new(),
            leaderless: None,
            has_all_starts: false,
            has_logged_share: false,
        }
    }

    pub(super) fn hurry(&mut self) {
        self.due = None;
    }

    pub(super) fn note_unreachable(&mut self, broker: BrokerId, error: Error, now: Instant) {
        self.unreachable.insert(broker, (error, now));
    }
}

impl Hub {
    pub(super) fn publish(&mut self, now: Instant) {
        let has_changed = std::mem::take(&mut self.assignments.has_changed);
        let partitions = has_changed.then(|| self.assignments.partitions().cloned().collect());
        if has_changed || !self.report.has_all_starts {
            // A start at `latest` counts once it is committed: until then a restart would skip records.
            let commit = &self.wiring.settings.run.commit;
            let start =
                |p: &Partition| if commit.covers(p.topic()) { p.shared().conductor.committed.get() } else { Some(0) };
            self.report.has_all_starts =
                self.assignments.partitions().all(|p| p.shared().worker.start.get().and(start(p)).is_some());
        }
        self.report.has_logged_share &= !has_changed;
        if !self.report.has_logged_share && self.member.is_some() && self.stop.is_none() && self.is_settled() {
            self.log_share();
        }
        let problems = self.report.due.is_none_or(|due| due <= now).then(|| self.list_problems(now));
        let ready = (self.is_settled() || self.awaits_assign) && self.report.has_all_starts;
        let (group, routed) = (self.member.as_ref().map(Member::status), &self.router.counters);

        let mut published = self.wiring.status.lock();
        published.state = match (self.stop, self.metadata.view.revision) {
            (Some(_), _) => State::Draining,
            (None, 0) => State::Starting,
            (None, _) => State::Running,
        };
        (published.ready, published.group) = (ready, group);
        let counters = &mut published.counters;
        (counters.leader_moves, counters.gaps, counters.truncations) =
            (routed.leader_moves, routed.gaps, routed.truncations);
        partitions.into_iter().for_each(|partitions| published.partitions = partitions);
        problems.into_iter().for_each(|problems| published.problems = problems);
    }

    fn log_share(&mut self) {
        let names: Vec<_> = self.assignments.partitions().take(NAMED_PARTITIONS).map(Partition::to_string).collect();
        let names = match self.assignments.partitions().count() - names.len() {
            0 if names.is_empty() => "no partitions".into(),
            0 => names.join(", "),
            others => format!("{} and {others} more", names.join(", ")),
        };
        tracing::info!("this member of the group owns {names}");
        self.report.has_logged_share = true;
    }

    fn list_problems(&mut self, now: Instant) -> Vec<String> {
        let mut problems = self.connection_problems(now);
        problems.extend(self.listing.problems());
        problems.extend(self.metadata.problems(now));
        problems.extend(self.router.problems());
        problems.extend(self.locator.iter().filter_map(|locator| locator.problem()).map(|error| error.to_string()));
        problems.extend(self.committer.problem().map(|error| format!("commits are failing: {error}")));
        problems.extend(self.assignments.broken().take(NAMED_PARTITIONS).map(Error::to_string));
        let mut stalled = self.router.stalled(Waiting::Leader).chain(self.router.stalled(Waiting::Topic));
        let first = stalled.next();
        self.report.leaderless = first.map(|_| self.report.leaderless.unwrap_or(now));
        if let Some(first) = first.filter(|_| self.report.leaderless.is_some_and(|since| now >= since + MISSING_GRACE))
        {
            let others = if stalled.next().is_some() { " and other partitions" } else { "" };
            problems.push(format!("there is no leader to read {first}{others} from"));
        }
        problems.iter().filter(|new| !self.report.problems.contains(new)).for_each(|new| tracing::warn!("{new}"));
        if problems.is_empty() && !self.report.problems.is_empty() && self.stop.is_none() {
            tracing::info!("no problems remain");
        }
        self.report.due = Some(now + REPORT_INTERVAL);
        self.report.problems.clone_from(&problems);
        problems
    }

    fn connection_problems(&mut self, now: Instant) -> Vec<String> {
        self.report.unreachable.retain(|_, (_, since)| now < *since + MISSING_GRACE);
        if self.contacts.cut_off_since().is_some_and(|since| now >= since + SECOND_OPINION) {
            return vec![self.contacts.unreachable().to_string()];
        }
        let mut problems = Vec::new();
        for peer in self.router.peers() {
            let Peer::Broker(broker) = peer else { continue };
            let cause =
                self.contacts.trouble(peer, now).or(self.report.unreachable.get(&broker).map(|(error, _)| error));
            problems.extend(cause.map(|cause| format!("cannot reach broker {broker}: {cause}")));
        }
        let offsets = self
            .contacts
            .trouble(Peer::Offsets, now)
            .filter(|_| self.committer.has_work() || self.router.peers().any(|peer| peer == Peer::Offsets));
        let coordinator = self.contacts.trouble(Peer::Membership, now).or(offsets);
        problems.extend(coordinator.map(|cause| format!("cannot reach the group's coordinator: {cause}")));
        problems
    }
}
