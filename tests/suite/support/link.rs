//! A long link for a [`Proxy`](crate::support::proxy::Proxy) to stand for.

use std::io::{self, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use super::proxy::{FETCH, Middlebox};

/// A link on which each connection carries one window in each round trip, as it does from a broker with default
/// socket buffers. More connections carry more.
#[derive(Default)]
pub struct LongLink {
    round_trip: Duration,
    /// How many of the connections that follow the first Fetch reply are still to be refused.
    refusals_left: AtomicUsize,
    fetch_replies: AtomicUsize,
}

impl LongLink {
    const WINDOW: usize = 160 << 10;

    pub fn new(round_trip_ms: u64) -> Self {
        Self { round_trip: Duration::from_millis(round_trip_ms), ..Self::default() }
    }

    /// Refuses the first connection that is opened after fetching has begun.
    pub fn refusing_once(self) -> Self {
        Self { refusals_left: AtomicUsize::new(1), ..self }
    }

    pub fn has_refusals_left(&self) -> bool {
        self.refusals_left.load(Relaxed) > 0
    }
}

impl Middlebox for LongLink {
    fn admit(&self) -> bool {
        if self.fetch_replies.load(Relaxed) == 0 {
            return true;
        }
        let refusal = self.refusals_left.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1));
        refusal.is_err()
    }

    fn pass_on(&self, key: i16, reply: Vec<u8>, mut client: &TcpStream) -> io::Result<()> {
        if key == FETCH {
            self.fetch_replies.fetch_add(1, Relaxed);
        }
        for window in reply.chunks(Self::WINDOW) {
            thread::sleep(self.round_trip);
            client.write_all(window)?;
        }
        Ok(())
    }
}
