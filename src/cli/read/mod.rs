//! `read`: prints records and ends. It joins no group and commits nothing.

mod selection;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::ops::Range;
use std::os::unix::ffi::OsStringExt;
use std::sync::Arc;

use clap::{Args, value_parser};

use self::selection::{Printer, RecordFilter, Selector, Tails, tail_finder};
use super::args::{ClusterArgs, without_source};
use super::cluster::{self, ClusterClient, PartitionKey};
use super::exit::{Exit, Outcome};
use super::place::{self, LogBounds, LogPlace};
use super::{logs, signals};
use crate::config::{Settings, Source};
use crate::sink::{self, Formats, SinkSettings, StdoutSink};
use crate::sync::lock;
use crate::{Config, Error, Failure, Handler, Runtime, Start, Worker};

/// These keys are emptied, so that a consumer's own file can be given as it is and that consumer is not disturbed.
const IGNORED_KEYS: &[&str] = &[
    "group.id",
    "group.instance.id",
    "run.commit",
    "run.copartition",
    "run.dead.letter.topic",
    "run.exactly.once",
    "run.partitions.max",
    "run.rate",
    "run.retry.max",
    "run.skip",
];

#[derive(Args)]
pub(super) struct ReadArgs {
    #[command(flatten)]
    sources: ClusterArgs,
    /// Only the last N records of each partition
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(..=1_000_000))]
    last: Option<u32>,
    /// Start at an offset, an RFC 3339 time, or an age such as 2h
    #[arg(long, value_name = "WHERE", value_parser = place::parse)]
    from: Option<LogPlace>,
    /// Stop before an offset, an RFC 3339 time, or an age such as 2h
    #[arg(long, value_name = "WHERE", value_parser = place::parse, conflicts_with = "follow")]
    to: Option<LogPlace>,
    /// Stop after N lines in all
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Only records with this key
    #[arg(long)]
    key: Option<OsString>,
    /// Print the results of this jq program on each record's object; sets sink.jq
    #[arg(long, value_name = "PROGRAM", allow_hyphen_values = true)]
    jq: Option<String>,
    /// Wait for new records instead of stopping at the end
    #[arg(short, long)]
    follow: bool,
}

type Ranges = BTreeMap<PartitionKey, Range<i64>>;

pub(super) fn run(options: &ReadArgs) -> Outcome {
    let mut config = prepare(options.sources.load()?);
    if let Some(program) = &options.jq {
        config = config.set("sink.jq", program);
    }
    let settings = config.settings()?;
    if !settings.run.source_given {
        return Err(Exit::Misused("name a topic to read with -t".into()));
    }
    logs::install(&settings.log).map_err(Exit::cannot("start the log"))?;
    let SinkSettings::Stdout(line_format) = config.read(SinkSettings::read)? else {
        unreachable!("`prepare` has chosen the stdout sink")
    };
    let formats = Formats::load(&config)?;

    let key = options.key.clone().map(OsString::into_vec);
    let mut ranges = ranges(options, &settings)?;
    if let Some(count) = options.last {
        keep_last(&config, &mut ranges, key.as_deref(), count as usize)?;
    }
    if options.follow {
        for range in ranges.values_mut() {
            range.end = i64::MAX;
        }
    }
    let selection = RecordFilter { ranges, key };
    let Some(runtime) = runtime(&config, &selection, options.follow)? else { return Ok(()) };
    let handle = runtime.handle();
    signals::on_stop(move || handle.stop())?;
    let count = options.count.and_then(|count| count.try_into().ok()).unwrap_or(usize::MAX);
    let printer =
        move |worker: &Worker| Ok(Printer::new(StdoutSink::new(line_format, formats.clone()), count, worker.handle()));
    match select(runtime, selection, printer) {
        Err(error) if !sink::reader_left() => Err(Exit::Failed(error.to_string())),
        _ => Ok(()),
    }
}

fn prepare(mut config: Config) -> Config {
    for key in IGNORED_KEYS {
        if config.is_mentioned(key) {
            config = config.set(key, "");
        }
    }
    if !config.is_mentioned("log.level") {
        config = config.set("log.level", "warn");
    }
    // Retention may remove the oldest records between the lookup of an offset and its Fetch.
    config.set("auto.offset.reset", "earliest").set("sink.type", "stdout").set("run.workers", 1).set("run.pin", "off")
}

