//! Merges every stream's watermarks into one OffsetCommit, with one in flight at a time. It runs on the
//! conductor's thread.
//!
//! An idle partition is committed again now and then, so that its offset does not expire. Outside a group nothing stops
//! an operator from resetting the offset meanwhile, so there the stored commit is checked first, and left if it differs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::MapScope;
use super::metadata_limits::MetadataLimits;
use crate::channel::Promise;
use crate::client::View;
use crate::config::{Settings, Source};
use crate::error::{Error, ErrorKind};
use crate::group::Identity;
use crate::ids::{Position, TopicId, TopicName};
use crate::limits::{NAMED_PARTITIONS, RECOMMIT_INTERVAL, REPORTED_FAILURES};
use crate::metrics::status::ProblemKind;
use crate::metrics::{Problem, StatusCell};
use crate::partition::{FinishedOffsets, OwnershipId, Partition};
use crate::sync::lock;
use crate::wire::{
    Api, Code, OffsetCommitRequest, OffsetCommitRequestPartition, OffsetCommitRequestTopic, OffsetCommitResponse,
    OffsetFetchRequest, OffsetFetchRequestTopic, OffsetFetchResponse, Remedy, refusal, remedy,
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
    entries: BTreeMap<OwnershipId, CommitState>,
    /// These go in the next commit.
    due: BTreeSet<OwnershipId>,
    failures: Failures,
    recommit_at: Instant,
    check: StoredCheck,
    in_flight: Option<SentCommit>,
    waiters: Vec<Waiter>,
    metadata_limits: MetadataLimits,
}

/// What has gone wrong since all commits last succeeded.
#[derive(Default)]
struct Failures {
    /// These go again at `retry_at`.
    ownerships: BTreeSet<OwnershipId>,
    retry_at: Option<Instant>,
    in_a_row: u32,
    last_refusal: Option<Error>,
    gate: CommitGate,
}

/// Whether a commit may be sent.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum CommitGate {
    #[default]
    Open,
    /// The coordinator refused everything, so nothing goes before `retry_at`.
    Held,
    /// A refusal has shown that no commit can succeed.
    Dead,
}

impl Failures {
    fn forget(&mut self) {
        self.in_a_row = 0;
        self.last_refusal = None;
    }
}

struct CommitState {
    partition: Partition,
    topic_id: TopicId,
    done: Option<Position>,
    /// What an async handler has finished beyond `done`.
    finished: Option<Arc<FinishedOffsets>>,
    /// When the oldest watermark that is not stored was reached.
    since: Option<Instant>,
    /// This counts the watermarks. Offsets cannot serve, because a seek moves them back.
    version: u64,
    /// The newest version that Kafka has stored.
    stored: u64,
    /// The offset that another client has committed in place of this process's.
    changed_to: Option<i64>,
}

impl CommitState {
    /// The offset that Kafka should hold, unless a newer one is on its way.
    fn idle_offset(&self) -> Option<i64> {
        self.done.filter(|_| self.stored == self.version).map(|done| done.offset)
    }

    /// The metadata for a commit at `offset`.
    fn metadata(&self, offset: i64, group_id: &str, view: &View, limit: usize) -> String {
        let Some(finished) = &self.finished else { return String::new() };
        let cluster_id = view.cluster_id.as_deref().unwrap_or_default();
        let scope =
            MapScope { cluster_id, group_id, partition: self.partition.name(), topic_id: self.topic_id, offset };
        scope.encode(finished, limit)
    }

    /// Returns when the oldest watermark that this commit covered was reached.
    fn mark_stored(&mut self, sent: &SentOffset, now: Instant) -> Option<Instant> {
        let since = self.since;
        self.since = (sent.version < self.version).then_some(now);
        self.stored = sent.version;
        self.partition.shared().conductor.committed.set(sent.offset);
        since
    }
}

/// The OffsetFetch that precedes the recommit of idle partitions.
#[derive(Clone, Copy, PartialEq, Eq)]
enum StoredCheck {
    Idle,
    Due,
    InFlight,
}

struct SentCommit {
    identity: Option<Identity>,
    offsets: Vec<SentOffset>,
}

