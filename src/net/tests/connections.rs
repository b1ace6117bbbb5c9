use std::io::{BufRead, BufReader};

use super::*;
use crate::net::dial::Dial;
use crate::wire::FindCoordinatorRequest;

/// A broker that greets, and then runs `script` on the first request.
fn broker(script: impl Fn(&mut TcpStream, Asked) + Send + Sync + 'static) -> Address {
    listen(move |_, mut peer| {
        if let Some(asked) = peer.greet().and_then(|()| peer.request()) {
            script(&mut peer, asked);
        }
    })
}

/// Bound, so that no other test gets the port, but not listening.
fn closed_port() -> (socket2::Socket, std::net::SocketAddr) {
    let socket = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
    socket.bind(&std::net::SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
    let address = socket.local_addr().unwrap().as_socket().unwrap();
    (socket, address)
}

#[test]
fn a_request_uses_the_newest_shared_version_and_a_large_reply_arrives_whole() {
    let address = broker(|peer, asked| {
        let topic = kafka::metadata_response::MetadataResponseTopic::default();
        let reply = kafka::MetadataResponse::default().with_cluster_id(Some(format!("v{}", asked.version).into()));
        peer.answer(&asked, &reply.with_topics(vec![topic; 20_000]));
    });
    let by_name = Address { host: "localhost".into(), ..address };
    let mut client = BlockingConnection::connect(&connector(Security::default()), &by_name).unwrap();
    let reply = client.call(&MetadataRequest::default()).unwrap();
    assert_eq!((reply.cluster_id.as_deref(), reply.topics.len()), (Some("v12"), 20_000));
}

#[test]
fn a_request_larger_than_the_socket_buffer_is_sent_in_full() {
    let address = broker(|peer, asked| {
        peer.answer(
            &asked,
            &kafka::MetadataResponse::default().with_cluster_id(Some(asked.frame.len().to_string().into())),
        );
    });
    let request = MetadataRequest { topics: Some(vec!["t".repeat(10_000).into(); 2_000]), ..Default::default() };
    let reply = BlockingConnection::connect(&connector(Security::default()), &address).unwrap().call(&request).unwrap();
    assert!(reply.cluster_id.unwrap().parse::<usize>().unwrap() > 20_000_000);
}

#[test]
fn raw_reads_deliver_every_byte_and_then_the_close() {
    let address = broker(|peer, _| peer.write_all(&noise(3_000_000)).unwrap());
    let mut harness = Harness::connect(Security::default(), &address);
    harness.ask(Duration::ZERO);
    assert!(harness.read_raw(3_000_000).unwrap() == noise(3_000_000));
    harness.connection.end_reply();
    let error = harness.until(|_| Ok(None::<()>)).unwrap_err();
    assert_eq!((error.step(), error.is_fatal()), (Step::Idle, false));
}

#[test]
fn an_older_broker_is_asked_again_in_the_version_it_names() {
    let address = listen(|_, mut peer| {
        let asked = Asked { version: 0, ..peer.request().unwrap() };
        peer.answer(
            &asked,
            &kafka::ApiVersionsResponse::default().with_error_code(35).with_api_keys(vec![offer(18, 2)]),
        );
        let asked = peer.request().unwrap();
        peer.answer(&asked, &kafka::ApiVersionsResponse::default().with_api_keys(vec![offer(3, 5 + asked.version)]));
    });
    let client = BlockingConnection::connect(&connector(Security::default()), &address).unwrap();
    assert_eq!(client.versions().best(Api::Metadata), Some(7));
}

#[test]
fn a_broker_that_refuses_every_version_is_not_asked_for_ever() {
    let address = listen(|_, mut peer| {
        while let Some(asked) = peer.request() {
            peer.answer(&Asked { version: 0, ..asked }, &kafka::ApiVersionsResponse::default().with_error_code(35));
        }
    });
    assert!(refusal(Security::default(), &address).is_fatal());
}

#[test]
fn an_api_that_the_broker_lacks_is_fatal_and_named() {
    let mut client = BlockingConnection::connect(&connector(Security::default()), &broker(|_, _| {})).unwrap();
    let error = client.call(&FindCoordinatorRequest::default()).unwrap_err();
    assert!(error.is_fatal() && error.to_string().contains("FindCoordinator"), "{error}");
}

#[test]
fn a_reply_that_keeps_arriving_outlasts_the_request_timeout() {
    let (permit, permits) = crossbeam_channel::unbounded();
    let address = broker(move |peer, asked| {
        for byte in asked.frame(&kafka::MetadataResponse::default()) {
            let Ok(()) = permits.recv() else { return };
            peer.write_all(&[byte]).unwrap();
        }
    });
    let mut harness = Harness::connect(Security::default(), &address);
    harness.ask(Duration::ZERO);
    for _ in 0..5 {
        harness.now += PATIENCE * 3 / 4;
        permit.send(()).unwrap();
        harness.read_raw(1).unwrap();
    }
    assert_eq!(harness.connection.deadline(), Some(harness.now + PATIENCE));
}

#[test]
#[cfg(unix)]
fn running_out_of_descriptors_is_blamed_on_this_process() {
    let text = Cause::from(std::io::Error::from_raw_os_error(24)).to_string();
    assert!(text.contains("this process") && text.contains("ulimit -n"), "{text}");
}

#[test]
fn a_half_sent_reply_times_out_after_the_request_timeout_and_the_parked_time() {
    let address = broker(|peer, asked| {
        peer.write_all(&asked.frame(&kafka::MetadataResponse::default())[..9]).unwrap();
        peer.stay_open();
    });
    let mut harness = Harness::connect(Security::default(), &address);
    harness.ask(Duration::from_secs(5));
    harness.read_raw(9).unwrap();
    assert_eq!(harness.connection.receive::<MetadataRequest>(harness.now).unwrap(), None);
    let due = harness.now + PATIENCE + Duration::from_secs(5);
    assert_eq!(harness.connection.deadline(), Some(due));
    harness.now = due - Duration::from_millis(1);
    harness.drive().unwrap();
    harness.now = due;
    let error = harness.drive().unwrap_err();
    assert!(matches!(error.cause, Cause::TimedOut(_)) && !error.is_fatal(), "{error}");
}

#[test]
fn a_silent_peer_times_out_in_the_step_that_waits() {
    let mut harness = Harness::dial(Security::default(), &listen(|_, mut peer| peer.stay_open()));
    harness.until(|harness| Ok((harness.connection.step() == Step::Versions).then_some(()))).unwrap();
    harness.now = harness.connection.deadline().unwrap();
    let error = harness.drive().unwrap_err();
    assert_eq!((error.step(), error.is_fatal()), (Step::Versions, false));
}

#[test]
fn an_absurd_size_or_a_wrong_correlation_id_ends_the_connection() {
    let frames: [&[u8]; 3] = [&[0x7f, 0xff, 0xff, 0xff], &[0xff; 4], &[0, 0, 0, 5, 0, 0, 0, 1, 0]];
    for (frame, expected) in frames.into_iter().zip(["2147483647", "-1", "correlation"]) {
        let address = broker(move |peer, _| {
            peer.write_all(frame).unwrap();
            peer.stay_open();
        });
        let mut harness = Harness::connect(Security::default(), &address);
        harness.ask(Duration::ZERO);
        let error = harness.reply().unwrap_err();
        assert!(error.to_string().contains(expected) && !error.is_fatal(), "{error}");
    }
}

#[test]
fn a_throttle_keeps_the_connection_busy_for_its_length() {
    let address = broker(|peer, asked| {
        peer.answer(&asked, &kafka::MetadataResponse::default().with_throttle_time_ms(2_000));
        peer.stay_open();
    });
    let mut harness = Harness::connect(Security::default(), &address);
    harness.ask(Duration::ZERO);
    harness.reply().unwrap();
    harness.drive().unwrap();
    assert!(!harness.connection.is_idle());
    harness.now += Duration::from_secs(2);
    assert_eq!(harness.connection.deadline(), Some(harness.now));
    harness.drive().unwrap();
    assert!(harness.connection.is_idle() && harness.connection.deadline().is_none());
}

#[test]
fn an_http_server_that_waits_for_a_whole_head_is_recognised() {
    for page in ["HTTP/1.1 400 Bad Request\r\n\r\n", "<!DOCTYPE HTML>"] {
        let address = listen(move |_, mut peer| {
            BufReader::new(&peer).split(b'\n').find(|line| line.as_ref().unwrap() == b"\r");
            peer.write_all(page.as_bytes()).unwrap();
        });
        let error = refusal(Security::default(), &address);
        assert!(matches!(error.cause, Cause::Http) && error.is_fatal(), "{error}");
    }
}

#[test]
fn another_protocol_is_fatal_and_its_bytes_are_escaped() {
    let error = refusal(Security::default(), &listen(|_, mut peer| peer.write_all(b"\x1b[2J").unwrap()));
    assert!(error.is_fatal() && error.to_string().contains(r"\x1b[2J"), "{error}");
}

#[test]
fn a_refused_port_is_not_fatal() {
    let (_held, closed) = closed_port();
    let error = refusal(Security::default(), &Address { host: "127.0.0.1".into(), port: closed.port() });
    assert_eq!((error.step(), error.is_fatal()), (Step::Tcp, false));
}

#[test]
fn the_next_address_is_tried_when_one_refuses() {
    let ((_held, closed), open) = (closed_port(), TcpListener::bind("127.0.0.1:0").unwrap());
    let mut poll = Poll::new().unwrap();
    let now = Instant::now();
    let mut dial = Dial::new(vec![closed, open.local_addr().unwrap()], Token(0), now + PATIENCE);
    while dial.drive(&settings(Security::default()), poll.registry(), now).unwrap().is_none() {
        poll.poll(&mut Events::with_capacity(4), Some(PATIENCE)).unwrap();
        dial.note();
    }
    open.set_nonblocking(true).unwrap();
    open.accept().expect("the second address has the connection");
}

#[test]
fn a_broker_that_is_full_or_stopping_is_not_fatal() {
    // It closes the first connection at once or after the greeting, and then has room for the probe or has not.
    for (greets, recovers) in [(false, false), (false, true), (true, false), (true, true)] {
        let address = listen(move |number, mut peer| {
            if (number == 0 && greets || number > 0 && recovers)
                && let Some(asked) = peer.greet().and_then(|()| peer.request())
                && asked.key == Api::SaslHandshake.key()
            {
                peer.answer(&asked, &kafka::SaslHandshakeResponse::default().with_error_code(34));
            }
        });
        let error = BlockingConnection::connect(&connector(Security::default()), &address)
            .and_then(|mut client| client.call(&MetadataRequest::default()))
            .unwrap_err();
        assert!(!error.is_fatal() && error.to_string().contains("connection limit"), "{error}");
    }
}

#[test]
fn an_address_that_has_answered_is_not_probed() {
    let address = listen(|number, mut peer| {
        if number == 0 {
            let asked = peer.greet().and_then(|()| peer.request()).unwrap();
            peer.answer(&asked, &kafka::MetadataResponse::default());
        }
    });
    let connector = connector(Security::default());
    BlockingConnection::connect(&connector, &address).unwrap().call(&MetadataRequest::default()).unwrap();
    assert!(matches!(BlockingConnection::connect(&connector, &address).err().unwrap().cause, Cause::Closed));
}
