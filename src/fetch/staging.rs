//! The small buffer in which a lane gathers the framing of a reply.

use crate::limits::STAGING_BYTES;

/// Bytes that have been read and not yet decoded.
pub(super) struct Staging {
    bytes: Vec<u8>,
    start: usize,
    end: usize,
}

impl Default for Staging {
    fn default() -> Self {
        Self { bytes: vec![0; STAGING_BYTES], start: 0, end: 0 }
    }
}

impl Staging {
    pub(super) fn filled(&self) -> &[u8] {
        &self.bytes[self.start..self.end]
    }

    /// Drops the first `count` of the filled bytes.
    pub(super) fn consume(&mut self, count: usize) {
        self.start += count;
    }

    /// The space after the filled bytes. The buffer grows only for an item that is larger than all of it.
    pub(super) fn space(&mut self) -> &mut [u8] {
        self.bytes.copy_within(self.start..self.end, 0);
        self.end -= self.start;
        self.start = 0;
        if self.end == self.bytes.len() {
            self.bytes.resize(2 * self.end, 0);
        }
        &mut self.bytes[self.end..]
    }

    /// Counts the first `count` bytes of the space as filled.
    pub(super) fn fill(&mut self, count: usize) {
        self.end += count;
    }
}
