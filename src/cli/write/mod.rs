//! `write`: produces the lines of standard input, and succeeds only once all are stored.

pub(crate) mod parse;
mod unconfirmed;

use std::io::{self, BufRead, BufReader, Read};

use clap::Args;

use self::parse::{LineParser, LineSyntax, WriteTarget};
use self::unconfirmed::UnconfirmedLines;
use super::args::ConfigArgs;
use super::cluster::ClusterClient;
use super::exit::{Exit, Outcome};
use super::{logs, sandbox};
use crate::Producer;
use crate::limits::{KIB, MIB};
use crate::sink::Formats;
use crate::sink::format::jq::JqProgram;

/// The longest line. It holds the largest record in base64.
const MAX_LINE_BYTES: usize = 128 * MIB;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

#[derive(Args)]
pub(super) struct WriteArgs {
    #[command(flatten)]
    config: ConfigArgs,
    /// The topic to write to, or one of its partitions; with --json it replaces each object's own
    #[arg(short, long, value_name = "TOPIC[:PARTITION]", value_parser = destination, required_unless_present = "json")]
    topic: Option<WriteTarget>,
    /// Each line is a record's object, as `read` prints it, and not a bare value
    #[arg(long)]
    json: bool,
    /// Run this jq program on each line's JSON; each result is one record
    #[arg(long, value_name = "PROGRAM")]
    jq: Option<String>,
    /// Each line is a key, this separator, and the value
    #[arg(short = 'K', long, value_name = "TEXT", conflicts_with_all = ["json", "jq"],
          value_parser = clap::builder::NonEmptyStringValueParser::new())]
    key_separator: Option<String>,
    /// Keep each object's partition even in another topic, where its key would otherwise choose
    #[arg(long, requires = "json")]
    keep_partitions: bool,
}

fn destination(text: &str) -> Result<WriteTarget, &'static str> {
    let (topic, partition) = text.split_once(':').map_or((text, None), |(topic, index)| (topic, Some(index)));
    let index = |text: &str| text.parse().ok().filter(|index| *index >= 0).ok_or("a partition is one number from 0");
    Ok(WriteTarget { topic: sandbox::topic_name(topic)?, partition: partition.map(index).transpose()? })
}

pub(super) fn run(options: &WriteArgs) -> Outcome {
    let mut config = options.config.load()?;
    // Other producers also leave it to the broker whether a missing topic is created.
    for (key, value) in [("log.level", "warn"), ("allow.auto.create.topics", "true")] {
        if !config.is_mentioned(key) {
            config = config.set(key, value);
        }
    }
    let settings = config.settings()?;
    let parser = parser(options, Formats::load(&config)?)?;
    logs::install(&settings.log).map_err(Exit::cannot("start the log"))?;
    let producer = Producer::new(config)?;
    // A wrong address or login is reported now, and not after `delivery.timeout.ms`.
    ClusterClient::new(&settings.net)?.retrying(|client| client.metadata(Some(Vec::new())))?;

    let mut unconfirmed = UnconfirmedLines::default();
    let sent = send_lines(io::stdin().lock(), &parser, &producer, &mut unconfirmed);
    // Each delivery is waited for below, which also tells the line of a failure.
    drop(producer.flush());
    unconfirmed.wait_for_all().map_err(Exit::Failed)?;
    sent.map_err(Exit::Failed)
}

fn parser(options: &WriteArgs, formats: Formats) -> Outcome<LineParser> {
    if formats.uses_registry() {
        return Err(Exit::Misused(
            "`write` cannot encode for a schema registry; to copy such records, read and write them with the format `auto`"
                .into(),
        ));
    }
    let jq = options.jq.as_deref().map(JqProgram::compile).transpose();
    let syntax = match &options.key_separator {
        Some(separator) => LineSyntax::KeyAndValue(separator.clone().into_bytes()),
        None if options.json => LineSyntax::Object,
        None => LineSyntax::Value,
    };
    Ok(LineParser {
        syntax,
        jq: jq.map_err(|why| Exit::Misused(format!("--jq: {why}")))?,
        destination: options.topic.clone(),
        keeps_partitions: options.keep_partitions,
        key_format: formats.key,
        value_format: formats.value,
    })
}

/// Stops early if a record cannot be stored, which `unconfirmed` then reports. Its own error is shown only if all that
/// was sent is stored.
fn send_lines(
    input: impl Read,
    parser: &LineParser,
    producer: &Producer,
    unconfirmed: &mut UnconfirmedLines,
) -> Result<(), String> {
    let mut input = BufReader::with_capacity(64 * KIB, input);
    let mut buffer = Vec::new();
    let mut results = Vec::new();
    for number in 1u64.. {
        let stop_here = |why: String| match number {
            1 => format!("line 1: {why}\nNothing was written."),
            _ => format!("line {number}: {why}\nThe lines before it are stored, and no later one was sent."),
        };
        let Some(line) = next_line(&mut input, &mut buffer, number == 1).map_err(stop_here)? else { break };
        let records = parser.parse(line, &mut results).map_err(stop_here)?;
        for (sent, record) in records.iter().enumerate() {
            let delivery = producer.send(record.message()).map_err(|why| match sent {
                0 => stop_here(why.to_string()),
                _ => format!("line {number}: {why}\nIts first {sent} results are stored, as are the lines before it."),
            })?;
            unconfirmed.push(number, delivery);
        }
        if unconfirmed.has_failed(input.buffer().is_empty()) {
            break;
        }
    }
    Ok(())
}

/// Returns the line without its LF or CRLF, and the first also without a byte order mark.
fn next_line<'a>(
    input: &mut impl BufRead,
    buffer: &'a mut Vec<u8>,
    is_first: bool,
) -> Result<Option<&'a [u8]>, String> {
    buffer.clear();
    let read = input.take(MAX_LINE_BYTES as u64 + 1).read_until(b'\n', buffer);
    read.map_err(|error| format!("cannot read standard input: {error}"))?;
    let mut line = &buffer[..];
    if is_first {
        if line.starts_with(b"\xff\xfe") || line.starts_with(b"\xfe\xff") {
            return Err("the input is UTF-16; convert it to UTF-8".into());
        }
        line = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line);
    }
    match line.strip_suffix(b"\n") {
        Some(line) => Ok(Some(line.strip_suffix(b"\r").unwrap_or(line))),
        None if buffer.len() > MAX_LINE_BYTES => Err(format!("it is over the limit of {} MiB", MAX_LINE_BYTES / MIB)),
        None => Ok(Some(line).filter(|line| !line.is_empty())),
    }
}
