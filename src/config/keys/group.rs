//! The keys for a consumer group, and the rules by which they choose its protocol and its assignors.

use std::time::Duration;

use super::run::{COPARTITION, MAX_POLL_INTERVAL, RunSettings};
use super::source::{PATTERN, TOPICS};
use crate::config::key::{AnyKey, keys};
use crate::config::kinds::{Count, Millis, Name, OneOf, Parsed};
use crate::config::reader::KeyReader;
use crate::config::value::Value;
use crate::limits::MAX_LISTED_PARTITIONS;

/// This is Kafka's default.
const DEFAULT_HEARTBEAT_INTERVAL: Duration = Duration::from_secs(3);

keys! {
    GROUP_KEYS = "Group";
    GROUP_ID: Name = "group.id", Name, Unset, Value, "The consumer group, which also holds the commits.";
    INSTANCE_ID: Name = "group.instance.id", Name, Unset, Value,
        "Makes this a static member, which keeps its partitions over a quick restart.";
    GROUP_PROTOCOL: OneOf<GroupProtocol> = "group.protocol",
        OneOf(&[
            (&["auto"], GroupProtocol::Auto),
            (&["classic"], GroupProtocol::Classic),
            (&["consumer"], GroupProtocol::Consumer),
        ]),
        Is("auto"), Value,
        "`auto` is `consumer` (KIP-848) where the broker offers it, unless another key needs one of the two.";
    REMOTE_ASSIGNOR: Name = "group.remote.assignor", Name, Unset, Value,
        "The broker's assignor, such as `uniform` or `range`. Selects the `consumer` protocol.";
    STRATEGY: Parsed<Vec<Assignor>> = "partition.assignment.strategy",
        Parsed("a list of `cooperative-sticky`, `range`, `roundrobin` or `weighted`", assignors), Unset, Value,
        "Most preferred first; Java's class names work too. Selects the `classic` protocol, which otherwise \
         offers `cooperative-sticky`, then `range`.";
    PARTITIONS_MAX: Count = "run.partitions.max", Count(1, MAX_LISTED_PARTITIONS), Unset, Value,
        "The most partitions of one topic that this member takes. Selects the `weighted` assignor.";
    SESSION_TIMEOUT: Millis = "session.timeout.ms", Millis(3), Is("45000"), Value,
        "How long the `classic` protocol keeps a silent member. Under `consumer` the broker decides.";
    HEARTBEAT_INTERVAL: Millis = "heartbeat.interval.ms", Millis(1), Unset, Value,
        "For the `classic` protocol. Unset, 3000 or a third of the session, whichever is less.";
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

pub(super) fn read(reader: &mut KeyReader<'_>, run: &RunSettings) -> GroupSettings {
    if !reader.is_set(GROUP_ID) && reader.mention(GROUP_ID).is_some_and(|entry| !entry.written.is_empty()) {
        reader.refuse(GROUP_ID, "expands to nothing, which would read every partition and commit none");
    }
    let joins = reader.is_set(GROUP_ID) && (reader.is_set(TOPICS) || reader.is_set(PATTERN));
    if !joins {
        const WHY: &str = "a group is joined only with `group.id` and `run.topics` or `run.pattern`";
        for key in [INSTANCE_ID as &AnyKey, STRATEGY, REMOTE_ASSIGNOR] {
            reader.unused(key, WHY);
        }
        if reader.is_set(PARTITIONS_MAX) {
            reader.refuse(PARTITIONS_MAX, format!("limits a member of a group, and {WHY}"));
        }
    }
    let session_timeout = reader.value(SESSION_TIMEOUT);
    let heartbeat_interval = reader.optional(HEARTBEAT_INTERVAL);
    if heartbeat_interval.is_some_and(|interval| interval >= session_timeout) {
        let session = session_timeout.as_millis();
        reader.refuse(HEARTBEAT_INTERVAL, format!("must be less than `session.timeout.ms`, which is {session}"));
    }
    let mut group = GroupSettings {
        id: reader.optional(GROUP_ID),
        instance_id: reader.optional(INSTANCE_ID),
        protocol: reader.value(GROUP_PROTOCOL),
        remote_assignor: reader.optional(REMOTE_ASSIGNOR),
        assignors: reader.optional(STRATEGY).unwrap_or_default(),
        session_timeout,
        heartbeat_interval: heartbeat_interval.unwrap_or(DEFAULT_HEARTBEAT_INTERVAL.min(session_timeout / 3)),
        max_poll_interval: reader.value(MAX_POLL_INTERVAL),
        partitions_max: reader.optional(PARTITIONS_MAX),
    };
    choose_protocol(reader, &mut group);
    choose_assignors(reader, &mut group, run.copartition);
    group
}

fn choose_protocol(reader: &mut KeyReader<'_>, group: &mut GroupSettings) {
    let stated = group.protocol;
    if group.remote_assignor.is_some() {
        if stated == GroupProtocol::Classic {
            reader.conflict(REMOTE_ASSIGNOR, GROUP_PROTOCOL, "it needs the `consumer` protocol");
            return;
        }
        group.protocol = GroupProtocol::Consumer;
    }
    for key in [STRATEGY as &AnyKey, PARTITIONS_MAX] {
        match (reader.is_set(key), stated, group.protocol) {
            (false, ..) => {}
            (_, GroupProtocol::Consumer, _) => {
                reader.conflict(key, GROUP_PROTOCOL, "it needs the `classic` protocol");
            }
            (_, _, GroupProtocol::Consumer) => {
                reader.conflict(key, REMOTE_ASSIGNOR, "one needs the `classic` protocol, the other `consumer`");
            }
            _ => group.protocol = GroupProtocol::Classic,
        }
    }
}

fn choose_assignors(reader: &mut KeyReader<'_>, group: &mut GroupSettings, copartition: bool) {
    let mut require = |assignor: Assignor, key: &AnyKey, why: &str| {
        if group.assignors.iter().any(|&other| other != assignor) {
            reader.conflict(key, STRATEGY, why);
        }
        vec![assignor]
    };
    if copartition {
        const WHY: &str = "only the `range` assignor keeps equal partition numbers together";
        group.assignors = require(Assignor::Range, COPARTITION, WHY);
        if group.partitions_max.is_some() {
            reader.conflict(COPARTITION, PARTITIONS_MAX, WHY);
        }
        if group.remote_assignor.as_ref().is_some_and(|name| !name.eq_ignore_ascii_case("range")) {
            reader.conflict(COPARTITION, REMOTE_ASSIGNOR, WHY);
        }
        group.remote_assignor = Some("range".into());
    } else if group.partitions_max.is_some() {
        group.assignors = require(Assignor::Weighted, PARTITIONS_MAX, "only the `weighted` assignor honours it");
    } else if group.assignors.is_empty() {
        group.assignors = vec![Assignor::CooperativeSticky, Assignor::Range];
    }
    // Kafka's own two are matched exactly by the broker; any other name is a plug-in's.
    if let Some(name) = &mut group.remote_assignor
        && ["uniform", "range"].iter().any(|own| own.eq_ignore_ascii_case(name))
    {
        name.make_ascii_lowercase();
    }
}

fn assignors(value: &Value) -> Result<Vec<Assignor>, String> {
    const NAMES: OneOf<Assignor> = OneOf(&[
        (&["cooperative-sticky", "CooperativeStickyAssignor"], Assignor::CooperativeSticky),
        (&["range", "RangeAssignor"], Assignor::Range),
        (&["roundrobin", "RoundRobinAssignor"], Assignor::RoundRobin),
        (&["weighted"], Assignor::Weighted),
    ]);
    let mut assignors = Vec::new();
    for item in value.list() {
        // Java logs its settings as `class org.apache...`, and people copy them from there.
        let name = item.trim_start_matches("class ").trim_start_matches("org.apache.kafka.clients.consumer.");
        let assignor = NAMES.find(name)?;
        if !assignors.contains(&assignor) {
            assignors.push(assignor);
        }
    }
    if assignors.is_empty() { Err("names no assignor".into()) } else { Ok(assignors) }
}
