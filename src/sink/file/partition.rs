//! One partition's directory: files named for their first offset, of which only the newest grows.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::checkpoint::FileCheckpoint;
use super::keys::FileCompression;
use super::segment::{Segment, SegmentName};
use super::{FileError, cannot, sync_directory, tail};
use crate::Partition;
use crate::sink::line;
use crate::sink::progress::{Bookmark, StoreProgress};

pub(super) struct PartitionFiles {
    directory: PathBuf,
    /// How new files are compressed.
    compression: FileCompression,
    /// How many bytes of lines are compressed together.
    pub block_bytes: usize,
    newest: Option<Segment>,
    progress: StoreProgress,
    /// Once this is true it stays so for the directory, whatever the settings become.
    keeps_checkpoint: bool,
    /// What the directory's checkpoint says.
    checkpoint: Option<FileCheckpoint>,
    /// Whether the path to the newest file may not survive a power cut yet.
    has_unsynced_name: bool,
}

impl PartitionFiles {
    /// Finds the newest file, cuts off what was left unfinished, and learns where to resume.
    pub(super) fn recover(
        directory: PathBuf,
        partition: &Partition,
        compression: FileCompression,
        has_jq: bool,
    ) -> Result<Self, FileError> {
        let names = SegmentName::all_in(&directory).map_err(cannot("list", &directory))?;
        let checkpoint = FileCheckpoint::read(&directory)?;
        let (newest, bookmark) = match &checkpoint {
            Some((checkpoint, name)) => {
                (resume_at_checkpoint(&directory, &names, *name, checkpoint.bytes)?, checkpoint.bookmark.clone())
            }
            None => {
                let newest = names.iter().max_by_key(|name| (name.first, name.compression != FileCompression::None));
                let is_compressed = newest.is_some_and(|name| name.compression != FileCompression::None);
                if is_compressed && compression != FileCompression::None {
                    let what = "is missing, and the newest file is compressed".into();
                    return Err(FileError::Checkpoint { path: FileCheckpoint::path(&directory), what });
                }
                resume_at_last_line(&directory, &names, partition)?
            }
        };
        Ok(Self {
            directory,
            compression,
            block_bytes: 0,
            has_unsynced_name: newest.is_some(),
            newest,
            progress: StoreProgress::resume(&bookmark),
            keeps_checkpoint: checkpoint.is_some() || has_jq || compression != FileCompression::None,
            checkpoint: checkpoint.map(|(checkpoint, _)| checkpoint),
        })
    }

    pub(super) fn progress(&self) -> &StoreProgress {
        &self.progress
    }

    pub(super) fn check_order(&self, offset: i64) -> Result<(), FileError> {
        match self.progress.next() {
            Some(next) if offset < next && !self.progress.is_replayed(offset) => {
                Err(FileError::WentBack { path: self.directory.clone(), offset, last: next - 1 })
            }
            _ => Ok(()),
        }
    }

    pub(super) fn accept(&mut self, offset: i64) {
        self.progress.accept(offset);
    }

    /// Notes that the record has failed. The last line could soon lie past it, so a checkpoint takes over first.
    pub(super) fn reject(&mut self, offset: i64) -> Result<(), FileError> {
        self.progress.reject(offset);
        if self.keeps_checkpoint {
            return Ok(());
        }
        self.keeps_checkpoint = true;
        if self.newest.is_some() {
            self.sync()?;
            sync_directory(&self.directory)?;
        }
        Ok(())
    }

    /// Notes that delivery has reached `position`. A step back is left for `check_order` to find.
    pub(super) fn pass(&mut self, position: i64) {
        if self.keeps_checkpoint && Some(position) >= self.progress.next() {
            self.progress.advance(position);
        }
    }

    pub(super) fn settle(&mut self, partition: &Partition) {
        self.progress.settle(partition);
    }

    /// Whether the next line needs a new file, once `buffered` more bytes of lines are in this one.
    pub(super) fn is_full(&self, buffered: usize, roll_bytes: u64) -> bool {
        let Some(newest) = self.newest.as_ref().filter(|it| it.name.compression == self.compression) else {
            return true;
        };
        let has_lines = newest.begun.is_some() || buffered > 0;
        let growth = if self.compression == FileCompression::None { buffered as u64 } else { 0 };
        has_lines && newest.bytes + growth >= roll_bytes
    }

    /// The new file is begun at once, though it is empty. That shows a reader that the one before it is finished.
    pub(super) fn roll_if_older_than(&mut self, age: Duration) -> Result<(), FileError> {
        let begun = self.newest.as_ref().and_then(|newest| newest.begun);
        let is_old = begun.is_some_and(|begun| begun.elapsed().is_ok_and(|elapsed| elapsed >= age));
        self.progress.next().filter(|_| is_old).map_or(Ok(()), |next| self.roll(next))
    }

