//! One seed: faults for a while, then recovery, then a clean stop.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Waker};
use std::time::{Duration, Instant};

use super::faults::Fault;
use super::ledger::Failed;
use super::process::Process;
use super::reports;
use super::world::{Deferred, Holdout, Mode, Seen, TOPIC, World};
use crate::channel::Pending;
use crate::config::Settings;
use crate::error::Error;
use crate::error::catch;
use crate::memory::BufferPool;
use crate::metrics::status::State;

const FAULTY_TIME: Duration = Duration::from_secs(4);
/// The longest fault, a session, a drain and a few timeouts, one after another.
const RECOVERY_TIME: Duration = Duration::from_secs(15);
/// How often a run looks whether it has recovered.
const LOOK_INTERVAL: Duration = Duration::from_millis(100);
/// More steps than this, with the clock standing still, are a thread that spins.
const MAX_STEPS_AT_ONCE: u32 = 5000;

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Summary {
    pub steps: u64,
    pub deliveries: u64,
    pub seen: BTreeSet<Seen>,
    /// Two runs that roll differently anywhere differ here.
    last_roll: u64,
}

/// A place for a process, which is started again whenever it ends.
pub(super) struct Seat {
    pub process: Option<Process>,
    start_at: Instant,
}

pub(super) struct Run {
    pub world: Rc<RefCell<World>>,
    pub seats: Vec<Seat>,
    pub calls: Vec<Pending>,
    settings: Arc<Settings>,
    faults: Vec<Fault>,
    began: Instant,
    next_fault: Instant,
    next_write: Instant,
    /// When the cluster, an `Ack` or a seat next needs attention.
    next_chore: Instant,
    /// The cluster's and the group's, when the wires last heard of them.
    revisions: (u64, u64),
    started: usize,
    /// Of every worker there has been.
    accounts: Vec<Arc<BufferPool>>,
    outcomes: Vec<Result<(), Error>>,
    is_ending: bool,
    steps: u64,
    steps_at_once: u32,
}

pub(super) fn simulate(seed: u64, is_verbose: bool) -> Result<Summary, String> {
    reports::listen(is_verbose, || {
        catch("the simulation", || Run::new(seed).run()).map_err(|panic| panic.to_string())?
    })
}

impl Run {
    fn new(seed: u64) -> Self {
        let now = Instant::now();
        let mut world = World::new(seed, now);
        let settings = Arc::new(world.plan.settings(&mut world.dice));
        reports::set_scene(Duration::ZERO, None);
        tracing::trace!("{:?} {:?} {:?}", world.plan, settings.fetch, settings.run);
        let seats =
            (0..world.plan.processes as u64).map(|n| Seat { process: None, start_at: world.after(0..1 + 900 * n) });
        Self {
            seats: seats.collect(),
            calls: Vec::new(),
            settings,
            faults: Fault::ALL.into_iter().filter(|_| world.dice.u8(..3) > 0).collect(),
            began: now,
            next_fault: world.after(0..500),
            next_write: now,
            next_chore: now,
            revisions: (0, 0),
            started: 0,
            accounts: Vec::new(),
            outcomes: Vec::new(),
            is_ending: false,
            steps: 0,
            steps_at_once: 0,
            world: Rc::new(RefCell::new(world)),
        }
    }

    fn run(mut self) -> Result<Summary, String> {
        let shared = Rc::clone(&self.world);
        while shared.borrow().now < self.began + FAULTY_TIME {
            self.step()?;
        }
        shared.borrow_mut().heal();
        (self.next_fault, self.next_write) = (shared.borrow().never, shared.borrow().never);
        let indexes = (0..shared.borrow().cluster.logs.len() as i32).collect();
        self.call_handle(indexes, true, &shared.borrow());
        if shared.borrow().holdout.is_some() {
            self.wait_for("isolation", Self::lag)?;
            let world = &mut *shared.borrow_mut();
            if let Some(Holdout::Stranded(broker)) = world.holdout.take() {
                world.restart_broker(broker);
            }
        }
        self.wait_for("progress", |run| run.lag().or_else(|| run.unrest()))?;
        self.wait_for("memory", Self::memory_held)?;

        tracing::trace!("stopping");
        (self.is_ending, self.outcomes) = (true, Vec::new());
        self.seats.iter_mut().flat_map(|seat| &mut seat.process).for_each(Process::stop);
        self.wait_for("stop", |run| run.processes().next().map(|process| format!("p{} still runs", process.id)))?;
        self.outcomes.iter().try_for_each(Clone::clone).map_err(|error| format!("[stop] {error}"))?;
        self.memory_held().map_or(Ok(()), |held| Err(format!("[memory] {held}")))?;
        let world = &mut *shared.borrow_mut();
        let seen = std::mem::take(&mut world.seen);
        Ok(Summary { steps: self.steps, deliveries: world.ledger.deliveries, seen, last_roll: world.dice.u64(..) })
    }

