//! The producer's state machine: it says what to send to each broker, and acts on the responses. It has no socket,
//! thread or clock.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::buffer::Backlogged;
use super::delivery::{BatchReceipt, SendOutcome};
use super::inbox::Inbox;
use super::writer::{PartitionWriter, ProduceRefusal};
use crate::client::{Caller, Closure, ClusterCache, Peer, Request, Response, View, Wanted};
use crate::config::{Backoff, NetSettings, ProducerSettings};
use crate::error::{Error, ErrorKind};
use crate::ids::{BrokerId, TopicId, TopicName, TopicPartition};
use crate::limits::{MISSING_TOPIC_TIME, PRODUCE_CONNECTIONS, PRODUCE_REQUEST_BYTES};
use crate::wire::{
    Api, Code, InitProducerIdRequest, InitProducerIdResponse, MetadataResponse, PartitionProduceData,
    PartitionProduceResponse, ProduceRequest, ProduceResponse, ProducerStamp, Remedy, TopicProduceData, Versions,
    refusal, remedy,
};

pub(super) struct Outbox {
    inbox: Arc<Inbox>,
    settings: ProducerSettings,
    request_timeout: Duration,
    backoff: Backoff,
    cluster: ClusterCache,
    producer_id: ProducerIdLookup,
    /// A writer stays for good, because it holds the partition's sequence.
    writers: BTreeMap<TopicPartition, PartitionWriter>,
    /// The partitions that have a batch to send and none in flight, longest waiting first. `step` lists them.
    ready: Vec<ReadyPartition>,
    /// When the oldest message that waits for metadata was sent.
    unrouted_since: Option<Instant>,
    /// The partitions in the Produce that each connection has yet to answer.
    in_flight: BTreeMap<Peer, Vec<TopicPartition>>,
    /// The latest thing that went wrong since the last write.
    trouble: Option<Error>,
    settled: Vec<(BatchReceipt, SendOutcome)>,
}

struct ReadyPartition {
    partition: TopicPartition,
    leader: Option<BrokerId>,
    /// When its oldest record was sent.
    since: Instant,
    /// When its batch may go.
    due: Instant,
    has_full_batch: bool,
}

#[derive(Default)]
struct ProducerIdLookup {
    newest: Option<ProducerStamp>,
    /// The peer that has the InitProducerId in flight.
    asked: Option<Peer>,
    failures: u32,
    retry_at: Option<Instant>,
}

impl Outbox {
    pub(super) fn new(inbox: Arc<Inbox>, settings: ProducerSettings, net: &NetSettings, now: Instant) -> Self {
        Self {
            inbox,
            settings,
            request_timeout: net.request_timeout,
            backoff: net.retry_backoff,
            cluster: ClusterCache::new(net, None, fastrand::u64(..), now),
            producer_id: ProducerIdLookup::default(),
            writers: BTreeMap::new(),
            ready: Vec::new(),
            unrouted_since: None,
            in_flight: BTreeMap::new(),
            trouble: None,
            settled: Vec::new(),
        }
    }

    /// Looks at what callers have sent, and fails what has waited for `delivery.timeout.ms`.
    pub(super) fn step(&mut self, now: Instant) {
        self.list_ready(now);
        let timeout = self.settings.delivery_timeout;
        if self.oldest().is_some_and(|since| now >= since + timeout) {
            let why = format!("no broker confirmed the write within {timeout:?} (delivery.timeout.ms)");
            let error = match &self.trouble {
                Some(trouble) => Error::new(trouble.kind(), why).caused_by(trouble.clone()),
                None => Error::new(ErrorKind::Unreachable, why),
            };
            self.fail_until(now - timeout, &error, |_| true, now);
        }
        if self.unrouted_since.is_some() || self.ready.iter().any(|ready| ready.leader.is_none()) {
            self.cluster.metadata.hurry(now);
        }
    }

    /// Reports the outcomes that have become known.
    pub(super) fn settle(&mut self) {
        self.inbox.settle(std::mem::take(&mut self.settled));
    }

    /// The next time after `now` at which there may be something new to do.
    pub(super) fn deadline(&self, now: Instant) -> Option<Instant> {
        if self.is_idle() {
            return None;
        }
        let requests = self.ready.iter().map(|ready| ready.due).chain(self.producer_id.retry_at);
        let expiry = self.oldest().map(|since| since + self.settings.delivery_timeout);
        requests.filter(|due| *due > now).chain(self.cluster.deadline(now)).chain(expiry).min()
    }

