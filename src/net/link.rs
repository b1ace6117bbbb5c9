//! Requests and replies over an open socket. A broker answers in the order in which it was asked.

use std::collections::VecDeque;
use std::io::IoSliceMut;
use std::time::{Duration, Instant};

use super::error::Cause;
use super::socket::Socket;
use super::tls::TlsSession;
use crate::config::NetSettings;
use crate::limits::{KEPT_BUFFER_BYTES, KIB, MAX_SETUP_REPLY_BYTES};
use crate::wire::{self, ApiRequest, WireError};

/// The first correlation id spells an empty line. An HTTP server on the port then answers the first request at once,
/// where it would otherwise wait for the end of a request line.
const FIRST_CORRELATION: i32 = i32::from_be_bytes(*b"\r\n\r\n");

/// What a reply to a request must be decoded with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Sent {
    pub version: i16,
    pub correlation: i32,
}

pub(super) struct Link {
    pub socket: Socket,
    tls: Option<TlsSession>,
    client_id: String,
    next_correlation: i32,
    pending: Option<PendingRequest>,
    /// The requests that were sent behind the pending one.
    pipelined: VecDeque<Sent>,
    /// `inbox[..filled]` is the reply so far, with its size, and any bytes of the replies behind it.
    inbox: Vec<u8>,
    filled: usize,
    /// The peer has sent one whole reply, so it is a broker.
    recognised: bool,
}

struct PendingRequest {
    sent: Sent,
    /// When the request was sent, or when bytes of it or of its reply last moved.
    last_progress: Instant,
    /// When the connection was last driven. Bytes that have moved since then count as having moved at that time.
    last_check: Instant,
    /// The longest silence.
    allowed: Duration,
}

impl Link {
    pub(super) fn new(socket: Socket, tls: Option<TlsSession>, settings: &NetSettings) -> Self {
        Self {
            socket,
            tls,
            client_id: settings.client_id.clone(),
            next_correlation: FIRST_CORRELATION,
            pending: None,
            pipelined: VecDeque::new(),
            inbox: Vec::new(),
            filled: 0,
            recognised: false,
        }
    }

    pub(super) fn is_encrypted(&self) -> bool {
        self.tls.is_some()
    }

    /// True once requests may be sent.
    pub(super) fn handshake(&mut self) -> Result<bool, Cause> {
        self.tls.as_mut().map_or(Ok(true), |tls| tls.handshake(&mut self.socket))
    }

    /// When the request in flight times out, if there is one. A reply that keeps arriving never does, however slowly.
    pub(super) fn due(&self) -> Option<Instant> {
        let pending = self.pending.as_ref()?;
        let since = if self.socket.has_moved_bytes { pending.last_check } else { pending.last_progress };
        Some(since + pending.allowed)
    }

    pub(super) fn check_due(&mut self, now: Instant) -> Result<(), Cause> {
        // Bytes that wait to be read may finish the reply, and then it is this thread that is late.
        let is_readable = self.is_readable();
        let Some(pending) = &mut self.pending else { return Ok(()) };
        if self.socket.has_moved_bytes {
            self.socket.has_moved_bytes = false;
            pending.last_progress = pending.last_check;
        }
        pending.last_check = now;
        if now >= pending.last_progress + pending.allowed && !is_readable {
            return Err(Cause::TimedOut(pending.allowed));
        }
        Ok(())
    }

    pub(super) fn is_readable(&self) -> bool {
        self.socket.is_readable() || self.tls.as_ref().is_some_and(TlsSession::has_buffered)
    }

    pub(super) fn send<R: ApiRequest>(
        &mut self,
        request: &R,
        version: i16,
        now: Instant,
        allowed: Duration,
    ) -> Result<Sent, Cause> {
        let sent = Sent { version, correlation: self.next_correlation };
        self.next_correlation = sent.correlation.checked_add(1).unwrap_or(0);
        match self.pending {
            None => self.pending = Some(PendingRequest { sent, last_progress: now, last_check: now, allowed }),
            Some(_) => self.pipelined.push_back(sent),
        }
        match &mut self.tls {
            None => wire::encode_request(&mut self.socket.outbox, request, version, sent.correlation, &self.client_id),
            Some(tls) => {
                // The inbox is free beyond what has come of a reply.
                self.inbox.truncate(self.filled);
                wire::encode_request(&mut self.inbox, request, version, sent.correlation, &self.client_id);
                tls.write(&mut self.socket, &self.inbox[self.filled..])?;
            }
        }
        self.socket.flush_or_listen()?;
        Ok(sent)
    }

