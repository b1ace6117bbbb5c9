//! The command line. Commands and flags may be added, and never changed.

use std::env;
use std::path::{Path, PathBuf};

use clap::{Args, CommandFactory, Parser, Subcommand, ValueHint};
use clap_complete::Shell;

use super::{bench, group, read, sandbox, top, topics, write};
use crate::sink::SINK_KEYS;
use crate::{Config, Error};

const EXIT_CODES: &str = "Exits 0 after a clean stop, 1 after a failure at run time, \
                          2 for a bad command line or configuration.";

/// A Kafka consumer runtime: a fetcher per broker, workers pinned to cores, no lost records.
#[derive(Parser)]
#[command(name = "pinlane", version, after_help = EXIT_CODES)]
pub(super) struct Binary {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub(super) enum Command {
    #[command(flatten)]
    Consumer(ConsumerCommand),
    /// Print a topic's records and end, without joining a group or committing
    Read(read::ReadArgs),
    /// Produce the lines of standard input, as values or as the objects that `read` prints
    Write(write::WriteArgs),
    /// List topics, or with -t their partitions, leaders and offsets
    Topics(topics::TopicsArgs),
    /// List groups, show one group's members, commits and lag, or reset its offsets
    Group(group::GroupArgs),
    /// Watch a running consumer through its admin.listen address
    Top(top::TopArgs),
    /// Consume from three embedded brokers while their leaders move, and check every record
    Demo,
    /// Run an embedded Kafka cluster on loopback, for local development
    Sandbox(sandbox::SandboxArgs),
    /// Measure latency at a chosen rate, on your cluster or an embedded one
    Bench(bench::BenchArgs),
    /// Print a completion script for a shell
    Completions { shell: Shell },
}

/// What a program with its own handler shares with the binary.
#[derive(Subcommand)]
pub(super) enum ConsumerCommand {
    /// Consume until SIGINT or SIGTERM, or with run.until=end to the end
    Run(ClusterArgs),
    /// Print the effective settings with secrets hidden, or all that is wrong with them
    Check(CheckArgs),
}

/// A Kafka consumer.
#[derive(Parser)]
#[command(args_conflicts_with_subcommands = true, arg_required_else_help = true, after_help = EXIT_CODES)]
pub(super) struct Program {
    #[command(subcommand)]
    command: Option<ConsumerCommand>,
    #[command(flatten)]
    sources: ClusterArgs,
}

impl Program {
    pub(super) fn into_command(self) -> ConsumerCommand {
        self.command.unwrap_or(ConsumerCommand::Run(self.sources))
    }
}

#[derive(Args)]
pub(super) struct CheckArgs {
    #[command(flatten)]
    pub sources: ClusterArgs,
    /// Also try each step from the name lookup to the group, and name the one that fails
    #[arg(long)]
    pub connect: bool,
}

/// Where the settings come from.
#[derive(Args)]
pub(super) struct ConfigArgs {
    /// TOML or .properties files; a later one wins, and PINLANE_* variables win over them
    #[arg(value_name = "CONFIG", value_hint = ValueHint::FilePath)]
    files: Vec<PathBuf>,
    /// One setting, which wins over all others; may be repeated
    #[arg(long = "set", value_name = "KEY=VALUE")]
    settings: Vec<String>,
    /// The brokers to ask first; sets bootstrap.servers
    #[arg(short, long, value_name = "HOST:PORT,...")]
    brokers: Option<String>,
}

/// The settings, and the topics that the command is about.
#[derive(Args)]
pub(super) struct ClusterArgs {
    #[command(flatten)]
    config: ConfigArgs,
    /// A topic, or some of its partitions as in orders:0-3; may be repeated; replaces the configuration's topics
    #[arg(short, long = "topic", value_name = "TOPIC[:PARTITIONS]")]
    topics: Vec<String>,
}

impl ConfigArgs {
    pub(super) fn load(&self) -> Result<Config, Error> {
        self.load_with(None, &[])
    }

    fn load_with(&self, first_file: Option<&Path>, topics: &[String]) -> Result<Config, Error> {
        let mut files = first_file.into_iter().chain(self.files.iter().map(PathBuf::as_path));
        let config = files.try_fold(Config::extended(&SINK_KEYS), Config::load)?;
        let mut config = config.with_variables(env::vars_os())?;
        if let Some(brokers) = &self.brokers {
            config = config.set("bootstrap.servers", brokers);
        }
        if !topics.is_empty() {
            let names_partitions = topics.iter().any(|topic| topic.contains([':', '@']));
            let key = if names_partitions { "run.partitions" } else { "run.topics" };
            let value = if names_partitions { serde_json::json!(topics).to_string() } else { topics.join(",") };
            config = without_source(config).set(key, value);
        }
        self.settings.iter().zip(1..).try_fold(config, |config, (setting, number)| match setting.split_once('=') {
            Some((key, value)) => Ok(config.set(key, value)),
            // The text is not quoted, and so is not left to clap: it may be a password that lost its key.
            None => Err(Error::new(crate::ErrorKind::Config, format!("--set number {number} is not KEY=VALUE"))),
        })
    }
}

impl ClusterArgs {
    pub(super) fn load(&self) -> Result<Config, Error> {
        self.load_after(None)
    }

    /// Reads one more file before the others.
    pub(super) fn load_after(&self, first_file: Option<&Path>) -> Result<Config, Error> {
        self.config.load_with(first_file, &self.topics)
    }
}

/// Takes back every key that says what to read.
pub(super) fn without_source(config: Config) -> Config {
    let keys = ["run.topics", "run.pattern", "run.partitions", "run.partitions.file"];
    keys.iter().fold(config, |config, key| config.set(key, ""))
}

pub(super) fn completions(shell: Shell) -> Vec<u8> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Binary::command(), "pinlane", &mut script);
    script
}
