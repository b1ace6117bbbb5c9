//! The decoders' fixed limits, each with its reason.

use std::time::Duration;

use crate::limits::MIB;

/// How deep a value may nest. Decoding recurses, and Protobuf's own libraries stop at the same depth.
pub(super) const MAX_NESTING: usize = 100;

/// The most JSON that one key or value may become. A few bytes of Avro can stand for a billion nulls.
pub(super) const MAX_JSON_BYTES: usize = 16 * MIB;

/// The largest Protobuf message. It is decoded into a tree, which can be a hundred times its size.
pub(super) const MAX_PROTOBUF_BYTES: usize = 4 * MIB;

/// The longest decimal, about 2,400 digits. The time to write one grows with the square of its length.
pub(super) const MAX_DECIMAL_BYTES: usize = 1024;

/// The most text in one schema and all that it refers to, and the most schemas among those.
pub(super) const MAX_SCHEMA_BYTES: usize = 4 * MIB;
pub(super) const MAX_REFERENCES: usize = 200;

/// How many schemas are kept, and how much text they may come from. Beyond that the oldest are fetched again.
pub(super) const CACHED_SCHEMAS: usize = 1000;
pub(super) const CACHED_SCHEMA_BYTES: usize = 2 * MAX_SCHEMA_BYTES;

/// How many schemas a decoder finds without taking a lock.
pub(super) const RECENT_SCHEMAS: usize = 16;

/// How many schemas are fetched at once, each on its own thread.
pub(super) const MAX_FETCHES: usize = 8;

/// How long a worker waits for a new schema before it turns to its other partitions.
pub(super) const FETCH_PATIENCE: Duration = Duration::from_secs(1);

/// How soon a record that is held is tried again. That costs a lookup in the cache.
pub(super) const HELD_RECORD_DELAY: Duration = Duration::from_millis(250);

/// How long the registry is left alone after a failed fetch. An id that it lacks may be registered by then.
pub(super) const REFETCH_DELAY: Duration = Duration::from_secs(1);
