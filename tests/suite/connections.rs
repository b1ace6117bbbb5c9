//! Sessions, quotas, broken connections, refusals and old versions.

use std::time::{Duration, Instant};

use pinlane::ErrorKind;
use pinlane::testing::{Api, Cluster, Fault};

use crate::support::kafka::Kafka;
use crate::support::ledger::Ledger;
use crate::support::run::{Run, config, owning};
use crate::support::shared::alone;
use crate::support::{Brokers, unique};

/// On one lane, this many partitions use a fetch session.
const WIDE: i32 = 70;

#[test]
fn a_session_starts_afresh_after_each_way_of_losing_it() {
    let cluster = Cluster::start(1).unwrap();
    let topic = cluster.topic(WIDE);
    let mut run = Run::start(owning(&cluster, &topic).set("run.lanes", 1).set("fetch.max.wait.ms", 20), &Ledger::new());
    let faults = [70, 71, 106].map(|code| Fault::error(Api::Fetch, code));
    let others = [Fault::cut(Api::Fetch), Fault::disconnect(Api::Fetch), Fault::empty(Api::Fetch)];
    for fault in faults.into_iter().chain(others) {
        cluster.fill(&topic, 3);
        run.expect_all(&cluster, &topic);
        let fault = cluster.inject(fault.times(2));
        cluster.fill(&topic, 3);
        run.wait_until("the fault has struck", |_| fault.hits() == 2);
    }
    cluster.fill(&topic, 3);
    run.expect_all(&cluster, &topic);
}

fn a_partition_that_leaves_a_session_is_forgotten_by_it(kafka: &dyn Brokers) {
    let topic = kafka.topic(3 * WIDE);
    kafka.fill(&topic, 1);
    let config = owning(kafka, &topic).set("run.lanes", 1).set("fetch.max.wait.ms", 100);
    let mut run = Run::start(config, &Ledger::new());
    run.expect_all(kafka, &topic);
    kafka.move_leader(&topic, 0, 2);
    kafka.fill(&topic, 1);
    run.expect_all(kafka, &topic);

    // A session that kept the partition would be answered at once, with its error, every time.
    let start = Instant::now();
    let before = run.status();
    let since = |status: &pinlane::Status, at: usize| status.brokers()[at].fetches() - before.brokers()[at].fetches();
    run.wait_until("the old leader has answered ten times", |status| since(status, 0) >= 10);
    assert!(start.elapsed() > Duration::from_millis(400), "its polls do not wait");
}
on_both!(a_partition_that_leaves_a_session_is_forgotten_by_it);

#[test]
#[ignore = "needs Java and Maven"]
fn a_broker_that_refuses_sessions_and_closes_idle_connections_is_read_in_full() {
    let _alone = alone();
    let kafka = Kafka::builder(1)
        .set("max.incremental.fetch.session.cache.slots", 0)
        .set("connections.max.idle.ms", 1000)
        .start();
    let topic = unique("topic");
    let ledger = Ledger::new();
    kafka.admin().create_topic(&topic, WIDE, 1, &[]);
    kafka.producer(&[]).fill(&topic, 0..WIDE, 300, 1000);
    ledger.block(|_| true);
    let config = config(&kafka.bootstrap()).set("run.partitions", &topic).set("group.id", &topic);
    let config = config.set("run.lanes", 1).set("run.memory", "1MiB").set("reconnect.backoff.ms", 400);
    let mut run = Run::start(config, &ledger);
    run.wait_until("the handlers are blocked", |status| ledger.blocked() == 2 && status.problems().is_empty());
    for lanes in [0, 1, 0, 1] {
        run.wait_until("the idle lane is closed and opened again", |status| {
            assert_eq!(status.problems(), [""; 0]);
            status.brokers()[0].lanes() == lanes
        });
    }

    ledger.release();
    run.wait_until("all is committed", |_| kafka.admin().commits(&topic, &topic) == [Some(300); WIDE as usize]);
    ledger.assert_each_once_in_order(&topic, &[300; WIDE as usize]);
}

#[test]
fn a_throttled_reply_is_waited_out_and_shown() {
    let cluster = Cluster::start(1).unwrap();
    let topic = cluster.topic(WIDE);
    cluster.fill(&topic, 10);
    cluster.inject(Fault::throttle(Api::Fetch, Duration::from_millis(100)).times(3));
    let mut run = Run::start(owning(&cluster, &topic).set("run.lanes", 1), &Ledger::new());
    run.expect_all(&cluster, &topic);
    assert!(run.status().brokers()[0].throttled() >= Duration::from_millis(250));
}

#[test]
fn every_request_is_repeated_after_a_lost_cut_or_stalled_reply() {
    let apis = [
        Api::ApiVersions,
        Api::Metadata,
        Api::FindCoordinator,
        Api::OffsetFetch,
        Api::ListOffsets,
        Api::Fetch,
        Api::OffsetCommit,
        Api::OffsetForLeaderEpoch,
    ];
    let cluster = Cluster::start(2).unwrap();
    let topic = cluster.topic(1);
    cluster.fill(&topic, 1000);
    let faults =
        apis.map(|api| [Fault::disconnect, Fault::cut, Fault::stall].map(|how| cluster.inject(how(api).times(1))));
    let config = owning(&cluster, &topic).set("request.timeout.ms", 300).set("fetch.max.wait.ms", 50);
    let config = config.set("socket.connection.setup.timeout.ms", 300).set("reconnect.backoff.max.ms", 50);
    let mut run = Run::start(config, &Ledger::new());
    run.expect_all(&cluster, &topic);
    cluster.move_leader(&topic, 0, 2);
    cluster.fill(&topic, 1000);
    run.expect_all(&cluster, &topic);
    // The broker stores a commit whose reply is cut, so only the runtime knows when it has no more to repeat.
    run.wait_until("the last commit is confirmed", |status| status.partitions()[0].committed() == Some(2000));
    assert!(cluster.has_committed_all(&topic, &topic));
    for (api, faults) in apis.iter().zip(&faults) {
        assert!(faults.iter().all(|fault| fault.hits() == 1), "{api:?}: {faults:?}");
    }
}

