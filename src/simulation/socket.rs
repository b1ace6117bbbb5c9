//! The client's end of a connection. The real connection pools run on these in place of sockets.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::io::{self, IoSliceMut};
use std::rc::{Rc, Weak};
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes};

use crate::client::network::{Network, Transport};
use crate::config::NetSettings;
use crate::ids::Address;
use crate::net::{NetError, Sent, Step};
use crate::wire::{self, Versions};

/// Numbers the sockets of a run in the order in which they were dialled.
pub(super) type SocketId = u64;

/// What a socket asks of the network.
pub(super) enum SocketCall {
    Dial { process: usize, broker: i32, receiver: Weak<RefCell<ReceiveBuffer>> },
    Write(Bytes),
    Close,
}

/// The calls that sockets have made since the network last looked.
#[derive(Default)]
pub(super) struct SocketCalls {
    pub queue: VecDeque<(SocketId, SocketCall)>,
    last_id: SocketId,
}

/// Tells one thread that its sockets need it, as its poll would.
#[derive(Default)]
pub(super) struct SocketEvents {
    has_event: Cell<bool>,
    unread_bytes: Cell<usize>,
}

impl SocketEvents {
    pub(super) fn is_ready(&self) -> bool {
        self.has_event.get() || self.unread_bytes.get() > 0
    }

    pub(super) fn clear(&self) {
        self.has_event.set(false);
    }
}

/// What the network has brought to one socket.
pub(super) struct ReceiveBuffer {
    events: Rc<SocketEvents>,
    /// The broker's offer, from the end of setup until the socket takes it.
    versions: Option<Versions>,
    unread: VecDeque<Bytes>,
    last_arrival: Instant,
    is_reset: bool,
}

impl ReceiveBuffer {
    pub(super) fn establish(&mut self, versions: Versions) {
        self.versions = Some(versions);
        self.events.has_event.set(true);
    }

    pub(super) fn deliver(&mut self, bytes: Bytes, now: Instant) {
        self.events.unread_bytes.update(|unread| unread + bytes.len());
        self.unread.push_back(bytes);
        self.last_arrival = now;
    }

    pub(super) fn reset(&mut self) {
        self.is_reset = true;
        self.events.has_event.set(true);
    }

    /// Takes the next bytes, up to `limit`.
    fn take(&mut self, limit: usize) -> Option<Bytes> {
        let first = self.unread.front_mut()?;
        let bytes = first.split_to(limit.min(first.len()));
        self.unread.pop_front_if(|rest| rest.is_empty());
        self.events.unread_bytes.update(|unread| unread - bytes.len());
        Some(bytes)
    }
}

/// Opens the sockets of one thread.
pub(super) struct VirtualSockets {
    pub process: usize,
    pub settings: NetSettings,
    pub calls: Rc<RefCell<SocketCalls>>,
    pub events: Rc<SocketEvents>,
}

impl Network for VirtualSockets {
    type Connection = VirtualSocket;

    fn dial(&mut self, address: &Address, now: Instant) -> VirtualSocket {
        let received = Rc::new(RefCell::new(ReceiveBuffer {
            events: Rc::clone(&self.events),
            versions: None,
            unread: VecDeque::new(),
            last_arrival: now,
            is_reset: false,
        }));
        let mut calls = self.calls.borrow_mut();
        calls.last_id += 1;
        let id = calls.last_id;
        let receiver = Rc::downgrade(&received);
        calls.queue.push_back((id, SocketCall::Dial { process: self.process, broker: address.port.into(), receiver }));
        VirtualSocket {
            id,
            address: address.clone(),
            request_timeout: self.settings.request_timeout,
            calls: Rc::clone(&self.calls),
            received,
            state: SocketState::Connecting { due: now + self.settings.setup_timeout },
            versions: Versions::default(),
            last_correlation: 0,
            frame: Vec::new(),
        }
    }

    fn drive(&mut self, socket: &mut VirtualSocket, now: Instant) -> Result<(), NetError> {
        let offer = socket.received.borrow_mut().versions.take();
        if let Some(versions) = offer {
            socket.versions = versions;
            socket.state = SocketState::Idle;
        }
        // Bytes that came before a reset or a timeout can still be read.
        if socket.is_readable() {
            return Ok(());
        }
        if socket.received.borrow().is_reset {
            return Err(socket.error(io::ErrorKind::ConnectionReset));
        }
        if socket.deadline().is_some_and(|deadline| now >= deadline) {
            return Err(socket.error(io::ErrorKind::TimedOut));
        }
        Ok(())
    }
}

