//! Decides whether a record that has failed for good may become a dead letter, and keeps those of `Ack::reject` until
//! the producer has room for them. It runs on the worker's thread.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::WorkerWiring;
use super::queue::QueueState;
use super::queues::Queues;
use crate::channel::{AckId, Rejection, Sender, ToWorker, Verdict};
use crate::config::Settings;
use crate::error::{BoxError, Error, ErrorKind, with_causes};
use crate::limits::DEAD_LETTER_RECHECK;
use crate::metrics::WorkerGauges;
use crate::produce::{Output, with_dead_letter};
use crate::record::Record;

/// This is called once, on any thread, when a dead letter has been stored or cannot be.
pub(crate) type OnStored = Box<dyn FnOnce(Result<(), Error>) + Send>;

/// Writes a record to the dead-letter topic with its error. Returns false if there is no room for it now.
pub(crate) type DeadLetterWriter = Arc<dyn Fn(Record<'_>, &BoxError, OnStored) -> bool + Send + Sync>;

pub(super) struct DeadLetters {
    settings: Arc<Settings>,
    gauges: Arc<WorkerGauges>,
    worker: Sender<ToWorker>,
    /// This is `None` without `run.dead.letter.topic`, and for a stream.
    writer: Option<DeadLetterWriter>,
    /// The records of `Ack::reject` that the writer has not taken yet. Their `Ack`s are open, which bounds them.
    unsent: VecDeque<(AckId, Box<Rejection>)>,
}

impl DeadLetters {
    pub(super) fn new(wiring: &WorkerWiring) -> Self {
        Self {
            settings: Arc::clone(&wiring.settings),
            gauges: Arc::clone(&wiring.gauges),
            worker: wiring.sender.clone(),
            writer: None,
            unsent: VecDeque::new(),
        }
    }

    pub(super) fn set_writer(&mut self, writer: Option<DeadLetterWriter>) {
        self.writer = writer;
    }

    /// Returns the error to stop with, if a record of `topic` may not follow `streak` dead letters in a row.
    pub(super) fn refusal(&self, topic: &str, streak: u32) -> Option<Error> {
        let run = &self.settings.run;
        let is_part_of_output = self.settings.transactions.is_some() && run.dead_letter_topic.is_some();
        let why = if self.writer.is_none() && !is_part_of_output {
            "the handler failed".to_owned()
        } else if run.dead_letter_topic.as_deref() == Some(topic) {
            "the handler failed on a record of run.dead.letter.topic, which would only be read again".to_owned()
        } else if streak >= run.dead_letter_max {
            format!("the handler failed after {streak} dead letters in a row (run.dead.letter.max)")
        } else {
            return None;
        };
        Some(Error::new(ErrorKind::Handler, why))
    }

    /// Returns false if there is no room for the record now.
    pub(super) fn try_send(&self, record: Record<'_>, cause: &BoxError, on_stored: OnStored) -> bool {
        let is_taken = self.writer.as_ref().is_some_and(|write| write(record, cause, on_stored));
        self.gauges.dead_letters.fetch_add(u64::from(is_taken), Relaxed);
        is_taken
    }

    /// Makes the dead letter a part of the worker's transaction.
    pub(super) fn send_in_transaction(
        &self,
        record: Record<'_>,
        cause: &BoxError,
        output: &mut Output,
    ) -> Result<(), Error> {
        let topic = self.settings.run.dead_letter_topic.as_deref().unwrap_or_default();
        let error = with_causes(&**cause);
        if let Some(refusal) = output.refusal() {
            return Err(refusal.clone());
        }
        with_dead_letter(topic, record, &error, |letter| output.send(letter))?;
        self.gauges.dead_letters.fetch_add(1, Relaxed);
        tracing::warn!("{} at offset {}: sent to the dead-letter topic: {error}", record.partition(), record.offset());
        Ok(())
    }

    /// Like `try_send`, and finishes the `Ack` with this id once the dead letter is stored.
    pub(super) fn try_send_for_ack(&self, record: Record<'_>, cause: &BoxError, id: AckId) -> bool {
        let worker = self.worker.clone();
        let on_stored: OnStored = Box::new(move |outcome| match outcome {
            Ok(()) => worker.send(ToWorker::Acked(id, Verdict::DeadLettered(Ok(())))),
            Err(error) => worker.send_urgent(ToWorker::Acked(id, Verdict::DeadLettered(Err(error)))),
        });
        self.try_send(record, cause, on_stored)
    }

    pub(super) fn push(&mut self, id: AckId, rejection: Box<Rejection>) {
        self.unsent.push_back((id, rejection));
    }

    /// Sends the rejected records as far as there is room.
    pub(super) fn send_unsent(&mut self, queues: &Queues) {
        while let Some((id, rejection)) = self.unsent.front() {
            if queues.state(rejection.record.partition().id()).is_some_and(QueueState::can_commit) {
                let is_taken = self.try_send_for_ack(rejection.record.as_record(), &rejection.cause, *id);
                if !is_taken {
                    return;
                }
            } else {
                // The next owner gets the record again, and the `Ack` must not go on holding other partitions.
                self.worker.send(ToWorker::Acked(*id, Verdict::DeadLettered(Ok(()))));
            }
            self.unsent.pop_front();
        }
    }

    /// When to call `send_unsent` again.
    pub(super) fn deadline(&self, now: Instant) -> Option<Instant> {
        (!self.unsent.is_empty()).then(|| now + DEAD_LETTER_RECHECK)
    }
}