#[test]
fn errors_that_pass_lose_and_repeat_nothing() {
    let passing: [(Api, &[i16]); 6] = [
        (Api::FindCoordinator, &[14, 15]),
        (Api::ListOffsets, &[3, 5, 6, 9, 56, 74, 75, 78]),
        (Api::Fetch, &[-1, 3, 6, 9, 56, 74, 75, 78, 100, 103]),
        (Api::OffsetForLeaderEpoch, &[3, 6, 74, 75]),
        (Api::OffsetCommit, &[3, 7, 14, 15, 16]),
        (Api::Metadata, &[5, 129]),
    ];
    let cluster = Cluster::start(2).unwrap();
    let topic = cluster.topic(1);
    cluster.fill(&topic, 100);
    let each = passing.iter().flat_map(|&(api, codes)| codes.iter().map(move |&code| Fault::error(api, code).times(1)));
    let faults: Vec<_> = each.map(|fault| cluster.inject(fault)).collect();
    let mut run = Run::start(owning(&cluster, &topic).set("retry.backoff.max.ms", 20), &Ledger::new());
    run.expect_all(&cluster, &topic);
    cluster.move_leader(&topic, 0, 2);
    cluster.fill(&topic, 100);
    run.expect_all(&cluster, &topic);
    run.wait_until("all is committed", |_| cluster.has_committed_all(&topic, &topic));
    assert!(faults.iter().all(|fault| fault.hits() == 1), "{faults:?}");
}

#[test]
fn a_missing_acl_stops_the_runtime_wherever_it_shows() {
    let topic_acl =
        [Api::Metadata, Api::ListOffsets, Api::Fetch, Api::OffsetFetch, Api::OffsetCommit].map(|api| (api, 29));
    let group_acl = [Api::FindCoordinator, Api::OffsetFetch, Api::OffsetCommit].map(|api| (api, 30));
    for (api, code) in topic_acl.into_iter().chain(group_acl) {
        let cluster = Cluster::start(1).unwrap();
        let topic = cluster.topic(1);
        cluster.fill(&topic, 1);
        cluster.inject(Fault::error(api, code));
        let config = owning(&cluster, &topic).set("group.id", "readers").set("run.drain.ms", 1000);
        let error = Run::start(config, &Ledger::new()).join().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Security, "{api:?}, {code}: {error}");
        let resource = if code == 29 { &topic } else { "group.id" };
        assert!(error.to_string().contains(resource), "{api:?}, {code}: {error}");
    }
}

/// Each request goes from the version that Kafka 2.8 speaks to the newest. Fetch by id meets Metadata without ids too.
#[test]
fn every_version_from_kafka_2_8_on_is_understood() {
    let oldest_and_newest = [
        (Api::ApiVersions, 3, 4),
        (Api::Metadata, 9, 13),
        (Api::Fetch, 12, 18),
        (Api::ListOffsets, 6, 10),
        (Api::OffsetForLeaderEpoch, 4, 4),
        (Api::FindCoordinator, 3, 6),
        (Api::OffsetFetch, 7, 9),
        (Api::OffsetCommit, 8, 9),
    ];
    for step in 0..=7 {
        let cluster = Cluster::start(2).unwrap();
        for (api, oldest, newest) in oldest_and_newest {
            let versions = match step {
                7 if api == Api::Metadata => 0..=oldest,
                _ => 0..=newest.min(oldest + step),
            };
            cluster.inject(Fault::versions(api, versions));
        }
        let topic = cluster.topic(2);
        cluster.fill(&topic, 10);
        let mut run = Run::start(owning(&cluster, &topic), &Ledger::new());
        run.expect_all(&cluster, &topic);
        cluster.move_leader(&topic, 0, 2);
        cluster.fill(&topic, 10);
        run.expect_all(&cluster, &topic);
        run.stop().unwrap();
        assert!(cluster.has_committed_all(&topic, &topic), "at step {step}");
    }
}

#[test]
fn a_request_with_no_common_version_is_named() {
    for api in [Api::Metadata, Api::Fetch, Api::ListOffsets, Api::FindCoordinator, Api::OffsetFetch, Api::OffsetCommit]
    {
        let cluster = Cluster::start(1).unwrap();
        let topic = cluster.topic(1);
        cluster.fill(&topic, 1);
        cluster.inject(Fault::versions(api, 90..=99));
        let error = Run::start(owning(&cluster, &topic).set("run.drain.ms", 1000), &Ledger::new()).join().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Broker, "{api:?}: {error}");
        assert!(error.to_string().contains(&format!("{api:?}")), "{api:?}: {error}");
    }
}
