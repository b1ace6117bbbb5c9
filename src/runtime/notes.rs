//! Says which of the keys that are set have no effect, given how the runtime was started.

use crate::config::Config;

/// The keys that `Runtime::streams` ignores, after the reason why.
const IGNORED_BY_STREAMS: &[(&str, &[&str])] = &[
    ("streams run on your own threads", &["run.workers", "run.pin"]),
    ("a stream commits only when you call `commit`", &["run.flush.ms", "run.flush.records"]),
    (
        "your own loop decides what becomes of a stream's failed records",
        &[
            "run.retry.max",
            "run.retry.backoff.ms",
            "run.retry.backoff.max.ms",
            "run.dead.letter.topic",
            "run.dead.letter.max",
        ],
    ),
    (
        "a program with streams serves its own probes and sets up its own log",
        &["admin.listen", "log.format", "log.level"],
    ),
];

pub(super) fn log_for_streams(config: &Config) {
    log_ignored(config, IGNORED_BY_STREAMS);
}

#[cfg(feature = "tokio")]
pub(super) fn log_for_async(config: &Config) {
    log_ignored(config, &[("async calls run on tokio's threads, and not on the workers", &["run.balance"])]);
}

fn log_ignored(config: &Config, ignored: &[(&str, &[&str])]) {
    for (why, keys) in ignored {
        for key in keys.iter().filter(|key| config.get(key).is_some_and(|value| !value.is_empty())) {
            tracing::info!("{key}: has no effect: {why}");
        }
    }
}
