//! The keys that say which partitions are read, from where, and which are committed.

use std::path::PathBuf;
use std::time::Duration;

use super::partitions::{self, PartitionSpec};
use super::pattern::{self, Pattern};
use super::topics;
use crate::config::key::{AnyKey, keys};
use crate::config::kinds::{FilePath, Flag, OneOf, Parsed, flag};
use crate::config::reader::KeyReader;
use crate::config::text::quoted;
use crate::config::value::Value;
use crate::ids::TopicName;

keys! {
    SOURCE_KEYS = "What to read";
    TOPICS: Parsed<Vec<TopicName>> = "run.topics", Parsed("a list of topics", topics::topics), Unset, Value,
        "Join `group.id` and share these topics. With no `group.id`, read all their partitions and commit nothing.";
    PATTERN: Parsed<Pattern> = "run.pattern", Parsed("a regular expression", pattern::whole_name), Unset, Value,
        "As `run.topics`, for every topic whose whole name matches, also those created later. `(?!...)` leaves some out.";
    BLACKLIST: Parsed<Vec<Pattern>> = "topic.blacklist", Parsed("a list of regular expressions", pattern::parts_of_names),
        Unset, Value, "`run.pattern` leaves out a topic if one of these matches any part of its name.";
    PARTITIONS: Parsed<Vec<PartitionSpec>> = "run.partitions",
        Parsed("a list of [partitions](#partitions)", partitions::partitions), Unset, Value,
        "Own exactly these, without joining a group. Commits go to `group.id` if it is set.";
    PARTITIONS_FILE: FilePath = "run.partitions.file", FilePath, Unset, Value,
        "As `run.partitions`, from a file that is followed as it changes.";
    COMMIT: Parsed<CommitTopics> = "run.commit", Parsed("`true`, `false` or a list of topics", commit_topics),
        Is("true"), Value, "The topics whose offsets are committed to Kafka. None are without a `group.id`.";
    UNTIL: OneOf<bool> = "run.until", OneOf(&[(&["forever"], false), (&["end"], true)]), Is("forever"), Value,
        "`end` stops after the end offset that each partition had when it was assigned.";
    RESET: Parsed<Reset> = "auto.offset.reset",
        Parsed("`earliest`, `latest`, `none`, or an age such as `by_duration:PT1H`", reset),
        Unset, Value,
        "Where to go with no commit, or with an offset out of range. Unset, the first starts at the earliest \
         record and the second stops the runtime.";
    ISOLATION: OneOf<bool> = "isolation.level",
        OneOf(&[(&["read_committed"], true), (&["read_uncommitted"], false)]), Is("read_committed"), Value,
        "Whether records of open and aborted transactions are withheld.";
    AUTO_CREATE: Flag = "allow.auto.create.topics", Flag, Is("false"), Value,
        "Lets a broker create a topic that is missing.";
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
    /// The topics that `pattern` leaves out.
    pub blacklist: Vec<Pattern>,
}

