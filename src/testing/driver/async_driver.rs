//! Runs an async handler under the real worker loop, by tokio's clock.

use std::fmt;
use std::future::poll_fn;
use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::time::{Duration, Instant};

use super::log::Log;
use super::stand_in::StandIn;
use super::{dead_letter_keeper, name, settings};
use crate::config::Config;
use crate::error::{Error, ErrorKind};
use crate::partition::Revoke;
use crate::record::OwnedRecord;
use crate::sync::lock;
use crate::worker::Progress;
use crate::worker::keyed::{AsyncHandler, CallQueue, KeyedRunner, MessageWriter, tokio_spawner};

/// The finest step of tokio's timers.
const TIMER_STEP: Duration = Duration::from_millis(1);

/// Tests an [`AsyncHandler`] with no broker, socket or thread.
///
/// The ordering, retries and commits are those of [`Runtime::run_async`](crate::Runtime::run_async), and calls are
/// tasks on the current tokio runtime. Pause its clock, and waits of any length take no time. Every topic and
/// partition exists, starts empty, and keeps its records and its commit with that commit's metadata.
///
/// ```
/// use std::time::Duration;
/// use pinlane::{Failure, async_handler_fn, testing::AsyncDriver};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), pinlane::Error> {
/// let mut driver = AsyncDriver::new(async_handler_fn(|_, cx| async move {
///     if cx.attempt() == 1 { Err(Failure::retry("busy", Duration::from_secs(60))) } else { Ok(()) }
/// }));
/// driver.assign("orders", &[0])?;
/// driver.push("orders", 0, Some(b"customer-7"), Some(b"order"))?;
/// driver.advance(Duration::from_secs(59)).await?;
/// assert_eq!(driver.committed("orders", 0), Some(0));
/// driver.advance(Duration::from_secs(2)).await?;
/// assert_eq!(driver.committed("orders", 0), Some(1));
/// # Ok(()) }
/// ```
///
/// # Errors
/// A failure begins a stop, as it does in a runtime. The call that meets it returns the error that `run_async` would,
/// and so does every later one.
pub struct AsyncDriver {
    /// This is `None` once the worker has ended.
    runner: Option<KeyedRunner>,
    stand_in: StandIn,
    dead_letters: Arc<Mutex<Vec<OwnedRecord>>>,
    sent: Arc<Mutex<Vec<OwnedRecord>>>,
    start: Instant,
}

fn now() -> Instant {
    tokio::time::Instant::now().into_std()
}

impl AsyncDriver {
    /// A driver with the default settings.
    ///
    /// # Panics
    /// Outside a tokio runtime.
    #[track_caller]
    pub fn new(handler: impl AsyncHandler) -> Self {
        Self::with_config(handler, Config::new()).expect("the defaults are valid")
    }

