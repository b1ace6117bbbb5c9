//! The state machine that gets sealed batches stored. It says what to send to each broker and acts on the responses,
//! and has no socket, thread or clock. A `Producer` has one, and so has each worker's courier.
//!
//! | Part | Owns |
//! | --- | --- |
//! | `writer` | One partition's batches, sequence numbers and retries |
//! | `writers` | What goes into each Produce, and over how many connections |
//! | `links` | The length of the link, and the connections that go unused |
//! | `obstacles` | When waiting ends in failure |
//! | `producer_id` | The id of a producer without transactions |
//! | `transaction`, `coordinator` | The id and the transactions of one that has them |

mod coordinator;
mod links;
mod obstacles;
mod producer_id;
mod transaction;
mod writer;
mod writers;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use self::links::{ProduceLinks, carries_records};
use self::obstacles::Obstacles;
use self::producer_id::ProducerIdLookup;
use self::transaction::BatchProgress;
pub(crate) use self::transaction::SharedIdentity;
pub(super) use self::transaction::{Transaction, TransactionOutcome};
pub(crate) use self::writer::{BatchClaim, SealedBatch, SendOutcome};
use self::writer::{ProduceAnswer, ProduceRefusal};
use self::writers::{Writers, leader};
use super::limits::{BRIEF_BACKOFF, MAX_BRIEF_BACKOFF, OUTPUT_PATIENCE};
use crate::client::{Caller, CloseReason, ClusterCache, Peer, Request, Response, Wanted};
use crate::config::{Backoff, NetSettings};
use crate::error::Error;
use crate::ids::{TopicName, TopicPartition};
use crate::limits::SECOND_OPINION;
use crate::metrics::OutputGauges;
use crate::sync::lock;
use crate::wire::{
    Api, Code, InitProducerIdResponse, PartitionProduceResponse, ProduceRequest, ProduceResponse, Remedy, Versions,
    millis, refusal, remedy,
};

pub(crate) struct Outbox<C> {
    request_timeout: Duration,
    backoff: Backoff,
    gauges: Arc<OutputGauges>,
    cluster: ClusterCache,
    /// The topics that metadata must cover.
    topics: BTreeSet<TopicName>,
    writers: Writers<C>,
    links: ProduceLinks,
    obstacles: Obstacles,
    producer_id: ProducerIdLookup,
    pub(super) transaction: Option<Transaction>,
    /// When the oldest message that `look_up` has left waiting in this round was sent.
    unrouted_since: Option<Instant>,
    /// Since when there has been something to do, if there is.
    busy_since: Option<Instant>,
}

impl<C: BatchClaim> Outbox<C> {
    pub(super) fn new(
        net: &NetSettings,
        delivery_timeout: Duration,
        gauges: Arc<OutputGauges>,
        seed: u64,
        now: Instant,
    ) -> Self {
        Self {
            request_timeout: net.request_timeout,
            backoff: net.retry_backoff,
            gauges,
            cluster: ClusterCache::new(net, None, seed, now),
            topics: BTreeSet::new(),
            writers: Writers::new(),
            links: ProduceLinks::default(),
            obstacles: Obstacles::new(delivery_timeout),
            producer_id: ProducerIdLookup::default(),
            transaction: None,
            unrouted_since: None,
            busy_since: None,
        }
    }

    // Towards the sender

    pub(super) fn push(&mut self, partition: &TopicPartition, batch: SealedBatch<C>, now: Instant) {
        self.topics.insert(partition.topic.clone());
        if let Some(transaction) = &mut self.transaction {
            transaction.note_batch(partition, now);
        }
        self.writers.push(partition, batch);
    }

    /// How many of the partition's batches have no outcome yet.
    pub(super) fn queued(&self, partition: &TopicPartition) -> usize {
        self.writers.queued(partition)
    }

    pub(super) fn take_settled(&mut self) -> Vec<(C, SendOutcome)> {
        std::mem::take(&mut self.writers.settled)
    }

