//! The keys of a `Producer`, and of what a handler sends.

use std::time::Duration;

use crate::config::key::{AnyKey, keys};
use crate::config::kinds::{Millis, OneOf, Size};
use crate::config::reader::KeyReader;
use crate::error::Error;
use crate::limits::{MAX_MESSAGE_BYTES, MAX_SIZE_BYTES};
use crate::wire::Codec;

keys! {
    PRODUCER_KEYS = "Producing";
    COMPRESSION: OneOf<Codec> = "compression.type" | "compression.codec",
        OneOf(&[
            (&["none"], Codec::None),
            (&["gzip"], Codec::Gzip),
            (&["snappy"], Codec::Snappy),
            (&["lz4"], Codec::Lz4),
            (&["zstd"], Codec::Zstd),
        ]),
        Is("lz4"), Value, "How batches are compressed.";
    LINGER: Millis = "linger.ms" | "queue.buffering.max.ms", Millis(0), Is("5"), Value,
        "How long a batch that is not full waits for more records.";
    BATCH_SIZE: Size = "batch.size", Size(0, MAX_MESSAGE_BYTES as u64), Is("512KiB"), Value,
        "The size of a full batch, before compression. A larger record goes alone.";
    BUFFER_MEMORY: Size = "buffer.memory", Size(1, MAX_SIZE_BYTES), Is("32MiB"), Value,
        "The most output that may be unconfirmed. A runtime divides it among its workers.";
    DELIVERY_TIMEOUT: Millis = "delivery.timeout.ms" | "message.timeout.ms", Millis(1), Is("120000"), Value,
        "A record is retried for this long, and then fails.";
    PARTITIONER: OneOf<Partitioner> = "partitioner",
        OneOf(&[(&["murmur2_random"], Partitioner::Murmur2), (&["consistent_random"], Partitioner::Crc32)]),
        Is("murmur2_random"), Value, "Places a key as Java does, or with `consistent_random` as librdkafka does.";
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct ProducerSettings {
    pub codec: Codec,
    pub linger: Duration,
    pub batch_bytes: usize,
    pub memory: usize,
    pub delivery_timeout: Duration,
    pub partitioner: Partitioner,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Partitioner {
    Murmur2,
    Crc32,
}

impl Default for ProducerSettings {
    fn default() -> Self {
        read_values(&mut KeyReader::new(&Default::default()))
    }
}

/// A consumer may share its file with any other client's producer. So a value that is wrong here is a mistake only once
/// something is sent.
pub(super) fn read(reader: &mut KeyReader<'_>) -> Result<ProducerSettings, Error> {
    let keys: [&AnyKey; 6] = [COMPRESSION, LINGER, BATCH_SIZE, BUFFER_MEMORY, DELIVERY_TIMEOUT, PARTITIONER];
    let entries = keys.iter().filter_map(|key| Some((key.name.to_owned(), reader.entry(key)?.clone()))).collect();
    let mut own_reader = KeyReader::new(&entries);
    let settings = read_values(&mut own_reader);
    if settings.linger >= settings.delivery_timeout {
        own_reader.conflict(LINGER, DELIVERY_TIMEOUT, "a record would fail before it is sent");
    }
    own_reader.finish().map(|_| settings)
}

fn read_values(reader: &mut KeyReader<'_>) -> ProducerSettings {
    ProducerSettings {
        codec: reader.value(COMPRESSION),
        linger: reader.value(LINGER),
        batch_bytes: reader.value(BATCH_SIZE),
        memory: reader.value(BUFFER_MEMORY),
        delivery_timeout: reader.value(DELIVERY_TIMEOUT),
        partitioner: reader.value(PARTITIONER),
    }
}
