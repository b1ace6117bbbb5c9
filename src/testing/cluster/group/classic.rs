//! JoinGroup, SyncGroup, Heartbeat and LeaveGroup. A first rebalance is not delayed to wait for more members.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::leave_group_response::MemberResponse;
use kafka_protocol::messages::{
    HeartbeatRequest, HeartbeatResponse, JoinGroupRequest, JoinGroupResponse, LeaveGroupRequest, LeaveGroupResponse,
    SyncGroupRequest, SyncGroupResponse,
};
use kafka_protocol::protocol::StrBytes;

use super::open;
use crate::testing::cluster::api::{Call, code};

/// How often a parked request looks for sessions that have expired.
const TICK: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    Stable,
    /// Waiting for every member to join.
    Preparing { until: Instant },
    /// Waiting for the leader's assignment.
    Completing,
}

#[derive(Default)]
pub(super) struct Classic {
    phase: Phase,
    generation: i32,
    protocol_type: StrBytes,
    protocol: StrBytes,
    /// The first leads.
    members: Vec<Member>,
    /// Ids that were handed out, and when they lapse unless someone joins with them.
    pending: HashMap<StrBytes, Instant>,
}

struct Member {
    id: StrBytes,
    instance_id: Option<StrBytes>,
    protocols: Vec<JoinGroupRequestProtocol>,
    session: Duration,
    rebalance_timeout: Duration,
    seen: Instant,
    /// Whether it has made the request that this phase waits for. Its session does not run meanwhile.
    is_parked: bool,
    /// In this generation, once the leader has sent it.
    assignment: Option<Bytes>,
}

impl Member {
    fn metadata(&self, protocol: &StrBytes) -> Option<&Bytes> {
        self.protocols.iter().find(|offer| offer.name == *protocol).map(|offer| &offer.metadata)
    }
}

impl Classic {
    pub(super) fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub(super) fn expire(&mut self, now: Instant) {
        self.pending.retain(|_, until| now < *until);
        let is_late = matches!(self.phase, Phase::Preparing { until } if now >= until);
        self.remove(now, |member| !member.is_parked && (is_late || now >= member.seen + member.session));
    }

    fn remove(&mut self, now: Instant, is_gone: impl Fn(&Member) -> bool) {
        if self.members.extract_if(.., |member| is_gone(member)).count() > 0 {
            self.prepare(now);
            self.complete(now);
        }
    }

    fn enter(&mut self, now: Instant, phase: Phase) {
        self.phase = phase;
        for member in self.members.iter_mut().filter(|member| member.is_parked) {
            (member.is_parked, member.seen) = (false, now);
        }
    }

    fn prepare(&mut self, now: Instant) {
        if !matches!(self.phase, Phase::Preparing { .. }) {
            let wait = self.members.iter().map(|member| member.rebalance_timeout).max().unwrap_or_default();
            self.enter(now, Phase::Preparing { until: now + wait });
        }
    }

    /// Begins the next generation if every member has joined, with the protocol that most of them prefer.
    fn complete(&mut self, now: Instant) {
        if !self.members.iter().all(|member| member.is_parked) {
            return;
        }
        let is_shared = |name: &&StrBytes| self.members.iter().all(|member| member.metadata(name).is_some());
        let votes = self.members.iter().filter_map(|it| it.protocols.iter().map(|offer| &offer.name).find(is_shared));
        let votes: Vec<_> = votes.collect();
        let winner = votes.iter().rev().max_by_key(|&name| votes.iter().filter(|&vote| vote == name).count());
        self.protocol = winner.map(|&name| name.clone()).unwrap_or_default();
        self.generation += 1;
        self.members.iter_mut().for_each(|member| member.assignment = None);
        self.enter(now, if self.is_empty() { Phase::Stable } else { Phase::Completing });
    }

    fn position(&self, id: &StrBytes, instance_id: Option<&StrBytes>) -> Result<usize, ResponseError> {
        let is_successor = |member: &Member| instance_id.is_some() && member.instance_id.as_ref() == instance_id;
        match self.members.iter().position(|member| member.id == *id) {
            Some(at) => Ok(at),
            None if self.members.iter().any(is_successor) => Err(ResponseError::FencedInstanceId),
            None => Err(ResponseError::UnknownMemberId),
        }
    }

