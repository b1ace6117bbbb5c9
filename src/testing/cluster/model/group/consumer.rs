//! One group under the consumer protocol (KIP-848), with the assignors `uniform` and `range`.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::consumer_group_describe_response as described;
use kafka_protocol::messages::consumer_group_heartbeat_response::{Assignment, TopicPartitions};
use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};
use kafka_protocol::protocol::StrBytes;
use regex_lite::Regex;
use uuid::Uuid;

use crate::client::{Leadership, Topic, View};
use crate::config::Assignor;
use crate::group::assignor::{self, Candidate, Capacity};
use crate::ids::{TopicId, TopicName, TopicPartition};
use crate::testing::cluster::model::ClusterState;

/// A member sends this epoch to leave for good.
const LEAVE_EPOCH: i32 = -1;
/// A static member sends this epoch when it leaves and means to return.
const STATIC_LEAVE_EPOCH: i32 = -2;

type PartitionSet = BTreeSet<(Uuid, i32)>;

/// As much of the cluster as an assignor reads.
pub(super) struct AssignmentInputs {
    view: View,
    rotates: bool,
}

impl AssignmentInputs {
    pub(super) fn new(state: &ClusterState) -> Self {
        let topics = state.topics.iter().map(|(name, topic)| {
            let partitions = vec![Leadership::default(); topic.logs.len()];
            (name.as_str().into(), Topic { id: TopicId(topic.id.into_bytes()), partitions, ..Topic::default() })
        });
        Self { view: View { topics: topics.collect(), ..View::default() }, rotates: state.config.rotates_assignments }
    }
}

#[derive(Default)]
pub(super) struct ConsumerGroup {
    epoch: i32,
    members: BTreeMap<StrBytes, ConsumerGroupMember>,
    /// The topics that the targets were computed for, with their ids and sizes. A change of members clears it.
    assigned_topics: Option<Vec<(TopicName, TopicId, usize)>>,
}

#[derive(Default)]
struct ConsumerGroupMember {
    instance_id: Option<StrBytes>,
    topics: BTreeSet<TopicName>,
    pattern: Option<Regex>,
    wants_range: bool,
    epoch: i32,
    previous_epoch: i32,
    /// Whether it is a static member that has left and may return.
    is_away: bool,
    session_ends: Option<Instant>,
    target: BTreeSet<TopicPartition>,
    assigned: PartitionSet,
    /// These were taken from `assigned`, and the member has not yet reported them as released.
    revoking: PartitionSet,
}

impl ConsumerGroupMember {
    fn reads(&self, topic: &str) -> bool {
        self.topics.contains(topic) || self.pattern.as_ref().is_some_and(|pattern| pattern.is_match(topic))
    }

    fn holds(&self, partition: &(Uuid, i32)) -> bool {
        self.assigned.contains(partition) || self.revoking.contains(partition)
    }

    /// Applies the fields that the request has, and returns whether that changed anything.
    fn subscribe(&mut self, request: &ConsumerGroupHeartbeatRequest) -> Result<bool, ResponseError> {
        let wants_range = match request.server_assignor.as_ref().map(StrBytes::as_str) {
            None => self.wants_range,
            Some("uniform") => false,
            Some("range") => true,
            Some(_) => return Err(ResponseError::UnsupportedAssignor),
        };
        let pattern = match request.subscribed_topic_regex.as_ref().map(StrBytes::as_str) {
            None => self.pattern.clone(),
            Some("") => None,
            Some(text) => {
                Some(Regex::new(&format!("^(?:{text})$")).map_err(|_| ResponseError::InvalidRegularExpression)?)
            }
        };
        let topics = match &request.subscribed_topic_names {
            None => self.topics.clone(),
            Some(names) => names.iter().map(|name| name.as_str().into()).collect(),
        };
        let is_changed = wants_range != self.wants_range
            || topics != self.topics
            || pattern.as_ref().map(Regex::as_str) != self.pattern.as_ref().map(Regex::as_str);
        self.wants_range = wants_range;
        self.pattern = pattern;
        self.topics = topics;
        Ok(is_changed)
    }
}

