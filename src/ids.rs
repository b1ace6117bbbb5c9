//! The names and numbers that Kafka gives to things.

use std::fmt;
use std::sync::Arc;

/// A broker's node id.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct BrokerId(pub i32);

/// Tells a topic from an earlier one of the same name. All zeros where the broker has no ids.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct TopicId(pub [u8; 16]);

impl TopicId {
    pub(crate) const NONE: Self = Self([0; 16]);

    /// Whether these are known to be two topics.
    pub(crate) fn differs_from(self, other: Self) -> bool {
        self != other && self != Self::NONE && other != Self::NONE
    }
}

pub(crate) type TopicName = Arc<str>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct TopicPartition {
    pub topic: TopicName,
    pub index: i32,
}

/// Kafka's value for a leader epoch that is not known.
pub(crate) const NO_EPOCH: i32 = -1;

/// A place in a log, as Kafka stores it: the next offset to read, and the leader epoch of the batch before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Position {
    pub offset: i64,
    pub epoch: i32,
}

impl Position {
    pub(crate) fn at(offset: i64) -> Self {
        Self { offset, epoch: NO_EPOCH }
    }
}

/// Where a broker listens. An IPv6 host has no brackets.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Address {
    pub host: String,
    pub port: u16,
}

impl fmt::Display for BrokerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for TopicPartition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.topic.escape_debug(), self.index)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let host = self.host.escape_debug();
        let port = self.port;
        if self.host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}
