//! Record batches and their compression.

use std::hint::black_box;

use crate::ids::TopicPartition;
use crate::limits::MAX_BATCH_BYTES;
use crate::wire::{AbortFilter, Aborted, BatchBuilder, BatchError, BatchHeader, Codec, Decompressor, Walk};
use crate::{Partition, Record};

pub(super) fn partition() -> Partition {
    Partition::new(TopicPartition { topic: "orders".into(), index: 0 }, 0)
}

/// Reads batches as a worker does with `check.crcs=false`, so that damage reaches the records.
pub(super) fn read(input: &[u8]) {
    let _ = black_box(walk(input));
}

fn walk(mut bytes: &[u8]) -> Result<(), BatchError> {
    let aborted = [(0, 0), (1, 3), (-1, 100)].map(|(producer_id, first_offset)| Aborted { producer_id, first_offset });
    let (mut filter, mut decompressor, partition) =
        (AbortFilter::new(aborted.into()), Decompressor::default(), partition());
    while let Some(header) = BatchHeader::parse(bytes)? {
        let _ = black_box(header.check_crc(bytes));
        if !filter.skips(&header, bytes)? {
            let mut body = header.body(bytes);
            if header.codec() != Codec::None {
                decompressor.inflate(header.codec(), body)?;
                body = decompressor.output();
            }
            let (mut walk, mut least) = (Walk::new(&header), header.base_offset);
            while let Some(fields) = walk.next(body)? {
                assert!((least..header.next_offset()).contains(&fields.offset));
                least = fields.offset + 1;
                black_box(Record { partition: &partition, fields }.headers().count());
            }
            decompressor.trim();
        }
        bytes = &bytes[header.size..];
    }
    Ok(())
}

/// Whatever an input does to a decompressor, the next good batch must come out whole.
pub(super) fn inflate(codec: Codec, input: &[u8]) {
    static GOOD: std::sync::OnceLock<Vec<u8>> = std::sync::OnceLock::new();
    const VALUE: &[u8] = &[7; 100];
    let good = GOOD.get_or_init(|| {
        let mut builder = BatchBuilder::new(codec);
        builder.push(0, None, Some(VALUE), []);
        builder.finish()
    });
    let mut decompressor = Decompressor::default();
    let result = decompressor.inflate(codec, input);
    assert!(decompressor.capacity() <= MAX_BATCH_BYTES);
    assert!(result.is_ok() || decompressor.output().is_empty());

    let header = BatchHeader::parse(good).unwrap().unwrap();
    decompressor.inflate(codec, header.body(good)).unwrap();
    assert_eq!(Walk::new(&header).next(decompressor.output()).unwrap().unwrap().value, Some(VALUE));
}
