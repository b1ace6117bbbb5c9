//! No partition is left behind by the way in which Fetches are put together, or by a fetcher's end.

use std::sync::Arc;

use pinlane::testing::{Api, Cluster};

use super::{KIB, append_batches, reading};
use crate::support::ledger::Ledger;
use crate::support::link::LongLink;
use crate::support::proxy::Proxy;
use crate::support::run::Run;
use crate::support::{Brokers, wait_until};

/// A broker sends a batch above the limit only for the first partition of a Fetch that has records.
#[test]
fn a_batch_above_the_fetch_limit_does_not_wait_for_another_workers_backlog() {
    const BUSY_RECORDS: usize = 3000;
    for (busy, large) in [(0, 1), (1, 0)] {
        let cluster = Cluster::start(1).unwrap();
        let topic = cluster.topic(2);
        append_batches(&cluster, &topic, busy, BUSY_RECORDS, 1, 3 * KIB);
        append_batches(&cluster, &topic, large, 20, 1, 3 * KIB);
        append_batches(&cluster, &topic, large, 1, 1, 64 * KIB);
        // With a round trip, both workers are ready for more whenever a Fetch is planned.
        let proxy = Proxy::through(&cluster.bootstrap(), Arc::new(LongLink::new(2)));
        let config = reading(&proxy.bootstrap(), &topic).set("run.lanes", 1).set("max.partition.fetch.bytes", 4 * KIB);

        let ledger = Ledger::new();
        let mut run = Run::start(config, &ledger);
        run.wait_until("the large batch is handled", |_| ledger.offsets(&topic, large).len() == 21);
        let handled = ledger.offsets(&topic, busy).len();
        assert!(handled < BUSY_RECORDS / 2, "partition {large} waited for {handled} records of partition {busy}");
        run.stop().unwrap();
    }
}

/// A new partition for a broker whose address has changed replaces that broker's fetcher.
#[test]
fn a_fetcher_that_is_replaced_hands_its_partitions_on() {
    let cluster = Cluster::start(2).unwrap();
    let topic = cluster.topic(2);
    cluster.fill(&topic, 10);
    let proxy = Proxy::start(&cluster.bootstrap(), |_, _| {});
    let mut run = Run::start(reading(&proxy.bootstrap(), &topic).set("metadata.max.age.ms", 100), &Ledger::new());
    run.expect_all(&cluster, &topic);

    proxy.reveal_brokers();
    let asked_before = cluster.requests(Api::Metadata);
    wait_until("the new addresses are known", || cluster.requests(Api::Metadata) >= asked_before + 3);
    cluster.move_leader(&topic, 1, 1);
    let new_address = cluster.bootstrap().split(',').next().unwrap().to_owned();
    run.wait_until("broker 1 has a new fetcher", |status| status.brokers()[0].address() == new_address);
    cluster.fill(&topic, 10);
    run.expect_all(&cluster, &topic);
    run.stop().unwrap();
}
