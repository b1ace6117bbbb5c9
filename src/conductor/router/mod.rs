//! Keeps each partition's cursor with the fetcher of the broker that serves it, or says why it is not.
//!
//! Each ownership has a route, and the route's cursor is in one of three places:
//!
//! | Place | Meaning | Leaves it when |
//! | --- | --- | --- |
//! | `Nowhere` | The worker has not asked to read yet, or reading has failed for good | The worker asks to read |
//! | `Home` | The router holds it, while it finds the start, the leader, or whether the log was truncated | Nothing is left to look up, and the broker is connected |
//! | `Lent` | A fetcher holds it | The fetcher returns it: refused, unreachable, redirected or recalled |
//!
//! The invariants are:
//!
//! - A generation has one cursor, so no two fetchers read the same records for a worker.
//! - A cursor of an older generation is dropped when it returns, and so is a response to an older lookup.
//! - A position read under one leader epoch is validated before it is fetched under another.
//! - A partition whose cursor is not lent shows why in its `waiting`.

#[cfg(test)]
mod follower_tests;
mod lookups;
mod route;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use self::lookups::{Lookups, commits, epoch_ends, inherit_finished, listed_offsets, log_commits};
use self::route::{CursorPlace, Home, Need, Route, StartStep};
use crate::channel::{Cursor, Generation, Origin, Return, Stamp};
use crate::client::{Contacts, Peer, Request, View};
use crate::config::{Settings, Source};
use crate::error::Error;
use crate::ids::{Address, BrokerId, NO_EPOCH, Position, TopicId};
use crate::limits::{METADATA_INTERVAL, MISSING_GRACE, NAMED_PARTITIONS, NEWER_EPOCH_WAIT, REPORTED_FAILURES};
use crate::metrics::status::Counters;
use crate::partition::{OwnershipId, Partition, Start, Waiting};
use crate::sync::lock;
use crate::wire::{
    Api, Code, ListOffsetsResponse, OffsetFetchResponse, OffsetForLeaderEpochResponse, Remedy, Versions, refusal,
    remedy,
};

/// What the conductor must do for the router, in order.
pub(crate) enum Dispatch {
    Lend(BrokerId, Cursor),
    Recall(BrokerId, OwnershipId),
    /// A chunk without records, for the partition's worker: where reading goes on, or why it cannot.
    Marker(Partition, Stamp, Result<Position, Error>),
    RefreshMetadata,
    DoubtCoordinator,
}

pub(crate) struct Router {
    settings: Arc<Settings>,
    routes: BTreeMap<OwnershipId, Route>,
    /// The routes whose cursors are here.
    home: BTreeSet<OwnershipId>,
    /// How many cursors each broker's fetcher holds.
    lent: BTreeMap<BrokerId, usize>,
    /// Each broker's address in the last view.
    addresses: BTreeMap<BrokerId, Address>,
    /// The peers that cursors at home wait for, each with the routes that have a lookup for it. `advance` fills it.
    waiting: BTreeMap<Peer, Vec<OwnershipId>>,
    deadline: Option<Instant>,
    lookups: Lookups,
    dispatches: Vec<Dispatch>,
    counters: Counters,
}

impl Router {
    pub(crate) fn new(settings: Arc<Settings>) -> Self {
        Self {
            settings,
            routes: BTreeMap::new(),
            home: BTreeSet::new(),
            lent: BTreeMap::new(),
            addresses: BTreeMap::new(),
            waiting: BTreeMap::new(),
            deadline: None,
            lookups: Lookups::default(),
            dispatches: Vec::new(),
            counters: Counters::default(),
        }
    }

    pub(crate) fn add(&mut self, partition: Partition, topic_id: TopicId, fallback: Option<Start>) {
        partition.shared().cursor.waiting.store(Some(Waiting::Assigning));
        let route = Route {
            partition,
            topic_id,
            fallback,
            generation: Generation::default(),
            place: CursorPlace::Nowhere,
            seen: (None, NO_EPOCH),
            last_leader: None,
            follower: None,
            failures: 0,
            trouble: None,
        };
        self.routes.insert(route.partition.id(), route);
    }

