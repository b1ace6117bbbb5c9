//! `group`: the groups of a cluster; one group's members, commits and lag; and a reset of its offsets.

mod members;
mod reset;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use clap::Args;
use serde::Serialize;

use self::members::{CoordinatorView, MemberRow};
use super::args::ClusterArgs;
use super::cluster::{self, ClusterClient, Offsets, PartitionKey};
use super::exit::{Exit, Outcome};
use super::place::{self, LogBounds, LogPlace};
use super::text::{self, or_dash};
use crate::sink::SinkSettings;
use crate::wire::ListOffsetsPartition;

#[derive(Args)]
pub(super) struct GroupArgs {
    /// The group; without it, the configuration's group.id, or else a list of all groups
    name: Option<String>,
    #[command(flatten)]
    sources: ClusterArgs,
    /// Show the offsets that a reset would commit: earliest, latest, an offset, an RFC 3339 time or an age such as 2h
    #[arg(long, value_name = "WHERE", value_parser = place::parse)]
    reset: Option<LogPlace>,
    /// Carry the reset out
    #[arg(long, requires = "reset")]
    yes: bool,
    /// Print JSON instead of tables
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct GroupDescription<'a> {
    group: &'a str,
    state: &'a str,
    members: &'a [MemberRow],
    partitions: Vec<LagRow<'a>>,
}

#[derive(Serialize)]
struct LagRow<'a> {
    topic: &'a str,
    partition: i32,
    committed: Option<i64>,
    end: Option<i64>,
    lag: Option<i64>,
    member: Option<&'a str>,
}

pub(super) fn run(options: &GroupArgs) -> Outcome {
    // The first word is a configuration if it is a file, as in `pinlane group billing.toml`.
    let first_file = options.name.as_deref().filter(|name| name.contains(['.', '/']));
    let first_file = first_file.map(Path::new).filter(|path| path.is_file());
    let config = options.sources.load_after(first_file)?;
    let settings = config.settings()?;
    if options.reset.is_some() && keeps_own_offsets(&config.read(SinkSettings::read)?) {
        return Err(Exit::Misused(
            "this configuration's sink resumes from offsets of its own, so a reset alone would change nothing. Remove \
             those first, and then reset with --set sink.type=discard"
                .into(),
        ));
    }
    let mut client = ClusterClient::new(&settings.net)?;
    let Some(group) = options.name.as_deref().filter(|_| first_file.is_none()).or(settings.group.id.as_deref()) else {
        if options.reset.is_some() {
            return Err(Exit::Misused("name the group whose offsets are to be reset".into()));
        }
        return list(&mut client, options.json);
    };
    let membership = members::describe(&mut client, group)?;
    let commits = client.commits(group)?;
    let named = if settings.run.source_given { Some(cluster::keys(&client.selected_topics(&settings)?)) } else { None };
    let unknown = || Exit::Failed(format!("group {group:?} does not exist; `pinlane group` lists those that do"));

    let Some(place) = options.reset else {
        return describe(&mut client, group, &membership.ok_or_else(unknown)?, &commits, named, options.json);
    };
    if membership.is_some_and(|found| !found.members.is_empty()) {
        return Err(reset::has_members(group).into());
    }
    let partitions = named.unwrap_or_else(|| commits.keys().cloned().collect());
    if partitions.is_empty() {
        return Err(Exit::Failed(format!(
            "group {group:?} has no commits to reset; to give it some, name topics with -t"
        )));
    }
    let offsets =
        LogBounds::find(&mut client, &partitions, settings.fetch.read_committed)?.resolve(&mut client, place)?;
    if options.yes {
        reset::commit(&mut client, group, &offsets)?;
    }
    reset::print(&commits, &offsets, options.yes, options.json)
}

fn keeps_own_offsets(sink: &SinkSettings) -> bool {
    match sink {
        SinkSettings::File(_) => true,
        #[cfg(feature = "postgres")]
        SinkSettings::Postgres(_) => true,
        _ => false,
    }
}

fn list(client: &mut ClusterClient, json: bool) -> Outcome {
    let rows = members::list(client)?;
    if json {
        return text::print_json_lines(&rows);
    }
    text::print_lines(text::table(["<GROUP", "<STATE"], rows.into_iter().map(|row| [row.group, or_dash(row.state)])))
}

/// Without `named` partitions, it shows those that have a commit or an owner.
fn describe(
    client: &mut ClusterClient,
    group: &str,
    membership: &CoordinatorView,
    commits: &Offsets,
    named: Option<Vec<PartitionKey>>,
    json: bool,
) -> Outcome {
    let owned = membership.members.iter().flat_map(|it| it.partitions.iter().map(|key| (key, it.member.as_str())));
    let owners: BTreeMap<&PartitionKey, &str> = owned.collect();
    let shown: BTreeSet<PartitionKey> = match named {
        Some(named) => named.into_iter().collect(),
        None => commits.keys().chain(owners.keys().copied()).cloned().collect(),
    };
    // Every topic is described, because a commit can outlive its topic.
    let mut readable = cluster::keys_with_leaders(&client.retrying(|client| client.metadata(None))?.topics);
    readable.retain(|key| shown.contains(key));
    let ends = client.offsets(&readable, ListOffsetsPartition::LATEST, false)?;
    let rows = shown.iter().map(|key| {
        let committed = commits.get(key).copied();
        let end = ends.get(key).copied();
        let lag = end.zip(committed).map(|(end, committed)| end - committed);
        LagRow { topic: &key.0, partition: key.1, committed, end, lag, member: owners.get(key).copied() }
    });
    let description =
        GroupDescription { group, state: &membership.state, members: &membership.members, partitions: rows.collect() };
    if json { text::print_json_lines(&[description]) } else { text::print_lines(tables(&description)) }
}

fn tables(description: &GroupDescription<'_>) -> Vec<String> {
    let GroupDescription { group, state, members, partitions } = description;
    let lag: i64 = partitions.iter().filter_map(|row| row.lag).sum();
    let mut lines =
        vec![format!("group {group}   state {state}   members {}   lag {lag}", members.len()), String::new()];
    if !members.is_empty() {
        let cells = |it: &MemberRow| {
            [
                it.member.clone(),
                or_dash(it.instance.as_ref()),
                it.client.clone(),
                it.host.clone(),
                it.partitions.len().to_string(),
            ]
        };
        lines
            .extend(text::table(["<MEMBER", "<INSTANCE", "<CLIENT", "<HOST", "PARTITIONS"], members.iter().map(cells)));
        lines.push(String::new());
    }
    let cells = |it: &LagRow<'_>| {
        [
            it.topic.into(),
            it.partition.to_string(),
            or_dash(it.committed),
            or_dash(it.end),
            or_dash(it.lag),
            or_dash(it.member),
        ]
    };
    lines.extend(text::table(
        ["<TOPIC", "PARTITION", "COMMITTED", "END", "LAG", "<MEMBER"],
        partitions.iter().map(cells),
    ));
    lines
}
