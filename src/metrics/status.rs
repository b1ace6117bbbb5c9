//! A snapshot of a runtime, from `Handle::status`.

use std::fmt;
use std::time::Duration;

use hdrhistogram::Histogram;

pub use super::bottleneck::Bottleneck;
pub use super::problem::ProblemKind;
use crate::named::named;
pub use crate::partition::Waiting;

/// Declares a struct of private fields with a getter for each: `field: Stored => Returned = how`.
macro_rules! snapshot {
    ($(#[$doc:meta])* $name:ident { $($(#[$about:meta])* $field:ident: $stored:ty $(=> $lent:ty = $how:ident)?,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default)]
        pub struct $name {
            $(pub(crate) $field: $stored,)*
        }

        impl $name {
            $(snapshot!(@get $(#[$about])* $field: $stored $(=> $lent = $how)?);)*
        }
    };
    (@get $(#[$about:meta])* $field:ident: $stored:ty) => {
        $(#[$about])*
        pub fn $field(&self) -> $stored {
            self.$field
        }
    };
    (@get $(#[$about:meta])* $field:ident: $stored:ty => $lent:ty = $how:ident) => {
        $(#[$about])*
        pub fn $field(&self) -> $lent {
            self.$field.$how()
        }
    };
}

snapshot! {
    /// What a runtime is doing, and what it has done so far.
    Status {
        /// Where the runtime is in its life.
        state: State,
        /// False only if a thread is stuck or has died.
        is_live: bool,
        /// Whether it is running, its assignment has settled and each partition's start is known.
        is_ready: bool,
        /// What is wrong now, such as an unreachable cluster, a missing topic or a commit that is held back.
        problems: Vec<String> => &[String] = as_slice,
        /// The kind of each of the problems, in the same order.
        problem_kinds: Vec<ProblemKind> => &[ProblemKind] = as_slice,
        /// The owned partitions, by topic and number.
        partitions: Vec<PartitionStatus> => &[PartitionStatus] = as_slice,
        /// The workers or streams, by index.
        workers: Vec<WorkerStatus> => &[WorkerStatus] = as_slice,
        /// The brokers that are or were fetched from, by id.
        brokers: Vec<BrokerStatus> => &[BrokerStatus] = as_slice,
        /// The membership, if the runtime joins a group.
        group: Option<GroupStatus> => Option<&GroupStatus> = as_ref,
        /// Totals since the start.
        counters: Counters,
        /// Bytes of fetched records held now.
        memory_used: u64,
        /// `run.memory`, in bytes.
        memory_limit: u64,
        /// The time that each stage has taken since the start.
        latencies: Vec<Latency> => &[Latency] = as_slice,
    }
}

impl Status {
    /// Writes the metrics in Prometheus's text format, to be served alone or appended to the program's own.
    pub fn write_prometheus(&self, out: &mut impl fmt::Write) -> fmt::Result {
        super::prometheus::write(self.clone(), out)
    }
}

snapshot! {
    /// One owned partition.
    PartitionStatus {
        /// The topic's name.
        topic: String => &str = as_str,
        /// The partition's number.
        index: i32,
        /// The broker that it is fetched from: its leader, or a follower in `client.rack`.
        broker: Option<i32>,
        /// The worker or stream that handles it.
        worker: usize,
        /// The offset at which this ownership began.
        start: Option<i64>,
        /// The next offset to deliver.
        position: Option<i64>,
        /// The offset that Kafka last accepted or reported as committed.
        committed: Option<i64>,
        /// The end of what can be read, as last seen.
        end: Option<i64>,
        /// Where `run.until=end` stops.
        until: Option<i64>,
        /// Offsets between the position and the end.
        lag: Option<u64>,
        /// The end of the log. It lies past [`end`](Self::end) while a transaction is open.
        high_watermark: Option<i64>,
        /// Offsets that an open transaction withholds: those between the end and the high watermark.
        withheld: Option<u64>,
        /// Offsets between the commit and the high watermark, which is the lag that Kafka's own tools show.
        commit_lag: Option<u64>,
        /// The age of the oldest record that can be read and is not delivered yet. It is zero if there is none.
        lag_time: Option<Duration>,
        /// The offset of the record that is being retried, and the time since it first failed.
        retry: Option<(i64, Duration)>,
        /// The offset and age of the oldest open `Ack`, which the commit cannot pass.
        oldest_ack: Option<(i64, Duration)>,
        /// Why it is not being fetched or delivered. `None` while it flows, or waits only for new records.
        waiting: Option<Waiting>,
    }
}

snapshot! {
    /// One worker or stream.
    WorkerStatus {
        /// Its index, from zero.
        index: usize,
        /// The core that it is pinned to.
        core: Option<usize>,
        /// How many partitions it owns.
        partitions: usize,
        /// Records delivered.
        records: u64,
        /// Bytes of fetched records held for it now.
        memory_used: u64,
        /// Bytes of its output that are not stored yet, which `buffer.memory` limits.
        output_buffered: u64,
        /// Whether a callback has outlasted `max.poll.interval.ms`.
        is_stuck: bool,
    }
}

snapshot! {
    /// One broker's fetcher.
    BrokerStatus {
        /// The broker's node id.
        id: i32,
        /// Its `host:port`.
        address: String => &str = as_str,
        /// Its rack.
        rack: Option<String> => Option<&str> = as_deref,
        /// Fetch connections open now.
        lanes: usize,
        /// Partitions fetched from it now.
        partitions: usize,
        /// Fetch replies received.
        fetches: u64,
        /// Bytes of record batches received.
        bytes: u64,
        /// How long its quotas have held fetching back.
        throttled: Duration,
        /// The least time that it has taken to begin a reply.
        round_trip: Option<Duration>,
        /// Bytes of backlog that have been asked for and have not reached the workers yet.
        bytes_in_flight: u64,
        /// What limits the reading of its backlog. `None` while there is no backlog.
        bottleneck: Option<Bottleneck>,
    }
}

snapshot! {
    /// The runtime's membership of its group.
    GroupStatus {
        /// `group.id`
        id: String => &str = as_str,
        /// `consumer` or `classic`, once it is chosen.
        protocol: Option<&'static str>,
        /// The id under which the coordinator knows this member.
        member_id: Option<String> => Option<&str> = as_deref,
        /// The generation, or the member epoch.
        generation: Option<i32>,
        /// Whether this member computed the current classic assignment.
        is_leader: bool,
        /// Partitions that `run.partitions.max` left without an owner, as topic and number.
        unassigned: Vec<(String, i32)> => &[(String, i32)] = as_slice,
    }
}

snapshot! {
    /// Totals since the runtime started.
    #[derive(Copy)]
    Counters {
        /// Records delivered.
        records: u64,
        /// Bytes of record batches received.
        bytes: u64,
        /// Bytes that were received and dropped unread, as after a seek or a revocation.
        discarded_bytes: u64,
        /// Commits that Kafka accepted.
        commits: u64,
        /// Commits that failed and were tried again or given up.
        commit_failures: u64,
        /// Changes to the assignment that the group made.
        rebalances: u64,
        /// Times that a partition's leader changed.
        leader_moves: u64,
        /// Callbacks that failed and were repeated.
        retries: u64,
        /// Records given to `run.dead.letter.topic`.
        dead_letters: u64,
        /// Offsets that `run.skip` passed over.
        skipped: u64,
        /// Times that an offset was out of range and `auto.offset.reset` moved it.
        gaps: u64,
        /// Times that a log was found truncated, and was read again from where it diverged.
        truncations: u64,
        /// Messages of the handler that brokers have stored, including those of transactions that were then aborted.
        sent_records: u64,
        /// Their size in batches, after compression.
        sent_bytes: u64,
        /// Times that a broker refused a batch, or its answer was lost.
        send_failures: u64,
        /// Transactions that were committed. They count among the commits too.
        transactions: u64,
        /// Transactions that were aborted.
        aborted_transactions: u64,
    }
}

named! {
    /// Where a runtime is in its life.
    #[derive(Default)]
    State {
        /// Not started, or no broker has answered yet.
        #[default]
        Starting = "starting",
        /// Consuming.
        Running = "running",
        /// Flushing, committing and leaving.
        Draining = "draining",
        /// Finished.
        Stopped = "stopped",
    }
}

named! {
    /// A stretch of a record's way from the broker to the commit.
    Stage {
        /// From sending a Fetch for a backlog, or from the first byte of a long poll's reply, to the reply's end.
        Fetch = "fetch",
        /// From a chunk's arrival to the start of its delivery.
        Ring = "ring",
        /// Per record in the handler, with decoding: the mean of each batch.
        Handler = "handler",
        /// From a flush, or the `Ack` that held it, to Kafka's acceptance of the commit.
        Commit = "commit",
        /// From the timestamp of a batch's newest record to the batch's delivery.
        Age = "age",
    }
}

/// How long one [`Stage`] takes, to two significant digits.
#[derive(Clone, Debug)]
pub struct Latency {
    pub(crate) stage: Stage,
    pub(crate) nanos: Histogram<u64>,
}

impl Latency {
    /// The stage measured.
    pub fn stage(&self) -> Stage {
        self.stage
    }

    /// How many measurements there are.
    pub fn count(&self) -> u64 {
        self.nanos.len()
    }

    /// How many took no longer than `limit`.
    pub fn count_within(&self, limit: Duration) -> u64 {
        self.nanos.count_between(0, u64::try_from(limit.as_nanos()).unwrap_or(u64::MAX))
    }

    /// Their sum.
    pub fn total(&self) -> Duration {
        Duration::try_from_secs_f64(self.nanos.mean() * self.count() as f64 / 1e9).unwrap_or(Duration::MAX)
    }

    /// The time within which this fraction of them lie, such as `0.99`.
    pub fn quantile(&self, fraction: f64) -> Duration {
        Duration::from_nanos(self.nanos.value_at_quantile(fraction))
    }
}
