//! The keys of the `file` sink.

use std::path::PathBuf;

use crate::config::declare::{FilePath, KeyReader, Size, keys};

keys! {
    KEYS = "The `file` sink";
    PATH: FilePath = "sink.path", FilePath, Unset, Value, "The directory. Required.";
    ROLL_BYTES: Size = "sink.roll.bytes", Size(1, 1 << 40), Is("128MiB"), Value, "The size at which a new file begins.";
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct FileSettings {
    pub path: PathBuf,
    pub roll_bytes: u64,
}

pub(crate) fn read(reader: &mut KeyReader<'_>) -> FileSettings {
    FileSettings { path: reader.optional(PATH).unwrap_or_default(), roll_bytes: reader.value(ROLL_BYTES) as u64 }
}

pub(crate) const GROUP_WARNING: &str = "the file sink resumes from its own files, not from the group's commit. If the \
    group has other members and a partition moves away and back, its records are stored under both members' sink.path. \
    To store each record once, give each process its partitions with run.partitions";
