//! Keeps the end of each owned partition up to date, so that lag is true even for one that is not being fetched.
//!
//! A Fetch response gives the end too, but a partition whose handler is slow, blocked or paused is left out of Fetches.
//! So in every round each leader gets a survey: one ListOffsets for the high watermarks and, under `read_committed`,
//! one for the last stable offsets of the partitions that have grown.
//!
//! A partition that has caught up is in a long poll, and is surveyed only in every fifth round. Each leader is still
//! asked about one partition in every round, so that its silence reveals that it has frozen.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use crate::client::{Peer, Request, View};
use crate::config::Settings;
use crate::ids::{BrokerId, TopicId, TopicName};
use crate::limits::{END_INTERVAL, FULL_SURVEY_ROUNDS, SECOND_OPINION, TICK};
use crate::partition::{OwnershipId, Partition};
use crate::wire::{ListOffsetsPartition, ListOffsetsRequest, ListOffsetsResponse, ListOffsetsTopic};

pub(super) struct EndWatcher {
    settings: Arc<Settings>,
    partitions: BTreeMap<OwnershipId, (Partition, TopicId)>,
    surveys: BTreeMap<BrokerId, Survey>,
    /// The partitions that `run.until=end` has yet to check for an open transaction.
    unchecked: BTreeSet<OwnershipId>,
    /// Each partition's last surveyed end, and when that survey was planned.
    surveyed: BTreeMap<OwnershipId, (i64, Instant)>,
    /// The partitions whose end is wanted before the next round, and the earliest time to ask.
    wanted: BTreeSet<OwnershipId>,
    next_extra: Instant,
    next_round: Instant,
    rounds: u32,
    /// A leader has refused a survey since the last call to `advance`.
    was_refused: bool,
}

/// The requests that one round makes of one leader.
struct Survey {
    since: Instant,
    stage: SurveyStage,
    is_in_flight: bool,
    entries: Vec<SurveyEntry>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum SurveyStage {
    /// These come first, so that a stable offset below one proves that a transaction is open.
    HighWatermarks,
    StableOffsets,
}

struct SurveyEntry {
    partition: Partition,
    leader_epoch: i32,
    planned_at: Instant,
    /// The first stage fills this in.
    high_watermark: i64,
}

impl EndWatcher {
    pub(super) fn new(settings: Arc<Settings>, now: Instant) -> Self {
        Self {
            settings,
            partitions: BTreeMap::new(),
            surveys: BTreeMap::new(),
            unchecked: BTreeSet::new(),
            surveyed: BTreeMap::new(),
            wanted: BTreeSet::new(),
            next_extra: now,
            next_round: now + END_INTERVAL,
            rounds: 0,
            was_refused: false,
        }
    }

    pub(super) fn add(&mut self, partition: Partition, topic_id: TopicId) {
        if self.settings.run.until_end && self.settings.fetch.read_committed {
            self.unchecked.insert(partition.id());
        }
        self.partitions.insert(partition.id(), (partition, topic_id));
    }

    pub(super) fn remove(&mut self, ownership: OwnershipId) {
        self.partitions.remove(&ownership);
        self.unchecked.remove(&ownership);
        self.surveyed.remove(&ownership);
        self.wanted.remove(&ownership);
    }

    /// The partition's end at `time` or later. If that is not known yet, its leader is asked.
    pub(super) fn end_since(&mut self, ownership: OwnershipId, time: Instant) -> Option<i64> {
        let found = self.surveyed.get(&ownership).filter(|(_, planned_at)| *planned_at >= time);
        if found.is_none() && self.partitions.contains_key(&ownership) {
            self.wanted.insert(ownership);
        }
        found.map(|(end, _)| *end)
    }

    /// Whether `run.until=end` has looked for open transactions in every partition whose leader would say.
    pub(super) fn has_checked_all(&self) -> bool {
        self.unchecked.is_empty()
    }

