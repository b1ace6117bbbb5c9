//! An async handler: the real workers and call queue, with a stand-in for tokio whose calls take their time and fail.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::task::Waker;
use std::time::{Duration, Instant};

use super::history::CALL_KEYS;
use super::ledger::FailedCall;
use super::scenario::TOPIC;
use super::world::{Coverage, LastingFault, World};
use crate::channel::{Notify, Pending, Steering, ToConductor};
use crate::conductor::Wiring;
use crate::partition::OwnershipId;
use crate::sync::lock;
use crate::worker::keyed::{CallOutcome, CallQueue, CallTask, KeyedRunner};
use crate::worker::{Engine, Progress};
use crate::{Failure, OwnedRecord, Partition};

/// What the calls of all processes have done, beyond what the ledger knows.
#[derive(Default)]
pub(super) struct CallLedger {
    /// The ledger's number for each ownership.
    ownerships: BTreeMap<OwnershipId, usize>,
    /// Who last finished each record, by partition and id.
    finished_by: BTreeMap<(usize, usize), OwnershipId>,
    /// The ownerships that ended with no report of uncommitted work.
    clean: BTreeSet<OwnershipId>,
    /// The same in a process that is stopping, whose result may yet be that report.
    clean_unless_failed: BTreeMap<usize, Vec<OwnershipId>>,
    /// The number of the latest call for each partition and key.
    latest_calls: BTreeMap<(usize, usize), u64>,
    calls: u64,
}

impl CallLedger {
    pub(super) fn note_let_go(&mut self, partition: &Partition, stopping_process: Option<usize>) {
        match stopping_process {
            Some(process) => self.clean_unless_failed.entry(process).or_default().push(partition.id()),
            None => _ = self.clean.insert(partition.id()),
        }
    }

    pub(super) fn note_clean_stop(&mut self, process: usize) {
        self.clean.extend(self.clean_unless_failed.remove(&process).unwrap_or_default());
    }
}

pub(super) struct KeyedThread {
    process: usize,
    wiring: Wiring,
    role: KeyedRole,
}

enum KeyedRole {
    Worker(Box<KeyedRunner>),
    Executor(VirtualExecutor),
}

struct VirtualExecutor {
    notify: Arc<Notify>,
    spawned: Arc<Mutex<Vec<CallTask>>>,
    running: Vec<(CallTask, VirtualCall)>,
    /// The partition that has been paused through the handle, and until when.
    paused: Option<(i32, Instant)>,
}

struct VirtualCall {
    record: OwnedRecord,
    id: usize,
    number: u64,
    ends: Instant,
}

impl VirtualCall {
    fn key(&self) -> (usize, usize) {
        (self.record.partition().index() as usize, self.id % CALL_KEYS)
    }
}

impl KeyedThread {
    /// Returns a thread for each engine and then the executor's, each with what wakes it.
    pub(super) fn start_all(process: usize, engines: Vec<Engine>, wiring: &Wiring) -> Vec<(Arc<Notify>, Self)> {
        let executor =
            VirtualExecutor { notify: Arc::default(), spawned: Arc::default(), running: Vec::new(), paused: None };
        let notify = Arc::clone(&executor.notify);
        let spawned = Arc::downgrade(&executor.spawned);
        let spawn = move |task| {
            if let Some(spawned) = spawned.upgrade() {
                lock(&spawned).push(task);
                notify.notify_owner();
            }
        };
        let queue = CallQueue::new(&engines, Box::new(spawn));
        let workers = engines.into_iter().zip(&wiring.workers).map(|(engine, worker)| {
            let runner = KeyedRunner::new(engine, Arc::clone(&queue), None);
            (Arc::clone(worker.sender.notify()), KeyedRole::Worker(Box::new(runner)))
        });
        let roles = workers.chain([(Arc::clone(&executor.notify), KeyedRole::Executor(executor))]);
        roles.map(|(notify, role)| (notify, Self { process, wiring: wiring.clone(), role })).collect()
    }

    pub(super) fn step(&mut self, world: &mut World) -> Progress {
        match &mut self.role {
            KeyedRole::Worker(runner) => {
                // An async handler is not told of assignments, but the status shows each before its worker hears.
                let partitions = Arc::clone(&self.wiring.status.lock().partitions);
                for partition in partitions.iter() {
                    let note = || world.ledger.note_assigned(partition, self.process, &self.wiring.status);
                    world.calls.ownerships.entry(partition.id()).or_insert_with(note);
                }
                runner.step(world.now)
            }
            KeyedRole::Executor(executor) => executor.step(self.process, &self.wiring, world),
        }
    }
}

