//! One partition's batches, from their compression until the broker's answer.
//!
//! A batch keeps its producer id and sequence through every retry, so that the broker can tell a repeat. A partition
//! that gives up a batch which it has sent also gives up its producer id. Otherwise the broker would take the next
//! batch, with the same sequence, for a repeat, and confirm it without storing it.
//!
//! Up to five batches are in flight, all on one connection, but only while the leader is known to check their order.
//! Once one of them fails, the rest are awaited, and the oldest is then sent alone.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::client::Peer;
use crate::config::Backoff;
use crate::error::{Error, ErrorKind};
use crate::ids::TopicPartition;
use crate::limits::KIB;
use crate::produce::limits::{MAX_IN_FLIGHT, PROVEN_TIME, brief_backoff};
use crate::record::Headers;
use crate::wire::{BatchBuilder, BatchHeader, Codec, Decompressor, ProducerStamp, Walk};

/// The partition and offset at which a record is stored, or why it is not.
pub(crate) type SendOutcome = Result<(i32, i64), Error>;

/// What the sender of a batch wants back with its outcome.
pub(crate) trait BatchClaim: Sized {
    /// Takes the part that concerns the first `count` records. The rest has its outcome later.
    fn split_first(&mut self, count: u32) -> Self;
}

pub(crate) struct SealedBatch<C> {
    pub bytes: Arc<Vec<u8>>,
    pub claim: C,
    count: u32,
    /// When it began to wait for its outcome.
    since: Instant,
    /// It was sealed because no more records would fit.
    is_full: bool,
    /// The stamp that `bytes` carry.
    stamp: ProducerStamp,
    /// The leader may have stored it under that stamp.
    is_in_doubt: bool,
}

/// What a broker has said of one batch.
pub(super) enum ProduceAnswer {
    Written(i64),
    /// The batch may or may not be stored. It is sent again after a wait.
    Retry(Backoff),
    /// The leader knows the producer, and has neither this batch nor any after it.
    OutOfOrder,
    /// The leader will take nothing more under this producer id, and cannot say what it has.
    UnknownProducer(Error),
    Refused(Error, ProduceRefusal),
}

/// What a broker has refused for good.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ProduceRefusal {
    TooLarge,
    /// Something in one of the records, such as its timestamp.
    BadRecord,
    WholeBatch,
}

pub(super) struct PartitionWriter<C> {
    partition: TopicPartition,
    /// The producer id and sequence of the oldest batch. Each partition has its own, so that one can start afresh alone.
    stamp: Option<ProducerStamp>,
    /// The last producer id that this partition gave up. It may never use that one again.
    spent_id: Option<i64>,
    batches: VecDeque<SealedBatch<C>>,
    flight: Option<Flight>,
    /// When the leader last confirmed a batch, unless something has failed since.
    proven_at: Option<Instant>,
    failures: u32,
    retry_at: Option<Instant>,
}

/// The oldest batches, while a broker has them.
struct Flight {
    peer: Peer,
    sent: usize,
    /// How many of them have been answered. The first of those has failed, or it would be gone.
    answered: usize,
    /// The answer to that one, which is acted on when all have come.
    setback: Option<ProduceAnswer>,
}

impl<C> SealedBatch<C> {
    /// Compresses the records.
    pub(crate) fn new(builder: &BatchBuilder, claim: C, since: Instant, is_full: bool) -> Self {
        let mut bytes = builder.finish();
        bytes.shrink_to_fit();
        Self {
            bytes: Arc::new(bytes),
            claim,
            count: builder.count() as u32,
            since,
            is_full,
            stamp: ProducerStamp::NONE,
            is_in_doubt: false,
        }
    }

    fn header(&self) -> BatchHeader {
        BatchHeader::parse(&self.bytes).ok().flatten().expect("this batch was built here")
    }

    /// Builds the records again as two batches, the first of `count` records. The second may be empty.
    fn rebuild(&self, codec: Codec, count: u32) -> [BatchBuilder; 2] {
        let header = self.header();
        let mut decompressor = Decompressor::default();
        decompressor.inflate(header.codec(), header.body(&self.bytes)).expect("this batch was compressed here");
        let mut empty = BatchBuilder::new(codec);
        empty.flags = if header.is_transactional() { BatchHeader::TRANSACTIONAL } else { 0 };
        let mut builders = [empty.clone(), empty];
        let mut walk = Walk::new(&header);
        while let Some(record) = walk.next(decompressor.output()).expect("these records were encoded here") {
            let builder = &mut builders[usize::from(record.offset >= i64::from(count))];
            builder.push(record.timestamp, record.key, record.value, Headers::of(&record));
        }
        builders
    }
}

