//! Certificates and stores as keytool and openssl make them, against a real broker that has such files too.

use std::fs;

use pinlane::ErrorKind;

use super::cluster::{Authority, Files, Setup, topic_with_records};
use crate::support::kafka::Kafka;
use crate::support::shared::alone;
use crate::support::tool;

/// Each listener's name and key store. `certificates.sh` makes the stores.
const LISTENERS: [(&str, &str); 7] = [
    ("MANUAL", "broker.jks"),
    ("OLDTLS", "broker.jks"),
    ("MUTUAL", "broker.jks"),
    ("OWN", "own.p12"),
    ("SHA", "sha1.p12"),
    ("CURVE", "p521.p12"),
    ("SHORT", "short.p12"),
];

struct Site {
    kafka: Kafka,
    files: Files,
    topic: String,
}

impl Site {
    fn start() -> Self {
        let files = Files::new();
        let script = files.write("certificates.sh", include_str!("certificates.sh"));
        let made = tool("bash").arg(script).current_dir(files.path("")).env("LC_ALL", "C.UTF-8").output().unwrap();
        assert!(made.status.success(), "{}", String::from_utf8_lossy(&made.stderr));

        let mut plan = Kafka::builder(1)
            .advertise_localhost()
            .set("ssl.truststore.location", files.path("trust.jks"))
            .set("ssl.truststore.password", "trust-secret")
            .set("listener.name.oldtls.ssl.enabled.protocols", "TLSv1.2")
            .set("listener.name.mutual.ssl.client.auth", "required");
        for (name, store) in LISTENERS {
            let prefix = format!("listener.name.{}.ssl.keystore", name.to_lowercase());
            plan = plan.listener(name, "SSL");
            plan = plan.set(&format!("{prefix}.location"), files.path(store));
            plan = plan.set(&format!("{prefix}.password"), "store-secret");
        }
        let kafka = plan.start();
        Self { topic: topic_with_records(&kafka), kafka, files }
    }

    /// Settings for a listener. A value under a key that ends in `.location` is the name of one of the files.
    fn client(&self, listener: &str, settings: &[(&str, &str)]) -> Setup {
        let mut setup = Setup::reading(&self.topic)
            .set("bootstrap.servers", format!("localhost:{}", self.kafka.port(1, listener)))
            .set("security.protocol", "SSL")
            .set("ssl.ca.location", self.files.path("ca.pem"));
        for &(key, value) in settings {
            setup =
                if key.ends_with(".location") { setup.set(key, self.files.path(value)) } else { setup.set(key, value) };
        }
        setup
    }
}

#[track_caller]
fn assert_refused(setup: &Setup, kind: ErrorKind, words: &str) {
    let error = setup.consume().unwrap_err();
    let message = error.to_string();
    assert!(error.kind() == kind && message.contains(words), "not {kind:?} with {words:?}: {error:?}");
    assert!(!message.contains("-secret") && !message.contains('{'), "{message}");
}

#[test]
#[ignore = "needs Java, Maven and openssl"]
fn what_keytool_and_openssl_make_works_on_real_kafka() {
    let _turn = alone();
    let site = Site::start();
    every_kind_of_trust_file_is_read(&site);
    every_kind_of_client_key_is_read(&site);
    the_broker_is_still_verified(&site);
    what_is_unsupported_is_named(&site);
    a_store_that_cannot_be_opened_says_why(&site);
}

fn every_kind_of_trust_file_is_read(site: &Site) {
    for store in ["ca.pem", "ca.der", "trust.jks", "trust.p12", "openssl-trust.p12"] {
        let settings = [("ssl.truststore.location", store), ("ssl.truststore.password", "trust-secret")];
        site.client("MANUAL", &settings).assert_reads_all();
    }
    // Java reads a JKS trust store without its password too.
    site.client("OLDTLS", &[("ssl.truststore.location", "trust.jks")]).assert_reads_all();
    site.client("OWN", &[("ssl.ca.location", "own.pem")]).assert_reads_all();
}