    pub(super) fn has_outcomes(&self) -> bool {
        !self.writers.settled.is_empty() || self.transaction.as_ref().is_some_and(Transaction::has_outcomes)
    }

    /// This changes with each metadata response.
    pub(super) fn revision(&self) -> u64 {
        self.cluster.view().revision
    }

    /// Whether each of the topic's partitions has a leader.
    pub(super) fn leaders(&self, topic: &str) -> Option<Vec<bool>> {
        let partitions = &self.cluster.view().topics.get(topic)?.partitions;
        (!partitions.is_empty()).then(|| partitions.iter().map(|partition| partition.leader.is_some()).collect())
    }

    /// Like `leaders`, for a message that has waited for its topic or its partition since `since`. Call it in each
    /// round until it gives an answer.
    pub(super) fn look_up(
        &mut self,
        topic: &TopicName,
        index: Option<i32>,
        since: Instant,
        now: Instant,
    ) -> Option<Result<Vec<bool>, Error>> {
        if let Some(leaders) = self.leaders(topic).filter(|leaders| leaders.len() > index.unwrap_or(0) as usize) {
            return Some(Ok(leaders));
        }
        let lasting = self.obstacles.lasting(&self.cluster.metadata, topic, index, since, now);
        let Some(error) = lasting.or_else(|| self.obstacles.timeout(since, now)) else {
            self.topics.insert(topic.clone());
            self.unrouted_since = Some(self.unrouted_since.map_or(since, |other| other.min(since)));
            return None;
        };
        // A mistyped name must not be asked about for ever.
        if !self.cluster.view().topics.contains_key(topic) && !self.writers.has_batches_for(topic) {
            self.topics.remove(topic);
        }
        Some(Err(error))
    }

    /// Ends a round, after the responses and after the sender's calls. Returns when the next is due.
    pub(super) fn step(&mut self, now: Instant) -> Option<Instant> {
        self.cluster.metadata.want(Wanted::Named(self.topics.iter().cloned().collect()), now);
        let Self { writers, obstacles, cluster, transaction, .. } = self;
        writers.fail_obstructed(|partition, since| {
            let lasting = obstacles.lasting(&cluster.metadata, &partition.topic, Some(partition.index), since, now);
            // A transaction has its own timeout, after which all is done again.
            lasting.or_else(|| obstacles.timeout(since, now).filter(|_| transaction.is_none()))
        });
        let may_write = |partition: &_| transaction.as_ref().is_none_or(|it| it.may_write_to(partition));
        writers.survey(cluster.view(), may_write);
        self.step_transaction(now);
        self.watch_connections(now);

        let unrouted_since = self.unrouted_since.take();
        if unrouted_since.is_some() || self.writers.lacks_leader() {
            self.cluster.metadata.hurry(now);
        }
        let oldest = self.writers.oldest().into_iter().chain(unrouted_since).min();
        let is_idle = oldest.is_none() && self.transaction.as_ref().is_none_or(Transaction::is_idle);
        self.busy_since = if is_idle { None } else { self.busy_since.or(Some(now)) };
        self.report_problem(oldest, unrouted_since, now);
        self.deadline(oldest, now)
    }

    fn step_transaction(&mut self, now: Instant) {
        let Some(transaction) = &mut self.transaction else { return };
        let progress = if self.writers.has_in_flight() {
            BatchProgress::InFlight
        } else if self.writers.oldest().is_some() || !self.writers.settled.is_empty() {
            BatchProgress::Waiting
        } else {
            BatchProgress::Stored
        };
        transaction.step(progress, self.obstacles.trouble.as_ref(), &mut self.cluster, now);
        if !transaction.may_write() && progress == BatchProgress::Waiting {
            self.writers.clear();
        }
    }

