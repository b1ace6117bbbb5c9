//! When to try a server again, and how to repeat what it said.

use std::error::Error;
use std::iter;
use std::time::Duration;

use super::limits::{SERVER_BACKOFF, SERVER_BACKOFF_MAX, SERVER_MESSAGE_CHARS};

/// The wait after try number `attempt`. It is spread out, so that those who failed together do not return together.
pub(crate) fn backoff(attempt: u32) -> Duration {
    let doubled = SERVER_BACKOFF.saturating_mul(2u32.saturating_pow(attempt.saturating_sub(1)));
    doubled.min(SERVER_BACKOFF_MAX).mul_f64(0.8 + 0.2 * fastrand::f64())
}

/// Shortens a server's text, and keeps it from steering a terminal.
pub(crate) fn excerpt(text: &str) -> String {
    let characters = text.trim().chars().take(SERVER_MESSAGE_CHARS);
    characters.map(|character| if character.is_control() { ' ' } else { character }).collect()
}

/// Lists an error and then its causes.
pub(crate) fn error_chain<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    iter::successors(Some(error), |&error| error.source())
}

/// Joins the messages of an error and its causes.
pub(crate) fn describe_chain(error: &(dyn Error + 'static)) -> String {
    excerpt(&error_chain(error).map(ToString::to_string).collect::<Vec<_>>().join(": "))
}
