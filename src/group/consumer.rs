//! The KIP-848 group protocol, in which the coordinator assigns and one heartbeat carries everything.
//!
//! | State | Is | Next |
//! | --- | --- | --- |
//! | Describing | The epoch is 0, and `group.protocol` is `auto` | Joining, or the classic protocol if the group has classic members |
//! | Joining | The epoch is 0 | Resolving, when a heartbeat is accepted |
//! | Resolving | The assignment has a topic id that the metadata cannot name yet | Stable |
//! | Stable | Every assigned topic has a name | Resolving, when the assignment changes |
//!
//! A member that is fenced loses its partitions and joins again from any state.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;

use super::session::{MemberLifecycle, Session};
use super::timer::ReplyTimeout;
use super::{Identity, Request};
use crate::client::View;
use crate::config::{GroupProtocol, Settings};
use crate::ids::{TopicId, TopicName, TopicPartition};
use crate::limits::{HEARTBEATS_PER_SESSION, MIN_HEARTBEAT};
use crate::status::GroupStatus;
use crate::wire::{
    Api, Code, ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse, DescribeGroupsRequest,
    DescribeGroupsResponse, Remedy, TopicPartitions, Versions, millis, refusal, remedy,
};

const JOIN_EPOCH: i32 = 0;
const LEAVE_EPOCH: i32 = -1;
/// A static member leaves with this epoch, and finds its partitions kept if it returns within the session timeout.
const STATIC_LEAVE_EPOCH: i32 = -2;

type PartitionsByTopicId = BTreeMap<TopicId, BTreeSet<i32>>;

/// Whether the member can go on with this protocol after a reply.
#[derive(PartialEq, Eq)]
pub(super) enum ProtocolChoice {
    Continue,
    FallBackToClassic,
}

pub(super) struct ConsumerMember {
    member_id: String,
    epoch: i32,
    assignor: Option<String>,
    until_end: bool,
    has_sent: bool,
    /// Whether the coordinator has just said that the group has no classic members. That allows one attempt to join.
    may_convert_group: bool,
    /// The latest assignment. It is kept by topic id because its topics may not be in the view yet.
    assignment: Option<PartitionsByTopicId>,
    /// Whether every topic id of `assignment` has been turned into a name.
    is_resolved: bool,
    /// The ids under which topics were assigned. The view may have dropped them since, or have a new topic of that name.
    ids: BTreeMap<TopicName, TopicId>,
    /// Since when another member has held this member's instance id.
    unreleased_since: Option<Instant>,
}

impl ConsumerMember {
    pub(super) fn new(settings: &Settings, seed: u64) -> Self {
        Self {
            member_id: BASE64_URL_SAFE_NO_PAD.encode(fastrand::Rng::with_seed(seed).u128(..).to_be_bytes()),
            epoch: JOIN_EPOCH,
            assignor: settings.group.remote_assignor.clone().or(settings.run.copartition.then(|| "range".into())),
            until_end: settings.run.until_end,
            has_sent: false,
            may_convert_group: false,
            assignment: None,
            is_resolved: true,
            ids: BTreeMap::new(),
            unreleased_since: None,
        }
    }

    /// Returns how long after the last request the next one is due, if one is.
    pub(super) fn request_interval(&self, session: &Session, may_join: bool) -> Option<Duration> {
        if self.epoch == JOIN_EPOCH { may_join.then_some(Duration::ZERO) } else { Some(session.heartbeat_interval()) }
    }

    /// Every heartbeat carries the whole state and is answered with the whole assignment, so none depends on the
    /// last having arrived.
    pub(super) fn request(&mut self, session: &Session, versions: &Versions) -> (Request, Option<ReplyTimeout>) {
        if self.must_describe_group(session, versions) {
            let request = DescribeGroupsRequest { groups: vec![session.group_id.clone()] };
            return (Request::DescribeGroups(request), Some(session.heartbeat_timeout()));
        }
        self.may_convert_group = false;
        self.has_sent = true;
        let instance_id = session.settings.instance_id.clone();
        let mut request = ConsumerGroupHeartbeatRequest {
            group_id: session.group_id.clone(),
            member_id: self.member_id.clone(),
            member_epoch: if instance_id.is_some() { STATIC_LEAVE_EPOCH } else { LEAVE_EPOCH },
            instance_id,
            ..Default::default()
        };
        if !matches!(session.lifecycle, MemberLifecycle::Leaving { .. }) {
            request.member_epoch = self.epoch;
            request.rack_id = session.rack.clone();
            request.rebalance_timeout_ms = millis(session.rebalance_timeout);
            request.subscribed_topic_names = Some(session.topics.iter().cloned().collect());
            // Null would mean unchanged, and a static member would keep the pattern of its predecessor.
            request.subscribed_topic_regex = Some(String::new());
            request.server_assignor = self.assignor.clone();
            request.topic_partitions = Some(self.claims(session));
        }
        (Request::ConsumerGroupHeartbeat(request), Some(session.heartbeat_timeout()))
    }

