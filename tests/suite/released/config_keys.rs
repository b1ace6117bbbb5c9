//! Every released key, with its aliases, its default and values that it accepts, as `pinlane check` reports them.

use std::fs;

use tempfile::TempDir;

use crate::support::binary::pinlane;

struct Key {
    /// The key's own name, and then its aliases.
    names: &'static [&'static str],
    default: Option<&'static str>,
    /// Every word that the key takes, both ends of its range, or each form of its syntax.
    values: &'static [&'static str],
    /// Other settings, without which the key is refused or has no effect.
    needs: &'static [&'static str],
}

const fn key(names: &'static [&'static str], values: &'static [&'static str]) -> Key {
    Key { names, default: None, values, needs: &[] }
}

impl Key {
    const fn default(self, default: &'static str) -> Self {
        Self { default: Some(default), ..self }
    }

    const fn needs(self, needs: &'static [&'static str]) -> Self {
        Self { needs, ..self }
    }
}

const FLAG: &[&str] = &["true", "false", "yes", "no", "on", "off", "1", "0", "TRUE"];
const FROM_0: &[&str] = &["0", "2147483647"];
const FROM_1: &[&str] = &["1", "2147483647"];
const SOCKET_BUFFER: &[&str] = &["-1", "0", "1", "64KiB", "2147483647"];
const NAME: &[&str] = &["billing", "any text: café"];

const MEMBER: &[&str] = &["group.id=billing", "run.topics=orders,refunds"];
const TLS: &[&str] = &["security.protocol=SSL", "ssl.ca.location=certificate.pem"];
const TLS_WITHOUT_ROOTS: &[&str] = &["security.protocol=SSL"];
const TLS_WITH_KEY: &[&str] = &["security.protocol=SSL", "ssl.ca.location=certificate.pem", "ssl.key.location=key.pem"];
const TLS_WITH_CERTIFICATE: &[&str] =
    &["security.protocol=SSL", "ssl.ca.location=certificate.pem", "ssl.certificate.location=certificate.pem"];
const PASSWORD: &[&str] =
    &["security.protocol=SASL_PLAINTEXT", "sasl.mechanism=PLAIN", "sasl.username=billing", "sasl.password=made-up"];
const OAUTH: &[&str] = &["security.protocol=SASL_PLAINTEXT", "sasl.mechanism=OAUTHBEARER"];
const FILE_SINK: &[&str] = &["sink.type=file", "sink.path=records"];
const EXEC_SINK: &[&str] = &["sink.type=exec", "sink.command=cat"];

