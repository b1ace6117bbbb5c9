//! The engine's fixed limits, each with its reason.

use std::time::Duration;

pub(crate) const KIB: usize = 1 << 10;
pub(crate) const MIB: usize = 1 << 20;

// Wire

/// The largest batch, as fetched and again as decompressed. Far above any broker's default, and small enough that a
/// decompression bomb cannot take the process down.
pub(crate) const MAX_BATCH_BYTES: usize = 128 * MIB;

/// The largest reply to a Fetch. It is never held in one piece, so this only tells a size from bytes that are not one.
pub(crate) const MAX_FETCH_REPLY_BYTES: usize = 1024 * MIB;

/// The most of such a reply, records apart, that is gathered to be decoded: a list of a million aborted transactions.
pub(crate) const MAX_FETCH_ITEM_BYTES: usize = 32 * MIB;

/// The largest decompression buffer that a worker keeps. It holds what a batch of the default 1 MiB usually becomes.
pub(crate) const KEPT_INFLATE_BYTES: usize = 8 * MIB;

// Connections

/// The largest reply that is read whole, which is any but a Fetch's. It is the most a broker accepts by default, and
/// holds the metadata of over a million partitions.
pub(crate) const MAX_REPLY_BYTES: usize = 100 * MIB;

/// The most memory that a message, its decoded form and the tables that are built from it may take together. With the
/// runtime's own 32 MiB that makes 256 MiB, and the metadata of 800,000 partitions in a thousand topics fits.
pub(crate) const MAX_MESSAGE_MEMORY: usize = 224 * MIB;
/// The largest reply during setup, where real ones are under a kilobyte. Any four bytes of text spell a larger size.
pub(crate) const MAX_SETUP_REPLY_BYTES: usize = MIB;
/// What a connection keeps of a buffer that one large message grew.
pub(crate) const KEPT_BUFFER_BYTES: usize = 16 * KIB;
/// The most buffers that one `readv` takes on Linux, macOS and the BSDs.
pub(crate) const MAX_READ_SLICES: usize = 1024;
/// A TLS connection's first read buffer, which suits one that carries no records.
pub(crate) const TLS_READ_BYTES_FIRST: usize = 8 * KIB;
/// What that buffer grows to: eight TLS records a system call, and still in cache when they are decrypted.
pub(crate) const TLS_READ_BYTES_MAX: usize = 128 * KIB;
/// The largest file of certificates or secrets. A whole system's CA bundle is a quarter of a megabyte.
pub(crate) const MAX_SECRET_BYTES: usize = 4 * MIB;
/// The most rounds of hashing that a key store may demand for its password, as in Java. Usual stores ask for 10,000.
#[cfg(feature = "keystores")]
pub(crate) const MAX_STORE_ITERATIONS: i64 = 5_000_000;
/// How long one reading of the system's CA certificates serves: long enough for a burst of connections.
pub(crate) const SYSTEM_ROOTS_MAX_AGE: Duration = Duration::from_secs(5);
/// Below Kafka's minimum a captured exchange is cheap to crack; above the top a broker could make us compute for minutes.
pub(crate) const SCRAM_ITERATIONS: std::ops::RangeInclusive<u32> = 4096..=1_000_000;
/// A cluster has one salt for a user, and two during a rotation.
pub(crate) const SCRAM_KEYS_CACHED: usize = 8;
/// A name lookup or token provider that hangs cannot be interrupted, and each new attempt would leave another thread.
pub(crate) const MAX_HELPER_THREADS: usize = 512;
/// Silence before TCP keepalives start: less than the idle limits of cloud load balancers, which begin at four minutes.
pub(crate) const KEEPALIVE_AFTER: Duration = Duration::from_secs(60);
/// The longest throttle honoured at once, so that one absurd value cannot silence a connection for weeks.
pub(crate) const MAX_THROTTLE: Duration = Duration::from_secs(300);
/// How long credentials that once worked may be refused. Kubernetes can take two minutes to update a mounted secret.
pub(crate) const ROTATION_GRACE: Duration = Duration::from_secs(180);
/// The part of `socket.connection.setup.timeout.ms` that a server has to give out credentials. It is less than the
/// whole, so that the error names that server, and a login with the old credentials still fits.
pub(crate) const CREDENTIAL_TIMEOUT_PART: f64 = 0.6;
/// How long connecting to a metadata service may take. It answers at once, or this is not its cloud.
#[cfg(feature = "oauth")]
pub(crate) const METADATA_CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// The largest answer from a server that gives out credentials. A token with hundreds of groups has 20 KiB.
#[cfg(feature = "oauth")]
pub(crate) const MAX_CREDENTIAL_REPLY_BYTES: usize = MIB;
/// The wait before such a server is asked again after a failure. It doubles up to the next limit, as in Java.
#[cfg(feature = "oauth")]
pub(crate) const CREDENTIAL_RETRY_FIRST: Duration = Duration::from_millis(100);
#[cfg(feature = "oauth")]
pub(crate) const CREDENTIAL_RETRY_MAX: Duration = Duration::from_secs(10);
/// How long a credential that states no expiry is taken to last, after which a changed file is noticed.
#[cfg(feature = "oauth")]
pub(crate) const UNSTATED_TOKEN_LIFETIME: Duration = Duration::from_secs(300);
/// The longest that a credential is kept, whatever it states.
#[cfg(feature = "oauth")]
pub(crate) const MAX_CREDENTIAL_LIFETIME: Duration = Duration::from_secs(24 * 3600);
/// A broker closes a connection that re-authenticates twice within a second.
pub(crate) const MIN_REAUTHENTICATION_GAP: Duration = Duration::from_millis(1050);
/// How long the report of a close waits for a probe to explain it: a few round trips across the world.
pub(crate) const MAX_PROBE_TIME: Duration = Duration::from_secs(3);
/// How much of a peer's own words an error repeats.
pub(crate) const MAX_QUOTED_CHARS: usize = 300;

