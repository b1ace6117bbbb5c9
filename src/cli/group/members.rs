//! Finds the groups of a cluster, and the members of one, under either protocol.

use serde::Serialize;

use crate::Error;
use crate::cli::cluster::{AttemptError, ClusterClient, accept};
use crate::ids::TopicName;
use crate::wire::{
    Api, Code, ConsumerGroupDescribeRequest, ConsumerProtocolAssignment, DescribeGroupsRequest, DescribedConsumerGroup,
    DescribedGroup, ListGroupsRequest,
};

#[derive(Serialize)]
pub(super) struct GroupRow {
    pub group: String,
    /// Brokers before Kafka 2.6 do not say.
    pub state: Option<String>,
}

/// What the coordinator knows of a group.
pub(super) struct CoordinatorView {
    pub state: String,
    pub members: Vec<MemberRow>,
}

#[derive(Serialize)]
pub(super) struct MemberRow {
    pub member: String,
    pub instance: Option<String>,
    pub client: String,
    pub host: String,
    #[serde(skip)]
    pub partitions: Vec<(TopicName, i32)>,
}

/// Each broker lists the groups that it coordinates.
pub(super) fn list(client: &mut ClusterClient) -> Result<Vec<GroupRow>, Error> {
    client.retrying(|client| {
        let mut rows = Vec::new();
        for broker in client.metadata(Some(Vec::new()))?.brokers {
            let reply = client.call(&broker.address, &ListGroupsRequest::default())?;
            accept(format_args!("broker {}", broker.node_id), Api::ListGroups, reply.error_code)?;
            // A group that has only ever committed has no type. Kafka Connect's groups, for one, have another.
            let groups = reply.groups.into_iter().filter(|group| matches!(&*group.protocol_type, "" | "consumer"));
            rows.extend(
                groups
                    .map(|it| GroupRow { group: it.group_id, state: Some(it.group_state).filter(|it| !it.is_empty()) }),
            );
        }
        rows.sort_by(|a, b| a.group.cmp(&b.group));
        rows.dedup_by(|a, b| a.group == b.group);
        Ok(rows)
    })
}

/// Returns `None` if the coordinator does not know the group.
pub(super) fn describe(client: &mut ClusterClient, group: &str) -> Result<Option<CoordinatorView>, Error> {
    client.retrying(|client| try_to_describe(client, group))
}

fn try_to_describe(client: &mut ClusterClient, group: &str) -> Result<Option<CoordinatorView>, AttemptError> {
    let coordinator = client.coordinator(group)?;
    let request = DescribeGroupsRequest { groups: vec![group.into()] };
    if let Some(found) = client.call(&coordinator, &request)?.groups.into_iter().next() {
        accept(format_args!("group {group:?}"), Api::DescribeGroups, found.error_code)?;
        if found.group_state != "Dead" {
            return Ok(Some(classic(found)));
        }
    }
    let request = ConsumerGroupDescribeRequest { group_ids: vec![group.into()], include_authorized_operations: false };
    let found = match client.call(&coordinator, &request) {
        Ok(reply) => reply.groups.into_iter().next(),
        // This connection has just worked, so a lasting error means that the broker lacks the `consumer` protocol.
        Err(error) if error.is_fatal() => None,
        Err(error) => return Err(error.into()),
    };
    let is_known =
        |it: &DescribedConsumerGroup| !matches!(it.error_code, Code::GROUP_ID_NOT_FOUND | Code::UNSUPPORTED_VERSION);
    let Some(found) = found.filter(is_known) else { return Ok(None) };
    accept(format_args!("group {group:?}"), Api::ConsumerGroupDescribe, found.error_code)?;
    let members = found.members.into_iter().map(|it| {
        let topics = it.assignment.topic_partitions.into_iter().map(|topic| (topic.topic_name, topic.partitions));
        MemberRow {
            member: it.member_id,
            instance: it.instance_id,
            client: it.client_id,
            host: it.client_host,
            partitions: flatten(topics),
        }
    });
    Ok(Some(CoordinatorView { state: found.group_state, members: members.collect() }))
}

fn classic(group: DescribedGroup) -> CoordinatorView {
    let is_consumer = group.protocol_type == "consumer";
    let members = group.members.into_iter().map(|it| {
        let assignment = ConsumerProtocolAssignment::from_bytes(&it.member_assignment).ok().filter(|_| is_consumer);
        let topics =
            assignment.unwrap_or_default().assigned_partitions.into_iter().map(|topic| (topic.topic, topic.partitions));
        MemberRow {
            member: it.member_id,
            instance: it.group_instance_id,
            client: it.client_id,
            host: it.client_host,
            partitions: flatten(topics),
        }
    });
    CoordinatorView { state: group.group_state, members: members.collect() }
}

fn flatten(topics: impl Iterator<Item = (TopicName, Vec<i32>)>) -> Vec<(TopicName, i32)> {
    topics.flat_map(|(topic, indexes)| indexes.into_iter().map(move |index| (topic.clone(), index))).collect()
}
