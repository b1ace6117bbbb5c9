//! The classic group protocol: every member joins, the leader assigns, every member syncs, and a heartbeat's reply
//! announces the next rebalance.
//!
//! | State | The member | Next |
//! | --- | --- | --- |
//! | `Join` | Sends JoinGroup | `Assign` if it is elected leader, and otherwise `Sync` |
//! | `Assign` | Waits for the metadata of every member's topics | `Sync` |
//! | `Sync` | Sends SyncGroup | `Stable`, or `Join` if another rebalance has begun |
//! | `Stable` | Heartbeats | `Rejoin`, when the group rebalances or the topics change |
//! | `Rejoin` | Heartbeats, while it drains and commits what it must give up | `Join` |
//!
//! A member that is fenced loses its partitions and returns to `Join` from any state.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::assignor::{self, Candidate, Capacity};
use super::leader::Leader;
use super::payload::{self, MemberAssignment, NO_GENERATION};
use super::session::{MemberLifecycle, Session};
use super::timer::{OnTimeout, ReplyTimeout};
use super::{GroupEvent, Identity, Request};
use crate::client::View;
use crate::config::{Assignor, Settings};
use crate::error::{Error, ErrorKind};
use crate::ids::{TopicName, TopicPartition};
use crate::limits::LEADER_METADATA_WAIT;
use crate::status::GroupStatus;
use crate::wire::{
    Api, Code, HeartbeatRequest, JoinGroupRequest, JoinGroupRequestProtocol, JoinGroupResponse, LeaveGroupRequest,
    MemberIdentity, SyncGroupRequest, SyncGroupRequestAssignment, SyncGroupResponse, Versions, millis,
};

const PROTOCOL_TYPE: &str = "consumer";
/// From this version of JoinGroup on, a new member is given its id at once, and joins again with it.
const JOIN_WITH_MEMBER_ID: i16 = 4;
/// This is the first version of JoinGroup that can carry a `group.instance.id`.
pub(super) const JOIN_WITH_INSTANCE_ID: i16 = 5;

enum ClassicState {
    /// A JoinGroup is in flight, or is next.
    Join,
    /// The member was elected leader, and waits for metadata.
    Assign,
    /// A SyncGroup is in flight, or is next.
    Sync(Vec<SyncGroupRequestAssignment>),
    Stable,
    /// The member is still in this generation, and joins the next once its revocations are done.
    Rejoin,
}

pub(super) struct ClassicMember {
    capacity: Capacity,
    state: ClassicState,
    member_id: String,
    generation: i32,
    /// The assignor that the group chose.
    assignor: Assignor,
    leader: Option<Leader>,
    /// The topics that the last JoinGroup subscribed to.
    subscribed: BTreeSet<TopicName>,
    /// The partitions that the last JoinGroup listed as owned.
    claimed: BTreeSet<TopicPartition>,
    /// The revision of the view that this generation was last compared with.
    checked_revision: Option<u64>,
    /// Whether a heartbeat goes before the join or the sync is repeated.
    must_heartbeat_first: bool,
    /// The partitions that the `weighted` assignor could give to no member.
    unassigned: Vec<TopicPartition>,
}

impl ClassicMember {
    pub(super) fn new(settings: &Settings, workers: usize) -> Self {
        let workers = u32::try_from(workers).unwrap_or(u32::MAX).max(1);
        Self {
            capacity: Capacity { workers, per_topic: settings.group.partitions_max },
            state: ClassicState::Join,
            member_id: String::new(),
            generation: NO_GENERATION,
            assignor: settings.group.assignors[0],
            leader: None,
            subscribed: BTreeSet::new(),
            claimed: BTreeSet::new(),
            checked_revision: None,
            must_heartbeat_first: false,
            unassigned: Vec::new(),
        }
    }

    pub(super) fn observe(&mut self, session: &mut Session, now: Instant, view: &View) {
        match (&self.state, &mut self.leader) {
            (ClassicState::Assign, Some(leader)) if leader.is_ready(now, view) => {
                self.state = ClassicState::Sync(leader.assign(view))
            }
            (ClassicState::Stable, leader) if self.checked_revision != Some(view.revision) => {
                self.checked_revision = Some(view.revision);
                if self.subscribed != session.topics || leader.as_ref().is_some_and(|leader| leader.is_outdated(view)) {
                    self.rejoin(session);
                }
            }
            _ => {}
        }
    }

