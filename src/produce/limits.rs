//! The fixed limits of producing, each with its reason.

use std::time::Duration;

use crate::limits::{KIB, MIB};

/// A leader remembers this many of a producer's batches, and could not tell a repeat of an older one.
pub(super) const MAX_IN_FLIGHT: usize = 5;

/// A leader forgets a silent producer after a day by default, and then takes its batches in any order. After this
/// long a partition sends one batch alone again.
pub(super) const PROVEN_TIME: Duration = Duration::from_secs(30);

/// A cluster that has never answered faster than this lies behind a long link.
pub(super) const LONG_ROUND_TRIP: Duration = Duration::from_millis(5);

/// How one broker's batches are spread over connections.
#[derive(Clone, Copy)]
pub(super) struct LinkLimits {
    pub connections: u8,
    /// A Produce takes no further batch once it holds this much, which leaves the rest to other connections.
    pub request_bytes: usize,
}

/// A broker serves one request at a time on a connection, so a few of them overlap the waits for replicas.
pub(super) const SHORT_LINK: LinkLimits = LinkLimits { connections: 4, request_bytes: MIB };

/// A default broker takes little more than 100 KiB in a round trip on each connection.
pub(super) const LONG_LINK: LinkLimits = LinkLimits { connections: 32, request_bytes: 64 * KIB };

/// A further connection is closed after it has gone unused for this long, because managed services count them.
pub(super) const EXTRA_CONNECTION_TIME: Duration = Duration::from_secs(10);

/// The markers of a transaction are written within milliseconds of its end, and until then the next one is refused.
/// The wait after such a refusal grows by this much each time.
pub(super) const BRIEF_BACKOFF: Duration = Duration::from_millis(2);

/// Where that growth ends.
pub(super) const MAX_BRIEF_BACKOFF: Duration = Duration::from_millis(100);

/// Output that has waited this long is listed as a problem. A new leader is usually found well within it.
pub(super) const OUTPUT_PATIENCE: Duration = Duration::from_secs(3);

/// How long a worker that ends waits for its open transaction to be aborted. The coordinator does it otherwise.
pub(super) const ABORT_TIME: Duration = Duration::from_millis(500);

/// Emptied batches are kept for reuse up to this part of `buffer.memory`.
pub(super) const SPARE_DIVISOR: usize = 4;

/// And up to this much, however large `buffer.memory` is.
pub(super) const MAX_SPARE_BYTES: usize = 8 * MIB;

/// A smaller one is as quickly allocated as found.
pub(super) const MIN_SPARE_BYTES: usize = 16 * KIB;

/// A kept batch is reused only for one that is likely to need this part of its memory.
pub(super) const MAX_SPARE_EXCESS: usize = 4;

/// A message holds this many added headers without an allocation.
pub(super) const INLINE_HEADERS: usize = 4;

pub(super) fn brief_backoff(failures: u32) -> Duration {
    BRIEF_BACKOFF.saturating_mul(failures).min(MAX_BRIEF_BACKOFF)
}

/// A transaction that overruns divides the usable part of `buffer.memory` by this, and each commit adds this fraction
/// back. About six commits then lie between two aborts for as long as the brokers stay that slow.
pub(super) const NARROWING: usize = 4;
