use std::ops::Range;
use std::sync::LazyLock;

use super::*;
use crate::ids::Position;

static ORDERS: LazyLock<TopicPartition> = LazyLock::new(|| TopicPartition { topic: "orders".into(), index: 3 });

fn scope(offset: i64) -> MapScope<'static> {
    MapScope { cluster_id: "east", group_id: "billing", partition: &ORDERS, topic_id: TopicId([7; 16]), offset }
}

fn finished(runs: impl IntoIterator<Item = (Range<i64>, i32)>) -> FinishedOffsets {
    let mut finished = FinishedOffsets::default();
    for (offsets, epoch) in runs {
        finished.push(offsets, epoch);
    }
    finished
}

fn example() -> FinishedOffsets {
    finished([(101..150, 4), (151..160, 4), (160..200, 5), (9000..9001, 5)])
}

fn random_runs(random: &mut fastrand::Rng, first: i64, count: usize) -> FinishedOffsets {
    let longest_hole = 1 << random.u32(..20);
    let longest_run = 1 << random.u32(..20);
    let mut finished = FinishedOffsets::default();
    let mut next = first;
    let mut epoch = -1;
    for _ in 0..count {
        let start = next + random.i64(0..=longest_hole);
        next = start + random.i64(1..=longest_run);
        epoch += i32::from(random.u8(..50) == 0);
        finished.push(start..next, epoch);
    }
    finished
}

#[test]
fn stored_maps_keep_their_meaning() {
    let sparse = finished([(101..150, 4), (151..400, 4), (401..402, 4)]);
    let stored = [
        ("pinlane:1:bHzwkIUg5yLFRQIBCDsKAQoGAAAAGAAAhn9fAg", example()),
        ("pinlane:1:gRJmCZ2YZSKuAgEBCAAGAwDx5Q", sparse),
    ];
    let written = stored.each_ref().map(|(_, finished)| scope(100).encode(finished, METADATA_CHARS));
    assert_eq!(written, stored.each_ref().map(|(text, _)| *text));
    for (text, finished) in stored {
        assert_eq!(scope(100).decode(text), Some(finished));
    }
}

#[test]
fn a_map_is_read_as_written() {
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let first = random.i64(0..1 << 50);
        let count = random.usize(1..300);
        let finished = random_runs(&mut random, first, count);
        let text = scope(first).encode(&finished, METADATA_CHARS);
        assert_eq!(scope(first).decode(&text), Some(finished), "seed {seed}");
    }
}

#[test]
fn nothing_is_written_unless_something_beyond_the_commit_is_finished() {
    assert_eq!(scope(9001).encode(&example(), METADATA_CHARS), "");
    assert_eq!(scope(20_000).encode(&example(), METADATA_CHARS), "");
    let later = scope(170).decode(&scope(170).encode(&example(), METADATA_CHARS));
    assert_eq!(later, Some(finished([(170..200, 5), (9000..9001, 5)])));
}

#[test]
fn a_map_is_void_for_any_other_commit() {
    let own = scope(100);
    let text = own.encode(&example(), METADATA_CHARS);
    let others = [
        scope(99),
        scope(101),
        MapScope { cluster_id: "west", ..own },
        MapScope { group_id: "audit", ..own },
        MapScope { topic_id: TopicId([8; 16]), ..own },
        MapScope { partition: &TopicPartition { topic: "orders".into(), index: 4 }, ..own },
        MapScope { partition: &TopicPartition { topic: "east.orders".into(), index: 3 }, ..own },
    ];
    for other in others {
        assert_eq!(other.decode(&text), None);
    }
}

#[test]
fn text_that_is_foreign_cut_short_or_altered_is_no_map() {
    let text = scope(100).encode(&example(), METADATA_CHARS);
    for length in 0..text.len() {
        assert_eq!(scope(100).decode(&text[..length]), None);
        let mut altered = text.clone().into_bytes();
        altered[length] = if altered[length] == b'A' { b'B' } else { b'A' };
        assert_eq!(scope(100).decode(str::from_utf8(&altered).unwrap()), None);
    }
    // Parallel Consumer, Kafka Streams, a host name, and a later version.
    for foreign in ["bAAFHg==", "AgAAAYrK3mUA", "consumer-7.é", &text.replace(":1:", ":2:")] {
        assert_eq!(scope(100).decode(foreign), None);
    }
}

#[test]
fn a_record_that_a_truncation_has_replaced_is_not_finished() {
    assert!(example().covers(Position { offset: 170, epoch: 5 }));
    assert!(!example().covers(Position { offset: 170, epoch: 6 }));
    assert!(!example().covers(Position { offset: 150, epoch: 4 }));
}

#[test]
fn a_map_that_is_too_long_loses_only_its_top() {
    for seed in 0..20 {
        let mut random = fastrand::Rng::with_seed(seed);
        let whole = random_runs(&mut random, 0, 5000);
        let text = scope(0).encode(&whole, 500);
        assert!((400..=500).contains(&text.len()), "seed {seed}: {}", text.len());
        let kept: Vec<_> = scope(0).decode(&text).unwrap().runs_from(0).collect();
        assert_eq!(kept, whole.runs_from(0).take(kept.len()).collect::<Vec<_>>(), "seed {seed}");
    }
    assert_eq!(scope(100).encode(&example(), 10), "");
}

#[test]
fn a_load_that_fits_is_never_cut_however_it_finishes() {
    const LIMIT: usize = 600;
    for seed in 0..100 {
        let mut random = fastrand::Rng::with_seed(seed);
        let longest_stretch = 1 << random.u32(..8);
        let longest_gap = 1 << random.u32(..30);
        let mut stretches = Vec::new();
        let mut load = MapLoad { records: 0, stretches: 0, span: 1, epochs: 1 };
        loop {
            let start = load.span + random.u64(0..longest_gap);
            let length = random.u64(1..=longest_stretch);
            let records = load.records + length;
            let next = MapLoad { records, stretches: load.stretches + 1, span: start + length + 1, epochs: 1 };
            if !next.fits(LIMIT) {
                break;
            }
            stretches.push(start as i64..(start + length) as i64);
            load = next;
        }
        for share_finished in [0.0, 0.1, 0.5, 0.9] {
            let mut finished = FinishedOffsets::default();
            let mut next = 0;
            for stretch in &stretches {
                let is_begun = random.f64() < share_finished;
                finished.push(next..if is_begun { random.i64(stretch.clone()) + 1 } else { stretch.start }, 0);
                next = stretch.end;
            }
            finished.push(next..load.span as i64, 0);
            assert_eq!(scope(0).decode(&scope(0).encode(&finished, LIMIT)), Some(finished), "seed {seed}");
        }
    }
}

#[test]
fn any_bytes_under_a_good_checksum_are_read_without_a_panic() {
    let mut random = fastrand::Rng::with_seed(1);
    let good = BASE64.decode(&scope(100).encode(&example(), METADATA_CHARS)[PREFIX.len()..]).unwrap();
    let mut accepted = 0;
    for _ in 0..5000 {
        let mut body = good[CHECKSUM_BYTES..].to_vec();
        for _ in 0..random.usize(1..4) {
            let place = random.usize(..body.len());
            body[place] = random.u8(..);
        }
        let scope = scope(if random.bool() { 100 } else { i64::MAX - 9000 });
        if let Some(finished) = scope.decode(&scope.seal(&body)) {
            assert!(finished.runs_from(0).all(|run| run.offsets.start >= scope.offset));
            accepted += 1;
        }
    }
    assert!((1..5000).contains(&accepted));
}
