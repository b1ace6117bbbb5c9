//! A long network link: `link DEVICE ROUND_TRIP_MS [LABEL]`, run in a network namespace of its own.
//!
//! The program makes a TUN device and prints `ready`. Each IPv4 packet that the kernel sends through the device comes
//! back half a round trip later with its two addresses swapped, which changes no checksum. So the address at the
//! device's far end reaches this same host, as if from afar. The label only marks the process for whoever stops it.

use std::collections::VecDeque;
use std::fs::{File, OpenOptions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::time::{Duration, Instant};
use std::{env, mem, ptr};

/// The harness gives the device this MTU, which is usual within a cloud provider's network.
const MTU: usize = 9000;
/// The link reads at most this many packets before it delivers those that are due.
const READS_IN_A_ROW: usize = 64;
/// An IPv4 header holds the source address and then the destination address here.
const ADDRESSES: std::ops::Range<usize> = 12..20;

struct Packet {
    due: Instant,
    size: usize,
    buffer: Vec<u8>,
}

struct Link {
    device: File,
    one_way: Duration,
    in_flight: VecDeque<Packet>,
    spare_buffers: Vec<Vec<u8>>,
}

impl Link {
    fn receive(&mut self) -> io::Result<()> {
        for _ in 0..READS_IN_A_ROW {
            let mut buffer = self.spare_buffers.pop().unwrap_or_else(|| vec![0; MTU]);
            match self.device.read(&mut buffer) {
                Ok(size) if buffer[0] >> 4 == 4 => {
                    buffer[ADDRESSES].rotate_left(4);
                    self.in_flight.push_back(Packet { due: Instant::now() + self.one_way, size, buffer });
                }
                Ok(_) => self.spare_buffers.push(buffer),
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    self.spare_buffers.push(buffer);
                    break;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn deliver(&mut self) -> io::Result<()> {
        let now = Instant::now();
        while let Some(packet) = self.in_flight.pop_front_if(|packet| packet.due <= now) {
            self.device.write_all(&packet.buffer[..packet.size])?;
            self.spare_buffers.push(packet.buffer);
        }
        Ok(())
    }

    /// Sleeps until a packet can be read or is due.
    fn wait(&self) {
        let next_due = self.in_flight.front().map(|packet| packet.due.saturating_duration_since(Instant::now()));
        let time = next_due.unwrap_or(Duration::from_secs(60));
        if time.is_zero() {
            return;
        }
        let timeout = libc::timespec { tv_sec: time.as_secs() as _, tv_nsec: time.subsec_nanos().into() };
        let mut readable = libc::pollfd { fd: self.device.as_raw_fd(), events: libc::POLLIN, revents: 0 };
        // SAFETY: the call gets one valid `pollfd`, a valid timeout and no signal mask.
        unsafe { libc::ppoll(&mut readable, 1, &timeout, ptr::null()) };
    }
}

fn create_device(name: &str) -> io::Result<File> {
    let device = OpenOptions::new().read(true).write(true).custom_flags(libc::O_NONBLOCK).open("/dev/net/tun")?;
    // SAFETY: an `ifreq` is plain data, for which all zeros are valid.
    let mut request: libc::ifreq = unsafe { mem::zeroed() };
    for (place, byte) in request.ifr_name[..libc::IFNAMSIZ - 1].iter_mut().zip(name.bytes()) {
        *place = byte as _;
    }
    request.ifr_ifru.ifru_flags = (libc::IFF_TUN | libc::IFF_NO_PI) as _;
    // SAFETY: TUNSETIFF reads and writes one `ifreq`.
    if unsafe { libc::ioctl(device.as_raw_fd(), libc::TUNSETIFF, &mut request) } < 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(device)
}

fn main() -> io::Result<()> {
    let args: Vec<String> = env::args().skip(1).collect();
    let [name, round_trip_ms, ..] = &args[..] else { panic!("usage: link DEVICE ROUND_TRIP_MS [LABEL]") };
    let one_way = Duration::from_millis(round_trip_ms.parse().expect("ROUND_TRIP_MS")) / 2;
    let mut link =
        Link { device: create_device(name)?, one_way, in_flight: VecDeque::new(), spare_buffers: Vec::new() };
    println!("ready");
    loop {
        link.wait();
        link.receive()?;
        link.deliver()?;
    }
}
