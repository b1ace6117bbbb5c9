//! What tests of a handler need, with nothing installed.

mod cluster;

pub use cluster::{Api, Cluster, Fault, Injected};
