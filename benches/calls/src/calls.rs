//! An async handler that calls the benchmark's service.

use std::thread;
use std::time::{Duration, Instant};

use pinlane::status::Waiting;
use pinlane::{BoxError, Failure, Runtime, async_handler_fn};
use tally::calls::{HOT_KEY, Service, key_number};
use tally::{Job, Tally};

use crate::config;

fn tokio_runtime(job: &Job) -> std::io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_multi_thread().worker_threads(job.get("threads").unwrap()).enable_time().build()
}

/// The service ends the process at the last record.
pub fn run(job: &Job) -> Result<(), BoxError> {
    let service: &Service = Box::leak(Box::new(Service::new(job)));
    let runtime = Runtime::new(config(job).set("run.concurrency", service.concurrency))?;
    let handler = async_handler_fn(move |record, _| async move {
        service.begin();
        if !service.time.is_zero() {
            tokio::time::sleep(service.time).await;
        }
        service.end(record.offset(), record.key().unwrap(), record.value().unwrap());
        Ok(())
    });
    Ok(tokio_runtime(job)?.block_on(runtime.run_async(handler))?)
}

pub fn run_timers(job: &Job) -> Result<(), BoxError> {
    let Service { time, concurrency, .. } = Service::new(job);
    let calls_each = job.records / concurrency as u64;
    let mut tally = Tally::new(job);
    tally.start();
    tokio_runtime(job)?.block_on(async {
        let repeat = || async move {
            for _ in 0..calls_each {
                tokio::time::sleep(time).await;
            }
        };
        for task in (0..concurrency).map(|_| tokio::spawn(repeat())).collect::<Vec<_>>() {
            task.await?;
            tally.add(calls_each, 0);
        }
        tally.exit()
    })
}

pub fn run_stuck(job: &Job) -> Result<(), BoxError> {
    // A partition that is stuck may have its fetched records dropped and fetched again, so the run goes on for a while.
    const WATCH_TIME: Duration = Duration::from_secs(3);
    let runtime = Runtime::new(config(job).set("run.stall.ms", 1000))?;
    let handle = runtime.handle();
    let mut tally = Tally::new(job);
    tally.start();
    thread::spawn(move || {
        let mut explained_at = None;
        while explained_at.is_none_or(|time: Instant| time.elapsed() < WATCH_TIME) {
            thread::sleep(Duration::from_millis(100));
            let status = handle.status();
            let mut reasons = status.partitions().iter().filter_map(|partition| partition.waiting());
            let is_full = reasons.any(|reason| matches!(reason, Waiting::Memory | Waiting::Metadata));
            if is_full && status.problems().iter().any(|problem| problem.contains("behind it")) {
                explained_at.get_or_insert_with(Instant::now);
            }
        }
        tally.add(handle.status().counters().records(), 0);
        tally.exit()
    });
    let handler = async_handler_fn(|record, _| async move {
        let is_stuck = key_number(record.key().unwrap()) == HOT_KEY;
        if is_stuck { Err(Failure::retry("the customer is locked", Duration::from_millis(100))) } else { Ok(()) }
    });
    Ok(tokio_runtime(job)?.block_on(runtime.run_async(handler))?)
}
