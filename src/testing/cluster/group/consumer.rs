//! ConsumerGroupHeartbeat (KIP-848), with the assignors `uniform` and `range`.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::consumer_group_heartbeat_response::{Assignment, TopicPartitions};
use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};
use kafka_protocol::protocol::StrBytes;
use regex_lite::Regex;
use uuid::Uuid;

use super::open;
use crate::client::{Leadership, Topic, View};
use crate::config::Assignor;
use crate::group::assignor::{self, Candidate, Capacity};
use crate::ids::{TopicId, TopicName, TopicPartition};
use crate::testing::cluster::api::{Call, code};
use crate::testing::cluster::state::State;

/// Far shorter than Kafka's, so that tests of a handover are quick.
const HEARTBEAT_MS: i32 = 500;
const SESSION: Duration = Duration::from_secs(6);

type Partitions = BTreeSet<(Uuid, i32)>;

#[derive(Default)]
pub(super) struct Consumers {
    epoch: i32,
    members: BTreeMap<StrBytes, Member>,
    /// The topics that the targets were computed for, with their ids and sizes. `None` once a member has changed.
    basis: Option<Vec<(TopicName, TopicId, usize)>>,
}

#[derive(Default)]
struct Member {
    instance_id: Option<StrBytes>,
    topics: BTreeSet<TopicName>,
    pattern: Option<Regex>,
    wants_range: bool,
    epoch: i32,
    previous_epoch: i32,
    /// A static member that has left and may return.
    is_away: bool,
    seen: Option<Instant>,
    target: BTreeSet<TopicPartition>,
    assigned: Partitions,
    /// Taken from `assigned`, and not yet reported as released.
    revoking: Partitions,
}

impl Member {
    fn reads(&self, topic: &str) -> bool {
        self.topics.contains(topic) || self.pattern.as_ref().is_some_and(|pattern| pattern.is_match(topic))
    }
}

impl Consumers {
    pub(super) fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub(super) fn expire(&mut self, now: Instant) {
        let has_expired = |_: &StrBytes, member: &mut Member| member.seen.is_none_or(|seen| now >= seen + SESSION);
        if self.members.extract_if(.., has_expired).count() > 0 {
            self.basis = None;
        }
    }

    pub(super) fn check_commit(&self, id: &StrBytes, epoch: i32) -> Result<(), ResponseError> {
        let member = self.members.get(id).ok_or(ResponseError::UnknownMemberId)?;
        if epoch == member.epoch && !member.is_away { Ok(()) } else { Err(ResponseError::StaleMemberEpoch) }
    }

    fn heartbeat(
        &mut self,
        id: &StrBytes,
        request: &ConsumerGroupHeartbeatRequest,
        view: &View,
    ) -> Result<ConsumerGroupHeartbeatResponse, ResponseError> {
        let reply = ConsumerGroupHeartbeatResponse::default().with_member_id(Some(id.clone()));
        if request.member_epoch == 0 {
            self.admit(id, request.instance_id.as_ref())?;
        }
        let member = self.members.get_mut(id).ok_or(ResponseError::UnknownMemberId)?;
        let owned = request.topic_partitions.as_ref().map(|topics| {
            let pairs = topics.iter().flat_map(|topic| topic.partitions.iter().map(|&index| (topic.topic_id, index)));
            pairs.collect::<Partitions>()
        });
        let missed_a_reply = request.member_epoch == member.previous_epoch
            && owned.as_ref().is_some_and(|owned| owned.is_subset(&member.assigned));
        match request.member_epoch {
            -2 if member.instance_id.is_some() => {
                (member.is_away, member.seen) = (true, Some(Instant::now()));
                member.revoking.clear();
                return Ok(reply.with_member_epoch(-2));
            }
            ..0 => {
                self.members.remove(id);
                self.basis = None;
                return Ok(reply.with_member_epoch(-1));
            }
            epoch if epoch == 0 || epoch == member.epoch || missed_a_reply => {}
            _ => return Err(ResponseError::FencedMemberEpoch),
        }
        if subscribe(member, request)? {
            self.basis = None;
        }
        member.seen = Some(Instant::now());
        if owned.as_ref().is_some_and(|owned| owned.is_disjoint(&member.revoking)) {
            member.revoking.clear();
        }
        self.retarget(view);

        let before = self.members[id].assigned.clone();
        self.reconcile(id, view);
        let member = &self.members[id];
        let is_full = request.rebalance_timeout_ms != -1 && owned.is_some();
        Ok(reply
            .with_member_epoch(member.epoch)
            .with_heartbeat_interval_ms(HEARTBEAT_MS)
            .with_assignment((is_full || member.assigned != before).then(|| assignment(&member.assigned))))
    }

    /// A static member takes over from the one that left with its instance id.
    fn admit(&mut self, id: &StrBytes, instance_id: Option<&StrBytes>) -> Result<(), ResponseError> {
        let namesake =
            self.members.iter().find(|(_, it)| instance_id.is_some() && it.instance_id.as_ref() == instance_id);
        let old_id = match namesake {
            Some((other, member)) if other != id && !member.is_away => return Err(ResponseError::UnreleasedInstanceId),
            Some((other, _)) => other.clone(),
            None => id.clone(),
        };
        let old = self.members.remove(&old_id).unwrap_or_else(|| {
            self.basis = None;
            Member::default()
        });
        self.members.insert(id.clone(), Member { instance_id: instance_id.cloned(), is_away: false, ..old });
        Ok(())
    }

