//! The connections of one thread. The conductor, the producer and each fetcher have a pool of their own.
//!
//! The pool dials, drives and waits, and says why a connection has closed. Its owner decides when to dial, and names
//! each connection with a key, so that a broker can have any number of them.
//!
//! A thread's loop calls [`drive`](ConnectionPool::drive), takes the events, sends on the connections that are idle,
//! and then calls [`wait`](ConnectionPool::wait).

use std::collections::{BTreeMap, VecDeque};
use std::time::Instant;

use super::network::{Network, Sockets, Transport};
use super::rpc::{Request, Response, ResponseReader};
use crate::error::Error;
use crate::ids::Address;
use crate::net::{NetError, Step};

/// What has happened on a connection.
#[derive(Debug)]
pub(crate) enum PoolEvent {
    /// Setup has finished, with TLS and SASL if they are configured.
    Connected,
    Response(Response),
    /// The connection has left the pool, and any request on it is lost.
    Closed(CloseReason),
}

/// Why a connection has closed.
#[derive(Debug)]
pub(crate) enum CloseReason {
    /// It was no longer wanted, or it was idle. Brokers close connections that go unused.
    Routine,
    /// It failed before its setup had finished.
    Refused(Error),
    /// It failed with a request in flight.
    Broken(Error),
    /// Trying again with the same settings cannot help.
    Fatal(Error),
}

impl CloseReason {
    pub(crate) fn error(&self) -> Option<&Error> {
        match self {
            Self::Routine => None,
            Self::Refused(error) | Self::Broken(error) | Self::Fatal(error) => Some(error),
        }
    }

    fn classify(error: NetError, was_connected: bool) -> Self {
        if error.is_fatal() {
            Self::Fatal(error.into())
        } else if !was_connected {
            Self::Refused(error.into())
        } else if error.step() == Step::Request {
            Self::Broken(error.into())
        } else {
            Self::Routine
        }
    }
}

pub(crate) struct ConnectionPool<K, N: Network = Sockets> {
    network: N,
    open: BTreeMap<K, Pooled<N::Connection>>,
    events: VecDeque<(K, PoolEvent)>,
}

struct Pooled<T> {
    address: Address,
    connection: T,
    /// Whether `PoolEvent::Connected` has been queued.
    is_connected: bool,
    /// One for each request from [`ConnectionPool::send`] that is in flight, oldest first.
    readers: VecDeque<ResponseReader<T>>,
}

impl<K: Copy + Ord, N: Network> ConnectionPool<K, N> {
    pub(crate) fn new(network: N) -> Self {
        Self { network, open: BTreeMap::new(), events: VecDeque::new() }
    }

    /// Starts to connect. The key must not be in use.
    pub(crate) fn dial(&mut self, key: K, address: &Address, now: Instant) {
        tracing::debug!(%address, "connecting");
        let connection = self.network.dial(address, now);
        let pooled = Pooled { address: address.clone(), connection, is_connected: false, readers: VecDeque::new() };
        let replaced = self.open.insert(key, pooled);
        debug_assert!(replaced.is_none(), "two connections have one key");
    }

    /// Closes a connection that is no longer wanted. No event tells of that, and those still queued for it are dropped.
    pub(crate) fn close(&mut self, key: K) {
        if let Some(pooled) = self.open.remove(&key) {
            tracing::debug!(address = %pooled.address, "closing a connection that is no longer needed");
        }
        self.events.retain(|(other, _)| *other != key);
    }

    /// Puts an idle connection to another use, which saves the round trips of a new one. It is reported as connected.
    pub(crate) fn rename(&mut self, old: K, new: K) {
        if let Some(pooled) = self.open.remove(&old) {
            self.open.insert(new, pooled);
            self.events.push_back((new, PoolEvent::Connected));
        }
    }

    /// The keys of all connections in order, including those that are still being set up.
    pub(crate) fn keys(&self) -> impl Iterator<Item = K> {
        self.open.keys().copied()
    }

