//! All partitions' writers: which batches go into which Produce, and over how many connections.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::writer::{BatchClaim, PartitionWriter, ProduceAnswer, SealedBatch, SendOutcome};
use crate::client::{Peer, View};
use crate::error::Error;
use crate::ids::{BrokerId, TopicId, TopicName, TopicPartition};
use crate::metrics::OutputGauges;
use crate::produce::limits::{LinkLimits, MAX_IN_FLIGHT};
use crate::wire::{PartitionProduceData, ProducerStamp, TopicProduceData};

pub(super) struct Writers<C> {
    /// A writer stays while its producer id is in use, because it holds the partition's sequence.
    by_partition: BTreeMap<TopicPartition, PartitionWriter<C>>,
    /// The newest producer id, with the sequence at which a partition begins.
    pub producer: Option<ProducerStamp>,
    /// The partitions that have batches, longest waiting first, as `survey` last found them.
    busy: Vec<BusyPartition>,
    /// The requests that each connection has yet to answer, oldest first.
    in_flight: BTreeMap<Peer, VecDeque<SentProduce>>,
    /// The outcomes that the sender has yet to take.
    pub settled: Vec<(C, SendOutcome)>,
}

struct BusyPartition {
    partition: TopicPartition,
    leader: Option<BrokerId>,
    since: Instant,
    /// It has a producer id, and its transaction lets it write.
    is_cleared: bool,
}

struct SentProduce {
    partitions: Vec<TopicPartition>,
    time: Instant,
}

pub(super) fn leader(view: &View, partition: &TopicPartition) -> Option<BrokerId> {
    view.leadership(partition, TopicId::NONE)?.leader.filter(|id| view.brokers.contains_key(id))
}

impl<C: BatchClaim> Writers<C> {
    pub(super) fn new() -> Self {
        Self {
            by_partition: BTreeMap::new(),
            producer: None,
            busy: Vec::new(),
            in_flight: BTreeMap::new(),
            settled: Vec::new(),
        }
    }

    pub(super) fn push(&mut self, partition: &TopicPartition, batch: SealedBatch<C>) {
        let new_writer = || PartitionWriter::new(partition.clone());
        self.by_partition.entry(partition.clone()).or_insert_with(new_writer).push(batch);
    }

    /// How many of the partition's batches have no outcome yet.
    pub(super) fn queued(&self, partition: &TopicPartition) -> usize {
        self.by_partition.get(partition).map_or(0, PartitionWriter::len)
    }

    pub(super) fn has_batches_for(&self, topic: &str) -> bool {
        self.by_partition.iter().any(|(partition, writer)| *partition.topic == *topic && writer.len() > 0)
    }

    /// A partition that has given up the newest producer id.
    pub(super) fn find_without_id(&self) -> Option<&TopicPartition> {
        let mut writers = self.by_partition.iter();
        writers.find(|(_, writer)| writer.next_stamp(self.producer).is_none()).map(|(partition, _)| partition)
    }

    /// Drops every batch and every sequence. Nothing may be in flight.
    pub(super) fn clear(&mut self) {
        debug_assert!(self.in_flight.is_empty(), "a batch was dropped while a broker had it");
        self.by_partition.clear();
        self.busy.clear();
    }

    /// Fails each batch that no broker has and for which `obstacle` finds a reason.
    pub(super) fn fail_obstructed(&mut self, obstacle: impl Fn(&TopicPartition, Instant) -> Option<Error>) {
        for (partition, writer) in self.by_partition.iter_mut().filter(|(_, writer)| writer.peer().is_none()) {
            while let Some(error) = writer.since().and_then(|since| obstacle(partition, since)) {
                writer.fail_oldest(error, &mut self.settled);
            }
        }
    }

    /// Lists the partitions that have batches. The methods below go by that list.
    pub(super) fn survey(&mut self, view: &View, may_write: impl Fn(&TopicPartition) -> bool) {
        self.busy.clear();
        for (partition, writer) in &self.by_partition {
            let Some(since) = writer.since() else { continue };
            let is_cleared = writer.next_stamp(self.producer).is_some() && may_write(partition);
            self.busy.push(BusyPartition {
                partition: partition.clone(),
                leader: leader(view, partition),
                since,
                is_cleared,
            });
        }
        self.busy.sort_by_key(|busy| busy.since);
    }

    /// Since when the oldest batch has waited.
    pub(super) fn oldest(&self) -> Option<Instant> {
        self.busy.first().map(|busy| busy.since)
    }

    pub(super) fn has_in_flight(&self) -> bool {
        !self.in_flight.is_empty()
    }

    pub(super) fn is_using(&self, peer: Peer) -> bool {
        self.in_flight.contains_key(&peer)
    }

    pub(super) fn lacks_leader(&self) -> bool {
        self.busy.iter().any(|busy| busy.leader.is_none())
    }

    pub(super) fn has_uncleared(&self) -> bool {
        self.busy.iter().any(|busy| !busy.is_cleared)
    }

    pub(super) fn retry_times(&self) -> impl Iterator<Item = Instant> {
        self.busy.iter().filter_map(|busy| self.by_partition[&busy.partition].retry_at())
    }

