//! The producer's state machine: it routes messages to partitions, says what to send to each broker, and acts on the
//! responses. It has no socket, thread or clock.

use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::time::{Duration, Instant};

use super::Options;
use super::inbox::overdue;
use super::partitioner::partition_of;
use super::queue::{PartitionQueue, QueuedMessage, Settled};
use crate::client::{Caller, Closure, ClusterCache, Peer, Request, Response, Wanted};
use crate::config::{Backoff, NetSettings};
use crate::error::{Error, ErrorKind};
use crate::ids::{BrokerId, TopicId, TopicName, TopicPartition};
use crate::limits::{DELIVERY_TIMEOUTS, MAX_MESSAGE_BYTES, MIB, MISSING_TOPIC_TIME, PRODUCE_REQUEST_BYTES};
use crate::wire::{
    Api, Code, InitProducerIdRequest, InitProducerIdResponse, MetadataResponse, PartitionProduceData,
    PartitionProduceResponse, ProduceRequest, ProduceResponse, ProducerStamp, Remedy, TopicProduceData, Versions,
    refusal, remedy,
};

pub(super) struct Outbox {
    topic: TopicName,
    options: Options,
    request_timeout: Duration,
    backoff: Backoff,
    cluster: ClusterCache,

    /// Messages that wait to learn how many partitions there are.
    unrouted: VecDeque<QueuedMessage>,
    queues: Vec<PartitionQueue>,
    sticky: StickyPartition,
    /// The partition that a request starts at, so that none starves when requests are full.
    rotation: usize,
    /// The partitions in the Produce that each broker has yet to answer.
    in_flight: BTreeMap<Peer, Vec<i32>>,
    /// A caller is waiting, so no batch lingers.
    hurry: bool,
    producer_id: ProducerIdLookup,

    /// The latest thing that went wrong since the last write.
    trouble: Option<Error>,
    settled: Settled,
}

/// Where messages without a key go, and how many bytes have gone there.
#[derive(Clone, Copy)]
struct StickyPartition {
    index: usize,
    bytes: usize,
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
    pub(super) fn new(topic: TopicName, options: Options, settings: &NetSettings, now: Instant) -> Self {
        let mut cluster = ClusterCache::new(settings, None, fastrand::u64(..), now);
        cluster.metadata.want(Wanted::Named(vec![topic.clone()]), now);
        Self {
            topic,
            options,
            request_timeout: settings.request_timeout,
            backoff: settings.retry_backoff,
            cluster,
            unrouted: VecDeque::new(),
            queues: Vec::new(),
            sticky: StickyPartition { index: usize::from(fastrand::u16(..)), bytes: 0 },
            rotation: 0,
            in_flight: BTreeMap::new(),
            hurry: false,
            producer_id: ProducerIdLookup::default(),
            trouble: None,
            settled: Settled::new(),
        }
    }

    pub(super) fn push(&mut self, pending: QueuedMessage) {
        let size = pending.message.size();
        if size > MAX_MESSAGE_BYTES {
            let why = format!("a record of {size} bytes is larger than the limit of {} MiB", MAX_MESSAGE_BYTES / MIB);
            let error = self.about_topic(Error::new(ErrorKind::Usage, why));
            self.settled.push((pending, Err(error)));
        } else {
            self.unrouted.push_back(pending);
        }
    }

