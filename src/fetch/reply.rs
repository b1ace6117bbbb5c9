//! Reads one Fetch reply as it arrives. Each partition's records go from the socket into a block of their own, and on
//! to the worker before the rest of the reply has come.

use std::io::IoSliceMut;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::batches::{Batches, Fetched};
use super::limits::STEADY_TIME;
use super::pacing::Pacing;
use super::planner::Planner;
use super::staging::Staging;
use super::table::{FetchKey, LaneId};
use crate::channel::{ChunkSender, Return};
use crate::client::network::Transport;
use crate::error::{Error, ErrorKind};
use crate::ids::{Address, BrokerId};
use crate::limits::{KIB, MAX_BATCH_BYTES, READ_TURN_BYTES};
use crate::memory::Block;
use crate::metrics::BrokerGauges;
use crate::net::{NetError, Sent};
use crate::partition::Waiting;
use crate::wire::{Aborted, Code, FetchDecoder, FetchItem, FetchedPartition, WireError};

/// Why a reply cannot be read to its end.
#[derive(Debug, thiserror::Error)]
pub(super) enum ReplyFault {
    #[error(transparent)]
    Net(#[from] NetError),
    #[error(transparent)]
    Wire(#[from] WireError),
    #[error("{0}")]
    TooLarge(Error),
}

/// What is known of a reply once all of it has been read.
pub(super) struct ReplySummary {
    pub throttle_ms: i32,
    pub code: Code,
    pub session_id: i32,
    /// How many partitions the reply named.
    pub partitions: usize,
    /// How many bytes of records it carried.
    pub bytes: usize,
    /// When its first bytes were read.
    pub began_at: Instant,
    /// The partitions that this broker will not serve.
    pub returns: Vec<(FetchKey, Return)>,
    pub endpoints: Vec<(BrokerId, Address, Option<String>)>,
}

/// Where one lane's records go.
pub(super) struct Destination<'a> {
    pub lane: LaneId,
    pub planner: &'a mut Planner,
    pub rings: &'a mut [ChunkSender],
    pub pacing: &'a mut Pacing,
    pub gauges: &'a BrokerGauges,
}

pub(super) struct ReplyReader {
    decoder: FetchDecoder,
    pub sent_at: Instant,
    /// The fetcher clears this when the time has come.
    pub overdue_at: Option<Instant>,
    /// This is `Some` once the reply's head has come.
    summary: Option<ReplySummary>,
    records: Option<IncomingRecords>,
    /// The partition just decoded was refused, and its last fields may name a new leader.
    refused: Option<(FetchKey, Code)>,
}

/// One partition's records, partly read.
struct IncomingRecords {
    /// This is `None` if the records are not wanted, or there is no room for them.
    target: Option<RecordsTarget>,
    len: usize,
    filled: usize,
}

struct RecordsTarget {
    key: FetchKey,
    block: Block,
    aborted: Vec<Aborted>,
}

impl ReplyReader {
    /// `overdue_at` is when a catch-up Fetch should have been answered. A long poll has no such time.
    pub(super) fn new(sent: Sent, sent_at: Instant, overdue_at: Option<Instant>) -> Self {
        let decoder = FetchDecoder::new(sent.version, sent.correlation);
        Self { decoder, sent_at, overdue_at, summary: None, records: None, refused: None }
    }

    pub(super) fn has_begun(&self) -> bool {
        self.summary.is_some()
    }

    /// Whether this is the reply to a catch-up Fetch, and is not overdue.
    pub(super) fn is_expected(&self) -> bool {
        self.overdue_at.is_some()
    }

    /// Reads what has come, up to one turn's worth. It returns the summary once the reply has ended.
    pub(super) fn read(
        &mut self,
        connection: &mut impl Transport,
        staging: &mut Staging,
        destination: &mut Destination<'_>,
        now: Instant,
    ) -> Result<Option<ReplySummary>, ReplyFault> {
        let mut allowance = READ_TURN_BYTES;
        loop {
            let summary = self.decode(staging, destination, now)?;
            if summary.is_some() || allowance == 0 || !connection.is_readable() {
                return Ok(summary);
            }
            let read = match &mut self.records {
                Some(records) => records.read(connection, staging)?,
                None => {
                    let read = connection.read(&mut [IoSliceMut::new(staging.space())])?;
                    staging.fill(read);
                    read
                }
            };
            if read == 0 {
                return Ok(None);
            }
            destination.pacing.depth.count_bytes(read);
            allowance = allowance.saturating_sub(read);
        }
    }

