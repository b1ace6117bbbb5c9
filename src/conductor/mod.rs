//! The thread for all that is not fetching or handling: metadata, placement, the group and commits.
//!
//! The [`Hub`] holds the state machines and has no socket, thread or clock. This module gives it those.

mod calls;
mod fleet;
mod hub;
mod links;
mod listing;
mod roster;
#[cfg(test)]
mod simulation;
mod talk;
mod watchdog;

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use mio::{Events, Poll, Token};

use self::fleet::Fleet;
use self::hub::Hub;
use self::links::Links;
use crate::config::Settings;
use crate::error::{Error, ErrorKind, catch};
use crate::net::Connector;
use crate::ring::{Account, Lease, Mailbox, Post, ToConductor, ToWorker, poll_waker};
use crate::stats::status::State;
use crate::stats::{Board, WorkerGauges};

const WAKER: Token = Token(0);

/// The conductor's ties to one worker or stream.
#[derive(Clone)]
pub(crate) struct Crew {
    pub post: Post<ToWorker>,
    pub account: Arc<Account>,
    pub gauges: Arc<WorkerGauges>,
}

/// The conductor's ties to the other threads.
#[derive(Clone)]
pub(crate) struct Wiring {
    pub settings: Arc<Settings>,
    pub board: Arc<Board>,
    /// To its own mailbox, for fetchers.
    pub conductor: Post<ToConductor>,
    pub crew: Vec<Crew>,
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
pub(crate) fn conduct(wiring: &Wiring, connector: Connector, mailbox: Mailbox<ToConductor>) -> Ending {
    let ending = catch("the conductor", || drive(wiring, connector, &mailbox)).and_then(|ending| {
        ending.map_err(|error| Error::new(ErrorKind::Io, "cannot wait for sockets").caused_by(error))
    });
    let ending = ending.unwrap_or_else(|error| {
        wiring.board.post().thread_died = true;
        Ending { outcome: Err(error), exited: vec![false; wiring.crew.len()] }
    });
    wiring.board.post().state = State::Stopped;
    wiring.crew.iter().for_each(|worker| worker.post.send_urgent(ToWorker::Finish(ending.outcome.clone())));
    for message in mailbox.batch() {
        if let ToConductor::Commit(_, promise) = message {
            promise.settle(ending.outcome.clone());
        }
    }
    ending
}

fn drive(wiring: &Wiring, connector: Connector, mailbox: &Mailbox<ToConductor>) -> io::Result<Ending> {
    let mut poll = Poll::new()?;
    let interrupt = Arc::new(mio::Waker::new(poll.registry(), WAKER)?);
    let (waker, mut events) = (poll_waker(&interrupt), Events::with_capacity(64));
    let mut hub = Hub::new(wiring.clone(), fastrand::u64(..), Instant::now());
    let mut links = Links::new(connector.clone(), interrupt, wiring.settings.net.reconnect_backoff);
    let mut fleet = Fleet::new(wiring.clone(), connector);
    loop {
        let now = Instant::now();
        mailbox.bell.answer();
        // No more than are there now, so that busy streams cannot keep the sockets waiting.
        mailbox.batch().for_each(|message| hub.handle_message(message, now));
        links.listen(&mut hub, poll.registry(), now);
        hub.step(now);
        fleet.run_errands(&mut hub, now);
        if let Some(ending) = hub.ending(now) {
            return Ok(ending);
        }
        let timeout = if links.speak(&mut hub, now) || !mailbox.bell.arm(&waker) {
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
