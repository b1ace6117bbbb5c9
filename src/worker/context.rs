//! What a handler may ask of its worker. Requests are noted here and carried out when the call returns.

use std::collections::VecDeque;
use std::fmt;

use super::failure::Failure;
use crate::channel::{Ack, AckId, Sender, ToWorker};
use crate::partition::{Partition, Start};
use crate::produce::{Message, Output};

/// A handler's or a stream's way to steer its worker. What it asks for takes effect before the next record.
///
/// `pause`, `resume` and `seek` do nothing to a partition that is being revoked. Naming one whose revocation has
/// already been reported, or one of another worker, stops the runtime with [`Usage`](crate::ErrorKind::Usage).
pub struct Context<'a> {
    pub(super) requests: &'a mut Requests,
    pub(super) spans: &'a [Span],
}

/// What the current call has asked for so far.
pub(super) struct Requests {
    /// Which try the current call is.
    pub attempt: u32,
    pub output: Output,
    waiting: VecDeque<Request>,
    /// The `Ack`s that the call has made. They hold nothing until the engine takes them.
    new_acks: Vec<AckId>,
    acks_made: u64,
    worker: Sender<ToWorker>,
}

pub(super) enum Request {
    Flush,
    Steer(Partition, Steer),
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Steer {
    Pause,
    Resume,
    Seek(Start),
}

impl Requests {
    pub(super) fn new(worker: Sender<ToWorker>, output: Output) -> Self {
        Self { attempt: 1, output, waiting: VecDeque::new(), new_acks: Vec::new(), acks_made: 0, worker }
    }

    fn push(&mut self, request: Request) {
        self.waiting.push_back(request);
        self.worker.notify().interrupt();
    }

    /// Registers an `Ack` for the current call, and returns its id.
    pub(super) fn new_ack(&mut self) -> AckId {
        let id = self.next_ack_id();
        self.new_acks.push(id);
        self.worker.notify().interrupt();
        id
    }

    pub(super) fn next_ack_id(&mut self) -> AckId {
        self.acks_made += 1;
        AckId(self.acks_made)
    }

    pub(super) fn has_new_acks(&self) -> bool {
        !self.new_acks.is_empty()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.waiting.is_empty() && self.new_acks.is_empty()
    }

    pub(super) fn pop(&mut self) -> Option<Request> {
        self.waiting.pop_front()
    }

    pub(super) fn take_acks(&mut self) -> impl Iterator<Item = AckId> {
        self.new_acks.drain(..)
    }

    /// Forgets the `Ack`s of a call that failed, so that whatever becomes of them is ignored.
    pub(super) fn void_acks(&mut self) {
        self.new_acks.clear();
    }

    pub(super) fn clear(&mut self) {
        self.waiting.clear();
        self.output.take_back();
        self.void_acks();
    }
}

impl<'a> Context<'a> {
    /// Flushes before the next record, and so commits. On a stream it acts as `commit` does.
    pub fn flush_soon(&mut self) {
        self.requests.push(Request::Flush);
    }

    /// In `flush`: the offsets passed since the last good flush. Empty anywhere else.
    pub fn spans(&self) -> &'a [Span] {
        self.spans
    }

    /// Copies the message into a batch. The input is committed only once all that was sent for it is stored, and a
    /// call that returns an error takes its messages back. It never blocks: while `buffer.memory` is full, the worker
    /// delivers no further record.
    ///
    /// ```
    /// # use pinlane::{Context, Failure, Message, Record};
    /// fn record(record: Record<'_>, cx: &mut Context<'_>) -> Result<(), Failure> {
    ///     cx.send(Message::copy("orders-checked", &record).header("checked-by", b"billing"))
    /// }
    /// ```
    ///
    /// # Errors
    /// A [rejection](Failure::reject) if no broker would store the message: its topic's name is not legal, its partition
    /// or timestamp is negative, or it is larger than 96 MiB. A [fatal](Failure::fatal) failure on a stream, or if a
    /// producer's key is wrong. What a broker refuses later stops the runtime, with an error that names the input.
    pub fn send(&mut self, message: Message<'_>) -> Result<(), Failure> {
        let output = &mut self.requests.output;
        if let Some(refusal) = output.refusal() {
            return Err(Failure::fatal(refusal.clone()));
        }
        output.send(&message).map_err(Failure::reject)
    }

    /// Holds the commit back until the `Ack` is done: before this record in `record`, and in any other call before
    /// all records since the last flush. A call that returns an error voids the `Ack`s that it made.
    ///
    /// Under `run.exactly.once` it stops the runtime with [`Usage`](crate::ErrorKind::Usage).
    ///
    /// ```
    /// # use pinlane::{Context, Failure, Record};
    /// fn record(record: Record<'_>, cx: &mut Context<'_>) -> Result<(), Failure> {
    ///     let (record, ack) = (record.detach(), cx.defer());
    ///     std::thread::spawn(move || {
    ///         println!("{}", record.offset());
    ///         ack.done();
    ///     });
    ///     Ok(())
    /// }
    /// ```
    pub fn defer(&mut self) -> Ack {
        Ack::new(self.requests.new_ack(), self.requests.worker.clone())
    }

    /// Which try at this call this is: 1 on the first.
    pub fn attempt(&self) -> u32 {
        self.requests.attempt
    }

    /// Delivers no more of `partition` until it is resumed. A pause ends with the ownership.
    pub fn pause(&mut self, partition: &Partition) {
        self.requests.push(Request::Steer(partition.clone(), Steer::Pause));
    }

    /// Goes on from where [`pause`](Self::pause) stopped.
    pub fn resume(&mut self, partition: &Partition) {
        self.requests.push(Request::Steer(partition.clone(), Steer::Resume));
    }

    /// Reads `partition` from `to`, dropping what has not been delivered yet. The commit follows, forwards or
    /// backwards, once earlier work is done. A paused partition stays paused. A revocation that comes before a broker
    /// has confirmed the target may leave the commit where it was.
    ///
    /// An offset past the end of the log stops the runtime with [`Offset`](crate::ErrorKind::Offset). One before its
    /// start does too, unless `auto.offset.reset` says where to go.
    ///
    /// ```
    /// # use pinlane::{Context, Failure, Partition, Start};
    /// # fn stored_offset(_: &Partition) -> Option<i64> { None }
    /// fn assigned(partitions: &[Partition], cx: &mut Context<'_>) -> Result<(), Failure> {
    ///     for partition in partitions {
    ///         cx.seek(partition, stored_offset(partition).map_or(Start::Earliest, Start::Offset));
    ///     }
    ///     Ok(())
    /// }
    /// ```
    pub fn seek(&mut self, partition: &Partition, to: Start) {
        self.requests.push(Request::Steer(partition.clone(), Steer::Seek(to)));
    }
}

impl fmt::Debug for Context<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context").field("attempt", &self.attempt()).field("spans", &self.spans).finish()
    }
}

/// Offsets of one partition that were passed between two flushes, whether they held records or not.
///
/// A span starts where the partition's previous one ended. Only a seek or a log truncation breaks that chain; a flush
/// then has a span for each side of the break, in the order in which they were read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Span {
    pub(super) partition: Partition,
    pub(super) from: i64,
    pub(super) next: i64,
}

impl Span {
    /// The partition.
    pub fn partition(&self) -> &Partition {
        &self.partition
    }

    /// The first offset of the span.
    pub fn from(&self) -> i64 {
        self.from
    }

    /// One past its last: the offset to store, and to seek to after a restart.
    pub fn next(&self) -> i64 {
        self.next
    }
}
