//! The classic protocol: everyone joins, the leader assigns, everyone syncs, and heartbeats tell of the next round.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::assignor::{self, Candidate, Capacity};
use super::blob::{self, NO_GENERATION};
use super::leader::Leader;
use super::pacer::{Escape, Patience};
use super::session::{Session, Stage, millis};
use super::{GroupEvent, GroupRequest, Identity};
use crate::client::View;
use crate::config::{Assignor, Settings};
use crate::error::{Error, ErrorKind};
use crate::ids::{TopicName, TopicPartition};
use crate::limits::LEADER_METADATA_WAIT;
use crate::status::GroupStatus;
use crate::wire::{
    Api, Code, HeartbeatRequest, JoinGroupRequest, JoinGroupRequestProtocol, JoinGroupResponse, LeaveGroupRequest,
    MemberIdentity, SyncGroupRequest, SyncGroupRequestAssignment, SyncGroupResponse,
};

const PROTOCOL_TYPE: &str = "consumer";

enum Phase {
    /// A JoinGroup is in flight, or is next.
    Join,
    /// Elected, and waiting for metadata.
    Assign,
    /// A SyncGroup is in flight, or is next.
    Sync(Vec<SyncGroupRequestAssignment>),
    Stable,
    /// Still a member of this generation, and joining the next once what must be revoked is.
    Rejoin,
}

pub(super) struct Classic {
    capacity: Capacity,
    phase: Phase,
    member_id: String,
    generation: i32,
    /// The one that the group chose.
    assignor: Assignor,
    leader: Option<Leader>,
    /// What the last JoinGroup said.
    subscribed: BTreeSet<TopicName>,
    claimed: BTreeSet<TopicPartition>,
    /// The revision of the view that this generation was last compared with.
    checked: Option<u64>,
    /// Whether a heartbeat goes before the join or the sync is repeated.
    must_probe: bool,
    unassigned: Vec<TopicPartition>,
}

impl Classic {
    pub(super) fn new(settings: &Settings, workers: usize) -> Self {
        let workers = u32::try_from(workers).unwrap_or(u32::MAX).max(1);
        Self {
            capacity: Capacity { workers, per_topic: settings.group.partitions_max },
            phase: Phase::Join,
            member_id: String::new(),
            generation: NO_GENERATION,
            assignor: settings.group.assignors[0],
            leader: None,
            subscribed: BTreeSet::new(),
            claimed: BTreeSet::new(),
            checked: None,
            must_probe: false,
            unassigned: Vec::new(),
        }
    }

    pub(super) fn observe(&mut self, session: &mut Session, now: Instant, view: &View) {
        match (&self.phase, &mut self.leader) {
            (Phase::Assign, Some(leader)) if leader.is_ready(now, view) => {
                self.phase = Phase::Sync(leader.assign(view))
            }
            (Phase::Stable, leader) if self.checked != Some(view.revision) => {
                self.checked = Some(view.revision);
                if self.subscribed != session.topics || leader.as_ref().is_some_and(|it| it.is_outdated(view)) {
                    self.rejoin(session);
                }
            }
            _ => {}
        }
    }

    /// How long after the last request the next is due, if one is.
    pub(super) fn gap(&self, session: &Session, may_join: bool) -> Option<Duration> {
        match self.phase {
            Phase::Join => (may_join || self.generation != NO_GENERATION).then_some(Duration::ZERO),
            Phase::Assign => None,
            Phase::Sync(_) => Some(Duration::ZERO),
            Phase::Rejoin if may_rejoin(session) => Some(Duration::ZERO),
            Phase::Stable | Phase::Rejoin => Some(session.heartbeat_gap()),
        }
    }

