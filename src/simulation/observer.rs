//! Reads the requests and responses that cross the network, and tells the ledger what they mean.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_request::FetchPartition;
use kafka_protocol::messages::{FetchRequest, OffsetCommitResponse, OffsetFetchResponse};

use super::socket::SocketId;
use super::transactions;
use super::world::{Coverage, World};
use crate::ids::Position;
use crate::testing::cluster::model::{ClientRequest, RequestBody, ResponseBody};

/// Checks a request at the moment at which it is sent.
pub(super) fn check_request(request: &ClientRequest, world: &mut World) {
    if let RequestBody::OffsetCommit(request) = &request.body {
        for partition in request.topics.iter().flat_map(|topic| &topic.partitions) {
            let commit = Position { offset: partition.committed_offset, epoch: partition.committed_leader_epoch };
            let index = partition.partition_index as usize;
            world.ledger.check_done(index, world.cluster.log(index), commit);
        }
    }
}

/// Takes note of a Fetch that sets out, and of where its stripes begin.
pub(super) fn note_fetch(socket: SocketId, process: usize, request: &FetchRequest, world: &mut World) {
    for partition in request.topics.iter().flat_map(|topic| &topic.partitions) {
        let FetchPartition { partition, fetch_offset, partition_max_bytes, .. } = partition;
        tracing::trace!("socket {socket} asks partition {partition} for {partition_max_bytes} bytes at {fetch_offset}");
    }
    for (index, offset) in world.traffic.note_sent(socket, process, request) {
        world.covered.insert(Coverage::Stripes);
        let log = world.cluster.log(index);
        if log.is_in_gap(offset) {
            world.covered.insert(Coverage::StripeBeginsInGap);
        }
        if log.is_in_aborted_transaction(offset) {
            world.covered.insert(Coverage::StripeBeginsInAbortedTransaction);
        }
    }
}

/// Takes note of a response at the moment at which the broker makes it. It may never arrive.
pub(super) fn note_response(process: usize, response: &ResponseBody, world: &mut World) {
    match response {
        ResponseBody::Fetch(result) => {
            world.traffic.bytes_served += result.records.iter().flatten().map(|batch| batch.len()).sum::<usize>();
        }
        ResponseBody::OffsetCommit(response) => note_commit(process, response, world),
        ResponseBody::OffsetFetch(response) => note_offsets_fetched(process, response, world),
        ResponseBody::EndTxn(response) => {
            tracing::trace!("to p{process}: {response:?}");
            match ResponseError::try_from_code(response.error_code) {
                None => world.covered.extend([Coverage::CommittedTransaction]),
                Some(ResponseError::ProducerFenced) => world.covered.extend([Coverage::FencedProducer]),
                Some(_) => {}
            }
            transactions::audit(world);
        }
        ResponseBody::TxnOffsetCommit(response) => {
            tracing::trace!("to p{process}: {response:?}");
            let mut codes = response.topics.iter().flat_map(|topic| &topic.partitions).map(|it| it.error_code);
            if codes.any(|code| code == ResponseError::UnknownMemberId.code()) {
                world.covered.insert(Coverage::FencedCommit);
            }
        }
        ResponseBody::InitProducerId(_)
        | ResponseBody::Produce(_)
        | ResponseBody::JoinGroup(_)
        | ResponseBody::SyncGroup(_)
        | ResponseBody::Heartbeat(_)
        | ResponseBody::LeaveGroup(_)
        | ResponseBody::ConsumerGroupHeartbeat(_) => tracing::trace!("to p{process}: {response:?}"),
        _ => {}
    }
}

fn note_commit(process: usize, response: &OffsetCommitResponse, world: &mut World) {
    for partition in response.topics.iter().flat_map(|topic| &topic.partitions) {
        let index = partition.partition_index as usize;
        let error = ResponseError::try_from_code(partition.error_code);
        let stored = world.cluster.committed(index);
        tracing::trace!("p{process} commits partition {index}: error {error:?}, and the group is at {stored:?}");
        match error {
            None => world.ledger.note_stored(process, index, stored.expect("the commit was accepted")),
            Some(ResponseError::NotCoordinator | ResponseError::CoordinatorLoadInProgress) => {}
            Some(_) => {
                world.covered.insert(Coverage::FencedCommit);
            }
        }
    }
}

fn note_offsets_fetched(process: usize, response: &OffsetFetchResponse, world: &mut World) {
    let topics = response.groups.iter().flat_map(|group| &group.topics);
    for partition in topics.flat_map(|topic| &topic.partitions) {
        let index = partition.partition_index as usize;
        world.ledger.note_offset_fetched(process, index, world.cluster.committed(index));
    }
}
