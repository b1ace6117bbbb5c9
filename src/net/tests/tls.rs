use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use rustls::pki_types::PrivateKeyDer;
use rustls::version::{TLS12, TLS13};
use rustls::{ServerConfig, ServerConnection, StreamOwned, SupportedProtocolVersion};

use super::*;
use crate::config::{Roots, Secret, Tls};

type Secured = StreamOwned<ServerConnection, TcpStream>;

pub(super) struct Authority(pub CertifiedIssuer<'static, KeyPair>);

impl Authority {
    pub(super) fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    pub(super) fn issue(&self, name: &str) -> (rcgen::Certificate, KeyPair) {
        let key = KeyPair::generate().unwrap();
        (CertificateParams::new([name.to_owned()]).unwrap().signed_by(&key, &self.0).unwrap(), key)
    }

    fn trusted(&self, verify_hostname: bool) -> Security {
        let roots = Roots::Given(Secret::Literal(self.0.pem()));
        Security {
            tls: Some(Tls { roots, identity: None, passwords: Default::default(), verify_hostname }),
            sasl: None,
        }
    }

    fn listen(
        &self,
        name: &str,
        version: &'static SupportedProtocolVersion,
        script: impl Fn(Secured) + Send + Sync + 'static,
    ) -> Address {
        let (certificate, key) = self.issue(name);
        #[allow(deprecated, reason = "ring is the only provider in this build")]
        let config = ServerConfig::builder_with_protocol_versions(&[version])
            .with_no_client_auth()
            .with_single_cert(vec![certificate.der().clone()], PrivateKeyDer::Pkcs8(key.serialize_der().into()));
        let config = Arc::new(config.unwrap());
        listen(move |_, stream| script(StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), stream)))
    }
}

#[test]
fn raw_reads_deliver_every_byte_across_key_updates_and_up_to_the_close() {
    let authority = Authority::new();
    for version in [&TLS12, &TLS13] {
        let address = authority.listen("127.0.0.1", version, move |mut peer| {
            peer.greet();
            for _ in 0..2 {
                peer.request().unwrap();
                for piece in noise(1_500_000).chunks(100_003) {
                    peer.write_all(piece).unwrap();
                    if version == &TLS13 {
                        peer.conn.refresh_traffic_keys().unwrap();
                    }
                }
            }
            peer.conn.send_close_notify();
            peer.flush().unwrap();
            peer.sock.stay_open();
        });
        let mut harness = Harness::connect(authority.trusted(true), &address);
        for _ in 0..2 {
            harness.ask(Duration::ZERO);
            assert!(harness.read_raw(1_500_000).unwrap() == noise(1_500_000));
            harness.connection.end_reply();
        }
        let error = harness.until(|_| Ok(None::<()>)).unwrap_err();
        assert!(matches!(error.cause, Cause::Closed) && !error.is_fatal(), "{error}");
    }
}

#[test]
fn the_name_check_can_be_turned_off_but_not_the_chain_check() {
    let authority = Authority::new();
    let address = authority.listen("elsewhere.test", &TLS13, |mut peer| _ = peer.greet());
    let error = refusal(authority.trusted(true), &address);
    assert!(error.is_fatal() && error.to_string().contains("elsewhere.test"), "{error}");
    BlockingConnection::connect(&connector(authority.trusted(false)), &address).unwrap();
    for verify_hostname in [true, false] {
        let error = refusal(Authority::new().trusted(verify_hostname), &address);
        assert!(error.is_fatal() && error.to_string().contains("unknown CA"), "{error}");
    }
}

#[test]
fn plaintext_to_a_tls_port_is_fatal_with_or_without_an_alert() {
    let authority = Authority::new();
    let alerts = authority.listen("127.0.0.1", &TLS13, |mut peer| _ = peer.greet());
    let just_closes = authority.listen("127.0.0.1", &TLS13, |mut peer| {
        let mut first = [0];
        if peer.sock.peek(&mut first).is_ok() && first == [0x16] {
            peer.greet();
        }
    });
    for address in [alerts, just_closes] {
        let error = refusal(Security::default(), &address);
        assert!(matches!(error.cause, Cause::ExpectsTls) && error.is_fatal(), "{error}");
    }
}

#[test]
fn tls_to_a_plaintext_port_is_fatal_but_a_full_tls_port_is_not() {
    let authority = Authority::new();
    let error = refusal(authority.trusted(true), &listen(|_, mut peer| _ = peer.greet()));
    assert!(matches!(error.cause, Cause::ExpectsPlaintext) && error.is_fatal(), "{error}");

    let has_room_for_the_probe = listen(|number, mut peer| {
        if number > 0 {
            peer.write_all(&[0x15, 3, 3, 0, 2, 2, 80]).unwrap();
        }
    });
    for address in [has_room_for_the_probe, listen(|_, _| {})] {
        let error = refusal(authority.trusted(true), &address);
        assert_eq!((error.step(), error.is_fatal()), (Step::Tls, false), "{error}");
    }
}

#[test]
fn an_http_server_is_recognised_beside_and_behind_tls() {
    const PAGE: &[u8] = b"HTTP/1.1 400 Bad Request\r\n\r\n";
    let authority = Authority::new();
    let https = authority.listen("127.0.0.1", &TLS13, |mut peer| {
        peer.request();
        peer.write_all(PAGE).unwrap();
    });
    for address in [https, listen(|_, mut peer| peer.write_all(PAGE).unwrap())] {
        let error = refusal(authority.trusted(true), &address);
        assert!(matches!(error.cause, Cause::Http) && error.is_fatal(), "{error}");
    }
}
