//! One period of ownership of a partition, and the ways in which it starts and ends.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::time::SystemTime;

use crate::ids::TopicPartition;

/// How an ownership ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Revoke {
    /// Finished work is committed before the next owner starts.
    Clean,
    /// Another member may own the partition already. Nothing more is committed.
    Lost,
}

/// Where to read a partition from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Start {
    /// The group's commit, or where `auto.offset.reset` says if there is none.
    Committed,
    /// The oldest record that the log still holds.
    Earliest,
    /// The end of the log: only records written from now on.
    Latest,
    /// This offset.
    Offset(i64),
    /// The first record at or after this time, or the end of the log if there is none.
    Time(SystemTime),
}

/// One period of ownership of a partition.
#[derive(Clone)]
pub struct Partition(Arc<TopicPartition>);

impl Partition {
    pub(crate) fn new(name: TopicPartition) -> Self {
        Self(Arc::new(name))
    }

    /// The topic's name.
    pub fn topic(&self) -> &str {
        &self.0.topic
    }

    /// The partition's number within its topic.
    pub fn index(&self) -> i32 {
        self.0.index
    }
}

impl PartialEq for Partition {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Partition {}

impl Hash for Partition {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}

impl fmt::Debug for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.0)
    }
}
