//! Reads the committed records of an output topic, checks them, and says how fast or how late they came.
//!
//! The topic has the broker's timestamps. With `live=true`, a value begins with the time at which its input was sent,
//! or with zeros during the warm-up.

use std::collections::BTreeMap;

use pinlane::{BoxError, Config, Context, Failure, Handler, Record, Runtime};
use tally::Job;

use crate::VALUE_BYTES;

#[derive(Default)]
struct Witness {
    total: u64,
    is_live: bool,
    is_ready: bool,
    records: u64,
    key_sum: u64,
    shouted: u64,
    /// How many records the broker stored in each millisecond.
    stored: BTreeMap<i64, u64>,
    delays_ns: Vec<u64>,
}

impl Witness {
    fn report(&mut self) {
        print!("records={} key_sum={} shouted={}", self.records, self.key_sum, self.shouted);
        if self.is_live {
            self.delays_ns.sort();
            let quantile = |percent: usize| self.delays_ns[self.delays_ns.len() * percent / 100] as f64 / 1e6;
            return println!(" p50_ms={} p99_ms={}", quantile(50), quantile(99));
        }
        // The first third is each client's warm-up.
        let mut passed = 0;
        let mut start = 0;
        for (time, count) in &self.stored {
            if passed < self.records / 3 {
                passed += count;
                start = *time;
            }
        }
        let seconds = self.stored.keys().last().map_or(0, |end| end - start).max(1) as f64 / 1000.0;
        println!(" records_per_s={}", (self.records - passed) as f64 / seconds);
    }
}

impl Handler for Witness {
    fn record(&mut self, record: Record<'_>, _: &mut Context<'_>) -> Result<(), Failure> {
        let value: &[u8; VALUE_BYTES] = record.value().unwrap_or_default().try_into()?;
        if self.is_live {
            let sent = u64::from_le_bytes(value[..8].try_into()?);
            if !self.is_ready {
                self.is_ready = true;
                println!("ready");
            }
            if sent == 0 {
                return Ok(());
            }
            self.delays_ns.push(tally::now_ns().saturating_sub(sent));
        }
        self.records += 1;
        self.key_sum += u64::from_be_bytes(record.key().unwrap_or_default().try_into()?);
        self.shouted += u64::from(!value[8..VALUE_BYTES - 1].iter().any(u8::is_ascii_lowercase));
        *self.stored.entry(record.timestamp_ms().unwrap_or(0)).or_default() += 1;
        if self.records == self.total {
            self.report();
            std::process::exit(0);
        }
        Ok(())
    }

    fn flush(&mut self, _: &mut Context<'_>) -> Result<(), Failure> {
        Ok(())
    }
}

pub fn run(job: &Job, config: Config) -> Result<(), BoxError> {
    let total = job.records;
    let is_live = job.get("live") == Some(true);
    let config = config.set("run.topics", &job.topic).set("run.workers", 1).set("run.pin", "off");
    Ok(Runtime::new(config)?.run(move |_| Ok(Witness { total, is_live, ..Witness::default() }))?)
}
