//! The fuzz targets. They need private items, so `--cfg pinlane_fuzz` makes this folder a module of the library.
#![allow(missing_docs)]

mod batches;
mod formats;
mod group;
mod metadata;
mod replies;
mod text;

use crate::limits::{KIB, MAX_BATCH_BYTES, MIB};
use crate::wire::Codec;

pub struct Target {
    pub name: &'static str,
    pub run: fn(&[u8]),
    /// One input may hold this much memory at once, and `bytes_per_byte` more for each of its own bytes.
    pub fixed_bytes: usize,
    pub bytes_per_byte: usize,
}

const fn target(name: &'static str, run: fn(&[u8]), fixed_bytes: usize, bytes_per_byte: usize) -> Target {
    Target { name, run, fixed_bytes, bytes_per_byte }
}

/// One decompressed batch, and the decoders' own state.
const INFLATED: usize = MAX_BATCH_BYTES + MIB;

/// The most JSON that one value may become, in a buffer that grows by doubling.
const DECODED: usize = 50 * MIB;

pub static TARGETS: &[Target] = &[
    target("reply", replies::whole, 4 * KIB, 64),
    target("fetch", replies::fetch, 4 * KIB, 256),
    target("stripes", crate::fetch::fuzz::join, 2 * MIB, 0),
    target("batch", batches::read, INFLATED, 64),
    target("gzip", |input| batches::inflate(Codec::Gzip, input), INFLATED, 0),
    target("snappy", |input| batches::inflate(Codec::Snappy, input), 256 * KIB, 128),
    target("lz4", |input| batches::inflate(Codec::Lz4, input), INFLATED, 0),
    target("zstd", |input| batches::inflate(Codec::Zstd, input), INFLATED, 0),
    target("group", group::assign, 64 * KIB, 128),
    target("metadata", metadata::decode, 1024 * KIB, 4096),
    target("toml", |input| text::config("input.toml", input), 16 * MIB, 1024),
    target("properties", |input| text::config("input.properties", input), 16 * MIB, 1024),
    target("exec", text::exec, 16 * KIB, 64),
    target("admin", text::admin, 4 * KIB, 8),
    target("avro", formats::avro, DECODED, 256),
    target("framing", formats::framing, DECODED, 256),
    target("write", formats::write, 16 * KIB, 64),
];
