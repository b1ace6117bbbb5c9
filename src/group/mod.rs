//! Membership of a consumer group, under the classic protocol or KIP-848.
//!
//! [`Member`] is a state machine with no socket, thread or clock, which the conductor steps. It takes the
//! coordinator's replies and the metadata, and gives out requests and [`GroupEvent`]s.
//!
//! | File | Owns |
//! | --- | --- |
//! | `member` | The choice of protocol, and the subscription |
//! | `classic`, `consumer` | Each protocol's states, member id and generation or epoch |
//! | `session` | What both protocols need: the timeouts, the member's lifecycle and the pending events |
//! | `ownership` | The partitions that the member owns, those that it should own, and the lease on them |
//! | `timer` | The time of the next request, and the timeout of the one in flight |
//! | `leader`, `assignor`, `payload` | The work of a classic group's leader |

pub(crate) mod assignor;
mod classic;
mod consumer;
mod leader;
mod member;
mod ownership;
pub(crate) mod payload;
mod session;
#[cfg(test)]
mod tests;
mod timer;

pub(crate) use member::Member;

use crate::client::{Request, Response, Wanted};
use crate::error::Error;
use crate::ids::TopicPartition;

#[derive(Debug)]
pub(crate) enum GroupEvent {
    /// Start reading these partitions too. The metadata knows each of them.
    Assign(Vec<TopicPartition>),
    /// Drain and commit these partitions, then call `handle_released`.
    Revoke(Vec<TopicPartition>),
    /// Give everything up at once, without a commit. It cancels a `Revoke` under way.
    Lose,
    /// Drop the connection, call `handle_disconnect` and look the coordinator up again.
    FindCoordinator,
    /// Drop the connection and call `handle_disconnect`.
    Reconnect,
    /// Ask for metadata, because the member waits for a topic that it does not know yet.
    RefreshMetadata,
    /// The group changed this member's assignment.
    Rebalanced,
    /// The membership is over. A `Lose` comes first if the member owned any partition.
    Fatal(Error),
}

/// How an OffsetCommit names the member that sends it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Identity {
    pub member_id: String,
    /// Under KIP-848 this is the member epoch.
    pub generation: i32,
    pub instance_id: Option<String>,
}
