//! The `http` sink.

mod server;

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use pinlane::Message;
use pinlane::testing::Cluster;
use serde_json::Value;

use self::server::{Endpoint, Post, Reply};
use super::fixtures::{dead_letters, dead_offsets, how_to_blocks, run_how_to, write_messages};
use crate::admin::Served;
use crate::binary::{UNTIL_END, assert_logged, cluster_with, consumer, exits};
use crate::security::cluster::Authority;
use crate::support::{Brokers, eventually, wait_until};

fn poster(kafka: &dyn Brokers, topic: &str, endpoint: &Endpoint, settings: &[&str]) -> Command {
    let url = format!("sink.url={}", endpoint.url());
    consumer(kafka, topic, &[&[UNTIL_END, "sink.type=http", &url], settings].concat())
}

fn keyed_topic(kafka: &dyn Brokers, records: usize, keys: usize) -> String {
    let topic = kafka.topic(1);
    kafka.fill_keyed(&topic, 0, &(0..records).map(|index| format!("k{}", index % keys)).collect::<Vec<_>>());
    topic
}

fn records(post: &Post) -> &[Value] {
    post.body.as_array().map_or(std::slice::from_ref(&post.body), Vec::as_slice)
}

fn offset(record: &Value) -> i64 {
    record["offset"].as_i64().unwrap()
}

/// The offsets that a server has accepted for each key, in order.
#[derive(Clone, Default)]
struct Accepted(Arc<Mutex<BTreeMap<String, Vec<i64>>>>);

impl Accepted {
    fn accept(&self, post: &Post) -> Reply {
        for record in records(post) {
            self.0.lock().unwrap().entry(record["key"].as_str().unwrap().into()).or_default().push(offset(record));
        }
        Reply::Status(200)
    }

    #[track_caller]
    fn assert_in_key_order(&self, offsets: impl Iterator<Item = i64>, keys: i64) {
        let mut expected = BTreeMap::<_, Vec<_>>::new();
        for offset in offsets {
            expected.entry(format!("k{}", offset % keys)).or_default().push(offset);
        }
        assert_eq!(*self.0.lock().unwrap(), expected);
    }
}

on_both!(posts_overlap_and_keep_each_keys_order_through_retries);
fn posts_overlap_and_keep_each_keys_order_through_retries(kafka: &dyn Brokers) {
    let topic = keyed_topic(kafka, 300, 20);
    let accepted = Accepted::default();
    let ledger = accepted.clone();
    let arrivals = AtomicUsize::new(0);
    let seen = Mutex::new(HashSet::new());
    let endpoint = Endpoint::start(move |post| {
        // Nothing is answered until every key has a request open.
        arrivals.fetch_add(1, SeqCst);
        if !eventually(|| arrivals.load(SeqCst) >= 20) {
            return Reply::Status(401);
        }
        let is_first_try = seen.lock().unwrap().insert(post.headers["idempotency-key"].clone());
        match offset(&post.body) % 37 {
            1 if is_first_try => Reply::Status(408),
            2 if is_first_try => Reply::Status(429),
            3 if is_first_try => Reply::Status(500),
            4 if is_first_try => Reply::Status(503),
            5 if is_first_try => Reply::Close,
            _ => ledger.accept(post),
        }
    });
    exits(0, &mut poster(kafka, &topic, &endpoint, &[]));
    accepted.assert_in_key_order(0..300, 20);
    assert!(kafka.has_committed_all(&topic, &topic));
    let posts = endpoint.posts();
    let keys: HashSet<_> = posts.iter().map(|post| &post.headers["idempotency-key"]).collect();
    assert_eq!((keys.len(), posts.len()), (300, 343));
}

