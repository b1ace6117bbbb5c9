//! Order, failures and handovers, on tokio's paused clock and with no broker.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use pinlane::testing::AsyncDriver;
use pinlane::{Config, ErrorKind, Failure, OwnedRecord, Revoke};

use super::service::{Service, is_stuck, ms};
use super::{STUCK, assert_fails, key_at};

const T: &str = "t";
const SECOND: Duration = Duration::from_secs(1);

fn driver(service: &Service, settings: &[(&str, &str)]) -> AsyncDriver {
    let config = settings.iter().fold(Config::new(), |config, (key, value)| config.set(key, value));
    let mut driver = AsyncDriver::with_config(service.clone(), config).unwrap();
    driver.assign(T, &[0, 1]).unwrap();
    driver
}

fn push(driver: &mut AsyncDriver, partition: i32, keys: impl IntoIterator<Item = impl AsRef<[u8]>>) {
    for key in keys {
        driver.push(T, partition, Some(key.as_ref()), Some(b"order")).unwrap();
    }
}

fn distinct(count: usize) -> impl Iterator<Item = String> {
    (0..count).map(|number| number.to_string())
}

#[tokio::test(start_paused = true)]
async fn each_order_lets_the_right_calls_run_together() {
    // Each partition has four keys, of which null and empty are two.
    for (order, most_running) in [("key", 8), ("partition", 2), ("none", 24)] {
        let service = Service::new(|record, _| (ms(50 - record.offset() as u64), Ok(())));
        let mut driver = driver(&service, &[("run.order", order)]);
        for partition in [0, 1] {
            for key in [None, Some(&b""[..]), Some(b"a"), Some(b"b")].repeat(3) {
                driver.push(T, partition, key, None).unwrap();
            }
        }
        driver.advance(2 * SECOND).await.unwrap();
        assert_eq!((service.finished(), service.notes().most_running), (24, most_running), "{order}");
        assert_eq!(driver.committed(T, 1), Some(12));
        if order != "none" {
            service.assert_once_in_key_order();
        }
    }
}

#[tokio::test(start_paused = true)]
async fn exactly_as_many_calls_run_as_the_limit_allows() {
    let service = Service::taking(ms(100));
    let mut driver = driver(&service, &[("run.concurrency", "300")]);
    push(&mut driver, 0, distinct(3000));
    push(&mut driver, 1, distinct(3000));
    driver.advance(ms(2050)).await.unwrap();
    assert_eq!((service.finished(), service.notes().most_running), (6000, 300));
}

#[tokio::test(start_paused = true)]
async fn a_hot_key_takes_one_place_and_does_not_slow_the_others() {
    let service = Service::taking(ms(10));
    let mut driver = driver(&service, &[("run.concurrency", "101")]);
    push(&mut driver, 0, (0..4000).map(|offset| if offset % 2 == 0 { "hot".to_owned() } else { offset.to_string() }));
    driver.advance(ms(215)).await.unwrap();
    assert_eq!(service.offsets(0).iter().filter(|offset| *offset % 2 == 1).count(), 2000);
    service.assert_once_in_key_order();
}

#[tokio::test(start_paused = true)]
async fn a_retry_holds_up_only_its_key_and_takes_no_place() {
    let service = Service::new(|record, attempt| {
        (ms(1), if record.offset() == 1 && attempt < 4 { Err("not yet".into()) } else { Ok(()) })
    });
    let settings = [("run.concurrency", "1"), ("run.retry.max", "3"), ("run.retry.backoff.ms", "1000")];
    let mut driver = driver(&service, &settings);
    push(&mut driver, 0, ["a", "b", "a", "b", "c"]);
    driver.advance(ms(6900)).await.unwrap();
    assert_eq!((service.offsets(0), driver.committed(T, 0)), (vec![0, 2, 4], Some(1)));
    driver.advance(2 * SECOND).await.unwrap();
    assert_eq!((service.finished(), driver.committed(T, 0)), (5, Some(5)));
    service.assert_once_in_key_order();
}

