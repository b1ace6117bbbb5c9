//! Holds the state that both group protocols need, and the steps that they take alike.

use std::collections::{BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use super::ownership::OwnedPartitions;
use super::timer::{OnTimeout, ReplyTimeout, RequestTimer};
use super::{GroupEvent, Identity};
use crate::config::{GroupSettings, Settings};
use crate::error::Error;
use crate::ids::{TopicName, TopicPartition};
use crate::limits::{SETTLE_MARGIN, SETTLING_HEARTBEAT};
use crate::wire::{Api, Code, Remedy, refusal, remedy};

/// How far the member is on its way out of the group. It only ever moves down this list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum MemberLifecycle {
    Running,
    /// The runtime is draining. The member still heartbeats, so that its last commits count.
    Stopping,
    /// The member tells the coordinator that it leaves, and gives up on that at `until`.
    Leaving {
        until: Instant,
    },
    /// The member has left or failed, and sends nothing more.
    Left,
}

/// Whether more partitions may be on their way from members that have yet to release them.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Completeness {
    Unknown,
    /// The assignment counts as complete if a heartbeat sent after this time brings no change.
    SettlingUntil(Instant),
    Complete,
}

pub(super) struct Session {
    pub settings: GroupSettings,
    pub group_id: String,
    pub rack: Option<String>,
    /// How long the coordinator waits for a rejoin or a revocation.
    pub rebalance_timeout: Duration,
    /// How long the coordinator waits for a heartbeat.
    pub timeout: Duration,
    /// The heartbeat interval that the settings or the coordinator ask for.
    pub interval: Duration,
    /// The subscription, with its pattern resolved.
    pub topics: BTreeSet<TopicName>,
    pub lifecycle: MemberLifecycle,
    pub partitions: OwnedPartitions,
    pub timer: RequestTimer,
    pub events: VecDeque<GroupEvent>,
    completeness: Completeness,
    /// The assignment that was last counted as a rebalance.
    last_rebalance: Option<BTreeSet<TopicPartition>>,
}

impl Session {
    pub(super) fn new(settings: &Settings) -> Self {
        let group = &settings.group;
        Self {
            settings: group.clone(),
            group_id: group.id.clone().unwrap_or_default(),
            rack: settings.fetch.rack.clone().filter(|rack| !rack.is_empty()),
            // A shorter timeout could evict this member within its lease, or in the middle of a clean handover.
            rebalance_timeout: group.max_poll_interval.max(group.session_timeout).max(settings.run.drain),
            timeout: group.session_timeout,
            interval: group.heartbeat_interval,
            topics: BTreeSet::new(),
            lifecycle: MemberLifecycle::Running,
            partitions: OwnedPartitions::default(),
            timer: RequestTimer::new(settings.net.retry_backoff),
            events: VecDeque::new(),
            completeness: Completeness::Unknown,
            last_rebalance: None,
        }
    }

    pub(super) fn identity(&self, member_id: &str, generation: i32) -> Identity {
        Identity { member_id: member_id.to_owned(), generation, instance_id: self.settings.instance_id.clone() }
    }

    /// Returns how long a request may go unanswered, so that a second attempt still fits into the lease.
    pub(super) fn reply_timeout(&self) -> Duration {
        self.timeout / 3
    }

    /// Returns the timeout for a request that the coordinator answers at once. Silence means that it may have moved.
    pub(super) fn heartbeat_timeout(&self) -> ReplyTimeout {
        ReplyTimeout { after: self.reply_timeout(), action: OnTimeout::FindCoordinator }
    }

    /// Returns the time between heartbeats, which is shorter while more partitions may be on their way.
    pub(super) fn heartbeat_interval(&self) -> Duration {
        let interval = self.interval.min(self.reply_timeout());
        if self.is_assignment_complete() { interval } else { interval.min(SETTLING_HEARTBEAT) }
    }

    /// Extends the lease, because the coordinator still knew this member when it read the request sent at `sent`.
    pub(super) fn renew_lease(&mut self, now: Instant, sent: Instant) {
        self.partitions.renew(now, sent + self.timeout);
    }

    /// Notes that the heartbeat sent at `sent` found no rebalance under way.
    pub(super) fn note_stable_heartbeat(&mut self, sent: Instant) {
        if matches!(self.completeness, Completeness::SettlingUntil(until) if sent >= until) {
            self.completeness = Completeness::Complete;
        }
    }

    /// Starts the wait after which an unchanged assignment counts as complete. Kafka does not say when a rebalance is
    /// over, so the wait is the time that other members need to hear of a change and act on it, plus `extra`.
    pub(super) fn start_settling(&mut self, now: Instant, extra: Duration) {
        if !self.is_assignment_complete() {
            self.completeness = Completeness::SettlingUntil(now + self.interval + SETTLE_MARGIN + extra);
        }
    }

    pub(super) fn mark_assignment_complete(&mut self) {
        self.completeness = Completeness::Complete;
    }

    pub(super) fn is_assignment_complete(&self) -> bool {
        self.completeness == Completeness::Complete
    }

    /// Counts the target as a rebalance if it is not the one that was last counted.
    pub(super) fn count_rebalance(&mut self) {
        if self.last_rebalance.as_ref() != Some(self.partitions.target()) {
            self.last_rebalance = Some(self.partitions.target().clone());
            self.events.push_back(GroupEvent::Rebalanced);
        }
    }

    /// Starts afresh, because the group has forgotten this member.
    pub(super) fn forget_assignment(&mut self) {
        self.completeness = Completeness::Unknown;
        self.last_rebalance = None;
    }

    pub(super) fn check_lease(&mut self, now: Instant) {
        let lost_any = self.partitions.expire_lease(now);
        if lost_any {
            tracing::warn!(
                "no heartbeat was answered for {:?}, so the group may have moved on: giving up all partitions",
                self.timeout
            );
            self.events.push_back(GroupEvent::Lose);
        }
    }

    pub(super) fn lose_partitions(&mut self, why: impl std::fmt::Display) {
        let lost_any = self.partitions.clear();
        if lost_any {
            tracing::warn!("giving up all partitions: {why}");
            self.events.push_back(GroupEvent::Lose);
        }
    }

    /// Handles an error code that means the same whatever the member was doing.
    pub(super) fn handle_error(&mut self, now: Instant, api: Api, code: Code, detail: Option<&str>) {
        self.timer.back_off(now);
        match remedy(api, code) {
            Remedy::FindCoordinator => self.events.push_back(GroupEvent::FindCoordinator),
            Remedy::Retry => {}
            _ => self.fail(match detail.filter(|detail| !detail.is_empty()) {
                Some(detail) => refusal(api, code).caused_by(detail.escape_debug().to_string()),
                None => refusal(api, code),
            }),
        }
    }

    /// Ends the membership. A member that was leaving anyway has nothing to report.
    pub(super) fn fail(&mut self, error: Error) {
        if matches!(self.lifecycle, MemberLifecycle::Running | MemberLifecycle::Stopping) {
            self.lose_partitions("the membership has failed");
            self.events.push_back(GroupEvent::Fatal(error));
        }
        self.lifecycle = MemberLifecycle::Left;
    }
}
