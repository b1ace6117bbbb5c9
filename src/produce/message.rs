//! A record that is to be written.

use std::fmt;
use std::time::SystemTime;

use super::limits::INLINE_HEADERS;
use crate::config::topic_name;
use crate::error::{Error, ErrorKind};
use crate::ids::TopicName;
use crate::limits::{MAX_MESSAGE_BYTES, MIB};
use crate::record::{Headers, Record};
use crate::wire::BatchBuilder;

type Header<'a> = (&'a [u8], Option<&'a [u8]>);

/// A record to write. It borrows its bytes, which sending copies straight into a batch.
///
/// A part that is not set is null, so a message with a key and no value is a tombstone.
#[derive(Clone)]
#[must_use = "a message does nothing until it is sent"]
pub struct Message<'a> {
    pub(super) topic: &'a str,
    pub(super) partition: Option<i32>,
    pub(super) timestamp_ms: Option<i64>,
    pub(super) key: Option<&'a [u8]>,
    pub(super) value: Option<&'a [u8]>,
    /// These come before the added ones.
    copied_headers: Option<Headers<'a>>,
    /// The first added headers, which need no allocation.
    inline_headers: [Header<'a>; INLINE_HEADERS],
    inline_count: usize,
    further_headers: Vec<Header<'a>>,
}

/// A copy of a message, for one that has to wait.
pub(crate) struct OwnedMessage {
    topic: String,
    partition: Option<i32>,
    timestamp_ms: i64,
    key: Option<Vec<u8>>,
    value: Option<Vec<u8>>,
    headers: Vec<(Vec<u8>, Option<Vec<u8>>)>,
    size: usize,
}

impl<'a> Message<'a> {
    /// Starts a message for this topic.
    #[inline]
    pub fn to(topic: &'a str) -> Self {
        Self {
            topic,
            partition: None,
            timestamp_ms: None,
            key: None,
            value: None,
            copied_headers: None,
            inline_headers: [(&[], None); INLINE_HEADERS],
            inline_count: 0,
            further_headers: Vec::new(),
        }
    }

    /// Starts a message with the record's key, value, headers and timestamp. Its key chooses the partition.
    #[inline]
    pub fn copy(topic: &'a str, record: &Record<'a>) -> Self {
        Self {
            timestamp_ms: record.timestamp_ms(),
            key: record.key(),
            value: record.value(),
            copied_headers: Some(record.headers()),
            ..Self::to(topic)
        }
    }

    /// Sets the key. Messages with equal keys go to the same partition.
    #[inline]
    pub fn key(self, key: &'a [u8]) -> Self {
        Self { key: Some(key), ..self }
    }

    /// Sets the value.
    #[inline]
    pub fn value(self, value: &'a [u8]) -> Self {
        Self { value: Some(value), ..self }
    }

    /// Adds a header after those that the message has. A name may repeat.
    #[inline]
    pub fn header(self, name: &'a str, value: &'a [u8]) -> Self {
        self.nullable_header(name, Some(value))
    }

    /// Like [`header`](Self::header), for a name that is not text or a value that is null.
    #[inline]
    pub fn raw_header(mut self, name: &'a [u8], value: Option<&'a [u8]>) -> Self {
        self.add_header((name, value));
        self
    }

    /// Chooses the partition, whatever the key.
    #[inline]
    pub fn partition(self, index: i32) -> Self {
        Self { partition: Some(index), ..self }
    }

    /// Sets the timestamp, in milliseconds since the Unix epoch. The default is the time of sending.
    #[inline]
    pub fn timestamp_ms(self, time: i64) -> Self {
        Self { timestamp_ms: Some(time), ..self }
    }

    pub(crate) fn without_timestamp(self) -> Self {
        Self { timestamp_ms: None, ..self }
    }

    #[inline]
    pub(crate) fn nullable_header(self, name: &'a str, value: Option<&'a [u8]>) -> Self {
        self.raw_header(name.as_bytes(), value)
    }

    #[inline]
    fn add_header(&mut self, header: Header<'a>) {
        match self.inline_headers.get_mut(self.inline_count) {
            Some(free) => {
                *free = header;
                self.inline_count += 1;
            }
            None => self.further_headers.push(header),
        }
    }

    #[inline]
    fn has_headers(&self) -> bool {
        self.inline_count > 0 || self.copied_headers.clone().is_some_and(|mut copied| copied.next().is_some())
    }