// Configuration

/// The largest configuration, partitions or `${file:...}` file, and the most that one value may expand to. Room for
/// a system's whole bundle of certificates; a log or a device named by mistake is refused at once.
pub(crate) const MAX_CONFIG_FILE_BYTES: usize = MIB;
/// The longest time in any setting, about 25 days: the protocol carries times as 32-bit milliseconds.
pub(crate) const MAX_MILLIS: u64 = i32::MAX as u64;
/// The largest size in any setting. Sums and small multiples of it stay far from overflow.
pub(crate) const MAX_SIZE_BYTES: u64 = 1 << 40;
/// The least `run.memory`: one batch of a broker's default size.
pub(crate) const MIN_MEMORY_BYTES: u64 = MIB as u64;
/// The longest group, client or rack name, or pattern. Several fit in the protocol's 16-bit strings.
pub(crate) const MAX_NAME_BYTES: usize = 4 * KIB;
/// The most workers, and one past the highest core that can be pinned to: the size of the C library's CPU set.
pub(crate) const MAX_CORES: usize = 1024;
/// The most `run.lanes`. More connections than this to one broker only use up its file descriptors.
pub(crate) const MAX_LANES: u32 = 256;
/// The most partitions that `run.partitions` may number, so that a slip in a range cannot exhaust memory.
pub(crate) const MAX_LISTED_PARTITIONS: u32 = 1_000_000;
/// The most mistakes that one error lists. Past a screenful, the file is not a configuration at all.
pub(crate) const MAX_MISTAKES: usize = 50;
/// The most of a user's text that a message repeats.
pub(crate) const MAX_ECHOED_CHARS: usize = 80;

// Groups

/// How long a leaving member tries to tell its coordinator. Past that, the group merely waits out the session.
pub(crate) const LEAVE_PATIENCE: Duration = Duration::from_secs(3);
/// How long a SyncGroup may be held: Kafka's longest session, which is how long a dead leader can keep a group waiting.
pub(crate) const MAX_SYNC_WAIT: Duration = Duration::from_secs(30 * 60);
/// How long a leader waits for fresh metadata before it assigns with what it has. The whole group waits with it.
pub(crate) const LEADER_METADATA_WAIT: Duration = Duration::from_secs(2);
/// Between requests for metadata that an assignment waits for. Brokers learn of a new topic within a few of these.
pub(crate) const METADATA_RETRY: Duration = Duration::from_millis(250);
/// The most time between heartbeats of a member that may be about to get partitions, which nobody reads meanwhile.
pub(crate) const SETTLING_HEARTBEAT: Duration = Duration::from_millis(500);
/// What other members are allowed, beyond a heartbeat, for handing partitions over before an assignment counts as complete.
pub(crate) const SETTLE_MARGIN: Duration = Duration::from_secs(2);
/// Between looks at a connection that is not ready for a request that is due.
pub(crate) const OVERDUE_RETRY: Duration = Duration::from_millis(10);
/// The least heartbeat interval taken from a broker, so that a wrong one cannot make a member spin.
pub(crate) const MIN_HEARTBEAT: Duration = Duration::from_millis(50);
/// Kafka's default session, in its default heartbeats. Under KIP-848 a broker tells its members only the latter.
pub(crate) const HEARTBEATS_PER_SESSION: u32 = 9;

// Memory

/// What a chunk costs beyond its block: its place in a ring and a queue, and the allocator's own records.
pub(crate) const CHUNK_OVERHEAD_BYTES: usize = 256;

/// Spare blocks that a worker's buffer pool keeps for reuse. It covers what is in flight at full speed.
pub(crate) const IDLE_BLOCK_BYTES: usize = 8 * MIB;

