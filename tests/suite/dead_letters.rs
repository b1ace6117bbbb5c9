//! Retries, and the topic for records that still fail.

use pinlane::testing::{Api, Fault};
use pinlane::{Config, ErrorKind, handler_fn};
use serde_json::{Value, json};

use crate::binary::cluster_with;
use crate::support::run::{Run, owning, partition};
use crate::support::shared::shared;
use crate::support::{Brokers, kcat};

/// Reads to the end with a handler that fails on some offsets.
fn refusing(config: Config, dead: &str, is_bad: fn(i64) -> bool) -> Run {
    Run::with(config.set("run.dead.letter.topic", dead).set("run.until", "end"), move |_| {
        Ok(handler_fn(move |record| if is_bad(record.offset()) { Err("no such customer".into()) } else { Ok(()) }))
    })
}

#[test]
#[ignore = "needs Java, Maven and kcat"]
fn a_dead_letter_is_the_record_with_headers_for_its_origin_and_its_error() {
    let kafka = shared();
    let topic = kafka.topic(2);
    let dead = kafka.topic(1);
    let write = ["-P", "-t", &topic, "-p", "1", "-K:", "-Z", "-H", "h=x", "-H", "null", "-H", "h=y"];
    kcat::kcat(&kafka.bootstrap(), &write, "good:1\nbad:2\ntombstone:\ngood:4\n");
    let config = owning(&kafka, &topic).set("run.retry.max", 2).set("run.retry.backoff.ms", 1);
    let run = refusing(config, &dead, |offset| matches!(offset, 1 | 2));
    let handle = run.handle.clone();
    run.join().unwrap();
    let status = handle.status();
    assert_eq!((status.counters().retries(), status.counters().dead_letters()), (4, 2));
    assert_eq!(kafka.commits(&topic, &topic)[1], Some(4));

    let read = |topic: &str| -> Vec<Value> {
        let lines = kcat::kcat(&kafka.bootstrap(), &["-C", "-e", "-q", "-J", "-t", topic], "");
        lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    };
    let originals = read(&topic);
    let letters = read(&dead);
    assert_eq!((letters.len(), &letters[1]["payload"]), (2, &Value::Null));
    for (letter, original) in letters.iter().zip(&originals[1..]) {
        assert_eq!((&letter["key"], &letter["payload"]), (&original["key"], &original["payload"]));
        let offset = original["offset"].to_string();
        let time = original["ts"].to_string();
        let headers: Vec<_> = letter["headers"].as_array().unwrap().chunks(2).collect();
        let expected = json!([
            ["h", "x"],
            ["null", null],
            ["h", "y"],
            ["pinlane.topic", topic],
            ["pinlane.partition", "1"],
            ["pinlane.offset", offset],
            ["pinlane.timestamp", time],
            ["pinlane.error", "no such customer"],
        ]);
        assert_eq!(json!(headers), expected);
    }
}

#[test]
fn the_commit_waits_for_the_dead_letter() {
    let (cluster, topic) = cluster_with(1, 10);
    let dead = cluster.topic(1);
    let held = cluster.inject(Fault::hold(Api::Produce));
    let mut run = refusing(owning(&cluster, &topic).set("run.drain.ms", 600_000), &dead, |offset| offset == 4);
    run.wait_until("all before the dead letter is committed", |status| {
        held.hits() > 0 && partition(status, &topic, 0).is_some_and(|it| it.committed() >= Some(4))
    });
    assert_eq!(cluster.commits(&topic, &topic), [Some(4)]);
    held.lift();
    run.join().unwrap();
    assert_eq!((cluster.commits(&topic, &topic), cluster.end_offsets(&dead)), (vec![Some(10)], vec![1]));
}

on_both!(only_too_many_dead_letters_in_a_row_stop_it, a_missing_dead_letter_topic_stops_it_before_the_record);

fn only_too_many_dead_letters_in_a_row_stop_it(kafka: &dyn Brokers) {
    let topic = kafka.topic(1);
    let dead = kafka.topic(1);
    kafka.fill(&topic, 50);
    let config = owning(kafka, &topic).set("run.dead.letter.max", 3);
    let error = refusing(config, &dead, |offset| offset % 4 != 0 || offset > 8).join().unwrap_err();
    assert!(error.offset() == Some(12) && error.to_string().contains("run.dead.letter.max"), "{error:?}");
    assert_eq!((kafka.commits(&topic, &topic), kafka.end_offsets(&dead)), (vec![Some(12)], vec![9]));
}

fn a_missing_dead_letter_topic_stops_it_before_the_record(kafka: &dyn Brokers) {
    let topic = kafka.topic(1);
    kafka.fill(&topic, 10);
    let error = refusing(owning(kafka, &topic), "never-created", |offset| offset == 4).join().unwrap_err();
    assert!(error.offset() == Some(4) && error.to_string().contains("never-created"), "{error:?}");
    assert_eq!(kafka.commits(&topic, &topic), [Some(4)]);
}

#[test]
#[ignore = "needs Java and Maven"]
fn a_dead_letter_that_is_too_large_stops_it_before_the_record() {
    let kafka = shared();
    let topic = kafka.topic(1);
    let dead = kafka.topic_with(1, 3, &[("max.message.bytes", "100")]);
    kafka.producer(&[]).fill(&topic, 0..1, 10, 2000);
    let error = refusing(owning(&kafka, &topic), &dead, |offset| offset == 4).join().unwrap_err();
    assert!(error.kind() == ErrorKind::Handler && error.to_string().contains("MESSAGE_TOO_LARGE"), "{error:?}");
    assert_eq!((kafka.commits(&topic, &topic), kafka.end_offsets(&dead)), (vec![Some(4)], vec![0]));
}

#[test]
fn good_records_of_another_partition_do_not_hide_one_that_is_being_drained() {
    let (cluster, topic) = cluster_with(2, 0);
    let dead = cluster.topic(1);
    let config = owning(&cluster, &topic).set("run.workers", 1).set("run.dead.letter.max", 2);
    let mut run = Run::with(config.set("run.dead.letter.topic", &dead), |_| {
        Ok(handler_fn(|record| if record.partition().index() == 0 { Err("broken".into()) } else { Ok(()) }))
    });
    for (turn, index) in (1..).zip([0, 1, 0, 1]) {
        cluster.fill_partitions(&topic, index..index + 1, 1);
        run.wait_until("it is delivered", |status| status.counters().records() == turn);
    }
    cluster.fill_partitions(&topic, 0..1, 1);
    let error = run.join().unwrap_err();
    assert!(error.to_string().contains("after 2 dead letters in a row"), "{error}");
    assert_eq!(cluster.commits(&topic, &topic), [Some(2), Some(2)]);
}
