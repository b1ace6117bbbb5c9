//! Runs a handler under the real worker loop, on the caller's thread and by a clock that only the caller moves.

#[cfg(feature = "tokio")]
mod async_driver;
mod courier;
mod log;
mod stand_in;

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

#[cfg(feature = "tokio")]
pub use self::async_driver::AsyncDriver;
use self::log::Log;
use self::stand_in::StandIn;
use crate::config::{Config, Settings};
use crate::error::{Error, ErrorKind};
use crate::ids::TopicPartition;
use crate::partition::Revoke;
use crate::record::OwnedRecord;
use crate::sync::lock;
use crate::worker::{DeadLetterWriter, Handler, Progress, Runner};

/// Tests a [`Handler`] with no broker, socket or thread.
///
/// The worker loop is the one that [`Runtime::run`](crate::Runtime::run) uses. Each call runs it until it would have
/// to wait, and time passes only in [`advance`](Self::advance) and [`stop`](Self::stop). Every topic and partition
/// exists, starts empty and keeps its records, so seeks and new ownerships read them again.
///
/// ```
/// use std::time::Duration;
/// use pinlane::{Revoke, handler_fn, testing::Driver};
///
/// let mut driver = Driver::new(handler_fn(|_| Ok(())));
/// driver.assign("orders", &[0])?;
/// driver.push("orders", 0, None, Some(b"first"))?;
/// assert_eq!(driver.committed("orders", 0), Some(0));
///
/// driver.advance(Duration::from_secs(1))?; // run.flush.ms
/// assert_eq!(driver.committed("orders", 0), Some(1));
///
/// driver.push("orders", 0, None, Some(b"second"))?;
/// driver.revoke("orders", &[0], Revoke::Lost)?;
/// assert_eq!(driver.committed("orders", 0), Some(1));
/// # Ok::<(), pinlane::Error>(())
/// ```
///
/// # Errors
/// A failure begins a stop, as it does in a runtime. The call that meets it returns the error that `run` would, and
/// so does every later one.
pub struct Driver<H> {
    runner: Runner<H>,
    stand_in: StandIn,
    dead_letters: Arc<Mutex<Vec<OwnedRecord>>>,
    start: Instant,
    now: Instant,
    has_finished: bool,
}

impl<H: Handler> Driver<H> {
    /// A driver with the default settings.
    pub fn new(handler: H) -> Self {
        Self::with_config(handler, Config::new()).expect("the defaults are valid")
    }

    /// A driver that obeys `run.flush.ms`, `run.drain.ms`, `run.deferred.max`, `run.retry.*`, `run.dead.letter.*`,
    /// `run.skip`, `run.commit`, `run.memory`, `run.exactly.once`, `partitioner` and, for open `Ack`s,
    /// `max.poll.interval.ms`. Other keys are only checked.
    ///
    /// # Errors
    /// [`ErrorKind::Config`], listing every bad key. `bootstrap.servers` and `group.id` may be left out.
    pub fn with_config(handler: H, config: Config) -> Result<Self, Error> {
        let settings = settings(config)?;
        let now = Instant::now();
        let (dead_letters, keep) = dead_letter_keeper(&settings);
        let (stand_in, engine) = StandIn::new(settings, now);
        Ok(Self {
            has_finished: false,
            runner: Runner::new(engine, Ok(handler), keep),
            stand_in,
            dead_letters,
            start: now,
            now,
        })
    }

    /// Gives the handler these partitions, each from its commit or else its first record. One that it has already is
    /// passed over, and one that is being handed over comes back when that ends.
    pub fn assign(&mut self, topic: &str, partitions: &[i32]) -> Result<(), Error> {
        self.settle()?;
        if self.stand_in.is_stopping() {
            return Err(Error::new(ErrorKind::Stopped, "the driver has been stopped"));
        }
        self.stand_in.assign(partitions.iter().map(|&index| name(topic, index)));
        self.settle()
    }

