//! ZooKeeper, which stands in the controller's place under Kafka 2.

use std::io::{self, Write};
use std::net::TcpStream;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use super::START_TIME;
use super::properties::address;

pub const CLASS: &str = "org.apache.zookeeper.server.ZooKeeperServerMain";
pub const AUTHORIZER: &str = "kafka.security.authorizer.AclAuthorizer";

pub fn properties(port: u16, data: &Path) -> String {
    let host = address("CONTROLLER", port).ip();
    let data = data.display();
    let fixed = "4lw.commands.whitelist=dump\nadmin.enableServer=false\ntickTime=500";
    format!("{fixed}\nclientPortAddress={host}\nclientPort={port}\ndataDir={data}\n")
}

/// Waits until a broker's former session has ended, because the broker does not start before then.
pub fn await_vacancy(port: u16, broker: i32) {
    let ephemeral_nodes = || {
        let mut socket = TcpStream::connect(address("CONTROLLER", port))?;
        socket.set_read_timeout(Some(Duration::from_secs(2)))?;
        socket.write_all(b"dump")?;
        io::read_to_string(socket)
    };
    let is_vacant = |nodes: String| nodes.contains("Ephemerals") && !nodes.contains(&format!("/brokers/ids/{broker}"));
    let deadline = Instant::now() + START_TIME;
    while !ephemeral_nodes().is_ok_and(is_vacant) {
        assert!(Instant::now() < deadline, "ZooKeeper is not ready for broker {broker}");
        thread::sleep(Duration::from_millis(100));
    }
}
