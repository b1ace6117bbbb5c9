//! How many connections one broker gets, and when each is opened.

use std::sync::Arc;
use std::time::Instant;

use mio::Token;
use mio::event::Event;

use super::reply::{Reply, Staging};
use crate::config::Backoff;
use crate::fetch::{LaneId, Manifest, Planner};
use crate::ids::Address;
use crate::limits::{LANE_LIMIT_MEMORY, SPARE_LANES};
use crate::net::{Connection, Connector};

pub(super) struct Lane {
    pub connection: Connection,
    pub manifest: Manifest,
    /// `Some` while a Fetch is in flight.
    pub reply: Option<Reply>,
    pub staging: Staging,
}

pub(super) struct Lanes {
    pub all: Vec<Lane>,
    /// Lanes lost since a reply last came whole.
    pub failures: u32,
    address: Address,
    connector: Connector,
    waker: Arc<mio::Waker>,
    backoff: Backoff,
    serial: usize,
    not_before: Option<Instant>,
    /// The most lanes that the broker allows, and until when that is believed.
    limit: Option<(usize, Instant)>,
}

impl Lanes {
    pub(super) fn new(address: Address, connector: Connector, waker: Arc<mio::Waker>, backoff: Backoff) -> Self {
        let all = Vec::new();
        Self { all, failures: 0, address, connector, waker, backoff, serial: 0, not_before: None, limit: None }
    }

    pub(super) fn open(&self) -> usize {
        self.all.iter().filter(|lane| lane.connection.is_established()).count()
    }

    pub(super) fn is_readable(&self) -> bool {
        self.all.iter().any(|lane| lane.connection.is_readable())
    }

    pub(super) fn note(&mut self, event: &Event) {
        if let Some(lane) = self.all.iter_mut().find(|lane| lane.manifest.id.0 == event.token().0) {
            lane.connection.note(event);
        }
    }

    fn wanted(&self, planner: &Planner) -> usize {
        planner.lanes_wanted().min(self.limit.map_or(usize::MAX, |(limit, _)| limit))
    }

    /// Lanes open one at a time, so that a broker's connection limit is found and not overrun.
    fn needs_another(&self, planner: &Planner) -> bool {
        self.all.len() < self.wanted(planner) && self.open() == self.all.len()
    }

    /// Opens or closes one lane, if the count is not what the partitions call for.
    pub(super) fn adjust(&mut self, planner: &mut Planner, now: Instant) {
        self.limit.take_if(|(_, until)| *until <= now);
        self.not_before.take_if(|time| *time <= now);
        if self.needs_another(planner) && self.not_before.is_none() {
            self.serial += 1;
            let connection = self.connector.dial(&self.address, Token(self.serial), &self.waker, now);
            let manifest = Manifest::new(LaneId(self.serial));
            self.all.push(Lane { connection, manifest, reply: None, staging: Staging::default() });
        } else if self.all.len() > self.wanted(planner) + SPARE_LANES + 1
            && let Some(index) = self.all.iter().position(|lane| lane.reply.is_none() && !lane.manifest.is_watching())
        {
            planner.handle_closed(self.all.remove(index).manifest);
        }
    }

    /// Drops a lane that has failed. True if the broker now counts as unreachable.
    pub(super) fn lose(&mut self, index: usize, planner: &mut Planner, now: Instant) -> bool {
        let lane = self.all.remove(index);
        let (was_open, was_idle) = (lane.connection.is_established(), lane.reply.is_none());
        planner.handle_closed(lane.manifest);
        if was_open && was_idle {
            self.not_before = self.not_before.max(Some(now + self.backoff.first));
            return false; // The broker closes connections that go unused.
        }
        self.failures = self.failures.saturating_add(1);
        self.not_before = Some(now + self.backoff.after(self.failures));
        if self.open() == 0 {
            self.all.drain(..).for_each(|lane| planner.handle_closed(lane.manifest));
            self.limit = None;
            return true;
        }
        if !was_open {
            // The limit counts every connection from this host, so leave some to the conductor and to others.
            self.make_room(SPARE_LANES, planner, now);
            tracing::info!("{} refused another connection; going on with {} lanes", self.address, self.all.len());
        }
        false
    }

    /// Closes up to `count` lanes, but not the last, and keeps the number down for a while.
    pub(super) fn make_room(&mut self, count: usize, planner: &mut Planner, now: Instant) {
        let keep = self.all.len().saturating_sub(count).max(1);
        self.all.drain(keep.min(self.all.len())..).for_each(|lane| planner.handle_closed(lane.manifest));
        self.limit = Some((keep, now + LANE_LIMIT_MEMORY));
    }

    pub(super) fn deadline(&self, planner: &Planner) -> Option<Instant> {
        let dial = self.needs_another(planner).then(|| self.not_before.unwrap_or_else(Instant::now));
        self.all.iter().filter_map(|lane| lane.connection.deadline()).chain(dial).min()
    }
}
