//! State machines for what is done, and for storing that in Kafka.

mod committer;
#[cfg(test)]
mod tests;
mod watermark;

pub(crate) use committer::{Committer, Setback};
pub(crate) use watermark::{HoldKey, Watermark};
