//! Builds `Settings` from the keys, and holds the rules that span more than one of them.

use std::time::Duration;

use super::keys::{self, AnyKey, Key, SinkType};
use super::kinds::Millis;
use super::reader::Reader;
use super::settings::*;
use super::{TokenProvider, credentials};
use crate::error::Error;
use crate::ids::{Address, TopicName};

/// Kafka's default.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(3);

pub(super) fn settings(mut reader: Reader<'_>, provider: Option<&TokenProvider>) -> Result<Settings, Error> {
    let net = net(&mut reader, provider);
    let fetch = fetch(&mut reader);
    let run = run(&mut reader);
    let group = group(&mut reader, &run);
    let sink = sink(&mut reader);
    let admin_listen = reader.value(keys::ADMIN_LISTEN);
    let log = LogSettings { format: reader.value(keys::LOG_FORMAT), level: reader.value(keys::LOG_LEVEL) };
    Ok(Settings { net, fetch, group, run, sink, admin_listen, log, notes: reader.finish()? })
}

fn backoff(reader: &mut Reader<'_>, first: &Key<Millis>, max: &Key<Millis>) -> Backoff {
    let backoff = Backoff { first: reader.value(first), max: reader.value(max) };
    // A ceiling that was set outranks a first delay that was not.
    if reader.is_set(first) { backoff } else { Backoff { first: backoff.first.min(backoff.max), ..backoff } }
}

fn net(reader: &mut Reader<'_>, provider: Option<&TokenProvider>) -> NetSettings {
    NetSettings {
        bootstrap: bootstrap(reader),
        client_id: reader.value(keys::CLIENT_ID),
        request_timeout: reader.value(keys::REQUEST_TIMEOUT),
        setup_timeout: reader.value(keys::SETUP_TIMEOUT),
        retry_backoff: backoff(reader, keys::RETRY_BACKOFF, keys::RETRY_BACKOFF_MAX),
        reconnect_backoff: backoff(reader, keys::RECONNECT_BACKOFF, keys::RECONNECT_BACKOFF_MAX),
        metadata_max_age: reader.value(keys::METADATA_MAX_AGE),
        receive_buffer: reader.value(keys::RECEIVE_BUFFER),
        send_buffer: reader.value(keys::SEND_BUFFER),
        auto_create_topics: reader.value(keys::AUTO_CREATE),
        security: credentials::security(reader, provider),
    }
}

fn bootstrap(reader: &mut Reader<'_>) -> Vec<Address> {
    if !reader.is_set(keys::BOOTSTRAP) {
        reader.refuse(keys::BOOTSTRAP, "is required: the `host:port` of at least one broker");
    }
    let servers = reader.optional(keys::BOOTSTRAP).unwrap_or_default();
    let is_secure = |name: &&str| credentials::PROTOCOLS.find(name).is_ok_and(|protocol| protocol.tls || protocol.sasl);
    let secure = servers.iter().filter_map(|server| server.listener.as_deref()).find(is_secure);
    if let Some(name) = secure.filter(|_| !reader.is_set(keys::SECURITY_PROTOCOL)) {
        reader
            .refuse(keys::BOOTSTRAP, format!("`{name}://` only names a listener; set `security.protocol={name}` too"));
    }
    servers.into_iter().map(|server| server.address).collect()
}

fn fetch(reader: &mut Reader<'_>) -> FetchSettings {
    FetchSettings {
        min_bytes: reader.value(keys::FETCH_MIN_BYTES),
        max_bytes: reader.value(keys::FETCH_MAX_BYTES),
        partition_max_bytes: reader.value(keys::PARTITION_MAX_BYTES),
        max_wait: reader.value(keys::FETCH_MAX_WAIT),
        read_committed: reader.value(keys::ISOLATION),
        check_crcs: reader.value(keys::CHECK_CRCS),
        rack: reader.optional(keys::RACK),
        lanes: reader.value(keys::LANES) as usize,
        reset: reader.optional(keys::RESET),
    }
}

