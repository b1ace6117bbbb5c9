//! Makes a slow call for each record. A record counts when its call has ended.

use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::{Duration, Instant};

use pinlane::{Ack, BoxError, Context, Failure, Handler, Record, Runtime};

use crate::{Shared, parts};

struct Call {
    ends: Instant,
    checksum: u64,
    ack: Option<Ack>,
}

struct Caller {
    tally: Shared,
    service: Sender<Call>,
    time: Duration,
    defers: bool,
}

impl Handler for Caller {
    fn record(&mut self, record: Record<'_>, cx: &mut Context<'_>) -> Result<(), Failure> {
        self.tally.lock().unwrap().start();
        let (key, value) = parts(&record);
        let ends = Instant::now() + self.time;
        let ack = self.defers.then(|| cx.defer());
        if !self.defers {
            thread::sleep(self.time);
        }
        self.service.send(Call { ends, checksum: tally::checksum(key, value), ack }).expect("the service runs");
        Ok(())
    }

    fn flush(&mut self, _: &mut Context<'_>) -> Result<(), Failure> {
        Ok(())
    }
}

pub fn run(runtime: Runtime, tally: Shared, time: Duration, defers: bool) -> Result<(), BoxError> {
    let (service, calls) = mpsc::channel::<Call>();
    let handle = runtime.handle();
    let finished = tally.clone();
    thread::spawn(move || {
        for call in calls {
            thread::sleep(call.ends.saturating_duration_since(Instant::now()));
            if let Some(ack) = call.ack {
                ack.done();
            }
            let mut tally = finished.lock().unwrap();
            tally.add(1, call.checksum);
            if tally.is_complete() {
                tally.report();
                handle.stop();
            }
        }
    });
    Ok(runtime.run(move |_| Ok(Caller { tally: tally.clone(), service: service.clone(), time, defers }))?)
}
