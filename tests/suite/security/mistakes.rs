//! The settings that do not work, and what the user is told.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::thread;
use std::time::{Duration, SystemTime};

use pinlane::{ErrorKind, handler_fn};

use super::cluster::{Authority, PASSWORD, Secured, Setup, token};
use crate::support::run::Run;
use crate::support::{unique, wait_until};

/// The library, `run` and `check` must all end by themselves and give the cause.
#[track_caller]
fn assert_refused(setup: &Setup, kind: ErrorKind, step: &str, cause: &str) {
    let checked = setup.check();
    assert_eq!(checked.lines.last(), Some(&format!("FAILED  {step}")), "{}\n{setup:?}", checked.log);
    for finished in [checked, setup.run().finish()] {
        assert_eq!(finished.status.code(), Some(1), "{}", finished.log);
        assert!(finished.log.lines().last().unwrap().contains(cause), "no {cause:?} in:\n{}", finished.log);
        assert!(!finished.log.contains(PASSWORD), "{}", finished.log);
    }
    let error = setup.consume().unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(cause), "not {kind:?} with {cause:?}: {error:?}");
}

/// Answers once it has a line, as the simplest HTTP servers do.
fn http_server() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let _ = BufReader::new(&stream).read_until(b'\n', &mut Vec::new());
            let _ = stream.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n");
        }
    });
    address
}

pub fn each_mistake_stops_at_once_with_its_cause(cluster: &Secured) {
    let files = &cluster.files;
    let stranger = Authority::new();
    let refused = |setup: Setup, step, cause| assert_refused(&setup, ErrorKind::Security, step, cause);
    let sasl = || cluster.client("SASLTLS", "SASL_SSL");

    for mechanism in ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] {
        refused(sasl().login(mechanism, "alice", &format!("{PASSWORD}!")), "SASL", "refused the credentials");
    }
    let expired = files.write("expired-token", token(SystemTime::now() - Duration::from_secs(60)));
    let bearer = sasl().set("sasl.mechanism", "OAUTHBEARER").set("sasl.oauthbearer.token.file", expired);
    refused(bearer, "SASL", "invalid_token");
    refused(cluster.client("RENEW", "SASL_SSL").login("PLAIN", "alice", PASSWORD), "SASL", "does not offer PLAIN");

    let tls = || cluster.client("TLS", "SSL");
    refused(tls().set("ssl.ca.location", files.write("stranger.pem", stranger.pem())), "TLS", "unknown CA");
    let by_another_name = format!("localhost:{}", cluster.kafka.port(1, "TLS"));
    refused(tls().set("bootstrap.servers", by_another_name), "TLS", "host name does not match");
    let untrusted = files.write("untrusted.pem", stranger.issue("client").concat());
    for listener in ["MUTUAL", "MUTUAL12"] {
        refused(cluster.client(listener, "SSL"), "TLS", "client certificate");
        refused(cluster.client(listener, "SSL").set("ssl.keystore.location", &untrusted), "TLS", "client certificate");
    }

    refused(cluster.client("TLS", "PLAINTEXT"), "TLS", "this port expects TLS");
    refused(cluster.client("PLAINTEXT", "SSL"), "TLS", "this port does not speak TLS");
    refused(cluster.client("SASL", "SSL"), "TLS", "this port does not speak TLS");
    refused(cluster.client("SASL", "PLAINTEXT"), "SASL", "this port expects SASL");
    refused(cluster.client("SASLTLS", "SSL"), "SASL", "this port expects SASL");
    refused(cluster.client("TLS", "SASL_SSL").login("PLAIN", "alice", PASSWORD), "SASL", "does not use SASL");

    for (protocol, step) in [("PLAINTEXT", "versions"), ("SSL", "TLS")] {
        let web = cluster.client("TLS", protocol).set("bootstrap.servers", http_server());
        assert_refused(&web, ErrorKind::Broker, step, "an HTTP server answered");
    }
}

pub fn a_missing_acl_is_named(cluster: &Secured) {
    let topic = cluster.empty_topic();
    let group = unique("group");
    cluster.kafka.producer(&[]).fill(&topic, 0..1, 1, 0);
    // Once a resource has an ACL, all that it does not allow is denied.
    let grant = ["--add", "--allow-principal", "User:alice", "--operation", "Describe"];
    cluster.kafka.tool("AclCommand", &[&grant[..], &["--topic", &topic, "--group", &group]].concat());
    let user = |name| cluster.client("SASL", "SASL_PLAINTEXT").login("PLAIN", name, PASSWORD);

    for name in ["alice", "bob"] {
        let reader = user(name).set("run.topics", &topic);
        let member = user(name).set("group.id", &group);
        wait_until("the ACLs apply", || !reader.check().status.success() && !member.check().status.success());
        assert_refused(&reader, ErrorKind::Security, "topics", "TOPIC_AUTHORIZATION_FAILED");
        assert_refused(&member, ErrorKind::Security, "group", "GROUP_AUTHORIZATION_FAILED");

        let writer = user(name).set("run.dead.letter.topic", &topic).set("run.until", "end").config();
        let refusing = |_: &_| Ok(handler_fn(|record| if record.offset() == 0 { Err("bad".into()) } else { Ok(()) }));
        let error = Run::with(writer, refusing).join().unwrap_err();
        assert!(error.to_string().contains("TOPIC_AUTHORIZATION_FAILED"), "{error:?}");
    }
}

pub fn a_broker_at_its_connection_limit_is_waited_for(cluster: &Secured) {
    // The admin client keeps the connection that it has.
    let mut admin = cluster.kafka.admin();
    admin.set_on_brokers("max.connections.per.ip", "1");
    let clients = [("PLAINTEXT", "PLAINTEXT"), ("TLS", "SSL")].map(|(name, protocol)| cluster.client(name, protocol));
    wait_until("the limit applies", || clients.iter().all(|client| client.check().log.contains("connection limit")));
    let consumers = clients.map(|client| client.run());
    consumers.iter().for_each(|consumer| _ = consumer.wait_for_log("connection limit"));
    admin.set_on_brokers("max.connections.per.ip", "10000");
    consumers.iter().for_each(|consumer| _ = consumer.lines(200));
}
