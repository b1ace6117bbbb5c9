//! The metadata cache. It keeps the view fresh, and keeps stale responses from setting it back.
//!
//! A pattern needs the list of all topics, which is large. That is asked for only every `metadata.max.age.ms`, or when
//! the group needs it. The refreshes in between are partial: they name the topics in use, and leave the rest as it is.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::{Broker, Leadership, Peer, Topic, View, Wanted};
use crate::config::NetSettings;
use crate::error::{Error, ErrorKind};
use crate::ids::{Address, BrokerId, NO_EPOCH, TopicId, TopicName, TopicPartition};
use crate::limits::{DELETED_GRACE, METADATA_INTERVAL, SECOND_OPINION, TICK};
use crate::wire::{Api, Code, MetadataRequest, MetadataResponse, MetadataResponseTopic, Remedy, refusal, remedy};

pub(crate) struct Metadata {
    pub view: View,
    settings: NetSettings,
    wanted: Wanted,
    due: Instant,
    /// The number of the newest request.
    serial: u64,
    /// The response to a request with this number or a lower one is stale.
    applied: u64,
    in_flight: BTreeMap<Peer, PendingRefresh>,
    /// The topics that a partial refresh names.
    in_use: Vec<TopicName>,
    /// When the last refresh that covered all that is wanted was sent.
    last_complete: Option<Instant>,
    /// When a complete refresh was last asked for.
    complete_wanted_at: Option<Instant>,
    /// When the request that the view comes from was sent.
    as_of: Option<Instant>,
    /// A refresh has been asked for since the last request went out.
    hurried: bool,
    /// The number of hurried refreshes in a row that moved no leader.
    futile: u32,
    answered: Option<Instant>,
    history: BTreeMap<TopicName, TopicHistory>,
    /// Topics that may not be described, or whose names are not legal.
    refused: BTreeMap<TopicName, Error>,
    /// A response has listed all topics, so any that turns up later is new.
    has_seen_all: bool,
}

struct PendingRefresh {
    serial: u64,
    sent_at: Instant,
    /// The topics that it names, if it is partial.
    partial: Option<BTreeSet<TopicName>>,
}

#[derive(Default)]
struct TopicHistory {
    /// The partitions that the topic had when it was first asked about.
    baseline: usize,
    /// Since when it has been missing, and how it looked before.
    gone: Option<(Instant, Option<Topic>)>,
    /// The id of a deleted topic of the same name.
    retired: TopicId,
    /// Since when every response has had an older leader epoch than the view.
    behind: Option<Instant>,
}

impl Metadata {
    pub(crate) fn new(settings: &NetSettings, now: Instant) -> Self {
        Self {
            view: View::default(),
            settings: settings.clone(),
            wanted: Wanted::Named(Vec::new()),
            due: now,
            serial: 0,
            applied: 0,
            in_flight: BTreeMap::new(),
            in_use: Vec::new(),
            last_complete: None,
            complete_wanted_at: None,
            as_of: None,
            hurried: false,
            futile: 0,
            answered: None,
            history: BTreeMap::new(),
            refused: BTreeMap::new(),
            has_seen_all: false,
        }
    }

    pub(crate) fn want(&mut self, wanted: Wanted, now: Instant) {
        if wanted != self.wanted {
            self.wanted = wanted;
            self.applied = self.serial;
            self.last_complete = None;
            self.due = now;
        }
    }

    pub(crate) fn set_topics_in_use(&mut self, topics: Vec<TopicName>) {
        self.in_use = topics;
    }

    /// Asks for a complete refresh, by a request made from now on.
    pub(crate) fn refresh(&mut self, now: Instant) {
        self.futile = 0;
        self.complete_wanted_at = Some(now);
        self.hurry(now);
    }

    /// Asks for a refresh soon. The less that helps, the later it comes.
    pub(crate) fn hurry(&mut self, now: Instant) {
        self.hurried = true;
        if self.applied == self.serial {
            let gap = self.settings.retry_backoff.eager(self.futile);
            self.due = self.due.min(self.answered.map_or(now, |answered| answered + gap));
        }
    }

    /// The view holds every change that its broker knew of before this time.
    pub(crate) fn as_of(&self) -> Option<Instant> {
        self.as_of
    }

    pub(crate) fn deadline(&self) -> Instant {
        self.due
    }