    fn headers(&self) -> impl Iterator<Item = Header<'a>> + Clone {
        let added = self.inline_headers[..self.inline_count].iter().chain(&self.further_headers);
        self.copied_headers.clone().into_iter().flatten().chain(added.copied())
    }

    /// The message's own timestamp, or else the time now.
    #[inline]
    pub(super) fn timestamp_or_now(&self) -> i64 {
        let now_ms = || SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_millis() as i64);
        self.timestamp_ms.unwrap_or_else(now_ms)
    }

    #[inline]
    pub(super) fn write_to(&self, builder: &mut BatchBuilder, timestamp_ms: i64) {
        if self.has_headers() {
            builder.push(timestamp_ms, self.key, self.value, self.headers());
        } else {
            builder.push(timestamp_ms, self.key, self.value, std::iter::empty());
        }
    }

    /// Copies the message. One without a timestamp gets the time now.
    pub(crate) fn detach(&self) -> OwnedMessage {
        OwnedMessage {
            topic: self.topic.to_owned(),
            partition: self.partition,
            timestamp_ms: self.timestamp_or_now(),
            key: self.key.map(<[u8]>::to_vec),
            value: self.value.map(<[u8]>::to_vec),
            headers: self.headers().map(|(name, value)| (name.to_vec(), value.map(<[u8]>::to_vec))).collect(),
            size: self.size(),
        }
    }

    /// Refuses a message that no broker would store.
    #[cfg_attr(not(feature = "tokio"), allow(dead_code))]
    pub(crate) fn validate(&self) -> Result<(), Error> {
        self.check(self.size())?;
        self.topic_name().map(drop)
    }

    /// The record that a reader would find at `offset`, if a message that names no partition went to the first.
    #[cfg(all(feature = "testing", feature = "tokio"))]
    pub(crate) fn to_record(&self, offset: i64) -> crate::record::OwnedRecord {
        let mut headers = Vec::new();
        for field in self.headers().flat_map(|(name, value)| [Some(name), value]) {
            crate::varint::put_signed(&mut headers, field.map_or(-1, |bytes| bytes.len() as i64));
            headers.extend_from_slice(field.unwrap_or_default());
        }
        let name = crate::ids::TopicPartition { topic: self.topic.into(), index: self.partition.unwrap_or(0) };
        let timestamp = self.timestamp_ms.unwrap_or(-1);
        let Self { key, value, .. } = *self;
        let fields = crate::record::Fields { offset, timestamp, append_time: false, key, value, headers: &headers };
        Record { partition: &crate::partition::Partition::new(name, 0), fields }.detach()
    }

    pub(super) fn topic_name(&self) -> Result<TopicName, Error> {
        topic_name(self.topic).map_err(|why| cannot_write(self.topic, Error::new(ErrorKind::Usage, why)))
    }

    /// The most that the message can add to a batch.
    #[inline]
    pub(super) fn size(&self) -> usize {
        // A length takes up to five bytes. A record also has its own length, attributes, two deltas and a header count.
        const FIELD_OVERHEAD: usize = 5;
        const RECORD_OVERHEAD: usize = 26;
        let field = |bytes: Option<&[u8]>| FIELD_OVERHEAD + bytes.map_or(0, <[u8]>::len);
        let header_sizes = || self.headers().map(|(name, value)| field(Some(name)) + field(value));
        let headers = if self.has_headers() { header_sizes().sum() } else { 0 };
        RECORD_OVERHEAD + field(self.key) + field(self.value) + headers
    }

    /// Refuses a message of this size that no broker would store.
    #[inline]
    pub(super) fn check(&self, size: usize) -> Result<(), Error> {
        let why = match (self.partition, self.timestamp_ms) {
            (Some(index @ ..0), _) => format!("partitions are numbered from 0, and the message names {index}"),
            (_, Some(time @ ..0)) => format!("a timestamp cannot be negative, and the message's is {time}"),
            _ if size > MAX_MESSAGE_BYTES => {
                format!("a record of {size} bytes is larger than the limit of {} MiB", MAX_MESSAGE_BYTES / MIB)
            }
            _ => return Ok(()),
        };
        Err(cannot_write(self.topic, Error::new(ErrorKind::Usage, why)))
    }
}

impl OwnedMessage {
    pub(crate) fn as_message(&self) -> Message<'_> {
        let mut message = Message::to(&self.topic).timestamp_ms(self.timestamp_ms);
        message.partition = self.partition;
        message.key = self.key.as_deref();
        message.value = self.value.as_deref();
        for (name, value) in &self.headers {
            message.add_header((name, value.as_deref()));
        }
        message
    }

    /// The most that it can add to a batch.
    pub(crate) fn size(&self) -> usize {
        self.size
    }
}

/// The bytes are left out, because they may be anyone's data.
impl fmt::Debug for Message<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Message")
            .field("topic", &self.topic)
            .field("partition", &self.partition)
            .finish_non_exhaustive()
    }
}

pub(super) fn cannot_write(topic: &str, cause: Error) -> Error {
    if cause.partition().is_some() {
        return cause;
    }
    Error::new(cause.kind(), format!("cannot write to {}", topic.escape_debug())).caused_by(cause)
}
