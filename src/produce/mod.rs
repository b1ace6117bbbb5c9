//! Writes records: for programs, for dead letters, and for the demo and the benchmark.
//!
//! | File | Owns | Thread |
//! | --- | --- | --- |
//! | `buffer` | The batches that are still filling, and the choice of partition | Callers', under the inbox's lock |
//! | `inbox` | That lock, the memory limit, flushes and the close | Any |
//! | `writer` | One partition's sealed batches, sequence numbers and retries | The producer's |
//! | `outbox` | Metadata, the producer id, and what goes to which broker | The producer's |
//! | `driver` | The sockets and the clock | The producer's |
//!
//! The producer is idempotent and waits for all in-sync replicas. A partition has one batch in flight, so retries
//! neither repeat nor reorder records. Different partitions of one broker go over several connections at once.

mod buffer;
mod delivery;
mod driver;
mod inbox;
mod message;
mod outbox;
mod partitioner;
#[cfg(all(test, feature = "testing"))]
mod tests;
mod writer;

use std::sync::Arc;
use std::time::Instant;
use std::{fmt, thread};

pub use self::delivery::Delivery;
use self::driver::ProducerThread;
use self::inbox::{Inbox, WhenFull};
pub use self::message::Message;
use self::outbox::Outbox;
use crate::channel::Pending;
use crate::client::{Dispatcher, Sockets};
use crate::config::{Config, NetSettings, ProducerSettings};
use crate::error::{Error, ErrorKind};
use crate::limits::PRODUCER_CLOSE_TIME;
use crate::net::Connector;

/// Writes records to any topic of one cluster. It needs no [`Runtime`](crate::Runtime).
///
/// Each record is stored once, on all in-sync replicas, and a partition's records are stored in the order of the calls
/// to [`send`](Self::send). Clones share one buffer and one thread.
///
/// ```no_run
/// use pinlane::{Config, Message, Producer};
///
/// let producer = Producer::new(Config::new().set("bootstrap.servers", "localhost:9092"))?;
/// let delivery = producer.send(Message::to("orders").key(b"customer-7").value(b"paid"))?;
/// let (partition, offset) = delivery.wait()?;
/// println!("stored in partition {partition} at offset {offset}");
/// # Ok::<(), pinlane::Error>(())
/// ```
///
/// Call [`flush`](Self::flush) before you drop the last clone. The drop waits two seconds for what is still buffered,
/// and then fails it.
#[derive(Clone)]
pub struct Producer(Arc<CloseOnDrop>);

struct CloseOnDrop(Arc<Inbox>);

impl Producer {
    /// Checks the configuration and starts the producer's thread. It opens no connection before the first message.
    ///
    /// # Errors
    /// [`ErrorKind::Config`] lists every mistake in the configuration.
    pub fn new(config: Config) -> Result<Self, Error> {
        let settings = config.settings()?;
        Self::start(Connector::new(&settings.net)?, &settings.net, settings.producer?)
    }

    pub(crate) fn start(connector: Connector, net: &NetSettings, settings: ProducerSettings) -> Result<Self, Error> {
        let failed = |error| Error::new(ErrorKind::Io, "cannot start the producer").caused_by(error);
        let sockets = Sockets::new(connector).map_err(failed)?;
        let inbox = Arc::new(Inbox::new(settings, Arc::clone(sockets.waker())));
        let driver = ProducerThread {
            dispatcher: Dispatcher::new(sockets, net.reconnect_backoff),
            outbox: Outbox::new(Arc::clone(&inbox), settings, net, Instant::now()),
            inbox: Arc::clone(&inbox),
        };
        thread::Builder::new().name("pinlane-produce".into()).spawn(move || driver.run()).map_err(failed)?;
        Ok(Self(Arc::new(CloseOnDrop(inbox))))
    }

    /// Copies the message into a batch. It blocks while `buffer.memory` is full.
    ///
    /// # Errors
    /// [`ErrorKind::Usage`] if the message could never be stored: its topic's name is not legal, its partition or
    /// timestamp is negative, or it is larger than 96 MiB. What a broker refuses is reported by the [`Delivery`], and by
    /// the next [`flush`](Self::flush).
    pub fn send(&self, message: Message<'_>) -> Result<Delivery, Error> {
        let delivery = self.0.0.send(&message, WhenFull::Wait)?;
        Ok(delivery.expect("only a caller that does not wait finds the buffer full"))
    }

    /// Like `send`, but returns `None` instead of waiting for the buffer.
    pub(crate) fn try_send(&self, message: &Message<'_>) -> Result<Option<Delivery>, Error> {
        self.0.0.send(message, WhenFull::Refuse)
    }

    /// Sends what is buffered without lingering, and completes when all that was sent before this call has an outcome.
    /// It fails if any message sent since the last flush has failed.
    pub fn flush(&self) -> Pending {
        self.0.0.flush()
    }
}

impl fmt::Debug for Producer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Producer").finish_non_exhaustive()
    }
}

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        self.0.close(PRODUCER_CLOSE_TIME);
    }
}

fn stopped() -> Error {
    Error::new(ErrorKind::Stopped, "the producer stopped before the broker confirmed the record")
}
