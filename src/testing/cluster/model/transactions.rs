//! The transaction coordinator, under both protocols of KIP-890.
//!
//! Markers are written at once, so a transaction goes straight from ongoing to complete. A transaction that has timed
//! out is aborted when a request next looks at the cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use uuid::Uuid;

use super::log::{PartitionLog, StoredOffset};
use super::state::StoredTopic;

/// At this epoch a producer gets a new id, because the one epoch that is left is needed to fence it.
const LAST_EPOCH: i16 = i16::MAX - 1;

type StoredTopics = BTreeMap<String, StoredTopic>;
/// A partition, by its topic's id, so that a topic that is created again is another.
pub(super) type PartitionById = (Uuid, i32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct ProducerIdAndEpoch {
    pub id: i64,
    pub epoch: i16,
}

/// A request's version selects the protocol.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum TransactionProtocol {
    /// The client adds partitions and groups itself, and keeps its epoch from one transaction to the next.
    V1,
    /// Brokers add them at the first write, and every transaction ends in a new epoch.
    V2,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum TransactionEnd {
    Commit,
    Abort,
}

/// What a transaction writes to.
pub(super) enum Participant<'a> {
    Partition(PartitionById),
    Group(&'a str),
}

#[derive(Default)]
pub(super) struct TransactionCoordinator {
    last_producer_id: i64,
    /// The epoch of a new producer. The simulation raises it, so that ids change within a run.
    pub first_epoch: i16,
    /// The state of each transactional id.
    entries: BTreeMap<String, TransactionEntry>,
}

struct TransactionEntry {
    producer: ProducerIdAndEpoch,
    /// The producer before its last bump, if that bump may be asked for again.
    previous: Option<ProducerIdAndEpoch>,
    timeout: Duration,
    state: TransactionState,
}

enum TransactionState {
    Empty,
    Ongoing(OngoingTransaction),
    Complete(TransactionEnd),
}

struct OngoingTransaction {
    deadline: Instant,
    partitions: BTreeSet<PartitionById>,
    /// For each group that has been added, the offsets that it will have if the transaction commits.
    offsets: BTreeMap<String, BTreeMap<PartitionById, StoredOffset>>,
}

impl TransactionEntry {
    fn ongoing(&self) -> Option<&OngoingTransaction> {
        if let TransactionState::Ongoing(transaction) = &self.state { Some(transaction) } else { None }
    }

    fn check_producer(&self, producer: ProducerIdAndEpoch) -> Result<(), ResponseError> {
        if producer.id != self.producer.id {
            return Err(ResponseError::InvalidProducerIdMapping);
        }
        if producer.epoch == self.producer.epoch { Ok(()) } else { Err(ResponseError::ProducerFenced) }
    }

    fn bump(&mut self, last_producer_id: &mut i64) {
        self.previous = Some(self.producer);
        if self.producer.epoch < LAST_EPOCH {
            self.producer.epoch += 1;
        } else {
            *last_producer_id += 1;
            self.producer = ProducerIdAndEpoch { id: *last_producer_id, epoch: 0 };
        }
    }

    /// Ends the transaction in a new epoch, which its markers carry, so that each partition refuses the old one.
    fn complete_and_bump(&mut self, verdict: TransactionEnd, topics: &mut StoredTopics, last_producer_id: &mut i64) {
        self.complete(verdict, self.producer.epoch + 1, topics);
        self.bump(last_producer_id);
    }

    fn complete(&mut self, verdict: TransactionEnd, marker_epoch: i16, topics: &mut StoredTopics) {
        let state = std::mem::replace(&mut self.state, TransactionState::Complete(verdict));
        let TransactionState::Ongoing(transaction) = state else { return };
        for partition in transaction.partitions {
            if let Some(log) = find_log(topics, partition) {
                log.append_marker(ProducerIdAndEpoch { id: self.producer.id, epoch: marker_epoch }, verdict);
            }
        }
        if verdict == TransactionEnd::Abort {
            return;
        }
        for (group, offsets) in transaction.offsets {
            for (partition, offset) in offsets {
                if let Some(log) = find_log(topics, partition) {
                    log.commits.insert(group.clone(), offset);
                }
            }
        }
    }
}

fn find_log(topics: &mut StoredTopics, (id, index): PartitionById) -> Option<&mut PartitionLog> {
    topics.values_mut().find(|topic| topic.id == id)?.logs.get_mut(index as usize)
}

impl TransactionCoordinator {
    /// Makes a producer that is idempotent and has no transactions.
    pub(super) fn new_producer(&mut self) -> ProducerIdAndEpoch {
        self.last_producer_id += 1;
        ProducerIdAndEpoch { id: self.last_producer_id, epoch: self.first_epoch }
    }

    /// Gives a transactional id to a new producer, or a new epoch to the `current` one.
    pub(super) fn init_producer(
        &mut self,
        transactional_id: &str,
        timeout: Duration,
        current: Option<ProducerIdAndEpoch>,
        topics: &mut StoredTopics,
    ) -> Result<ProducerIdAndEpoch, ResponseError> {
        let Some(entry) = self.entries.get_mut(transactional_id) else {
            let producer = self.new_producer();
            let entry = TransactionEntry { producer, previous: None, timeout, state: TransactionState::Empty };
            self.entries.insert(transactional_id.to_owned(), entry);
            return Ok(producer);
        };
        let is_repeat = current.is_some() && current == entry.previous;
        if current.is_some_and(|current| current.id != entry.producer.id) && !is_repeat {
            return Err(ResponseError::ProducerFenced);
        }
        if entry.ongoing().is_some() {
            // Kafka aborts before it looks at the epoch, so even a fenced producer can do this to its successor.
            entry.complete_and_bump(TransactionEnd::Abort, topics, &mut self.last_producer_id);
            entry.previous = None;
            return Err(ResponseError::ConcurrentTransactions);
        }
        if !is_repeat {
            if current.is_some_and(|current| current != entry.producer) {
                return Err(ResponseError::ProducerFenced);
            }
            entry.bump(&mut self.last_producer_id);
            entry.previous = current;
        }
        entry.timeout = timeout;
        entry.state = TransactionState::Empty;
        Ok(entry.producer)
    }

    fn entry(&mut self, transactional_id: &str) -> Result<&mut TransactionEntry, ResponseError> {
        self.entries.get_mut(transactional_id).ok_or(ResponseError::InvalidProducerIdMapping)
    }

    /// Adds a partition or a group to a producer's transaction, which the first one begins.
    pub(super) fn add(
        &mut self,
        now: Instant,
        transactional_id: &str,
        producer: ProducerIdAndEpoch,
        participant: Participant<'_>,
    ) -> Result<(), ResponseError> {
        let entry = self.entry(transactional_id)?;
        entry.check_producer(producer)?;
        let mut transaction = match std::mem::replace(&mut entry.state, TransactionState::Empty) {
            TransactionState::Ongoing(transaction) => transaction,
            TransactionState::Empty | TransactionState::Complete(_) => OngoingTransaction {
                deadline: now + entry.timeout,
                partitions: BTreeSet::new(),
                offsets: BTreeMap::new(),
            },
        };
        match participant {
            Participant::Partition(partition) => {
                transaction.partitions.insert(partition);
            }
            Participant::Group(group) => {
                transaction.offsets.entry(group.to_owned()).or_default();
            }
        }
        entry.state = TransactionState::Ongoing(transaction);
        Ok(())
    }

    /// Decides whether a leader or a group's coordinator may take a transactional write.
    pub(super) fn admit_write(
        &mut self,
        now: Instant,
        protocol: TransactionProtocol,
        transactional_id: &str,
        producer: ProducerIdAndEpoch,
        participant: Participant<'_>,
    ) -> Result<(), ResponseError> {
        let outcome = match protocol {
            TransactionProtocol::V1 => self.check_added(transactional_id, producer, participant),
            TransactionProtocol::V2 => self.add(now, transactional_id, producer, participant),
        };
        // Only the transaction's coordinator tells a producer that it is fenced.
        outcome.map_err(|error| match error {
            ResponseError::ProducerFenced => ResponseError::InvalidProducerEpoch,
            other => other,
        })
    }

    fn check_added(
        &mut self,
        transactional_id: &str,
        producer: ProducerIdAndEpoch,
        participant: Participant<'_>,
    ) -> Result<(), ResponseError> {
        let entry = self.entry(transactional_id)?;
        entry.check_producer(producer)?;
        let is_added = entry.ongoing().is_some_and(|transaction| match participant {
            Participant::Partition(partition) => transaction.partitions.contains(&partition),
            Participant::Group(group) => transaction.offsets.contains_key(group),
        });
        if is_added { Ok(()) } else { Err(ResponseError::TransactionAbortable) }
    }

    /// Keeps an offset until the transaction ends. The write must have been admitted.
    pub(super) fn hold_offset(
        &mut self,
        transactional_id: &str,
        group: &str,
        key: PartitionById,
        offset: StoredOffset,
    ) {
        if let Ok(TransactionEntry { state: TransactionState::Ongoing(transaction), .. }) = self.entry(transactional_id)
        {
            transaction.offsets.entry(group.to_owned()).or_default().insert(key, offset);
        }
    }

    /// Whether an ongoing transaction may yet change a group's offset.
    pub(super) fn has_pending_offset(&self, group: &str, partition: PartitionById) -> bool {
        let mut offsets = self.entries.values().filter_map(|entry| entry.ongoing()?.offsets.get(group));
        offsets.any(|offsets| offsets.contains_key(&partition))
    }

    /// Carries EndTxn out, and returns the id and epoch for the next transaction.
    pub(super) fn end(
        &mut self,
        protocol: TransactionProtocol,
        transactional_id: &str,
        producer: ProducerIdAndEpoch,
        verdict: TransactionEnd,
        topics: &mut StoredTopics,
    ) -> Result<ProducerIdAndEpoch, ResponseError> {
        use TransactionProtocol::{V1, V2};
        use TransactionState::{Complete, Ongoing};

        let entry = self.entries.get_mut(transactional_id).ok_or(ResponseError::InvalidProducerIdMapping)?;
        let is_v2_repeat = protocol == V2 && entry.previous == Some(producer) && matches!(entry.state, Complete(_));
        if !is_v2_repeat {
            entry.check_producer(producer)?;
        }
        match (protocol, &entry.state) {
            (_, Complete(earlier)) if protocol == V1 || is_v2_repeat => {
                if *earlier != verdict {
                    return Err(ResponseError::InvalidTxnState);
                }
            }
            (V1, Ongoing(_)) => entry.complete(verdict, producer.epoch, topics),
            (V2, Ongoing(_)) => entry.complete_and_bump(verdict, topics, &mut self.last_producer_id),
            // A client cannot know whether its failed writes began a transaction, so it may always abort.
            (V2, _) if verdict == TransactionEnd::Abort => {
                entry.complete_and_bump(verdict, topics, &mut self.last_producer_id)
            }
            _ => return Err(ResponseError::InvalidTxnState),
        }
        Ok(entry.producer)
    }

    pub(super) fn next_timeout(&self) -> Option<Instant> {
        self.entries.values().filter_map(|entry| Some(entry.ongoing()?.deadline)).min()
    }

    pub(super) fn abort_timed_out(&mut self, now: Instant, topics: &mut StoredTopics) {
        for entry in self.entries.values_mut() {
            if entry.ongoing().is_some_and(|transaction| now >= transaction.deadline) {
                entry.complete_and_bump(TransactionEnd::Abort, topics, &mut self.last_producer_id);
            }
        }
    }
}
