//! The producer's state machine: it routes messages, says what to ask of whom, and acts on the answers.

use std::collections::VecDeque;
use std::mem;
use std::time::{Duration, Instant};

use super::Options;
use super::inbox::overdue;
use super::partitioner::partition_of;
use super::queue::{Pending, Queue, Settled};
use crate::config::{Backoff, NetSettings};
use crate::error::{Error, ErrorKind};
use crate::ids::{Address, BrokerId, TopicName, TopicPartition};
use crate::limits::{DELIVERY_TIMEOUTS, MAX_MESSAGE_BYTES, MIB, MISSING_TOPIC_TIME, PRODUCE_REQUEST_BYTES};
use crate::wire::{
    Api, Code, InitProducerIdResponse, MetadataRequest, MetadataResponse, PartitionProduceData,
    PartitionProduceResponse, ProduceRequest, ProduceResponse, ProducerStamp, Remedy, TopicProduceData, refusal,
    remedy,
};

/// A question that any broker can answer.
pub(super) enum Question {
    Metadata(MetadataRequest),
    ProducerId,
}

pub(super) struct Outbox {
    topic: TopicName,
    options: Options,
    request_timeout: Duration,
    backoff: Backoff,
    metadata_max_age: Duration,
    auto_create: bool,

    /// Messages that wait to learn how many partitions there are.
    unrouted: VecDeque<Pending>,
    queues: Vec<Queue>,
    /// Where messages without a key go, and how many bytes have gone there.
    sticky: (usize, usize),
    /// The partition that a request starts at, so that none starves when requests are full.
    rotation: usize,
    /// The newest producer id.
    identity: Option<ProducerStamp>,

    brokers: Vec<(BrokerId, Address)>,
    /// When the metadata in use was asked for. `None` once it is in doubt.
    metadata_from: Option<Instant>,
    missing_since: Option<Instant>,
    /// Questions since the last write, and when the next may be put.
    questions: u32,
    ask_at: Option<Instant>,

    trouble: Option<Error>,
    settled: Settled,
}

impl Outbox {
    pub(super) fn new(topic: TopicName, options: Options, settings: &NetSettings) -> Self {
        Self {
            topic,
            options,
            request_timeout: settings.request_timeout,
            backoff: settings.retry_backoff,
            metadata_max_age: settings.metadata_max_age,
            auto_create: settings.auto_create_topics,
            unrouted: VecDeque::new(),
            queues: Vec::new(),
            sticky: (usize::from(fastrand::u16(..)), 0),
            rotation: 0,
            identity: None,
            brokers: Vec::new(),
            metadata_from: None,
            missing_since: None,
            questions: 0,
            ask_at: None,
            trouble: None,
            settled: Settled::new(),
        }
    }

