//! The requests that the conductor's machines make, and the replies that they get.

use std::time::{Duration, Instant};

use crate::conductor::router::Lookup;
use crate::group::{GroupReply, GroupRequest};
use crate::net::{Connection, NetError};
use crate::wire::{
    FindCoordinatorRequest, FindCoordinatorResponse, ListOffsetsResponse, MetadataRequest, MetadataResponse,
    OffsetCommitRequest, OffsetCommitResponse, OffsetFetchResponse, OffsetForLeaderEpochResponse,
};

pub(crate) enum Question {
    Metadata(MetadataRequest),
    Coordinator(FindCoordinatorRequest),
    Lookup(Lookup),
    Commit(OffsetCommitRequest),
    Group(GroupRequest),
}

pub(crate) enum Answer {
    Metadata(MetadataResponse),
    Coordinator(FindCoordinatorResponse),
    Offsets(ListOffsetsResponse),
    Epochs(OffsetForLeaderEpochResponse),
    Commits(OffsetFetchResponse),
    Commit(OffsetCommitResponse),
    Group(GroupReply),
}

/// Reads the answer to one kind of question, once it has all come.
pub(super) type Listener = fn(&mut Connection, Instant) -> Result<Option<Answer>, NetError>;

impl Question {
    pub(super) fn send(&self, connection: &mut Connection, now: Instant) -> Result<Listener, NetError> {
        let parked = if let Self::Group(request) = self { request.parked() } else { Duration::ZERO };
        macro_rules! ask {
            ($request:expr, $type:ident, $answer:expr) => {{
                connection.send($request, now, parked)?;
                Ok(|connection, now| Ok(connection.receive::<crate::wire::$type>(now)?.map($answer)))
            }};
        }
        match self {
            Self::Metadata(request) => ask!(request, MetadataRequest, Answer::Metadata),
            Self::Coordinator(request) => ask!(request, FindCoordinatorRequest, Answer::Coordinator),
            Self::Lookup(Lookup::Offsets(request)) => ask!(request, ListOffsetsRequest, Answer::Offsets),
            Self::Lookup(Lookup::Epochs(request)) => ask!(request, OffsetForLeaderEpochRequest, Answer::Epochs),
            Self::Lookup(Lookup::Commits(request)) => ask!(request, OffsetFetchRequest, Answer::Commits),
            Self::Commit(request) => ask!(request, OffsetCommitRequest, Answer::Commit),
            Self::Group(GroupRequest::Join(request)) => {
                ask!(request, JoinGroupRequest, |r| Answer::Group(GroupReply::Join(r)))
            }
            Self::Group(GroupRequest::Sync(request)) => {
                ask!(request, SyncGroupRequest, |r| Answer::Group(GroupReply::Sync(r)))
            }
            Self::Group(GroupRequest::Heartbeat(request)) => {
                ask!(request, HeartbeatRequest, |r| Answer::Group(GroupReply::Heartbeat(r)))
            }
            Self::Group(GroupRequest::Leave(request)) => {
                ask!(request, LeaveGroupRequest, |r| Answer::Group(GroupReply::Leave(r)))
            }
            Self::Group(GroupRequest::Consumer(request)) => {
                ask!(request, ConsumerGroupHeartbeatRequest, |r| Answer::Group(GroupReply::Consumer(r)))
            }
        }
    }
}
