//! The fixed limits of the `postgres` sink, each with its reason.

use std::time::Duration;

/// How much memory the batches of all workers take together, before they are flushed early. One worker has at most
/// half, which holds enough rows to make a commit's cost small.
pub(super) const POSTGRES_BATCH_BYTES: usize = 24 << 20;

/// The least that one worker has, however many there are.
pub(super) const POSTGRES_BATCH_BYTES_MIN: usize = 256 << 10;

/// How long a worker that has been fenced waits to hear that it has lost the partition. After that it stops.
pub(super) const POSTGRES_FENCED_WAIT: Duration = Duration::from_secs(3);

/// How many fields without a column are named in the log, for each connection.
pub(super) const POSTGRES_UNKNOWN_FIELDS: usize = 16;

/// About how many values one upsert carries. Larger statements are no faster, and each plan takes the server's memory.
pub(super) const POSTGRES_STATEMENT_VALUES: usize = 1024;

/// How many different upserts one connection keeps prepared.
pub(super) const POSTGRES_STATEMENTS: usize = 128;

/// How many upserts may be without an answer: enough to hide a round trip within a region.
pub(super) const POSTGRES_PIPELINE: usize = 128;
