//! One pinlane process: its conductor's loop, its other threads, and the checks on what it reports.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::scenario::GroupMode;
use super::socket::{SocketCalls, VirtualSockets};
use super::threads::{ThreadStatus, ThreadTimer, VirtualFetcher, VirtualWorker};
use super::transactions::VirtualCourier;
use super::warnings;
use super::world::{Coverage, World};
use crate::channel::{Receiver, ToConductor, ToFetcher, channel};
use crate::client::Dispatcher;
use crate::conductor::{Conductor, FetcherCommand, Wiring};
use crate::config::Settings;
use crate::error::{Error, ErrorKind};
use crate::ids::BrokerId;
use crate::metrics::status::State;
use crate::partition::Partition;

/// One thread of a process. An index holds only until the next step.
#[derive(Clone, Copy, Debug)]
pub(super) enum ThreadRole {
    Conductor,
    Worker(usize),
    Fetcher(usize),
    Courier(usize),
}

pub(super) struct VirtualProcess {
    /// A process that is started again gets a new id.
    pub id: usize,
    pub wiring: Wiring,
    /// Whether it has been told to stop.
    pub is_stopping: bool,
    /// The partitions that its status last showed.
    pub partitions: Arc<[Partition]>,
    conductor: Conductor,
    conductor_timer: ThreadTimer,
    dispatcher: Dispatcher<VirtualSockets>,
    inbox: Receiver<ToConductor>,
    workers: Vec<VirtualWorker>,
    fetchers: Vec<VirtualFetcher>,
    couriers: Vec<(ThreadTimer, VirtualCourier)>,
    socket_calls: Rc<RefCell<SocketCalls>>,
    /// Work that was left uncommitted at a stop, which the runtime's result must then report.
    uncommitted_at_stop: Option<String>,
}

fn open_sockets(process: usize, settings: &Settings, calls: &Rc<RefCell<SocketCalls>>) -> VirtualSockets {
    VirtualSockets { process, settings: settings.net.clone(), calls: Rc::clone(calls), events: Rc::default() }
}

impl VirtualProcess {
    pub(super) fn start(
        id: usize,
        settings: &Arc<Settings>,
        socket_calls: &Rc<RefCell<SocketCalls>>,
        shared: &Rc<RefCell<World>>,
    ) -> Self {
        let (conductor, inbox) = channel();
        let mut wiring = Wiring {
            settings: Arc::clone(settings),
            status: Arc::default(),
            conductor,
            workers: Vec::new(),
            lease: Arc::default(),
            identity: Arc::default(),
            has_streams: false,
        };
        let worker_count = shared.borrow_mut().rng.usize(1..=2);
        let workload = shared.borrow().scenario.workload;
        let (workers, links): (_, Vec<_>) = match workload {
            #[cfg(feature = "tokio")]
            super::scenario::Workload::Calls => {
                (VirtualWorker::start_keyed(id, worker_count, &mut wiring, shared), Vec::new())
            }
            _ => (0..worker_count).map(|_| VirtualWorker::start(id, &mut wiring, shared)).unzip(),
        };
        let world = &mut *shared.borrow_mut();
        let mut couriers = Vec::new();
        for (index, link) in links.into_iter().flatten().enumerate() {
            let sockets = open_sockets(id, settings, socket_calls);
            let timer = ThreadTimer::new(&link.inbox.notify, &sockets.events, world.now);
            couriers.push((timer, VirtualCourier::new(link, index, &wiring, sockets, world)));
        }
        let sockets = open_sockets(id, settings, socket_calls);
        Self {
            id,
            is_stopping: false,
            partitions: Arc::default(),
            conductor: Conductor::new(wiring.clone(), world.rng.u64(..), world.now),
            conductor_timer: ThreadTimer::new(&inbox.notify, &sockets.events, world.now),
            dispatcher: Dispatcher::new(sockets, settings.net.reconnect_backoff),
            inbox,
            workers,
            fetchers: Vec::new(),
            couriers,
            socket_calls: Rc::clone(socket_calls),
            uncommitted_at_stop: None,
            wiring,
        }
    }

    pub(super) fn stop(&mut self) {
        self.is_stopping = true;
        self.wiring.conductor.send(ToConductor::Stop);
    }