    /// Leaves a leader that has frozen as soon as another has taken over, and closes connections that go unused.
    fn watch_connections(&mut self, now: Instant) {
        if let Some(sent_by) = now.checked_sub(SECOND_OPINION) {
            for (peer, partitions) in self.writers.slow_peers(sent_by) {
                self.cluster.metadata.hurry(now);
                let mut leaders = partitions.iter().filter_map(|partition| leader(self.cluster.view(), partition));
                if leaders.any(|leader| Some(leader) != self.cluster.broker_id(peer)) {
                    self.cluster.hang_up(peer);
                }
            }
        }
        for peer in self.links.take_unused(|peer| self.writers.is_using(peer), now) {
            self.cluster.hang_up(peer);
        }
    }

    fn report_problem(&self, oldest: Option<Instant>, unrouted_since: Option<Instant>, now: Instant) {
        let transaction = self.transaction.as_ref();
        let trouble = || self.obstacles.trouble.clone().or_else(|| transaction?.trouble());
        let is_old = |since: Option<Instant>| since.is_some_and(|since| now >= since + OUTPUT_PATIENCE);
        let is_stuck = transaction.is_some_and(|it| !it.may_write() && is_old(it.began().or(self.busy_since)));
        let is_uncommitted = transaction.is_some_and(|it| is_old(it.began()) && it.trouble().is_some());
        let problem = (is_old(oldest) || is_stuck || is_uncommitted).then(|| match trouble() {
            Some(error) => format!("output is not being stored: {error}"),
            None if is_old(unrouted_since) => {
                format!("output has waited more than {OUTPUT_PATIENCE:?} for a topic or partition that may not exist")
            }
            None => format!("output has waited more than {OUTPUT_PATIENCE:?} for a broker's answer"),
        });
        let mut listed = lock(&self.gauges.problem);
        let is_new = listed.is_none();
        listed.clone_from(&problem);
        drop(listed);
        if let Some(problem) = problem.filter(|_| is_new) {
            tracing::warn!("{problem}");
        }
    }

    fn deadline(&self, oldest: Option<Instant>, now: Instant) -> Option<Instant> {
        let mut times: Vec<Instant> = self.links.deadlines().collect();
        times.extend(self.transaction.as_ref().and_then(|transaction| transaction.deadline(now)));
        if self.busy_since.is_some() {
            times.push(now + SECOND_OPINION);
            times.extend(self.writers.retry_times());
            times.extend(self.producer_id.deadline());
            times.extend(self.cluster.deadline(now));
            times.extend(oldest.map(|since| self.obstacles.expiry(since)));
        }
        times.into_iter().filter(|time| *time > now).min()
    }

    // Requests

    fn needs_producer_id(&self, now: Instant) -> bool {
        self.transaction.is_none() && self.writers.has_uncleared() && self.producer_id.may_ask(now)
    }

    /// Whether a request that any broker could answer is waiting, apart from the cache's own.
    fn needs_any_broker(&self, now: Instant) -> bool {
        self.needs_producer_id(now) || self.transaction.as_ref().is_some_and(|it| it.is_lookup_due(now))
    }

    fn next_request(&mut self, peer: Peer, versions: &Versions, now: Instant) -> Option<Request> {
        if let Some(request) = self.transaction.as_mut().and_then(|it| it.poll_request(peer, versions, now)) {
            return Some(request);
        }
        if let Some(request) = self.cluster.poll_request(peer, now) {
            return Some(request);
        }
        if self.needs_producer_id(now) {
            return Some(Request::InitProducerId(self.producer_id.ask(peer)));
        }
        self.next_produce(peer, now)
    }

