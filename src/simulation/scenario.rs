//! What differs between seeds. Each seed leaves some hazards out, so that the others meet more often.

use std::time::Duration;

use fastrand::Rng;

use crate::config::{Config, Settings};
use crate::limits::{KIB, MIB, MIN_BUDGET_BYTES};

pub(super) const TOPIC: &str = "orders";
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

#[derive(Clone, Copy, Debug)]
pub(super) struct Scenario {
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
    fn draw(rng: &mut Rng) -> Self {
        let mut chance = |most| if rng.u8(..3) == 0 { 0 } else { rng.u32(..=most) };
        Self {
            loss: chance(50),
            lateness: chance(50),
            repetition: chance(200),
            stall: chance(60),
            slowness: chance(150),
            retry: chance(80),
            defer: chance(500),
            seek: chance(50),
            pause: chance(50),
            failure: chance(4),
        }
    }
}

impl LinkProfile {
    const LOOPBACK: Self = Self { latency: Duration::ZERO, bytes_per_second: 2_000_000_000, window: 4 * MIB };

    fn draw(rng: &mut Rng) -> Self {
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
    pub(super) fn draw(rng: &mut Rng) -> Self {
        use GroupMode::*;
        let modes = [Cooperative, Cooperative, Eager, Consumer, Consumer, Memberless, Memberless, Groupless];
        let mode = modes[rng.usize(..modes.len())];
        Self {
            mode,
            processes: if matches!(mode, Memberless | Groupless) { 1 } else { 2 + usize::from(rng.u8(..3) == 0) },
            worker_budget: if rng.u8(..4) == 0 { MIB } else { MIN_BUDGET_BYTES },
            has_large_records: rng.bool(),
            has_followers: rng.u8(..4) == 0,
            link: LinkProfile::draw(rng),
            hazards: Hazards::draw(rng),
        }
    }

    pub(super) fn settings(&self, rng: &mut Rng) -> Settings {
        let config = Config::new()
            .set("bootstrap.servers", "broker:1,broker:2,broker:3")
            .set("auto.offset.reset", "earliest")
            .set("request.timeout.ms", 1000)
            .set("socket.connection.setup.timeout.ms", 500)
            .set("retry.backoff.max.ms", 400)
            .set("reconnect.backoff.max.ms", 400)
            .set("metadata.max.age.ms", 2000)
            .set("fetch.max.wait.ms", rng.u32(200..500))
            .set("max.partition.fetch.bytes", if rng.bool() { 300 } else { MIB })
            .set("run.lanes", rng.u32(1..=3))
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
