//! Brokers that offer fewer versions than Kafka does, as services that imitate it do. A proxy narrows a real broker's.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use kafka_protocol::messages::ApiKey;
use pinlane::{Config, handler_fn};

use crate::support::ledger::Ledger;
use crate::support::run::{self, Run};
use crate::support::shared::shared;
use crate::support::{Brokers, unique, wait_until};

/// The newest version on offer of each API. `None` takes an API away, and one that is not listed stays as it is.
type Offer = &'static [(ApiKey, Option<i16>)];

/// These are the oldest versions that pinlane speaks.
const KAFKA_0_11: Offer = &[
    (ApiKey::Produce, Some(3)),
    (ApiKey::Fetch, Some(4)),
    (ApiKey::ListOffsets, Some(2)),
    (ApiKey::Metadata, Some(4)),
    (ApiKey::OffsetCommit, Some(3)),
    (ApiKey::OffsetFetch, Some(3)),
    (ApiKey::FindCoordinator, Some(1)),
    (ApiKey::JoinGroup, Some(2)),
    (ApiKey::Heartbeat, Some(1)),
    (ApiKey::LeaveGroup, Some(1)),
    (ApiKey::SyncGroup, Some(1)),
    (ApiKey::InitProducerId, Some(0)),
    (ApiKey::OffsetForLeaderEpoch, None),
    (ApiKey::ConsumerGroupHeartbeat, None),
];

const EVENT_HUBS: Offer = &[
    (ApiKey::Fetch, Some(6)),
    (ApiKey::Metadata, Some(5)),
    (ApiKey::OffsetForLeaderEpoch, None),
    (ApiKey::ConsumerGroupHeartbeat, None),
];

/// Metadata has leader epochs here, but nothing can check them. Later Fetch replies name addresses behind the proxy.
const WITHOUT_EPOCH_CHECKS: Offer = &[(ApiKey::Fetch, Some(15)), (ApiKey::OffsetForLeaderEpoch, None)];

struct NarrowingProxy {
    offer: Offer,
    /// The proxy's port for each broker's.
    ports: BTreeMap<u16, u16>,
    /// The key and version of every request.
    seen: Mutex<BTreeSet<(i16, i16)>>,
}

fn read_frame(stream: &mut TcpStream) -> Option<Vec<u8>> {
    let mut frame = vec![0; 4];
    stream.read_exact(&mut frame).ok()?;
    frame.resize(4 + u32::from_be_bytes(frame[..].try_into().unwrap()) as usize, 0);
    stream.read_exact(&mut frame[4..]).ok()?;
    Some(frame)
}

fn short(bytes: &[u8]) -> i16 {
    i16::from_be_bytes([bytes[0], bytes[1]])
}

