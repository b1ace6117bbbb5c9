//! Stands between members and brokers on loopback, and tampers with replies.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread;

const HOST: &str = "127.0.0.1";

type Tamper = dyn Fn(i16, &mut Vec<u8>) + Send + Sync;

pub struct Proxy(Arc<Shared>);

struct Shared {
    /// Each broker's port, and the one that stands in for it.
    ports: Vec<(u16, u16)>,
    tamper: Box<Tamper>,
    is_closed: AtomicBool,
}

impl Proxy {
    /// `tamper` gets each reply, size included, with its API's key. Shortening one cuts the connection after it.
    pub fn start(bootstrap: &str, tamper: impl Fn(i16, &mut Vec<u8>) + Send + Sync + 'static) -> Self {
        let brokers = bootstrap.split(',').map(|address| address.rsplit_once(':').unwrap().1.parse::<u16>().unwrap());
        let listeners: Vec<_> = brokers.map(|port| (port, TcpListener::bind((HOST, 0)).unwrap())).collect();
        let shared = Arc::new(Shared {
            ports: listeners.iter().map(|(port, listener)| (*port, listener.local_addr().unwrap().port())).collect(),
            tamper: Box::new(tamper),
            is_closed: AtomicBool::new(false),
        });
        for (port, listener) in listeners {
            let shared = Arc::clone(&shared);
            thread::spawn(move || {
                for member in listener.incoming().take_while(|_| !shared.is_closed.load(Relaxed)).flatten() {
                    let shared = Arc::clone(&shared);
                    thread::spawn(move || shared.relay(&member, port));
                }
            });
        }
        Self(shared)
    }

    pub fn bootstrap(&self) -> String {
        self.0.ports.iter().map(|(_, port)| format!("{HOST}:{port}")).collect::<Vec<_>>().join(",")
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
    fn relay(&self, member: &TcpStream, port: u16) -> io::Result<()> {
        let broker = &TcpStream::connect((HOST, port))?;
        member.set_nodelay(true).and(broker.set_nodelay(true))?;
        let hang_up = || [member, broker].map(|socket| socket.shutdown(Shutdown::Both));
        let (asked, apis) = mpsc::channel();
        let pass_requests = move || -> io::Result<()> {
            loop {
                let request = read_frame(member)?;
                let _ = asked.send(i16::from_be_bytes([request[4], request[5]]));
                (&*broker).write_all(&request)?;
            }
        };
        let pass_replies = || -> io::Result<()> {
            loop {
                let mut reply = read_frame(broker)?;
                let size = reply.len();
                self.readdress(&mut reply);
                (self.tamper)(apis.recv().unwrap(), &mut reply);
                (&*member).write_all(&reply)?;
                if reply.len() < size {
                    return Ok(());
                }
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