fn advance(stamp: ProducerStamp, records: u32) -> ProducerStamp {
    ProducerStamp { sequence: stamp.sequence.wrapping_add(records as i32) & i32::MAX, ..stamp }
}

impl<C: BatchClaim> PartitionWriter<C> {
    pub(super) fn new(partition: TopicPartition) -> Self {
        Self {
            partition,
            stamp: None,
            spent_id: None,
            batches: VecDeque::new(),
            flight: None,
            proven_at: None,
            failures: 0,
            retry_at: None,
        }
    }

    pub(super) fn push(&mut self, batch: SealedBatch<C>) {
        self.batches.push_back(batch);
    }

    pub(super) fn len(&self) -> usize {
        self.batches.len()
    }

    /// The connection that has its batches now.
    pub(super) fn peer(&self) -> Option<Peer> {
        self.flight.as_ref().map(|flight| flight.peer)
    }

    /// Since when its oldest batch has waited.
    pub(super) fn since(&self) -> Option<Instant> {
        self.batches.front().map(|batch| batch.since)
    }

    pub(super) fn retry_at(&self) -> Option<Instant> {
        self.retry_at
    }

    /// The size of the oldest batch, and whether it is full.
    pub(super) fn front_size(&self) -> Option<(usize, bool)> {
        self.batches.front().map(|batch| (batch.bytes.len(), batch.is_full))
    }

    /// The stamp of the oldest batch, given the newest producer id. `None` calls for a new id.
    pub(super) fn next_stamp(&self, newest: Option<ProducerStamp>) -> Option<ProducerStamp> {
        self.stamp.or(newest.filter(|newest| Some(newest.id) != self.spent_id))
    }

    pub(super) fn can_send(&self, peer: Peer, now: Instant) -> bool {
        match &self.flight {
            None => !self.batches.is_empty() && self.retry_at.is_none_or(|time| time <= now),
            Some(flight) => {
                let is_proven = self.proven_at.is_some_and(|time| now < time + PROVEN_TIME);
                is_proven && flight.peer == peer && flight.sent < self.batches.len().min(MAX_IN_FLIGHT)
            }
        }
    }

    /// Returns the bytes of the next batch, which is then in flight. `stamp` is that of the oldest.
    pub(super) fn send(&mut self, peer: Peer, stamp: ProducerStamp) -> Arc<Vec<u8>> {
        self.stamp = Some(stamp);
        self.retry_at = None;
        let flight = self.flight.get_or_insert(Flight { peer, sent: 0, answered: 0, setback: None });
        let own_stamp = advance(stamp, self.batches.range(..flight.sent).map(|batch| batch.count).sum());
        let batch = &mut self.batches[flight.sent];
        flight.sent += 1;
        if batch.stamp != own_stamp {
            debug_assert!(!batch.is_in_doubt, "a batch that may be stored was given another stamp");
            own_stamp.apply(Arc::make_mut(&mut batch.bytes).as_mut_slice());
            batch.stamp = own_stamp;
        }
        Arc::clone(&batch.bytes)
    }

    /// The number of records and of bytes in the batch that the next answer is for.
    pub(super) fn awaited_size(&self) -> (u32, usize) {
        let awaited = self.flight.as_ref().and_then(|flight| self.batches.get(flight.answered));
        awaited.map_or((0, 0), |batch| (batch.count, batch.bytes.len()))
    }

    /// Takes the answer to the oldest batch that has had none.
    pub(super) fn handle_answer(&mut self, answer: ProduceAnswer, now: Instant, settled: &mut Vec<(C, SendOutcome)>) {
        let Some(mut flight) = self.flight.take() else { return };
        match answer {
            ProduceAnswer::Written(offset) if flight.answered == 0 => {
                flight.sent -= 1;
                self.handle_written(offset, now, settled);
            }
            answer => {
                let may_be_stored = matches!(answer, ProduceAnswer::Written(_) | ProduceAnswer::Retry(_));
                self.batches[flight.answered].is_in_doubt |= may_be_stored;
                self.proven_at = None;
                flight.answered += 1;
                flight.setback.get_or_insert(answer);
            }
        }
        if flight.answered < flight.sent {
            self.flight = Some(flight);
        } else if let Some(setback) = flight.setback {
            self.handle_setback(setback, now, settled);
        }
    }

    fn handle_written(&mut self, offset: i64, now: Instant, settled: &mut Vec<(C, SendOutcome)>) {
        let Some(batch) = self.batches.pop_front() else { return };
        self.stamp = Some(advance(batch.stamp, batch.count));
        self.proven_at = Some(now);
        self.failures = 0;
        settled.push((batch.claim, Ok((self.partition.index, offset))));
    }