impl NarrowingProxy {
    fn start(bootstrap: &str, offer: Offer) -> Arc<Self> {
        let listen = |broker: &str| (broker.parse::<SocketAddr>().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
        let listeners: Vec<_> = bootstrap.split(',').map(listen).collect();
        let ports = listeners.iter().map(|(broker, own)| (broker.port(), own.local_addr().unwrap().port())).collect();
        let proxy = Arc::new(Self { offer, ports, seen: Mutex::default() });
        for (broker, listener) in listeners {
            let proxy = proxy.clone();
            thread::spawn(move || {
                for mut client in listener.incoming().flatten() {
                    let proxy = proxy.clone();
                    thread::spawn(move || {
                        proxy.relay(&mut client, broker);
                        client.shutdown(Shutdown::Both)
                    });
                }
            });
        }
        proxy
    }

    fn config(&self) -> Config {
        run::config(&self.ports.values().map(|port| format!("127.0.0.1:{port}")).collect::<Vec<_>>().join(","))
    }

    fn relay(&self, client: &mut TcpStream, broker: SocketAddr) -> Option<()> {
        let mut broker = TcpStream::connect(broker).ok()?;
        loop {
            let request = read_frame(client)?;
            let key = short(&request[4..]);
            self.seen.lock().unwrap().insert((key, short(&request[6..])));
            broker.write_all(&request).ok()?;
            let mut reply = read_frame(&mut broker)?;
            match ApiKey::try_from(key).unwrap() {
                ApiKey::ApiVersions => self.narrow(&mut reply),
                ApiKey::Metadata | ApiKey::FindCoordinator => self.redirect(&mut reply),
                _ => {}
            }
            client.write_all(&reply).ok()?;
        }
    }

    /// Edits a reply of version 3. After 10 bytes it has a count, and then a key, two versions and no tags for each API.
    fn narrow(&self, reply: &mut [u8]) {
        let count = usize::from(reply[10]) - 1;
        assert!(count < 127, "the count takes one byte");
        for entry in reply[11..].chunks_exact_mut(7).take(count) {
            match self.offer.iter().find(|(key, _)| *key as i16 == short(entry)) {
                Some((_, Some(newest))) if *newest < short(&entry[4..]) => {
                    entry[4..6].copy_from_slice(&newest.to_be_bytes())
                }
                Some((_, None)) => entry[..2].copy_from_slice(&i16::MAX.to_be_bytes()),
                _ => {}
            }
        }
    }

    /// Replaces each broker's port, which follows its host.
    fn redirect(&self, reply: &mut [u8]) {
        let address = |port: u16| [&b"127.0.0.1\0\0"[..], &port.to_be_bytes()].concat();
        for (&broker, &own) in &self.ports {
            let old = address(broker);
            if let Some(at) = reply.windows(old.len()).position(|window| window == old) {
                reply[at..at + old.len()].copy_from_slice(&address(own));
            }
        }
    }

    #[track_caller]
    fn assert_kept_to_the_offer(&self) {
        let seen = self.seen.lock().unwrap();
        assert!(seen.iter().any(|(key, _)| *key == ApiKey::Fetch as i16), "the fetches went round the proxy");
        for &(key, newest) in self.offer {
            assert!(
                seen.iter().all(|&(other, version)| other != key as i16 || Some(version) <= newest),
                "{key:?}: {seen:?}"
            );
        }
    }
}

/// Two members hand over, a leader moves, a third member resumes from the commits, and a dead letter is written.
fn everything_works_through(offer: Offer) {
    let kafka = shared();
    let proxy = NarrowingProxy::start(&kafka.bootstrap(), offer);
    let topic = kafka.topic(6);
    let group = unique("group");
    let ledger = Ledger::new();
    let member = proxy.config().set("group.id", &group).set("run.topics", &topic).set("heartbeat.interval.ms", 200);

    kafka.fill(&topic, 50);
    let mut first = Run::start(member.clone(), &ledger);
    first.expect_all(&kafka, &topic);
    kafka.move_leader(&topic, 0, 2);
    kafka.fill(&topic, 50);
    first.expect_all(&kafka, &topic);

    let mut second = Run::start(member.clone(), &ledger);
    second.wait_until("it has half of the partitions", |status| status.partitions().len() == 3);
    kafka.fill(&topic, 50);
    first.stop().unwrap();
    second.expect_all(&kafka, &topic);
    second.stop().unwrap();
    assert!(kafka.has_committed_all(&group, &topic));

    kafka.move_leader(&topic, 1, 3);
    kafka.fill(&topic, 50);
    Run::start(member, &ledger).expect_all(&kafka, &topic);
    assert_eq!(ledger.offsets(&topic, 0), Vec::from_iter(0..200));

    let dead = kafka.topic(1);
    let config = proxy.config().set("run.partitions", format!("{topic}:0")).set("run.dead.letter.topic", &dead);
    let refusing = |_: &_| Ok(handler_fn(|record| if record.offset() == 7 { Err("bad".into()) } else { Ok(()) }));
    Run::with(config.set("run.until", "end"), refusing).join().unwrap();
    wait_until("the dead letter is stored", || kafka.end_offsets(&dead) == [1]);
    proxy.assert_kept_to_the_offer();
}

#[test]
#[ignore = "needs Java and Maven"]
fn the_oldest_versions_are_enough() {
    everything_works_through(KAFKA_0_11);
}

#[test]
#[ignore = "needs Java and Maven"]
fn the_versions_of_event_hubs_are_enough() {
    everything_works_through(EVENT_HUBS);
}

#[test]
#[ignore = "needs Java and Maven"]
fn a_broker_without_offset_for_leader_epoch_is_enough() {
    everything_works_through(WITHOUT_EPOCH_CHECKS);
}
