//! `bench`: latency under open-loop load, on the user's cluster or an embedded one.

mod plot;

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, value_parser};
use serde::Serialize;

use super::args::ConfigArgs;
use super::exit::{Exit, Outcome};
use super::sandbox::PARTITIONS_MAX;
use super::trial::{self, MIN_VALUE_BYTES, TrialPlan, TrialResults};
use super::{logs, text};
use crate::limits::BENCH_EMBEDDED_BYTES;
use crate::metrics::json::LatencyJson;
use crate::testing::Cluster;
use crate::{Config, Status};

/// These keys are emptied, so that a consumer's own file can be given as it is and that consumer is not disturbed.
const IGNORED_KEYS: &[&str] = &[
    "run.topics",
    "run.pattern",
    "run.partitions.file",
    "run.until",
    "run.partitions.max",
    "run.dead.letter.topic",
    "run.exactly.once",
    "run.rate",
    "group.instance.id",
];

#[derive(Args)]
pub(super) struct BenchArgs {
    #[command(flatten)]
    sources: ConfigArgs,
    /// An existing topic to WRITE to and read from; required with bootstrap.servers
    #[arg(short, long, value_parser = super::sandbox::topic_name)]
    topic: Option<String>,
    /// The group to commit to, in place of the configuration's group.id; empty for no commits
    #[arg(long, default_value = "pinlane-bench")]
    group: String,
    /// Records a second, over all partitions
    #[arg(long, default_value_t = 10_000, value_parser = value_parser!(u64).range(1..=100_000_000))]
    rate: u64,
    /// How long to send for
    #[arg(long, default_value_t = 10, value_parser = value_parser!(u64).range(1..=86_400))]
    seconds: u64,
    /// The size of each value
    #[arg(long, default_value_t = 100, value_parser = value_parser!(u32).range(MIN_VALUE_BYTES as i64..=1_000_000))]
    value_bytes: u32,
    /// Partitions of the embedded cluster's topic
    #[arg(long, default_value_t = 12, conflicts_with = "topic", value_parser = value_parser!(i32).range(1..=PARTITIONS_MAX))]
    partitions: i32,
    /// Print the results as JSON instead of a table
    #[arg(long)]
    json: bool,
    /// Also draw the percentiles to this file
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
}

#[derive(Serialize)]
struct BenchJson {
    embedded: bool,
    partitions: usize,
    workers: usize,
    value_bytes: u32,
    planned_rate: u64,
    rate: f64,
    seconds: f64,
    sent: u64,
    lost: u64,
    repeated: u64,
    reordered: u64,
    latencies: Vec<LatencyJson>,
}

pub(super) fn run(options: &BenchArgs) -> Outcome {
    let config = IGNORED_KEYS.iter().fold(options.sources.load()?, |config, key| config.set(key, ""));
    let config = config.set("group.id", &options.group).set("run.commit", !options.group.is_empty());
    let (config, topic, _cluster) = target(options, config)?;
    logs::install(&config.clone().set("run.partitions", &topic).settings()?.log)
        .map_err(Exit::cannot("start the log"))?;
    // The file is created first, so that a bad path does not cost a run.
    let create = |path| File::create(path).map_err(Exit::cannot(format_args!("create {path:?}")));
    let svg = options.svg.as_ref().map(create).transpose()?;

    let duration = Duration::from_secs(options.seconds);
    let value_bytes = options.value_bytes as usize;
    let plan = TrialPlan { config, topic, rate: options.rate, duration, value_bytes };
    let results =
        trial::run(
            &plan,
            |second, status| {
                if second == 0 && !options.json { text::print(heading(options, status)) } else { Ok(()) }
            },
        )?;
    let planned = options.rate * options.seconds;
    if results.verdict.sent < planned / 100 * 99 {
        tracing::warn!("the producer sent only {} of {planned} records in time; lower --rate", results.verdict.sent);
    }
    text::print(if options.json { json(options, &results) } else { results.summary() })?;
    if let Some(mut file) = svg {
        file.write_all(plot::draw(&results).as_bytes()).map_err(Exit::cannot("write the plot"))?;
    }
    results.check()
}

/// Returns the user's cluster and the topic they named, or else an embedded cluster.
fn target(options: &BenchArgs, config: Config) -> Outcome<(Config, String, Option<Cluster>)> {
    let refuse = |why: &str| Err(Exit::Misused(why.into()));
    // A record that travels alone has some sixty bytes of batch header.
    let bytes = options.rate.saturating_mul(options.seconds).saturating_mul(u64::from(options.value_bytes) + 64);
    match (&options.topic, config.get("bootstrap.servers").filter(|servers| !servers.is_empty())) {
        (Some(topic), _) => Ok((config, topic.clone(), None)),
        (None, Some(_)) => refuse("bench writes records to your cluster, so name a topic for them with --topic"),
        (None, None) if bytes > BENCH_EMBEDDED_BYTES as u64 => refuse(&format!(
            "the embedded cluster would hold {} in memory, and {} is the limit; lower --rate or --seconds",
            text::bytes(bytes as f64),
            text::bytes(BENCH_EMBEDDED_BYTES as f64),
        )),
        (None, None) => {
            let cluster = Cluster::start(3).map_err(Exit::cannot("start the embedded cluster"))?;
            cluster.create_topic("bench", options.partitions);
            Ok((config.set("bootstrap.servers", cluster.bootstrap()), "bench".into(), Some(cluster)))
        }
    }
}

fn heading(options: &BenchArgs, status: &Status) -> String {
    format!(
        "Sending {} records a second, of {} bytes each, for {} s.\nTopic: {}   partitions: {}   workers: {}\n\n",
        options.rate,
        options.value_bytes,
        options.seconds,
        options.topic.as_deref().unwrap_or("on an embedded cluster"),
        status.partitions().len(),
        status.workers().len(),
    )
}

fn json(options: &BenchArgs, results: &TrialResults) -> String {
    let json = BenchJson {
        embedded: options.topic.is_none(),
        partitions: results.status.partitions().len(),
        workers: results.status.workers().len(),
        value_bytes: options.value_bytes,
        planned_rate: options.rate,
        rate: results.rate(),
        seconds: results.elapsed.as_secs_f64(),
        sent: results.verdict.sent,
        lost: results.verdict.lost,
        repeated: results.verdict.repeated,
        reordered: results.verdict.reordered,
        latencies: results.latencies(),
    };
    serde_json::to_string(&json).expect("it has only text as keys") + "\n"
}