    pub(super) fn request(&mut self, session: &Session) -> (GroupRequest, Patience) {
        if matches!(self.phase, Phase::Rejoin) && may_rejoin(session) {
            self.phase = Phase::Join;
        }
        let (group_id, member_id) = (session.group_id.clone(), self.member_id.clone());
        let (generation_id, group_instance_id) = (self.generation, session.settings.instance_id.clone());
        let prompt = Some((session.patience(), Escape::FindCoordinator));
        if matches!(session.stage, Stage::Leaving { .. }) {
            let members = vec![MemberIdentity { member_id, group_instance_id, reason: Some("stopping".into()) }];
            return (GroupRequest::Leave(LeaveGroupRequest { group_id, members }), prompt);
        }
        // The coordinator may hold a join or a sync for minutes, and from here that looks just like a cut network. So
        // a member with partitions hangs up now and then, renews its lease with a heartbeat, and asks again.
        let parked = if session.holding.has_claims() {
            Some((session.patience(), Escape::Reconnect))
        } else if member_id.is_empty() && group_instance_id.is_none() {
            prompt // This join only fetches a member id, and is never held.
        } else {
            (!member_id.is_empty()).then_some((session.timeout, Escape::FindCoordinator))
        };
        match (&self.phase, std::mem::take(&mut self.must_probe)) {
            (Phase::Join, false) => (GroupRequest::Join(self.join(session)), parked),
            (Phase::Sync(assignments), false) => {
                let sync = SyncGroupRequest {
                    group_id,
                    generation_id,
                    member_id,
                    group_instance_id,
                    protocol_type: Some(PROTOCOL_TYPE.into()),
                    protocol_name: Some(assignor::name(self.assignor).into()),
                    assignments: assignments.clone(),
                };
                (GroupRequest::Sync(sync), parked)
            }
            _ => {
                let heartbeat = HeartbeatRequest { group_id, generation_id, member_id, group_instance_id };
                (GroupRequest::Heartbeat(heartbeat), prompt)
            }
        }
    }

