//! The fixed limits of async handlers, each with its reason.

use std::time::Duration;

use crate::limits::MIB;

/// A worker reads on until it has this many calls waiting to start, or `run.concurrency` if that is more. It wakes when
/// half have started, so even calls that return at once are handed over in large batches.
pub(super) const LEAST_CALLS_AHEAD: usize = 1024;

/// While many of its calls wait to start, a worker collects those that have ended only this often.
pub(super) const COLLECT_INTERVAL: Duration = Duration::from_millis(1);

/// The most tasks that are spawned and not yet running. Each spawns more as it starts, so calls that wait soon have a
/// task each, while calls that return at once share a few.
pub(super) const STARTING_TASKS: usize = 8;

/// What an unfinished record costs beyond its bytes: its allocation, and its entries in two maps that may be half empty.
pub(super) const RECORD_OVERHEAD_BYTES: usize = 320;

/// How much of a failed record's error is kept for the status.
pub(super) const ERROR_BYTES: usize = 512;

/// What a record that awaits a retry costs in addition: its error, its history and its timer.
pub(super) const FAILURE_BYTES: usize = ERROR_BYTES + 256;

/// This fraction of the memory for records is divided evenly among a worker's partitions, so that each can go on however
/// many others are stuck. The rest goes to whichever needs it.
pub(super) const RESERVED_FRACTION: usize = 4;

/// A partition that is full goes on once it is this fraction below its limit, and not for each record that finishes.
pub(super) const RESUME_MARGIN: usize = 16;

/// A call's messages are held until it succeeds. Beyond this they go to the producer, so that `buffer.memory` bounds them.
pub(super) const HELD_OUTPUT_BYTES: usize = MIB;

/// How long running calls may go on in a handover. The rest of `run.drain.ms` is for cancelling them and for the commit.
pub(super) fn call_grace(drain: Duration) -> Duration {
    drain - (drain / 10).max(Duration::from_secs(1)).min(drain / 2)
}