    pub(super) fn push(&mut self, pending: Pending) {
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
    pub(super) fn step(&mut self, now: Instant) {
        self.route();
        let allowed = self.delivery_time();
        if let Some(time) = now.checked_sub(allowed)
            && self.oldest().is_some_and(|since| since <= time)
        {
            self.fail_until(time, &overdue(allowed, self.trouble.as_ref()));
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.unrouted.is_empty() && self.queues.iter().all(Queue::is_empty)
    }

    pub(super) fn brokers(&self) -> &[(BrokerId, Address)] {
        &self.brokers
    }

    /// The latest thing that went wrong since the last write.
    pub(super) fn trouble(&self) -> Option<&Error> {
        self.trouble.as_ref()
    }

    pub(super) fn take_settled(&mut self) -> Settled {
        mem::take(&mut self.settled)
    }

    /// The next time after `now` at which there may be something new to do.
    pub(super) fn deadline(&self, now: Instant, hurry: bool) -> Option<Instant> {
        let due = self.queues.iter().filter_map(|queue| queue.due(&self.options, hurry));
        let expiry = self.oldest().map(|since| since + self.delivery_time());
        due.chain(self.ask_at).filter(|at| *at > now).chain(expiry).min()
    }

    pub(super) fn question(&self, now: Instant) -> Option<Question> {
        if self.is_empty() || self.ask_at.is_some_and(|at| now < at) {
            return None;
        }
        let waiting = || self.queues.iter().filter(|queue| !queue.is_empty());
        let stale = self.metadata_from.is_none_or(|from| now.duration_since(from) > self.metadata_max_age);

        let needs_id = waiting().any(|queue| self.stamp_for(queue).is_none());
        let needs_metadata = stale || !self.unrouted.is_empty() || waiting().any(|queue| queue.leader.is_none());
        // When both are open they take turns, so that one that keeps failing does not shut the other out.
        if needs_id && !(needs_metadata && self.questions % 2 == 1) {
            return Some(Question::ProducerId);
        }
        let topics = Some(vec![self.topic.clone()]);
        needs_metadata
            .then_some(Question::Metadata(MetadataRequest { topics, allow_auto_topic_creation: self.auto_create }))
    }

    pub(super) fn handle_metadata(&mut self, now: Instant, asked_at: Instant, reply: MetadataResponse) {
        let first = self.queues.is_empty();
        self.pause_questions(now);
        if reply.error_code.is_error() {
            self.brokers.clear();
            return self.declined(now, Api::Metadata, reply.error_code);
        }
        if !reply.brokers.is_empty() {
            self.brokers = reply.brokers.into_iter().map(|broker| (broker.node_id, broker.address)).collect();
        }
        let Some(topic) = reply.topics.into_iter().find(|topic| topic.name == self.topic) else { return };
        if topic.error_code == Code::UNKNOWN_TOPIC_OR_PARTITION {
            // A topic that was just created takes a moment to reach every broker.
            let since = *self.missing_since.get_or_insert(now);
            if now.duration_since(since) >= MISSING_TOPIC_TIME.min(self.request_timeout) {
                self.missing_since = None;
                self.fail_until(now, &refusal(Api::Metadata, topic.error_code));
            }
        }
        if topic.error_code.is_error() {
            return self.declined(now, Api::Metadata, topic.error_code);
        }
        for index in self.queues.len()..topic.partitions.len() {
            self.queues.push(Queue::new(TopicPartition { topic: self.topic.clone(), index: index as i32 }));
        }
        self.queues.iter_mut().for_each(|queue| queue.leader = None);
        for partition in topic.partitions {
            if let Some(queue) = usize::try_from(partition.partition_index).ok().and_then(|at| self.queues.get_mut(at))
            {
                queue.leader = Some(partition.leader_id).filter(|id| self.brokers.iter().any(|broker| broker.0 == *id));
            }
        }
        (self.metadata_from, self.missing_since) = (Some(asked_at), None);
        if self.queues.iter().any(|queue| queue.leader.is_none()) {
            self.trouble = Some(refusal(Api::Metadata, Code::LEADER_NOT_AVAILABLE));
        }
        if first && !self.queues.is_empty() {
            self.ask_at = None;
        }
    }

    pub(super) fn handle_producer_id(&mut self, now: Instant, reply: &InitProducerIdResponse) {
        if reply.error_code.is_error() {
            self.pause_questions(now);
            self.declined(now, Api::InitProducerId, reply.error_code);
        } else {
            self.identity = Some(ProducerStamp { id: reply.producer_id, epoch: reply.producer_epoch, sequence: 0 });
        }
    }

    /// A connection failed. `leader` is the broker that it wrote to, if it was not the one for questions.
    pub(super) fn handle_failure(&mut self, now: Instant, leader: Option<BrokerId>, error: Error, fatal: bool) {
        if leader.is_some() {
            self.metadata_from = None;
        }
        if fatal && leader.is_none() {
            self.fail_until(now, &error);
        } else if fatal {
            for queue in self.queues.iter_mut().filter(|queue| queue.leader == leader) {
                queue.fail_until(now, || error.clone(), &mut self.settled);
            }
        }
        self.trouble = Some(error);
    }

    /// Whether any message waits for this broker.
    pub(super) fn needs(&self, broker: BrokerId) -> bool {
        self.queues.iter().any(|queue| queue.leader == Some(broker) && !queue.is_empty())
    }

    /// What to write to `broker`, and the partitions in it. [`Self::handle_produce`] must follow.
    pub(super) fn produce(
        &mut self,
        now: Instant,
        broker: BrokerId,
        hurry: bool,
    ) -> Option<(ProduceRequest, Vec<i32>)> {
        let (mut partition_data, mut bytes, count) = (Vec::new(), 0, self.queues.len());
        let start = self.rotation;
        for at in (0..count).map(|step| (start + step) % count) {
            let queue = &self.queues[at];
            if queue.leader != Some(broker) || queue.due(&self.options, hurry).is_none_or(|due| now < due) {
                continue;
            }
            self.queues[at].stamp = self.stamp_for(queue);
            let room = if bytes == 0 { usize::MAX } else { PRODUCE_REQUEST_BYTES.saturating_sub(bytes) };
            if let Some(records) = self.queues[at].send(&self.options, room) {
                bytes += records.len();
                partition_data.push(PartitionProduceData { index: at as i32, records });
                if self.sticky.0 % count == at {
                    self.sticky = (at + 1, 0);
                }
            } else if self.queues[at].stamp.is_some() {
                self.rotation = at;
                break;
            }
        }
        let sent: Vec<i32> = partition_data.iter().map(|partition| partition.index).collect();
        (!sent.is_empty()).then(|| {
            let timeout_ms = self.request_timeout.as_millis().try_into().unwrap_or(i32::MAX);
            let topic_data = vec![TopicProduceData { name: self.topic.clone(), partition_data }];
            (ProduceRequest { timeout_ms, topic_data, ..ProduceRequest::default() }, sent)
        })
    }

    /// A partition that the reply leaves out is sent again, so a lost reply is an empty one.
    pub(super) fn handle_produce(&mut self, now: Instant, sent: &[i32], reply: &ProduceResponse) {
        let answers = reply.responses.iter().flat_map(|topic| &topic.partition_responses);
        let answers: rustc_hash::FxHashMap<_, _> = answers.map(|answer| (answer.index, answer)).collect();
        for index in sent {
            let queue = &mut self.queues[*index as usize];
            queue.in_flight = false;
            if let Some(answer) = answers.get(index) {
                let code = answer.error_code;
                if matches!(code, Code::NONE | Code::DUPLICATE_SEQUENCE_NUMBER) {
                    queue.written(&mut self.settled);
                    (self.questions, self.trouble) = (0, None);
                    continue;
                }
                match remedy(Api::Produce, code) {
                    Remedy::Stop => {
                        queue.refused(explain(answer), blames_a_record(code), &mut self.settled);
                        continue;
                    }
                    Remedy::Fenced => queue.renounce(),
                    Remedy::Retry => {}
                    _ => self.metadata_from = None,
                }
                self.trouble = Some(explain(answer));
            }
            queue.failures += 1;
            queue.retry_at = Some(now + self.backoff.after(queue.failures));
        }
    }

    /// Fails what arrived by `time`, unless a broker has it now.
    pub(super) fn fail_until(&mut self, time: Instant, error: &Error) {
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
            let at = match (pending.message.partition, &pending.message.key) {
                (Some(index), _) => usize::try_from(index).unwrap_or(usize::MAX),
                (None, Some(key)) => partition_of(key, count),
                (None, None) => self.sticky_partition(pending.message.size()),
            };
            if let Some(queue) = self.queues.get_mut(at) {
                queue.push(pending);
            } else if self.metadata_from.is_some_and(|from| from >= pending.since) {
                let partition =
                    TopicPartition { topic: self.topic.clone(), index: pending.message.partition.unwrap_or(-1) };
                let why = format!("there is no such partition; the topic has {count}");
                self.settled.push((pending, Err(Error::new(ErrorKind::UnknownTopic, why).in_partition(&partition))));
            } else {
                // The topic may have grown since the metadata was asked for.
                return self.unrouted.push_front(pending);
            }
        }
    }

    /// Fills one batch at a time, passing over partitions without a leader.
    fn sticky_partition(&mut self, size: usize) -> usize {
        let (count, (at, bytes)) = (self.queues.len(), self.sticky);
        let (start, bytes) = if bytes >= self.options.batch_bytes { (at + 1, 0) } else { (at, bytes) };
        let led = (start..start + count).find(|at| self.queues[at % count].leader.is_some());
        self.sticky = (led.unwrap_or(start) % count, bytes + size);
        self.sticky.0
    }

    fn stamp_for(&self, queue: &Queue) -> Option<ProducerStamp> {
        queue.stamp.or(self.identity.filter(|newest| Some(newest.id) != queue.spent_id))
    }

    fn declined(&mut self, now: Instant, api: Api, code: Code) {
        let error = refusal(api, code);
        if remedy(api, code) == Remedy::Stop {
            self.fail_until(now, &error);
        }
        self.trouble = Some(error);
    }

    fn pause_questions(&mut self, now: Instant) {
        self.questions += 1;
        self.ask_at = Some(now + self.backoff.after(self.questions));
    }

    fn oldest(&self) -> Option<Instant> {
        self.queues.iter().filter_map(Queue::waiting_since).chain(self.unrouted.front().map(|first| first.since)).min()
    }

    fn delivery_time(&self) -> Duration {
        self.request_timeout * DELIVERY_TIMEOUTS
    }

    fn about_topic(&self, error: Error) -> Error {
        Error::new(error.kind(), format!("cannot write to {}", self.topic.escape_debug())).caused_by(error)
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
