//! Record batches in format 2: their headers, their compression and their records.

mod aborts;
mod builder;
mod header;
mod inflate;
#[cfg(test)]
mod tests;
mod walk;

use std::fmt;

pub(crate) use aborts::AbortFilter;
pub(crate) use builder::{BatchBuilder, BatchMark, ProducerStamp};
pub(crate) use header::{BATCH_HEADER_BYTES, BatchHeader};
pub(crate) use inflate::Decompressor;
pub(crate) use walk::Walk;

use crate::error::{Error, ErrorKind};
use crate::limits::{MAX_BATCH_BYTES, MIB};

/// The values are those of a batch's attributes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Codec {
    #[default]
    None = 0,
    Gzip = 1,
    Snappy = 2,
    Lz4 = 3,
    Zstd = 4,
}

impl Codec {
    pub(crate) const ALL: [Self; 5] = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];

    /// Returns the name that `compression.type` uses.
    pub(crate) fn name(self) -> &'static str {
        ["none", "gzip", "snappy", "lz4", "zstd"][self as usize]
    }
}

impl fmt::Display for Codec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// Why a batch cannot be read. The error fits in two bytes, because it is returned for every record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum BatchError {
    #[error(
        "the batch is in message format {0}, from before Kafka 0.11; copy the topic, or start past its old records"
    )]
    Legacy(u8),
    #[error("the batch is in unknown message format {0}")]
    Magic(u8),
    #[error("the batch is shorter than its own header")]
    TooSmall,
    #[error("the batch is larger than the limit of {} MiB", MAX_BATCH_BYTES / MIB)]
    TooLarge,
    #[error("the batch's record count is negative")]
    Count,
    #[error("the batch's offsets are negative or overflow")]
    Offsets,
    #[error("the batch is compressed with unknown codec {0}")]
    UnknownCodec(u8),
    #[error("the batch does not match its checksum")]
    Crc,
    #[error("the batch's {0} data is damaged")]
    Compression(Codec),
    #[error("the batch's {0} data expands past the limit of {limit} MiB", limit = MAX_BATCH_BYTES / MIB)]
    Expands(Codec),
    #[error("a record in the batch is cut short, or its fields do not add up to its size")]
    Record,
    #[error("a record's offset does not rise, or lies outside its batch")]
    RecordOffset,
    #[error("a record's headers are malformed")]
    Headers,
    #[error("bytes are left over after the batch's last record")]
    Leftover,
    #[error("a transaction marker is malformed")]
    Marker,
}

impl From<BatchError> for Error {
    fn from(error: BatchError) -> Self {
        Self::new(ErrorKind::Corrupt, error.to_string())
    }
}
