//! One broker's lanes: which are open, and when more are dialled or some are closed.
//!
//! The planner says how many it wants. There are fewer while the broker refuses connections, or while the process is
//! short of file descriptors.

use std::time::{Duration, Instant};

use super::limits::{CEILING_TIME, DESCRIPTOR_CHECK, DIAL_FACTOR, LANE_LINGER, REFUSALS_AT_LIMIT};
use super::planner::Planner;
use super::reply::ReplyReader;
use super::request::LanePlan;
use super::staging::Staging;
use super::table::LaneId;
use crate::client::ConnectionPool;
use crate::client::network::Network;
use crate::config::Backoff;
use crate::ids::Address;
use crate::limits::SPARE_LANES;

pub(super) type Connections<N> = ConnectionPool<LaneId, N>;

pub(super) struct Lane {
    pub plan: LanePlan,
    /// When it was dialled, until the connection has been set up.
    dialling_since: Option<Instant>,
    /// This is `Some` while a Fetch is in flight.
    pub reply: Option<ReplyReader>,
    pub staging: Staging,
}

/// What the failure of a lane amounts to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Loss {
    Lane,
    /// No lane is left, so the broker counts as unreachable.
    Broker,
}

/// The most lanes that seem to be allowed.
#[derive(Clone, Copy, Debug)]
struct Ceiling {
    lanes: usize,
    until: Instant,
}

/// Dials that the broker has refused in a row, while other lanes were open.
#[derive(Clone, Copy, Debug)]
struct Refusals {
    count: u32,
    /// Lanes up to this one were dialled before the last refusal, so their fate is no news.
    last_dialled: LaneId,
}

pub(super) struct Lanes {
    pub all: Vec<Lane>,
    address: Address,
    backoff: Backoff,
    /// How many lanes have been lost since a reply last came whole.
    failures: u32,
    last_dialled: LaneId,
    next_dial: Option<Instant>,
    refusals: Option<Refusals>,
    ceiling: Option<Ceiling>,
    /// How long the next ceiling will hold. It doubles each time that the broker's limit is met again.
    ceiling_time: Duration,
    /// Since when there have been more lanes than are wanted.
    surplus_since: Option<Instant>,
    descriptors_counted: Option<Instant>,
    /// The log has said that descriptors are short.
    has_warned: bool,
}

impl Lanes {
    pub(super) fn new(address: Address, backoff: Backoff) -> Self {
        Self {
            all: Vec::new(),
            address,
            backoff,
            failures: 0,
            last_dialled: LaneId(0),
            next_dial: None,
            refusals: None,
            ceiling: None,
            ceiling_time: CEILING_TIME.start,
            surplus_since: None,
            descriptors_counted: None,
            has_warned: false,
        }
    }

    pub(super) fn open(&self) -> usize {
        self.all.iter().filter(|lane| lane.dialling_since.is_none()).count()
    }

    pub(super) fn is_dialling(&self) -> bool {
        self.open() < self.all.len()
    }

    /// A reply has come whole, so the next failure starts the backoff anew.
    pub(super) fn handle_success(&mut self) {
        self.failures = 0;
    }

    fn wanted(&self, planner: &Planner) -> usize {
        planner.lanes_wanted().min(self.ceiling.map_or(usize::MAX, |ceiling| ceiling.lanes))
    }

    /// How many lanes are missing and may be dialled together. Several go at once for each that is open, so that a long
    /// link fills in few round trips. After a failure they go singly, to find a broker's limit without overrunning it.
    fn dials_due(&self, planner: &Planner) -> usize {
        let open = self.open();
        let has_failed = self.failures > 0 || self.refusals.is_some();
        let at_once = if has_failed { 1 } else { (DIAL_FACTOR * open).max(1) };
        self.wanted(planner).min(open + at_once).saturating_sub(self.all.len())
    }

    /// Opens and closes lanes, if their count is not what the partitions call for.
    pub(super) fn adjust(&mut self, connections: &mut Connections<impl Network>, planner: &mut Planner, now: Instant) {
        self.ceiling.take_if(|ceiling| ceiling.until <= now);
        self.next_dial.take_if(|time| *time <= now);
        self.give_back_descriptors(connections, planner, now);
        if self.next_dial.is_none() {
            self.dial(self.dials_due(planner), connections, now);
        }
        // A few stay open even with no partitions, which may come back after a rebalance.
        let kept = self.wanted(planner).max(SPARE_LANES + 1);
        if self.all.len() <= kept {
            self.surplus_since = None;
            return;
        }
        let since = *self.surplus_since.get_or_insert(now);
        while now >= since + LANE_LINGER
            && self.all.len() > kept
            && let Some(index) = self.all.iter().rposition(|lane| lane.reply.is_none() && !lane.plan.is_tailing())
        {
            self.close(index, connections, planner, now);
        }
    }

    /// Closes lanes if other brokers, or the program itself, have come to need their descriptors.
    fn give_back_descriptors<N: Network>(
        &mut self,
        connections: &mut Connections<N>,
        planner: &mut Planner,
        now: Instant,
    ) {
        if self.all.len() < 2 || self.descriptors_counted.is_some_and(|time| now < time + DESCRIPTOR_CHECK) {
            return;
        }
        self.descriptors_counted = Some(now);
        // Each fetcher closes only a part of the shortfall, and a shortfall of a few is left alone.
        let excess = usize::try_from(-N::spare_connections() / 4).unwrap_or(0);
        self.close_beyond(self.all.len().saturating_sub(excess).max(1), connections, planner, now);
    }

