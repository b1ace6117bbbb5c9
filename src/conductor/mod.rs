//! The thread for all that is not fetching or handling: metadata, placement, the group and commits.
//!
//! The [`Conductor`] holds the state machines and has no socket, thread or clock. This module gives it those. Its
//! connections are its own, because a Fetch that a broker holds would delay every request behind it.

mod assignments;
mod balance;
mod ends;
mod fetchers;
mod membership;
mod reporter;
mod router;
mod shutdown;
mod sources;
mod stalls;
mod state;
mod steering;
mod watchdog;

use std::sync::Arc;
use std::time::Instant;

use self::fetchers::Fetchers;
pub(crate) use self::state::{Conductor, FetcherCommand};
use crate::channel::{Lease, Receiver, Sender, ToConductor, ToWorker, WorkerThread, poll_waker};
use crate::client::{Dispatcher, Sockets};
use crate::config::Settings;
use crate::error::{Error, ErrorKind, catch};
use crate::memory::BufferPool;
use crate::metrics::status::State;
use crate::metrics::{Activity, StatusCell, WorkerGauges};
use crate::net::Connector;
use crate::produce::SharedIdentity;

/// The conductor's ties to one worker or stream.
#[derive(Clone)]
pub(crate) struct WorkerHandle {
    pub sender: Sender<ToWorker>,
    pub pool: Arc<BufferPool>,
    pub gauges: Arc<WorkerGauges>,
    pub thread: WorkerThread,
}

/// The conductor's ties to the other threads.
#[derive(Clone)]
pub(crate) struct Wiring {
    pub settings: Arc<Settings>,
    pub status: Arc<StatusCell>,
    /// Sends to the conductor itself. Each fetcher gets a clone.
    pub conductor: Sender<ToConductor>,
    pub workers: Vec<WorkerHandle>,
    pub lease: Arc<Lease>,
    pub identity: SharedIdentity,
    /// The workers are streams on the caller's threads, and not handlers.
    pub has_streams: bool,
}

impl Wiring {
    /// Has the status cover a thread, with the limits that apply to a worker.
    fn watch(&self, thread: String) -> Arc<Activity> {
        self.status.watch(Activity::new(thread, self.settings.run.stall, self.settings.group.max_poll_interval))
    }
}

/// How the runtime ended.
pub(crate) struct Ending {
    pub outcome: Result<(), Error>,
    /// Whether each worker has exited. One that has not is abandoned.
    pub exited: Vec<bool>,
}

/// The body of the thread. Whatever happens, every worker hears how it ended.
pub(crate) fn conduct(wiring: &Wiring, connector: Connector, inbox: Receiver<ToConductor>) -> Ending {
    let ending = catch("the conductor", || drive(wiring, connector, &inbox)).flatten();
    let ending = ending.unwrap_or_else(|error| {
        let mut published = wiring.status.lock();
        published.thread_died = true;
        for partition in published.partitions.iter() {
            partition.disown();
        }
        Ending { outcome: Err(error), exited: vec![false; wiring.workers.len()] }
    });
    wiring.status.lock().state = State::Stopped;
    for worker in &wiring.workers {
        worker.sender.send_urgent(ToWorker::Finish(ending.outcome.clone()));
    }
    for message in inbox.waiting() {
        if let ToConductor::Commit(_, promise) = message {
            promise.settle(ending.outcome.clone());
        }
    }
    ending
}

fn drive(wiring: &Wiring, connector: Connector, inbox: &Receiver<ToConductor>) -> Result<Ending, Error> {
    let sockets = Sockets::new(connector.clone())
        .map_err(|error| Error::new(ErrorKind::Io, "cannot wait for sockets").caused_by(error))?;
    let waker = poll_waker(sockets.waker());
    let mut dispatcher = Dispatcher::new(sockets, wiring.settings.net.reconnect_backoff);
    let mut conductor = Conductor::new(wiring.clone(), fastrand::u64(..), Instant::now());
    let mut fetchers = Fetchers::new(wiring.clone(), connector);
    let activity = wiring.watch("the conductor".into());
    loop {
        let now = Instant::now();
        activity.begin_step(now);
        inbox.notify.clear();
        // Only the messages that are there now are taken, so that busy streams cannot keep the sockets waiting.
        for message in inbox.waiting() {
            conductor.handle_message(message, now);
        }
        dispatcher.receive(&mut conductor, now);
        conductor.step(now);
        fetchers.run_commands(&mut conductor, now);
        if let Some(ending) = conductor.ending(now) {
            return Ok(ending);
        }
        let connections_due = dispatcher.transmit(&mut conductor, now);
        let may_sleep = inbox.notify.prepare_to_sleep(&waker);
        let conductor_due = if may_sleep { conductor.deadline(now) } else { now };
        activity.end_step();
        dispatcher.wait(connections_due.into_iter().chain([conductor_due]).min(), now)?;
    }
}
