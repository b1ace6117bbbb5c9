//! The keys for the workers, and for what happens when a handler fails.

use std::time::Duration;

use super::backoff::{self, Backoff};
use super::skip::{SkipList, skip_list};
use super::source::{self, CommitTopics, Source, UNTIL};
use super::topics;
use crate::config::key::keys;
use crate::config::kinds::{Count, Flag, INT32, Millis, OneOf, Or, Parsed, Size, range};
use crate::config::reader::KeyReader;
use crate::config::text::quoted;
use crate::config::value::Value;
use crate::ids::TopicName;
use crate::limits::{MAX_CORES, MAX_SIZE_BYTES, MIN_MEMORY_BYTES};
use crate::partition::CallOrder;

/// Each running call is a task, whose memory `run.memory` does not count.
const MAX_CONCURRENCY: u32 = 1_000_000;

const CALL_ORDERS: &[(&[&str], CallOrder)] =
    &[(&["key"], CallOrder::Key), (&["partition"], CallOrder::Partition), (&["none"], CallOrder::Unordered)];

keys! {
    WORKER_KEYS = "Workers";
    WORKERS: Or<Count> = "run.workers", Or(&["auto"], Count(1, MAX_CORES as u32)), Is("auto"), Value,
        "Threads that run the handler. `auto` is the usable cores less one, and at least one. For an async handler it is one.";
    PIN: Parsed<Pin> = "run.pin", Parsed("`auto`, `off` or cores such as `0-3,8`", pin), Is("auto"), Value,
        "The cores that workers are pinned to. `auto` [keeps to idle cores](library.md#pinning), and does not pin under a CPU quota.";
    IDLE: OneOf<bool> = "run.idle", OneOf(&[(&["sleep"], false), (&["spin"], true)]), Is("sleep"), Value,
        "What a worker does with no records. `spin` spends a core to save a wake-up.";
    COPARTITION: Flag = "run.copartition", Flag, Is("false"), Value,
        "Equal partition numbers of all topics share a worker and a member. Selects the `range` assignor.";
    BALANCE: OneOf<bool> = "run.balance", OneOf(&[(&["off", "false"], false), (&["auto", "true"], true)]), Is("off"), Value,
        "`auto` moves a partition from a saturated worker to one with room.";
    MEMORY: Size = "run.memory", Size(MIN_MEMORY_BYTES, MAX_SIZE_BYTES), Is("128MiB"), Value,
        "The most that fetched records may occupy, over all brokers and partitions.";
    FLUSH: Millis = "run.flush.ms", Millis(1), Is("1000"), Value,
        "How often the handler is flushed and its work committed.";
    FLUSH_RECORDS: Or<Count> = "run.flush.records", Or(&["off"], Count(1, INT32)), Is("off"), Value,
        "A worker also flushes once it has handled this many records since its last flush.";
    RATE: Or<Count> = "run.rate", Or(&["off"], Count(1, INT32)), Is("off"), Value,
        "The most records a second, over all workers. A retry counts as one.";
    DRAIN: Millis = "run.drain.ms", Millis(1), Is("20000"), Value,
        "The time that a stop or a revoke has to flush and commit.";
    DEFERRED_MAX: Count = "run.deferred.max", Count(1, INT32), Is("4096"), Value,
        "A partition waits while it has this many open `Ack`s.";
    MAX_POLL_INTERVAL: Millis = "max.poll.interval.ms", Millis(1), Is("300000"), Value,
        "A callback, or a gap between polls, longer than this stops the runtime.";
    STALL: Millis = "run.stall.ms", Millis(1), Is("30000"), Value,
        "An open `Ack`, a retry, a callback or a wait for records that lasts this long is listed as a problem.";
    ORDER: OneOf<CallOrder> = "run.order", OneOf(CALL_ORDERS), Is("key"), Value,
        "Which calls of an async handler go one at a time, in offset order: those for one key of a partition, for one partition, or none.";
    CONCURRENCY: Count = "run.concurrency", Count(1, MAX_CONCURRENCY), Is("256"), Value,
        "The most calls of an async handler that run at once in this process.";
    CALL_TIMEOUT: Or<Millis> = "run.call.timeout.ms", Or(&["off"], Millis(1)), Is("off"), Value,
        "An async call that lasts longer is cancelled, and counts as a plain error.";
}