    pub(crate) fn remove(&mut self, ownership: OwnershipId) {
        self.recall(ownership);
        self.replace(ownership, CursorPlace::Nowhere);
        self.routes.remove(&ownership);
    }

    /// Starts a generation with a cursor of its own. The old one fetches for nobody, and is dropped when it returns.
    pub(crate) fn handle_read(&mut self, ownership: OwnershipId, generation: Generation, origin: Origin) {
        self.recall(ownership);
        let Some(route) = self.routes.get_mut(&ownership) else { return };
        let is_first_read = route.partition.shared().worker.start.get().is_none();
        let handed_over = lock(&route.partition.shared().conductor.handed_over).filter(|_| is_first_read);
        route.generation = generation;
        route.failures = 0;
        let mut home =
            Home::new(Cursor::new(route.partition.clone(), generation, Position::at(0)), StartStep::Ready, true);
        let outcome = match origin {
            Origin::Resume(position) => {
                home.cursor.position = position;
                home.owes_jump = false;
                Ok(())
            }
            Origin::Start(Start::Committed) if self.settings.group.id.is_none() => {
                home.aim_without_commit(route.fallback, self.settings.fetch.reset)
            }
            Origin::Start(Start::Offset(offset))
                if let Some(done) = handed_over.filter(|done| done.offset == offset) =>
            {
                home.go_on_from(done);
                Ok(())
            }
            Origin::Start(start) => home.aim(start, true),
        };
        self.replace(ownership, CursorPlace::Home(home));
        if let Err(error) = outcome {
            self.fail_partition(ownership, error);
        }
    }

    pub(crate) fn handle_return(&mut self, cursor: Cursor, why: Return, now: Instant) {
        let ownership = cursor.partition.id();
        let Some(route) = self.routes.get_mut(&ownership).filter(|route| route.generation == cursor.generation())
        else {
            return;
        };
        let CursorPlace::Lent { broker, since, from, .. } = route.place else { return };
        if cursor.position.offset != from || now >= since + METADATA_INTERVAL {
            route.failures = 0;
            route.trouble = None;
        }
        let from_follower = route.follower.take().is_some();
        let mut step = StartStep::Ready;
        let mut refused = None;
        match why {
            Return::Redirected(replica) if replica != broker && !from_follower => {
                route.follower = Some((replica, now + self.settings.net.metadata_max_age.max(METADATA_INTERVAL)));
            }
            Return::Refused(code, _) if !from_follower && remedy(Api::Fetch, code) == Remedy::ResetOffset => {
                step = StartStep::Floor { sought: false };
            }
            Return::Refused(code, _) if !from_follower => refused = Some(code),
            _ => {}
        }
        let is_routine = why == Return::Surrendered || route.follower.is_some();
        self.replace(ownership, CursorPlace::Home(Home::new(cursor, step, false)));
        match refused {
            Some(code) => self.handle_refusal(ownership, Peer::Broker(broker), Api::Fetch, code, now),
            None if is_routine => {}
            None => {
                self.back_off(ownership, now);
                self.dispatches.push(Dispatch::RefreshMetadata);
            }
        }
    }

    fn handle_refusal(&mut self, ownership: OwnershipId, peer: Peer, api: Api, code: Code, now: Instant) {
        let error = match peer {
            Peer::Broker(broker) => refusal(api, code).on_broker(broker),
            _ => refusal(api, code),
        };
        match remedy(api, code) {
            Remedy::Stop => return self.fail_partition(ownership, error),
            Remedy::FindCoordinator => self.dispatches.push(Dispatch::DoubtCoordinator),
            _ if !peer.is_coordinator() => self.dispatches.push(Dispatch::RefreshMetadata),
            _ => {}
        }
        if let Some(route) = self.routes.get_mut(&ownership) {
            route.trouble = Some(error.in_partition(route.partition.name()));
        }
        self.back_off(ownership, now);
    }

