//! One file of a partition. Its name gives its first offset and its compression.
//!
//! A compressed file is a series of whole gzip members or zstd frames, which readers take for one stream. So it can be
//! read while it grows, and cut back to any length that it has had.

use std::fs::{self, File};
use std::io::{self, Write};
use std::mem;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use flate2::write::GzEncoder;

use super::keys::FileCompression;
use super::{FileError, cannot};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct SegmentName {
    pub first: i64,
    pub compression: FileCompression,
}

impl SegmentName {
    pub(super) fn parse(text: &str) -> Option<Self> {
        let first = text.split_once('.')?.0.parse().ok().filter(|&first| first >= 0)?;
        let compressions = [FileCompression::None, FileCompression::Gzip, FileCompression::Zstd];
        compressions.map(|compression| Self { first, compression }).into_iter().find(|name| name.text() == text)
    }

    pub(super) fn text(self) -> String {
        let suffix = match self.compression {
            FileCompression::None => "",
            FileCompression::Gzip => ".gz",
            FileCompression::Zstd => ".zst",
        };
        format!("{:020}.jsonl{suffix}", self.first)
    }

    pub(super) fn all_in(directory: &Path) -> io::Result<Vec<Self>> {
        let entries = match fs::read_dir(directory) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries?,
        };
        let mut names = Vec::new();
        for entry in entries {
            names.extend(entry?.file_name().to_str().and_then(Self::parse));
        }
        Ok(names)
    }
}

pub(super) struct Segment {
    pub name: SegmentName,
    pub path: PathBuf,
    pub bytes: u64,
    /// When it got its first line, if it has one.
    pub begun: Option<SystemTime>,
    /// Lines that wait to be compressed together.
    block: Vec<u8>,
    /// The length before this process's first write since the last sync.
    kept_bytes: u64,
    is_synced: bool,
}

impl Segment {
    pub(super) fn create(directory: &Path, name: SegmentName) -> Result<Self, FileError> {
        let path = directory.join(name.text());
        // Readers refuse a compressed file of no bytes.
        let empty = compress(name.compression, &[]).map_err(cannot("compress", &path))?;
        File::create_new(&path).and_then(|mut file| file.write_all(&empty)).map_err(cannot("create", &path))?;
        let bytes = empty.len() as u64;
        Ok(Self { name, path, bytes, begun: None, block: Vec::new(), kept_bytes: 0, is_synced: false })
    }

    /// Goes on with a file of which the first `bytes` are good, and cuts off the rest.
    pub(super) fn resume(directory: &Path, name: SegmentName, bytes: u64) -> Result<Self, FileError> {
        let path = directory.join(name.text());
        let file = File::options().write(true).open(&path).map_err(cannot("open", &path))?;
        let metadata = file.metadata().map_err(cannot("read", &path))?;
        if bytes < metadata.len() {
            file.set_len(bytes).map_err(cannot("trim", &path))?;
            tracing::info!("trimmed {} unfinished bytes from {path:?}", metadata.len() - bytes);
        }
        let empty = compress(name.compression, &[]).map_err(cannot("compress", &path))?;
        // Some file systems keep no time of creation.
        let begun = (bytes > empty.len() as u64).then(|| metadata.created().unwrap_or_else(|_| SystemTime::now()));
        Ok(Self { name, path, bytes, begun, block: Vec::new(), kept_bytes: bytes, is_synced: false })
    }

    /// Appends lines. Compressed ones reach the file once there are `block_bytes` of them, or at the next sync.
    pub(super) fn append(&mut self, lines: &[u8], block_bytes: usize) -> Result<(), FileError> {
        self.begun.get_or_insert_with(SystemTime::now);
        self.is_synced = false;
        if self.name.compression == FileCompression::None {
            return self.write(lines);
        }
        self.block.extend_from_slice(lines);
        if self.block.len() >= block_bytes { self.write_block() } else { Ok(()) }
    }

    pub(super) fn sync(&mut self) -> Result<(), FileError> {
        if self.is_synced {
            return Ok(());
        }
        if !self.block.is_empty() {
            self.write_block()?;
        }
        let file = self.open()?;
        if let Err(error) = file.sync_data() {
            // The kernel goes on serving pages that it failed to write, and a restart would take them for stored.
            let _ = file.set_len(self.kept_bytes);
            return Err(cannot("sync", &self.path)(error));
        }
        self.kept_bytes = self.bytes;
        self.is_synced = true;
        Ok(())
    }

    fn write_block(&mut self) -> Result<(), FileError> {
        let block = mem::take(&mut self.block);
        let compressed = compress(self.name.compression, &block).map_err(cannot("compress", &self.path))?;
        self.write(&compressed)
    }

    fn write(&mut self, bytes: &[u8]) -> Result<(), FileError> {
        self.open()?.write_all(bytes).map_err(cannot("write to", &self.path))?;
        self.bytes += bytes.len() as u64;
        Ok(())
    }

    /// Never creates the file: if it was removed, its records are gone and must not be committed.
    fn open(&self) -> Result<File, FileError> {
        File::options().append(true).open(&self.path).map_err(cannot("open", &self.path))
    }
}

/// Makes one whole gzip member or zstd frame.
fn compress(compression: FileCompression, lines: &[u8]) -> io::Result<Vec<u8>> {
    match compression {
        FileCompression::None => Ok(lines.to_vec()),
        FileCompression::Gzip => {
            let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::default());
            encoder.write_all(lines)?;
            encoder.finish()
        }
        FileCompression::Zstd => {
            let mut compressor = zstd::bulk::Compressor::new(zstd::DEFAULT_COMPRESSION_LEVEL)?;
            compressor.include_checksum(true)?;
            compressor.compress(lines)
        }
    }
}
