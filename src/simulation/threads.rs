//! The threads of a process. Each runs only when a notification, a deadline or a socket would wake the real one.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;
use std::time::Instant;

use super::handler::ErraticHandler;
use super::socket::{SocketEvents, VirtualSockets};
use super::transactions::TransactingHandler;
use super::world::{Coverage, World};
use crate::channel::{ChunkSender, Notify, Sender, ToConductor, ToFetcher, ToWorker, channel};
use crate::client::ConnectionPool;
use crate::conductor::{Wiring, WorkerHandle};
use crate::fetch::{Fetcher, FetcherWiring, LaneId, Next};
use crate::ids::{Address, BrokerId};
use crate::memory::BufferPool;
use crate::metrics::{BrokerGauges, WorkerGauges};
use crate::produce::CourierLink;
use crate::worker::{self, Engine, Handler, Progress, Runner};

/// Decides when one thread next runs.
pub(super) struct ThreadTimer {
    notify: Arc<Notify>,
    sockets: Rc<SocketEvents>,
    /// The thread gets no CPU before this time.
    runnable_at: Instant,
    deadline: Instant,
}

impl ThreadTimer {
    pub(super) fn new(notify: &Arc<Notify>, sockets: &Rc<SocketEvents>, now: Instant) -> Self {
        Self { notify: Arc::clone(notify), sockets: Rc::clone(sockets), runnable_at: now, deadline: now }
    }

    pub(super) fn due(&self) -> Instant {
        let is_woken = self.notify.is_notified() || self.sockets.is_ready();
        if is_woken || self.deadline < self.runnable_at { self.runnable_at } else { self.deadline }
    }

    /// Puts a thread that has just run to sleep. It may be stalled for a while first.
    pub(super) fn sleep(&mut self, deadline: Instant, world: &mut World) {
        self.sockets.clear();
        self.deadline = deadline;
        self.runnable_at = if world.happens(world.scenario.hazards.stall) { world.after(0..120) } else { world.now };
        if deadline > world.now {
            self.notify.prepare_to_sleep(Waker::noop());
        }
    }

    pub(super) fn freeze(&mut self, until: Instant) {
        self.runnable_at = self.runnable_at.max(until);
    }
}

/// Whether a thread goes on after a step.
#[derive(PartialEq, Eq)]
pub(super) enum ThreadStatus {
    Running,
    Ended,
}

/// Makes a worker's engine, and adds that worker to `wiring`.
fn wire_engine(wiring: &mut Wiring, world: &World) -> Engine {
    let index = wiring.workers.len();
    let (sender, inbox) = channel();
    let gauges = Arc::<WorkerGauges>::default();
    let pool = BufferPool::new(world.scenario.worker_budget, Arc::clone(&gauges));
    wiring.workers.push(WorkerHandle {
        thread: Default::default(),
        sender: sender.clone(),
        pool: Arc::clone(&pool),
        gauges: Arc::clone(&gauges),
    });
    let worker_wiring = worker::WorkerWiring {
        index,
        settings: Arc::clone(&wiring.settings),
        inbox,
        sender,
        conductor: wiring.conductor.clone(),
        pool,
        gauges,
        thread: Default::default(),
        lease: Arc::clone(&wiring.lease),
        rate: Arc::default(),
    };
    Engine::new(worker_wiring, true, world.now)
}

fn stepper(engine: Engine, handler: impl Handler + 'static) -> Box<dyn FnMut(Instant) -> Progress> {
    let mut runner = Runner::new(engine, Ok(handler), None);
    Box::new(move |now| runner.step(|| now))
}

pub(super) struct VirtualWorker {
    pub timer: ThreadTimer,
    index: usize,
    /// This makes one step of the runner, whichever handler that has.
    run_step: Box<dyn FnMut(Instant) -> Progress>,
    busy_until: Rc<Cell<Instant>>,
    conductor: Sender<ToConductor>,
}

impl VirtualWorker {
    /// Starts a worker, and adds it to `wiring`. One that sends also gives the way for its courier.
    pub(super) fn start(
        process: usize,
        wiring: &mut Wiring,
        shared: &Rc<RefCell<World>>,
    ) -> (Self, Option<CourierLink>) {
        let now = shared.borrow().now;
        let index = wiring.workers.len();
        let mut engine = wire_engine(wiring, &shared.borrow());
        let notify = Arc::clone(wiring.workers[index].sender.notify());
        let busy_until = Rc::new(Cell::new(now));
        let timer = ThreadTimer::new(&notify, &Rc::default(), now);
        let link = wiring.settings.transactions.is_some().then(|| engine.output().connect(&wiring.settings, 1));
        let world = Rc::clone(shared);
        let run_step = if link.is_some() {
            stepper(engine, TransactingHandler { world, process, notify, busy_until: Rc::clone(&busy_until) })
        } else {
            let status = Arc::clone(&wiring.status);
            let busy_until = Rc::clone(&busy_until);
            stepper(engine, ErraticHandler { world, process, status, notify, busy_until, owned: Vec::new() })
        };
        (Self { timer, index, run_step, busy_until, conductor: wiring.conductor.clone() }, link)
    }

