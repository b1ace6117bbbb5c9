//! One worker's transactions, one after the other, under either protocol of KIP-890.
//!
//! ```text
//! Initializing ──► Open ──► Committing ──► Ending(Commit) ──► Open
//!      ▲            └───────────┴──► Aborting ◄──┘
//!      ├── Fenced ◄──────────────────── └──► Ending(Abort) ──► Open
//!      └───────────────────────────────────────────┘
//! ```
//!
//! Two rules keep the output of an earlier owner out. The offsets carry the member's generation, which the group
//! checks. And the commit is sent only if this process still owns every partition once the offsets are pending, for
//! from then on the next owner's stable OffsetFetch waits for the outcome.
//!
//! Whatever is in doubt is reported as an abort. The worker then starts again from the stable offsets, which are right
//! whether the transaction committed or not.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use super::coordinator::CoordinatorLine;
use crate::client::{ClusterCache, Peer, Request, Response};
use crate::config::{Backoff, TransactionSettings};
use crate::error::{Error, ErrorKind};
use crate::group::Identity;
use crate::ids::{Position, TopicName, TopicPartition};
use crate::partition::Partition;
use crate::sync::lock;
use crate::wire::{
    AddOffsetsToTxnRequest, AddPartitionsToTxnRequest, AddPartitionsToTxnTopic, Api, Code, CoordinatorType,
    EndTxnRequest, EndTxnResponse, InitProducerIdRequest, InitProducerIdResponse, ProducerStamp, Remedy,
    TransactionVersion, TxnOffsetCommitRequest, TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
    TxnPartitionsResponse, Versions, millis, refusal, remedy,
};

/// The member's identity in the last generation that it knows. The conductor writes it, and ends an ownership before
/// it writes a generation in which the partition is another's.
pub(crate) type SharedIdentity = Arc<Mutex<Option<Identity>>>;

pub(in crate::produce) enum TransactionOutcome {
    Committed(Vec<(Partition, Position)>),
    /// Its time ran out before all its batches were stored. `Aborted` follows.
    Overran,
    Aborted(Error),
    /// No transaction can succeed.
    Failed(Error),
}

/// How far the transaction's batches have come.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum BatchProgress {
    InFlight,
    /// No broker has any now, and some are unsent or have an outcome that the sender has not seen.
    Waiting,
    Stored,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum TransactionPhase {
    /// A bump asks for the next epoch of the id in use. Otherwise whoever has the transactional id is fenced.
    Initializing {
        is_bump: bool,
    },
    /// It takes work. The first batch or offset begins a transaction.
    Open,
    /// The work is complete, and the batches and offsets are on their way.
    Committing,
    /// The requests in flight are awaited.
    Aborting,
    /// EndTxn is repeated until its answer is definite.
    Ending {
        is_commit: bool,
    },
    /// A successor may have the transactional id. It is taken back only once the worker shows that it has work.
    Fenced,
    Failed,
}

/// What belongs to the current transaction.
#[derive(Default)]
struct TransactionWork {
    began: Option<Instant>,
    /// The first protocol must add each partition before it writes there.
    unadded: BTreeSet<TopicPartition>,
    added: BTreeSet<TopicPartition>,
    offsets: Vec<(Partition, Position)>,
    is_group_added: bool,
    are_offsets_pending: bool,
    /// A request that was lost may yet arrive. Under the first protocol it would then act on the next transaction.
    has_lost_request: bool,
}

pub(in crate::produce) struct Transaction {
    id: String,
    settings: TransactionSettings,
    identity: SharedIdentity,
    backoff: Backoff,
    coordinator: CoordinatorLine,
    group_coordinator: CoordinatorLine,
    phase: TransactionPhase,
    protocol: TransactionVersion,
    producer: ProducerStamp,
    work: TransactionWork,
    aborts_in_a_row: u32,
    /// No work is taken before this time, so that a lasting cause of aborts does not make a busy loop.
    resume_at: Instant,
    /// The latest thing that went wrong since the last commit.
    trouble: Option<Error>,
    outcomes: Vec<TransactionOutcome>,
}

