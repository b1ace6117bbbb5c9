//! The calls that may start, and the tasks that make them. All of a runtime's workers share one queue.
//!
//! A task makes one call at a time, so the number of tasks is what `run.concurrency` limits. In one step under the lock
//! it reports a call's end and takes the next, so that a free place never waits for a worker. It ends when no call may
//! start, and new tasks are spawned when one may.

use std::collections::VecDeque;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::Waker;
use std::time::{Duration, Instant};

use super::limits::{COLLECT_INTERVAL, LEAST_CALLS_AHEAD, STARTING_TASKS};
use crate::channel::{Lease, Notify};
use crate::error::Error;
use crate::partition::{OwnershipId, Partition, Waiting};
use crate::record::OwnedRecord;
use crate::sync::lock;
use crate::worker::rate::RatePace;
use crate::worker::{Engine, Failure};

/// Starts a task that calls [`CallTask::next`] until that gives nothing.
pub(crate) type Spawner = Box<dyn Fn(CallTask) + Send + Sync>;

pub(crate) struct AsyncCall {
    pub record: OwnedRecord,
    pub attempt: u32,
    /// It has already waited, for an earlier record of its key or for a retry.
    pub(super) has_waited: bool,
}

pub(crate) enum CallOutcome {
    Returned(Result<(), Failure>),
    /// The call did not start, or was cancelled.
    Withdrawn,
    /// The call panicked, or what it sent was not stored.
    Broken(Error),
    /// The executor has shut down.
    Abandoned,
    DeadLettered(Result<(), Error>),
}

pub(super) struct CallEnd {
    pub ownership: OwnershipId,
    pub offset: i64,
    pub outcome: CallOutcome,
    /// How long the call ran, if it started.
    pub duration: Option<Duration>,
}

/// What a worker needs to know after it has submitted its calls.
pub(super) struct QueueRoom {
    /// How many more calls it should have waiting.
    pub calls: usize,
    /// What keeps those that wait from starting.
    pub held_by: Waiting,
    /// When it must collect and submit again, even if nobody wakes it.
    pub deadline: Option<Instant>,
}

pub(crate) struct CallQueue {
    state: Mutex<CallQueueState>,
    notifies: Vec<Arc<Notify>>,
    lease: Arc<Lease>,
    concurrency: usize,
    calls_ahead: usize,
    spawn: Spawner,
}

#[derive(Default)]
struct CallQueueState {
    /// The calls for fresh records, and those that have waited. The two take turns, so that a busy key does not queue
    /// behind all the reading ahead each time, and does not starve the others either.
    lines: [VecDeque<AsyncCall>; 2],
    next_line: usize,
    workers: Vec<WorkerCalls>,
    slots: Vec<TaskSlot>,
    free_slots: Vec<usize>,
    tasks: usize,
    /// The tasks that are spawned and have yet to ask for a call.
    starting: usize,
    pace: Option<RatePace>,
    /// The executor has dropped a task, so it will run no more.
    is_closed: bool,
}

#[derive(Default)]
struct WorkerCalls {
    queued: usize,
    ended: Vec<CallEnd>,
    /// The worker reads no more until half of its queued calls have started.
    is_sated: bool,
    /// The worker collects at this time, and is not woken for a success before it.
    collects_at: Option<Instant>,
}

/// How a running task is told to cancel its call.
struct TaskSlot {
    running: Option<OwnershipId>,
    is_cancelled: Arc<AtomicBool>,
    waker: Waker,
}

/// One of the `run.concurrency` places.
pub(crate) struct CallTask {
    queue: Arc<CallQueue>,
    stage: TaskStage,
    /// The partition of the latest call.
    partition: Option<Partition>,
    is_cancelled: Arc<AtomicBool>,
}

#[derive(Clone, Copy)]
enum TaskStage {
    Starting,
    Running { slot: usize, worker: usize, ownership: OwnershipId, offset: i64, since: Instant },
    Ended,
}

impl CallQueue {
    /// The engines must be all those of one runtime, in order.
    pub(crate) fn new(engines: &[Engine], spawn: Spawner) -> Arc<Self> {
        let wiring = &engines[0].wiring;
        let run = &wiring.settings.run;
        let state = CallQueueState {
            workers: engines.iter().map(|_| WorkerCalls::default()).collect(),
            pace: run.rate.map(|rate| RatePace::new(&wiring.rate, rate)),
            ..CallQueueState::default()
        };
        Arc::new(Self {
            state: Mutex::new(state),
            notifies: engines.iter().map(|engine| Arc::clone(&engine.wiring.inbox.notify)).collect(),
            lease: Arc::clone(&wiring.lease),
            concurrency: run.concurrency,
            calls_ahead: run.concurrency.max(LEAST_CALLS_AHEAD),
            spawn,
        })
    }

