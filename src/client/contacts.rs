//! Which brokers the conductor can talk to, and whom to try when a question finds nobody.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use super::View;
use crate::error::{Error, ErrorKind};
use crate::ids::{Address, BrokerId};
use crate::limits::{REPORT_INTERVAL, SECOND_OPINION};

/// The far end of one of the conductor's connections.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Peer {
    /// An entry of `bootstrap.servers`.
    Seed(usize),
    Broker(BrokerId),
    /// The coordinator, for commits.
    Offsets,
    /// The coordinator again, because it may hold a join for minutes.
    Membership,
}

impl Peer {
    pub(crate) fn is_general(self) -> bool {
        matches!(self, Self::Seed(_) | Self::Broker(_))
    }
}

pub(crate) struct Contacts {
    seeds: Vec<Address>,
    up: BTreeSet<Peer>,
    /// The last failure of each peer that is down, and the time of the first.
    down: BTreeMap<Peer, (Error, Instant)>,
    /// Since when a question has found no free connection, and how many have failed meanwhile.
    search: Option<(Instant, usize)>,
    /// Where in the list of brokers or seeds a search starts, so that processes spread out.
    offset: usize,
    /// Since when no broker has been connected.
    cut_off: Option<Instant>,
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
        if let Some((_, failures)) = self.search.as_mut().filter(|_| peer.is_general()) {
            *failures += 1;
        }
    }

    fn brokers_up(&self) -> usize {
        self.up.iter().filter(|peer| matches!(peer, Peer::Broker(_))).count()
    }

    /// Whom to dial. `is_needy` says that a question which any broker could answer has found no free connection.
    pub(crate) fn scouts(&mut self, view: &View, is_needy: bool, now: Instant) -> Vec<Peer> {
        self.search = is_needy.then(|| self.search.unwrap_or((now, 0)));
        self.down.retain(|peer, _| !matches!(peer, Peer::Broker(id) if !view.brokers.contains_key(id)));
        let mut scouts: Vec<_> = view.brokers.keys().map(|id| Peer::Broker(*id)).filter(|p| !self.is_up(*p)).collect();
        let turn = self.offset.wrapping_add(view.revision as usize) % scouts.len().max(1);
        scouts.rotate_left(turn);
        scouts.sort_by_key(|peer| self.is_down(*peer));
        let Some((since, failures)) = self.search else {
            // With two brokers to ask in turn, one that is cut off from its cluster cannot mislead for long.
            scouts.truncate(usize::from(self.brokers_up() < 2));
            return scouts;
        };
        let seeds = (0..self.seeds.len()).map(|index| Peer::Seed((index + self.offset) % self.seeds.len()));
        scouts.extend(seeds.filter(|peer| !self.is_up(*peer)));
        let waited = now.saturating_duration_since(since).div_duration_f32(SECOND_OPINION) as usize;
        scouts.truncate(waited + failures + usize::from(!self.up.iter().any(|peer| peer.is_general())));
        scouts
    }

    /// Why no broker is connected.
    pub(crate) fn unreachable(&self) -> Error {
        let mut causes = self.down.iter().filter(|(peer, _)| peer.is_general());
        let error = match causes.next_back() {
            Some((Peer::Broker(_), (cause, _))) if self.up.iter().any(|peer| peer.is_general()) => {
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
    pub(crate) fn trouble(&self, peer: Peer, now: Instant) -> Option<&Error> {
        self.down.get(&peer).filter(|(_, since)| now >= *since + REPORT_INTERVAL).map(|(error, _)| error)
    }
}
