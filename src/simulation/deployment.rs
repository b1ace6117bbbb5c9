//! The processes of a run. Each is started again whenever it ends, until the run stops them all.

use std::cell::RefCell;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Waker};
use std::time::Instant;

use super::incidents::ProcessIncident;
use super::network::VirtualNetwork;
use super::process::{ThreadRole, VirtualProcess};
use super::scenario::{GroupMode, TOPIC};
use super::world::World;
use crate::Start;
use crate::channel::{Pending, ToConductor};
use crate::config::Settings;
use crate::error::Error;
use crate::memory::BufferPool;

/// One of the instances that the deployment keeps running.
pub(super) enum Instance {
    Running(Box<VirtualProcess>),
    StartsAt(Instant),
}

pub(super) struct Deployment {
    pub instances: Vec<Instance>,
    /// The pool of every worker that there has been.
    pub pools: Vec<Arc<BufferPool>>,
    /// How each process ended after `stop_all`.
    pub final_outcomes: Vec<Result<(), Error>>,
    settings: Arc<Settings>,
    processes_started: usize,
    handle_calls: Vec<Pending>,
    is_stopping: bool,
}

impl Deployment {
    pub(super) fn new(world: &mut World) -> Self {
        let settings = Arc::new(world.scenario.settings(&mut world.rng));
        tracing::trace!("{:?} {:?} {:?}", world.scenario, settings.fetch, settings.run);
        let instances =
            (0..world.scenario.processes as u64).map(|nth| Instance::StartsAt(world.after(0..1 + 900 * nth)));
        Self {
            instances: instances.collect(),
            pools: Vec::new(),
            final_outcomes: Vec::new(),
            settings,
            processes_started: 0,
            handle_calls: Vec::new(),
            is_stopping: false,
        }
    }

    pub(super) fn processes(&self) -> impl Iterator<Item = &VirtualProcess> {
        self.instances.iter().filter_map(|instance| match instance {
            Instance::Running(process) => Some(&**process),
            Instance::StartsAt(_) => None,
        })
    }

    pub(super) fn start(&mut self, instance: usize, network: &VirtualNetwork, shared: &Rc<RefCell<World>>) {
        self.processes_started += 1;
        tracing::trace!("p{} starts", self.processes_started);
        let process = VirtualProcess::start(self.processes_started, &self.settings, &network.calls, shared);
        self.pools.extend(process.wiring.workers.iter().map(|worker| Arc::clone(&worker.pool)));
        self.instances[instance] = Instance::Running(Box::new(process));
    }

    pub(super) fn step(&mut self, instance: usize, thread: ThreadRole, shared: &RefCell<World>) {
        let Instance::Running(process) = &mut self.instances[instance] else { return };
        let Some(outcome) = process.step(thread, shared) else { return };
        tracing::trace!("ended with {outcome:?}");
        if self.is_stopping {
            self.final_outcomes.push(outcome);
        }
        self.end(instance, &mut shared.borrow_mut());
    }

    fn end(&mut self, instance: usize, world: &mut World) {
        if let Instance::Running(process) = &self.instances[instance] {
            for partition in process.partitions.iter() {
                partition.deactivate();
            }
        }
        self.instances[instance] =
            Instance::StartsAt(if self.is_stopping { world.never } else { world.after(0..1000) });
    }

    pub(super) fn stop_all(&mut self) {
        self.is_stopping = true;
        for instance in &mut self.instances {
            if let Instance::Running(process) = instance {
                process.stop();
            }
        }
    }

    pub(super) fn has_stopped(&self) -> bool {
        self.is_stopping && self.processes().next().is_none()
    }

    /// Lets an incident happen to a random process.
    pub(super) fn inflict(&mut self, incident: ProcessIncident, network: &mut VirtualNetwork, world: &mut World) {
        let instance = world.rng.usize(..self.instances.len());
        let Instance::Running(process) = &mut self.instances[instance] else { return };
        tracing::trace!("{incident:?} befalls p{}", process.id);
        match incident {
            ProcessIncident::Crash => self.end(instance, world),
            ProcessIncident::Stop => process.stop(),
            ProcessIncident::Freeze => process.freeze(world.after(100..2500)),
            ProcessIncident::CutOff => network.cut_off(process.id, world.after(100..2500)),
        }
    }

    /// Calls `Handle::assign`, if the scenario allows that.
    pub(super) fn assign(&mut self, indexes: Vec<i32>, world: &World) {
        let (promise, pending) = Pending::new(&Default::default());
        self.call_handle(
            ToConductor::Assign { topic: TOPIC.into(), indexes, from: Start::Committed, promise },
            pending,
            world,
        );
    }

    /// Calls `Handle::unassign`, if the scenario allows that.
    pub(super) fn unassign(&mut self, indexes: Vec<i32>, world: &World) {
        let (promise, pending) = Pending::new(&Default::default());
        self.call_handle(ToConductor::Unassign { topic: TOPIC.into(), indexes, promise }, pending, world);
    }

    fn call_handle(&mut self, call: ToConductor, pending: Pending, world: &World) {
        if let (GroupMode::Memberless, Instance::Running(process)) = (world.scenario.mode, &self.instances[0]) {
            process.wiring.conductor.send(call);
            self.handle_calls.push(pending);
        }
    }

    /// Forgets the calls on a handle that have completed, and returns how many have not.
    pub(super) fn poll_handle_calls(&mut self) -> usize {
        let mut context = Context::from_waker(Waker::noop());
        self.handle_calls.retain_mut(|call| Pin::new(call).poll(&mut context).is_pending());
        self.handle_calls.len()
    }
}
