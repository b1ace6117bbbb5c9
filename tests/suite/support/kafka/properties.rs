//! Each node's configuration.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::path::Path;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

use super::{Builder, CONTROLLER, zookeeper};

/// These settings make rebalances, failure detection and compaction quick, and keep files small.
const FOR_TESTS: &str = "\
auto.create.topics.enable=false
auto.leader.rebalance.enable=false
broker.heartbeat.interval.ms=500
broker.session.timeout.ms=4000
file.delete.delay.ms=0
group.consumer.heartbeat.interval.ms=500
group.consumer.min.heartbeat.interval.ms=500
group.consumer.min.session.timeout.ms=6000
group.consumer.session.timeout.ms=6000
group.initial.rebalance.delay.ms=0
group.min.session.timeout.ms=1000
inter.broker.listener.name=INTERNAL
log.cleaner.backoff.ms=200
log.cleaner.dedupe.buffer.size=8388608
log.index.size.max.bytes=65536
log.initial.task.delay.ms=1000
log.segment.delete.delay.ms=1000
offsets.topic.num.partitions=3
replica.fetch.backoff.ms=100
replica.fetch.wait.max.ms=100
replica.selector.class=org.apache.kafka.common.replica.RackAwareReplicaSelector
socket.receive.buffer.bytes=-1
socket.send.buffer.bytes=-1
transaction.state.log.min.isr=1
transaction.state.log.num.partitions=3
";

/// A node's ports, by listener name.
pub type Ports = BTreeMap<String, u16>;

/// The cluster's own traffic is on IPv6's loopback where there is one, so that a limit on connections per address can
/// hit a client and spare the brokers.
pub fn address(listener: &str, port: u16) -> SocketAddr {
    static HAS_IPV6: LazyLock<bool> = LazyLock::new(|| TcpListener::bind((Ipv6Addr::LOCALHOST, 0)).is_ok());
    let host: IpAddr = if matches!(listener, "INTERNAL" | "CONTROLLER") && *HAS_IPV6 {
        Ipv6Addr::LOCALHOST.into()
    } else {
        Ipv4Addr::LOCALHOST.into()
    };
    SocketAddr::new(host, port)
}

/// Picks a port below the range that outgoing connections use, so that none takes it while its broker is down.
pub fn free_port() -> u16 {
    static NEXT: LazyLock<AtomicU32> = LazyLock::new(|| AtomicU32::new(fastrand::u32(..12_000)));
    let mut ports = (0..12_000).map(|_| 20_000 + (NEXT.fetch_add(1, Ordering::Relaxed) % 12_000) as u16);
    ports.find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok()).expect("no free port")
}

pub fn properties(plan: &Builder, id: i32, ports: &Ports, controller_port: u16, logs: &Path) -> String {
    if plan.has_zookeeper() && id == CONTROLLER {
        return zookeeper::properties(controller_port, logs);
    }
    let join = |each: &dyn Fn(&String, &u16) -> String| {
        ports.iter().map(|(name, port)| each(name, port)).collect::<Vec<_>>().join(",")
    };
    let listeners = join(&|name, port| format!("{name}://{}", address(name, *port)));
    let protocols: Vec<_> = plan.listeners.iter().map(|(name, protocol)| format!("{name}:{protocol}")).collect();
    let copies = plan.brokers.min(3);
    let mut lines = vec![
        format!("listeners={listeners}"),
        format!("listener.security.protocol.map=CONTROLLER:PLAINTEXT,{}", protocols.join(",")),
        format!("log.dirs={}", logs.display()),
        format!("offsets.topic.replication.factor={copies}"),
        format!("transaction.state.log.replication.factor={copies}"),
    ];
    let controller = address("CONTROLLER", controller_port);
    if plan.has_zookeeper() {
        lines.extend([
            format!("broker.id={id}"),
            format!("zookeeper.connect={controller}"),
            "zookeeper.connection.timeout.ms=60000".into(),
            "zookeeper.session.timeout.ms=6000".into(),
        ]);
    } else {
        lines.extend([
            format!("node.id={id}"),
            format!("process.roles={}", if id == CONTROLLER { "controller" } else { "broker" }),
            format!("controller.quorum.voters={CONTROLLER}@{controller}"),
            "controller.listener.names=CONTROLLER".into(),
        ]);
    }
    if id != CONTROLLER {
        let advertised =
            if plan.advertises_localhost { listeners.replace("127.0.0.1", "localhost") } else { listeners };
        lines.extend([format!("advertised.listeners={advertised}"), format!("broker.rack=r{id}")]);
    }
    // The later line wins.
    let escape = |value: &str| value.replace('\\', "\\\\").replace('\n', "\\n");
    lines.extend(plan.settings.iter().map(|(key, value)| format!("{key}={}", escape(value))));
    format!("{FOR_TESTS}{}\n", lines.join("\n"))
}
