//! Every request that a state machine can make of a broker, and its response.
//!
//! To add one, define its messages in `wire` and add a line to the list here. Fetch is not in the list, because its
//! response is never held in one piece: the fetcher streams it from the connection.

use std::time::{Duration, Instant};

use super::network::Transport;
use crate::limits::MAX_SYNC_WAIT;
use crate::net::NetError;
use crate::wire;

/// Reads the response to one type of request, once all of it has arrived.
pub(super) type ResponseReader<T> = fn(&mut T, Instant) -> Result<Option<Response>, NetError>;

macro_rules! requests {
    ($($api:ident: $request:ident => $response:ident,)*) => {
        #[derive(Debug)]
        pub(crate) enum Request {
            $($api(wire::$request),)*
        }

        #[derive(Debug)]
        pub(crate) enum Response {
            $($api(wire::$response),)*
        }

        impl Request {
            pub(super) fn api(&self) -> wire::Api {
                match self {
                    $(Self::$api(_) => wire::Api::$api,)*
                }
            }

            /// Writes the request to a connection that takes one, and returns the function that reads its response.
            pub(super) fn send<T: Transport>(
                &self,
                connection: &mut T,
                now: Instant,
            ) -> Result<ResponseReader<T>, NetError> {
                match self {
                    $(Self::$api(request) => {
                        connection.send(request, now, self.hold_time())?;
                        Ok(|connection, now| Ok(connection.receive::<wire::$request>(now)?.map(Response::$api)))
                    })*
                }
            }
        }
    };
}

requests! {
    Metadata: MetadataRequest => MetadataResponse,
    FindCoordinator: FindCoordinatorRequest => FindCoordinatorResponse,
    ListOffsets: ListOffsetsRequest => ListOffsetsResponse,
    OffsetForLeaderEpoch: OffsetForLeaderEpochRequest => OffsetForLeaderEpochResponse,
    OffsetFetch: OffsetFetchRequest => OffsetFetchResponse,
    OffsetCommit: OffsetCommitRequest => OffsetCommitResponse,
    JoinGroup: JoinGroupRequest => JoinGroupResponse,
    SyncGroup: SyncGroupRequest => SyncGroupResponse,
    Heartbeat: HeartbeatRequest => HeartbeatResponse,
    LeaveGroup: LeaveGroupRequest => LeaveGroupResponse,
    DescribeGroups: DescribeGroupsRequest => DescribeGroupsResponse,
    ConsumerGroupHeartbeat: ConsumerGroupHeartbeatRequest => ConsumerGroupHeartbeatResponse,
    InitProducerId: InitProducerIdRequest => InitProducerIdResponse,
    Produce: ProduceRequest => ProduceResponse,
    AddPartitionsToTxn: AddPartitionsToTxnRequest => TxnPartitionsResponse,
    AddOffsetsToTxn: AddOffsetsToTxnRequest => AddOffsetsToTxnResponse,
    TxnOffsetCommit: TxnOffsetCommitRequest => TxnPartitionsResponse,
    EndTxn: EndTxnRequest => EndTxnResponse,
}

impl Request {
    /// How long a broker may hold the request on purpose. This is added to `request.timeout.ms`.
    pub(crate) fn hold_time(&self) -> Duration {
        match self {
            Self::JoinGroup(join) => Duration::from_millis(join.rebalance_timeout_ms.unsigned_abs().into()),
            Self::SyncGroup(_) => MAX_SYNC_WAIT,
            _ => Duration::ZERO,
        }
    }
}
