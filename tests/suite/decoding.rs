//! Records as other people's producers write them, and batches that no producer should.

use std::io::Write;

use pinlane::status::Waiting;
use pinlane::testing::Cluster;
use pinlane::{Config, ErrorKind, OwnedRecord};

use crate::support::batch::Batch;
use crate::support::ledger::Ledger;
use crate::support::run::{Run, owning, partition};
use crate::support::shared::shared;
use crate::support::{Brokers, kcat, label, labels, unique, wait_until};

const CODECS: [&str; 5] = ["none", "gzip", "snappy", "lz4", "zstd"];

fn drain(config: Config) -> Ledger {
    let ledger = Ledger::new();
    Run::start(config.set("run.until", "end"), &ledger).join().unwrap();
    ledger
}

/// Each batch spans several of a codec's blocks, and one log mixes all ten kinds.
#[test]
#[ignore = "needs Java, Maven and kcat"]
fn every_codec_is_read_as_java_and_librdkafka_write_it() {
    let kafka = shared();
    let topic = kafka.topic(1);
    let padded = |offset| label(0, offset).repeat(1000)[..1000].to_owned();
    for (codec, first) in CODECS.into_iter().zip((0..).step_by(1000)) {
        let settings = [("compression.type", codec), ("batch.size", "400000"), ("linger.ms", "1000")];
        kafka.producer(&settings).fill(&topic, 0..1, 500, 1000);
        kcat::produce(&kafka.bootstrap(), &topic, 0, codec, (first + 500..first + 1000).map(padded));
    }
    let ledger = Ledger::new();
    let mut run = Run::start(owning(&kafka, &topic), &ledger);
    run.expect_all(&kafka, &topic);
    assert!(ledger.values(&topic, 0) == (0..5000).map(padded).collect::<Vec<_>>());
    assert!(run.status().counters().bytes() < 2_000_000, "a producer did not compress");
}

#[test]
#[ignore = "needs Java and Maven"]
fn null_empty_and_repeated_fields_and_wild_timestamps_are_kept() {
    const MONTH: i64 = 30 * 24 * 3600 * 1000;
    let kafka = shared();
    let topic = kafka.topic_with(1, 1, &[("retention.ms", "-1")]);
    let kinds: [Option<&[u8]>; 3] = [None, Some(b""), Some(b"\xff\x00")];
    let mixes = kinds.iter().flat_map(|&key| kinds.map(|value| (key, value)));
    let written: Vec<_> =
        mixes.zip([5, 1, 9, 0, 3, 3, 8, 2, 4].map(|months| 1_600_000_000_000 + months * MONTH)).collect();
    let headers = [("twice", kinds[0]), ("other", kinds[1]), ("twice", kinds[2]), ("", kinds[1])];
    let mut producer = kafka.producer(&[("linger.ms", "60000")]);
    for &((key, value), time) in written.iter() {
        producer.send_with(&topic, 0, Some(time), key, value, &headers);
    }
    producer.flush();

    drain(owning(&kafka, &topic)).read(&topic, 0, |records| {
        let read: Vec<_> = records.iter().map(|it| ((it.key(), it.value()), it.timestamp_ms().unwrap())).collect();
        assert_eq!(read, written);
        for record in records {
            assert_eq!(
                record.headers().map(|(name, value)| (str::from_utf8(name).unwrap(), value)).collect::<Vec<_>>(),
                headers
            );
            assert!(!record.as_record().has_append_time());
        }
    });
}

#[test]
#[ignore = "needs Java, Maven and kcat"]
fn append_time_replaces_every_records_own() {
    let kafka = shared();
    let topic = kafka.topic_with(1, 1, &[("message.timestamp.type", "LogAppendTime")]);
    let mut producer = kafka.producer(&[("linger.ms", "60000")]);
    for time in [3000, 1000, 2000] {
        producer.send_with(&topic, 0, Some(time), None, None, &[]);
    }
    producer.flush();

    let by_kcat = kcat::kcat(&kafka.bootstrap(), &["-C", "-e", "-q", "-t", &topic, "-f", "%T\n"], "");
    drain(owning(&kafka, &topic)).read(&topic, 0, |records| {
        let times: Vec<_> = records.iter().map(OwnedRecord::timestamp_ms).collect();
        assert_eq!(times, by_kcat.lines().map(|time| time.parse().ok()).collect::<Vec<_>>());
        assert!(times.len() == 3 && records.iter().all(|record| record.as_record().has_append_time()));
    });
}

