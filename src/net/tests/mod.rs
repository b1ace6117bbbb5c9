//! Connections against scripted peers on loopback, for what a real broker cannot be made to do.

mod connections;
mod material;
mod sasl;
mod tls;

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use kafka_protocol::messages as kafka;
use kafka_protocol::protocol::{Encodable, HeaderVersion};
use mio::{Events, Poll, Token, Waker};

use super::error::Cause;
use super::{BlockingConnection, Connection, Connector, NetError, Step};
use crate::config::{Backoff, NetSettings, Security};
use crate::ids::Address;
use crate::wire::{Api, MetadataRequest};

/// Longer than any test should take.
const PATIENCE: Duration = Duration::from_secs(30);

fn settings(security: Security) -> NetSettings {
    let backoff = Backoff { first: Duration::ZERO, max: Duration::ZERO };
    NetSettings {
        bootstrap: Vec::new(),
        client_id: "test".into(),
        request_timeout: PATIENCE,
        setup_timeout: PATIENCE,
        retry_backoff: backoff,
        reconnect_backoff: backoff,
        metadata_max_age: PATIENCE,
        metadata_interval: PATIENCE,
        receive_buffer: None,
        send_buffer: None,
        auto_create_topics: false,
        security,
    }
}

fn connector(security: Security) -> Connector {
    Connector::new(&settings(security)).unwrap()
}

fn refusal(security: Security, address: &Address) -> NetError {
    BlockingConnection::connect(&connector(security), address).err().expect("the connection must fail")
}

/// Gives each connection, with its number, to `script` on a thread of its own.
fn listen(script: impl Fn(usize, TcpStream) + Send + Sync + 'static) -> Address {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = Address { host: "127.0.0.1".into(), port: listener.local_addr().unwrap().port() };
    let script = Arc::new(script);
    thread::spawn(move || {
        for (number, stream) in listener.incoming().enumerate() {
            let script = script.clone();
            thread::spawn(move || script(number, stream.unwrap()));
        }
    });
    address
}

struct Asked {
    key: i16,
    version: i16,
    correlation: i32,
    frame: Vec<u8>,
}

impl Asked {
    fn frame<R: Encodable + HeaderVersion>(&self, reply: &R) -> Vec<u8> {
        let mut body = self.correlation.to_be_bytes().to_vec();
        if R::header_version(self.version) == 1 {
            body.push(0);
        }
        reply.encode(&mut body, self.version).unwrap();
        [&(body.len() as i32).to_be_bytes()[..], &body].concat()
    }
}

fn offer(key: i16, max: i16) -> kafka::api_versions_response::ApiVersion {
    kafka::api_versions_response::ApiVersion::default().with_api_key(key).with_max_version(max)
}

/// The broker's side of a connection.
trait Peer: Read + Write {
    /// `None` once the client has gone. Like a broker, it gives up on an absurd size.
    fn request(&mut self) -> Option<Asked> {
        let mut size = [0; 4];
        self.read_exact(&mut size).ok()?;
        let mut frame = vec![0; Some(u32::from_be_bytes(size) as usize).filter(|size| *size < 100 << 20)?];
        self.read_exact(&mut frame).ok()?;
        let short = |at: usize| i16::from_be_bytes([frame[at], frame[at + 1]]);
        let correlation = i32::from_be_bytes(frame[4..8].try_into().unwrap());
        Some(Asked { key: short(0), version: short(2), correlation, frame })
    }

    fn answer<R: Encodable + HeaderVersion>(&mut self, asked: &Asked, reply: &R) {
        self.write_all(&asked.frame(reply)).unwrap();
    }

    fn greet(&mut self) -> Option<()> {
        let asked = self.request()?;
        assert_eq!(asked.key, Api::ApiVersions.key());
        let offers = vec![offer(3, 12), offer(17, 1), offer(18, 3), offer(36, 1)];
        self.answer(&asked, &kafka::ApiVersionsResponse::default().with_api_keys(offers));
        Some(())
    }

    /// Keeps the connection open until the client closes it.
    fn stay_open(&mut self) {
        while self.read(&mut [0; 1024]).is_ok_and(|count| count > 0) {}
    }
}

impl<T: Read + Write> Peer for T {}

/// An event loop whose clock only the test moves.
struct Harness {
    poll: Poll,
    connection: Connection,
    now: Instant,
}

impl Harness {
    fn dial(security: Security, address: &Address) -> Self {
        let poll = Poll::new().unwrap();
        let now = Instant::now();
        let waker = Arc::new(Waker::new(poll.registry(), Token(1)).unwrap());
        Self { connection: connector(security).dial(address, Token(0), &waker, now), poll, now }
    }

    fn connect(security: Security, address: &Address) -> Self {
        let mut harness = Self::dial(security, address);
        harness.until_idle().unwrap();
        harness
    }

    fn drive(&mut self) -> Result<(), NetError> {
        self.connection.drive(self.poll.registry(), self.now)
    }

    /// Tries `done` after each wake-up, and never otherwise, so that a lost wake-up fails the test.
    fn until<T>(&mut self, mut done: impl FnMut(&mut Self) -> Result<Option<T>, NetError>) -> Result<T, NetError> {
        let mut events = Events::with_capacity(4);
        loop {
            self.drive()?;
            if let Some(value) = done(self)? {
                return Ok(value);
            }
            if !self.connection.is_readable() {
                self.poll.poll(&mut events, Some(PATIENCE)).unwrap();
                assert!(!events.is_empty(), "nothing woke the loop");
                events.iter().filter(|event| event.token() == Token(0)).for_each(|event| self.connection.note(event));
            }
        }
    }

    fn until_idle(&mut self) -> Result<(), NetError> {
        self.until(|harness| Ok(harness.connection.is_idle().then_some(())))
    }

    fn ask(&mut self, parked: Duration) {
        self.connection.send(&MetadataRequest::default(), self.now, parked).unwrap();
    }

    fn reply(&mut self) -> Result<crate::wire::MetadataResponse, NetError> {
        self.until(|harness| harness.connection.receive::<MetadataRequest>(harness.now))
    }

    /// Takes `length` bytes through `read`, in buffers of awkward sizes.
    fn read_raw(&mut self, length: usize) -> Result<Vec<u8>, NetError> {
        let mut bytes = vec![0; length];
        let mut filled = 0;
        let mut random = fastrand::Rng::with_seed(7);
        self.until(|harness| {
            let mut rest = &mut bytes[filled..];
            let mut bufs = Vec::new();
            for most in [5, 0, 300, 70_000].into_iter().take(random.usize(1..=4)) {
                let (buf, later) = rest.split_at_mut(random.usize(..=most).min(rest.len()));
                bufs.push(std::io::IoSliceMut::new(buf));
                rest = later;
            }
            filled += harness.connection.read(&mut bufs)?;
            Ok((filled == length).then_some(()))
        })?;
        Ok(bytes)
    }
}

fn noise(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    bytes
}
