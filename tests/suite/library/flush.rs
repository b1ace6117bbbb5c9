//! When `flush` and `revoked` run, and what each lets the commit do.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use pinlane::testing::Driver;
use pinlane::{Config, ErrorKind, Revoke, handler_fn};

use super::spy::{FLUSH, Spy, T, push};
use super::{assert_fails, filled};
use crate::support::run::{Run, owning};

const MS: Duration = Duration::from_millis(1);

#[test]
fn a_record_is_committed_by_the_next_timed_flush_and_no_sooner() {
    let spy = Spy::default();
    let mut driver = spy.drive(&[]);
    push(&mut driver, 0, 2).unwrap();
    driver.advance(FLUSH - MS).unwrap();
    assert_eq!(driver.committed(T, 0), Some(0));
    driver.advance(MS).unwrap();
    assert_eq!(driver.committed(T, 0), Some(2));
    assert_eq!(spy.calls(), ["0@0", "0@1", "flush 0:0..2"]);
}

#[test]
fn an_idle_handler_is_flushed_on_time_and_once_more_at_stop() {
    let spy = Spy::default().on_flush(|spy, _| {
        spy.note("flush");
        Ok(())
    });
    let mut driver = spy.driver(&[("run.flush.ms", "250")]);
    driver.advance(FLUSH).unwrap();
    assert_eq!(spy.calls(), ["flush"; 4]);
    driver.stop().unwrap();
    assert_eq!(spy.calls(), ["flush"]);
    assert_fails(driver.assign(T, &[0]), ErrorKind::Stopped, "stopped");
}

#[test]
fn a_slow_handler_is_flushed_in_the_middle_of_a_batch() {
    let (cluster, topic) = filled(1, 100);
    let mut run = Run::with(owning(&cluster, &topic), |_| {
        Ok(handler_fn(|_| {
            std::thread::sleep(100 * MS);
            Ok(())
        }))
    });
    run.wait_until("something is committed", |_| cluster.committed(&topic, &topic, 0) > Some(0));
    run.stop().unwrap();
    assert!(cluster.committed(&topic, &topic, 0) < Some(100));
}

#[test]
fn flush_soon_flushes_before_the_next_record() {
    let spy = Spy::default().on_record(|_, record, cx| {
        if record.offset() == 1 {
            cx.flush_soon();
        }
        Ok(())
    });
    let mut driver = spy.driver(&[]);
    push(&mut driver, 0, 3).unwrap();
    driver.assign(T, &[0]).unwrap();
    assert_eq!(spy.calls(), ["assigned [t-0]", "0@0", "0@1", "flush 0:0..2", "0@2"]);
    assert_eq!(driver.committed(T, 0), Some(2));
}

#[test]
fn each_span_starts_where_the_last_ended_across_gaps() {
    let spy = Spy::default();
    let mut driver = spy.drive(&[]);
    push(&mut driver, 0, 1).unwrap();
    driver.push_gap(T, 0, 5).unwrap();
    driver.advance(FLUSH).unwrap();
    driver.push_gap(T, 0, 3).unwrap();
    driver.advance(FLUSH).unwrap();
    assert_eq!(driver.committed(T, 0), Some(9));
    driver.push_gap(T, 0, 1).unwrap();
    push(&mut driver, 0, 1).unwrap();
    driver.advance(FLUSH).unwrap();
    assert_eq!(spy.calls(), ["0@0", "flush 0:0..6", "flush 0:6..9", "0@10", "flush 0:9..11"]);
}

