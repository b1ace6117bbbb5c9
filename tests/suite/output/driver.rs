//! Testing what a handler sends, with no broker.

use std::time::Duration;

use pinlane::testing::Driver;
use pinlane::{Config, Context, ErrorKind, Failure, Handler, Message, OwnedRecord, Partition, Record, Revoke};

use super::{Calls, Mirror, sending};

const FLUSH: Duration = Duration::from_secs(1);

fn values(records: Vec<OwnedRecord>) -> Vec<String> {
    records.iter().map(|record| String::from_utf8_lossy(record.value().unwrap()).into_owned()).collect()
}

#[test]
fn messages_are_placed_by_key_and_those_of_a_failed_call_are_taken_back() {
    let handler = sending(|record, cx| {
        cx.send(Message::copy("out", &record).header("h", b"1"))?;
        if record.offset() == 0 { Err(Failure::reject("no")) } else { Ok(()) }
    });
    let mut driver = Driver::with_config(handler, Config::new().set("run.dead.letter.topic", "failed")).unwrap();
    driver.set_partitions("out", 4);
    driver.assign("in", &[0]).unwrap();
    for value in ["first", "second"] {
        driver.push("in", 0, Some(b"abc"), Some(value.as_bytes())).unwrap();
    }
    let [sent] = &driver.sent("out")[..] else { panic!("{:?}", driver.sent("out")) };
    assert_eq!((sent.partition().index(), sent.header("h")), (479470107 % 4, Some(&b"1"[..])));
    assert_eq!(values(driver.dead_letters()), ["first"]);
    driver.advance(FLUSH).unwrap();
    assert_eq!(driver.committed("in", 0), Some(2));
}

#[test]
fn a_partition_that_the_topic_lacks_fails() {
    let mut driver = Driver::new(sending(|_, cx| cx.send(Message::to("out").partition(1))));
    driver.assign("in", &[0]).unwrap();
    assert_eq!(driver.push("in", 0, None, None).unwrap_err().kind(), ErrorKind::UnknownTopic);
    assert_eq!(driver.committed("in", 0), Some(0));
}

#[test]
fn with_exactly_once_output_appears_at_the_commit_and_an_abort_replays_the_input() {
    let calls = Calls::default();
    let handler = Mirror { output: "out".into(), worker: 0, calls: calls.clone() };
    let mut driver = Driver::with_config(handler, Config::new().set("run.exactly.once", true)).unwrap();
    driver.assign("in", &[0]).unwrap();
    driver.push("in", 0, None, Some(b"a")).unwrap();
    assert!(driver.sent("out").is_empty());
    driver.advance(FLUSH / 10).unwrap();
    assert_eq!((values(driver.sent("out")), driver.committed("in", 0)), (vec!["a".into()], Some(1)));

    driver.abort_next_commit();
    driver.push("in", 0, None, Some(b"b")).unwrap();
    driver.advance(FLUSH / 10).unwrap();
    assert_eq!(driver.committed("in", 0), Some(1));
    driver.stop().unwrap();
    assert_eq!((values(driver.sent("out")), driver.committed("in", 0)), (vec!["a".into(), "b".into()], Some(2)));
    let calls: Vec<_> = calls.lock().unwrap().iter().map(|call| call.1).collect();
    assert_eq!(calls, ["assigned", "lost", "assigned", "revoked"]);
}

/// Sends a message in each `assigned` and each `flush`.
struct Announcing;

impl Handler for Announcing {
    fn record(&mut self, _: Record<'_>, _: &mut Context<'_>) -> Result<(), Failure> {
        Ok(())
    }

    fn flush(&mut self, cx: &mut Context<'_>) -> Result<(), Failure> {
        cx.send(Message::to("flushes"))
    }

    fn assigned(&mut self, _: &[Partition], cx: &mut Context<'_>) -> Result<(), Failure> {
        cx.flush_soon();
        cx.send(Message::to("assignments"))
    }
}

#[test]
fn output_is_committed_only_with_an_offset_that_fences_it() {
    let mut driver = Driver::with_config(Announcing, Config::new().set("run.exactly.once", true)).unwrap();
    driver.advance(FLUSH).unwrap();
    driver.assign("in", &[0]).unwrap();
    // The flush that `assigned` asked for came before the start was known.
    assert_eq!((driver.sent("flushes").len(), driver.sent("assignments").len()), (0, 0));
    driver.advance(FLUSH / 10).unwrap();
    assert_eq!((driver.sent("flushes").len(), driver.sent("assignments").len()), (2, 1));
    driver.revoke("in", &[0], Revoke::Lost).unwrap();
    driver.advance(FLUSH).unwrap();
    driver.stop().unwrap();
    assert_eq!(driver.sent("flushes").len(), 2);
}