#[tokio::test(start_paused = true)]
async fn a_call_that_times_out_is_dropped_retried_and_then_set_aside() {
    let service = Service::new(|record, _| (if record.offset() == 0 { 60 * SECOND } else { ms(1) }, Ok(())));
    let settings = [("run.call.timeout.ms", "500"), ("run.retry.max", "1"), ("run.dead.letter.topic", "dead")];
    let mut driver = driver(&service, &settings);
    push(&mut driver, 0, ["a", "a"]);
    driver.advance(3 * SECOND).await.unwrap();
    assert_eq!(service.notes().begun, [(0, 0), (0, 0), (0, 1)]);
    assert_eq!(driver.dead_letters().iter().map(OwnedRecord::offset).collect::<Vec<_>>(), [0]);
    assert_eq!(driver.committed(T, 0), Some(2));
    service.assert_once_in_key_order();

    let mut driver = self::driver(&service, &settings[..1]);
    push(&mut driver, 0, ["a"]);
    assert_fails(driver.advance(SECOND).await, ErrorKind::Handler, "took more than 500ms (run.call.timeout.ms)");
}

#[tokio::test(start_paused = true)]
async fn a_failure_that_stops_the_runtime_names_its_record_and_lets_running_calls_finish() {
    let cases: [(fn() -> Failure, _, _); 4] = [
        (|| "refused".into(), ErrorKind::Handler, "t-0 at offset 1: the handler failed: refused"),
        (|| Failure::reject("bad"), ErrorKind::Handler, "t-0 at offset 1: the handler failed: bad"),
        (|| Failure::fatal("gone"), ErrorKind::Handler, "t-0 at offset 1: the handler failed: gone"),
        (|| panic!("no such field"), ErrorKind::Panic, "t-0 at offset 1: the handler panicked: no such field"),
    ];
    for (fail, kind, text) in cases {
        let service =
            Service::new(move |record, _| if record.offset() == 1 { (ms(0), Err(fail())) } else { (SECOND, Ok(())) });
        let mut driver = driver(&service, &[]);
        push(&mut driver, 0, ["a", "b", "c", "a", "b"]);
        assert_fails(driver.advance(5 * SECOND).await, kind, text);
        assert_eq!((service.offsets(0), driver.committed(T, 0)), (vec![0, 2], Some(1)), "{text}");
    }
}

#[tokio::test(start_paused = true)]
async fn dead_letters_are_in_a_row_by_their_offsets_and_not_by_when_they_fail() {
    let settings = [("run.dead.letter.topic", "dead"), ("run.dead.letter.max", "3")];
    for failure_time in [ms(0), ms(20)] {
        let service = Service::new(move |record, _| {
            if record.offset() % 2 == 0 { (failure_time, Err(Failure::reject("bad"))) } else { (ms(10), Ok(())) }
        });
        let mut driver = driver(&service, &settings);
        push(&mut driver, 0, distinct(40));
        driver.advance(2 * SECOND).await.unwrap();
        assert_eq!((driver.dead_letters().len(), driver.committed(T, 0)), (20, Some(40)));
    }

    let mut driver = driver(&Service::new(|_, _| (ms(5), Err(Failure::reject("bad")))), &settings);
    push(&mut driver, 0, distinct(40));
    assert_fails(driver.advance(2 * SECOND).await, ErrorKind::Handler, "after 3 dead letters in a row");
    assert_eq!(driver.dead_letters().len(), 3);
}

#[tokio::test(start_paused = true)]
async fn the_rate_counts_every_call_and_saves_nothing_up() {
    let service =
        Service::new(|_, attempt| (ms(0), if attempt == 1 { Err(Failure::retry("no", ms(0))) } else { Ok(()) }));
    let mut driver = driver(&service, &[("run.rate", "200")]);
    driver.advance(60 * SECOND).await.unwrap();
    push(&mut driver, 0, distinct(1000));
    for second in 1..=3 {
        driver.advance(SECOND).await.unwrap();
        let calls = service.notes().begun.len();
        assert!((200 * second..=200 * second + 3).contains(&calls), "{calls} calls in {second} s");
    }
}

