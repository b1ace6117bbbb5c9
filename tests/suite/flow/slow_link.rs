//! A link so slow that one reply outlasts `request.timeout.ms`.

use std::io::{self, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use pinlane::status::Waiting;

use super::{padded_label, reading};
use crate::support::Brokers;
use crate::support::ledger::Ledger;
use crate::support::proxy::{FETCH, Middlebox, Proxy};
use crate::support::run::{Run, partition};

/// A link whose connections share 50 kB a second.
struct SlowLink {
    /// When the link has sent all that is queued on it.
    busy_until: Mutex<Instant>,
    fetched_bytes: AtomicUsize,
}

impl SlowLink {
    const PACKET_BYTES: usize = 1000;
    const TIME_PER_BYTE: Duration = Duration::from_micros(20);

    fn new() -> Self {
        Self { busy_until: Mutex::new(Instant::now()), fetched_bytes: AtomicUsize::new(0) }
    }

    /// The bytes of Fetch replies that have crossed the link, whether the client used them or not.
    fn fetched_bytes(&self) -> usize {
        self.fetched_bytes.load(Relaxed)
    }

    /// Queues a packet, and returns when it will have been sent.
    fn queue(&self, packet: &[u8]) -> Instant {
        let mut busy_until = self.busy_until.lock().unwrap();
        *busy_until = Instant::now().max(*busy_until) + Self::TIME_PER_BYTE * packet.len() as u32;
        *busy_until
    }
}

impl Middlebox for SlowLink {
    fn pass_on(&self, key: i16, reply: Vec<u8>, mut client: &TcpStream) -> io::Result<()> {
        for packet in reply.chunks(Self::PACKET_BYTES) {
            thread::sleep(self.queue(packet).saturating_duration_since(Instant::now()));
            client.write_all(packet)?;
            if key == FETCH {
                self.fetched_bytes.fetch_add(packet.len(), Relaxed);
            }
        }
        Ok(())
    }
}

on_both!(a_reply_that_keeps_arriving_is_delivered_and_the_network_is_blamed);
fn a_reply_that_keeps_arriving_is_delivered_and_the_network_is_blamed(kafka: &dyn Brokers) {
    // This one record takes six seconds to arrive, which is three request timeouts.
    const RECORD_BYTES: usize = 300_000;
    let topic = kafka.topic(1);
    kafka.produce(&topic, 0, None, Some(&padded_label(0, 0, RECORD_BYTES)));
    kafka.fill(&topic, 100);
    let link = Arc::new(SlowLink::new());
    let proxy = Proxy::through(&kafka.bootstrap(), link.clone());

    let ledger = Ledger::new();
    let mut run = Run::start(reading(&proxy.bootstrap(), &topic).set("request.timeout.ms", 2000), &ledger);
    let mut reasons = Vec::new();
    run.wait_until("the record arrives, or too much was fetched", |status| {
        let reason = partition(status, &topic, 0).and_then(|partition| partition.waiting());
        if (RECORD_BYTES / 4..RECORD_BYTES * 3 / 4).contains(&link.fetched_bytes()) && !reasons.contains(&reason) {
            reasons.push(reason);
        }
        ledger.count() > 0 || link.fetched_bytes() > 2 * RECORD_BYTES
    });
    assert!(ledger.count() > 0, "{} bytes were fetched, and nothing was delivered", link.fetched_bytes());
    run.expect_all(kafka, &topic);
    assert!(link.fetched_bytes() < RECORD_BYTES * 11 / 10, "{} bytes were fetched", link.fetched_bytes());
    assert_eq!(reasons, [Some(Waiting::Network)], "what the status said while the reply was arriving");
    run.stop().unwrap();
}
