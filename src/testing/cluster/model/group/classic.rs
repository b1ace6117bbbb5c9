//! One group under the classic protocol. Unlike Kafka, it does not delay a first rebalance to wait for more members.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::{
    HeartbeatRequest, JoinGroupRequest, JoinGroupResponse, SyncGroupRequest, SyncGroupResponse,
};
use kafka_protocol::protocol::StrBytes;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum ClassicGroupState {
    #[default]
    Stable,
    /// The group waits for every member to join. It removes those that have not by then.
    PreparingRebalance { until: Instant },
    /// The group waits for the leader's assignment.
    CompletingRebalance,
}

use ClassicGroupState::{CompletingRebalance, PreparingRebalance, Stable};

#[derive(Default)]
pub(super) struct ClassicGroup {
    state: ClassicGroupState,
    generation: i32,
    protocol_type: StrBytes,
    protocol: StrBytes,
    /// The first member is the leader.
    members: Vec<ClassicGroupMember>,
    /// The ids that were handed out, and when each lapses unless a client joins with it.
    pending_ids: BTreeMap<StrBytes, Instant>,
}

struct ClassicGroupMember {
    id: StrBytes,
    instance_id: Option<StrBytes>,
    protocols: Vec<JoinGroupRequestProtocol>,
    session_timeout: Duration,
    rebalance_timeout: Duration,
    last_heard: Instant,
    /// Whether it has made the request that the group's state waits for. Its session does not run meanwhile.
    is_parked: bool,
    /// Its assignment in this generation, once the leader has sent it.
    assignment: Option<Bytes>,
}

impl ClassicGroupMember {
    fn metadata(&self, protocol: &StrBytes) -> Option<&Bytes> {
        self.protocols.iter().find(|offer| offer.name == *protocol).map(|offer| &offer.metadata)
    }

    /// When the member is removed, unless it is heard from.
    fn expiry(&self, state: ClassicGroupState) -> Option<Instant> {
        let session_ends = self.last_heard + self.session_timeout;
        match state {
            _ if self.is_parked => None,
            PreparingRebalance { until } => Some(session_ends.min(until)),
            Stable | CompletingRebalance => Some(session_ends),
        }
    }
}

