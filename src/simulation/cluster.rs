//! Three brokers with one topic: the model of a cluster, set up for a scenario, and what the simulation knows beside it.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Instant;

use fastrand::Rng;
use kafka_protocol::messages::MetadataResponse;

use super::history::{History, LogView, LogWriter};
use super::scenario::{GROUP, GroupMode, HEARTBEAT, OUTPUT, OUTPUT_PARTITIONS, SESSION, Scenario, TOPIC, Workload};
use crate::ids::Position;
use crate::testing::cluster::model::{Api, BrokerConfig, ClusterModel, Effect, FaultRule, PartitionLog};

/// Each broker's port is the same as its id.
pub(super) const BROKERS: RangeInclusive<i32> = 1..=3;
pub(super) const MAX_PARTITIONS: usize = 6;

pub(super) struct VirtualCluster {
    pub model: ClusterModel,
    /// Whether a parked request may have an answer, or a connection may be gone. The network clears it.
    pub has_changed: bool,
    /// Metadata that was once true, for a broker that lags to give again.
    pub old_metadata: Option<Arc<MetadataResponse>>,
    histories: Vec<History>,
    /// For each broker, the time before which it neither sends nor receives.
    frozen_until: Vec<Instant>,
}

/// The broker after `id`, counting round.
pub(super) fn next_broker(id: i32) -> i32 {
    id % BROKERS.end() + 1
}

impl VirtualCluster {
    pub(super) fn new(scenario: &Scenario, rng: &mut Rng, now: Instant) -> Self {
        let config = BrokerConfig {
            consumer_heartbeat: HEARTBEAT,
            consumer_session: SESSION,
            rotates_assignments: rng.u8(..4) > 0,
            followers_serve: scenario.has_followers,
            cuts_first_batch: rng.bool() && scenario.workload != Workload::BacklogWithoutFaults,
            ..BrokerConfig::new("broker")
        };
        let mut model = ClusterModel::new(config, rng.u64(..));
        for id in BROKERS {
            model.state.add_broker(id, id as u16);
        }
        model.state.fixed_coordinator = Some(rng.i32(BROKERS));
        if scenario.mode != GroupMode::Consumer {
            model.script.add(FaultRule::new(Api::ConsumerGroupHeartbeat, Effect::Versions(-1..=-1)));
        }
        if rng.bool() {
            // Before version 16 a refusal does not name the new leader, and before 13 topics go by name.
            model.script.add(FaultRule::new(Api::Fetch, Effect::Versions(11..=rng.i16(11..16))));
        }
        model.state.create_topic(TOPIC, 1).expect("the topic is valid");
        if scenario.workload == Workload::Transactions {
            model.state.create_topic(OUTPUT, OUTPUT_PARTITIONS).expect("the topic is valid");
            // At the last epoch a producer is given a new id.
            model.set_first_producer_epoch(i16::MAX - rng.i16(2..20));
            if rng.bool() {
                // This leaves only the first transaction protocol.
                model.script.add(FaultRule::new(Api::EndTxn, Effect::Versions(0..=4)));
            }
        }

        let mut cluster = Self {
            model,
            has_changed: false,
            old_metadata: None,
            histories: vec![History::default()],
            frozen_until: BROKERS.map(|_| now).collect(),
        };
        cluster.stored_mut(0).leader = Some(rng.i32(BROKERS));
        for _ in 1..scenario.partitions {
            cluster.add_partition(rng.i32(BROKERS));
        }
        cluster
    }

    pub(super) fn partition_count(&self) -> usize {
        self.histories.len()
    }

    pub(super) fn add_partition(&mut self, leader: i32) {
        let index = self.partition_count();
        self.model.state.grow_topic(TOPIC, index as i32 + 1).expect("the topic exists");
        self.histories.push(History::default());
        self.stored_mut(index).leader = Some(leader);
    }

    pub(super) fn log(&self, index: usize) -> LogView<'_> {
        LogView { stored: &self.model.state.topics[TOPIC].logs[index], history: &self.histories[index] }
    }

    pub(super) fn logs(&self) -> impl Iterator<Item = LogView<'_>> {
        (0..self.partition_count()).map(|index| self.log(index))
    }

    pub(super) fn bytes_written(&self) -> usize {
        self.histories.iter().map(|history| history.bytes_written).sum()
    }

    pub(super) fn writer(&mut self, index: usize) -> LogWriter<'_> {
        self.has_changed = true;
        let stored = self.model.state.log(TOPIC, index as i32).expect("the partition exists");
        LogWriter { stored, history: &mut self.histories[index] }
    }

    fn stored_mut(&mut self, index: usize) -> &mut PartitionLog {
        self.writer(index).stored
    }

    pub(super) fn committed(&self, index: usize) -> Option<Position> {
        let commit = self.log(index).stored.commits.get(GROUP)?;
        Some(Position { offset: commit.offset, epoch: commit.epoch })
    }

    pub(super) fn elect(&mut self, index: usize, leader: Option<i32>) {
        self.stored_mut(index).elect(leader);
    }

    /// Elects a new leader for each partition whose leader is `old`.
    pub(super) fn replace_leader(&mut self, old: Option<i32>, mut choose: impl FnMut() -> Option<i32>) {
        for index in 0..self.partition_count() {
            if self.log(index).stored.leader == old {
                self.elect(index, choose());
            }
        }
        for log in self.output_logs().filter(|log| log.leader == old) {
            log.elect(choose());
        }
    }

    /// There are none unless the workload has transactions.
    pub(super) fn output_logs(&mut self) -> impl Iterator<Item = &mut PartitionLog> {
        self.model.state.topics.get_mut(OUTPUT).into_iter().flat_map(|topic| &mut topic.logs)
    }

    pub(super) fn coordinator(&self) -> i32 {
        self.model.state.fixed_coordinator.expect("the simulation places the coordinator")
    }

    pub(super) fn move_coordinator(&mut self, broker: i32) {
        self.model.state.fixed_coordinator = Some(broker);
        self.has_changed = true;
    }

    pub(super) fn is_up(&self, broker: i32) -> bool {
        self.model.state.broker(broker).is_up
    }

    pub(super) fn frozen_until(&self, broker: i32) -> Instant {
        self.frozen_until[broker as usize - 1]
    }

    pub(super) fn freeze(&mut self, broker: i32, until: Instant) {
        self.frozen_until[broker as usize - 1] = until;
        self.has_changed = true;
    }

    pub(super) fn stop_broker(&mut self, broker: i32) {
        self.model.stop_broker(broker);
        self.has_changed = true;
    }

    /// Brings a broker back, without its connections, to lead whatever has no leader.
    pub(super) fn restart_broker(&mut self, broker: i32, now: Instant) {
        self.stop_broker(broker);
        self.model.state.broker_mut(broker).is_up = true;
        self.freeze(broker, now);
        self.replace_leader(None, || Some(broker));
    }

    /// Lets other brokers take over from one that is lost. Some of its duties may have to wait for its return.
    pub(super) fn fail_over(&mut self, lost: i32, rng: &mut Rng) {
        let candidates: Vec<_> = BROKERS.filter(|id| *id != lost && self.is_up(*id)).collect();
        let mut choose = || Some(rng.i32(BROKERS)).filter(|id| candidates.contains(id));
        self.replace_leader(Some(lost), &mut choose);
        if self.coordinator() == lost {
            self.move_coordinator(choose().unwrap_or(lost));
        }
    }
}