fn run(reader: &mut Reader<'_>) -> RunSettings {
    let sources: [&AnyKey; 4] = [keys::TOPICS, keys::PATTERN, keys::PARTITIONS, keys::PARTITIONS_FILE];
    let source_given = sources.iter().any(|key| reader.is_set(key)) || reader.mention(keys::PARTITIONS).is_some();
    let source = source(reader);
    let dead_letter_topic = reader.optional(keys::DEAD_LETTER_TOPIC);
    if let Some(topic) = dead_letter_topic.as_ref().filter(|topic| reads(&source, topic) == Some(true)) {
        reader
            .refuse(keys::DEAD_LETTER_TOPIC, format!("`{topic}` is also read, so a failing record would never leave"));
    }
    RunSettings {
        commit: commit(reader, &source),
        source,
        source_given,
        until_end: reader.value(keys::UNTIL),
        workers: reader.value(keys::WORKERS).map(|count| count as usize),
        pin: reader.value(keys::PIN),
        spin: reader.value(keys::IDLE),
        copartition: reader.value(keys::COPARTITION),
        memory: reader.value(keys::MEMORY),
        flush: reader.value(keys::FLUSH),
        drain: reader.value(keys::DRAIN),
        deferred_max: reader.value(keys::DEFERRED_MAX) as usize,
        retry_max: reader.value(keys::RETRY_MAX),
        retry_backoff: backoff(reader, keys::HANDLER_BACKOFF, keys::HANDLER_BACKOFF_MAX),
        dead_letter_topic,
        dead_letter_max: reader.value(keys::DEAD_LETTER_MAX),
    }
}

fn source(reader: &mut Reader<'_>) -> Source {
    for owned in [keys::PARTITIONS as &AnyKey, keys::PARTITIONS_FILE] {
        for shared in [keys::TOPICS as &AnyKey, keys::PATTERN] {
            reader.refuse_both(owned, shared, "either subscribe to topics or own partitions");
        }
    }
    reader.refuse_both(keys::PARTITIONS_FILE, keys::PARTITIONS, "list the partitions in one place");
    let (topics, pattern) = (reader.optional(keys::TOPICS), reader.optional(keys::PATTERN));
    let (partitions, file) = (reader.optional(keys::PARTITIONS), reader.optional(keys::PARTITIONS_FILE));
    if topics.is_some() || pattern.is_some() {
        Source::Subscription(Subscription { topics: topics.unwrap_or_default(), pattern })
    } else {
        file.map_or(Source::Partitions(partitions.unwrap_or_default()), Source::File)
    }
}

/// `None` where that is known only at run time.
fn reads(source: &Source, topic: &TopicName) -> Option<bool> {
    match source {
        Source::Subscription(subscription) => Some(subscription.covers(topic, false)),
        Source::Partitions(specs) if !specs.is_empty() => Some(specs.iter().any(|spec| spec.topic == *topic)),
        Source::Partitions(_) | Source::File(_) => None,
    }
}

fn commit(reader: &mut Reader<'_>, source: &Source) -> CommitTopics {
    let commit = reader.value(keys::COMMIT);
    if let CommitTopics::Only(topics) = &commit
        && let Some(topic) = topics.iter().find(|topic| reads(source, topic) == Some(false))
    {
        reader.refuse(keys::COMMIT, format!("expected `true`, `false` or topics that are read, not `{topic}`"));
    }
    if reader.is_set(keys::GROUP_ID) {
        return commit;
    }
    if commit != CommitTopics::None {
        reader.unused(keys::COMMIT, "nothing is committed without a `group.id`");
    }
    CommitTopics::None
}

fn group(reader: &mut Reader<'_>, run: &RunSettings) -> GroupSettings {
    if !reader.is_set(keys::GROUP_ID) && reader.mention(keys::GROUP_ID).is_some_and(|entry| !entry.written.is_empty()) {
        reader.refuse(keys::GROUP_ID, "expands to nothing, which would read every partition and commit none");
    }
    let joins = reader.is_set(keys::GROUP_ID) && (reader.is_set(keys::TOPICS) || reader.is_set(keys::PATTERN));
    if !joins {
        const WHY: &str = "a group is joined only with `group.id` and `run.topics` or `run.pattern`";
        for key in [keys::INSTANCE_ID as &AnyKey, keys::STRATEGY, keys::REMOTE_ASSIGNOR] {
            reader.unused(key, WHY);
        }
        if reader.is_set(keys::PARTITIONS_MAX) {
            reader.refuse(keys::PARTITIONS_MAX, format!("limits a member of a group, and {WHY}"));
        }
    }
    let session_timeout = reader.value(keys::SESSION_TIMEOUT);
    let heartbeat_interval = reader.optional(keys::HEARTBEAT_INTERVAL);
    if heartbeat_interval.is_some_and(|interval| interval >= session_timeout) {
        let session = session_timeout.as_millis();
        reader.refuse(keys::HEARTBEAT_INTERVAL, format!("must be less than `session.timeout.ms`, which is {session}"));
    }
    let mut group = GroupSettings {
        id: reader.optional(keys::GROUP_ID),
        instance_id: reader.optional(keys::INSTANCE_ID),
        protocol: reader.value(keys::GROUP_PROTOCOL),
        remote_assignor: reader.optional(keys::REMOTE_ASSIGNOR),
        assignors: reader.optional(keys::STRATEGY).unwrap_or_default(),
        session_timeout,
        heartbeat_interval: heartbeat_interval.unwrap_or(HEARTBEAT_INTERVAL.min(session_timeout / 3)),
        max_poll_interval: reader.value(keys::MAX_POLL_INTERVAL),
        partitions_max: reader.optional(keys::PARTITIONS_MAX),
    };
    settle_protocol(reader, &mut group);
    settle_assignors(reader, &mut group, run.copartition);
    group
}