/// What a coordinator's answer calls for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum CoordinatorVerdict {
    Accepted,
    Retry,
    Abort,
    Fenced,
    Fatal,
}

fn judge(api: Api, code: Code) -> CoordinatorVerdict {
    match code {
        Code::NONE => CoordinatorVerdict::Accepted,
        // The group has moved on and has written nothing. If the partitions are still owned, the next generation will do.
        Code::ILLEGAL_GENERATION | Code::STALE_MEMBER_EPOCH => CoordinatorVerdict::Retry,
        Code::FENCED_INSTANCE_ID | Code::GROUP_ID_NOT_FOUND => CoordinatorVerdict::Abort,
        Code::INVALID_PRODUCER_EPOCH | Code::PRODUCER_FENCED | Code::INVALID_PRODUCER_ID_MAPPING => {
            CoordinatorVerdict::Fenced
        }
        _ => match remedy(api, code) {
            Remedy::Fenced => CoordinatorVerdict::Abort,
            Remedy::Stop => CoordinatorVerdict::Fatal,
            _ => CoordinatorVerdict::Retry,
        },
    }
}

/// The code that decides a response, with its partition. One that leaves a partition out has not succeeded.
fn decisive(response: &TxnPartitionsResponse, expected: usize) -> (Code, Option<TopicPartition>) {
    let results = response.topics.iter().flat_map(|topic| topic.partitions.iter().map(move |result| (topic, result)));
    let refusals = results.clone().filter(|(_, result)| result.error_code.is_error());
    match refusals.min_by_key(|(_, result)| result.error_code == Code::OPERATION_NOT_ATTEMPTED) {
        Some((topic, result)) => {
            (result.error_code, Some(TopicPartition { topic: topic.name.clone(), index: result.partition_index }))
        }
        None if results.count() < expected => (Code::UNKNOWN_SERVER_ERROR, None),
        None => (Code::NONE, None),
    }
}

impl Transaction {
    pub(in crate::produce) fn new(
        id: String,
        settings: TransactionSettings,
        identity: SharedIdentity,
        backoff: Backoff,
        now: Instant,
    ) -> Self {
        Self {
            coordinator: CoordinatorLine::new(id.clone(), CoordinatorType::Transaction, backoff, now),
            group_coordinator: CoordinatorLine::new(settings.group.clone(), CoordinatorType::Group, backoff, now),
            id,
            settings,
            identity,
            backoff,
            phase: TransactionPhase::Initializing { is_bump: false },
            protocol: TransactionVersion::V1,
            producer: ProducerStamp::NONE,
            work: TransactionWork::default(),
            aborts_in_a_row: 0,
            resume_at: now,
            trouble: None,
            outcomes: Vec::new(),
        }
    }

    // Towards the sender

    /// Says that work is waiting. Returns whether the transaction takes it now.
    pub(in crate::produce) fn offer_work(&mut self, now: Instant) -> bool {
        if self.phase == TransactionPhase::Fenced {
            self.phase = TransactionPhase::Initializing { is_bump: false };
        }
        self.phase == TransactionPhase::Open && now >= self.resume_at
    }

    /// Commits the batches that it has been given, together with these offsets.
    pub(in crate::produce) fn commit(&mut self, offsets: Vec<(Partition, Position)>, now: Instant) {
        debug_assert_eq!(self.phase, TransactionPhase::Open);
        self.work.began.get_or_insert(now);
        debug_assert!(!offsets.is_empty(), "output alone is not fenced");
        self.work.is_group_added = self.protocol == TransactionVersion::V2;
        self.work.offsets = offsets;
        self.phase = TransactionPhase::Committing;
    }

