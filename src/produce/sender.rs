//! The producer's thread: it carries the outbox's requests over one connection per leader, and one for questions.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use mio::{Events, Poll, Token};

use super::inbox::Inbox;
use super::outbox::{Outbox, Question};
use super::queue::Pending;
use super::stopped;
use crate::config::{Backoff, NetSettings};
use crate::error::{Error, ErrorKind};
use crate::ids::{Address, BrokerId};
use crate::net::{Connection, Connector, NetError};
use crate::wire::{InitProducerIdRequest, MetadataRequest, ProduceRequest, ProduceResponse};

pub(super) const WAKER: Token = Token(usize::MAX);

pub(super) struct Sender {
    poll: Poll,
    connector: Connector,
    bootstrap: Vec<Address>,
    reconnect_backoff: Backoff,
    inbox: Arc<Inbox>,
    outbox: Outbox,
    /// A peer's token is its place here. The first is for questions.
    peers: Vec<Peer>,
    leaders: BTreeMap<BrokerId, Address>,
    /// Counts the addresses that questions have been put to.
    dials: usize,
}

#[derive(Default)]
struct Peer {
    leader: Option<BrokerId>,
    connection: Option<Connection>,
    asked: Option<Asked>,
    failures: u32,
    dial_at: Option<Instant>,
}

enum Asked {
    Metadata(Instant),
    ProducerId,
    Produce(Vec<i32>),
}

impl Sender {
    pub(super) fn new(
        poll: Poll,
        connector: Connector,
        settings: &NetSettings,
        inbox: Arc<Inbox>,
        outbox: Outbox,
    ) -> Self {
        let (bootstrap, reconnect_backoff) = (settings.bootstrap.clone(), settings.reconnect_backoff);
        let (peers, leaders) = (vec![Peer::default()], BTreeMap::new());
        Self { poll, connector, bootstrap, reconnect_backoff, inbox, outbox, peers, leaders, dials: 0 }
    }

    pub(super) fn run(mut self) {
        let error = match self.serve() {
            Ok(()) => stopped(),
            Err(error) => Error::new(ErrorKind::Io, "the producer cannot wait for its sockets").caused_by(error),
        };
        let now = Instant::now();
        (0..self.peers.len()).for_each(|at| self.hang_up(at, now));
        self.outbox.fail_until(now, &error);
        self.inbox.settle(self.outbox.take_settled(), None);
    }

