//! What a queue and an async handler's calls must know of each other. For any other handler nothing here is set.

use crate::ids::Position;
use crate::partition::Waiting;

#[derive(Default)]
pub(in crate::worker) struct OpenCalls {
    /// The oldest unfinished record, as of the flush being made. The watermark stops there.
    pub oldest: Option<Position>,
    /// Some record is unfinished, so the partition has not reached its end.
    pub has_unfinished: bool,
    /// A call may still be running, so the partition is not released.
    pub holds_handover: bool,
    /// Why no more records can be taken.
    pub full: Option<Waiting>,
    /// What an earlier owner finished is to be skipped. A seek clears this.
    pub inherits: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(feature = "tokio"), allow(dead_code))]
pub(in crate::worker) enum QueueChange {
    /// The first offset to read is known.
    Started,
    /// Reading goes on somewhere else.
    Sought,
    /// The log no longer holds what was read from this offset on.
    Truncated(i64),
    /// The partition has been paused or resumed.
    Paused,
    /// The partition is lost, and is released as soon as its calls have ended.
    Lost,
}