    fn back_off(&mut self, ownership: OwnershipId, now: Instant) {
        if let Some(Route { place: CursorPlace::Home(home), failures, .. }) = self.routes.get_mut(&ownership) {
            *failures = failures.saturating_add(1);
            home.not_before = Some(now + self.settings.net.retry_backoff.eager(*failures));
        }
    }

    /// The error reaches the worker behind all that was fetched before it.
    fn fail_partition(&mut self, ownership: OwnershipId, error: Error) {
        let former = self.replace(ownership, CursorPlace::Nowhere);
        if let CursorPlace::Home(Home { mut cursor, .. }) = former {
            let stamp = cursor.stamp();
            let error = error.in_partition(cursor.partition.name());
            self.dispatches.push(Dispatch::Marker(cursor.partition, stamp, Err(error)));
        }
    }

    fn recall(&mut self, ownership: OwnershipId) {
        if let Some(Route { place: CursorPlace::Lent { broker, recalled, .. }, .. }) = self.routes.get_mut(&ownership)
            && !*recalled
        {
            *recalled = true;
            self.dispatches.push(Dispatch::Recall(*broker, ownership));
        }
    }

    /// Every change of place goes through here, which keeps the indexes and the partition's shared state true.
    fn replace(&mut self, ownership: OwnershipId, place: CursorPlace) -> CursorPlace {
        let Some(route) = self.routes.get_mut(&ownership) else { return CursorPlace::Nowhere };
        let old = std::mem::replace(&mut route.place, place);
        let shared = route.partition.shared();
        if let CursorPlace::Lent { broker, .. } = old {
            self.lent.entry(broker).and_modify(|count| *count -= 1);
        }
        self.home.remove(&ownership);
        match route.place {
            CursorPlace::Lent { broker, .. } => {
                *self.lent.entry(broker).or_default() += 1;
                shared.cursor.broker.set(broker.0.into());
                shared.cursor.waiting.store(None);
            }
            CursorPlace::Home(_) | CursorPlace::Nowhere => {
                if let CursorPlace::Home(_) = route.place {
                    self.home.insert(ownership);
                }
                shared.cursor.broker.clear();
                shared.cursor.waiting.store(Some(Waiting::Offset));
            }
        }
        old
    }

    /// Recalls the cursors that new metadata shows to be in the wrong place.
    pub(crate) fn handle_view(&mut self, view: &View, now: Instant) {
        let addresses = view.brokers.iter().map(|(id, broker)| (*id, broker.address.clone())).collect();
        let before = std::mem::replace(&mut self.addresses, addresses);
        let is_misplaced = |route: &Route| {
            let CursorPlace::Lent { broker, .. } = route.place else { return false };
            let Some(known) = view.leadership(route.partition.name(), route.topic_id) else { return false };
            (known.leader, known.epoch) != route.seen
                || before.get(&broker).is_some_and(|address| self.addresses.get(&broker) != Some(address))
                || route.follower.is_some_and(|(id, until)| until <= now || !known.replicas.contains(&id))
        };
        let misplaced: Vec<_> =
            self.routes.iter().filter(|(_, route)| is_misplaced(route)).map(|(ownership, _)| *ownership).collect();
        for ownership in misplaced {
            self.recall(ownership);
        }
    }

    /// Lends the cursors that are ready, and sorts the rest by whom they wait for.
    pub(crate) fn advance(&mut self, view: &View, contacts: &Contacts, now: Instant) {
        self.waiting.clear();
        self.deadline = None;
        let mut lacks_metadata = false;
        for ownership in self.home.iter().copied().collect::<Vec<_>>() {
            match self.advance_one(ownership, view, contacts, now) {
                Ok(broker) => self.lend(ownership, broker, now),
                Err(why) => {
                    lacks_metadata |= matches!(why, Waiting::Topic | Waiting::Leader | Waiting::Broker);
                    self.routes[&ownership].partition.shared().cursor.waiting.store(Some(why));
                }
            }
        }
        if lacks_metadata {
            self.dispatches.push(Dispatch::RefreshMetadata);
        }
    }

