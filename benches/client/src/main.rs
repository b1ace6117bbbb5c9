//! pinlane as a client of the benchmark: in a new group, committing, with the command line of `../peers/tally`.
//!
//! Settings are pinlane's own, and these:
//!
//! - `app.work.ns=N`: each record of a backlog also takes that long to compute.
//! - `app.state.kib=N`: each record of a backlog instead makes some lookups in that much state.
//! - `app.backlog=TOPIC`: a live run also reads this topic from its start.
//! - `app.stream=true`: poll a `Stream` instead of running a `Handler`.
//! - `app.block=true`: worker 0 blocks on its first record until another worker has read all of its partitions.
//! - `app.call.ms=N`: each record is a call that takes so long, made in the handler, or deferred with `app.defer=true`.

mod drain;
mod live;
mod service;
mod work;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use pinlane::{BoxError, Config, Record, Runtime};
use tally::{Job, Tally};

use crate::work::Work;

type Shared = Arc<Mutex<Tally>>;

fn parts<'a>(record: &Record<'a>) -> (&'a [u8], &'a [u8]) {
    (record.key().unwrap(), record.value().unwrap())
}

fn config(job: &Job) -> Config {
    let topics: Vec<String> = [job.topic.clone()].into_iter().chain(job.get("app.backlog")).collect();
    let mut config = Config::new()
        .set("bootstrap.servers", &job.boot)
        .set("group.id", format!("bench-{}", tally::now_ns()))
        .set("run.topics", topics.join(","));
    if job.is_live() {
        config = config.set("auto.offset.reset", "latest");
    }
    if let Some(ca) = &job.ca {
        config = config.set("security.protocol", "SSL").set("ssl.ca.location", ca);
    }
    if let Some((user, password)) = &job.scram {
        config = config
            .set("security.protocol", "SASL_SSL")
            .set("sasl.mechanism", "SCRAM-SHA-512")
            .set("sasl.username", user)
            .set("sasl.password", password);
    }
    job.settings.iter().fold(config, |config, (key, value)| config.set(key, value))
}

fn run(job: Job) -> Result<(), BoxError> {
    let runtime = Runtime::new(config(&job))?;
    let tally = Arc::new(Mutex::new(Tally::new(&job)));
    let work = Work::of(&job);
    if job.is_live() {
        live::run(runtime, &job, tally, work)
    } else if let Some(call) = job.get("app.call.ms") {
        service::run(runtime, tally, Duration::from_millis(call), job.get("app.defer") == Some(true))
    } else if job.get("app.stream") == Some(true) {
        drain::poll(runtime, Tally::new(&job))
    } else {
        drain::run(runtime, &job, tally, work)
    }
}

fn main() {
    if let Err(error) = run(Job::from_args()) {
        eprintln!("{error}");
        std::process::exit(1);
    }
}
