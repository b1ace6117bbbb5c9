//! Three brokers, one topic and a coordinator, and how they answer.

use std::time::{Duration, Instant};

use fastrand::Rng;

use super::classic::ClassicGroup;
use super::consumer::ConsumerGroup;
use super::log::Log;
use super::wire::Served;
use super::world::{Mode, Seen, TOPIC, World};
use crate::client::{Request as Question, Response as Answer};
use crate::ids::{Address, BrokerId, Position, TopicId};
use crate::wire::*;

pub(super) const BROKERS: usize = 3;
pub(super) const MAX_PARTITIONS: usize = 6;
pub(super) const TOPIC_ID: TopicId = TopicId([7; 16]);

#[derive(Clone, Copy)]
pub(super) struct Broker {
    pub is_up: bool,
    /// Rises when its connections are reset.
    pub life: u32,
    pub frozen_until: Instant,
}

pub(super) struct Cluster {
    pub brokers: [Broker; BROKERS],
    pub logs: Vec<Log>,
    pub coordinator: usize,
    pub commits: [Option<Position>; MAX_PARTITIONS],
    pub classic: ClassicGroup,
    pub consumer: ConsumerGroup,
    /// Rises when a Fetch that is held may have an answer, or a connection may be gone.
    pub revision: u64,
    /// Metadata that was once true, for a broker that lags to give again.
    former: Option<MetadataResponse>,
}

/// One partition's share of a Fetch reply.
pub(super) struct Part {
    pub head: FetchedPartition,
    pub records: Vec<u8>,
    pub leader: Option<(BrokerId, i32)>,
}

/// A broker's port is one more than its id.
fn address(broker: usize) -> Address {
    Address { host: "broker".into(), port: broker as u16 + 1 }
}

impl Cluster {
    pub(super) fn new(dice: &mut Rng, now: Instant) -> Self {
        Self {
            brokers: [Broker { is_up: true, life: 0, frozen_until: now }; BROKERS],
            logs: (0..dice.usize(1..MAX_PARTITIONS)).map(|_| Log::new(dice.usize(..BROKERS))).collect(),
            coordinator: dice.usize(..BROKERS),
            commits: [None; MAX_PARTITIONS],
            classic: ClassicGroup::default(),
            consumer: ConsumerGroup::default(),
            revision: 0,
            former: None,
        }
    }

    fn check_leader(&self, broker: usize, index: i32, epoch: i32) -> (Code, &Log) {
        let log = &self.logs[index as usize];
        let code = match epoch {
            0.. if epoch < log.epoch() => Code::FENCED_LEADER_EPOCH,
            _ if log.leader != Some(broker) => Code::NOT_LEADER_OR_FOLLOWER,
            _ => Code::NONE,
        };
        (code, log)
    }

    fn metadata(&self) -> MetadataResponse {
        let broker = |id| MetadataResponseBroker { node_id: BrokerId(id as i32), address: address(id), rack: None };
        let partition = |(log, partition_index): (&Log, i32)| MetadataResponsePartition {
            partition_index,
            leader_id: BrokerId(log.leader.map_or(-1, |id| id as i32)),
            leader_epoch: log.epoch(),
            replica_nodes: (0..BROKERS as i32).map(BrokerId).collect(),
            ..Default::default()
        };
        let partitions = self.logs.iter().zip(0..).map(partition).collect();
        let topic = MetadataResponseTopic { name: TOPIC.into(), topic_id: TOPIC_ID, partitions, ..Default::default() };
        let brokers = (0..BROKERS).filter(|id| self.brokers[*id].is_up).map(broker).collect();
        MetadataResponse { brokers, topics: vec![topic], ..Default::default() }
    }

    fn list_offsets(&self, broker: usize, request: &ListOffsetsRequest) -> ListOffsetsResponse {
        let answer = |ask: &ListOffsetsPartition| {
            let (error_code, log) = self.check_leader(broker, ask.partition_index, ask.current_leader_epoch);
            let Position { offset, epoch: leader_epoch } = match ask.timestamp {
                ListOffsetsPartition::EARLIEST => log.first(),
                _ => Position { offset: log.end, epoch: log.epoch() },
            };
            let partition_index = ask.partition_index;
            ListOffsetsPartitionResponse { partition_index, error_code, offset, leader_epoch, timestamp: -1 }
        };
        let partitions = request.topics.iter().flat_map(|topic| &topic.partitions).map(answer).collect();
        let topics = vec![ListOffsetsTopicResponse { name: TOPIC.into(), partitions }];
        ListOffsetsResponse { topics, ..Default::default() }
    }

