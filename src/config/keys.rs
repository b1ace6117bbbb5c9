//! The table of keys. Checking, suggestions, `pinlane check` and the manual all come from it.

use tracing::level_filters::LevelFilter;

use super::address::{self, Server};
use super::credentials::{self, Mechanism, Protocol};
use super::kinds::{Count, Describe, FilePath, Flag, Millis, Name, OneOf, Or, Parsed, Size, Verbatim};
use super::settings::{
    Assignor, CommitTopics, GroupProtocol, LogFormat, PartitionSpec, Pattern, Pin, Reset, SinkFormat,
};
use super::{lists, partitions};
use crate::ids::{Address, TopicName};
use crate::limits::{MAX_CORES, MAX_LANES, MAX_LISTED_PARTITIONS, MAX_SIZE_BYTES, MIN_MEMORY_BYTES};
use Fallback::{Is, Unset};

/// Keys under this prefix are the user's own.
pub(super) const APP_PREFIX: &str = "app.";

/// The most that the protocol's sizes and counts can carry.
const INT32: u32 = i32::MAX as u32;

pub(super) struct Key<K: ?Sized> {
    pub name: &'static str,
    pub aliases: &'static [&'static str],
    pub fallback: Fallback,
    pub show: Show,
    #[cfg(test)]
    pub about: &'static str,
    pub kind: K,
}

pub(super) type AnyKey = Key<dyn Describe>;

#[derive(Clone, Copy)]
pub(super) enum Fallback {
    /// Read as if the user had written it.
    Is(&'static str),
    /// What happens instead is in the key's description.
    Unset,
}

/// How much of a value may be shown.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Show {
    Value,
    /// With `${...}` left as it is, since that may bring in a secret.
    Written,
    Nothing,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum SinkType {
    Stdout,
    Discard,
    File,
    Exec,
}

pub(super) fn all() -> impl Iterator<Item = &'static AnyKey> {
    SECTIONS.iter().flat_map(|(_, keys)| keys.iter().copied())
}

/// Every name and alias.
pub(super) fn spellings() -> impl Iterator<Item = &'static str> {
    all().flat_map(|key| [key.name].into_iter().chain(key.aliases.iter().copied()))
}

/// By name or alias, in any letter case.
pub(super) fn find(name: &str) -> Option<&'static AnyKey> {
    all().find(|key| [key.name].iter().chain(key.aliases).any(|spelling| spelling.eq_ignore_ascii_case(name)))
}

/// Each row: the constant and its type; the name and aliases; the kind; the default; what may be shown; the meaning.
macro_rules! keys {
    ($($section:literal {
        $($id:ident: $type:ty = $name:literal $(| $alias:literal)*, $kind:expr, $fallback:expr, $show:ident, $about:literal;)*
    })*) => {
        $($(pub(super) const $id: &Key<$type> = &Key {
            name: $name,
            aliases: &[$($alias),*],
            fallback: $fallback,
            show: Show::$show,
            #[cfg(test)]
            about: $about,
            kind: $kind,
        };)*)*

        pub(super) const SECTIONS: &[(&str, &[&AnyKey])] = &[$(($section, &[$($id),*])),*];
    };
}

