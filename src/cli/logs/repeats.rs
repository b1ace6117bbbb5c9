//! Holds back and counts repeated log lines, so that an outage does not flood the log. It runs on the thread that logs.
//!
//! pinlane logs at `info` only when something changes, such as the partitions that it owns. Those lines are never held
//! back, and a warning that follows one is news again. So the last line on a subject is always the true one.

use std::collections::HashMap;
use std::fmt::{self, Write as _};
use std::mem;
use std::sync::{LazyLock, Mutex, MutexGuard};
use std::time::Instant;

use tracing::field::Field;
use tracing::{Event, Level, Subscriber, callsite};
use tracing_subscriber::layer::{Context, Layer};

use crate::limits::LOG_BURST;
use crate::sink;
use crate::sync::lock;

/// The target of the events that pass this filter and do not affect it.
pub(super) const ALWAYS: &str = "pinlane";

type Statements = HashMap<callsite::Identifier, LogStatement>;

/// Returns what each statement has logged in this period.
fn statements() -> MutexGuard<'static, Statements> {
    static STATEMENTS: LazyLock<Mutex<Statements>> = LazyLock::new(Mutex::default);
    lock(&STATEMENTS)
}

/// Says what was held back, and starts a new period.
pub(super) fn end_period() {
    let ended = mem::take(&mut *statements());
    for statement in ended.into_values() {
        let Some(HeldBack { count: held_back, last, at, level }) = statement.held else { continue };
        let seconds_ago = at.elapsed().as_secs();
        match level {
            Level::ERROR => tracing::error!(target: ALWAYS, held_back, seconds_ago, "{last}"),
            Level::WARN => tracing::warn!(target: ALWAYS, held_back, seconds_ago, "{last}"),
            _ => tracing::info!(target: ALWAYS, held_back, seconds_ago, "{last}"),
        }
    }
}

pub(super) struct RepeatFilter;

impl<S: Subscriber> Layer<S> for RepeatFilter {
    fn event_enabled(&self, event: &Event<'_>, _: Context<'_, S>) -> bool {
        let metadata = event.metadata();
        if sink::reader_left() {
            return false;
        }
        if metadata.target() == ALWAYS || *metadata.level() > Level::INFO {
            return true;
        }
        if *metadata.level() == Level::INFO && metadata.target().starts_with("pinlane::") {
            for statement in statements().values_mut() {
                statement.forget_shown();
            }
            return true;
        }
        let mut text = String::new();
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            let _ = match field.name() {
                "message" => write!(text, "{value:?}"),
                name => write!(text, " {name}={value:?}"),
            };
        });
        statements().entry(metadata.callsite()).or_default().admit(text, *metadata.level())
    }
}

/// What one statement in the code has logged in this period.
#[derive(Default)]
struct LogStatement {
    shown: Vec<String>,
    held: Option<HeldBack>,
}

struct HeldBack {
    count: u64,
    last: String,
    at: Instant,
    level: Level,
}

impl LogStatement {
    fn admit(&mut self, text: String, level: Level) -> bool {
        let is_shown = self.shown.len() < LOG_BURST && !self.shown.contains(&text);
        if is_shown {
            self.shown.push(text);
        } else {
            let count = self.held.as_ref().map_or(0, |held| held.count) + 1;
            self.held = Some(HeldBack { count, last: text, at: Instant::now(), level });
        }
        is_shown
    }

    fn forget_shown(&mut self) {
        self.shown.clear();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use tracing_subscriber::layer::SubscriberExt;

    use super::*;

    #[test]
    fn repeats_and_floods_are_held_back_and_counted() {
        let mut site = LogStatement::default();
        let mut shown = |texts: Vec<String>| texts.into_iter().filter(|t| site.admit(t.clone(), Level::WARN)).count();
        assert_eq!(shown(vec!["down".into(); 100]), 1);
        assert_eq!(shown((0..1024).map(|index| format!("orders-{index} has no leader")).collect()), LOG_BURST - 1);
        let held = site.held.unwrap();
        assert_eq!((held.count, &*held.last), (1124 - LOG_BURST as u64, "orders-1023 has no leader"));
    }

    #[test]
    fn a_problem_that_returns_after_its_end_is_shown_each_time() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let lines = tracing_subscriber::fmt::layer().with_writer(Arc::new(file.reopen().unwrap()));
        tracing::subscriber::with_default(tracing_subscriber::registry().with(lines).with(RepeatFilter), || {
            for _ in 0..2 * LOG_BURST {
                for _ in 0..3 {
                    tracing::warn!("the broker is down");
                }
                tracing::info!("no problems remain");
            }
        });
        let log = std::fs::read_to_string(&file).unwrap();
        let is_down: Vec<bool> = log.lines().map(|line| line.contains("is down")).collect();
        assert_eq!(is_down, [true, false].repeat(2 * LOG_BURST));
    }
}