    /// Uses up the staged bytes, and delivers each partition's records as they become whole.
    fn decode(
        &mut self,
        staging: &mut Staging,
        destination: &mut Destination<'_>,
        now: Instant,
    ) -> Result<Option<ReplySummary>, ReplyFault> {
        loop {
            if let Some(records) = &mut self.records {
                records.take_staged(staging);
                if records.filled < records.len {
                    let is_slow = self.summary.as_ref().is_some_and(|summary| now >= summary.began_at + STEADY_TIME);
                    if let Some(target) = records.target.as_ref().filter(|_| is_slow) {
                        destination.blame_network(target.key);
                    }
                    return Ok(None);
                }
            }
            if let Some(IncomingRecords { target: Some(target), .. }) = self.records.take() {
                destination.deliver(target, now);
            }
            let Some((consumed, item)) = self.decoder.next(staging.filled())? else { return Ok(None) };
            staging.consume(consumed);
            match item {
                FetchItem::Head { throttle_ms, code, session_id } => {
                    destination.pacing.link.handle_exchange(now.saturating_duration_since(self.sent_at));
                    self.summary = Some(ReplySummary {
                        throttle_ms,
                        code,
                        session_id,
                        partitions: 0,
                        bytes: 0,
                        began_at: now,
                        returns: Vec::new(),
                        endpoints: Vec::new(),
                    });
                }
                FetchItem::Partition(part) => self.handle_partition(part, destination)?,
                FetchItem::PartitionEnd { leader } => {
                    if let Some((key, code)) = self.refused.take() {
                        self.summary().returns.push((key, Return::Refused(code, leader)));
                    }
                }
                FetchItem::End { endpoints } => {
                    self.summary().endpoints = endpoints;
                    return Ok(self.summary.take());
                }
            }
        }
    }

    fn summary(&mut self) -> &mut ReplySummary {
        self.summary.as_mut().expect("a reply's head comes first")
    }

    fn handle_partition(
        &mut self,
        part: FetchedPartition,
        destination: &mut Destination<'_>,
    ) -> Result<(), ReplyFault> {
        let len = part.records_len;
        self.summary().partitions += 1;
        self.summary().bytes += len;
        let mut target = None;
        if let Some(key) = destination.planner.handle_part(destination.lane, &part) {
            if part.code.is_error() {
                self.refused = Some((key, part.code));
            } else if let Some(replica) = part.preferred_replica {
                self.summary().returns.push((key, Return::Redirected(replica)));
            } else if len > 0 {
                let block = destination.allocate(key, len)?;
                target = block.map(|block| RecordsTarget { key, block, aborted: part.aborted });
            }
        } else {
            destination.gauges.stale_bytes.fetch_add(len as u64, Relaxed);
        }
        if len > 0 {
            destination.gauges.bytes.fetch_add(len as u64, Relaxed);
            self.records = Some(IncomingRecords { target, len, filled: 0 });
        }
        Ok(())
    }
}

impl Destination<'_> {
    /// A block for one partition's records, if its worker has room for them.
    fn allocate(&mut self, key: FetchKey, len: usize) -> Result<Option<Block>, ReplyFault> {
        let Some(state) = self.planner.addressee(key, self.lane) else { return Ok(None) };
        if len > MAX_BATCH_BYTES {
            let why = format!("the broker sent {len} bytes at once, and the limit is {MAX_BATCH_BYTES}");
            let error = Error::new(ErrorKind::Corrupt, why).in_partition(state.cursor.partition.name());
            return Err(ReplyFault::TooLarge(error.at_offset(state.position())));
        }
        let block = match state.stripes.reservation(self.lane) {
            Some(reservation) => reservation.allocate(len),
            None => self.rings[state.worker()].pool.allocate(len),
        };
        if block.is_none() {
            state.handle_no_room(self.lane, len);
            self.gauges.discarded_bytes.fetch_add(len as u64, Relaxed);
        }
        Ok(block)
    }

    /// The partition's records have been arriving for a while, which a long poll does not show by itself.
    fn blame_network(&mut self, key: FetchKey) {
        if let Some(state) = self.planner.addressee(key, self.lane).filter(|state| state.queued() == 0) {
            state.show(Some(Waiting::Network));
        }
    }

    fn deliver(&mut self, target: RecordsTarget, arrived: Instant) {
        let RecordsTarget { key, block, aborted } = target;
        let Some(state) = self.planner.addressee(key, self.lane) else { return };
        let batches = Batches::scan(&block);
        let ring = &mut self.rings[state.worker()];
        state.handle_records(self.lane, Fetched { block, aborted, arrived, batches }, ring);
    }
}

impl IncomingRecords {
    fn take_staged(&mut self, staging: &mut Staging) {
        let count = staging.filled().len().min(self.len - self.filled);
        if let Some(target) = &mut self.target {
            target.block[self.filled..][..count].copy_from_slice(&staging.filled()[..count]);
        }
        staging.consume(count);
        self.filled += count;
    }

    /// One read fills the block and brings the framing that follows it.
    fn read(&mut self, connection: &mut impl Transport, staging: &mut Staging) -> Result<usize, NetError> {
        let missing = self.len - self.filled;
        let Some(RecordsTarget { block, .. }) = &mut self.target else {
            let mut unwanted = vec![0; missing.min(64 * KIB)];
            let read = connection.read(&mut [IoSliceMut::new(&mut unwanted)])?;
            self.filled += read;
            return Ok(read);
        };
        let mut buffers = [IoSliceMut::new(&mut block[self.filled..]), IoSliceMut::new(staging.space())];
        let read = connection.read(&mut buffers)?;
        self.filled += read.min(missing);
        staging.fill(read.saturating_sub(missing));
        Ok(read)
    }
}
