//! What the outbox knows of its connections: how long the way to the cluster is, and when each was last used.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::client::Peer;
use crate::produce::limits::{EXTRA_CONNECTION_TIME, LONG_LINK, LONG_ROUND_TRIP, LinkLimits, SHORT_LINK};

#[derive(Default)]
pub(super) struct ProduceLinks {
    /// When each connection last got a request while it was idle.
    last_sent: BTreeMap<Peer, Instant>,
    least_round_trip: Option<Duration>,
}

/// Whether this is one of the further connections that carry Produce requests.
fn is_extra(peer: Peer) -> bool {
    matches!(peer, Peer::Extra(_, number) if number < LONG_LINK.connections)
}

pub(super) fn carries_records(peer: Peer) -> bool {
    matches!(peer, Peer::Broker(_)) || is_extra(peer)
}

impl ProduceLinks {
    pub(super) fn limits(&self) -> LinkLimits {
        if self.least_round_trip.is_some_and(|time| time >= LONG_ROUND_TRIP) { LONG_LINK } else { SHORT_LINK }
    }

    pub(super) fn note_wanted(&mut self, peer: Peer, now: Instant) {
        self.last_sent.entry(peer).or_insert(now);
    }

    pub(super) fn note_sent(&mut self, peer: Peer, now: Instant) {
        self.last_sent.insert(peer, now);
    }

    /// The response to a pipelined request seems slower than it was, which leaves the least time as it is.
    pub(super) fn note_response(&mut self, peer: Peer, now: Instant) {
        if let Some(sent) = self.last_sent.get(&peer) {
            let time = now.saturating_duration_since(*sent);
            self.least_round_trip = Some(self.least_round_trip.map_or(time, |least| least.min(time)));
        }
    }

    /// Returns the further connections that are to be closed.
    pub(super) fn take_unused(&mut self, is_using: impl Fn(Peer) -> bool, now: Instant) -> Vec<Peer> {
        let is_unused = |peer: &Peer, sent: &mut Instant| {
            is_extra(*peer) && !is_using(*peer) && now >= *sent + EXTRA_CONNECTION_TIME
        };
        self.last_sent.extract_if(.., is_unused).map(|(peer, _)| peer).collect()
    }

    pub(super) fn deadlines(&self) -> impl Iterator<Item = Instant> {
        self.last_sent.iter().filter(|(peer, _)| is_extra(**peer)).map(|(_, sent)| *sent + EXTRA_CONNECTION_TIME)
    }
}
