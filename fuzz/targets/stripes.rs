//! The joining of one partition's stripes. This is a module of `fetch`, whose private items it drives.
//!
//! The input lays out a log with gaps, and then says where stripes begin and how each one ends. The worker must get
//! every batch of the log in order, whatever the guesses were and wherever the replies were cut.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use super::batches::{Batches, Fetched};
use super::state::FetchState;
use super::table::LaneId;
use crate::channel::{Body, ChunkReceiver, ChunkSender, Cursor, Generation};
use crate::ids::{Position, TopicPartition};
use crate::limits::MIB;
use crate::memory::{Arrival, BufferPool, Purpose, Reservations};
use crate::partition::Partition;
use crate::wire::BatchHeader;

const LANES: usize = 8;

struct Batch {
    offsets: Range<i64>,
    bytes: Vec<u8>,
}

/// Each byte gives one batch its size, its number of offsets, and the gap that compaction has left before it.
fn lay_out(layout: &[u8]) -> Vec<Batch> {
    let mut log: Vec<Batch> = Vec::new();
    for &choice in layout {
        let base = log.last().map_or(0, |last| last.offsets.end) + i64::from(choice >> 5).pow(2);
        let last_offset_delta = i32::from(choice % 16);
        let mut bytes = vec![0; 61 + usize::from(choice % 7) * 20];
        let length = bytes.len() as i32 - 12;
        bytes[..8].copy_from_slice(&base.to_be_bytes());
        bytes[8..12].copy_from_slice(&length.to_be_bytes());
        bytes[16] = 2;
        bytes[23..27].copy_from_slice(&last_offset_delta.to_be_bytes());
        log.push(Batch { offsets: base..base + i64::from(last_offset_delta) + 1, bytes });
    }
    log
}

struct Reader {
    log: Vec<Batch>,
    state: FetchState,
    reservations: Reservations,
    ring: ChunkSender,
    worker: ChunkReceiver,
    /// The fetch offset of each lane that has a Fetch in flight.
    in_flight: [Option<i64>; LANES],
    /// How many batches of the log the worker has been given.
    delivered: usize,
}

impl Reader {
    fn new(log: Vec<Batch>) -> Self {
        let pool = BufferPool::new(MIB, Arc::default());
        let (ring, worker) = ChunkSender::new(&pool, &Arc::default());
        let partition = Partition::new(TopicPartition { topic: "orders".into(), index: 0 }, 0);
        let state = FetchState::new(Cursor::new(partition, Generation::default(), Position::at(0)));
        let reservations = Reservations::new(pool);
        Self { log, state, reservations, ring, worker, in_flight: [None; LANES], delivered: 0 }
    }

    fn ask(&mut self, lane: usize, guess: Range<i64>) {
        let reservation = self.reservations.reserve(1, Purpose::Hole, Arrival::Distant, |_| true).unwrap();
        self.in_flight[lane] = Some(guess.start);
        self.state.stripes.start(LaneId(lane), guess, reservation);
    }

    /// Answers as a broker does: from the batch that holds the fetch offset, and cut after `limit` bytes.
    fn answer(&mut self, lane: usize, limit: usize) {
        let Some(from) = self.in_flight[lane].take() else { return };
        let wanted = self.log.iter().filter(|batch| batch.offsets.end > from);
        let records: Vec<u8> = wanted.flat_map(|batch| &batch.bytes).copied().take(limit).collect();
        if !records.is_empty() {
            let mut block = self.ring.pool.allocate(records.len()).unwrap();
            block.copy_from_slice(&records);
            let batches = Batches::scan(&block);
            let fetched = Fetched { block, aborted: Vec::new(), arrived: Instant::now(), batches };
            self.state.handle_records(LaneId(lane), fetched, &mut self.ring);
        }
        self.state.stripes.cancel(LaneId(lane));
        self.check_deliveries();
    }

    fn check_deliveries(&mut self) {
        loop {
            let mut chunks = Vec::new();
            self.ring.snapshot();
            self.worker.drain(&self.ring.pool, |chunk| chunks.push(chunk));
            if chunks.is_empty() {
                break;
            }
            for chunk in chunks {
                let Body::Batches { block, .. } = chunk.body else { panic!("a stripe became no batches") };
                self.check_chunk(&block);
            }
        }
        assert_eq!(self.state.position(), self.delivered_to(), "the cursor is not where the worker is");
    }

    fn check_chunk(&mut self, mut records: &[u8]) {
        while !records.is_empty() {
            let header = BatchHeader::parse(records).unwrap().expect("a batch that was cut reached the worker");
            if header.next_offset() > self.delivered_to() {
                assert_eq!(header.base_offset, self.log[self.delivered].offsets.start, "a batch was missed");
                self.delivered += 1;
            }
            records = &records[header.size..];
        }
    }

    fn delivered_to(&self) -> i64 {
        self.log[..self.delivered].last().map_or(0, |last| last.offsets.end)
    }

    /// Ends the faults. Each Fetch of the first hole, or else at the cursor, must now bring at least one batch.
    fn finish(&mut self) {
        const LARGEST_BATCH: usize = 200;
        for lane in 0..LANES {
            self.answer(lane, LARGEST_BATCH);
        }
        while self.delivered < self.log.len() {
            let before = self.delivered;
            let position = self.state.position();
            let guess = self.state.stripes.first_hole(position).unwrap_or(position..position + 1);
            self.ask(0, guess);
            self.answer(0, LARGEST_BATCH);
            assert!(self.delivered > before, "the partition stalls at {position}");
        }
        assert!(self.state.stripes.is_empty(), "a stripe is left over");
        assert_eq!(self.reservations.outstanding(), 0, "memory stays reserved");
    }
}

pub(crate) fn join(input: &[u8]) {
    let Some((&batches, rest)) = input.split_first() else { return };
    let Some((layout, steps)) = rest.split_at_checked(usize::from(batches % 64)) else { return };
    let mut reader = Reader::new(lay_out(layout));
    for &[choice, amount] in steps.as_chunks().0.iter().take(200) {
        let lane = usize::from(choice) % LANES;
        if choice == u8::MAX {
            reader.state.stripes.abandon();
        } else if reader.in_flight[lane].is_some() {
            reader.answer(lane, usize::from(amount) * 4);
        } else {
            let from = reader.state.position() + i64::from(amount);
            reader.ask(lane, from..from + i64::from(choice / 8) + 1);
        }
    }
    reader.finish();
}