    /// Returns how long after the last request the next one is due, if one is.
    pub(super) fn request_interval(&self, session: &Session, may_join: bool) -> Option<Duration> {
        match self.state {
            ClassicState::Join => (may_join || self.generation != NO_GENERATION).then_some(Duration::ZERO),
            ClassicState::Assign => None,
            ClassicState::Sync(_) => Some(Duration::ZERO),
            ClassicState::Rejoin if may_rejoin(session) => Some(Duration::ZERO),
            ClassicState::Stable | ClassicState::Rejoin => Some(session.heartbeat_interval()),
        }
    }

    pub(super) fn request(&mut self, session: &Session, versions: &Versions) -> (Request, Option<ReplyTimeout>) {
        if matches!(self.state, ClassicState::Rejoin) && may_rejoin(session) {
            self.state = ClassicState::Join;
        }
        let group_id = session.group_id.clone();
        let member_id = self.member_id.clone();
        let generation_id = self.generation;
        let group_instance_id = session.settings.instance_id.clone();
        if matches!(session.lifecycle, MemberLifecycle::Leaving { .. }) {
            let members = vec![MemberIdentity {
                member_id: member_id.clone(),
                group_instance_id,
                reason: Some("stopping".into()),
            }];
            return (
                Request::LeaveGroup(LeaveGroupRequest { group_id, member_id, members }),
                Some(session.heartbeat_timeout()),
            );
        }
        let must_heartbeat = self.must_heartbeat_first;
        self.must_heartbeat_first = false;
        let rebalance_timeout = self.join_or_sync_timeout(session, versions);
        match &self.state {
            ClassicState::Join if !must_heartbeat => (Request::JoinGroup(self.join(session)), rebalance_timeout),
            ClassicState::Sync(assignments) if !must_heartbeat => {
                let sync = SyncGroupRequest {
                    group_id,
                    generation_id,
                    member_id,
                    group_instance_id,
                    protocol_type: Some(PROTOCOL_TYPE.into()),
                    protocol_name: Some(assignor::name(self.assignor).into()),
                    assignments: assignments.clone(),
                };
                (Request::SyncGroup(sync), rebalance_timeout)
            }
            _ => {
                let heartbeat = HeartbeatRequest { group_id, generation_id, member_id, group_instance_id };
                (Request::Heartbeat(heartbeat), Some(session.heartbeat_timeout()))
            }
        }
    }

    /// The coordinator may hold a join or a sync for minutes, and from here that looks just like a cut network. So a
    /// member with partitions disconnects now and then, renews its lease with a heartbeat, and asks again.
    fn join_or_sync_timeout(&self, session: &Session, versions: &Versions) -> Option<ReplyTimeout> {
        let gives_ids_at_once = versions.best(Api::JoinGroup).is_none_or(|version| version >= JOIN_WITH_MEMBER_ID);
        if session.partitions.has_claims() {
            Some(ReplyTimeout { after: session.reply_timeout(), action: OnTimeout::Reconnect })
        } else if !self.member_id.is_empty() {
            Some(ReplyTimeout { after: session.timeout, action: OnTimeout::FindCoordinator })
        } else if session.settings.instance_id.is_none() && gives_ids_at_once {
            // This join only fetches a member id, so the coordinator never holds it.
            Some(session.heartbeat_timeout())
        } else {
            None
        }
    }

    fn join(&mut self, session: &Session) -> JoinGroupRequest {
        tracing::debug!(group = session.group_id, member = self.member_id, "joining the group");
        self.subscribed = session.topics.clone();
        self.claimed = session.partitions.claims();
        let member = Candidate {
            id: self.member_id.clone(),
            instance_id: session.settings.instance_id.clone(),
            topics: self.subscribed.clone(),
            owned: self.claimed.clone(),
            generation: self.generation,
            rack: session.rack.clone(),
            capacity: self.capacity,
        };
        let protocol = |&assignor: &Assignor| JoinGroupRequestProtocol {
            name: assignor::name(assignor).into(),
            metadata: payload::encode_subscription(assignor, &member),
        };
        JoinGroupRequest {
            group_id: session.group_id.clone(),
            session_timeout_ms: millis(session.timeout),
            rebalance_timeout_ms: millis(session.rebalance_timeout),
            protocol_type: PROTOCOL_TYPE.into(),
            protocols: session.settings.assignors.iter().map(protocol).collect(),
            member_id: member.id,
            group_instance_id: member.instance_id,
            reason: None,
        }
    }

