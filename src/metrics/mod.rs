//! What the threads count and time, and the snapshot that users read. Nothing but reports reads these values.

mod activity;
mod bottleneck;
mod cell;
mod gauges;
#[cfg(feature = "serde")]
pub(crate) mod json;
mod output;
mod problem;
mod prometheus;
pub mod status;

pub(crate) use activity::Activity;
pub(crate) use bottleneck::Bottleneck;
pub(crate) use cell::StatusCell;
pub(crate) use gauges::{BrokerGauges, Timing, WorkerGauges};
pub(crate) use output::OutputGauges;
pub(crate) use problem::Problem;