    fn advance_one(
        &mut self,
        ownership: OwnershipId,
        view: &View,
        contacts: &Contacts,
        now: Instant,
    ) -> Result<BrokerId, Waiting> {
        let route = self.routes.get_mut(&ownership).ok_or(Waiting::Topic)?;
        let CursorPlace::Home(home) = &mut route.place else { return Err(Waiting::Topic) };
        let known = view.leadership(route.partition.name(), route.topic_id).ok_or(Waiting::Topic)?;
        if route.seen != (known.leader, known.epoch) {
            route.seen = (known.leader, known.epoch);
            route.failures = 0;
            route.follower = None;
            home.ticket = None;
            home.not_before = None;
            if let Some(leader) = known.leader {
                if route.last_leader.is_some_and(|former| former != leader) {
                    self.counters.leader_moves += 1;
                }
                route.last_leader = Some(leader);
            }
        }
        // A commit can be newer than this process's metadata. The leader named there may be deposed, and its answers
        // would make a good offset look out of range.
        if (0..home.cursor.position.epoch).contains(&known.epoch) {
            let since = *home.ahead_since.get_or_insert(now);
            if now < since + NEWER_EPOCH_WAIT {
                return Err(Waiting::Leader);
            }
        }
        let need = home.need(known.epoch, self.settings.run.until_end, self.settings.fetch.read_committed);
        // A follower that cannot be used sends the cursor back to the leader, but not in a tight loop.
        let is_unfit =
            |id| !view.brokers.contains_key(&id) || !known.replicas.contains(&id) || contacts.is_down(Peer::Broker(id));
        if let Some((id, _)) = route.follower
            && is_unfit(id)
        {
            route.follower = None;
            self.waiting.entry(Peer::Broker(id)).or_default();
            route.failures = route.failures.saturating_add(1);
            home.not_before = Some(now + self.settings.net.retry_backoff.eager(route.failures));
        }
        let leader = known.leader.filter(|id| view.brokers.contains_key(id));
        let (peer, why) = match (home.step, need) {
            (StartStep::Commit, _) => (Peer::Offsets, Waiting::Commit),
            (_, Some(Need::Epoch)) => (Peer::Broker(leader.ok_or(Waiting::Leader)?), Waiting::Validation),
            (_, Some(_)) => (Peer::Broker(leader.ok_or(Waiting::Leader)?), Waiting::Offset),
            (_, None) => {
                (Peer::Broker(route.follower.map(|(id, _)| id).or(leader).ok_or(Waiting::Leader)?), Waiting::Leader)
            }
        };
        let lookups = self.waiting.entry(peer).or_default();
        home.not_before.take_if(|time| *time <= now);
        if let Some(time) = home.not_before {
            self.deadline = Some(self.deadline.map_or(time, |earliest| earliest.min(time)));
            return Err(if !peer.is_coordinator() && contacts.is_down(peer) { Waiting::Broker } else { why });
        }
        match peer {
            Peer::Broker(_) if !contacts.is_up(peer) => return Err(Waiting::Broker),
            Peer::Broker(broker) if need.is_none() => return Ok(broker),
            _ if home.ticket.is_none() => lookups.push(ownership),
            _ => {}
        }
        Err(why)
    }