    /// Kafka converts a classic group when a member joins it with this protocol, and its own assignor then replaces
    /// the members'. `auto` must not do that, so it looks before each attempt to join, also after being fenced.
    fn must_describe_group(&self, session: &Session, versions: &Versions) -> bool {
        self.epoch == JOIN_EPOCH
            && !self.may_convert_group
            && session.settings.protocol == GroupProtocol::Auto
            && session.lifecycle == MemberLifecycle::Running
            && versions.best(Api::DescribeGroups).is_some()
    }

    pub(super) fn handle_description(
        &mut self,
        session: &mut Session,
        now: Instant,
        reply: &DescribeGroupsResponse,
    ) -> ProtocolChoice {
        let Some(group) = reply.groups.first() else {
            session.timer.back_off(now);
            return ProtocolChoice::Continue;
        };
        match group.error_code {
            Code::NONE | Code::GROUP_ID_NOT_FOUND if group.members.is_empty() => self.may_convert_group = true,
            _ if session.lifecycle != MemberLifecycle::Running => {}
            Code::NONE => return fall_back(session, "the group has members that use it"),
            // The classic protocol changes no group, so it is safe where the group cannot be described.
            code if remedy(Api::DescribeGroups, code) == Remedy::Stop => {
                return fall_back(session, format_args!("the coordinator answered DescribeGroups with {code}"));
            }
            code => session.handle_error(now, Api::DescribeGroups, code, None),
        }
        ProtocolChoice::Continue
    }