/// The least of `run.memory` that each worker must get, so that an ordinary batch fits without special treatment.
pub(crate) const MIN_BUDGET_BYTES: usize = 64 * KIB;

/// Chunks in one ring. A worker empties its rings after every turn, so only a blocked one fills them.
pub(crate) const RING_CHUNKS: usize = 256;

// Fetching

/// Partitions that one long poll carries. A broker pays for each of them every time it answers.
pub(crate) const LANE_PARTITIONS: usize = 32;

/// A lane with more partitions than this uses a fetch session. Smaller ones leave the broker's session cache to others.
pub(crate) const SESSION_PARTITIONS: usize = 64;

/// Connections kept out of long polls, for backlogs and newcomers. With two, one reply is read while the broker
/// prepares the next.
pub(crate) const SPARE_LANES: usize = 2;

/// A backlog is fetched until its worker has this many replies waiting or on their way. More only leaves the cache.
pub(crate) const WINDOW_REPLIES: usize = 2;

/// How long a slow worker's full window keeps out a partition that has nothing queued.
pub(crate) const WINDOW_PATIENCE: Duration = Duration::from_millis(100);

/// A backlog smaller than this is fetched whatever the window says, so that a trickle does not queue behind a flood.
pub(crate) const TRICKLE_BYTES: usize = 16 * KIB;

/// The bounds of the wait on a spare lane. It is the most that a newcomer waits, and the pace of its polling.
pub(crate) const SHORT_WAIT: std::ops::Range<Duration> = Duration::from_millis(10)..Duration::from_millis(50);

/// Bytes read from one lane before the others get a turn.
pub(crate) const READ_TURN_BYTES: usize = MIB;

/// Holds a reply's framing, or all of a small reply, in one read. Larger parts go straight to their blocks.
pub(crate) const STAGING_BYTES: usize = 4 * KIB;

/// How long a fetcher with no partitions keeps its connections, in case a leader comes back.
pub(crate) const FETCHER_LINGER: Duration = Duration::from_secs(5);

// Workers

/// Bytes of batches that a partition opens before the next has its turn: a fraction of a millisecond of decoding.
pub(crate) const TURN_BYTES: usize = 48 * KIB;

/// Turns that may hold no record, as in a long aborted transaction, before the worker reads its messages again.
pub(crate) const EMPTY_TURNS: usize = 64;

/// How soon a worker that has outlived the group's lease looks whether the conductor has renewed it.
pub(crate) const LAPSED_LEASE_RECHECK: Duration = Duration::from_millis(20);

/// How soon a failed record is tried again when the dead-letter queue was full.
pub(crate) const DEAD_LETTER_RECHECK: Duration = Duration::from_millis(50);

/// The most of an error's text that a dead letter carries, so that it does not push the record past a size limit.
pub(crate) const DEAD_LETTER_ERROR_BYTES: usize = KIB;

/// How long a waiting partition may deliver nothing before it can lose its prefetch. It grows with each eviction.
pub(crate) const STUCK_TIME: std::ops::Range<Duration> = Duration::from_millis(500)..Duration::from_secs(8);

/// When `run.pin=auto` first looks at the load on the cores. Linux counts it in ticks of 10 ms.
#[cfg(target_os = "linux")]
pub(crate) const FIRST_PIN_CHECK: Duration = Duration::from_millis(100);

/// How often it looks from then on, on average. A shorter burst of load is not worth losing a warm cache for.
#[cfg(target_os = "linux")]
pub(crate) const PIN_CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// How long `Pending::wait` allows for another thread to start the runtime.
pub(crate) const START_GRACE: Duration = Duration::from_secs(5);

// Conducting

/// How often busy workers are made to look at the clock, at most. It bounds the lateness of a flush.
pub(crate) const TICK: Duration = Duration::from_millis(100);

/// Unless `metadata.max.age.ms` is set, the topics being read are checked this often for new partitions.
pub(crate) const METADATA_INTERVAL: Duration = Duration::from_secs(5);

/// How often leaders are asked for the ends of partitions that are behind or waiting. It bounds the age of their lag.
pub(crate) const END_INTERVAL: Duration = Duration::from_secs(2);

/// Partitions that have caught up are asked about only in one of this many rounds, which keeps 10,000 of them cheap.
pub(crate) const FULL_SURVEY_ROUNDS: u32 = 5;

/// How often each partition is looked at for a lack of progress.
pub(crate) const SAMPLE_INTERVAL: Duration = Duration::from_secs(1);

/// How long a commit's leader epoch may be newer than all metadata before it is taken for another cluster's. A broker
/// that lags catches up, or is fenced, well within this.
pub(crate) const NEWER_EPOCH_WAIT: Duration = Duration::from_secs(15);