fn every_kind_of_client_key_is_read(site: &Site) {
    for (store, store_password, key_password) in [
        ("client.jks", "store-secret", "key-secret"),
        ("client-ec.p12", "store-secret", ""),
        ("two.p12", "store-secret", "store-secret"),
        ("client.p12", "store-secret", "left over from another store"),
        ("legacy.p12", "store-secret", ""),
        ("accents.p12", "pässwörd", ""),
        ("empty.p12", "", ""),
        ("bare.p12", "", ""),
        ("both.pem", "", "key-secret"),
    ] {
        let client = site.client("MUTUAL", &[("ssl.keystore.location", store)]);
        client.set("ssl.keystore.password", store_password).set("ssl.key.password", key_password).assert_reads_all();
    }
    let certificate = site.client("MUTUAL", &[("ssl.certificate.location", "client.pem")]);
    let certificate = certificate.set("ssl.key.password", "key-secret");
    for key in [
        "client.key",
        "key.der",
        "encrypted.der",
        "aes.key",
        "scrypt.der",
        "des3.key",
        "pbes1.key",
        "traditional-des3.key",
        "traditional-aes.key",
    ] {
        certificate.clone().set("ssl.key.location", site.files.path(key)).assert_reads_all();
    }
    for key in ["pbes1.key", "traditional-aes.key"] {
        let on_one_line = fs::read_to_string(site.files.path(key)).unwrap().replace('\n', " ");
        certificate.clone().set("ssl.keystore.key", on_one_line).assert_reads_all();
    }
}

fn the_broker_is_still_verified(site: &Site) {
    site.files.write("stranger.pem", Authority::new().pem());
    for (listener, trusted) in [("MANUAL", "trust.jks"), ("OWN", "own.pem")] {
        let client = site.client(listener, &[("ssl.ca.location", trusted)]);
        let by_address = client.set("bootstrap.servers", site.kafka.bootstrap_of(listener));
        assert_refused(&by_address, ErrorKind::Security, "its common name is \"localhost\"");
        let under_a_stranger = site.client(listener, &[("ssl.ca.location", "stranger.pem")]);
        assert_refused(&under_a_stranger, ErrorKind::Security, "unknown CA");
    }
}

fn what_is_unsupported_is_named(site: &Site) {
    for (listener, words) in [("SHA", "signed with SHA-1"), ("CURVE", "P-521"), ("SHORT", "RSA key of 1024 bits")] {
        // Kafka 2 does not answer with a TLS alert when it finds no signature scheme in common.
        if listener == "CURVE" && site.kafka.major_version() < 3 {
            continue;
        }
        assert_refused(&site.client(listener, &[]), ErrorKind::Security, words);
    }
    for (store, words) in [("p521.p12", "has a P-521 key"), ("short.p12", "has an RSA key of 1024 bits")] {
        let settings = [("ssl.keystore.location", store), ("ssl.keystore.password", "store-secret")];
        assert_refused(&site.client("MUTUAL", &settings), ErrorKind::Config, words);
    }
}

fn a_store_that_cannot_be_opened_says_why(site: &Site) {
    let refused = |settings: &[_], words| assert_refused(&site.client("MUTUAL", settings), ErrorKind::Config, words);
    refused(&[("ssl.truststore.location", "trust.p12")], "protected by a password; set ssl.truststore.password");
    for store in ["trust.jks", "trust.p12"] {
        let settings = [("ssl.truststore.location", store), ("ssl.truststore.password", "wrong-secret")];
        refused(&settings, "the password in ssl.truststore.password");
        refused(&[("ssl.keystore.location", store), ("ssl.keystore.password", "trust-secret")], "store with a key");
    }
    let store = [("ssl.keystore.location", "client.jks"), ("ssl.keystore.password", "store-secret")];
    refused(&[store[0], store[1], ("ssl.key.password", "wrong-secret")], "the password in ssl.key.password");
    for key in ["aes.key", "pbes1.key", "traditional-aes.key"] {
        let identity = [("ssl.certificate.location", "client.pem"), ("ssl.key.location", key)];
        refused(&identity, "protected by a password; set ssl.key.password");
        refused(&[identity[0], identity[1], ("ssl.key.password", "wrong-secret")], "the password in ssl.key.password");
    }
    // OpenSSL writes N = 16,384 and r = 8, and this raises r to 127.
    let mut costly = fs::read(site.files.path("scrypt.der")).unwrap();
    let at = costly.windows(7).position(|bytes| bytes == [2, 2, 0x40, 0, 2, 1, 8]).unwrap();
    costly[at + 6] = 127;
    site.files.write("costly.der", costly);
    let identity = [("ssl.certificate.location", "client.pem"), ("ssl.key.location", "costly.der")];
    refused(&[identity[0], identity[1], ("ssl.key.password", "key-secret")], "scrypt at a cost");
    for name in ["client.jks", "client.p12"] {
        let bytes = fs::read(site.files.path(name)).unwrap();
        for length in [8, 30, bytes.len() / 2, bytes.len() - 1] {
            site.files.write("cut", &bytes[..length]);
            refused(&[("ssl.keystore.location", "cut"), store[1]], "damaged");
        }
    }
}