    /// Returns the partitions to list as owned. The coordinator may give away whatever a heartbeat leaves out, so the
    /// list includes those that are still being revoked, and those that could be assigned before the reply comes.
    fn claims(&self, session: &Session) -> Vec<TopicPartitions> {
        let mut claims = self.assignment.clone().unwrap_or_default();
        for partition in session.partitions.owned() {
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
    ) -> ProtocolChoice {
        const API: Api = Api::ConsumerGroupHeartbeat;
        let is_joining = self.epoch == JOIN_EPOCH;
        let may_fall_back =
            session.settings.protocol == GroupProtocol::Auto && session.lifecycle == MemberLifecycle::Running;
        match reply.error_code {
            Code::NONE
                if reply.member_epoch < JOIN_EPOCH && matches!(session.lifecycle, MemberLifecycle::Leaving { .. }) =>
            {
                session.lifecycle = MemberLifecycle::Left;
            }
            Code::NONE => self.handle_success(session, now, sent, reply),
            // The protocol is turned off, or the group is a classic one that the broker cannot convert.
            code @ (Code::UNSUPPORTED_VERSION | Code::GROUP_ID_NOT_FOUND) if is_joining && may_fall_back => {
                return fall_back(session, format_args!("the coordinator answered the newer with {code}"));
            }
            code @ (Code::FENCED_MEMBER_EPOCH | Code::UNKNOWN_MEMBER_ID | Code::GROUP_ID_NOT_FOUND) if !is_joining => {
                self.fence(session, code);
            }
            Code::FENCED_MEMBER_EPOCH | Code::UNKNOWN_MEMBER_ID => session.timer.back_off(now),
            code @ Code::UNRELEASED_INSTANCE_ID => {
                session.timer.back_off(now);
                if self.unreleased_since.is_none() {
                    tracing::warn!("another member holds this group.instance.id: waiting for its session to run out");
                    self.unreleased_since = Some(now);
                }
                let since = self.unreleased_since.unwrap_or(now);
                // The member waits for twice its own session timeout, because the broker's may be longer.
                if now >= since + 2 * session.settings.session_timeout {
                    session.fail(refusal(API, code));
                }
            }
            code => session.handle_error(now, API, code, reply.error_message.as_deref()),
        }
        ProtocolChoice::Continue
    }

    fn handle_success(
        &mut self,
        session: &mut Session,
        now: Instant,
        sent: Instant,
        reply: ConsumerGroupHeartbeatResponse,
    ) {
        if let Some(id) = reply.member_id.filter(|id| !id.is_empty()) {
            self.member_id = id;
        }
        self.epoch = reply.member_epoch.max(JOIN_EPOCH);
        self.unreleased_since = None;
        let interval = Duration::from_millis(reply.heartbeat_interval_ms.try_into().unwrap_or(0));
        session.interval = interval.max(MIN_HEARTBEAT);
        session.timeout = session.settings.session_timeout.min(session.interval * HEARTBEATS_PER_SESSION);
        session.renew_lease(now, sent);

        let given = reply.assignment.map(|topics| {
            let topics = topics.into_iter().filter(|topic| !topic.partitions.is_empty());
            topics
                .map(|topic| (topic.topic_id, topic.partitions.into_iter().collect()))
                .collect::<PartitionsByTopicId>()
        });
        let has_changed = given.is_some() && given != self.assignment;
        if self.assignment.is_none() || has_changed {
            let given = given.unwrap_or_default();
            // A member that crashed keeps its partitions for a session. A run to the end must not take that for
            // having nothing to read.
            let may_follow_a_crash = self.until_end && given.is_empty();
            session.start_settling(now, if may_follow_a_crash { 2 * session.timeout } else { Duration::ZERO });
            self.assignment = Some(given);
            self.is_resolved = false;
            session.timer.heartbeat_now();
        }
        session.note_stable_heartbeat(sent);
        if self.epoch == JOIN_EPOCH {
            session.timer.back_off(now);
        } else {
            session.timer.reset_backoff();
        }
    }

    pub(super) fn fence(&mut self, session: &mut Session, code: Code) {
        session.lose_partitions(code);
        session.forget_assignment();
        self.epoch = JOIN_EPOCH;
        self.assignment = None;
        self.is_resolved = true;
        if matches!(session.lifecycle, MemberLifecycle::Leaving { .. }) {
            session.lifecycle = MemberLifecycle::Left;
        }
    }

    /// Turns as much of the assignment into names as the view allows.
    pub(super) fn observe(&mut self, session: &mut Session, view: &View) {
        if self.is_resolved {
            return;
        }
        let Some(assignment) = &self.assignment else { return };
        let claimed: BTreeSet<_> = session.partitions.claims().into_iter().map(|partition| partition.topic).collect();
        self.ids.retain(|name, _| claimed.contains(name));
        let current = view.topics.iter().map(|(name, topic)| (topic.id, name.clone()));
        let names: BTreeMap<_, _> = current.chain(self.ids.iter().map(|(name, id)| (*id, name.clone()))).collect();

        let mut target = BTreeSet::new();
        self.is_resolved = true;
        for (id, indexes) in assignment {
            let Some(name) = names.get(id) else {
                self.is_resolved = false;
                continue;
            };
            // A topic that was created again waits until the partitions of the old topic of that name are released.
            let id_in_use = *self.ids.entry(name.clone()).or_insert(*id);
            if id_in_use == *id {
                target.extend(indexes.iter().map(|&index| TopicPartition { topic: name.clone(), index }));
            } else {
                self.is_resolved = false;
            }
        }
        session.partitions.set_target(target);
        if self.is_resolved {
            session.count_rebalance();
        }
    }

    pub(super) fn lacks_metadata(&self) -> bool {
        !self.is_resolved
    }

    pub(super) fn is_stable(&self) -> bool {
        self.epoch != JOIN_EPOCH && self.is_resolved
    }

    /// Whether the coordinator may have this member on its list, so that leaving takes a request.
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

fn fall_back(session: &mut Session, why: impl std::fmt::Display) -> ProtocolChoice {
    tracing::info!("using the classic group protocol: {why}");
    session.timeout = session.settings.session_timeout;
    session.interval = session.settings.heartbeat_interval;
    ProtocolChoice::FallBackToClassic
}