    /// Takes these partitions away. A clean revocation goes on until their open `Ack`s are done; after `run.drain.ms`
    /// it commits no more.
    pub fn revoke(&mut self, topic: &str, partitions: &[i32], how: Revoke) -> Result<(), Error> {
        self.settle()?;
        self.stand_in.revoke(partitions.iter().map(|&index| name(topic, index)).collect(), how, self.now);
        self.settle()
    }

    /// Writes a record and returns its offset. It is delivered now, or as soon as its partition is owned and free to
    /// go on. Its timestamp is the driver's clock, which starts at the Unix epoch.
    pub fn push(
        &mut self,
        topic: &str,
        partition: i32,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
    ) -> Result<i64, Error> {
        let time = i64::try_from((self.now - self.start).as_millis()).unwrap_or(i64::MAX);
        self.push_with(topic, partition, Some(time), key, value, &[])
    }

    /// Like [`push`](Self::push), with a timestamp in milliseconds and headers.
    pub fn push_with(
        &mut self,
        topic: &str,
        partition: i32,
        timestamp_ms: Option<i64>,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: &[(&str, Option<&[u8]>)],
    ) -> Result<i64, Error> {
        let offset = self.log(topic, partition).push(timestamp_ms.unwrap_or(-1), key, value, headers);
        self.settle().map(|()| offset)
    }

    /// Writes offsets that hold no record, as compaction and transactions leave them.
    pub fn push_gap(&mut self, topic: &str, partition: i32, offsets: u16) -> Result<(), Error> {
        self.log(topic, partition).skip(offsets);
        self.settle()
    }

    /// Moves the clock on, and makes each flush and retry that falls due on the way. `Duration::ZERO` only takes in
    /// the `Ack`s that have been finished.
    pub fn advance(&mut self, time: Duration) -> Result<(), Error> {
        self.run_until(self.now + time);
        self.outcome()
    }

    /// Stops cleanly, and lets up to `run.drain.ms` pass. An `Ack` that is still open makes it fail.
    pub fn stop(&mut self) -> Result<(), Error> {
        self.run_until(self.now);
        self.stand_in.stop(self.now);
        self.run_until(self.stand_in.abandon_at().unwrap_or(self.now));
        self.outcome()
    }

    /// The offset that Kafka would have stored, which is the next to read. It counts the `Ack`s finished so far.
    pub fn committed(&mut self, topic: &str, partition: i32) -> Option<i64> {
        self.run_until(self.now);
        self.log(topic, partition).committed
    }

    /// The messages that the handler has sent to `topic`, as a reader of committed records would find them. Under
    /// `run.exactly.once` they appear at the next flush, and so do dead letters.
    ///
    /// ```
    /// use pinlane::{Context, Failure, Handler, Message, Record, testing::Driver};
    ///
    /// struct Forward;
    /// impl Handler for Forward {
    ///     fn record(&mut self, record: Record<'_>, cx: &mut Context<'_>) -> Result<(), Failure> {
    ///         cx.send(Message::copy("invoices", &record))
    ///     }
    ///     fn flush(&mut self, _: &mut Context<'_>) -> Result<(), Failure> {
    ///         Ok(())
    ///     }
    /// }
    ///
    /// let mut driver = Driver::new(Forward);
    /// driver.assign("orders", &[0])?;
    /// driver.push("orders", 0, None, Some(b"order"))?;
    /// assert_eq!(driver.sent("invoices")[0].value(), Some(&b"order"[..]));
    /// # Ok::<(), pinlane::Error>(())
    /// ```
    pub fn sent(&self, topic: &str) -> Vec<OwnedRecord> {
        self.stand_in.courier.stored(topic)
    }

