//! The fixed limits of the sinks that talk to a server, each with its reason.

use std::time::Duration;

/// The first wait before a server is tried again. It doubles with each try.
pub(super) const SERVER_BACKOFF: Duration = Duration::from_millis(100);

/// The longest such wait, which is how long a server that has come back may go unused.
pub(super) const SERVER_BACKOFF_MAX: Duration = Duration::from_secs(10);

/// How much of a server's message is repeated. It leaves room for the rest in a dead letter's 1 KiB.
pub(super) const SERVER_MESSAGE_CHARS: usize = 300;
