//! The `file` sink: JSON lines per partition, synced before the commit. The files say where to resume.
//!
//! A worker has one buffer, for the partition it is being given, and holds a file open only while it writes or syncs.

pub(super) mod check;
mod checkpoint;
pub(super) mod keys;
mod partition;
mod segment;
mod tail;

use std::collections::BTreeSet;
use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{self, Path, PathBuf};
use std::sync::Arc;

use rustc_hash::FxHashMap;

use self::keys::FileSettings;
use self::partition::PartitionFiles;
use super::fault::PendingError;
use super::line::LineEncoder;
use crate::sink::limits::{FILE_BLOCK_BYTES, FILE_UNCOMPRESSED_BYTES, SINK_BUFFER_BYTES};
use crate::{BoxError, Context, Failure, Handler, Partition, Record, Revoke, Start};

#[derive(Debug, thiserror::Error)]
pub(super) enum FileError {
    #[error("cannot {action} {path:?}: {error}")]
    Io { action: &'static str, path: PathBuf, error: io::Error },
    #[error("another process is writing to {0:?}; give each its own sink.path")]
    Locked(PathBuf),
    #[error("the last line of {0:?} is not a record of this partition, so there is no telling where to resume")]
    Foreign(PathBuf),
    #[error(
        "offset {offset} arrived, but {path:?} already reaches {last}: the topic was truncated or created anew. \
         Move that directory aside to go on"
    )]
    WentBack { path: PathBuf, offset: i64, last: i64 },
    #[error(
        "{path:?} {what}, so there is no telling where to resume. Move that directory aside to start from the commit"
    )]
    Checkpoint { path: PathBuf, what: String },
}

fn cannot<'a>(action: &'static str, path: &'a Path) -> impl Fn(io::Error) -> FileError + 'a {
    move |error| FileError::Io { action, path: path.to_owned(), error }
}

fn sync_directory(path: &Path) -> Result<(), FileError> {
    File::open(path).and_then(|directory| directory.sync_all()).map_err(cannot("sync", path))
}

/// `sink.path`, locked for as long as this lives.
pub(super) struct SinkDirectory {
    path: PathBuf,
    settings: FileSettings,
    _lock: File,
}

impl SinkDirectory {
    pub(super) fn lock(settings: FileSettings) -> Result<Self, FileError> {
        let path = &settings.path;
        let path = path::absolute(path).map_err(cannot("find", path))?;
        let missing = path.ancestors().take_while(|ancestor| !ancestor.exists()).count();
        fs::create_dir_all(&path).map_err(cannot("create", &path))?;
        path.ancestors().skip(1).take(missing).try_for_each(sync_directory)?;
        let lock_path = path.join(".lock");
        let lock = File::options().create(true).append(true).open(&lock_path).map_err(cannot("open", &lock_path))?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { path, settings, _lock: lock }),
            Err(TryLockError::WouldBlock) => Err(FileError::Locked(path)),
            Err(TryLockError::Error(error)) => Err(cannot("lock", &lock_path)(error)),
        }
    }

    pub(super) fn directory(&self, topic: &str, index: i32) -> PathBuf {
        self.path.join(directory_name(topic)).join(index.to_string())
    }
}

/// Percent-encodes a leading dot and whatever Kafka does not allow in a name, so that none leaves the root or is `.lock`.
fn directory_name(topic: &str) -> String {
    let encode = |(at, byte): (usize, u8)| {
        let plain = byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'-' || (byte == b'.' && at > 0);
        if plain { char::from(byte).to_string() } else { format!("%{byte:02X}") }
    };
    topic.bytes().enumerate().map(encode).collect()
}

pub(super) struct FileSink {
    root: Arc<SinkDirectory>,
    partitions: FxHashMap<Partition, PartitionFiles>,
    /// The partition that `lines` belongs to.
    current: Option<Partition>,
    encoder: LineEncoder,
    lines: Vec<u8>,
    fault: PendingError,
}

impl FileSink {
    pub(super) fn new(root: Arc<SinkDirectory>, encoder: LineEncoder) -> Self {
        Self {
            root,
            partitions: FxHashMap::default(),
            current: None,
            encoder,
            lines: Vec::new(),
            fault: PendingError::default(),
        }
    }