    fn handle_setback(&mut self, setback: ProduceAnswer, now: Instant, settled: &mut Vec<(C, SendOutcome)>) {
        match setback {
            ProduceAnswer::Written(_) => {}
            ProduceAnswer::Retry(backoff) => self.back_off(|failures| backoff.eager(failures), now),
            ProduceAnswer::OutOfOrder => {
                for batch in &mut self.batches {
                    batch.is_in_doubt = false;
                }
                self.start_afresh(None, settled);
                self.back_off(brief_backoff, now);
            }
            ProduceAnswer::UnknownProducer(error) => {
                self.start_afresh(Some(error), settled);
                self.back_off(brief_backoff, now);
            }
            ProduceAnswer::Refused(error, refusal) => self.handle_refused(error, refusal, settled),
        }
    }

    fn back_off(&mut self, delay: impl FnOnce(u32) -> Duration, now: Instant) {
        self.failures = self.failures.saturating_add(1);
        self.retry_at = Some(now + delay(self.failures));
    }

    /// The broker will never take the batch as it is. If one record may be to blame, the others get their own try,
    /// within the same range of sequences.
    fn handle_refused(&mut self, error: Error, refusal: ProduceRefusal, settled: &mut Vec<(C, SendOutcome)>) {
        // Its parts would have other sequences, so the broker could not tell that it has them. An abort undoes them all.
        if self.batches.front().is_some_and(|batch| batch.is_in_doubt && !batch.header().is_transactional()) {
            return self.start_afresh(Some(error), settled);
        }
        let Some(mut batch) = self.batches.pop_front() else { return };
        let codec = batch.header().codec();
        if refusal != ProduceRefusal::WholeBatch && batch.count > 1 {
            let [first, second] = batch.rebuild(codec, batch.count / 2);
            let first_claim = batch.claim.split_first(batch.count / 2);
            self.batches.push_front(SealedBatch::new(&second, batch.claim, batch.since, false));
            self.batches.push_front(SealedBatch::new(&first, first_claim, batch.since, false));
        } else if refusal == ProduceRefusal::TooLarge && codec != Codec::Zstd && batch.bytes.len() > KIB {
            // A topic's limit applies after compression, so the strongest codec may bring the record under it.
            let [builder, _] = batch.rebuild(Codec::Zstd, 1);
            self.batches.push_front(SealedBatch::new(&builder, batch.claim, batch.since, false));
        } else {
            let error = match refusal {
                ProduceRefusal::TooLarge => {
                    let why = format!("a record takes {} bytes after compression", batch.bytes.len());
                    Error::new(error.kind(), why).caused_by(error)
                }
                ProduceRefusal::BadRecord | ProduceRefusal::WholeBatch => error,
            };
            settled.push((batch.claim, Err(error.clone().in_partition(&self.partition))));
            self.start_afresh(Some(error), settled);
        }
    }

    /// Fails the oldest batch, which must not be in flight.
    pub(super) fn fail_oldest(&mut self, error: Error, settled: &mut Vec<(C, SendOutcome)>) {
        let Some(batch) = self.batches.pop_front() else { return };
        settled.push((batch.claim, Err(error.clone().in_partition(&self.partition))));
        self.retry_at = None;
        if batch.stamp != ProducerStamp::NONE || self.batches.iter().any(|later| later.stamp != ProducerStamp::NONE) {
            self.start_afresh(Some(error), settled);
        }
    }

