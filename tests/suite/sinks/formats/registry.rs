//! The `registry` format when the registry is down, wrong or guarded. Stubs play its part.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::atomic::{AtomicU16, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::{fs, thread};

use pinlane::testing::Cluster;
use pinlane::{RegistryDecoder, Runtime, handler_fn};
use serde_json::{Value, json};

use crate::admin::Served;
use crate::binary::{UNTIL_END, assert_logged, cluster_with, consumer, ends_with, exits};
use crate::security::stubs::HttpStub;
use crate::support::binary::{Finished, pinlane};
use crate::support::run::owning;
use crate::support::{Brokers, wait_until};

fn string_schema() -> String {
    json!({"schema": "\"string\""}).to_string()
}

/// The Avro string `hi`, under this schema id.
fn greeting(id: u8) -> [u8; 8] {
    [0, 0, 0, 0, id, 4, b'h', b'i']
}

fn cluster_with_a_greeting() -> (Cluster, String) {
    let (cluster, topic) = cluster_with(1, 0);
    cluster.create_topic("dead", 1);
    cluster.produce(&topic, 0, None, Some(&greeting(1)));
    (cluster, topic)
}

/// Decodes one record, which must not become a dead letter whatever the exit code.
#[track_caller]
fn decode_with(code: i32, url: &str, settings: &[&str]) -> Finished {
    let (cluster, topic) = cluster_with_a_greeting();
    let url = format!("schema.registry.url={url}");
    let common = [UNTIL_END, "format.value=registry", "sink.format=value", "run.dead.letter.topic=dead", &url];
    let finished = exits(code, &mut consumer(&cluster, &topic, &[&common[..], settings].concat()));
    assert_eq!(finished.lines, if code == 0 { vec!["\"hi\""] } else { vec![] });
    assert_eq!(cluster.end_offsets("dead"), [0]);
    assert!(!finished.log.contains("hunter2"), "{}", finished.log);
    finished
}

