//! The progress bar of `run.until=end`, on standard error.

use std::collections::HashMap;
use std::sync::OnceLock;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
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

/// Shows the bar until it is dropped. Only its own thread draws, so a terminal that is stopped holds up no other.
pub(super) struct ProgressDisplay {
    stop: Sender<()>,
    /// The thread drops its end once the bar is off the screen.
    cleared: Receiver<()>,
}

impl ProgressDisplay {
    pub(super) fn start(handle: Handle) -> Self {
        let template = "{wide_bar} {percent:>3}%  {human_pos}/{human_len} offsets  {eta} left";
        let style = ProgressStyle::with_template(template).expect("the template is valid");
        let bar = BAR.get_or_init(|| ProgressBar::no_length().with_style(style));
        let (stop, stopped) = mpsc::channel();
        let (running, cleared) = mpsc::channel();
        // A bar that cannot be shown is no reason to stop consuming.
        let _ = thread::Builder::new().name("progress".into()).spawn(move || {
            follow(bar, &handle, &stopped);
            bar.finish_and_clear();
            drop(running);
        });
        Self { stop, cleared }
    }
}

impl Drop for ProgressDisplay {
    fn drop(&mut self) {
        let _ = self.stop.send(());
        let _ = self.cleared.recv_timeout(Duration::from_secs(1));
    }
}

fn follow(bar: &ProgressBar, handle: &Handle, stopped: &Receiver<()>) {
    // Each partition is remembered, so that the bar does not shrink when partitions are handed over at the end.
    let mut by_partition = HashMap::new();
    while stopped.recv_timeout(Duration::from_millis(100)) == Err(RecvTimeoutError::Timeout) {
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
    }
}

/// Returns how many offsets are done, and how many there are.
fn offsets(partition: &PartitionStatus) -> Option<(u64, u64)> {
    let start = partition.start()?;
    let total = u64::try_from(partition.until()? - start).ok()?;
    Some((u64::try_from(partition.position()? - start).ok()?.min(total), total))
}
