//! What a connection pool runs on: real sockets, or the simulation's stand-in for them.

use std::io::{self, IoSliceMut};
use std::sync::Arc;
use std::time::{Duration, Instant};

use mio::{Events, Poll, Token, Waker};

use crate::error::{Error, ErrorKind};
use crate::ids::Address;
use crate::net::{Connection, Connector, NetError, Sent};
use crate::wire::{self, Versions};

/// Opens connections and moves their bytes.
pub(crate) trait Network {
    type Connection: Transport;

    /// Starts to connect, without blocking.
    fn dial(&mut self, address: &Address, now: Instant) -> Self::Connection;

    /// Advances the connection's setup and writes, and enforces its timeouts.
    fn drive(&mut self, connection: &mut Self::Connection, now: Instant) -> Result<(), NetError>;

    /// How many more connections may be opened that nothing depends on. It is negative if some should be closed.
    fn spare_connections() -> isize {
        isize::MAX
    }
}

/// One connection. [`Connection`] documents each method.
pub(crate) trait Transport {
    fn is_established(&self) -> bool;
    fn is_idle(&self) -> bool;
    fn can_pipeline(&self) -> bool {
        false
    }
    fn versions(&self) -> &Versions;
    fn deadline(&self) -> Option<Instant>;
    fn send<R: wire::ApiRequest>(&mut self, request: &R, now: Instant, hold_time: Duration) -> Result<Sent, NetError>;
    fn receive<R: wire::ApiRequest>(&mut self, now: Instant) -> Result<Option<R::Response>, NetError>;

    fn is_readable(&self) -> bool;
    fn read(&mut self, buffers: &mut [IoSliceMut<'_>]) -> Result<usize, NetError>;
    fn end_reply(&mut self);
}

/// The file descriptors that optional connections always leave free: enough for probes, sinks and a few more brokers.
#[cfg(unix)]
const SPARE_DESCRIPTORS: isize = 32;

/// The token of the waker. Those of connections count up from it.
const WAKER: Token = Token(0);

/// The sockets of one thread, and the poll on which that thread sleeps.
pub(crate) struct Sockets {
    connector: Connector,
    poll: Poll,
    events: Events,
    waker: Arc<Waker>,
    last_token: Token,
}

impl Sockets {
    pub(crate) fn new(connector: Connector) -> io::Result<Self> {
        let poll = Poll::new()?;
        let waker = Arc::new(Waker::new(poll.registry(), WAKER)?);
        Ok(Self { connector, poll, events: Events::with_capacity(64), waker, last_token: WAKER })
    }

    /// Lets another thread end a wait.
    pub(crate) fn waker(&self) -> &Arc<Waker> {
        &self.waker
    }

    /// Sleeps until a socket is ready, the waker fires or `until` has passed.
    pub(super) fn wait(&mut self, until: Option<Instant>) -> Result<&Events, Error> {
        let timeout = until.map(|until| until.saturating_duration_since(Instant::now()));
        match self.poll.poll(&mut self.events, timeout) {
            Ok(()) => {}
            Err(error) if error.kind() == io::ErrorKind::Interrupted => self.events.clear(),
            Err(error) => return Err(Error::new(ErrorKind::Io, "cannot wait for sockets").caused_by(error)),
        }
        Ok(&self.events)
    }
}

impl Network for Sockets {
    type Connection = Connection;

    fn dial(&mut self, address: &Address, now: Instant) -> Connection {
        self.last_token.0 += 1;
        self.connector.dial(address, self.last_token, &self.waker, now)
    }

    fn drive(&mut self, connection: &mut Connection, now: Instant) -> Result<(), NetError> {
        connection.drive(self.poll.registry(), now)
    }

    /// A quarter of the process's file descriptors, and at least `SPARE_DESCRIPTORS`, are left for what is needed.
    #[cfg(unix)]
    fn spare_connections() -> isize {
        let Ok((limit, _)) = rlimit::Resource::NOFILE.get() else { return isize::MAX };
        let limit = isize::try_from(limit).unwrap_or(isize::MAX);
        let in_use = match std::fs::read_dir("/dev/fd") {
            Ok(descriptors) => descriptors.count() as isize,
            Err(error) if error.kind() == io::ErrorKind::NotFound => 0,
            Err(_) => limit,
        };
        limit - in_use - SPARE_DESCRIPTORS.max(limit / 4)
    }
}

impl Transport for Connection {
    fn is_established(&self) -> bool {
        Connection::is_established(self)
    }

    fn is_idle(&self) -> bool {
        Connection::is_idle(self)
    }

    fn can_pipeline(&self) -> bool {
        Connection::can_pipeline(self)
    }

    fn versions(&self) -> &Versions {
        Connection::versions(self)
    }

    fn deadline(&self) -> Option<Instant> {
        Connection::deadline(self)
    }

    fn send<R: wire::ApiRequest>(&mut self, request: &R, now: Instant, hold_time: Duration) -> Result<Sent, NetError> {
        Connection::send(self, request, now, hold_time)
    }

    fn receive<R: wire::ApiRequest>(&mut self, now: Instant) -> Result<Option<R::Response>, NetError> {
        Connection::receive::<R>(self, now)
    }

    fn is_readable(&self) -> bool {
        Connection::is_readable(self)
    }

    fn read(&mut self, buffers: &mut [IoSliceMut<'_>]) -> Result<usize, NetError> {
        Connection::read(self, buffers)
    }

    fn end_reply(&mut self) {
        Connection::end_reply(self);
    }
}
