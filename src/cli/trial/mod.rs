//! What `demo` and `bench` share: load at a fixed rate through the real runtime, with every record timed and checked.

mod arrivals;
mod load;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::thread::{self, ScopedJoinHandle};
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;

use self::arrivals::{PartitionArrivals, TrialVerdict, ValuePrefix};
use super::exit::{Exit, Outcome};
use super::text;
use crate::limits::TRIAL_PATIENCE;
use crate::metrics::json::{LatencyJson, StatusJson};
use crate::sync::lock;
use crate::{Config, Context, Failure, Handle, Handler, Partition, Record, Runtime, Start, Status};

pub(super) const MIN_VALUE_BYTES: usize = ValuePrefix::BYTES;

/// The stage from a record's planned send to the handler.
pub(super) const TOTAL: &str = "end_to_end";

const POLL_INTERVAL: Duration = Duration::from_millis(10);

pub(super) struct TrialPlan {
    /// Everything but what to consume.
    pub config: Config,
    pub topic: String,
    /// Records a second, over all partitions.
    pub rate: u64,
    pub duration: Duration,
    pub value_bytes: usize,
}

pub(super) struct TrialResults {
    pub verdict: TrialVerdict,
    /// From the first planned send to the last arrival.
    pub elapsed: Duration,
    /// Nanoseconds from each record's planned send to the handler.
    pub total: Histogram<u64>,
    /// The status from just before the runtime stopped.
    pub status: Status,
}

impl TrialResults {
    pub(super) fn rate(&self) -> f64 {
        (self.verdict.sent - self.verdict.lost) as f64 / self.elapsed.as_secs_f64()
    }

    pub(super) fn total_at(&self, quantile: f64) -> f64 {
        self.total.value_at_quantile(quantile) as f64 / 1e9
    }

    pub(super) fn latencies(&self) -> Vec<LatencyJson> {
        let total = LatencyJson {
            stage: TOTAL.into(),
            count: self.total.len(),
            p50_seconds: self.total_at(0.5),
            p90_seconds: self.total_at(0.9),
            p99_seconds: self.total_at(0.99),
            p999_seconds: self.total_at(0.999),
            max_seconds: self.total_at(1.0),
        };
        [total].into_iter().chain(StatusJson::from(&self.status).latencies).collect()
    }

    pub(super) fn summary(&self) -> String {
        let TrialVerdict { sent, lost, repeated, reordered } = self.verdict;
        format!(
            "{}\n\n{sent} records in {}, {} a second: {lost} lost, {repeated} repeated, {reordered} reordered\n",
            text::latency_table(&self.latencies()).join("\n"),
            text::seconds(self.elapsed.as_secs_f64()),
            text::count(self.rate()),
        )
    }

    pub(super) fn check(&self) -> Outcome {
        let failure = || Exit::Failed("the check failed: not every record arrived once and in order".into());
        self.verdict.is_clean().then_some(()).ok_or_else(failure)
    }
}

/// Calls `watch` as the load starts and then once a second, with the seconds gone by.
pub(super) fn run(plan: &TrialPlan, watch: impl FnMut(u64, &Status) -> Outcome) -> Outcome<TrialResults> {
    let config = plan.config.clone().set("run.partitions", &plan.topic);
    let runtime = Runtime::new(config.clone())?;
    let handle = runtime.handle();
    let trial = Arc::new(Trial { id: fastrand::u64(..), began: Instant::now(), workers: Mutex::default() });
    let shared = Arc::clone(&trial);
    thread::scope(|scope| {
        let consumer = scope.spawn(move || runtime.run(move |_| Ok(Checker::new(&shared))));
        let results = Supervisor { plan, trial: &trial, handle: &handle, consumer: &consumer }.run(&config, watch);
        handle.stop();
        // If the runtime failed, that is the cause of whatever else did.
        joined(consumer)?;
        results
    })
}

