//! The progress bar of `run.until=end`, on standard error.

use std::collections::HashMap;
use std::sync::OnceLock;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

use crate::Handle;
use crate::status::PartitionStatus;

static BAR: OnceLock<ProgressBar> = OnceLock::new();

/// Takes the bar, if there is one, off the screen while `write` runs.
pub(super) fn suspend<T>(write: impl FnOnce() -> T) -> T {
    match BAR.get() {
        Some(bar) => bar.suspend(write),
        None => write(),
    }
}

/// Shows the bar until it is dropped.
pub(super) struct ProgressDisplay {
    bar: &'static ProgressBar,
    thread: Option<JoinHandle<()>>,
}

impl ProgressDisplay {
    pub(super) fn start(handle: Handle) -> Self {
        let template = "{wide_bar} {percent:>3}%  {human_pos}/{human_len} offsets  {eta} left";
        let style = ProgressStyle::with_template(template).expect("the template is valid");
        let bar = BAR.get_or_init(|| ProgressBar::no_length().with_style(style));
        let thread = thread::Builder::new().name("progress".into()).spawn(move || follow(bar, &handle)).ok();
        Self { bar, thread }
    }
}

impl Drop for ProgressDisplay {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
        if let Some(thread) = self.thread.take() {
            thread.thread().unpark();
            let _ = thread.join();
        }
    }
}

fn follow(bar: &ProgressBar, handle: &Handle) {
    // Each partition is remembered, so that the bar does not shrink when partitions are handed over at the end.
    let mut by_partition = HashMap::new();
    while !bar.is_finished() {
        for partition in handle.status().partitions() {
            if let Some(offsets) = offsets(partition) {
                by_partition.insert((partition.topic().to_owned(), partition.index()), offsets);
            }
        }
        let done = by_partition.values().map(|(done, _)| done).sum();
        let total = by_partition.values().map(|(_, total)| total).sum();
        if total > 0 {
            bar.update(|state| {
                state.set_len(total);
                state.set_pos(done);
            });
        }
        thread::park_timeout(Duration::from_millis(100));
    }
}

/// Returns how many offsets are done, and how many there are.
fn offsets(partition: &PartitionStatus) -> Option<(u64, u64)> {
    let start = partition.start()?;
    let total = u64::try_from(partition.until()? - start).ok()?;
    Some((u64::try_from(partition.position()? - start).ok()?.min(total), total))
}