    /// A driver that obeys `run.order`, `run.concurrency` and `run.call.timeout.ms`, and the keys that a
    /// [`Driver`](super::Driver) does.
    ///
    /// # Errors
    /// [`ErrorKind::Config`], listing every bad key. `bootstrap.servers` and `group.id` may be left out.
    ///
    /// # Panics
    /// Outside a tokio runtime.
    #[track_caller]
    pub fn with_config(handler: impl AsyncHandler, config: Config) -> Result<Self, Error> {
        let mut settings = settings(config)?;
        if settings.transactions.is_some() {
            return Err(Error::new(ErrorKind::Config, "run.exactly.once needs a `Handler`, and not an async one"));
        }
        // As in a runtime, half is for fetched chunks and half for the records that wait for their calls.
        settings.run.memory /= 2;
        let (dead_letters, keep) = dead_letter_keeper(&settings);
        let sent = Arc::<Mutex<Vec<OwnedRecord>>>::default();
        let kept = Arc::clone(&sent);
        let write: MessageWriter = Arc::new(move |message, _| {
            let mut sent = lock(&kept);
            let record = message.to_record(sent.len() as i64);
            sent.push(record);
            Poll::Ready(Ok(None))
        });
        let spawner = tokio_spawner(tokio::runtime::Handle::current(), handler, write, settings.run.call_timeout, now);
        let start = now();
        let (stand_in, engine) = StandIn::new(settings, start);
        let queue = CallQueue::new(std::slice::from_ref(&engine), spawner);
        Ok(Self { runner: Some(KeyedRunner::new(engine, queue, keep)), stand_in, dead_letters, sent, start })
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

    /// Begins to take these partitions away. No further call starts for them, and those that run end or are cancelled
    /// in [`advance`](Self::advance).
    pub fn revoke(&mut self, topic: &str, partitions: &[i32], how: Revoke) -> Result<(), Error> {
        self.settle()?;
        self.stand_in.revoke(partitions.iter().map(|&index| name(topic, index)).collect(), how, now());
        self.settle()
    }

    /// Writes a record and returns its offset. Its timestamp is the driver's clock, which starts at the Unix epoch.
    pub fn push(
        &mut self,
        topic: &str,
        partition: i32,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
    ) -> Result<i64, Error> {
        let time = i64::try_from((now() - self.start).as_millis()).unwrap_or(i64::MAX);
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
        self.outcome().map(|()| offset)
    }

    /// Writes offsets that hold no record, as compaction and transactions leave them.
    pub fn push_gap(&mut self, topic: &str, partition: i32, offsets: u16) -> Result<(), Error> {
        self.log(topic, partition).skip(offsets);
        self.outcome()
    }

    /// Runs the handler for this long by tokio's clock, and for a millisecond at least.
    pub async fn advance(&mut self, time: Duration) -> Result<(), Error> {
        let target = now() + time.max(TIMER_STEP);
        while now() < target {
            let due = self.run_worker();
            self.wait(due.map_or(target, |due| due.min(target))).await;
        }
        self.settle()
    }

    /// Stops cleanly. Calls that still run near the end of `run.drain.ms` are cancelled.
    pub async fn stop(&mut self) -> Result<(), Error> {
        self.stand_in.stop(now());
        let abandon_at = self.stand_in.abandon_at().unwrap_or_else(now);
        while let Some(due) = self.run_worker().filter(|_| now() < abandon_at) {
            self.wait(due.min(abandon_at)).await;
        }
        self.outcome()
    }

    /// The offset that Kafka would have stored, which is that of the oldest record that is not finished.
    pub fn committed(&mut self, topic: &str, partition: i32) -> Option<i64> {
        self.run_worker();
        self.log(topic, partition).committed
    }

    /// The messages that calls have written to `topic`, in order. Their offsets count all messages of all topics, and
    /// one that names no partition is in the first.
    pub fn sent(&self, topic: &str) -> Vec<OwnedRecord> {
        lock(&self.sent).iter().filter(|record| record.partition().topic() == topic).cloned().collect()
    }

    /// The records that would have gone to `run.dead.letter.topic`.
    pub fn dead_letters(&self) -> Vec<OwnedRecord> {
        lock(&self.dead_letters).clone()
    }

    fn log(&mut self, topic: &str, partition: i32) -> &mut Log {
        self.stand_in.logs.entry(name(topic, partition)).or_default()
    }

    fn settle(&mut self) -> Result<(), Error> {
        self.run_worker();
        self.outcome()
    }

    fn outcome(&self) -> Result<(), Error> {
        self.stand_in.failure.clone().map_or(Ok(()), Err)
    }

    /// Runs the worker until it would have to wait. Returns when it is next due, unless it has ended.
    fn run_worker(&mut self) -> Option<Instant> {
        loop {
            let progress = self.runner.as_mut()?.step(now());
            let has_news = progress == Progress::Busy || self.stand_in.step(now());
            match progress {
                Progress::Finished => self.runner = None,
                Progress::Wait(due) if !has_news => {
                    return Some(self.stand_in.deadline().map_or(due, |it| it.min(due)));
                }
                Progress::Wait(_) | Progress::Busy => {}
            }
        }
    }

    /// Lets the calls run until the worker is notified or `deadline` comes.
    async fn wait(&mut self, deadline: Instant) {
        let notify = self.runner.as_ref().map(|_| self.stand_in.worker_notify());
        let notified = poll_fn(|cx| {
            let may_sleep = notify.is_none_or(|notify| notify.prepare_to_sleep(cx.waker()));
            if may_sleep { Poll::Pending } else { Poll::Ready(()) }
        });
        let _ = tokio::time::timeout_at(deadline.into(), notified).await;
    }
}

impl fmt::Debug for AsyncDriver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AsyncDriver").field("elapsed", &(now() - self.start)).finish_non_exhaustive()
    }
}
