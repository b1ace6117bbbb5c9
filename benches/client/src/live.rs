//! Reads records as they are written, perhaps beside a backlog.

use pinlane::{BoxError, Context, Failure, Handle, Handler, Partition, Record, Runtime, Start};
use tally::Job;

use crate::work::Work;
use crate::{Shared, parts};

struct Live {
    tally: Shared,
    handle: Handle,
    work: Option<Work>,
    backlog_topic: Option<String>,
    backlog: Option<Partition>,
    backlog_records: u64,
}

impl Handler for Live {
    fn record(&mut self, record: Record<'_>, _: &mut Context<'_>) -> Result<(), Failure> {
        if self.backlog.as_ref() == Some(record.partition()) {
            if let Some(work) = &mut self.work {
                work.run();
            }
            self.backlog_records += 1;
            return Ok(());
        }
        let (key, value) = parts(&record);
        let mut tally = self.tally.lock().unwrap();
        tally.record(record.partition().index(), key, value);
        if tally.is_complete() {
            tally.report();
            println!("backlog_records={}", self.backlog_records);
            self.handle.stop();
        }
        Ok(())
    }

    fn flush(&mut self, _: &mut Context<'_>) -> Result<(), Failure> {
        Ok(())
    }

    fn assigned(&mut self, partitions: &[Partition], cx: &mut Context<'_>) -> Result<(), Failure> {
        if let Some(backlog) = partitions.iter().find(|each| Some(each.topic()) == self.backlog_topic.as_deref()) {
            cx.seek(backlog, Start::Earliest);
            self.backlog = Some(backlog.clone());
        }
        Ok(())
    }
}

pub fn run(runtime: Runtime, job: &Job, tally: Shared, work: Option<Work>) -> Result<(), BoxError> {
    let handle = runtime.handle();
    let backlog_topic = job.get::<String>("app.backlog");
    Ok(runtime.run(move |_| {
        Ok(Live {
            tally: tally.clone(),
            handle: handle.clone(),
            work: work.clone(),
            backlog_topic: backlog_topic.clone(),
            backlog: None,
            backlog_records: 0,
        })
    })?)
}