    fn next_produce(&mut self, peer: Peer, now: Instant) -> Option<Request> {
        let broker = self.cluster.broker_id(peer).filter(|_| carries_records(peer))?;
        let transaction = self.transaction.as_ref();
        if transaction.is_some_and(|transaction| !transaction.may_write()) {
            return None;
        }
        Some(Request::Produce(ProduceRequest {
            topic_data: self.writers.take_request(peer, broker, self.links.limits(), now)?,
            protocol: transaction.map(Transaction::protocol).unwrap_or_default(),
            transactional_id: transaction.map(|transaction| transaction.id().to_owned()),
            timeout_ms: millis(self.request_timeout),
            ..ProduceRequest::default()
        }))
    }

    // Responses

    fn handle_producer_id(&mut self, response: &InitProducerIdResponse, now: Instant) {
        match self.producer_id.handle_response(response, self.backoff, now) {
            Ok(producer) => self.writers.producer = Some(producer),
            Err(code) if remedy(Api::InitProducerId, code) == Remedy::Stop => {
                self.obstacles.refuse(refusal(Api::InitProducerId, code), None, now);
            }
            Err(code) => self.obstacles.trouble = Some(refusal(Api::InitProducerId, code)),
        }
    }

    /// A partition that the response leaves out is sent again, so a lost response is treated as an empty one.
    fn handle_produce(&mut self, peer: Peer, response: &ProduceResponse, now: Instant) {
        let mut results = BTreeMap::new();
        for topic in &response.responses {
            results.extend(topic.partition_responses.iter().map(|result| ((&*topic.name, result.index), result)));
        }
        let Self { writers, obstacles, cluster, transaction, gauges, backoff, .. } = self;
        writers.finish_request(peer, gauges, now, |partition| {
            let result = results.get(&(&*partition.topic, partition.index));
            if let Some(result) =
                result.filter(|it| matches!(it.error_code, Code::NONE | Code::DUPLICATE_SEQUENCE_NUMBER))
            {
                obstacles.trouble = None;
                return ProduceAnswer::Written(result.base_offset);
            }
            gauges.failed_writes.fetch_add(1, Relaxed);
            let Some(result) = result else { return ProduceAnswer::Retry(*backoff) };
            let code = result.error_code;
            let error = explain(result);
            // This one may only follow from the failure of the batch before it.
            if code == Code::OUT_OF_ORDER_SEQUENCE_NUMBER {
                obstacles.trouble.get_or_insert_with(|| error.clone().in_partition(partition));
                return ProduceAnswer::OutOfOrder;
            }
            obstacles.trouble = Some(error.clone().in_partition(partition));
            match (remedy(Api::Produce, code), &mut *transaction) {
                (Remedy::Stop, _) => ProduceAnswer::Refused(error, classify(code)),
                (Remedy::Fenced, None) => ProduceAnswer::UnknownProducer(error),
                (Remedy::Fenced, Some(transaction)) => {
                    transaction.abort(error.in_partition(partition), now);
                    ProduceAnswer::Retry(*backoff)
                }
                (Remedy::Retry, _) if code == Code::CONCURRENT_TRANSACTIONS => {
                    ProduceAnswer::Retry(Backoff { first: 8 * BRIEF_BACKOFF, max: MAX_BRIEF_BACKOFF })
                }
                (Remedy::Retry, _) => ProduceAnswer::Retry(*backoff),
                _ => {
                    cluster.metadata.hurry(now);
                    ProduceAnswer::Retry(*backoff)
                }
            }
        });
        // Only an abort gives a transactional producer the new epoch that a partition needs to start afresh.
        if let Some(transaction) = transaction
            && writers.settled.iter().all(|(_, outcome)| outcome.is_ok())
            && let Some(partition) = writers.find_without_id()
        {
            transaction.abort(refusal(Api::Produce, Code::OUT_OF_ORDER_SEQUENCE_NUMBER).in_partition(partition), now);
        }
    }

    fn handle_transaction_response(&mut self, peer: Peer, response: Response, now: Instant) {
        let Some(transaction) = &mut self.transaction else { unreachable!("the outbox makes no other request") };
        transaction.handle_response(peer, response, now);
        // Every partition's sequence starts again with a new epoch.
        if self.writers.producer != Some(transaction.producer()) {
            self.writers.producer = Some(transaction.producer());
            self.writers.clear();
        }
    }
}

