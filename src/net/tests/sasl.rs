use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::*;
use crate::config::{PasswordLogin, Sasl, ScramHash, Secret, Token};
use crate::error::ErrorKind;
use crate::net::auth::scram::{ClientFirst, KeyCache};

const RFC_NONCE: &str = "rOprNGfwEbeRWgbNEkqO";
const RFC_CHALLENGE: &[u8] = b"r=rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0,s=W22ZaJ0SNY7soEsUEjb6gQ==,i=4096";

fn with(sasl: Sasl) -> Security {
    Security { tls: None, sasl: Some(sasl) }
}

fn login(password: Secret) -> PasswordLogin {
    PasswordLogin { username: Secret::Literal("user".into()), password }
}

/// A broker whose SASL answers come from `respond`, and whose sessions last `lifetime_ms`.
fn broker(lifetime_ms: i64, respond: impl Fn(&str) -> String + Send + Sync + 'static) -> Address {
    listen(move |_, mut peer| {
        peer.greet();
        while let Some(asked) = peer.request() {
            match asked.key {
                17 => peer.answer(&asked, &kafka::SaslHandshakeResponse::default()),
                36 => {
                    // Past the header, the client id "test" and the length.
                    let reply = kafka::SaslAuthenticateResponse::default()
                        .with_auth_bytes(respond(str::from_utf8(&asked.frame[18..]).unwrap()).into());
                    peer.answer(&asked, &reply.with_session_lifetime_ms(lifetime_ms));
                }
                _ => peer.answer(&asked, &kafka::MetadataResponse::default()),
            }
        }
    })
}

/// A broker that accepts anyone, and the messages it has had.
fn recording_broker(lifetime_ms: i64) -> (Address, Arc<Mutex<Vec<String>>>) {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let log = seen.clone();
    let address = broker(lifetime_ms, move |message| {
        log.lock().unwrap().push(message.to_owned());
        String::new()
    });
    (address, seen)
}

#[test]
fn scram_matches_the_example_in_rfc_7677_with_and_without_a_cached_key() {
    let cache = KeyCache::default();
    for password in ["pencil", "pencil", "crayon"] {
        let (opened, first) = ClientFirst::new(ScramHash::Sha256, "user", password.into(), RFC_NONCE.into(), "");
        assert_eq!(first, b"n,,n=user,r=rOprNGfwEbeRWgbNEkqO");
        let (proved, last) = opened.challenge(RFC_CHALLENGE).unwrap().prove(&cache);
        let expected = "c=biws,r=rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0,\
                        p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=";
        assert_eq!(last == expected.as_bytes(), password == "pencil");
        assert_eq!(proved.verify(b"v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=").is_ok(), password == "pencil");
    }
}

#[test]
fn scram_escapes_the_user_name_and_refuses_weak_or_foreign_challenges() {
    let open = || ClientFirst::new(ScramHash::Sha512, "a=b,c", "p".into(), "ours".into(), "");
    assert_eq!(open().1, b"n,,n=a=3Db=2Cc,r=ours");
    assert!(open().0.challenge(b"r=ours1,s=c2FsdA==,i=4096").is_ok());
    for bad in [
        "r=theirs,s=c2FsdA==,i=4096",
        "r=ours,s=c2FsdA==,i=4096",
        "r=ours1,s=c2FsdA==,i=1",
        "r=ours1,s=c2FsdA==,i=4000000000",
        "r=ours1,s=!,i=4096",
        "m=x,r=ours1",
        "",
    ] {
        assert!(matches!(open().0.challenge(bad.as_bytes()), Err(Cause::Scram(_))), "{bad}");
    }
}

#[test]
fn a_server_that_cannot_prove_the_password_is_refused_for_good() {
    for signature in ["v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=", "v=", ""] {
        let address = broker(0, move |message| match message.strip_prefix("n,,n=user,") {
            Some(nonce) => format!("{nonce}more,s=c2FsdA==,i=4096"),
            None => signature.into(),
        });
        let error = refusal(with(Sasl::Scram(ScramHash::Sha256, login(Secret::Literal("pencil".into())))), &address);
        assert!(matches!(error.cause, Cause::ServerSignature) && error.is_fatal(), "{error}");
    }
}

#[test]
fn a_session_is_renewed_between_requests_with_the_password_as_it_is_then() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "\u{feff}old \r\n").unwrap();
    let (address, seen) = recording_broker(10_000);
    let mut harness = Harness::connect(with(Sasl::Plain(login(Secret::File(file.path().into())))), &address);
    let renewal = harness.connection.deadline().unwrap() - harness.now;
    assert!((7.0..=8.5).contains(&renewal.as_secs_f64()), "{renewal:?}");

    // A long poll that outlasts the session.
    harness.ask(Duration::from_secs(20));
    harness.now += Duration::from_secs(15);
    std::fs::write(&file, "new\n").unwrap();
    harness.reply().unwrap();
    assert!(!harness.connection.is_idle() && harness.connection.is_established());
    harness.until_idle().unwrap();
    assert_eq!(*seen.lock().unwrap(), ["\0user\0old ", "\0user\0new"]);
}

#[test]
fn a_very_short_session_lets_a_request_through_and_is_renewed_at_most_once_a_second() {
    let (address, seen) = recording_broker(1);
    let mut harness = Harness::connect(with(Sasl::Plain(login(Secret::Literal("p".into())))), &address);
    let start = harness.now;
    for _ in 0..4 {
        harness.ask(Duration::ZERO);
        harness.now += Duration::from_millis(5);
        harness.reply().unwrap();
        harness.now = harness.now.max(harness.connection.deadline().unwrap());
        harness.until_idle().unwrap();
    }
    assert_eq!(seen.lock().unwrap().len(), 5);
    assert!(harness.now - start > Duration::from_secs(3));
}

#[test]
fn the_provider_is_asked_for_each_connection_and_its_failure_may_pass() {
    let calls = AtomicUsize::new(0);
    let token = Token::Provider(Arc::new(move || match calls.fetch_add(1, Relaxed) {
        0 => Err("the issuer is down".into()),
        1 => Ok("a.b.c\n".into()),
        2 => Ok("secret\x01auth=other".into()),
        _ => panic!("a bug in the provider"),
    }));
    let connector = connector(with(Sasl::OAuthBearer { token, extensions: vec![("cluster".into(), "c-1".into())] }));
    let (address, seen) = recording_broker(0);
    let [down, good, malformed, panicked] =
        [(); 4].map(|()| BlockingConnection::connect(&connector, &address).map(drop));

    assert!(down.is_err_and(|error| !error.is_fatal() && error.to_string().contains("the issuer is down")));
    good.unwrap();
    assert!(malformed.is_err_and(|error| !format!("{error} {error:?}").contains("secret")));
    assert!(panicked.is_err_and(|error| error.is_fatal()));
    assert_eq!(*seen.lock().unwrap(), ["n,,\x01auth=Bearer a.b.c\x01cluster=c-1\x01\x01"]);
}

#[test]
fn a_missing_or_empty_secret_file_fails_before_any_connection() {
    let empty = tempfile::NamedTempFile::new().unwrap();
    for path in [empty.path().to_owned(), empty.path().with_extension("missing")] {
        let error = Connector::new(&settings(with(Sasl::Plain(login(Secret::File(path.clone())))))).err().unwrap();
        assert_eq!(error.kind(), ErrorKind::Config);
        assert!(error.to_string().contains(path.to_str().unwrap()), "{error}");
    }
}