    fn lend(&mut self, ownership: OwnershipId, broker: BrokerId, now: Instant) {
        let Some(Route { place: CursorPlace::Home(home), seen: (_, epoch), topic_id, .. }) =
            self.routes.get_mut(&ownership)
        else {
            return;
        };
        home.cursor.leader_epoch = *epoch;
        home.cursor.topic_id = *topic_id;
        let lent = CursorPlace::Lent { broker, since: now, from: home.cursor.position.offset, recalled: false };
        let former = self.replace(ownership, lent);
        if let CursorPlace::Home(Home { mut cursor, owes_jump, .. }) = former {
            let Cursor { partition, position, .. } = &cursor;
            tracing::debug!(
                topic = partition.topic(),
                partition = partition.index(),
                offset = position.offset,
                broker = broker.0,
                "fetching"
            );
            if owes_jump {
                partition.shared().conductor.first_fetched.set(position.offset);
                self.dispatches.push(Dispatch::Marker(cursor.partition.clone(), cursor.stamp(), Ok(cursor.position)));
            }
            self.dispatches.push(Dispatch::Lend(broker, cursor));
        }
    }

    /// Call it after `advance`, for a connection that is idle. Partitions that need another request wait their turn.
    pub(crate) fn poll_request(&mut self, peer: Peer, versions: &Versions, now: Instant) -> Option<Request> {
        let mut lookup = self.lookups.begin();
        for ownership in std::mem::take(self.waiting.get_mut(&peer)?) {
            if let Some(route) = self.routes.get_mut(&ownership) {
                lookup.add(route, peer, &self.settings);
            }
        }
        let request = self.lookups.send(lookup, peer, &self.settings)?;
        // As in Java, a position goes unchecked where the leader cannot check it, as if the leader knew no such epoch.
        if matches!(request, Request::OffsetForLeaderEpoch(_)) && versions.best(Api::OffsetForLeaderEpoch).is_none() {
            self.finish_lookup(peer, Api::OffsetForLeaderEpoch, |_| Some((Code::NONE, Position::at(-1))), now);
            self.deadline = Some(now);
            return None;
        }
        Some(request)
    }

    pub(crate) fn handle_offsets(&mut self, peer: Peer, reply: ListOffsetsResponse, now: Instant) {
        let answers = listed_offsets(reply);
        self.finish_lookup(peer, Api::ListOffsets, |route| answers.get(route.partition.name()).copied(), now);
    }

    pub(crate) fn handle_epochs(&mut self, peer: Peer, reply: OffsetForLeaderEpochResponse, now: Instant) {
        let answers = epoch_ends(reply);
        self.finish_lookup(peer, Api::OffsetForLeaderEpoch, |route| answers.get(route.partition.name()).copied(), now);
    }

    pub(crate) fn handle_commits(&mut self, reply: OffsetFetchResponse, view: &View, now: Instant) {
        let answer = commits(&reply);
        let asked = self.lookups.asked(Peer::Offsets).iter().filter_map(|ownership| self.routes.get(ownership));
        let cluster_id = view.cluster_id.as_deref().unwrap_or_default();
        inherit_finished(asked.clone(), &reply, cluster_id, self.settings.group.id.as_deref().unwrap_or_default());
        let found = asked.filter_map(|route| {
            let (code, commit) = answer(route)?;
            (!code.is_error()).then_some((route, commit.offset))
        });
        log_commits(&found.collect::<Vec<_>>(), matches!(self.settings.run.source, Source::Subscription(_)));
        self.finish_lookup(Peer::Offsets, Api::OffsetFetch, answer, now);
    }

    pub(crate) fn handle_closed(&mut self, peer: Peer, now: Instant) {
        self.finish_lookup(peer, Api::ListOffsets, |_| None, now);
    }

