//! The router's requests to leaders and the coordinator, and what their responses do to a route.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::Router;
use super::route::{CursorPlace, Need, Route, StartStep};
use crate::client::{Peer, Request};
use crate::config::Source;
use crate::error::Error;
use crate::ids::{Position, TopicId, TopicName, TopicPartition};
use crate::partition::{OwnershipId, Start};
use crate::wire::{
    Api, Code, ListOffsetsPartition, ListOffsetsRequest, ListOffsetsResponse, ListOffsetsTopic, OffsetFetchRequest,
    OffsetFetchRequestTopic, OffsetFetchResponse, OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse,
    OffsetForLeaderPartition, OffsetForLeaderTopic, Versions,
};

/// A lookup on its way.
pub(super) struct PendingLookup {
    ticket: u64,
    /// What the leader was asked, or `None` if the coordinator was asked for commits.
    need: Option<Need>,
    ownerships: Vec<OwnershipId>,
}

/// One partition's part of a lookup.
struct Query {
    index: i32,
    current_leader_epoch: i32,
    /// The leader epoch of the position.
    position_epoch: i32,
    timestamp: i64,
}

type Queries = BTreeMap<(TopicName, TopicId), Vec<Query>>;

type Answers = BTreeMap<TopicPartition, (Code, Position)>;

impl Need {
    /// The isolation level and timestamp, if ListOffsets can answer it.
    fn listing(self, read_committed: bool) -> Option<(bool, i64)> {
        match self {
            Self::StopOffset => Some((read_committed, ListOffsetsPartition::LATEST)),
            Self::Offset { timestamp, committed_only } => Some((committed_only, timestamp)),
            Self::Epoch => None,
        }
    }

    fn travels_with(self, other: Self) -> bool {
        match (self, other) {
            (Self::Offset { committed_only: ours, .. }, Self::Offset { committed_only: theirs, .. }) => ours == theirs,
            _ => self == other,
        }
    }
}

impl Router {
    /// Call it after `advance`, for a connection that is idle. Partitions that need another request wait their turn.
    pub(crate) fn poll_request(&mut self, peer: Peer, versions: &Versions, now: Instant) -> Option<Request> {
        let read_committed = self.settings.fetch.read_committed;
        let mut lookup = PendingLookup { ticket: self.tickets + 1, need: None, ownerships: Vec::new() };
        let mut queries = Queries::new();
        for ownership in std::mem::take(self.waiting.get_mut(&peer)?) {
            let Some(route) = self.routes.get_mut(&ownership) else { continue };
            let CursorPlace::Home(home) = &mut route.place else { continue };
            let (_, current_leader_epoch) = route.seen;
            let mut timestamp = 0;
            if peer != Peer::Offsets {
                let until_end = self.settings.run.until_end;
                let Some(need) = home.need(current_leader_epoch, until_end, read_committed) else { continue };
                let first_need = *lookup.need.get_or_insert(need);
                if !first_need.travels_with(need) {
                    continue;
                }
                timestamp = need.listing(read_committed).map_or(0, |(_, timestamp)| timestamp);
            }
            home.ticket = Some(lookup.ticket);
            lookup.ownerships.push(ownership);
            let position_epoch = home.cursor.position.epoch;
            let query = Query { index: route.partition.index(), current_leader_epoch, position_epoch, timestamp };
            queries.entry((route.partition.name().topic.clone(), route.topic_id)).or_default().push(query);
        }
        if queries.is_empty() {
            return None;
        }
        let request = match lookup.need.map(|need| need.listing(read_committed)) {
            None => offset_fetch(self.settings.group.id.clone().unwrap_or_default(), queries),
            Some(None) => offset_for_leader_epoch(queries),
            Some(Some((read_committed, _))) => list_offsets(read_committed, self.settings.net.request_timeout, queries),
        };
        self.tickets = lookup.ticket;
        self.in_flight.insert(peer, lookup);
        // As in Java, a position goes unchecked where the leader cannot check it, as if the leader knew no such epoch.
        if matches!(request, Request::OffsetForLeaderEpoch(_)) && versions.best(Api::OffsetForLeaderEpoch).is_none() {
            self.finish_lookup(peer, Api::OffsetForLeaderEpoch, |_| Some((Code::NONE, Position::at(-1))), now);
            self.deadline = Some(now);
            return None;
        }
        Some(request)
    }

    pub(crate) fn handle_offsets(&mut self, peer: Peer, reply: ListOffsetsResponse, now: Instant) {
        let mut answers = Answers::new();
        for topic in reply.topics {
            for part in topic.partitions {
                let name = TopicPartition { topic: topic.name.clone(), index: part.partition_index };
                answers.insert(name, (part.error_code, Position { offset: part.offset, epoch: part.leader_epoch }));
            }
        }
        self.finish_lookup(peer, Api::ListOffsets, |route| answers.get(route.partition.name()).copied(), now);
    }

