//! The syntax of a topic's name, and of a list of them.

use std::collections::HashSet;

use crate::config::text::quoted;
use crate::config::value::Value;
use crate::ids::TopicName;

/// This is Kafka's limit.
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
    let mut topics = Vec::new();
    for item in items {
        let is_new = seen.insert(item.clone());
        if is_new {
            topics.push(checked(item)?);
        }
    }
    Ok(topics)
}
