//! Which brokers a client can reach, and which to dial when a request finds no idle connection.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use super::View;
use crate::error::{Error, ErrorKind};
use crate::ids::{Address, BrokerId};
use crate::limits::{REPORT_INTERVAL, SECOND_OPINION};

/// The far end of one of a client's connections.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Peer {
    /// An entry of `bootstrap.servers`.
    Seed(usize),
    Broker(BrokerId),
    /// One of a producer's further connections to a broker, numbered from 1.
    Extra(BrokerId, u8),
    /// The coordinator, for commits and their lookup.
    Offsets,
    /// The coordinator again, because it may hold a join for minutes.
    Membership,
}

impl Peer {
    pub(crate) fn is_coordinator(self) -> bool {
        matches!(self, Self::Offsets | Self::Membership)
    }
}

pub(crate) struct Contacts {
    seeds: Vec<Address>,
    up: BTreeSet<Peer>,
    /// The last failure of each peer that is down, and the time of the first.
    down: BTreeMap<Peer, (Error, Instant)>,
    search: Option<BrokerSearch>,
    /// Where in the list of brokers or seeds a search starts, so that processes spread out.
    offset: usize,
    /// Since when no broker has been connected.
    cut_off: Option<Instant>,
}

/// A request that any broker could answer is waiting for an idle connection.
#[derive(Clone, Copy)]
struct BrokerSearch {
    since: Instant,
    /// The number of connections that have failed meanwhile.
    failures: usize,
}

impl Contacts {
    pub(crate) fn new(seeds: Vec<Address>, seed: u64, now: Instant) -> Self {
        let offset = usize::from(seed as u16);
        Self { seeds, up: BTreeSet::new(), down: BTreeMap::new(), search: None, offset, cut_off: Some(now) }
    }

    pub(crate) fn is_up(&self, peer: Peer) -> bool {
        self.up.contains(&peer)
    }

    pub(crate) fn is_down(&self, peer: Peer) -> bool {
        self.down.contains_key(&peer)
    }

    pub(crate) fn cut_off_since(&self) -> Option<Instant> {
        self.cut_off
    }

    /// Seeds are let go once they have led to a broker.
    pub(crate) fn seed(&self, index: usize) -> Option<&Address> {
        self.seeds.get(index).filter(|_| self.cut_off.is_some() || self.search.is_some())
    }

    pub(crate) fn handle_connected(&mut self, peer: Peer) {
        self.up.insert(peer);
        self.down.remove(&peer);
        if let Peer::Broker(_) = peer {
            self.cut_off = None;
        }
    }

    pub(crate) fn handle_closed(&mut self, peer: Peer, error: Option<Error>, now: Instant) {
        self.up.remove(&peer);
        if self.brokers_up() == 0 {
            self.cut_off.get_or_insert(now);
        }
        let Some(error) = error else { return };
        let since = self.down.get(&peer).map_or(now, |(_, since)| *since);
        self.down.insert(peer, (error, since));
        if !peer.is_coordinator()
            && let Some(search) = &mut self.search
        {
            search.failures += 1;
        }
    }

    fn brokers_up(&self) -> usize {
        self.up.iter().filter(|peer| matches!(peer, Peer::Broker(_))).count()
    }

    fn has_seed_or_broker_up(&self) -> bool {
        self.up.iter().any(|peer| !peer.is_coordinator())
    }

    /// The peers to dial. `is_overdue` says that a request which any broker could answer has found no idle connection.
    ///
    /// A search starts with one peer, and adds another for each failure and for each `SECOND_OPINION` that it lasts.
    pub(super) fn candidates(&mut self, view: &View, is_overdue: bool, now: Instant) -> Vec<Peer> {
        self.search = is_overdue.then(|| self.search.unwrap_or(BrokerSearch { since: now, failures: 0 }));
        self.down
            .retain(|peer, _| !matches!(peer, Peer::Broker(id) | Peer::Extra(id, _) if !view.brokers.contains_key(id)));
        let brokers = view.brokers.keys().map(|id| Peer::Broker(*id));
        let mut candidates: Vec<_> = brokers.filter(|peer| !self.is_up(*peer)).collect();
        let first = self.offset.wrapping_add(view.revision as usize) % candidates.len().max(1);
        candidates.rotate_left(first);
        candidates.sort_by_key(|peer| self.is_down(*peer));
        let Some(search) = self.search else {
            // With two brokers to ask in turn, one that is cut off from its cluster cannot mislead for long.
            candidates.truncate(usize::from(self.brokers_up() < 2));
            return candidates;
        };
        let seeds = (0..self.seeds.len()).map(|index| Peer::Seed((index + self.offset) % self.seeds.len()));
        candidates.extend(seeds.filter(|peer| !self.is_up(*peer)));
        let waits = now.saturating_duration_since(search.since).div_duration_f32(SECOND_OPINION) as usize;
        candidates.truncate(waits + search.failures + usize::from(!self.has_seed_or_broker_up()));
        candidates
    }

    /// Why no broker is connected.
    pub(crate) fn unreachable(&self) -> Error {
        let mut causes = self.down.iter().filter(|(peer, _)| !peer.is_coordinator());
        let error = match causes.next_back() {
            Some((Peer::Broker(_), (cause, _))) if self.has_seed_or_broker_up() => {
                format!("cannot reach the address that the cluster advertises (advertised.listeners): {cause}")
            }
            Some((_, (cause, _))) => format!("cannot reach the cluster: {cause}"),
            None => {
                let seeds: Vec<_> = self.seeds.iter().map(Address::to_string).collect();
                format!("cannot reach the cluster: no answer yet from {}", seeds.join(", "))
            }
        };
        Error::new(ErrorKind::Unreachable, error)
    }

    /// The failure of a peer that has been down for more than a moment.
    pub(crate) fn lasting_failure(&self, peer: Peer, now: Instant) -> Option<&Error> {
        self.down.get(&peer).filter(|(_, since)| now >= *since + REPORT_INTERVAL).map(|(error, _)| error)
    }
}