    /// Finds a member of the current generation, and renews its session.
    fn touch(
        &mut self,
        id: &StrBytes,
        instance_id: Option<&StrBytes>,
        generation: i32,
    ) -> Result<usize, ResponseError> {
        let at = self.position(id, instance_id)?;
        if generation != self.generation {
            return Err(ResponseError::IllegalGeneration);
        }
        self.members[at].seen = Instant::now();
        Ok(at)
    }

    pub(super) fn check_commit(
        &mut self,
        id: &StrBytes,
        instance_id: Option<&StrBytes>,
        generation: i32,
    ) -> Result<(), ResponseError> {
        self.touch(id, instance_id, generation)?;
        if self.phase == Phase::Completing { Err(ResponseError::RebalanceInProgress) } else { Ok(()) }
    }

    /// Takes a member in as `id`, and returns the generation whose beginning it is to be told of.
    fn admit(&mut self, request: &JoinGroupRequest, id: &StrBytes, version: i16) -> Result<i32, ResponseError> {
        let (now, instance_id) = (Instant::now(), request.group_instance_id.as_ref());
        let millis = |ms: i32| Duration::from_millis(ms.try_into().unwrap_or(0));
        let session = millis(request.session_timeout_ms);
        if session.is_zero() {
            return Err(ResponseError::InvalidSessionTimeout);
        }
        let is_restart = request.member_id.is_empty() && instance_id.is_some();
        let known = if is_restart {
            self.members.iter().position(|member| member.instance_id.as_ref() == instance_id)
        } else if request.member_id.is_empty() && version >= 4 {
            self.pending.insert(id.clone(), now + session);
            return Err(ResponseError::MemberIdRequired);
        } else if request.member_id.is_empty() || self.pending.remove(id).is_some() {
            None
        } else {
            Some(self.position(id, instance_id)?)
        };
        let others = || self.members.iter().enumerate().filter(|(at, _)| Some(*at) != known).map(|(_, other)| other);
        let fits = request.protocols.iter().any(|offer| others().all(|other| other.metadata(&offer.name).is_some()));
        if !fits || others().next().is_some() && request.protocol_type != self.protocol_type {
            return Err(ResponseError::InconsistentGroupProtocol);
        }
        self.protocol_type = request.protocol_type.clone();

        let mut member = Member {
            id: id.clone(),
            instance_id: instance_id.cloned(),
            protocols: request.protocols.clone(),
            session,
            rebalance_timeout: if version == 0 { session } else { millis(request.rebalance_timeout_ms) },
            seen: now,
            is_parked: false,
            assignment: None,
        };
        let at = known.unwrap_or(self.members.len());
        let changes_nothing = self.members.get(at).is_some_and(|old| match self.phase {
            Phase::Stable if is_restart => member.metadata(&self.protocol).is_some(),
            Phase::Stable => at > 0 && old.protocols == member.protocols,
            Phase::Completing => !is_restart && old.protocols == member.protocols,
            Phase::Preparing { .. } => false,
        });
        match self.members.get_mut(at) {
            Some(old) => {
                member.assignment = old.assignment.take();
                *old = member;
            }
            None => self.members.push(member),
        }
        if changes_nothing {
            return Ok(self.generation);
        }
        let next = self.generation + 1;
        self.prepare(now);
        self.members[at].is_parked = true;
        self.complete(now);
        Ok(next)
    }

    fn describe(&self, at: usize) -> JoinGroupResponse {
        let members = self.members.iter().filter(|_| at == 0).map(|member| {
            JoinGroupResponseMember::default()
                .with_member_id(member.id.clone())
                .with_group_instance_id(member.instance_id.clone())
                .with_metadata(member.metadata(&self.protocol).cloned().unwrap_or_default())
        });
        JoinGroupResponse::default()
            .with_generation_id(self.generation)
            .with_protocol_type(Some(self.protocol_type.clone()))
            .with_protocol_name(Some(self.protocol.clone()))
            .with_leader(self.members[0].id.clone())
            .with_members(members.collect())
    }
}

/// Looks at the group after every change until `poll` has an answer.
fn park<T>(
    call: &Call<'_>,
    group: &str,
    mut poll: impl FnMut(&mut Classic) -> Result<Option<T>, ResponseError>,
) -> Result<T, ResponseError> {
    let (shared, mut state) = (call.connection.shared, call.state());
    shared.wake();
    while call.connection.is_open(&mut state) {
        if let Some(answer) = poll(&mut open(call, &mut state, group)?.classic)? {
            return Ok(answer);
        }
        state = shared.wait(state, Some(Instant::now() + TICK));
    }
    Err(ResponseError::NotCoordinator)
}