impl Subscription {
    /// A pattern never matches Kafka's internal topics.
    pub(crate) fn covers(&self, topic: &str, internal: bool) -> bool {
        let matches = |pattern: &Pattern| pattern.matches(topic);
        self.topics.iter().any(|name| **name == *topic)
            || (!internal && self.pattern.iter().any(matches) && !self.blacklist.iter().any(matches))
    }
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reset {
    Earliest,
    Latest,
    /// The first record that is no older than this.
    ByDuration(Duration),
    /// Kafka's `none`.
    Fail,
}

/// Says whether any key names a source. An empty `run.partitions` does, and leaves the choice to `Handle::assign`.
pub(super) fn is_given(reader: &KeyReader<'_>) -> bool {
    let sources: [&AnyKey; 3] = [TOPICS, PATTERN, PARTITIONS_FILE];
    sources.iter().any(|key| reader.is_set(key)) || reader.mention(PARTITIONS).is_some()
}

pub(super) fn read(reader: &mut KeyReader<'_>) -> Source {
    for owned in [PARTITIONS as &AnyKey, PARTITIONS_FILE] {
        for shared in [TOPICS as &AnyKey, PATTERN] {
            reader.refuse_both(owned, shared, "either subscribe to topics or own partitions");
        }
    }
    reader.refuse_both(PARTITIONS_FILE, PARTITIONS, "list the partitions in one place");
    let topics = reader.optional(TOPICS);
    let pattern = reader.optional(PATTERN);
    let blacklist = reader.optional(BLACKLIST).unwrap_or_default();
    if !reader.is_set(PATTERN) {
        reader.unused(BLACKLIST, "it leaves topics out of `run.pattern`, which is not set");
    }
    let partitions = reader.optional(PARTITIONS);
    let file = reader.optional(PARTITIONS_FILE);
    if topics.is_some() || pattern.is_some() {
        Source::Subscription(Subscription { topics: topics.unwrap_or_default(), pattern, blacklist })
    } else {
        file.map_or(Source::Partitions(partitions.unwrap_or_default()), Source::File)
    }
}

/// Says whether the topic is read, or returns `None` where that is known only at run time.
pub(super) fn reads(source: &Source, topic: &TopicName) -> Option<bool> {
    match source {
        Source::Subscription(subscription) => Some(subscription.covers(topic, false)),
        Source::Partitions(specs) if !specs.is_empty() => Some(specs.iter().any(|spec| spec.topic == *topic)),
        Source::Partitions(_) | Source::File(_) => None,
    }
}

pub(super) fn read_commit(reader: &mut KeyReader<'_>, source: &Source, has_group: bool) -> CommitTopics {
    let commit = reader.value(COMMIT);
    if let CommitTopics::Only(topics) = &commit
        && let Some(topic) = topics.iter().find(|topic| reads(source, topic) == Some(false))
    {
        reader.refuse(COMMIT, format!("expected `true`, `false` or topics that are read, not `{topic}`"));
    }
    if has_group {
        return commit;
    }
    if commit != CommitTopics::None {
        reader.unused(COMMIT, "nothing is committed without a `group.id`");
    }
    CommitTopics::None
}

fn reset(value: &Value) -> Result<Reset, String> {
    const NAMES: OneOf<Reset> = OneOf(&[
        (&["earliest", "smallest", "beginning"], Reset::Earliest),
        (&["latest", "largest", "end"], Reset::Latest),
        (&["none", "error"], Reset::Fail),
    ]);
    let text = value.single()?;
    let lower_case = text.to_ascii_lowercase();
    let Some(age) = lower_case.strip_prefix("by_duration") else { return NAMES.find(text) };
    let age = age.strip_prefix(':').and_then(iso_duration).map(Reset::ByDuration);
    age.ok_or_else(|| {
        format!("{} is not like `by_duration:P1DT2H30M`, in days, hours, minutes and seconds", quoted(text))
    })
}

/// Reads an ISO 8601 duration in lower case. As in Java, it has no months or years, and only seconds have a fraction.
fn iso_duration(text: &str) -> Option<Duration> {
    let text = text.strip_prefix('p').filter(|rest| rest.ends_with(['d', 'h', 'm', 's']))?;
    let (date, time) = text.split_once('t').unwrap_or((text, ""));
    let mut seconds = 0.0;
    for (mut rest, units) in [(date, &[('d', 86_400.0)][..]), (time, &[('h', 3600.0), ('m', 60.0), ('s', 1.0)])] {
        for &(letter, unit) in units {
            let Some((number, later)) = rest.split_once(letter) else { continue };
            if !number.chars().all(|c| c.is_ascii_digit() || (c == '.' && letter == 's')) {
                return None;
            }
            seconds += number.parse::<f64>().ok()? * unit;
            rest = later;
        }
        if !rest.is_empty() {
            return None;
        }
    }
    Duration::try_from_secs_f64(seconds).ok()
}

fn commit_topics(value: &Value) -> Result<CommitTopics, String> {
    match flag(value.text.trim()).filter(|_| value.array.is_none()) {
        Some(true) => Ok(CommitTopics::All),
        Some(false) => Ok(CommitTopics::None),
        None if value.as_array().is_some_and(|topics| topics.is_empty()) => Ok(CommitTopics::None),
        None => topics::topics(value).map(CommitTopics::Only),
    }
}