    /// Routes what can be routed, and fails what has waited too long.
    pub(super) fn step(&mut self, hurry: bool, now: Instant) {
        self.hurry = hurry;
        self.route();
        if !self.unrouted.is_empty() || self.waiting_queues().any(|queue| queue.leader.is_none()) {
            self.cluster.metadata.hurry(now);
        }
        let allowed = self.delivery_time();
        if let Some(time) = now.checked_sub(allowed)
            && self.oldest().is_some_and(|since| since <= time)
        {
            self.fail_until(time, &overdue(allowed, self.trouble.as_ref()));
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.unrouted.is_empty() && self.queues.iter().all(PartitionQueue::is_empty)
    }

    pub(super) fn trouble(&self) -> Option<&Error> {
        self.trouble.as_ref()
    }

    pub(super) fn take_settled(&mut self) -> Settled {
        mem::take(&mut self.settled)
    }

    /// The next time after `now` at which there may be something new to do.
    pub(super) fn deadline(&self, now: Instant) -> Option<Instant> {
        if self.is_empty() {
            return None;
        }
        let batches = self.queues.iter().filter_map(|queue| queue.due(&self.options, self.hurry));
        let requests = batches.chain(self.producer_id.retry_at).filter(|due| *due > now);
        let expiry = self.oldest().map(|since| since + self.delivery_time());
        requests.chain(self.cluster.deadline(now)).chain(expiry).min()
    }

    /// Fails every message, including those that a broker has yet to confirm.
    pub(super) fn abandon(&mut self, error: &Error, now: Instant) {
        while let Some(&peer) = self.in_flight.keys().next() {
            self.handle_produce(peer, &ProduceResponse::default(), now);
        }
        self.fail_until(now, error);
    }

    fn waiting_queues(&self) -> impl Iterator<Item = &PartitionQueue> {
        self.queues.iter().filter(|queue| !queue.is_empty())
    }

    fn handle_metadata(&mut self, peer: Peer, response: MetadataResponse, now: Instant) {
        if let Err(error) = self.cluster.metadata.handle_response(peer, response, now) {
            return self.fail_all(error, now);
        }
        if let Some(error) = self.cluster.metadata.refusal(&self.topic) {
            return self.fail_all(error.clone(), now);
        }
        let view = self.cluster.view();
        let count = view.partition_count(&self.topic).unwrap_or(0);
        for index in self.queues.len()..count {
            self.queues.push(PartitionQueue::new(TopicPartition { topic: self.topic.clone(), index: index as i32 }));
        }
        for queue in &mut self.queues {
            let leader = view.leadership(&queue.partition, TopicId::NONE).and_then(|leadership| leadership.leader);
            queue.leader = leader.filter(|id| view.brokers.contains_key(id));
        }
        if view.missing.contains(&self.topic) {
            // A topic that was just created takes a moment to reach every broker.
            let error = refusal(Api::Metadata, Code::UNKNOWN_TOPIC_OR_PARTITION);
            if let Some(time) = now.checked_sub(MISSING_TOPIC_TIME.min(self.request_timeout)) {
                self.fail_until(time, &error);
            }
            self.trouble = Some(error);
        } else if count == 0 || self.queues.iter().any(|queue| queue.leader.is_none()) {
            self.trouble = Some(refusal(Api::Metadata, Code::LEADER_NOT_AVAILABLE));
        }
    }

    fn needs_producer_id(&self, now: Instant) -> bool {
        self.producer_id.asked.is_none()
            && self.producer_id.retry_at.is_none_or(|time| time <= now)
            && self.waiting_queues().any(|queue| self.stamp_for(queue).is_none())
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

    /// Takes the batches that are due for `broker`, which are then in flight.
    fn poll_produce(&mut self, broker: BrokerId, now: Instant) -> Option<ProduceRequest> {
        let mut partition_data = Vec::new();
        let mut bytes = 0;
        for index in (self.rotation..self.queues.len()).chain(0..self.rotation) {
            let queue = &self.queues[index];
            if queue.leader != Some(broker) || queue.due(&self.options, self.hurry).is_none_or(|due| now < due) {
                continue;
            }
            self.queues[index].stamp = self.stamp_for(queue);
            let space = if bytes == 0 { usize::MAX } else { PRODUCE_REQUEST_BYTES.saturating_sub(bytes) };
            if let Some(records) = self.queues[index].send(&self.options, space) {
                bytes += records.len();
                partition_data.push(PartitionProduceData { index: index as i32, records });
                if self.sticky.index % self.queues.len() == index {
                    self.sticky = StickyPartition { index: index + 1, bytes: 0 };
                }
            } else if self.queues[index].stamp.is_some() {
                self.rotation = index;
                break;
            }
        }
        if partition_data.is_empty() {
            return None;
        }
        self.in_flight.insert(Peer::Broker(broker), partition_data.iter().map(|partition| partition.index).collect());
        let timeout_ms = self.request_timeout.as_millis().try_into().unwrap_or(i32::MAX);
        let topic_data = vec![TopicProduceData { name: self.topic.clone(), partition_data }];
        Some(ProduceRequest { timeout_ms, topic_data, ..ProduceRequest::default() })
    }

    /// A partition that the response leaves out is sent again, so a lost response is treated as an empty one.
    fn handle_produce(&mut self, peer: Peer, response: &ProduceResponse, now: Instant) {
        let answers = response.responses.iter().flat_map(|topic| &topic.partition_responses);
        let answers: rustc_hash::FxHashMap<_, _> = answers.map(|answer| (answer.index, answer)).collect();
        for index in self.in_flight.remove(&peer).unwrap_or_default() {
            let queue = &mut self.queues[index as usize];
            queue.in_flight = false;
            if let Some(answer) = answers.get(&index) {
                let code = answer.error_code;
                if matches!(code, Code::NONE | Code::DUPLICATE_SEQUENCE_NUMBER) {
                    queue.written(&mut self.settled);
                    self.trouble = None;
                    continue;
                }
                match remedy(Api::Produce, code) {
                    Remedy::Stop => {
                        queue.refused(explain(answer), blames_a_record(code), &mut self.settled);
                        continue;
                    }
                    Remedy::Fenced => queue.renounce(),
                    Remedy::Retry => {}
                    _ => self.cluster.metadata.hurry(now),
                }
                self.trouble = Some(explain(answer));
            }
            queue.failures += 1;
            queue.retry_at = Some(now + self.backoff.after(queue.failures));
        }
    }

    fn fail_all(&mut self, error: Error, now: Instant) {
        self.fail_until(now, &error);
        self.trouble = Some(error);
    }

    /// Fails what arrived by `time`, unless a broker has it now.
    fn fail_until(&mut self, time: Instant, error: &Error) {
        for queue in &mut self.queues {
            queue.fail_until(time, || error.clone(), &mut self.settled);
        }
        let error = self.about_topic(error.clone());
        let count = self.unrouted.partition_point(|pending| pending.since <= time);
        self.settled.extend(self.unrouted.drain(..count).map(|pending| (pending, Err(error.clone()))));
    }

    fn route(&mut self) {
        let count = self.queues.len();
        while count > 0
            && let Some(pending) = self.unrouted.pop_front()
        {
            let index = match (pending.message.partition, &pending.message.key) {
                (Some(index), _) => usize::try_from(index).unwrap_or(usize::MAX),
                (None, Some(key)) => partition_of(key, count),
                (None, None) => self.sticky_partition(pending.message.size()),
            };
            if let Some(queue) = self.queues.get_mut(index) {
                queue.push(pending);
            } else if self.cluster.metadata.as_of().is_some_and(|time| time >= pending.since) {
                let partition =
                    TopicPartition { topic: self.topic.clone(), index: pending.message.partition.unwrap_or(-1) };
                let why = format!("there is no such partition; the topic has {count}");
                self.settled.push((pending, Err(Error::new(ErrorKind::UnknownTopic, why).in_partition(&partition))));
            } else {
                // The topic may have grown since the metadata was asked for.
                self.unrouted.push_front(pending);
                return;
            }
        }
    }

    /// Fills one batch at a time, passing over partitions without a leader.
    fn sticky_partition(&mut self, size: usize) -> usize {
        if self.sticky.bytes >= self.options.batch_bytes {
            self.sticky = StickyPartition { index: self.sticky.index + 1, bytes: 0 };
        }
        let count = self.queues.len();
        let start = self.sticky.index;
        let with_leader = (start..start + count).find(|index| self.queues[index % count].leader.is_some());
        self.sticky.index = with_leader.unwrap_or(start) % count;
        self.sticky.bytes += size;
        self.sticky.index
    }

    fn stamp_for(&self, queue: &PartitionQueue) -> Option<ProducerStamp> {
        queue.stamp.or(self.producer_id.newest.filter(|newest| Some(newest.id) != queue.spent_id))
    }

    fn oldest(&self) -> Option<Instant> {
        self.queues
            .iter()
            .filter_map(PartitionQueue::waiting_since)
            .chain(self.unrouted.front().map(|first| first.since))
            .min()
    }

    fn delivery_time(&self) -> Duration {
        self.request_timeout * DELIVERY_TIMEOUTS
    }

    fn about_topic(&self, error: Error) -> Error {
        Error::new(error.kind(), format!("cannot write to {}", self.topic.escape_debug())).caused_by(error)
    }
}

/// A producer with nothing to write opens no connection and sends no request.
impl Caller for Outbox {
    fn cluster(&mut self) -> &mut ClusterCache {
        &mut self.cluster
    }

    fn peers_wanted(&mut self, now: Instant) -> Vec<Peer> {
        if self.is_empty() {
            return Vec::new();
        }
        let mut peers = self.cluster.peers_wanted(self.needs_producer_id(now), now);
        peers.extend(self.waiting_queues().filter_map(|queue| queue.leader).map(Peer::Broker));
        peers
    }

    fn poll_request(&mut self, peer: Peer, _: &Versions, now: Instant) -> Option<Request> {
        if self.is_empty() {
            return None;
        }
        if let Some(request) = self.cluster.poll_request(peer, now) {
            return Some(request);
        }
        if self.needs_producer_id(now) {
            self.producer_id.asked = Some(peer);
            return Some(Request::InitProducerId(InitProducerIdRequest::default()));
        }
        self.poll_produce(self.cluster.broker_id(peer)?, now).map(Request::Produce)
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
        match (closure, peer) {
            (Closure::Fatal(_), Peer::Broker(broker)) => {
                for queue in self.queues.iter_mut().filter(|queue| queue.leader == Some(broker)) {
                    queue.fail_until(now, || error.clone(), &mut self.settled);
                }
            }
            (Closure::Fatal(_), _) => self.fail_until(now, error),
            _ => {}
        }
    }
}

/// Whether the batch's other records might be taken without the one to blame.
fn blames_a_record(code: Code) -> bool {
    matches!(
        code,
        Code::MESSAGE_TOO_LARGE | Code::RECORD_LIST_TOO_LARGE | Code::INVALID_RECORD | Code::INVALID_TIMESTAMP
    )
}

fn explain(answer: &PartitionProduceResponse) -> Error {
    let error = refusal(Api::Produce, answer.error_code);
    let of_record = answer.record_errors.iter().find_map(|record| record.batch_index_error_message.as_ref());
    match of_record.or(answer.error_message.as_ref()) {
        Some(words) => Error::new(error.kind(), format!("{error} The broker says {words:?}")),
        None => error,
    }
}