struct SentOffset {
    ownership: OwnershipId,
    offset: i64,
    version: u64,
    metadata_chars: usize,
}

/// A stream's `commit` that waits for these versions to be stored.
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
            failures: Failures::default(),
            recommit_at: now + RECOMMIT_INTERVAL,
            check: StoredCheck::Idle,
            in_flight: None,
            waiters: Vec::new(),
            metadata_limits: MetadataLimits::default(),
        }
    }

    pub(crate) fn add(&mut self, partition: Partition, topic_id: TopicId) {
        if self.settings.run.commit.covers(partition.topic()) {
            partition.shared().conductor.metadata_limit.store(self.metadata_limits.partition, Relaxed);
            let entry = CommitState {
                partition,
                topic_id,
                done: None,
                finished: None,
                since: None,
                version: 0,
                stored: 0,
                changed_to: None,
            };
            self.entries.insert(entry.partition.id(), entry);
        }
    }

    /// Nothing more is committed for this ownership, and whoever waits for that is told.
    pub(crate) fn remove(&mut self, ownership: OwnershipId) {
        let Some(entry) = self.entries.remove(&ownership) else { return };
        self.due.remove(&ownership);
        self.failures.ownerships.remove(&ownership);
        let is_let_down =
            |waiter: &mut Waiter| waiter.needs.iter().any(|need| need.0 == ownership && need.1 > entry.stored);
        for waiter in self.waiters.extract_if(.., is_let_down) {
            let error = Error::new(ErrorKind::Uncommitted, "the partition was given up before this commit was stored");
            waiter.promise.settle(Err(error.in_partition(entry.partition.name())));
        }
    }

    /// Takes the partition's newest watermark from its shared state.
    pub(crate) fn collect(&mut self, ownership: OwnershipId) {
        let Some(entry) = self.entries.get_mut(&ownership) else { return };
        let shared = entry.partition.shared();
        let Some((done, since)) = lock(&shared.worker.watermark).take() else { return };
        // A start that was read from the commit needs no writing back. After a truncation, the same offset in a later
        // epoch does, or the next owner would go back to where the old epoch ends.
        let finished = lock(&shared.worker.finished).clone();
        let is_known = match entry.done {
            Some(old) => old == done && entry.finished == finished,
            None => {
                let has_same_map = finished.is_none() || finished == *lock(&shared.conductor.inherited);
                shared.conductor.committed.get() == Some(done.offset) && has_same_map
            }
        };
        entry.done = Some(done);
        entry.finished = finished;
        if !is_known {
            if let Some(offset) = entry.changed_to {
                let partition = &entry.partition;
                tracing::warn!("{partition}: new work replaces the commit at offset {offset} that another client made");
                entry.changed_to = None;
            }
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
        self.failures.gate == CommitGate::Dead
    }

    pub(crate) fn has_work(&self) -> bool {
        let has_commits = self.in_flight.is_some() || !self.due.is_empty() || !self.failures.ownerships.is_empty();
        !self.is_dead() && (has_commits || self.check != StoredCheck::Idle)
    }

    /// Keeps the promise once all that `worker` has published is stored.
    pub(crate) fn watch(&mut self, worker: usize, promise: Promise, now: Instant) {
        let sent = self.in_flight.iter().flat_map(|commit| &commit.offsets).map(|sent| &sent.ownership);
        let open = self.due.iter().chain(&self.failures.ownerships).chain(sent);
        let open = open.filter_map(|ownership| self.entries.get_key_value(ownership));
        let own = open.filter(|(_, entry)| entry.partition.worker() == worker && entry.stored < entry.version);
        let needs: Vec<_> = own.map(|(ownership, entry)| (*ownership, entry.version)).collect();
        if needs.is_empty() {
            return promise.keep();
        }
        self.waiters.push(Waiter { promise, needs, deadline: now + self.settings.run.drain });
    }

    /// A rebalance may hold commits up for as long as the group's slowest member takes, which is not held against them.
    pub(crate) fn handle_time(&mut self, is_rebalancing: bool, now: Instant) {
        let is_dead = self.is_dead();
        if !is_dead && !self.has_work() {
            // The partitions that were refused have been given up.
            self.failures.forget();
        }
        if self.failures.retry_at.is_some_and(|time| time <= now) {
            self.failures.retry_at = None;
            if !is_dead {
                self.failures.gate = CommitGate::Open;
            }
            self.due.append(&mut self.failures.ownerships);
        }
        if now >= self.recommit_at {
            self.recommit_at = now + RECOMMIT_INTERVAL;
            if let Source::Subscription(_) = self.settings.run.source {
                let started = self.entries.iter().filter(|(_, entry)| entry.done.is_some());
                self.due.extend(started.map(|(ownership, _)| *ownership));
            } else if self.check == StoredCheck::Idle && !self.entries.is_empty() {
                self.check = StoredCheck::Due;
            }
        }
        if is_rebalancing {
            for waiter in &mut self.waiters {
                waiter.deadline = now + self.settings.run.drain;
            }
        }
        for waiter in self.waiters.extract_if(.., |waiter| is_dead || waiter.deadline <= now) {
            let why = if is_dead { "the commit was refused" } else { "the commit was not stored within run.drain.ms" };
            let mut error = Error::new(ErrorKind::Uncommitted, why);
            if let Some(cause) = &self.failures.last_refusal {
                error = error.caused_by(cause.clone());
            }
            waiter.promise.settle(Err(error));
        }
    }

    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.failures.retry_at
    }

    /// `identity` is `None` for a process that commits without joining.
    pub(crate) fn poll_request(
        &mut self,
        identity: Option<Identity>,
        view: &View,
        now: Instant,
    ) -> Option<OffsetCommitRequest> {
        if self.failures.gate != CommitGate::Open || self.in_flight.is_some() {
            return None;
        }
        let mut topics = BTreeMap::<(TopicName, TopicId), Vec<_>>::new();
        let mut offsets = Vec::new();
        let group_id = self.settings.group.id.clone().unwrap_or_default();
        let mut request_chars = 0;
        for ownership in std::mem::take(&mut self.due) {
            let Some(entry @ CommitState { partition, topic_id, done: Some(done), version, .. }) =
                self.entries.get(&ownership)
            else {
                continue;
            };
            // A commit by name could land in a new topic of the same name.
            if view.leadership(partition.name(), *topic_id).is_none() {
                self.failures.ownerships.insert(ownership);
                self.failures.retry_at.get_or_insert(now + self.settings.net.retry_backoff.after(REPORTED_FAILURES));
                continue;
            }
            let limits = &self.metadata_limits;
            if entry.finished.is_some() && request_chars + limits.partition > limits.request {
                // It goes in the next request.
                self.due.insert(ownership);
                continue;
            }
            let committed_metadata = entry.metadata(done.offset, &group_id, view, limits.partition);
            let metadata_chars = committed_metadata.len();
            request_chars += metadata_chars;
            offsets.push(SentOffset { ownership, offset: done.offset, version: *version, metadata_chars });
            topics.entry((partition.name().topic.clone(), *topic_id)).or_default().push(OffsetCommitRequestPartition {
                partition_index: partition.index(),
                committed_offset: done.offset,
                committed_leader_epoch: done.epoch,
                committed_metadata,
            });
        }
        if offsets.is_empty() {
            return None;
        }
        self.in_flight = Some(SentCommit { identity: identity.clone(), offsets });
        let identity = identity.unwrap_or(Identity { member_id: String::new(), generation: -1, instance_id: None });
        let topics = topics.into_iter().map(|((name, topic_id), partitions)| OffsetCommitRequestTopic {
            name,
            topic_id,
            partitions,
        });
        Some(OffsetCommitRequest {
            group_id,
            generation_id_or_member_epoch: identity.generation,
            member_id: identity.member_id,
            group_instance_id: identity.instance_id,
            topics: topics.collect(),
        })
    }

    /// Asks what Kafka holds for the idle partitions, when it is time to commit them again.
    pub(crate) fn poll_check(&mut self) -> Option<OffsetFetchRequest> {
        if self.check != StoredCheck::Due {
            return None;
        }
        let mut topics = BTreeMap::<(TopicName, TopicId), Vec<_>>::new();
        for CommitState { partition, topic_id, .. } in
            self.entries.values().filter(|entry| entry.idle_offset().is_some())
        {
            topics.entry((partition.name().topic.clone(), *topic_id)).or_default().push(partition.index());
        }
        if topics.is_empty() {
            self.check = StoredCheck::Idle;
            return None;
        }
        self.check = StoredCheck::InFlight;
        let topics = topics.into_iter().map(|((name, topic_id), partition_indexes)| OffsetFetchRequestTopic {
            name,
            topic_id,
            partition_indexes,
        });
        let group_id = self.settings.group.id.clone().unwrap_or_default();
        Some(OffsetFetchRequest { group_id, topics: Some(topics.collect()), ..OffsetFetchRequest::default() })
    }

    pub(crate) fn is_checking(&self) -> bool {
        self.check == StoredCheck::InFlight
    }

    /// Commits each idle partition again, unless another client has committed a different offset for it.
    pub(crate) fn handle_check(&mut self, response: &OffsetFetchResponse, now: Instant) -> Option<Setback> {
        self.check = StoredCheck::Idle;
        if response.error_code.is_error() {
            self.recommit_at = now + self.settings.net.retry_backoff.after(REPORTED_FAILURES);
            let has_moved = remedy(Api::OffsetFetch, response.error_code) == Remedy::FindCoordinator;
            return has_moved.then_some(Setback::DoubtCoordinator);
        }
        let mut commits = BTreeMap::new();
        for topic in &response.topics {
            for part in topic.partitions.iter().filter(|part| !part.error_code.is_error()) {
                commits.insert((&*topic.name, topic.topic_id, part.partition_index), part.committed_offset);
            }
        }
        for (&ownership, entry) in &mut self.entries {
            // A response names a topic one way or the other, by its version.
            let by_name = (entry.partition.topic(), TopicId::NONE, entry.partition.index());
            let found = commits.get(&by_name).or(commits.get(&("", entry.topic_id, entry.partition.index())));
            let (Some(own), Some(&found)) = (entry.idle_offset(), found) else { continue };
            if found < 0 || found == own {
                entry.changed_to = None;
                self.due.insert(ownership);
            } else {
                entry.changed_to = Some(found);
                entry.partition.shared().conductor.committed.set(found);
            }
        }
        None
    }

    pub(crate) fn handle_closed(&mut self, now: Instant) {
        if self.is_checking() {
            self.check = StoredCheck::Due;
        }
        self.handle_reply(&OffsetCommitResponse::default(), now);
    }

    /// A partition that the reply leaves out counts as failed.
    pub(crate) fn handle_reply(&mut self, reply: &OffsetCommitResponse, now: Instant) -> Vec<Setback> {
        let Some(SentCommit { identity, offsets }) = self.in_flight.take() else { return Vec::new() };
        let parts = reply.topics.iter().flat_map(|topic| topic.partitions.iter().map(move |part| (topic, part)));
        let codes: BTreeMap<_, _> = parts
            .map(|(topic, part)| ((&*topic.name, topic.topic_id, part.partition_index), part.error_code))
            .collect();
        let mut refusals = Vec::new();
        let mut any_stored = false;
        let mut any_failed = false;
        let mut waited = None;
        let request_chars = offsets.iter().map(|sent| sent.metadata_chars).sum();
        let limit_before = self.metadata_limits.partition;
        for sent in offsets {
            let Some(entry) = self.entries.get_mut(&sent.ownership) else { continue };
            let index = entry.partition.index();
            let by_name = codes.get(&(entry.partition.topic(), TopicId::NONE, index));
            let code = by_name.or(codes.get(&("", entry.topic_id, index))).copied();
            let topic = entry.partition.topic();
            if code == Some(Code::NONE) {
                tracing::debug!(topic, partition = index, offset = sent.offset, "committed");
                let since = entry.mark_stored(&sent, now);
                waited = waited.max(since.map(|since| now.saturating_duration_since(since)));
                any_stored = true;
                continue;
            }
            let error = code.map(tracing::field::display);
            tracing::debug!(topic, partition = index, offset = sent.offset, error, "a commit failed");
            any_failed = true;
            self.failures.ownerships.insert(sent.ownership);
            let Some(code) = code else { continue };
            let is_mended = self.metadata_limits.handle_refusal(code, sent.metadata_chars, request_chars);
            if !is_mended && refusals.iter().all(|(known, _)| *known != code) {
                refusals.push((code, refusal(Api::OffsetCommit, code).in_partition(entry.partition.name())));
            }
        }
        if self.metadata_limits.partition != limit_before {
            for entry in self.entries.values() {
                entry.partition.shared().conductor.metadata_limit.store(self.metadata_limits.partition, Relaxed);
            }
        }
        if let Some(waited) = waited {
            self.status.commit.record(waited, 1);
        }
        self.count(any_stored, any_failed, now);
        if any_failed && !any_stored && refusals.iter().all(|(_, error)| error.kind() != ErrorKind::UnknownTopic) {
            self.failures.gate = CommitGate::Held;
        }
        self.keep_promises();
        refusals.into_iter().filter_map(|(code, error)| self.judge(code, error, identity.clone())).collect()
    }

    /// Answers the streams whose commits have been stored.
    fn keep_promises(&mut self) {
        let is_open = |&(ownership, version): &(OwnershipId, u64)| {
            self.entries.get(&ownership).is_some_and(|entry| entry.stored < version)
        };
        for waiter in self.waiters.extract_if(.., |waiter| !waiter.needs.iter().any(is_open)) {
            waiter.promise.keep();
        }
    }

    fn count(&mut self, any_stored: bool, any_failed: bool, now: Instant) {
        let counters = &mut self.status.lock().counters;
        counters.commits += u64::from(any_stored);
        counters.commit_failures += u64::from(any_failed);
        if any_failed {
            self.failures.in_a_row = self.failures.in_a_row.saturating_add(1);
            self.failures.retry_at = Some(now + self.settings.net.retry_backoff.eager(self.failures.in_a_row));
        } else if self.failures.ownerships.is_empty() {
            self.failures.forget();
        }
    }

    fn judge(&mut self, code: Code, error: Error, identity: Option<Identity>) -> Option<Setback> {
        self.failures.last_refusal = Some(error.clone());
        match (remedy(Api::OffsetCommit, code), identity) {
            (Remedy::FindCoordinator, _) => Some(Setback::DoubtCoordinator),
            (Remedy::Fenced | Remedy::Rejoin, Some(identity)) => Some(Setback::Refused(identity, code)),
            (_, Some(identity)) if matches!(code, Code::STALE_MEMBER_EPOCH | Code::FENCED_INSTANCE_ID) => {
                Some(Setback::Refused(identity, code))
            }
            (Remedy::Stop | Remedy::Fenced, _) => {
                self.failures.gate = CommitGate::Dead;
                Some(Setback::Fatal(error))
            }
            _ => None,
        }
    }

    pub(crate) fn problems(&self, now: Instant) -> Vec<Problem> {
        let limit = self.settings.run.stall;
        let is_overdue = |entry: &CommitState| entry.since.is_some_and(|since| now >= since + limit);
        let mut problems = Vec::new();
        if let Some(error) = self.problem() {
            problems.push(Problem::new(ProblemKind::CommitFailing, format!("commits are failing: {error}")));
        } else if self.entries.values().any(is_overdue) {
            let text = format!("finished work has waited more than {limit:?} for the coordinator to accept its commit");
            problems.push(Problem::new(ProblemKind::CommitFailing, text));
        }
        let changed = self.entries.values().filter_map(|entry| Some((entry, entry.changed_to?, entry.done?.offset)));
        for (CommitState { partition, .. }, theirs, ours) in changed.take(NAMED_PARTITIONS) {
            let text = format!(
                "{partition}: another client changed the commit from {ours} to {theirs}. Restart this process to read \
                 from there; otherwise its next record will replace that commit"
            );
            problems.push(Problem::new(ProblemKind::CommitChanged, text));
        }
        problems
    }

    /// Why commits are being refused, once that has outlasted the first retries.
    pub(crate) fn problem(&self) -> Option<&Error> {
        self.failures.last_refusal.as_ref().filter(|_| self.failures.in_a_row > REPORTED_FAILURES || self.is_dead())
    }
}
