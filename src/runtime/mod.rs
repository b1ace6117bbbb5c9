//! Builds the rings, and starts, pins and stops the threads.

#[cfg(feature = "tokio")]
mod background;
#[cfg(feature = "tokio")]
mod call_output;
mod couriers;
mod dead_letters;
mod file;
mod handle;
mod notes;
mod pinning;
mod worker;

use std::fmt;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Instant;

pub use self::handle::Handle;
use self::pinning::{Machine, PinnedWorkers};
pub use self::worker::Worker;
use crate::channel::{Receiver, Started, ToConductor, ToWorker, WorkerThread, channel};
use crate::conductor::{self, Ending, WorkerHandle};
use crate::config::{Config, Pin, Settings, Source};
use crate::error::{Error, ErrorKind};
use crate::limits::{MAX_CORES, MIN_BUDGET_BYTES};
use crate::memory::BufferPool;
use crate::metrics::status::State;
use crate::metrics::{StatusCell, WorkerGauges};
use crate::net::Connector;
#[cfg(feature = "tokio")]
use crate::worker::keyed::{AsyncHandler, CallQueue, KeyedRunner, tokio_spawner};
use crate::worker::{Engine, Failure, Handler, Stream, WorkerWiring};

/// A consumer that has been configured and not yet started.
///
/// ```no_run
/// use pinlane::{Config, Runtime, handler_fn};
///
/// let config = Config::new().set("bootstrap.servers", "localhost:9092").set("run.topics", "orders");
/// Runtime::new(config)?.run(|_worker| {
///     Ok(handler_fn(|record| {
///         println!("{} at {}", record.partition(), record.offset());
///         Ok(())
///     }))
/// })?;
/// # Ok::<(), pinlane::Error>(())
/// ```
pub struct Runtime {
    config: Config,
    settings: Arc<Settings>,
    connector: Connector,
    inbox: Receiver<ToConductor>,
    handle: Handle,
}

impl Runtime {
    /// Checks the configuration. It opens no connection yet.
    ///
    /// # Errors
    /// [`ErrorKind::Config`], listing every bad key at once.
    pub fn new(config: Config) -> Result<Self, Error> {
        let settings = Arc::new(config.settings()?);
        if let (Some(_), Err(mistake)) = (&settings.transactions, &settings.producer) {
            return Err(mistake.clone());
        }
        let connector = Connector::new(&settings.net)?;
        let (conductor, inbox) = channel();
        let status = Arc::<StatusCell>::default();
        status.lock().memory_limit = settings.run.memory;
        let is_member = settings.group.id.is_some() && matches!(settings.run.source, Source::Subscription(_));
        let handle = Handle { conductor, status, started: Started::default(), is_member };
        Ok(Self { config, settings, connector, inbox, handle })
    }

    #[cfg(all(feature = "cli", feature = "tokio"))]
    pub(crate) fn config(&self) -> &Config {
        &self.config
    }

    /// A way to steer and watch this runtime once it runs.
    pub fn handle(&self) -> Handle {
        self.handle.clone()
    }

    /// Consumes until [`Handle::stop`], the end under `run.until=end`, or a failure. `make` builds each worker's
    /// handler, on that worker's thread and before it is pinned, so threads that it starts may use every core.
    /// A thread or process that the handler starts later inherits the worker's pin.
    ///
    /// # Errors
    /// The first failure. All that was done before it has been committed, or the error says what has not.
    pub fn run<H: Handler>(
        self,
        make: impl Fn(&Worker) -> Result<H, Failure> + Send + Sync + 'static,
    ) -> Result<(), Error> {
        let machine = Machine::survey();
        let run = &self.settings.run;
        let count = match (run.workers, &run.pin) {
            (Some(count), _) => count,
            (None, Pin::Cores(cores)) => cores.len(),
            (None, _) => machine.default_workers().min(run.memory / MIN_BUDGET_BYTES),
        };
        let cores = machine.cores(&run.pin, count)?;
        let pinned = PinnedWorkers::default();
        // The monitor ends when `_running` is dropped, on return.
        let (_running, watched) = crossbeam_channel::bounded::<()>(0);
        if run.pin == Pin::Auto && machine.has_several_cores() && cores.iter().all(Option::is_some) {
            let pinned = pinned.clone();
            spawn("pl-pin".to_owned(), move || pinned.monitor(&machine, &watched))?;
        }
        let dead_letters = dead_letters::start(&self.settings, &self.connector)?;
        let (wiring, engines) = self.wire(count, run.memory, false)?;
        let make = Arc::new(make);
        let config = Arc::new(self.config.clone());
        let mut threads = Vec::new();
        for (index, (mut engine, core)) in engines.into_iter().zip(cores).enumerate() {
            couriers::connect(&mut engine, index, &wiring, &self.connector);
            let worker = Worker { index, count, config: Arc::clone(&config), handle: self.handle() };
            let make = Arc::clone(&make);
            let dead_letters = dead_letters.clone();
            let gauges = Arc::clone(&wiring.workers[index].gauges);
            let pinned = pinned.clone();
            let body = move || worker.work(engine, &gauges, core, &pinned, &*make, dead_letters);
            threads.push(spawn(format!("pl-work-{index}"), body).inspect_err(|error| abort(&wiring, error))?);
        }
        self.conduct(wiring, threads)
    }