    pub(super) fn read(&mut self, bufs: &mut [IoSliceMut<'_>]) -> Result<usize, Cause> {
        read(&mut self.socket, &mut self.tls, bufs)
    }

    /// The reply in flight, once all of it has come.
    pub(super) fn receive<R: ApiRequest>(&mut self, limit: usize) -> Result<Option<R::Response>, Cause> {
        let Some(PendingRequest { sent, .. }) = self.pending else { return Ok(None) };
        let length = loop {
            let length =
                self.inbox[..self.filled].first_chunk().map(|size| self.length::<R>(*size, limit)).transpose()?;
            match length {
                Some(length) if self.filled > length && self.pipelined.is_empty() => {
                    return Err(self.unreadable("more came than its size says"));
                }
                Some(length) if self.filled >= length => break length,
                _ if !self.is_readable() => return Ok(None),
                _ => {}
            }
            if self.filled == self.inbox.len() {
                // A size is only a claim, so the buffer follows the bytes that really come.
                self.inbox.resize((self.filled * 2).min(length.unwrap_or(usize::MAX)).max(4 * KIB), 0);
            }
            self.filled +=
                read(&mut self.socket, &mut self.tls, &mut [IoSliceMut::new(&mut self.inbox[self.filled..])])?;
        };
        let reply = wire::decode_response::<R>(&self.inbox[4..length], sent.version, sent.correlation)
            .map_err(|error| self.unreadable(error))?;
        self.recognised = true;
        match (self.pipelined.pop_front(), &mut self.pending) {
            (Some(next), Some(pending)) => {
                pending.sent = next;
                self.inbox.copy_within(length..self.filled, 0);
                self.filled -= length;
            }
            _ => self.end_reply(),
        }
        Ok(Some(reply))
    }

    pub(super) fn end_reply(&mut self) {
        self.pending = None;
        self.filled = 0;
        self.inbox.truncate(KEPT_BUFFER_BYTES);
        self.inbox.shrink_to(KEPT_BUFFER_BYTES);
        // A broker says nothing unasked.
        self.socket.assume_drained();
    }

    /// Notices a close while no request is in flight.
    pub(super) fn watch(&mut self) -> Result<(), Cause> {
        match self.read(&mut [IoSliceMut::new(&mut [0])])? {
            0 => Ok(()),
            _ => Err(Cause::Malformed("bytes came that no request asked for".into())),
        }
    }

    /// The length of the frame that begins with `size`, those four bytes included.
    fn length<R: ApiRequest>(&self, size: [u8; 4], limit: usize) -> Result<usize, Cause> {
        let claimed = i32::from_be_bytes(size);
        let limit = if self.recognised { limit } else { MAX_SETUP_REPLY_BYTES };
        match usize::try_from(claimed) {
            Ok(claimed) if claimed <= limit => Ok(4 + claimed),
            _ if self.recognised => Err(self.unreadable(WireError::Size { api: R::API, size: claimed })),
            _ => Err(foreign_protocol(size)),
        }
    }

    fn unreadable(&self, why: impl ToString) -> Cause {
        if self.recognised { Cause::Malformed(why.to_string()) } else { Cause::NotKafka(why.to_string()) }
    }
}

fn read(socket: &mut Socket, tls: &mut Option<TlsSession>, bufs: &mut [IoSliceMut<'_>]) -> Result<usize, Cause> {
    match tls {
        None => socket.read(bufs),
        Some(tls) => tls.read(socket, bufs),
    }
}

/// What a peer speaks, judged by first bytes that are not a Kafka frame's.
pub(super) fn foreign_protocol(first: [u8; 4]) -> Cause {
    match &first {
        // An alert or a handshake record.
        [0x15 | 0x16, 3, ..] => Cause::ExpectsTls,
        // Some servers send a bad request's error page without a status line.
        b"HTTP" | [b'<', ..] => Cause::Http,
        _ => Cause::NotKafka(format!("it began with \"{}\"", first.escape_ascii())),
    }
}