    /// Starts a new file. Recovery reads only the newest, so the one before it is made durable first.
    pub(super) fn roll(&mut self, first: i64) -> Result<(), FileError> {
        match self.newest.take() {
            Some(mut previous) if previous.begun.is_some() => {
                previous.sync()?;
                if self.has_unsynced_name {
                    sync_directory(&self.directory)?;
                }
            }
            Some(empty) => fs::remove_file(&empty.path).map_err(cannot("remove", &empty.path))?,
            None => fs::create_dir_all(&self.directory).map_err(cannot("create", &self.directory))?,
        }
        let name = SegmentName { first, compression: self.compression };
        if self.keeps_checkpoint {
            // The checkpoint names the file before it exists, so that no file is ever newer than the checkpoint.
            self.pass(first);
            self.write_checkpoint(name, 0)?;
            sync_directory(&self.directory)?;
        }
        self.newest = Some(Segment::create(&self.directory, name)?);
        self.has_unsynced_name = true;
        Ok(())
    }

    /// Moves `lines` to the newest file.
    pub(super) fn write(&mut self, lines: &mut Vec<u8>) -> Result<(), FileError> {
        let Some(newest) = self.newest.as_mut().filter(|_| !lines.is_empty()) else { return Ok(()) };
        newest.append(lines, self.block_bytes)?;
        lines.clear();
        Ok(())
    }

    /// Makes durable the lines of all accepted records, which `write` must have been given.
    pub(super) fn sync(&mut self) -> Result<(), FileError> {
        let Some(newest) = &mut self.newest else { return Ok(()) };
        newest.sync()?;
        let name = newest.name;
        let bytes = newest.bytes;
        if !self.keeps_checkpoint {
            return Ok(());
        }
        // A checkpoint must not outlive the name of the file whose bytes it counts.
        if self.has_unsynced_name {
            sync_directory(&self.directory)?;
        }
        self.write_checkpoint(name, bytes)
    }

    fn write_checkpoint(&mut self, name: SegmentName, bytes: u64) -> Result<(), FileError> {
        let checkpoint = FileCheckpoint::new(name, bytes, self.progress.bookmark());
        if self.checkpoint.as_ref() != Some(&checkpoint) {
            checkpoint.write(&self.directory)?;
            self.checkpoint = Some(checkpoint);
        }
        Ok(())
    }

    /// Returns the partition's directory, the topic's and the root, if the caller has to sync them.
    pub(super) fn take_unsynced_directories(&mut self) -> impl Iterator<Item = PathBuf> {
        let count = if self.has_unsynced_name { 3 } else { 0 };
        self.has_unsynced_name = false;
        self.directory.ancestors().take(count).map(Path::to_owned)
    }
}

/// Returns no file if the one that the checkpoint names has been moved away. The next record then begins another.
fn resume_at_checkpoint(
    directory: &Path,
    names: &[SegmentName],
    name: SegmentName,
    bytes: u64,
) -> Result<Option<Segment>, FileError> {
    let mismatch = |what: String| FileError::Checkpoint { path: FileCheckpoint::path(directory), what };
    if let Some(newer) = names.iter().find(|other| other.first > name.first) {
        return Err(mismatch(format!("is older than {}", newer.text())));
    }
    if !names.contains(&name) {
        return Ok(None);
    }
    let path = directory.join(name.text());
    if bytes == 0 {
        fs::remove_file(&path).map_err(cannot("remove", &path))?;
        return Segment::create(directory, name).map(Some);
    }
    if fs::metadata(&path).map_err(cannot("read", &path))?.len() < bytes {
        return Err(mismatch(format!("counts more bytes than {} has", name.text())));
    }
    Segment::resume(directory, name, bytes).map(Some)
}

/// Compressed files count for nothing here. Without a checkpoint, they are older files that a user has compressed.
fn resume_at_last_line(
    directory: &Path,
    names: &[SegmentName],
    partition: &Partition,
) -> Result<(Option<Segment>, Bookmark), FileError> {
    let plain = names.iter().filter(|name| name.compression == FileCompression::None);
    let Some(&name) = plain.max_by_key(|name| name.first) else { return Ok((None, Bookmark::default())) };
    let path = directory.join(name.text());
    let file = File::open(&path).map_err(cannot("open", &path))?;
    let length = file.metadata().map_err(cannot("read", &path))?.len();
    let bytes = tail::line_start(&file, length).map_err(cannot("read", &path))?;
    let next = if bytes == 0 {
        name.first
    } else {
        let mut prefix = vec![b'{'];
        line::push_place(&mut prefix, partition);
        let last = tail::last_offset(&file, bytes, &prefix).map_err(cannot("read", &path))?;
        last.and_then(|last| last.checked_add(1)).ok_or_else(|| FileError::Foreign(path.clone()))?
    };
    Ok((Some(Segment::resume(directory, name, bytes)?), Bookmark { next: Some(next), rejected: Vec::new() }))
}