    /// Handles the reply to a JoinGroup. `revision` is the current revision of the view.
    pub(super) fn handle_join(
        &mut self,
        session: &mut Session,
        now: Instant,
        sent: Instant,
        reply: JoinGroupResponse,
        revision: u64,
    ) {
        match reply.error_code {
            Code::NONE => {}
            Code::MEMBER_ID_REQUIRED if self.member_id.is_empty() && !reply.member_id.is_empty() => {
                self.member_id = reply.member_id;
                return;
            }
            code => return self.handle_error(session, now, Api::JoinGroup, code),
        }
        let chosen = reply.protocol_name.unwrap_or_default();
        let Some(&assignor) = session.settings.assignors.iter().find(|&&ours| assignor::name(ours) == chosen) else {
            let message = format!("the group chose the assignor {chosen:?}, which this member did not offer");
            return session.fail(Error::new(ErrorKind::Group, message));
        };
        session.renew_lease(now, sent);
        if !assignor::is_cooperative(assignor) {
            session.lose_partitions(format_args!(
                "the group switched to {chosen}, which reassigns them without a handover"
            ));
        }
        let assign_by = now + LEADER_METADATA_WAIT.min(session.reply_timeout());
        self.leader = (reply.leader == reply.member_id)
            .then(|| Leader::new(assignor, reply.members, !reply.skip_assignment, revision, assign_by));
        self.state = if self.leader.is_some() { ClassicState::Assign } else { ClassicState::Sync(Vec::new()) };
        self.member_id = reply.member_id;
        self.generation = reply.generation_id;
        self.assignor = assignor;
    }

    pub(super) fn handle_sync(
        &mut self,
        session: &mut Session,
        now: Instant,
        sent: Instant,
        reply: &SyncGroupResponse,
    ) {
        if reply.error_code.is_error() {
            return self.handle_error(session, now, Api::SyncGroup, reply.error_code);
        }
        let decoded = payload::decode_assignment(self.assignor, &reply.assignment);
        let MemberAssignment { partitions: mut assignment, summary, owes_round } = match decoded {
            Ok(decoded) => decoded,
            Err(flaw) => {
                let error = Error::new(ErrorKind::Group, "the group's leader sent an assignment that cannot be read");
                return session.fail(error.caused_by(flaw));
            }
        };
        session.renew_lease(now, sent);
        session.timer.reset_backoff();
        let is_final = match &summary {
            _ if !assignor::is_cooperative(self.assignor) => Some(true),
            _ if owes_round => Some(false),
            Some(summary) => Some(!summary.is_partial),
            None => self.leader.as_ref().and_then(|leader| leader.is_final),
        };
        match is_final {
            Some(true) => session.mark_assignment_complete(),
            Some(false) => {}
            None => session.start_settling(now, Duration::ZERO),
        }
        let unassigned = summary.unwrap_or_default().unassigned;
        if let Some(first) = unassigned.first().filter(|_| unassigned != self.unassigned) {
            let count = unassigned.len();
            tracing::warn!(
                "{count} partitions, from {first} on, have no reader: add members or raise run.partitions.max"
            );
        }
        self.unassigned = unassigned;

        // A static member inherits its predecessor's assignment, which may cover other topics, or too few.
        let given = assignment.len();
        assignment.retain(|partition| self.subscribed.contains(&partition.topic));
        let has_other_topics = assignment.len() < given;
        let seems_incomplete =
            self.leader.as_ref().is_some_and(|leader| leader.seems_incomplete(&self.subscribed, &assignment));
        let is_stale = has_other_topics || seems_incomplete;
        let must_hand_over = assignor::is_cooperative(self.assignor) && !self.claimed.is_subset(&assignment);
        session.partitions.set_target(assignment);
        session.count_rebalance();
        self.state = ClassicState::Stable;
        self.checked_revision = None;
        if is_stale {
            session.timer.back_off(now);
        }
        if is_stale || must_hand_over || owes_round {
            self.rejoin(session);
        }
    }

    pub(super) fn handle_heartbeat(&mut self, session: &mut Session, now: Instant, sent: Instant, code: Code) {
        let is_rebalancing = matches!(self.state, ClassicState::Join | ClassicState::Sync(_));
        match code {
            // A coordinator that is loading accepts a heartbeat from anyone, so one cannot revive a lease that has run
            // out. A SyncGroup can: only a member of this generation gets its assignment again.
            Code::NONE if !session.partitions.is_leased() => {
                if matches!(self.state, ClassicState::Stable) {
                    self.state = ClassicState::Sync(Vec::new());
                }
            }
            Code::NONE => {
                session.renew_lease(now, sent);
                session.timer.reset_backoff();
                if matches!(self.state, ClassicState::Stable) {
                    session.note_stable_heartbeat(sent);
                }
            }
            Code::REBALANCE_IN_PROGRESS => {
                session.renew_lease(now, sent);
                session.timer.reset_backoff();
                self.rejoin(session);
            }
            // The abandoned join was answered meanwhile. Repeating it fetches the answer.
            Code::ILLEGAL_GENERATION if is_rebalancing => {}
            code => self.handle_error(session, now, Api::Heartbeat, code),
        }
    }

