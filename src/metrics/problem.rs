//! Something that is wrong now, as the status lists it.

use crate::named::named;

named! {
    /// What sort of thing one of [`Status::problems`](crate::Status::problems) is.
    ProblemKind {
        /// The cluster, a leader or the coordinator cannot be reached.
        Unreachable = "unreachable",
        /// A topic or partition that is named does not exist, or none matches `run.pattern`.
        MissingTopic = "missing_topic",
        /// A partition has no leader, or the brokers disagree about it.
        NoLeader = "no_leader",
        /// A broker keeps refusing a request.
        Refused = "refused",
        /// `run.partitions.file` cannot be used, or nothing has said what to read.
        Source = "source",
        /// `run.dead.letter.topic` does not exist, or may not be used.
        DeadLetterTopic = "dead_letter_topic",
        /// A partition's next batch cannot be read.
        CorruptBatch = "corrupt_batch",
        /// Finished work is not being committed.
        CommitFailing = "commit_failing",
        /// An open `Ack` has held a commit back for `run.stall.ms`.
        CommitHeld = "commit_held",
        /// Another client has changed the commit of a partition that this process owns.
        CommitChanged = "commit_changed",
        /// A record or a callback has been retried for `run.stall.ms`.
        Retrying = "retrying",
        /// A callback has not returned, or a stream has not been polled, for `run.stall.ms`.
        HandlerBlocked = "handler_blocked",
        /// An open transaction has withheld a partition's records for `run.stall.ms`.
        OpenTransaction = "open_transaction",
        /// A partition is behind, and its broker has sent nothing for `run.stall.ms`.
        Stalled = "stalled",
        /// The conductor or a fetcher has been blocked for `run.stall.ms`, as by a log writer that does not return.
        ThreadBlocked = "thread_blocked",
        /// What a handler has sent is not being stored, or its transaction is not being committed.
        OutputFailing = "output_failing",
    }
}

/// The text stays the same while the problem lasts, so that it is logged once.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Problem {
    pub kind: ProblemKind,
    pub text: String,
}

impl Problem {
    pub(crate) fn new(kind: ProblemKind, text: impl ToString) -> Self {
        Self { kind, text: text.to_string() }
    }
}
