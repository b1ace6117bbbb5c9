//! `pinlane check`, where no secured broker is needed.

use std::net::SocketAddr;

use pinlane::testing::Cluster;
use socket2::{Domain, Socket, Type};

use crate::support::binary::{Finished, Process, pinlane};

fn check(connect: bool, settings: &[&str]) -> Finished {
    let mut command = pinlane(["check"]);
    command.args(connect.then_some("--connect")).args(settings.iter().flat_map(|setting| ["--set", setting]));
    Process::spawn(&mut command).finish()
}

/// Bound, so that no other test gets the port, but not listening.
pub fn closed_port() -> (Socket, String) {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
    let address = socket.local_addr().unwrap().as_socket().unwrap().to_string();
    (socket, address)
}

#[track_caller]
fn assert_fails_at(step: &str, cause: &str, finished: &Finished) {
    assert_eq!(finished.lines.last(), Some(&format!("FAILED  {step}")), "{}", finished.log);
    assert!(finished.status.code() == Some(1) && finished.log.contains(cause), "{}", finished.log);
}

#[test]
fn settings_are_printed_with_their_origin_and_without_secrets_or_a_connection() {
    let (_held, closed) = closed_port();
    let bootstrap = format!("bootstrap.servers={closed}");
    let login =
        ["security.protocol=SASL_PLAINTEXT", "sasl.mechanism=PLAIN", "sasl.username=u", "sasl.password=hunter2"];
    let finished = check(false, &[&login[..], &[&bootstrap, "app.token=hunter2"]].concat());
    assert!(finished.status.success(), "{}", finished.log);
    let has = |start: &str, end: &str| finished.lines.iter().any(|line| line.starts_with(start) && line.ends_with(end));
    assert!(
        has("sasl.password = (hidden)", "# set") && has("run.memory = 128MiB", "# default"),
        "{:#?}",
        finished.lines
    );
    assert!(!(finished.lines.concat() + &finished.log).contains("hunter2"));
}

#[test]
fn a_file_that_holds_no_certificate_is_a_mistake_in_the_settings() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let ca = format!("ssl.ca.location={}", file.path().display());
    let finished = check(false, &["bootstrap.servers=127.0.0.1:9093", "security.protocol=SSL", &ca]);
    assert!(finished.status.code() == Some(2) && finished.log.contains("no PEM certificate"), "{}", finished.log);
}

#[test]
fn a_bootstrap_address_that_is_down_fails_alone_and_warns_beside_one_that_answers() {
    let (cluster, (_held, closed)) = (Cluster::start(3).unwrap(), closed_port());
    assert_fails_at("TCP", &closed, &check(true, &[&format!("bootstrap.servers={closed}")]));

    let finished = check(true, &[&format!("bootstrap.servers={closed},{}", cluster.bootstrap()), "group.id=g"]);
    assert!(finished.status.success(), "{}", finished.log);
    assert!(finished.lines.iter().any(|line| line.starts_with(&format!("warning {closed}"))), "{:#?}", finished.lines);
}

#[test]
fn topics_and_partitions_must_exist() {
    let cluster = Cluster::start(3).unwrap();
    cluster.create_topic("orders", 4);
    let with = |setting| check(true, &[&format!("bootstrap.servers={}", cluster.bootstrap()), setting]);
    for setting in ["run.topics=orders", "run.pattern=ord.*", "run.partitions=orders:0-3"] {
        let finished = with(setting);
        assert!(finished.lines.contains(&"ok      topics    orders (partitions: 4)".to_owned()), "{}", finished.log);
    }
    assert_fails_at("topics", "\"refunds\"", &with("run.topics=orders,refunds"));
    assert_fails_at("topics", "ref.*", &with("run.pattern=ref.*"));
    assert_fails_at("topics", "no partition 4", &with("run.partitions=orders:0-4"));
    assert_fails_at("topics", "\"dead\"", &with("run.dead.letter.topic=dead"));
}