#[test]
fn a_registry_that_is_down_holds_only_the_records_that_need_it_and_says_so() {
    let status = Arc::new(AtomicU16::new(200));
    let answers = Arc::clone(&status);
    let registry = HttpStub::start(move |request| match answers.load(SeqCst) {
        404 if request.line.ends_with("/types") => (200, "[]".into()),
        200 => (200, string_schema()),
        // This stands for a proxy that answers with a page of its own.
        1 => (200, "<html>".into()),
        other => (other, String::new()),
    });
    let (cluster, topic) = cluster_with(2, 0);
    cluster.create_topic("dead", 1);
    let url = format!("schema.registry.url={}", registry.url(""));
    let settings = [
        "sink.type=stdout",
        "format.value=registry",
        "run.workers=1",
        "run.dead.letter.topic=dead",
        "request.timeout.ms=2000",
        &url,
    ];
    let mut served = Served::start(&cluster, &topic, &settings);
    cluster.produce(&topic, 0, None, Some(&greeting(1)));
    served.process.lines(1);

    status.store(503, SeqCst);
    cluster.produce(&topic, 1, None, Some(&greeting(2)));
    served.process.wait_for_log("cannot fetch schema 2: the schema registry at http://127.0.0.1");
    for (outage, words) in
        [(503, "503"), (1, "other than a registry's JSON"), (404, "no registry's API"), (0, "did not answer")]
    {
        status.store(outage, SeqCst);
        wait_until(words, || served.status().to_string().contains(words));
        cluster.produce(&topic, 0, None, Some(&greeting(1)));
        assert!(served.process.lines(1)[0].contains(r#""partition":0"#));
    }
    wait_until("the partition is shown as waiting", || served.status()["partitions"][1]["waiting"] == "retry");
    assert!(cluster.committed(&topic, &topic, 1) <= Some(0));

    status.store(200, SeqCst);
    assert!(served.process.lines(1)[0].contains(r#""partition":1,"offset":0"#));
    served.process.signal(libc::SIGTERM);
    ends_with(0, served.process);
    assert!(cluster.has_committed_all(&topic, &topic));
    assert_eq!(cluster.end_offsets("dead"), [0]);
}

#[test]
fn a_schema_that_one_url_lacks_is_asked_of_the_next() {
    let lagging = HttpStub::start(|_| (404, json!({"error_code": 40403}).to_string()));
    let current = HttpStub::start(|_| (200, string_schema()));
    decode_with(0, &format!("{},{}", lagging.url(""), current.url("")), &[]);
}

#[test]
fn a_stop_does_not_wait_for_a_registry_that_hangs() {
    let registry = HttpStub::start(|_| (0, String::new()));
    let (cluster, topic) = cluster_with_a_greeting();
    let url = format!("schema.registry.url={}", registry.url(""));
    let settings = ["sink.type=stdout", "format.value=registry", "request.timeout.ms=1h", &url];
    let mut served = Served::start(&cluster, &topic, &settings);
    served.process.wait_for_log("has not sent schema 1 yet");
    served.process.signal(libc::SIGTERM);
    ends_with(0, served.process);
    assert_eq!(registry.requests().len(), 1);
}

#[test]
fn a_schema_or_a_login_that_cannot_work_stops_the_run_and_rejects_nothing() {
    let reference = |version| json!([{"name": "Other", "subject": "other", "version": version}]);
    let gone = json!({"schema": "\"Other\"", "references": reference(1)});
    for (status, reply, words) in [
        (401, json!({"message": "hunter2"}), "answered 401 Unauthorized"),
        (200, json!({"schema": "\"Other\""}), r#"the type "Other" is not defined"#),
        (200, json!({"schema": "message {", "schemaType": "PROTOBUF"}), "schema 1 cannot be used"),
        (200, json!({"schema": "", "schemaType": "XML"}), r#"its type is "XML""#),
        (200, json!({"schema": " ".repeat(5 << 20)}), "limit of 4 MiB"),
        (200, gone, r#"version 1 of "other", which is gone"#),
    ] {
        let registry = HttpStub::start(move |request| match request.line.as_str() {
            "GET /schemas/ids/1" => (status, reply.to_string()),
            _ => (404, json!({"error_code": 40402}).to_string()),
        });
        assert_logged(&decode_with(1, &registry.url(""), &["basic.auth.user.info=me:hunter2"]), words);
    }

    let requests = AtomicU16::new(0);
    let endless = HttpStub::start(move |_| {
        (200, json!({"schema": "\"int\"", "references": reference(requests.fetch_add(1, SeqCst))}).to_string())
    });
    assert_logged(&decode_with(1, &endless.url(""), &[]), "limit of 200 references");
    assert_logged(&decode_with(2, "", &[]), "schema.registry.url: is not set");
    assert_logged(&decode_with(2, "ftp://me:hunter2@127.0.0.1", &[]), "expected `https` or `http` URLs");
}

#[test]
fn each_kind_of_login_reaches_the_registry_and_no_log() {
    let registry = HttpStub::start(|request| match request.line.as_str() {
        "POST /token" => (200, json!({"access_token": "issued", "expires_in": 3600}).to_string()),
        _ => (200, string_schema()),
    });
    let sent = |url: &str, settings: &[&str], header: &str| {
        decode_with(0, url, settings);
        registry.requests().pop().unwrap().headers.remove(header).unwrap_or_default()
    };
    let url = registry.url("/");
    let basic = "Basic bWU6aHVudGVyMkA=";
    assert_eq!(sent(&url, &[], "authorization"), "");
    assert_eq!(sent(&url, &["basic.auth.user.info=me:hunter2@"], "authorization"), basic);
    let with_login = format!("http://me:hunter2%40@{}", registry.address);
    assert_eq!(sent(&with_login, &[], "authorization"), basic);
    let token = ["bearer.auth.token=hunter2", "bearer.auth.logical.cluster=lsrc-1"];
    assert_eq!(sent(&url, &token, "authorization"), "Bearer hunter2");
    assert_eq!(sent(&url, &token, "target-sr-cluster"), "lsrc-1");
    let issuer = format!("bearer.auth.issuer.endpoint.url={}", registry.url("/token"));
    let oauth = [
        "bearer.auth.credentials.source=OAUTHBEARER",
        "bearer.auth.client.id=me",
        "bearer.auth.client.secret=hunter2",
        &issuer,
    ];
    assert_eq!(sent(&url, &oauth, "authorization"), "Bearer issued");

    let closed = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    assert_eq!(sent(&format!("http://{closed},{with_login}"), &[], "authorization"), basic);
    let shown =
        exits(0, pinlane(["check", "-b", &closed.to_string()]).arg(format!("--set=schema.registry.url={with_login}")));
    assert!(!shown.lines.concat().contains("hunter2"));

    let (cluster, topic) = cluster_with_a_greeting();
    let config =
        owning(&cluster, &topic).set("schema.registry.url", &url).set("basic.auth.credentials.source", "SASL_INHERIT");
    assert!(RegistryDecoder::new(&config).unwrap_err().to_string().contains("needs a PLAIN or SCRAM login"));
    let sasl = [
        ("security.protocol", "SASL_PLAINTEXT"),
        ("sasl.mechanism", "PLAIN"),
        ("sasl.username", "me"),
        ("sasl.password", "hunter2@"),
    ];
    let decoder =
        RegistryDecoder::new(&sasl.iter().fold(config, |config, (key, value)| config.set(key, value))).unwrap();
    assert_eq!(run_handler(&cluster, &topic, decoder), ["hi"]);
    assert_eq!(registry.requests().pop().unwrap().headers["authorization"], basic);
}

fn run_handler(cluster: &Cluster, topic: &str, decoder: RegistryDecoder) -> Vec<Value> {
    let seen = Arc::<Mutex<Vec<Value>>>::default();
    let shared = Arc::clone(&seen);
    let runtime = Runtime::new(owning(cluster, topic).set("run.until", "end").set("run.workers", 2)).unwrap();
    let outcome = runtime.run(move |_| {
        let mut decoder = decoder.clone();
        let seen = Arc::clone(&shared);
        Ok(handler_fn(move |record| {
            let mut json = Vec::new();
            decoder.decode_value(&record, &mut json)?;
            seen.lock().unwrap().push(serde_json::from_slice(&json)?);
            Ok(())
        }))
    });
    outcome.unwrap();
    seen.lock().unwrap().clone()
}

#[test]
fn handlers_share_one_fetch_of_each_schema() {
    let registry = HttpStub::start(|_| (200, string_schema()));
    let (cluster, topic) = cluster_with(4, 0);
    for at in 0..160 {
        cluster.produce(&topic, at / 40, None, Some(&greeting(at as u8 % 20)));
    }
    let decoder = RegistryDecoder::new(&owning(&cluster, &topic).set("schema.registry.url", registry.url(""))).unwrap();
    assert_eq!(run_handler(&cluster, &topic, decoder), ["hi"; 160]);
    assert_eq!(registry.requests().len(), 20);
}

#[test]
fn a_registry_behind_mutual_tls_is_verified_and_shown_a_certificate() {
    let [server, client] =
        ["localhost", "client"].map(|name| rcgen::generate_simple_self_signed([name.to_owned()]).unwrap());
    #[allow(deprecated, reason = "pinlane has no other provider")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let mut clients = rustls::RootCertStore::empty();
    clients.add(client.cert.der().clone()).unwrap();
    let verifier = rustls::server::WebPkiClientVerifier::builder_with_provider(clients.into(), provider.clone());
    let key = rustls::pki_types::PrivatePkcs8KeyDer::from(server.signing_key.serialize_der());
    let config = rustls::ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
    let config = config.with_client_cert_verifier(verifier.build().unwrap());
    let config = Arc::new(config.with_single_cert(vec![server.cert.der().clone()], key.into()).unwrap());
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("https://localhost:{}", listener.local_addr().unwrap().port());
    thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            let mut stream = rustls::StreamOwned::new(rustls::ServerConnection::new(config.clone()).unwrap(), socket);
            let head = BufReader::new(&mut stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
            if head.count() > 0 {
                let body = string_schema();
                let _ = write!(stream, "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{body}", body.len());
            }
        }
    });

    let directory = tempfile::tempdir().unwrap();
    let setting = |key: &str, pem: String| {
        let path = directory.path().join(key);
        fs::write(&path, pem).unwrap();
        format!("schema.registry.ssl.{key}.location={}", path.display())
    };
    let identity = [setting("certificate", client.cert.pem()), setting("key", client.signing_key.serialize_pem())];
    decode_with(0, &url, &[&setting("ca", server.cert.pem()), &identity[0], &identity[1]]);
    let distrusted = decode_with(1, &url, &[&setting("ca", client.cert.pem()), &identity[0], &identity[1]]);
    assert_logged(&distrusted, "schema.registry.ssl.ca.location");
}