    /// Consumes as [`run`](Self::run) does, and makes the handler's calls as tasks on the current tokio runtime.
    ///
    /// The workers only read, order and commit, so there is one unless `run.workers` says otherwise, and it is pinned
    /// only if `run.pin` lists cores. Dropping the future begins a clean stop, which goes on in the background.
    ///
    /// ```no_run
    /// use pinlane::{Config, Runtime, async_handler_fn};
    ///
    /// # #[tokio::main]
    /// # async fn main() -> Result<(), pinlane::Error> {
    /// let runtime = Runtime::new(Config::new().load("pinlane.toml")?)?;
    /// runtime.run_async(async_handler_fn(|record, _| async move {
    ///     println!("{} at {}", record.partition(), record.offset());
    ///     Ok(())
    /// })).await
    /// # }
    /// ```
    ///
    /// # Errors
    /// The first failure, as for `run`, or [`ErrorKind::Usage`] outside a tokio runtime.
    #[cfg(feature = "tokio")]
    pub async fn run_async(self, handler: impl AsyncHandler) -> Result<(), Error> {
        let tokio = tokio::runtime::Handle::try_current()
            .map_err(|error| Error::new(ErrorKind::Usage, "`run_async` needs a tokio runtime").caused_by(error))?;
        background::run(self.handle(), move || self.run_keyed(tokio, handler)).await
    }

    #[cfg(feature = "tokio")]
    fn run_keyed(self, tokio: tokio::runtime::Handle, handler: impl AsyncHandler) -> Result<(), Error> {
        self.refuse_exactly_once("`run_async`, whose calls end in any order")?;
        let run = &self.settings.run;
        notes::log_for_async(&self.config);
        let pin = if run.pin == Pin::Auto { &Pin::Off } else { &run.pin };
        let count = run.workers.unwrap_or(if let Pin::Cores(cores) = pin { cores.len() } else { 1 });
        let cores = Machine::survey().cores(pin, count)?;
        let dead_letters = dead_letters::start(&self.settings, &self.connector)?;
        // The other half is for the records that wait for their calls.
        let (wiring, engines) = self.wire(count, run.memory / 2, false)?;
        let write = call_output::writer(&wiring, &self.connector);
        let queue = CallQueue::new(&engines, tokio_spawner(tokio, handler, write, run.call_timeout, Instant::now));
        let config = Arc::new(self.config.clone());
        let mut threads = Vec::new();
        for (index, (engine, core)) in engines.into_iter().zip(cores).enumerate() {
            let worker = Worker { index, count, config: Arc::clone(&config), handle: self.handle() };
            let gauges = Arc::clone(&wiring.workers[index].gauges);
            let runner = KeyedRunner::new(engine, Arc::clone(&queue), dead_letters.clone());
            let body = move || worker.pin_and_run(&gauges, core, &PinnedWorkers::default(), || runner.run());
            threads.push(spawn(format!("pl-work-{index}"), body).inspect_err(|error| abort(&wiring, error))?);
        }
        self.conduct(wiring, threads)
    }

    /// Starts the conductor, and waits for it and the workers to end.
    fn conduct(self, wiring: conductor::Wiring, threads: Vec<JoinHandle<()>>) -> Result<(), Error> {
        let Ok(Ending { outcome, exited }) = self.start(wiring)?.join() else {
            return Err(Error::new(ErrorKind::Panic, "the conductor panicked"));
        };
        // A worker's panics are caught and reported from its own thread.
        for (thread, has_exited) in threads.into_iter().zip(exited) {
            if has_exited {
                drop(thread.join());
            }
        }
        outcome
    }