    pub(crate) fn handle_epochs(&mut self, peer: Peer, reply: OffsetForLeaderEpochResponse, now: Instant) {
        let mut answers = Answers::new();
        for topic in reply.topics {
            for part in topic.partitions {
                let name = TopicPartition { topic: topic.topic.clone(), index: part.partition };
                answers.insert(name, (part.error_code, Position { offset: part.end_offset, epoch: part.leader_epoch }));
            }
        }
        self.finish_lookup(peer, Api::OffsetForLeaderEpoch, |route| answers.get(route.partition.name()).copied(), now);
    }

    pub(crate) fn handle_commits(&mut self, reply: OffsetFetchResponse, now: Instant) {
        let mut answers = BTreeMap::new();
        for topic in &reply.topics {
            for part in &topic.partitions {
                let commit = Position { offset: part.committed_offset, epoch: part.committed_leader_epoch };
                answers.insert((&*topic.name, topic.topic_id, part.partition_index), (part.error_code, commit));
            }
        }
        let answer = |route: &Route| {
            // Kafka answers for a group that does not exist yet with no offsets, and some other brokers with this code.
            if reply.error_code == Code::GROUP_ID_NOT_FOUND {
                return Some((Code::NONE, Position::at(-1)));
            }
            if reply.error_code.is_error() {
                return Some((reply.error_code, Position::at(-1)));
            }
            // A reply names a topic one way or the other, by its version.
            let (topic, index) = (route.partition.topic(), route.partition.index());
            answers.get(&(topic, TopicId::NONE, index)).or(answers.get(&("", route.topic_id, index))).copied()
        };
        let asked = self.in_flight.get(&Peer::Offsets).into_iter().flat_map(|lookup| &lookup.ownerships);
        let found = asked.filter_map(|ownership| self.routes.get(ownership)).filter_map(|route| {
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
        let Some(lookup) = self.in_flight.remove(&peer) else { return };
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
                home.cursor.position = found;
                home.step = StartStep::Floor { sought: false };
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
}

/// Says which partitions have no commit, and which have one that overrides the `@` in `run.partitions`.
fn log_commits(commits: &[(&Route, i64)], is_subscription: bool) {
    let and_others = |count: usize| if count == 0 { String::new() } else { format!(" and {count} more") };
    let mut new = commits.iter().filter(|(_, offset)| *offset < 0);
    if let Some((route, _)) = new.next() {
        tracing::info!("the group has no committed offset for {}{}", route.partition, and_others(new.count()));
    }
    let mut overridden = commits.iter().filter_map(|&(route, offset)| match route.fallback {
        _ if offset < 0 || is_subscription => None,
        Some(Start::Offset(start)) if start != offset => Some((route, offset, start.to_string())),
        Some(Start::Earliest) => Some((route, offset, "earliest".into())),
        Some(Start::Latest) => Some((route, offset, "latest".into())),
        _ => None,
    });
    if let Some((route, offset, start)) = overridden.next() {
        tracing::warn!(
            "`@{start}` is ignored for {}{}: it applies only where the group has no commit, so reading starts at the \
             commit, {offset}. To start elsewhere, reset the group's offsets or leave group.id out",
            route.partition,
            and_others(overridden.count())
        );
    }
}

fn offset_fetch(group_id: String, queries: Queries) -> Request {
    let topics = queries.into_iter().map(|((name, topic_id), queries)| OffsetFetchRequestTopic {
        name,
        topic_id,
        partition_indexes: queries.iter().map(|query| query.index).collect(),
    });
    let topics = Some(topics.collect());
    Request::OffsetFetch(OffsetFetchRequest { group_id, topics, require_stable: true, ..Default::default() })
}

fn offset_for_leader_epoch(queries: Queries) -> Request {
    let partition = |query: &Query| OffsetForLeaderPartition {
        partition: query.index,
        current_leader_epoch: query.current_leader_epoch,
        leader_epoch: query.position_epoch,
    };
    let topics = queries.into_iter().map(|((topic, _), queries)| OffsetForLeaderTopic {
        topic,
        partitions: queries.iter().map(partition).collect(),
    });
    Request::OffsetForLeaderEpoch(OffsetForLeaderEpochRequest { topics: topics.collect() })
}

fn list_offsets(read_committed: bool, timeout: Duration, queries: Queries) -> Request {
    let partition = |query: &Query| ListOffsetsPartition {
        partition_index: query.index,
        current_leader_epoch: query.current_leader_epoch,
        timestamp: query.timestamp,
    };
    let topics = queries
        .into_iter()
        .map(|((name, _), queries)| ListOffsetsTopic { name, partitions: queries.iter().map(partition).collect() });
    let timeout_ms = i32::try_from(timeout.as_millis()).unwrap_or(i32::MAX);
    Request::ListOffsets(ListOffsetsRequest { read_committed, topics: topics.collect(), timeout_ms })
}
