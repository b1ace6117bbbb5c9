//! Judges the promises from what handlers and brokers saw. Of the engine it asks only what was reported.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::cluster::MAX_PARTITIONS;
use super::history::LogView;
use super::scenario::TOPIC;
use super::world::Coverage;
use crate::ids::Position;
use crate::metrics::StatusCell;
use crate::{Partition, Revoke, Span};

/// Where an owner's next record must come from.
#[derive(Clone, Copy, Debug)]
pub(super) enum ExpectedNext {
    Committed,
    Earliest,
    /// The end of the log, which was readable up to this offset at the time of the seek.
    Latest(i64),
    Offset(i64),
    /// The record that follows the one with this id.
    After(usize),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum FailedCall {
    /// `record` failed, so all before that record must still be committed.
    Record,
    /// Another call failed, or an `Ack` did.
    Other,
}

/// One ownership of a partition, as its handler saw it. Its number is its index in the ledger.
struct ObservedOwnership {
    partition: Partition,
    process: usize,
    status: Arc<StatusCell>,
    expected: ExpectedNext,
    /// What the coordinator last told this owner was committed.
    offset_fetched: Option<Position>,
    /// What the coordinator last accepted from this owner.
    offset_stored: Option<Position>,
    is_revoked: bool,
}

impl ObservedOwnership {
    fn index(&self) -> usize {
        self.partition.index() as usize
    }
}

/// A record that was handled and is not done.
struct UnfinishedRecord {
    ownership: usize,
    id: usize,
    is_flushed: bool,
    /// The open `Ack`s that hold it back: its own, and that of its flush.
    acks: Vec<u64>,
}

#[derive(Default)]
struct PartitionLedger {
    /// For each record, whether a commit may pass it, because it is done or a seek passed over it.
    may_commit: Vec<bool>,
    /// The highest offset that a seek went to. It also passes over what is written below that after a truncation.
    highest_seek: i64,
    /// The newest ownership that has had a record.
    newest_reader: usize,
}

#[derive(Default)]
pub(super) struct Ledger {
    /// The first promise that was broken.
    pub breach: Option<String>,
    pub deliveries: u64,
    ownerships: Vec<ObservedOwnership>,
    partitions: [PartitionLedger; MAX_PARTITIONS],
    unfinished: Vec<UnfinishedRecord>,
    /// The processes in which a handler has failed for good.
    failures: BTreeSet<(usize, FailedCall)>,
}

impl Ledger {
    pub(super) fn report_breach(&mut self, promise: &str, how: String) {
        self.breach.get_or_insert(format!("[{promise}] {how}"));
    }

    /// Returns the number of the new ownership.
    pub(super) fn note_assigned(&mut self, partition: &Partition, process: usize, status: &Arc<StatusCell>) -> usize {
        self.ownerships.push(ObservedOwnership {
            partition: partition.clone(),
            process,
            status: Arc::clone(status),
            expected: ExpectedNext::Committed,
            offset_fetched: None,
            offset_stored: None,
            is_revoked: false,
        });
        self.ownerships.len() - 1
    }

    fn latest_ownership(&self, process: usize, index: usize) -> Option<usize> {
        self.ownerships.iter().rposition(|owner| owner.process == process && owner.index() == index)
    }

    /// Takes in a partition's new records. A seek to the end may pass over what is written while it is under way.
    pub(super) fn note_written(&mut self, index: usize, log: LogView<'_>) {
        let is_seeking_end = self.ownerships.iter().any(|owner| {
            let is_current = owner.index() == index && !owner.is_revoked && owner.partition.is_active();
            is_current && matches!(owner.expected, ExpectedNext::Latest(_))
        });
        let partition = &mut self.partitions[index];
        for record in &log.history.records[partition.may_commit.len()..] {
            partition.may_commit.push(is_seeking_end || record.offset < partition.highest_seek);
        }
    }

    pub(super) fn note_offset_fetched(&mut self, process: usize, index: usize, commit: Option<Position>) {
        if let Some(ownership) = self.latest_ownership(process, index) {
            self.ownerships[ownership].offset_fetched = commit;
        }
    }

