//! One pinlane process. A thread of it runs only when its bell, its deadline or a connection would wake it.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::task::Waker;
use std::time::Instant;

use super::fetcher::Fetcher;
use super::handler::Erratic;
use super::links::Links;
use super::reports;
use super::world::{Mode, Seen, World};
use crate::channel::{Notify, Receiver, ToConductor, ToFetcher, channel};
use crate::conductor::{Conductor as Hub, FetcherCommand, Wiring, WorkerHandle};
use crate::config::Settings;
use crate::error::{Error, ErrorKind};
use crate::ids::BrokerId;
use crate::memory::BufferPool;
use crate::metrics::status::State;
use crate::metrics::{StatusCell, WorkerGauges};
use crate::partition::Partition;
use crate::worker::{self, Engine, Progress, Runner};

pub(super) struct Thread {
    notify: Arc<Notify>,
    /// It gets no CPU before then.
    pub ready: Instant,
    deadline: Instant,
    /// When one of its wires is next carried, whether it runs or not.
    pub network: Instant,
}

impl Thread {
    pub(super) fn new(notify: &Arc<Notify>, now: Instant) -> Self {
        Self { notify: Arc::clone(notify), ready: now, deadline: now, network: now }
    }

    fn due(&self) -> Instant {
        let own = if self.notify.is_notified() || self.deadline < self.ready { self.ready } else { self.deadline };
        if self.network < own { self.network } else { own }
    }

    pub(super) fn wakes(&self, has_news: bool, now: Instant) -> bool {
        now >= self.ready && (has_news || self.notify.is_notified() || now >= self.deadline)
    }

    pub(super) fn sleep(&mut self, deadline: Instant, world: &mut World) {
        (self.deadline, self.ready) = (deadline, world.next_turn());
        if deadline > world.now {
            self.notify.prepare_to_sleep(Waker::noop());
        }
    }
}

struct Worker {
    thread: Thread,
    runner: Runner<Erratic>,
    busy_until: Rc<Cell<Instant>>,
    index: usize,
}

pub(super) struct Process {
    /// Differs after each restart.
    pub id: usize,
    pub wiring: Wiring,
    /// No packet passes before then.
    pub cut_until: Instant,
    /// It was told to stop.
    pub is_stopping: bool,
    /// What the board last showed.
    pub partitions: Arc<[Partition]>,
    conductor: Thread,
    hub: Hub,
    inbox: Receiver<ToConductor>,
    links: Links,
    workers: Vec<Worker>,
    fetchers: Vec<Fetcher>,
    /// A handover at a stop that must be reported by the runtime's result.
    unreported: Option<String>,
}

impl Process {
    pub(super) fn start(id: usize, settings: &Arc<Settings>, shared: &Rc<RefCell<World>>) -> Self {
        let world = &mut *shared.borrow_mut();
        let ((conductor, inbox), status, now) = (channel(), Arc::<StatusCell>::default(), world.now);
        let (settings, workers, lease) = (Arc::clone(settings), Vec::new(), Arc::default());
        let mut wiring = Wiring { settings, status, conductor, workers, lease, has_streams: false };
        let mut workers = Vec::new();
        for index in 0..world.dice.usize(1..=2) {
            let ((sender, inbox), gauges) = (channel(), Arc::<WorkerGauges>::default());
            let pool = BufferPool::new(world.plan.share, Arc::clone(&gauges));
            wiring.workers.push(WorkerHandle {
                thread: Default::default(),
                sender: sender.clone(),
                pool: Arc::clone(&pool),
                gauges: Arc::clone(&gauges),
            });
            let Wiring { settings, status, conductor, lease, .. } = wiring.clone();
            let (notify, busy_until) = (Arc::clone(sender.notify()), Rc::new(Cell::new(now)));
            let thread = Thread { network: world.never, ..Thread::new(&notify, now) };
            let ties = worker::Wiring {
                index,
                settings,
                inbox,
                sender,
                conductor,
                pool,
                gauges,
                thread: Default::default(),
                lease,
            };
            let (world, owned) = (Rc::clone(shared), Vec::new());
            let handler = Erratic { world, process: id, status, notify, busy_until: Rc::clone(&busy_until), owned };
            let runner = Runner::new(Engine::new(ties, true, now), Ok(handler), None);
            workers.push(Worker { thread, runner, busy_until, index });
        }
        Self {
            id,
            cut_until: now,
            is_stopping: false,
            partitions: Arc::default(),
            conductor: Thread::new(&inbox.notify, now),
            hub: Hub::new(wiring.clone(), world.dice.u64(..), now),
            inbox,
            links: Links::new(id, wiring.settings.net.clone(), world.plan.mode),
            workers,
            fetchers: Vec::new(),
            unreported: None,
            wiring,
        }
    }

