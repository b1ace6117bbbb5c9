//! A group's commits, and where a consumer would start given those. It has no socket.

use std::collections::BTreeMap;

use crate::Start;
use crate::config::{PartitionSpec, Reset, Settings};
use crate::ids::TopicName;
use crate::wire::{Code, MetadataResponseTopic, OffsetFetchResponse};

/// Offsets by topic and partition.
pub(super) type Commits = BTreeMap<(TopicName, i32), i64>;

/// Returns the commits in the reply to a request for all topics, or the reply's first error.
pub(super) fn from_reply(reply: OffsetFetchResponse) -> Result<Commits, Code> {
    if reply.error_code.is_error() && reply.error_code != Code::GROUP_ID_NOT_FOUND {
        return Err(reply.error_code);
    }
    let mut commits = Commits::new();
    for topic in reply.topics {
        for partition in topic.partitions {
            if partition.error_code.is_error() {
                return Err(partition.error_code);
            }
            if partition.committed_offset >= 0 {
                commits.insert((topic.name.clone(), partition.partition_index), partition.committed_offset);
            }
        }
    }
    Ok(commits)
}

/// Lists the partitions of `topic` that are read, each with its own start if `run.partitions` gives one.
pub(super) fn selected(topic: &MetadataResponseTopic, listed: &[PartitionSpec]) -> Vec<(i32, Option<Start>)> {
    let select = |index: i32| {
        let covers =
            |it: &&PartitionSpec| it.topic == topic.name && it.indexes.as_ref().is_none_or(|it| it.contains(&index));
        if listed.is_empty() { Some((index, None)) } else { listed.iter().find(covers).map(|it| (index, it.fallback)) }
    };
    let mut selected: Vec<_> = topic.partitions.iter().filter_map(|it| select(it.partition_index)).collect();
    selected.sort_by_key(|(index, _)| *index);
    selected
}

/// Says where the partitions would start, in one line for each topic and each kind of start.
pub(super) fn outlook(
    settings: &Settings,
    topics: &[MetadataResponseTopic],
    listed: &[PartitionSpec],
    commits: &Commits,
) -> Vec<String> {
    let mut lines = Vec::new();
    for topic in topics {
        let partitions = selected(topic, listed);
        let mut counts = BTreeMap::<&str, usize>::new();
        for &(index, fallback) in &partitions {
            let is_committed = commits.contains_key(&(topic.name.clone(), index));
            let start = match (is_committed, fallback, settings.fetch.reset) {
                (true, None, _) => "at the group's commit",
                (true, Some(_), _) => "at the group's commit, which wins over the `@` in run.partitions",
                (false, Some(_), _) => "where the `@` in run.partitions says, having no commit",
                (false, None, None | Some(Reset::Earliest)) => "at the earliest record, having no commit",
                (false, None, Some(Reset::Latest)) => "at the end, skipping all that is there now, having no commit",
                (false, None, Some(Reset::ByDuration(_))) => "at the age in auto.offset.reset, having no commit",
                (false, None, Some(Reset::Fail)) => "nowhere: with no commit, auto.offset.reset=none stops the runtime",
            };
            *counts.entry(start).or_default() += 1;
        }
        let name = topic.name.escape_debug().to_string();
        lines.extend(
            counts.iter().map(|(start, count)| format!("{name}: {count} of {} partitions {start}", partitions.len())),
        );
    }
    lines
}
