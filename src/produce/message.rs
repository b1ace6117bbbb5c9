//! A record that is to be written.

use std::fmt;

use crate::error::{Error, ErrorKind};
use crate::limits::{MAX_MESSAGE_BYTES, MIB};
use crate::record::{Headers, Record};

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
    added_headers: Vec<(&'a [u8], Option<&'a [u8]>)>,
}

impl<'a> Message<'a> {
    /// Starts a message for this topic.
    pub fn to(topic: &'a str) -> Self {
        Self {
            topic,
            partition: None,
            timestamp_ms: None,
            key: None,
            value: None,
            copied_headers: None,
            added_headers: Vec::new(),
        }
    }

    /// Starts a message with the record's key, value, headers and timestamp. Its key chooses the partition.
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
    pub fn key(self, key: &'a [u8]) -> Self {
        Self { key: Some(key), ..self }
    }

    /// Sets the value.
    pub fn value(self, value: &'a [u8]) -> Self {
        Self { value: Some(value), ..self }
    }

    /// Adds a header after those that the message has. A name may repeat.
    pub fn header(self, name: &'a str, value: &'a [u8]) -> Self {
        self.nullable_header(name, Some(value))
    }

    /// Chooses the partition, whatever the key.
    pub fn partition(self, index: i32) -> Self {
        Self { partition: Some(index), ..self }
    }

    /// Sets the timestamp, in milliseconds since the Unix epoch. The default is the time of sending.
    pub fn timestamp_ms(self, time: i64) -> Self {
        Self { timestamp_ms: Some(time), ..self }
    }

    pub(crate) fn without_timestamp(self) -> Self {
        Self { timestamp_ms: None, ..self }
    }

    pub(crate) fn nullable_header(mut self, name: &'a str, value: Option<&'a [u8]>) -> Self {
        self.added_headers.push((name.as_bytes(), value));
        self
    }

    pub(super) fn headers(&self) -> impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)> + Clone {
        self.copied_headers.clone().into_iter().flatten().chain(self.added_headers.iter().copied())
    }

    /// The most that the message can add to a batch.
    pub(super) fn size(&self) -> usize {
        // A length takes up to five bytes. A record also has its own length, attributes, two deltas and a header count.
        const FIELD_OVERHEAD: usize = 5;
        const RECORD_OVERHEAD: usize = 26;
        let field = |bytes: Option<&[u8]>| FIELD_OVERHEAD + bytes.map_or(0, <[u8]>::len);
        let headers: usize = self.headers().map(|(name, value)| field(Some(name)) + field(value)).sum();
        RECORD_OVERHEAD + field(self.key) + field(self.value) + headers
    }

    /// Refuses a message of this size that no broker would store.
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
    Error::new(cause.kind(), format!("cannot write to {}", topic.escape_debug())).caused_by(cause)
}
