//! `sandbox`: the embedded cluster, until a signal.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::sync::mpsc;

use clap::{Args, value_parser};

use super::exit::{Exit, Outcome};
use super::{signals, text};
use crate::testing::Cluster;

#[derive(Args)]
pub(super) struct SandboxArgs {
    /// The first broker's port on 127.0.0.1; 0 takes a free one
    #[arg(long, default_value_t = 9092)]
    port: u16,
    /// How many brokers to run
    #[arg(long, default_value_t = 3)]
    brokers: usize,
    /// Partitions of a topic that is created without a count, as when a producer first writes to it
    #[arg(long, default_value_t = 6, value_parser = value_parser!(i32).range(1..=PARTITIONS_MAX))]
    partitions: i32,
    /// A topic to create at the start; may be repeated
    #[arg(long = "topic", value_name = "NAME[:PARTITIONS]", value_parser = topic)]
    topics: Vec<(String, Option<i32>)>,
}

pub(super) const PARTITIONS_MAX: i64 = crate::limits::MAX_EMBEDDED_PARTITIONS as i64;

pub(super) fn topic_name(name: &str) -> Result<String, &'static str> {
    let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    if (1..=249).contains(&name.len()) && name.bytes().all(is_legal) && !matches!(name, "." | "..") {
        Ok(name.into())
    } else {
        Err("a topic's name is 1 to 249 letters, digits, dots, underscores and hyphens")
    }
}

fn topic(text: &str) -> Result<(String, Option<i32>), String> {
    let (name, count) = text.split_once(':').map_or((text, None), |(name, count)| (name, Some(count)));
    let parse = |count: &str| {
        let count = count.parse().ok().filter(|&count: &i32| (1..=PARTITIONS_MAX).contains(&count.into()));
        count.ok_or(format!("a topic has 1 to {PARTITIONS_MAX} partitions"))
    };
    Ok((topic_name(name)?, count.map(parse).transpose()?))
}

pub(super) fn run(options: &SandboxArgs) -> Outcome {
    let (stop, stopped) = mpsc::channel::<()>();
    signals::on_stop(move || drop(stop))?;
    let cluster = Cluster::sandbox(options.brokers, options.port, options.partitions).map_err(|error| {
        if error.kind() == io::ErrorKind::InvalidInput {
            Exit::Misused(error.to_string())
        } else {
            Exit::cannot(format_args!("listen on port {}", options.port))(error)
        }
    })?;
    for (name, count) in options.topics.iter().cloned().collect::<BTreeMap<_, _>>() {
        cluster.create_topic(&name, count.unwrap_or(options.partitions));
    }
    text::print(format!("bootstrap.servers={}\n", cluster.bootstrap()))?;
    let _ = writeln!(io::stderr(), "Records are kept in memory only. Ctrl-C stops the cluster and discards them.");
    let _ = stopped.recv();
    Ok(())
}
