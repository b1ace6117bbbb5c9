//! A small producer for one topic: the demo's and the benchmark's records, and dead letters.
//!
//! It is idempotent and waits for all in-sync replicas. A partition has one batch in flight, so retries neither repeat
//! nor reorder records. It opens no connection before its first message.

mod driver;
mod inbox;
mod outbox;
mod partitioner;
mod queue;
#[cfg(all(test, feature = "testing"))]
mod tests;

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use crate::client::{Dispatcher, Sockets};
use crate::config::NetSettings;
use crate::error::{Error, ErrorKind};
use crate::ids::TopicName;
use crate::limits::{KIB, PRODUCER_CLOSE_TIME};
use crate::net::Connector;
use crate::wire::Codec;
use driver::ProducerThread;
use inbox::Inbox;
use outbox::Outbox;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Options {
    pub codec: Codec,
    /// How long a batch that is not full waits for more.
    pub linger: Duration,
    /// The size of a full batch, before compression. A larger message goes alone.
    pub batch_bytes: usize,
}

impl Default for Options {
    fn default() -> Self {
        Self { codec: Codec::None, linger: Duration::from_millis(5), batch_bytes: 256 * KIB }
    }
}

#[derive(Clone, Default)]
pub(crate) struct Message {
    /// `None` places it by its key, as Java does, or without a key wherever a batch is filling.
    pub partition: Option<i32>,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<(Vec<u8>, Option<Vec<u8>>)>,
    /// Milliseconds since the Unix epoch. `None` is the time of sending.
    pub timestamp: Option<i64>,
}

impl Message {
    /// About what it adds to a batch.
    fn size(&self) -> usize {
        let field = |bytes: &Option<Vec<u8>>| bytes.as_ref().map_or(0, Vec::len);
        let headers: usize = self.headers.iter().map(|(name, value)| 2 + name.len() + field(value)).sum();
        10 + field(&self.key) + field(&self.value) + headers
    }
}

/// Told once whether a message was written. It runs on the producer's thread, so it must not block. After a timeout
/// or a stop the message may have been written all the same.
pub(crate) type Done = Box<dyn FnOnce(Result<(), Error>) + Send>;

/// [`Producer::try_send`] found the queue full.
pub(crate) struct Full;

/// Every message succeeds or fails within five request timeouts. Dropping the producer gives what is queued
/// [`PRODUCER_CLOSE_TIME`], and fails the rest.
pub(crate) struct Producer(Arc<Inbox>);

impl Producer {
    pub(crate) fn start(
        connector: Connector,
        settings: &NetSettings,
        topic: impl Into<TopicName>,
        options: Options,
    ) -> Result<Self, Error> {
        let failed = |error| Error::new(ErrorKind::Io, "cannot start the producer").caused_by(error);
        let sockets = Sockets::new(connector).map_err(failed)?;
        let inbox = Arc::new(Inbox::new(Arc::clone(sockets.waker())));
        let driver = ProducerThread {
            dispatcher: Dispatcher::new(sockets, settings.reconnect_backoff),
            inbox: Arc::clone(&inbox),
            outbox: Outbox::new(topic.into(), options, settings, Instant::now()),
        };
        thread::Builder::new().name("pinlane-produce".into()).spawn(move || driver.run()).map_err(failed)?;
        Ok(Self(inbox))
    }

    /// Queues the message, waiting while the queue is full. An error is that of an earlier message without a `done`.
    pub(crate) fn send(&self, message: Message, done: Option<Done>) -> Result<(), Error> {
        self.0.push(message, done)
    }

    /// Queues the message unless that would mean waiting.
    pub(crate) fn try_send(&self, message: Message, done: Option<Done>) -> Result<(), Full> {
        self.0.try_push(message, done)
    }

    /// Waits until nothing is queued or in flight. It fails if time runs out, or if a message without a `done` failed.
    pub(crate) fn flush(&self, timeout: Duration) -> Result<(), Error> {
        self.0.flush(timeout)
    }
}

impl Drop for Producer {
    fn drop(&mut self) {
        self.0.close(PRODUCER_CLOSE_TIME);
    }
}

fn stopped() -> Error {
    Error::new(ErrorKind::Stopped, "the producer stopped before the broker confirmed the record")
}
