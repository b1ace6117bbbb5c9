//! The keys that shape a Fetch request.

use std::time::Duration;

use super::connection::RACK;
use super::source::{ISOLATION, RESET, Reset};
use crate::config::key::keys;
use crate::config::kinds::{Count, Flag, INT32, Millis, Size};
use crate::config::reader::KeyReader;
use crate::limits::MAX_LANES;

keys! {
    FETCH_KEYS = "Fetching";
    LANES: Count = "run.lanes", Count(1, MAX_LANES), Is("32"), Value, "The most fetch connections to one broker.";
    FETCH_MIN_BYTES: Size = "fetch.min.bytes", Size(0, INT32 as u64), Is("1"), Value,
        "A broker holds a fetch until it has this much.";
    FETCH_MAX_WAIT: Millis = "fetch.max.wait.ms" | "fetch.wait.max.ms", Millis(0), Is("500"), Value,
        "The longest that it holds one.";
    FETCH_MAX_BYTES: Size = "fetch.max.bytes", Size(1, INT32 as u64), Is("2MiB"), Value,
        "The most that one fetch asks for. A larger batch still gets through.";
    PARTITION_MAX_BYTES: Size = "max.partition.fetch.bytes" | "fetch.message.max.bytes", Size(1, INT32 as u64),
        Is("1MiB"), Value, "The same for one partition.";
    CHECK_CRCS: Flag = "check.crcs", Flag, Is("true"), Value, "Verifies each batch's checksum.";
}

#[derive(Clone, Debug)]
pub(crate) struct FetchSettings {
    pub min_bytes: usize,
    pub max_bytes: usize,
    pub partition_max_bytes: usize,
    pub max_wait: Duration,
    pub read_committed: bool,
    pub check_crcs: bool,
    pub rack: Option<String>,
    /// `run.lanes`
    pub lanes: usize,
    /// `auto.offset.reset`; `None` where it is unset.
    pub reset: Option<Reset>,
}

pub(super) fn read(reader: &mut KeyReader<'_>) -> FetchSettings {
    FetchSettings {
        min_bytes: reader.value(FETCH_MIN_BYTES),
        max_bytes: reader.value(FETCH_MAX_BYTES),
        partition_max_bytes: reader.value(PARTITION_MAX_BYTES),
        max_wait: reader.value(FETCH_MAX_WAIT),
        read_committed: reader.value(ISOLATION),
        check_crcs: reader.value(CHECK_CRCS),
        rack: reader.optional(RACK),
        lanes: reader.value(LANES) as usize,
        reset: reader.optional(RESET),
    }
}