    /// Exchanges an empty list for that of the worker's calls that have ended.
    pub(super) fn collect(&self, worker: usize, ended: &mut Vec<CallEnd>, now: Instant) {
        let own = &mut lock(&self.state).workers[worker];
        if own.collects_at.is_some_and(|time| now < time) {
            return;
        }
        std::mem::swap(&mut own.ended, ended);
        own.collects_at = (!ended.is_empty()).then(|| now + COLLECT_INTERVAL);
    }

    /// Takes the worker's new calls, and spawns the tasks that are needed.
    pub(super) fn submit(self: &Arc<Self>, worker: usize, calls: &mut Vec<AsyncCall>, now: Instant) -> QueueRoom {
        let mut state = lock(&self.state);
        for call in calls.drain(..) {
            if state.is_closed {
                self.end_unstarted(&mut state, &call, CallOutcome::Abandoned);
            } else {
                state.workers[worker].queued += 1;
                state.lines[usize::from(call.has_waited)].push_back(call);
            }
        }
        let own = &mut state.workers[worker];
        own.is_sated |= own.queued >= self.calls_ahead;
        let calls = if own.is_sated { 0 } else { self.calls_ahead - own.queued };
        let mut deadline = own.collects_at;
        if own.queued < self.calls_ahead / 2 {
            // The calls that follow those which end are needed at once.
            own.collects_at = None;
            deadline = (!own.ended.is_empty()).then_some(now);
        }
        let paced_until = state.paced_until(now);
        let is_paced = state.tasks < self.concurrency && state.pace.is_some();
        self.spawn_tasks(state, now);
        QueueRoom {
            calls,
            held_by: if is_paced { Waiting::Rate } else { Waiting::Calls },
            deadline: deadline.into_iter().chain(paced_until).min(),
        }
    }

    /// Ends the partition's calls that have not started.
    pub(super) fn withdraw(&self, ownership: OwnershipId) {
        let mut state = lock(&self.state);
        for line in 0..state.lines.len() {
            for call in std::mem::take(&mut state.lines[line]) {
                if call.record.partition().id() == ownership {
                    state.workers[call.record.partition().worker()].queued -= 1;
                    self.end_unstarted(&mut state, &call, CallOutcome::Withdrawn);
                } else {
                    state.lines[line].push_back(call);
                }
            }
        }
        self.wake_next_worker(&state);
    }

    /// Has the partition's running calls dropped. Each ends only when that has happened.
    pub(super) fn cancel(&self, ownership: OwnershipId) {
        let mut wakers = Vec::new();
        for slot in lock(&self.state).slots.iter().filter(|slot| slot.running == Some(ownership)) {
            slot.is_cancelled.store(true, Relaxed);
            wakers.push(slot.waker.clone());
        }
        wakers.into_iter().for_each(Waker::wake);
    }

    /// Passes on the end of something other than a call.
    pub(super) fn report(&self, worker: usize, end: CallEnd) {
        lock(&self.state).workers[worker].push_urgent(end);
        self.notifies[worker].notify_owner();
    }

    fn end_unstarted(&self, state: &mut CallQueueState, call: &AsyncCall, outcome: CallOutcome) {
        let partition = call.record.partition();
        let own = &mut state.workers[partition.worker()];
        own.is_sated = false;
        own.push_urgent(CallEnd { ownership: partition.id(), offset: call.record.offset(), outcome, duration: None });
        self.notifies[partition.worker()].notify_owner();
    }

    /// With a lapsed lease another member may own the partitions.
    fn has_lapsed(&self, now: Instant) -> bool {
        self.lease.load().is_some_and(|lease| lease <= now)
    }

    /// Wakes a worker that has calls waiting, so that it spawns a task when they may start.
    fn wake_next_worker(&self, state: &CallQueueState) {
        if let Some(call) = state.lines.iter().find_map(VecDeque::front) {
            self.notifies[call.record.partition().worker()].notify_owner();
        }
    }

    fn spawn_tasks(self: &Arc<Self>, mut state: MutexGuard<'_, CallQueueState>, now: Instant) {
        let needed = state.queued().min(STARTING_TASKS).saturating_sub(state.starting);
        let count = needed.min(self.concurrency - state.tasks);
        if count == 0 || state.paced_until(now).is_some() || self.has_lapsed(now) {
            return;
        }
        state.tasks += count;
        state.starting += count;
        // An executor that has shut down drops the task at once, which takes the lock.
        drop(state);
        for _ in 0..count {
            (self.spawn)(CallTask {
                queue: Arc::clone(self),
                stage: TaskStage::Starting,
                partition: None,
                is_cancelled: Arc::default(),
            });
        }
    }

