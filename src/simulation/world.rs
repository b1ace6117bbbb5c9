//! What every simulated thread shares: the clock, the random numbers, the scenario, the cluster and the ledger.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::cluster::VirtualCluster;
use super::ledger::Ledger;
use super::scenario::{Scenario, Workload};
use super::traffic::FetchTraffic;
use crate::channel::Ack;

/// Something that at least one seed must bring about, or the simulation has stopped testing it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Coverage {
    CleanHandover,
    ReportedHandover,
    LostPartition,
    FencedCommit,
    Rewind,
    Reset,
    Discard,
    Oversized,
    StaleReply,
    Stripes,
    StripeBeginsInGap,
    StripeBeginsInAbortedTransaction,
    LeaderMoveDuringStripes,
    TruncationDuringStripes,
    CompactionDuringStripes,
    SeekDuringStripes,
    CommittedTransaction,
    FencedProducer,
    FrozenBeforeCommit,
    CancelledCall,
    FinishedRecordSkipped,
    WorkerMove,
}

/// A fault that outlasts all the others. The partitions that it holds up must hold up no other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum LastingFault {
    PausedPartition(usize),
    RetryingPartition(usize),
    FrozenBroker(i32),
}

/// An `Ack` that other work will finish.
pub(super) struct ScheduledAck {
    pub due: Instant,
    pub id: u64,
    pub process: usize,
    pub ack: Ack,
}

pub(super) struct World {
    pub now: Instant,
    /// This is later than any run lasts.
    pub never: Instant,
    pub rng: Rng,
    pub scenario: Scenario,
    /// Whether the faults have ended.
    pub is_healed: bool,
    /// When the longest delay from before the faults ended is over.
    pub last_delay_ends: Instant,
    pub lasting_fault: Option<LastingFault>,
    pub cluster: VirtualCluster,
    pub ledger: Ledger,
    #[cfg(feature = "tokio")]
    pub calls: super::keyed::CallLedger,
    pub traffic: FetchTraffic,
    pub acks: Vec<ScheduledAck>,
    pub covered: BTreeSet<Coverage>,
}

impl World {
    pub(super) fn new(workload: Workload, seed: u64, now: Instant) -> Self {
        let mut rng = Rng::with_seed(seed);
        let scenario = Scenario::draw(workload, &mut rng);
        Self {
            now,
            never: now + Duration::from_secs(86_400),
            scenario,
            is_healed: false,
            last_delay_ends: now,
            lasting_fault: None,
            cluster: VirtualCluster::new(&scenario, &mut rng, now),
            ledger: Ledger::default(),
            #[cfg(feature = "tokio")]
            calls: Default::default(),
            traffic: FetchTraffic::default(),
            acks: Vec::new(),
            covered: BTreeSet::new(),
            rng,
        }
    }

    /// Draws whether a hazard with this chance in a thousand happens now. None does once the faults have ended.
    pub(super) fn happens(&mut self, chance: u32) -> bool {
        chance > 0 && !self.is_healed && self.rng.u32(..1000) < chance
    }

    /// Draws a time that lies so many milliseconds ahead.
    pub(super) fn after(&mut self, millis: Range<u64>) -> Instant {
        let time = self.now + Duration::from_micros(self.rng.u64(millis.start * 1000..millis.end * 1000));
        if !self.is_healed {
            self.last_delay_ends = self.last_delay_ends.max(time);
        }
        time
    }

    /// Notes that `event` has been covered, if the partition is being read in stripes.
    pub(super) fn cover_if_striped(&mut self, index: usize, event: Coverage) {
        if self.traffic.is_striped(index) {
            self.covered.insert(event);
        }
    }

    /// Writes the scenario's backlog, spread over the partitions at random.
    pub(super) fn produce_backlog(&mut self) {
        while self.cluster.bytes_written() < self.scenario.backlog_bytes {
            let index = self.rng.usize(..self.cluster.partition_count());
            self.produce(index);
        }
    }

    /// Writes a few batches to a partition.
    pub(super) fn produce(&mut self, index: usize) {
        let mut writer = self.cluster.writer(index);
        let most = if self.scenario.workload.is_trickle() { 3 } else { 12 };
        for _ in 0..self.rng.usize(1..=most) {
            writer.write_batch(&mut self.rng, &self.scenario);
        }
        let log = self.cluster.log(index);
        tracing::trace!("partition {index} now ends at {}, in epoch {}", log.stored.end, log.stored.epoch());
        self.ledger.note_written(index, log);
    }
}