    /// The address that was dialled, if the key is in use.
    pub(crate) fn address(&self, key: K) -> Option<&Address> {
        self.open.get(&key).map(|pooled| &pooled.address)
    }

    /// A connection whose setup has finished.
    ///
    /// A fetcher sends on it directly, and streams the response into its own buffers. It passes any error to
    /// [`fail`](Self::fail).
    pub(crate) fn connection(&mut self, key: K) -> Option<&mut N::Connection> {
        self.open.get_mut(&key).filter(|pooled| pooled.is_connected).map(|pooled| &mut pooled.connection)
    }

    /// Sends on a connection that is idle or can pipeline. The response or the failure comes as an event.
    pub(crate) fn send(&mut self, key: K, request: &Request, now: Instant) {
        let Some(pooled) = self.open.get_mut(&key) else { return };
        tracing::trace!(address = %pooled.address, api = %request.api(), "sending a request");
        match request.send(&mut pooled.connection, now) {
            Ok(reader) => pooled.readers.push_back(reader),
            Err(error) => self.fail(key, error),
        }
    }

    /// Removes a connection that has failed, and queues the event that says why.
    pub(crate) fn fail(&mut self, key: K, error: NetError) {
        if let Some(pooled) = self.open.remove(&key) {
            self.events.push_back((key, pooled.closed_by(error)));
        }
    }

    /// Advances every connection, and queues what has happened. Call it after each wait.
    pub(crate) fn drive(&mut self, now: Instant) {
        self.open.retain(|&key, pooled| {
            let driven = self.network.drive(&mut pooled.connection, now).and_then(|()| {
                while let Some(event) = pooled.poll_event(now)? {
                    self.events.push_back((key, event));
                }
                Ok(())
            });
            match driven {
                Ok(()) => true,
                Err(error) => {
                    self.events.push_back((key, pooled.closed_by(error)));
                    false
                }
            }
        });
    }

    pub(crate) fn next_event(&mut self) -> Option<(K, PoolEvent)> {
        self.events.pop_front()
    }

    pub(crate) fn has_events(&self) -> bool {
        !self.events.is_empty()
    }

    /// When to drive the pool even if nothing arrives. The time may have passed already.
    pub(crate) fn deadline(&self, now: Instant) -> Option<Instant> {
        if self.has_events() {
            return Some(now);
        }
        self.open.values().filter_map(|pooled| pooled.connection.deadline()).min()
    }
}

impl<K: Copy + Ord> ConnectionPool<K, Sockets> {
    /// Sleeps until a connection needs attention, the sockets' waker fires, or `until` has passed.
    pub(crate) fn wait(&mut self, until: Option<Instant>, now: Instant) -> Result<(), Error> {
        // No event repeats the news of bytes that were left unread.
        let has_unread = self.open.values().any(|pooled| pooled.connection.is_readable());
        let own_deadline = if has_unread { Some(now) } else { self.deadline(now) };
        for event in self.network.wait(until.into_iter().chain(own_deadline).min())? {
            if let Some(pooled) = self.open.values_mut().find(|pooled| pooled.connection.token() == event.token()) {
                pooled.connection.note(event);
            }
        }
        Ok(())
    }
}

impl<T: Transport> Pooled<T> {
    fn poll_event(&mut self, now: Instant) -> Result<Option<PoolEvent>, NetError> {
        if !self.is_connected && self.connection.is_established() {
            self.is_connected = true;
            tracing::debug!(address = %self.address, "connected");
            return Ok(Some(PoolEvent::Connected));
        }
        let Some(read) = self.readers.front() else { return Ok(None) };
        let response = read(&mut self.connection, now)?;
        if response.is_some() {
            self.readers.pop_front();
            tracing::trace!(address = %self.address, "received a response");
        }
        Ok(response.map(PoolEvent::Response))
    }

    fn closed_by(&self, error: NetError) -> PoolEvent {
        tracing::debug!("a connection closed: {error}");
        PoolEvent::Closed(CloseReason::classify(error, self.is_connected))
    }
}
