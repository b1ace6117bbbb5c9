//! Delegation tokens, OIDC and Kerberos, on a real broker with real token servers and MIT's KDC.

use std::fs;
use std::net::TcpStream;
use std::process::Command;
use std::time::{Duration, Instant};

use pinlane::ErrorKind;

use super::cluster::{Authority, Files, Setup, topic_with_records};
use crate::support::binary::Process;
use crate::support::kafka::{Kafka, free_port};
use crate::support::shared::alone;
use crate::support::{labels, tool, unique, user_cache, wait_until};

const SECURITY: &str = "org.apache.kafka.common.security";
const OAUTH_MODULE: &str = "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required";
const KERBEROS_MODULE: &str = "com.sun.security.auth.module.Krb5LoginModule required";
/// How long the tokens of the client `brief` last, as `oidc-server.mjs` has it.
const BRIEF_TOKEN: Duration = Duration::from_secs(6);

fn tools(path: &str) -> String {
    user_cache().unwrap().join("tools").join(path).to_str().unwrap().to_owned()
}

fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}; tests/run.sh installs it"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn await_port(port: u16) {
    wait_until("the server listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
}

/// oidc-provider checks secrets and client assertions strictly. It has no jwt-bearer grant, and mock-oauth2-server has.
struct TokenServers {
    provider: Process,
    _mock: Process,
    issuer: String,
    tls_url: String,
    mock_issuer: String,
}

impl TokenServers {
    fn start(files: &Files) -> Self {
        let openssl = |arguments: &str| succeed(tool("openssl").args(arguments.split(' ')).current_dir(files.path("")));
        openssl("genpkey -algorithm RSA -out rsa.key");
        openssl("genpkey -algorithm RSA -out stranger.key");
        openssl("pkcs8 -topk8 -in rsa.key -passout pass:Hunter2 -out locked.key");
        openssl("ecparam -name prime256v1 -genkey -noout -out ec.key");
        let authority = Authority::new();
        let [certificate, key] = authority.issue("127.0.0.1");
        files.write("https-ca.pem", authority.pem());
        files.write("server.pem", certificate);
        files.write("server.key", key);

        let [port, tls_port, mock_port] = [(); 3].map(|()| free_port());
        std::os::unix::fs::symlink(tools("node_modules"), files.path("node_modules")).unwrap();
        let script = files.write("oidc-server.mjs", include_str!("oidc-server.mjs"));
        let arguments = [script, port.to_string(), tls_port.to_string(), files.path("")];
        let provider = Process::spawn(tool("node").args(arguments));

        let mut java = tool("sh");
        let quietly = r#"exec java -XX:TieredStopAtLevel=1 -cp "$0" "$1" >&2"#;
        let class = "no.nav.security.mock.oauth2.StandaloneMockOAuth2ServerKt";
        java.args(["-c", quietly, &tools("maven/mock-oauth2-server/*"), class]);
        let mock = Process::spawn(java.env("SERVER_HOSTNAME", "127.0.0.1").env("SERVER_PORT", mock_port.to_string()));
        provider.wait_for_log("ready");
        await_port(mock_port);
        Self {
            provider,
            _mock: mock,
            issuer: format!("http://127.0.0.1:{port}"),
            tls_url: format!("https://127.0.0.1:{tls_port}/token"),
            mock_issuer: format!("http://127.0.0.1:{mock_port}/default"),
        }
    }
}

/// MIT's KDC for the realm `PINLANE.TEST`, with keytabs for `kafka/localhost` and `billing`.
struct Kdc {
    process: Process,
}

impl Kdc {
    fn start(files: &Files) -> Self {
        let port = free_port();
        let folder = files.path("");
        let modules = Self::libraries() + "/krb5/plugins/kdb";
        files.write(
            "krb5.conf",
            format!(
                "[libdefaults]\ndefault_realm = PINLANE.TEST\ndns_lookup_kdc = false\ndns_lookup_realm = false\n\
                 dns_canonicalize_hostname = false\nqualify_shortname = \"\"\nrdns = false\nudp_preference_limit = 1\n\
                 [realms]\nPINLANE.TEST = {{\nkdc = 127.0.0.1:{port}\nkdc_listen = 127.0.0.1:{port}\n\
                 kdc_tcp_listen = 127.0.0.1:{port}\ndatabase_name = {folder}/principals\n\
                 key_stash_file = {folder}/stash\n}}\n[dbmodules]\ndb_module_dir = {modules}\n"
            ),
        );
        succeed(Self::program(files, "sbin/kdb5_util").args(["create", "-s", "-P", "made-up"]));
        for query in [
            "addprinc -randkey kafka/localhost",
            "addprinc -randkey +requires_preauth billing",
            "ktadd -k broker.keytab kafka/localhost",
            "ktadd -k outdated.keytab billing",
            "ktadd -k billing.keytab billing",
        ] {
            succeed(Self::program(files, "sbin/kadmin.local").args(["-p", "admin", "-q", query]));
        }
        let process = Process::spawn(Self::program(files, "sbin/krb5kdc").arg("-n"));
        await_port(port);
        Self { process }
    }