    /// Stores the record. The inner error is the record's own, and the outer one is the sink's.
    fn store(&mut self, record: &Record<'_>) -> Result<Result<(), Failure>, BoxError> {
        if self.current.as_ref() != Some(record.partition()) {
            self.write_out()?;
            self.current = Some(record.partition().clone());
        }
        let files = self.partitions.get_mut(record.partition()).expect("`assigned` comes before a partition's records");
        let offset = record.offset();
        if files.progress().is_stored(offset) {
            return Ok(Ok(()));
        }
        files.check_order(offset)?;
        if let Err(failure) = self.encoder.prepare(record) {
            files.write(&mut self.lines)?;
            files.reject(offset)?;
            return Ok(Err(failure));
        }
        if files.progress().is_replayed(offset) {
            return Ok(Err(Failure::reject(
                "an earlier run rejected the record, and the files have gone on without it",
            )));
        }
        if files.is_full(self.lines.len(), self.root.settings.roll_bytes) {
            files.write(&mut self.lines)?;
            files.roll(offset)?;
        }
        self.encoder.push_record(&mut self.lines, record, &mut |lines| Ok(files.write(lines)?))?;
        files.accept(offset);
        if self.lines.len() >= SINK_BUFFER_BYTES {
            files.write(&mut self.lines)?;
        }
        Ok(Ok(()))
    }

    fn write_out(&mut self) -> Result<(), FileError> {
        let files = self.current.as_ref().and_then(|partition| self.partitions.get_mut(partition));
        files.map_or(Ok(()), |files| files.write(&mut self.lines))
    }

    /// Makes durable all that is written, and the names that lead to it.
    fn sync(&mut self) -> Result<(), FileError> {
        let mut directories = BTreeSet::new();
        for files in self.partitions.values_mut() {
            files.sync()?;
            directories.extend(files.take_unsynced_directories());
        }
        directories.iter().try_for_each(|directory| sync_directory(directory))
    }
}

impl Handler for FileSink {
    fn record(&mut self, record: Record<'_>, cx: &mut Context<'_>) -> Result<(), Failure> {
        if self.fault.is_held() {
            return Ok(());
        }
        self.store(&record).unwrap_or_else(|error| {
            self.fault.hold(error, cx);
            Ok(())
        })
    }

    fn flush(&mut self, cx: &mut Context<'_>) -> Result<(), Failure> {
        self.fault.raise()?;
        self.write_out()?;
        for span in cx.spans() {
            if let Some(files) = self.partitions.get_mut(span.partition()) {
                files.pass(span.next());
            }
        }
        for (partition, files) in &mut self.partitions {
            files.settle(partition);
            if let Some(age) = self.root.settings.roll_age {
                files.roll_if_older_than(age)?;
            }
        }
        Ok(self.sync()?)
    }

    fn idle(&mut self, _: &mut Context<'_>) -> Result<(), Failure> {
        self.fault.raise()?;
        Ok(self.write_out()?)
    }

    fn assigned(&mut self, partitions: &[Partition], cx: &mut Context<'_>) -> Result<(), Failure> {
        self.fault.raise()?;
        for partition in partitions {
            let directory = self.root.directory(partition.topic(), partition.index());
            let files =
                PartitionFiles::recover(directory, partition, self.root.settings.compression, self.encoder.has_jq())?;
            // The files win over the commit, be it behind them or ahead: they never get a repeat or a gap.
            if let Some(start) = files.progress().bookmark().start() {
                cx.seek(partition, Start::Offset(start));
            }
            self.partitions.insert(partition.clone(), files);
        }
        let block_bytes = (FILE_UNCOMPRESSED_BYTES / self.partitions.len().max(1)).min(FILE_BLOCK_BYTES);
        for files in self.partitions.values_mut() {
            files.block_bytes = block_bytes;
        }
        // A seek moves the commit, and what a killed process wrote may be only in the page cache.
        Ok(self.sync()?)
    }

    fn revoked(&mut self, _: &[Partition], _: Revoke) -> Result<(), Failure> {
        self.fault.raise()?;
        Ok(self.write_out()?)
    }

    fn released(&mut self, partitions: &[Partition]) {
        for partition in partitions {
            let Some(mut files) = self.partitions.remove(partition) else { continue };
            // This keeps the next owner from repeating the dead letters that have been stored since the last flush.
            files.settle(partition);
            if let Err(error) = files.sync() {
                tracing::warn!("{error}");
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::directory_name;

    #[test]
    fn a_topic_name_is_one_harmless_path_component() {
        assert_eq!(directory_name("Orders.v2_eu-1"), "Orders.v2_eu-1");
        assert_eq!(directory_name(".."), "%2E.");
        assert_eq!(directory_name(".lock"), "%2Elock");
        assert_eq!(directory_name("/a/../%2F\0é"), "%2Fa%2F..%2F%252F%00%C3%A9");
    }
}