    /// Sets the number of partitions among which messages to `topic` are placed. The default is one.
    ///
    /// # Panics
    /// If `count` is zero.
    #[track_caller]
    pub fn set_partitions(&mut self, topic: &str, count: u16) {
        assert!(count > 0, "a topic has at least one partition");
        self.stand_in.courier.set_partition_count(topic.into(), count.into());
    }

    /// Under `run.exactly.once`, makes the next commit fail. The handler then sees `revoked` with [`Revoke::Lost`],
    /// `assigned`, and the records since the last commit again.
    pub fn abort_next_commit(&mut self) {
        self.stand_in.courier.must_abort = true;
    }

    /// The records that would have gone to `run.dead.letter.topic`. Under `run.exactly.once`, see [`sent`](Self::sent).
    pub fn dead_letters(&self) -> Vec<OwnedRecord> {
        lock(&self.dead_letters).clone()
    }

    /// The handler, to look at or to change.
    ///
    /// # Panics
    /// If the worker has dropped it, after a panic or an error from a call other than `record`.
    #[track_caller]
    pub fn handler(&mut self) -> &mut H {
        match self.runner.handler() {
            Some(handler) => handler,
            None => panic!("the handler has been dropped: {:?}", self.stand_in.failure),
        }
    }

    fn log(&mut self, topic: &str, partition: i32) -> &mut Log {
        self.stand_in.logs.entry(name(topic, partition)).or_default()
    }

    fn settle(&mut self) -> Result<(), Error> {
        self.advance(Duration::ZERO)
    }

    fn outcome(&self) -> Result<(), Error> {
        self.stand_in.failure.clone().map_or(Ok(()), Err)
    }

    fn run_until(&mut self, target: Instant) {
        loop {
            let now = self.now;
            let progress = if self.has_finished { Progress::Finished } else { self.runner.step(|| now) };
            let due = match progress {
                Progress::Busy => continue,
                Progress::Wait(due) => Some(due),
                Progress::Finished => None,
            };
            self.has_finished = due.is_none();
            let has_news = self.stand_in.step(now);
            if has_news {
                continue;
            }
            match due.into_iter().chain(self.stand_in.deadline()).min().filter(|due| *due <= target) {
                Some(due) => self.now = due.max(now),
                None => {
                    self.now = target.max(now);
                    return;
                }
            }
        }
    }
}

/// Fills in the keys that a test need not give.
fn settings(mut config: Config) -> Result<Settings, Error> {
    for (key, placeholder) in [("bootstrap.servers", "driver.invalid:9092"), ("group.id", "driver")] {
        if config.get(key).is_none() {
            config = config.set(key, placeholder);
        }
    }
    let has_source = ["run.topics", "run.pattern", "run.partitions", "run.partitions.file"].map(|key| config.get(key));
    if config.get("run.exactly.once").is_some() && has_source.iter().all(Option::is_none) {
        config = config.set("run.topics", "driver");
    }
    let mut settings = config.settings()?;
    if let Ok(producer) = &mut settings.producer {
        producer.linger = Duration::ZERO;
    }
    Ok(settings)
}

/// The list of dead letters, and the writer that fills it if `run.dead.letter.topic` is set.
fn dead_letter_keeper(settings: &Settings) -> (Arc<Mutex<Vec<OwnedRecord>>>, Option<DeadLetterWriter>) {
    let dead_letters = Arc::<Mutex<Vec<OwnedRecord>>>::default();
    let kept = Arc::clone(&dead_letters);
    let keep: DeadLetterWriter = Arc::new(move |record, _, on_stored| {
        lock(&kept).push(record.detach());
        on_stored(Ok(()));
        true
    });
    let keep = settings.run.dead_letter_topic.is_some().then_some(keep);
    (dead_letters, keep)
}

fn name(topic: &str, index: i32) -> TopicPartition {
    TopicPartition { topic: topic.into(), index }
}

impl<H> fmt::Debug for Driver<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Driver").field("elapsed", &(self.now - self.start)).finish_non_exhaustive()
    }
}
