//! The one error type that reaches users.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use crate::ids::{BrokerId, TopicPartition};

/// Any error that can cross threads.
pub type BoxError = Box<dyn std::error::Error + Send + Sync + 'static>;

/// What went wrong, sorted by who can mend it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A setting, or a file that one names, is wrong.
    Config,
    /// No broker could be reached in time.
    Unreachable,
    /// TLS or SASL failed, or an ACL is missing.
    Security,
    /// A broker refused a request for good, or does not speak a version that pinlane does.
    Broker,
    /// A topic or partition does not exist.
    UnknownTopic,
    /// An offset lies outside the log, or there is none to start from.
    Offset,
    /// A record batch cannot be read.
    Corrupt,
    /// The group refused or fenced this member for good.
    Group,
    /// The handler returned an error, or failed or dropped an `Ack`.
    Handler,
    /// The handler, or one of the runtime's threads, panicked.
    Panic,
    /// A callback, or a gap between polls, outlasted `max.poll.interval.ms`.
    Stuck,
    /// Finished work could not be committed, so its records will be delivered again.
    Uncommitted,
    /// The API was used in a way that cannot work.
    Usage,
    /// The runtime stopped before the call could complete.
    Stopped,
    /// The operating system refused a thread, a socket or a file.
    Io,
    /// A broker refused one record that was sent, for its size or for what it holds. Other records may succeed.
    Record,
}

/// Why a runtime, or a call on one, failed. It displays the broker, partition and offset where they are known.
#[derive(Clone)]
pub struct Error(Box<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    message: String,
    broker: Option<BrokerId>,
    partition: Option<TopicPartition>,
    offset: Option<i64>,
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let message = message.into();
        Self(Box::new(Details { kind, message, broker: None, partition: None, offset: None, source: None }))
    }

    pub(crate) fn on_broker(mut self, broker: BrokerId) -> Self {
        self.0.broker = Some(broker);
        self
    }

    pub(crate) fn in_partition(mut self, partition: &TopicPartition) -> Self {
        self.0.partition = Some(partition.clone());
        self
    }

    pub(crate) fn at_offset(mut self, offset: i64) -> Self {
        self.0.offset = Some(offset);
        self
    }

    /// The source and its own causes are displayed after the message.
    pub(crate) fn caused_by(mut self, source: impl Into<BoxError>) -> Self {
        self.0.source = Some(Arc::from(source.into()));
        self
    }

    /// The class of the failure.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The topic and partition concerned, if the failure has one.
    pub fn partition(&self) -> Option<(&str, i32)> {
        self.0.partition.as_ref().map(|partition| (&*partition.topic, partition.index))
    }

    /// The offset concerned, if the failure has one.
    pub fn offset(&self) -> Option<i64> {
        self.0.offset
    }
}

/// Runs a user's code, and turns a panic into an error that carries its message.
pub(crate) fn catch<T>(what: &str, call: impl FnOnce() -> T) -> Result<T, Error> {
    catch_unwind(AssertUnwindSafe(call)).map_err(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Error::new(ErrorKind::Panic, format!("{what} panicked: {}", text.unwrap_or("no message")))
    })
}

/// An error's text, followed by that of each of its causes. Many errors quote their own cause, and a cause that has
/// been quoted is not repeated.
pub(crate) fn with_causes(error: &dyn std::error::Error) -> String {
    /// This ends a chain that leads back to itself.
    const MAX_CAUSES: usize = 32;

    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()).take(MAX_CAUSES) {
        let cause = cause.to_string();
        if !text.contains(&cause) {
            text.push_str(": ");
            text.push_str(&cause);
        }
    }
    text
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let details = &self.0;
        if let Some(broker) = details.broker {
            write!(f, "broker {broker}: ")?;
        }
        match (&details.partition, details.offset) {
            (Some(partition), Some(offset)) => write!(f, "{partition} at offset {offset}: ")?,
            (Some(partition), None) => write!(f, "{partition}: ")?,
            (None, _) => {}
        }
        f.write_str(&details.message)?;
        details.source.as_ref().map_or(Ok(()), |source| write!(f, ": {}", with_causes(&**source)))
    }
}

/// Reads as `Display` does, because this is what `main` and `unwrap` print.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.0.kind)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.source.as_deref().map(|source| source as _)
    }
}