    /// Aborts the transaction, if there is one and its commit has not been sent.
    pub(in crate::produce) fn abort(&mut self, why: Error, now: Instant) {
        if self.may_write() && self.work.began.is_some() {
            self.phase = TransactionPhase::Aborting;
            self.report_abort(why, now);
        }
    }

    pub(in crate::produce) fn take_outcomes(&mut self) -> Vec<TransactionOutcome> {
        std::mem::take(&mut self.outcomes)
    }

    /// Whether the coordinator may hold a transaction of this producer open.
    pub(in crate::produce) fn is_unfinished(&self) -> bool {
        self.work.began.is_some() && self.phase != TransactionPhase::Failed
    }

    // Towards the outbox

    pub(super) fn has_outcomes(&self) -> bool {
        !self.outcomes.is_empty()
    }

    pub(super) fn id(&self) -> &str {
        &self.id
    }

    pub(super) fn protocol(&self) -> TransactionVersion {
        self.protocol
    }

    pub(super) fn producer(&self) -> ProducerStamp {
        self.producer
    }

    pub(super) fn note_batch(&mut self, partition: &TopicPartition, now: Instant) {
        self.work.began.get_or_insert(now);
        if self.protocol == TransactionVersion::V1 && !self.work.added.contains(partition) {
            self.work.unadded.insert(partition.clone());
        }
    }

    pub(super) fn may_write(&self) -> bool {
        matches!(self.phase, TransactionPhase::Open | TransactionPhase::Committing)
    }

    pub(super) fn may_write_to(&self, partition: &TopicPartition) -> bool {
        self.may_write() && !self.work.unadded.contains(partition)
    }

    pub(super) fn is_idle(&self) -> bool {
        match self.phase {
            TransactionPhase::Open => self.work.began.is_none(),
            TransactionPhase::Fenced | TransactionPhase::Failed => true,
            _ => false,
        }
    }

    pub(super) fn began(&self) -> Option<Instant> {
        self.work.began
    }

    pub(super) fn trouble(&self) -> Option<Error> {
        self.trouble.clone().or_else(|| self.coordinator.problem()).or_else(|| self.group_coordinator.problem())
    }

    pub(super) fn fail(&mut self, error: Error, now: Instant) {
        // What is open is aborted first, so that readers need not wait for the timeout.
        if self.may_write() && self.work.began.is_some() {
            self.outcomes.push(TransactionOutcome::Failed(error.clone()));
            self.abort(error, now);
        } else if self.phase != TransactionPhase::Failed {
            self.phase = TransactionPhase::Failed;
            self.outcomes.push(TransactionOutcome::Failed(error));
        }
    }

    /// `cause` is what the batches have last met with.
    pub(super) fn step(
        &mut self,
        batches: BatchProgress,
        cause: Option<&Error>,
        cluster: &mut ClusterCache,
        now: Instant,
    ) {
        let timeout = self.settings.timeout;
        if self.may_write() && self.work.began.is_some_and(|began| now >= began + timeout) {
            if batches != BatchProgress::Stored {
                self.outcomes.push(TransactionOutcome::Overran);
            }
            let why = format!("it was not ready to commit within {timeout:?} (transaction.timeout.ms)");
            let cause = cause.cloned().or_else(|| self.trouble().filter(|it| it.kind() != ErrorKind::Uncommitted));
            self.abort(cause.into_iter().fold(Error::new(ErrorKind::Uncommitted, why), Error::caused_by), now);
        }
        if self.phase == TransactionPhase::Committing {
            self.check_ownership(now);
        }
        let is_quiet = !self.coordinator.is_busy() && !self.group_coordinator.is_busy();
        match self.phase {
            TransactionPhase::Committing if batches == BatchProgress::Stored && self.work.are_offsets_pending => {
                self.phase = TransactionPhase::Ending { is_commit: true };
            }
            TransactionPhase::Aborting if batches != BatchProgress::InFlight && is_quiet => {
                self.phase = TransactionPhase::Ending { is_commit: false };
            }
            _ => {}
        }
        let is_needed = !self.is_idle();
        self.coordinator.watch(is_needed, cluster, now);
        self.group_coordinator.watch(self.phase == TransactionPhase::Committing, cluster, now);
    }