const WHAT_TO_READ: &[Key] = &[
    key(&["run.topics"], &["orders", "orders, refunds.v2_eu-1", r#"["orders", "refunds"]"#]),
    key(&["run.pattern"], &[r"orders-\d+|refunds\..*"]),
    key(
        &["run.partitions"],
        &[
            "orders",
            "orders:3,refunds:0-511",
            "orders:0,2,5-7",
            "orders:0-999999",
            "orders:7@1200",
            "orders:0@earliest,1@beginning,2@latest,3@end",
            "orders@latest",
            r#"["orders:0", "refunds"]"#,
            "none",
        ],
    ),
    key(&["run.partitions.file"], &["partitions.txt"]),
    key(&["run.commit"], FLAG).default("true").needs(MEMBER),
    key(&["run.commit"], &["orders", "orders,refunds", "[]"]).default("true").needs(MEMBER),
    key(&["run.until"], &["forever", "end"]).default("forever"),
    key(&["auto.offset.reset"], &["earliest", "smallest", "beginning", "latest", "largest", "end", "none", "error"]),
    key(&["isolation.level"], &["read_committed", "read_uncommitted", "READ-COMMITTED"]).default("read_committed"),
    key(&["allow.auto.create.topics"], FLAG).default("false"),
];

const WORKERS: &[Key] = &[
    key(&["run.workers"], &["auto", "1", "1024"]).default("auto"),
    key(&["run.pin"], &["auto", "true", "off", "false", "none", "0", "0-3,8", "1023"]).default("auto"),
    key(&["run.idle"], &["sleep", "spin"]).default("sleep"),
    key(&["run.copartition"], FLAG).default("false"),
    key(&["run.memory"], &["1MiB", "1TiB"]).default("128MiB"),
    key(&["run.flush.ms"], FROM_1).default("1000"),
    key(&["run.drain.ms"], FROM_1).default("20000"),
    key(&["run.deferred.max"], FROM_1).default("4096"),
    key(&["max.poll.interval.ms"], FROM_1).default("300000"),
];

const FAILURES: &[Key] = &[
    key(&["run.retry.max"], FROM_0).default("0"),
    key(&["run.retry.backoff.ms"], FROM_0).default("100"),
    key(&["run.retry.backoff.max.ms"], FROM_0).default("10000"),
    key(&["run.dead.letter.topic"], &["orders.dead"]),
    key(&["run.dead.letter.max"], FROM_1).default("100"),
];

const GROUP: &[Key] = &[
    key(&["group.id"], NAME),
    key(&["group.instance.id"], NAME).needs(MEMBER),
    key(&["group.protocol"], &["auto", "classic", "consumer"]).default("auto").needs(MEMBER),
    key(&["group.remote.assignor"], &["uniform", "range", "com.example.Assignor"]).needs(MEMBER),
    key(
        &["partition.assignment.strategy"],
        &[
            "cooperative-sticky",
            "range,roundrobin",
            "weighted",
            "CooperativeStickyAssignor",
            "org.apache.kafka.clients.consumer.RangeAssignor",
            "class org.apache.kafka.clients.consumer.RoundRobinAssignor",
        ],
    )
    .needs(MEMBER),
    key(&["run.partitions.max"], &["1", "1000000"]).needs(MEMBER),
    key(&["session.timeout.ms"], &["3", "2147483647"]).default("45000").needs(MEMBER),
    key(&["heartbeat.interval.ms"], &["1", "44999"]).needs(MEMBER),
];

const CONNECTIONS: &[Key] = &[
    key(
        &["bootstrap.servers", "metadata.broker.list"],
        &["localhost", "localhost:1,[::1]:65535", "localhost:1 localhost:2", "PLAINTEXT://localhost:1/"],
    ),
    key(&["client.id"], NAME).default("pinlane"),
    key(&["client.rack"], NAME),
    key(&["request.timeout.ms", "socket.timeout.ms"], FROM_1).default("30000"),
    key(&["socket.connection.setup.timeout.ms"], FROM_1).default("10000"),
    key(&["retry.backoff.ms"], FROM_1).default("100"),
    key(&["retry.backoff.max.ms"], FROM_1).default("1000"),
    key(&["reconnect.backoff.ms"], FROM_1).default("50"),
    key(&["reconnect.backoff.max.ms"], FROM_1).default("1000"),
    key(&["metadata.max.age.ms", "topic.metadata.refresh.interval.ms"], FROM_1).default("300000"),
    key(&["receive.buffer.bytes", "socket.receive.buffer.bytes"], SOCKET_BUFFER).default("-1"),
    key(&["send.buffer.bytes", "socket.send.buffer.bytes"], SOCKET_BUFFER).default("-1"),
];

const FETCHING: &[Key] = &[
    key(&["run.lanes"], &["1", "256"]).default("32"),
    key(&["fetch.min.bytes"], FROM_0).default("1"),
    key(&["fetch.max.wait.ms", "fetch.wait.max.ms"], FROM_0).default("500"),
    key(&["fetch.max.bytes"], FROM_1).default("2MiB"),
    key(&["max.partition.fetch.bytes", "fetch.message.max.bytes"], FROM_1).default("1MiB"),
    key(&["check.crcs"], FLAG).default("true"),
];

const SECURITY: &[Key] = &[
    key(&["security.protocol"], &["PLAINTEXT", "SSL", "TLS", "SASL_PLAINTEXT", "SASL_SSL", "SASL_TLS", "sasl_ssl"])
        .default("PLAINTEXT")
        .needs(&["ssl.ca.location=certificate.pem", "sasl.oauthbearer.token.file=token"]),
    key(&["ssl.ca.location", "ssl.truststore.location"], &["certificate.pem", "authorities", "probe"])
        .needs(TLS_WITHOUT_ROOTS),
    key(&["ssl.ca.pem", "ssl.truststore.certificates"], &["${env:CERTIFICATE}"]).needs(TLS_WITHOUT_ROOTS),
    key(&["ssl.certificate.location"], &["certificate.pem"]).needs(TLS_WITH_KEY),
    key(&["ssl.certificate.pem", "ssl.keystore.certificate.chain"], &["${env:CERTIFICATE}"]).needs(TLS_WITH_KEY),
    key(&["ssl.key.location"], &["key.pem"]).needs(TLS_WITH_CERTIFICATE),
    key(&["ssl.key.pem", "ssl.keystore.key"], &["${file:key.pem}"]).needs(TLS_WITH_CERTIFICATE),
    key(&["ssl.keystore.location"], &["both.pem"]).needs(TLS),
    key(&["ssl.endpoint.identification.algorithm"], &["https", "HTTPS", "none", ""]).default("https").needs(TLS),
    key(&["enable.ssl.certificate.verification"], &["true"]).needs(TLS),
    key(&["sasl.mechanism", "sasl.mechanisms"], &["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"]).needs(PASSWORD),
    key(&["sasl.username"], NAME).needs(PASSWORD),
    key(&["sasl.password"], NAME).needs(PASSWORD),
    key(
        &["sasl.jaas.config"],
        &[
            r#"org.apache.kafka.common.security.plain.PlainLoginModule required username="a" password="b";"#,
            r#"org.apache.kafka.common.security.scram.ScramLoginModule required username="a" password="b";"#,
        ],
    )
    .needs(&["security.protocol=SASL_PLAINTEXT", "sasl.mechanism=SCRAM-SHA-256"]),
    key(&["sasl.oauthbearer.token.file"], &["token"]).needs(OAUTH),
    key(&["sasl.oauthbearer.token.endpoint.url"], &["file:token"]).needs(OAUTH),
    key(&["sasl.oauthbearer.extensions"], &["cluster=a,pool=b"])
        .needs(&["security.protocol=SASL_PLAINTEXT", "sasl.oauthbearer.token.file=token"]),
];

const BINARY: &[Key] = &[
    key(&["sink.type"], &["stdout", "discard", "file", "exec"])
        .default("stdout")
        .needs(&["sink.path=records", "sink.command=cat"]),
    key(&["sink.format"], &["json", "value"]).default("json"),
    key(&["sink.path"], &["records", "/tmp/pinlane/records"]).needs(FILE_SINK),
    key(&["sink.roll.bytes"], &["1", "1TiB"]).default("128MiB").needs(FILE_SINK),
    key(&["sink.command"], &["cat", "cat,-u", r#"["cut", "-d,", "-f2"]"#]).needs(EXEC_SINK),
    key(&["sink.timeout.ms"], FROM_1).default("30000").needs(EXEC_SINK),
    key(&["admin.listen"], &["off", "false", "0", "9464", "0.0.0.0:9464", "[::1]:9464", "http://localhost:9464/"])
        .default("off"),
    key(&["log.format"], &["text", "json"]).default("text"),
    key(&["log.level"], &["off", "error", "warn", "warning", "info", "debug", "trace"]).default("info"),
];

fn released_keys() -> impl Iterator<Item = &'static Key> {
    [WHAT_TO_READ, WORKERS, FAILURES, GROUP, CONNECTIONS, FETCHING, SECURITY, BINARY].into_iter().flatten()
}

/// A working directory with the files that the values above name.
struct Directory {
    root: TempDir,
    certificate: String,
}

impl Directory {
    fn new() -> Self {
        let identity = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
        let certificate = identity.cert.pem();
        let key = identity.signing_key.serialize_pem();
        let root = tempfile::tempdir().unwrap();
        fs::create_dir(root.path().join("authorities")).unwrap();
        let files = [
            ("certificate.pem", certificate.as_str()),
            ("authorities/certificate.pem", &certificate),
            ("key.pem", &key),
            ("both.pem", &format!("{key}{certificate}")),
            ("token", "made-up\n"),
            ("partitions.txt", "# A comment.\norders:0-3, refunds\naudit:1@5\n"),
        ];
        for (name, text) in files {
            fs::write(root.path().join(name), text).unwrap();
        }
        Self { root, certificate }
    }

    /// Returns what `pinlane check` prints if it accepts these settings. It opens no connection.
    #[track_caller]
    fn check(&self, settings: &[&str]) -> String {
        let mut command = pinlane(["check", "--set=bootstrap.servers=localhost"]);
        command.args(settings.iter().map(|setting| format!("--set={setting}")));
        command.current_dir(&self.root).env("CERTIFICATE", &self.certificate);
        // The system's authorities are slow to load, and a machine may have none.
        command.env("SSL_CERT_FILE", "certificate.pem").env_remove("SSL_CERT_DIR");
        let output = command.output().unwrap();
        assert!(output.status.success(), "{settings:?} is refused: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }
}

/// Finds the line `NAME = VALUE # ORIGIN` in the output of `check`, and returns the value and the origin.
fn setting<'a>(report: &'a str, name: &str) -> Option<(&'a str, &'a str)> {
    let rest = report.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(" = "))?;
    let (value, origin) = rest.rsplit_once('#')?;
    Some((value.trim(), origin.trim()))
}

#[test]
fn every_key_keeps_its_default() {
    let report = Directory::new().check(&[]);
    for key in released_keys().filter(|key| key.names[0] != "bootstrap.servers") {
        let expected = key.default.map(|default| (default, "default"));
        assert_eq!(setting(&report, key.names[0]), expected, "the default of {}", key.names[0]);
    }
}

#[test]
fn every_key_and_alias_takes_the_values_that_it_took() {
    let directory = Directory::new();
    for key in released_keys() {
        let own_name = key.names[0];
        let each_value = key.values.iter().map(|value| (own_name, value));
        let each_alias = key.names[1..].iter().map(|alias| (*alias, &key.values[0]));
        for (name, value) in each_value.chain(each_alias) {
            let given = format!("{name}={value}");
            let report = directory.check(&[key.needs, &[&given]].concat());
            let origin = setting(&report, own_name).map(|(_, origin)| origin);
            assert_eq!(origin, Some("set"), "{given} does not set {own_name}:\n{report}");
            assert!(!report.contains(&format!("note: {name}: has no effect")), "{given} is ignored:\n{report}");
        }
    }
}

#[test]
fn a_key_may_have_any_letter_case_and_an_empty_value_brings_its_default_back() {
    let report = Directory::new().check(&["Run.Workers=3", "run.lanes=2", "run.lanes=", "app.anything=mine"]);
    assert_eq!(setting(&report, "run.workers"), Some(("3", "set")));
    assert_eq!(setting(&report, "run.lanes"), Some(("32", "default")));
}