#[test]
fn a_clean_revocation_flushes_then_tells_the_handler_then_commits() {
    let spy = Spy::default().on_flush(|spy, _| {
        spy.note(format!("active: {} {}", spy.partition(0).is_active(), spy.partition(1).is_active()));
        Ok(())
    });
    let mut driver = spy.drive(&[]);
    push(&mut driver, 0, 1).unwrap();
    driver.revoke(T, &[0], Revoke::Clean).unwrap();
    push(&mut driver, 0, 1).unwrap();
    assert_eq!(spy.calls(), ["0@0", "flush 0:0..1", "active: false true", "revoked [t-0] Clean"]);
    assert_eq!(driver.committed(T, 0), Some(1));

    let old = spy.partition(0);
    driver.assign(T, &[0]).unwrap();
    assert_eq!(spy.calls(), ["assigned [t-0]", "0@1"]);
    assert!(spy.partition(0) != old && spy.partition(0).is_active() && !old.is_active());
}

#[test]
fn a_stop_is_a_clean_revocation_of_everything() {
    let spy = Spy::default();
    let mut driver = spy.drive(&[]);
    push(&mut driver, 1, 1).unwrap();
    driver.stop().unwrap();
    assert_eq!(spy.calls(), ["1@0", "flush 1:0..1", "revoked [t-0, t-1] Clean"]);
    assert_eq!(driver.committed(T, 1), Some(1));
}

#[test]
fn a_lost_partition_is_neither_flushed_nor_committed() {
    let spy = Spy::default();
    let mut driver = spy.drive(&[]);
    push(&mut driver, 0, 1).unwrap();
    push(&mut driver, 1, 1).unwrap();
    driver.revoke(T, &[0], Revoke::Lost).unwrap();
    driver.advance(FLUSH).unwrap();
    assert_eq!(spy.calls(), ["0@0", "1@0", "revoked [t-0] Lost", "flush 1:0..1"]);
    assert_eq!([driver.committed(T, 0), driver.committed(T, 1)], [Some(0), Some(1)]);
}

#[test]
fn only_the_topics_in_run_commit_are_committed() {
    for (setting, expected) in [("false", [None, None]), ("b", [None, Some(1)]), ("true", [Some(1), Some(1)])] {
        let (cluster, a) = filled(1, 1);
        cluster.create_topic("b", 1);
        cluster.produce("b", 0, None, None);
        let config = owning(&cluster, &a).set("run.partitions", format!("{a},b")).set("run.until", "end");
        let handled = Arc::<AtomicU32>::default();
        let count = Arc::clone(&handled);
        let run = Run::with(config.set("run.commit", setting), move |_| {
            let count = Arc::clone(&count);
            Ok(handler_fn(move |_| {
                count.fetch_add(1, Relaxed);
                Ok(())
            }))
        });
        run.join().unwrap();
        assert_eq!(handled.load(Relaxed), 2);
        assert_eq!([cluster.committed(&a, &a, 0), cluster.committed(&a, "b", 0)], expected, "{setting}");
    }
}

#[test]
fn a_driver_delivers_every_field_and_more_than_fits_in_memory() {
    let mut seen = Vec::new();
    let handler = handler_fn(|record| {
        seen.push(record.detach());
        Ok(())
    });
    let mut driver = Driver::with_config(handler, Config::new().set("run.memory", "1MiB")).unwrap();
    driver.push_with(T, 0, None, Some(b""), None, &[("h", Some(b"1")), ("h", None)]).unwrap();
    driver.advance(5 * MS).unwrap();
    for size in [100_000; 30].into_iter().chain([3_000_000]) {
        driver.push(T, 0, None, Some(&vec![7; size])).unwrap();
    }
    driver.assign(T, &[0]).unwrap();
    drop(driver);

    assert!(seen.iter().map(|record| record.offset()).eq(0..32));
    assert_eq!((seen[0].timestamp_ms(), seen[0].key(), seen[0].value()), (None, Some(&b""[..]), None));
    assert_eq!(seen[0].headers().collect::<Vec<_>>(), [(&b"h"[..], Some(&b"1"[..])), (b"h", None)]);
    assert_eq!((seen[31].timestamp_ms(), seen[31].value().unwrap().len()), (Some(5), 3_000_000));
}
