//! Logs on standard error, as text or JSON.
//!
//! The thread that logs formats the line, unless `repeats` holds it back, and puts it in `queue`. Only the queue's own
//! thread writes to standard error, so a reader that stalls holds up nothing else.

mod queue;
mod repeats;

use std::backtrace::{Backtrace, BacktraceStatus};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{io, panic, thread};

use tracing::Level;
use tracing_subscriber::layer::{Layer, SubscriberExt};

pub(super) use self::queue::dropped_lines;
use self::queue::{Priority, QueueWriter};
use self::repeats::{ALWAYS, RepeatFilter};
use crate::config::{LogFormat, LogSettings};
use crate::limits::LOG_WINDOW;

static IS_JSON: AtomicBool = AtomicBool::new(false);

/// Leaves the subscriber alone if the program has one already.
pub(super) fn install(settings: &LogSettings) -> io::Result<()> {
    queue::start()?;
    let is_json = settings.format == LogFormat::Json;
    let writer = QueueWriter(Priority::Normal);
    let lines = tracing_subscriber::fmt::layer().with_writer(writer).with_target(false).log_internal_errors(false);
    let lines = if is_json { lines.json().flatten_event(true).with_span_list(false).boxed() } else { lines.boxed() };
    let subscriber = tracing_subscriber::registry().with(lines).with(RepeatFilter).with(settings.level);
    let installed = tracing::subscriber::set_global_default(subscriber);
    if installed.is_ok() {
        IS_JSON.store(is_json, Relaxed);
        thread::Builder::new().name("log-repeats".into()).spawn(|| {
            loop {
                thread::sleep(LOG_WINDOW);
                repeats::end_period();
            }
        })?;
    }
    Ok(())
}

/// Sends the message of a panic through the queue, so that a full standard error cannot hold up the unwinding.
pub(super) fn capture_panics() {
    panic::set_hook(Box::new(|panic| {
        let backtrace = Backtrace::capture();
        let thread = thread::current();
        let name = thread.name().unwrap_or("unnamed");
        match backtrace.status() {
            BacktraceStatus::Captured => report_error(&format!("thread {name} {panic}\n{backtrace}")),
            _ => report_error(&format!("thread {name} {panic}")),
        }
        if name == "main" {
            queue::drain();
        }
    }));
}

/// Logs what is still held back and the error that ends the process, if any, and gives standard error time to take them.
pub(super) fn finish(error: Option<&str>) {
    repeats::end_period();
    if let Some(message) = error {
        report_error(message);
    }
    queue::drain();
}

fn report_error(message: &str) {
    if IS_JSON.load(Relaxed) && tracing::enabled!(Level::ERROR) {
        tracing::error!(target: ALWAYS, "{message}");
    } else {
        let printable = message.replace(|c: char| c.is_control() && c != '\n', " ");
        queue::push(format!("error: {printable}\n").as_bytes(), Priority::Highest);
    }
}
