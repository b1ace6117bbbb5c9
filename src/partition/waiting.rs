//! The reasons for which a partition waits.

use crate::named::named;

named! {
    /// Why a partition is not flowing.
    Waiting {
        /// The handler's `assigned` has not returned yet.
        Assigning = "assigning",
        /// The coordinator is being asked for its commit.
        Commit = "commit_lookup",
        /// Its leader is being asked for an offset.
        Offset = "offset_lookup",
        /// Its new leader is being asked whether the log was truncated.
        Validation = "validation",
        /// Its topic, or the partition itself, does not exist.
        Topic = "missing_topic",
        /// It has no leader, or the last one known refused it.
        Leader = "no_leader",
        /// Its broker cannot be reached.
        Broker = "broker_unreachable",
        /// Its broker's quota is used up.
        Throttled = "throttled",
        /// Its worker has yet to handle what was already fetched.
        Backpressure = "backpressure",
        /// The handler or a `Handle` paused it.
        Paused = "paused",
        /// A record failed and will be tried again.
        Retry = "retry",
        /// It has `run.deferred.max` open `Ack`s.
        Acks = "open_acks",
        /// Its next batch cannot be read. The log and [`Status::problems`](crate::Status::problems) say why.
        Corrupt = "corrupt_batch",
        /// It has reached the end that `run.until=end` set.
        End = "end",
        /// It is being handed over.
        Revoking = "revoking",
        /// Its next records lie behind a transaction that is still open.
        Transaction = "open_transaction",
        /// It is behind, its worker has room, and its records are on their way or wait for a lane.
        Network = "network",
        /// It is behind, and its broker keeps answering with no records.
        Unserved = "unserved",
        /// The records that wait for async calls fill its part of `run.memory`.
        Memory = "memory_full",
        /// Its commit's metadata could not list any more finished records.
        Metadata = "metadata_full",
        /// Async calls for its earlier records have yet to end, or `run.concurrency` calls are running.
        Calls = "calls",
        /// Records are being delivered as fast as `run.rate` allows.
        Rate = "rate",
        /// Its worker's output has filled `buffer.memory`, or waits for a topic's metadata.
        Output = "output",
    }
}