    /// Fails every message, including those that a broker has yet to confirm.
    pub(super) fn abandon(&mut self, error: &Error, now: Instant) {
        while let Some(&peer) = self.in_flight.keys().next() {
            self.handle_produce(peer, &ProduceResponse::default(), now);
        }
        self.fail_until(now, error, |_| true, now);
    }

    fn is_idle(&self) -> bool {
        self.ready.is_empty() && self.unrouted_since.is_none() && self.in_flight.is_empty()
    }

    fn oldest(&self) -> Option<Instant> {
        self.ready.iter().map(|ready| ready.since).chain(self.unrouted_since).min()
    }

    fn list_ready(&mut self, now: Instant) {
        let inbox = self.inbox.look();
        let linger = if inbox.is_urgent() { Duration::ZERO } else { self.settings.linger };
        let backlog: Vec<Backlogged> = inbox.topics.values().flat_map(|topic| topic.backlog()).collect();
        let topics = inbox.topics.keys().cloned().collect();
        self.unrouted_since = inbox.topics.values().filter_map(|topic| topic.unrouted_since()).min();
        drop(inbox);
        self.cluster.metadata.want(Wanted::Named(topics), now);

        let view = self.cluster.view();
        self.ready.clear();
        for buffered in backlog {
            let due = buffered.due(linger);
            let Backlogged { partition, since, has_full_batch } = buffered;
            let writer =
                self.writers.entry(partition.clone()).or_insert_with(|| PartitionWriter::new(partition.clone()));
            if writer.since().is_none() {
                self.ready.push(ReadyPartition {
                    leader: leader(view, &partition),
                    partition,
                    since,
                    due,
                    has_full_batch,
                });
            }
        }
        for (partition, writer) in self.writers.iter().filter(|(_, writer)| !writer.is_in_flight()) {
            if let Some(since) = writer.since() {
                let due = writer.retry_at().unwrap_or(since);
                let leader = leader(view, partition);
                self.ready.push(ReadyPartition {
                    partition: partition.clone(),
                    leader,
                    since,
                    due,
                    has_full_batch: false,
                });
            }
        }
        self.ready.sort_by_key(|ready| ready.since);
    }

    /// Fails what was sent to the chosen topics by `time`, apart from the batches that a broker has now.
    fn fail_until(&mut self, time: Instant, error: &Error, is_chosen: impl Fn(&TopicName) -> bool, now: Instant) {
        let mut inbox = self.inbox.lock();
        for (_, topic) in inbox.topics.iter_mut().filter(|(name, _)| is_chosen(name)) {
            topic.fail_unrouted(time, error, &mut self.settled);
        }
        drop(inbox);
        self.fail_partitions(time, error, |partition| is_chosen(&partition.topic), now);
    }

    fn fail_partitions(
        &mut self,
        time: Instant,
        error: &Error,
        is_chosen: impl Fn(&TopicPartition) -> bool,
        now: Instant,
    ) {
        self.list_ready(now);
        let mut inbox = self.inbox.lock();
        for (partition, writer) in self.writers.iter_mut().filter(|(partition, _)| is_chosen(partition)) {
            let error = error.clone().in_partition(partition);
            writer.fail_until(time, &error, &mut self.settled);
            if let Some(topic) = inbox.topics.get_mut(&partition.topic) {
                topic.fail_batches(partition.index as usize, time, &error, &mut self.settled);
            }
        }
        drop(inbox);
        self.list_ready(now);
    }

    fn fail_all(&mut self, error: Error, now: Instant) {
        self.fail_until(now, &error, |_| true, now);
        self.trouble = Some(error);
    }

    fn handle_metadata(&mut self, peer: Peer, response: MetadataResponse, now: Instant) {
        if let Err(error) = self.cluster.metadata.handle_response(peer, response, now) {
            return self.fail_all(error, now);
        }
        let Some(as_of) = self.cluster.metadata.as_of() else { return };
        let view = self.cluster.view();
        let mut unusable = Vec::new();
        let mut inbox = self.inbox.lock();
        for (name, topic) in &mut inbox.topics {
            if let Some(error) = self.cluster.metadata.refusal(name) {
                unusable.push((name.clone(), error.clone(), Some(now)));
            } else if view.missing.contains(name) {
                // A topic that was just created takes a moment to reach every broker.
                let error = refusal(Api::Metadata, Code::UNKNOWN_TOPIC_OR_PARTITION);
                unusable.push((name.clone(), error, now.checked_sub(MISSING_TOPIC_TIME)));
            } else if let Some(known) = view.topics.get(name) {
                let leaders: Vec<_> = known.partitions.iter().map(|partition| partition.leader.is_some()).collect();
                if leaders.contains(&false) {
                    self.trouble = Some(refusal(Api::Metadata, Code::LEADER_NOT_AVAILABLE));
                }
                topic.route(&leaders, as_of, &mut self.settled);
            }
        }
        drop(inbox);
        for (name, error, sent_by) in unusable {
            if let Some(time) = sent_by {
                self.fail_until(time, &error, |topic| *topic == name, now);
            }
            self.trouble = Some(error);
            // A mistyped name must not be asked about for ever.
            let has_batches =
                self.writers.iter().any(|(partition, it)| partition.topic == name && it.since().is_some());
            self.inbox.lock().topics.retain(|other, topic| *other != name || has_batches || !topic.is_empty());
        }
    }