    /// Starts the workers of an async handler, and after them the thread that makes its calls.
    #[cfg(feature = "tokio")]
    pub(super) fn start_keyed(
        process: usize,
        count: usize,
        wiring: &mut Wiring,
        shared: &Rc<RefCell<World>>,
    ) -> Vec<Self> {
        let now = shared.borrow().now;
        let engines = (0..count).map(|_| wire_engine(wiring, &shared.borrow())).collect();
        let threads = super::keyed::KeyedThread::start_all(process, engines, wiring).into_iter().enumerate();
        let threads = threads.map(|(index, (notify, mut thread))| {
            let world = Rc::clone(shared);
            Self {
                timer: ThreadTimer::new(&notify, &Rc::default(), now),
                index,
                run_step: Box::new(move |_| thread.step(&mut world.borrow_mut())),
                busy_until: Rc::new(Cell::new(now)),
                conductor: wiring.conductor.clone(),
            }
        });
        threads.collect()
    }

    /// The world must not be borrowed, because the handler borrows it.
    pub(super) fn step(&mut self, shared: &RefCell<World>) -> ThreadStatus {
        let now = shared.borrow().now;
        let deadline = match (self.run_step)(now) {
            Progress::Busy => now,
            Progress::Wait(deadline) => deadline,
            Progress::Finished => {
                self.conductor.send(ToConductor::Exited(self.index));
                return ThreadStatus::Ended;
            }
        };
        self.timer.sleep(deadline, &mut shared.borrow_mut());
        self.timer.freeze(self.busy_until.get());
        ThreadStatus::Running
    }
}

pub(super) struct VirtualFetcher {
    pub timer: ThreadTimer,
    pub broker: BrokerId,
    /// This is `None` once the fetcher has been told to retire.
    pub sender: Option<Sender<ToFetcher>>,
    fetcher: Fetcher,
    connections: ConnectionPool<LaneId, VirtualSockets>,
    gauges: Arc<BrokerGauges>,
    conductor: Sender<ToConductor>,
}

impl VirtualFetcher {
    pub(super) fn start(broker: BrokerId, wiring: &Wiring, sockets: VirtualSockets, now: Instant) -> Self {
        let mut rings = Vec::new();
        for worker in &wiring.workers {
            let (ring, receiver) = ChunkSender::new(&worker.pool, worker.sender.notify());
            worker.sender.send(ToWorker::Ring(receiver));
            rings.push(ring);
        }
        let (sender, inbox) = channel();
        let gauges = Arc::<BrokerGauges>::default();
        let fetcher_wiring = FetcherWiring {
            settings: Arc::clone(&wiring.settings),
            inbox,
            conductor: wiring.conductor.clone(),
            gauges: Arc::clone(&gauges),
            rings,
        };
        let address = Address { host: "broker".into(), port: broker.0 as u16 };
        let fetcher = Fetcher::new(broker, address, fetcher_wiring, now);
        Self {
            timer: ThreadTimer::new(fetcher.notify(), &sockets.events, now),
            broker,
            sender: Some(sender),
            fetcher,
            connections: ConnectionPool::new(sockets),
            gauges,
            conductor: wiring.conductor.clone(),
        }
    }

    pub(super) fn step(&mut self, world: &mut World) -> ThreadStatus {
        let outcome = self.fetcher.step(&mut self.connections, world.now);
        if self.gauges.discarded_bytes.load(Relaxed) > 0 {
            world.covered.insert(Coverage::Discard);
        }
        if self.gauges.stale_bytes.load(Relaxed) > 0 {
            world.covered.insert(Coverage::StaleReply);
        }
        match outcome {
            Ok(Next::Wait(deadline)) => {
                let deadlines = deadline.into_iter().chain(self.connections.deadline(world.now));
                self.timer.sleep(deadlines.fold(world.never, Instant::min), world);
                ThreadStatus::Running
            }
            Ok(Next::Exit) => ThreadStatus::Ended,
            Err(error) => {
                self.conductor.send(ToConductor::Failed(error.on_broker(self.broker)));
                ThreadStatus::Ended
            }
        }
    }
}
