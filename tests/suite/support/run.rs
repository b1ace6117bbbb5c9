//! A runtime on a thread of its own, for a test to watch and stop.

use std::thread::{self, JoinHandle};

use pinlane::status::PartitionStatus;
use pinlane::{Config, Context, Error, Failure, Handle, Handler, Partition, Record, Revoke, Runtime, Status, Worker};

use super::ledger::Ledger;
use super::{Brokers, eventually};

/// Configures two unpinned workers that flush often and retry soon. The test adds what to read.
pub fn config(bootstrap: &str) -> Config {
    Config::new()
        .set("bootstrap.servers", bootstrap)
        .set("retry.backoff.ms", 10)
        .set("reconnect.backoff.ms", 10)
        .set("run.workers", 2)
        .set("run.pin", "off")
        .set("run.flush.ms", 50)
}

/// Owns every partition of `topic` without joining, and commits to a group that has the topic's name.
pub fn owning(kafka: &dyn Brokers, topic: &str) -> Config {
    config(&kafka.bootstrap()).set("run.partitions", topic).set("group.id", topic)
}

/// The handler that writes to a [`Ledger`].
pub struct Clerk {
    ledger: Ledger,
    worker: usize,
}

impl Clerk {
    pub fn new(ledger: &Ledger, worker: &Worker) -> Self {
        Self { ledger: ledger.clone(), worker: worker.index() }
    }
}

impl Handler for Clerk {
    fn record(&mut self, record: Record<'_>, _: &mut Context<'_>) -> Result<(), Failure> {
        self.ledger.note(self.worker, &record);
        Ok(())
    }

    fn flush(&mut self, _: &mut Context<'_>) -> Result<(), Failure> {
        Ok(())
    }

    fn assigned(&mut self, partitions: &[Partition], _: &mut Context<'_>) -> Result<(), Failure> {
        self.ledger.note_assigned(self.worker, partitions);
        Ok(())
    }

    fn revoked(&mut self, partitions: &[Partition], how: Revoke) -> Result<(), Failure> {
        self.ledger.note_revoked(self.worker, partitions, how);
        Ok(())
    }
}

/// A runtime that is running. Dropping this stops it.
pub struct Run {
    pub handle: Handle,
    /// The ledger stays empty under [`Run::with`].
    pub ledger: Ledger,
    thread: Option<JoinHandle<Result<(), Error>>>,
}

impl Run {
    /// Runs a [`Clerk`] on each worker.
    pub fn start(config: Config, ledger: &Ledger) -> Self {
        let shared = ledger.clone();
        let mut run = Self::with(config, move |worker| Ok(Clerk::new(&shared, worker)));
        run.ledger = ledger.clone();
        run
    }

    pub fn with<H: Handler>(
        config: Config,
        make: impl Fn(&Worker) -> Result<H, Failure> + Send + Sync + 'static,
    ) -> Self {
        Self::on(config, move |runtime| runtime.run(make))
    }

    /// Leaves it to `run` how the runtime is started.
    pub fn on(config: Config, run: impl FnOnce(Runtime) -> Result<(), Error> + Send + 'static) -> Self {
        let runtime = Runtime::new(config).unwrap();
        let handle = runtime.handle();
        Self { handle, ledger: Ledger::new(), thread: Some(thread::spawn(move || run(runtime))) }
    }

    pub fn status(&self) -> Status {
        self.handle.status()
    }

    pub fn has_ended(&self) -> bool {
        self.thread.as_ref().is_none_or(JoinHandle::is_finished)
    }

    /// Waits for a status. It fails and shows the status if the runtime ends or the wait runs out first.
    #[track_caller]
    pub fn wait_until(&mut self, what: &str, mut is_so: impl FnMut(&Status) -> bool) {
        let mut came_true = false;
        eventually(|| {
            let has_ended = self.has_ended();
            came_true = is_so(&self.status());
            came_true || has_ended
        });
        if !came_true {
            let outcome = self.thread.take_if(|thread| thread.is_finished()).map(|thread| thread.join().unwrap());
            panic!("gave up waiting until {what}\nthe run's outcome: {outcome:?}\n{}", describe(&self.status()));
        }
    }

    /// Waits for all that `topic` holds now, and checks that each record came once and in order.
    #[track_caller]
    pub fn expect_all(&mut self, kafka: &dyn Brokers, topic: &str) {
        let ends = kafka.end_offsets(topic);
        let ledger = self.ledger.clone();
        self.wait_until("every record is handled", |_| ledger.has_reached(topic, &ends));
        ledger.assert_each_once_in_order(topic, &ends);
    }

    /// Waits for the runtime to end by itself.
    #[track_caller]
    pub fn join(mut self) -> Result<(), Error> {
        assert!(eventually(|| self.has_ended()), "the runtime does not end\n{}", describe(&self.status()));
        self.thread.take().unwrap().join().unwrap()
    }

    #[track_caller]
    pub fn stop(self) -> Result<(), Error> {
        self.handle.stop();
        self.join()
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        if self.thread.is_some() {
            self.handle.stop();
            self.ledger.release();
            eventually(|| self.has_ended());
        }
    }
}

/// One partition of a status, if it is owned.
pub fn partition<'a>(status: &'a Status, topic: &str, index: i32) -> Option<&'a PartitionStatus> {
    status.partitions().iter().find(|partition| partition.topic() == topic && partition.index() == index)
}

/// Describes a status without its histograms, and with only the partitions that are most likely to matter.
fn describe(status: &Status) -> String {
    let mut partitions: Vec<_> = status.partitions().iter().collect();
    partitions.sort_by_key(|partition| (partition.waiting().is_none(), partition.lag() == Some(0)));
    let mut lines = vec![
        format!("{} with {} partitions, holding {} bytes", status.state(), partitions.len(), status.memory_used()),
        format!("problems: {:?}\n{:?}\ngroup: {:?}", status.problems(), status.counters(), status.group()),
    ];
    lines.extend(status.brokers().iter().map(|broker| format!("{broker:?}")));
    lines.extend(status.workers().iter().map(|worker| format!("{worker:?}")));
    lines.extend(partitions.iter().take(16).map(|partition| format!("{partition:?}")));
    lines.join("\n")
}