    /// Takes the next call that may start now.
    fn pop(&self, state: &mut CallQueueState, now: Instant) -> Option<AsyncCall> {
        // The lease is read before the partition, because the conductor gives that up first and clears the lease second.
        if state.paced_until(now).is_some() || self.has_lapsed(now) {
            return None;
        }
        loop {
            state.next_line ^= 1;
            let line = state.next_line;
            let call = state.lines[line].pop_front().or_else(|| state.lines[line ^ 1].pop_front())?;
            let partition = call.record.partition();
            let own = &mut state.workers[partition.worker()];
            own.queued -= 1;
            if own.queued < self.calls_ahead / 2 && (own.is_sated || own.collects_at.is_some()) {
                own.is_sated = false;
                own.collects_at = None;
                self.notifies[partition.worker()].notify_owner();
            }
            if partition.is_active() {
                if let Some(pace) = &mut state.pace {
                    pace.spend();
                }
                return Some(call);
            }
            self.end_unstarted(state, &call, CallOutcome::Withdrawn);
        }
    }
}

impl CallQueueState {
    fn queued(&self) -> usize {
        self.lines.iter().map(VecDeque::len).sum()
    }

    /// The time before which `run.rate` lets no waiting call start.
    fn paced_until(&mut self, now: Instant) -> Option<Instant> {
        let has_calls = self.queued() > 0;
        Some(self.pace.as_mut().filter(|_| has_calls)?.due(now)).filter(|due| *due > now)
    }

    fn register_task(&mut self, is_cancelled: &Arc<AtomicBool>, waker: &Waker) -> usize {
        let slot = TaskSlot { running: None, is_cancelled: Arc::clone(is_cancelled), waker: waker.clone() };
        match self.free_slots.pop() {
            Some(index) => {
                self.slots[index] = slot;
                index
            }
            None => {
                self.slots.push(slot);
                self.slots.len() - 1
            }
        }
    }

    fn unregister_task(&mut self, index: usize) {
        self.slots[index].running = None;
        self.slots[index].waker = Waker::noop().clone();
        self.free_slots.push(index);
        self.tasks -= 1;
    }
}

impl WorkerCalls {
    fn push_urgent(&mut self, end: CallEnd) {
        self.ended.push(end);
        self.collects_at = None;
    }
}

impl CallTask {
    /// Reports how the last call ended, if there was one, and takes the next. After `None` the task must end.
    pub(crate) fn next(&mut self, outcome: Option<CallOutcome>, waker: &Waker, now: Instant) -> Option<AsyncCall> {
        let queue = &self.queue;
        let mut state = lock(&queue.state);
        let mut to_wake = None;
        let slot = match (self.stage, outcome) {
            (TaskStage::Running { slot, worker, ownership, offset, since }, Some(outcome)) => {
                let own = &mut state.workers[worker];
                if !matches!(outcome, CallOutcome::Returned(Ok(()))) {
                    own.collects_at = None;
                }
                own.ended.push(CallEnd { ownership, offset, outcome, duration: Some(now - since) });
                to_wake = own.collects_at.is_none().then_some(worker);
                slot
            }
            (TaskStage::Starting, None) => {
                state.starting -= 1;
                state.register_task(&self.is_cancelled, waker)
            }
            _ => unreachable!("each call has one outcome"),
        };
        let call = queue.pop(&mut state, now);
        if let Some(AsyncCall { record, .. }) = &call {
            let ownership = record.partition().id();
            let worker = record.partition().worker();
            self.stage = TaskStage::Running { slot, worker, ownership, offset: record.offset(), since: now };
            self.is_cancelled.store(false, Relaxed);
            if self.partition.as_ref() != Some(record.partition()) {
                self.partition = Some(record.partition().clone());
            }
            state.slots[slot].running = Some(ownership);
        } else {
            self.stage = TaskStage::Ended;
            state.unregister_task(slot);
        }
        if call.is_none() || state.paced_until(now).is_some() {
            queue.wake_next_worker(&state);
        }
        queue.spawn_tasks(state, now);
        if let Some(worker) = to_wake {
            queue.notifies[worker].notify_owner();
        }
        call
    }

    /// Whether the running call must be dropped without another poll.
    pub(crate) fn must_cancel(&self, now: Instant) -> bool {
        // The conductor clears a lapsed lease once it has given the partition up, and the worker cancels only later.
        let is_lost = || self.partition.as_ref().is_some_and(|partition| !partition.is_owned());
        self.queue.has_lapsed(now) || is_lost() || self.is_cancelled.load(Relaxed)
    }
}

/// Only an executor that shuts down drops a task before its end.
impl Drop for CallTask {
    fn drop(&mut self) {
        if matches!(self.stage, TaskStage::Ended) {
            return;
        }
        let queue = &self.queue;
        let mut state = lock(&queue.state);
        state.is_closed = true;
        if let TaskStage::Running { slot, worker, ownership, offset, .. } = self.stage {
            state.unregister_task(slot);
            let end = CallEnd { ownership, offset, outcome: CallOutcome::Abandoned, duration: None };
            state.workers[worker].push_urgent(end);
            queue.notifies[worker].notify_owner();
        }
        for call in std::mem::take(&mut state.lines).into_iter().flatten() {
            state.workers[call.record.partition().worker()].queued -= 1;
            queue.end_unstarted(&mut state, &call, CallOutcome::Abandoned);
        }
    }
}
