mod compression;
mod transactions;

use super::header::at;
use super::*;
use crate::record::Fields;
use crate::wire::tests::damaged;

/// Written by kafka-clients 4.4.0, one for each of `Codec::ALL`. See `batches_written_by_java_are_read`.
const JAVA: [&[u8]; 5] = [
    include_bytes!("java/none.bin"),
    include_bytes!("java/gzip.bin"),
    include_bytes!("java/snappy.bin"),
    include_bytes!("java/lz4.bin"),
    include_bytes!("java/zstd.bin"),
];

fn header(batch: &[u8]) -> BatchHeader {
    BatchHeader::parse(batch).unwrap().unwrap()
}

/// Reads one batch as a worker does, but for the checksum.
fn read<'a>(batch: &[u8], decompressor: &'a mut Decompressor) -> Result<Vec<Fields<'a>>, BatchError> {
    let Some(header) = BatchHeader::parse(batch)? else { return Ok(Vec::new()) };
    decompressor.inflate(header.codec(), header.body(batch))?;
    let mut walk = Walk::new(&header);
    let body = decompressor.output();
    std::iter::from_fn(|| walk.next(body).transpose()).collect()
}

fn offsets(batch: &[u8]) -> Result<Vec<i64>, BatchError> {
    Ok(read(batch, &mut Decompressor::default())?.iter().map(|record| record.offset).collect())
}

fn builder(base_offset: i64, count: usize) -> BatchBuilder {
    let mut builder = BatchBuilder::new(Codec::None);
    builder.base_offset = base_offset;
    (0..count).for_each(|_| builder.push(0, None, Some(b"value"), []));
    builder
}

fn patched(mut batch: Vec<u8>, at: usize, bytes: &[u8]) -> Vec<u8> {
    batch[at..at + bytes.len()].copy_from_slice(bytes);
    batch
}

#[test]
fn batches_written_by_java_are_read() {
    let mut decompressor = Decompressor::default();
    for (codec, batch) in Codec::ALL.into_iter().zip(JAVA) {
        assert_eq!((header(batch).codec(), header(batch).check_crc(batch)), (codec, Ok(())));
        // Long enough for several lz4 blocks and snappy chunks.
        let value = b"abcdefghij".repeat(if codec == Codec::None { 1 } else { 10_000 });
        let first = Fields {
            offset: 100,
            timestamp: 1_700_000_000_000,
            append_time: false,
            key: None,
            value: Some(&value),
            headers: &[],
        };
        let key = Some(&[][..]);
        let headers = &[2, b'h', 1, 2, b'h', 0];
        let second = Fields { offset: 101, timestamp: 1_600_000_000_000, key, value: None, headers, ..first };
        assert!(read(batch, &mut decompressor) == Ok(vec![first, second]), "{codec}");
    }
}

#[test]
fn the_builder_writes_what_java_writes() {
    let mut builder = builder(100, 0);
    builder.push(1_700_000_000_000, None, Some(b"abcdefghij"), []);
    builder.push(1_600_000_000_000, Some(b""), None, [(&b"h"[..], None), (b"h", Some(&b""[..]))]);
    assert_eq!(builder.finish(), JAVA[0]);
}

#[test]
fn random_records_come_back_in_every_codec() {
    let mut random = fastrand::Rng::with_seed(3);
    let mut decompressor = Decompressor::default();
    let pool: Vec<u8> = (0..20_000).map(|_| random.u8(..4)).collect();
    for codec in Codec::ALL.repeat(10) {
        let mut builder = BatchBuilder::new(codec);
        let mut expected = Vec::new();
        for _ in 0..random.usize(..30) {
            let mut field =
                || random.choice([0, 1, 63, 64, 8191, 8192, usize::MAX]).and_then(|length| pool.get(..length));
            let key = field();
            let value = field();
            let timestamp = random.i64(..) >> random.u32(..64);
            builder.next_delta += random.i32(0..9000);
            expected.push(Fields {
                offset: builder.next_delta.into(),
                timestamp,
                append_time: false,
                key,
                value,
                headers: &[],
            });
            builder.push(timestamp, key, value, []);
        }
        assert!(read(&builder.finish(), &mut decompressor) == Ok(expected), "{codec}");
    }
}

#[test]
fn compaction_leaves_the_next_offset_where_it_was() {
    for survivors in [0, 2] {
        let mut builder = builder(10, survivors);
        builder.next_delta = 5;
        let batch = builder.finish();
        assert_eq!((offsets(&batch), header(&batch).next_offset()), (Ok([10, 11][..survivors].to_vec()), 15));
    }
    let empty_but_compressed = patched(builder(10, 0).finish(), at::ATTRIBUTES, &[0, Codec::Lz4 as u8]);
    assert_eq!(offsets(&empty_but_compressed), Ok(vec![]));
}

#[test]
fn a_batch_cut_anywhere_is_a_partial_tail() {
    let batch = builder(0, 3).finish();
    (0..batch.len()).for_each(|end| assert_eq!(BatchHeader::parse(&batch[..end]), Ok(None), "{end}"));
    let followed = [&batch[..], &batch[..30]].concat();
    assert_eq!((offsets(&followed), header(&followed).check_crc(&followed)), (Ok(vec![0, 1, 2]), Ok(())));
}

