//! What handlers send: `Context::send`, exactly once, and what other clients read back.

mod acls;
mod driver;
mod example;
mod faults;
mod java;
mod reports;
mod sending;
mod soak;
mod transactions;

use std::sync::{Arc, Mutex};

use pinlane::{Config, Context, Failure, Handler, Message, Partition, Record, Revoke};

use crate::support::ledger::Ledger;
use crate::support::run::{Run, config};
use crate::support::{Brokers, labels};

/// A handler that is a function of the record and the context.
struct Sending<F>(F);

fn sending<F: FnMut(Record<'_>, &mut Context<'_>) -> Result<(), Failure> + 'static>(call: F) -> Sending<F> {
    Sending(call)
}

impl<F: FnMut(Record<'_>, &mut Context<'_>) -> Result<(), Failure> + 'static> Handler for Sending<F> {
    fn record(&mut self, record: Record<'_>, cx: &mut Context<'_>) -> Result<(), Failure> {
        self.0(record, cx)
    }

    fn flush(&mut self, _: &mut Context<'_>) -> Result<(), Failure> {
        Ok(())
    }
}

/// Each `assigned` and `revoked`, as the worker's number, the call and the partition's number.
type Calls = Arc<Mutex<Vec<(usize, &'static str, i32)>>>;

/// Copies each record to the partition of the same number.
struct Mirror {
    output: String,
    worker: usize,
    calls: Calls,
}

impl Mirror {
    fn note(&self, call: &'static str, partitions: &[Partition]) {
        self.calls.lock().unwrap().extend(partitions.iter().map(|partition| (self.worker, call, partition.index())));
    }
}

impl Handler for Mirror {
    fn record(&mut self, record: Record<'_>, cx: &mut Context<'_>) -> Result<(), Failure> {
        cx.send(Message::copy(&self.output, &record).partition(record.partition().index()))
    }

    fn flush(&mut self, _: &mut Context<'_>) -> Result<(), Failure> {
        Ok(())
    }

    fn assigned(&mut self, partitions: &[Partition], _: &mut Context<'_>) -> Result<(), Failure> {
        self.note("assigned", partitions);
        Ok(())
    }

    fn revoked(&mut self, partitions: &[Partition], how: Revoke) -> Result<(), Failure> {
        self.note(if how == Revoke::Lost { "lost" } else { "revoked" }, partitions);
        Ok(())
    }
}

/// An input and an output topic. The group has the input's name.
struct Pipe<'a> {
    kafka: &'a dyn Brokers,
    input: String,
    output: String,
    calls: Calls,
}

impl<'a> Pipe<'a> {
    fn new(kafka: &'a dyn Brokers, partitions: i32) -> Self {
        Self { kafka, input: kafka.topic(partitions), output: kafka.topic(partitions), calls: Calls::default() }
    }

    fn config(&self) -> Config {
        config(&self.kafka.bootstrap()).set("group.id", &self.input).set("run.topics", &self.input)
    }

    fn exactly_once(&self) -> Config {
        self.config().set("run.exactly.once", true).set("heartbeat.interval.ms", 100)
    }

    fn start(&self, config: Config) -> Run {
        let output = self.output.clone();
        let calls = Arc::clone(&self.calls);
        Run::with(config, move |worker| {
            Ok(Mirror { output: output.clone(), worker: worker.index(), calls: calls.clone() })
        })
    }

    fn commits(&self) -> Vec<Option<i64>> {
        self.kafka.commits(&self.input, &self.input)
    }

    #[track_caller]
    fn await_commits(&self, run: &mut Run) {
        run.wait_until("all input is committed", |_| self.kafka.has_committed_all(&self.input, &self.input));
    }

    fn count_calls(&self, call: &str) -> usize {
        self.calls.lock().unwrap().iter().filter(|(_, own, _)| *own == call).count()
    }

    /// Checks that a reader of committed records finds each input's copy once and in order.
    #[track_caller]
    fn assert_mirrored(&self) {
        let expected: Vec<_> = self
            .kafka
            .end_offsets(&self.input)
            .into_iter()
            .zip(0..)
            .map(|(end, index)| labels(index, 0..end))
            .collect();
        let mut found = Vec::new();
        // The markers of a commit reach the partitions a moment after the coordinator has accepted it.
        crate::support::eventually(|| {
            let ledger = read_committed(self.kafka, &self.output);
            found = (0..expected.len() as i32).map(|index| ledger.values(&self.output, index)).collect();
            found.iter().zip(&expected).all(|(found, expected)| found.len() >= expected.len())
        });
        assert_eq!(found, expected);
    }
}

fn read_committed(kafka: &dyn Brokers, topic: &str) -> Ledger {
    let ledger = Ledger::new();
    Run::start(config(&kafka.bootstrap()).set("run.topics", topic).set("run.until", "end"), &ledger).join().unwrap();
    ledger
}
