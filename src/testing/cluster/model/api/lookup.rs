//! ListOffsets and OffsetForLeaderEpoch.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_offsets_response::{ListOffsetsPartitionResponse, ListOffsetsTopicResponse};
use kafka_protocol::messages::offset_for_leader_epoch_response::{EpochEndOffset, OffsetForLeaderTopicResult};
use kafka_protocol::messages::{
    ListOffsetsRequest, ListOffsetsResponse, OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse,
};

use super::{RequestContext, code};
use crate::testing::cluster::model::{ClusterState, PartitionLog};

const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
const NEWEST_RECORD: i64 = -3;
const EARLIEST_LOCAL: i64 = -4;

fn ask_leader<T>(
    context: &RequestContext,
    state: &mut ClusterState,
    topic: &str,
    partition: i32,
    epoch: i32,
    ask: impl FnOnce(&PartitionLog) -> T,
) -> Result<T, ResponseError> {
    context.scripted_error()?;
    let log = state.log(topic, partition)?;
    log.check_leader(context.broker, epoch)?;
    Ok(ask(log))
}

pub(super) fn list_offsets(
    context: &RequestContext,
    state: &mut ClusterState,
    request: ListOffsetsRequest,
) -> ListOffsetsResponse {
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|wanted| {
            let outcome =
                ask_leader(context, state, &topic.name, wanted.partition_index, wanted.current_leader_epoch, |log| {
                    let end = log.visible_end(request.isolation_level == 1);
                    let (offset, time) = match wanted.timestamp {
                        LATEST => (end, -1),
                        EARLIEST | EARLIEST_LOCAL => (log.start, -1),
                        NEWEST_RECORD => log.find_by_time(log.latest_time()?)?,
                        ..0 => return None,
                        time => log.find_by_time(time).filter(|&(offset, _)| offset < end)?,
                    };
                    Some((offset, time, log.epoch_at(offset)))
                });
            let (offset, time, epoch) = outcome.ok().flatten().unwrap_or((-1, -1, -1));
            ListOffsetsPartitionResponse::default()
                .with_partition_index(wanted.partition_index)
                .with_error_code(code(&outcome))
                .with_offset(offset)
                .with_timestamp(time)
                .with_leader_epoch(if context.version >= 4 { epoch } else { -1 })
        });
        ListOffsetsTopicResponse::default().with_partitions(partitions.collect()).with_name(topic.name)
    });
    ListOffsetsResponse::default().with_topics(topics.collect()).with_throttle_time_ms(context.throttle_ms())
}

pub(super) fn offset_for_leader_epoch(
    context: &RequestContext,
    state: &mut ClusterState,
    request: OffsetForLeaderEpochRequest,
) -> OffsetForLeaderEpochResponse {
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|wanted| {
            let outcome =
                ask_leader(context, state, &topic.topic, wanted.partition, wanted.current_leader_epoch, |log| {
                    log.end_of_epoch(wanted.leader_epoch)
                });
            let (epoch, end) = outcome.ok().flatten().unwrap_or((-1, -1));
            EpochEndOffset::default()
                .with_partition(wanted.partition)
                .with_error_code(code(&outcome))
                .with_leader_epoch(epoch)
                .with_end_offset(end)
        });
        OffsetForLeaderTopicResult::default().with_partitions(partitions.collect()).with_topic(topic.topic)
    });
    OffsetForLeaderEpochResponse::default().with_topics(topics.collect()).with_throttle_time_ms(context.throttle_ms())
}
