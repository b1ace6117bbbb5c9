//! Two workers with a handler that computes, where partitions 0 and 2 have all the records and start on one worker.

use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use pinlane::{BoxError, Runtime, handler_fn};
use tally::{Job, Tally};

use crate::config;

const WORK: Duration = Duration::from_micros(5);
const UNTIMED: Duration = Duration::from_secs(8);
const TIMED: Duration = Duration::from_secs(2);

/// A partition's next offset, on a cache line of its own.
#[derive(Default)]
#[repr(align(128))]
struct NextOffset(AtomicI64);

pub fn run(job: &Job) -> Result<(), BoxError> {
    let next: &[NextOffset] = Vec::leak((0..job.partitions).map(|_| NextOffset::default()).collect());
    let handled = || next.iter().map(|next| next.0.load(Relaxed) as u64).sum::<u64>();
    let runtime = Runtime::new(config(job).set("run.workers", 2))?;
    let mut tally = Tally::new(job);
    let total = job.records;
    thread::spawn(move || {
        thread::sleep(UNTIMED);
        let before = handled();
        tally.start();
        thread::sleep(TIMED);
        if handled() == total {
            eprintln!("the backlog ran out");
            std::process::exit(1);
        }
        tally.add(handled() - before, 0);
        tally.exit()
    });
    Ok(runtime.run(move |_| {
        Ok(handler_fn(move |record| {
            let start = Instant::now();
            let due = next[record.partition().index() as usize].0.swap(record.offset() + 1, Relaxed);
            assert_eq!(record.offset(), due, "a record was lost, repeated or out of order");
            while start.elapsed() < WORK {}
            Ok(())
        }))
    })?)
}