    fn join(&mut self, session: &Session) -> JoinGroupRequest {
        self.subscribed = session.topics.clone();
        self.claimed = session.holding.claims();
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
            metadata: blob::encode_subscription(assignor, &member),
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

    /// `revision` is the view's.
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
            code => return self.refused(session, now, Api::JoinGroup, code),
        }
        let chosen = reply.protocol_name.unwrap_or_default();
        let Some(&assignor) = session.settings.assignors.iter().find(|&&ours| assignor::name(ours) == chosen) else {
            let message = format!("the group chose the assignor {chosen:?}, which this member did not offer");
            return session.fail(Error::new(ErrorKind::Group, message));
        };
        session.renew(now, sent);
        if !assignor::is_cooperative(assignor) {
            session.lose(format_args!("the group switched to {chosen}, which reassigns them without a handover"));
        }
        let assign_by = now + LEADER_METADATA_WAIT.min(session.patience());
        self.leader = (reply.leader == reply.member_id)
            .then(|| Leader::new(assignor, reply.members, !reply.skip_assignment, revision, assign_by));
        self.phase = if self.leader.is_some() { Phase::Assign } else { Phase::Sync(Vec::new()) };
        (self.member_id, self.generation, self.assignor) = (reply.member_id, reply.generation_id, assignor);
    }

    pub(super) fn handle_sync(
        &mut self,
        session: &mut Session,
        now: Instant,
        sent: Instant,
        reply: &SyncGroupResponse,
    ) {
        if reply.error_code.is_error() {
            return self.refused(session, now, Api::SyncGroup, reply.error_code);
        }
        let (mut share, outlook) = match blob::decode_assignment(self.assignor, &reply.assignment) {
            Ok(decoded) => decoded,
            Err(flaw) => {
                let error = Error::new(ErrorKind::Group, "the group's leader sent an assignment that cannot be read");
                return session.fail(error.caused_by(flaw));
            }
        };
        session.renew(now, sent);
        session.pacer.succeed();
        let is_final = match &outlook {
            _ if !assignor::is_cooperative(self.assignor) => Some(true),
            Some(outlook) => Some(!outlook.is_partial),
            None => self.leader.as_ref().and_then(|leader| leader.is_final),
        };
        match is_final {
            Some(true) => session.set_complete(),
            Some(false) => {}
            None => session.await_calm(now, Duration::ZERO),
        }
        let unassigned = outlook.unwrap_or_default().unassigned;
        if let Some(first) = unassigned.first().filter(|_| unassigned != self.unassigned) {
            let count = unassigned.len();
            tracing::warn!(
                "{count} partitions, from {first} on, have no reader: add members or raise run.partitions.max"
            );
        }
        self.unassigned = unassigned;

        // A static member is handed its predecessor's share, which may be of other topics, or of too few.
        let given = share.len();
        share.retain(|partition| self.subscribed.contains(&partition.topic));
        let is_foreign =
            share.len() < given || self.leader.as_ref().is_some_and(|it| it.doubts(&self.subscribed, &share));
        let must_hand_over = assignor::is_cooperative(self.assignor) && !self.claimed.is_subset(&share);
        session.holding.aim_at(share);
        session.count_rebalance();
        (self.phase, self.checked) = (Phase::Stable, None);
        if is_foreign {
            session.pacer.fail(now);
        }
        if is_foreign || must_hand_over {
            self.rejoin(session);
        }
    }

    pub(super) fn handle_heartbeat(&mut self, session: &mut Session, now: Instant, sent: Instant, code: Code) {
        let is_probe = matches!(self.phase, Phase::Join | Phase::Sync(_));
        match code {
            Code::NONE => {
                session.renew(now, sent);
                session.pacer.succeed();
                if matches!(self.phase, Phase::Stable) {
                    session.note_calm(sent);
                }
            }
            Code::REBALANCE_IN_PROGRESS => {
                session.renew(now, sent);
                session.pacer.succeed();
                self.rejoin(session);
            }
            // The abandoned join was answered meanwhile. Repeating it fetches the answer.
            Code::ILLEGAL_GENERATION if is_probe => {}
            code => self.refused(session, now, Api::Heartbeat, code),
        }
    }

    pub(super) fn handle_leave(session: &mut Session, now: Instant, code: Code) {
        if code.is_error() { session.refused(now, Api::LeaveGroup, code, None) } else { session.stage = Stage::Gone }
    }

    pub(super) fn handle_lost_request(&mut self, session: &Session) {
        self.must_probe = matches!(self.phase, Phase::Join | Phase::Sync(_)) && session.holding.has_claims();
    }

    /// While a join is out, the generation may simply have risen, and the reply will tell.
    pub(super) fn handle_commit_refused(&mut self, session: &mut Session, code: Code) {
        if matches!(code, Code::UNKNOWN_MEMBER_ID | Code::ILLEGAL_GENERATION) && !matches!(self.phase, Phase::Join) {
            self.fence(session, code);
        }
    }

    fn refused(&mut self, session: &mut Session, now: Instant, api: Api, code: Code) {
        match code {
            Code::UNKNOWN_MEMBER_ID | Code::ILLEGAL_GENERATION => self.fence(session, code),
            Code::REBALANCE_IN_PROGRESS => self.phase = Phase::Join,
            _ => return session.refused(now, api, code, None),
        }
        session.pacer.fail(now);
    }

    fn fence(&mut self, session: &mut Session, code: Code) {
        session.lose(code);
        session.start_over();
        if code == Code::UNKNOWN_MEMBER_ID {
            self.member_id.clear();
        }
        (self.phase, self.generation, self.leader) = (Phase::Join, NO_GENERATION, None);
    }

    fn rejoin(&mut self, session: &mut Session) {
        if matches!(self.phase, Phase::Stable) {
            self.phase = Phase::Rejoin;
            if !assignor::is_cooperative(self.assignor) {
                session.holding.aim_at(BTreeSet::new());
            }
        }
    }

    /// Whether a LeaveGroup is called for. A static member sends none, so that its partitions wait for its return.
    pub(super) fn prepare_to_leave(&mut self, session: &mut Session) -> bool {
        let must_say_so = !self.member_id.is_empty() && session.settings.instance_id.is_none();
        if must_say_so && session.pacer.is_busy() && matches!(self.phase, Phase::Join | Phase::Sync(_)) {
            session.events.push_back(GroupEvent::Reconnect);
        }
        must_say_so
    }

    /// The coordinator takes commits of the old generation until all have joined, and then none until they sync.
    pub(super) fn identity(&self, session: &Session) -> Option<Identity> {
        let is_open = matches!(self.phase, Phase::Join | Phase::Stable | Phase::Rejoin);
        (is_open && self.generation != NO_GENERATION).then(|| session.identity(&self.member_id, self.generation))
    }

    pub(super) fn watched_topics(&self) -> impl Iterator<Item = &TopicName> {
        self.leader.iter().flat_map(Leader::topics)
    }

    pub(super) fn lacks_metadata(&self) -> bool {
        matches!(self.phase, Phase::Assign)
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.leader.as_ref().filter(|_| self.lacks_metadata()).map(|leader| leader.assign_by)
    }

    pub(super) fn is_steady(&self) -> bool {
        matches!(self.phase, Phase::Stable)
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
    session.stage == Stage::Running && !session.holding.has_surplus()
}