    /// Runs until `obstacle` finds none.
    fn wait_for(&mut self, promise: &str, obstacle: impl Fn(&mut Self) -> Option<String>) -> Result<(), String> {
        let deadline = self.world.borrow().now + RECOVERY_TIME;
        while let Some(why) = obstacle(self) {
            let now = self.world.borrow().now;
            if now > deadline {
                return Err(format!("[{promise}] after {RECOVERY_TIME:?}, {why}"));
            }
            while self.world.borrow().now < now + LOOK_INTERVAL && !self.is_over() {
                self.step()?;
            }
        }
        Ok(())
    }

    fn is_over(&self) -> bool {
        self.is_ending && self.processes().next().is_none()
    }

    fn processes(&self) -> impl Iterator<Item = &Process> {
        self.seats.iter().flat_map(|seat| &seat.process)
    }

    /// A partition, other than a holdout, that is not read, done and committed to its end.
    fn lag(&mut self) -> Option<String> {
        let world = self.world.borrow();
        world.cluster.logs.iter().enumerate().find_map(|(index, log)| {
            let is_held_out = world.holdout.is_some_and(|holdout| match holdout {
                Holdout::Paused(held) | Holdout::Retrying(held) => held == index,
                Holdout::Stranded(broker) => log.leader == Some(broker),
            });
            let owned = self.processes().flat_map(|process| process.partitions.iter());
            let shared = owned.filter(|it| it.index() == index as i32 && it.is_active()).map(|it| it.shared()).last();
            let (position, undone) = (shared.and_then(|it| it.worker.position.get()), world.ledger.first_undone(index, log));
            let commit = world.cluster.commits[index].map(|commit| (commit.offset, log.resumes_at(commit)));
            let is_committed = commit == (world.plan.mode != Mode::Groupless).then_some((log.end, log.end));
            (!is_held_out && (position != Some(log.end) || undone.is_some() || !is_committed)).then(|| {
                let (end, waits) = (log.end, shared.map(|it| (it.worker.waiting.load(), it.cursor.waiting.load())));
                format!("{TOPIC}-{index} ends at {end}: position {position:?}, undone {undone:?}, commit {commit:?}, {waits:?}")
            })
        })
    }

    /// What shows that the faults are not over yet.
    fn unrest(&mut self) -> Option<String> {
        self.calls.retain_mut(|call| Pin::new(call).poll(&mut Context::from_waker(Waker::noop())).is_pending());
        let world = self.world.borrow();
        let is_unwell = |seat: &Seat| {
            seat.process.as_ref().is_none_or(|process| {
                let published = process.wiring.status.lock();
                process.is_stopping
                    || published.state != State::Running
                    || !published.ready
                    || !published.problems.is_empty()
            })
        };
        match self.seats.iter().position(is_unwell) {
            Some(seat) => {
                let problems = self.seats[seat].process.as_ref().map(|it| it.wiring.status.lock().problems.clone());
                Some(format!("the process in seat {seat} is not ready: {problems:?}"))
            }
            None if !self.calls.is_empty() => Some("a call on the handle has not completed".into()),
            None => (world.now < world.last_hazard + LOOK_INTERVAL).then(|| "a hazard lasts".into()),
        }
    }

    fn memory_held(&mut self) -> Option<String> {
        let mut snapshots = self.accounts.iter().map(|pool| pool.snapshot());
        snapshots
            .find(|snapshot| snapshot.used + snapshot.runnable > 0 || snapshot.has_oversized)
            .map(|snapshot| format!("{snapshot:?} is held"))
    }

