//! Reads a backlog whose partitions are equally long.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use pinlane::{BoxError, Context, Event, Failure, Handle, Handler, Partition, Record, Runtime};
use tally::{Job, Tally};

use crate::work::Work;
use crate::{Shared, parts};

/// Each worker counts by itself, and adds to the shared tally only when it has read its partitions to their ends.
struct Drain {
    tally: Shared,
    handle: Handle,
    work: Option<Work>,
    per_partition: u64,
    /// The records that this worker's partitions hold.
    expected: u64,
    records: u64,
    sum: u64,
    start: Option<Instant>,
    blocks: bool,
    one_has_finished: Arc<OnceLock<()>>,
}

impl Drain {
    #[cold]
    fn begin(&mut self) {
        self.start = Some(Instant::now());
        if self.blocks {
            self.one_has_finished.wait();
        }
    }

    #[cold]
    fn end(&mut self) {
        let mut tally = self.tally.lock().unwrap();
        let is_first = self.one_has_finished.set(()).is_ok();
        if is_first {
            println!("first_worker_rate={}", self.records as f64 / self.start.unwrap().elapsed().as_secs_f64());
        }
        tally.add(self.records, self.sum);
        if tally.is_complete() {
            tally.report();
            self.handle.stop();
        }
        self.expected = 0;
        self.records = 0;
        self.sum = 0;
    }
}

impl Handler for Drain {
    #[inline]
    fn record(&mut self, record: Record<'_>, _: &mut Context<'_>) -> Result<(), Failure> {
        if self.records == 0 {
            self.begin();
        }
        if let Some(work) = &mut self.work {
            work.run();
        }
        let (key, value) = parts(&record);
        self.sum += tally::checksum(key, value);
        self.records += 1;
        if self.records == self.expected {
            self.end();
        }
        Ok(())
    }

    fn flush(&mut self, _: &mut Context<'_>) -> Result<(), Failure> {
        if self.records > self.expected { Err("more records came than the topic holds".into()) } else { Ok(()) }
    }

    fn assigned(&mut self, partitions: &[Partition], _: &mut Context<'_>) -> Result<(), Failure> {
        self.tally.lock().unwrap().start();
        self.expected += self.per_partition * partitions.len() as u64;
        Ok(())
    }
}

pub fn run(runtime: Runtime, job: &Job, tally: Shared, work: Option<Work>) -> Result<(), BoxError> {
    let per_partition = job.records / job.partitions as u64;
    let block = job.get("app.block") == Some(true);
    let handle = runtime.handle();
    let one_has_finished = Arc::new(OnceLock::new());
    Ok(runtime.run(move |worker| {
        Ok(Drain {
            tally: tally.clone(),
            handle: handle.clone(),
            work: work.clone(),
            per_partition,
            expected: 0,
            records: 0,
            sum: 0,
            start: None,
            blocks: block && worker.index() == 0,
            one_has_finished: one_has_finished.clone(),
        })
    })?)
}

pub fn poll(runtime: Runtime, mut tally: Tally) -> Result<(), BoxError> {
    /// The stream commits about as often as a handler flushes at full speed.
    const COMMIT_RECORDS: u64 = 1 << 23;
    let mut stream = runtime.streams(1)?.remove(0);
    for polls in 1.. {
        match stream.poll(Duration::from_millis(500))?.0 {
            Event::Record(record) => {
                let (key, value) = parts(&record);
                tally.record(0, key, value);
                if tally.is_complete() {
                    break;
                }
            }
            Event::Assigned(_) => tally.start(),
            Event::End => return Err("the stream ended early".into()),
            _ => {}
        }
        if polls % COMMIT_RECORDS == 0 {
            drop(stream.commit());
        }
    }
    tally.report();
    stream.commit().wait()?;
    Ok(stream.close()?)
}
