//! Merges every stream's watermarks into one OffsetCommit, one in flight at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use crate::channel::Promise;
use crate::client::View;
use crate::config::Settings;
use crate::error::{Error, ErrorKind};
use crate::group::Identity;
use crate::ids::{Position, TopicId, TopicName};
use crate::limits::{RECOMMIT_INTERVAL, REPORTED_FAILURES};
use crate::metrics::StatusCell;
use crate::partition::{OwnershipId, Partition};
use crate::sync::lock;
use crate::wire::{
    Api, Code, OffsetCommitRequest, OffsetCommitRequestPartition, OffsetCommitRequestTopic, OffsetCommitResponse,
    Remedy, refusal, remedy,
};

/// What a refused commit asks of the other machines.
pub(crate) enum Setback {
    DoubtCoordinator,
    /// The member decides what this means for its membership.
    Refused(Identity, Code),
    Fatal(Error),
}

pub(crate) struct Committer {
    settings: Arc<Settings>,
    status: Arc<StatusCell>,
    entries: BTreeMap<OwnershipId, Entry>,
    /// To go in the next commit.
    due: BTreeSet<OwnershipId>,
    /// To go again at `retry_at`.
    failed: BTreeSet<OwnershipId>,
    retry_at: Option<Instant>,
    /// The coordinator refused everything, so nothing goes before `retry_at`.
    is_held: bool,
    failures: u32,
    last_refusal: Option<Error>,
    is_dead: bool,
    recommit_at: Instant,
    flight: Option<Flight>,
    waiters: Vec<Waiter>,
}

struct Entry {
    partition: Partition,
    topic_id: TopicId,
    done: Option<Position>,
    /// When the oldest watermark that is not stored was reached.
    since: Option<Instant>,
    /// Counts the watermarks. Offsets cannot serve, because a seek moves them back.
    version: u64,
    stored: u64,
}

struct Flight {
    identity: Option<Identity>,
    sent: Vec<(OwnershipId, Position, u64)>,
}

/// A stream's `commit`.
struct Waiter {
    promise: Promise,
    needs: Vec<(OwnershipId, u64)>,
    deadline: Instant,
}

impl Committer {
    pub(crate) fn new(settings: Arc<Settings>, status: Arc<StatusCell>, now: Instant) -> Self {
        Self {
            settings,
            status,
            entries: BTreeMap::new(),
            due: BTreeSet::new(),
            failed: BTreeSet::new(),
            retry_at: None,
            is_held: false,
            failures: 0,
            last_refusal: None,
            is_dead: false,
            recommit_at: now + RECOMMIT_INTERVAL,
            flight: None,
            waiters: Vec::new(),
        }
    }

    pub(crate) fn add(&mut self, partition: Partition, topic_id: TopicId) {
        if self.settings.run.commit.covers(partition.topic()) {
            let entry = Entry { partition, topic_id, done: None, since: None, version: 0, stored: 0 };
            self.entries.insert(entry.partition.id(), entry);
        }
    }

    /// Nothing more is committed for this ownership, and whoever waits for that is told.
    pub(crate) fn remove(&mut self, ownership: OwnershipId) {
        let Some(entry) = self.entries.remove(&ownership) else { return };
        self.due.remove(&ownership);
        self.failed.remove(&ownership);
        let is_let_down =
            |waiter: &mut Waiter| waiter.needs.iter().any(|need| need.0 == ownership && need.1 > entry.stored);
        for waiter in self.waiters.extract_if(.., is_let_down) {
            let error = Error::new(ErrorKind::Uncommitted, "the partition was given up before this commit was stored");
            waiter.promise.settle(Err(error.in_partition(entry.partition.name())));
        }
    }

    /// Takes the partition's newest watermark from its gauges.
    pub(crate) fn collect(&mut self, ownership: OwnershipId) {
        let Some(entry) = self.entries.get_mut(&ownership) else { return };
        let shared = entry.partition.shared();
        let Some((done, since)) = lock(&shared.worker.watermark).take() else { return };
        // A start that was read from the commit needs no writing back. After a truncation, the same offset in a later
        // epoch does, or the next owner would go back to where the old epoch ends.
        let is_known = entry.done.map_or(shared.conductor.committed.get() == Some(done.offset), |old| old == done);
        entry.done = Some(done);
        if !is_known {
            entry.version += 1;
            entry.since.get_or_insert(since);
            self.due.insert(ownership);
        }
    }