    pub(super) fn note_stored(&mut self, process: usize, index: usize, commit: Position) {
        match self.latest_ownership(process, index) {
            Some(ownership) if ownership >= self.partitions[index].newest_reader => {
                self.ownerships[ownership].offset_stored = Some(commit);
            }
            _ => self.report_breach("ownership", format!("a former owner of {TOPIC}-{index} stored {commit:?}")),
        }
    }

    pub(super) fn note_failure(&mut self, process: usize, call: FailedCall) {
        self.failures.insert((process, call));
    }

    pub(super) fn has_failed(&self, process: usize) -> bool {
        self.failures.iter().any(|(failed, _)| *failed == process)
    }

    /// A seek passes over the records before its target, but not over those that are being worked on.
    pub(super) fn note_seek(&mut self, ownership: usize, log: LogView<'_>, expected: ExpectedNext) {
        self.ownerships[ownership].expected = expected;
        let partition = &mut self.partitions[self.ownerships[ownership].index()];
        let target = match expected {
            ExpectedNext::Offset(target) => {
                partition.highest_seek = partition.highest_seek.max(target);
                target
            }
            ExpectedNext::Latest(_) => log.stored.end,
            _ => return,
        };
        for (id, _) in log.history.records.iter().enumerate().filter(|(_, record)| record.offset < target) {
            let is_in_progress = self.unfinished.iter().any(|record| record.ownership == ownership && record.id == id);
            partition.may_commit[id] |= !is_in_progress;
        }
    }

    /// Checks the promise of order for a record that is being delivered. It returns any reported jump that led there.
    pub(super) fn check_order(
        &mut self,
        ownership: usize,
        log: LogView<'_>,
        id: usize,
        offset: i64,
    ) -> Option<Coverage> {
        let owner = &self.ownerships[ownership];
        let partition = owner.partition.clone();
        let expected = match (owner.expected, owner.offset_fetched) {
            (ExpectedNext::Committed, Some(commit)) => ExpectedNext::Offset(commit.offset),
            (expected, _) => expected,
        };
        let reported = || owner.status.lock().counters;
        let follows = expected.is_followed_by(id, log);
        let jump = if follows {
            None
        } else if expected.is_rewound_to(id, log) && reported().truncations > 0 {
            Some(Coverage::Rewind)
        } else if log.offset_before(id) < log.stored.start && reported().gaps > 0 {
            Some(Coverage::Reset)
        } else {
            None
        };
        if offset != log.history.records[id].offset || !(follows || jump.is_some()) {
            self.report_breach(
                "order",
                format!("{partition} offset {offset} (record {id}) cannot follow {expected:?}"),
            );
        }
        self.note_call(ownership, offset);
        jump
    }

    /// Checks that a record is given to the partition's newest owner.
    pub(super) fn note_call(&mut self, ownership: usize, offset: i64) {
        self.deliveries += 1;
        let partition = self.ownerships[ownership].partition.clone();
        let index = partition.index() as usize;
        if ownership < self.partitions[index].newest_reader {
            self.report_breach("ownership", format!("{partition} offset {offset} went to a former owner"));
        }
        self.partitions[index].newest_reader = ownership;
    }

    /// An async call has returned `Ok`, which needs no flush.
    #[cfg(feature = "tokio")]
    pub(super) fn note_call_done(&mut self, index: usize, id: usize) {
        self.partitions[index].may_commit[id] = true;
    }

    pub(super) fn note_handled(&mut self, ownership: usize, id: usize, ack: Option<u64>) {
        self.ownerships[ownership].expected = ExpectedNext::After(id);
        self.unfinished.push(UnfinishedRecord { ownership, id, is_flushed: false, acks: Vec::from_iter(ack) });
    }

    pub(super) fn note_flush(&mut self, ownership: usize, log: LogView<'_>, spans: &[Span], ack: Option<u64>) {
        let partition = &self.ownerships[ownership].partition;
        let mut uncovered = None;
        for record in self.unfinished.iter_mut().filter(|record| record.ownership == ownership && !record.is_flushed) {
            record.is_flushed = true;
            record.acks.extend(ack);
            let offset = log.history.records[record.id].offset;
            let covers = |span: &Span| span.partition() == partition && (span.from()..span.next()).contains(&offset);
            if !spans.iter().any(covers) {
                uncovered = Some(format!("{partition} offset {offset} was flushed, but is in none of {spans:?}"));
            }
        }
        if let Some(how) = uncovered {
            self.report_breach("spans", how);
        }
        self.collect_done();
    }