fn settle_protocol(reader: &mut Reader<'_>, group: &mut GroupSettings) {
    let stated = group.protocol;
    if group.remote_assignor.is_some() {
        if stated == GroupProtocol::Classic {
            reader.conflict(keys::REMOTE_ASSIGNOR, keys::GROUP_PROTOCOL, "it needs the `consumer` protocol");
            return;
        }
        group.protocol = GroupProtocol::Consumer;
    }
    for key in [keys::STRATEGY as &AnyKey, keys::PARTITIONS_MAX] {
        match (reader.is_set(key), stated, group.protocol) {
            (false, ..) => {}
            (_, GroupProtocol::Consumer, _) => {
                reader.conflict(key, keys::GROUP_PROTOCOL, "it needs the `classic` protocol");
            }
            (_, _, GroupProtocol::Consumer) => {
                reader.conflict(key, keys::REMOTE_ASSIGNOR, "one needs the `classic` protocol, the other `consumer`");
            }
            _ => group.protocol = GroupProtocol::Classic,
        }
    }
}

fn settle_assignors(reader: &mut Reader<'_>, group: &mut GroupSettings, copartition: bool) {
    let mut require = |assignor: Assignor, key: &AnyKey, why: &str| {
        if group.assignors.iter().any(|&other| other != assignor) {
            reader.conflict(key, keys::STRATEGY, why);
        }
        vec![assignor]
    };
    if copartition {
        const WHY: &str = "only the `range` assignor keeps equal partition numbers together";
        group.assignors = require(Assignor::Range, keys::COPARTITION, WHY);
        if group.partitions_max.is_some() {
            reader.conflict(keys::COPARTITION, keys::PARTITIONS_MAX, WHY);
        }
        if group.remote_assignor.as_ref().is_some_and(|name| !name.eq_ignore_ascii_case("range")) {
            reader.conflict(keys::COPARTITION, keys::REMOTE_ASSIGNOR, WHY);
        }
        group.remote_assignor = Some("range".into());
    } else if group.partitions_max.is_some() {
        group.assignors = require(Assignor::Weighted, keys::PARTITIONS_MAX, "only the `weighted` assignor honours it");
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

fn sink(reader: &mut Reader<'_>) -> SinkSettings {
    let stated = reader.optional(keys::SINK_TYPE);
    let chosen = stated.unwrap_or(SinkType::Stdout);
    let is_wrong = stated.is_none() && reader.is_set(keys::SINK_TYPE);
    let owners: [(&AnyKey, SinkType, &str, bool); 5] = [
        (keys::SINK_FORMAT, SinkType::Stdout, "stdout", false),
        (keys::SINK_PATH, SinkType::File, "file", true),
        (keys::SINK_ROLL, SinkType::File, "file", false),
        (keys::SINK_COMMAND, SinkType::Exec, "exec", true),
        (keys::SINK_TIMEOUT, SinkType::Exec, "exec", false),
    ];
    for (key, owner, name, required) in owners.into_iter().filter(|_| !is_wrong) {
        match (owner == chosen, reader.is_set(key)) {
            (true, false) if required => reader.refuse(keys::SINK_TYPE, format!("`{name}` needs `{}`", key.name)),
            // Records meant for a file or a program would be printed instead, and committed.
            (false, true) if stated.is_none() => reader.refuse(key, format!("needs `sink.type={name}`")),
            (false, true) => reader.unused(key, &format!("`sink.type` is not `{name}`")),
            _ => {}
        }
    }
    let format = reader.value(keys::SINK_FORMAT);
    let (path, roll_bytes) = (reader.optional(keys::SINK_PATH), reader.value(keys::SINK_ROLL) as u64);
    let (command, timeout) = (reader.optional(keys::SINK_COMMAND), reader.value(keys::SINK_TIMEOUT));
    match chosen {
        SinkType::Stdout => SinkSettings::Stdout { format },
        SinkType::Discard => SinkSettings::Discard,
        SinkType::File => SinkSettings::File { path: path.unwrap_or_default(), roll_bytes },
        SinkType::Exec => SinkSettings::Exec { command: command.unwrap_or_default(), timeout },
    }
}