    /// Whether Kafka has the partition's newest watermark, or is not meant to.
    pub(crate) fn is_stored(&self, ownership: OwnershipId) -> bool {
        self.entries.get(&ownership).is_none_or(|entry| entry.stored == entry.version)
    }

    /// A refusal has shown that no commit can succeed.
    pub(crate) fn is_dead(&self) -> bool {
        self.is_dead
    }

    pub(crate) fn has_work(&self) -> bool {
        !self.is_dead && (self.flight.is_some() || !self.due.is_empty() || !self.failed.is_empty())
    }

    /// Keeps the promise once all that `worker` has published is stored.
    pub(crate) fn watch(&mut self, worker: usize, promise: Promise, now: Instant) {
        let sent = self.flight.iter().flat_map(|flight| &flight.sent).map(|(ownership, ..)| ownership);
        let open = self
            .due
            .iter()
            .chain(&self.failed)
            .chain(sent)
            .filter_map(|ownership| self.entries.get_key_value(ownership));
        let own = open.filter(|(_, entry)| entry.partition.worker() == worker && entry.stored < entry.version);
        let needs: Vec<_> = own.map(|(ownership, entry)| (*ownership, entry.version)).collect();
        if needs.is_empty() {
            return promise.keep();
        }
        self.waiters.push(Waiter { promise, needs, deadline: now + self.settings.run.drain });
    }

