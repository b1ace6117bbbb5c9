//! The fixed limits of flow control, each with its reason.

use std::ops::Range;
use std::time::Duration;

use crate::limits::KIB;

/// How long a near broker's reply counts as about to arrive. Later it no longer keeps other brokers out of the window.
pub(super) const IMMINENT_TIME: Duration = Duration::from_millis(50);

/// The least that a long poll asks for, and all that it asks for while a partition's end is not known.
pub(super) const LEAST_POLL_BYTES: usize = 64 * KIB;

/// How long a broker may hold a Fetch for records that it has. It answers at once unless they lie in tiered storage.
/// Kafka 3.6 and 3.7 interrupt a remote read when the wait ends, which can break their index cache, so this is no
/// shorter than what other clients allow.
pub(super) const CATCH_UP_WAIT: Duration = Duration::from_millis(500);

/// A catch-up Fetch that comes back empty is next held this many times as long.
pub(super) const EMPTY_WAIT_FACTOR: u32 = 2;

/// Where that stops, unless `fetch.max.wait.ms` is longer. It is ample for a read of an object store.
pub(super) const LONGEST_CATCH_UP_WAIT: Duration = Duration::from_secs(5);

/// How long a partition that is behind may get only empty replies before that is reported.
pub(super) const UNSERVED_PATIENCE: Duration = Duration::from_secs(3);

/// How long a new reason for waiting must prevail before the status shows it.
pub(super) const STEADY_TIME: Duration = Duration::from_millis(100);

/// A partition that has waited is rationed until it has got through its credit once for each wait, up to this many.
pub(super) const MOST_WAITS_REMEMBERED: u64 = 16;

/// In a request for fewer batches than this, the one that the broker cuts short can be over a tenth of the reply.
pub(super) const FEW_BATCHES: usize = 6;

// Lanes and the link

/// What an offset is taken to weigh before any reply has come.
pub(super) const SMALL_RECORD_BYTES: usize = 64;

/// A backlog on a long link starts with a lane for each such part of the round trip. That is enough for about 250 MB/s
/// from a broker's default buffer, and spares some twenty round trips of doubling.
pub(super) const ROUND_TRIP_PER_LANE: Duration = Duration::from_micros(625);

/// A lane that brings less than this in a round trip is held back by bandwidth, since TCP starts with more.
pub(super) const CRAWL_BYTES: usize = 8 * KIB;

/// From this round trip on, more lanes are tried. Below it, two carry over 300 MB/s from a broker's default buffer.
pub(super) const DISTANT_ROUND_TRIP: Duration = Duration::from_millis(1);

/// The first request for a distant partition, whose reply shows how to size the rest. It takes about one round trip.
pub(super) const FIRST_FETCH_BYTES: usize = 128 * KIB;

/// How many catch-up Fetches are first tried at once on a long link. Doubling from two would cost eight round trips more.
pub(super) const FIRST_DEPTH: usize = 8;

/// How often the backlog is added up on a long link, which takes a look at every partition.
pub(super) const BACKLOG_COUNT_INTERVAL: Duration = Duration::from_millis(5);

/// By how much the rate must rise for a doubling of the lanes to be kept.
pub(super) const DEPTH_GAIN: f64 = 1.2;

/// The least time and bytes over which the rate is measured, so that a few packets do not decide.
pub(super) const DEPTH_SAMPLE_TIME: Duration = Duration::from_millis(10);
pub(super) const DEPTH_SAMPLE_BYTES: usize = 256 * KIB;

/// The samples in which new lanes may prove themselves. TCP's slow start takes about two of them.
pub(super) const DEPTH_TRIAL_SAMPLES: u32 = 6;

/// The rest after a doubling that gained nothing. It doubles with each one in a row.
pub(super) const DEPTH_REST: Range<Duration> = Duration::from_millis(250)..Duration::from_secs(60);

/// How often unused lanes are given up. Two of these and `LANE_LINGER` pass at most after a backlog has ended.
pub(super) const DEPTH_REVIEW: Duration = Duration::from_secs(3);

/// How long a lane stays open once it is not wanted, so that a short dip costs no new connection.
pub(super) const LANE_LINGER: Duration = Duration::from_secs(1);

/// How many lanes may be dialled at once for each that is open.
pub(super) const DIAL_FACTOR: usize = 10;

/// How many refused dials in a row show that a broker limits its connections.
pub(super) const REFUSALS_AT_LIMIT: u32 = 3;

/// How long a lowered count of lanes is respected before more are tried. It doubles each time the limit is met again.
pub(super) const CEILING_TIME: Range<Duration> = Duration::from_secs(4)..Duration::from_secs(60);

/// On a slow link, replies are sized to take about this long, so that records keep coming.
pub(super) const REPLY_TIME: Duration = Duration::from_secs(1);
pub(super) const LEAST_REPLY_BYTES: usize = 4 * KIB;

/// By how much replies shrink after a throttle. It outweighs the doubling after a round of replies that has passed.
pub(super) const THROTTLE_SHRINK: usize = 4;

/// Where that stops. A quota can also count the broker's time, of which many small Fetches would take more.
pub(super) const LEAST_QUOTA_REPLY_BYTES: usize = 32 * KIB;

/// How often a fetcher that has optional lanes counts the process's file descriptors.
pub(super) const DESCRIPTOR_CHECK: Duration = Duration::from_secs(2);
