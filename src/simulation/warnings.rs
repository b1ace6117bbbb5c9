//! Hears the engine's warnings, which is how it reports uncommitted work, and prints every event of a seed on request.

use std::cell::{Cell, RefCell};
use std::fmt;
use std::sync::LazyLock;
use std::time::Duration;

use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::subscriber::{Interest, NoSubscriber};
use tracing::{Dispatch, Event, Level, Metadata, Subscriber};

thread_local! {
    static IS_VERBOSE: Cell<bool> = const { Cell::new(false) };
    /// Each printed event begins with the virtual time and the process that runs.
    static PREFIX: Cell<(Duration, Option<usize>)> = const { Cell::new((Duration::ZERO, None)) };
    static WARNINGS: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
}

/// While only one subscriber exists, `tracing` lets a thread without it turn a statement off for every thread.
static LISTENERS: LazyLock<[Dispatch; 2]> =
    LazyLock::new(|| [Dispatch::new(WarningListener), Dispatch::new(NoSubscriber::new())]);

pub(super) fn listen<T>(is_verbose: bool, run: impl FnOnce() -> T) -> T {
    IS_VERBOSE.set(is_verbose);
    tracing::dispatcher::with_default(&LISTENERS[0], run)
}

pub(super) fn set_prefix(time: Duration, process: Option<usize>) {
    PREFIX.set((time, process));
}

/// Takes the warnings that were logged since the last call.
pub(super) fn take() -> Vec<String> {
    WARNINGS.take()
}

struct WarningListener;

impl Subscriber for WarningListener {
    fn register_callsite(&self, _: &'static Metadata<'static>) -> Interest {
        Interest::sometimes()
    }

    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        *metadata.level() == Level::WARN || IS_VERBOSE.get()
    }

    fn event(&self, event: &Event<'_>) {
        let level = *event.metadata().level();
        event.record(&mut |_: &Field, message: &dyn fmt::Debug| {
            if IS_VERBOSE.get() {
                let (time, process) = PREFIX.get();
                let who = process.map_or("--".into(), |process| format!("p{process}"));
                println!("{:9.4} {who} {level:5} {message:?}", time.as_secs_f64());
            }
            if level == Level::WARN {
                WARNINGS.with_borrow_mut(|warnings| warnings.push(format!("{message:?}")));
            }
        });
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}
