//! What a broker reads of a record batch.

use bytes::{Buf, Bytes};
use crc_fast::CrcAlgorithm;
use kafka_protocol::records::{Compression, Record, RecordBatchEncoder, RecordEncodeOptions, TimestampType};

use super::transactions::{ProducerIdAndEpoch, TransactionEnd};
use crate::varint::{take_bytes, take_signed};

/// Every format begins with this many bytes, which hold the base offset and the length.
const PREFIX: usize = 12;
const MAGIC: usize = 16;
const HEADER: usize = 61;

const CODEC: i16 = 0x07;
const APPEND_TIME: i16 = 0x08;
const TRANSACTIONAL: i16 = 0x10;
const CONTROL: i16 = 0x20;

pub(crate) struct StoredBatch {
    pub bytes: Bytes,
    /// A batch in a format before 2 has no header, and nor has one that is too short. Such a batch takes one offset.
    pub(super) header: Option<StoredHeader>,
}

#[derive(Clone, Copy)]
pub(super) struct StoredHeader {
    crc: u32,
    attributes: i16,
    pub last_delta: i32,
    first_time: i64,
    pub max_time: i64,
    pub producer: ProducerIdAndEpoch,
    pub sequence: i32,
}

impl StoredHeader {
    fn read(batch: &[u8]) -> Option<Self> {
        let mut fields = batch.get(MAGIC..HEADER)?;
        (fields.get_i8() == 2).then(|| Self {
            crc: fields.get_u32(),
            attributes: fields.get_i16(),
            last_delta: fields.get_i32(),
            first_time: fields.get_i64(),
            max_time: fields.get_i64(),
            producer: ProducerIdAndEpoch { id: fields.get_i64(), epoch: fields.get_i16() },
            sequence: fields.get_i32(),
        })
    }

    pub(super) fn is_transactional(&self) -> bool {
        self.attributes & TRANSACTIONAL != 0
    }

    pub(super) fn is_control(&self) -> bool {
        self.attributes & CONTROL != 0
    }
}

impl StoredBatch {
    /// Copies each batch out of `bytes`. The result is `None` unless they are one or more whole batches.
    pub(crate) fn split(mut bytes: &[u8]) -> Option<Vec<Self>> {
        let mut batches = Vec::new();
        while !bytes.is_empty() || batches.is_empty() {
            let length = usize::try_from(bytes.get(8..PREFIX)?.get_i32()).ok()?;
            let batch = bytes.split_off(..PREFIX + length)?;
            batches.push(Self { bytes: Bytes::copy_from_slice(batch), header: StoredHeader::read(batch) });
        }
        Some(batches)
    }

    /// Makes the batch that ends a producer's transaction in one partition.
    pub(super) fn marker(producer: ProducerIdAndEpoch, verdict: TransactionEnd, timestamp: i64) -> Self {
        // The key is a version and the verdict. The value is a version and the coordinator's epoch.
        let key = [0, 0, 0, u8::from(verdict == TransactionEnd::Commit)];
        let bytes = encode(&Record {
            transactional: true,
            control: true,
            producer_id: producer.id,
            producer_epoch: producer.epoch,
            ..plain_record(timestamp, Some(&key), Some(&[0; 6]))
        });
        Self { header: StoredHeader::read(&bytes), bytes: bytes.into() }
    }

    pub(super) fn is_intact(&self) -> bool {
        self.header.is_some_and(|header| {
            let crc = crc_fast::checksum(CrcAlgorithm::Crc32Iscsi, &self.bytes[MAGIC + 5..]);
            header.last_delta >= 0 && crc == u64::from(header.crc)
        })
    }

    /// Sets the two fields that belong to the broker. The checksum covers neither.
    pub(super) fn stamp(self, offset: i64, epoch: i32) -> Self {
        let mut bytes = Vec::from(self.bytes);
        bytes[..8].copy_from_slice(&offset.to_be_bytes());
        if self.header.is_some() {
            bytes[PREFIX..MAGIC].copy_from_slice(&epoch.to_be_bytes());
        }
        Self { bytes: bytes.into(), header: self.header }
    }

    pub(crate) fn first(&self) -> i64 {
        (&self.bytes[..8]).get_i64()
    }

    /// One past its last offset.
    pub(crate) fn next(&self) -> i64 {
        self.first() + 1 + self.header.map_or(0, |header| i64::from(header.last_delta.max(0)))
    }

    /// How a control batch ends its transaction. The result is `None` if it holds no marker.
    pub(super) fn verdict(&self) -> Option<TransactionEnd> {
        match self.records().next()?.key? {
            [_, _, 0, 0, ..] => Some(TransactionEnd::Abort),
            [_, _, 0, 1, ..] => Some(TransactionEnd::Commit),
            _ => None,
        }
    }

    /// The offset and time of its first record that is at or after both `offset` and `time`.
    pub(super) fn find(&self, offset: i64, time: i64) -> Option<(i64, i64)> {
        let header = self.header.filter(|header| header.max_time >= time)?;
        if header.attributes & (CODEC | APPEND_TIME) != 0 {
            return Some((self.first().max(offset), header.max_time));
        }
        self.records()
            .map(|at| (self.first().saturating_add(at.offset_delta), header.first_time.saturating_add(at.time_delta)))
            .find(|found| found.0 >= offset && found.1 >= time)
    }

    /// The readable records of an uncompressed batch.
    fn records(&self) -> impl Iterator<Item = RecordSummary<'_>> {
        let mut rest = self.bytes.get(HEADER..).unwrap_or_default();
        std::iter::from_fn(move || {
            let body = &mut take_bytes(&mut rest)??.get(1..)?;
            Some(RecordSummary {
                time_delta: take_signed(body)?,
                offset_delta: take_signed(body)?,
                key: take_bytes(body)?,
            })
        })
    }
}

struct RecordSummary<'a> {
    time_delta: i64,
    offset_delta: i64,
    key: Option<&'a [u8]>,
}

/// Encodes a batch of one record.
pub(crate) fn single_record_batch(timestamp: i64, key: Option<&[u8]>, value: Option<&[u8]>) -> Vec<u8> {
    encode(&plain_record(timestamp, key, value))
}

fn plain_record(timestamp: i64, key: Option<&[u8]>, value: Option<&[u8]>) -> Record {
    Record {
        transactional: false,
        control: false,
        delete_horizon: false,
        partition_leader_epoch: -1,
        producer_id: -1,
        producer_epoch: -1,
        timestamp_type: TimestampType::Creation,
        offset: 0,
        sequence: -1,
        timestamp,
        key: key.map(Bytes::copy_from_slice),
        value: value.map(Bytes::copy_from_slice),
        headers: Default::default(),
    }
}

fn encode(record: &Record) -> Vec<u8> {
    let mut bytes = Vec::new();
    RecordBatchEncoder::encode(
        &mut bytes,
        [record],
        &RecordEncodeOptions { version: 2, compression: Compression::None },
    )
    .expect("a record must be smaller than 2 GiB");
    bytes
}
