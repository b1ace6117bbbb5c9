//! Notices partitions that make no progress, and lists those that have made none for `run.stall.ms`.
//!
//! It samples each partition's shared state once a round, which costs the workers nothing.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::Wiring;
use crate::limits::{NAMED_PARTITIONS, SAMPLE_INTERVAL};
use crate::metrics::Problem;
use crate::metrics::status::ProblemKind;
use crate::partition::{Behind, OwnershipId, Partition, Waiting};
use crate::sync::lock;

pub(super) struct StallDetector {
    wiring: Wiring,
    partitions: BTreeMap<OwnershipId, Sampled>,
    next_sample: Instant,
    problems: Vec<Problem>,
}

struct Sampled {
    partition: Partition,
    /// An end that the partition had, and when. Once delivery passes it, every record still to come is newer.
    checkpoint: Option<(i64, Instant)>,
    /// The position at which the partition has waited for something other than its handler, and since when.
    halt: Option<(Halt, i64, Instant)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Halt {
    /// All that is stable has been delivered, and more lies behind an open transaction.
    Transaction,
    /// There are records to read and the worker would take them, but none arrive.
    Starved,
}

impl StallDetector {
    pub(super) fn new(wiring: Wiring, now: Instant) -> Self {
        Self { wiring, partitions: BTreeMap::new(), next_sample: now, problems: Vec::new() }
    }

    pub(super) fn add(&mut self, partition: Partition, now: Instant) {
        partition.shared().conductor.behind.store(Some(Behind::SinceAssignment(now)));
        self.partitions.insert(partition.id(), Sampled { partition, checkpoint: None, halt: None });
    }

    pub(super) fn remove(&mut self, ownership: OwnershipId) {
        self.partitions.remove(&ownership);
    }

    /// What the last sample found.
    pub(super) fn problems(&self) -> &[Problem] {
        &self.problems
    }

    /// Takes a sample if one is due.
    pub(super) fn advance(&mut self, now: Instant) {
        if now < self.next_sample {
            return;
        }
        self.next_sample = now + SAMPLE_INTERVAL;
        let limit = self.wiring.settings.run.stall;
        let is_idle: Vec<_> = self.wiring.workers.iter().map(|worker| worker.sender.notify().is_asleep()).collect();
        self.problems.clear();
        let mut counts = BTreeMap::<&str, usize>::new();
        for sampled in self.partitions.values_mut() {
            sampled.sample(is_idle[sampled.partition.worker()], now);
            for problem in sampled.problems(limit, now) {
                let count = counts.entry(problem.kind.name()).or_default();
                *count += 1;
                if *count <= NAMED_PARTITIONS {
                    self.problems.push(problem);
                }
            }
        }
        for (index, worker) in self.wiring.workers.iter().enumerate() {
            if let Some((call, since, error)) = &*lock(&worker.gauges.retrying_call)
                && now >= *since + limit
            {
                let text = format!("worker {index}: `{call}` has been retried for more than {limit:?}: {error}");
                self.problems.push(Problem::new(ProblemKind::Retrying, text));
            }
        }
    }
}

impl Sampled {
    fn sample(&mut self, is_worker_idle: bool, now: Instant) {
        let shared = self.partition.shared();
        let (Some(position), Some(end)) = (shared.worker.position.get(), shared.end()) else { return };
        match self.checkpoint {
            _ if position >= end => {
                shared.conductor.behind.store(Some(Behind::SinceCaughtUp(now)));
                self.checkpoint = None;
            }
            Some((checkpoint, time)) if position >= checkpoint => {
                shared.conductor.behind.store(Some(Behind::SinceCaughtUp(time)));
                self.checkpoint = Some((end, now));
            }
            Some(_) => {}
            None => self.checkpoint = Some((end, now)),
        }

        let is_wanted = shared.worker.waiting.load().is_none() && shared.cursor.broker.get().is_some();
        // A partition may wait long for its turn on a busy worker.
        let awaits_worker = shared.queued_bytes.load(Relaxed) > 0
            || (shared.cursor.waiting.load() == Some(Waiting::Backpressure) && !is_worker_idle);
        let halt = if position >= end {
            (shared.withheld() > Some(0)).then_some(Halt::Transaction)
        } else {
            (is_wanted && !awaits_worker).then_some(Halt::Starved)
        };
        let since = match self.halt {
            Some((before, at, since)) if Some(before) == halt && at == position => since,
            _ => now,
        };
        self.halt = halt.map(|halt| (halt, position, since));
        // Under a busy transactional producer some transaction is always open, so only one that lasts is shown.
        shared.conductor.awaits_transaction.store(halt == Some(Halt::Transaction) && since < now, Relaxed);
    }

    fn problems(&self, limit: Duration, now: Instant) -> Vec<Problem> {
        let partition = &self.partition;
        let worker = &partition.shared().worker;
        let mut problems = Vec::new();
        if let Some((offset, since)) = *lock(&worker.oldest_ack)
            && now >= since + limit
        {
            let text =
                format!("{partition}: an open Ack has held the commit at offset {offset} for more than {limit:?}");
            problems.push(Problem::new(ProblemKind::CommitHeld, text));
        }
        if let Some((offset, since)) = *lock(&worker.oldest_call)
            && now >= since + limit
        {
            let effect = match worker.waiting.load() {
                Some(Waiting::Memory) => ". The records behind it fill the partition's part of run.memory",
                Some(Waiting::Metadata) => ". The commit's metadata can list no more finished records behind it",
                _ => "",
            };
            let text = format!(
                "{partition}: an unfinished record has held the commit at offset {offset} for more than {limit:?}{effect}"
            );
            problems.push(Problem::new(ProblemKind::CommitHeld, text));
        }
        if let Some(retrying) = &*lock(&worker.retrying)
            && now >= retrying.since + limit
        {
            let text = format!(
                "{partition}: offset {} has been retried for more than {limit:?}: {}",
                retrying.offset, retrying.error
            );
            problems.push(Problem::new(ProblemKind::Retrying, text));
        }
        if partition.shared().cursor.waiting.load() == Some(Waiting::Unserved) {
            let text = format!(
                "{partition} is behind, and its broker keeps answering with no records. If they are in tiered storage, \
                 check the broker's remote reads, and raise fetch.max.wait.ms above their time"
            );
            problems.push(Problem::new(ProblemKind::Stalled, text));
            return problems;
        }
        match self.halt.filter(|(_, _, since)| now >= *since + limit) {
            Some((Halt::Transaction, offset, _)) => {
                let text = format!(
                    "{partition}: a transaction has been open at offset {offset} for more than {limit:?}, and \
                     isolation.level=read_committed withholds all that follows. Its producer must commit or abort it"
                );
                problems.push(Problem::new(ProblemKind::OpenTransaction, text));
            }
            Some((Halt::Starved, offset, _)) => {
                let text = format!(
                    "{partition}: there are records from offset {offset} on, but its broker has sent none for more \
                     than {limit:?}"
                );
                problems.push(Problem::new(ProblemKind::Stalled, text));
            }
            None => {}
        }
        problems
    }
}
