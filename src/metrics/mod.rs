//! What the threads count and time, and the snapshot that users read. Nothing but reports reads these values.

mod bottleneck;
mod cell;
mod gauges;
mod problem;
pub mod status;

pub(crate) use bottleneck::Bottleneck;
pub(crate) use cell::StatusCell;
pub(crate) use gauges::{BrokerGauges, Timing, WorkerGauges};
pub(crate) use problem::Problem;
