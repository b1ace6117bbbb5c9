//! Every fixed limit, with its reason.

pub(crate) const KIB: usize = 1 << 10;
pub(crate) const MIB: usize = 1 << 20;

// Wire

/// The largest batch, as fetched and again as decompressed. Far above any broker's default, and small enough that a
/// decompression bomb cannot take the process down.
pub(crate) const MAX_BATCH_BYTES: usize = 128 * MIB;

/// The largest reply to a Fetch. It is never held in one piece, so this only tells a size from bytes that are not one.
pub(crate) const MAX_FETCH_REPLY_BYTES: usize = 1024 * MIB;

// Connections

// Configuration

// Groups

// Engine

// Producer

// Binary
