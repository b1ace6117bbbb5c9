//! One seed: faults for a while, then recovery, then a clean stop. This owns the clock, and picks what happens next.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::deployment::{Deployment, Instance};
use super::incidents::{self, Incident};
use super::ledger::FailedCall;
use super::network::VirtualNetwork;
use super::process::ThreadRole;
use super::recovery::{
    CHECK_INTERVAL, find_held_memory, find_lag, find_refetching, find_running_process, find_trouble,
};
use super::scenario::Workload;
use super::warnings;
use super::world::{Coverage, ScheduledAck, World};
use crate::error::catch;

const FAULTY_TIME: Duration = Duration::from_secs(4);
/// This covers the longest fault, a session, a drain and a few timeouts, one after another.
const RECOVERY_TIME: Duration = Duration::from_secs(15);
/// A backlog may have to cross the slowest link on one connection as well.
const BACKLOG_RECOVERY_TIME: Duration = Duration::from_secs(60);
/// More steps than this with the clock standing still mean that a thread spins.
const MAX_STEPS_AT_ONCE: u32 = 5000;

#[derive(Debug, PartialEq, Eq)]
pub(super) struct RunSummary {
    pub steps: u64,
    pub deliveries: u64,
    pub covered: BTreeSet<Coverage>,
    /// Two runs that drew differently anywhere differ here.
    last_random_number: u64,
}

/// Runs one seed. An error names the promise that was broken, in brackets.
pub(super) fn simulate(workload: Workload, seed: u64, is_verbose: bool) -> Result<RunSummary, String> {
    warnings::listen(is_verbose, || {
        catch("the simulation", || Simulation::new(workload, seed).run()).map_err(|panic| panic.to_string())?
    })
}

/// What one step does.
#[derive(Clone, Copy, Debug)]
enum Activity {
    Incident,
    Produce,
    FinishAck(usize),
    Network,
    StartProcess(usize),
    Thread { instance: usize, process: usize, role: ThreadRole },
}

/// Finds the activity that is due first. Chance settles a tie.
struct EarliestActivity {
    now: Instant,
    due: Instant,
    activity: Activity,
    ties: u32,
}

impl EarliestActivity {
    fn consider(&mut self, activity: Activity, due: Instant, rng: &mut Rng) {
        if due > self.due {
            return;
        }
        let due = due.max(self.now);
        self.ties = if due < self.due { 1 } else { self.ties + 1 };
        if self.ties == 1 || rng.u32(..self.ties) == 0 {
            self.due = due;
            self.activity = activity;
        }
    }
}

struct Simulation {
    world: Rc<RefCell<World>>,
    deployment: Deployment,
    network: VirtualNetwork,
    incidents: Vec<Incident>,
    began: Instant,
    next_incident: Instant,
    next_produce: Instant,
    steps: u64,
    steps_at_once: u32,
}

impl Simulation {
    fn new(workload: Workload, seed: u64) -> Self {
        let now = Instant::now();
        warnings::set_prefix(Duration::ZERO, None);
        let mut world = World::new(workload, seed, now);
        world.produce_backlog();
        Self {
            deployment: Deployment::new(&mut world),
            network: VirtualNetwork::default(),
            incidents: Incident::draw_list(workload, &mut world.rng),
            began: now,
            next_incident: world.after(0..500),
            next_produce: now,
            steps: 0,
            steps_at_once: 0,
            world: Rc::new(RefCell::new(world)),
        }
    }

    fn now(&self) -> Instant {
        self.world.borrow().now
    }

    fn run(mut self) -> Result<RunSummary, String> {
        while self.now() < self.began + FAULTY_TIME {
            self.step()?;
        }
        self.heal();
        if self.world.borrow().lasting_fault.is_some() {
            self.wait_for("isolation", find_lag)?;
            incidents::end_lasting_fault(&mut self.world.borrow_mut());
        }
        self.wait_for("progress", |deployment, world| {
            find_lag(deployment, world).or_else(|| find_trouble(deployment, world))
        })?;
        self.wait_for("memory", find_held_memory)?;

        tracing::trace!("stopping");
        self.deployment.stop_all();
        self.wait_for("stop", find_running_process)?;
        if let Some(error) = self.deployment.final_outcomes.iter().find_map(|outcome| outcome.as_ref().err()) {
            return Err(format!("[stop] {error}"));
        }
        let world = &mut *self.world.borrow_mut();
        if let Some(held) = find_held_memory(&mut self.deployment, world) {
            return Err(format!("[memory] {held}"));
        }
        if world.scenario.workload == Workload::BacklogWithoutFaults
            && let Some(excess) = find_refetching(&self.deployment, world)
        {
            return Err(format!("[refetching] {excess}"));
        }
        Ok(RunSummary {
            steps: self.steps,
            deliveries: world.ledger.deliveries,
            covered: std::mem::take(&mut world.covered),
            last_random_number: world.rng.u64(..),
        })
    }

