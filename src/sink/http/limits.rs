//! The fixed limits of the `http` sink, each with its reason.

use std::time::Duration;

/// How long a batch waits for more records. Calls start in bursts, and this lets one burst arrive.
pub(super) const HTTP_LINGER: Duration = Duration::from_millis(5);

/// The largest body of several records. It is the limit that nginx has by default.
pub(super) const HTTP_BATCH_BYTES: usize = 1 << 20;

/// How much of an answer is read. Reading all of it keeps the connection usable; past this a new one is cheaper.
pub(super) const HTTP_ANSWER_BYTES: usize = 64 << 10;

/// The longest `Retry-After` that is honoured, so that one mistaken answer cannot stop the sink for days.
pub(super) const HTTP_RETRY_AFTER_MAX: Duration = Duration::from_secs(3600);

/// How long an unused connection is kept. Many servers close theirs after five seconds, which would fail a request.
pub(super) const HTTP_IDLE_TIME: Duration = Duration::from_secs(4);

/// The shortest word of a request that is blanked in an answer. Blanking shorter ones, such as `v1`, would garble it.
pub(super) const HTTP_SECRET_BYTES: usize = 4;
