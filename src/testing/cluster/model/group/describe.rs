//! ListGroups, DescribeGroups and ConsumerGroupDescribe. The model keeps no member's client id or host.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse, DescribeGroupsRequest, DescribeGroupsResponse,
    GroupId, ListGroupsRequest, ListGroupsResponse, consumer_group_describe_response, describe_groups_response,
};
use kafka_protocol::protocol::StrBytes;

use super::{CoordinatedGroup, find_group};
use crate::testing::cluster::model::ClusterState;
use crate::testing::cluster::model::api::{RequestContext, code};

/// Finds a group that has members or commits. Merely asking about one does not bring it into being.
fn find_existing<'a>(
    context: &RequestContext,
    state: &'a mut ClusterState,
    id: &str,
) -> Result<Option<&'a mut CoordinatedGroup>, ResponseError> {
    let has_commits = state.topics.values().flat_map(|topic| &topic.logs).any(|log| log.commits.contains_key(id));
    let group = find_group(context, state, id)?;
    let exists = has_commits || !group.classic.is_empty() || !group.consumer.is_empty();
    Ok(exists.then_some(group))
}

pub(in crate::testing::cluster::model) fn list_groups(
    context: &RequestContext,
    state: &mut ClusterState,
    request: &ListGroupsRequest,
) -> ListGroupsResponse {
    let passes =
        |filter: &[StrBytes], name: &str| filter.is_empty() || filter.iter().any(|it| it.eq_ignore_ascii_case(name));
    let mut groups = Vec::new();
    for id in state.groups.keys().cloned().collect::<Vec<_>>() {
        let Ok(Some(group)) = find_existing(context, state, &id) else { continue };
        let is_classic = group.consumer.is_empty();
        let group_type = if is_classic { "classic" } else { "consumer" };
        let state_name = if is_classic { group.classic.state_name() } else { group.consumer.state_name() };
        if passes(&request.states_filter, state_name) && passes(&request.types_filter, group_type) {
            groups.push(
                ListedGroup::default()
                    .with_group_id(GroupId(id.into()))
                    .with_protocol_type(if is_classic { group.classic.protocol_type() } else { "consumer".into() })
                    .with_group_state(state_name.into())
                    .with_group_type(group_type.into()),
            );
        }
    }
    ListGroupsResponse::default().with_error_code(code(&context.scripted_error())).with_groups(groups)
}

pub(in crate::testing::cluster::model) fn describe_groups(
    context: &RequestContext,
    state: &mut ClusterState,
    request: DescribeGroupsRequest,
) -> DescribeGroupsResponse {
    let groups = request.groups.into_iter().map(|id| {
        let dead = describe_groups_response::DescribedGroup::default().with_group_state("Dead".into());
        let described = match find_existing(context, state, &id) {
            Ok(Some(group)) if group.consumer.is_empty() => group.classic.describe(),
            Ok(_) if context.version >= 6 => dead.with_error_code(ResponseError::GroupIdNotFound.code()),
            Ok(_) => dead,
            Err(error) => dead.with_error_code(error.code()),
        };
        described.with_group_id(id)
    });
    DescribeGroupsResponse::default().with_groups(groups.collect())
}

pub(in crate::testing::cluster::model) fn consumer_group_describe(
    context: &RequestContext,
    state: &mut ClusterState,
    request: ConsumerGroupDescribeRequest,
) -> ConsumerGroupDescribeResponse {
    let names = state.topics.iter().map(|(name, topic)| (topic.id, name.clone())).collect();
    let groups = request.group_ids.into_iter().map(|id| {
        let refusal = |error: ResponseError| {
            consumer_group_describe_response::DescribedGroup::default().with_error_code(error.code())
        };
        let described = match find_existing(context, state, &id) {
            Ok(Some(group)) if !group.consumer.is_empty() => group.consumer.describe(&names),
            Ok(_) => refusal(ResponseError::GroupIdNotFound),
            Err(error) => refusal(error),
        };
        described.with_group_id(id)
    });
    ConsumerGroupDescribeResponse::default().with_groups(groups.collect())
}