/// Finds the offsets that `--from` and `--to` stand for. Without `--from`, an `@` in `-t` gives the start.
fn ranges(options: &ReadArgs, settings: &Settings) -> Result<Ranges, Error> {
    let mut client = ClusterClient::new(&settings.net)?;
    let topics = client.selected_topics(settings)?;
    let bounds = LogBounds::find(&mut client, &cluster::keys(&topics), settings.fetch.read_committed)?;
    let mut starts = bounds.resolve(&mut client, options.from.unwrap_or(LogPlace::Earliest))?;
    let ends = bounds.resolve(&mut client, options.to.unwrap_or(LogPlace::Latest))?;
    if let (Source::Partitions(listed), None) = (&settings.run.source, options.from) {
        for topic in &topics {
            for (index, fallback) in super::commits::selected(topic, listed) {
                let key = (topic.name.clone(), index);
                let wanted = match fallback {
                    Some(Start::Offset(offset)) => offset,
                    Some(Start::Latest) => i64::MAX,
                    _ => continue,
                };
                starts.insert(key.clone(), wanted.min(bounds.latest[&key]).max(bounds.earliest[&key]));
            }
        }
    }
    Ok(starts.into_iter().map(|(key, start)| (key.clone(), start..ends[&key])).collect())
}

/// Moves each range's start to the first of its last `count` records.
///
/// Offsets cannot be counted for that, because compaction, transactions and `--key` leave gaps. So the end of each
/// partition is read, and then a longer stretch of it wherever there were too few records.
fn keep_last(config: &Config, ranges: &mut Ranges, key: Option<&[u8]>, count: usize) -> Result<(), Error> {
    let mut unsettled = ranges.clone();
    let mut length = 2 * count as i64;
    while !unsettled.is_empty() {
        let stretch = |range: &Range<i64>| range.start.max(range.end.saturating_sub(length))..range.end;
        let stretches: Ranges =
            unsettled.iter().map(|(partition, range)| (partition.clone(), stretch(range))).collect();
        let selection = RecordFilter { ranges: stretches.clone(), key: key.map(Vec::from) };
        let tails = Tails::default();
        if let Some(runtime) = runtime(config, &selection, false)? {
            let shared = Arc::clone(&tails);
            select(runtime, selection, move |_| Ok(tail_finder(Arc::clone(&shared), count)))?;
        }
        let tails = lock(&tails);
        let tails: BTreeMap<PartitionKey, _> =
            tails.iter().map(|(it, tail)| ((it.topic().into(), it.index()), tail)).collect();
        for (partition, read) in stretches {
            let tail = tails.get(&partition);
            if tail.map_or(0, |tail| tail.len()) == count || read.start == unsettled[&partition].start {
                let start = tail.and_then(|tail| tail.front().copied()).unwrap_or(read.end);
                unsettled.remove(&partition);
                ranges.insert(partition, start..read.end);
            }
        }
        length = length.saturating_mul(16);
    }
    Ok(())
}

/// Returns `None` if there is nothing to read.
fn runtime(config: &Config, selection: &RecordFilter, follows: bool) -> Result<Option<Runtime>, Error> {
    let ranges = selection.ranges.iter().filter(|(_, range)| !range.is_empty());
    let entries: Vec<String> =
        ranges.map(|((topic, index), range)| format!("{topic}:{index}@{}", range.start)).collect();
    if entries.is_empty() {
        return Ok(None);
    }
    let config = without_source(config.clone()).set("run.partitions", entries.join("\n"));
    Runtime::new(config.set("run.until", if follows { "forever" } else { "end" })).map(Some)
}

fn select<H: Handler>(
    runtime: Runtime,
    selection: RecordFilter,
    make: impl Fn(&Worker) -> Result<H, Failure> + Send + Sync + 'static,
) -> Result<(), Error> {
    let selection = Arc::new(selection);
    runtime.run(move |worker| Ok(Selector::new(Arc::clone(&selection), make(worker)?)))
}
