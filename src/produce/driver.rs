//! The producer's thread. It gives the outbox its sockets and its clock.

use std::sync::Arc;
use std::time::{Instant, SystemTime};

use super::inbox::Inbox;
use super::outbox::Outbox;
use super::queue::QueuedMessage;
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
        self.inbox.settle(self.outbox.take_settled(), None);
    }

    fn serve(&mut self) -> Result<(), Error> {
        let mut arrived = Vec::new();
        loop {
            let urgency = self.inbox.take(&mut arrived);
            let now = Instant::now();
            let clock = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_millis() as i64);
            for (mut message, done) in arrived.drain(..) {
                message.timestamp.get_or_insert(clock);
                self.outbox.push(QueuedMessage { message, done, since: now });
            }
            self.dispatcher.receive(&mut self.outbox, now);
            self.outbox.step(urgency.hurry, now);
            let connections_due = self.dispatcher.transmit(&mut self.outbox, now);
            self.inbox.settle(self.outbox.take_settled(), self.outbox.trouble());
            if urgency.close_by.is_some_and(|time| self.outbox.is_empty() || now >= time) {
                return Ok(());
            }
            let deadlines = [connections_due, self.outbox.deadline(now), urgency.close_by];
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
