use std::io::Write;

use lz4_flex::frame::{BlockMode, BlockSize, FrameEncoder, FrameInfo};

use super::*;
use crate::limits::KIB;

/// Stretches that compress, by references that cross lz4's blocks, around one that does not.
fn sample() -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(5);
    let mut noise = vec![0; 150 * KIB];
    random.fill(&mut noise);
    let repeats = noise[..1000].repeat(150);
    [&repeats[..], &noise, &repeats].concat()
}

fn inflate(codec: Codec, body: &[u8]) -> Result<Vec<u8>, BatchError> {
    let mut decompressor = Decompressor::default();
    decompressor.inflate(codec, body).map(|()| decompressor.output().to_vec())
}

fn lz4(frame: FrameInfo, bytes: &[u8]) -> Vec<u8> {
    let mut encoder = FrameEncoder::with_frame_info(frame, Vec::new());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn gzip(header: flate2::GzBuilder, bytes: &[u8]) -> Vec<u8> {
    let mut encoder = header.write(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn xerial(versions: [u8; 8], bytes: &[u8]) -> Vec<u8> {
    let mut stream = [*b"\x82SNAPPY\0", versions].concat();
    for chunk in bytes.chunks(32 * KIB) {
        let block = snap::raw::Encoder::new().compress_vec(chunk).unwrap();
        stream.extend((block.len() as u32).to_be_bytes());
        stream.extend(block);
    }
    stream
}

/// A stream that can be followed by another, and states no size.
fn stream(codec: Codec, bytes: &[u8]) -> Vec<u8> {
    match codec {
        Codec::None => bytes.to_vec(),
        Codec::Gzip => gzip(flate2::GzBuilder::new(), bytes),
        Codec::Snappy => xerial([0, 0, 0, 1, 0, 0, 0, 1], bytes),
        Codec::Lz4 => lz4(FrameInfo::new(), bytes),
        Codec::Zstd => zstd::encode_all(bytes, 1).unwrap(),
    }
}

#[test]
fn lz4_frames_with_every_option_are_read() {
    let sample = sample();
    for options in 0..32 {
        let on = |bit: u32| options >> bit & 1 == 1;
        let frame = FrameInfo::new()
            .block_mode(if on(0) { BlockMode::Linked } else { BlockMode::Independent })
            .block_size(if on(1) { BlockSize::Max4MB } else { BlockSize::Max64KB })
            .block_checksums(on(2))
            .content_checksum(on(3))
            .content_size(on(4).then_some(sample.len() as u64));
        assert!(inflate(Codec::Lz4, &lz4(frame, &sample)).unwrap() == sample, "options {options:05b}");
    }
}

#[test]
fn a_wrong_checksum_inside_a_stream_is_damage() {
    let lz4 = lz4(FrameInfo::new().block_checksums(true), b"value");
    let gzip = stream(Codec::Gzip, b"value");
    for (codec, body, at) in [(Codec::Lz4, &lz4, 6), (Codec::Lz4, &lz4, 12), (Codec::Gzip, &gzip, gzip.len() - 5)] {
        assert_eq!(inflate(codec, &patched(body.clone(), at, &[!body[at]])), Err(BatchError::Compression(codec)));
    }
}

#[test]
fn snappy_is_read_raw_or_framed_whatever_versions_it_claims() {
    let sample = sample();
    for body in [snap::raw::Encoder::new().compress_vec(&sample).unwrap(), xerial([1, 0, 0, 0, 1, 0, 0, 0], &sample)] {
        assert!(inflate(Codec::Snappy, &body).unwrap() == sample);
    }
}

#[test]
fn optional_gzip_headers_are_skipped() {
    let header = flate2::GzBuilder::new().extra([0, 1]).filename("name").comment("comment");
    assert_eq!(inflate(Codec::Gzip, &gzip(header, b"value")).unwrap(), b"value");
}

#[test]
fn streams_in_a_row_are_all_read_and_one_cut_short_is_damage() {
    let sample = sample();
    for codec in [Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd] {
        assert!(inflate(codec, &stream(codec, &sample).repeat(2)).unwrap() == sample.repeat(2), "{codec}");
        let short = stream(codec, &b"value".repeat(20));
        // Snappy's framing has no end mark, so its bare header is an empty stream.
        for end in (1..short.len()).filter(|end| (codec, *end) != (Codec::Snappy, 16)) {
            assert_eq!(inflate(codec, &short[..end]), Err(BatchError::Compression(codec)), "cut at {end}");
        }
    }
}

#[test]
fn output_reaches_the_limit_exactly_and_not_a_byte_more() {
    for codec in [Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd] {
        let mut body = stream(codec, &vec![7; MIB]).repeat(MAX_BATCH_BYTES / MIB);
        let mut decompressor = Decompressor::default();
        assert_eq!(decompressor.inflate(codec, &body), Ok(()));
        assert_eq!((decompressor.output().len(), decompressor.capacity()), (MAX_BATCH_BYTES, MAX_BATCH_BYTES));
        body.extend(stream(codec, &[7]));
        assert_eq!(decompressor.inflate(codec, &body), Err(BatchError::Expands(codec)));
        assert_eq!(decompressor.capacity(), 0);
    }
}

#[test]
fn a_false_size_gets_no_memory() {
    let mut decompressor = Decompressor::default();
    let snappy_of_4_mib = [0x80, 0x80, 0x80, 2, 0, 0];
    assert_eq!(decompressor.inflate(Codec::Snappy, &snappy_of_4_mib), Err(BatchError::Compression(Codec::Snappy)));
    let zstd_of_1_gib = [0x28, 0xb5, 0x2f, 0xfd, 0xa0, 0, 0, 0, 0x40, 1, 0, 0];
    assert_eq!(decompressor.inflate(Codec::Zstd, &zstd_of_1_gib), Err(BatchError::Expands(Codec::Zstd)));
    assert_eq!(decompressor.capacity(), 0);
}

#[test]
fn an_ordinary_buffer_is_kept_and_a_huge_one_given_back() {
    let mut decompressor = Decompressor::default();
    for (size, kept) in [(MIB, MIB), (10, MIB), (9 * MIB, 0)] {
        decompressor.inflate(Codec::Zstd, &stream(Codec::Zstd, &vec![7; size])).unwrap();
        assert_eq!(decompressor.output().len(), size);
        decompressor.trim();
        assert_eq!(decompressor.capacity(), kept);
    }
}