#[tokio::test(start_paused = true)]
async fn a_handover_waits_for_running_calls_and_then_cancels_them() {
    let service = Service::new(|record, _| (if is_stuck(record) { 3600 * SECOND } else { 5 * SECOND }, Ok(())));
    let mut driver = driver(&service, &[]);
    push(&mut driver, 0, [STUCK, "a", "a"]);
    driver.advance(SECOND).await.unwrap();
    driver.revoke(T, &[0], Revoke::Clean).unwrap();
    driver.assign(T, &[0]).unwrap();
    driver.advance(17 * SECOND).await.unwrap();
    assert_eq!((service.offsets(0), service.notes().begun.len()), (vec![1], 2), "no call starts in a handover");
    driver.advance(2 * SECOND).await.unwrap();
    assert_eq!(service.notes().begun[2..], [(0, 0), (0, 2)], "the next owner goes on within run.drain.ms");
    driver.stop().await.unwrap();
    assert_eq!((service.notes().running, driver.committed(T, 0)), (0, Some(0)));
    service.assert_once_in_key_order();
}

#[tokio::test(start_paused = true)]
async fn a_loss_cancels_calls_at_once_and_before_the_partition_is_read_again() {
    let service = Service::taking(5 * SECOND);
    let mut driver = driver(&service, &[]);
    push(&mut driver, 0, ["a", "b"]);
    push(&mut driver, 1, ["a"]);
    driver.advance(4 * SECOND).await.unwrap();
    driver.revoke(T, &[0], Revoke::Lost).unwrap();
    driver.assign(T, &[0]).unwrap();
    driver.advance(2 * SECOND).await.unwrap();
    assert_eq!(service.notes().finished, [(1, 0)]);
    driver.advance(5 * SECOND).await.unwrap();
    assert_eq!((service.offsets(0), driver.committed(T, 0)), (vec![0, 1], Some(2)));
    service.assert_once_in_key_order();
}

#[tokio::test(start_paused = true)]
async fn after_a_loss_only_what_finished_since_the_last_flush_repeats() {
    let service = Service::with_stuck_key(ms(1));
    let mut driver = driver(&service, &[]);
    push(&mut driver, 0, (0..500).map(key_at));
    driver.advance(ms(1500)).await.unwrap();
    push(&mut driver, 0, ["late"]);
    driver.advance(ms(100)).await.unwrap();
    assert_eq!(service.finished(), 496);
    driver.revoke(T, &[0], Revoke::Lost).unwrap();
    driver.assign(T, &[0]).unwrap();
    driver.advance(5 * SECOND).await.unwrap();
    assert_eq!(service.notes().finished[496..], [(0, 500)]);
}

#[tokio::test(start_paused = true)]
async fn nothing_is_lost_repeated_or_reordered_through_handovers_at_any_moment() {
    for seed in 0..30 {
        let mut random = fastrand::Rng::with_seed(seed);
        let service = Service::new(move |record, attempt| {
            let mut random = fastrand::Rng::with_seed(seed << 40 | (record.offset() as u64) << 8 | u64::from(attempt));
            let longest = if random.u8(..30) == 0 { 3000 } else { 50 };
            let outcome =
                if random.u8(..8) == 0 { Err(Failure::retry("busy", ms(random.u64(..2000)))) } else { Ok(()) };
            (ms(random.u64(..longest)), outcome)
        });
        let concurrency = random.u32(1..40).to_string();
        let mut driver = driver(&service, &[("run.concurrency", &concurrency), ("run.drain.ms", "2000")]);
        let keys = random.u8(1..50);
        let mut written = Vec::new();
        for _ in 0..15 {
            for _ in 0..random.u8(..40) {
                written.push(driver.push(T, 0, Some(&[random.u8(..keys)]), None).unwrap());
                driver.push_gap(T, 0, random.u16(..300).saturating_sub(280)).unwrap();
            }
            driver.advance(ms(random.u64(..1500))).await.unwrap();
            driver.revoke(T, &[0], Revoke::Clean).unwrap();
            driver.assign(T, &[0]).unwrap();
        }
        let last = driver.push(T, 0, None, None).unwrap();
        written.push(last);
        driver.advance(600 * SECOND).await.unwrap();
        assert_eq!((service.offsets(0), driver.committed(T, 0)), (written, Some(last + 1)), "seed {seed}");
        service.assert_once_in_key_order();
    }
}

