//! Stands between clients and brokers on loopback, and delays or tampers with replies.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread;

const HOST: &str = "127.0.0.1";

/// The key of the Fetch API.
pub const FETCH: i16 = 1;

/// What a proxy does with connections and replies.
pub trait Middlebox: Send + Sync + 'static {
    /// Whether to take a new connection. The proxy hangs up on it otherwise.
    fn admit(&self) -> bool {
        true
    }

    /// Passes on one reply, size included, to a request of the API `key`. An error cuts the connection.
    fn pass_on(&self, key: i16, reply: Vec<u8>, client: &TcpStream) -> io::Result<()>;
}

struct Tamperer<F>(F);

impl<F: Fn(i16, &mut Vec<u8>) + Send + Sync + 'static> Middlebox for Tamperer<F> {
    fn pass_on(&self, key: i16, mut reply: Vec<u8>, mut client: &TcpStream) -> io::Result<()> {
        let size = reply.len();
        self.0(key, &mut reply);
        client.write_all(&reply)?;
        if reply.len() < size { Err(io::ErrorKind::ConnectionAborted.into()) } else { Ok(()) }
    }
}

pub struct Proxy(Arc<Shared>);

struct Shared {
    /// Each broker's port, and the one that stands in for it.
    ports: Vec<(u16, u16)>,
    middlebox: Arc<dyn Middlebox>,
    reveals_brokers: AtomicBool,
    is_closed: AtomicBool,
}

impl Proxy {
    /// `tamper` gets each reply, size included, with its API's key. Shortening one cuts the connection after it.
    pub fn start(bootstrap: &str, tamper: impl Fn(i16, &mut Vec<u8>) + Send + Sync + 'static) -> Self {
        Self::through(bootstrap, Arc::new(Tamperer(tamper)))
    }

    pub fn through(bootstrap: &str, middlebox: Arc<dyn Middlebox>) -> Self {
        let brokers = bootstrap.split(',').map(|address| address.rsplit_once(':').unwrap().1.parse::<u16>().unwrap());
        let listeners: Vec<_> = brokers.map(|port| (port, TcpListener::bind((HOST, 0)).unwrap())).collect();
        let shared = Arc::new(Shared {
            ports: listeners.iter().map(|(port, listener)| (*port, listener.local_addr().unwrap().port())).collect(),
            middlebox,
            reveals_brokers: AtomicBool::new(false),
            is_closed: AtomicBool::new(false),
        });
        for (port, listener) in listeners {
            let shared = Arc::clone(&shared);
            thread::spawn(move || {
                for client in listener.incoming().take_while(|_| !shared.is_closed.load(Relaxed)).flatten() {
                    let shared = Arc::clone(&shared);
                    thread::spawn(move || shared.relay(&client, port));
                }
            });
        }
        Self(shared)
    }

    pub fn bootstrap(&self) -> String {
        self.0.ports.iter().map(|(_, port)| format!("{HOST}:{port}")).collect::<Vec<_>>().join(",")
    }

    /// Leaves the brokers' own addresses in replies from now on, so that to a client they all seem to have moved.
    pub fn reveal_brokers(&self) {
        self.0.reveals_brokers.store(true, Relaxed);
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.0.is_closed.store(true, Relaxed);
        for &(_, port) in &self.0.ports {
            drop(TcpStream::connect((HOST, port)));
        }
    }
}

impl Shared {
    fn relay(&self, client: &TcpStream, port: u16) -> io::Result<()> {
        if !self.middlebox.admit() {
            return Ok(());
        }
        let broker = &TcpStream::connect((HOST, port))?;
        client.set_nodelay(true).and(broker.set_nodelay(true))?;
        let hang_up = || [client, broker].map(|socket| socket.shutdown(Shutdown::Both));
        let (asked, apis) = mpsc::channel();
        let pass_requests = move || -> io::Result<()> {
            loop {
                let request = read_frame(client)?;
                let _ = asked.send(i16::from_be_bytes([request[4], request[5]]));
                (&*broker).write_all(&request)?;
            }
        };
        let pass_replies = || -> io::Result<()> {
            loop {
                let mut reply = read_frame(broker)?;
                let key = apis.recv().unwrap();
                if !self.reveals_brokers.load(Relaxed) {
                    // A Fetch names brokers only at its end, and the records before that take long to search.
                    let first = if key == FETCH { reply.len().saturating_sub(1024) } else { 0 };
                    self.readdress(&mut reply[first..]);
                }
                self.middlebox.pass_on(key, reply, client)?;
            }
        };
        thread::scope(|scope| {
            scope.spawn(move || (pass_requests(), hang_up()));
            let _ = (pass_replies(), hang_up());
        });
        Ok(())
    }

    /// In every reply that names a broker, its port follows its host as four bytes.
    fn readdress(&self, reply: &mut [u8]) {
        for at in HOST.len()..reply.len().saturating_sub(3) {
            if reply[at] == 0 && reply[..at].ends_with(HOST.as_bytes()) {
                let named = u16::from_be_bytes([reply[at + 2], reply[at + 3]]);
                if let Some((_, ours)) = self.ports.iter().find(|(port, _)| *port == named) {
                    reply[at + 2..at + 4].copy_from_slice(&ours.to_be_bytes());
                }
            }
        }
    }
}

fn read_frame(mut socket: &TcpStream) -> io::Result<Vec<u8>> {
    let mut size = [0; 4];
    socket.read_exact(&mut size)?;
    let mut frame = size.to_vec();
    frame.resize(4 + u32::from_be_bytes(size) as usize, 0);
    socket.read_exact(&mut frame[4..])?;
    Ok(frame)
}
