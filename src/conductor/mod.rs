//! The thread for all that is not fetching or handling: metadata, placement, the group and commits.
//!
//! The [`Hub`] holds the state machines and has no socket, thread or clock. This module gives it those.

mod assignments;
mod calls;
mod fleet;
pub(crate) mod hub;
mod links;
mod listing;
pub(crate) mod router;
pub(crate) mod talk;
mod watchdog;

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use mio::{Events, Poll, Token};

use self::fleet::Fetchers;
use self::hub::Hub;
use self::links::Links;
use crate::channel::{Lease, Receiver, Sender, ToConductor, ToWorker, WorkerThread, poll_waker};
use crate::config::Settings;
use crate::error::{Error, ErrorKind, catch};
use crate::memory::BufferPool;
use crate::metrics::status::State;
use crate::metrics::{StatusCell, WorkerGauges};
use crate::net::Connector;

const WAKER: Token = Token(0);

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
    /// To its own mailbox, for fetchers.
    pub conductor: Sender<ToConductor>,
    pub workers: Vec<WorkerHandle>,
    pub lease: Arc<Lease>,
    /// The crew are streams on the caller's threads, not handlers.
    pub has_streams: bool,
}

/// How the runtime ended.
pub(crate) struct Ending {
    pub outcome: Result<(), Error>,
    /// By worker. One that has not is abandoned.
    pub exited: Vec<bool>,
}

/// The body of the thread. Whatever happens, every worker hears how it ended.
pub(crate) fn conduct(wiring: &Wiring, connector: Connector, inbox: Receiver<ToConductor>) -> Ending {
    let ending = catch("the conductor", || drive(wiring, connector, &inbox)).and_then(|ending| {
        ending.map_err(|error| Error::new(ErrorKind::Io, "cannot wait for sockets").caused_by(error))
    });
    let ending = ending.unwrap_or_else(|error| {
        wiring.status.lock().thread_died = true;
        Ending { outcome: Err(error), exited: vec![false; wiring.workers.len()] }
    });
    wiring.status.lock().state = State::Stopped;
    wiring.workers.iter().for_each(|worker| worker.sender.send_urgent(ToWorker::Finish(ending.outcome.clone())));
    for message in inbox.waiting() {
        if let ToConductor::Commit(_, promise) = message {
            promise.settle(ending.outcome.clone());
        }
    }
    ending
}

fn drive(wiring: &Wiring, connector: Connector, inbox: &Receiver<ToConductor>) -> io::Result<Ending> {
    let mut poll = Poll::new()?;
    let interrupt = Arc::new(mio::Waker::new(poll.registry(), WAKER)?);
    let (waker, mut events) = (poll_waker(&interrupt), Events::with_capacity(64));
    let mut hub = Hub::new(wiring.clone(), fastrand::u64(..), Instant::now());
    let mut links = Links::new(connector.clone(), interrupt, wiring.settings.net.reconnect_backoff);
    let mut fetchers = Fetchers::new(wiring.clone(), connector);
    loop {
        let now = Instant::now();
        inbox.notify.clear();
        // No more than are there now, so that busy streams cannot keep the sockets waiting.
        inbox.waiting().for_each(|message| hub.handle_message(message, now));
        links.listen(&mut hub, poll.registry(), now);
        hub.step(now);
        fetchers.run_errands(&mut hub, now);
        if let Some(ending) = hub.ending(now) {
            return Ok(ending);
        }
        let timeout = if links.speak(&mut hub, now) || !inbox.notify.prepare_to_sleep(&waker) {
            Duration::ZERO
        } else {
            let deadline = hub.deadline(now);
            links.deadline().map_or(deadline, |links| links.min(deadline)).saturating_duration_since(Instant::now())
        };
        match poll.poll(&mut events, Some(timeout)) {
            Ok(()) => events.iter().for_each(|event| links.note(event)),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
}
