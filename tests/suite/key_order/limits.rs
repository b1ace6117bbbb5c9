//! What happens behind a stuck key when memory or the commit's metadata is full.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use pinlane::Failure;
use pinlane::status::Waiting;

use super::service::{Service, is_stuck, ms};
use super::{STUCK, write};
use crate::support::Brokers;
use crate::support::run::{owning, partition};

on_both!(
    full_memory_holds_up_one_partition_and_says_why,
    full_metadata_makes_a_partition_wait_and_still_repeats_nothing
);

/// A service whose stuck key fails until the flag is set.
fn curable() -> (Service, Arc<AtomicBool>) {
    let is_cured = Arc::<AtomicBool>::default();
    let seen = Arc::clone(&is_cured);
    let service = Service::new(move |record, _| {
        let fails = is_stuck(record) && !seen.load(Relaxed);
        (ms(0), if fails { Err(Failure::retry("the customer is locked", ms(100))) } else { Ok(()) })
    });
    (service, is_cured)
}

/// Every other record is stuck, from offset 1 on.
fn half_stuck(offset: i64) -> String {
    if offset % 2 == 1 { STUCK.to_owned() } else { offset.to_string() }
}

fn full_memory_holds_up_one_partition_and_says_why(kafka: &dyn Brokers) {
    const MEMORY: u64 = 2 << 20;
    const RECORDS: i64 = 2000;
    let topic = kafka.topic(2);
    write(kafka, &topic, 0, 10 * MEMORY as usize / RECORDS as usize, (0..RECORDS).map(half_stuck));
    let (service, is_cured) = curable();
    let config = owning(kafka, &topic).set("run.workers", 1).set("run.memory", MEMORY).set("run.stall.ms", 100);
    let mut run = service.run(config);
    let mut most_memory = 0;
    run.wait_until("the status explains the wait", |status| {
        most_memory = most_memory.max(status.memory_used());
        let problem = format!("{topic}-0: an unfinished record has held the commit at offset 1");
        status.problems().iter().any(|text| text.starts_with(&problem) && text.contains("run.memory"))
            && status.problems().iter().any(|text| text.contains("offset 1") && text.contains("customer is locked"))
    });
    let status = run.status();
    let stuck = partition(&status, &topic, 0).unwrap();
    assert_eq!(
        (stuck.waiting(), stuck.oldest_ack().unwrap().0, stuck.retry().unwrap().0),
        (Some(Waiting::Memory), 1, 1)
    );
    let mut page = String::new();
    status.write_prometheus(&mut page).unwrap();
    assert!(page.contains("pinlane_waiting_partitions{reason=\"memory_full\"} 1"), "{page}");

    write(kafka, &topic, 1, 10_000, (0..300).map(|key: i32| key.to_string()));
    run.wait_until("the other partition is done", |status| {
        most_memory = most_memory.max(status.memory_used());
        service.offsets(1).len() == 300
    });
    assert!((MEMORY / 4..=MEMORY).contains(&most_memory), "{most_memory} bytes were held");

    is_cured.store(true, Relaxed);
    run.wait_until("all is well", |status| service.finished() == 2300 && status.problems().is_empty());
    run.stop().unwrap();
    service.assert_once_in_key_order();
    assert!(kafka.has_committed_all(&topic, &topic));
}

fn full_metadata_makes_a_partition_wait_and_still_repeats_nothing(kafka: &dyn Brokers) {
    const RECORDS: usize = 30_000;
    let topic = kafka.topic(1);
    write(kafka, &topic, 0, 1, (0..RECORDS as i64).map(half_stuck));
    let (service, is_cured) = curable();
    let config = owning(kafka, &topic).set("run.stall.ms", 100);
    let mut run = service.run(config.clone());
    run.wait_until("the status explains the wait", |status| {
        let waiting = partition(status, &topic, 0).and_then(|partition| partition.waiting());
        let is_named = |text: &String| text.contains("at offset 1") && text.contains("metadata can list no more");
        waiting == Some(Waiting::Metadata) && status.problems().iter().any(is_named) && service.finished() > 11_000
    });
    assert_eq!(run.status().counters().commit_failures(), 0);
    run.stop().unwrap();
    assert_eq!(kafka.commits(&topic, &topic), [Some(1)]);

    is_cured.store(true, Relaxed);
    // One after the other, the stuck key's calls would take long on a busy machine.
    service.run(config.set("run.until", "end").set("run.order", "none")).join().unwrap();
    assert_eq!(service.offsets(0), Vec::from_iter(0..RECORDS as i64));
}