    pub(super) fn freeze(&mut self, until: Instant) {
        self.conductor_timer.freeze(until);
        for worker in &mut self.workers {
            worker.timer.freeze(until);
        }
        for fetcher in &mut self.fetchers {
            fetcher.timer.freeze(until);
        }
        for (timer, _) in &mut self.couriers {
            timer.freeze(until);
        }
    }

    /// Tells `visit` when each thread is next due.
    pub(super) fn visit_threads(&self, mut visit: impl FnMut(ThreadRole, Instant)) {
        visit(ThreadRole::Conductor, self.conductor_timer.due());
        for (index, worker) in self.workers.iter().enumerate() {
            visit(ThreadRole::Worker(index), worker.timer.due());
        }
        for (index, fetcher) in self.fetchers.iter().enumerate() {
            visit(ThreadRole::Fetcher(index), fetcher.timer.due());
        }
        for (index, (timer, _)) in self.couriers.iter().enumerate() {
            visit(ThreadRole::Courier(index), timer.due());
        }
    }

    /// Runs one thread once, and gives the runtime's result if that has ended it.
    pub(super) fn step(&mut self, thread: ThreadRole, shared: &RefCell<World>) -> Option<Result<(), Error>> {
        match thread {
            ThreadRole::Conductor => return self.step_conductor(&mut shared.borrow_mut()),
            ThreadRole::Worker(index) => {
                let status = self.workers[index].step(shared);
                if status == ThreadStatus::Ended {
                    self.workers.remove(index);
                }
            }
            ThreadRole::Courier(index) => self.step_courier(index, &mut shared.borrow_mut()),
            ThreadRole::Fetcher(index) => {
                let world = &mut *shared.borrow_mut();
                let status = self.fetchers[index].step(world);
                if status == ThreadStatus::Ended {
                    self.fetchers.remove(index);
                }
                self.check_memory(world);
            }
        }
        None
    }

    /// The worst moment for a freeze is the middle of a commit, and the worst way to wake is with the conductor last:
    /// the courier then goes on with no word that its partitions are lost.
    fn step_courier(&mut self, index: usize, world: &mut World) {
        let (timer, courier) = &mut self.couriers[index];
        let deadline = courier.step(world);
        timer.sleep(deadline, world);
        if courier.has_ended(world.now) {
            self.couriers.remove(index);
        } else if world.happens(world.scenario.hazards.stall / 8) {
            let until = world.after(2000..4000);
            tracing::trace!("freezes while its courier is at work");
            world.covered.insert(Coverage::FrozenBeforeCommit);
            self.freeze(until);
            self.conductor_timer.freeze(until + Duration::from_millis(world.rng.u64(..400)));
            world.last_delay_ends = world.last_delay_ends.max(until + Duration::from_millis(400));
        }
    }

    fn step_conductor(&mut self, world: &mut World) -> Option<Result<(), Error>> {
        let now = world.now;
        warnings::take();
        self.inbox.notify.clear();
        for message in self.inbox.waiting() {
            self.conductor.handle_message(message, now);
        }
        self.dispatcher.receive(&mut self.conductor, now);
        self.conductor.step(now);
        self.run_fetcher_commands(now);
        self.retire_fetchers(world);
        let ending = self.conductor.ending(now);
        self.check_status(world);
        if let Some(ending) = ending {
            self.check_outcome(&ending.outcome, world);
            return Some(ending.outcome);
        }
        let connections_due = self.dispatcher.transmit(&mut self.conductor, now);
        let deadline = connections_due.into_iter().fold(self.conductor.deadline(now), Instant::min);
        self.conductor_timer.sleep(deadline, world);
        None
    }

    fn run_fetcher_commands(&mut self, now: Instant) {
        for FetcherCommand { broker, message } in self.conductor.take_commands() {
            if matches!(message, ToFetcher::Adopt(_)) && self.serving_fetcher(broker).is_none() {
                let sockets = open_sockets(self.id, &self.wiring.settings, &self.socket_calls);
                self.fetchers.push(VirtualFetcher::start(broker, &self.wiring, sockets, now));
            }
            if let Some(sender) = self.serving_fetcher(broker).and_then(|fetcher| fetcher.sender.as_ref()) {
                sender.send(message);
            }
        }
    }

