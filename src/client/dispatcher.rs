//! Carries a state machine's requests to brokers and their responses back. The conductor and the producer use it.
//!
//! The state machine says which peers it wants and what to send to each. The dispatcher keeps one connection to each
//! of them in its pool, and waits longer before each new attempt at a peer that keeps failing.

use std::collections::BTreeMap;
use std::time::Instant;

use super::network::{Network, Sockets, Transport};
use super::{CloseReason, ClusterCache, ConnectionPool, Peer, PoolEvent, Request, Response};
use crate::config::Backoff;
use crate::error::Error;
use crate::ids::Address;
use crate::wire::Versions;

/// A state machine that makes requests of a cluster.
pub(crate) trait Caller {
    /// The cache says where each peer is. The dispatcher tells it of every connection that opens or closes.
    fn cluster(&mut self) -> &mut ClusterCache;

    /// The peers to connect to. It is called after every idle connection has been offered a request.
    fn peers_wanted(&mut self, now: Instant) -> Vec<Peer>;

    /// The next request for a peer whose connection is idle.
    fn poll_request(&mut self, peer: Peer, versions: &Versions, now: Instant) -> Option<Request>;

    /// A request to send behind those that the peer has yet to answer. Responses come in the order of the requests.
    fn poll_pipelined(&mut self, _peer: Peer, _now: Instant) -> Option<Request> {
        None
    }

    fn handle_response(&mut self, peer: Peer, response: Response, now: Instant);

    /// Any request in flight to the peer is lost. The cache hears of it after this call.
    fn handle_closed(&mut self, peer: Peer, reason: &CloseReason, now: Instant);
}

pub(crate) struct Dispatcher<N: Network = Sockets> {
    pool: ConnectionPool<Peer, N>,
    backoff: Backoff,
    /// The last attempt at each peer that has been dialled.
    attempts: BTreeMap<Peer, DialAttempt>,
    /// When the first of the wanted peers that are backing off may be dialled.
    next_dial: Option<Instant>,
    /// The peer that was last asked for metadata. The one after it is offered the next request first.
    last_metadata_peer: Option<Peer>,
}

struct DialAttempt {
    address: Address,
    /// Failures since the peer last answered.
    failures: u32,
    retry_at: Instant,
}

impl<N: Network> Dispatcher<N> {
    pub(crate) fn new(network: N, backoff: Backoff) -> Self {
        Self {
            pool: ConnectionPool::new(network),
            backoff,
            attempts: BTreeMap::new(),
            next_dial: None,
            last_metadata_peer: None,
        }
    }

    /// Tells the caller what has connected, answered or failed.
    pub(crate) fn receive(&mut self, caller: &mut impl Caller, now: Instant) {
        self.pool.drive(now);
        while let Some((peer, event)) = self.pool.next_event() {
            match event {
                PoolEvent::Connected => caller.cluster().handle_connected(peer),
                PoolEvent::Response(response) => {
                    if let Some(attempt) = self.attempts.get_mut(&peer) {
                        attempt.failures = 0;
                    }
                    caller.handle_response(peer, response, now);
                }
                PoolEvent::Closed(reason) => {
                    self.back_off(peer, &reason, now);
                    report_close(caller, peer, &reason, now);
                }
            }
        }
    }

    /// Sends the caller's requests, and opens and closes connections as it wants.
    ///
    /// It returns when the dispatcher next has work, which is `now` if the caller has heard something to act on.
    pub(crate) fn transmit(&mut self, caller: &mut impl Caller, now: Instant) -> Option<Instant> {
        if self.close_unwanted(caller, now) {
            return Some(now);
        }
        self.send_requests(caller, now);
        self.send_pipelined(caller, now);
        // The caller must hear of a failed write before that peer is dialled again.
        if !self.pool.has_events() {
            self.dial_wanted(caller, now);
        }
        self.pool.deadline(now).into_iter().chain(self.next_dial).min()
    }

