//! Values with a small syntax of their own: topics, patterns, assignors, cores and commands.

use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::path::Path;

use regex_lite::Regex;

use super::entry::{Value, quoted};
use super::kinds::{OneOf, flag};
use super::settings::{Assignor, CommitTopics, Pattern, Pin};
use crate::ids::TopicName;
use crate::limits::{MAX_CORES, MAX_NAME_BYTES};

/// Kafka's limit.
const MAX_TOPIC_BYTES: usize = 249;

pub(crate) fn topic_name(text: &str) -> Result<TopicName, String> {
    let legal = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    if legal && text.len() <= MAX_TOPIC_BYTES && !matches!(text, "" | "." | "..") {
        return Ok(text.into());
    }
    Err(format!(
        "{} is not a topic name, which has 1 to {MAX_TOPIC_BYTES} letters, digits, `.`, `_` or `-`",
        quoted(text)
    ))
}

pub(super) fn topic(value: &Value) -> Result<TopicName, String> {
    topic_name(value.single()?)
}

pub(super) fn topics(value: &Value) -> Result<Vec<TopicName>, String> {
    let mut seen = HashSet::new();
    let checked = |item: String| {
        topic_name(&item).map_err(|why| match item {
            _ if item.contains(['*', '^']) => format!("{why}; a regular expression goes in `run.pattern`"),
            _ if item.contains([':', '@']) => format!("{why}; partitions and offsets go in `run.partitions`"),
            _ if item.contains([' ', ';']) => format!("{why}; commas go between topics"),
            _ => why,
        })
    };
    let items = value.list();
    if items.is_empty() {
        return Err("names no topic".into());
    }
    items.into_iter().filter(|item| seen.insert(item.clone())).map(checked).collect()
}

pub(super) fn pattern(value: &Value) -> Result<Pattern, String> {
    let text = value.single()?;
    if text.len() > MAX_NAME_BYTES {
        return Err(format!("is longer than {MAX_NAME_BYTES} bytes"));
    }
    // Checked bare first, or `a)|(b` would pass by closing the group that anchors it.
    let regex = Regex::new(text).and_then(|_| Regex::new(&format!("^(?:{text})$")));
    let regex = regex.map_err(|error| format!("{} is not a regular expression: {error}", quoted(text)))?;
    Ok(Pattern { text: text.into(), regex })
}

pub(super) fn commit(value: &Value) -> Result<CommitTopics, String> {
    match flag(value.text.trim()).filter(|_| value.array.is_none()) {
        Some(true) => Ok(CommitTopics::All),
        Some(false) => Ok(CommitTopics::None),
        None if value.as_array().is_some_and(|topics| topics.is_empty()) => Ok(CommitTopics::None),
        None => topics(value).map(CommitTopics::Only),
    }
}

pub(super) fn assignors(value: &Value) -> Result<Vec<Assignor>, String> {
    const NAMES: OneOf<Assignor> = OneOf(&[
        (&["cooperative-sticky", "CooperativeStickyAssignor"], Assignor::CooperativeSticky),
        (&["range", "RangeAssignor"], Assignor::Range),
        (&["roundrobin", "RoundRobinAssignor"], Assignor::RoundRobin),
        (&["weighted"], Assignor::Weighted),
    ]);
    let mut assignors = Vec::new();
    for item in value.list() {
        // Java logs its settings as `class org.apache...`, and people copy them from there.
        let name = item.trim_start_matches("class ").trim_start_matches("org.apache.kafka.clients.consumer.");
        let assignor = NAMES.find(name)?;
        if !assignors.contains(&assignor) {
            assignors.push(assignor);
        }
    }
    if assignors.is_empty() { Err("names no assignor".into()) } else { Ok(assignors) }
}

pub(super) fn pin(value: &Value) -> Result<Pin, String> {
    match value.text.trim().to_ascii_lowercase().as_str() {
        "auto" | "true" => return Ok(Pin::Auto),
        "off" | "false" | "none" => return Ok(Pin::Off),
        _ => {}
    }
    let malformed = |text: &str| format!("expected `auto`, `off` or cores such as `0-3,8`, not {}", quoted(text));
    let mut cores = Vec::new();
    for item in value.list() {
        let range = range(&item).filter(|range| !range.is_empty()).ok_or_else(|| malformed(&item))?;
        for core in range.map(|core| core as usize) {
            if core >= MAX_CORES {
                return Err(format!("cores are numbered from 0 to {}", MAX_CORES - 1));
            } else if cores.contains(&core) {
                return Err(format!("lists core {core} twice"));
            }
            cores.push(core);
        }
    }
    if cores.is_empty() { Err(malformed(&value.text)) } else { Ok(Pin::Cores(cores)) }
}

/// `3` or `0-7`.
pub(super) fn range(text: &str) -> Option<RangeInclusive<u32>> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    Some(first.trim().parse().ok()?..=last.trim().parse().ok()?)
}

/// Never quotes an argument, which may be a token.
pub(super) fn command(value: &Value) -> Result<Vec<String>, String> {
    let array = value.as_array();
    if array.is_none() && value.text.trim_start().starts_with('[') {
        return Err("is not a valid array; write `[\"python3\", \"handler.py\"]`".into());
    }
    let command = array.unwrap_or_else(|| value.list());
    match command.first().filter(|program| !program.is_empty()) {
        None => Err("names no program".into()),
        Some(program) if program.contains(' ') && !Path::new(program).exists() => {
            Err("no shell splits it, so list the program and each argument: `[\"python3\", \"handler.py\"]`".into())
        }
        Some(_) if value.text.contains('\0') => Err("an argument cannot hold a NUL character".into()),
        Some(_) => Ok(command),
    }
}