impl ConsumerGroup {
    pub(super) fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub(super) fn state_name(&self) -> &'static str {
        let is_settled = |member: &ConsumerGroupMember| member.epoch == self.epoch && member.revoking.is_empty();
        if self.members.values().all(is_settled) { "Stable" } else { "Reconciling" }
    }

    /// `names` has the name of each topic that exists.
    pub(super) fn describe(&self, names: &BTreeMap<Uuid, String>) -> described::DescribedGroup {
        let members = self.members.iter().map(|(id, member)| {
            let topics = names.iter().map(|(&topic_id, name)| {
                let indexes = member.assigned.iter().filter(|(id, _)| *id == topic_id).map(|(_, index)| *index);
                described::TopicPartitions::default()
                    .with_topic_id(topic_id)
                    .with_topic_name(StrBytes::from(name.clone()).into())
                    .with_partitions(indexes.collect())
            });
            let topics = topics.filter(|topic| !topic.partitions.is_empty()).collect();
            described::Member::default()
                .with_member_id(id.clone())
                .with_instance_id(member.instance_id.clone())
                .with_member_epoch(member.epoch)
                .with_assignment(described::Assignment::default().with_topic_partitions(topics))
        });
        described::DescribedGroup::default()
            .with_group_state(self.state_name().into())
            .with_group_epoch(self.epoch)
            .with_assignment_epoch(self.epoch)
            .with_members(members.collect())
    }

    pub(super) fn expire(&mut self, now: Instant) {
        let count_before = self.members.len();
        self.members.retain(|_, member| member.session_ends.is_some_and(|end| now < end));
        if self.members.len() < count_before {
            self.assigned_topics = None;
        }
    }

    pub(super) fn check_commit(&self, id: &StrBytes, epoch: i32) -> Result<(), ResponseError> {
        let member = self.members.get(id).ok_or(ResponseError::UnknownMemberId)?;
        if epoch == member.epoch && !member.is_away { Ok(()) } else { Err(ResponseError::StaleMemberEpoch) }
    }

    pub(super) fn heartbeat(
        &mut self,
        id: &StrBytes,
        request: &ConsumerGroupHeartbeatRequest,
        session_ends: Instant,
        inputs: &AssignmentInputs,
    ) -> Result<ConsumerGroupHeartbeatResponse, ResponseError> {
        let response = ConsumerGroupHeartbeatResponse::default().with_member_id(Some(id.clone()));
        if request.member_epoch == 0 {
            self.admit(id, request.instance_id.as_ref())?;
        }
        let member = self.members.get_mut(id).ok_or(ResponseError::UnknownMemberId)?;
        let owned = request.topic_partitions.as_ref().map(|topics| {
            let pairs = topics.iter().flat_map(|topic| topic.partitions.iter().map(|&index| (topic.topic_id, index)));
            pairs.collect::<PartitionSet>()
        });
        let missed_a_reply = request.member_epoch == member.previous_epoch
            && owned.as_ref().is_some_and(|owned| owned.is_subset(&member.assigned));
        match request.member_epoch {
            STATIC_LEAVE_EPOCH if member.instance_id.is_some() => {
                member.is_away = true;
                member.session_ends = Some(session_ends);
                member.revoking.clear();
                return Ok(response.with_member_epoch(STATIC_LEAVE_EPOCH));
            }
            ..0 => {
                self.members.remove(id);
                self.assigned_topics = None;
                return Ok(response.with_member_epoch(LEAVE_EPOCH));
            }
            epoch if epoch == 0 || epoch == member.epoch || missed_a_reply => {}
            _ => return Err(ResponseError::FencedMemberEpoch),
        }
        let has_new_subscription = member.subscribe(request)?;
        if has_new_subscription {
            self.assigned_topics = None;
        }
        member.session_ends = Some(session_ends);
        if owned.as_ref().is_some_and(|owned| owned.is_disjoint(&member.revoking)) {
            member.revoking.clear();
        }
        self.update_targets(inputs);

        let assigned_before = self.members[id].assigned.clone();
        self.reconcile(id, &inputs.view);
        let member = &self.members[id];
        let is_full_request = request.rebalance_timeout_ms != -1 && owned.is_some();
        let is_assignment_due = is_full_request || member.assigned != assigned_before;
        Ok(response
            .with_member_epoch(member.epoch)
            .with_assignment(is_assignment_due.then(|| describe_assignment(&member.assigned))))
    }

    /// Takes a member in. A static member takes over from the one that left with its instance id.
    fn admit(&mut self, id: &StrBytes, instance_id: Option<&StrBytes>) -> Result<(), ResponseError> {
        let same_instance =
            self.members.iter().find(|(_, it)| instance_id.is_some() && it.instance_id.as_ref() == instance_id);
        let old_id = match same_instance {
            Some((other, member)) if other != id && !member.is_away => return Err(ResponseError::UnreleasedInstanceId),
            Some((other, _)) => other.clone(),
            None => id.clone(),
        };
        let old = self.members.remove(&old_id);
        if old.is_none() {
            self.assigned_topics = None;
        }
        let member =
            ConsumerGroupMember { instance_id: instance_id.cloned(), is_away: false, ..old.unwrap_or_default() };
        self.members.insert(id.clone(), member);
        Ok(())
    }

    /// Begins a new epoch if the members or their topics have changed.
    fn update_targets(&mut self, inputs: &AssignmentInputs) {
        let view = &inputs.view;
        let read = view.topics.iter().filter(|(name, _)| self.members.values().any(|member| member.reads(name)));
        let topics = Some(read.map(|(name, topic)| (name.clone(), topic.id, topic.partitions.len())).collect());
        if self.assigned_topics == topics {
            return;
        }
        self.assigned_topics = topics;
        self.epoch += 1;
        if inputs.rotates {
            self.assign_by_rotation(view);
        } else {
            self.assign_evenly(view);
        }
    }

    fn assign_evenly(&mut self, view: &View) {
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
            for (member, partitions) in self.members.values_mut().zip(plan.assignments) {
                member.target = partitions.into_iter().collect();
            }
        }
    }

    /// Deals each topic's partitions out to its readers, beginning one reader further on in every epoch.
    fn assign_by_rotation(&mut self, view: &View) {
        for member in self.members.values_mut() {
            member.target.clear();
        }
        for (name, topic) in &view.topics {
            let mut readers: Vec<_> = self.members.values_mut().filter(|member| member.reads(name)).collect();
            for index in 0..topic.partitions.len() {
                if let Some(turn) = (index + self.epoch as usize).checked_rem(readers.len()) {
                    readers[turn].target.insert(TopicPartition { topic: name.clone(), index: index as i32 });
                }
            }
        }
    }

    /// A member first gives up what is no longer its own. Only then does it reach the group's epoch, and get those
    /// partitions of its target that no other member holds.
    fn reconcile(&mut self, id: &StrBytes, view: &View) {
        let Some(mut member) = self.members.remove(id) else { return };
        let by_id = |it: &TopicPartition| Some((Uuid::from_bytes(view.topics.get(&it.topic)?.id.0), it.index));
        let mut target: PartitionSet = member.target.iter().filter_map(by_id).collect();
        member.revoking.extend(member.assigned.extract_if(.., |partition| !target.contains(partition)));
        if member.revoking.is_empty() {
            if member.epoch != self.epoch {
                member.previous_epoch = member.epoch;
                member.epoch = self.epoch;
            }
            target.retain(|partition| !self.members.values().any(|other| other.holds(partition)));
            member.assigned = target;
        }
        self.members.insert(id.clone(), member);
    }
}

fn describe_assignment(partitions: &PartitionSet) -> Assignment {
    let mut topics = BTreeMap::<Uuid, Vec<i32>>::new();
    for &(id, index) in partitions {
        topics.entry(id).or_default().push(index);
    }
    let topic = |(id, indexes)| TopicPartitions::default().with_topic_id(id).with_partitions(indexes);
    Assignment::default().with_topic_partitions(topics.into_iter().map(topic).collect())
}