    pub(crate) fn poll_request(&mut self, peer: Peer, now: Instant) -> Option<MetadataRequest> {
        if now < self.due {
            return None;
        }
        self.futile = if self.hurried { self.futile.saturating_add(1) } else { 0 };
        self.hurried = false;
        self.serial += 1;
        self.due = now + SECOND_OPINION;
        let is_list_fresh = self.last_complete >= self.complete_wanted_at
            && self.last_complete.is_some_and(|time| now < time + self.settings.metadata_max_age);
        let is_partial = self.wanted == Wanted::All && is_list_fresh;
        let partial = is_partial.then(|| self.in_use.iter().cloned().collect());
        self.in_flight.insert(peer, PendingRefresh { serial: self.serial, sent_at: now, partial });
        let topics = match &self.wanted {
            Wanted::All => is_partial.then(|| self.in_use.clone()),
            Wanted::Named(names) => Some(names.clone()),
        };
        // Naming a topic that only a pattern selected must not bring it back once it is deleted.
        Some(MetadataRequest { topics, allow_auto_topic_creation: self.settings.auto_create_topics && !is_partial })
    }

    pub(crate) fn handle_closed(&mut self, peer: Peer, now: Instant) {
        let lost = self.in_flight.remove(&peer);
        if lost.is_some_and(|refresh| refresh.serial > self.applied) {
            self.due = self.due.min(now);
        }
    }

    pub(crate) fn handle_response(
        &mut self,
        peer: Peer,
        response: MetadataResponse,
        now: Instant,
    ) -> Result<(), Error> {
        let Some(refresh) = self.in_flight.remove(&peer) else { return Ok(()) };
        if refresh.serial <= self.applied {
            return Ok(());
        }
        self.applied = self.serial;
        self.answered = Some(now);
        let outcome = self.apply(response, &refresh, now);
        let expiry = self.last_complete.unwrap_or(now) + self.settings.metadata_max_age;
        self.due = expiry.min(now + self.settings.metadata_interval).max(now + TICK);
        if self.hurried {
            self.hurry(now);
        }
        outcome
    }

    fn apply(&mut self, response: MetadataResponse, refresh: &PendingRefresh, now: Instant) -> Result<(), Error> {
        // A broker that is starting knows of no brokers, and of no topics either.
        if response.error_code.is_error() || response.brokers.is_empty() {
            self.hurried = true;
            match response.error_code.is_error().then(|| remedy(Api::Metadata, response.error_code)) {
                Some(Remedy::Stop) => return Err(refusal(Api::Metadata, response.error_code)),
                Some(Remedy::Rebootstrap) => self.view.brokers.clear(),
                _ => {}
            }
            return Ok(());
        }
        if let Some(id) = response.cluster_id {
            let known = self.view.cluster_id.get_or_insert_with(|| id.clone());
            if *known != id {
                let why = format!("a broker answered for cluster {id:?}, but the offsets in use belong to {known:?}");
                return Err(Error::new(ErrorKind::Broker, why));
            }
        }
        let brokers = response.brokers.into_iter();
        self.view.brokers = brokers.map(|b| (b.node_id, Broker { address: b.address, rack: b.rack })).collect();
        let mut before = std::mem::take(&mut self.view.topics);
        let mut missing = BTreeSet::new();
        let is_covered = |name: &TopicName| refresh.partial.as_ref().is_none_or(|names| names.contains(name));
        self.view.topics.extend(before.extract_if(.., |name, _| !is_covered(name)));
        self.refused.retain(|name, _| !is_covered(name));
        for topic in response.topics {
            let name = topic.name.clone();
            let code = topic.error_code;
            if code == Code::UNKNOWN_TOPIC_OR_PARTITION {
                missing.insert(name);
            } else if code.is_error() && remedy(Api::Metadata, code) == Remedy::Stop {
                let cause = refusal(Api::Metadata, code);
                self.refused.insert(name.clone(), Error::new(cause.kind(), format!("topic {name:?}")).caused_by(cause));
            } else if code.is_error() && topic.partitions.is_empty() {
                self.hurried = true;
                self.view.topics.extend(before.remove_entry(&name));
            } else {
                self.merge(topic, before.remove(&name), now);
            }
        }
        for name in missing.iter().chain(before.keys()) {
            let history = self.history.entry(name.clone()).or_default();
            history.gone.get_or_insert_with(|| (now, before.get(name).cloned()));
        }
        let is_recent = |since: Instant| now < since + 2 * DELETED_GRACE;
        self.history.retain(|name, history| match &history.gone {
            Some((since, _)) => missing.contains(name) || (self.wanted == Wanted::All && is_recent(*since)),
            None => true,
        });
        self.has_seen_all |= self.wanted == Wanted::All;
        self.view.missing = missing;
        self.view.revision += 1;
        self.as_of = Some(refresh.sent_at);
        if refresh.partial.is_none() {
            self.last_complete = Some(refresh.sent_at);
        }
        Ok(())
    }