#[test]
fn a_rejected_record_is_a_dead_letter_and_the_rest_of_its_batch_is_accepted() {
    for batch_records in [1, 25] {
        let cluster = Cluster::start(1).unwrap();
        let topic = keyed_topic(&cluster, 400, 100);
        cluster.create_topic("dead", 1);
        let accepted = Accepted::default();
        let ledger = accepted.clone();
        let has_failed = AtomicBool::new(false);
        let endpoint = Endpoint::start(move |post| {
            if !has_failed.swap(true, SeqCst) {
                return Reply::Status(502);
            }
            let is_bad = records(post).iter().any(|record| [7, 250].contains(&offset(record)));
            if is_bad { Reply::Status(422) } else { ledger.accept(post) }
        });
        let settings =
            ["run.dead.letter.topic=dead", "run.retry.max=3", &format!("sink.batch.records={batch_records}")];
        exits(0, &mut poster(&cluster, &topic, &endpoint, &settings));
        accepted.assert_in_key_order((0..400).filter(|offset| ![7, 250].contains(offset)), 100);
        assert_eq!(dead_offsets(&cluster, "dead"), [7, 250]);
        let error = &dead_letters(&cluster, "dead")[0].1;
        assert!(error.contains("422") && error.contains("as the test wished") && !error.contains('\u{1b}'), "{error}");

        let posts = endpoint.posts();
        assert!(posts.iter().all(|post| post.body.is_array() == (batch_records > 1)));
        let largest = posts.iter().map(|post| records(post).len()).max().unwrap();
        assert!(largest <= batch_records && (largest > 1) == (batch_records > 1), "{largest}");
    }
}

#[test]
fn retry_after_holds_back_every_key() {
    let in_seconds: fn() -> String = || "1".into();
    // A date has no fractions of a second.
    let as_date: fn() -> String = || httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(3));
    for wait in [in_seconds, as_date] {
        let cluster = Cluster::start(1).unwrap();
        let topic = keyed_topic(&cluster, 5, 5);
        let has_asked = AtomicBool::new(false);
        let endpoint = Endpoint::start(move |_| {
            if has_asked.swap(true, SeqCst) {
                Reply::Status(200)
            } else {
                Reply::With(429, format!("Retry-After: {}", wait()))
            }
        });
        exits(0, &mut poster(&cluster, &topic, &endpoint, &["run.concurrency=1"]));
        let posts = endpoint.posts();
        assert_eq!(posts.len(), 6);
        assert!(posts[1].arrived - posts[0].arrived >= Duration::from_secs(1));
    }
}

#[test]
fn a_refused_login_or_a_redirect_stops_the_run_with_no_dead_letter_and_shows_no_secret() {
    for (status, words) in
        [(401, "check the credentials"), (403, "check the credentials"), (308, "final URL"), (404, "wished")]
    {
        let (cluster, topic) = cluster_with(1, 3);
        cluster.create_topic("dead", 1);
        let endpoint = Endpoint::start(move |_| Reply::With(status, "Location: /elsewhere".into()));
        let url = format!("sink.url=http://user:hunter2%40@127.0.0.1:{}/hunter2?token=hunter2", endpoint.port);
        let settings = [&url, "sink.headers=X-Token: hunter2, too", "run.dead.letter.topic=dead", "run.retry.max=3"];
        // A rejection stops the run only if there is no topic for it.
        let settings = if status == 404 { &settings[..2] } else { &settings[..] };
        let finished = exits(1, &mut poster(&cluster, &topic, &endpoint, settings));
        assert_logged(&finished, words);
        assert!(!finished.log.contains("hunter2"), "{}", finished.log);
        assert!(cluster.committed(&topic, &topic, 0) <= Some(0));
        assert_eq!(cluster.end_offsets("dead"), [0]);

        let [post] = &endpoint.posts()[..] else { panic!("{:?}", endpoint.posts()) };
        assert_eq!(post.target, "POST /hunter2?token=hunter2");
        assert_eq!(post.headers["authorization"], "Basic dXNlcjpodW50ZXIyQA==");
        assert_eq!(post.headers["x-token"], "hunter2, too");
    }
}

#[test]
fn a_bad_url_or_header_is_refused_before_any_request() {
    let (cluster, topic) = cluster_with(1, 1);
    let endpoint = Endpoint::start(|_| Reply::Status(200));
    for (setting, words) in [
        ("sink.url=127.0.0.1/hunter2", "expected http://"),
        ("sink.url=http://localhost:hunter2/x@127.0.0.1", "expected http://"),
        ("sink.headers=hunter2", "entry 1 is not"),
        ("sink.headers=A: hunter2\r\nB: c", "entry 1 is not"),
        ("sink.headers=Content-Length: 1", "pinlane sets content-length"),
    ] {
        let finished = exits(1, &mut poster(&cluster, &topic, &endpoint, &[setting]));
        assert_logged(&finished, words);
        assert!(!finished.log.contains("hunter2"), "{}", finished.log);
    }
    assert!(endpoint.posts().is_empty());
}

