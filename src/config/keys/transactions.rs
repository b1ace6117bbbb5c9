//! The keys for exactly once.

use std::time::Duration;

use super::group::{GROUP_ID, GroupSettings};
use super::run::{FLUSH, RunSettings};
use super::source::{COMMIT, CommitTopics, ISOLATION, Source};
use crate::config::key::{AnyKey, keys};
use crate::config::kinds::{Flag, Millis, Name};
use crate::config::reader::KeyReader;

/// Readers see output only once it is committed, so transactions are short. Kafka Streams has the same default.
const DEFAULT_FLUSH: Duration = Duration::from_millis(100);

keys! {
    TRANSACTION_KEYS = "Exactly once";
    EXACTLY_ONCE: Flag = "run.exactly.once", Flag, Is("false"), Value,
        "Commits each worker's output, dead letters and offsets in one [transaction](exactly-once.md). \
         `run.flush.ms` then defaults to 100.";
    TRANSACTIONAL_ID: Name = "transactional.id", Name, Unset, Value,
        "What each worker's transactional id begins with. Unset, that is `group.id`.";
    TRANSACTION_TIMEOUT: Millis = "transaction.timeout.ms", Millis(1), Is("10000"), Value,
        "A transaction that is open for this long is aborted. A crash holds readers up for as long.";
}

#[derive(Clone, Debug)]
pub(crate) struct TransactionSettings {
    pub group: String,
    pub id_prefix: String,
    pub timeout: Duration,
}

/// Released versions ignore Kafka's two keys, so those are read only under `run.exactly.once`.
pub(super) fn read(
    reader: &mut KeyReader<'_>,
    run: &mut RunSettings,
    group: &GroupSettings,
    read_committed: bool,
) -> Option<TransactionSettings> {
    if !reader.value(EXACTLY_ONCE) {
        for key in [TRANSACTIONAL_ID as &AnyKey, TRANSACTION_TIMEOUT] {
            reader.unused(key, "only `run.exactly.once=true` starts transactions");
        }
        return None;
    }
    if !reader.is_set(FLUSH) {
        run.flush = DEFAULT_FLUSH;
    }
    if !reader.is_set(GROUP_ID) || !matches!(run.source, Source::Subscription(_)) {
        let why =
            "needs `group.id`, and `run.topics` or `run.pattern`: it is the group that shuts an earlier owner out";
        reader.refuse(EXACTLY_ONCE, why);
    } else if run.commit != CommitTopics::All {
        reader.conflict(EXACTLY_ONCE, COMMIT, "every offset must be committed with its output");
    }
    if !read_committed {
        reader.conflict(EXACTLY_ONCE, ISOLATION, "records of aborted transactions would be handled");
    }
    let timeout = reader.value(TRANSACTION_TIMEOUT);
    if run.flush >= timeout {
        reader.conflict(FLUSH, TRANSACTION_TIMEOUT, "every transaction would time out before its commit");
    }
    let group_id = group.id.clone().unwrap_or_default();
    let id_prefix = reader.optional(TRANSACTIONAL_ID).unwrap_or_else(|| group_id.clone());
    Some(TransactionSettings { group: group_id, id_prefix, timeout })
}