    fn epoch_ends(&self, broker: usize, request: &OffsetForLeaderEpochRequest) -> OffsetForLeaderEpochResponse {
        let answer = |ask: &OffsetForLeaderPartition| {
            let (error_code, log) = self.check_leader(broker, ask.partition, ask.current_leader_epoch);
            let end = log.end_of(ask.leader_epoch);
            EpochEndOffset { error_code, partition: ask.partition, leader_epoch: end.epoch, end_offset: end.offset }
        };
        let partitions = request.topics.iter().flat_map(|topic| &topic.partitions).map(answer).collect();
        let topics = vec![OffsetForLeaderTopicResult { topic: TOPIC.into(), partitions }];
        OffsetForLeaderEpochResponse { topics, ..Default::default() }
    }
}

impl World {
    /// `is_new` is false for a request that has been held.
    pub(super) fn answer(
        &mut self,
        process: usize,
        broker: usize,
        question: &Question,
        is_new: bool,
    ) -> Served<Answer> {
        Served::Answer(match question {
            Question::Metadata(_) => Answer::Metadata(self.metadata()),
            Question::FindCoordinator(_) => {
                let id = self.cluster.coordinator;
                let error_code =
                    if self.cluster.brokers[id].is_up { Code::NONE } else { Code::COORDINATOR_NOT_AVAILABLE };
                let (node_id, address) = (BrokerId(id as i32), address(id));
                Answer::FindCoordinator(FindCoordinatorResponse { error_code, node_id, address, ..Default::default() })
            }
            Question::ListOffsets(request) => Answer::ListOffsets(self.cluster.list_offsets(broker, request)),
            Question::OffsetForLeaderEpoch(request) => {
                Answer::OffsetForLeaderEpoch(self.cluster.epoch_ends(broker, request))
            }
            Question::OffsetFetch(request) => Answer::OffsetFetch(self.commits(process, broker, request)),
            Question::OffsetCommit(request) => Answer::OffsetCommit(self.commit(process, broker, request)),
            request => match self.group(broker, request, is_new) {
                Some(reply) => reply,
                None => return Served::Held(self.never),
            },
        })
    }

    fn metadata(&mut self) -> MetadataResponse {
        if self.strikes(self.plan.repetition)
            && let Some(former) = &self.cluster.former
        {
            return former.clone();
        }
        let reply = self.cluster.metadata();
        if self.strikes(self.plan.repetition) {
            self.cluster.former = Some(reply.clone());
        }
        reply
    }

    fn check_coordinator(&mut self, broker: usize) -> Code {
        match broker == self.cluster.coordinator {
            true if self.strikes(self.plan.loss) => Code::COORDINATOR_LOAD_IN_PROGRESS,
            true => Code::NONE,
            false => Code::NOT_COORDINATOR,
        }
    }

    fn commits(&mut self, process: usize, broker: usize, request: &OffsetFetchRequest) -> OffsetFetchResponse {
        let error_code = self.check_coordinator(broker);
        let asked = request.topics.iter().flatten().flat_map(|topic| &topic.partition_indexes);
        let answer = |&partition_index: &i32| {
            let commit = self.cluster.commits[partition_index as usize];
            self.ledger.note_offer(process, partition_index as usize, commit);
            let Position { offset: committed_offset, epoch: committed_leader_epoch } =
                commit.unwrap_or(Position::at(-1));
            OffsetFetchResponsePartition { partition_index, committed_offset, committed_leader_epoch, error_code }
        };
        let partitions = asked.filter(|_| !error_code.is_error()).map(answer).collect();
        let topics = vec![OffsetFetchResponseTopic { topic_id: TOPIC_ID, partitions, ..Default::default() }];
        OffsetFetchResponse { topics, error_code, ..Default::default() }
    }

    fn commit(&mut self, process: usize, broker: usize, request: &OffsetCommitRequest) -> OffsetCommitResponse {
        let (member, generation) = (&request.member_id, request.generation_id_or_member_epoch);
        let fence = match self.plan.mode {
            Mode::Cooperative | Mode::Eager => self.cluster.classic.check_commit(member, generation),
            Mode::Consumer => self.cluster.consumer.check_commit(member, generation),
            Mode::Memberless | Mode::Groupless => Code::NONE,
        };
        self.seen.extend(fence.is_error().then_some(Seen::FencedCommit));
        let error_code = Some(self.check_coordinator(broker)).filter(|code| code.is_error()).unwrap_or(fence);
        let mut partitions = Vec::new();
        for part in request.topics.iter().flat_map(|topic| &topic.partitions) {
            let commit = Position { offset: part.committed_offset, epoch: part.committed_leader_epoch };
            tracing::trace!("commit of {TOPIC}-{} at {commit:?}: {error_code}", part.partition_index);
            if !error_code.is_error() {
                self.cluster.commits[part.partition_index as usize] = Some(commit);
                self.ledger.note_stored(process, part.partition_index as usize, commit);
            }
            partitions.push(OffsetCommitResponsePartition { partition_index: part.partition_index, error_code });
        }
        let topics = vec![OffsetCommitResponseTopic { name: TOPIC.into(), partitions, ..Default::default() }];
        OffsetCommitResponse { topics, ..Default::default() }
    }