keys! {
    "What to read" {
        TOPICS: Parsed<Vec<TopicName>> = "run.topics", Parsed("a list of topics", lists::topics), Unset, Value,
            "Join `group.id` and share these topics. With no `group.id`, read all their partitions and commit nothing.";
        PATTERN: Parsed<Pattern> = "run.pattern", Parsed("a regular expression", lists::pattern), Unset, Value,
            "As `run.topics`, for every topic whose whole name matches, also those created later.";
        PARTITIONS: Parsed<Vec<PartitionSpec>> = "run.partitions",
            Parsed("a list of [partitions](#partitions)", partitions::partitions), Unset, Value,
            "Own exactly these, without joining a group. Commits go to `group.id` if it is set.";
        PARTITIONS_FILE: FilePath = "run.partitions.file", FilePath, Unset, Value,
            "As `run.partitions`, from a file that is followed as it changes.";
        COMMIT: Parsed<CommitTopics> = "run.commit", Parsed("`true`, `false` or a list of topics", lists::commit),
            Is("true"), Value, "The topics whose offsets are committed to Kafka. None are without a `group.id`.";
        UNTIL: OneOf<bool> = "run.until", OneOf(&[(&["forever"], false), (&["end"], true)]), Is("forever"), Value,
            "`end` stops after the end offset that each partition had when it was assigned.";
        RESET: OneOf<Reset> = "auto.offset.reset",
            OneOf(&[
                (&["earliest", "smallest", "beginning"], Reset::Earliest),
                (&["latest", "largest", "end"], Reset::Latest),
                (&["none", "error"], Reset::Fail),
            ]),
            Unset, Value,
            "Where to go with no commit, or with an offset out of range. Unset, the first starts at the earliest \
             record and the second stops the runtime.";
        ISOLATION: OneOf<bool> = "isolation.level",
            OneOf(&[(&["read_committed"], true), (&["read_uncommitted"], false)]), Is("read_committed"), Value,
            "Whether records of open and aborted transactions are withheld.";
        AUTO_CREATE: Flag = "allow.auto.create.topics", Flag, Is("false"), Value,
            "Lets a broker create a topic that is missing.";
    }
    "Workers" {
        WORKERS: Or<Count> = "run.workers", Or(&["auto"], Count(1, MAX_CORES as u32)), Is("auto"), Value,
            "Threads that run the handler. `auto` is the usable cores less one, and at least one.";
        PIN: Parsed<Pin> = "run.pin", Parsed("`auto`, `off` or cores such as `0-3,8`", lists::pin), Is("auto"), Value,
            "The cores that workers are pinned to. `auto` does not pin under a CPU quota smaller than the cores allowed.";
        IDLE: OneOf<bool> = "run.idle", OneOf(&[(&["sleep"], false), (&["spin"], true)]), Is("sleep"), Value,
            "What a worker does with no records. `spin` spends a core to save a wake-up.";
        COPARTITION: Flag = "run.copartition", Flag, Is("false"), Value,
            "Equal partition numbers of all topics share a worker and a member. Selects the `range` assignor.";
        MEMORY: Size = "run.memory", Size(MIN_MEMORY_BYTES, MAX_SIZE_BYTES), Is("128MiB"), Value,
            "The most that fetched records may occupy, over all brokers and partitions.";
        FLUSH: Millis = "run.flush.ms", Millis(1), Is("1000"), Value,
            "How often the handler is flushed and its work committed.";
        DRAIN: Millis = "run.drain.ms", Millis(1), Is("20000"), Value,
            "The time that a stop or a revoke has to flush and commit.";
        DEFERRED_MAX: Count = "run.deferred.max", Count(1, INT32), Is("4096"), Value,
            "A partition waits while it has this many open `Ack`s.";
        MAX_POLL_INTERVAL: Millis = "max.poll.interval.ms", Millis(1), Is("300000"), Value,
            "A callback, or a gap between polls, longer than this stops the runtime.";
    }
    "Failures" {
        RETRY_MAX: Count = "run.retry.max", Count(0, INT32), Is("0"), Value,
            "How often a record is repeated after a plain error. `Failure::retry` has no limit.";
        HANDLER_BACKOFF: Millis = "run.retry.backoff.ms", Millis(0), Is("100"), Value,
            "The wait before the first repeat. It doubles with each.";
        HANDLER_BACKOFF_MAX: Millis = "run.retry.backoff.max.ms", Millis(0), Is("10000"), Value,
            "Where that doubling ends.";
        DEAD_LETTER_TOPIC: Parsed<TopicName> = "run.dead.letter.topic", Parsed("a topic", lists::topic), Unset, Value,
            "Receives a record that still fails. Unset, that record stops the runtime.";
        DEAD_LETTER_MAX: Count = "run.dead.letter.max", Count(1, INT32), Is("100"), Value,
            "More dead letters than this in a row, on one worker or partition, stop the runtime.";
    }
    "Group" {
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
            Parsed("a list of `cooperative-sticky`, `range`, `roundrobin` or `weighted`", lists::assignors), Unset, Value,
            "Most preferred first; Java's class names work too. Selects the `classic` protocol, which otherwise \
             offers `cooperative-sticky`, then `range`.";
        PARTITIONS_MAX: Count = "run.partitions.max", Count(1, MAX_LISTED_PARTITIONS), Unset, Value,
            "The most partitions of one topic that this member takes. Selects the `weighted` assignor.";
        SESSION_TIMEOUT: Millis = "session.timeout.ms", Millis(3), Is("45000"), Value,
            "How long the `classic` protocol keeps a silent member. Under `consumer` the broker decides.";
        HEARTBEAT_INTERVAL: Millis = "heartbeat.interval.ms", Millis(1), Unset, Value,
            "For the `classic` protocol. Unset, 3000 or a third of the session, whichever is less.";
    }
    "Connections" {
        BOOTSTRAP: Parsed<Vec<Server>> = "bootstrap.servers" | "metadata.broker.list",
            Parsed("a list of `host:port`", address::servers), Unset, Value,
            "The brokers to ask first. Required. The port defaults to 9092.";
        CLIENT_ID: Name = "client.id", Name, Is("pinlane"), Value, "This client's name in brokers' logs and quotas.";
        RACK: Name = "client.rack", Name, Unset, Value, "Fetch from a replica in this rack where the broker allows it.";
        REQUEST_TIMEOUT: Millis = "request.timeout.ms" | "socket.timeout.ms", Millis(1), Is("30000"), Value,
            "How long a broker has to answer.";
        SETUP_TIMEOUT: Millis = "socket.connection.setup.timeout.ms", Millis(1), Is("10000"), Value,
            "How long a connection has from the name lookup to the end of authentication.";
        RETRY_BACKOFF: Millis = "retry.backoff.ms", Millis(1), Is("100"), Value,
            "The wait before a failed request is repeated. It doubles with each failure.";
        RETRY_BACKOFF_MAX: Millis = "retry.backoff.max.ms", Millis(1), Is("1000"), Value, "Where that doubling ends.";
        RECONNECT_BACKOFF: Millis = "reconnect.backoff.ms", Millis(1), Is("50"), Value,
            "The wait before a lost connection is opened again. It doubles with each failure.";
        RECONNECT_BACKOFF_MAX: Millis = "reconnect.backoff.max.ms", Millis(1), Is("1000"), Value,
            "Where that doubling ends.";
        METADATA_MAX_AGE: Millis = "metadata.max.age.ms" | "topic.metadata.refresh.interval.ms", Millis(1),
            Is("300000"), Value, "The longest that new topics and partitions go unnoticed.";
        RECEIVE_BUFFER: Or<Size> = "receive.buffer.bytes" | "socket.receive.buffer.bytes",
            Or(&["-1", "0"], Size(1, INT32 as u64)), Is("-1"), Value,
            "A socket's receive buffer. A fixed size turns the kernel's tuning off.";
        SEND_BUFFER: Or<Size> = "send.buffer.bytes" | "socket.send.buffer.bytes",
            Or(&["-1", "0"], Size(1, INT32 as u64)), Is("-1"), Value, "A socket's send buffer, likewise.";
    }
    "Fetching" {
        LANES: Count = "run.lanes", Count(1, MAX_LANES), Is("32"), Value, "The most fetch connections to one broker.";
        FETCH_MIN_BYTES: Size = "fetch.min.bytes", Size(0, INT32 as u64), Is("1"), Value,
            "A broker holds a fetch until it has this much.";
        FETCH_MAX_WAIT: Millis = "fetch.max.wait.ms" | "fetch.wait.max.ms", Millis(0), Is("500"), Value,
            "The longest that it holds one.";
        FETCH_MAX_BYTES: Size = "fetch.max.bytes", Size(1, INT32 as u64), Is("2MiB"), Value,
            "The most that one fetch asks for. A larger batch still gets through.";
        PARTITION_MAX_BYTES: Size = "max.partition.fetch.bytes" | "fetch.message.max.bytes", Size(1, INT32 as u64),
            Is("1MiB"), Value, "The same for one partition.";
        CHECK_CRCS: Flag = "check.crcs", Flag, Is("true"), Value, "Verifies each batch's checksum.";
    }
    "TLS" {
        SECURITY_PROTOCOL: OneOf<Protocol> = "security.protocol", credentials::PROTOCOLS, Is("PLAINTEXT"), Value,
            "Whether connections use TLS, SASL or both.";
        CA_FILE: FilePath = "ssl.ca.location" | "ssl.truststore.location", FilePath, Unset, Value,
            "The authorities to trust: a PEM file or a directory of them. Unset, or `probe`, the system's.";
        CA_PEM: Verbatim = "ssl.ca.pem" | "ssl.truststore.certificates", Verbatim("PEM text"), Unset, Nothing,
            "The same, inline.";
        CERTIFICATE_FILE: FilePath = "ssl.certificate.location", FilePath, Unset, Value,
            "This client's certificate chain, as PEM, for mutual TLS.";
        CERTIFICATE_PEM: Verbatim = "ssl.certificate.pem" | "ssl.keystore.certificate.chain", Verbatim("PEM text"),
            Unset, Nothing, "The same, inline.";
        KEY_FILE: FilePath = "ssl.key.location", FilePath, Unset, Value, "That certificate's private key, as PEM.";
        KEY_PEM: Verbatim = "ssl.key.pem" | "ssl.keystore.key", Verbatim("PEM text"), Unset, Nothing,
            "The same, inline.";
        KEYSTORE: FilePath = "ssl.keystore.location", FilePath, Unset, Value,
            "One PEM file with both the chain and the key, for whichever the keys above do not give.";
        VERIFY_HOSTNAME: OneOf<bool> = "ssl.endpoint.identification.algorithm",
            OneOf(&[(&["https"], true), (&["none", ""], false)]), Is("https"), Value,
            "`none`, or an empty value, accepts a trusted certificate for any host name.";
        VERIFY_CERTIFICATE: Flag = "enable.ssl.certificate.verification", Flag, Unset, Value,
            "`false` is refused: a broker's chain is always verified.";
    }
    "SASL" {
        MECHANISM: Parsed<Mechanism> = "sasl.mechanism" | "sasl.mechanisms",
            Parsed("`PLAIN`, `SCRAM-SHA-256`, `SCRAM-SHA-512` or `OAUTHBEARER`", credentials::mechanism), Unset, Value,
            "Required for SASL, unless the login module or a token leaves only one.";
        USERNAME: Verbatim = "sasl.username", Verbatim("text"), Unset, Written, "For PLAIN and SCRAM.";
        PASSWORD: Verbatim = "sasl.password", Verbatim("text"), Unset, Nothing, "For PLAIN and SCRAM.";
        JAAS: Verbatim = "sasl.jaas.config", Verbatim("a JAAS login module"), Unset, Nothing,
            "Java's way to give `username`, `password` and `extension_*`.";
        TOKEN_FILE: FilePath = "sasl.oauthbearer.token.file", FilePath, Unset, Written,
            "A file that holds the OAUTHBEARER token. It is read for each authentication.";
        TOKEN_URL: Verbatim = "sasl.oauthbearer.token.endpoint.url", Verbatim("a `file:` URL"), Unset, Nothing,
            "Java's way to name that file.";
        EXTENSIONS: Parsed<Vec<(String, String)>> = "sasl.oauthbearer.extensions",
            Parsed("a list of `name=value`", credentials::extensions), Unset, Written, "Sent with the token.";
    }
    "The binary" {
        SINK_TYPE: OneOf<SinkType> = "sink.type",
            OneOf(&[
                (&["stdout"], SinkType::Stdout),
                (&["discard"], SinkType::Discard),
                (&["file"], SinkType::File),
                (&["exec"], SinkType::Exec),
            ]),
            Is("stdout"), Value, "The handler that `pinlane run` uses.";
        SINK_FORMAT: OneOf<SinkFormat> = "sink.format",
            OneOf(&[(&["json"], SinkFormat::Json), (&["value"], SinkFormat::Value)]), Is("json"), Value,
            "For `stdout`: each record as a line of JSON, or its raw value.";
        SINK_PATH: FilePath = "sink.path", FilePath, Unset, Value, "For `file`, which requires it: the directory.";
        SINK_ROLL: Size = "sink.roll.bytes", Size(1, MAX_SIZE_BYTES), Is("128MiB"), Value,
            "For `file`: the size at which a new file begins.";
        SINK_COMMAND: Parsed<Vec<String>> = "sink.command", Parsed("a list of arguments", lists::command), Unset, Written,
            "For `exec`, which requires it: the program and its arguments. No shell reads them.";
        SINK_TIMEOUT: Millis = "sink.timeout.ms", Millis(1), Is("30000"), Value,
            "For `exec`: how long the child has to answer.";
        ADMIN_LISTEN: Or<Parsed<Address>> = "admin.listen",
            Or(&["off", "false"], Parsed("`host:port`", address::listen)), Is("off"), Value,
            "Where probes and metrics are served. A port alone means 127.0.0.1.";
        LOG_FORMAT: OneOf<LogFormat> = "log.format",
            OneOf(&[(&["text"], LogFormat::Text), (&["json"], LogFormat::Json)]), Is("text"), Value,
            "The form of the log, which goes to stderr.";
        LOG_LEVEL: OneOf<LevelFilter> = "log.level",
            OneOf(&[
                (&["off"], LevelFilter::OFF),
                (&["error"], LevelFilter::ERROR),
                (&["warn", "warning"], LevelFilter::WARN),
                (&["info"], LevelFilter::INFO),
                (&["debug"], LevelFilter::DEBUG),
                (&["trace"], LevelFilter::TRACE),
            ]),
            Is("info"), Value, "The least severe level that is logged.";
    }
}
