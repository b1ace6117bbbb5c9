//! Record batches written by hand, for the embedded cluster, including those that no producer would write.

use std::time::{SystemTime, UNIX_EPOCH};

use bytes::BufMut;
use crc_fast::CrcAlgorithm;

const TRANSACTIONAL: i16 = 0x10;
const CONTROL: i16 = 0x20;

/// A header's name and value.
pub type Header<'a> = (&'a [u8], Option<&'a [u8]>);

#[derive(Clone, Default)]
pub struct Batch {
    attributes: i16,
    producer: Option<i64>,
    timestamp_ms: Option<i64>,
    offsets: i32,
    count: i32,
    records: Vec<u8>,
}

impl Batch {
    pub fn of<V: AsRef<[u8]>>(values: impl IntoIterator<Item = V>) -> Self {
        values.into_iter().fold(Self::default(), |batch, value| batch.record(None, Some(value.as_ref())))
    }

    /// The marker that ends `producer`'s transaction.
    pub fn marker(producer: i64, commits: bool) -> Self {
        let batch = Self { attributes: CONTROL, ..Self::default() };
        batch.in_transaction(producer).record(Some(&[0, 0, 0, commits.into()]), Some(&[0; 6]))
    }

    /// Stamps every record with this time in place of the present one. Kafka writes -1 for no time.
    pub fn timestamp_ms(mut self, time: i64) -> Self {
        self.timestamp_ms = Some(time);
        self
    }

    pub fn record(self, key: Option<&[u8]>, value: Option<&[u8]>) -> Self {
        self.record_with_headers(key, value, &[])
    }

    pub fn record_with_headers(mut self, key: Option<&[u8]>, value: Option<&[u8]>, headers: &[Header<'_>]) -> Self {
        // The body starts with the attributes and the time delta, which are both zero.
        let mut body = vec![0, 0];
        put_varint(&mut body, self.offsets.into());
        put_bytes(&mut body, key);
        put_bytes(&mut body, value);
        put_varint(&mut body, headers.len() as i64);
        for &(name, value) in headers {
            put_bytes(&mut body, Some(name));
            put_bytes(&mut body, value);
        }
        put_varint(&mut self.records, body.len() as i64);
        self.records.append(&mut body);
        self.count += 1;
        self.gap(1)
    }

    /// Skips offsets, as if compaction had removed their records.
    pub fn gap(mut self, offsets: i32) -> Self {
        self.offsets += offsets;
        self
    }

    pub fn in_transaction(mut self, producer: i64) -> Self {
        self.attributes |= TRANSACTIONAL;
        self.producer = Some(producer);
        self
    }

    /// Compresses the records. Call this after adding the last one.
    pub fn compressed(mut self, codec: i16, compress: impl FnOnce(&[u8]) -> Vec<u8>) -> Self {
        self.attributes |= codec;
        self.records = compress(&self.records);
        self
    }

    pub fn bytes(&self) -> Vec<u8> {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as i64;
        let timestamp = self.timestamp_ms.unwrap_or(now);
        let mut checked = Vec::new();
        checked.put_i16(self.attributes);
        checked.put_i32(self.offsets - 1);
        checked.put_i64(timestamp);
        checked.put_i64(timestamp);
        checked.put_i64(self.producer.unwrap_or(-1));
        checked.put_i16(self.producer.map_or(-1, |_| 0));
        checked.put_i32(-1);
        checked.put_i32(self.count);
        checked.put_slice(&self.records);

        let mut batch = Vec::new();
        batch.put_i64(0);
        batch.put_i32(checked.len() as i32 + 9);
        batch.put_i32(-1);
        batch.put_i8(2);
        batch.put_u32(crc_fast::checksum(CrcAlgorithm::Crc32Iscsi, &checked) as u32);
        batch.append(&mut checked);
        batch
    }
}

fn put_bytes(out: &mut Vec<u8>, bytes: Option<&[u8]>) {
    put_varint(out, bytes.map_or(-1, |bytes| bytes.len() as i64));
    out.put_slice(bytes.unwrap_or_default());
}

fn put_varint(out: &mut Vec<u8>, value: i64) {
    let mut zigzag = (value << 1 ^ value >> 63) as u64;
    while zigzag >= 0x80 {
        out.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    out.push(zigzag as u8);
}
