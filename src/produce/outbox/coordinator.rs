//! A producer's way to one coordinator: where it is, the one request that it has, and when to try again.

use std::collections::BTreeSet;
use std::time::Instant;

use crate::client::{ClusterCache, CoordinatorLookup, Peer};
use crate::config::Backoff;
use crate::error::Error;
use crate::limits::SECOND_OPINION;
use crate::produce::limits::brief_backoff;
use crate::wire::{Code, CoordinatorType, FindCoordinatorRequest, FindCoordinatorResponse};

/// The lookup keeps doubts apart by connection, and here there is only one.
const DOUBTER: Peer = Peer::Offsets;

pub(super) struct CoordinatorLine {
    lookup: CoordinatorLookup,
    /// The number of its connection to whichever broker is the coordinator. No Produce uses it.
    connection: u8,
    backoff: Backoff,
    /// The peers that have yet to answer a FindCoordinator.
    asked: BTreeSet<Peer>,
    in_flight: Option<(Peer, Instant)>,
    failures: u32,
    retry_at: Option<Instant>,
}

impl CoordinatorLine {
    pub(super) fn new(key: String, key_type: CoordinatorType, backoff: Backoff, now: Instant) -> Self {
        Self {
            lookup: CoordinatorLookup::new(key, key_type, backoff, now),
            connection: u8::MAX - key_type as u8,
            backoff,
            asked: BTreeSet::new(),
            in_flight: None,
            failures: 0,
            retry_at: None,
        }
    }

    pub(super) fn peer(&self) -> Option<Peer> {
        self.lookup.found(DOUBTER).map(|(broker, _)| Peer::Extra(*broker, self.connection))
    }

    pub(super) fn is_busy(&self) -> bool {
        self.in_flight.is_some()
    }

    pub(super) fn is_open_on(&self, peer: Peer, now: Instant) -> bool {
        self.peer() == Some(peer) && !self.is_busy() && self.retry_at.is_none_or(|time| time <= now)
    }

    pub(super) fn note_sent(&mut self, peer: Peer, now: Instant) {
        self.in_flight = Some((peer, now));
        self.retry_at = None;
    }

    /// Takes the code of a response. `is_retry` says that the request will be made again.
    pub(super) fn note_answer(&mut self, code: Code, is_retry: bool, now: Instant) {
        self.in_flight = None;
        let has_moved =
            matches!(code, Code::COORDINATOR_NOT_AVAILABLE | Code::NOT_COORDINATOR | Code::REQUEST_TIMED_OUT);
        if has_moved {
            self.lookup.doubt(DOUBTER, now);
        } else {
            self.lookup.confirm();
        }
        if !is_retry {
            self.failures = 0;
            return;
        }
        self.failures = self.failures.saturating_add(1);
        let delay = match code {
            Code::CONCURRENT_TRANSACTIONS | Code::ILLEGAL_GENERATION | Code::STALE_MEMBER_EPOCH => {
                brief_backoff(self.failures)
            }
            _ => self.backoff.eager(self.failures),
        };
        self.retry_at = Some(now + delay);
    }

    /// If a coordinator has frozen, only another broker can say who took over.
    pub(super) fn watch(&mut self, is_needed: bool, cluster: &mut ClusterCache, now: Instant) {
        let current = self.peer();
        match (self.in_flight, current) {
            (Some((peer, _)), Some(current)) if peer != current => cluster.hang_up(peer),
            (Some((_, sent)), _) if now >= sent + SECOND_OPINION => self.lookup.check_later(now),
            (None, Some(current)) if is_needed && !cluster.contacts.is_up(current) => {
                self.lookup.check_later(now);
                if cluster.address(current).is_none() {
                    cluster.metadata.hurry(now);
                }
            }
            _ => {}
        }
    }

    pub(super) fn is_lookup_due(&self, now: Instant) -> bool {
        self.lookup.deadline().is_some_and(|due| due <= now)
    }

    pub(super) fn poll_lookup(&mut self, peer: Peer, now: Instant) -> Option<FindCoordinatorRequest> {
        let request = self.lookup.poll_request(peer, now)?;
        self.asked.insert(peer);
        Some(request)
    }

    pub(super) fn has_asked(&self, peer: Peer) -> bool {
        self.asked.contains(&peer)
    }

    pub(super) fn handle_lookup(
        &mut self,
        peer: Peer,
        response: FindCoordinatorResponse,
        now: Instant,
    ) -> Result<(), Error> {
        self.asked.remove(&peer);
        self.lookup.handle_response(response, now)
    }

    /// Returns whether a request was lost. The coordinator may still carry it out.
    pub(super) fn handle_closed(&mut self, peer: Peer, has_failed: bool, now: Instant) -> bool {
        self.asked.remove(&peer);
        self.lookup.handle_closed(peer, now);
        if has_failed && self.peer() == Some(peer) {
            self.lookup.doubt(DOUBTER, now);
        }
        self.in_flight.take_if(|(own, _)| *own == peer).is_some()
    }

    pub(super) fn deadline(&self, now: Instant) -> Option<Instant> {
        self.lookup.deadline().into_iter().chain(self.retry_at).filter(|time| *time > now).min()
    }

    pub(super) fn problem(&self) -> Option<Error> {
        self.lookup.problem()
    }
}