    fn check_ownership(&mut self, now: Instant) {
        if let Some((partition, _)) = self.work.offsets.iter().find(|(partition, _)| !partition.is_owned()) {
            let error = Error::new(ErrorKind::Uncommitted, "the partition was lost").in_partition(partition.name());
            self.abort(error, now);
        }
    }

    pub(super) fn deadline(&self, now: Instant) -> Option<Instant> {
        let timeout = self.work.began.map(|began| began + self.settings.timeout);
        let own = timeout.into_iter().chain([self.resume_at]).filter(|time| *time > now);
        own.chain(self.coordinator.deadline(now)).chain(self.group_coordinator.deadline(now)).min()
    }

    pub(super) fn peers_wanted(&self) -> impl Iterator<Item = Peer> {
        self.coordinator.peer().into_iter().chain(self.group_coordinator.peer())
    }

    pub(super) fn is_lookup_due(&self, now: Instant) -> bool {
        self.coordinator.is_lookup_due(now) || self.group_coordinator.is_lookup_due(now)
    }

    // Requests

    pub(super) fn poll_request(&mut self, peer: Peer, versions: &Versions, now: Instant) -> Option<Request> {
        if self.coordinator.is_open_on(peer, now)
            && let Some(request) = self.next_request(versions)
        {
            self.coordinator.note_sent(peer, now);
            return Some(request);
        }
        if self.group_coordinator.is_open_on(peer, now)
            && let Some(request) = self.next_offset_commit(now)
        {
            self.group_coordinator.note_sent(peer, now);
            return Some(Request::TxnOffsetCommit(request));
        }
        let lookup = self.coordinator.poll_lookup(peer, now);
        lookup.or_else(|| self.group_coordinator.poll_lookup(peer, now)).map(Request::FindCoordinator)
    }

    fn next_request(&mut self, versions: &Versions) -> Option<Request> {
        let transactional_id = self.id.clone();
        let ProducerStamp { id: producer_id, epoch: producer_epoch, .. } = self.producer;
        match self.phase {
            TransactionPhase::Initializing { is_bump } => {
                // The protocol changes only with a new epoch.
                self.protocol = versions.transaction_version();
                let current = if is_bump { self.producer } else { ProducerStamp::NONE };
                Some(Request::InitProducerId(InitProducerIdRequest {
                    transactional_id: Some(transactional_id),
                    transaction_timeout_ms: millis(self.settings.timeout),
                    producer_id: current.id,
                    producer_epoch: current.epoch,
                }))
            }
            TransactionPhase::Open | TransactionPhase::Committing if !self.work.unadded.is_empty() => {
                let mut topics = BTreeMap::<TopicName, Vec<_>>::new();
                for partition in &self.work.unadded {
                    topics.entry(partition.topic.clone()).or_default().push(partition.index);
                }
                let topics = topics.into_iter().map(|(name, partitions)| AddPartitionsToTxnTopic { name, partitions });
                let topics = topics.collect();
                let request = AddPartitionsToTxnRequest { transactional_id, producer_id, producer_epoch, topics };
                Some(Request::AddPartitionsToTxn(request))
            }
            TransactionPhase::Committing if !self.work.is_group_added => {
                let group_id = self.settings.group.clone();
                let request = AddOffsetsToTxnRequest { transactional_id, producer_id, producer_epoch, group_id };
                Some(Request::AddOffsetsToTxn(request))
            }
            TransactionPhase::Ending { is_commit } => Some(Request::EndTxn(EndTxnRequest {
                protocol: self.protocol,
                transactional_id,
                producer_id,
                producer_epoch,
                committed: is_commit,
            })),
            _ => None,
        }
    }