    /// Returns whether it closed any.
    fn close_unwanted(&mut self, caller: &mut impl Caller, now: Instant) -> bool {
        let cluster = caller.cluster();
        let is_unwanted =
            |peer: &Peer| cluster.is_hanging_up(*peer) || cluster.address(*peer) != self.pool.address(*peer);
        let unwanted: Vec<Peer> = self.pool.keys().filter(is_unwanted).collect();
        cluster.clear_hangups();
        for &peer in &unwanted {
            self.pool.close(peer);
            report_close(caller, peer, &CloseReason::Routine, now);
        }
        !unwanted.is_empty()
    }

    fn send_requests(&mut self, caller: &mut impl Caller, now: Instant) {
        let (earlier, later): (Vec<_>, Vec<_>) =
            self.pool.keys().partition(|peer| Some(*peer) <= self.last_metadata_peer);
        for peer in later.into_iter().chain(earlier) {
            let Some(connection) = self.pool.connection(peer).filter(|connection| connection.is_idle()) else {
                continue;
            };
            let Some(request) = caller.poll_request(peer, connection.versions(), now) else { continue };
            if let Request::Metadata(_) = request {
                self.last_metadata_peer = Some(peer);
            }
            self.pool.send(peer, &request, now);
        }
    }

    fn send_pipelined(&mut self, caller: &mut impl Caller, now: Instant) {
        let peers: Vec<Peer> = self.pool.keys().collect();
        for peer in peers {
            while self.pool.connection(peer).is_some_and(|connection| connection.can_pipeline())
                && let Some(request) = caller.poll_pipelined(peer, now)
            {
                self.pool.send(peer, &request, now);
            }
        }
    }

    fn dial_wanted(&mut self, caller: &mut impl Caller, now: Instant) {
        self.next_dial = None;
        for peer in caller.peers_wanted(now) {
            if self.pool.address(peer).is_some() {
                continue;
            }
            let Some(address) = caller.cluster().address(peer).cloned() else { continue };
            let first_attempt = || DialAttempt { address: address.clone(), failures: 0, retry_at: now };
            let attempt = self.attempts.entry(peer).or_insert_with(first_attempt);
            if attempt.address == address && now < attempt.retry_at {
                self.next_dial = self.next_dial.into_iter().chain([attempt.retry_at]).min();
                continue;
            }
            attempt.address.clone_from(&address);
            attempt.retry_at = now;
            match self.idle_seed_at(&address) {
                Some(seed) if !matches!(peer, Peer::Seed(_)) => {
                    self.pool.rename(seed, peer);
                    report_close(caller, seed, &CloseReason::Routine, now);
                }
                _ => self.pool.dial(peer, &address, now),
            }
        }
    }

    /// A bootstrap address is often a broker's own, and its connection is about to be closed anyway.
    fn idle_seed_at(&mut self, address: &Address) -> Option<Peer> {
        let is_seed_there = |peer: &Peer| matches!(peer, Peer::Seed(_)) && self.pool.address(*peer) == Some(address);
        let seed = self.pool.keys().find(is_seed_there)?;
        self.pool.connection(seed)?.is_idle().then_some(seed)
    }

    fn back_off(&mut self, peer: Peer, reason: &CloseReason, now: Instant) {
        let Some(attempt) = self.attempts.get_mut(&peer) else { return };
        attempt.failures = match reason {
            CloseReason::Routine => 1,
            _ => attempt.failures.saturating_add(1),
        };
        attempt.retry_at = now + self.backoff.after(attempt.failures);
    }
}

impl Dispatcher<Sockets> {
    /// Sleeps until a connection needs attention, the sockets' waker fires, or `until` has passed.
    pub(crate) fn wait(&mut self, until: Option<Instant>, now: Instant) -> Result<(), Error> {
        self.pool.wait(until, now)
    }
}

fn report_close(caller: &mut impl Caller, peer: Peer, reason: &CloseReason, now: Instant) {
    caller.handle_closed(peer, reason, now);
    caller.cluster().handle_closed(peer, reason, now);
}
