//! A configuration after checking: every value typed, every default filled in.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use tracing::level_filters::LevelFilter;

use super::Security;
use crate::ids::{Address, TopicName};
use crate::partition::Start;

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub net: NetSettings,
    pub fetch: FetchSettings,
    pub group: GroupSettings,
    pub run: RunSettings,
    pub sink: SinkSettings,
    pub admin_listen: Option<Address>,
    pub log: LogSettings,
    /// Settings that were accepted but do nothing. The runtime logs each once.
    pub notes: Vec<String>,
}

#[derive(Clone, Debug)]
pub(crate) struct NetSettings {
    pub bootstrap: Vec<Address>,
    pub client_id: String,
    pub request_timeout: Duration,
    /// `socket.connection.setup.timeout.ms`: from the name lookup to the end of authentication.
    pub setup_timeout: Duration,
    pub retry_backoff: Backoff,
    pub reconnect_backoff: Backoff,
    pub metadata_max_age: Duration,
    /// `None` leaves the size to the kernel.
    pub receive_buffer: Option<usize>,
    pub send_buffer: Option<usize>,
    pub auto_create_topics: bool,
    pub security: Security,
}

/// A delay that doubles with each failure in a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Backoff {
    pub first: Duration,
    pub max: Duration,
}

impl Backoff {
    /// The delay after the `failures`th failure, counted from one.
    pub(crate) fn after(&self, failures: u32) -> Duration {
        self.first.saturating_mul(1 << failures.saturating_sub(1).min(20)).min(self.max.max(self.first))
    }

    /// Like `after`, with three shorter delays first: brokers agree on a new leader within milliseconds.
    pub(crate) fn eager(&self, failures: u32) -> Duration {
        if failures > 3 { self.after(failures - 3) } else { self.first / (16 >> failures) }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct FetchSettings {
    pub min_bytes: usize,
    pub max_bytes: usize,
    pub partition_max_bytes: usize,
    pub max_wait: Duration,
    pub read_committed: bool,
    pub check_crcs: bool,
    pub rack: Option<String>,
    /// `run.lanes`
    pub lanes: usize,
    /// `auto.offset.reset`; `None` where it is unset.
    pub reset: Option<Reset>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reset {
    Earliest,
    Latest,
    /// Kafka's `none`.
    Fail,
}

#[derive(Clone, Debug)]
pub(crate) struct GroupSettings {
    pub id: Option<String>,
    pub instance_id: Option<String>,
    pub protocol: GroupProtocol,
    pub remote_assignor: Option<String>,
    /// For the classic protocol, most preferred first. Never empty.
    pub assignors: Vec<Assignor>,
    pub session_timeout: Duration,
    pub heartbeat_interval: Duration,
    pub max_poll_interval: Duration,
    /// `run.partitions.max`
    pub partitions_max: Option<u32>,
}

/// `Auto` remains only where either protocol would honour the other settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum GroupProtocol {
    Auto,
    Classic,
    Consumer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Assignor {
    CooperativeSticky,
    Range,
    RoundRobin,
    Weighted,
}

#[derive(Clone, Debug)]
pub(crate) struct RunSettings {
    pub source: Source,
    /// False if no key names a source, so that only `Handle::assign` can bring partitions.
    pub source_given: bool,
    pub commit: CommitTopics,
    pub until_end: bool,
    /// `None` is the usable cores less one.
    pub workers: Option<usize>,
    pub pin: Pin,
    pub spin: bool,
    pub copartition: bool,
    pub memory: usize,
    pub flush: Duration,
    pub drain: Duration,
    pub deferred_max: usize,
    pub retry_max: u32,
    /// `run.retry.backoff.ms` and `run.retry.backoff.max.ms`
    pub retry_backoff: Backoff,
    pub dead_letter_topic: Option<TopicName>,
    /// `run.dead.letter.max`: the most dead letters in a row on one worker.
    pub dead_letter_max: u32,
}

/// Where ownership comes from.
#[derive(Clone, Debug)]
pub(crate) enum Source {
    /// Shared through the group if there is a `group.id`; otherwise every partition.
    Subscription(Subscription),
    /// `run.partitions`. Empty waits for `Handle::assign`.
    Partitions(Vec<PartitionSpec>),
    /// `run.partitions.file`, to be read with `read_partitions_file` as it changes.
    File(PathBuf),
}

#[derive(Clone, Debug)]
pub(crate) struct Subscription {
    pub topics: Vec<TopicName>,
    pub pattern: Option<Pattern>,
}

#[derive(Clone, Debug)]
pub(crate) struct Pattern {
    /// As the user wrote it.
    pub text: String,
    /// Anchored at both ends, as Kafka matches.
    pub regex: regex_lite::Regex,
}

impl Subscription {
    /// A pattern never matches Kafka's internal topics.
    pub(crate) fn covers(&self, topic: &str, internal: bool) -> bool {
        self.topics.iter().any(|name| **name == *topic)
            || (!internal && self.pattern.as_ref().is_some_and(|pattern| pattern.regex.is_match(topic)))
    }
}

/// One entry of `run.partitions`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct PartitionSpec {
    pub topic: TopicName,
    /// `None` is all of them, including any added later.
    pub indexes: Option<std::ops::RangeInclusive<i32>>,
    /// What follows `@`: where to start if there is no commit.
    pub fallback: Option<Start>,
}

/// `run.commit`. Always `None` without a `group.id`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum CommitTopics {
    All,
    None,
    Only(Vec<TopicName>),
}

impl CommitTopics {
    pub(crate) fn covers(&self, topic: &str) -> bool {
        match self {
            Self::All => true,
            Self::None => false,
            Self::Only(topics) => topics.iter().any(|name| **name == *topic),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Pin {
    Auto,
    Off,
    Cores(Vec<usize>),
}

/// The binary's handler.
#[derive(Clone, PartialEq, Eq)]
pub(crate) enum SinkSettings {
    Stdout {
        format: SinkFormat,
    },
    Discard,
    File {
        path: PathBuf,
        roll_bytes: u64,
    },
    /// `command` is never empty.
    Exec {
        command: Vec<String>,
        timeout: Duration,
    },
}

/// Leaves out a command's arguments, which may hold a token.
impl fmt::Debug for SinkSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stdout { format } => write!(f, "Stdout({format:?})"),
            Self::Discard => f.write_str("Discard"),
            Self::File { path, roll_bytes } => write!(f, "File({path:?}, {roll_bytes})"),
            Self::Exec { command, timeout } => write!(f, "Exec({:?}, {timeout:?})", command.first()),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SinkFormat {
    Json,
    Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct LogSettings {
    pub format: LogFormat,
    pub level: LevelFilter,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LogFormat {
    Text,
    Json,
}
