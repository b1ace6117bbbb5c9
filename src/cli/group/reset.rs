//! `group --reset`: the plan for a group's new offsets, and the commit that carries it out.

use serde::Serialize;

use crate::cli::cluster::{AttemptError, ClusterClient, Offsets, accept};
use crate::cli::exit::Outcome;
use crate::cli::text::{self, or_dash};
use crate::error::{Error, ErrorKind};
use crate::wire::{Api, Code, OffsetCommitRequest, OffsetCommitRequestPartition, OffsetCommitRequestTopic};

#[derive(Serialize)]
struct ResetRow<'a> {
    topic: &'a str,
    partition: i32,
    committed: Option<i64>,
    new: i64,
    applied: bool,
}

pub(super) fn has_members(group: &str) -> Error {
    Error::new(ErrorKind::Group, format!("group {group:?} has members, which would overwrite a reset; stop them first"))
}

/// Commits as a client that is no member. The coordinator refuses that if a member has joined meanwhile.
pub(super) fn commit(client: &mut ClusterClient, group: &str, offsets: &Offsets) -> Result<(), Error> {
    let mut topics: Vec<OffsetCommitRequestTopic> = Vec::new();
    for ((name, index), &offset) in offsets {
        let partition =
            OffsetCommitRequestPartition { partition_index: *index, committed_offset: offset, ..Default::default() };
        match topics.last_mut().filter(|topic| topic.name == *name) {
            Some(topic) => topic.partitions.push(partition),
            None => topics.push(OffsetCommitRequestTopic {
                name: name.clone(),
                partitions: vec![partition],
                ..Default::default()
            }),
        }
    }
    let request = OffsetCommitRequest { group_id: group.into(), topics, ..Default::default() };
    client.retrying(|client| {
        let coordinator = client.coordinator(group)?;
        let mut accepted = 0;
        for topic in client.call(&coordinator, &request)?.topics {
            for partition in topic.partitions {
                if partition.error_code == Code::UNKNOWN_MEMBER_ID {
                    return Err(AttemptError::Lasting(has_members(group)));
                }
                let subject =
                    format!("{}-{} was not reset, though others may be", topic.name, partition.partition_index);
                accept(subject, Api::OffsetCommit, partition.error_code)?;
                accepted += 1;
            }
        }
        if accepted < offsets.len() {
            return Err(AttemptError::Passing(Error::new(
                ErrorKind::Broker,
                "the coordinator did not confirm every offset",
            )));
        }
        Ok(())
    })
}

pub(super) fn print(before: &Offsets, after: &Offsets, applied: bool, json: bool) -> Outcome {
    let rows = after.iter().map(|(key, &new)| ResetRow {
        topic: &key.0,
        partition: key.1,
        committed: before.get(key).copied(),
        new,
        applied,
    });
    let rows: Vec<_> = rows.collect();
    if json {
        return text::print_json_lines(&rows);
    }
    let cells =
        |it: &ResetRow<'_>| [it.topic.into(), it.partition.to_string(), or_dash(it.committed), it.new.to_string()];
    let mut lines = text::table(["<TOPIC", "PARTITION", "COMMITTED", "NEW"], rows.iter().map(cells));
    lines.push(String::new());
    lines.push(
        if applied { "The offsets are reset." } else { "Nothing has changed. Add --yes to carry this out." }.into(),
    );
    text::print_lines(lines)
}
