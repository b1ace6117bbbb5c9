//! What a worker and its courier say to each other.
//!
//! A worker's output falls into periods, each of which ends at a flush. Their numbers only rise, so that a report on
//! work which has been given up is known by its number.

use std::sync::Arc;
use std::time::Instant;

use super::outbox::{BatchClaim, SealedBatch};
use crate::channel::{Notify, Receiver};
use crate::error::Error;
use crate::ids::{Position, TopicName, TopicPartition};
use crate::metrics::OutputGauges;
use crate::partition::{OwnershipId, Partition};

/// The record whose call sent a message. Other calls have none.
pub(crate) type InputOffset = Option<(OwnershipId, i64)>;

pub(crate) enum ToCourier {
    /// A message waits for this topic, or for this partition of it. It replaces any earlier lookup.
    LookUp(TopicName, Option<i32>),
    Parcels(Vec<Parcel>),
    /// Gives up every period before this one, and aborts what it can of them.
    Restart(u64),
    /// The worker is delivering records, and is to be interrupted at this time, when a batch has lingered enough.
    Alarm(Instant),
    Close,
}

pub(crate) enum Parcel {
    Batch(TopicPartition, SealedBatch<OutputClaim>),
    /// Commits this period and those before it, with these offsets.
    Commit(u64, Vec<(Partition, Position)>),
}

/// What travels with a batch.
pub(crate) struct OutputClaim {
    pub period: u64,
    /// A batch that was split leaves this with its last part.
    pub charge: Option<BatchCharge>,
    /// One for each record, so that an error can name the input.
    pub inputs: Vec<InputOffset>,
}

/// What the worker counts for a batch until it is stored.
pub(crate) struct BatchCharge {
    /// The worker's own number for the partition.
    pub slot: usize,
    pub bytes: usize,
}

impl BatchClaim for OutputClaim {
    fn split_first(&mut self, count: u32) -> Self {
        Self { period: self.period, charge: None, inputs: self.inputs.drain(..count as usize).collect() }
    }
}

pub(crate) enum CourierReport {
    /// Whether each of the topic's partitions has a leader.
    Leaders(TopicName, Vec<bool>),
    Unroutable(TopicName, Error),
    Stored(OutputClaim),
    Committed(u64),
    /// A transaction's time ran out before all its batches were stored.
    Overran,
    /// The transaction of this period will not commit, or may not have. Nothing is taken until the next `Restart`.
    Aborted(u64),
    /// A message can never be stored, or no transaction can succeed.
    Failed(Error, InputOffset),
    Closed,
}

/// The courier's end of the way to its worker.
pub(crate) struct CourierLink {
    pub inbox: Receiver<ToCourier>,
    pub(super) reports: crossbeam_channel::Sender<CourierReport>,
    pub(super) worker: Arc<Notify>,
    pub(super) gauges: Arc<OutputGauges>,
}

impl CourierLink {
    /// The worker hears of it before its next record. A report for one that has ended is dropped.
    pub(crate) fn report(&self, report: CourierReport) {
        if self.reports.send(report).is_ok() {
            self.worker.notify_owner();
            self.worker.interrupt();
        }
    }
}
