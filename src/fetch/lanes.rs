//! One broker's lanes: which are open, and when another is dialled or one is closed.

use std::time::Instant;

use super::planner::{LaneState, Planner};
use super::reply::ReplyReader;
use super::staging::Staging;
use super::table::LaneId;
use crate::client::ConnectionPool;
use crate::client::network::Network;
use crate::config::Backoff;
use crate::ids::Address;
use crate::limits::{LANE_LIMIT_MEMORY, SPARE_LANES};

pub(super) type Connections<N> = ConnectionPool<LaneId, N>;

pub(super) struct Lane {
    pub state: LaneState,
    /// Whether the connection has been set up.
    pub is_open: bool,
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

/// The most lanes that the broker seems to allow.
#[derive(Clone, Copy, Debug)]
struct Ceiling {
    lanes: usize,
    until: Instant,
}

pub(super) struct Lanes {
    pub all: Vec<Lane>,
    address: Address,
    /// How many lanes have been lost since a reply last came whole.
    failures: u32,
    backoff: Backoff,
    dialled: usize,
    next_dial: Option<Instant>,
    ceiling: Option<Ceiling>,
}

impl Lanes {
    pub(super) fn new(address: Address, backoff: Backoff) -> Self {
        Self { all: Vec::new(), address, failures: 0, backoff, dialled: 0, next_dial: None, ceiling: None }
    }

    pub(super) fn open(&self) -> usize {
        self.all.iter().filter(|lane| lane.is_open).count()
    }

    /// A reply has come whole, so the next failure starts the backoff anew.
    pub(super) fn handle_success(&mut self) {
        self.failures = 0;
    }

    fn wanted(&self, planner: &Planner) -> usize {
        planner.lanes_wanted().min(self.ceiling.map_or(usize::MAX, |ceiling| ceiling.lanes))
    }

    /// Lanes open one at a time, so that a broker's connection limit is found and not overrun.
    fn needs_another(&self, planner: &Planner) -> bool {
        self.all.len() < self.wanted(planner) && self.open() == self.all.len()
    }

    /// Opens or closes one lane, if the count is not what the partitions call for.
    pub(super) fn adjust(&mut self, connections: &mut Connections<impl Network>, planner: &mut Planner, now: Instant) {
        self.ceiling.take_if(|ceiling| ceiling.until <= now);
        self.next_dial.take_if(|time| *time <= now);
        if self.needs_another(planner) && self.next_dial.is_none() {
            self.dialled += 1;
            let id = LaneId(self.dialled);
            connections.dial(id, &self.address, now);
            self.all.push(Lane { state: LaneState::new(id), is_open: false, reply: None, staging: Staging::default() });
        } else if self.all.len() > self.wanted(planner) + SPARE_LANES + 1
            && let Some(index) = self.all.iter().position(|lane| lane.reply.is_none() && !lane.state.is_tailing())
        {
            self.close(index, connections, planner);
        }
    }

    pub(super) fn handle_connected(&mut self, id: LaneId) {
        if let Some(index) = self.index_of(id) {
            self.all[index].is_open = true;
        }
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
            self.close(index, connections, planner);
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
        let was_open = self.all[index].is_open;
        self.close(index, connections, planner);
        self.failures = self.failures.saturating_add(1);
        self.next_dial = Some(now + self.backoff.after(self.failures));
        if self.open() == 0 {
            self.keep_first(0, connections, planner);
            self.ceiling = None;
            return Loss::Broker;
        }
        if !was_open {
            // The limit counts every connection from this host, so some are left to the conductor and to others.
            self.make_room(SPARE_LANES, connections, planner, now);
            tracing::info!("{} refused another connection; going on with {} lanes", self.address, self.all.len());
        }
        Loss::Lane
    }

    /// Closes up to `count` lanes, but not the last, and keeps the number down for a while.
    pub(super) fn make_room(
        &mut self,
        count: usize,
        connections: &mut Connections<impl Network>,
        planner: &mut Planner,
        now: Instant,
    ) {
        let lanes = self.all.len().saturating_sub(count).max(1);
        self.keep_first(lanes, connections, planner);
        self.ceiling = Some(Ceiling { lanes, until: now + LANE_LIMIT_MEMORY });
    }

    fn index_of(&self, id: LaneId) -> Option<usize> {
        self.all.iter().position(|lane| lane.state.id == id)
    }

    fn keep_first(&mut self, count: usize, connections: &mut Connections<impl Network>, planner: &mut Planner) {
        for index in (count..self.all.len()).rev() {
            self.close(index, connections, planner);
        }
    }

    fn close(&mut self, index: usize, connections: &mut Connections<impl Network>, planner: &mut Planner) {
        let lane = self.all.remove(index);
        connections.close(lane.state.id);
        planner.handle_closed(lane.state);
    }

    /// When the next lane is to be dialled.
    pub(super) fn deadline(&self, planner: &Planner, now: Instant) -> Option<Instant> {
        self.needs_another(planner).then(|| self.next_dial.unwrap_or(now))
    }
}
