use std::io::{Read, Write};
use std::net::TcpStream;

use super::{Api, Cluster};

/// Sends one frame, and returns the reply or `None` if the broker hangs up.
fn exchange(cluster: &Cluster, frame: &[u8]) -> Option<Vec<u8>> {
    let mut socket = TcpStream::connect(cluster.bootstrap()).unwrap();
    socket.write_all(&[&(frame.len() as u32).to_be_bytes(), frame].concat()).ok()?;
    let mut size = [0; 4];
    socket.read_exact(&mut size).ok()?;
    let mut reply = vec![0; u32::from_be_bytes(size) as usize];
    socket.read_exact(&mut reply).ok().map(|()| reply)
}

fn request(api: Api, version: i16, rest: &[u8]) -> Vec<u8> {
    [&(api.key() as i16).to_be_bytes()[..], &version.to_be_bytes(), &[0, 0, 0, 7, 0xff, 0xff], rest].concat()
}

#[test]
fn an_absurd_count_costs_only_its_connection() {
    let cluster = Cluster::start(1).unwrap();
    assert_eq!(exchange(&cluster, &request(Api::Metadata, 1, &[0x7f, 0xff, 0xff, 0xff])), None);
    assert_eq!(exchange(&cluster, &request(Api::Metadata, 12, &[0, 0xff, 0xff, 0xff, 0xff, 0x0f])), None);
    assert_eq!(exchange(&cluster, &[0]), None);
    assert!(exchange(&cluster, &request(Api::Metadata, 1, &[0, 0, 0, 0])).is_some());
}

#[test]
fn an_api_versions_request_from_the_future_is_refused_in_the_oldest_form() {
    let cluster = Cluster::start(1).unwrap();
    let reply = exchange(&cluster, &request(Api::ApiVersions, 99, &[0])).unwrap();
    assert_eq!(reply[..10], [0, 0, 0, 7, 0, 35, 0, 0, 0, Api::ALL.len() as u8]);
}

#[test]
fn a_stopped_broker_hangs_up_until_it_is_started() {
    let cluster = Cluster::start(1).unwrap();
    cluster.create_topic("orders", 1);
    cluster.stop_broker(1);
    assert_eq!(cluster.leader("orders", 0), None);
    assert_eq!(exchange(&cluster, &request(Api::ApiVersions, 0, &[])), None);
    cluster.start_broker(1);
    assert_eq!(cluster.leader("orders", 0), Some(1));
    assert!(exchange(&cluster, &request(Api::ApiVersions, 0, &[])).is_some());
}

#[test]
fn dropping_the_cluster_closes_its_connections() {
    let cluster = Cluster::start(1).unwrap();
    let mut idle = TcpStream::connect(cluster.bootstrap()).unwrap();
    assert!(exchange(&cluster, &request(Api::ApiVersions, 0, &[])).is_some());
    drop(cluster);
    assert_eq!(idle.read(&mut [0]).unwrap(), 0);
}

#[test]
fn a_port_in_use_is_an_error() {
    let cluster = Cluster::start(1).unwrap();
    let port = cluster.listeners[0].port();
    assert_eq!(Cluster::sandbox(3, port, 1).unwrap_err().kind(), std::io::ErrorKind::AddrInUse);
}
