//! What a fetcher learns from the headers of the batches that it passes on.

use std::time::Instant;

use crate::ids::Position;
use crate::memory::Block;
use crate::wire::{Aborted, BatchHeader};

/// One partition's records from one reply.
pub(super) struct Fetched {
    pub block: Block,
    /// The reply's list of aborted transactions, which is true of these bytes and of no others.
    pub aborted: Vec<Aborted>,
    pub arrived: Instant,
    pub batches: Batches,
}

/// The whole batches at the start of a block. A broker may cut the last one short.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Batches {
    pub len: usize,
    pub count: usize,
    /// The base offset of the first batch, and the position after the last.
    pub span: Option<(i64, Position)>,
    /// Bytes that are no batch follow them. They count in `len`, so that the worker meets and reports them.
    pub is_broken: bool,
}

/// How a partition's log is laid out near its cursor. Requests and stripes are sized from it.
#[derive(Clone, Copy, Debug)]
pub(super) struct LogShape {
    /// These are sums over the latest replies, in which the older count for less.
    bytes: f64,
    offsets: f64,
    batches: f64,
}

impl Batches {
    pub(super) fn scan(records: &[u8]) -> Self {
        let mut batches = Self::default();
        while batches.len < records.len() {
            match BatchHeader::parse(&records[batches.len..]) {
                Ok(Some(header)) => batches.add(&header),
                Ok(None) => break,
                Err(_) => {
                    batches.len = records.len();
                    batches.is_broken = true;
                }
            }
        }
        batches
    }

    fn add(&mut self, header: &BatchHeader) {
        self.len += header.size;
        self.count += 1;
        let next = Position { offset: header.next_offset(), epoch: header.leader_epoch };
        let (_, furthest) = self.span.get_or_insert((header.base_offset, next));
        if next.offset > furthest.offset {
            *furthest = next;
        }
    }

    /// The position after the batches, if that is beyond `offset`.
    pub(super) fn next_after(&self, offset: i64) -> Option<Position> {
        self.span.map(|(_, next)| next).filter(|next| next.offset > offset)
    }

    /// The shape of the log, as a Fetch from `from` found it. Offsets that compaction removed before the first batch
    /// count too, because a later stripe has to step over such gaps.
    pub(super) fn shape(&self, from: i64) -> Option<LogShape> {
        let (first, next) = self.span.filter(|_| !self.is_broken)?;
        let offsets = next.offset.saturating_sub(first.min(from)).max(1);
        Some(LogShape { bytes: self.len as f64, offsets: offsets as f64, batches: self.count as f64 })
    }
}

/// The length of the leading batches of `records` that end at or before `offset`.
pub(super) fn bytes_before(records: &[u8], offset: i64) -> usize {
    let mut len = 0;
    while let Ok(Some(header)) = BatchHeader::parse(&records[len..])
        && header.next_offset() <= offset
    {
        len += header.size;
    }
    len
}

impl LogShape {
    /// Beyond this many batches in a request, the one that the broker cuts short is too little to matter.
    const MANY_BATCHES: usize = 32;

    /// How much of their weight the earlier replies keep when another comes.
    const MEMORY: f64 = 0.75;

    pub(super) fn followed_by(self, latest: Self) -> Self {
        Self {
            bytes: self.bytes * Self::MEMORY + latest.bytes,
            offsets: self.offsets * Self::MEMORY + latest.offsets,
            batches: self.batches * Self::MEMORY + latest.batches,
        }
    }

    pub(super) fn batch_bytes(&self) -> usize {
        ((self.bytes / self.batches) as usize).max(1)
    }

    fn bytes_per_offset(&self) -> f64 {
        self.bytes / self.offsets
    }

    /// What to ask for to get about `bytes`. A broker fills a request to the byte and the cut batch is fetched again,
    /// so this is a little more than a whole number of batches, and at least one.
    pub(super) fn round_to_batches(&self, bytes: usize) -> usize {
        match bytes / self.batch_bytes() {
            Self::MANY_BATCHES.. => bytes,
            count => {
                let whole = count.max(1) * self.batch_bytes();
                whole + (self.batch_bytes() / 8).min(whole / Self::MANY_BATCHES)
            }
        }
    }

    /// How many offsets the whole batches in a reply of `bytes` are likely to cover.
    pub(super) fn offsets_in(&self, bytes: usize) -> i64 {
        let whole = (bytes / self.batch_bytes()).max(1) * self.batch_bytes();
        ((whole as f64 / self.bytes_per_offset()).round() as i64).max(1)
    }

    pub(super) fn bytes_in(&self, offsets: i64) -> usize {
        (offsets as f64 * self.bytes_per_offset()) as usize
    }
}
