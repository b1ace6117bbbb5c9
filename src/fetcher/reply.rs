//! Reads one Fetch reply as it arrives. Each partition's records go from the socket into a block of their own, and on
//! to the worker before the rest of the reply has come.

use std::io::IoSliceMut;
use std::time::Instant;

use crate::channel::{Body, Chunk, ChunkSender, Return};
use crate::error::{Error, ErrorKind};
use crate::fetch::{LaneId, Planner, SeatId};
use crate::ids::{Address, BrokerId};
use crate::limits::{KIB, MAX_BATCH_BYTES, READ_TURN_BYTES, STAGING_BYTES};
use crate::memory::Block;
use crate::net::{Connection, NetError, Sent};
use crate::wire::{Aborted, Code, FetchDecoder, FetchItem, FetchedPartition, WireError};

/// Why a lane cannot go on.
#[derive(Debug, thiserror::Error)]
pub(super) enum Fault {
    #[error(transparent)]
    Net(#[from] NetError),
    #[error(transparent)]
    Wire(#[from] WireError),
    #[error("{0}")]
    TooLarge(Error),
}

impl Fault {
    pub(super) fn is_fatal(&self) -> bool {
        match self {
            Self::Net(error) => error.is_fatal(),
            Self::Wire(_) => false,
            Self::TooLarge(_) => true,
        }
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Net(error) => error.into(),
            Fault::Wire(error) => Self::new(ErrorKind::Broker, "a Fetch reply cannot be read").caused_by(error),
            Fault::TooLarge(error) => error,
        }
    }
}

/// Bytes that have been read and not yet decoded.
pub(super) struct Staging {
    bytes: Vec<u8>,
    start: usize,
    end: usize,
}

impl Default for Staging {
    fn default() -> Self {
        Self { bytes: vec![0; STAGING_BYTES], start: 0, end: 0 }
    }
}

impl Staging {
    fn filled(&self) -> &[u8] {
        &self.bytes[self.start..self.end]
    }

    /// The space after what is filled. It grows only for an item that is larger than all of it.
    fn space(&mut self) -> &mut [u8] {
        self.bytes.copy_within(self.start..self.end, 0);
        (self.start, self.end) = (0, self.end - self.start);
        if self.end == self.bytes.len() {
            self.bytes.resize(2 * self.end, 0);
        }
        &mut self.bytes[self.end..]
    }
}

/// What is known of a reply once it has all been read.
pub(super) struct Ending {
    pub throttle_ms: i32,
    pub code: Code,
    pub session_id: i32,
    pub parts: usize,
    pub bytes: usize,
    /// When a drain was sent, or a long poll's reply began.
    pub since: Instant,
    /// Partitions that this broker will not serve.
    pub returns: Vec<(SeatId, Return)>,
    pub endpoints: Vec<(BrokerId, Address, Option<String>)>,
}

pub(super) struct Reply {
    decoder: FetchDecoder,
    sent_at: Option<Instant>,
    /// `Some` from the reply's head on.
    ending: Option<Ending>,
    records: Option<Records>,
    /// The partition just decoded was refused, and its end may name a new leader.
    refused: Option<(SeatId, Code)>,
}

/// One partition's records, partly read.
struct Records {
    /// `None` if they are not wanted, or there is no room for them.
    target: Option<(SeatId, Block, Vec<Aborted>)>,
    len: usize,
    filled: usize,
}

impl Reply {
    pub(super) fn new(sent: Sent, sent_at: Option<Instant>) -> Self {
        let decoder = FetchDecoder::new(sent.version, sent.correlation);
        Self { decoder, sent_at, ending: None, records: None, refused: None }
    }

    /// Reads what has come, up to one turn's worth.
    pub(super) fn read(
        &mut self,
        connection: &mut Connection,
        staging: &mut Staging,
        lane: LaneId,
        planner: &mut Planner,
        rings: &mut [ChunkSender],
        now: Instant,
    ) -> Result<Option<Ending>, Fault> {
        let mut allowance = READ_TURN_BYTES;
        loop {
            if let Some(records) = &mut self.records {
                records.take_staged(staging);
            }
            if let Some(records) = self.records.take_if(|records| records.filled == records.len) {
                records.deliver(lane, planner, rings, now);
            }
            if self.records.is_none()
                && let Some((consumed, item)) = self.decoder.next(staging.filled())?
            {
                staging.start += consumed;
                if let Some(ending) = self.handle(item, lane, planner, rings, now)? {
                    return Ok(Some(ending));
                }
                continue;
            }
            if allowance == 0 || !connection.is_readable() {
                return Ok(None);
            }
            let read = match &mut self.records {
                Some(records) => records.read(connection, staging)?,
                None => {
                    let read = connection.read(&mut [IoSliceMut::new(staging.space())])?;
                    staging.end += read;
                    read
                }
            };
            if read == 0 {
                return Ok(None);
            }
            allowance = allowance.saturating_sub(read);
        }
    }

