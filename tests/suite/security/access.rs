//! The settings that work.

use std::fs;
use std::time::{Duration, SystemTime};

use super::cluster::{Authority, PASSWORD, Secured, token};
use crate::support::binary::Process;
use crate::support::unique;

pub fn tls_trusts_a_file_inline_text_or_the_system(cluster: &Secured) {
    let tls = cluster.client("TLS", "SSL");
    let ca = cluster.files.path("ca.pem");
    tls.assert_reads_all();

    let system = tls.clone().set("ssl.ca.location", "");
    system.clone().set("ssl.ca.pem", Authority::new().pem() + &fs::read_to_string(&ca).unwrap()).assert_reads_all();

    let mut run = system.command(&["run", "--set", "run.until=end", "--set", "sink.format=value"]);
    let finished = Process::spawn(run.env("SSL_CERT_FILE", ca)).finish();
    assert!(finished.status.success() && finished.lines.len() == 200, "{}", finished.log);

    let by_another_name = format!("localhost:{}", cluster.kafka.port(1, "TLS"));
    tls.set("bootstrap.servers", by_another_name)
        .set("ssl.endpoint.identification.algorithm", "none")
        .assert_reads_all();
}

pub fn mutual_tls_presents_files_inline_text_or_one_store(cluster: &Secured) {
    let paths = ["client.crt", "client.key"].map(|name| cluster.files.path(name));
    let [certificate, key] = paths.each_ref().map(|path| fs::read_to_string(path).unwrap());
    for listener in ["MUTUAL", "MUTUAL12"] {
        cluster.client(listener, "SSL").identity(paths[0].clone(), paths[1].clone()).assert_reads_all();
    }
    let mutual = cluster.client("MUTUAL", "SSL");
    mutual.clone().set("ssl.certificate.pem", &certificate).set("ssl.key.pem", &key).assert_reads_all();
    mutual.set("ssl.keystore.location", cluster.files.write("both.jks", key + &certificate)).assert_reads_all();
}

pub fn every_mechanism_logs_in_with_and_without_tls(cluster: &Secured) {
    let token_file = cluster.files.write("lasting-token", token(SystemTime::now() + Duration::from_secs(3600)) + "\n");
    for (listener, protocol) in [("SASL", "SASL_PLAINTEXT"), ("SASLTLS", "SASL_SSL")] {
        let client = || cluster.client(listener, protocol);
        for mechanism in ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] {
            client().login(mechanism, "alice", PASSWORD).assert_reads_all();
        }
        let bearer = client().set("sasl.mechanism", "OAUTHBEARER").set("sasl.oauthbearer.token.file", &token_file);
        bearer.set("sasl.oauthbearer.extensions", "logicalCluster=lkc-1").assert_reads_all();
    }

    let jaas = format!(
        r#"org.apache.kafka.common.security.scram.ScramLoginModule required username="alice" password="{PASSWORD}";"#
    );
    let as_java =
        cluster.client("SASLTLS", "SASL_SSL").set("sasl.mechanism", "SCRAM-SHA-256").set("sasl.jaas.config", jaas);
    as_java.set("group.id", unique("group")).assert_reads_all();

    cluster.set_scram_password("SCRAM-SHA-512", "carol", "pässwörd");
    cluster.client("SASL", "SASL_PLAINTEXT").login("SCRAM-SHA-512", "carol", "pässwörd").assert_reads_all();
}

pub fn the_check_walks_every_step_and_shows_no_secret(cluster: &Secured) {
    let client = cluster.client("SASLTLS", "SASL_SSL").login("SCRAM-SHA-512", "alice", PASSWORD);
    let finished = client.set("group.id", unique("group")).check();
    assert!(finished.status.success(), "{}", finished.log);
    let passed: Vec<_> =
        finished.lines.iter().filter_map(|line| line.strip_prefix("ok ")?.split_whitespace().next()).collect();
    assert_eq!(passed, ["settings", "DNS", "TCP", "TLS", "versions", "SASL", "brokers", "topics"]);
    assert!(finished.lines.iter().any(|line| line.starts_with("NEW     group")), "{:?}", finished.lines);
    let printed = finished.lines.join("\n") + &finished.log;
    assert!(printed.contains("sasl.password = (hidden)") && !printed.contains(PASSWORD), "{printed}");
}