    fn serving_fetcher(&self, broker: BrokerId) -> Option<&VirtualFetcher> {
        self.fetchers.iter().find(|fetcher| fetcher.broker == broker && fetcher.sender.is_some())
    }

    /// Retires fetchers at random, and far sooner than the real conductor would. One that still holds cursors is retired
    /// only now and then, as it is when its broker's address changes.
    fn retire_fetchers(&mut self, world: &mut World) {
        for fetcher in &mut self.fetchers {
            let retires = world.happens(if self.conductor.serves(fetcher.broker) { 2 } else { 30 });
            if retires && let Some(sender) = &fetcher.sender {
                sender.send(ToFetcher::Retire);
                fetcher.sender = None;
            }
        }
    }

    fn check_memory(&self, world: &mut World) {
        for snapshot in self.wiring.workers.iter().map(|worker| worker.pool.snapshot()) {
            if snapshot.has_oversized {
                world.covered.insert(Coverage::Oversized);
            }
            if snapshot.used > world.scenario.worker_budget {
                world.ledger.report_breach("memory", "a worker holds more than its budget".into());
            }
        }
    }

    /// Checks that no partition in the status waits in silence, and that those that have left it were handed over.
    fn check_status(&mut self, world: &mut World) {
        let status = self.wiring.status.lock();
        let shown = Arc::clone(&status.partitions);
        let is_draining = status.state == State::Draining;
        drop(status);
        for partition in shown.iter().filter(|partition| partition.is_active()) {
            let shared = partition.shared();
            let has_reason = shared.worker.waiting.load().or(shared.cursor.waiting.load()).is_some();
            if shared.cursor.broker.get().is_none() && !has_reason {
                world.ledger.report_breach("silence", format!("{partition} is not fetched, and no reason is given"));
            }
        }
        let shown_before = std::mem::replace(&mut self.partitions, Arc::clone(&shown));
        if Arc::ptr_eq(&shown_before, &shown) || world.scenario.mode == GroupMode::Groupless {
            return;
        }
        let warnings = warnings::take();
        for partition in shown_before.iter().filter(|partition| !shown.contains(partition)) {
            let reports_it = |line: &String| line.contains("not committed") && line.contains(&partition.to_string());
            #[cfg(feature = "tokio")]
            if !warnings.iter().any(reports_it) {
                world.calls.note_let_go(partition, is_draining.then_some(self.id));
            }
            match world.ledger.find_uncommitted(partition, world.cluster.log(partition.index() as usize)) {
                None => {
                    world.covered.insert(Coverage::CleanHandover);
                }
                Some(_) if warnings.iter().any(reports_it) => {
                    world.covered.insert(Coverage::ReportedHandover);
                }
                Some(how) if is_draining => self.uncommitted_at_stop = Some(how),
                Some(how) => world.ledger.report_breach("handover", how),
            }
        }
    }

    /// Checks that the runtime has ended because it was told to, or for a cause that the faults gave it.
    fn check_outcome(&self, outcome: &Result<(), Error>, world: &mut World) {
        let kind = outcome.as_ref().map_err(Error::kind);
        #[cfg(feature = "tokio")]
        if kind.is_ok() {
            world.calls.note_clean_stop(self.id);
        }
        let has_cause = match kind {
            Ok(()) | Err(ErrorKind::Uncommitted | ErrorKind::Stuck) => self.is_stopping,
            Err(ErrorKind::Handler) => world.ledger.has_failed(self.id),
            Err(ErrorKind::Offset) => {
                let was_truncated = world.cluster.logs().any(|log| log.history.lowest_truncation.is_some());
                world.scenario.hazards.seek > 0 && was_truncated
            }
            Err(_) => false,
        };
        if !has_cause {
            world.ledger.report_breach("running", format!("a process ended with {outcome:?}"));
        }
        if let Some(how) = &self.uncommitted_at_stop
            && kind != Err(ErrorKind::Uncommitted)
        {
            world.ledger.report_breach("handover", how.clone());
        }
    }
}
