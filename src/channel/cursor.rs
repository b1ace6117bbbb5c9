//! The right to fetch one partition.

use crate::ids::{BrokerId, NO_EPOCH, Position, TopicId};
use crate::partition::{Partition, Start};
use crate::wire::Code;

/// Counts the seeks within one ownership. The worker raises it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Generation(u64);

impl Generation {
    pub(crate) fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

/// A chunk's place in its partition. Offsets cannot serve, because they have gaps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Stamp {
    pub generation: Generation,
    pub sequence: u64,
}

/// Where a generation begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Origin {
    /// The worker waits for a jump that says which offset this is.
    Start(Start),
    /// The worker dropped its prefetch, and goes on from where it is.
    Resume(Position),
}

/// Not `Clone`: the conductor or one fetcher has it, and whoever has it numbers the partition's chunks.
#[derive(Debug)]
pub(crate) struct Cursor {
    pub partition: Partition,
    pub position: Position,
    pub topic_id: TopicId,
    /// The leader epoch under which `position` is known to lie in the log.
    pub leader_epoch: i32,
    next: Stamp,
}

/// Why a fetcher gives a cursor back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Return {
    Surrendered,
    /// With the leader and its epoch, if the broker named them.
    Refused(Code, Option<(BrokerId, i32)>),
    /// The leader prefers that this replica be read.
    Redirected(BrokerId),
    Unreachable,
}

impl Cursor {
    pub(crate) fn new(partition: Partition, generation: Generation, position: Position) -> Self {
        let next = Stamp { generation, sequence: 0 };
        Self { partition, position, topic_id: TopicId::NONE, leader_epoch: NO_EPOCH, next }
    }

    pub(crate) fn generation(&self) -> Generation {
        self.next.generation
    }

    /// Numbers a chunk. Every stamp taken must reach the worker, which waits for each in turn.
    pub(crate) fn stamp(&mut self) -> Stamp {
        let stamp = self.next;
        self.next.sequence += 1;
        stamp
    }
}
