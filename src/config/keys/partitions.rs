//! The syntax of `run.partitions`, and the file that `run.partitions.file` names.

use std::ops::RangeInclusive;
use std::path::Path;

use super::topics::topic_name;
use crate::config::file;
use crate::config::kinds::range;
use crate::config::text::{quoted, shown_path};
use crate::config::value::Value;
use crate::error::{Error, ErrorKind};
use crate::ids::TopicName;
use crate::limits::MAX_LISTED_PARTITIONS;
use crate::partition::Start;

/// One entry of `run.partitions`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct PartitionSpec {
    pub topic: TopicName,
    /// `None` is all of them, including any added later.
    pub indexes: Option<RangeInclusive<i32>>,
    /// What follows `@`: where to start if there is no commit.
    pub fallback: Option<Start>,
}

/// Reads the partitions that a file lists. Only the word `none` gives an empty list, because an empty file, like one
/// with no final newline, may be one that is still being written.
pub(crate) fn read_partitions_file(path: &Path) -> Result<Vec<PartitionSpec>, Error> {
    let refuse = |place: &str, why: &str| Error::new(ErrorKind::Config, format!("{}{place}: {why}", shown_path(path)));
    let text = file::read_text(path).map_err(|why| Error::new(ErrorKind::Config, why))?;
    if !text.is_empty() && !text.ends_with('\n') {
        return Err(refuse("", "the last line has no newline, so the file may be half-written"));
    }
    let uncommented = text.lines().map(|line| line.split_once('#').map_or(line, |(entries, _)| entries).trim());
    let lines: Vec<(usize, &str)> = (1..).zip(uncommented).filter(|(_, line)| !line.is_empty()).collect();
    if matches!(lines[..], [(_, only)] if is_none(only)) {
        return Ok(Vec::new());
    }
    let mut specs = Vec::new();
    for (number, line) in lines {
        specs.extend(entries(line).map_err(|why| refuse(&format!(":{number}"), &why))?);
    }
    if specs.is_empty() {
        return Err(refuse("", "the file lists no partitions; write `none` to give them all up"));
    }
    checked(specs).map_err(|why| refuse("", &why))
}

pub(super) fn partitions(value: &Value) -> Result<Vec<PartitionSpec>, String> {
    if is_none(value.text.trim()) {
        return Ok(Vec::new());
    }
    let mut specs = Vec::new();
    for item in value.as_array().unwrap_or_else(|| value.text.lines().map(String::from).collect()) {
        specs.extend(entries(&item)?);
    }
    checked(specs)
}

fn is_none(text: &str) -> bool {
    text.eq_ignore_ascii_case("none")
}

/// One line or array item. Within it, numbers after `topic:0` are more partitions of that topic.
fn entries(line: &str) -> Result<Vec<PartitionSpec>, String> {
    let mut specs: Vec<PartitionSpec> = Vec::new();
    for entry in line.split(',').map(str::trim).filter(|entry| !entry.is_empty()) {
        let (place, fallback) = match entry.split_once('@') {
            Some((place, at)) => (place.trim(), Some(start(at.trim())?)),
            None => (entry, None),
        };
        let continued = specs.last().filter(|last| last.indexes.is_some() && range(place).is_some());
        let (topic, indexes) = match (place.split_once(':'), continued) {
            (Some((topic, list)), _) => (topic_name(topic.trim())?, Some(indexes(list.trim())?)),
            (None, Some(last)) if last.fallback.is_some() != fallback.is_some() => {
                let topic = &last.topic;
                return Err(format!(
                    "it is unclear which partitions of `{topic}` the `@` is for; give each its own, or repeat `{topic}:`"
                ));
            }
            (None, Some(last)) => (last.topic.clone(), Some(indexes(place)?)),
            (None, None) if is_none(place) => return Err("`none` stands alone, with no other entry".into()),
            (None, None) => (topic_name(place)?, None),
        };
        specs.push(PartitionSpec { topic, indexes, fallback });
    }
    Ok(specs)
}

fn indexes(text: &str) -> Result<RangeInclusive<i32>, String> {
    let malformed = || format!("expected a partition such as `3` or a range such as `0-511`, not {}", quoted(text));
    match range(text).ok_or_else(malformed)?.into_inner() {
        (first, last) if first > last => Err(format!("the range {} runs backwards", quoted(text))),
        (_, last) if last >= MAX_LISTED_PARTITIONS => {
            Err(format!("partitions are numbered from 0 to {}, not {last}", MAX_LISTED_PARTITIONS - 1))
        }
        (first, last) => Ok(first as i32..=last as i32),
    }
}

fn start(text: &str) -> Result<Start, String> {
    match text.to_ascii_lowercase().as_str() {
        "earliest" | "beginning" => Ok(Start::Earliest),
        "latest" | "end" => Ok(Start::Latest),
        number => (number.parse().ok().filter(|&offset| offset >= 0).map(Start::Offset))
            .ok_or_else(|| format!("expected an offset, `earliest` or `latest` after `@`, not {}", quoted(text))),
    }
}

/// No partition is listed twice, and there are not too many.
fn checked(specs: Vec<PartitionSpec>) -> Result<Vec<PartitionSpec>, String> {
    let bounds = |spec: &PartitionSpec| spec.indexes.clone().map_or((0, i32::MAX), RangeInclusive::into_inner);
    let mut sorted: Vec<_> = specs.iter().map(|spec| (&spec.topic, bounds(spec))).collect();
    sorted.sort();
    for (&(topic, (_, last)), &(next_topic, (first, _))) in sorted.iter().zip(sorted.iter().skip(1)) {
        if topic == next_topic && first <= last {
            return Err(format!("partition {first} of `{topic}` is listed twice"));
        }
    }
    let listed: u64 = specs.iter().filter_map(|spec| spec.indexes.clone()).map(|range| range.count() as u64).sum();
    if listed > MAX_LISTED_PARTITIONS.into() {
        return Err(format!("lists {listed} partitions; the most is {MAX_LISTED_PARTITIONS}"));
    }
    Ok(specs)
}
