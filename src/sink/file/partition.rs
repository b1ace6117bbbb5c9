//! One partition's directory: files named for their first offset, of which only the newest grows.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::{FileError, cannot, sync_directory, tail};
use crate::Partition;
use crate::sink::line;

pub(super) struct PartitionFiles {
    directory: PathBuf,
    newest: Option<Segment>,
    /// One past the last offset accepted.
    next: Option<i64>,
    /// Whether the path to the newest file may not survive a power cut yet.
    has_unsynced_name: bool,
}

struct Segment {
    path: PathBuf,
    bytes: u64,
    /// The length before this process's first write since the last sync.
    kept_bytes: u64,
    is_synced: bool,
}

impl PartitionFiles {
    /// Finds the newest file, cuts off a line that was left unfinished, and reads the offset of the last whole one.
    pub(super) fn recover(directory: PathBuf, partition: &Partition) -> Result<Self, FileError> {
        let Some(first) = newest_segment(&directory).map_err(cannot("list", &directory))? else {
            return Ok(Self { directory, newest: None, next: None, has_unsynced_name: false });
        };
        let path = directory.join(segment_name(first));
        let file = File::options().read(true).write(true).open(&path).map_err(cannot("open", &path))?;
        let length = file.metadata().map_err(cannot("read", &path))?.len();
        let bytes = tail::line_start(&file, length).map_err(cannot("read", &path))?;
        let next = if bytes == 0 {
            first
        } else {
            let mut prefix = vec![b'{'];
            line::push_place(&mut prefix, partition);
            let last = tail::last_offset(&file, bytes, &prefix).map_err(cannot("read", &path))?;
            last.and_then(|last| last.checked_add(1)).ok_or_else(|| FileError::Foreign(path.clone()))?
        };
        if bytes < length {
            file.set_len(bytes).map_err(cannot("trim", &path))?;
            tracing::info!("trimmed {} bytes of an unfinished line from {path:?}", length - bytes);
        }
        let newest = Segment { path, bytes, kept_bytes: bytes, is_synced: false };
        Ok(Self { directory, newest: Some(newest), next: Some(next), has_unsynced_name: true })
    }

    pub(super) fn next(&self) -> Option<i64> {
        self.next
    }

    pub(super) fn advance(&mut self, offset: i64) -> Result<(), FileError> {
        if let Some(next) = self.next.filter(|&next| offset < next) {
            return Err(FileError::WentBack { path: self.directory.clone(), offset, last: next - 1 });
        }
        self.next = Some(offset.saturating_add(1));
        Ok(())
    }

    /// Whether the next line needs a new file, once `buffered` more bytes are in this one.
    pub(super) fn is_full(&self, buffered: usize, roll_bytes: u64) -> bool {
        self.newest.as_ref().is_none_or(|newest| newest.bytes + buffered as u64 >= roll_bytes.max(1))
    }

    /// Starts a new file. Recovery reads only the newest, so the one before it is made durable first.
    pub(super) fn roll(&mut self, first: i64) -> Result<(), FileError> {
        self.sync()?;
        match self.newest {
            Some(_) if self.has_unsynced_name => sync_directory(&self.directory)?,
            Some(_) => {}
            None => fs::create_dir_all(&self.directory).map_err(cannot("create", &self.directory))?,
        }
        let path = self.directory.join(segment_name(first));
        File::create_new(&path).map_err(cannot("create", &path))?;
        self.newest = Some(Segment { path, bytes: 0, kept_bytes: 0, is_synced: false });
        self.has_unsynced_name = true;
        Ok(())
    }

    /// Moves `lines` to the newest file.
    pub(super) fn write(&mut self, lines: &mut Vec<u8>) -> Result<(), FileError> {
        let Some(newest) = self.newest.as_mut().filter(|_| !lines.is_empty()) else { return Ok(()) };
        newest.open()?.write_all(lines).map_err(cannot("write to", &newest.path))?;
        newest.bytes += lines.len() as u64;
        newest.is_synced = false;
        lines.clear();
        Ok(())
    }

    pub(super) fn sync(&mut self) -> Result<(), FileError> {
        let Some(newest) = self.newest.as_mut().filter(|newest| !newest.is_synced) else { return Ok(()) };
        let file = newest.open()?;
        if let Err(error) = file.sync_data() {
            // The kernel goes on serving pages that it failed to write, and a restart would take them for stored.
            let _ = file.set_len(newest.kept_bytes);
            return Err(cannot("sync", &newest.path)(error));
        }
        newest.kept_bytes = newest.bytes;
        newest.is_synced = true;
        Ok(())
    }

    /// Returns the partition's directory, the topic's and the root, if the caller has to sync them.
    pub(super) fn take_unsynced_directories(&mut self) -> impl Iterator<Item = PathBuf> {
        let count = if self.has_unsynced_name { 3 } else { 0 };
        self.has_unsynced_name = false;
        self.directory.ancestors().take(count).map(Path::to_owned)
    }
}

impl Segment {
    /// Never creates the file: if it was removed, its records are gone and must not be committed.
    fn open(&self) -> Result<File, FileError> {
        File::options().append(true).open(&self.path).map_err(cannot("open", &self.path))
    }
}

fn segment_name(first: i64) -> String {
    format!("{first:020}.jsonl")
}

fn newest_segment(directory: &Path) -> io::Result<Option<i64>> {
    let entries = match fs::read_dir(directory) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        entries => entries?,
    };
    let mut newest = None;
    for entry in entries {
        let name = entry?.file_name();
        let first = name.to_str().and_then(|name| name.strip_suffix(".jsonl")?.parse().ok());
        newest = newest.max(first.filter(|&first| first >= 0 && name == *segment_name(first)));
    }
    Ok(newest)
}