    fn needs_producer_id(&self, now: Instant) -> bool {
        let lacks_id =
            |ready: &ReadyPartition| self.writers[&ready.partition].next_stamp(self.producer_id.newest).is_none();
        self.producer_id.asked.is_none()
            && self.producer_id.retry_at.is_none_or(|time| time <= now)
            && self.ready.iter().any(lacks_id)
    }

    fn handle_producer_id(&mut self, response: &InitProducerIdResponse, now: Instant) {
        let code = response.error_code;
        if !code.is_error() {
            let stamp = ProducerStamp { id: response.producer_id, epoch: response.producer_epoch, sequence: 0 };
            self.producer_id = ProducerIdLookup { newest: Some(stamp), ..ProducerIdLookup::default() };
            return;
        }
        self.producer_id.asked = None;
        self.producer_id.failures += 1;
        self.producer_id.retry_at = Some(now + self.backoff.after(self.producer_id.failures));
        let error = refusal(Api::InitProducerId, code);
        match remedy(Api::InitProducerId, code) {
            Remedy::Stop => self.fail_all(error, now),
            _ => self.trouble = Some(error),
        }
    }

    /// Takes the batches that are due for the peer's broker, which are then in flight. Once one is due, the others go
    /// with it, since they would otherwise wait for its response.
    fn poll_produce(&mut self, peer: Peer, now: Instant) -> Option<ProduceRequest> {
        let broker = Some(self.cluster.broker_id(peer)?);
        if !self.ready.iter().any(|ready| ready.leader == broker && ready.due <= now) {
            return None;
        }
        let mut topics = BTreeMap::<TopicName, Vec<_>>::new();
        let mut sent = Vec::new();
        let mut bytes = 0;
        self.ready.retain(|ReadyPartition { partition, leader, .. }| {
            let Some(writer) = self.writers.get_mut(partition) else { return false };
            if *leader != broker || bytes >= PRODUCE_REQUEST_BYTES || writer.retry_at().is_some_and(|time| now < time) {
                return true;
            }
            let Some(stamp) = writer.next_stamp(self.producer_id.newest) else { return true };
            if writer.since().is_none() {
                let mut inbox = self.inbox.lock();
                let batch =
                    inbox.topics.get_mut(&partition.topic).and_then(|it| it.take_batch(partition.index as usize));
                drop(inbox);
                let Some(batch) = batch else { return false };
                writer.seal(batch, stamp);
            }
            let Some(records) = writer.send(stamp) else { return false };
            bytes += records.len();
            topics
                .entry(partition.topic.clone())
                .or_default()
                .push(PartitionProduceData { index: partition.index, records });
            sent.push(partition.clone());
            false
        });
        if sent.is_empty() {
            return None;
        }
        self.in_flight.insert(peer, sent);
        let timeout_ms = self.request_timeout.as_millis().try_into().unwrap_or(i32::MAX);
        let topic_data = topics.into_iter().map(|(name, partition_data)| TopicProduceData { name, partition_data });
        Some(ProduceRequest { timeout_ms, topic_data: topic_data.collect(), ..ProduceRequest::default() })
    }

