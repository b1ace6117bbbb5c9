//! The keys of the `file` sink.

use std::path::PathBuf;
use std::time::Duration;

use crate::config::declare::{FilePath, KeyReader, Millis, OneOf, Size, keys};

keys! {
    KEYS = "The `file` sink";
    PATH: FilePath = "sink.path", FilePath, Unset, Value, "The directory. Required.";
    ROLL_BYTES: Size = "sink.roll.bytes", Size(1, 1 << 40), Is("128MiB"), Value, "The size at which a new file begins.";
    ROLL_AGE: Millis = "sink.roll.ms", Millis(1), Unset, Value,
        "A new file also begins once the first line of the newest is this old, such as `15m`.";
    COMPRESSION: OneOf<FileCompression> = "sink.compression",
        OneOf(&[
            (&["none"], FileCompression::None),
            (&["gzip", "gz"], FileCompression::Gzip),
            (&["zstd", "zst"], FileCompression::Zstd),
        ]),
        Is("none"), Value, "How new files are [compressed](sinks.md#compression).";
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FileCompression {
    None,
    Gzip,
    Zstd,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct FileSettings {
    pub path: PathBuf,
    pub roll_bytes: u64,
    pub roll_age: Option<Duration>,
    pub compression: FileCompression,
}

pub(crate) fn read(reader: &mut KeyReader<'_>) -> FileSettings {
    FileSettings {
        path: reader.optional(PATH).unwrap_or_default(),
        roll_bytes: reader.value(ROLL_BYTES) as u64,
        roll_age: reader.optional(ROLL_AGE),
        compression: reader.value(COMPRESSION),
    }
}

pub(crate) const GROUP_WARNING: &str = "the file sink resumes from its own files, not from the group's commit. If the \
    group has other members and a partition moves away and back, its records are stored under both members' sink.path. \
    To store each record once, give each process its partitions with run.partitions";
