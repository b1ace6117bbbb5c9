//! The KIP-848 protocol, in which the coordinator assigns and one heartbeat carries everything.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;

use super::pacer::{Escape, Patience};
use super::session::{Session, Stage, millis};
use super::{GroupRequest, Identity};
use crate::client::View;
use crate::config::{GroupProtocol, Settings};
use crate::ids::{TopicId, TopicName, TopicPartition};
use crate::limits::{HEARTBEATS_PER_SESSION, MIN_HEARTBEAT};
use crate::status::GroupStatus;
use crate::wire::{Api, Code, ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse, TopicPartitions, refusal};

const JOIN_EPOCH: i32 = 0;
const LEAVE_EPOCH: i32 = -1;
/// A static member leaves with this, and finds its partitions kept if it returns within the session.
const STATIC_LEAVE_EPOCH: i32 = -2;

type Assignment = BTreeMap<TopicId, BTreeSet<i32>>;

/// Whether the coordinator stands by the protocol that it listed.
#[derive(PartialEq, Eq)]
pub(super) enum Offer {
    Stands,
    Withdrawn,
}

pub(super) struct Consumer {
    member_id: String,
    epoch: i32,
    assignor: Option<String>,
    until_end: bool,
    has_sent: bool,
    /// As the coordinator last gave it. It is kept because its topics may not be in the view yet.
    assignment: Option<Assignment>,
    is_resolved: bool,
    /// The ids under which topics were assigned. The view may have dropped them since, or have a namesake.
    ids: BTreeMap<TopicName, TopicId>,
    /// Since when another member has held this one's instance id.
    unreleased_since: Option<Instant>,
}

impl Consumer {
    pub(super) fn new(settings: &Settings, seed: u64) -> Self {
        Self {
            member_id: BASE64_URL_SAFE_NO_PAD.encode(fastrand::Rng::with_seed(seed).u128(..).to_be_bytes()),
            epoch: JOIN_EPOCH,
            assignor: settings.group.remote_assignor.clone().or(settings.run.copartition.then(|| "range".into())),
            until_end: settings.run.until_end,
            has_sent: false,
            assignment: None,
            is_resolved: true,
            ids: BTreeMap::new(),
            unreleased_since: None,
        }
    }

    /// How long after the last request the next is due, if one is.
    pub(super) fn gap(&self, session: &Session, may_join: bool) -> Option<Duration> {
        if self.epoch == JOIN_EPOCH { may_join.then_some(Duration::ZERO) } else { Some(session.heartbeat_gap()) }
    }

    /// Every heartbeat carries the whole state and is answered with the whole assignment, so none depends on the
    /// last having arrived.
    pub(super) fn request(&mut self, session: &Session) -> (GroupRequest, Patience) {
        self.has_sent = true;
        let instance_id = session.settings.instance_id.clone();
        let mut request = ConsumerGroupHeartbeatRequest {
            group_id: session.group_id.clone(),
            member_id: self.member_id.clone(),
            member_epoch: if instance_id.is_some() { STATIC_LEAVE_EPOCH } else { LEAVE_EPOCH },
            instance_id,
            ..Default::default()
        };
        if !matches!(session.stage, Stage::Leaving { .. }) {
            request.member_epoch = self.epoch;
            request.rack_id = session.rack.clone();
            request.rebalance_timeout_ms = millis(session.rebalance_timeout);
            request.subscribed_topic_names = Some(session.topics.iter().cloned().collect());
            request.server_assignor = self.assignor.clone();
            request.topic_partitions = Some(self.claims(session));
        }
        (GroupRequest::Consumer(request), Some((session.patience(), Escape::FindCoordinator)))
    }

    /// Whatever a heartbeat leaves out, the coordinator may give away. So this has what is still being revoked, and
    /// what could be taken up before the reply comes.
    fn claims(&self, session: &Session) -> Vec<TopicPartitions> {
        let mut claims = self.assignment.clone().unwrap_or_default();
        for partition in session.holding.held() {
            if let Some(&id) = self.ids.get(&partition.topic) {
                claims.entry(id).or_default().insert(partition.index);
            }
        }
        let topic = |(topic_id, indexes)| TopicPartitions { topic_id, partitions: Vec::from_iter(indexes) };
        claims.into_iter().map(topic).collect()
    }

