//! The sinks' fixed limits, each with its reason.

use std::time::Duration;

const KIB: usize = 1024;

/// How much a sink gathers before it writes. A pipe holds this much, and the buffer stays in cache.
pub(super) const SINK_BUFFER_BYTES: usize = 64 * KIB;

/// The longest line that the `exec` sink's child may print: enough for a stack trace in an error.
pub(super) const EXEC_ANSWER_BYTES: usize = 64 * KIB;

/// How long that child has to exit once its input is closed. Its work is flushed by then.
pub(super) const EXEC_EXIT_WAIT: Duration = Duration::from_secs(3);