#[tokio::test(start_paused = true)]
async fn offsets_in_run_skip_get_no_call() {
    let service = Service::taking(ms(1));
    let mut driver = driver(&service, &[("run.skip", "t:0@1-2")]);
    push(&mut driver, 0, distinct(5));
    driver.advance(2 * SECOND).await.unwrap();
    assert_eq!((service.offsets(0), driver.committed(T, 0)), (vec![0, 3, 4], Some(5)));
}

#[tokio::test(start_paused = true)]
async fn a_long_burst_of_a_stuck_key_does_not_fill_the_metadata() {
    let service = Service::with_stuck_key(ms(1));
    let mut driver = driver(&service, &[]);
    push(&mut driver, 0, [STUCK].repeat(30_000));
    push(&mut driver, 0, ["a", "b"]);
    driver.advance(ms(2000)).await.unwrap();
    assert_eq!(service.offsets(0), [30_000, 30_001]);
}

#[tokio::test(start_paused = true)]
async fn records_larger_than_the_memory_go_one_at_a_time() {
    let service = Service::taking(ms(10));
    let mut driver = driver(&service, &[("run.memory", "1MiB")]);
    for (partition, key) in [(0, b"a"), (0, b"b"), (1, b"c"), (1, b"d")] {
        driver.push(T, partition, Some(key), Some(&vec![0; 2 << 20])).unwrap();
    }
    driver.advance(ms(2000)).await.unwrap();
    assert_eq!((service.finished(), service.notes().most_running), (4, 1));
}

#[tokio::test(start_paused = true)]
async fn a_healthy_partition_goes_on_however_many_others_fill_the_memory() {
    let service = Service::with_stuck_key(ms(10));
    let mut driver = driver(&service, &[("run.memory", "4MiB")]);
    driver.assign(T, &Vec::from_iter(0..13)).unwrap();
    for partition in 1..13 {
        for _ in 0..2000 {
            driver.push(T, partition, Some(STUCK.as_bytes()), Some(&[0; 1000])).unwrap();
        }
        driver.advance(10 * SECOND).await.unwrap();
    }
    push(&mut driver, 0, distinct(1000));
    driver.advance(10 * SECOND).await.unwrap();
    assert_eq!(service.finished(), 1000);
    assert!(service.notes().most_running > 100);
}

#[tokio::test(start_paused = true)]
async fn dead_letters_below_a_success_are_in_a_row_only_if_they_are_neighbours() {
    for (keys, stops) in [([STUCK, "a"].repeat(10), false), ([[STUCK; 10], ["a"; 10]].concat(), true)] {
        let gives_up = Arc::<AtomicBool>::default();
        let seen = Arc::clone(&gives_up);
        let service = Service::new(move |record, _| match is_stuck(record) {
            true if seen.load(Relaxed) => (ms(1), Err(Failure::reject("no such customer"))),
            true => (ms(1), Err(Failure::retry("the customer is locked", SECOND))),
            false => (ms(1), Ok(())),
        });
        let mut driver = driver(&service, &[("run.dead.letter.topic", "dead"), ("run.dead.letter.max", "3")]);
        push(&mut driver, 0, keys);
        driver.advance(ms(500)).await.unwrap();
        // The successes are an earlier owner's.
        driver.revoke(T, &[0], Revoke::Clean).unwrap();
        gives_up.store(true, Relaxed);
        driver.assign(T, &[0]).unwrap();
        assert_eq!(driver.advance(2 * SECOND).await.is_err(), stops);
        assert_eq!(driver.dead_letters().len(), if stops { 3 } else { 10 });
    }
}
