//! The embedded cluster behaves as the real one does, in the eyes of a client that is not ours.

mod raw_client;
mod transactions;

use pinlane::testing::{Api, Cluster, Fault};

use crate::support::batch::Batch;
use crate::support::shared::shared;
use crate::support::{Brokers, kcat, labels, unique};

fn kcat_round_trip(kafka: &dyn Brokers) {
    let topic = kafka.topic(3);
    let bootstrap = kafka.bootstrap();
    for (codec, first) in ["none", "gzip", "snappy", "lz4", "zstd"].into_iter().zip((0..).step_by(500)) {
        kcat::produce(&bootstrap, &topic, 1, codec, labels(1, first..first + 500));
    }
    kafka.fill(&topic, 250);
    kafka.move_leader(&topic, 1, 3);
    assert_eq!(kafka.leaders(&topic), [Some(1), Some(3), Some(3)]);
    assert_eq!(kafka.end_offsets(&topic), [250, 2750, 250]);
    assert_eq!(kcat::consume(&bootstrap, &topic, 1, "beginning"), labels(1, 0..2750));

    kafka.delete_records(&topic, 1, 2725);
    assert_eq!(kcat::consume(&bootstrap, &topic, 1, "beginning"), labels(1, 2725..2750));
    kafka.add_partitions(&topic, 4);
    assert_eq!(kafka.produce(&topic, 3, None, Some(b"new")), 0);
    assert_eq!(kcat::consume(&bootstrap, &topic, 3, "s@1"), ["new"]);

    let group = unique("group");
    let stored = ["-C", "-e", "-q", "-t", &topic, "-p", "0", "-o", "stored", "-X", "auto.offset.reset=earliest", "-X"];
    let resume = || kcat::kcat(&bootstrap, &[&stored[..], &[&format!("group.id={group}")]].concat(), "");
    assert_eq!(resume().lines().count(), 250);
    assert_eq!(kafka.commits(&group, &topic), [Some(250), None, None, None]);
    kafka.fill_partitions(&topic, 0..1, 1);
    assert_eq!(resume(), "0:250;\n");
}

#[test]
#[ignore = "needs kcat"]
fn kcat_writes_reads_and_commits_on_the_embedded_cluster() {
    kcat_round_trip(&Cluster::start(3).unwrap());
}

#[test]
#[ignore = "needs Java, Maven and kcat"]
fn kcat_sees_the_same_on_real_kafka() {
    kcat_round_trip(&shared());
}

#[test]
#[ignore = "needs kcat"]
fn a_batch_whose_reply_was_lost_is_stored_once() {
    let cluster = Cluster::start(1).unwrap();
    let topic = cluster.topic(1);
    let cut = cluster.inject(Fault::cut(Api::Produce).times(2));
    let args = ["-P", "-E", "-t", &topic, "-X", "enable.idempotence=true"];
    kcat::kcat(&cluster.bootstrap(), &args, "a\nb\nc\n");
    assert_eq!(cut.hits(), 2);
    assert_eq!(kcat::consume(&cluster.bootstrap(), &topic, 0, "beginning"), ["a", "b", "c"]);
}

#[test]
#[ignore = "needs kcat"]
fn aborted_and_open_transactions_are_hidden_from_kcat() {
    let cluster = Cluster::start(1).unwrap();
    let topic = cluster.topic(1);
    for batch in [
        Batch::of(["aborted"]).in_transaction(1),
        Batch::of(["committed"]).in_transaction(2),
        Batch::marker(1, false),
        Batch::marker(2, true),
        Batch::of(["open"]).in_transaction(1),
    ] {
        cluster.append(&topic, 0, &batch.bytes());
    }
    assert_eq!(kcat::consume(&cluster.bootstrap(), &topic, 0, "beginning"), ["committed"]);
}

#[test]
#[ignore = "needs kcat"]
fn a_sandbox_creates_a_topic_for_a_producer() {
    let cluster = Cluster::sandbox(3, 0, 4).unwrap();
    kcat::produce(&cluster.bootstrap(), "fresh", 2, "none", labels(2, 0..3));
    assert_eq!(cluster.end_offsets("fresh"), [0, 0, 3, 0]);
}
