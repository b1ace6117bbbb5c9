//! What every simulated thread shares: the clock, the dice, the seed's plan, the cluster and the ledger.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::cluster::Cluster;
use super::ledger::Ledger;
use crate::channel::Ack;
use crate::config::{Config, Settings};
use crate::limits::{MIB, MIN_BUDGET_BYTES};

pub(super) const TOPIC: &str = "orders";
pub(super) const SESSION: Duration = Duration::from_millis(1500);
pub(super) const HEARTBEAT: Duration = Duration::from_millis(400);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mode {
    Cooperative,
    Eager,
    /// KIP-848.
    Consumer,
    /// Commits without joining, and is steered through its handle.
    Memberless,
    Groupless,
}

/// What differs between seeds. Each leaves some hazards out, so that the others meet more often.
#[derive(Clone, Copy, Debug)]
pub(super) struct Plan {
    pub mode: Mode,
    pub processes: usize,
    /// Each worker's memory.
    pub share: usize,
    pub has_large_records: bool,
    /// Leaders send readers to a replica.
    pub has_followers: bool,
    // Chances in a thousand, for each message, step or call.
    pub loss: u32,
    pub lateness: u32,
    pub repetition: u32,
    pub stall: u32,
    pub slowness: u32,
    pub retry: u32,
    pub defer: u32,
    pub seek: u32,
    pub pause: u32,
    pub failure: u32,
}

impl Plan {
    fn new(dice: &mut Rng) -> Self {
        use Mode::*;
        let mode = [Cooperative, Cooperative, Eager, Consumer, Consumer, Memberless, Memberless, Groupless];
        let mode = mode[dice.usize(..mode.len())];
        let mut chance = |most| if dice.u8(..3) == 0 { 0 } else { dice.u32(..=most) };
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
            mode,
            processes: if matches!(mode, Memberless | Groupless) { 1 } else { 2 + usize::from(dice.u8(..3) == 0) },
            share: if dice.u8(..4) == 0 { MIB } else { MIN_BUDGET_BYTES },
            has_large_records: dice.bool(),
            has_followers: dice.u8(..4) == 0,
        }
    }

    pub(super) fn settings(&self, dice: &mut Rng) -> Settings {
        let config = Config::new()
            .set("bootstrap.servers", "broker:1,broker:2,broker:3")
            .set("auto.offset.reset", "earliest")
            .set("request.timeout.ms", 1000)
            .set("socket.connection.setup.timeout.ms", 500)
            .set("retry.backoff.max.ms", 400)
            .set("reconnect.backoff.max.ms", 400)
            .set("metadata.max.age.ms", 2000)
            .set("fetch.max.wait.ms", dice.u32(200..500))
            .set("max.partition.fetch.bytes", if dice.bool() { 300 } else { MIB })
            .set("run.lanes", dice.u32(1..=3))
            .set("run.flush.ms", dice.u32(100..600))
            .set("run.drain.ms", dice.u32(800..3000))
            .set("run.deferred.max", dice.u32(1..20));
        let member = |config: Config| {
            let timed = config.set("session.timeout.ms", SESSION.as_millis()).set("max.poll.interval.ms", 20_000);
            timed.set("heartbeat.interval.ms", HEARTBEAT.as_millis()).set("group.id", "g").set("run.topics", TOPIC)
        };
        let config = match self.mode {
            Mode::Cooperative => member(config).set("group.protocol", "classic"),
            Mode::Eager => member(config).set("partition.assignment.strategy", "range"),
            Mode::Consumer => member(config),
            Mode::Memberless => config.set("group.id", "g").set("run.partitions", TOPIC),
            Mode::Groupless => config.set("run.topics", TOPIC),
        };
        config.settings().expect("the settings are valid")
    }
}

/// What some seed must bring about, or the simulation has stopped testing it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Seen {
    CleanHandover,
    ReportedHandover,
    Loss,
    FencedCommit,
    Rewind,
    Reset,
    Discard,
    Oversized,
    StaleReply,
}

impl Seen {
    pub(super) const ALL: [Self; 9] = [
        Self::CleanHandover,
        Self::ReportedHandover,
        Self::Loss,
        Self::FencedCommit,
        Self::Rewind,
        Self::Reset,
        Self::Discard,
        Self::Oversized,
        Self::StaleReply,
    ];

    /// The planner asks for what fits, so a reply that finds no room is rare.
    pub(super) fn seeds_needed(self) -> u64 {
        if self == Self::Discard { 10_000 } else { 300 }
    }
}

/// A partition that stays stuck after the faults have ended, and must hold up no other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Holdout {
    Paused(usize),
    Retrying(usize),
    /// All that this frozen broker leads.
    Stranded(usize),
}

/// An `Ack` that other work will finish.
pub(super) struct Deferred {
    pub due: Instant,
    pub id: u64,
    pub process: usize,
    pub ack: Ack,
}

pub(super) struct World {
    pub now: Instant,
    /// Later than any run lasts.
    pub never: Instant,
    pub dice: Rng,
    pub plan: Plan,
    pub is_healed: bool,
    /// When the longest delay so far is over.
    pub last_hazard: Instant,
    pub holdout: Option<Holdout>,
    pub cluster: Cluster,
    pub ledger: Ledger,
    pub deferred: Vec<Deferred>,
    pub seen: BTreeSet<Seen>,
}

impl World {
    pub(super) fn new(seed: u64, now: Instant) -> Self {
        let mut dice = Rng::with_seed(seed);
        Self {
            now,
            never: now + Duration::from_secs(86_400),
            plan: Plan::new(&mut dice),
            is_healed: false,
            last_hazard: now,
            holdout: None,
            cluster: Cluster::new(&mut dice, now),
            ledger: Ledger::default(),
            deferred: Vec::new(),
            seen: BTreeSet::new(),
            dice,
        }
    }

    /// Whether a hazard with this chance in a thousand strikes now.
    pub(super) fn strikes(&mut self, chance: u32) -> bool {
        chance > 0 && !self.is_healed && self.dice.u32(..1000) < chance
    }

    pub(super) fn after(&mut self, millis: Range<u64>) -> Instant {
        let time = self.now + Duration::from_micros(self.dice.u64(millis.start * 1000..millis.end * 1000));
        if !self.is_healed && time > self.last_hazard {
            self.last_hazard = time;
        }
        time
    }

    /// When a thread that has just run can run again.
    pub(super) fn next_turn(&mut self) -> Instant {
        if self.strikes(self.plan.stall) { self.after(0..120) } else { self.now }
    }
}