    /// A rebalance may hold commits up for as long as the group's slowest member takes, which is not held against them.
    pub(crate) fn handle_time(&mut self, is_rebalancing: bool, now: Instant) {
        if !self.is_dead && !self.has_work() {
            (self.failures, self.last_refusal) = (0, None); // The partitions that were refused have been given up.
        }
        if self.retry_at.take_if(|time| *time <= now).is_some() {
            self.is_held = false;
            self.due.append(&mut self.failed);
        }
        if now >= self.recommit_at {
            self.recommit_at = now + RECOMMIT_INTERVAL;
            self.due
                .extend(self.entries.iter().filter(|(_, entry)| entry.done.is_some()).map(|(ownership, _)| *ownership));
        }
        if is_rebalancing {
            self.waiters.iter_mut().for_each(|waiter| waiter.deadline = now + self.settings.run.drain);
        }
        for waiter in self.waiters.extract_if(.., |waiter| self.is_dead || waiter.deadline <= now) {
            let why =
                if self.is_dead { "the commit was refused" } else { "the commit was not stored within run.drain.ms" };
            let error = Error::new(ErrorKind::Uncommitted, why);
            waiter
                .promise
                .settle(Err(self.last_refusal.iter().fold(error, |error, cause| error.caused_by(cause.clone()))));
        }
    }

    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.retry_at
    }

    /// `identity` is `None` for a process that commits without joining.
    pub(crate) fn poll_request(
        &mut self,
        identity: Option<Identity>,
        view: &View,
        now: Instant,
    ) -> Option<OffsetCommitRequest> {
        if self.is_dead || self.is_held || self.flight.is_some() {
            return None;
        }
        let (mut topics, mut sent) = (BTreeMap::<(TopicName, TopicId), Vec<_>>::new(), Vec::new());
        for ownership in std::mem::take(&mut self.due) {
            let Some(Entry { partition, topic_id, done: Some(done), version, .. }) = self.entries.get(&ownership)
            else {
                continue;
            };
            // A commit by name could land in a new topic of the same name.
            if view.leadership(partition.name(), *topic_id).is_none() {
                self.failed.insert(ownership);
                self.retry_at.get_or_insert(now + self.settings.net.retry_backoff.after(REPORTED_FAILURES));
                continue;
            }
            sent.push((ownership, *done, *version));
            topics.entry((partition.name().topic.clone(), *topic_id)).or_default().push(OffsetCommitRequestPartition {
                partition_index: partition.index(),
                committed_offset: done.offset,
                committed_leader_epoch: done.epoch,
            });
        }
        if sent.is_empty() {
            return None;
        }
        self.flight = Some(Flight { identity: identity.clone(), sent });
        let identity = identity.unwrap_or(Identity { member_id: String::new(), generation: -1, instance_id: None });
        let topics = topics.into_iter().map(|((name, topic_id), partitions)| OffsetCommitRequestTopic {
            name,
            topic_id,
            partitions,
        });
        Some(OffsetCommitRequest {
            group_id: self.settings.group.id.clone().unwrap_or_default(),
            generation_id_or_member_epoch: identity.generation,
            member_id: identity.member_id,
            group_instance_id: identity.instance_id,
            topics: topics.collect(),
        })
    }

    pub(crate) fn handle_closed(&mut self, now: Instant) {
        self.handle_reply(&OffsetCommitResponse::default(), now);
    }

    /// A partition that the reply leaves out counts as failed.
    pub(crate) fn handle_reply(&mut self, reply: &OffsetCommitResponse, now: Instant) -> Vec<Setback> {
        let Some(Flight { identity, sent }) = self.flight.take() else { return Vec::new() };
        let parts = reply.topics.iter().flat_map(|topic| topic.partitions.iter().map(move |part| (topic, part)));
        let codes: BTreeMap<_, _> = parts
            .map(|(topic, part)| ((&*topic.name, topic.topic_id, part.partition_index), part.error_code))
            .collect();
        let (mut refusals, mut stored, mut failed, mut oldest) = (Vec::new(), 0, 0, None::<Instant>);
        for (ownership, done, version) in sent {
            let Some(entry) = self.entries.get_mut(&ownership) else { continue };
            let (topic, index) = (entry.partition.topic(), entry.partition.index());
            let code = codes.get(&(topic, TopicId::NONE, index)).or(codes.get(&("", entry.topic_id, index))).copied();
            if code == Some(Code::NONE) {
                let since = std::mem::replace(&mut entry.since, (version < entry.version).then_some(now));
                (entry.stored, oldest, stored) = (version, oldest.into_iter().chain(since).min(), stored + 1);
                entry.partition.shared().conductor.committed.set(done.offset);
                continue;
            }
            failed += 1;
            self.failed.insert(ownership);
            if let Some(code) = code.filter(|code| refusals.iter().all(|(known, _)| known != code)) {
                refusals.push((code, refusal(Api::OffsetCommit, code).in_partition(entry.partition.name())));
            }
        }
        self.count(stored > 0, failed > 0, oldest, now);
        self.is_held =
            stored == 0 && failed > 0 && refusals.iter().all(|(_, error)| error.kind() != ErrorKind::UnknownTopic);
        let is_open = |&(ownership, version): &(OwnershipId, u64)| {
            self.entries.get(&ownership).is_some_and(|entry| entry.stored < version)
        };
        self.waiters
            .extract_if(.., |waiter| !waiter.needs.iter().any(is_open))
            .for_each(|waiter| waiter.promise.keep());
        refusals.into_iter().filter_map(|(code, error)| self.judge(code, error, identity.clone())).collect()
    }

    fn count(&mut self, any_stored: bool, any_failed: bool, oldest: Option<Instant>, now: Instant) {
        if let Some(oldest) = oldest {
            self.status.commit.record(now.saturating_duration_since(oldest), 1);
        }
        let counters = &mut self.status.lock().counters;
        counters.commits += u64::from(any_stored);
        counters.commit_failures += u64::from(any_failed);
        if any_failed {
            self.failures = self.failures.saturating_add(1);
            self.retry_at = Some(now + self.settings.net.retry_backoff.eager(self.failures));
        } else if self.failed.is_empty() {
            (self.failures, self.last_refusal) = (0, None);
        }
    }

    fn judge(&mut self, code: Code, error: Error, identity: Option<Identity>) -> Option<Setback> {
        self.last_refusal = Some(error.clone());
        match (remedy(Api::OffsetCommit, code), identity) {
            (Remedy::FindCoordinator, _) => Some(Setback::DoubtCoordinator),
            (Remedy::Fenced | Remedy::Rejoin, Some(identity)) => Some(Setback::Refused(identity, code)),
            (_, Some(identity)) if matches!(code, Code::STALE_MEMBER_EPOCH | Code::FENCED_INSTANCE_ID) => {
                Some(Setback::Refused(identity, code))
            }
            (Remedy::Stop | Remedy::Fenced, _) => {
                self.is_dead = true;
                Some(Setback::Fatal(error))
            }
            _ => None,
        }
    }

    pub(crate) fn problem(&self) -> Option<&Error> {
        self.last_refusal.as_ref().filter(|_| self.failures > REPORTED_FAILURES || self.is_dead)
    }
}
