//! The integration tests: one binary, so that they link once and share one real Kafka, with a module for each topic.
//!
//! `cargo test` needs only Rust. `cargo test -- --include-ignored` also needs Java 17, Maven and kcat.
#![cfg(all(unix, feature = "cli"))]

#[macro_use]
mod support;

mod admin;
mod alerts;
mod allocations;
mod binary;
mod chaos;
mod check;
mod clusters;
mod connections;
mod dead_letters;
mod decoding;
mod flow;
mod groups;
mod isolation;
#[cfg(feature = "tokio")]
mod key_order;
mod layers;
mod leaders;
mod library;
mod manual;
mod offsets;
mod old_versions;
mod output;
mod released;
mod restarts;
mod scale;
mod security;
mod sinks;
mod stopping;
mod surroundings;
mod threads;
