//! The error for a handover that left work uncommitted.

use crate::error::{Error, ErrorKind};
use crate::limits::NAMED_PARTITIONS;
use crate::partition::Partition;

/// Names the ranges that the next owner will deliver again.
pub(super) fn uncommitted(partitions: &[Partition], why: &str) -> Error {
    let from =
        |partition: &Partition| partition.shared().conductor.committed.get().or(partition.shared().worker.start.get());
    let open = |partition: &Partition| {
        from(partition).zip(partition.shared().worker.position.get()).filter(|(from, next)| from < next)
    };
    let mut sorted: Vec<_> = partitions.iter().collect();
    sorted.sort_by_key(|partition| open(partition).is_none());
    let range = |partition: &&Partition| match (open(partition), from(partition)) {
        (Some((from, next)), _) => format!("{partition} offsets {from} to {}", next - 1),
        (None, Some(from)) => format!("{partition} from offset {from}"),
        (None, None) => partition.to_string(),
    };
    let mut ranges: Vec<_> = sorted.iter().take(NAMED_PARTITIONS).map(range).collect();
    if let more @ 1.. = sorted.len() - ranges.len() {
        ranges.push(format!("and {more} more partitions"));
        for partition in &sorted[NAMED_PARTITIONS..] {
            tracing::debug!("not committed: {}", range(partition));
        }
    }
    Error::new(
        ErrorKind::Uncommitted,
        format!("{why}; not committed, and so to be delivered again: {}", ranges.join(", ")),
    )
}