    fn libraries() -> String {
        tools(&format!("usr/lib/{}-linux-gnu", std::env::consts::ARCH))
    }

    fn program(files: &Files, name: &str) -> Command {
        let mut command = Command::new(tools(&format!("usr/{name}")));
        command.env("KRB5_CONFIG", files.path("krb5.conf")).env("KRB5_KDC_PROFILE", files.path("krb5.conf"));
        command.env("LD_LIBRARY_PATH", Self::libraries()).current_dir(files.path(""));
        command
    }
}

struct Realm {
    kafka: Kafka,
    files: Files,
    topic: String,
    servers: TokenServers,
}

#[test]
#[ignore = "needs Java, Maven, Node.js, openssl and MIT's KDC"]
fn logins_work_on_real_kafka() {
    if Kafka::builder(1).major_version() < 3 {
        return eprintln!("skipped, because Kafka 2 cannot validate a token server's tokens");
    }
    let _turn = alone();
    let files = Files::new();
    let servers = TokenServers::start(&files);
    let mut kdc = Kdc::start(&files);

    let keytab = files.path("broker.keytab");
    let acceptor =
        format!(r#"{KERBEROS_MODULE} useKeyTab=true storeKey=true keyTab="{keytab}" principal="kafka/localhost";"#);
    let validators = [("oidc", &servers.issuer), ("bearer", &servers.mock_issuer)];
    let key_urls = validators.map(|(_, issuer)| format!("{issuer}/jwks"));
    let mut plan = Kafka::builder(1)
        .advertise_localhost()
        .java_property("java.security.krb5.conf", &files.path("krb5.conf"))
        .java_property("org.apache.kafka.sasl.oauthbearer.allowed.urls", &key_urls.join(","))
        .set("delegation.token.secret.key", "made-up")
        .set("sasl.kerberos.service.name", "kafka");
    for (listener, mechanism, jaas) in [
        ("scram", "SCRAM-SHA-256", format!("{SECURITY}.scram.ScramLoginModule required;")),
        ("kerberos", "GSSAPI", acceptor),
        ("oidc", "OAUTHBEARER", format!("{OAUTH_MODULE};")),
        ("bearer", "OAUTHBEARER", format!("{OAUTH_MODULE};")),
    ] {
        plan = plan.listener(&listener.to_uppercase(), "SASL_PLAINTEXT");
        plan = plan.set(&format!("listener.name.{listener}.sasl.enabled.mechanisms"), mechanism);
        plan = plan.set(&format!("listener.name.{listener}.{}.sasl.jaas.config", mechanism.to_lowercase()), jaas);
    }
    for ((listener, issuer), key_url) in validators.into_iter().zip(key_urls) {
        let key = |name| format!("listener.name.{listener}.oauthbearer.sasl.{name}");
        let validator = format!("{SECURITY}.oauthbearer.OAuthBearerValidatorCallbackHandler");
        plan = plan
            .set(&key("server.callback.handler.class"), validator)
            .set(&key("oauthbearer.jwks.endpoint.url"), key_url)
            .set(&key("oauthbearer.expected.audience"), "kafka")
            .set(&key("oauthbearer.expected.issuer"), issuer);
    }
    let kafka = plan.set("listener.name.kerberos.connections.max.reauth.ms", 2000).start();
    let realm = Realm { topic: topic_with_records(&kafka), kafka, files, servers };

    realm.a_client_secret_gets_a_token();
    realm.an_assertion_gets_a_token();
    realm.a_keytab_or_a_ticket_cache_logs_in();
    realm.sessions_outlive_their_credentials();
    realm.a_delegation_token_logs_in();

    kdc.process.signal(libc::SIGKILL);
    let waiting = Process::spawn(realm.with_krb5_conf(&mut realm.by_keytab("billing.keytab").command(&["run"])));
    wait_until("it says that the KDC is down", || waiting.log().contains("Cannot contact any KDC"));
    assert!(!waiting.log().contains("check the keytab"), "{}", waiting.log());
}

#[track_caller]
fn assert_denied(setup: &Setup, words: &str) {
    let error = setup.consume().unwrap_err();
    assert!(error.kind() == ErrorKind::Security && error.to_string().contains(words), "{error:?}");
    assert!(!format!("{error:?}").contains("Hunter"), "{error:?}");
}

impl Realm {
    fn client(&self, listener: &str) -> Setup {
        let address = format!("localhost:{}", self.kafka.port(1, listener));
        Setup::reading(&self.topic).set("bootstrap.servers", address).set("security.protocol", "SASL_PLAINTEXT")
    }

    fn oidc(&self) -> Setup {
        let setup = self.client("OIDC").set("sasl.mechanism", "OAUTHBEARER");
        setup.set("sasl.oauthbearer.token.endpoint.url", format!("{}/token", self.servers.issuer))
    }

    /// These are librdkafka's keys.
    fn by_secret(&self, id: &str, secret: &str) -> Setup {
        let setup = self.oidc().set("sasl.oauthbearer.method", "oidc").set("sasl.oauthbearer.scope", "kafka");
        setup.set("sasl.oauthbearer.client.id", id).set("sasl.oauthbearer.client.secret", secret)
    }

    fn a_client_secret_gets_a_token(&self) {
        self.by_secret("billing", "Hunter2").assert_reads_all();
        assert_eq!(self.servers.provider.log().matches("issued to billing").count(), 1);
        assert_denied(&self.by_secret("billing", "Hunter3"), "401 Unauthorized (invalid_client");
        self.by_secret("escaped", "Hunter2+%").set("sasl.oauthbearer.header.urlencode", true).assert_reads_all();

        self.oidc()
            .set("sasl.login.callback.handler.class", format!("{SECURITY}.oauthbearer.OAuthBearerLoginCallbackHandler"))
            .set("sasl.jaas.config", format!("{OAUTH_MODULE} clientId='billing' clientSecret='Hunter2' scope='kafka';"))
            .assert_reads_all();

        let under_tls =
            self.by_secret("billing", "Hunter2").set("sasl.oauthbearer.token.endpoint.url", &self.servers.tls_url);
        under_tls.clone().set("https.ca.location", self.files.path("https-ca.pem")).assert_reads_all();
        assert_denied(&under_tls.set("https.ca.pem", Authority::new().pem()), "unknown CA; set https.ca.location");

        let for_another_listener =
            self.by_secret("billing", "Hunter2").set("bootstrap.servers", self.kafka.bootstrap_of("BEARER"));
        assert_denied(&for_another_listener, "refused the credentials");
    }

    fn an_assertion_gets_a_token(&self) {
        let template = self.files.write("template.json", r#"{"header": {"kid": "first"}}"#);
        let signing = |setup: Setup, client: &str, key: &str| {
            let settings = [
                ("claim.iss", client),
                ("claim.sub", client),
                ("claim.aud", &self.servers.issuer),
                ("claim.jti.include", "true"),
                ("template.file", &template),
                ("private.key.file", &self.files.path(key)),
                ("private.key.passphrase", "Hunter2"),
            ];
            let setup = setup.set("sasl.oauthbearer.client.credentials.client.id", client);
            settings
                .iter()
                .fold(setup, |setup, (key, value)| setup.set(&format!("sasl.oauthbearer.assertion.{key}"), value))
        };
        signing(self.oidc(), "rsa", "locked.key").assert_reads_all();
        signing(self.oidc(), "ec", "ec.key").set("sasl.oauthbearer.assertion.algorithm", "ES256").assert_reads_all();
        assert_denied(&signing(self.oidc(), "rsa", "stranger.key"), "invalid_client");

        let bearer = signing(self.client("BEARER"), "rsa", "rsa.key")
            .set("sasl.oauthbearer.token.endpoint.url", format!("{}/token", self.servers.mock_issuer))
            .set("sasl.oauthbearer.scope", "kafka");
        let retriever = format!("{SECURITY}.oauthbearer.JwtBearerJwtRetriever");
        bearer.clone().set("sasl.oauthbearer.jwt.retriever.class", retriever).assert_reads_all();
        bearer.set("sasl.oauthbearer.grant.type", "urn:ietf:params:oauth:grant-type:jwt-bearer").assert_reads_all();
    }

    /// These are librdkafka's keys.
    fn by_keytab(&self, keytab: &str) -> Setup {
        let setup = self.client("KERBEROS").set("sasl.kerberos.service.name", "kafka");
        setup.set("sasl.kerberos.keytab", self.files.path(keytab)).set("sasl.kerberos.principal", "billing")
    }

    /// Kerberos takes its configuration from the environment, so only the binary is run with it.
    fn with_krb5_conf<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        command.env("KRB5_CONFIG", self.files.path("krb5.conf")).env("KRB5CCNAME", self.files.path("tickets"))
    }

    fn a_keytab_or_a_ticket_cache_logs_in(&self) {
        let read = |setup: Setup| {
            let mut command = setup.set("run.until", "end").command(&["run", "--set", "sink.format=value"]);
            let finished = Process::spawn(self.with_krb5_conf(&mut command)).finish();
            if finished.status.success() { Ok(finished.lines.len()) } else { Err(finished.log) }
        };
        let assert_fails = |setup, words| {
            let log = read(setup).unwrap_err();
            assert!(log.contains(words), "{log}");
        };
        let as_java =
            |options: &str| self.client("KERBEROS").set("sasl.jaas.config", format!("{KERBEROS_MODULE} {options};"));

        assert_eq!(read(self.by_keytab("billing.keytab")), Ok(200));
        let keytab = self.files.path("billing.keytab");
        assert_eq!(
            read(as_java(&format!(r#"useKeyTab=true keyTab="{keytab}" principal="billing@PINLANE.TEST""#))),
            Ok(200)
        );
        assert!(!fs::exists(self.files.path("tickets")).unwrap(), "a keytab's tickets stay out of the user's cache");
        assert_fails(self.by_keytab("outdated.keytab"), "check the keytab");
        assert_fails(self.by_keytab("missing.keytab"), "cannot read the keytab");
        assert_fails(
            self.by_keytab("billing.keytab").set("sasl.kerberos.service.name", "other"),
            "not found in Kerberos",
        );

        assert_fails(as_java("useTicketCache=true"), "run kinit");
        succeed(Kdc::program(&self.files, "bin/kinit").args(["-k", "-t", &keytab, "-c", "tickets", "billing"]));
        assert_eq!(read(as_java("useTicketCache=true")), Ok(200));
    }

    fn sessions_outlive_their_credentials(&self) {
        let topic = unique("topic");
        self.kafka.admin().create_topic(&topic, 1, 1, &[]);
        let consumers = [self.by_secret("brief", "Hunter2"), self.by_keytab("billing.keytab")].map(|setup| {
            let mut command = setup.set("run.topics", &topic).command(&["run", "--set", "sink.format=value"]);
            Process::spawn(self.with_krb5_conf(&mut command))
        });
        let tokens = || self.servers.provider.log().matches("issued to brief").count() as u32;
        let start = Instant::now();
        let mut producer = self.kafka.producer(&[]);
        for round in 0..3 {
            wait_until("the token has been replaced", || tokens() > round as u32);
            producer.fill(&topic, 0..1, 10, 0);
            for consumer in &consumers {
                assert_eq!(consumer.lines(10), labels(0, round * 10..round * 10 + 10));
            }
        }
        assert!(BRIEF_TOKEN / 2 * (tokens() - 1) <= start.elapsed(), "connections fetch tokens of their own");
        for consumer in &consumers {
            assert!(!consumer.log().contains("failed"), "{}", consumer.log());
        }
    }

    fn a_delegation_token_logs_in(&self) {
        let jaas = |options: &str| format!("{SECURITY}.scram.ScramLoginModule required {options};");
        self.kafka.admin().add_scram_user("SCRAM-SHA-256", "alice", "Hunter2");
        let scram = self.client("SCRAM").set("sasl.mechanism", "SCRAM-SHA-256");
        let as_alice = jaas(r#"username="alice" password="Hunter2""#);
        let accepts = |jaas: &str| scram.clone().set("sasl.jaas.config", jaas).check().status.success();
        wait_until("the broker knows alice", || accepts(&as_alice));

        let config =
            format!("security.protocol=SASL_PLAINTEXT\nsasl.mechanism=SCRAM-SHA-256\nsasl.jaas.config={as_alice}");
        let mut create = self.kafka.java();
        create.args(["org.apache.kafka.tools.DelegationTokenCommand", "--create", "--max-life-time-period", "-1"]);
        create.args(["--bootstrap-server", &self.kafka.bootstrap_of("SCRAM")]);
        let table = succeed(create.args(["--command-config", &self.files.write("alice.properties", config)]));
        let row: Vec<_> = table.lines().find(|line| line.contains("User:alice")).unwrap().split_whitespace().collect();

        let token = format!(r#"username="{}" password="{}""#, row[0], row[1]);
        let as_token = jaas(&format!(r#"{token} tokenauth="true""#));
        wait_until("the broker knows the token", || accepts(&as_token));
        scram.clone().set("sasl.jaas.config", as_token).assert_reads_all();
        assert_denied(&scram.set("sasl.jaas.config", jaas(&token)), "refused the credentials");
    }
}
