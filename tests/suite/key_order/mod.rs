//! Async handlers: their order, their failures, and what their commits remember.

mod balance;
mod calls;
mod commit_client;
mod embedding;
mod handover;
mod limits;
mod metadata;
mod sending;
mod service;
pub mod witness;

use std::fmt::Debug;

use pinlane::{Config, Error, ErrorKind, Message, Producer};

use crate::support::Brokers;

/// The key whose calls fail for ever, where a test has one.
const STUCK: &str = "stuck";

/// Milliseconds, and longer than any test waits.
const ENDLESS: u32 = 600_000;

/// Writes a record of `size` bytes for each key.
fn write(kafka: &dyn Brokers, topic: &str, partition: i32, size: usize, keys: impl IntoIterator<Item = String>) {
    let config = Config::new().set("bootstrap.servers", kafka.bootstrap()).set("compression.type", "none");
    let producer = Producer::new(config).unwrap();
    let value = vec![b'.'; size];
    for key in keys {
        producer.send(Message::to(topic).partition(partition).key(key.as_bytes()).value(&value)).unwrap();
    }
    producer.flush().wait().unwrap();
}

/// A hundred keys in turn, of which the one at offsets 7, 107 and so on is stuck.
fn key_at(offset: i64) -> String {
    if offset % 100 == 7 { STUCK.to_owned() } else { format!("customer-{}", offset % 100) }
}

#[track_caller]
fn assert_fails<T: Debug>(outcome: Result<T, Error>, kind: ErrorKind, text: &str) -> Error {
    let error = outcome.unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(text), "expected {kind:?} with {text:?}: {error:?}");
    error
}