#[test]
#[ignore = "needs Java and Maven"]
fn interleaved_transactions_show_only_what_was_committed() {
    let kafka = shared();
    let topic = kafka.topic(1);
    let [mut a, mut b] = ["lz4", "zstd"]
        .map(|codec| kafka.producer(&[("transactional.id", &unique("writer")), ("compression.type", codec)]));
    let write = |producer: &mut crate::support::kafka::Producer, value: &str| {
        producer.send(&topic, 0, None, Some(value.as_bytes()));
        producer.flush()
    };
    write(&mut a, "aborted 1");
    write(&mut b, "committed 1");
    let middle = write(&mut a, "aborted 2");
    a.abort();
    write(&mut a, "committed 2");
    write(&mut b, "committed 3");
    b.commit();
    write(&mut b, "aborted 3");
    a.commit();
    b.abort();
    wait_until("the markers are written", || kafka.end_offsets(&topic) == [10]);
    let open = write(&mut a, "open");

    let from = |offset: i64| {
        owning(&kafka, &topic).set("run.commit", false).set("run.partitions", format!("{topic}:0@{offset}"))
    };
    let committed = ["committed 1", "committed 2", "committed 3"];
    assert_eq!(drain(from(0)).values(&topic, 0), committed);
    assert_eq!(drain(from(middle).set("max.partition.fetch.bytes", 1)).values(&topic, 0), committed[1..]);
    assert_eq!(drain(from(0).set("isolation.level", "read_uncommitted")).count(), 7);

    let ledger = Ledger::new();
    let mut run = Run::start(owning(&kafka, &topic), &ledger);
    run.wait_until("the commit stands at the open transaction", |_| kafka.commits(&topic, &topic) == [Some(open)]);
    a.commit();
    run.wait_until("the commit passes its marker", |_| kafka.commits(&topic, &topic) == [Some(open + 2)]);
    assert_eq!(ledger.values(&topic, 0)[3..], ["open"]);
}

#[test]
fn an_abort_list_out_of_order_and_a_lone_marker_hide_just_what_was_aborted() {
    let cluster = Cluster::start(1).unwrap();
    let topic = cluster.topic(1);
    for batch in [
        Batch::marker(9, false),
        Batch::of(["aborted last"]).in_transaction(1),
        Batch::of(["plain"]),
        Batch::of(["aborted first"]).in_transaction(2),
        Batch::marker(2, false),
        Batch::of(["committed"]).in_transaction(2),
        Batch::marker(1, false),
        Batch::marker(2, true),
    ] {
        cluster.append(&topic, 0, &batch.bytes());
    }
    assert_eq!(drain(owning(&cluster, &topic)).values(&topic, 0), ["plain", "committed"]);
    assert!(cluster.has_committed_all(&topic, &topic));
}

#[test]
fn compacted_tails_and_empty_batches_are_passed_and_committed() {
    let cluster = Cluster::start(1).unwrap();
    let topic = cluster.topic(1);
    let holed = Batch::of(["a"]).gap(1).record(None, Some(b"b")).gap(7);
    for batch in [holed, Batch::default().gap(1_000_000), Batch::of(["c"]), Batch::default().gap(5)] {
        cluster.append(&topic, 0, &batch.bytes());
    }
    let one_batch = || owning(&cluster, &topic).set("max.partition.fetch.bytes", 1);
    let inside_a_gap = one_batch().set("run.commit", false).set("run.partitions", format!("{topic}:0@5"));
    assert_eq!(drain(inside_a_gap).offsets(&topic, 0), [1_000_010]);
    assert_eq!(drain(one_batch()).offsets(&topic, 0), [0, 2, 1_000_010]);
    assert!(cluster.has_committed_all(&topic, &topic));
}

fn a_reply_that_ends_inside_a_batch_loses_nothing(kafka: &dyn Brokers) {
    let topic = kafka.topic(4);
    for _ in 0..4 {
        kafka.fill(&topic, 2);
    }
    // A batch has 87 bytes, so these cut the second one in its offset, its length, its header and its records.
    for limit in [88, 97, 99, 100, 120, 147, 148, 149, 173] {
        let config = owning(kafka, &topic).set("run.commit", false).set("max.partition.fetch.bytes", limit);
        drain(config).assert_each_once_in_order(&topic, &[8; 4]);
    }
}
on_both!(a_reply_that_ends_inside_a_batch_loses_nothing);

