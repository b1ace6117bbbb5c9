//! The [`Producer`], which any thread may send to.
//!
//! | File | Owns | Thread |
//! | --- | --- | --- |
//! | `buffer` | The batches that are still filling | Callers', under the inbox's lock |
//! | `inbox` | That lock, the memory limit, flushes and the close | Any |
//! | `sealer` | When a batch is due, and its compression | The producer's |
//! | `delivery` | The way of each outcome to whoever waits for it | Any |

mod buffer;
mod delivery;
mod inbox;
mod sealer;

use std::sync::Arc;
use std::task::{self, Poll};
use std::time::Instant;
use std::{fmt, thread};

pub use self::delivery::Delivery;
use self::inbox::{Inbox, WhenFull};
use self::sealer::Sealer;
use super::driver::drive;
use super::message::Message;
use super::outbox::Outbox;
use crate::channel::Pending;
use crate::client::Sockets;
use crate::config::{Config, NetSettings, ProducerSettings};
use crate::error::{Error, ErrorKind};
use crate::limits::PRODUCER_CLOSE_TIME;
use crate::metrics::OutputGauges;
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
        Self::start_counted(connector, net, settings, Arc::default())
    }

    /// Like `start`, for a producer whose work shows in a runtime's status.
    pub(crate) fn start_counted(
        connector: Connector,
        net: &NetSettings,
        settings: ProducerSettings,
        gauges: Arc<OutputGauges>,
    ) -> Result<Self, Error> {
        let failed = |error| Error::new(ErrorKind::Io, "cannot start the producer").caused_by(error);
        let sockets = Sockets::new(connector).map_err(failed)?;
        let inbox = Arc::new(Inbox::new(settings, Arc::clone(&gauges)));
        let outbox = Outbox::new(net, settings.delivery_timeout, gauges, fastrand::u64(..), Instant::now());
        let mut sealer = Sealer::new(Arc::clone(&inbox), outbox, settings.linger);
        let backoff = net.reconnect_backoff;
        // Dropping the sealer fails whatever is left.
        let body = move || {
            if let Err(error) = drive(&mut sealer, sockets, backoff) {
                tracing::error!("the producer has stopped: {error}");
            }
        };
        thread::Builder::new().name("pinlane-produce".into()).spawn(body).map_err(failed)?;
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

    /// Like `send`, for a task. It is woken when the buffer may have room.
    #[cfg_attr(not(feature = "tokio"), allow(dead_code))]
    pub(crate) fn poll_send(&self, message: &Message<'_>, cx: &mut task::Context<'_>) -> Poll<Result<Delivery, Error>> {
        self.0.0.send(message, WhenFull::Wake(cx.waker())).transpose().map_or(Poll::Pending, Poll::Ready)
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
