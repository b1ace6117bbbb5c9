//! What both protocols keep and do alike.

use std::collections::{BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use super::holding::Holding;
use super::pacer::Pacer;
use super::{GroupEvent, Identity};
use crate::config::{GroupSettings, Settings};
use crate::error::Error;
use crate::ids::{TopicName, TopicPartition};
use crate::limits::{SETTLE_MARGIN, SETTLING_HEARTBEAT};
use crate::wire::{Api, Code, Remedy, refusal, remedy};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    Running,
    Stopping,
    Leaving { until: Instant },
    Gone,
}

/// Whether more partitions may be on their way from members that have yet to release them.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Share {
    Unknown,
    /// Taken as complete if a heartbeat sent after this brings no change.
    Tentative(Instant),
    Complete,
}

pub(super) struct Session {
    pub settings: GroupSettings,
    pub group_id: String,
    pub rack: Option<String>,
    /// How long the coordinator waits for a rejoin or a revocation.
    pub rebalance_timeout: Duration,
    /// How long it waits for a heartbeat.
    pub timeout: Duration,
    pub interval: Duration,
    /// The subscription, with its pattern resolved.
    pub topics: BTreeSet<TopicName>,
    pub stage: Stage,
    pub holding: Holding,
    pub pacer: Pacer,
    pub events: VecDeque<GroupEvent>,
    share: Share,
    /// The assignment last counted as a rebalance.
    counted: Option<BTreeSet<TopicPartition>>,
}

impl Session {
    pub(super) fn new(settings: &Settings) -> Self {
        let group = &settings.group;
        Self {
            settings: group.clone(),
            group_id: group.id.clone().unwrap_or_default(),
            rack: settings.fetch.rack.clone().filter(|rack| !rack.is_empty()),
            // A shorter one could evict this member within its lease, or in the middle of a clean handover.
            rebalance_timeout: group.max_poll_interval.max(group.session_timeout).max(settings.run.drain),
            timeout: group.session_timeout,
            interval: group.heartbeat_interval,
            topics: BTreeSet::new(),
            stage: Stage::Running,
            holding: Holding::default(),
            pacer: Pacer::new(settings.net.retry_backoff),
            events: VecDeque::new(),
            share: Share::Unknown,
            counted: None,
        }
    }

    pub(super) fn identity(&self, member_id: &str, generation: i32) -> Identity {
        Identity { member_id: member_id.to_owned(), generation, instance_id: self.settings.instance_id.clone() }
    }

    /// How long a request may go unanswered, so that a second still fits into the lease.
    pub(super) fn patience(&self) -> Duration {
        self.timeout / 3
    }

    pub(super) fn heartbeat_gap(&self) -> Duration {
        let gap = self.interval.min(self.patience());
        if self.is_complete() { gap } else { gap.min(SETTLING_HEARTBEAT) }
    }

    /// The coordinator still knew this member when it read a request that was `sent` then.
    pub(super) fn renew(&mut self, now: Instant, sent: Instant) {
        self.holding.renew(now, sent + self.timeout);
    }

    /// A heartbeat that was `sent` then found no rebalance under way.
    pub(super) fn note_calm(&mut self, sent: Instant) {
        if matches!(self.share, Share::Tentative(until) if sent >= until) {
            self.share = Share::Complete;
        }
    }

    /// Takes the share as complete once it has stood for the time that others need to hear of a change and act on it,
    /// and `extra`.
    pub(super) fn await_calm(&mut self, now: Instant, extra: Duration) {
        if !self.is_complete() {
            self.share = Share::Tentative(now + self.interval + SETTLE_MARGIN + extra);
        }
    }

    pub(super) fn set_complete(&mut self) {
        self.share = Share::Complete;
    }

    pub(super) fn is_complete(&self) -> bool {
        self.share == Share::Complete
    }

    /// Counts the target as a rebalance if it is not the one last counted.
    pub(super) fn count_rebalance(&mut self) {
        if self.counted.as_ref() != Some(self.holding.target()) {
            self.counted = Some(self.holding.target().clone());
            self.events.push_back(GroupEvent::Rebalanced);
        }
    }

    /// The group has forgotten this member.
    pub(super) fn start_over(&mut self) {
        self.share = Share::Unknown;
        self.counted = None;
    }

    pub(super) fn check_lease(&mut self, now: Instant) {
        if self.holding.lapse(now) {
            tracing::warn!(
                "no heartbeat was answered for {:?}, so the group may have moved on: giving up all partitions",
                self.timeout
            );
            self.events.push_back(GroupEvent::Lose);
        }
    }

    pub(super) fn lose(&mut self, why: impl std::fmt::Display) {
        if self.holding.clear() {
            tracing::warn!("giving up all partitions: {why}");
            self.events.push_back(GroupEvent::Lose);
        }
    }

    /// Handles a code that means the same whatever the member was doing.
    pub(super) fn refused(&mut self, now: Instant, api: Api, code: Code, detail: Option<&str>) {
        self.pacer.fail(now);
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
        if matches!(self.stage, Stage::Running | Stage::Stopping) {
            self.lose("the membership has failed");
            self.events.push_back(GroupEvent::Fatal(error));
        }
        self.stage = Stage::Gone;
    }
}

/// As the protocol's 32-bit fields hold it.
pub(super) fn millis(duration: Duration) -> i32 {
    i32::try_from(duration.as_millis()).unwrap_or(i32::MAX)
}
