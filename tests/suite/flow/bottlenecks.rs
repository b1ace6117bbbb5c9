//! The status says whether the link, the broker or the handler is the limit.

use std::sync::Arc;
use std::time::Duration;

use pinlane::status::Bottleneck;
use pinlane::testing::{Cluster, Fault};

use super::{KIB, MIB, append_batches, backlog, reading};
use crate::support::Brokers;
use crate::support::ledger::Ledger;
use crate::support::link::LongLink;
use crate::support::proxy::Proxy;
use crate::support::run::Run;

#[track_caller]
fn wait_for(run: &mut Run, expected: Option<Bottleneck>) {
    run.wait_until(&format!("the limit is {expected:?}"), |status| {
        status.brokers().first().is_some_and(|broker| broker.bottleneck() == expected)
    });
}

#[test]
fn a_backlog_on_a_long_link_shows_the_link_with_its_round_trip_and_bytes_in_flight() {
    let cluster = Cluster::start(1).unwrap();
    let topic = backlog(&cluster, 1, 24 * MIB);
    let proxy = Proxy::through(&cluster.bootstrap(), Arc::new(LongLink::new(80)));
    let mut run = Run::start(reading(&proxy.bootstrap(), &topic).set("run.lanes", 3), &Ledger::new());
    run.wait_until("the link is the limit", |status| {
        let mut brokers = status.brokers().iter();
        brokers.any(|broker| broker.bottleneck() == Some(Bottleneck::Link) && broker.bytes_in_flight() > 0)
    });
    assert!(run.status().brokers()[0].round_trip() >= Some(Duration::from_millis(80)));
    run.stop().unwrap();
}

#[test]
fn slow_reads_show_the_broker_until_they_end() {
    let cluster = Cluster::start(1).unwrap();
    let topic = backlog(&cluster, 1, MIB);
    let slowness = cluster.inject(Fault::slow_reads(Duration::from_secs(3600)));
    let mut run = Run::start(reading(&cluster.bootstrap(), &topic), &Ledger::new());
    wait_for(&mut run, Some(Bottleneck::Broker));
    slowness.lift();
    run.expect_all(&cluster, &topic);
    wait_for(&mut run, None);
    run.stop().unwrap();
}

#[test]
fn a_blocked_handler_is_the_limit_even_if_the_last_fetch_reached_the_end() {
    let cluster = Cluster::start(1).unwrap();
    let topic = cluster.topic(1);
    // This one batch is all that the partition may have queued.
    append_batches(&cluster, &topic, 0, 1, 16, 4 * KIB);
    let ledger = Ledger::new();
    ledger.block(|_| true);
    let config = reading(&cluster.bootstrap(), &topic).set("max.partition.fetch.bytes", "16KiB");
    let mut run = Run::start(config, &ledger);
    wait_for(&mut run, Some(Bottleneck::Handler));
    ledger.release();
    run.expect_all(&cluster, &topic);
    wait_for(&mut run, None);
    run.stop().unwrap();
}
