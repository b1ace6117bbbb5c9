use super::*;
use crate::wire::Aborted;

#[derive(Clone, Copy)]
enum Entry {
    Plain,
    Data(i64),
    /// A control batch, with its key unless compaction has emptied it.
    Control(i64, Option<&'static [u8]>),
}

use Entry::{Control, Data, Plain};

const ABORT: Option<&[u8]> = Some(&[0, 0, 0, 0]);
const COMMIT: Option<&[u8]> = Some(&[0, 0, 0, 1]);

/// The offsets delivered from a log of one-record batches that starts at 10.
fn delivered(codec: Codec, aborted: &[(i64, i64)], log: &[Entry]) -> Result<Vec<i64>, BatchError> {
    let aborted = aborted.iter().map(|&(producer_id, first_offset)| Aborted { producer_id, first_offset });
    let mut filter = AbortFilter::new(aborted.collect());
    let mut delivered = Vec::new();
    for (offset, entry) in (10..).zip(log) {
        let mut builder = BatchBuilder::new(codec);
        let (id, flags, key) = match *entry {
            Plain => (-1, 0, COMMIT),
            Data(id) => (id, BatchHeader::TRANSACTIONAL, ABORT),
            Control(id, key) => (id, BatchHeader::TRANSACTIONAL | BatchHeader::CONTROL, key),
        };
        builder.base_offset = offset;
        builder.producer.id = id;
        builder.flags = flags;
        key.into_iter().for_each(|key| builder.push(0, Some(key), None, []));
        let batch = builder.finish();
        if !filter.skips(&header(&batch), &batch)? {
            delivered.push(offset);
        }
    }
    Ok(delivered)
}

#[test]
fn only_aborted_data_and_markers_are_hidden_whatever_the_order_of_the_list() {
    let log =
        [Data(1), Data(2), Plain, Control(1, ABORT), Data(1), Control(1, COMMIT), Data(1), Data(2), Control(1, ABORT)];
    for codec in [Codec::None, Codec::Zstd] {
        // The first transaction began before the fetch offset.
        assert_eq!(delivered(codec, &[(1, 16), (1, 3)], &log), Ok(vec![11, 12, 14, 17]));
        assert_eq!(delivered(codec, &[(1, 3), (1, 16)], &log), Ok(vec![11, 12, 14, 17]));
        assert_eq!(delivered(codec, &[], &log), Ok(vec![10, 11, 12, 14, 16, 17]));
    }
}

#[test]
fn only_an_abort_marker_ends_an_aborted_transaction() {
    let log = [Control(1, None), Data(1), Control(1, Some(&[0, 0, 0, 9])), Data(1), Control(1, ABORT), Data(1)];
    assert_eq!(delivered(Codec::None, &[(1, 0)], &log), Ok(vec![15]));
    assert_eq!(delivered(Codec::None, &[(1, 0)], &[Control(1, ABORT), Data(1)]), Ok(vec![11]));
}

#[test]
fn a_malformed_marker_is_an_error() {
    for key in [&[0, 0, 0][..], &[0xff, 0, 0, 0]] {
        assert_eq!(delivered(Codec::None, &[(1, 0)], &[Control(1, Some(key))]), Err(BatchError::Marker));
    }
}