    fn next_offset_commit(&mut self, now: Instant) -> Option<TxnOffsetCommitRequest> {
        if self.phase != TransactionPhase::Committing || !self.work.is_group_added || self.work.are_offsets_pending {
            return None;
        }
        // The identity is read first. A generation that is newer than an ownership then never goes with its offset.
        let identity = lock(&self.identity).clone();
        self.check_ownership(now);
        let identity = identity.filter(|_| self.phase == TransactionPhase::Committing)?;
        let mut topics = BTreeMap::<TopicName, Vec<_>>::new();
        for (partition, position) in &self.work.offsets {
            topics.entry(partition.name().topic.clone()).or_default().push(TxnOffsetCommitRequestPartition {
                partition_index: partition.index(),
                committed_offset: position.offset,
                committed_leader_epoch: position.epoch,
            });
        }
        Some(TxnOffsetCommitRequest {
            protocol: self.protocol,
            transactional_id: self.id.clone(),
            group_id: self.settings.group.clone(),
            producer_id: self.producer.id,
            producer_epoch: self.producer.epoch,
            generation_id: identity.generation,
            member_id: identity.member_id,
            group_instance_id: identity.instance_id,
            topics: topics
                .into_iter()
                .map(|(name, partitions)| TxnOffsetCommitRequestTopic { name, partitions })
                .collect(),
        })
    }

    // Responses

    pub(super) fn handle_response(&mut self, peer: Peer, response: Response, now: Instant) {
        match response {
            Response::FindCoordinator(response) => {
                let line =
                    if self.coordinator.has_asked(peer) { &mut self.coordinator } else { &mut self.group_coordinator };
                if let Err(error) = line.handle_lookup(peer, response, now) {
                    self.fail(error, now);
                }
            }
            Response::InitProducerId(response) => self.handle_producer_id(&response, now),
            Response::AddPartitionsToTxn(response) => {
                let (code, partition) = decisive(&response, 1);
                let is_accepted = self.handle_part(Api::AddPartitionsToTxn, code, partition, now);
                for topic in response.topics.iter().filter(|_| is_accepted) {
                    for result in &topic.partitions {
                        let partition = TopicPartition { topic: topic.name.clone(), index: result.partition_index };
                        self.work.unadded.remove(&partition);
                        self.work.added.insert(partition);
                    }
                }
            }
            Response::AddOffsetsToTxn(response) => {
                self.work.is_group_added = self.handle_part(Api::AddOffsetsToTxn, response.error_code, None, now);
            }
            Response::TxnOffsetCommit(response) => {
                let (code, partition) = decisive(&response, self.work.offsets.len());
                self.work.are_offsets_pending = self.handle_part(Api::TxnOffsetCommit, code, partition, now);
            }
            Response::EndTxn(response) => self.handle_end(&response, now),
            _ => unreachable!("a transaction makes no other request"),
        }
    }

    /// Does what every answer of a coordinator calls for, and returns what else this one does.
    fn note_answer(&mut self, api: Api, code: Code, now: Instant) -> CoordinatorVerdict {
        let verdict = judge(api, code);
        let line = if api == Api::TxnOffsetCommit { &mut self.group_coordinator } else { &mut self.coordinator };
        line.note_answer(code, verdict != CoordinatorVerdict::Accepted, now);
        if verdict == CoordinatorVerdict::Retry {
            self.trouble = Some(refusal(api, code));
        }
        verdict
    }

    /// Takes the answer to a request that adds to the transaction. Returns whether it succeeded.
    fn handle_part(&mut self, api: Api, code: Code, partition: Option<TopicPartition>, now: Instant) -> bool {
        let error = || partition.iter().fold(refusal(api, code), Error::in_partition);
        match self.note_answer(api, code, now) {
            CoordinatorVerdict::Accepted => return true,
            CoordinatorVerdict::Retry => {}
            // The answer to the abort will tell whether the producer is fenced.
            CoordinatorVerdict::Abort | CoordinatorVerdict::Fenced => self.abort(error(), now),
            CoordinatorVerdict::Fatal if self.may_write() => self.fail(error(), now),
            CoordinatorVerdict::Fatal => {}
        }
        false
    }