    pub(super) fn handle_leave(session: &mut Session, now: Instant, code: Code) {
        if code.is_error() {
            session.handle_error(now, Api::LeaveGroup, code, None)
        } else {
            session.lifecycle = MemberLifecycle::Left
        }
    }

    pub(super) fn handle_lost_request(&mut self, session: &Session) {
        self.must_heartbeat_first =
            matches!(self.state, ClassicState::Join | ClassicState::Sync(_)) && session.partitions.has_claims();
    }

    /// While a join is in flight, the generation may simply have risen, and the reply will tell.
    pub(super) fn handle_commit_refused(&mut self, session: &mut Session, code: Code) {
        if matches!(code, Code::UNKNOWN_MEMBER_ID | Code::ILLEGAL_GENERATION)
            && !matches!(self.state, ClassicState::Join)
        {
            self.fence(session, code);
        }
    }

    fn handle_error(&mut self, session: &mut Session, now: Instant, api: Api, code: Code) {
        match code {
            Code::UNKNOWN_MEMBER_ID | Code::ILLEGAL_GENERATION => self.fence(session, code),
            Code::REBALANCE_IN_PROGRESS => self.state = ClassicState::Join,
            _ => return session.handle_error(now, api, code, None),
        }
        session.timer.back_off(now);
    }

    fn fence(&mut self, session: &mut Session, code: Code) {
        session.lose_partitions(code);
        session.forget_assignment();
        if code == Code::UNKNOWN_MEMBER_ID {
            self.member_id.clear();
        }
        self.state = ClassicState::Join;
        self.generation = NO_GENERATION;
        self.leader = None;
    }

    fn rejoin(&mut self, session: &mut Session) {
        if matches!(self.state, ClassicState::Stable) {
            self.state = ClassicState::Rejoin;
            if !assignor::is_cooperative(self.assignor) {
                session.partitions.set_target(BTreeSet::new());
            }
        }
    }

    /// Returns whether to send a LeaveGroup. A static member sends none, so that its partitions wait for it.
    pub(super) fn prepare_to_leave(&mut self, session: &mut Session) -> bool {
        let must_tell_coordinator = !self.member_id.is_empty() && session.settings.instance_id.is_none();
        if must_tell_coordinator
            && session.timer.has_request_in_flight()
            && matches!(self.state, ClassicState::Join | ClassicState::Sync(_))
        {
            session.events.push_back(GroupEvent::Reconnect);
        }
        must_tell_coordinator
    }

    /// The coordinator takes commits of the old generation until all have joined, and then none until they sync.
    pub(super) fn identity(&self, session: &Session) -> Option<Identity> {
        let is_open = matches!(self.state, ClassicState::Join | ClassicState::Stable | ClassicState::Rejoin);
        (is_open && self.generation != NO_GENERATION).then(|| session.identity(&self.member_id, self.generation))
    }

    pub(super) fn watched_topics(&self) -> impl Iterator<Item = &TopicName> {
        self.leader.iter().flat_map(Leader::topics)
    }

    pub(super) fn lacks_metadata(&self) -> bool {
        matches!(self.state, ClassicState::Assign)
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.leader.as_ref().filter(|_| self.lacks_metadata()).map(|leader| leader.assign_by)
    }

    pub(super) fn is_stable(&self) -> bool {
        matches!(self.state, ClassicState::Stable)
    }

    pub(super) fn status(&self) -> GroupStatus {
        GroupStatus {
            protocol: Some("classic"),
            member_id: Some(self.member_id.clone()).filter(|id| !id.is_empty()),
            generation: Some(self.generation).filter(|&generation| generation != NO_GENERATION),
            is_leader: self.leader.is_some(),
            unassigned: self.unassigned.iter().map(|left| (left.topic.to_string(), left.index)).collect(),
            ..GroupStatus::default()
        }
    }
}

/// A stopping member stays in its generation, where its commits count, and the group waits until it leaves.
fn may_rejoin(session: &Session) -> bool {
    session.lifecycle == MemberLifecycle::Running && !session.partitions.has_partitions_to_revoke()
}
