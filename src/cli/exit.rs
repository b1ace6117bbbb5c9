//! How the process ends: its last message and its exit code.

use std::fmt::Display;
use std::process::ExitCode;

use super::logs;
use crate::{Error, ErrorKind};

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
    let (message, code) = match outcome {
        Ok(()) => (None, 0),
        Err(Exit::Failed(message)) => (Some(message), 1),
        Err(Exit::Misused(message)) => (Some(message), 2),
    };
    logs::finish(message.as_deref());
    ExitCode::from(code)
}
