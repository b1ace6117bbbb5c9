//! The router's requests to leaders and the coordinator, and the reading of their responses.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::route::{CursorPlace, Need, Route};
use crate::client::{Peer, Request};
use crate::commit::MapScope;
use crate::config::Settings;
use crate::ids::{Position, TopicId, TopicName, TopicPartition};
use crate::partition::{OwnershipId, Start};
use crate::sync::lock;
use crate::wire::{
    Code, ListOffsetsPartition, ListOffsetsRequest, ListOffsetsResponse, ListOffsetsTopic, OffsetFetchRequest,
    OffsetFetchRequestTopic, OffsetFetchResponse, OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse,
    OffsetForLeaderPartition, OffsetForLeaderTopic, millis,
};

/// The lookups in flight, of which each peer has at most one.
#[derive(Default)]
pub(super) struct Lookups {
    in_flight: BTreeMap<Peer, PendingLookup>,
    /// The number of the newest lookup.
    tickets: u64,
}

/// A lookup on its way.
pub(super) struct PendingLookup {
    pub ticket: u64,
    /// What the leader was asked, or `None` if the coordinator was asked for commits.
    pub need: Option<Need>,
    pub ownerships: Vec<OwnershipId>,
}

/// A lookup to which routes are being added.
pub(super) struct DraftLookup {
    pending: PendingLookup,
    queries: Queries,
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

impl Lookups {
    pub(super) fn begin(&self) -> DraftLookup {
        let pending = PendingLookup { ticket: self.tickets + 1, need: None, ownerships: Vec::new() };
        DraftLookup { pending, queries: Queries::new() }
    }

    /// Makes the request and counts it as in flight, unless it has no partitions.
    pub(super) fn send(&mut self, draft: DraftLookup, peer: Peer, settings: &Settings) -> Option<Request> {
        let DraftLookup { pending, queries } = draft;
        if queries.is_empty() {
            return None;
        }
        let request = match pending.need.map(|need| need.listing(settings.fetch.read_committed)) {
            None => offset_fetch(settings.group.id.clone().unwrap_or_default(), queries),
            Some(None) => offset_for_leader_epoch(queries),
            Some(Some((read_committed, _))) => list_offsets(read_committed, settings.net.request_timeout, queries),
        };
        self.tickets = pending.ticket;
        self.in_flight.insert(peer, pending);
        Some(request)
    }

    /// The ownerships in the lookup that is in flight to a peer.
    pub(super) fn asked(&self, peer: Peer) -> &[OwnershipId] {
        self.in_flight.get(&peer).map_or(&[], |lookup| &lookup.ownerships)
    }

    pub(super) fn finish(&mut self, peer: Peer) -> Option<PendingLookup> {
        self.in_flight.remove(&peer)
    }
}

impl DraftLookup {
    /// Adds a route, unless it needs another kind of request than those before it.
    pub(super) fn add(&mut self, route: &mut Route, peer: Peer, settings: &Settings) {
        let CursorPlace::Home(home) = &mut route.place else { return };
        let (_, current_leader_epoch) = route.seen;
        let mut timestamp = 0;
        if peer != Peer::Offsets {
            let read_committed = settings.fetch.read_committed;
            let Some(need) = home.need(current_leader_epoch, settings.run.until_end, read_committed) else { return };
            let first_need = *self.pending.need.get_or_insert(need);
            if !first_need.travels_with(need) {
                return;
            }
            timestamp = need.listing(read_committed).map_or(0, |(_, timestamp)| timestamp);
        }
        home.ticket = Some(self.pending.ticket);
        self.pending.ownerships.push(route.partition.id());
        let position_epoch = home.cursor.position.epoch;
        let query = Query { index: route.partition.index(), current_leader_epoch, position_epoch, timestamp };
        self.queries.entry((route.partition.name().topic.clone(), route.topic_id)).or_default().push(query);
    }
}

pub(super) fn listed_offsets(reply: ListOffsetsResponse) -> Answers {
    let mut answers = Answers::new();
    for topic in reply.topics {
        for part in topic.partitions {
            let name = TopicPartition { topic: topic.name.clone(), index: part.partition_index };
            answers.insert(name, (part.error_code, Position { offset: part.offset, epoch: part.leader_epoch }));
        }
    }
    answers
}

pub(super) fn epoch_ends(reply: OffsetForLeaderEpochResponse) -> Answers {
    let mut answers = Answers::new();
    for topic in reply.topics {
        for part in topic.partitions {
            let name = TopicPartition { topic: topic.topic.clone(), index: part.partition };
            answers.insert(name, (part.error_code, Position { offset: part.end_offset, epoch: part.leader_epoch }));
        }
    }
    answers
}

/// Returns a function that finds a route's commit in the reply.
pub(super) fn commits(reply: &OffsetFetchResponse) -> impl Fn(&Route) -> Option<(Code, Position)> {
    let mut answers = BTreeMap::new();
    for topic in &reply.topics {
        for part in &topic.partitions {
            let commit = Position { offset: part.committed_offset, epoch: part.committed_leader_epoch };
            answers.insert((&*topic.name, topic.topic_id, part.partition_index), (part.error_code, commit));
        }
    }
    move |route: &Route| {
        // Kafka answers for a group that does not exist yet with no offsets, and some other brokers with this code.
        if reply.error_code == Code::GROUP_ID_NOT_FOUND {
            return Some((Code::NONE, Position::at(-1)));
        }
        if reply.error_code.is_error() {
            return Some((reply.error_code, Position::at(-1)));
        }
        // A reply names a topic one way or the other, by its version.
        let topic = route.partition.topic();
        let index = route.partition.index();
        answers.get(&(topic, TopicId::NONE, index)).or(answers.get(&("", route.topic_id, index))).copied()
    }
}

/// Leaves with each partition what its commit's metadata lists as finished.
pub(super) fn inherit_finished<'a>(
    routes: impl Iterator<Item = &'a Route>,
    reply: &OffsetFetchResponse,
    cluster_id: &str,
    group_id: &str,
) {
    let mut maps = BTreeMap::new();
    for topic in &reply.topics {
        for part in topic.partitions.iter().filter(|part| MapScope::is_map(&part.metadata)) {
            maps.insert((&*topic.name, topic.topic_id, part.partition_index), part);
        }
    }
    for Route { partition, topic_id, .. } in routes {
        let by_name = maps.get(&(partition.topic(), TopicId::NONE, partition.index()));
        let finished = by_name.or(maps.get(&("", *topic_id, partition.index()))).and_then(|part| {
            let offset = part.committed_offset;
            let scope = MapScope { cluster_id, group_id, partition: partition.name(), topic_id: *topic_id, offset };
            let finished = scope.decode(&part.metadata);
            if finished.is_none() {
                tracing::warn!(
                    "{partition}: the commit's list of finished records was not written for this commit by this \
                     version, so all from offset {offset} on is delivered"
                );
            }
            finished
        });
        *lock(&partition.shared().conductor.inherited) = finished.map(Arc::new);
    }
}

/// Says which partitions have no commit, and which have one that overrides the `@` in `run.partitions`.
pub(super) fn log_commits(commits: &[(&Route, i64)], is_subscription: bool) {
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
    let timeout_ms = millis(timeout);
    Request::ListOffsets(ListOffsetsRequest { read_committed, topics: topics.collect(), timeout_ms })
}
