//! TLS, passwords, and mistakes in the settings.

use std::fs;

use super::loader;
use super::server::Postgres;
use crate::binary::{UNTIL_END, assert_logged, cluster_with, exits};
use crate::security::cluster::Authority;
use crate::sinks::fixtures::write_values;
use crate::support::binary::pinlane;

#[test]
#[ignore = "needs PostgreSQL"]
fn each_sslmode_checks_what_libpq_checks() {
    let mut postgres = Postgres::start("CREATE TABLE t (id integer)");
    let (cluster, topic) = cluster_with(1, 0);
    write_values(&cluster, &topic, 0, [r#"{"id":1}"#]);
    let run = |postgres: &Postgres, code, host: &str, query: &str| {
        let url = format!("sink.url={}?{query}", postgres.url_at(host, postgres.port));
        exits(code, &mut loader(&cluster, &topic, postgres, &[UNTIL_END, &url]))
    };
    assert_logged(&run(&postgres, 1, "127.0.0.1", "sslmode=require"), "does not support TLS");

    let authority = Authority::new();
    let [certificate, key] = authority.issue("localhost");
    let ca = postgres.write_file("ca.crt", &authority.pem());
    postgres.write_file("server.crt", &certificate);
    postgres.write_file("server.key", &key);
    postgres.write_file("postgresql.auto.conf", "ssl = on\nssl_ca_file = 'ca.crt'\n");
    postgres.write_file("pg_hba.conf", "local all all trust\nhostssl all all 127.0.0.1/32 scram-sha-256\n");
    postgres.crash();
    postgres.launch();
    let trusted = format!("sslrootcert={}", ca.display());
    let stranger = format!("sslrootcert={}", postgres.write_file("other.crt", &Authority::new().pem()).display());

    assert_logged(&run(&postgres, 1, "127.0.0.1", "sslmode=disable"), "no encryption");
    assert_logged(&run(&postgres, 1, "localhost", &format!("sslmode=verify-full&{stranger}")), "UnknownIssuer");
    assert_logged(&run(&postgres, 1, "localhost", &format!("sslmode=require&{stranger}")), "UnknownIssuer");
    assert_logged(&run(&postgres, 1, "127.0.0.1", &format!("sslmode=verify-full&{trusted}")), "not valid for name");
    assert_eq!(postgres.sql("SELECT count(*) FROM t"), "0");
    run(&postgres, 0, "localhost", &format!("sslmode=verify-full&{trusted}&channel_binding=require"));
    assert_eq!(postgres.sql("SELECT count(*) FROM t"), "1");
    run(&postgres, 0, "127.0.0.1", &format!("sslmode=verify-ca&{trusted}"));
    run(&postgres, 0, "127.0.0.1", "");

    postgres.write_file("pg_hba.conf", "hostssl all all 127.0.0.1/32 scram-sha-256 clientcert=verify-ca\n");
    postgres.crash();
    postgres.launch();
    assert_logged(&run(&postgres, 1, "127.0.0.1", ""), "client certificate");
    // These files are as an editor on Windows saves them.
    let directory = tempfile::tempdir().unwrap();
    let [certificate, key] = authority.issue("app");
    for (name, text) in [("app.crt", certificate), ("app.key", key)] {
        fs::write(directory.path().join(name), format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap();
    }
    run(&postgres, 0, "127.0.0.1", &format!("sslcert={0}/app.crt&sslkey={0}/app.key", directory.path().display()));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_mistake_stops_the_run_at_once_and_shows_no_password() {
    let postgres = Postgres::start("CREATE TABLE t (id integer)");
    let (cluster, topic) = cluster_with(1, 1);
    let port = postgres.port;
    let cases: [(&[&str], &str); 9] = [
        (&["sink.password=hunter2"], "password authentication failed"),
        (&[&format!("sink.url=postgres://app@127.0.0.1:{port}/shop")], "password missing"),
        (&[&format!("sink.url=postgres://app:a@hunter2@127.0.0.1:{port}/shop")], "%40"),
        (&[&format!("sink.url=jdbc:postgresql://127.0.0.1:{port}/shop?password=hunter2")], "expected postgres://"),
        (&["sink.table=absent"], "there is no table \"absent\""),
        (&["sink.table=t; DROP TABLE t"], "PostgreSQL at"),
        (&["sink.mode=upsert"], "no primary key"),
        (&["sink.mode=upsert", "sink.key.columns=name"], "no column \"name\""),
        (&["sink.mode=upsert", "sink.key.columns=id"], "no unique or exclusion constraint"),
    ];
    for (settings, words) in cases {
        let finished = exits(1, &mut loader(&cluster, &topic, &postgres, settings));
        assert_logged(&finished, words);
        assert!(!finished.log.contains("hunter2") && !finished.log.contains("p%40ss"), "{}", finished.log);
    }
    assert_eq!(postgres.sql("SELECT count(*) FROM t"), "0");

    let mut check = pinlane(["check", "--connect", "-b", &cluster.bootstrap(), "-t", &topic]);
    check.args(["--set=sink.type=postgres", "--set=sink.table=t", &format!("--set=sink.url={}", postgres.url())]);
    let report = exits(0, &mut check).lines.join("\n");
    assert!(report.contains("writes to public.t (id)") && !report.contains("p%40ss"), "{report}");
    assert_eq!(postgres.sql("SELECT to_regclass('pinlane_offsets') IS NULL"), "t");
}