    fn group(&mut self, broker: usize, request: &Question, is_new: bool) -> Option<Answer> {
        let (error_code, now) = (self.check_coordinator(broker), self.now);
        let Cluster { classic, consumer, logs, .. } = &mut self.cluster;
        macro_rules! reply {
            ($kind:ident, $type:ident, $answer:expr) => {
                Answer::$kind(if error_code.is_error() { $type { error_code, ..Default::default() } } else { $answer })
            };
        }
        let reply = match request {
            Question::JoinGroup(join) => reply!(JoinGroup, JoinGroupResponse, classic.join(join, is_new, now)?),
            Question::SyncGroup(sync) => reply!(SyncGroup, SyncGroupResponse, classic.sync(sync, now)?),
            Question::Heartbeat(beat) => reply!(Heartbeat, HeartbeatResponse, classic.heartbeat(beat, now)),
            Question::LeaveGroup(leave) => reply!(LeaveGroup, LeaveGroupResponse, classic.leave(leave, now)),
            Question::Produce(_)
            | Question::InitProducerId(_)
            | Question::Metadata(_)
            | Question::FindCoordinator(_)
            | Question::ListOffsets(_)
            | Question::OffsetForLeaderEpoch(_)
            | Question::OffsetFetch(_)
            | Question::OffsetCommit(_) => unreachable!("not a member's request"),
            Question::ConsumerGroupHeartbeat(beat) => {
                reply!(
                    ConsumerGroupHeartbeat,
                    ConsumerGroupHeartbeatResponse,
                    consumer.heartbeat(beat, logs.len(), now)
                )
            }
        };
        tracing::trace!("{reply:?}");
        Some(reply)
    }

    /// Whether a broker serves a Fetch, and the replica that it would rather have serve it.
    fn check_server(&self, broker: usize, ask: &FetchPartition) -> (Code, Option<BrokerId>) {
        let (code, log) = self.cluster.check_leader(broker, ask.partition, ask.current_leader_epoch);
        let next = (broker + 1) % BROKERS;
        let is_in_sync = self.cluster.brokers[next].is_up && self.cluster.brokers[next].frozen_until <= self.now;
        match code {
            Code::NONE if self.plan.has_followers && is_in_sync => (code, Some(BrokerId(next as i32))),
            Code::NOT_LEADER_OR_FOLLOWER if self.plan.has_followers && log.leader.is_some() => (Code::NONE, None),
            _ => (code, None),
        }
    }

    pub(super) fn fetch(&mut self, broker: usize, request: &FetchRequest, arrived: Instant) -> Served<Vec<Part>> {
        let asks = || request.topics.iter().flat_map(|topic| &topic.partitions);
        let until = arrived + Duration::from_millis(request.max_wait_ms as u64);
        let has_no_news = |ask: &FetchPartition| {
            let (code, replica) = self.check_server(broker, ask);
            !code.is_error() && replica.is_none() && ask.fetch_offset == self.cluster.logs[ask.partition as usize].end
        };
        if self.now < until && asks().all(has_no_news) {
            return Served::Held(until);
        }
        let (mut parts, mut total) = (Vec::new(), 0);
        for ask in asks() {
            let again = if self.strikes(self.plan.repetition) { self.dice.usize(1..4) } else { 0 };
            let ((mut code, preferred_replica), log) =
                (self.check_server(broker, ask), &self.cluster.logs[ask.partition as usize]);
            let leader = log.leader.filter(|_| code.is_error() && self.dice.bool());
            if !code.is_error() && !(log.start..=log.end).contains(&ask.fetch_offset) {
                code = Code::OFFSET_OUT_OF_RANGE;
            }
            let limit = (request.max_bytes as usize).saturating_sub(total).min(ask.partition_max_bytes as usize);
            let (records, aborted) = if code.is_error() || preferred_replica.is_some() {
                Default::default()
            } else {
                log.read(ask.fetch_offset, again, limit, total == 0)
            };
            total += records.len();
            let head = FetchedPartition {
                topic_id: TOPIC_ID,
                index: ask.partition,
                code,
                high_watermark: log.end,
                last_stable_offset: log.end,
                log_start_offset: log.start,
                aborted,
                preferred_replica,
                records_len: records.len(),
                ..Default::default()
            };
            parts.push(Part { head, records, leader: leader.map(|id| (BrokerId(id as i32), log.epoch())) });
        }
        Served::Answer(parts)
    }
}
