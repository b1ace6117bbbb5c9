//! The lines that wait for standard error, and the thread that writes them. A full queue drops lines and counts them.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use tracing::{Level, Metadata};
use tracing_subscriber::fmt::MakeWriter;

use super::repeats::ALWAYS;
use crate::cli::progress;
use crate::sink::stream;
use crate::sync::lock;

/// How much may wait for a standard error that is not being read: some thousands of lines.
const LOG_QUEUE_BYTES: usize = 1 << 20;

/// How long the process waits at its exit for those lines to be read. It is short beside `run.drain.ms`.
const LOG_EXIT_WAIT: Duration = Duration::from_secs(3);

static QUEUE: Mutex<LogQueue> =
    Mutex::new(LogQueue { lines: VecDeque::new(), bytes: 0, dropped: 0, has_writer: false });
/// Signalled when a line is added, and when the last one has been written.
static CHANGED: Condvar = Condvar::new();

struct LogQueue {
    lines: VecDeque<Vec<u8>>,
    /// The size of the lines, including the one that is being written.
    bytes: usize,
    dropped: u64,
    has_writer: bool,
}

/// Decides which lines are dropped first.
#[derive(Clone, Copy)]
pub(super) enum Priority {
    /// Debugging lines may fill half of the queue.
    Low,
    Normal,
    /// Errors may overfill it, so that the reason for an exit is not lost behind earlier lines.
    Highest,
}

fn queue() -> MutexGuard<'static, LogQueue> {
    lock(&QUEUE)
}

pub(super) fn start() -> io::Result<()> {
    let mut queue = queue();
    if !queue.has_writer {
        thread::Builder::new().name("log-writer".into()).spawn(write_lines)?;
        queue.has_writer = true;
    }
    Ok(())
}

/// Returns how many lines have been dropped since the process started.
pub(in crate::cli) fn dropped_lines() -> u64 {
    queue().dropped
}

/// Never blocks once `start` has been called. Before that nothing is being consumed, so it writes the line itself.
pub(super) fn push(line: &[u8], priority: Priority) {
    let limit = match priority {
        Priority::Low => LOG_QUEUE_BYTES / 2,
        Priority::Normal => LOG_QUEUE_BYTES,
        Priority::Highest => 2 * LOG_QUEUE_BYTES,
    };
    let mut queue = queue();
    if !queue.has_writer {
        drop(queue);
        write(line);
    } else if queue.bytes >= limit {
        queue.dropped += 1;
    } else {
        queue.bytes += line.len();
        queue.lines.push_back(line.to_vec());
        CHANGED.notify_all();
    }
}

/// Waits until every line is written, but no longer than `LOG_EXIT_WAIT`.
pub(super) fn drain() {
    drop(CHANGED.wait_timeout_while(queue(), LOG_EXIT_WAIT, |queue| queue.bytes > 0));
}

fn write_lines() {
    let mut reported = 0;
    loop {
        let mut waiting =
            CHANGED.wait_while(queue(), |queue| queue.lines.is_empty()).unwrap_or_else(PoisonError::into_inner);
        let line = waiting.lines.pop_front().unwrap_or_default();
        let has_caught_up = waiting.lines.is_empty();
        let dropped = waiting.dropped;
        drop(waiting);
        write(&line);
        if has_caught_up && dropped > reported {
            tracing::warn!(target: ALWAYS, "{} log lines were dropped, because standard error was not read in time", dropped - reported);
            reported = dropped;
        }
        let mut waiting = queue();
        waiting.bytes -= line.len();
        if waiting.bytes == 0 {
            CHANGED.notify_all();
        }
    }
}

/// A standard error that is closed or broken is no reason to stop consuming, and there is nowhere to report it.
fn write(line: &[u8]) {
    let _ = progress::suspend(|| stream::write_all(io::stderr(), line));
}

/// What the formatter writes to. It hands over one whole line at a time.
pub(super) struct QueueWriter(pub Priority);

impl MakeWriter<'_> for QueueWriter {
    type Writer = Self;

    fn make_writer(&self) -> Self {
        Self(self.0)
    }

    fn make_writer_for(&self, metadata: &Metadata<'_>) -> Self {
        match *metadata.level() {
            Level::ERROR => Self(Priority::Highest),
            Level::DEBUG | Level::TRACE => Self(Priority::Low),
            _ => Self(self.0),
        }
    }
}

impl Write for QueueWriter {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        push(line, self.0);
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
