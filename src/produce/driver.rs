//! The producer's thread. It gives the outbox its sockets and its clock.

use std::sync::Arc;
use std::time::Instant;

use super::inbox::Inbox;
use super::outbox::Outbox;
use super::stopped;
use crate::client::Dispatcher;
use crate::error::Error;

pub(super) struct ProducerThread {
    pub dispatcher: Dispatcher,
    pub inbox: Arc<Inbox>,
    pub outbox: Outbox,
}

impl ProducerThread {
    pub(super) fn run(mut self) {
        let error = self.serve().err().unwrap_or_else(stopped);
        self.outbox.abandon(&error, Instant::now());
        self.outbox.settle();
    }

    fn serve(&mut self) -> Result<(), Error> {
        loop {
            self.dispatcher.receive(&mut self.outbox, Instant::now());
            // Callers that wait for memory go on while this thread compresses the next batches.
            self.outbox.settle();
            let now = Instant::now();
            self.outbox.step(now);
            let connections_due = self.dispatcher.transmit(&mut self.outbox, now);
            self.outbox.settle();

            let inbox = self.inbox.lock();
            let close_by = inbox.close_by();
            if close_by.is_some_and(|time| inbox.is_empty() || now >= time) {
                return Ok(());
            }
            drop(inbox);
            let deadlines = [connections_due, self.outbox.deadline(now), close_by];
            self.dispatcher.wait(deadlines.into_iter().flatten().min(), now)?;
        }
    }
}

/// This also runs after a panic, so that no caller waits for a thread that is gone.
impl Drop for ProducerThread {
    fn drop(&mut self) {
        self.inbox.end();
    }
}
