//! State machines for what is done, and for storing that in Kafka.

mod committer;
mod finished_map;
mod metadata_limits;
#[cfg(test)]
mod tests;
mod watermark;

pub(crate) use committer::{Committer, Setback};
pub(crate) use finished_map::{METADATA_CHARS, MapLoad, MapScope};
pub(crate) use watermark::{HoldKey, Watermark};
