//! The syntax of `run.skip`, and the list of offsets that it gives.

use std::collections::BTreeMap;
use std::ops::Range;

use super::topics::topic_name;
use crate::config::text::quoted;
use crate::config::value::Value;
use crate::ids::TopicPartition;

/// The offsets that are never delivered. Each partition's ranges are in order of their first offset.
#[derive(Clone, Debug, Default)]
pub(crate) struct SkipList(BTreeMap<TopicPartition, Vec<Range<i64>>>);

impl SkipList {
    /// The first range that holds `position` or lies after it.
    pub(crate) fn next(&self, partition: &TopicPartition, position: i64) -> Option<Range<i64>> {
        self.0.get(partition)?.iter().find(|range| range.end > position).cloned()
    }

    /// Writes an entry as `run.skip` takes it.
    pub(crate) fn entry(partition: &TopicPartition, offsets: &Range<i64>) -> String {
        let place = format!("{}:{}@{}", partition.topic, partition.index, offsets.start);
        let last = offsets.end - 1;
        if last > offsets.start { format!("{place}-{last}") } else { place }
    }
}

pub(super) fn skip_list(value: &Value) -> Result<SkipList, String> {
    let mut list = SkipList::default();
    for item in value.list() {
        let (partition, offsets) = entry(&item)?;
        list.0.entry(partition).or_default().push(offsets);
    }
    for ranges in list.0.values_mut() {
        ranges.sort_by_key(|range| range.start);
    }
    Ok(list)
}

fn entry(text: &str) -> Result<(TopicPartition, Range<i64>), String> {
    let malformed =
        || format!("expected a place such as `orders:3@1200` or `orders:3@1200-1299`, not {}", quoted(text));
    let (topic, place) = text.split_once(':').ok_or_else(malformed)?;
    let (index, offsets) = place.split_once('@').ok_or_else(malformed)?;
    let (first, last) = offsets.split_once('-').unwrap_or((offsets, offsets));
    let offset = |text: &str| text.trim().parse().ok().filter(|offset| (0..i64::MAX).contains(offset));
    let index = index.trim().parse().ok().filter(|index| *index >= 0).ok_or_else(malformed)?;
    let first = offset(first).ok_or_else(malformed)?;
    let last = offset(last).ok_or_else(malformed)?;
    if last < first {
        return Err(format!("the range in {} runs backwards", quoted(text)));
    }
    Ok((TopicPartition { topic: topic_name(topic.trim())?, index }, first..last + 1))
}
