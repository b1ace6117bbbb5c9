//! Finds the coordinator of a group, or of a transactional id.

use std::collections::BTreeSet;
use std::time::Instant;

use super::Peer;
use crate::config::Backoff;
use crate::error::Error;
use crate::ids::{Address, BrokerId};
use crate::limits::{REPORTED_FAILURES, SECOND_OPINION};
use crate::wire::{
    Api, Code, CoordinatorType, FindCoordinatorRequest, FindCoordinatorResponse, Remedy, refusal, remedy,
};

pub(crate) struct CoordinatorLookup {
    request: FindCoordinatorRequest,
    backoff: Backoff,
    found: Option<(BrokerId, Address)>,
    /// Each connection doubts the answer by itself, so that a failed commit does not cut a join short.
    doubters: BTreeSet<Peer>,
    /// When to send the next FindCoordinator.
    due: Option<Instant>,
    /// The peer that has the newest request.
    asked: Option<Peer>,
    /// The number of lookups since the coordinator last accepted a request.
    tries: u32,
    refused: Option<Code>,
}

impl CoordinatorLookup {
    pub(crate) fn new(key: String, key_type: CoordinatorType, backoff: Backoff, now: Instant) -> Self {
        Self {
            request: FindCoordinatorRequest { key, key_type },
            backoff,
            found: None,
            doubters: BTreeSet::new(),
            due: Some(now),
            asked: None,
            tries: 0,
            refused: None,
        }
    }

    /// The coordinator, unless `peer`'s connection has had reason to doubt it since it was found.
    pub(crate) fn found(&self, peer: Peer) -> Option<&(BrokerId, Address)> {
        self.found.as_ref().filter(|_| !self.doubters.contains(&peer))
    }

    pub(crate) fn doubt(&mut self, peer: Peer, now: Instant) {
        self.doubters.insert(peer);
        self.due.get_or_insert(now + self.backoff.eager(self.tries));
    }

    /// Plans a lookup because the coordinator is slow. If it has frozen, only another broker can say who took over.
    pub(crate) fn check_later(&mut self, now: Instant) {
        self.due.get_or_insert(now + SECOND_OPINION);
    }

    /// The coordinator has accepted a request.
    pub(crate) fn confirm(&mut self) {
        self.tries = 0;
    }

    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.due
    }

    pub(crate) fn poll_request(&mut self, peer: Peer, now: Instant) -> Option<FindCoordinatorRequest> {
        if self.due.is_none_or(|due| now < due) {
            return None;
        }
        self.due = Some(now + SECOND_OPINION);
        self.asked = Some(peer);
        self.tries = self.tries.saturating_add(1);
        Some(self.request.clone())
    }

    pub(crate) fn handle_closed(&mut self, peer: Peer, now: Instant) {
        if self.asked == Some(peer) {
            self.asked = None;
            self.due = Some(now);
        }
    }

    pub(crate) fn handle_response(&mut self, response: FindCoordinatorResponse, now: Instant) -> Result<(), Error> {
        self.asked = None;
        self.refused = Some(response.error_code).filter(|code| code.is_error());
        match self.refused {
            Some(code) if remedy(Api::FindCoordinator, code) == Remedy::Stop => {
                self.due = None;
                return Err(refusal(Api::FindCoordinator, code));
            }
            Some(_) => self.due = Some(now + self.backoff.eager(self.tries)),
            None => {
                tracing::debug!(broker = response.node_id.0, address = %response.address, "found the coordinator");
                self.found = Some((response.node_id, response.address));
                self.due = None;
                self.doubters.clear();
            }
        }
        Ok(())
    }

    pub(crate) fn problem(&self) -> Option<Error> {
        self.refused.filter(|_| self.tries > REPORTED_FAILURES).map(|code| refusal(Api::FindCoordinator, code))
    }
}
