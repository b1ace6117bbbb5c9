//! Credentials that change or expire while a consumer runs.

use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Instant, SystemTime};

use pinlane::{Runtime, handler_fn};

use super::cluster::{Authority, PASSWORD, SESSION, Secured, labels, token};
use crate::support::binary::Process;
use crate::support::{unique, wait_until};

/// The sockets that a process has open, where the system shows them.
fn sockets(process: &Process) -> Option<Vec<std::path::PathBuf>> {
    let files = std::fs::read_dir(format!("/proc/{}/fd", process.id())).ok()?;
    let targets = files.flatten().filter_map(|file| file.path().read_link().ok());
    Some(targets.filter(|target| target.to_string_lossy().starts_with("socket:")).collect())
}

pub fn sessions_are_renewed_on_the_same_sockets_under_long_polls(cluster: &Secured) {
    let topic = cluster.empty_topic();
    let mut producer = cluster.kafka.producer(&[]);
    let refresh = || cluster.files.write("token", token(SystemTime::now() + SESSION));
    let client = cluster.client("RENEW", "SASL_SSL").set("run.topics", &topic);
    // A Fetch that finds nothing outlasts the session in which it was sent.
    let client = client.set("fetch.max.wait.ms", (SESSION * 5 / 4).as_millis());
    let scram = client.clone().login("SCRAM-SHA-512", "alice", PASSWORD);
    let bearer = client.set("sasl.mechanism", "OAUTHBEARER").set("sasl.oauthbearer.token.file", refresh());
    let consumers = [scram, bearer].map(|client| {
        let group = unique("group");
        (client.set("group.id", &group).run(), group)
    });

    let mut before = None;
    for round in 0..3 {
        let quiet_since = Instant::now();
        wait_until("a whole session has passed in silence", || {
            refresh();
            round == 0 || quiet_since.elapsed() > SESSION
        });
        producer.fill(&topic, 0..1, 10, 0);
        for (consumer, group) in &consumers {
            wait_until("the records are committed", || {
                refresh();
                cluster.kafka.admin().commits(group, &topic) == [Some(round * 10 + 10)]
            });
            assert_eq!(consumer.lines(10), labels(round * 10..round * 10 + 10));
        }
        before.get_or_insert_with(|| consumers.each_ref().map(|(consumer, _)| sockets(consumer)));
    }
    for ((consumer, _), before) in consumers.iter().zip(before.unwrap()) {
        assert!(!consumer.log().contains("failed"), "{}", consumer.log());
        if let Some((before, after)) = before.zip(sockets(consumer)) {
            let is_unbroken = after.len() >= 2 && after.iter().all(|socket| before.contains(socket));
            assert!(is_unbroken, "it connected again: {before:?} became {after:?}");
        }
    }
}

/// Shorter than the second that Kafka demands between two renewals.
pub fn a_very_short_session_lets_work_through(cluster: &Secured) {
    let client = cluster.client("BRIEF", "SASL_PLAINTEXT").login("PLAIN", "alice", PASSWORD);
    let topic = cluster.empty_topic();
    let group = unique("group");
    let mut producer = cluster.kafka.producer(&[]);
    let consumer = client.set("run.topics", &topic).set("group.id", &group).run();
    for end in [10, 20, 30, 40] {
        producer.fill(&topic, 0..1, 10, 0);
        assert_eq!(consumer.lines(10), labels(end - 10..end));
        wait_until("the records are committed", || cluster.kafka.admin().commits(&group, &topic) == [Some(end)]);
    }
}

pub fn a_provider_replaces_tokens_that_expire(cluster: &Secured) {
    let topic = cluster.empty_topic();
    let group = unique("group");
    let mut producer = cluster.kafka.producer(&[]);
    let client = cluster.client("RENEW", "SASL_SSL").set("sasl.mechanism", "OAUTHBEARER");
    let config = client.set("run.topics", &topic).set("group.id", &group).config();
    // Shorter than the listener's limit, so that it is the token that ends each session.
    let lifetime = SESSION * 3 / 4;
    let runtime = Runtime::new(config.token_provider(move || Ok(token(SystemTime::now() + lifetime)))).unwrap();
    let handle = runtime.handle();
    let seen = Arc::<Mutex<Vec<i64>>>::default();
    let log = Arc::clone(&seen);
    let running = thread::spawn(|| {
        runtime.run(move |_| {
            let log = Arc::clone(&log);
            Ok(handler_fn(move |record| {
                log.lock().unwrap().push(record.offset());
                Ok(())
            }))
        })
    });

    let start = Instant::now();
    producer.flow(&topic, 500, 100);
    wait_until("three tokens have expired in turn", || start.elapsed() > lifetime * 3 || running.is_finished());
    producer.flush();
    let end = cluster.kafka.admin().end_offsets(&topic)[0];
    wait_until("all is committed", || {
        running.is_finished() || cluster.kafka.admin().commits(&group, &topic) == [Some(end)]
    });
    handle.stop();
    running.join().unwrap().unwrap();
    assert!(end > 0 && seen.lock().unwrap().iter().copied().eq(0..end), "records were lost or repeated");
}

pub fn rotated_certificates_and_passwords_are_read_on_reconnect(cluster: &Secured) {
    let files = &cluster.files;
    let topic = cluster.empty_topic();
    cluster.set_scram_password("SCRAM-SHA-256", "dave", "before");
    let password = format!("${{file:{}}}", files.write("password", "before\n"));
    let mutual = cluster.client("MUTUAL", "SSL").identity(files.path("client.crt"), files.path("client.key"));
    let scram = cluster.client("SASLTLS", "SASL_SSL").login("SCRAM-SHA-256", "dave", &password);
    let consumers = [mutual, scram].map(|client| client.set("run.topics", &topic).run());
    cluster.kafka.producer(&[]).fill(&topic, 0..1, 10, 0);
    consumers.iter().for_each(|consumer| assert_eq!(consumer.lines(10), labels(0..10)));

    cluster.set_scram_password("SCRAM-SHA-256", "dave", "after");
    cluster.kafka.shut_down(1);
    files.certify(&Authority::new());
    cluster.kafka.restart(1);
    consumers[1].wait_for_log("no longer accepts the credentials");
    files.write("password", "after\n");
    cluster.kafka.producer(&[]).fill(&topic, 0..1, 10, 0);
    consumers.iter().for_each(|consumer| assert_eq!(consumer.lines(10), labels(10..20)));
}