fn joined<T>(thread: ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

struct Trial {
    id: u64,
    began: Instant,
    /// Each worker has an entry. Other threads lock it only to read the results.
    workers: Mutex<Vec<Arc<Mutex<WorkerArrivals>>>>,
}

struct WorkerArrivals {
    partitions: HashMap<i32, PartitionArrivals>,
    nanos: Histogram<u64>,
}

fn histogram() -> Histogram<u64> {
    Histogram::new_with_max(Duration::from_secs(24 * 3600).as_nanos() as u64, 3).expect("the bounds are valid")
}

impl Trial {
    /// A partition stays on one worker, so what another worker got of it counts as repeated.
    fn verdict(&self, sent: &[u64]) -> TrialVerdict {
        let mut verdict = TrialVerdict::default();
        let mut uncounted: HashMap<i32, _> = (0..).zip(sent).collect();
        for arrivals in lock(&self.workers).iter() {
            for (index, partition_arrivals) in &lock(arrivals).partitions {
                let sent = uncounted.remove(index);
                match sent {
                    Some(&sent) => partition_arrivals.add_to(sent, &mut verdict),
                    None => verdict.repeated += 1,
                }
            }
        }
        for &sent in uncounted.into_values() {
            PartitionArrivals::default().add_to(sent, &mut verdict);
        }
        verdict
    }

    fn total(&self) -> Histogram<u64> {
        lock(&self.workers).iter().fold(histogram(), |sum, arrivals| sum + &lock(arrivals).nanos)
    }
}

struct Checker {
    trial: Arc<Trial>,
    arrivals: Arc<Mutex<WorkerArrivals>>,
}

impl Checker {
    fn new(trial: &Arc<Trial>) -> Self {
        let arrivals = Arc::new(Mutex::new(WorkerArrivals { partitions: HashMap::new(), nanos: histogram() }));
        lock(&trial.workers).push(Arc::clone(&arrivals));
        Self { trial: Arc::clone(trial), arrivals }
    }
}

impl Handler for Checker {
    fn record(&mut self, record: Record<'_>, _: &mut Context<'_>) -> Result<(), Failure> {
        if let Some(stamp) = record.value().and_then(ValuePrefix::read).filter(|stamp| stamp.trial == self.trial.id) {
            let now = self.trial.began.elapsed().as_nanos() as u64;
            let mut arrivals = lock(&self.arrivals);
            arrivals.nanos.saturating_record(now.saturating_sub(stamp.planned));
            arrivals.partitions.entry(record.partition().index()).or_default().record(stamp.number);
        }
        Ok(())
    }

    fn flush(&mut self, _: &mut Context<'_>) -> Result<(), Failure> {
        Ok(())
    }

    fn assigned(&mut self, partitions: &[Partition], cx: &mut Context<'_>) -> Result<(), Failure> {
        for partition in partitions {
            cx.seek(partition, Start::Latest);
        }
        Ok(())
    }
}

struct Supervisor<'a> {
    plan: &'a TrialPlan,
    trial: &'a Trial,
    handle: &'a Handle,
    consumer: &'a ScopedJoinHandle<'a, Result<(), crate::Error>>,
}

impl Supervisor<'_> {
    fn run(&self, config: &Config, mut watch: impl FnMut(u64, &Status) -> Outcome) -> Outcome<TrialResults> {
        let partitions = self.await_start()?;
        let load = load::TrialLoad::connect(config, self.plan, partitions)?;
        let started = Instant::now();
        let sent = thread::scope(|scope| {
            let producer = scope.spawn(|| load.send(self.trial));
            for second in 0..self.plan.duration.as_secs() {
                thread::sleep(Duration::from_secs(second).saturating_sub(started.elapsed()));
                if producer.is_finished() {
                    break;
                }
                watch(second, &self.handle.status())?;
            }
            joined(producer).map_err(Exit::from)
        })?;
        let mut verdict = self.trial.verdict(&sent);
        let mut progress = Instant::now();
        while verdict.lost > 0 && progress.elapsed() < TRIAL_PATIENCE && !self.consumer.is_finished() {
            thread::sleep(POLL_INTERVAL);
            let lost_before = verdict.lost;
            verdict = self.trial.verdict(&sent);
            if verdict.lost < lost_before {
                progress = Instant::now();
            }
        }
        Ok(TrialResults {
            verdict,
            elapsed: progress - started,
            total: self.trial.total(),
            status: self.handle.status(),
        })
    }

    /// Waits until every partition has found its end, since a record sent before that would be passed over.
    fn await_start(&self) -> Outcome<usize> {
        loop {
            let status = self.handle.status();
            let partitions = status.partitions();
            let is_flowing = |it: &crate::status::PartitionStatus| it.position().is_some() && it.waiting().is_none();
            if status.is_ready() && !partitions.is_empty() && partitions.iter().all(is_flowing) {
                return Ok(partitions.len());
            }
            if self.trial.began.elapsed() > TRIAL_PATIENCE || self.consumer.is_finished() {
                let problems: String = status.problems().iter().map(|problem| format!(": {problem}")).collect();
                return Err(Exit::Failed(format!("cannot start reading {:?}{problems}", self.plan.topic)));
            }
            thread::sleep(POLL_INTERVAL);
        }
    }
}
