//! The secured broker, its certificates, and ways to point pinlane at it.

use std::fs;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use pinlane::{Config, Error, Runtime, handler_fn};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

use crate::support::binary::{Finished, Process, pinlane};
use crate::support::kafka::Kafka;
use crate::support::{label, unique, wait_until};

/// With the characters that SCRAM and JAAS treat specially.
pub const PASSWORD: &str = "pa=ss,wo rd";
/// How long a session lasts on the `RENEW` listener.
pub const SESSION: Duration = Duration::from_secs(4);
const RECORDS: i64 = 200;

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    pub fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, unique("authority"));
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    /// A certificate and its key.
    pub fn issue(&self, name: &str) -> [String; 2] {
        let key = KeyPair::generate().unwrap();
        let certificate = CertificateParams::new([name.to_owned()]).unwrap().signed_by(&key, &self.0).unwrap();
        [certificate.pem(), key.serialize_pem()]
    }
}

pub struct Files(TempDir);

impl Files {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> String {
        self.0.path().join(name).to_str().unwrap().to_owned()
    }

    /// Replaces the file in one step, and returns its path.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        let draft = self.path(&unique("draft"));
        let path = self.path(name);
        fs::write(&draft, content).and_then(|()| fs::rename(&draft, &path)).unwrap();
        path
    }

    /// Puts the broker's and the client's certificates under `authority`. The broker's is for 127.0.0.1 alone.
    pub fn certify(&self, authority: &Authority) {
        let [certificate, key] = authority.issue("client");
        self.write("ca.pem", authority.pem());
        let [broker_certificate, broker_key] = authority.issue("127.0.0.1");
        self.write("broker.pem", broker_certificate + &self.encrypted(&broker_key));
        self.write("client.crt", certificate);
        self.write("client.key", key);
    }

    /// Kafka 2 reads a key from a file only if it is encrypted, and only with an old cipher.
    fn encrypted(&self, key: &str) -> String {
        let path = self.write("broker.key", key);
        let password = format!("pass:{PASSWORD}");
        let args = ["pkcs8", "-topk8", "-v1", "PBE-SHA1-3DES", "-in", &path, "-passout", &password];
        let output = Command::new("openssl").args(args).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }
}

pub struct Secured {
    pub kafka: Kafka,
    pub files: Files,
    topic: String,
}