impl VirtualExecutor {
    fn step(&mut self, process: usize, wiring: &Wiring, world: &mut World) -> Progress {
        self.notify.clear();
        let now = world.now;
        let mut free: Vec<_> = std::mem::take(&mut *lock(&self.spawned)).into_iter().map(|task| (task, None)).collect();
        for (task, call) in self.running.extract_if(.., |(task, call)| call.ends <= now || task.must_cancel(now)) {
            let outcome = if task.must_cancel(now) {
                tracing::trace!("the call for {:?} is cancelled", call.record);
                world.covered.insert(Coverage::CancelledCall);
                CallOutcome::Withdrawn
            } else {
                CallOutcome::Returned(end_call(&call, process, world))
            };
            free.push((task, Some(outcome)));
        }
        let waker = Waker::from(Arc::clone(&self.notify));
        for (mut task, outcome) in free {
            let Some(next) = task.next(outcome, &waker, now) else { continue };
            let call = begin_call(next.record, world);
            let overlaps = self.running.iter().any(|(_, other)| other.key() == call.key());
            if overlaps || self.running.len() >= wiring.settings.run.concurrency {
                world.ledger.report_breach("key order", format!("{:?} began beside too many calls", call.record));
            }
            self.steer(call.record.partition(), wiring, world);
            self.running.push((task, call));
        }
        if let Some((index, _)) = self.paused.take_if(|(_, until)| *until <= now) {
            steer(wiring, Steering::SetPaused(vec![index], false));
        }
        let times = self.running.iter().map(|(_, call)| call.ends).chain(self.paused.map(|(_, until)| until));
        Progress::Wait(times.fold(world.never, Instant::min))
    }

    /// May move the partition to any worker, or pause it for a while.
    fn steer(&mut self, partition: &Partition, wiring: &Wiring, world: &mut World) {
        let hazards = world.scenario.hazards;
        if world.happens(hazards.seek) {
            let worker = world.rng.usize(..wiring.workers.len());
            if worker != partition.worker() {
                world.covered.insert(Coverage::WorkerMove);
            }
            steer(wiring, Steering::Place(partition.index(), worker));
        }
        if self.paused.is_none() && world.happens(hazards.pause) {
            self.paused = Some((partition.index(), world.after(0..800)));
            steer(wiring, Steering::SetPaused(vec![partition.index()], true));
        }
    }
}

fn steer(wiring: &Wiring, steering: Steering) {
    wiring.conductor.send(ToConductor::Steer(TOPIC.into(), steering, Pending::new(&Default::default()).0));
}

fn begin_call(record: OwnedRecord, world: &mut World) -> VirtualCall {
    let id = usize::from_le_bytes(*record.value().and_then(<[u8]>::first_chunk).expect("the value opens with the id"));
    let partition = record.partition();
    let index = partition.index() as usize;
    tracing::trace!("a call begins for record {id}, {record:?}");
    world.ledger.note_call(world.calls.ownerships[&partition.id()], record.offset());

    let finisher = world.calls.finished_by.get(&(index, id));
    if finisher.is_some_and(|finisher| *finisher == partition.id() || world.calls.clean.contains(finisher)) {
        world.ledger.report_breach("repeat", format!("{record:?} was finished and handed over cleanly"));
    }
    let log = world.cluster.log(index);
    let records = &log.history.records;
    let is_done = |id: usize| world.calls.finished_by.contains_key(&(index, id));
    let mut earlier = std::iter::successors(records[id].previous, |id| records[*id].previous);
    let overtaken = earlier.find(|&other| {
        let is_in_log = !records[other].is_compacted && !records[other].is_truncated;
        other % CALL_KEYS == id % CALL_KEYS && is_in_log && records[other].offset >= log.stored.start && !is_done(other)
    });
    if let Some(other) = overtaken {
        world.ledger.report_breach("key order", format!("{record:?} began before record {other} was finished"));
    }
    let start = partition.shared().worker.start.get();
    let is_skipped = |other: usize| {
        let finisher = world.calls.finished_by.get(&(index, other));
        let lies_between = Some(records[other].offset) >= start && !records[other].is_truncated;
        lies_between && finisher.is_some_and(|finisher| world.calls.clean.contains(finisher))
    };
    if records[id].previous.is_some_and(is_skipped) {
        world.covered.insert(Coverage::FinishedRecordSkipped);
    }

    let most = if world.happens(world.scenario.hazards.slowness) { 3000 } else { 60 };
    world.calls.calls += 1;
    let call = VirtualCall { record, id, number: world.calls.calls, ends: world.after(0..most) };
    world.calls.latest_calls.insert(call.key(), call.number);
    call
}

fn end_call(call: &VirtualCall, process: usize, world: &mut World) -> Result<(), Failure> {
    let (index, key) = call.key();
    if world.calls.latest_calls[&call.key()] != call.number {
        world.ledger.report_breach("key order", format!("{:?} went on after another call had its key", call.record));
    }
    let hazards = world.scenario.hazards;
    if world.lasting_fault == Some(LastingFault::RetryingPartition(index)) && key == 0 {
        return Err(Failure::retry("not yet", Duration::from_millis(300)));
    }
    if world.happens(3 * hazards.retry) {
        return Err(Failure::retry("not now", Duration::from_millis(world.rng.u64(..2000))));
    }
    if world.happens(hazards.failure) {
        world.ledger.note_failure(process, FailedCall::Record);
        return Err("for good".into());
    }
    tracing::trace!("finished {:?}", call.record);
    world.ledger.note_call_done(index, call.id);
    world.calls.finished_by.insert((index, call.id), call.record.partition().id());
    Ok(())
}