#[test]
fn a_server_that_does_not_answer_is_tried_again_and_listed_as_a_problem() {
    let (cluster, topic) = cluster_with(1, 3);
    let is_up = Arc::new(AtomicBool::new(false));
    let answers = Arc::clone(&is_up);
    let endpoint = Endpoint::start(move |_| Reply::Status(if eventually(|| answers.load(SeqCst)) { 200 } else { 401 }));
    let url = format!("sink.url={}", endpoint.url());
    let served = Served::start(&cluster, &topic, &["sink.type=http", &url, "sink.timeout.ms=300", "run.stall.ms=100"]);
    served.process.wait_for_log("did not answer within 300ms");
    wait_until("the status says so", || served.status()["problems"].to_string().contains("did not answer"));
    let metrics = served.get("/metrics").1;
    assert!(
        metrics.lines().any(|line| line.starts_with("pinlane_retries_total") && !line.ends_with(" 0")),
        "{metrics}"
    );
    assert!(cluster.committed(&topic, &topic, 0) <= Some(0));
    is_up.store(true, SeqCst);
    wait_until("all is committed", || cluster.has_committed_all(&topic, &topic));
}

#[test]
fn https_needs_a_trusted_certificate_for_the_host() {
    let (cluster, topic) = cluster_with(1, 3);
    let authority = Authority::new();
    let endpoint = Endpoint::with_tls(authority.issue("localhost"));
    let directory = tempfile::tempdir().unwrap();
    let run = |code, host: &str, authority: &Authority| {
        fs::write(directory.path().join("ca.pem"), authority.pem()).unwrap();
        let settings = [&format!("sink.url=https://{host}:{}/", endpoint.port), "sink.ssl.ca.location=ca.pem"];
        exits(code, poster(&cluster, &topic, &endpoint, &settings).current_dir(&directory))
    };
    assert_logged(&run(1, "localhost", &Authority::new()), "UnknownIssuer");
    assert_logged(&run(1, "127.0.0.1", &authority), "not valid for name");
    assert!(endpoint.posts().is_empty());
    run(0, "localhost", &authority);
    assert_eq!(endpoint.posts().len(), 3);
}

#[test]
fn the_how_to_posts_an_order() {
    const PAGE: &str = "post-http.md";
    let cluster = Cluster::start(1).unwrap();
    cluster.create_topic("orders", 1);
    cluster.create_topic("orders-dead", 1);
    let order = Message::to("orders").key(b"ada").value(br#"{"total":12}"#).timestamp_ms(1_772_359_200_000);
    write_messages(&cluster, [order]);
    let endpoint = Endpoint::start(|_| Reply::Status(201));
    let directory = tempfile::tempdir().unwrap();
    let mut command = run_how_to(PAGE, &cluster, directory.path());
    exits(0, command.arg(format!("--set=sink.url=http://127.0.0.1:{}/orders", endpoint.port)).env("TOKEN", "s3cret"));

    let shown = how_to_blocks(PAGE, "http").remove(0);
    let (head, body) = shown.split_once("\n\n").unwrap();
    let post = &endpoint.posts()[0];
    assert_eq!(post.body, serde_json::from_str::<Value>(body).unwrap());
    assert!(head.starts_with(&post.target));
    for (name, value) in head.lines().skip(1).map(|line| line.split_once(": ").unwrap()) {
        assert_eq!(post.headers[&name.to_lowercase()], value);
    }
}

#[test]
#[cfg(feature = "jq")]
fn each_result_of_jq_is_a_request_with_a_key_of_its_own() {
    let (cluster, topic) = cluster_with(1, 3);
    let endpoint = Endpoint::start(|_| Reply::Status(200));
    exits(0, &mut poster(&cluster, &topic, &endpoint, &["sink.jq=range(.offset)"]));
    let posts = endpoint.posts();
    assert_eq!(posts.iter().map(|post| post.body.clone()).collect::<Vec<_>>(), [0, 0, 1]);
    assert_eq!(posts.iter().map(|post| &post.headers["idempotency-key"]).collect::<HashSet<_>>().len(), 3);
    assert!(cluster.has_committed_all(&topic, &topic));
}
