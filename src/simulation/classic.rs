//! The coordinator's side of the classic group protocol.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::world::SESSION;
use crate::wire::*;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    #[default]
    Stable,
    /// Those who have not joined by then are removed.
    Preparing(Instant),
    Completing,
}

struct Member {
    protocols: Vec<JoinGroupRequestProtocol>,
    expires: Instant,
    /// A join or a sync of its is held, so its session does not run out.
    is_waiting: bool,
    /// The answer to a join that is held.
    outcome: Option<JoinGroupResponse>,
    assignment: Vec<u8>,
}

#[derive(Default)]
pub(super) struct ClassicGroup {
    /// Rises when a request that is held may have an answer.
    pub revision: u64,
    state: State,
    generation: i32,
    leader: String,
    members: BTreeMap<String, Member>,
    /// Ids that were handed out and have not been used.
    promised: BTreeSet<String>,
    ids: u32,
}

impl ClassicGroup {
    pub(super) fn join(&mut self, request: &JoinGroupRequest, is_new: bool, now: Instant) -> Option<JoinGroupResponse> {
        let id = &request.member_id;
        let refusal = |error_code, member_id| Some(JoinGroupResponse { error_code, member_id, ..Default::default() });
        if id.is_empty() {
            self.ids += 1;
            self.promised.insert(format!("m{}", self.ids));
            return refusal(Code::MEMBER_ID_REQUIRED, format!("m{}", self.ids));
        }
        if self.promised.remove(id) {
            let (protocols, assignment) = (Vec::new(), Vec::new());
            let member = Member { protocols, expires: now, is_waiting: false, outcome: None, assignment };
            self.members.insert(id.clone(), member);
        }
        let Some(member) = self.members.get_mut(id) else { return refusal(Code::UNKNOWN_MEMBER_ID, String::new()) };
        if !is_new {
            return member.outcome.take();
        }
        (member.outcome, member.expires) = (None, now + SESSION);
        let is_same = std::mem::replace(&mut member.protocols, request.protocols.clone()) == request.protocols;
        match self.state {
            State::Completing if is_same => return Some(self.outcome(id)),
            State::Stable if is_same && *id != self.leader => return Some(self.outcome(id)),
            _ => self.prepare(now),
        }
        self.members.get_mut(id)?.is_waiting = true;
        self.complete_if_joined(now);
        self.members.get_mut(id)?.outcome.take()
    }

    fn outcome(&self, id: &str) -> JoinGroupResponse {
        let describe = |(id, member): (&String, &Member)| JoinGroupResponseMember {
            member_id: id.clone(),
            group_instance_id: None,
            metadata: member.protocols[0].metadata.clone(),
        };
        JoinGroupResponse {
            generation_id: self.generation,
            protocol_name: Some(self.members[id].protocols[0].name.clone()),
            leader: self.leader.clone(),
            member_id: id.to_owned(),
            members: self.members.iter().filter(|_| id == self.leader).map(describe).collect(),
            ..Default::default()
        }
    }

    pub(super) fn sync(&mut self, request: &SyncGroupRequest, now: Instant) -> Option<SyncGroupResponse> {
        let id = &request.member_id;
        let error_code = self.check(id, request.generation_id, now);
        if error_code.is_error() {
            return Some(SyncGroupResponse { error_code, ..Default::default() });
        }
        if self.state == State::Completing && *id == self.leader {
            for (id, member) in &mut self.members {
                let share = request.assignments.iter().find(|share| share.member_id == *id);
                member.assignment = share.map(|share| share.assignment.clone()).unwrap_or_default();
            }
            self.enter(State::Stable, now);
        }
        let member = self.members.get_mut(id)?;
        member.is_waiting = self.state == State::Completing;
        (!member.is_waiting).then(|| SyncGroupResponse { assignment: member.assignment.clone(), ..Default::default() })
    }

    pub(super) fn heartbeat(&mut self, request: &HeartbeatRequest, now: Instant) -> HeartbeatResponse {
        HeartbeatResponse {
            error_code: self.check(&request.member_id, request.generation_id, now),
            ..Default::default()
        }
    }

    pub(super) fn leave(&mut self, request: &LeaveGroupRequest, now: Instant) -> LeaveGroupResponse {
        self.remove(|id, _| *id == request.members[0].member_id, now);
        LeaveGroupResponse::default()
    }

    pub(super) fn check_commit(&self, id: &str, generation: i32) -> Code {
        match self.state {
            _ if !self.members.contains_key(id) => Code::UNKNOWN_MEMBER_ID,
            _ if generation != self.generation => Code::ILLEGAL_GENERATION,
            State::Completing => Code::REBALANCE_IN_PROGRESS,
            State::Stable | State::Preparing(_) => Code::NONE,
        }
    }

    /// Renews the session of a member of this generation.
    fn check(&mut self, id: &str, generation: i32, now: Instant) -> Code {
        let Some(member) = self.members.get_mut(id) else { return Code::UNKNOWN_MEMBER_ID };
        if generation != self.generation {
            return Code::ILLEGAL_GENERATION;
        }
        member.expires = now + SESSION;
        if matches!(self.state, State::Preparing(_)) { Code::REBALANCE_IN_PROGRESS } else { Code::NONE }
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        let round = if let State::Preparing(until) = self.state { Some(until) } else { None };
        self.members.values().filter(|member| !member.is_waiting).map(|member| member.expires).chain(round).min()
    }

    pub(super) fn handle_time(&mut self, now: Instant) {
        let is_overdue = matches!(self.state, State::Preparing(until) if until <= now);
        self.remove(|_, member| !member.is_waiting && (is_overdue || member.expires <= now), now);
    }

    fn remove(&mut self, is_gone: impl Fn(&String, &Member) -> bool, now: Instant) {
        if self.members.extract_if(.., |id, member| is_gone(id, member)).count() > 0 {
            self.revision += 1;
            self.prepare(now);
            self.complete_if_joined(now);
        }
    }

    fn prepare(&mut self, now: Instant) {
        if !matches!(self.state, State::Preparing(_)) {
            self.enter(State::Preparing(now + Duration::from_secs(20)), now);
        }
    }

    fn complete_if_joined(&mut self, now: Instant) {
        if !self.members.values().all(|member| member.is_waiting) {
            return;
        }
        self.generation += 1;
        if !self.members.contains_key(&self.leader) {
            self.leader = self.members.keys().next().cloned().unwrap_or_default();
        }
        let outcomes: Vec<_> = self.members.keys().map(|id| self.outcome(id)).collect();
        self.members.values_mut().zip(outcomes).for_each(|(member, outcome)| member.outcome = Some(outcome));
        self.enter(if self.members.is_empty() { State::Stable } else { State::Completing }, now);
    }

    fn enter(&mut self, state: State, now: Instant) {
        (self.state, self.revision) = (state, self.revision + 1);
        for member in self.members.values_mut().filter(|member| member.is_waiting) {
            (member.is_waiting, member.expires) = (false, now + SESSION);
        }
    }
}