    pub(super) fn note_ack_done(&mut self, id: u64) {
        for record in &mut self.unfinished {
            record.acks.retain(|ack| *ack != id);
        }
        self.collect_done();
    }

    fn collect_done(&mut self) {
        for done in self.unfinished.extract_if(.., |record| record.is_flushed && record.acks.is_empty()) {
            self.partitions[self.ownerships[done.ownership].index()].may_commit[done.id] = true;
        }
    }

    pub(super) fn note_revoked(&mut self, ownership: usize, how: Revoke) {
        self.ownerships[ownership].is_revoked = true;
        let has_unflushed = self.unfinished.iter().any(|record| record.ownership == ownership && !record.is_flushed);
        if how == Revoke::Clean && has_unflushed {
            let partition = &self.ownerships[ownership].partition;
            self.report_breach("handover", format!("{partition} was revoked cleanly without a flush"));
        }
    }

    /// The first offset that is still in the log and is not done.
    pub(super) fn first_undone(&self, index: usize, log: LogView<'_>) -> Option<i64> {
        let records = log.history.records.iter().zip(&self.partitions[index].may_commit);
        let mut undone = records.filter(|(_, may_commit)| !**may_commit).map(|(record, _)| record);
        undone
            .find(|record| !record.is_truncated && !record.is_compacted && record.offset >= log.stored.start)
            .map(|record| record.offset)
    }

    /// Checks the promise of no loss for a commit that is being sent.
    pub(super) fn check_done(&mut self, index: usize, log: LogView<'_>, commit: Position) {
        if let Some(offset) = self.first_undone(index, log).filter(|offset| *offset < log.resumes_at(commit)) {
            let how = format!("{TOPIC}-{index}: {commit:?} is committed, but {offset} is not done");
            self.report_breach("no loss", how);
        }
    }

    /// Describes what the next owner would be given again, of a partition that the conductor lets go.
    pub(super) fn find_uncommitted(&self, partition: &Partition, log: LogView<'_>) -> Option<String> {
        let owner = self.ownerships.iter().rfind(|owner| owner.partition == *partition)?;
        let ExpectedNext::After(last) = owner.expected else { return None };
        let last = &log.history.records[last];
        let has_failed_badly = self.failures.contains(&(owner.process, FailedCall::Other));
        if last.is_truncated || owner.status.lock().counters.gaps > 0 || has_failed_badly {
            return None;
        }
        let commit = owner.offset_stored.or(owner.offset_fetched);
        let is_covered = commit.is_some_and(|commit| log.resumes_at(commit) > last.offset);
        (!is_covered).then(|| format!("{partition} was let go at {commit:?}, though {} was handled", last.offset))
    }
}

impl ExpectedNext {
    /// Whether the record `id` is the one that is expected.
    fn is_followed_by(self, id: usize, log: LogView<'_>) -> bool {
        let record = &log.history.records[id];
        match self {
            Self::Committed | Self::Earliest => log.offset_before(id) < log.stored.start,
            Self::Latest(end) => record.offset >= log.history.lowest_truncation.map_or(end, |lowest| lowest.min(end)),
            Self::Offset(target) => log.offset_before(id) < target && target <= record.offset,
            Self::After(last) => log.predecessors(id).any(|previous| previous == last),
        }
    }

    /// Whether a truncation explains a step back to the record `id`.
    fn is_rewound_to(self, id: usize, log: LogView<'_>) -> bool {
        match self {
            Self::Committed | Self::Earliest | Self::Latest(_) => false,
            Self::Offset(target) => {
                log.offset_before(id) < target && log.history.lowest_truncation.is_some_and(|lowest| lowest < target)
            }
            Self::After(last) => {
                let previous = log.survivor_before(id);
                let begins_fork =
                    previous.is_none_or(|previous| log.leads_to(previous, last)) && !log.leads_to(id, last);
                log.history.records[last].is_truncated && begins_fork
            }
        }
    }
}