    pub(super) fn stop(&mut self) {
        self.is_stopping = true;
        self.wiring.conductor.send(ToConductor::Stop);
    }

    pub(super) fn freeze(&mut self, until: Instant) {
        let workers = self.workers.iter_mut().map(|worker| &mut worker.thread);
        let threads = workers.chain(self.fetchers.iter_mut().map(|fetcher| &mut fetcher.thread));
        threads.chain([&mut self.conductor]).for_each(|thread| thread.ready = thread.ready.max(until));
    }

    /// Has the wires carried now, because the cluster has changed.
    pub(super) fn stir(&mut self, fetchers_too: bool, now: Instant) {
        self.conductor.network = now;
        self.fetchers.iter_mut().filter(|_| fetchers_too).for_each(|fetcher| fetcher.thread.network = now);
    }

    /// Tells when each thread is next due, in the order that `step` numbers them.
    pub(super) fn visit_threads(&self, mut visit: impl FnMut(usize, Instant)) {
        visit(0, self.conductor.due());
        let mut number = 0;
        for worker in &self.workers {
            number += 1;
            visit(number, worker.thread.due());
        }
        for fetcher in &self.fetchers {
            number += 1;
            visit(number, fetcher.thread.due());
        }
    }

    /// Gives the runtime's result once it has ended.
    pub(super) fn step(&mut self, thread: usize, shared: &RefCell<World>) -> Option<Result<(), Error>> {
        let Some(thread) = thread.checked_sub(1) else { return self.conduct(&mut shared.borrow_mut()) };
        match thread.checked_sub(self.workers.len()) {
            None => self.work(thread, shared),
            Some(place) => {
                let world = &mut *shared.borrow_mut();
                if !self.fetchers[place].step(self.cut_until, world) {
                    self.fetchers.remove(place);
                }
                if self.wiring.workers.iter().any(|worker| worker.pool.snapshot().used > world.plan.share) {
                    world.ledger.breach("memory", "a worker holds more than its share".into());
                }
            }
        }
        None
    }

    fn work(&mut self, place: usize, shared: &RefCell<World>) {
        let (worker, now) = (&mut self.workers[place], shared.borrow().now);
        let deadline = match worker.runner.step(|| now) {
            Progress::Busy => now,
            Progress::Wait(deadline) => deadline,
            Progress::Finished => {
                return self.wiring.conductor.send(ToConductor::Exited(self.workers.remove(place).index));
            }
        };
        worker.thread.sleep(deadline, &mut shared.borrow_mut());
        worker.thread.ready = worker.thread.ready.max(worker.busy_until.get());
    }

