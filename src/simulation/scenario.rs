//! What differs between seeds. Each seed leaves some hazards out, so that the others meet more often.

use std::time::Duration;

use fastrand::Rng;

use super::cluster::MAX_PARTITIONS;
use crate::config::{Config, Settings};
use crate::limits::{KIB, MIB, MIN_BUDGET_BYTES};

pub(super) const TOPIC: &str = "orders";
pub(super) const OUTPUT: &str = "invoices";
pub(super) const OUTPUT_PARTITIONS: i32 = 2;
pub(super) const GROUP: &str = "billing";
pub(super) const SESSION: Duration = Duration::from_millis(1500);
pub(super) const HEARTBEAT: Duration = Duration::from_millis(400);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum GroupMode {
    Cooperative,
    Eager,
    /// The group uses the consumer protocol (KIP-848).
    Consumer,
    /// The process commits without joining, and is steered through its handle.
    Memberless,
    Groupless,
}

/// The kind of run. Each has a test, and seeds of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Workload {
    /// A few records meet many faults and very little memory.
    Trickle,
    /// Megabytes wait in a few partitions at the far end of a long link, so that they are read in stripes.
    Backlog,
    /// The same backlog meets a handler that is slow, defers, retries and pauses, and nothing else goes wrong.
    BacklogWithoutFaults,
    /// A trickle whose handler sends, under `run.exactly.once`.
    Transactions,
    /// A trickle with a few keys and an async handler, whose partitions are also paused and moved between workers.
    Calls,
}

impl Workload {
    pub(super) fn is_trickle(self) -> bool {
        matches!(self, Self::Trickle | Self::Transactions | Self::Calls)
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Scenario {
    pub workload: Workload,
    /// How many partitions the topic has at first.
    pub partitions: usize,
    /// The bytes that the topic holds before any process starts.
    pub backlog_bytes: usize,
    pub mode: GroupMode,
    pub processes: usize,
    /// Each worker's part of the memory.
    pub worker_budget: usize,
    pub has_large_records: bool,
    /// Whether leaders send readers to a replica.
    pub has_followers: bool,
    pub link: LinkProfile,
    pub hazards: Hazards,
}

/// The network between each process and the brokers.
#[derive(Clone, Copy, Debug)]
pub(super) struct LinkProfile {
    /// The time that a packet takes in one direction.
    pub latency: Duration,
    /// All connections of one process share this rate.
    pub bytes_per_second: u64,
    /// The most bytes that a broker sends on one connection before it is told that some have arrived.
    pub window: usize,
}

/// The chance in a thousand that each thing goes wrong, for each message, step or call.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Hazards {
    /// A message is lost, a connection is reset, or the coordinator is still loading.
    pub loss: u32,
    /// A message is late, or a reply stops halfway for a while.
    pub lateness: u32,
    /// A broker gives old metadata, or batches from before the offset that was asked for.
    pub repetition: u32,
    /// A thread gets no CPU for a while.
    pub stall: u32,
    /// A handler's call takes long.
    pub slowness: u32,
    pub retry: u32,
    pub defer: u32,
    pub seek: u32,
    pub pause: u32,
    /// A handler or an `Ack` fails for good.
    pub failure: u32,
}

impl Hazards {
    const MOST_IN_TRICKLE: Self = Self {
        loss: 50,
        lateness: 50,
        repetition: 200,
        stall: 60,
        slowness: 150,
        retry: 80,
        defer: 500,
        seek: 50,
        pause: 50,
        failure: 4,
    };

    /// A backlog has far more messages and calls, and stripes need some peace in which to grow.
    const MOST_IN_BACKLOG: Self = Self {
        loss: 8,
        lateness: 8,
        repetition: 50,
        stall: 10,
        slowness: 3,
        retry: 3,
        defer: 20,
        seek: 6,
        pause: 2,
        failure: 0,
    };

    const MOST_WITHOUT_FAULTS: Self = Self {
        loss: 0,
        lateness: 0,
        repetition: 0,
        stall: 0,
        slowness: 20,
        retry: 20,
        defer: 300,
        seek: 0,
        pause: 5,
        failure: 0,
    };

    /// Draws each chance from zero up to this one's, and makes a third of them zero.
    fn draw_up_to(self, rng: &mut Rng) -> Self {
        let mut chance = |most| if rng.u8(..3) == 0 { 0 } else { rng.u32(..=most) };
        Self {
            loss: chance(self.loss),
            lateness: chance(self.lateness),
            repetition: chance(self.repetition),
            stall: chance(self.stall),
            slowness: chance(self.slowness),
            retry: chance(self.retry),
            defer: chance(self.defer),
            seek: chance(self.seek),
            pause: chance(self.pause),
            failure: chance(self.failure),
        }
    }
}

impl LinkProfile {
    const LOOPBACK: Self = Self { latency: Duration::ZERO, bytes_per_second: 2_000_000_000, window: 4 * MIB };

    /// Draws a link that one connection cannot fill. The largest window is what a broker's default buffer gives.
    fn draw_long(rng: &mut Rng) -> Self {
        Self {
            latency: Duration::from_millis(rng.u64(5..=25)),
            bytes_per_second: rng.u64(30_000_000..300_000_000),
            window: rng.usize(64 * KIB..=160 * KIB),
        }
    }

