//! Publishes the status, and logs each problem once. It only reads the other state machines.

use std::collections::BTreeMap;
use std::time::Instant;

use super::Wiring;
use super::assignments::Assignments;
use super::router::Router;
use super::sources::Sources;
use super::stalls::StallDetector;
use super::watchdog::Watchdog;
use crate::client::{ClusterCache, Peer};
use crate::commit::Committer;
use crate::error::Error;
use crate::group::Member;
use crate::ids::BrokerId;
use crate::limits::{MISSING_GRACE, NAMED_PARTITIONS, REPORT_INTERVAL, SECOND_OPINION};
use crate::metrics::Problem;
use crate::metrics::status::{ProblemKind, State};
use crate::partition::Partition;

/// What the reporter reads.
pub(super) struct Observed<'a> {
    pub cluster: &'a ClusterCache,
    pub sources: &'a Sources,
    pub member: Option<&'a Member>,
    pub assignments: &'a Assignments,
    pub router: &'a Router,
    pub committer: &'a Committer,
    pub watchdog: &'a Watchdog,
    pub stalls: &'a StallDetector,
    /// The set of owned partitions has changed since the last report.
    pub has_new_partitions: bool,
    /// A partition has set out for another worker since the last report.
    pub has_begun_move: bool,
    /// This process has all that it is meant to read.
    pub is_settled: bool,
    pub is_stopping: bool,
}

pub(super) struct Reporter {
    wiring: Wiring,
    /// When to list the problems again, or `None` for the next report.
    problems_due: Option<Instant>,
    problems: Vec<Problem>,
    /// Why a fetcher last failed to reach its broker, and when.
    unreachable: BTreeMap<BrokerId, (Error, Instant)>,
    /// Since when some partition has had no leader.
    leaderless_since: Option<Instant>,
    /// Every owned partition knows where it starts.
    has_all_starts: bool,
    has_logged_assignment: bool,
    /// A move between workers leaves a process ready, unless it lasts beyond this time.
    move_ends_by: Option<Instant>,
}

impl Reporter {
    pub(super) fn new(wiring: Wiring) -> Self {
        Self {
            wiring,
            problems_due: None,
            problems: Vec::new(),
            unreachable: BTreeMap::new(),
            leaderless_since: None,
            has_all_starts: false,
            has_logged_assignment: false,
            move_ends_by: None,
        }
    }

    /// Has the next report list the problems anew.
    pub(super) fn hurry(&mut self) {
        self.problems_due = None;
    }

    pub(super) fn handle_unreachable(&mut self, broker: BrokerId, error: Error, now: Instant) {
        self.unreachable.insert(broker, (error, now));
    }

    pub(super) fn publish(&mut self, observed: &Observed<'_>, now: Instant) {
        let Observed { assignments, has_new_partitions, is_settled, is_stopping, .. } = *observed;
        if has_new_partitions {
            self.has_all_starts = false;
            self.has_logged_assignment = false;
        }
        if !self.has_all_starts {
            self.has_all_starts = assignments.partitions().all(|partition| self.has_start(partition));
        }
        if !self.has_logged_assignment && observed.member.is_some() && is_settled && !is_stopping {
            log_assignment(assignments);
            self.has_logged_assignment = true;
        }
        let are_problems_due = self.problems_due.is_none_or(|due| due <= now);
        if are_problems_due {
            self.update_problems(observed, now);
        }
        let partitions = has_new_partitions.then(|| assignments.partitions().cloned().collect());
        let group = observed.member.map(Member::status);
        let is_ready = (is_settled || observed.sources.awaits_assign()) && self.has_all_starts;
        if observed.has_begun_move {
            self.move_ends_by = Some(now + self.wiring.settings.run.drain);
        } else if is_ready {
            self.move_ends_by = None;
        }
        let is_moving = self.move_ends_by.is_some_and(|time| now < time);

        let mut published = self.wiring.status.lock();
        published.state = match observed.cluster.view().revision {
            _ if is_stopping => State::Draining,
            0 => State::Starting,
            _ => State::Running,
        };
        published.ready = is_ready || (published.ready && is_moving);
        published.group = group;
        let routed = observed.router.counters();
        published.counters.leader_moves = routed.leader_moves;
        published.counters.gaps = routed.gaps;
        published.counters.truncations = routed.truncations;
        if let Some(partitions) = partitions {
            published.partitions = partitions;
        }
        if are_problems_due {
            published.problems.clone_from(&self.problems);
        }
    }

