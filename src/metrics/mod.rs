//! What the threads count and time, and the snapshot that users read. Nothing but reports reads these values.

#[allow(dead_code)]
mod bottleneck;
mod cell;
mod gauges;
pub mod status;

#[allow(unused_imports)]
pub(crate) use bottleneck::Bottleneck;
pub(crate) use cell::StatusCell;
pub(crate) use gauges::{BrokerGauges, Timing, WorkerGauges};
