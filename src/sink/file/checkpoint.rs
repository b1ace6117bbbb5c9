//! The file `.checkpoint`, which says where a partition resumes when its last line cannot.
//!
//! That is so for compressed files, for the results of a jq program, and once a record has been rejected.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::segment::SegmentName;
use super::{FileError, cannot};
use crate::sink::progress::Bookmark;

const VERSION: u32 = 1;

#[derive(PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct FileCheckpoint {
    version: u32,
    /// The name of the newest file.
    file: String,
    /// How much of that file is durable. The bookmark covers exactly these bytes.
    pub bytes: u64,
    #[serde(flatten)]
    pub bookmark: Bookmark,
}

impl FileCheckpoint {
    pub(super) fn new(name: SegmentName, bytes: u64, bookmark: Bookmark) -> Self {
        Self { version: VERSION, file: name.text(), bytes, bookmark }
    }

    pub(super) fn path(directory: &Path) -> PathBuf {
        directory.join(".checkpoint")
    }

    /// Returns the directory's checkpoint, if it has one, and the file that it names.
    pub(super) fn read(directory: &Path) -> Result<Option<(Self, SegmentName)>, FileError> {
        let path = Self::path(directory);
        let json = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            json => json.map_err(cannot("read", &path))?,
        };
        let checkpoint = serde_json::from_slice::<Self>(&json).ok().filter(|it| it.version == VERSION);
        let name = checkpoint.as_ref().and_then(|checkpoint| SegmentName::parse(&checkpoint.file));
        match checkpoint.zip(name) {
            Some(found) => Ok(Some(found)),
            None => Err(FileError::Checkpoint { path, what: "is damaged, or comes from a later version".into() }),
        }
    }

    /// Replaces the checkpoint. Until the directory is synced, a power cut may bring back the old one.
    pub(super) fn write(&self, directory: &Path) -> Result<(), FileError> {
        let draft = directory.join(".checkpoint.new");
        let mut json = serde_json::to_vec(self).expect("a checkpoint is plain data");
        json.push(b'\n');
        let mut file = File::create(&draft).map_err(cannot("create", &draft))?;
        file.write_all(&json).and_then(|()| file.sync_data()).map_err(cannot("write to", &draft))?;
        fs::rename(&draft, Self::path(directory)).map_err(cannot("rename", &draft))
    }
}