pub(in crate::testing::cluster) fn join_group(call: &Call<'_>, request: JoinGroupRequest) -> JoinGroupResponse {
    let new_id = || format!("member-{:016x}", fastrand::u64(..)).into();
    let id = if request.member_id.is_empty() { new_id() } else { request.member_id.clone() };
    let admitted = open(call, &mut call.state(), &request.group_id).and_then(|group| {
        if !group.consumer.is_empty() {
            return Err(ResponseError::InconsistentGroupProtocol);
        }
        group.classic.admit(&request, &id, call.version)
    });
    let outcome = admitted.and_then(|generation| {
        park(call, &request.group_id, |group| {
            let at = group.position(&id, request.group_instance_id.as_ref())?;
            Ok((group.generation >= generation).then(|| group.describe(at)))
        })
    });
    let is_named = matches!(outcome, Ok(_) | Err(ResponseError::MemberIdRequired));
    let error = code(&outcome);
    outcome
        .unwrap_or_default()
        .with_error_code(error)
        .with_member_id(if is_named { id } else { request.member_id })
        .with_throttle_time_ms(call.throttle_ms())
}

pub(in crate::testing::cluster) fn sync_group(call: &Call<'_>, request: SyncGroupRequest) -> SyncGroupResponse {
    let outcome = park(call, &request.group_id, |group| {
        let at = group.touch(&request.member_id, request.group_instance_id.as_ref(), request.generation_id)?;
        match group.phase {
            Phase::Preparing { .. } => return Err(ResponseError::RebalanceInProgress),
            Phase::Completing if at == 0 => {
                for member in &mut group.members {
                    let share = request.assignments.iter().find(|share| share.member_id == member.id);
                    member.assignment = Some(share.map(|share| share.assignment.clone()).unwrap_or_default());
                }
                group.enter(Instant::now(), Phase::Stable);
                call.connection.shared.wake();
            }
            Phase::Completing => group.members[at].is_parked = true,
            Phase::Stable => {}
        }
        Ok(group.members[at].assignment.clone().map(|assignment| {
            SyncGroupResponse::default()
                .with_protocol_type(Some(group.protocol_type.clone()))
                .with_protocol_name(Some(group.protocol.clone()))
                .with_assignment(assignment)
        }))
    });
    let error = code(&outcome);
    outcome.unwrap_or_default().with_error_code(error).with_throttle_time_ms(call.throttle_ms())
}

pub(in crate::testing::cluster) fn heartbeat(call: &Call<'_>, request: HeartbeatRequest) -> HeartbeatResponse {
    let outcome = open(call, &mut call.state(), &request.group_id).and_then(|group| {
        group.classic.touch(&request.member_id, request.group_instance_id.as_ref(), request.generation_id)?;
        let is_preparing = matches!(group.classic.phase, Phase::Preparing { .. });
        if is_preparing { Err(ResponseError::RebalanceInProgress) } else { Ok(()) }
    });
    HeartbeatResponse::default().with_error_code(code(&outcome)).with_throttle_time_ms(call.throttle_ms())
}

pub(in crate::testing::cluster) fn leave_group(call: &Call<'_>, request: LeaveGroupRequest) -> LeaveGroupResponse {
    let leave = |group: &mut Classic, id: &StrBytes| {
        group.position(id, None).map(|_| group.remove(Instant::now(), |member| member.id == *id))
    };
    let outcome = call.connection.shared.change(|state| {
        let group = &mut open(call, state, &request.group_id)?.classic;
        if call.version < 3 {
            return leave(group, &request.member_id).map(|()| Vec::new());
        }
        let answers = request.members.into_iter().map(|member| {
            MemberResponse::default()
                .with_error_code(code(&leave(group, &member.member_id)))
                .with_member_id(member.member_id)
                .with_group_instance_id(member.group_instance_id)
        });
        Ok(answers.collect())
    });
    LeaveGroupResponse::default()
        .with_error_code(code(&outcome))
        .with_members(outcome.unwrap_or_default())
        .with_throttle_time_ms(call.throttle_ms())
}