    pub(super) fn handle_reply(
        &mut self,
        session: &mut Session,
        now: Instant,
        sent: Instant,
        reply: ConsumerGroupHeartbeatResponse,
    ) -> Offer {
        const API: Api = Api::ConsumerGroupHeartbeat;
        let is_joining = self.epoch == JOIN_EPOCH;
        let may_fall_back = session.settings.protocol == GroupProtocol::Auto && session.stage == Stage::Running;
        match reply.error_code {
            Code::NONE if reply.member_epoch < JOIN_EPOCH && matches!(session.stage, Stage::Leaving { .. }) => {
                session.stage = Stage::Gone;
            }
            Code::NONE => self.adopt(session, now, sent, reply),
            // The protocol is turned off, or the group is a classic one that the broker cannot convert.
            code @ (Code::UNSUPPORTED_VERSION | Code::GROUP_ID_NOT_FOUND) if is_joining && may_fall_back => {
                tracing::info!("using the classic group protocol: the coordinator answered the newer with {code}");
                session.timeout = session.settings.session_timeout;
                session.interval = session.settings.heartbeat_interval;
                return Offer::Withdrawn;
            }
            code @ (Code::FENCED_MEMBER_EPOCH | Code::UNKNOWN_MEMBER_ID | Code::GROUP_ID_NOT_FOUND) if !is_joining => {
                self.fence(session, code);
            }
            Code::FENCED_MEMBER_EPOCH | Code::UNKNOWN_MEMBER_ID => session.pacer.fail(now),
            code @ Code::UNRELEASED_INSTANCE_ID => {
                session.pacer.fail(now);
                let since = *self.unreleased_since.get_or_insert_with(|| {
                    tracing::warn!("another member holds this group.instance.id: waiting for its session to run out");
                    now
                });
                // Twice our own figure, as the broker's session may be longer.
                if now >= since + 2 * session.settings.session_timeout {
                    session.fail(refusal(API, code));
                }
            }
            code => session.refused(now, API, code, reply.error_message.as_deref()),
        }
        Offer::Stands
    }

    fn adopt(&mut self, session: &mut Session, now: Instant, sent: Instant, reply: ConsumerGroupHeartbeatResponse) {
        if let Some(id) = reply.member_id.filter(|id| !id.is_empty()) {
            self.member_id = id;
        }
        self.epoch = reply.member_epoch.max(JOIN_EPOCH);
        self.unreleased_since = None;
        let interval = Duration::from_millis(reply.heartbeat_interval_ms.try_into().unwrap_or(0));
        session.interval = interval.max(MIN_HEARTBEAT);
        session.timeout = session.settings.session_timeout.min(session.interval * HEARTBEATS_PER_SESSION);
        session.renew(now, sent);

        let given = reply.assignment.map(|topics| {
            let topics = topics.into_iter().filter(|topic| !topic.partitions.is_empty());
            topics.map(|topic| (topic.topic_id, topic.partitions.into_iter().collect())).collect::<Assignment>()
        });
        if self.assignment.is_none() || given.is_some() && given != self.assignment {
            let given = given.unwrap_or_default();
            // A member that crashed keeps its partitions for a session. A run to the end must not take that for
            // having nothing to read.
            let may_await_the_dead = self.until_end && given.is_empty();
            session.await_calm(now, if may_await_the_dead { 2 * session.timeout } else { Duration::ZERO });
            self.assignment = Some(given);
            self.is_resolved = false;
            session.pacer.hurry();
        }
        session.note_calm(sent);
        if self.epoch == JOIN_EPOCH {
            session.pacer.fail(now);
        } else {
            session.pacer.succeed();
        }
    }

    pub(super) fn fence(&mut self, session: &mut Session, code: Code) {
        session.lose(code);
        session.start_over();
        self.epoch = JOIN_EPOCH;
        self.assignment = None;
        self.is_resolved = true;
        if matches!(session.stage, Stage::Leaving { .. }) {
            session.stage = Stage::Gone;
        }
    }

    /// Turns as much of the assignment into names as the view allows.
    pub(super) fn observe(&mut self, session: &mut Session, view: &View) {
        let Some(assignment) = self.assignment.as_ref().filter(|_| !self.is_resolved) else { return };
        let claimed: BTreeSet<_> = session.holding.claims().into_iter().map(|partition| partition.topic).collect();
        self.ids.retain(|name, _| claimed.contains(name));
        let current = view.topics.iter().map(|(name, topic)| (topic.id, name.clone()));
        let names: BTreeMap<_, _> = current.chain(self.ids.iter().map(|(name, id)| (*id, name.clone()))).collect();

        let mut target = BTreeSet::new();
        self.is_resolved = true;
        for (id, indexes) in assignment {
            // A topic that was created again waits until its namesake's partitions are released.
            match names.get(id).filter(|&name| self.ids.entry(name.clone()).or_insert(*id) == id) {
                Some(name) => target.extend(indexes.iter().map(|&index| TopicPartition { topic: name.clone(), index })),
                None => self.is_resolved = false,
            }
        }
        session.holding.aim_at(target);
        if self.is_resolved {
            session.count_rebalance();
        }
    }

    pub(super) fn lacks_metadata(&self) -> bool {
        !self.is_resolved
    }

    pub(super) fn is_steady(&self) -> bool {
        self.epoch != JOIN_EPOCH && self.is_resolved
    }

    pub(super) fn may_be_known(&self) -> bool {
        self.has_sent && self.unreleased_since.is_none()
    }

    pub(super) fn identity(&self, session: &Session) -> Option<Identity> {
        (self.epoch != JOIN_EPOCH).then(|| session.identity(&self.member_id, self.epoch))
    }

    pub(super) fn status(&self) -> GroupStatus {
        let is_member = self.epoch != JOIN_EPOCH;
        GroupStatus {
            protocol: Some("consumer"),
            member_id: is_member.then(|| self.member_id.clone()),
            generation: is_member.then_some(self.epoch),
            ..GroupStatus::default()
        }
    }
}