    /// Gives up the producer id. A batch that may be stored under it fails, since another id could store it twice.
    fn start_afresh(&mut self, cause: Option<Error>, settled: &mut Vec<(C, SendOutcome)>) {
        if let Some(stamp) = self.stamp.take() {
            self.spent_id = Some(stamp.id);
        }
        self.proven_at = None;
        let (doubtful, certain): (VecDeque<_>, _) = self.batches.drain(..).partition(|batch| batch.is_in_doubt);
        self.batches = certain;
        for batch in doubtful {
            // The fault of another record is not this one's.
            let kind = cause.as_ref().map(Error::kind).filter(|kind| *kind != ErrorKind::Record);
            let kind = kind.unwrap_or(ErrorKind::Broker);
            let error = Error::new(kind, "the record may or may not be stored").in_partition(&self.partition);
            settled.push((batch.claim, Err(cause.iter().cloned().fold(error, Error::caused_by))));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ids::BrokerId;

    impl BatchClaim for () {
        fn split_first(&mut self, _: u32) {}
    }

    const PEER: Peer = Peer::Broker(BrokerId(1));
    const AT_ONCE: ProduceAnswer = ProduceAnswer::Retry(Backoff { first: Duration::ZERO, max: Duration::ZERO });

    fn writer_with(batches: usize, now: Instant) -> PartitionWriter<()> {
        let mut writer = PartitionWriter::new(TopicPartition { topic: "orders".into(), index: 0 });
        let mut builder = BatchBuilder::new(Codec::None);
        for _ in 0..3 {
            builder.push(0, None, None, []);
        }
        for _ in 0..batches {
            writer.push(SealedBatch::new(&builder, (), now, true));
        }
        writer
    }

    /// Sends all that may go now, and returns the sequence that each batch carries.
    fn send_all(writer: &mut PartitionWriter<()>, first: i32, now: Instant) -> Vec<i32> {
        let mut sequences = Vec::new();
        while writer.can_send(PEER, now) {
            let stamp = writer.next_stamp(Some(ProducerStamp { id: 7, epoch: 0, sequence: first })).unwrap();
            let bytes = writer.send(PEER, stamp);
            sequences.push(i32::from_be_bytes(bytes[53..57].try_into().unwrap()));
        }
        sequences
    }

    #[test]
    fn one_batch_goes_alone_until_the_leader_has_confirmed_one_and_then_at_most_five() {
        let now = Instant::now();
        let mut writer = writer_with(20, now);
        assert_eq!(send_all(&mut writer, 0, now), [0]);
        writer.handle_answer(ProduceAnswer::Written(0), now, &mut Vec::new());
        assert_eq!(send_all(&mut writer, 0, now + PROVEN_TIME), [3], "after a long silence");
        assert_eq!(send_all(&mut writer, 0, now), [6, 9, 12, 15]);
    }

    #[test]
    fn after_a_failure_the_oldest_batch_goes_alone_with_its_own_sequence() {
        let now = Instant::now();
        let mut writer = writer_with(4, now);
        let mut settled = Vec::new();
        send_all(&mut writer, 0, now);
        writer.handle_answer(ProduceAnswer::Written(0), now, &mut settled);
        assert_eq!(send_all(&mut writer, 0, now), [3, 6, 9]);
        writer.handle_answer(AT_ONCE, now, &mut settled);
        writer.handle_answer(ProduceAnswer::OutOfOrder, now, &mut settled);
        assert_eq!(send_all(&mut writer, 0, now), [0; 0]);
        writer.handle_answer(ProduceAnswer::OutOfOrder, now, &mut settled);
        assert_eq!(send_all(&mut writer, 0, now), [3]);
        assert_eq!(settled.len(), 1);
    }

    #[test]
    fn a_sequence_wraps_to_zero_inside_a_batch() {
        let now = Instant::now();
        let mut writer = writer_with(3, now);
        assert_eq!(send_all(&mut writer, i32::MAX - 1, now), [i32::MAX - 1]);
        writer.handle_answer(ProduceAnswer::Written(0), now, &mut Vec::new());
        assert_eq!(send_all(&mut writer, 0, now), [1, 4]);
    }

    #[test]
    fn a_batch_in_doubt_is_not_split() {
        let now = Instant::now();
        let mut writer = writer_with(1, now);
        let mut settled = Vec::new();
        send_all(&mut writer, 0, now);
        writer.handle_answer(AT_ONCE, now, &mut settled);
        send_all(&mut writer, 0, now);
        let too_large = Error::new(ErrorKind::Record, "too large");
        writer.handle_answer(ProduceAnswer::Refused(too_large, ProduceRefusal::TooLarge), now, &mut settled);
        assert!(matches!(&settled[..], [((), Err(error))] if error.to_string().contains("may or may not be stored")));
        assert_eq!(writer.len(), 0);
    }

    #[test]
    fn a_batch_in_doubt_fails_rather_than_going_under_another_id() {
        let now = Instant::now();
        let mut writer = writer_with(2, now);
        let mut settled = Vec::new();
        send_all(&mut writer, 0, now);
        writer.handle_answer(AT_ONCE, now, &mut settled);
        send_all(&mut writer, 0, now);
        let forgotten = Error::new(ErrorKind::Broker, "forgotten");
        writer.handle_answer(ProduceAnswer::UnknownProducer(forgotten), now, &mut settled);
        assert!(matches!(&settled[..], [((), Err(error))] if error.to_string().contains("may or may not be stored")));
        assert_eq!(writer.len(), 1);
        assert_eq!(writer.next_stamp(Some(ProducerStamp { id: 7, epoch: 0, sequence: 0 })), None);
    }
}
