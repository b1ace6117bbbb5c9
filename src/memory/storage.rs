//! The bytes of a block.
//!
//! An allocator keeps what a thread has freed for that thread, so the process could hold a worker's budget once for
//! each fetcher. Large blocks are therefore mapped, and go back to the system when the pool lets go of them.

use std::ops::{Deref, DerefMut};

use memmap2::{MmapMut, MmapOptions};

use crate::limits::KIB;

/// From this size on, the pool's sizes are whole pages.
const MAPPED_BYTES: usize = 32 * KIB;

pub(super) enum Storage {
    Heap(Box<[u8]>),
    Mapped(MmapMut),
}

impl Storage {
    pub(super) fn new(len: usize) -> Self {
        // The system limits the number of mappings, which a very large `run.memory` could reach.
        let mapped = (len >= MAPPED_BYTES).then(|| MmapOptions::new().len(len).populate().map_anon().ok()).flatten();
        mapped.map_or_else(|| Self::Heap(vec![0; len].into()), Self::Mapped)
    }
}

impl Default for Storage {
    fn default() -> Self {
        Self::Heap(Box::default())
    }
}

impl Deref for Storage {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Heap(bytes) => bytes,
            Self::Mapped(bytes) => bytes,
        }
    }
}

impl DerefMut for Storage {
    fn deref_mut(&mut self) -> &mut [u8] {
        match self {
            Self::Heap(bytes) => bytes,
            Self::Mapped(bytes) => bytes,
        }
    }
}