    /// A partition that the response leaves out is sent again, so a lost response is treated as an empty one.
    fn handle_produce(&mut self, peer: Peer, response: &ProduceResponse, now: Instant) {
        let mut answers = BTreeMap::new();
        for topic in &response.responses {
            answers.extend(topic.partition_responses.iter().map(|answer| ((&*topic.name, answer.index), answer)));
        }
        for partition in self.in_flight.remove(&peer).unwrap_or_default() {
            let Some(writer) = self.writers.get_mut(&partition) else { continue };
            if let Some(answer) = answers.get(&(&*partition.topic, partition.index)) {
                let code = answer.error_code;
                if matches!(code, Code::NONE | Code::DUPLICATE_SEQUENCE_NUMBER) {
                    writer.handle_written(answer.base_offset, &mut self.settled);
                    self.trouble = None;
                    continue;
                }
                match remedy(Api::Produce, code) {
                    Remedy::Stop => {
                        writer.handle_refused(explain(answer), classify(code), &mut self.settled);
                        continue;
                    }
                    Remedy::Fenced => writer.renounce_id(),
                    Remedy::Retry => {}
                    _ => self.cluster.metadata.hurry(now),
                }
                self.trouble = Some(explain(answer));
            }
            writer.handle_retry(|failures| now + self.backoff.eager(failures));
        }
    }

    /// A broker serves one request at a time on each connection. So it gets another, up to the limit, while all that
    /// it has are busy and a full batch waits.
    fn connection_for(&self, ready: &ReadyPartition) -> Option<Peer> {
        let broker = ready.leader?;
        let extra = if ready.has_full_batch { 1..PRODUCE_CONNECTIONS } else { 0..0 };
        let mut peers = [Peer::Broker(broker)].into_iter().chain(extra.map(|number| Peer::Extra(broker, number)));
        peers.find(|peer| !self.in_flight.contains_key(peer))
    }
}

/// A producer with nothing to write opens no connection and sends no request.
impl Caller for Outbox {
    fn cluster(&mut self) -> &mut ClusterCache {
        &mut self.cluster
    }

    fn peers_wanted(&mut self, now: Instant) -> Vec<Peer> {
        if self.is_idle() {
            return Vec::new();
        }
        let mut peers = self.cluster.peers_wanted(self.needs_producer_id(now), now);
        peers.extend(self.ready.iter().filter_map(|ready| self.connection_for(ready)));
        peers
    }

    fn poll_request(&mut self, peer: Peer, _: &Versions, now: Instant) -> Option<Request> {
        if self.is_idle() {
            return None;
        }
        if let Some(request) = self.cluster.poll_request(peer, now) {
            return Some(request);
        }
        if self.needs_producer_id(now) {
            self.producer_id.asked = Some(peer);
            return Some(Request::InitProducerId(InitProducerIdRequest::default()));
        }
        self.poll_produce(peer, now).map(Request::Produce)
    }

    fn handle_response(&mut self, peer: Peer, response: Response, now: Instant) {
        match response {
            Response::Metadata(response) => self.handle_metadata(peer, response, now),
            Response::InitProducerId(response) => self.handle_producer_id(&response, now),
            Response::Produce(response) => self.handle_produce(peer, &response, now),
            _ => unreachable!("the producer makes no other request"),
        }
    }

    fn handle_closed(&mut self, peer: Peer, closure: &Closure, now: Instant) {
        self.handle_produce(peer, &ProduceResponse::default(), now);
        if self.producer_id.asked == Some(peer) {
            self.producer_id.asked = None;
        }
        let Some(error) = closure.error() else { return };
        self.cluster.metadata.hurry(now);
        self.trouble = Some(error.clone());
        match (closure, self.cluster.broker_id(peer)) {
            (Closure::Fatal(_), None) => self.fail_all(error.clone(), now),
            (Closure::Fatal(_), broker) => {
                let led = self.writers.keys().filter(|partition| leader(self.cluster.view(), partition) == broker);
                let led: Vec<_> = led.cloned().collect();
                self.fail_partitions(now, error, |partition| led.binary_search(partition).is_ok(), now);
            }
            _ => {}
        }
    }
}

fn leader(view: &View, partition: &TopicPartition) -> Option<BrokerId> {
    view.leadership(partition, TopicId::NONE)?.leader.filter(|id| view.brokers.contains_key(id))
}

fn classify(code: Code) -> ProduceRefusal {
    match code {
        Code::MESSAGE_TOO_LARGE | Code::RECORD_LIST_TOO_LARGE => ProduceRefusal::OfSize,
        Code::INVALID_RECORD | Code::INVALID_TIMESTAMP => ProduceRefusal::OfRecord,
        _ => ProduceRefusal::OfBatch,
    }
}

fn explain(answer: &PartitionProduceResponse) -> Error {
    let error = refusal(Api::Produce, answer.error_code);
    let of_record = answer.record_errors.iter().find_map(|record| record.batch_index_error_message.as_ref());
    match of_record.or(answer.error_message.as_ref()) {
        Some(words) => Error::new(error.kind(), format!("{error} The broker says {words:?}")),
        None => error,
    }
}
