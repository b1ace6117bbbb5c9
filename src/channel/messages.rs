//! Everything that one thread says to another.

use std::time::Instant;

use crossbeam_utils::atomic::AtomicCell;

use super::{AckId, ChunkReceiver, Cursor, Generation, Origin, Promise, Return, Stamp, Verdict};
use crate::config::PartitionSpec;
use crate::error::Error;
use crate::ids::{Address, BrokerId, Position, TopicName};
use crate::memory::Block;
use crate::partition::{OwnershipId, Partition, Revoke, Start};
use crate::wire::Aborted;

/// Until when the group is sure to count this process as a member. The conductor writes it.
pub(crate) type Lease = AtomicCell<Option<Instant>>;

/// The next piece of one partition. Pieces come by different ways, and their stamps put them back in order.
pub(crate) struct Chunk {
    pub ownership: OwnershipId,
    pub stamp: Stamp,
    pub body: Body,
}

pub(crate) enum Body {
    /// Whole batches, undecoded. The first may begin before the position.
    Batches { block: Block, aborted: Vec<Aborted>, arrived: Instant },
    /// Reading goes on from here: at a start or a seek, past a gap, or back at a truncation.
    Jump(Position),
    /// Reading cannot go on, and the runtime stops once all before this has been delivered.
    Fatal(Error),
}

pub(crate) enum ToWorker {
    /// A new fetcher's ring.
    Ring(ChunkReceiver),
    Chunk(Chunk),
    /// The promises are kept once `assigned` has returned.
    Assign(Vec<(Partition, Start)>, Vec<Promise>),
    Seek(Partition, Start, Option<Promise>),
    /// A `Handle` pauses these partitions, or resumes them.
    SetPaused(Vec<Partition>, bool, Option<Promise>),
    Revoke(Vec<Partition>, Revoke),
    Acked(AckId, Verdict),
    /// No partition will be assigned any more.
    Stop,
    /// The last message: how the runtime ended, as far as this worker is concerned.
    Finish(Result<(), Error>),
}

pub(crate) enum ToFetcher {
    Adopt(Cursor),
    Surrender(OwnershipId),
    /// The conductor could not connect to this broker, perhaps because the lanes fill its connection limit.
    CloseSpareLanes,
    /// Deliver what has been fetched, then end.
    Retire,
    Halt,
}

/// What a `Handle` asks about a topic, in a group or outside one.
pub(crate) enum Steering {
    SetPaused(Vec<i32>, bool),
    /// A partition, and the worker that is to have it.
    Place(i32, usize),
    CatchUp,
}

pub(crate) enum ToConductor {
    // From a `Handle`.
    Assign {
        topic: TopicName,
        indexes: Vec<i32>,
        from: Start,
        promise: Promise,
    },
    Unassign {
        topic: TopicName,
        indexes: Vec<i32>,
        promise: Promise,
    },
    Steer(TopicName, Steering, Promise),
    Stop,

    // From a worker.
    /// Starts a generation: whatever was fetched before it is dropped.
    Read(OwnershipId, Generation, Origin),
    /// These partitions have a new watermark in their shared state.
    Done(Vec<Partition>),
    /// Keep the promise when all of this stream's watermarks have been committed.
    Commit(usize, Promise),
    /// The partition has been delivered as far as `run.until=end` goes.
    Ended(OwnershipId),
    /// The partition has met a batch that cannot be read.
    Broken(OwnershipId, Error),
    /// A revocation has run its course on the worker. If it was clean, this far was done.
    Released(OwnershipId, Option<Position>),
    /// The worker's transaction is aborted. It has given these up, and wants them again from their commits.
    Rewind(Vec<OwnershipId>),
    /// Runs this on the conductor's thread, which is not pinned.
    StartThread(Box<dyn FnOnce() -> Result<(), Error> + Send + Sync>),
    /// A stream wants to end, and pass its partitions on.
    Close(usize),
    /// After `Stop`: the worker has nothing left to do.
    Exited(usize),

    // From a fetcher.
    Returned(Cursor, Return),
    /// Brokers named in a Fetch reply's leader hints, with their racks.
    Endpoints(Vec<(BrokerId, Address, Option<String>)>),
    /// No lane could be kept open. The cursors come back too.
    Unreachable(BrokerId, Error),

    /// What `run.partitions.file` now says.
    Listed(Result<Vec<PartitionSpec>, Error>),

    // From any thread.
    Failed(Error),
}
