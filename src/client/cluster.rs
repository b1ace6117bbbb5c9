//! What one client knows of its cluster: the metadata, the coordinator, and which brokers it can reach.
//!
//! This is a state machine with no socket or clock. The conductor and the producer each own one.

use std::collections::BTreeSet;
use std::time::Instant;

use super::{CloseReason, Contacts, CoordinatorLookup, Metadata, Peer, Request, View};
use crate::config::NetSettings;
use crate::ids::{Address, BrokerId};
use crate::metrics::Problem;
use crate::metrics::status::ProblemKind;
use crate::wire::CoordinatorType;

pub(crate) struct ClusterCache {
    pub contacts: Contacts,
    pub metadata: Metadata,
    /// Present if the client has a group.
    pub coordinator: Option<CoordinatorLookup>,
    /// The peers whose connections are to be closed, although their addresses still hold.
    hangups: BTreeSet<Peer>,
}

impl ClusterCache {
    /// `seed` must differ between processes, so that they do not all dial the same broker first.
    pub(crate) fn new(settings: &NetSettings, group: Option<String>, seed: u64, now: Instant) -> Self {
        Self {
            contacts: Contacts::new(settings.bootstrap.clone(), seed, now),
            metadata: Metadata::new(settings, now),
            coordinator: group
                .map(|group| CoordinatorLookup::new(group, CoordinatorType::Group, settings.retry_backoff, now)),
            hangups: BTreeSet::new(),
        }
    }

    pub(crate) fn view(&self) -> &View {
        &self.metadata.view
    }

    /// Where the peer is now. The dispatcher closes a connection to any other address.
    pub(crate) fn address(&self, peer: Peer) -> Option<&Address> {
        match peer {
            Peer::Seed(index) => self.contacts.seed(index),
            Peer::Broker(id) | Peer::Extra(id, _) => self.view().brokers.get(&id).map(|broker| &broker.address),
            Peer::Offsets | Peer::Membership => self.coordinator.as_ref()?.found(peer).map(|(_, address)| address),
        }
    }

    pub(crate) fn broker_id(&self, peer: Peer) -> Option<BrokerId> {
        match peer {
            Peer::Seed(_) => None,
            Peer::Broker(id) | Peer::Extra(id, _) => Some(id),
            Peer::Offsets | Peer::Membership => self.coordinator.as_ref()?.found(peer).map(|(id, _)| *id),
        }
    }

    /// Has the peer's connection closed, so that the next request goes on a new one.
    pub(crate) fn hang_up(&mut self, peer: Peer) {
        self.hangups.insert(peer);
    }

    pub(crate) fn is_hanging_up(&self, peer: Peer) -> bool {
        self.hangups.contains(&peer)
    }

    pub(crate) fn clear_hangups(&mut self) {
        self.hangups.clear();
    }

    /// Has the coordinator looked up again before `peer` is next dialled.
    pub(crate) fn doubt_coordinator(&mut self, peer: Peer, now: Instant) {
        if let Some(coordinator) = &mut self.coordinator {
            coordinator.doubt(peer, now);
        }
    }

    /// The brokers to dial for the cache's own requests. `needs_any_broker` adds a request of the caller's, which any
    /// broker could answer and which has found no idle connection.
    pub(crate) fn peers_wanted(&mut self, needs_any_broker: bool, now: Instant) -> Vec<Peer> {
        let is_overdue = needs_any_broker || self.due_times().any(|due| due <= now);
        self.contacts.candidates(&self.metadata.view, is_overdue, now)
    }

    /// The cache's next request, for a peer that is a seed or a broker.
    pub(crate) fn poll_request(&mut self, peer: Peer, now: Instant) -> Option<Request> {
        if let Some(request) = self.metadata.poll_request(peer, now) {
            return Some(Request::Metadata(request));
        }
        self.coordinator.as_mut()?.poll_request(peer, now).map(Request::FindCoordinator)
    }

    pub(crate) fn handle_connected(&mut self, peer: Peer) {
        self.contacts.handle_connected(peer);
    }

    pub(crate) fn handle_closed(&mut self, peer: Peer, reason: &CloseReason, now: Instant) {
        self.metadata.handle_closed(peer, now);
        self.contacts.handle_closed(peer, reason.error().cloned(), now);
        if let Some(coordinator) = &mut self.coordinator {
            coordinator.handle_closed(peer, now);
            if reason.error().is_some() && peer.is_coordinator() {
                coordinator.doubt(peer, now);
            }
        }
    }

    /// When the next request is due. One that is overdue waits for a connection, which wakes the thread itself.
    pub(crate) fn deadline(&self, now: Instant) -> Option<Instant> {
        self.due_times().filter(|due| *due > now).min()
    }

    pub(crate) fn problems(&self, now: Instant) -> impl Iterator<Item = Problem> {
        let of_metadata = self.metadata.problems(now).map(|text| Problem::new(ProblemKind::NoLeader, text));
        let refusal = self.coordinator.as_ref().and_then(CoordinatorLookup::problem);
        of_metadata.chain(refusal.map(|error| Problem::new(ProblemKind::Refused, error)))
    }

    fn due_times(&self) -> impl Iterator<Item = Instant> {
        self.coordinator.as_ref().and_then(CoordinatorLookup::deadline).into_iter().chain([self.metadata.deadline()])
    }
}