#[test]
fn unusual_but_valid_framings_are_read() {
    let swapped_snappy = |records: &[u8]| {
        let mut framed = b"\x82SNAPPY\0\x01\0\0\0\x01\0\0\0".to_vec();
        for chunk in records.chunks(100) {
            let block = snap::raw::Encoder::new().compress_vec(chunk).unwrap();
            framed.extend((block.len() as u32).to_be_bytes().into_iter().chain(block));
        }
        framed
    };
    let lz4_with_every_option = |records: &[u8]| {
        let options = lz4_flex::frame::FrameInfo::new().block_checksums(true).content_checksum(true);
        let options = options.content_size(Some(records.len() as u64));
        let mut encoder = lz4_flex::frame::FrameEncoder::with_frame_info(options, Vec::new());
        encoder.write_all(records).unwrap();
        encoder.finish().unwrap()
    };
    let cluster = Cluster::start(1).unwrap();
    let topic = cluster.topic(1);
    cluster.append(&topic, 0, &Batch::of(labels(0, 0..100)).compressed(2, swapped_snappy).bytes());
    cluster.append(&topic, 0, &Batch::of(labels(0, 100..200)).compressed(3, lz4_with_every_option).bytes());
    drain(owning(&cluster, &topic)).assert_each_once_in_order(&topic, &[200]);
}

/// Partition 0 holds 10 good records, a bad batch and more. Partition 3 shares its broker and its worker.
fn expect_only_partition_0_to_halt(kafka: &dyn Brokers, topic: &str, cause: &str) {
    kafka.fill(topic, 10);
    let ledger = Ledger::new();
    let mut run = Run::start(owning(kafka, topic).set("run.workers", 1), &ledger);
    run.wait_until("the partition is halted", |status| {
        partition(status, topic, 0).is_some_and(|it| it.waiting() == Some(Waiting::Corrupt))
            && status.problems().iter().any(|problem| problem.contains(topic) && problem.contains(cause))
    });
    kafka.fill_partitions(topic, 3..4, 10);
    run.wait_until("the others go on", |_| kafka.commits(topic, topic) == [10, 10, 10, 20].map(Some));
    assert_eq!(ledger.values(topic, 0), labels(0, 0..10));

    let error = run.stop().unwrap_err();
    assert_eq!((error.kind(), error.partition(), error.offset()), (ErrorKind::Corrupt, Some((topic, 0)), Some(10)));
}

#[test]
fn an_unreadable_batch_halts_only_its_partition() {
    let good = Batch::of(["value"]);
    let mut flipped = good.bytes();
    *flipped.last_mut().unwrap() ^= 1;
    let mut format_1 = good.bytes();
    format_1[16] = 1;
    let unknown_codec = good.clone().compressed(7, <[u8]>::to_vec).bytes();
    let not_gzip = good.clone().compressed(1, <[u8]>::to_vec).bytes();
    for (bad, cause) in [(flipped, "checksum"), (format_1, "format"), (unknown_codec, "codec"), (not_gzip, "gzip")] {
        let cluster = Cluster::start(3).unwrap();
        let topic = cluster.topic(4);
        cluster.fill_partitions(&topic, 0..1, 10);
        cluster.append(&topic, 0, &bad);
        expect_only_partition_0_to_halt(&cluster, &topic, cause);
    }
}

#[test]
#[ignore = "needs Java and Maven"]
fn zstd_may_expand_to_just_under_the_cap_and_no_further() {
    const CAP: usize = 128 << 20;
    let kafka = shared();
    let fits = kafka.topic_with(1, 1, &[]);
    let too_large = kafka.topic_with(4, 1, &[]);
    let huge = [("compression.type", "zstd"), ("max.request.size", "200000000"), ("buffer.memory", "200000000")];
    let mut producer = kafka.producer(&huge);
    producer.fill(&fits, 0..1, 1, CAP - 100);
    producer.fill(&too_large, 0..1, 10, 0);
    producer.fill(&too_large, 0..1, 1, CAP);

    drain(owning(&kafka, &fits)).read(&fits, 0, |records| assert_eq!(records[0].value().unwrap().len(), CAP - 100));
    expect_only_partition_0_to_halt(&kafka, &too_large, "128");
}
