//! What the tests share: clusters, producers, checkers and a way to wait.

#[macro_use]
pub mod brokers;
pub mod batch;
pub mod binary;
pub mod kafka;
pub mod kcat;
pub mod ledger;
pub mod run;
pub mod shared;

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread;
use std::time::{Duration, Instant};

pub use brokers::Brokers;

/// How long any one wait may take. Only a failing test waits this long, so it allows for a very busy machine.
/// `PINLANE_PATIENCE` sets it, in seconds.
pub static PATIENCE: LazyLock<Duration> = LazyLock::new(|| {
    Duration::from_secs(std::env::var("PINLANE_PATIENCE").map_or(120, |secs| secs.parse().expect("whole seconds")))
});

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