    fn heal(&mut self) {
        let world = &mut *self.world.borrow_mut();
        incidents::heal(world);
        self.next_incident = world.never;
        self.next_produce = world.never;
        self.deployment.assign((0..world.cluster.partition_count() as i32).collect(), world);
    }

    /// Runs until `find_obstacle` finds none.
    fn wait_for(
        &mut self,
        promise: &str,
        find_obstacle: impl Fn(&mut Deployment, &World) -> Option<String>,
    ) -> Result<(), String> {
        let is_trickle = self.world.borrow().scenario.workload.is_trickle();
        let allowed = if is_trickle { RECOVERY_TIME } else { BACKLOG_RECOVERY_TIME };
        let deadline = self.now() + allowed;
        loop {
            let Some(obstacle) = find_obstacle(&mut self.deployment, &self.world.borrow()) else { return Ok(()) };
            if self.now() > deadline {
                return Err(format!("[{promise}] after {allowed:?}, {obstacle}"));
            }
            let next_check = self.now() + CHECK_INTERVAL;
            while self.now() < next_check && !self.deployment.has_stopped() {
                self.step()?;
            }
        }
    }

    /// Moves the clock on to the activity that is due first, and does it.
    fn step(&mut self) -> Result<(), String> {
        self.network.catch_up(&mut self.world.borrow_mut());
        let EarliestActivity { now, due, activity, .. } = self.find_earliest();
        self.steps += 1;
        self.steps_at_once = if due == now { self.steps_at_once + 1 } else { 0 };
        self.world.borrow_mut().now = due;
        let elapsed = due - self.began;
        let process = if let Activity::Thread { process, .. } = activity { Some(process) } else { None };
        warnings::set_prefix(elapsed, process);

        match activity {
            Activity::Incident => self.inflict_incident(),
            Activity::Produce => self.produce(),
            Activity::FinishAck(index) => finish_ack(index, &mut self.world.borrow_mut()),
            Activity::Network => self.network.step(&mut self.world.borrow_mut()),
            Activity::StartProcess(instance) => self.deployment.start(instance, &self.network, &self.world),
            Activity::Thread { instance, role, .. } => self.deployment.step(instance, role, &self.world),
        }
        if self.steps_at_once > MAX_STEPS_AT_ONCE {
            return Err(format!("[progress] {activity:?} spins at {elapsed:?}"));
        }
        match &self.world.borrow().ledger.breach {
            Some(breach) => Err(format!("{breach}, at {elapsed:?}")),
            None => Ok(()),
        }
    }

    fn find_earliest(&self) -> EarliestActivity {
        let World { now, rng, acks, .. } = &mut *self.world.borrow_mut();
        let due = self.next_incident.max(*now);
        let mut earliest = EarliestActivity { now: *now, due, activity: Activity::Incident, ties: 1 };
        earliest.consider(Activity::Produce, self.next_produce, rng);
        if let Some(due) = self.network.next_due() {
            earliest.consider(Activity::Network, due, rng);
        }
        for (index, ack) in acks.iter().enumerate() {
            earliest.consider(Activity::FinishAck(index), ack.due, rng);
        }
        for (instance, state) in self.deployment.instances.iter().enumerate() {
            match state {
                Instance::StartsAt(due) => earliest.consider(Activity::StartProcess(instance), *due, rng),
                Instance::Running(process) => process.visit_threads(|role, due| {
                    earliest.consider(Activity::Thread { instance, process: process.id, role }, due, rng);
                }),
            }
        }
        earliest
    }

    fn inflict_incident(&mut self) {
        let world = &mut *self.world.borrow_mut();
        self.next_incident = world.after(0..500);
        match world.rng.choice(&self.incidents) {
            Some(Incident::Cluster(incident)) => incident.inflict(world),
            Some(Incident::Process(incident)) => self.deployment.inflict(*incident, &mut self.network, world),
            Some(Incident::Reassign) => {
                let indexes = vec![world.rng.usize(..world.cluster.partition_count()) as i32];
                if world.rng.bool() {
                    self.deployment.assign(indexes, world);
                } else {
                    self.deployment.unassign(indexes, world);
                }
            }
            None => {}
        }
    }

    fn produce(&mut self) {
        let world = &mut *self.world.borrow_mut();
        let index = world.rng.usize(..world.cluster.partition_count());
        world.produce(index);
        self.next_produce = world.after(0..300);
    }
}

fn finish_ack(index: usize, world: &mut World) {
    let ScheduledAck { id, process, ack, .. } = world.acks.swap_remove(index);
    if world.happens(3 * world.scenario.hazards.failure) {
        tracing::trace!("Ack {id} fails, or is dropped");
        world.ledger.note_failure(process, FailedCall::Other);
        if world.rng.bool() {
            ack.fail("for good");
        }
    } else {
        tracing::trace!("Ack {id} is done");
        world.ledger.note_ack_done(id);
        ack.done();
    }
}