    /// Starts consuming, and spreads the partitions over `count` streams for the caller's own threads. The runtime
    /// stops at [`Handle::stop`], at a failure, or when the last stream is closed.
    ///
    /// # Errors
    /// If `count` is 0 or above 1,024, `run.memory` is too small for that many, or a thread cannot be started.
    pub fn streams(self, count: usize) -> Result<Vec<Stream>, Error> {
        if !(1..=MAX_CORES).contains(&count) {
            return Err(Error::new(
                ErrorKind::Usage,
                format!("`streams` takes a count from 1 to {MAX_CORES}, not {count}"),
            ));
        }
        self.refuse_exactly_once("`streams`, which cannot send")?;
        notes::log_for_streams(&self.config);
        let (wiring, engines) = self.wire(count, self.settings.run.memory, true)?;
        let started = self.handle.started.clone();
        self.start(wiring)?;
        Ok(engines.into_iter().map(|engine| Stream::new(engine, started.clone())).collect())
    }

    fn refuse_exactly_once(&self, way: &str) -> Result<(), Error> {
        if self.settings.transactions.is_none() {
            return Ok(());
        }
        Err(Error::new(ErrorKind::Config, format!("run.exactly.once needs a `Handler` and `run`, and not {way}")))
    }

    /// Makes each worker's engine, and the conductor's ties to them. `memory` is what fetched chunks may take.
    fn wire(&self, count: usize, memory: usize, has_streams: bool) -> Result<(conductor::Wiring, Vec<Engine>), Error> {
        let budget = memory / count;
        if budget < MIN_BUDGET_BYTES {
            let why =
                format!("run.memory leaves each of {count} workers {budget} bytes, and each needs {MIN_BUDGET_BYTES}");
            return Err(Error::new(ErrorKind::Config, why));
        }
        let Handle { conductor, status, .. } = self.handle();
        let lease = Arc::default();
        let rate = Arc::default();
        let mut workers = Vec::new();
        let mut engines = Vec::new();
        for index in 0..count {
            let (sender, inbox) = channel();
            let gauges = Arc::<WorkerGauges>::default();
            let pool = BufferPool::new(budget, Arc::clone(&gauges));
            let thread = WorkerThread::default();
            workers.push(WorkerHandle {
                thread: thread.clone(),
                sender: sender.clone(),
                pool: Arc::clone(&pool),
                gauges: Arc::clone(&gauges),
            });
            let wiring = WorkerWiring {
                index,
                settings: Arc::clone(&self.settings),
                inbox,
                sender,
                conductor: conductor.clone(),
                pool,
                gauges,
                thread,
                lease: Arc::clone(&lease),
                rate: Arc::clone(&rate),
            };
            engines.push(Engine::new(wiring, !has_streams, Instant::now()));
        }
        status.lock().workers = workers.iter().map(|worker| Arc::clone(&worker.gauges)).collect();
        self.handle.started.set();
        let settings = Arc::clone(&self.settings);
        Ok((
            conductor::Wiring { settings, status, conductor, workers, lease, identity: Arc::default(), has_streams },
            engines,
        ))
    }

    fn start(self, wiring: conductor::Wiring) -> Result<JoinHandle<Ending>, Error> {
        let Self { settings, connector, inbox, handle, .. } = self;
        settings.notes.iter().for_each(|note| tracing::info!("{note}"));
        let (running, watched) = crossbeam_channel::bounded::<()>(0);
        if let Source::File(path) = settings.run.source.clone() {
            let dead_letter_topic = settings.run.dead_letter_topic.clone().filter(|_| !wiring.has_streams);
            let follow = move || file::follow(&path, dead_letter_topic, &handle.conductor, &watched);
            spawn("pl-file".to_owned(), follow).inspect_err(|error| abort(&wiring, error))?;
        }
        let ties = wiring.clone();
        let body = move || {
            let _running = running;
            conductor::conduct(&ties, connector, inbox)
        };
        spawn("pl-conductor".to_owned(), body).inspect_err(|error| abort(&wiring, error))
    }
}

fn spawn<T: Send + 'static>(name: String, body: impl FnOnce() -> T + Send + 'static) -> Result<JoinHandle<T>, Error> {
    let failed = |error| Error::new(ErrorKind::Io, "cannot start a thread").caused_by(error);
    thread::Builder::new().name(name).spawn(body).map_err(failed)
}

/// Ends the workers of a runtime that could not be started.
fn abort(wiring: &conductor::Wiring, error: &Error) {
    wiring.status.lock().state = State::Stopped;
    wiring.workers.iter().for_each(|worker| worker.sender.send(ToWorker::Finish(Err(error.clone()))));
}

impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runtime").field("config", &self.config).finish_non_exhaustive()
    }
}
