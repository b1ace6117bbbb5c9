//! The router's questions to leaders and the coordinator, and what their answers do to a route.

use std::collections::BTreeMap;
use std::time::Instant;

use super::Router;
use super::route::{Need, Place, Route, Step};
use crate::client::Peer;
use crate::error::Error;
use crate::ids::{Position, TopicId, TopicName, TopicPartition};
use crate::partition::OwnershipId;
use crate::wire::{
    Api, Code, ListOffsetsPartition, ListOffsetsRequest, ListOffsetsResponse, ListOffsetsTopic, OffsetFetchRequest,
    OffsetFetchRequestTopic, OffsetFetchResponse, OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse,
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};

pub(crate) enum Lookup {
    Offsets(ListOffsetsRequest),
    Epochs(OffsetForLeaderEpochRequest),
    Commits(OffsetFetchRequest),
}

/// A lookup on its way.
pub(super) struct Flight {
    ticket: u64,
    /// `None` for commits.
    need: Option<Need>,
    ownerships: Vec<OwnershipId>,
}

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
    /// Call after `advance`, for a connection that is idle.
    pub(crate) fn poll_request(&mut self, peer: Peer) -> Option<Lookup> {
        let (until_end, read_committed) = (self.settings.run.until_end, self.settings.fetch.read_committed);
        let mut flight = Flight { ticket: self.tickets + 1, need: None, ownerships: Vec::new() };
        let mut topics: BTreeMap<(TopicName, TopicId), Vec<_>> = BTreeMap::new();
        for ownership in std::mem::take(self.waiting.get_mut(&peer)?) {
            let Some(Route { place: Place::Home(home), partition, topic_id, seen, .. }) =
                self.routes.get_mut(&ownership)
            else {
                continue;
            };
            let need = home.need(seen.1, until_end, read_committed).filter(|_| peer != Peer::Offsets);
            if need.is_none_or(|need| flight.need.get_or_insert(need).travels_with(need)) {
                home.ticket = Some(flight.ticket);
                flight.ownerships.push(ownership);
                let timestamp =
                    need.and_then(|need| need.listing(read_committed)).map_or(0, |(_, timestamp)| timestamp);
                let ask = (partition.index(), seen.1, home.cursor.position.epoch, timestamp);
                topics.entry((partition.name().topic.clone(), *topic_id)).or_default().push(ask);
            }
        }
        if topics.is_empty() {
            return None;
        }
        let (need, topics) = (flight.need, topics.into_iter());
        self.tickets = flight.ticket;
        self.flights.insert(peer, flight);
        Some(match need.map(|need| need.listing(read_committed)) {
            None => Lookup::Commits(OffsetFetchRequest {
                group_id: self.settings.group.id.clone().unwrap_or_default(),
                topics: Some(
                    topics
                        .map(|((name, topic_id), asks)| OffsetFetchRequestTopic {
                            name,
                            topic_id,
                            partition_indexes: asks.iter().map(|ask| ask.0).collect(),
                        })
                        .collect(),
                ),
                require_stable: true,
                ..OffsetFetchRequest::default()
            }),
            Some(None) => {
                let part = |(partition, current_leader_epoch, leader_epoch, _)| OffsetForLeaderPartition {
                    partition,
                    current_leader_epoch,
                    leader_epoch,
                };
                let topics = topics.map(|((topic, _), asks)| OffsetForLeaderTopic {
                    topic,
                    partitions: asks.into_iter().map(part).collect(),
                });
                Lookup::Epochs(OffsetForLeaderEpochRequest { topics: topics.collect() })
            }
            Some(Some((read_committed, _))) => {
                let part = |(partition_index, current_leader_epoch, _, timestamp)| ListOffsetsPartition {
                    partition_index,
                    current_leader_epoch,
                    timestamp,
                };
                let topics = topics.map(|((name, _), asks)| ListOffsetsTopic {
                    name,
                    partitions: asks.into_iter().map(part).collect(),
                });
                let timeout_ms = i32::try_from(self.settings.net.request_timeout.as_millis()).unwrap_or(i32::MAX);
                Lookup::Offsets(ListOffsetsRequest { read_committed, topics: topics.collect(), timeout_ms })
            }
        })
    }

    pub(crate) fn handle_offsets(&mut self, peer: Peer, reply: ListOffsetsResponse, now: Instant) {
        let mut answers = Answers::new();
        for topic in reply.topics {
            for part in topic.partitions {
                let name = TopicPartition { topic: topic.name.clone(), index: part.partition_index };
                answers.insert(name, (part.error_code, Position { offset: part.offset, epoch: part.leader_epoch }));
            }
        }
        self.land(peer, Api::ListOffsets, |route| answers.get(route.partition.name()).copied(), now);
    }

    pub(crate) fn handle_epochs(&mut self, peer: Peer, reply: OffsetForLeaderEpochResponse, now: Instant) {
        let mut answers = Answers::new();
        for topic in reply.topics {
            for part in topic.partitions {
                let name = TopicPartition { topic: topic.topic.clone(), index: part.partition };
                answers.insert(name, (part.error_code, Position { offset: part.end_offset, epoch: part.leader_epoch }));
            }
        }
        self.land(peer, Api::OffsetForLeaderEpoch, |route| answers.get(route.partition.name()).copied(), now);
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
            if reply.error_code.is_error() {
                return Some((reply.error_code, Position::at(-1)));
            }
            // A reply names a topic one way or the other, by its version.
            let (topic, index) = (route.partition.topic(), route.partition.index());
            answers.get(&(topic, TopicId::NONE, index)).or(answers.get(&("", route.topic_id, index))).copied()
        };
        let asked = self.flights.get(&Peer::Offsets).into_iter().flat_map(|flight| &flight.ownerships);
        let is_new = |route: &&Route| answer(route).is_some_and(|(code, found)| !code.is_error() && found.offset < 0);
        let mut new = asked.filter_map(|ownership| self.routes.get(ownership)).filter(is_new);
        if let Some(Route { partition, .. }) = new.next() {
            match new.count() {
                0 => tracing::info!("the group has no committed offset for {partition}"),
                more => tracing::info!("the group has no committed offset for {partition} and {more} more"),
            }
        }
        self.land(Peer::Offsets, Api::OffsetFetch, answer, now);
    }

    pub(crate) fn handle_closed(&mut self, peer: Peer, now: Instant) {
        self.land(peer, Api::ListOffsets, |_| None, now);
    }

    /// A partition that the reply leaves out is asked about again: silence never means that there is no offset.
    fn land(&mut self, peer: Peer, api: Api, answer: impl Fn(&Route) -> Option<(Code, Position)>, now: Instant) {
        let Some(flight) = self.flights.remove(&peer) else { return };
        for ownership in flight.ownerships {
            let Some(route) = self.routes.get_mut(&ownership) else { continue };
            let Place::Home(home) = &mut route.place else { continue };
            if home.ticket.take_if(|ticket| *ticket == flight.ticket).is_none() {
                continue;
            }
            let may_be_absent = match (flight.need, home.step) {
                (None | Some(Need::Epoch), _) => true,
                (Some(need), step) => need != Need::StopOffset && matches!(step, Step::Find(0..)),
            };
            match answer(route) {
                Some((code, _)) if code.is_error() => self.handle_refusal(ownership, peer, api, code, now),
                Some((_, found)) if found.offset >= 0 || may_be_absent => {
                    if let Err(error) = self.apply(ownership, flight.need, found) {
                        self.fail_partition(ownership, error);
                    }
                }
                _ => self.back_off(ownership, now),
            }
        }
    }

    fn apply(&mut self, ownership: OwnershipId, need: Option<Need>, found: Position) -> Result<(), Error> {
        let Some(Route { place: Place::Home(home), partition, fallback, seen, .. }) = self.routes.get_mut(&ownership)
        else {
            return Ok(());
        };
        let (reset, shared) = (self.settings.fetch.reset, partition.shared());
        let (news, counter) = match need {
            None if found.offset < 0 => return home.aim_without_commit(*fallback, reset),
            None => {
                shared.conductor.committed.set(found.offset);
                (home.cursor.position, home.step) = (found, Step::Floor { sought: false });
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
            *counter += 1;
        }
        Ok(())
    }
}