    /// Lets whatever is due first happen. The dice settle ties.
    fn step(&mut self) -> Result<(), String> {
        let shared = Rc::clone(&self.world);
        let mut world = shared.borrow_mut();
        let (now, mut first, mut chosen, mut ties) = (world.now, self.next_chore.max(world.now), None, 1);
        for (seat, Seat { process, .. }) in self.seats.iter().enumerate() {
            let Some(process) = process else { continue };
            process.visit_threads(|thread, due| {
                if due <= first {
                    let due = due.max(now);
                    ties = if due < first { 1 } else { ties + 1 };
                    if ties == 1 || world.dice.u32(..ties) == 0 {
                        (first, chosen) = (due, Some((seat, thread)));
                    }
                }
            });
        }
        (self.steps, self.steps_at_once) = (self.steps + 1, if first == now { self.steps_at_once + 1 } else { 0 });
        world.now = first;
        drop(world);
        let running = chosen.and_then(|(seat, thread)| Some((seat, thread, self.seats[seat].process.as_mut()?)));
        reports::set_scene(first - self.began, running.as_ref().map(|(.., process)| process.id));
        match running {
            Some((seat, thread, process)) => {
                if let Some(outcome) = process.step(thread, &shared) {
                    tracing::trace!("ended with {outcome:?}");
                    self.outcomes.push(outcome);
                    self.vacate(seat, &mut shared.borrow_mut());
                }
            }
            None => self.do_chores(first),
        }
        self.look_ahead();
        if self.steps_at_once > MAX_STEPS_AT_ONCE {
            return Err(format!("[progress] {chosen:?} spins at {:?}", first - self.began));
        }
        let breach = shared.borrow_mut().ledger.breach.take();
        breach.map_or(Ok(()), |breach| Err(format!("{breach}, at {:?}", first - self.began)))
    }

    pub(super) fn vacate(&mut self, seat: usize, world: &mut World) {
        if let Some(process) = self.seats[seat].process.take() {
            process.partitions.iter().for_each(|partition| partition.deactivate());
        }
        self.seats[seat].start_at = if self.is_ending { world.never } else { world.after(0..1000) };
    }

    fn do_chores(&mut self, now: Instant) {
        let shared = Rc::clone(&self.world);
        if now >= self.next_fault {
            let draw = shared.borrow_mut().dice.usize(..self.faults.len().max(1));
            self.faults.get(draw).copied().into_iter().for_each(|fault| self.inflict(fault));
            self.next_fault = shared.borrow_mut().after(0..500);
        }
        for seat in self.seats.iter_mut().filter(|seat| seat.process.is_none() && seat.start_at <= now) {
            self.started += 1;
            tracing::trace!("p{} starts", self.started);
            let process = seat.process.insert(Process::start(self.started, &self.settings, &shared));
            self.accounts.extend(process.wiring.workers.iter().map(|worker| Arc::clone(&worker.pool)));
        }
        let world = &mut *shared.borrow_mut();
        if now >= self.next_write {
            let index = world.dice.usize(..world.cluster.logs.len());
            world.produce(index);
            self.next_write = world.after(0..300);
        }
        for Deferred { id, process, ack, .. } in world.deferred.extract_if(.., |it| it.due <= now).collect::<Vec<_>>() {
            if world.strikes(3 * world.plan.failure) {
                tracing::trace!("Ack {id} fails, or is dropped");
                world.ledger.note_failure(process, Failed::Badly);
                if world.dice.bool() {
                    ack.fail("for good");
                }
                continue;
            }
            tracing::trace!("Ack {id} is done");
            world.ledger.note_ack(id);
            ack.done();
        }
        world.cluster.classic.handle_time(now);
        world.cluster.consumer.handle_time(now);
    }

    /// Finds the next chore, and has the wires see what has changed in the cluster.
    fn look_ahead(&mut self) {
        let World { cluster, deferred, now, .. } = &*self.world.borrow();
        let before = std::mem::replace(&mut self.revisions, (cluster.revision, cluster.classic.revision));
        let mut next = self.next_fault.min(self.next_write);
        for seat in &mut self.seats {
            match &mut seat.process {
                Some(process) if before != self.revisions => process.stir(before.0 != cluster.revision, *now),
                Some(_) => {}
                None => next = next.min(seat.start_at),
            }
        }
        let sessions = cluster.classic.deadline().or_else(|| cluster.consumer.deadline());
        self.next_chore = deferred.iter().map(|deferred| deferred.due).chain(sessions).fold(next, Instant::min);
    }
}