    fn handle_producer_id(&mut self, response: &InitProducerIdResponse, now: Instant) {
        let code = response.error_code;
        let verdict = self.note_answer(Api::InitProducerId, code, now);
        let TransactionPhase::Initializing { is_bump } = self.phase else { return };
        match verdict {
            CoordinatorVerdict::Accepted if response.producer_id >= 0 => {
                self.producer = ProducerStamp { id: response.producer_id, epoch: response.producer_epoch, sequence: 0 };
                self.phase = TransactionPhase::Open;
            }
            CoordinatorVerdict::Accepted => self.coordinator.note_answer(Code::UNKNOWN_SERVER_ERROR, true, now),
            CoordinatorVerdict::Retry => {}
            CoordinatorVerdict::Abort | CoordinatorVerdict::Fenced if is_bump => self.phase = TransactionPhase::Fenced,
            CoordinatorVerdict::Abort | CoordinatorVerdict::Fenced => {
                self.trouble = Some(refusal(Api::InitProducerId, code));
            }
            CoordinatorVerdict::Fatal => self.fail(refusal(Api::InitProducerId, code), now),
        }
    }

    fn handle_end(&mut self, response: &EndTxnResponse, now: Instant) {
        let verdict = self.note_answer(Api::EndTxn, response.error_code, now);
        let TransactionPhase::Ending { is_commit } = self.phase else { return };
        let error = || refusal(Api::EndTxn, response.error_code);
        let bump = TransactionPhase::Initializing { is_bump: true };
        let next_phase = match verdict {
            CoordinatorVerdict::Retry => {
                self.work.has_lost_request |= response.error_code != Code::CONCURRENT_TRANSACTIONS;
                return;
            }
            CoordinatorVerdict::Fatal => return self.fail(error(), now),
            CoordinatorVerdict::Abort if is_commit => {
                self.phase = TransactionPhase::Aborting;
                return self.report_abort(error(), now);
            }
            CoordinatorVerdict::Abort => bump,
            CoordinatorVerdict::Fenced => TransactionPhase::Fenced,
            CoordinatorVerdict::Accepted if response.producer_id >= 0 => {
                self.producer = ProducerStamp { id: response.producer_id, epoch: response.producer_epoch, sequence: 0 };
                TransactionPhase::Open
            }
            CoordinatorVerdict::Accepted if is_commit && !self.work.has_lost_request => TransactionPhase::Open,
            CoordinatorVerdict::Accepted => bump,
        };
        self.phase = next_phase;
        let work = std::mem::take(&mut self.work);
        if is_commit && verdict == CoordinatorVerdict::Accepted {
            self.aborts_in_a_row = 0;
            self.trouble = None;
            self.outcomes.push(TransactionOutcome::Committed(work.offsets));
        } else if is_commit {
            self.report_abort(error(), now);
        }
    }

    pub(super) fn handle_closed(&mut self, peer: Peer, error: Option<&Error>, now: Instant) {
        if let Some(error) = error.filter(|_| self.peers_wanted().any(|own| own == peer)) {
            self.trouble = Some(error.clone());
        }
        for line in [&mut self.coordinator, &mut self.group_coordinator] {
            self.work.has_lost_request |= line.handle_closed(peer, error.is_some(), now);
        }
    }

    fn report_abort(&mut self, why: Error, now: Instant) {
        self.resume_at = now + self.backoff.eager(self.aborts_in_a_row);
        self.aborts_in_a_row = self.aborts_in_a_row.saturating_add(1);
        self.trouble = Some(why.clone());
        self.outcomes.push(TransactionOutcome::Aborted(why));
    }
}
