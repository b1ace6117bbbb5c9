//! The command line. Commands and flags may be added, and never changed.

use std::path::PathBuf;

use clap::{Args, CommandFactory, Parser, Subcommand, ValueHint};
use clap_complete::Shell;

use super::{bench, sandbox, top};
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
    Run(Sources),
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
    sources: Sources,
}

impl Program {
    pub(super) fn into_command(self) -> ConsumerCommand {
        self.command.unwrap_or(ConsumerCommand::Run(self.sources))
    }
}

#[derive(Args)]
pub(super) struct CheckArgs {
    #[command(flatten)]
    pub sources: Sources,
    /// Also try each step from the name lookup to the group, and name the one that fails
    #[arg(long)]
    pub connect: bool,
}

#[derive(Args)]
pub(super) struct Sources {
    /// TOML or .properties files; a later one wins
    #[arg(value_name = "CONFIG", value_hint = ValueHint::FilePath)]
    files: Vec<PathBuf>,
    /// One setting, which wins over the files; may be repeated
    #[arg(long = "set", value_name = "KEY=VALUE")]
    settings: Vec<String>,
}

impl Sources {
    pub(super) fn load(&self) -> Result<Config, Error> {
        let config = self.files.iter().try_fold(Config::extended(&SINK_KEYS), Config::load)?;
        self.settings.iter().zip(1..).try_fold(config, |config, (setting, number)| match setting.split_once('=') {
            Some((key, value)) => Ok(config.set(key, value)),
            // The text is not quoted, and so is not left to clap: it may be a password that lost its key.
            None => Err(Error::new(crate::ErrorKind::Config, format!("--set number {number} is not KEY=VALUE"))),
        })
    }
}

pub(super) fn completions(shell: Shell) -> Vec<u8> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Binary::command(), "pinlane", &mut script);
    script
}