    fn dial<N: Network>(&mut self, due: usize, connections: &mut Connections<N>, now: Instant) {
        if due == 0 {
            return;
        }
        // Only the first lane is needed. Other fetchers may be dialling too, so this takes a part of what is spare.
        let allowed = || usize::try_from(N::spare_connections()).unwrap_or(0).div_ceil(4);
        let count = if self.all.is_empty() { 1 } else { due.min(allowed()) };
        if count == 0 {
            self.ceiling = Some(Ceiling { lanes: self.all.len(), until: now + CEILING_TIME.start });
            if !self.has_warned {
                self.has_warned = true;
                tracing::warn!(
                    "this process is near its limit of open files, so it fetches from {} on only {} of the lanes that \
                     it could use; raise the limit with `ulimit -n`, or lower run.lanes",
                    self.address,
                    self.all.len(),
                );
            }
        }
        for _ in 0..count {
            self.last_dialled.0 += 1;
            connections.dial(self.last_dialled, &self.address, now);
            let plan = LanePlan::new(self.last_dialled);
            self.all.push(Lane { plan, dialling_since: Some(now), reply: None, staging: Staging::default() });
        }
    }

    /// It returns how long the lane took to set up.
    pub(super) fn handle_connected(&mut self, id: LaneId, now: Instant) -> Option<Duration> {
        let index = self.index_of(id)?;
        self.refusals.take_if(|refusals| id > refusals.last_dialled);
        self.all[index].dialling_since.take().map(|since| now.saturating_duration_since(since))
    }

    /// A broker closes connections that go unused, which is no failure.
    pub(super) fn handle_idle_close(
        &mut self,
        id: LaneId,
        connections: &mut Connections<impl Network>,
        planner: &mut Planner,
        now: Instant,
    ) {
        if let Some(index) = self.index_of(id) {
            self.close(index, connections, planner, now);
            self.next_dial = self.next_dial.max(Some(now + self.backoff.first));
        }
    }

    /// A lane could not be set up, or failed with a Fetch in flight.
    pub(super) fn handle_failure(
        &mut self,
        id: LaneId,
        connections: &mut Connections<impl Network>,
        planner: &mut Planner,
        now: Instant,
    ) -> Loss {
        let Some(index) = self.index_of(id) else { return Loss::Lane };
        let was_dialling = self.all[index].dialling_since.is_some();
        self.close(index, connections, planner, now);
        let is_news = !was_dialling || self.refusals.is_none_or(|refusals| id > refusals.last_dialled);
        if is_news {
            self.failures = self.failures.saturating_add(1);
            self.next_dial = Some(now + self.backoff.after(self.failures));
        }
        if self.open() == 0 {
            self.close_beyond(0, connections, planner, now);
            self.ceiling = None;
            self.refusals = None;
            return Loss::Broker;
        }
        if was_dialling && is_news {
            self.handle_refusal(connections, planner, now);
        }
        Loss::Lane
    }

    /// One refused dial may be chance. Several in a row, beside lanes that work, show a limit on connections.
    fn handle_refusal(&mut self, connections: &mut Connections<impl Network>, planner: &mut Planner, now: Instant) {
        let count = self.refusals.map_or(1, |refusals| refusals.count + 1);
        self.refusals = Some(Refusals { count, last_dialled: self.last_dialled });
        if count < REFUSALS_AT_LIMIT {
            return;
        }
        let is_first_time = self.ceiling_time == CEILING_TIME.start;
        // The limit counts every connection from this host, so some are left to the conductor and to others.
        self.close_spare_lanes(SPARE_LANES, connections, planner, now);
        if is_first_time {
            tracing::info!("{} refused another connection; going on with {} lanes", self.address, self.all.len());
        }
    }

    /// Closes up to `count` open lanes, but not the last, and keeps the number down for a while.
    pub(super) fn close_spare_lanes(
        &mut self,
        count: usize,
        connections: &mut Connections<impl Network>,
        planner: &mut Planner,
        now: Instant,
    ) {
        let lanes = self.open().saturating_sub(count).max(1);
        self.all.sort_by_key(|lane| lane.dialling_since.is_some());
        self.close_beyond(lanes, connections, planner, now);
        self.ceiling = Some(Ceiling { lanes, until: now + self.ceiling_time });
        self.ceiling_time = (2 * self.ceiling_time).min(CEILING_TIME.end);
    }

    fn index_of(&self, id: LaneId) -> Option<usize> {
        self.all.iter().position(|lane| lane.plan.id == id)
    }

    fn close_beyond(
        &mut self,
        count: usize,
        connections: &mut Connections<impl Network>,
        planner: &mut Planner,
        now: Instant,
    ) {
        for index in (count..self.all.len()).rev() {
            self.close(index, connections, planner, now);
        }
    }

    fn close(
        &mut self,
        index: usize,
        connections: &mut Connections<impl Network>,
        planner: &mut Planner,
        now: Instant,
    ) {
        let lane = self.all.remove(index);
        connections.close(lane.plan.id);
        planner.handle_closed(lane.plan, now);
    }

    /// When a lane is next to be dialled or closed.
    pub(super) fn deadline(&self, planner: &Planner, now: Instant) -> Option<Instant> {
        let dial = (self.dials_due(planner) > 0).then(|| self.next_dial.unwrap_or(now));
        let close = self.surplus_since.map(|since| since + LANE_LINGER).filter(|time| *time > now);
        let ceiling = self.ceiling.map(|ceiling| ceiling.until);
        [dial, close, ceiling].into_iter().flatten().min()
    }
}