    /// A start at `latest` counts only once it is committed, because until then a restart would skip records.
    fn has_start(&self, partition: &Partition) -> bool {
        let shared = partition.shared();
        let needs_commit = self.wiring.settings.run.commit.covers(partition.topic());
        shared.worker.start.get().is_some() && (!needs_commit || shared.conductor.committed.get().is_some())
    }

    fn update_problems(&mut self, observed: &Observed<'_>, now: Instant) {
        let of_kind = |kind| move |text| Problem::new(kind, text);
        let unreachable = self.connection_problems(observed, now);
        let mut problems: Vec<_> = unreachable.into_iter().map(of_kind(ProblemKind::Unreachable)).collect();
        problems.extend(observed.sources.problems(&observed.cluster.metadata, now));
        problems.extend(observed.cluster.problems(now));
        problems.extend(observed.router.problems(now).map(of_kind(ProblemKind::Refused)));
        problems.extend(observed.committer.problems(now));
        let broken = observed.assignments.broken().take(NAMED_PARTITIONS);
        problems.extend(broken.map(|error| Problem::new(ProblemKind::CorruptBatch, error)));
        problems.extend(self.leader_problem(observed.router, now).map(of_kind(ProblemKind::NoLeader)));
        problems.extend(observed.watchdog.problems());
        problems.extend(observed.stalls.problems().iter().cloned());

        for problem in problems.iter().filter(|problem| !self.problems.contains(problem)) {
            tracing::warn!("{}", problem.text);
        }
        if problems.is_empty() && !self.problems.is_empty() && !observed.is_stopping {
            tracing::info!("no problems remain");
        }
        self.problems = problems;
        self.problems_due = Some(now + REPORT_INTERVAL);
    }

    fn leader_problem(&mut self, router: &Router, now: Instant) -> Option<String> {
        let mut stalled = router.leaderless();
        let Some(first) = stalled.next() else {
            self.leaderless_since = None;
            return None;
        };
        let since = *self.leaderless_since.get_or_insert(now);
        let others = if stalled.next().is_some() { " and other partitions" } else { "" };
        (now >= since + MISSING_GRACE).then(|| format!("there is no leader to read {first}{others} from"))
    }

    fn connection_problems(&mut self, observed: &Observed<'_>, now: Instant) -> Vec<String> {
        let contacts = &observed.cluster.contacts;
        self.unreachable.retain(|_, (_, since)| now < *since + MISSING_GRACE);
        if contacts.cut_off_since().is_some_and(|since| now >= since + SECOND_OPINION) {
            return vec![contacts.unreachable().to_string()];
        }
        let mut problems = Vec::new();
        for peer in observed.router.peers() {
            let Peer::Broker(broker) = peer else { continue };
            let from_fetcher = self.unreachable.get(&broker).map(|(error, _)| error);
            if let Some(cause) = contacts.lasting_failure(peer, now).or(from_fetcher) {
                problems.push(format!("cannot reach broker {broker}: {cause}"));
            }
        }
        let needs_offsets = observed.committer.has_work() || observed.router.waits_for(Peer::Offsets);
        let for_offsets = contacts.lasting_failure(Peer::Offsets, now).filter(|_| needs_offsets);
        if let Some(cause) = contacts.lasting_failure(Peer::Membership, now).or(for_offsets) {
            problems.push(format!("cannot reach the group's coordinator: {cause}"));
        }
        problems
    }
}

fn log_assignment(assignments: &Assignments) {
    let names: Vec<_> = assignments.partitions().take(NAMED_PARTITIONS).map(Partition::to_string).collect();
    let names = match assignments.partitions().count() - names.len() {
        0 if names.is_empty() => "no partitions".into(),
        0 => names.join(", "),
        others => format!("{} and {others} more", names.join(", ")),
    };
    tracing::info!("this member of the group owns {names}");
}
