//! What happens to the cluster and to the processes, and how it is put right.

use std::time::Duration;

use super::cluster::{BROKERS, MAX_PARTITIONS};
use super::log::Log;
use super::run::Run;
use super::world::{Holdout, Mode, TOPIC, World};
use crate::Start;
use crate::channel::{Pending, ToConductor};

#[derive(Clone, Copy, Debug)]
pub(super) enum Fault {
    MoveLeader,
    Truncate,
    Expire,
    AddPartition,
    MoveCoordinator,
    ToggleBroker,
    FreezeBroker,
    Crash,
    Stop,
    FreezeProcess,
    CutOff,
    /// Through the handle of a process that is no member.
    Reassign,
}

impl Fault {
    /// The common ones are here more than once.
    pub(super) const ALL: [Self; 17] = {
        use Fault::*;
        [
            MoveLeader,
            MoveLeader,
            MoveLeader,
            MoveLeader,
            Truncate,
            Truncate,
            Expire,
            AddPartition,
            MoveCoordinator,
            ToggleBroker,
            FreezeBroker,
            Crash,
            Stop,
            FreezeProcess,
            CutOff,
            Reassign,
            Reassign,
        ]
    };
}

impl World {
    pub(super) fn produce(&mut self, index: usize) {
        let log = &mut self.cluster.logs[index];
        for _ in 0..self.dice.usize(1..=3) {
            match self.dice.u8(..8) {
                0 => log.append_aborted(self.dice.i64(0..)),
                _ => log.append(&mut self.dice, self.plan.has_large_records),
            }
        }
        tracing::trace!("{TOPIC}-{index} now ends at {}, in epoch {}", log.end, log.epoch());
        self.ledger.note_written(index, log);
        self.cluster.revision += 1;
    }

    /// Other brokers take over from one that is lost, though some of its duties may wait for its return.
    fn fail_over(&mut self, lost: usize) {
        let cluster = &mut self.cluster;
        let mut heir = || Some(self.dice.usize(..BROKERS)).filter(|id| *id != lost && cluster.brokers[*id].is_up);
        cluster.logs.iter_mut().filter(|log| log.leader == Some(lost)).for_each(|log| log.elect(heir()));
        if cluster.coordinator == lost {
            cluster.coordinator = heir().unwrap_or(lost);
        }
    }

    /// Brings a broker back, with new connections, to lead whatever has no leader.
    pub(super) fn restart_broker(&mut self, id: usize) {
        let broker = &mut self.cluster.brokers[id];
        (broker.is_up, broker.life, broker.frozen_until) = (true, broker.life + 1, self.now);
        self.cluster.logs.iter_mut().filter(|log| log.leader.is_none()).for_each(|log| log.elect(Some(id)));
        self.cluster.revision += 1;
    }

    /// Ends the faults, but for one holdout, and writes once more to every partition.
    pub(super) fn heal(&mut self) {
        self.is_healed = true;
        for id in 0..BROKERS {
            if !self.cluster.brokers[id].is_up {
                self.restart_broker(id);
            }
        }
        let (index, spare) = (self.dice.usize(..self.cluster.logs.len()), (self.cluster.coordinator + 1) % BROKERS);
        self.cluster.logs.iter_mut().filter(|log| log.leader.is_none()).for_each(|log| log.elect(Some(spare)));
        let holdouts = [Holdout::Paused(index), Holdout::Retrying(index), Holdout::Stranded(spare)];
        self.holdout = holdouts.get(self.dice.usize(..2 * holdouts.len())).copied();
        tracing::trace!("healed, but for {:?}", self.holdout);
        if let Some(Holdout::Stranded(id)) = self.holdout {
            self.cluster.brokers[id].frozen_until = self.now + Duration::from_secs(3600);
        }
        (0..self.cluster.logs.len()).for_each(|index| self.produce(index));
    }
}

impl Run {
    pub(super) fn inflict(&mut self, fault: Fault) {
        let shared = std::rc::Rc::clone(&self.world);
        let world = &mut *shared.borrow_mut();
        let (broker, index) = (world.dice.usize(..BROKERS), world.dice.usize(..world.cluster.logs.len()));
        let (seat, until) = (world.dice.usize(..self.seats.len()), world.after(100..2500));
        let (is_up, count) = (world.cluster.brokers[broker].is_up, world.dice.usize(1..=4));
        tracing::trace!("{fault:?}, drawn with broker {broker}, partition {index} and seat {seat}");
        let cluster = &mut world.cluster;
        cluster.revision += 1;
        match (fault, &mut self.seats[seat].process) {
            (Fault::MoveLeader, _) if is_up => cluster.logs[index].elect(Some(broker)),
            (Fault::Truncate, _) if is_up => cluster.logs[index].elect_unclean(broker, count),
            (Fault::Expire, _) => cluster.logs[index].expire(count),
            (Fault::AddPartition, _) if is_up && cluster.logs.len() < MAX_PARTITIONS => {
                cluster.logs.push(Log::new(broker))
            }
            (Fault::MoveCoordinator, _) if is_up => cluster.coordinator = broker,
            (Fault::ToggleBroker, _) if is_up => {
                (cluster.brokers[broker].is_up, cluster.brokers[broker].life) =
                    (false, cluster.brokers[broker].life + 1);
                world.fail_over(broker);
            }
            (Fault::FreezeBroker, _) if is_up => {
                cluster.brokers[broker].frozen_until = until;
                if count > 2 {
                    world.fail_over(broker);
                }
            }
            (Fault::Crash, Some(_)) => self.vacate(seat, world),
            (Fault::Stop, Some(process)) => process.stop(),
            (Fault::FreezeProcess, Some(process)) => process.freeze(until),
            (Fault::CutOff, Some(process)) => process.cut_until = until,
            (Fault::Reassign, _) => self.call_handle(vec![index as i32], count > 2, world),
            _ if !is_up => world.restart_broker(broker),
            _ => {}
        }
        if matches!(fault, Fault::MoveLeader | Fault::Truncate) && world.dice.bool() {
            world.produce(index);
        }
    }

    /// `Handle::assign` or `unassign`, where they may be used.
    pub(super) fn call_handle(&mut self, indexes: Vec<i32>, is_assign: bool, world: &World) {
        let Some(process) = self.seats[0].process.as_ref().filter(|_| world.plan.mode == Mode::Memberless) else {
            return;
        };
        let (topic, (promise, pending)) = (TOPIC.into(), Pending::new(&Default::default()));
        process.wiring.conductor.send(match is_assign {
            true => ToConductor::Assign { topic, indexes, from: Start::Committed, promise },
            false => ToConductor::Unassign { topic, indexes, promise },
        });
        self.calls.push(pending);
    }
}
