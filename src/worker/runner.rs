//! Drives an engine with a handler, and decides what each kind of failure leads to.

use std::time::Instant;

use super::calls::Callback;
use super::engine::{Engine, WorkerStep, later};
use super::failure::FailureKind;
use super::queue::Streak;
use super::sleep::Sleeper;
use super::{DeadLetterWriter, Failure, Handler};
use crate::channel::ToConductor;
use crate::error::{BoxError, Error, ErrorKind, catch, with_causes};
use crate::limits::DEAD_LETTER_RECHECK;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Progress {
    Busy,
    Wait(Instant),
    Finished,
}

pub(crate) struct Runner<H> {
    engine: Engine,
    /// This is `None` once the handler has panicked, or failed in a call other than `record`.
    handler: Option<H>,
    /// Dead letters in a row, over all of this worker's partitions.
    streak: Streak,
}

impl<H: Handler> Runner<H> {
    pub(crate) fn new(mut engine: Engine, handler: Result<H, Error>, dead_letters: Option<DeadLetterWriter>) -> Self {
        engine.dead_letters.set_writer(dead_letters);
        let mut runner = Self { engine, handler: None, streak: Streak::default() };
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
            WorkerStep::Records => self.deliver(clock),
            WorkerStep::Call => self.call(clock),
            WorkerStep::Wait(deadline) => return Progress::Wait(deadline),
            WorkerStep::Drained => return Progress::Finished,
        }
        Progress::Busy
    }

    fn deliver(&mut self, clock: impl Fn() -> Instant) {
        let Engine { scheduler, requests, wiring, .. } = &mut self.engine;
        let Some(turn) = &mut scheduler.turn else { return };
        let Some(handler) = &mut self.handler else { return };
        let decoder = &mut scheduler.decoder;
        match catch("the handler", || turn.deliver(handler, decoder, requests, &wiring.inbox.notify)) {
            Ok(Ok(())) => {}
            Ok(Err(failure)) => self.record_failed(failure, clock()),
            Err(panic) => {
                requests.clear();
                self.give_up(self.at_last_record(panic), clock());
            }
        }
    }

    fn record_failed(&mut self, failure: Failure, now: Instant) {
        let (cause, kind) = failure.into_parts();
        self.engine.requests.void_acks();
        self.engine.requests.output.take_back();
        let history = self.engine.scheduler.note_failure(kind == FailureKind::Plain, now);
        let run = &self.engine.wiring.settings.run;
        let delay = match kind {
            FailureKind::Retry(delay) => delay,
            FailureKind::Plain if history.errors <= run.retry_max => run.retry_backoff.after(history.errors),
            FailureKind::Plain | FailureKind::Reject => return self.reject_record(cause, now),
            FailureKind::Fatal => {
                let error = Error::new(ErrorKind::Handler, "the handler failed").caused_by(cause);
                return self.engine.fail(self.at_last_record(error), now);
            }
        };
        let text = with_causes(&*cause);
        // Tries 1, 2, 4, 8 and so on are logged, so that a long outage does not flood the log.
        if history.failures.is_power_of_two() {
            let error = self.at_last_record(Error::new(ErrorKind::Handler, "the handler failed").caused_by(cause));
            tracing::warn!("{error} (try {}; the next is in {delay:?})", history.failures);
        }
        self.engine.scheduler.retry_record(later(now, delay), text, now);
    }

    /// Makes a dead letter of a record that has failed for good, or else stops the runtime.
    fn reject_record(&mut self, cause: BoxError, now: Instant) {
        let Engine { scheduler, requests, dead_letters, .. } = &mut self.engine;
        let Some(turn) = &mut scheduler.turn else { return };
        let Some(queue) = scheduler.queues.get_mut(turn.partition.id()) else { return };
        let attempts = &mut queue.attempts;
        let delivered = scheduler.delivered;
        // Good records of another topic must not hide that one partition is being drained.
        let streak = self.streak.length(delivered).max(attempts.dead_letters.length(attempts.delivered));
        if let Some(error) = dead_letters.refusal(turn.partition.topic(), streak) {
            return self.engine.fail(self.at_last_record(error.caused_by(cause)), now);
        }

        let is_taken = match turn.last_lent(&scheduler.decoder) {
            Some(record) if requests.output.is_transactional() => {
                if let Err(refusal) = dead_letters.send_in_transaction(record, &cause, &mut requests.output) {
                    let why =
                        format!("the handler failed ({}), and the dead letter was not stored", with_causes(&*cause));
                    let error = Error::new(ErrorKind::Handler, why).caused_by(refusal);
                    return self.engine.fail(self.at_last_record(error), now);
                }
                true
            }
            // The record goes on as if the handler had deferred it.
            Some(record) => dead_letters.try_send_for_ack(record, &cause, requests.new_ack()),
            None => false,
        };
        if is_taken {
            turn.pass_last_lent();
            self.streak.extend(delivered);
            attempts.dead_letters.extend(attempts.delivered);
        } else {
            requests.void_acks();
            let why = format!("{} (too many dead letters are waiting to be written)", with_causes(&*cause));
            scheduler.retry_record(now + DEAD_LETTER_RECHECK, why, now);
        }
    }

    fn call(&mut self, clock: impl Fn() -> Instant) {
        let (callback, partitions, mut cx) = self.engine.begin_call();
        let Some(handler) = &mut self.handler else { return self.engine.abandon_call(clock()) };
        let attempt = cx.attempt();
        let outcome = catch("the handler", || match callback {
            Callback::Assigned => handler.assigned(partitions, &mut cx),
            Callback::Flush => handler.flush(&mut cx),
            Callback::Revoked(how) => handler.revoked(partitions, how),
            Callback::Released => {
                handler.released(partitions);
                Ok(())
            }
            Callback::Idle => handler.idle(&mut cx),
        });
        let now = clock();
        let name = callback.name();
        let error = match outcome.map(|result| result.map_err(Failure::into_parts)) {
            Ok(Ok(())) => return self.engine.complete_call(now),
            Ok(Err((cause, FailureKind::Retry(delay)))) => {
                let cause = with_causes(&*cause);
                if attempt.is_power_of_two() {
                    tracing::warn!("the handler's `{name}` failed: {cause} (try {attempt}; the next is in {delay:?})");
                }
                return self.engine.retry_call(later(now, delay), cause, now);
            }
            Ok(Err((cause, _))) => {
                Error::new(ErrorKind::Handler, format!("the handler's `{name}` failed")).caused_by(cause)
            }
            Err(panic) => panic,
        };
        self.give_up(error, now);
        self.engine.abandon_call(now);
    }

    /// Adds the place of the record most recently lent to an error.
    fn at_last_record(&self, error: Error) -> Error {
        match &self.engine.scheduler.turn {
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