#[test]
fn append_time_replaces_every_timestamp() {
    let mut builder = builder(0, 0);
    builder.flags = BatchHeader::APPEND_TIME;
    [5, 900, 70].into_iter().for_each(|timestamp| builder.push(timestamp, None, None, []));
    let mut decompressor = Decompressor::default();
    let records = read(&builder.finish(), &mut decompressor).unwrap();
    assert_eq!(Vec::from_iter(records.iter().map(|record| (record.timestamp, record.append_time))), [(900, true); 3]);
}

#[test]
fn every_covered_byte_counts_in_the_checksum() {
    for (at, byte) in JAVA[0].iter().enumerate().skip(at::ATTRIBUTES) {
        assert_eq!(header(JAVA[0]).check_crc(&patched(JAVA[0].to_vec(), at, &[!byte])), Err(BatchError::Crc));
    }
}

#[test]
fn a_bad_header_says_what_is_wrong() {
    let cases: [(usize, &[u8], BatchError); 13] = [
        (at::MAGIC, &[0], BatchError::Legacy(0)),
        (at::MAGIC, &[1], BatchError::Legacy(1)),
        (at::MAGIC, &[3], BatchError::Magic(3)),
        (at::LENGTH, &[0, 0, 0, 48], BatchError::TooSmall),
        (at::LENGTH, &[0xff], BatchError::TooSmall),
        (at::LENGTH, &[8], BatchError::TooLarge),
        (at::ATTRIBUTES, &[0, 5], BatchError::UnknownCodec(5)),
        (at::COUNT, &[0xff], BatchError::Count),
        (at::COUNT, &[0, 0, 0, 1], BatchError::Leftover),
        (at::COUNT, &[0, 0, 0, 3], BatchError::Record),
        (at::LAST_OFFSET_DELTA, &[0xff], BatchError::Offsets),
        (0, &[0xff], BatchError::Offsets),
        (0, &(i64::MAX - 1).to_be_bytes(), BatchError::Offsets),
    ];
    for (at, bytes, error) in cases {
        assert_eq!(offsets(&patched(builder(0, 2).finish(), at, bytes)), Err(error), "{bytes:?} at {at}");
    }
    // An old message can be shorter than today's header.
    assert_eq!(BatchHeader::parse(&patched(vec![0; 26], at::LENGTH, &[0, 0, 0, 14])), Err(BatchError::Legacy(0)));
}

#[test]
fn a_bad_record_says_what_is_wrong_and_spares_those_before_it() {
    use BatchError::{Headers, Record, RecordOffset};
    // Size, attributes, timestamp delta, offset delta, key, value and headers, in zigzag: 1 is null and 2 is one.
    let cases: [(&[u8], _); 15] = [
        (&[12, 0, 0, 2, 1, 1, 0], Ok(Some(1))),
        (&[14, 0, 0, 2, 1, 1, 0x80, 0], Ok(Some(1))),
        (&[1], Err(Record)),
        (&[0], Err(Record)),
        (&[14, 0, 0, 2, 1, 1, 0], Err(Record)),
        (&[10, 0, 0, 2, 1, 1, 0], Err(Record)),
        (&[14, 0, 0, 2, 1, 1, 0, 0], Err(Record)),
        (&[12, 0, 0, 2, 3, 1, 0], Err(Record)),
        (&[12, 0, 0, 2, 1, 4, 0, 0, 0], Err(Record)),
        (&[12, 0, 0, 2, 1, 1, 1], Err(Headers)),
        (&[16, 0, 0, 2, 1, 1, 4, 0, 0], Err(Headers)),
        (&[16, 0, 0, 2, 1, 1, 2, 1, 0], Err(Headers)),
        (&[12, 0, 0, 0, 1, 1, 0], Err(RecordOffset)),
        (&[12, 0, 0, 3, 1, 1, 0], Err(RecordOffset)),
        (&[12, 0, 0, 4, 1, 1, 0], Err(RecordOffset)),
    ];
    for (second, expected) in cases {
        let mut walk = Walk::new(&header(&builder(0, 2).finish()));
        let body = [&[12, 0, 0, 0, 1, 1, 0], second].concat();
        let mut next = || walk.next(&body).map(|record| record.map(|record| record.offset));
        assert_eq!((next(), next()), (Ok(Some(0)), expected), "{second:?}");
    }
}

#[test]
fn a_damaged_batch_yields_rising_offsets_or_an_error() {
    let mut random = fastrand::Rng::with_seed(4);
    let mut decompressor = Decompressor::default();
    for batch in JAVA {
        for _ in 0..2000 {
            let batch = damaged(batch, &mut random);
            if let Ok(records) = read(&batch, &mut decompressor) {
                assert!(records.is_sorted_by(|a, b| a.offset < b.offset));
                assert!(records.iter().all(|record| record.offset < header(&batch).next_offset()));
            }
            assert!(decompressor.capacity() <= crate::limits::KEPT_INFLATE_BYTES);
        }
    }
}