/// An outbox with nothing to do opens no connection and sends no request.
impl<C: BatchClaim> Caller for Outbox<C> {
    fn cluster(&mut self) -> &mut ClusterCache {
        &mut self.cluster
    }

    fn peers_wanted(&mut self, now: Instant) -> Vec<Peer> {
        if self.busy_since.is_none() {
            return Vec::new();
        }
        let mut peers = self.cluster.peers_wanted(self.needs_any_broker(now), now);
        peers.extend(self.writers.peers_wanted(self.links.limits(), now));
        peers.extend(self.transaction.iter().flat_map(Transaction::peers_wanted));
        for peer in &peers {
            self.links.note_wanted(*peer, now);
        }
        peers
    }

    fn poll_request(&mut self, peer: Peer, versions: &Versions, now: Instant) -> Option<Request> {
        self.busy_since?;
        let request = self.next_request(peer, versions, now)?;
        self.links.note_sent(peer, now);
        Some(request)
    }

    fn poll_pipelined(&mut self, peer: Peer, now: Instant) -> Option<Request> {
        let broker = self.cluster.broker_id(peer)?;
        // Any other request needs an idle connection.
        let is_needed = self.cluster.metadata.deadline() <= now || self.needs_any_broker(now);
        if is_needed || !self.writers.may_pipeline(peer, broker, self.links.limits(), now) {
            return None;
        }
        self.next_produce(peer, now)
    }

    fn handle_response(&mut self, peer: Peer, response: Response, now: Instant) {
        self.links.note_response(peer, now);
        match response {
            Response::Metadata(response) => {
                if let Err(error) = self.cluster.metadata.handle_response(peer, response, now) {
                    self.obstacles.refuse(error, None, now);
                } else if self.writers.lacks_leader() {
                    self.obstacles.trouble.get_or_insert_with(|| refusal(Api::Metadata, Code::LEADER_NOT_AVAILABLE));
                }
            }
            Response::Produce(response) => self.handle_produce(peer, &response, now),
            Response::InitProducerId(response) if self.transaction.is_none() => self.handle_producer_id(&response, now),
            response => self.handle_transaction_response(peer, response, now),
        }
    }

    fn handle_closed(&mut self, peer: Peer, reason: &CloseReason, now: Instant) {
        while self.writers.is_using(peer) {
            self.handle_produce(peer, &ProduceResponse::default(), now);
        }
        self.producer_id.handle_closed(peer);
        if let Some(transaction) = &mut self.transaction {
            transaction.handle_closed(peer, reason.error(), now);
        }
        let Some(error) = reason.error() else { return };
        self.cluster.metadata.hurry(now);
        self.obstacles.trouble = Some(error.clone());
        if let CloseReason::Fatal(_) = reason {
            self.obstacles.refuse(error.clone(), self.cluster.broker_id(peer), now);
            if let Some(transaction) = &mut self.transaction {
                transaction.fail(error.clone(), now);
            }
        }
    }
}

fn classify(code: Code) -> ProduceRefusal {
    match code {
        Code::MESSAGE_TOO_LARGE | Code::RECORD_LIST_TOO_LARGE => ProduceRefusal::TooLarge,
        Code::INVALID_RECORD | Code::INVALID_TIMESTAMP => ProduceRefusal::BadRecord,
        _ => ProduceRefusal::WholeBatch,
    }
}

fn explain(result: &PartitionProduceResponse) -> Error {
    let error = refusal(Api::Produce, result.error_code);
    let of_record = result.record_errors.iter().find_map(|record| record.batch_index_error_message.as_ref());
    match of_record.or(result.error_message.as_ref()) {
        Some(words) => Error::new(error.kind(), format!("{error} The broker says {words:?}")),
        None => error,
    }
}