#[derive(Clone, Copy)]
enum SocketState {
    Connecting {
        due: Instant,
    },
    Idle,
    /// The first byte of the reply is due by then, and each later one within the request timeout of the last.
    AwaitingReply {
        sent: Sent,
        due: Instant,
    },
}

pub(super) struct VirtualSocket {
    id: SocketId,
    address: Address,
    request_timeout: Duration,
    calls: Rc<RefCell<SocketCalls>>,
    received: Rc<RefCell<ReceiveBuffer>>,
    state: SocketState,
    versions: Versions,
    last_correlation: i32,
    /// The part that has come of a reply that is read whole.
    frame: Vec<u8>,
}

impl VirtualSocket {
    fn error(&self, kind: io::ErrorKind) -> NetError {
        let step = match self.state {
            SocketState::Connecting { .. } => Step::Tcp,
            SocketState::Idle => Step::Idle,
            SocketState::AwaitingReply { .. } => Step::Request,
        };
        NetError::simulated(&self.address, step, kind)
    }
}

impl Transport for VirtualSocket {
    fn is_established(&self) -> bool {
        !matches!(self.state, SocketState::Connecting { .. })
    }

    fn is_idle(&self) -> bool {
        matches!(self.state, SocketState::Idle)
    }

    fn versions(&self) -> &Versions {
        &self.versions
    }

    fn deadline(&self) -> Option<Instant> {
        let received = self.received.borrow();
        match self.state {
            _ if received.is_reset => Some(received.last_arrival),
            SocketState::Connecting { due } => Some(due),
            SocketState::Idle => None,
            SocketState::AwaitingReply { due, .. } => Some(due.max(received.last_arrival + self.request_timeout)),
        }
    }

    fn send<R: wire::ApiRequest>(&mut self, request: &R, now: Instant, hold_time: Duration) -> Result<Sent, NetError> {
        assert!(self.is_idle(), "{} was sent on a connection that is not idle", R::API);
        self.last_correlation += 1;
        let version = self.versions.pick(request).expect("the brokers speak what the scenario needs");
        let sent = Sent { version, correlation: self.last_correlation };
        let mut frame = Vec::new();
        wire::encode_request(&mut frame, request, sent.version, sent.correlation, "pinlane");
        self.calls.borrow_mut().queue.push_back((self.id, SocketCall::Write(frame.into())));
        self.state = SocketState::AwaitingReply { sent, due: now + hold_time + self.request_timeout };
        Ok(sent)
    }

    fn receive<R: wire::ApiRequest>(&mut self, _: Instant) -> Result<Option<R::Response>, NetError> {
        let SocketState::AwaitingReply { sent, .. } = self.state else { return Ok(None) };
        while let Some(bytes) = self.received.borrow_mut().take(usize::MAX) {
            self.frame.extend_from_slice(&bytes);
        }
        let mut body = &self.frame[..];
        let size = body.try_get_u32();
        if size.ok() != Some(body.len() as u32) {
            return Ok(None);
        }
        let response = wire::decode_response::<R>(body, sent.version, sent.correlation).expect("the reply is valid");
        self.end_reply();
        Ok(Some(response))
    }

    fn is_readable(&self) -> bool {
        !self.received.borrow().unread.is_empty()
    }

    fn read(&mut self, buffers: &mut [IoSliceMut<'_>]) -> Result<usize, NetError> {
        let mut received = self.received.borrow_mut();
        let mut total = 0;
        for buffer in buffers {
            let mut filled = 0;
            while filled < buffer.len() {
                let Some(bytes) = received.take(buffer.len() - filled) else { break };
                buffer[filled..][..bytes.len()].copy_from_slice(&bytes);
                filled += bytes.len();
            }
            total += filled;
        }
        Ok(total)
    }

    fn end_reply(&mut self) {
        assert!(!self.is_readable(), "a reply was ended before its last byte was read");
        self.frame.clear();
        self.state = SocketState::Idle;
    }
}

impl Drop for VirtualSocket {
    fn drop(&mut self) {
        let received = self.received.borrow();
        let never_read: usize = received.unread.iter().map(Bytes::len).sum();
        received.events.unread_bytes.update(|unread| unread - never_read);
        self.calls.borrow_mut().queue.push_back((self.id, SocketCall::Close));
    }
}
