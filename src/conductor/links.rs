//! The conductor's own connections. A waiting Fetch would delay all else, so it shares none with a fetcher.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use mio::event::Event;
use mio::{Registry, Token};

use super::hub::{Closure, Hub};
use super::talk::{Listener, Question};
use crate::client::Peer;
use crate::config::Backoff;
use crate::ids::Address;
use crate::net::{Connection, Connector, NetError};

pub(super) struct Links {
    connector: Connector,
    waker: Arc<mio::Waker>,
    backoff: Backoff,
    open: BTreeMap<Peer, Link>,
    /// Failures in a row at an address, and when to dial again.
    failed: BTreeMap<Peer, (Address, u32, Instant)>,
    next_dial: Option<Instant>,
    tokens: usize,
    /// The last to be asked for metadata. The next in order is asked next.
    last_asked: Option<Peer>,
}

struct Link {
    address: Address,
    token: Token,
    connection: Connection,
    is_up: bool,
    listener: Option<Listener>,
}

impl Links {
    pub(super) fn new(connector: Connector, waker: Arc<mio::Waker>, backoff: Backoff) -> Self {
        let (open, failed) = (BTreeMap::new(), BTreeMap::new());
        Self { connector, waker, backoff, open, failed, next_dial: None, tokens: 0, last_asked: None }
    }

    pub(super) fn note(&mut self, event: &Event) {
        if let Some(link) = self.open.values_mut().find(|link| link.token == event.token()) {
            link.connection.note(event);
        }
    }

    /// Tells the hub what has connected, answered or failed.
    pub(super) fn listen(&mut self, hub: &mut Hub, registry: &Registry, now: Instant) {
        let mut failures = Vec::new();
        for (&peer, link) in &mut self.open {
            let outcome = link.connection.drive(registry, now).and_then(|()| {
                if link.connection.is_established() && !std::mem::replace(&mut link.is_up, true) {
                    hub.handle_connected(peer);
                }
                link.listener.map_or(Ok(None), |listener| listener(&mut link.connection, now))
            });
            match outcome {
                Ok(None) => {}
                Ok(Some(answer)) => {
                    link.listener = None;
                    self.failed.remove(&peer);
                    hub.handle_answer(peer, answer, now);
                }
                Err(error) => failures.push((peer, error)),
            }
        }
        failures.into_iter().for_each(|(peer, error)| self.fail(peer, error, hub, now));
    }

    /// Sends what the hub has to ask, and opens and closes connections. True if the hub has news to act on.
    pub(super) fn speak(&mut self, hub: &mut Hub, now: Instant) -> bool {
        let count = self.open.len();
        for peer in self.open.keys().copied().collect::<Vec<_>>() {
            if hub.take_hangup(peer) || hub.address(peer) != Some(&self.open[&peer].address) {
                self.open.remove(&peer);
                hub.handle_closed(peer, Closure::Routine, now);
            }
        }
        if self.open.len() < count {
            return true;
        }
        let (earlier, later): (Vec<_>, Vec<_>) = self.open.keys().partition(|peer| Some(**peer) <= self.last_asked);
        for peer in later.into_iter().chain(earlier) {
            let Some(link) = self.open.get_mut(&peer).filter(|link| link.is_up && link.connection.is_idle()) else {
                continue;
            };
            let Some(question) = hub.poll_question(peer, link.connection.versions(), now) else { continue };
            if let Question::Metadata(_) = question {
                self.last_asked = Some(peer);
            }
            match question.send(&mut link.connection, now) {
                Ok(listener) => link.listener = Some(listener),
                Err(error) => {
                    self.fail(peer, error, hub, now);
                    return true;
                }
            }
        }
        self.dial(hub, now);
        false
    }

    fn dial(&mut self, hub: &mut Hub, now: Instant) {
        self.next_dial = None;
        for peer in hub.peers_wanted(now) {
            let Some(address) = hub.address(peer).filter(|_| !self.open.contains_key(&peer)).cloned() else { continue };
            if let Some((_, _, time)) =
                self.failed.get(&peer).filter(|(tried, _, time)| *tried == address && *time > now)
            {
                self.next_dial = self.next_dial.into_iter().chain([*time]).min();
                continue;
            }
            self.tokens += 1;
            let token = Token(self.tokens);
            let connection = self.connector.dial(&address, token, &self.waker, now);
            self.open.insert(peer, Link { address, token, connection, is_up: false, listener: None });
        }
    }

    fn fail(&mut self, peer: Peer, error: NetError, hub: &mut Hub, now: Instant) {
        let Some(link) = self.open.remove(&peer) else { return };
        tracing::debug!("a connection closed: {error}");
        let before = self.failed.get(&peer).map_or(0, |(_, failures, _)| *failures);
        let (failures, closure) = match (link.is_up, link.listener) {
            _ if error.is_fatal() => (before.saturating_add(1), Closure::Fatal(error.into())),
            (true, None) => (1, Closure::Routine), // A broker closes connections that go unused.
            (true, Some(_)) => (before.saturating_add(1), Closure::Broken(error.into())),
            (false, _) => (before.saturating_add(1), Closure::Refused(error.into())),
        };
        self.failed.insert(peer, (link.address, failures, now + self.backoff.after(failures)));
        hub.handle_closed(peer, closure, now);
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.open.values().filter_map(|link| link.connection.deadline()).chain(self.next_dial).min()
    }
}
