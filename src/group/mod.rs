//! Membership of a consumer group, under either protocol. A state machine that the conductor steps.

pub(crate) mod assignor;
pub(crate) mod blob;
mod classic;
mod consumer;
mod holding;
mod leader;
mod member;
mod pacer;
mod session;
#[cfg(test)]
mod tests;

use std::time::Duration;

pub(crate) use member::Member;

use crate::client::Wanted;
use crate::error::Error;
use crate::ids::TopicPartition;
use crate::wire::{
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse, HeartbeatRequest, HeartbeatResponse,
    JoinGroupRequest, JoinGroupResponse, LeaveGroupRequest, LeaveGroupResponse, SyncGroupRequest, SyncGroupResponse,
};

#[derive(Debug)]
pub(crate) enum GroupRequest {
    Join(JoinGroupRequest),
    Sync(SyncGroupRequest),
    Heartbeat(HeartbeatRequest),
    Leave(LeaveGroupRequest),
    Consumer(ConsumerGroupHeartbeatRequest),
}

impl GroupRequest {
    /// How long the broker may hold it before answering.
    pub(crate) fn parked(&self) -> Duration {
        match self {
            Self::Join(join) => Duration::from_millis(join.rebalance_timeout_ms.unsigned_abs().into()),
            Self::Sync(_) => crate::limits::MAX_SYNC_WAIT,
            Self::Heartbeat(_) | Self::Leave(_) | Self::Consumer(_) => Duration::ZERO,
        }
    }
}

#[derive(Debug)]
pub(crate) enum GroupReply {
    Join(JoinGroupResponse),
    Sync(SyncGroupResponse),
    Heartbeat(HeartbeatResponse),
    Leave(LeaveGroupResponse),
    Consumer(ConsumerGroupHeartbeatResponse),
}

#[derive(Debug)]
pub(crate) enum GroupEvent {
    /// Additions only. Each is in the view.
    Assign(Vec<TopicPartition>),
    /// Drain and commit these, then call `handle_released`.
    Revoke(Vec<TopicPartition>),
    /// Give everything up at once, without a commit. It cancels a `Revoke` under way.
    Lose,
    /// Drop the connection, call `handle_disconnect` and look the coordinator up again.
    FindCoordinator,
    /// Drop the connection and call `handle_disconnect`.
    Reconnect,
    RefreshMetadata,
    /// The group changed this member's assignment.
    Rebalanced,
    /// The membership is over. A `Lose` comes first if anything was held.
    Fatal(Error),
}

/// What an OffsetCommit carries.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Identity {
    pub member_id: String,
    /// Or the member epoch.
    pub generation: i32,
    pub instance_id: Option<String>,
}
