//! The library's interface: what each call promises, and what its misuse leads to.

mod acks;
mod dead_letters;
mod ending;
mod examples;
mod failure;
mod flush;
mod ownership;
#[cfg(target_os = "linux")]
mod pinning;
mod producing;
mod released;
mod seek;
mod skip;
mod spy;
mod streams;
mod stuck;
mod trouble;
mod types;

use std::fmt::Debug;

use pinlane::testing::Cluster;
use pinlane::{BoxError, Error, ErrorKind};

use crate::support::Brokers;

/// Milliseconds, and longer than any test waits.
const ENDLESS: u32 = 600_000;

/// One embedded broker, and a topic with `records` in each partition.
fn filled(partitions: i32, records: i64) -> (Cluster, String) {
    let cluster = Cluster::start(1).unwrap();
    let topic = cluster.topic(partitions);
    cluster.fill(&topic, records);
    (cluster, topic)
}

#[track_caller]
fn assert_fails<T: Debug>(outcome: Result<T, Error>, kind: ErrorKind, text: &str) -> Error {
    let error = outcome.unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(text), "expected {kind:?} with {text:?}: {error:?}");
    error
}

/// What [`layered_error`] and its causes say.
const ALL_CAUSES: &str = "cannot bill the order: the request failed: connection refused";

/// An error that keeps quiet about its cause, which in turn quotes its own.
fn layered_error() -> BoxError {
    #[derive(Debug, thiserror::Error)]
    #[error("cannot bill the order")]
    struct Billing(#[source] Request);

    #[derive(Debug, thiserror::Error)]
    #[error("the request failed: {0}")]
    struct Request(#[source] std::io::Error);

    Box::new(Billing(Request(std::io::Error::other("connection refused"))))
}