    /// Begins a new epoch if the members or their topics have changed.
    fn retarget(&mut self, view: &View) {
        let read = view.topics.iter().filter(|(name, _)| self.members.values().any(|member| member.reads(name)));
        let basis = Some(read.map(|(name, topic)| (name.clone(), topic.id, topic.partitions.len())).collect());
        if self.basis == basis {
            return;
        }
        (self.basis, self.epoch) = (basis, self.epoch + 1);
        let wants_range = self.members.values().any(|member| member.wants_range);
        let assignor = if wants_range { Assignor::Range } else { Assignor::CooperativeSticky };
        // Reconciliation does the handing over here, so the sticky assignor's rounds are played out at once.
        let mut is_partial = true;
        while is_partial {
            let candidates = self.members.iter().map(|(id, member)| Candidate {
                id: id.to_string(),
                instance_id: member.instance_id.as_ref().map(StrBytes::to_string),
                topics: view.topics.keys().filter(|name| member.reads(name)).cloned().collect(),
                owned: member.target.clone(),
                generation: self.epoch,
                rack: None,
                capacity: Capacity::EQUAL,
            });
            let plan = assignor::assign(assignor, &candidates.collect::<Vec<_>>(), view);
            is_partial = plan.is_partial;
            for (member, share) in self.members.values_mut().zip(plan.assignments) {
                member.target = share.into_iter().collect();
            }
        }
    }

    /// A member first gives up what is no longer its own. Only then does it reach the group's epoch, and get those
    /// partitions of its target that no one else holds.
    fn reconcile(&mut self, id: &StrBytes, view: &View) {
        let Some(mut member) = self.members.remove(id) else { return };
        let by_id = |it: &TopicPartition| Some((Uuid::from_bytes(view.topics.get(&it.topic)?.id.0), it.index));
        let mut target: Partitions = member.target.iter().filter_map(by_id).collect();
        member.revoking.extend(member.assigned.extract_if(.., |partition| !target.contains(partition)));
        if member.revoking.is_empty() {
            if member.epoch != self.epoch {
                (member.previous_epoch, member.epoch) = (member.epoch, self.epoch);
            }
            target.retain(|it| {
                self.members.values().all(|other| !other.assigned.contains(it) && !other.revoking.contains(it))
            });
            member.assigned = target;
        }
        self.members.insert(id.clone(), member);
    }
}

/// Applies the fields that the request has, and returns whether that changed anything.
fn subscribe(member: &mut Member, request: &ConsumerGroupHeartbeatRequest) -> Result<bool, ResponseError> {
    let wants_range = match request.server_assignor.as_ref().map(StrBytes::as_str) {
        None => member.wants_range,
        Some("uniform") => false,
        Some("range") => true,
        Some(_) => return Err(ResponseError::UnsupportedAssignor),
    };
    let pattern = match request.subscribed_topic_regex.as_ref().map(StrBytes::as_str) {
        None => member.pattern.clone(),
        Some("") => None,
        Some(text) => Some(Regex::new(&format!("^(?:{text})$")).map_err(|_| ResponseError::InvalidRegularExpression)?),
    };
    let topics = match &request.subscribed_topic_names {
        None => member.topics.clone(),
        Some(names) => names.iter().map(|name| name.as_str().into()).collect(),
    };
    let is_changed = wants_range != member.wants_range
        || topics != member.topics
        || pattern.as_ref().map(Regex::as_str) != member.pattern.as_ref().map(Regex::as_str);
    (member.wants_range, member.pattern, member.topics) = (wants_range, pattern, topics);
    Ok(is_changed)
}

fn assignment(partitions: &Partitions) -> Assignment {
    let mut topics = BTreeMap::<Uuid, Vec<i32>>::new();
    partitions.iter().for_each(|&(id, index)| topics.entry(id).or_default().push(index));
    let topic = |(id, indexes)| TopicPartitions::default().with_topic_id(id).with_partitions(indexes);
    Assignment::default().with_topic_partitions(topics.into_iter().map(topic).collect())
}

/// As much of the cluster as an assignor reads.
fn view(state: &State) -> View {
    let topics = state.topics.iter().map(|(name, topic)| {
        let partitions = vec![Leadership::default(); topic.logs.len()];
        (name.as_str().into(), Topic { id: TopicId(topic.id.into_bytes()), partitions, ..Topic::default() })
    });
    View { topics: topics.collect(), ..View::default() }
}

pub(in crate::testing::cluster) fn consumer_group_heartbeat(
    call: &Call<'_>,
    request: ConsumerGroupHeartbeatRequest,
) -> ConsumerGroupHeartbeatResponse {
    let mut state = call.state();
    let view = view(&state);
    let new_id = || format!("member-{:016x}", fastrand::u64(..)).into();
    let id = if request.member_id.is_empty() { new_id() } else { request.member_id.clone() };
    let outcome = open(call, &mut state, &request.group_id).and_then(|group| {
        if !group.classic.is_empty() {
            return Err(ResponseError::GroupIdNotFound);
        }
        group.consumer.heartbeat(&id, &request, &view)
    });
    let error = code(&outcome);
    outcome.unwrap_or_default().with_error_code(error).with_throttle_time_ms(call.throttle_ms())
}
