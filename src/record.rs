//! Records, as lent to a handler and as copied out.

use std::fmt;
use std::sync::Arc;

use crate::partition::Partition;
use crate::varint;

/// A record's contents, as they lie in a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Fields<'a> {
    pub offset: i64,
    /// Negative where the producer set none.
    pub timestamp: i64,
    pub append_time: bool,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    /// The encoded headers, without their count. They have been checked.
    pub headers: &'a [u8],
}

/// One record. It borrows the fetched bytes; [`Record::detach`] makes a copy that can be kept.
#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub(crate) partition: &'a Partition,
    pub(crate) fields: Fields<'a>,
}

impl<'a> Record<'a> {
    /// The partition that the record came from.
    #[inline]
    pub fn partition(&self) -> &'a Partition {
        self.partition
    }

    /// The record's place in its partition. Offsets rise, but not always by one.
    #[inline]
    pub fn offset(&self) -> i64 {
        self.fields.offset
    }

    /// Milliseconds since the Unix epoch, if the record has a time.
    #[inline]
    pub fn timestamp_ms(&self) -> Option<i64> {
        (self.fields.timestamp != -1).then_some(self.fields.timestamp)
    }

    /// Whether the broker set the timestamp (`LogAppendTime`) and not the producer.
    #[inline]
    pub fn has_append_time(&self) -> bool {
        self.fields.append_time
    }

    /// The key. Null and empty differ.
    #[inline]
    pub fn key(&self) -> Option<&'a [u8]> {
        self.fields.key
    }

    /// The value. `None` is a tombstone.
    #[inline]
    pub fn value(&self) -> Option<&'a [u8]> {
        self.fields.value
    }

    /// The headers in the order written, repeats included. They are decoded as they are read.
    #[inline]
    pub fn headers(&self) -> Headers<'a> {
        Headers(self.fields.headers)
    }

    /// The value of the last header with this name. It is `None` if there is no such header, or if its value is null.
    pub fn header(&self, name: &str) -> Option<&'a [u8]> {
        self.headers().filter(|(own, _)| *own == name.as_bytes()).last()?.1
    }

    /// Copies the record, so that it can outlive the call or go to another thread.
    pub fn detach(&self) -> OwnedRecord {
        let Fields { offset, timestamp, append_time, key, value, headers } = self.fields;
        let parts = [key.unwrap_or_default(), value.unwrap_or_default(), headers];
        let mut bytes: Arc<[u8]> = std::iter::repeat_n(0, parts.iter().map(|part| part.len()).sum()).collect();
        let mut unwritten = Arc::get_mut(&mut bytes).expect("the bytes are not shared yet");
        for part in parts {
            let (place, rest) = unwritten.split_at_mut(part.len());
            place.copy_from_slice(part);
            unwritten = rest;
        }
        // A batch gives each length as an `i32`.
        let length = |field: &[u8]| field.len() as u32;
        OwnedRecord {
            partition: self.partition.clone(),
            offset,
            timestamp,
            append_time,
            key_length: key.map(length),
            value_length: value.map(length),
            bytes,
        }
    }
}

/// Shows sizes and not contents, which may be private.
impl fmt::Debug for Record<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Record")
            .field("partition", self.partition)
            .field("offset", &self.offset())
            .field("key_bytes", &self.key().map(<[u8]>::len))
            .field("value_bytes", &self.value().map(<[u8]>::len))
            .finish()
    }
}

/// A record's headers as `(name, value)`. Names are bytes, because brokers do not check that they are UTF-8.
#[derive(Clone)]
pub struct Headers<'a>(&'a [u8]);

impl<'a> Headers<'a> {
    pub(crate) fn of(fields: &Fields<'a>) -> Self {
        Self(fields.headers)
    }
}

impl<'a> Iterator for Headers<'a> {
    type Item = (&'a [u8], Option<&'a [u8]>);

    fn next(&mut self) -> Option<Self::Item> {
        Some((varint::take_bytes(&mut self.0)??, varint::take_bytes(&mut self.0)?))
    }
}

impl fmt::Debug for Headers<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.clone().map(|(name, _)| String::from_utf8_lossy(name))).finish()
    }
}

/// A copy of a [`Record`] that owns its bytes. Clones share them. One from [`Record::detach`] does not count against
/// `run.memory`.
#[derive(Clone)]
pub struct OwnedRecord {
    partition: Partition,
    offset: i64,
    timestamp: i64,
    append_time: bool,
    key_length: Option<u32>,
    value_length: Option<u32>,
    /// The key, the value and the headers, one after the other.
    bytes: Arc<[u8]>,
}

impl OwnedRecord {
    /// Lends the copy as a [`Record`].
    pub fn as_record(&self) -> Record<'_> {
        let Self { offset, timestamp, append_time, .. } = *self;
        let (key, rest) = self.bytes.split_at(self.key_length.unwrap_or(0) as usize);
        let (value, headers) = rest.split_at(self.value_length.unwrap_or(0) as usize);
        let key = self.key_length.map(|_| key);
        let value = self.value_length.map(|_| value);
        Record { partition: &self.partition, fields: Fields { offset, timestamp, append_time, key, value, headers } }
    }

    /// The length of its key, value and headers together.
    pub(crate) fn size(&self) -> usize {
        self.bytes.len()
    }

    /// See [`Record::partition`].
    pub fn partition(&self) -> &Partition {
        &self.partition
    }

    /// See [`Record::offset`].
    pub fn offset(&self) -> i64 {
        self.offset
    }

    /// See [`Record::timestamp_ms`].
    pub fn timestamp_ms(&self) -> Option<i64> {
        self.as_record().timestamp_ms()
    }

    /// See [`Record::key`].
    pub fn key(&self) -> Option<&[u8]> {
        self.as_record().key()
    }

    /// See [`Record::has_append_time`].
    pub fn has_append_time(&self) -> bool {
        self.as_record().has_append_time()
    }

    /// See [`Record::value`].
    pub fn value(&self) -> Option<&[u8]> {
        self.as_record().value()
    }

    /// See [`Record::header`].
    pub fn header(&self, name: &str) -> Option<&[u8]> {
        self.as_record().header(name)
    }

    /// See [`Record::headers`].
    pub fn headers(&self) -> Headers<'_> {
        self.as_record().headers()
    }
}

impl fmt::Debug for OwnedRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_record().fmt(f)
    }
}
