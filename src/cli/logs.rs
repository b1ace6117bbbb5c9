//! Logs on standard error, as text or JSON, with repeats held back and counted.

use std::collections::HashMap;
use std::fmt::{self, Write as _};
use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::{mem, thread};

use tracing::field::Field;
use tracing::{Event, Level, Subscriber, callsite};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use super::progress;
use crate::config::{LogFormat, LogSettings};
use crate::limits::{LOG_BURST, LOG_WINDOW};
use crate::sink;

/// The target of the events that are never held back.
const ALWAYS: &str = "pinlane";

static WINDOW: LazyLock<Mutex<Window>> = LazyLock::new(Mutex::default);
static IS_JSON: AtomicBool = AtomicBool::new(false);

fn window() -> MutexGuard<'static, Window> {
    WINDOW.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Does nothing if the program has a subscriber already.
pub(super) fn install(settings: &LogSettings) {
    let is_json = settings.format == LogFormat::Json;
    let lines = tracing_subscriber::fmt::layer().with_writer(|| Stderr).with_target(false).log_internal_errors(false);
    let lines = if is_json { lines.json().flatten_event(true).with_span_list(false).boxed() } else { lines.boxed() };
    let subscriber = tracing_subscriber::registry().with(lines).with(Damper).with(settings.level);
    if tracing::subscriber::set_global_default(subscriber).is_ok() {
        IS_JSON.store(is_json, Relaxed);
        // Without this thread a repeat would be held back for good, which is no reason to stop consuming.
        let _ = thread::Builder::new().name("logs".into()).spawn(|| {
            loop {
                thread::sleep(LOG_WINDOW);
                report_repeats();
            }
        });
    }
}

/// Says what was held back, and starts a new window.
pub(super) fn report_repeats() {
    let ended = mem::take(&mut *window());
    for site in ended.sites.into_values() {
        let Some(Held { count: held_back, last, level }) = site.held else { continue };
        match level {
            Level::ERROR => tracing::error!(target: ALWAYS, held_back, "{last}"),
            Level::WARN => tracing::warn!(target: ALWAYS, held_back, "{last}"),
            _ => tracing::info!(target: ALWAYS, held_back, "{last}"),
        }
    }
}

/// The error that ends the process.
pub(super) fn last_words(message: &str) {
    if IS_JSON.load(Relaxed) && tracing::enabled!(Level::ERROR) {
        tracing::error!(target: ALWAYS, "{message}");
    } else {
        let printable = message.replace(|c: char| c.is_control() && c != '\n', " ");
        let _ = writeln!(io::stderr(), "error: {printable}");
    }
}

struct Stderr;

impl Write for Stderr {
    /// The formatter hands over one whole line at a time.
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        progress::suspend(|| io::stderr().write_all(line)).map(|()| line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct Damper;

impl<S: Subscriber> Layer<S> for Damper {
    fn event_enabled(&self, event: &Event<'_>, _: Context<'_, S>) -> bool {
        let metadata = event.metadata();
        if sink::reader_left() {
            return false;
        }
        if metadata.target() == ALWAYS || *metadata.level() > Level::INFO {
            return true;
        }
        let mut text = String::new();
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            let _ = match field.name() {
                "message" => write!(text, "{value:?}"),
                name => write!(text, " {name}={value:?}"),
            };
        });
        window().sites.entry(metadata.callsite()).or_default().admit(text, *metadata.level())
    }
}

#[derive(Default)]
struct Window {
    sites: HashMap<callsite::Identifier, Site>,
}

/// What one statement in the code has logged in this window.
#[derive(Default)]
struct Site {
    shown: Vec<String>,
    held: Option<Held>,
}

struct Held {
    count: u64,
    last: String,
    level: Level,
}

impl Site {
    fn admit(&mut self, text: String, level: Level) -> bool {
        let is_shown = self.shown.len() < LOG_BURST && !self.shown.contains(&text);
        if is_shown {
            self.shown.push(text);
        } else {
            let count = self.held.as_ref().map_or(0, |held| held.count) + 1;
            self.held = Some(Held { count, last: text, level });
        }
        is_shown
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeats_and_floods_are_held_back_and_counted() {
        let mut site = Site::default();
        let mut shown = |texts: Vec<String>| texts.into_iter().filter(|t| site.admit(t.clone(), Level::WARN)).count();
        assert_eq!(shown(vec!["down".into(); 100]), 1);
        assert_eq!(shown((0..1024).map(|index| format!("orders-{index} has no leader")).collect()), LOG_BURST - 1);
        let held = site.held.unwrap();
        assert_eq!((held.count, &*held.last), (1124 - LOG_BURST as u64, "orders-1023 has no leader"));
    }
}
