//! The list of finished records in a commit's metadata.

use crate::commit::MapScope;
use crate::ids::{TopicId, TopicPartition};

/// Reads the input as foreign text, and as the fields of a map whose checksum is good. What is read must come back
/// unchanged when it is written again, and a map that is cut must list nothing new.
pub(super) fn decode(input: &[u8]) {
    let Some((offset, body)) = input.split_first_chunk() else { return };
    let partition = TopicPartition { topic: "orders".into(), index: 0 };
    let offset = i64::from_be_bytes(*offset) & i64::MAX;
    let scope = MapScope { cluster_id: "c", group_id: "g", partition: &partition, topic_id: TopicId::NONE, offset };
    assert!(scope.decode(&String::from_utf8_lossy(body)).is_none());

    let Some(finished) = scope.decode(&scope.seal(body)) else { return };
    let runs: Vec<_> = finished.runs_from(0).collect();
    assert!(runs.iter().all(|run| offset <= run.offsets.start && run.offsets.start < run.offsets.end));
    for limit in [100, 4096] {
        let text = scope.encode(&finished, limit);
        let kept: Vec<_> = scope.decode(&text).unwrap_or_default().runs_from(0).collect();
        assert!(text.len() <= limit && runs.starts_with(&kept));
        assert!(kept.len() == runs.len() || runs.len() > limit / 60, "a short map was cut");
    }
}
