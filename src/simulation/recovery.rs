//! What a run waits for once the faults have ended. Each function describes what is still amiss, if anything is.

use std::time::Duration;

use super::deployment::{Deployment, Instance};
use super::scenario::{GroupMode, TOPIC, Workload};
use super::world::{LastingFault, World};
use crate::metrics::status::State;

/// How often a run looks whether it has recovered.
pub(super) const CHECK_INTERVAL: Duration = Duration::from_millis(100);

/// Finds a partition that is not read, done and committed to its end, although no lasting fault holds it up.
pub(super) fn find_lag(deployment: &mut Deployment, world: &World) -> Option<String> {
    for (index, log) in world.cluster.logs().enumerate() {
        let is_excused = world.lasting_fault.is_some_and(|fault| match fault {
            LastingFault::PausedPartition(held) | LastingFault::RetryingPartition(held) => held == index,
            LastingFault::FrozenBroker(broker) => log.stored.leader == Some(broker),
        });
        let end = log.stored.end;
        let owned = deployment.processes().flat_map(|process| process.partitions.iter());
        let shared = owned.filter(|it| it.index() == index as i32 && it.is_active()).map(|it| it.shared()).last();
        let position = shared.and_then(|shared| shared.worker.position.get());
        // A transaction's commit is audited instead.
        let undone =
            world.ledger.first_undone(index, log).filter(|_| world.scenario.workload != Workload::Transactions);
        let commit = world.cluster.committed(index).map(|commit| (commit.offset, log.resumes_at(commit)));
        let is_committed = commit == (world.scenario.mode != GroupMode::Groupless).then_some((end, end));
        if !is_excused && (position != Some(end) || undone.is_some() || !is_committed) {
            let waits = shared.map(|shared| (shared.worker.waiting.load(), shared.cursor.waiting.load()));
            let progress = format!("position {position:?}, undone {undone:?}, commit {commit:?}");
            return Some(format!("{TOPIC}-{index} ends at {end}: {progress}, waiting for {waits:?}"));
        }
    }
    None
}

/// Finds a sign that the faults are not over yet.
pub(super) fn find_trouble(deployment: &mut Deployment, world: &World) -> Option<String> {
    for instance in &deployment.instances {
        let Instance::Running(process) = instance else { return Some("a process has not started again".into()) };
        let status = process.wiring.status.lock();
        if process.is_stopping || status.state != State::Running || !status.ready || !status.problems.is_empty() {
            return Some(format!("p{} is not ready: {:?}", process.id, status.problems));
        }
    }
    let open_calls = deployment.poll_handle_calls();
    if open_calls > 0 {
        return Some("a call on the handle has not completed".into());
    }
    (world.now < world.last_delay_ends + CHECK_INTERVAL).then(|| "a delay has not ended".into())
}

/// Finds memory that a worker, past or present, has not given back.
pub(super) fn find_held_memory(deployment: &mut Deployment, _: &World) -> Option<String> {
    let mut snapshots = deployment.pools.iter().map(|pool| pool.snapshot());
    let held = snapshots.find(|snapshot| snapshot.used + snapshot.runnable > 0 || snapshot.has_oversized)?;
    Some(format!("{held:?} is held"))
}

/// Finds that more was fetched than 1.1 times what the topic holds, plus the memory limit.
pub(super) fn find_refetching(deployment: &Deployment, world: &World) -> Option<String> {
    let served = world.traffic.bytes_served;
    let written = world.cluster.bytes_written();
    let memory: usize = deployment.pools.iter().map(|pool| pool.budget()).sum();
    (served > written + written / 10 + memory)
        .then(|| format!("{served} bytes were fetched to deliver {written}, with {memory} bytes of memory"))
}

pub(super) fn find_running_process(deployment: &mut Deployment, _: &World) -> Option<String> {
    deployment.processes().next().map(|process| format!("p{} still runs", process.id))
}
