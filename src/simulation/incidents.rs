//! The faults that befall the cluster and the processes from time to time, and how they are put right.

use std::time::Duration;

use fastrand::Rng;

use super::cluster::{BROKERS, MAX_PARTITIONS, next_broker};
use super::scenario::Workload;
use super::world::{Coverage, LastingFault, World};

#[derive(Clone, Copy, Debug)]
pub(super) enum Incident {
    Cluster(ClusterIncident),
    Process(ProcessIncident),
    /// A process that is no member is given a partition, or loses one, through its handle.
    Reassign,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum ClusterIncident {
    MoveLeader,
    Truncate,
    Expire,
    Compact,
    AddPartition,
    MoveCoordinator,
    StopBroker,
    FreezeBroker,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum ProcessIncident {
    Crash,
    Stop,
    Freeze,
    CutOff,
}

impl Incident {
    /// Each incident, and how common it is beside the others.
    const WEIGHTS: &[(Self, usize)] = &[
        (Self::Cluster(ClusterIncident::MoveLeader), 4),
        (Self::Cluster(ClusterIncident::Truncate), 2),
        (Self::Cluster(ClusterIncident::Expire), 1),
        (Self::Cluster(ClusterIncident::Compact), 2),
        (Self::Cluster(ClusterIncident::AddPartition), 1),
        (Self::Cluster(ClusterIncident::MoveCoordinator), 1),
        (Self::Cluster(ClusterIncident::StopBroker), 1),
        (Self::Cluster(ClusterIncident::FreezeBroker), 1),
        (Self::Process(ProcessIncident::Crash), 1),
        (Self::Process(ProcessIncident::Stop), 1),
        (Self::Process(ProcessIncident::Freeze), 1),
        (Self::Process(ProcessIncident::CutOff), 1),
        (Self::Reassign, 2),
    ];

    /// Draws the list from which one seed picks its incidents. About a third are left out.
    pub(super) fn draw_list(workload: Workload, rng: &mut Rng) -> Vec<Self> {
        if workload == Workload::BacklogWithoutFaults {
            return Vec::new();
        }
        let all = Self::WEIGHTS.iter().flat_map(|&(incident, weight)| std::iter::repeat_n(incident, weight));
        // The audit of transactions needs an input that keeps its records.
        let removes_records = |incident: &Self| {
            matches!(
                incident,
                Self::Cluster(ClusterIncident::Truncate | ClusterIncident::Expire | ClusterIncident::Compact)
            )
        };
        let allowed = all.filter(|incident| workload != Workload::Transactions || !removes_records(incident));
        allowed.filter(|_| rng.u8(..3) > 0).collect()
    }
}

impl ClusterIncident {
    /// Lets it happen to a random broker and partition. If that broker is stopped, it is started instead.
    pub(super) fn inflict(self, world: &mut World) {
        let broker = world.rng.i32(BROKERS);
        let index = world.rng.usize(..world.cluster.partition_count());
        let batches = world.rng.usize(1..=4);
        tracing::trace!("{self:?}, drawn with broker {broker} and partition {index}");
        match self {
            Self::Expire => world.cluster.writer(index).expire(batches),
            Self::Compact => {
                world.cover_if_striped(index, Coverage::CompactionDuringStripes);
                world.cluster.writer(index).compact(&mut world.rng);
            }
            _ if !world.cluster.is_up(broker) => world.cluster.restart_broker(broker, world.now),
            Self::MoveLeader => {
                world.cover_if_striped(index, Coverage::LeaderMoveDuringStripes);
                world.cluster.elect(index, Some(broker));
                if let Some(log) = world.cluster.output_logs().nth(index) {
                    log.elect(Some(broker));
                }
            }
            Self::Truncate => {
                world.cover_if_striped(index, Coverage::TruncationDuringStripes);
                // Stripes lie far from the end of the log, and only a deep truncation reaches them.
                let is_deep = world.scenario.workload == Workload::Backlog && world.rng.bool();
                world.cluster.writer(index).elect_unclean(broker, if is_deep { 30 * batches } else { batches });
            }
            Self::AddPartition if world.cluster.partition_count() == MAX_PARTITIONS => {}
            Self::AddPartition => world.cluster.add_partition(broker),
            Self::MoveCoordinator => world.cluster.move_coordinator(broker),
            Self::StopBroker => {
                world.cluster.stop_broker(broker);
                world.cluster.fail_over(broker, &mut world.rng);
            }
            Self::FreezeBroker => {
                let until = world.after(100..2500);
                world.cluster.freeze(broker, until);
                if world.rng.bool() {
                    world.cluster.fail_over(broker, &mut world.rng);
                }
            }
        }
        if matches!(self, Self::MoveLeader | Self::Truncate) && world.rng.bool() {
            world.produce(index);
        }
    }
}

/// Ends the faults, except perhaps for one that lasts, and writes once more to every partition.
pub(super) fn heal(world: &mut World) {
    world.is_healed = true;
    for broker in BROKERS {
        if !world.cluster.is_up(broker) {
            world.cluster.restart_broker(broker, world.now);
        }
    }
    let non_coordinator = next_broker(world.cluster.coordinator());
    world.cluster.replace_leader(None, || Some(non_coordinator));

    let index = world.rng.usize(..world.cluster.partition_count());
    world.lasting_fault = match world.rng.u8(..6) {
        _ if matches!(world.scenario.workload, Workload::BacklogWithoutFaults | Workload::Transactions) => None,
        0 => Some(LastingFault::PausedPartition(index)),
        1 => Some(LastingFault::RetryingPartition(index)),
        2 => Some(LastingFault::FrozenBroker(non_coordinator)),
        _ => None,
    };
    tracing::trace!("healed, but for {:?}", world.lasting_fault);
    if let Some(LastingFault::FrozenBroker(broker)) = world.lasting_fault {
        world.cluster.freeze(broker, world.now + Duration::from_secs(3600));
    }
    for index in 0..world.cluster.partition_count() {
        world.produce(index);
        world.cluster.writer(index).end_transactions();
    }
}

pub(super) fn end_lasting_fault(world: &mut World) {
    if let Some(LastingFault::FrozenBroker(broker)) = world.lasting_fault {
        world.cluster.restart_broker(broker, world.now);
    }
    world.lasting_fault = None;
}
