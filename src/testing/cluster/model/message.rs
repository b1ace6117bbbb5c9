//! The requests that the model answers, and their frames. A new one needs a line in the list below, and a line in
//! [`handle`](super::api::handle).
//!
//! Decoding and encoding need no state, so a front with a lock does both outside it.

use std::ops::RangeInclusive;

use bytes::{Buf, Bytes};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Encodable;

use super::api::FetchResult;
use super::guard;
use crate::error::BoxError;

macro_rules! apis {
    ($($name:ident: $request:ty => $response:ty;)*) => {
        /// A kind of request, by its name in Kafka's protocol.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Api {
            $(#[doc = concat!("`", stringify!($name), "`")] $name,)*
        }

        impl Api {
            pub(crate) const ALL: &[Self] = &[$(Self::$name),*];

            pub(crate) fn key(self) -> ApiKey {
                match self {
                    $(Self::$name => ApiKey::$name,)*
                }
            }
        }

        #[derive(Debug)]
        pub(crate) enum RequestBody {
            $($name($request),)*
        }

        impl RequestBody {
            fn decode(api: Api, bytes: &mut Bytes, version: i16) -> Result<Self, BoxError> {
                match api {
                    $(Api::$name => guard::decode(bytes, version).map(Self::$name),)*
                }
            }

            /// A response to this request that has no error and mentions nothing.
            pub(super) fn empty_response(&self) -> ResponseBody {
                match self {
                    $(Self::$name(_) => ResponseBody::$name(Default::default()),)*
                }
            }
        }

        #[derive(Clone, Debug)]
        pub(crate) enum ResponseBody {
            $($name($response),)*
        }

        impl ResponseBody {
            fn api(&self) -> Api {
                match self {
                    $(Self::$name(_) => Api::$name,)*
                }
            }

            fn append_to(self, out: &mut Vec<u8>, version: i16) -> Result<(), BoxError> {
                match self {
                    $(Self::$name(response) => response.append_to(out, version),)*
                }
            }
        }
    };
}

apis! {
    ApiVersions: ApiVersionsRequest => ApiVersionsResponse;
    Metadata: MetadataRequest => MetadataResponse;
    CreateTopics: CreateTopicsRequest => CreateTopicsResponse;
    Produce: ProduceRequest => ProduceResponse;
    InitProducerId: InitProducerIdRequest => InitProducerIdResponse;
    Fetch: FetchRequest => FetchResult;
    ListOffsets: ListOffsetsRequest => ListOffsetsResponse;
    OffsetForLeaderEpoch: OffsetForLeaderEpochRequest => OffsetForLeaderEpochResponse;
    FindCoordinator: FindCoordinatorRequest => FindCoordinatorResponse;
    OffsetCommit: OffsetCommitRequest => OffsetCommitResponse;
    OffsetFetch: OffsetFetchRequest => OffsetFetchResponse;
    JoinGroup: JoinGroupRequest => JoinGroupResponse;
    SyncGroup: SyncGroupRequest => SyncGroupResponse;
    Heartbeat: HeartbeatRequest => HeartbeatResponse;
    LeaveGroup: LeaveGroupRequest => LeaveGroupResponse;
    ConsumerGroupHeartbeat: ConsumerGroupHeartbeatRequest => ConsumerGroupHeartbeatResponse;
    AddPartitionsToTxn: AddPartitionsToTxnRequest => AddPartitionsToTxnResponse;
    AddOffsetsToTxn: AddOffsetsToTxnRequest => AddOffsetsToTxnResponse;
    TxnOffsetCommit: TxnOffsetCommitRequest => TxnOffsetCommitResponse;
    EndTxn: EndTxnRequest => EndTxnResponse;
    ListGroups: ListGroupsRequest => ListGroupsResponse;
    DescribeGroups: DescribeGroupsRequest => DescribeGroupsResponse;
    ConsumerGroupDescribe: ConsumerGroupDescribeRequest => ConsumerGroupDescribeResponse;
}

impl Api {
    /// The versions that the model speaks.
    pub(super) fn versions(self) -> RangeInclusive<i16> {
        let known = self.key().valid_versions();
        match self {
            // For the last version of these three, kafka-protocol knows only the response.
            Self::OffsetCommit | Self::OffsetFetch => known.min..=9,
            Self::InitProducerId => known.min..=5,
            // Only brokers send the later versions.
            Self::AddPartitionsToTxn => known.min..=3,
            _ => known.min..=known.max,
        }
    }

    /// Whether such a request can bring about what a request on another connection waits for.
    pub(crate) fn may_end_waits(self) -> bool {
        let may_append = matches!(self, Self::Produce | Self::EndTxn | Self::InitProducerId);
        may_append || matches!(self, Self::JoinGroup | Self::SyncGroup | Self::LeaveGroup)
    }
}

pub(crate) struct ClientRequest {
    pub api: Api,
    pub(super) version: i16,
    pub(super) correlation_id: i32,
    pub body: RequestBody,
}

impl ClientRequest {
    /// Decodes a frame without its size. After an error the front hangs up, as Kafka does.
    pub(crate) fn decode(mut frame: Bytes) -> Result<Self, BoxError> {
        let mut start = &*frame;
        let key = start.try_get_i16()?;
        let version = start.try_get_i16()?;
        let api = *Api::ALL.iter().find(|api| api.key() as i16 == key).ok_or_else(|| format!("unknown API {key}"))?;
        let header: RequestHeader = guard::decode(&mut frame, api.key().request_header_version(version))?;
        let body = if api == Api::ApiVersions && !api.versions().contains(&version) {
            // A request from the future cannot be read, but it still gets an answer.
            RequestBody::ApiVersions(ApiVersionsRequest::default())
        } else {
            RequestBody::decode(api, &mut frame, version)?
        };
        Ok(Self { api, version, correlation_id: header.correlation_id, body })
    }
}

/// A reply that is ready to be encoded.
pub(crate) struct ReplyFrame {
    pub(super) version: i16,
    pub(super) correlation_id: i32,
    pub body: ResponseBody,
    pub(super) portion: Portion,
}

/// How much of a frame is written. Only a fault writes a half.
pub(super) enum Portion {
    Whole,
    FirstHalf,
    SecondHalf,
}

impl ReplyFrame {
    /// The bytes to write, from the frame's size on.
    pub(crate) fn encode(self) -> Result<Bytes, BoxError> {
        let header = ResponseHeader::default().with_correlation_id(self.correlation_id);
        let mut frame = vec![0; 4];
        header.encode(&mut frame, self.body.api().key().response_header_version(self.version))?;
        self.body.append_to(&mut frame, self.version)?;
        let size = i32::try_from(frame.len() - 4)?;
        frame[..4].copy_from_slice(&size.to_be_bytes());

        let frame = Bytes::from(frame);
        Ok(match self.portion {
            Portion::Whole => frame,
            Portion::FirstHalf => frame.slice(..frame.len() / 2),
            Portion::SecondHalf => frame.slice(frame.len() / 2..),
        })
    }
}

trait ResponseMessage {
    fn append_to(self, out: &mut Vec<u8>, version: i16) -> Result<(), BoxError>;
}

impl<T: Encodable> ResponseMessage for T {
    fn append_to(self, out: &mut Vec<u8>, version: i16) -> Result<(), BoxError> {
        out.reserve(self.compute_size(version)?);
        Ok(self.encode(out, version)?)
    }
}

impl ResponseMessage for FetchResult {
    fn append_to(self, out: &mut Vec<u8>, version: i16) -> Result<(), BoxError> {
        self.into_response().append_to(out, version)
    }
}