/// How long one broker may take over a request that any could answer, or to connect, before another is tried too.
pub(crate) const SECOND_OPINION: Duration = Duration::from_secs(1);

/// How long `run.until=end` and `Handle::assign` wait for a cluster that has never answered.
pub(crate) const FIRST_CONTACT: Duration = Duration::from_secs(15);

/// How long a topic or partition may be missing before that is an error. A new one takes a moment to be known.
pub(crate) const MISSING_GRACE: Duration = Duration::from_secs(3);

/// How long a topic that only `run.pattern` selected may be missing before its partitions are given up.
pub(crate) const DELETED_GRACE: Duration = Duration::from_secs(30);

/// Unchanged offsets are committed again this often, well within the shortest retention that a broker allows.
pub(crate) const RECOMMIT_INTERVAL: Duration = Duration::from_secs(20);

/// How long a thread that has been told to end is given to do so before it is abandoned.
pub(crate) const EXIT_GRACE: Duration = Duration::from_secs(1);

/// How often problems are listed anew, and how long a fault lasts before it is one. Shorter ones are routine.
pub(crate) const REPORT_INTERVAL: Duration = Duration::from_millis(500);

/// Failures in a row, a second's worth by default, after which a retried request is listed as a problem.
pub(crate) const REPORTED_FAILURES: u32 = 6;

/// The most partitions that one message names.
pub(crate) const NAMED_PARTITIONS: usize = 8;

/// How often `run.partitions.file` is read.
pub(crate) const FILE_INTERVAL: Duration = Duration::from_millis(250);

// Producer

/// What a batch, or a message that waits for metadata, counts against `buffer.memory` beyond its records.
pub(crate) const BATCH_OVERHEAD_BYTES: usize = 384;

/// The largest record to write. A broker hangs up, without saying why, on a request of more than 100 MiB.
pub(crate) const MAX_MESSAGE_BYTES: usize = 96 * MIB;

/// A dead letter is retried for this many request timeouts: by default two minutes, as in Java.
pub(crate) const DEAD_LETTER_REQUEST_TIMEOUTS: u32 = 4;

/// How long a topic may be unknown before writes to it fail. A new one reaches every broker well within this.
pub(crate) const MISSING_TOPIC_TIME: Duration = Duration::from_secs(5);

/// How long a dropped producer goes on writing. Callers who care flush first.
pub(crate) const PRODUCER_CLOSE_TIME: Duration = Duration::from_secs(2);

// Binary

/// The longest request to `admin.listen`, as in common web servers.
#[cfg(feature = "cli")]
pub(crate) const ADMIN_REQUEST_BYTES: usize = 8 * KIB;

/// Open connections to `admin.listen`: plenty for probes and scrapers, and few of the process's descriptors.
#[cfg(feature = "cli")]
pub(crate) const ADMIN_CONNECTIONS: usize = 32;

/// How long one such connection may last: Prometheus's default scrape timeout.
#[cfg(feature = "cli")]
pub(crate) const ADMIN_TIMEOUT: Duration = Duration::from_secs(10);

/// The longest status that `pinlane top` reads: over 100,000 partitions.
#[cfg(feature = "cli")]
pub(crate) const STATUS_BYTES: usize = 64 * MIB;

/// One statement logs each text once in this time, so an outage costs a few lines a minute.
#[cfg(feature = "cli")]
pub(crate) const LOG_WINDOW: Duration = Duration::from_secs(30);

/// How many different texts it logs in that time, so a fault of 1,024 partitions fills one screen.
#[cfg(feature = "cli")]
pub(crate) const LOG_BURST: usize = 20;

/// How long `demo` and `bench` wait for the cluster at the start, and for one more missing record at the end.
#[cfg(feature = "cli")]
pub(crate) const TRIAL_PATIENCE: Duration = Duration::from_secs(10);

/// The most that `bench` writes to the embedded cluster, which keeps it all in memory.
#[cfg(feature = "cli")]
pub(crate) const BENCH_EMBEDDED_BYTES: usize = 2048 * MIB;

/// How long `check --connect` waits for a coordinator, which a new cluster creates only when it is first asked.
#[cfg(feature = "cli")]
pub(crate) const CHECK_COORDINATOR_WAIT: Duration = Duration::from_secs(15);

// Embedded cluster

/// Each broker is a port and a few threads, and no test or demo gains from more.
#[cfg(feature = "testing")]
pub(crate) const MAX_EMBEDDED_BROKERS: usize = 64;

/// In one topic. Keeps a mistyped count from taking all memory.
#[cfg(feature = "testing")]
pub(crate) const MAX_EMBEDDED_PARTITIONS: i32 = 16_384;

/// Sixteen times what producers send by default. Decoding may reserve a hundred times a request's size.
#[cfg(feature = "testing")]
pub(crate) const MAX_EMBEDDED_REQUEST_BYTES: usize = 16 * MIB;
