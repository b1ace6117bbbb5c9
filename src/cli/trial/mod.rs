//! What `demo` and `bench` share: load at a fixed rate through the real runtime, with every record timed and checked.

mod ledger;
mod load;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, ScopedJoinHandle};
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;

use self::ledger::{Ledger, Stamp, Verdict};
use super::exit::{Exit, Outcome};
use super::text;
use crate::admin::report::{Latency, Report};
use crate::limits::TRIAL_PATIENCE;
use crate::{Config, Context, Failure, Handle, Handler, Partition, Record, Runtime, Start, Status};

pub(super) const MIN_VALUE_BYTES: usize = Stamp::BYTES;

/// The stage from a record's planned send to the handler.
pub(super) const TOTAL: &str = "end_to_end";

const TICK: Duration = Duration::from_millis(10);

pub(super) struct Plan {
    /// Everything but what to consume.
    pub config: Config,
    pub topic: String,
    /// Records a second, over all partitions.
    pub rate: u64,
    pub duration: Duration,
    pub value_bytes: usize,
}

pub(super) struct Results {
    pub verdict: Verdict,
    /// From the first planned send to the last arrival.
    pub elapsed: Duration,
    /// Nanoseconds from each record's planned send to the handler.
    pub total: Histogram<u64>,
    /// Taken before the runtime stopped.
    pub status: Status,
}

impl Results {
    pub(super) fn rate(&self) -> f64 {
        (self.verdict.sent - self.verdict.lost) as f64 / self.elapsed.as_secs_f64()
    }

    pub(super) fn total_at(&self, share: f64) -> f64 {
        self.total.value_at_quantile(share) as f64 / 1e9
    }

    pub(super) fn latencies(&self) -> Vec<Latency> {
        let total = Latency {
            stage: TOTAL.into(),
            count: self.total.len(),
            p50_seconds: self.total_at(0.5),
            p90_seconds: self.total_at(0.9),
            p99_seconds: self.total_at(0.99),
            p999_seconds: self.total_at(0.999),
            max_seconds: self.total_at(1.0),
        };
        [total].into_iter().chain(Report::from(&self.status).latencies).collect()
    }

    pub(super) fn summary(&self) -> String {
        let Verdict { sent, lost, repeated, reordered } = self.verdict;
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
pub(super) fn run(plan: &Plan, watch: impl FnMut(u64, &Status) -> Outcome) -> Outcome<Results> {
    let config = plan.config.clone().set("run.partitions", &plan.topic);
    let runtime = Runtime::new(config.clone())?;
    let handle = runtime.handle();
    let trial = Arc::new(Trial { id: fastrand::u64(..), began: Instant::now(), books: Mutex::default() });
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

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

struct Trial {
    id: u64,
    began: Instant,
    /// One for each worker. Others lock it only to read the results.
    books: Mutex<Vec<Arc<Mutex<Book>>>>,
}

struct Book {
    ledgers: HashMap<i32, Ledger>,
    nanos: Histogram<u64>,
}

fn histogram() -> Histogram<u64> {
    Histogram::new_with_max(Duration::from_secs(24 * 3600).as_nanos() as u64, 3).expect("the bounds are valid")
}

impl Trial {
    /// A partition stays on one worker, so what another worker got of it counts as repeated.
    fn verdict(&self, sent: &[u64]) -> Verdict {
        let (mut verdict, mut unsettled) = (Verdict::default(), (0..).zip(sent).collect::<HashMap<i32, _>>());
        for book in lock(&self.books).iter() {
            for (index, ledger) in &lock(book).ledgers {
                match unsettled.remove(index) {
                    Some(&sent) => ledger.settle(sent, &mut verdict),
                    None => verdict.repeated += 1,
                }
            }
        }
        unsettled.into_values().for_each(|&sent| Ledger::default().settle(sent, &mut verdict));
        verdict
    }

    fn total(&self) -> Histogram<u64> {
        lock(&self.books).iter().fold(histogram(), |sum, book| sum + &lock(book).nanos)
    }
}

struct Checker {
    trial: Arc<Trial>,
    book: Arc<Mutex<Book>>,
}

impl Checker {
    fn new(trial: &Arc<Trial>) -> Self {
        let book = Arc::new(Mutex::new(Book { ledgers: HashMap::new(), nanos: histogram() }));
        lock(&trial.books).push(Arc::clone(&book));
        Self { trial: Arc::clone(trial), book }
    }
}

impl Handler for Checker {
    fn record(&mut self, record: Record<'_>, _: &mut Context<'_>) -> Result<(), Failure> {
        if let Some(stamp) = record.value().and_then(Stamp::read).filter(|stamp| stamp.trial == self.trial.id) {
            let now = self.trial.began.elapsed().as_nanos() as u64;
            let mut book = lock(&self.book);
            book.nanos.saturating_record(now.saturating_sub(stamp.planned));
            book.ledgers.entry(record.partition().index()).or_default().enter(stamp.number);
        }
        Ok(())
    }

    fn flush(&mut self, _: &mut Context<'_>) -> Result<(), Failure> {
        Ok(())
    }

    fn assigned(&mut self, partitions: &[Partition], cx: &mut Context<'_>) -> Result<(), Failure> {
        partitions.iter().for_each(|partition| cx.seek(partition, Start::Latest));
        Ok(())
    }
}

struct Supervisor<'a> {
    plan: &'a Plan,
    trial: &'a Trial,
    handle: &'a Handle,
    consumer: &'a ScopedJoinHandle<'a, Result<(), crate::Error>>,
}

impl Supervisor<'_> {
    fn run(&self, config: &Config, mut watch: impl FnMut(u64, &Status) -> Outcome) -> Outcome<Results> {
        let partitions = self.await_start()?;
        let load = load::Load::connect(config, self.plan, partitions)?;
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
        let (mut verdict, mut progress) = (self.trial.verdict(&sent), Instant::now());
        while verdict.lost > 0 && progress.elapsed() < TRIAL_PATIENCE && !self.consumer.is_finished() {
            thread::sleep(TICK);
            let before = std::mem::replace(&mut verdict, self.trial.verdict(&sent));
            if verdict.lost < before.lost {
                progress = Instant::now();
            }
        }
        Ok(Results { verdict, elapsed: progress - started, total: self.trial.total(), status: self.handle.status() })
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
            thread::sleep(TICK);
        }
    }
}