    fn draw_any(rng: &mut Rng) -> Self {
        if rng.u8(..3) > 0 {
            return Self::LOOPBACK;
        }
        Self {
            latency: Duration::from_millis(rng.u64(1..=20)),
            bytes_per_second: rng.u64(2_000_000..100_000_000),
            window: rng.usize(16 * KIB..=160 * KIB),
        }
    }
}

impl Scenario {
    pub(super) fn draw(workload: Workload, rng: &mut Rng) -> Self {
        let trickle = Self::draw_trickle(rng);
        match workload {
            Workload::Trickle => trickle,
            Workload::Calls => Self {
                workload,
                // A stuck record that is larger than the memory would hold up the other partitions.
                worker_budget: if trickle.has_large_records { 256 * KIB } else { trickle.worker_budget },
                ..trickle
            },
            Workload::Transactions => Self {
                workload,
                mode: [GroupMode::Cooperative, GroupMode::Eager, GroupMode::Consumer][rng.usize(..3)],
                processes: rng.usize(2..=3),
                has_large_records: false,
                ..trickle
            },
            Workload::Backlog => Self {
                workload,
                partitions: rng.usize(1..=2),
                backlog_bytes: rng.usize(8 * MIB..16 * MIB),
                worker_budget: rng.usize(4..=32) * MIB,
                link: LinkProfile::draw_long(rng),
                hazards: Hazards::MOST_IN_BACKLOG.draw_up_to(rng),
                ..trickle
            },
            Workload::BacklogWithoutFaults => Self {
                workload,
                partitions: rng.usize(1..=MAX_PARTITIONS),
                // The backlog is many times the memory, or the limit on the bytes fetched would say little.
                backlog_bytes: 16 * MIB,
                worker_budget: rng.usize(1..=4) * MIB,
                has_large_records: false,
                mode: GroupMode::Groupless,
                processes: 1,
                link: if rng.u8(..4) == 0 { LinkProfile::LOOPBACK } else { LinkProfile::draw_long(rng) },
                hazards: Hazards::MOST_WITHOUT_FAULTS.draw_up_to(rng),
                ..trickle
            },
        }
    }

    fn draw_trickle(rng: &mut Rng) -> Self {
        use GroupMode::*;
        let modes = [Cooperative, Cooperative, Eager, Consumer, Consumer, Memberless, Memberless, Groupless];
        let mode = modes[rng.usize(..modes.len())];
        Self {
            workload: Workload::Trickle,
            partitions: rng.usize(1..MAX_PARTITIONS),
            backlog_bytes: 0,
            mode,
            processes: if matches!(mode, Memberless | Groupless) { 1 } else { 2 + usize::from(rng.u8(..3) == 0) },
            worker_budget: if rng.u8(..4) == 0 { MIB } else { MIN_BUDGET_BYTES },
            has_large_records: rng.bool(),
            has_followers: rng.u8(..4) == 0,
            link: LinkProfile::draw_any(rng),
            hazards: Hazards::MOST_IN_TRICKLE.draw_up_to(rng),
        }
    }

    pub(super) fn settings(&self, rng: &mut Rng) -> Settings {
        let is_trickle = self.workload.is_trickle();
        let small_fetch_bytes = match self.workload {
            Workload::Trickle | Workload::Transactions | Workload::Calls => 300,
            Workload::Backlog => 128 * KIB,
            // A broker cuts the last batch of each reply, so a small limit would by itself have much fetched twice.
            Workload::BacklogWithoutFaults => MIB,
        };
        let lanes = if is_trickle { 1..=3 } else { 4..=32 };
        let config = Config::new()
            .set("bootstrap.servers", "broker:1,broker:2,broker:3")
            .set("auto.offset.reset", "earliest")
            .set("request.timeout.ms", 1000)
            .set("socket.connection.setup.timeout.ms", 500)
            .set("retry.backoff.max.ms", 400)
            .set("reconnect.backoff.max.ms", 400)
            .set("metadata.max.age.ms", 2000)
            .set("fetch.max.wait.ms", rng.u32(200..500))
            .set("max.partition.fetch.bytes", if rng.bool() { small_fetch_bytes } else { MIB })
            .set("run.lanes", rng.u32(lanes))
            .set("run.flush.ms", rng.u32(100..600))
            .set("run.drain.ms", rng.u32(800..3000))
            .set("run.deferred.max", rng.u32(1..20));
        let as_member = |config: Config| {
            config
                .set("group.id", GROUP)
                .set("run.topics", TOPIC)
                .set("session.timeout.ms", SESSION.as_millis())
                .set("heartbeat.interval.ms", HEARTBEAT.as_millis())
                .set("max.poll.interval.ms", 20_000)
        };
        let config = match self.workload {
            Workload::Transactions => config
                .set("run.exactly.once", true)
                .set("transaction.timeout.ms", rng.u32(1000..6000))
                .set("batch.size", rng.u32(100..1000))
                .set("buffer.memory", if rng.bool() { 2 * KIB } else { MIB }),
            Workload::Calls => config.set("run.concurrency", rng.u32(4..24)),
            _ => config,
        };
        let config = match self.mode {
            GroupMode::Cooperative => as_member(config).set("group.protocol", "classic"),
            GroupMode::Eager => as_member(config).set("partition.assignment.strategy", "range"),
            GroupMode::Consumer => as_member(config),
            GroupMode::Memberless => config.set("group.id", GROUP).set("run.partitions", TOPIC),
            GroupMode::Groupless => config.set("run.topics", TOPIC),
        };
        config.settings().expect("the settings are valid")
    }
}