impl ClassicGroup {
    pub(super) fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub(super) fn state_name(&self) -> &'static str {
        match self.state {
            _ if self.is_empty() => "Empty",
            Stable => "Stable",
            PreparingRebalance { .. } => "PreparingRebalance",
            CompletingRebalance => "CompletingRebalance",
        }
    }

    pub(super) fn protocol_type(&self) -> StrBytes {
        self.protocol_type.clone()
    }

    pub(super) fn describe(&self) -> DescribedGroup {
        let members = self.members.iter().map(|member| {
            DescribedGroupMember::default()
                .with_member_id(member.id.clone())
                .with_group_instance_id(member.instance_id.clone())
                .with_member_metadata(member.metadata(&self.protocol).cloned().unwrap_or_default())
                .with_member_assignment(member.assignment.clone().unwrap_or_default())
        });
        DescribedGroup::default()
            .with_group_state(self.state_name().into())
            .with_protocol_type(self.protocol_type())
            .with_protocol_data(self.protocol.clone())
            .with_members(members.collect())
    }

    pub(super) fn next_expiry(&self) -> Option<Instant> {
        self.members.iter().filter_map(|member| member.expiry(self.state)).min()
    }

    pub(super) fn expire(&mut self, now: Instant) {
        self.pending_ids.retain(|_, until| now < *until);
        let state = self.state;
        self.remove(now, |member| member.expiry(state).is_some_and(|expiry| now >= expiry));
    }

    /// Takes a member in as `id`, and returns the generation whose beginning it is to be told of.
    pub(super) fn admit(
        &mut self,
        now: Instant,
        request: &JoinGroupRequest,
        id: &StrBytes,
        version: i16,
    ) -> Result<i32, ResponseError> {
        let instance_id = request.group_instance_id.as_ref();
        let millis = |ms: i32| Duration::from_millis(ms.try_into().unwrap_or(0));
        let session_timeout = millis(request.session_timeout_ms);
        if session_timeout.is_zero() {
            return Err(ResponseError::InvalidSessionTimeout);
        }
        let is_restart = request.member_id.is_empty() && instance_id.is_some();
        let known = if is_restart {
            self.members.iter().position(|member| member.instance_id.as_ref() == instance_id)
        } else if request.member_id.is_empty() && version >= 4 {
            self.pending_ids.insert(id.clone(), now + session_timeout);
            return Err(ResponseError::MemberIdRequired);
        } else if request.member_id.is_empty() || self.pending_ids.contains_key(id) {
            self.pending_ids.remove(id);
            None
        } else {
            Some(self.index_of(id, instance_id)?)
        };
        self.check_protocols(request, known)?;
        self.protocol_type = request.protocol_type.clone();

        let mut member = ClassicGroupMember {
            id: id.clone(),
            instance_id: instance_id.cloned(),
            protocols: request.protocols.clone(),
            session_timeout,
            rebalance_timeout: if version == 0 { session_timeout } else { millis(request.rebalance_timeout_ms) },
            last_heard: now,
            is_parked: false,
            assignment: None,
        };
        let index = known.unwrap_or(self.members.len());
        let changes_nothing = self.members.get(index).is_some_and(|old| match self.state {
            Stable if is_restart => member.metadata(&self.protocol).is_some(),
            Stable => index > 0 && old.protocols == member.protocols,
            CompletingRebalance => !is_restart && old.protocols == member.protocols,
            PreparingRebalance { .. } => false,
        });
        match self.members.get_mut(index) {
            Some(old) => {
                member.assignment = old.assignment.take();
                *old = member;
            }
            None => self.members.push(member),
        }
        if changes_nothing {
            return Ok(self.generation);
        }
        let next_generation = self.generation + 1;
        self.prepare_rebalance(now);
        self.members[index].is_parked = true;
        self.complete_join_if_ready(now);
        Ok(next_generation)
    }

    /// Checks that a joining member, which may be `known` at an index, has a protocol in common with all the others.
    fn check_protocols(&self, request: &JoinGroupRequest, known: Option<usize>) -> Result<(), ResponseError> {
        let others = || self.members.iter().enumerate().filter(|(index, _)| Some(*index) != known);
        let is_shared = |name| others().all(|(_, other)| other.metadata(name).is_some());
        let has_same_type = others().next().is_none() || request.protocol_type == self.protocol_type;
        if has_same_type && request.protocols.iter().any(|offer| is_shared(&offer.name)) {
            Ok(())
        } else {
            Err(ResponseError::InconsistentGroupProtocol)
        }
    }

    /// The answer to a member's JoinGroup, once `generation` has begun.
    pub(super) fn join_outcome(
        &self,
        id: &StrBytes,
        instance_id: Option<&StrBytes>,
        generation: i32,
    ) -> Result<Option<JoinGroupResponse>, ResponseError> {
        let is_leader = self.index_of(id, instance_id)? == 0;
        if self.generation < generation {
            return Ok(None);
        }
        let members = self.members.iter().filter(|_| is_leader).map(|member| {
            JoinGroupResponseMember::default()
                .with_member_id(member.id.clone())
                .with_group_instance_id(member.instance_id.clone())
                .with_metadata(member.metadata(&self.protocol).cloned().unwrap_or_default())
        });
        let response = JoinGroupResponse::default()
            .with_generation_id(self.generation)
            .with_protocol_type(Some(self.protocol_type.clone()))
            .with_protocol_name(Some(self.protocol.clone()))
            .with_leader(self.members[0].id.clone())
            .with_members(members.collect());
        Ok(Some(response))
    }

    /// The answer to a SyncGroup, once the leader has sent its own.
    pub(super) fn sync(
        &mut self,
        now: Instant,
        request: &SyncGroupRequest,
    ) -> Result<Option<SyncGroupResponse>, ResponseError> {
        let index = self.renew(now, &request.member_id, request.group_instance_id.as_ref(), request.generation_id)?;
        match self.state {
            PreparingRebalance { .. } => return Err(ResponseError::RebalanceInProgress),
            CompletingRebalance if index == 0 => {
                for member in &mut self.members {
                    let given = request.assignments.iter().find(|given| given.member_id == member.id);
                    member.assignment = Some(given.map(|given| given.assignment.clone()).unwrap_or_default());
                }
                self.enter(now, Stable);
            }
            CompletingRebalance => self.members[index].is_parked = true,
            Stable => {}
        }
        Ok(self.members[index].assignment.clone().map(|assignment| {
            SyncGroupResponse::default()
                .with_protocol_type(Some(self.protocol_type.clone()))
                .with_protocol_name(Some(self.protocol.clone()))
                .with_assignment(assignment)
        }))
    }

    pub(super) fn heartbeat(&mut self, now: Instant, request: &HeartbeatRequest) -> Result<(), ResponseError> {
        self.renew(now, &request.member_id, request.group_instance_id.as_ref(), request.generation_id)?;
        if matches!(self.state, PreparingRebalance { .. }) { Err(ResponseError::RebalanceInProgress) } else { Ok(()) }
    }

    pub(super) fn leave(&mut self, now: Instant, id: &StrBytes) -> Result<(), ResponseError> {
        self.index_of(id, None)?;
        self.remove(now, |member| member.id == *id);
        Ok(())
    }

    pub(super) fn check_commit(
        &mut self,
        now: Instant,
        id: &StrBytes,
        instance_id: Option<&StrBytes>,
        generation: i32,
    ) -> Result<(), ResponseError> {
        self.renew(now, id, instance_id, generation)?;
        if self.state == CompletingRebalance { Err(ResponseError::RebalanceInProgress) } else { Ok(()) }
    }

    fn index_of(&self, id: &StrBytes, instance_id: Option<&StrBytes>) -> Result<usize, ResponseError> {
        if let Some(index) = self.members.iter().position(|member| member.id == *id) {
            return Ok(index);
        }
        let is_replaced = instance_id.is_some() && self.members.iter().any(|it| it.instance_id.as_ref() == instance_id);
        Err(if is_replaced { ResponseError::FencedInstanceId } else { ResponseError::UnknownMemberId })
    }

    /// Finds a member of the current generation.
    pub(super) fn check_generation(
        &self,
        id: &StrBytes,
        instance_id: Option<&StrBytes>,
        generation: i32,
    ) -> Result<usize, ResponseError> {
        let index = self.index_of(id, instance_id)?;
        if generation == self.generation { Ok(index) } else { Err(ResponseError::IllegalGeneration) }
    }

    /// Finds a member of the current generation, and renews its session.
    fn renew(
        &mut self,
        now: Instant,
        id: &StrBytes,
        instance_id: Option<&StrBytes>,
        generation: i32,
    ) -> Result<usize, ResponseError> {
        let index = self.check_generation(id, instance_id, generation)?;
        self.members[index].last_heard = now;
        Ok(index)
    }

    fn remove(&mut self, now: Instant, is_gone: impl Fn(&ClassicGroupMember) -> bool) {
        let count_before = self.members.len();
        self.members.retain(|member| !is_gone(member));
        if self.members.len() < count_before {
            self.prepare_rebalance(now);
            self.complete_join_if_ready(now);
        }
    }

    fn prepare_rebalance(&mut self, now: Instant) {
        if !matches!(self.state, PreparingRebalance { .. }) {
            let timeout = self.members.iter().map(|member| member.rebalance_timeout).max().unwrap_or_default();
            self.enter(now, PreparingRebalance { until: now + timeout });
        }
    }

    /// Begins the next generation if every member has joined.
    fn complete_join_if_ready(&mut self, now: Instant) {
        if !self.members.iter().all(|member| member.is_parked) {
            return;
        }
        self.protocol = self.vote_on_protocol();
        self.generation += 1;
        for member in &mut self.members {
            member.assignment = None;
        }
        self.enter(now, if self.is_empty() { Stable } else { CompletingRebalance });
    }

    /// Each member votes for its favourite among the protocols that all support. An earlier vote wins a tie.
    fn vote_on_protocol(&self) -> StrBytes {
        let is_shared = |name: &&StrBytes| self.members.iter().all(|member| member.metadata(name).is_some());
        let votes = self.members.iter().filter_map(|it| it.protocols.iter().map(|offer| &offer.name).find(is_shared));
        let votes: Vec<_> = votes.collect();
        let winner = votes.iter().rev().max_by_key(|&name| votes.iter().filter(|&vote| vote == name).count());
        winner.map(|&name| name.clone()).unwrap_or_default()
    }

    fn enter(&mut self, now: Instant, state: ClassicGroupState) {
        self.state = state;
        for member in self.members.iter_mut().filter(|member| member.is_parked) {
            member.is_parked = false;
            member.last_heard = now;
        }
    }
}
