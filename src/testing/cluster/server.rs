//! A broker's sockets: one thread accepts, and one for each connection answers its requests in turn.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes};
use kafka_protocol::messages::{RequestHeader, ResponseHeader};
use kafka_protocol::protocol::Encodable;

use super::api::{self, Call};
use super::fault::{Api, Effect, FaultId};
use super::guard;
use super::state::{Shared, State};
use crate::error::BoxError;
use crate::limits::MAX_EMBEDDED_REQUEST_BYTES;

/// Accepting fails while the process has no descriptors left, and would spin without a pause.
const ACCEPT_PAUSE: Duration = Duration::from_millis(10);

/// Keeps its port while the broker is stopped, so that no other socket can take it.
pub(super) struct Listener {
    port: u16,
    thread: Option<JoinHandle<()>>,
}

impl Listener {
    pub(super) fn bind(shared: &Arc<Shared>, broker: i32, port: u16) -> io::Result<Self> {
        let socket = TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
        let port = socket.local_addr()?.port();
        let shared = Arc::clone(shared);
        let thread = thread::Builder::new().name(format!("broker-{broker}"));
        Ok(Self { port, thread: Some(thread.spawn(move || accept(&socket, &shared, broker))?) })
    }

    pub(super) fn port(&self) -> u16 {
        self.port
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        // A connection is the one portable way to wake `accept`. If it is refused, the thread has left already.
        if TcpStream::connect((Ipv4Addr::LOCALHOST, self.port)).is_ok()
            && let Some(thread) = self.thread.take()
        {
            let _ = thread.join();
        }
    }
}

fn accept(listener: &TcpListener, shared: &Shared, broker: i32) {
    thread::scope(|scope| {
        for number in 0.. {
            let accepted = listener.accept();
            let mut state = shared.lock();
            if state.is_closed {
                return;
            }
            let Ok((socket, _)) = accepted else {
                drop(state);
                thread::sleep(ACCEPT_PAUSE);
                continue;
            };
            if state.broker(broker).is_up {
                let socket = Arc::new(socket);
                state.broker(broker).connections.insert(number, Arc::clone(&socket));
                drop(state);
                let connection = Connection { shared, broker, number, socket, narrowed: HashMap::new() };
                // Without a thread the connection is dropped, which hangs up.
                let _ =
                    thread::Builder::new().name(format!("broker-{broker}")).spawn_scoped(scope, || connection.run());
            }
        }
    });
}

pub(super) struct Connection<'a> {
    pub shared: &'a Shared,
    pub broker: i32,
    number: u64,
    socket: Arc<TcpStream>,
    /// What a fault made this connection's offer.
    narrowed: HashMap<Api, RangeInclusive<i16>>,
}

impl Connection<'_> {
    /// False once the broker has been stopped. A request that waits must then give up.
    pub(super) fn is_open(&self, state: &mut State) -> bool {
        state.broker(self.broker).connections.contains_key(&self.number)
    }

    pub(super) fn versions(&self, api: Api) -> RangeInclusive<i16> {
        let known = api::versions(api);
        let narrowed = self.narrowed.get(&api).unwrap_or(&known);
        *known.start().max(narrowed.start())..=*known.end().min(narrowed.end())
    }

    fn run(mut self) {
        let _ = self.socket.set_nodelay(true);
        let reason = loop {
            if let Err(reason) = self.answer() {
                break reason;
            }
        };
        if !reason.is::<io::Error>() {
            tracing::debug!(broker = self.broker, %reason, "the embedded broker hung up");
        }
    }

    fn read(&self) -> Result<Bytes, BoxError> {
        let mut size = [0; 4];
        (&*self.socket).read_exact(&mut size)?;
        let size = u32::from_be_bytes(size) as usize;
        if size > MAX_EMBEDDED_REQUEST_BYTES {
            return Err(format!("a request of {size} bytes is over the limit of {MAX_EMBEDDED_REQUEST_BYTES}").into());
        }
        let mut frame = vec![0; size];
        (&*self.socket).read_exact(&mut frame)?;
        Ok(frame.into())
    }

    fn answer(&mut self) -> Result<(), BoxError> {
        let mut frame = self.read()?;
        let mut start = &*frame;
        let (key, version) = (start.try_get_i16()?, start.try_get_i16()?);
        let api = *Api::ALL.iter().find(|api| api.key() as i16 == key).ok_or_else(|| format!("unknown API {key}"))?;
        let header: RequestHeader = guard::decode(&mut frame, api.key().request_header_version(version))?;
        let (fault, effect) = self.arrive(api).unzip();
        if api != Api::ApiVersions && !self.versions(api).contains(&version) {
            return Err(format!("{api:?} version {version} was not offered").into());
        }
        if let Some(Effect::Disconnect) = effect {
            return Err("a scripted disconnect".into());
        }

        let mut reply = vec![0; 4];
        ResponseHeader::default()
            .with_correlation_id(header.correlation_id)
            .encode(&mut reply, api.key().response_header_version(version))?;
        let call = Call { connection: self, version, effect: effect.as_ref() };
        if !api::answer(api, &call, frame, &mut reply)? {
            return Ok(());
        }
        let size = i32::try_from(reply.len() - 4)?;
        reply[..4].copy_from_slice(&size.to_be_bytes());
        self.send(&reply, fault.zip(effect))
    }

    fn arrive(&mut self, api: Api) -> Option<(FaultId, Effect)> {
        let mut state = self.shared.lock();
        *state.requests.entry(api).or_default() += 1;
        if api == Api::ApiVersions {
            let narrow = |&api| Some((api, state.script.narrow(api, self.broker)?));
            self.narrowed = Api::ALL.iter().filter_map(narrow).collect();
        }
        state.script.strike(api, self.broker)
    }

    fn send(&self, reply: &[u8], fault: Option<(FaultId, Effect)>) -> Result<(), BoxError> {
        let (now, later) = reply.split_at(match fault {
            Some((_, Effect::Hold)) => 0,
            Some((_, Effect::Cut | Effect::Stall)) => reply.len() / 2,
            _ => reply.len(),
        });
        (&*self.socket).write_all(now)?;
        match fault {
            Some((_, Effect::Cut)) => return Err("a scripted cut".into()),
            Some((id, Effect::Hold | Effect::Stall)) => self.park(None, |state| state.script.is_lifted(id)),
            Some((_, Effect::Throttle(time))) => self.park(Instant::now().checked_add(time), |_| false),
            _ => {}
        }
        Ok((&*self.socket).write_all(later)?)
    }

    /// Waits until `is_over` says so, the deadline passes or the broker stops.
    pub(super) fn park(&self, deadline: Option<Instant>, mut is_over: impl FnMut(&mut State) -> bool) {
        let mut state = self.shared.lock();
        while !is_over(&mut state) && self.is_open(&mut state) && deadline.is_none_or(|at| Instant::now() < at) {
            state = self.shared.wait(state, deadline);
        }
    }
}

impl Drop for Connection<'_> {
    fn drop(&mut self) {
        self.shared.lock().broker(self.broker).connections.remove(&self.number);
    }
}
