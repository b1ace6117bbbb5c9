//! Fits a fetcher to its link and its quota, and publishes what limits it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::depth::{Demand, Depth};
use super::lanes::Lanes;
use super::limits::{DEPTH_REVIEW, IMMINENT_TIME};
use super::link::LinkEstimate;
use super::planner::Planner;
use super::quota::QuotaFit;
use super::sizes::LinkTraits;
use super::steady::Steady;
use crate::limits::MAX_THROTTLE;
use crate::metrics::{Bottleneck, BrokerGauges};
use crate::sync::lock;

pub(super) struct Pacing {
    pub link: LinkEstimate,
    pub depth: Depth,
    pub quota: QuotaFit,
    /// Lanes share one quota, so a throttle on one pauses all.
    paused_until: Option<Instant>,
    bottleneck: Steady<Option<Bottleneck>>,
    gauges: Arc<BrokerGauges>,
}

impl Pacing {
    pub(super) fn new(gauges: Arc<BrokerGauges>, min_bytes: usize, now: Instant) -> Self {
        Self {
            link: LinkEstimate::default(),
            depth: Depth::new(now),
            quota: QuotaFit::new(min_bytes, now),
            paused_until: None,
            bottleneck: Steady::new(None, now),
            gauges,
        }
    }

    pub(super) fn is_paused(&self) -> bool {
        self.paused_until.is_some()
    }

    /// Sends no Fetch before `until`.
    pub(super) fn pause(&mut self, until: Instant) {
        self.paused_until = self.paused_until.max(Some(until));
    }

    /// Pauses for as long as the broker's quota asks. The quota is then the limit, so extra lanes are given up.
    pub(super) fn throttle(&mut self, time: Duration, now: Instant) {
        let paused_already = self.paused_until.map_or(now, |until| until.max(now));
        let until = paused_already.max(now + time.min(MAX_THROTTLE));
        let added = until - paused_already;
        self.gauges.throttled_ms.fetch_add(added.as_millis() as u64, Relaxed);
        *lock(&self.gauges.throttled_until) = Some(until);
        self.paused_until = Some(until);
        self.depth.lower(until + DEPTH_REVIEW);
    }

    /// When a catch-up Fetch that is sent now should have been answered.
    pub(super) fn overdue_at(&self, now: Instant) -> Instant {
        now + IMMINENT_TIME.max(2 * self.link.round_trip().unwrap_or_default())
    }

    /// Takes in the time since the last step, and says what the planner should assume of the link.
    pub(super) fn advance(&mut self, planner: &Planner, now: Instant) -> LinkTraits {
        self.paused_until.take_if(|until| *until <= now);
        let is_distant = self.link.is_distant();
        match self.link.round_trip().filter(|_| is_distant) {
            Some(round_trip) => {
                self.depth.guess(self.link.likely_depth(), || planner.useful_depth(), now);
                self.depth.advance(round_trip, || planner.useful_depth(), now);
            }
            None => self.depth = Depth::new(now),
        }
        let reply_limit = [self.link.reply_limit(), self.quota.reply_limit()].into_iter().flatten().min();
        LinkTraits { is_distant, depth: self.depth.get(), reply_limit }
    }

    /// Notes how things stand once all Fetches have been sent.
    pub(super) fn observe(&mut self, planner: &Planner, lanes: &Lanes, now: Instant) {
        self.depth.set_demand(Demand {
            wants_more: planner.wants_more_lanes() && !self.is_paused(),
            fetches_in_flight: planner.catch_up_fetches(),
            is_dialling: lanes.is_dialling(),
        });
        let has_changed = self.bottleneck.observe(self.find_bottleneck(planner, lanes), now);
        if has_changed {
            self.gauges.bottleneck.store(self.bottleneck.get());
        }
        self.gauges.lanes.store(lanes.open(), Relaxed);
        self.gauges.bytes_in_flight.store(planner.bytes_in_flight(), Relaxed);
        if let Some(round_trip) = self.link.round_trip() {
            self.gauges.round_trip_ns.set(i64::try_from(round_trip.as_nanos()).unwrap_or(i64::MAX));
        }
    }

    fn find_bottleneck(&self, planner: &Planner, lanes: &Lanes) -> Option<Bottleneck> {
        if self.is_paused() {
            return Some(Bottleneck::Broker);
        }
        if planner.is_limited_by_workers() {
            return Some(Bottleneck::Handler);
        }
        let mut at_broker = 0;
        let mut on_link = 0;
        for lane in &lanes.all {
            match &lane.reply {
                Some(reply) if reply.has_begun() => on_link += 1,
                // Far away, the first byte takes a round trip however quick the broker is.
                Some(reply) if reply.is_expected() && self.link.is_distant() => on_link += 1,
                Some(_) if lane.plan.is_catching_up() => at_broker += 1,
                Some(_) | None => {}
            }
        }
        match (at_broker, on_link) {
            (0, 0) => None,
            _ if at_broker >= on_link => Some(Bottleneck::Broker),
            _ => Some(Bottleneck::Link),
        }
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        [self.paused_until, self.depth.deadline(), self.bottleneck.deadline()].into_iter().flatten().min()
    }
}

impl Drop for Pacing {
    fn drop(&mut self) {
        self.gauges.lanes.store(0, Relaxed);
        self.gauges.bytes_in_flight.store(0, Relaxed);
        self.gauges.bottleneck.store(None);
    }
}