    /// The connections whose oldest request was sent by `time`, each with the partitions in that request.
    pub(super) fn slow_peers(&self, time: Instant) -> impl Iterator<Item = (Peer, &[TopicPartition])> {
        let oldest = self.in_flight.iter().filter_map(|(peer, requests)| Some((*peer, requests.front()?)));
        oldest.filter(move |(_, sent)| sent.time <= time).map(|(peer, sent)| (peer, &sent.partitions[..]))
    }

    /// For each broker, the bytes that could go on a connection of their own. A full batch counts as a whole request,
    /// since more will follow it.
    fn waiting_bytes(&self, limits: LinkLimits, now: Instant) -> BTreeMap<BrokerId, usize> {
        let mut waiting = BTreeMap::new();
        for busy in self.busy.iter().filter(|busy| busy.is_cleared) {
            let writer = &self.by_partition[&busy.partition];
            if let (Some(broker), None, Some((size, is_full))) = (busy.leader, writer.peer(), writer.front_size())
                && writer.can_send(Peer::Broker(broker), now)
            {
                let weight = if is_full { limits.request_bytes } else { size.min(limits.request_bytes) };
                *waiting.entry(broker).or_default() += weight;
            }
        }
        waiting
    }

    /// A broker gets a further connection for each whole request that waits while all of its others are in use.
    pub(super) fn peers_wanted(&self, limits: LinkLimits, now: Instant) -> Vec<Peer> {
        let mut peers: Vec<_> = self.busy.iter().filter_map(|busy| busy.leader).map(Peer::Broker).collect();
        peers.sort();
        peers.dedup();
        for (broker, bytes) in self.waiting_bytes(limits, now) {
            let extra = (1..limits.connections).map(|number| Peer::Extra(broker, number));
            let unused = [Peer::Broker(broker)].into_iter().chain(extra).filter(|peer| !self.is_using(*peer));
            peers.extend(unused.take(bytes / limits.request_bytes));
        }
        peers
    }

    /// Whether a request should go behind those in flight. Partitions that could fill a connection of their own wait
    /// for one, and the busy ones are left to drain meanwhile, so that nobody starves.
    pub(super) fn may_pipeline(&self, peer: Peer, broker: BrokerId, limits: LinkLimits, now: Instant) -> bool {
        let is_sendable = |busy: &BusyPartition| {
            busy.leader == Some(broker) && busy.is_cleared && self.by_partition[&busy.partition].can_send(peer, now)
        };
        self.in_flight.get(&peer).is_some_and(|requests| requests.len() < MAX_IN_FLIGHT)
            && self.busy.iter().any(is_sendable)
            && self.waiting_bytes(limits, now).get(&broker).is_none_or(|bytes| *bytes < limits.request_bytes)
    }

    /// Takes one batch from each partition that can send to the broker now. Those are then in flight.
    pub(super) fn take_request(
        &mut self,
        peer: Peer,
        broker: BrokerId,
        limits: LinkLimits,
        now: Instant,
    ) -> Option<Vec<TopicProduceData>> {
        let mut topics = BTreeMap::<TopicName, Vec<_>>::new();
        let mut partitions = Vec::new();
        let mut bytes = 0;
        for BusyPartition { partition, .. } in
            self.busy.iter().filter(|busy| busy.is_cleared && busy.leader == Some(broker))
        {
            let Some(writer) = self.by_partition.get_mut(partition).filter(|writer| writer.can_send(peer, now)) else {
                continue;
            };
            let Some(stamp) = writer.next_stamp(self.producer) else { continue };
            let records = writer.send(peer, stamp);
            bytes += records.len();
            let data = PartitionProduceData { index: partition.index, records };
            topics.entry(partition.topic.clone()).or_default().push(data);
            partitions.push(partition.clone());
            if bytes >= limits.request_bytes {
                break;
            }
        }
        if partitions.is_empty() {
            return None;
        }
        self.in_flight.entry(peer).or_default().push_back(SentProduce { partitions, time: now });
        Some(topics.into_iter().map(|(name, partition_data)| TopicProduceData { name, partition_data }).collect())
    }

    /// Ends the oldest request on this connection, and gives each of its partitions its answer.
    pub(super) fn finish_request(
        &mut self,
        peer: Peer,
        gauges: &OutputGauges,
        now: Instant,
        mut answer: impl FnMut(&TopicPartition) -> ProduceAnswer,
    ) {
        let Some(requests) = self.in_flight.get_mut(&peer) else { return };
        let Some(sent) = requests.pop_front() else { return };
        if requests.is_empty() {
            self.in_flight.remove(&peer);
        }
        for partition in &sent.partitions {
            if let Some(writer) = self.by_partition.get_mut(partition) {
                let (records, bytes) = writer.awaited_size();
                let answer = answer(partition);
                let is_written = matches!(answer, ProduceAnswer::Written(_));
                let settled_before = self.settled.len();
                writer.handle_answer(answer, now, &mut self.settled);
                if is_written && self.settled.get(settled_before).is_some_and(|(_, outcome)| outcome.is_ok()) {
                    gauges.records.fetch_add(records.into(), Relaxed);
                    gauges.bytes.fetch_add(bytes as u64, Relaxed);
                }
            }
        }
    }
}
