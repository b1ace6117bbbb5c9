//! The `postgres` sink, on a real PostgreSQL.

mod connecting;
mod exactly_once;
mod rows;
mod server;

use std::process::Command;

use self::server::Postgres;
use crate::binary::consumer;
use crate::support::Brokers;

/// `pinlane run` from this topic into the table `t`.
fn loader(kafka: &dyn Brokers, topic: &str, postgres: &Postgres, settings: &[&str]) -> Command {
    let url = format!("sink.url={}", postgres.url());
    consumer(kafka, topic, &[&["sink.type=postgres", "sink.table=t", &url], settings].concat())
}