    fn merge(&mut self, response: MetadataResponseTopic, old: Option<Topic>, now: Instant) {
        let baseline = if self.has_seen_all { 0 } else { response.partitions.len() };
        let history =
            self.history.entry(response.name.clone()).or_insert(TopicHistory { baseline, ..TopicHistory::default() });
        let mut topic = old.or(history.gone.take().and_then(|(_, topic)| topic)).unwrap_or_default();
        if response.topic_id != TopicId::NONE && response.topic_id == history.retired {
            self.view.topics.insert(response.name, topic);
            return;
        }
        if topic.id.differs_from(response.topic_id) {
            *history = TopicHistory { retired: topic.id, ..TopicHistory::default() };
            topic = Topic::default();
        }
        if response.topic_id != TopicId::NONE {
            topic.id = response.topic_id;
        }
        topic.internal = response.is_internal;
        // Without ids, a topic that was created anew looks like a lasting step back.
        let overrules = topic.id == TopicId::NONE && history.behind.is_some_and(|since| now >= since + DELETED_GRACE);
        let mut is_behind =
            topic.id == TopicId::NONE && response.partitions.len() < topic.partitions.len() && !overrules;
        let count = response.partitions.len().max(if overrules { 0 } else { topic.partitions.len() });
        topic.partitions.resize(count, Leadership { epoch: NO_EPOCH, ..Leadership::default() });
        for mut part in response.partitions {
            let index = usize::try_from(part.partition_index).ok();
            let Some(known) = index.and_then(|index| topic.partitions.get_mut(index)) else { continue };
            if (0..known.epoch).contains(&part.leader_epoch) && !overrules {
                is_behind = true;
                continue;
            }
            let leader = Some(part.leader_id).filter(|id| id.0 >= 0);
            if (leader, part.leader_epoch) != (known.leader, known.epoch) {
                self.futile = 0;
            }
            // A broken reply can make both lists long, and a scan of one for each of the other would stall the thread.
            part.offline_replicas.sort_unstable();
            part.replica_nodes.retain(|id| part.offline_replicas.binary_search(id).is_err());
            *known = Leadership { leader, epoch: part.leader_epoch, replicas: part.replica_nodes };
        }
        history.behind = is_behind.then(|| history.behind.unwrap_or(now));
        self.view.topics.insert(response.name, topic);
    }

    /// A broker that refused a Fetch has named the leader.
    pub(crate) fn handle_hint(&mut self, partition: &TopicPartition, leader: BrokerId, epoch: i32) {
        let topic = self.view.topics.get_mut(&partition.topic);
        let known = topic.and_then(|topic| topic.partitions.get_mut(usize::try_from(partition.index).ok()?));
        if let Some(known) = known.filter(|known| epoch > known.epoch && leader.0 >= 0) {
            (known.leader, known.epoch) = (Some(leader), epoch);
        }
    }

    pub(crate) fn handle_endpoints(&mut self, endpoints: Vec<(BrokerId, Address, Option<String>)>) {
        self.view.brokers.extend(endpoints.into_iter().map(|(id, address, rack)| (id, Broker { address, rack })));
    }

    /// Whether the partition came into being while this process was watching its topic.
    pub(crate) fn is_new(&self, partition: &TopicPartition) -> bool {
        self.history.get(&partition.topic).is_some_and(|history| partition.index as usize >= history.baseline)
    }

    pub(crate) fn refusal(&self, topic: &str) -> Option<&Error> {
        self.refused.get(topic)
    }

    /// For how long a topic has been known not to exist.
    pub(crate) fn missing_for(&self, name: &str, now: Instant) -> Option<Duration> {
        match self.history.get(name) {
            Some(history) => history.gone.as_ref().map(|(since, _)| now.saturating_duration_since(*since)),
            None => self.has_seen_all.then_some(Duration::MAX),
        }
    }