impl Secured {
    pub fn start() -> Self {
        let files = Files::new();
        files.certify(&Authority::new());
        let mut plan = Kafka::builder(1)
            .listener("TLS", "SSL")
            .listener("MUTUAL", "SSL")
            .listener("MUTUAL12", "SSL")
            .listener("SASL", "SASL_PLAINTEXT")
            .listener("SASLTLS", "SASL_SSL")
            .listener("RENEW", "SASL_SSL")
            .listener("BRIEF", "SASL_PLAINTEXT")
            .set("ssl.keystore.type", "PEM")
            .set("ssl.keystore.location", files.path("broker.pem"))
            .set("ssl.key.password", PASSWORD)
            .set("ssl.truststore.type", "PEM")
            .set("ssl.truststore.location", files.path("ca.pem"))
            .set("listener.name.mutual.ssl.client.auth", "required")
            .set("listener.name.mutual12.ssl.client.auth", "required")
            .set("listener.name.mutual12.ssl.enabled.protocols", "TLSv1.2")
            .set("sasl.enabled.mechanisms", "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER")
            .set("listener.name.renew.sasl.enabled.mechanisms", "SCRAM-SHA-512,OAUTHBEARER")
            .set("listener.name.renew.connections.max.reauth.ms", SESSION.as_millis())
            .set("listener.name.brief.connections.max.reauth.ms", 500)
            .authorizer()
            .set("allow.everyone.if.no.acl.found", true)
            .set("super.users", "User:ANONYMOUS");
        let users = format!(r#"user_alice="{PASSWORD}" user_bob="{PASSWORD}""#);
        for listener in ["sasl", "sasltls", "renew", "brief"] {
            for (mechanism, module, options) in [
                ("plain", "plain.PlainLoginModule", &*users),
                ("scram-sha-256", "scram.ScramLoginModule", ""),
                ("scram-sha-512", "scram.ScramLoginModule", ""),
                ("oauthbearer", "oauthbearer.OAuthBearerLoginModule", ""),
            ] {
                let jaas = format!("org.apache.kafka.common.security.{module} required {options};");
                plan = plan.set(&format!("listener.name.{listener}.{mechanism}.sasl.jaas.config"), jaas);
            }
        }
        let kafka = plan.start();
        let cluster = Self { topic: topic_with_records(&kafka), kafka, files };
        for mechanism in ["SCRAM-SHA-256", "SCRAM-SHA-512"] {
            cluster.set_scram_password(mechanism, "alice", PASSWORD);
        }
        cluster
    }

    /// Returns once the broker accepts it.
    pub fn set_scram_password(&self, mechanism: &str, user: &str, password: &str) {
        self.kafka.admin().add_scram_user(mechanism, user, password);
        let login = self.client("SASL", "SASL_PLAINTEXT").login(mechanism, user, password);
        wait_until("the broker knows the password", || login.check().status.success());
    }

    /// Settings for reading the topic through a listener, trusting its CA.
    pub fn client(&self, listener: &str, protocol: &str) -> Setup {
        let setup = Setup::reading(&self.topic)
            .set("bootstrap.servers", self.kafka.bootstrap_of(listener))
            .set("security.protocol", protocol);
        if protocol.ends_with("SSL") { setup.set("ssl.ca.location", self.files.path("ca.pem")) } else { setup }
    }

    pub fn empty_topic(&self) -> String {
        let topic = unique("topic");
        self.kafka.admin().create_topic(&topic, 1, 1, &[]);
        topic
    }
}

/// Makes a topic with one partition of [`RECORDS`] records, each large enough that a Fetch spans many TLS records.
pub fn topic_with_records(kafka: &Kafka) -> String {
    let topic = unique("topic");
    kafka.admin().create_topic(&topic, 1, 1, &[]);
    kafka.producer(&[]).fill(&topic, 0..1, RECORDS, 10_000);
    topic
}

/// An unsigned JWT, which Kafka's default validator accepts until it expires.
pub fn token(expires: SystemTime) -> String {
    let expires = expires.duration_since(SystemTime::UNIX_EPOCH).unwrap().as_secs_f64();
    let parts = [r#"{"alg":"none"}"#.to_owned(), format!(r#"{{"sub":"alice","exp":{expires:.3}}}"#), String::new()];
    parts.map(|part| URL_SAFE_NO_PAD.encode(part)).join(".")
}

/// Settings for the library or the binary. An empty value takes a key back.
#[derive(Clone, Debug)]
pub struct Setup(Vec<(String, String)>);

impl Setup {
    pub fn new() -> Self {
        Self(Vec::new())
    }

    pub fn reading(topic: &str) -> Self {
        Self::new().set("run.topics", topic).set("run.workers", 1)
    }

    pub fn set(mut self, key: &str, value: impl ToString) -> Self {
        self.0.push((key.to_owned(), value.to_string()));
        self
    }

    pub fn login(self, mechanism: &str, user: &str, password: &str) -> Self {
        self.set("sasl.mechanism", mechanism).set("sasl.username", user).set("sasl.password", password)
    }

    pub fn identity(self, certificate: String, key: String) -> Self {
        self.set("ssl.certificate.location", certificate).set("ssl.key.location", key)
    }

    pub fn config(&self) -> Config {
        self.0.iter().fold(Config::new(), |config, (key, value)| config.set(key, value))
    }

    pub fn command(&self, args: &[&str]) -> std::process::Command {
        let mut command = pinlane(args);
        command.args(self.0.iter().flat_map(|(key, value)| ["--set".to_owned(), format!("{key}={value}")]));
        command
    }

    pub fn check(&self) -> Finished {
        Process::spawn(&mut self.command(&["check", "--connect"])).finish()
    }

    /// The binary, printing each record's value.
    pub fn run(&self) -> Process {
        Process::spawn(&mut self.command(&["run", "--set", "sink.format=value"]))
    }

    /// Reads to the end through the library, and returns the start of each value.
    pub fn consume(&self) -> Result<Vec<String>, Error> {
        let seen = Arc::<Mutex<Vec<String>>>::default();
        let log = Arc::clone(&seen);
        Runtime::new(self.config().set("run.until", "end"))?.run(move |_| {
            let log = Arc::clone(&log);
            Ok(handler_fn(move |record| {
                let value = str::from_utf8(record.value().unwrap())?;
                log.lock().unwrap().extend(value.split_inclusive(';').next().map(String::from));
                Ok(())
            }))
        })?;
        Ok(std::mem::take(&mut seen.lock().unwrap()))
    }

    #[track_caller]
    pub fn assert_reads_all(&self) {
        match self.consume() {
            Ok(seen) => assert_eq!(seen, labels(0..RECORDS), "{self:?}"),
            Err(error) => panic!("{error}\n{self:?}"),
        }
    }
}

pub fn labels(offsets: std::ops::Range<i64>) -> Vec<String> {
    offsets.map(|offset| label(0, offset)).collect()
}
