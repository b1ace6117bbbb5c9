//! pinlane as a client of `benches/calls.py`, with the command line of `../peers/tally`. The modes are:
//!
//! - `fill`: writes the topic. With `hot=N` one record in N has the hot key. With `only=0,2` only those partitions get
//!   records. It prints the number and the checksum of the records that count.
//! - `calls`: makes a call for each record, on a tokio runtime with `threads=N`.
//! - `timers`: makes as many calls with no Kafka at all, which shows what tokio's timers allow.
//! - `stuck`: retries the hot key for ever, and reports once the status has explained why the partition waits.
//! - `balance`: computes for 5 µs a record, and reports the rate in the ninth and tenth second.
//!
//! Settings that begin with `run.` are pinlane's own.

mod balance;
mod calls;
mod fill;

use pinlane::{BoxError, Config};
use tally::Job;

fn config(job: &Job) -> Config {
    let config = Config::new()
        .set("bootstrap.servers", &job.boot)
        .set("group.id", format!("bench-{}", tally::now_ns()))
        .set("run.topics", &job.topic);
    let own = job.settings.iter().filter(|(key, _)| key.starts_with("run."));
    own.fold(config, |config, (key, value)| config.set(key, value))
}

fn main() -> Result<(), BoxError> {
    let job = Job::from_args();
    match job.mode.as_str() {
        "fill" => fill::run(&job),
        "calls" => calls::run(&job),
        "timers" => calls::run_timers(&job),
        "stuck" => calls::run_stuck(&job),
        "balance" => balance::run(&job),
        other => Err(format!("unknown mode {other}").into()),
    }
}