    /// Plans the surveys that are due. It returns whether some leader is silent or has refused one, which calls for
    /// new metadata. `is_router_idle` says that a survey would delay no partition's start.
    pub(super) fn advance(&mut self, view: &View, is_router_idle: bool, now: Instant) -> bool {
        if now >= self.next_round {
            self.next_round = now + END_INTERVAL;
            self.start_round(view, now);
        } else if is_router_idle && self.surveys.is_empty() && !self.unchecked.is_empty() {
            let unchecked = self.unchecked.iter().copied().filter(|ownership| self.has_stop_offset(*ownership));
            self.plan(unchecked.collect(), |_| true, view, now);
        } else if self.surveys.is_empty() && !self.wanted.is_empty() && now >= self.next_extra {
            self.next_extra = now + TICK;
            let wanted = self.wanted.iter().copied().filter(|ownership| self.may_survey(*ownership));
            self.plan(wanted.collect(), |_| true, view, now);
        }
        let is_silent = self.surveys.values().any(|survey| now >= survey.since + SECOND_OPINION);
        let was_refused = std::mem::take(&mut self.was_refused);
        is_silent || was_refused
    }

    pub(super) fn peers(&self) -> impl Iterator<Item = Peer> {
        self.surveys.keys().map(|broker| Peer::Broker(*broker))
    }

    pub(super) fn poll_request(&mut self, broker: BrokerId) -> Option<Request> {
        let survey = self.surveys.get_mut(&broker)?;
        survey.is_in_flight = true;
        let mut topics = BTreeMap::<&TopicName, Vec<_>>::new();
        for SurveyEntry { partition, leader_epoch, .. } in &survey.entries {
            topics.entry(&partition.name().topic).or_default().push(ListOffsetsPartition {
                partition_index: partition.index(),
                current_leader_epoch: *leader_epoch,
                timestamp: ListOffsetsPartition::LATEST,
            });
        }
        let topics = topics.into_iter().map(|(name, partitions)| ListOffsetsTopic { name: name.clone(), partitions });
        let read_committed = survey.stage == SurveyStage::StableOffsets;
        Some(Request::ListOffsets(ListOffsetsRequest { read_committed, topics: topics.collect(), timeout_ms: 0 }))
    }

    /// Whether the request that this broker has yet to answer is a survey's.
    pub(super) fn is_asking(&self, broker: BrokerId) -> bool {
        self.surveys.get(&broker).is_some_and(|survey| survey.is_in_flight)
    }

    pub(super) fn handle_response(&mut self, broker: BrokerId, response: &ListOffsetsResponse, now: Instant) {
        let Some(survey) = self.surveys.remove(&broker) else { return };
        let mut offsets = BTreeMap::new();
        for topic in &response.topics {
            let found = topic.partitions.iter().filter(|found| !found.error_code.is_error() && found.offset >= 0);
            offsets.extend(found.map(|found| ((&*topic.name, found.partition_index), found.offset)));
        }
        let mut grown = Vec::new();
        let mut cut_short = Vec::new();
        for mut entry in survey.entries {
            let partition = &entry.partition;
            let Some(&offset) = offsets.get(&(partition.topic(), partition.index())) else {
                self.was_refused = true;
                self.unchecked.remove(&partition.id());
                continue;
            };
            let shared = partition.shared();
            let may_be_unstable = self.settings.fetch.read_committed && shared.end().is_none_or(|end| offset > end);
            if survey.stage == SurveyStage::HighWatermarks && may_be_unstable {
                entry.high_watermark = offset;
                grown.push(entry);
                continue;
            }
            if self.partitions.contains_key(&partition.id()) {
                self.surveyed.insert(partition.id(), (offset, entry.planned_at));
                self.wanted.remove(&partition.id());
            }
            shared.conductor.end.set(offset);
            shared.conductor.high_watermark.set(entry.high_watermark.max(offset));
            let was_unchecked = self.unchecked.remove(&partition.id());
            if was_unchecked && entry.high_watermark > offset && shared.conductor.stop_offset.get() == Some(offset) {
                cut_short.push((entry, offset));
            }
        }
        warn_of_open_transactions(&cut_short);
        if !grown.is_empty() {
            let next = Survey { since: now, stage: SurveyStage::StableOffsets, is_in_flight: false, entries: grown };
            self.surveys.insert(broker, next);
        }
    }