    fn serve(&mut self) -> io::Result<()> {
        let (mut events, mut arrived) = (Events::with_capacity(64), Vec::new());
        loop {
            let orders = self.inbox.take(&mut arrived);
            let now = Instant::now();
            let clock = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_millis() as i64);
            for (mut message, done) in arrived.drain(..) {
                message.timestamp.get_or_insert(clock);
                self.outbox.push(Pending { message, done, since: now });
            }

            // Every reply and failure first: each may give any other connection something to send.
            self.each_peer(now, |sender, at| sender.listen(at, now));
            self.outbox.step(now);
            let hung_up = self.each_peer(now, |sender, at| sender.speak(at, now, orders.hurry));
            self.inbox.settle(self.outbox.take_settled(), self.outbox.trouble());
            if orders.close_by.is_some_and(|by| self.outbox.is_empty() || now >= by) {
                return Ok(());
            }

            let peers = self.peers.iter().filter_map(|peer| match &peer.connection {
                Some(connection) => connection.deadline(),
                None => peer.dial_at.filter(|at| *at > now),
            });
            let own = [self.outbox.deadline(now, orders.hurry), orders.close_by, hung_up.then_some(now)];
            let until = peers.chain(own.into_iter().flatten()).min();
            match self.poll.poll(&mut events, until.map(|until| until.saturating_duration_since(Instant::now()))) {
                Err(error) if error.kind() != io::ErrorKind::Interrupted => return Err(error),
                _ => {}
            }
            for event in &events {
                if let Some(Peer { connection: Some(connection), .. }) = self.peers.get_mut(event.token().0) {
                    connection.note(event);
                }
            }
        }
    }

    /// True if a connection failed.
    fn each_peer(&mut self, now: Instant, work: impl Fn(&mut Self, usize) -> Result<(), NetError>) -> bool {
        let mut failed = false;
        for at in 0..self.peers.len() {
            if let Err(error) = work(self, at) {
                self.hang_up(at, now);
                let peer = &mut self.peers[at];
                peer.failures += 1;
                peer.dial_at = Some(now + self.reconnect_backoff.after(peer.failures));
                let fatal = error.is_fatal();
                self.outbox.handle_failure(now, peer.leader, error.into(), fatal);
                failed = true;
            }
        }
        failed
    }

    fn hang_up(&mut self, at: usize, now: Instant) {
        self.peers[at].connection = None;
        if let Some(Asked::Produce(sent)) = self.peers[at].asked.take() {
            self.outbox.handle_produce(now, &sent, &ProduceResponse::default());
        }
    }

    fn listen(&mut self, at: usize, now: Instant) -> Result<(), NetError> {
        let (peer, outbox) = (&mut self.peers[at], &mut self.outbox);
        let Some(connection) = &mut peer.connection else { return Ok(()) };
        connection.drive(self.poll.registry(), now)?;
        let answered = match &peer.asked {
            None => None,
            Some(Asked::Metadata(asked_at)) => {
                connection.receive::<MetadataRequest>(now)?.map(|reply| outbox.handle_metadata(now, *asked_at, reply))
            }
            Some(Asked::ProducerId) => {
                connection.receive::<InitProducerIdRequest>(now)?.map(|reply| outbox.handle_producer_id(now, &reply))
            }
            Some(Asked::Produce(sent)) => {
                connection.receive::<ProduceRequest>(now)?.map(|reply| outbox.handle_produce(now, sent, &reply))
            }
        };
        if answered.is_some() {
            peer.failures = 0;
            if let Some(Asked::Metadata(_)) = peer.asked.take() {
                self.learn_brokers(now);
            }
        }
        Ok(())
    }

    /// Gives every broker a peer, and hangs up on one whose address has changed.
    fn learn_brokers(&mut self, now: Instant) {
        for (id, address) in self.outbox.brokers().to_vec() {
            match self.leaders.insert(id, address.clone()) {
                None => self.peers.push(Peer { leader: Some(id), ..Peer::default() }),
                Some(old) if old != address => {
                    if let Some(at) = self.peers.iter().position(|peer| peer.leader == Some(id)) {
                        self.hang_up(at, now);
                    }
                }
                Some(_) => {}
            }
        }
        // The broker has disowned the cluster, so the next question goes to a bootstrap address.
        if self.outbox.brokers().is_empty() {
            self.hang_up(0, now);
        }
    }

    fn speak(&mut self, at: usize, now: Instant, hurry: bool) -> Result<(), NetError> {
        let peer = &mut self.peers[at];
        let Some(connection) = &mut peer.connection else { return self.dial(at, now) };
        if !connection.is_idle() {
            return Ok(());
        }
        if let Some(leader) = peer.leader {
            if let Some((request, sent)) = self.outbox.produce(now, leader, hurry) {
                peer.asked = Some(Asked::Produce(sent));
                connection.send(&request, now, Duration::ZERO)?;
            }
        } else if let Some(question) = self.outbox.question(now) {
            peer.asked = Some(match question {
                Question::Metadata(request) => {
                    connection.send(&request, now, Duration::ZERO).map(|_| Asked::Metadata(now))?
                }
                Question::ProducerId => connection
                    .send(&InitProducerIdRequest::default(), now, Duration::ZERO)
                    .map(|_| Asked::ProducerId)?,
            });
        }
        Ok(())
    }

    /// Connects, if there is something to say.
    fn dial(&mut self, at: usize, now: Instant) -> Result<(), NetError> {
        let peer = &mut self.peers[at];
        if peer.dial_at.is_some_and(|at| now < at) {
            return Ok(());
        }
        let address = match peer.leader {
            Some(leader) if self.outbox.needs(leader) => self.leaders.get(&leader),
            None if self.outbox.question(now).is_some() => {
                let known = self.outbox.brokers().iter().map(|(_, address)| address);
                let choices: Vec<_> = self.bootstrap.iter().chain(known).collect();
                self.dials += 1;
                (self.dials - 1).checked_rem(choices.len()).map(|turn| choices[turn])
            }
            _ => None,
        };
        let Some(address) = address else { return Ok(()) };
        let connection = self.connector.dial(address, Token(at), &self.inbox.waker, now);
        peer.connection.insert(connection).drive(self.poll.registry(), now)
    }
}

/// Also runs after a panic, so that no caller waits for a thread that is gone.
impl Drop for Sender {
    fn drop(&mut self) {
        self.inbox.end();
    }
}
