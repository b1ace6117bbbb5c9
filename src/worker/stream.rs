//! Drives an engine from the caller's own thread.

use std::cell::Cell;
use std::fmt;
use std::marker::PhantomData;
use std::task::Poll;
use std::time::{Duration, Instant};

use super::Context;
use super::calls::Callback;
use super::engine::{Engine, WorkerStep, later};
use super::sleep::Sleeper;
use crate::channel::{Pending, Started, ToConductor};
use crate::error::Error;
use crate::partition::{Partition, Revoke};
use crate::record::Record;

/// What [`Stream::poll`] found.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// The next record of one of the stream's partitions.
    Record(Record<'a>),
    /// These partitions are now this stream's. A [`seek`](Context::seek) before the next poll sets their start.
    Assigned(&'a [Partition]),
    /// These partitions leave at the next poll. After a clean revocation, [`commit`](Stream::commit) before that.
    Revoked(&'a [Partition], Revoke),
    /// Nothing came in time.
    Idle,
    /// The runtime has stopped, and this stream's last commit has been stored. Every later poll says the same.
    End,
}

/// Some of the partitions, read on a thread of the caller's. [`Runtime::streams`](crate::Runtime::streams)
/// makes them.
///
/// Nothing is committed unless [`commit`](Self::commit) covers it, and one stream's commit never moves another's
/// offsets. Dropping a stream is [`close`](Self::close) without the wait for open `Ack`s.
///
/// ```no_run
/// use std::time::Duration;
/// use pinlane::{Config, Event, Runtime};
///
/// let config = Config::new().load("pinlane.toml")?;
/// let mut stream = Runtime::new(config)?.streams(1)?.remove(0);
/// loop {
///     match stream.poll(Duration::from_secs(1))?.0 {
///         Event::Record(record) => println!("{}", record.offset()),
///         Event::End => break,
///         _ => stream.commit().wait()?,
///     }
/// }
/// # Ok::<(), pinlane::Error>(())
/// ```
///
/// A stream can move to another thread, but not be shared:
///
/// ```compile_fail
/// fn shared<T: Sync>() {}
/// shared::<pinlane::Stream>();
/// ```
pub struct Stream {
    engine: Box<Engine>,
    sleeper: Sleeper,
    started: Started,
    /// The last event was a record, so the next may come straight from the same turn.
    is_lending: bool,
    /// The conductor has been told that this stream has nothing left to do.
    has_exited: bool,
    not_sync: PhantomData<Cell<()>>,
}

/// What the next event will be.
enum Found {
    Record,
    Call,
    Nothing(Instant),
    End,
}

impl Stream {
    pub(crate) fn new(engine: Engine, started: Started) -> Self {
        let sleeper = Sleeper::new(engine.wiring.settings.run.spin);
        Self { engine: Box::new(engine), sleeper, started, is_lending: false, has_exited: false, not_sync: PhantomData }
    }

    /// Returns the next event, waiting up to `wait` for one. `Duration::ZERO` never blocks.
    ///
    /// A gap between polls longer than `max.poll.interval.ms` stops the runtime.
    ///
    /// # Errors
    /// The failure that stopped the runtime, in place of [`Event::End`].
    // This is inlined, with every event built here, so that a record reaches the caller in registers.
    #[inline(always)]
    pub fn poll(&mut self, wait: Duration) -> Result<(Event<'_>, Context<'_>), Error> {
        let found = if self.has_record() { Found::Record } else { self.wait_for_event(wait) };
        let event = match found {
            Found::Record => {
                let Engine { scheduler, requests, .. } = &mut *self.engine;
                let record = match &mut scheduler.turn {
                    Some(turn) => turn.lend(&scheduler.decoder),
                    None => None,
                };
                self.is_lending = record.is_some();
                return Ok((record.map_or(Event::Idle, Event::Record), Context { requests, spans: &[] }));
            }
            Found::Call => {
                return Ok(match self.engine.begin_call() {
                    (Callback::Revoked(how), partitions, cx) => (Event::Revoked(partitions, how), cx),
                    (_, partitions, cx) => (Event::Assigned(partitions), cx),
                });
            }
            Found::End => self.engine.outcome().cloned().transpose().map(|_| Event::End)?,
            Found::Nothing(_) => Event::Idle,
        };
        Ok((event, Context { requests: &mut self.engine.requests, spans: &[] }))
    }

    /// Whether the open turn has another record that can be lent without asking the engine.
    #[inline(always)]
    fn has_record(&mut self) -> bool {
        let Engine { scheduler, wiring, .. } = &mut *self.engine;
        let Some(turn) = &mut scheduler.turn else { return false };
        self.is_lending
            && !wiring.inbox.notify.is_interrupted()
            && (turn.has_record() || turn.advance(&mut scheduler.decoder))
    }

    #[inline(never)]
    fn wait_for_event(&mut self, wait: Duration) -> Found {
        let mut now = Instant::now();
        let deadline = later(now, wait);
        self.engine.claim_thread();
        self.end_event(now);
        loop {
            match self.look(now) {
                Found::Nothing(next) if now < deadline => self.sleeper.wait(self.engine.notify(), next.min(deadline)),
                found => return found,
            }
            now = Instant::now();
        }
    }

    /// The caller has finished with the last event.
    fn end_event(&mut self, now: Instant) {
        if self.engine.is_in_call() {
            self.engine.complete_call(now);
        } else if !self.is_lending {
            self.engine.apply_idle_holds(now);
        }
        self.is_lending = false;
    }

    fn look(&mut self, now: Instant) -> Found {
        match self.engine.next(now) {
            WorkerStep::Records => Found::Record,
            WorkerStep::Call => Found::Call,
            WorkerStep::Wait(deadline) => Found::Nothing(deadline),
            WorkerStep::Drained if self.engine.outcome().is_some() => Found::End,
            WorkerStep::Drained => {
                if !self.has_exited {
                    self.has_exited = true;
                    self.engine.tell(ToConductor::Exited(self.engine.wiring.index));
                }
                Found::Nothing(later(now, Duration::MAX))
            }
        }
    }

    /// Completes when it is time to poll: there is an event, or the last one awaits the poll that ends it. It works
    /// on any executor, can be cancelled at any point, and does not count as a gap between polls.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # async fn step(orders: &mut pinlane::Stream, refunds: &mut pinlane::Stream) -> Result<(), pinlane::Error> {
    /// let stream = tokio::select! {
    ///     () = orders.ready() => orders,
    ///     () = refunds.ready() => refunds,
    /// };
    /// let (event, _) = stream.poll(Duration::ZERO)?;
    /// # Ok(()) }
    /// ```
    pub async fn ready(&mut self) {
        std::future::poll_fn(|cx| {
            if self.engine.is_in_call() || self.has_record() {
                return Poll::Ready(());
            }
            let now = Instant::now();
            self.end_event(now);
            let Found::Nothing(next) = self.look(now) else { return Poll::Ready(()) };
            if next <= now || !self.engine.notify().prepare_to_sleep(cx.waker()) {
                cx.waker().wake_by_ref();
            }
            Poll::Pending
        })
        .await;
    }

    /// Declares all that this stream has returned done, less what open `Ack`s hold, and commits it. The result
    /// completes without further polls, once Kafka has stored the offsets. A record that an `Ack` held is committed
    /// at the first poll or commit after the `Ack` is done. Once the runtime has stopped, the result is the runtime's.
    pub fn commit(&mut self) -> Pending {
        let (promise, pending) = Pending::new(&self.started);
        self.engine.commit(promise, Instant::now());
        let Some(outcome) = self.engine.outcome().cloned() else { return pending };
        let (promise, pending) = Pending::new(&self.started);
        promise.settle(outcome);
        pending
    }

    /// Ends this stream. Its partitions go to the streams that remain, from the position that was done; closing the
    /// last stream stops the runtime. It waits for open `Ack`s and the last commit, up to `run.drain.ms`.
    ///
    /// # Errors
    /// The failure that stopped the runtime, or that the last commit could not be stored.
    pub fn close(mut self) -> Result<(), Error> {
        self.finish()
    }

    /// Begins what [`close`](Self::close) does, and returns at once. No more records come. Go on polling until
    /// [`Event::End`] or an error, after which dropping the stream does not block.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use pinlane::Event;
    /// # async fn close(mut stream: pinlane::Stream) -> Result<(), pinlane::Error> {
    /// stream.commit().await?;
    /// stream.begin_close();
    /// while !matches!(stream.poll(Duration::ZERO)?.0, Event::End) {
    ///     stream.ready().await;
    /// }
    /// # Ok(()) }
    /// ```
    pub fn begin_close(&mut self) {
        self.engine.stop_delivery(Instant::now());
        self.engine.tell(ToConductor::Close(self.engine.wiring.index));
    }

    fn finish(&mut self) -> Result<(), Error> {
        self.begin_close();
        while !matches!(self.poll(Duration::MAX)?.0, Event::End) {}
        Ok(())
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if self.engine.outcome().is_none() {
            self.engine.scheduler.queues.stop_waiting_for_acks(Instant::now());
            if let Err(error) = self.finish() {
                tracing::error!("{error}");
            }
        }
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Stream").field(&self.engine.wiring.index).finish()
    }
}