    /// A survey that was lost is sent again on the next connection.
    pub(super) fn handle_closed(&mut self, broker: BrokerId) {
        if let Some(survey) = self.surveys.get_mut(&broker) {
            survey.is_in_flight = false;
        }
    }

    fn has_stop_offset(&self, ownership: OwnershipId) -> bool {
        self.partitions[&ownership].0.shared().conductor.stop_offset.get().is_some()
    }

    /// A partition that has yet to learn its stop offset could not be checked against it.
    fn may_survey(&self, ownership: OwnershipId) -> bool {
        !self.unchecked.contains(&ownership) || self.has_stop_offset(ownership)
    }

    fn start_round(&mut self, view: &View, now: Instant) {
        // A leader that stays silent must not keep `run.until=end` from ending.
        for survey in self.surveys.values().filter(|survey| now >= survey.since + END_INTERVAL) {
            for entry in &survey.entries {
                self.unchecked.remove(&entry.partition.id());
            }
        }
        self.was_refused |= self.surveys.values().any(|survey| now >= survey.since + SECOND_OPINION);
        self.surveys.retain(|_, survey| survey.is_in_flight);
        self.rounds = self.rounds.wrapping_add(1);
        let is_full = self.rounds.is_multiple_of(FULL_SURVEY_ROUNDS);
        let ownerships = self.partitions.keys().copied().filter(|ownership| self.may_survey(*ownership)).collect();
        self.plan(ownerships, |partition| is_full || !is_tailing(partition), view, now);
    }

    /// Gives a survey to each leader of these partitions that has none. It covers at least one of them.
    fn plan(&mut self, ownerships: Vec<OwnershipId>, is_due: impl Fn(&Partition) -> bool, view: &View, now: Instant) {
        for ownership in ownerships {
            let (partition, topic_id) = &self.partitions[&ownership];
            let leadership = view.leadership(partition.name(), *topic_id);
            let Some((Some(leader), leader_epoch)) = leadership.map(|known| (known.leader, known.epoch)) else {
                self.was_refused = true;
                self.unchecked.remove(&ownership);
                continue;
            };
            let new =
                || Survey { since: now, stage: SurveyStage::HighWatermarks, is_in_flight: false, entries: Vec::new() };
            let survey = self.surveys.entry(leader).or_insert_with(new);
            if survey.is_in_flight {
                // The leader has been silent since an earlier round.
                if now >= survey.since + END_INTERVAL {
                    self.unchecked.remove(&ownership);
                }
            } else if survey.entries.is_empty() || self.unchecked.contains(&ownership) || is_due(partition) {
                let partition = partition.clone();
                survey.entries.push(SurveyEntry { partition, leader_epoch, planned_at: now, high_watermark: 0 });
            }
        }
    }
}

/// Whether the partition has caught up and is being fetched, so that its next record will bring a new end.
fn is_tailing(partition: &Partition) -> bool {
    let shared = partition.shared();
    partition.lag() == Some(0) && shared.withheld() == Some(0) && shared.waiting().is_none()
}

fn warn_of_open_transactions(cut_short: &[(SurveyEntry, i64)]) {
    let Some((first, offset)) = cut_short.first() else { return };
    let withheld: i64 = cut_short.iter().map(|(entry, offset)| entry.high_watermark - offset).sum();
    let others = match cut_short.len() - 1 {
        0 => String::new(),
        count => format!(" (and likewise in {count} more partitions)"),
    };
    tracing::warn!(
        "{}: run.until=end stops at offset {offset}, where a transaction is still open{others}. The {withheld} offsets \
         from there on are not read; run again when it has ended",
        first.partition
    );
}
