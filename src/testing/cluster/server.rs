//! The model's front on real sockets. For each broker one thread accepts, and one thread serves each connection.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::model::{ClientRequest, ClusterModel, ConnectionId, NextStep};
use crate::error::BoxError;
use crate::limits::MAX_EMBEDDED_REQUEST_BYTES;
use crate::sync::lock;

pub(super) const HOST: &str = "127.0.0.1";

/// Accepting fails while the process has no descriptors left, and would spin without a pause.
const ACCEPT_PAUSE: Duration = Duration::from_millis(10);

/// The model behind the one lock that all of a cluster's threads share.
pub(super) struct SharedCluster {
    state: Mutex<ServerState>,
    changed: Condvar,
}

pub(super) struct ServerState {
    pub model: ClusterModel,
    /// Whether the cluster has been dropped, so that its listeners must end.
    pub is_closed: bool,
    sockets: BTreeMap<ConnectionId, Arc<TcpStream>>,
}

impl ServerState {
    /// Stops a broker in the model, and wakes those of its threads that are blocked on their sockets.
    pub(super) fn stop_broker(&mut self, broker: i32) {
        self.model.stop_broker(broker);
        for (_, socket) in self.sockets.extract_if(.., |id, _| !self.model.is_connected(*id)) {
            // This fails only if the client has hung up already.
            let _ = socket.shutdown(Shutdown::Both);
        }
    }
}

impl SharedCluster {
    pub(super) fn new(model: ClusterModel) -> Self {
        let state = ServerState { model, is_closed: false, sockets: BTreeMap::new() };
        Self { state: Mutex::new(state), changed: Condvar::new() }
    }

    /// A test that panics on a wrong name leaves the state whole, so poison is ignored.
    pub(super) fn lock(&self) -> MutexGuard<'_, ServerState> {
        lock(&self.state)
    }

    /// Makes a change that a parked request may be waiting for.
    pub(super) fn change<T>(&self, act: impl FnOnce(&mut ServerState) -> T) -> T {
        let result = act(&mut self.lock());
        self.changed.notify_all();
        result
    }

    /// Sleeps until some change, or until `deadline`.
    fn wait(&self, state: MutexGuard<'_, ServerState>, deadline: Option<Instant>) {
        match deadline {
            Some(deadline) => {
                drop(self.changed.wait_timeout(state, deadline.saturating_duration_since(Instant::now())))
            }
            None => drop(self.changed.wait(state)),
        }
    }
}

/// A broker's listening socket. It keeps its port while the broker is stopped, so that no other socket can take it.
pub(super) struct BrokerListener {
    port: u16,
    thread: Option<JoinHandle<()>>,
}

impl BrokerListener {
    pub(super) fn bind(shared: &Arc<SharedCluster>, broker: i32, port: u16) -> io::Result<Self> {
        let socket = TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
        let port = socket.local_addr()?.port();
        let shared = Arc::clone(shared);
        let thread = broker_thread(broker).spawn(move || accept(&socket, &shared, broker))?;
        Ok(Self { port, thread: Some(thread) })
    }

    pub(super) fn port(&self) -> u16 {
        self.port
    }
}

impl Drop for BrokerListener {
    fn drop(&mut self) {
        // A connection is the one portable way to wake `accept`. If it is refused, the thread has left already.
        let is_woken = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port)).is_ok();
        let thread = self.thread.take();
        if is_woken && let Some(thread) = thread {
            let _ = thread.join();
        }
    }
}

fn broker_thread(broker: i32) -> thread::Builder {
    thread::Builder::new().name(format!("broker-{broker}"))
}

fn accept(listener: &TcpListener, shared: &SharedCluster, broker: i32) {
    thread::scope(|scope| {
        loop {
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
            let Some(id) = state.model.connect(broker) else { continue };
            let socket = Arc::new(socket);
            state.sockets.insert(id, Arc::clone(&socket));
            drop(state);
            let client = AcceptedSocket { shared, broker, id, socket };
            // If no thread can be started, the socket is dropped, which hangs up.
            let _ = broker_thread(broker).spawn_scoped(scope, move || client.run());
        }
    });
}

struct AcceptedSocket<'a> {
    shared: &'a SharedCluster,
    broker: i32,
    id: ConnectionId,
    socket: Arc<TcpStream>,
}

impl AcceptedSocket<'_> {
    fn run(self) {
        let _ = self.socket.set_nodelay(true);
        if let Err(reason) = self.serve()
            && !reason.is::<io::Error>()
        {
            tracing::debug!(broker = self.broker, %reason, "the embedded broker hung up");
        }
    }

    /// Serves requests until the connection ends. It never reads, writes, decodes or encodes under the lock.
    fn serve(&self) -> Result<(), BoxError> {
        let mut request: Option<ClientRequest> = None;
        loop {
            let mut state = self.shared.lock();
            let now = Instant::now();
            let may_end_waits = request.as_ref().is_some_and(|request| request.api.may_end_waits());
            let arrived = request.take();
            if let Some(arrived) = arrived {
                state.model.handle_request(now, self.id, arrived, None);
            }
            let step = state.model.poll(now, self.id);
            if may_end_waits {
                self.shared.changed.notify_all();
            }
            match step {
                NextStep::Wait(deadline) => self.shared.wait(state, deadline),
                NextStep::Close(reason) => return Err(reason.into()),
                NextStep::Read => {
                    drop(state);
                    request = Some(ClientRequest::decode(self.read_frame()?)?);
                }
                NextStep::Write(frame) => {
                    drop(state);
                    (&*self.socket).write_all(&frame.encode()?)?;
                }
            }
        }
    }

    fn read_frame(&self) -> Result<Bytes, BoxError> {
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
}

impl Drop for AcceptedSocket<'_> {
    fn drop(&mut self) {
        let mut state = self.shared.lock();
        state.model.disconnect(self.id);
        state.sockets.remove(&self.id);
    }
}