    fn conduct(&mut self, world: &mut World) -> Option<Result<(), Error>> {
        let now = world.now;
        if self.conductor.wakes(self.links.carry(self.cut_until, world), now) {
            reports::take_warnings();
            self.inbox.notify.clear();
            self.inbox.waiting().for_each(|message| self.hub.handle_message(message, now));
            self.links.listen(&mut self.hub, world);
            self.hub.step(now);
            self.run_errands(world);
            let ending = self.hub.ending(now);
            self.check_board(world);
            if let Some(ending) = ending {
                self.check_outcome(&ending.outcome, world);
                return Some(ending.outcome);
            }
            let deadline = if self.links.speak(&mut self.hub, world) { now } else { self.hub.deadline(now) };
            self.conductor.sleep(self.links.next_dial.map_or(deadline, |dial| dial.min(deadline)), world);
        }
        self.conductor.network = self.links.deadline(self.conductor.ready, world.never);
        None
    }

    fn run_errands(&mut self, world: &mut World) {
        for FetcherCommand { broker, message } in self.hub.take_commands() {
            let serves = |fetcher: &&Fetcher| fetcher.broker == broker.0 as usize && fetcher.sender.is_some();
            if matches!(message, ToFetcher::Adopt(_)) && !self.fetchers.iter().any(|fetcher| serves(&fetcher)) {
                self.fetchers.push(Fetcher::new(broker.0 as usize, &self.wiring, world));
            }
            if let Some(sender) = self.fetchers.iter().find(serves).and_then(|fetcher| fetcher.sender.as_ref()) {
                sender.send(message);
            }
        }
        for fetcher in &mut self.fetchers {
            let is_unneeded = world.strikes(30) && !self.hub.serves(BrokerId(fetcher.broker as i32));
            if let Some(sender) = fetcher.sender.take_if(|_| is_unneeded) {
                sender.send(ToFetcher::Retire);
            }
        }
    }

    /// Promise 3 for the partitions that have left the board, and promise 6 for those on it.
    fn check_board(&mut self, world: &mut World) {
        let published = self.wiring.status.lock();
        let (shown, is_draining) = (Arc::clone(&published.partitions), published.state == State::Draining);
        drop(published);
        for partition in shown.iter().filter(|partition| partition.is_active()) {
            let shared = partition.shared();
            if shared.cursor.broker.get().is_none()
                && shared.worker.waiting.load().or(shared.cursor.waiting.load()).is_none()
            {
                world.ledger.breach("silence", format!("{partition} is not fetched, and no reason is given"));
            }
        }
        let before = std::mem::replace(&mut self.partitions, shown);
        if Arc::ptr_eq(&before, &self.partitions) || world.plan.mode == Mode::Groupless {
            return;
        }
        let warnings = reports::take_warnings();
        for partition in before.iter().filter(|partition| !self.partitions.contains(partition)) {
            let is_reported =
                |warning: &String| warning.contains("not committed") && warning.contains(&partition.to_string());
            match world.ledger.repeats(partition, &world.cluster.logs[partition.index() as usize]) {
                None => _ = world.seen.insert(Seen::CleanHandover),
                Some(_) if warnings.iter().any(is_reported) => _ = world.seen.insert(Seen::ReportedHandover),
                Some(how) if is_draining => self.unreported = Some(how),
                Some(how) => world.ledger.breach("handover", how),
            }
        }
    }

    /// A runtime ends only when it is told to, or for a cause that the faults gave it.
    fn check_outcome(&mut self, outcome: &Result<(), Error>, world: &mut World) {
        let has_cause = match outcome.as_ref().map_err(Error::kind) {
            Ok(()) | Err(ErrorKind::Uncommitted | ErrorKind::Stuck) => self.is_stopping,
            Err(ErrorKind::Handler) => world.ledger.has_failed(self.id),
            Err(ErrorKind::Offset) => {
                world.plan.seek > 0 && world.cluster.logs.iter().any(|log| log.lowest_cut < i64::MAX)
            }
            Err(_) => false,
        };
        if !has_cause {
            world.ledger.breach("running", format!("a process ended with {outcome:?}"));
        }
        if let Some(how) =
            self.unreported.take().filter(|_| outcome.as_ref().map_err(Error::kind) != Err(ErrorKind::Uncommitted))
        {
            world.ledger.breach("handover", how);
        }
    }
}