    fn handle(
        &mut self,
        item: FetchItem,
        lane: LaneId,
        planner: &mut Planner,
        rings: &[ChunkSender],
        now: Instant,
    ) -> Result<Option<Ending>, Fault> {
        match (item, &mut self.ending) {
            (FetchItem::Head { throttle_ms, code, session_id }, ending) => {
                let (since, returns, endpoints) = (self.sent_at.unwrap_or(now), Vec::new(), Vec::new());
                *ending = Some(Ending { throttle_ms, code, session_id, parts: 0, bytes: 0, since, returns, endpoints });
            }
            (FetchItem::Partition(part), Some(ending)) => {
                ending.parts += 1;
                ending.bytes += part.records_len;
                let (len, mut target) = (part.records_len, None);
                match (planner.handle_part(lane, &part), part.preferred_replica) {
                    (Some(id), _) if part.code.is_error() => self.refused = Some((id, part.code)),
                    (Some(id), Some(replica)) => ending.returns.push((id, Return::Redirected(replica))),
                    (Some(id), None) if len > 0 => target = find_room(id, lane, part, planner, rings)?,
                    _ => {}
                }
                self.records = (len > 0).then_some(Records { target, len, filled: 0 });
            }
            (FetchItem::PartitionEnd { leader }, Some(ending)) => {
                ending.returns.extend(self.refused.take().map(|(id, code)| (id, Return::Refused(code, leader))));
            }
            (FetchItem::End { endpoints }, ending) => {
                return Ok(ending.take().map(|rest| Ending { endpoints, ..rest }));
            }
            (_, None) => unreachable!("a reply's head comes first"),
        }
        Ok(None)
    }
}

fn find_room(
    id: SeatId,
    lane: LaneId,
    part: FetchedPartition,
    planner: &mut Planner,
    rings: &[ChunkSender],
) -> Result<Option<(SeatId, Block, Vec<Aborted>)>, Fault> {
    let Some(cursor) = planner.seat(id, lane).map(|seat| &seat.cursor) else { return Ok(None) };
    if part.records_len > MAX_BATCH_BYTES {
        let why = format!("the broker sent {} bytes at once, and the limit is {MAX_BATCH_BYTES}", part.records_len);
        let error = Error::new(ErrorKind::Corrupt, why).in_partition(cursor.partition.name());
        return Err(Fault::TooLarge(error.at_offset(cursor.position.offset)));
    }
    let block = rings[cursor.partition.worker()].pool.allocate(part.records_len);
    if block.is_none() {
        planner.handle_discard(id, lane, part.records_len);
    }
    Ok(block.map(|block| (id, block, part.aborted)))
}

impl Records {
    fn take_staged(&mut self, staging: &mut Staging) {
        let count = staging.filled().len().min(self.len - self.filled);
        if let Some((_, block, _)) = &mut self.target {
            block[self.filled..][..count].copy_from_slice(&staging.filled()[..count]);
        }
        staging.start += count;
        self.filled += count;
    }

    /// One read fills the block and brings the framing that follows it.
    fn read(&mut self, connection: &mut Connection, staging: &mut Staging) -> Result<usize, NetError> {
        let missing = self.len - self.filled;
        let Some((_, block, _)) = &mut self.target else {
            let read = connection.read(&mut [IoSliceMut::new(&mut vec![0; missing.min(64 * KIB)])])?;
            self.filled += read;
            return Ok(read);
        };
        let read =
            connection.read(&mut [IoSliceMut::new(&mut block[self.filled..]), IoSliceMut::new(staging.space())])?;
        self.filled += read.min(missing);
        staging.end += read.saturating_sub(missing);
        Ok(read)
    }

    fn deliver(self, lane: LaneId, planner: &mut Planner, rings: &mut [ChunkSender], arrived: Instant) {
        let Some((id, mut block, aborted)) = self.target else { return };
        let Some((cursor, whole)) = planner.handle_records(id, lane, &block) else { return };
        block.seal(whole, &cursor.partition);
        let body = Body::Batches { block, aborted, arrived };
        rings[cursor.partition.worker()].push(Chunk { ownership: cursor.partition.id(), stamp: cursor.stamp(), body });
    }
}