keys! {
    FAILURE_KEYS = "Failures";
    RETRY_MAX: Count = "run.retry.max", Count(0, INT32), Is("0"), Value,
        "How often a record is repeated after a plain error. `Failure::retry` has no limit.";
    HANDLER_BACKOFF: Millis = "run.retry.backoff.ms", Millis(0), Is("100"), Value,
        "The wait before the first repeat. It doubles with each.";
    HANDLER_BACKOFF_MAX: Millis = "run.retry.backoff.max.ms", Millis(0), Is("10000"), Value,
        "Where that doubling ends.";
    DEAD_LETTER_TOPIC: Parsed<TopicName> = "run.dead.letter.topic", Parsed("a topic", topics::topic), Unset, Value,
        "Receives a record that still fails. Unset, that record stops the runtime.";
    DEAD_LETTER_MAX: Count = "run.dead.letter.max", Count(1, INT32), Is("100"), Value,
        "More dead letters than this in a row, on one worker or partition, stop the runtime.";
    SKIP: Parsed<SkipList> = "run.skip", Parsed("a list such as `orders:3@1200,orders:7@50-99`", skip_list), Unset, Value,
        "Offsets that are [passed over](errors.md#skipping-offsets) and never delivered, such as those of a corrupt batch.";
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
    pub balance: bool,
    pub memory: usize,
    pub flush: Duration,
    pub flush_records: Option<u32>,
    pub rate: Option<u32>,
    pub order: CallOrder,
    pub concurrency: usize,
    pub call_timeout: Option<Duration>,
    pub drain: Duration,
    pub stall: Duration,
    pub deferred_max: usize,
    pub retry_max: u32,
    /// `run.retry.backoff.ms` and `run.retry.backoff.max.ms`
    pub retry_backoff: Backoff,
    pub dead_letter_topic: Option<TopicName>,
    /// `run.dead.letter.max`: the most dead letters in a row on one worker.
    pub dead_letter_max: u32,
    pub skip: SkipList,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Pin {
    Auto,
    Off,
    Cores(Vec<usize>),
}

pub(super) fn read(reader: &mut KeyReader<'_>, has_group: bool) -> RunSettings {
    let source_given = source::is_given(reader);
    let source = source::read(reader);
    let dead_letter_topic = reader.optional(DEAD_LETTER_TOPIC);
    if let Some(topic) = dead_letter_topic.as_ref().filter(|topic| source::reads(&source, topic) == Some(true)) {
        reader.refuse(DEAD_LETTER_TOPIC, format!("`{topic}` is also read, so a failing record would never leave"));
    }
    RunSettings {
        commit: source::read_commit(reader, &source, has_group),
        source,
        source_given,
        until_end: reader.value(UNTIL),
        workers: reader.value(WORKERS).map(|count| count as usize),
        pin: reader.value(PIN),
        spin: reader.value(IDLE),
        copartition: reader.value(COPARTITION),
        memory: reader.value(MEMORY),
        balance: reader.value(BALANCE),
        flush: reader.value(FLUSH),
        flush_records: reader.value(FLUSH_RECORDS),
        rate: reader.value(RATE),
        order: reader.value(ORDER),
        concurrency: reader.value(CONCURRENCY) as usize,
        call_timeout: reader.value(CALL_TIMEOUT),
        drain: reader.value(DRAIN),
        stall: reader.value(STALL),
        deferred_max: reader.value(DEFERRED_MAX) as usize,
        retry_max: reader.value(RETRY_MAX),
        retry_backoff: backoff::read(reader, HANDLER_BACKOFF, HANDLER_BACKOFF_MAX),
        dead_letter_topic,
        dead_letter_max: reader.value(DEAD_LETTER_MAX),
        skip: reader.optional(SKIP).unwrap_or_default(),
    }
}

fn pin(value: &Value) -> Result<Pin, String> {
    match value.text.trim().to_ascii_lowercase().as_str() {
        "auto" | "true" => return Ok(Pin::Auto),
        "off" | "false" | "none" => return Ok(Pin::Off),
        _ => {}
    }
    let malformed = |text: &str| format!("expected `auto`, `off` or cores such as `0-3,8`, not {}", quoted(text));
    let mut cores = Vec::new();
    for item in value.list() {
        let range = range(&item).filter(|range| !range.is_empty()).ok_or_else(|| malformed(&item))?;
        for core in range.map(|core| core as usize) {
            if core >= MAX_CORES {
                return Err(format!("cores are numbered from 0 to {}", MAX_CORES - 1));
            } else if cores.contains(&core) {
                return Err(format!("lists core {core} twice"));
            }
            cores.push(core);
        }
    }
    if cores.is_empty() { Err(malformed(&value.text)) } else { Ok(Pin::Cores(cores)) }
}
