//! How the process ends: its last message, its exit code, and signals.

use std::fmt::Display;
use std::process::{self, ExitCode};

use super::logs;
use crate::{Error, ErrorKind, sink};

pub(super) type Outcome<T = ()> = Result<T, Exit>;

pub(super) enum Exit {
    /// Exit code 1.
    Failed(String),
    /// Exit code 2: the command line or the configuration is wrong.
    Misused(String),
}

impl Exit {
    /// For `map_err`: "cannot {action}: {error}".
    pub(super) fn cannot<E: Display>(action: impl Display) -> impl FnOnce(E) -> Self {
        move |error| Self::Failed(format!("cannot {action}: {error}"))
    }
}

impl From<Error> for Exit {
    fn from(error: Error) -> Self {
        let message = error.to_string();
        if error.kind() == ErrorKind::Config { Self::Misused(message) } else { Self::Failed(message) }
    }
}

pub(super) fn report(outcome: Outcome) -> ExitCode {
    logs::report_repeats();
    let (message, code) = match outcome {
        Ok(()) => return ExitCode::SUCCESS,
        Err(Exit::Failed(message)) => (message, 1),
        Err(Exit::Misused(message)) => (message, 2),
    };
    logs::last_words(&message);
    ExitCode::from(code)
}

/// Calls `stop` at the first SIGINT, SIGTERM or SIGHUP, and exits at the second.
pub(super) fn on_signal(stop: impl FnOnce() + Send + 'static) -> Outcome {
    let mut stop = Some(stop);
    ctrlc::set_handler(move || match stop.take() {
        Some(stop) => stop(),
        // Nothing is printed: a blocked standard error may be why the first signal was not enough.
        None => {
            sink::kill_children();
            process::exit(1);
        }
    })
    .map_err(Exit::cannot("handle signals"))
}
