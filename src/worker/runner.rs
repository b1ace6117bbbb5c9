//! Drives an engine with a handler, and decides what each kind of failure leads to.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::engine::{Call, Engine, Next, later};
use super::queue::Streak;
use super::sleep::Sleeper;
use super::{Context, Failure, Handler};
use crate::channel::{Ack, ToConductor};
use crate::error::{BoxError, Error, ErrorKind, catch};
use crate::limits::DEAD_LETTER_RECHECK;
use crate::record::Record;

/// Takes a record that has failed for good, with its error, and finishes the `Ack` once it is stored. False if there
/// is no room for it now.
pub(crate) type DeadLetters = Arc<dyn Fn(Record<'_>, &BoxError, Ack) -> bool + Send + Sync>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Progress {
    Busy,
    Wait(Instant),
    Finished,
}

pub(crate) struct Runner<H> {
    engine: Engine,
    /// `None` once it has panicked, or failed in a call other than `record`.
    handler: Option<H>,
    dead_letters: Option<DeadLetters>,
    /// Over all of this worker's partitions.
    streak: Streak,
}

impl<H: Handler> Runner<H> {
    pub(crate) fn new(engine: Engine, handler: Result<H, Error>, dead_letters: Option<DeadLetters>) -> Self {
        let mut runner = Self { engine, handler: None, dead_letters, streak: Streak::default() };
        match handler {
            Ok(handler) => runner.handler = Some(handler),
            Err(error) => runner.engine.fail(error, Instant::now()),
        }
        runner
    }

    #[cfg(feature = "testing")]
    pub(crate) fn handler(&mut self) -> Option<&mut H> {
        self.handler.as_mut()
    }

    /// The body of a worker's thread.
    pub(crate) fn run(mut self) {
        let sleeper = Sleeper::new(self.engine.wiring.settings.run.spin);
        loop {
            match self.step(Instant::now) {
                Progress::Busy => {}
                Progress::Wait(deadline) => sleeper.wait(self.engine.notify(), deadline),
                Progress::Finished => break,
            }
        }
        self.drop_handler(Instant::now());
        self.engine.tell(ToConductor::Exited(self.engine.wiring.index));
    }

    /// Makes one call, or delivers one run of records.
    pub(crate) fn step(&mut self, clock: impl Fn() -> Instant) -> Progress {
        match self.engine.next(clock()) {
            Next::Records => self.deliver(clock),
            Next::Call => self.call(clock),
            Next::Wait(deadline) => return Progress::Wait(deadline),
            Next::Drained => return Progress::Finished,
        }
        Progress::Busy
    }

    fn deliver(&mut self, clock: impl Fn() -> Instant) {
        let Engine { turn: Some(turn), decoder, desk, wiring, .. } = &mut self.engine else { return };
        let Some(handler) = &mut self.handler else { return };
        match catch("the handler", || turn.deliver(handler, decoder, desk, &wiring.inbox.notify)) {
            Ok(Ok(())) => {}
            Ok(Err(failure)) => self.record_failed(failure, clock()),
            Err(panic) => {
                desk.requests.clear();
                self.give_up(self.placed(panic), clock());
            }
        }
    }

    fn record_failed(&mut self, failure: Failure, now: Instant) {
        let (cause, retry_after) = failure.into_parts();
        let history = self.engine.note_failure(retry_after.is_none(), now);
        let run = &self.engine.wiring.settings.run;
        let allowed = (history.errors <= run.retry_max).then(|| run.retry_backoff.after(history.errors));
        if let Some(delay) = retry_after.or(allowed) {
            // Tries 1, 2, 4, 8 and so on are logged, so that a long outage does not flood the log.
            if history.failures.is_power_of_two() {
                let error = self.placed(Error::new(ErrorKind::Handler, "the handler failed").caused_by(cause));
                tracing::warn!("{error} (try {}; the next is in {delay:?})", history.failures);
            }
            return self.engine.retry_record(later(now, delay), now);
        }
        let delivered = self.engine.wiring.gauges.records.load(Relaxed);
        let limit = run.dead_letter_max;
        // Good records of another topic must not hide that one is being drained.
        let own = self.engine.lender().map_or(0, |queue| queue.dead_letters.length(queue.delivered));
        let streak = self.streak.length(delivered).max(own);
        let why = match self.dead_letters.clone() {
            Some(dead_letters) if streak < limit => {
                if self.bury(&dead_letters, &cause, now) {
                    self.streak.extend(delivered);
                    self.engine.lender().into_iter().for_each(|queue| queue.dead_letters.extend(queue.delivered));
                }
                return;
            }
            Some(_) => format!("the handler failed after {streak} dead letters in a row (run.dead.letter.max)"),
            None => "the handler failed".to_owned(),
        };
        self.engine.fail(self.placed(Error::new(ErrorKind::Handler, why).caused_by(cause)), now);
    }

    /// Passes the failed record on as if the handler had deferred it. If there is no room, it is tried again shortly.
    fn bury(&mut self, dead_letters: &DeadLetters, cause: &BoxError, now: Instant) -> bool {
        let Engine { turn: Some(turn), decoder, desk, wiring, .. } = &mut self.engine else { return false };
        let ack = Context { desk, spans: &[] }.defer();
        let taken = turn.last_lent(decoder).is_some_and(|record| dead_letters(record, cause, ack));
        if taken {
            tracing::warn!("{} at offset {}: sent to the dead-letter topic: {cause}", turn.partition, turn.offset);
            (turn.position.offset, turn.delivered) = (turn.offset + 1, 1);
            wiring.gauges.dead_letters.fetch_add(1, Relaxed);
        } else {
            desk.void_acks();
            self.engine.retry_record(now + DEAD_LETTER_RECHECK, now);
        }
        taken
    }

    fn call(&mut self, clock: impl Fn() -> Instant) {
        let (call, partitions, mut cx) = self.engine.begin_call();
        let Some(handler) = &mut self.handler else { return self.engine.end_call(false, clock()) };
        let attempt = cx.attempt();
        let outcome = catch("the handler", || match call {
            Call::Assigned => handler.assigned(partitions, &mut cx),
            Call::Flush => handler.flush(&mut cx),
            Call::Revoked(how) => handler.revoked(partitions, how),
            Call::Idle => handler.idle(&mut cx),
        });
        let (now, name) = (clock(), call.name());
        let error = match outcome.map(|result| result.map_err(Failure::into_parts)) {
            Ok(Ok(())) => return self.engine.end_call(true, now),
            Ok(Err((cause, Some(delay)))) => {
                if attempt.is_power_of_two() {
                    tracing::warn!("the handler's `{name}` failed: {cause} (try {attempt}; the next is in {delay:?})");
                }
                return self.engine.retry_call(later(now, delay));
            }
            Ok(Err((cause, None))) => {
                Error::new(ErrorKind::Handler, format!("the handler's `{name}` failed")).caused_by(cause)
            }
            Err(panic) => panic,
        };
        self.give_up(error, now);
        self.engine.end_call(false, now);
    }

    /// Names the record most recently lent.
    fn placed(&self, error: Error) -> Error {
        match &self.engine.turn {
            Some(turn) => error.in_partition(turn.partition.name()).at_offset(turn.offset),
            None => error,
        }
    }

    fn give_up(&mut self, error: Error, now: Instant) {
        self.engine.fail(error, now);
        self.drop_handler(now);
    }

    fn drop_handler(&mut self, now: Instant) {
        let handler = self.handler.take();
        if let Err(panic) = catch("dropping the handler", || drop(handler)) {
            self.engine.fail(panic, now);
        }
    }
}
