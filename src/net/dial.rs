//! Opens a TCP connection to the first of a host's addresses that accepts one.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use mio::net::TcpStream;
use mio::{Interest, Registry, Token};
use socket2::{SockRef, TcpKeepalive};

use super::error::Cause;
use super::socket::Socket;
use crate::config::NetSettings;
use crate::limits::KEEPALIVE_AFTER;

pub(super) struct Dial {
    untried: std::vec::IntoIter<SocketAddr>,
    attempt: Option<Attempt>,
    token: Token,
    give_up: Instant,
}

struct Attempt {
    stream: TcpStream,
    /// An event has come since the last look.
    has_event: bool,
    /// When to try the next address, if there is one. A silent address must not use up the time of the others.
    move_on: Option<Instant>,
}

impl Dial {
    pub(super) fn new(addresses: Vec<SocketAddr>, token: Token, give_up: Instant) -> Self {
        Self { untried: addresses.into_iter(), attempt: None, token, give_up }
    }

    pub(super) fn note(&mut self) {
        if let Some(attempt) = &mut self.attempt {
            attempt.has_event = true;
        }
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.attempt.as_ref()?.move_on
    }

    pub(super) fn drive(
        &mut self,
        settings: &NetSettings,
        registry: &Registry,
        now: Instant,
    ) -> Result<Option<Socket>, Cause> {
        let mut failure = io::Error::other("the name has no address");
        if let Some(mut attempt) = self.attempt.take() {
            match attempt.is_connected() {
                Ok(true) => return Ok(Some(Socket::new(attempt.stream))),
                Ok(false) if attempt.move_on.is_none_or(|at| now < at) => {
                    self.attempt = Some(attempt);
                    return Ok(None);
                }
                Ok(false) => {}
                Err(error) => failure = error,
            }
        }
        while let Some(address) = self.untried.next() {
            match open(address, settings, registry, self.token) {
                Ok(stream) => {
                    let others = self.untried.len() as u32;
                    let allowed = self.give_up.saturating_duration_since(now) / (others + 1);
                    self.attempt =
                        Some(Attempt { stream, has_event: false, move_on: (others > 0).then(|| now + allowed) });
                    return Ok(None);
                }
                Err(error) => failure = error,
            }
        }
        Err(Cause::Io(Arc::new(failure)))
    }
}

impl Attempt {
    fn is_connected(&mut self) -> io::Result<bool> {
        if !self.has_event {
            return Ok(false);
        }
        self.has_event = false;
        if let Some(error) = self.stream.take_error()? {
            return Err(error);
        }
        match self.stream.peer_addr() {
            // TCP joins a socket to itself if the kernel happens to pick the port of a local broker that is down.
            Ok(peer) if peer == self.stream.local_addr()? => Err(ErrorKind::ConnectionRefused.into()),
            Ok(_) => Ok(true),
            Err(error) if error.kind() == ErrorKind::NotConnected => Ok(false),
            Err(error) => Err(error),
        }
    }
}

fn open(address: SocketAddr, settings: &NetSettings, registry: &Registry, token: Token) -> io::Result<TcpStream> {
    let mut stream = TcpStream::connect(address)?;
    let socket = SockRef::from(&stream);
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE_AFTER))?;
    if let Some(size) = settings.receive_buffer {
        socket.set_recv_buffer_size(size)?;
    }
    if let Some(size) = settings.send_buffer {
        socket.set_send_buffer_size(size)?;
    }
    registry.register(&mut stream, token, Interest::READABLE | Interest::WRITABLE)?;
    Ok(stream)
}