    pub(crate) fn problems(&self, now: Instant) -> impl Iterator<Item = String> {
        let lasts =
            move |history: &TopicHistory| history.behind.is_some_and(|since| now >= since + 2 * METADATA_INTERVAL);
        let behind = self.history.iter().filter(move |(_, history)| lasts(history));
        behind.map(|(name, _)| {
            format!("topic {name:?}: brokers keep reporting an older leader epoch than was seen before")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;
    use crate::wire::{MetadataResponseBroker, MetadataResponsePartition};

    fn metadata() -> Metadata {
        let config = Config::new().set("bootstrap.servers", "localhost:9092").set("run.topics", "orders");
        Metadata::new(&config.settings().unwrap().net, Instant::now())
    }

    /// Answers the next request, at the time when it is due, and returns the leader in the view.
    fn answer(metadata: &mut Metadata, leader: i32, leader_epoch: i32) -> i32 {
        let peer = Peer::Seed(0);
        let now = metadata.deadline();
        let part = MetadataResponsePartition { leader_id: BrokerId(leader), leader_epoch, ..Default::default() };
        let name = "orders".into();
        let topic_id = TopicId([1; 16]);
        let topics = vec![MetadataResponseTopic { name, topic_id, partitions: vec![part], ..Default::default() }];
        let response =
            MetadataResponse { brokers: vec![MetadataResponseBroker::default()], topics, ..Default::default() };
        metadata.poll_request(peer, now).unwrap();
        metadata.handle_response(peer, response, now).unwrap();
        metadata.view.topics["orders"].partitions[0].leader.unwrap().0
    }

    #[test]
    fn a_lower_epoch_is_ignored_and_an_equal_or_absent_one_is_believed() {
        let mut metadata = metadata();
        let replies = [(2, 6), (1, 5), (3, 6), (1, NO_EPOCH)];
        assert_eq!(replies.map(|(leader, epoch)| answer(&mut metadata, leader, epoch)), [2, 2, 3, 1]);
    }

    /// Answers every request for an hour. It returns how many asked for all topics, and how many named some.
    fn requests_in_an_hour(max_age_ms: Option<u32>, wanted: Wanted) -> (usize, usize) {
        let mut config = Config::new().set("bootstrap.servers", "localhost:9092").set("run.topics", "orders");
        if let Some(millis) = max_age_ms {
            config = config.set("metadata.max.age.ms", millis);
        }
        let start = Instant::now();
        let mut metadata = Metadata::new(&config.settings().unwrap().net, start);
        metadata.want(wanted, start);
        metadata.set_topics_in_use(vec!["orders".into()]);
        let mut requests = Vec::new();
        while metadata.deadline() < start + Duration::from_secs(3600) {
            let now = metadata.deadline();
            let request = metadata.poll_request(Peer::Seed(0), now).unwrap();
            let names = request.topics.clone().unwrap_or(vec!["orders".into(), "other".into()]);
            let topics = names.into_iter().map(|name| MetadataResponseTopic { name, ..Default::default() }).collect();
            let response = MetadataResponse { brokers: vec![Default::default()], topics, ..Default::default() };
            metadata.handle_response(Peer::Seed(0), response, now).unwrap();
            assert_eq!(metadata.view.topics.contains_key("other"), metadata.wanted == Wanted::All);
            requests.push(request);
        }
        let complete = requests.iter().filter(|request| request.topics.is_none()).count();
        (complete, requests.len() - complete)
    }

    #[test]
    fn the_maximum_age_sets_the_pace_of_requests() {
        let named = || Wanted::Named(vec!["orders".into()]);
        assert_eq!(requests_in_an_hour(Some(60_000), Wanted::All), (60, 0));
        assert_eq!(requests_in_an_hour(Some(60_000), named()), (0, 60));
        assert_eq!(requests_in_an_hour(None, Wanted::All), (12, 708));
        assert_eq!(requests_in_an_hour(None, named()), (0, 720));
    }

    #[test]
    fn a_step_back_is_reported_only_while_it_lasts() {
        let mut metadata = metadata();
        let problems = [6, 5, 5, 5, 6].map(|epoch| {
            let now = metadata.deadline();
            answer(&mut metadata, 1, epoch);
            metadata.problems(now).count()
        });
        assert_eq!(problems, [0, 0, 0, 1, 0]);
    }
}