    /// A partition that the reply leaves out is asked about again: silence never means that there is no offset.
    fn finish_lookup(
        &mut self,
        peer: Peer,
        api: Api,
        answer: impl Fn(&Route) -> Option<(Code, Position)>,
        now: Instant,
    ) {
        let Some(lookup) = self.lookups.finish(peer) else { return };
        for ownership in lookup.ownerships {
            let Some(route) = self.routes.get_mut(&ownership) else { continue };
            let CursorPlace::Home(home) = &mut route.place else { continue };
            if home.ticket != Some(lookup.ticket) {
                continue;
            }
            home.ticket = None;
            let may_be_absent = match (lookup.need, home.step) {
                (None | Some(Need::Epoch), _) => true,
                (Some(need), step) => need != Need::StopOffset && matches!(step, StartStep::Find(0..)),
            };
            match answer(route) {
                Some((code, _)) if code.is_error() => self.handle_refusal(ownership, peer, api, code, now),
                Some((_, found)) if found.offset >= 0 || may_be_absent => {
                    if let Err(error) = self.apply(ownership, lookup.need, found) {
                        self.fail_partition(ownership, error);
                    }
                }
                _ => self.back_off(ownership, now),
            }
        }
    }

    fn apply(&mut self, ownership: OwnershipId, need: Option<Need>, found: Position) -> Result<(), Error> {
        let Some(Route { place: CursorPlace::Home(home), partition, fallback, seen, .. }) =
            self.routes.get_mut(&ownership)
        else {
            return Ok(());
        };
        let reset = self.settings.fetch.reset;
        let shared = partition.shared();
        let (news, counter) = match need {
            None if found.offset < 0 => return home.aim_without_commit(*fallback, reset),
            None => {
                shared.conductor.committed.set(found.offset);
                home.go_on_from(found);
                return Ok(());
            }
            Some(Need::StopOffset) => {
                shared.conductor.stop_offset.set(found.offset);
                shared.cursor.end.set(found.offset);
                return Ok(());
            }
            Some(Need::Epoch) => (home.handle_epoch(found, seen.1, reset)?, &mut self.counters.truncations),
            Some(Need::Offset { .. }) => (home.handle_offset(found, reset)?, &mut self.counters.gaps),
        };
        if let Some(news) = news {
            tracing::warn!("{partition}: {news}");
            shared.forget_ends();
            *counter += 1;
        }
        Ok(())
    }

    pub(crate) fn serves(&self, broker: BrokerId) -> bool {
        self.lent.get(&broker).is_some_and(|count| *count > 0)
    }

    pub(crate) fn take_dispatches(&mut self) -> Vec<Dispatch> {
        std::mem::take(&mut self.dispatches)
    }

    /// The leader moves, gaps and truncations so far.
    pub(crate) fn counters(&self) -> &Counters {
        &self.counters
    }

    pub(crate) fn waits_for(&self, peer: Peer) -> bool {
        self.waiting.contains_key(&peer)
    }

    /// The peers that cursors wait for.
    pub(crate) fn peers(&self) -> impl Iterator<Item = Peer> {
        self.waiting.keys().copied()
    }

    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    /// Refusals that have outlasted their first retries. One stays listed while its next attempt is on its way, or it
    /// would seem to end and begin again with each of them.
    pub(crate) fn problems(&self, now: Instant) -> impl Iterator<Item = String> {
        let is_unresolved = move |route: &Route| match route.place {
            CursorPlace::Nowhere => false,
            CursorPlace::Home(_) => true,
            CursorPlace::Lent { since, .. } => now < since + MISSING_GRACE,
        };
        let failing =
            self.routes.values().filter(move |route| route.failures > REPORTED_FAILURES && is_unresolved(route));
        failing.filter_map(|route| route.trouble.as_ref()).take(NAMED_PARTITIONS).map(Error::to_string)
    }

    /// The partitions that have no leader to be read from. One whose leader refuses it is among the `problems` instead.
    pub(crate) fn leaderless(&self) -> impl Iterator<Item = &Partition> {
        let has_no_leader = |route: &&Route| match route.partition.shared().cursor.waiting.load() {
            Some(Waiting::Leader) => route.seen.0.is_none() || route.failures == 0 || route.trouble.is_none(),
            waiting => waiting == Some(Waiting::Topic),
        };
        let home = self.home.iter().filter_map(|ownership| self.routes.get(ownership));
        home.filter(has_no_leader).map(|route| &route.partition)
    }
}
