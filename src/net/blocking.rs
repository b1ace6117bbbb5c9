//! A connection with an event loop of its own, for callers that may block.

use std::io::ErrorKind;
use std::sync::Arc;
use std::time::{Duration, Instant};

use mio::{Events, Poll, Token, Waker};

use super::connection::Connection;
use super::connector::{Connector, Credentials};
use super::error::{NetError, Step};
use super::link::Sent;
use super::task::Task;
use crate::ids::Address;
use crate::wire::ApiRequest;

const SOCKET: Token = Token(0);
const WAKER: Token = Token(1);

/// Every call ends by the setup or the request timeout. After an error, connect again.
pub(crate) struct BlockingConnection {
    poll: Poll,
    events: Events,
    address: Address,
    connection: Connection,
}

impl BlockingConnection {
    /// [`NetError::step`] tells how far a failed attempt came.
    pub(crate) fn connect(connector: &Connector, address: &Address) -> Result<Self, NetError> {
        Self::open(address, |waker| connector.dial(address, SOCKET, waker, Instant::now()))
    }

    /// Connects with `credentials` in place of the configured ones.
    pub(super) fn probe(connector: &Connector, address: &Address, credentials: Credentials) -> Result<Self, NetError> {
        Self::open(address, |waker| {
            let helpers = connector.helpers(waker);
            let credentials = Task::finished(Ok(credentials));
            Connection::new(connector.clone(), address, SOCKET, helpers, credentials, Instant::now()).without_probes()
        })
    }

    #[cfg(any(test, feature = "cli"))]
    pub(crate) fn versions(&self) -> &crate::wire::Versions {
        self.connection.versions()
    }

    /// First waits out any throttle and renews the SASL session if that is due.
    pub(crate) fn call<R: ApiRequest>(&mut self, request: &R) -> Result<R::Response, NetError> {
        self.send(request)?;
        loop {
            if let Some(reply) = self.connection.receive::<R>(Instant::now())? {
                return Ok(reply);
            }
            self.turn(self.connection.deadline())?;
        }
    }

    /// Like `call`, for a small Fetch: returns the reply undecoded, from its size on.
    #[cfg(feature = "cli")]
    pub(crate) fn call_raw<R: ApiRequest>(&mut self, request: &R) -> Result<(Sent, Vec<u8>), NetError> {
        let sent = self.send(request)?;
        let mut frame = Vec::new();
        let mut piece = [0; 4096];
        let length = |frame: &[u8]| frame.first_chunk().map_or(4, |size| 4 + u32::from_be_bytes(*size) as usize);
        // Past the limit it returns what it has, for the decoder to refuse.
        while frame.len() < length(&frame) && length(&frame) <= crate::limits::MAX_REPLY_BYTES {
            match self.connection.read(&mut [std::io::IoSliceMut::new(&mut piece)])? {
                0 => self.turn(self.connection.deadline())?,
                count => frame.extend_from_slice(&piece[..count]),
            }
        }
        self.connection.end_reply();
        Ok((sent, frame))
    }

    fn send<R: ApiRequest>(&mut self, request: &R) -> Result<Sent, NetError> {
        // The broker may have closed the connection since the last call.
        self.turn(Some(Instant::now()))?;
        self.wait_until_idle()?;
        self.connection.send(request, Instant::now(), Duration::ZERO)
    }

    fn open(address: &Address, dial: impl FnOnce(&Arc<Waker>) -> Connection) -> Result<Self, NetError> {
        let failed =
            |error: std::io::Error| NetError { address: address.clone(), step: Step::Tcp, cause: error.into() };
        let poll = Poll::new().map_err(failed)?;
        let connection = dial(&Arc::new(Waker::new(poll.registry(), WAKER).map_err(failed)?));
        let mut client = Self { poll, events: Events::with_capacity(4), address: address.clone(), connection };
        client.wait_until_idle()?;
        Ok(client)
    }

    fn wait_until_idle(&mut self) -> Result<(), NetError> {
        while !self.connection.is_idle() {
            self.turn(self.connection.deadline())?;
        }
        Ok(())
    }

    fn turn(&mut self, until: Option<Instant>) -> Result<(), NetError> {
        let wait = until.map(|until| until.saturating_duration_since(Instant::now()));
        if let Err(error) = self.poll.poll(&mut self.events, wait)
            && error.kind() != ErrorKind::Interrupted
        {
            return Err(NetError { address: self.address.clone(), step: self.connection.step(), cause: error.into() });
        }
        self.events.iter().filter(|event| event.token() == SOCKET).for_each(|event| self.connection.note(event));
        self.connection.drive(self.poll.registry(), Instant::now())
    }
}
