//! What the tests share: clusters, producers, checkers and a way to wait.

#[macro_use]
pub mod brokers;
#[macro_use]
pub mod kfake;
pub mod batch;
pub mod binary;
pub mod kafka;
pub mod kcat;
pub mod ledger;
pub mod link;
pub mod proxy;
pub mod run;
pub mod shared;

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};
use std::{env, thread};

pub use brokers::Brokers;

/// How long any one wait may take. Only a failing test waits this long, so it allows for a very busy machine.
/// `PINLANE_PATIENCE` sets it, in seconds.
pub static PATIENCE: LazyLock<Duration> = LazyLock::new(|| {
    Duration::from_secs(env::var("PINLANE_PATIENCE").map_or(120, |secs| secs.parse().expect("whole seconds")))
});

/// The path that an environment variable holds, unless it is unset or empty.
pub fn path_from_env(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|path| !path.is_empty()).map(PathBuf::from)
}

/// The folder in which Kafka's jars and the tests' tools are kept for every checkout.
pub fn user_cache() -> Option<PathBuf> {
    let cache = path_from_env("XDG_CACHE_HOME").or_else(|| Some(path_from_env("HOME")?.join(".cache")))?;
    Some(cache.join("pinlane"))
}

/// A command for a program that is on the `PATH`, or that `tests/tools.sh` has put in the cache.
pub fn tool(program: &str) -> Command {
    let mut folders = Vec::new();
    if let Some(cache) = user_cache() {
        folders.push(cache.join("tools/python/bin"));
        folders.push(cache.join("tools/usr/bin"));
    }
    folders.extend(env::split_paths(&env::var_os("PATH").unwrap_or_default()));
    let mut command = Command::new(program);
    command.env("PATH", env::join_paths(folders).unwrap());
    command
}

/// A topic, group or client name that no other test uses.
pub fn unique(prefix: &str) -> String {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    format!("{prefix}-{}", NEXT.fetch_add(1, Ordering::Relaxed))
}

/// The value that `fill` writes at an offset, before any padding.
pub fn label(partition: i32, offset: i64) -> String {
    format!("{partition}:{offset};")
}

pub fn labels(partition: i32, offsets: std::ops::Range<i64>) -> Vec<String> {
    offsets.map(|offset| label(partition, offset)).collect()
}

#[track_caller]
pub fn wait_until(what: &str, is_so: impl FnMut() -> bool) {
    assert!(eventually(is_so), "gave up waiting until {what}");
}

/// Whether a condition comes true within [`PATIENCE`].
pub fn eventually(mut is_so: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !is_so() {
        if start.elapsed() > *PATIENCE {
            return false;
        }
        thread::sleep((start.elapsed() / 10).clamp(Duration::from_millis(1), Duration::from_millis(100)));
    }
    true
}
