//! Judges the promises from what handlers and brokers saw. Of the engine it asks only what was reported.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::cluster::MAX_PARTITIONS;
use super::log::{Entry, Log};
use super::world::{Seen, TOPIC};
use crate::ids::Position;
use crate::metrics::StatusCell;
use crate::{Partition, Revoke, Span};

/// Where the next record must come from.
#[derive(Clone, Copy, Debug)]
pub(super) enum Place {
    Committed,
    Earliest,
    /// With the end of the log at the time of the seek.
    Latest(i64),
    Offset(i64),
    /// This entry of the log.
    After(usize),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Failed {
    /// All before that record must still be committed.
    InRecord,
    /// In another call, or through an `Ack`.
    Badly,
}

/// One ownership, as its handler saw it.
pub(super) struct Tenure {
    partition: Partition,
    process: usize,
    status: Arc<StatusCell>,
    place: Place,
    /// What the coordinator last said was committed.
    offer: Option<Position>,
    /// What the coordinator last took from this owner.
    stored: Option<Position>,
    is_revoked: bool,
}

impl Tenure {
    pub(super) fn new(partition: Partition, process: usize, status: Arc<StatusCell>) -> Self {
        Self { partition, process, status, place: Place::Committed, offer: None, stored: None, is_revoked: false }
    }

    fn index(&self) -> usize {
        self.partition.index() as usize
    }
}

/// A record that was handled and is not done.
struct Open {
    tenure: usize,
    id: usize,
    is_flushed: bool,
    /// Its own `Ack`, and its flush's.
    acks: [Option<u64>; 2],
}

#[derive(Default)]
struct Account {
    /// By entry: it is done, or a seek passed over it.
    settled: Vec<bool>,
    /// Seeks pass over what is written below this later, as after a truncation.
    sought: i64,
    /// The newest ownership that has had a record.
    reader: usize,
}

#[derive(Default)]
pub(super) struct Ledger {
    /// The first promise that was broken.
    pub breach: Option<String>,
    pub deliveries: u64,
    tenures: Vec<Tenure>,
    accounts: [Account; MAX_PARTITIONS],
    open: Vec<Open>,
    /// The processes in which a handler has failed for good.
    failures: BTreeSet<(usize, Failed)>,
}

impl Ledger {
    pub(super) fn breach(&mut self, promise: &str, how: String) {
        self.breach.get_or_insert(format!("[{promise}] {how}"));
    }

    pub(super) fn begin(&mut self, tenure: Tenure) -> usize {
        self.tenures.push(tenure);
        self.tenures.len() - 1
    }

    fn latest(&self, process: usize, index: usize) -> Option<usize> {
        self.tenures.iter().rposition(|tenure| tenure.process == process && tenure.index() == index)
    }

    /// Opens an account for each new entry. A seek to the end may pass over what is written while it is under way.
    pub(super) fn note_written(&mut self, index: usize, log: &Log) {
        let seeks_end = |it: &Tenure| it.index() == index && matches!(it.place, Place::Latest(_));
        let account = &mut self.accounts[index];
        let is_passed = self.tenures.iter().any(|it| seeks_end(it) && !it.is_revoked && it.partition.is_active());
        let new = &log.entries[account.settled.len()..];
        account.settled.extend(new.iter().map(|entry| is_passed || entry.offset < account.sought));
    }

    pub(super) fn note_offer(&mut self, process: usize, index: usize, commit: Option<Position>) {
        if let Some(tenure) = self.latest(process, index) {
            self.tenures[tenure].offer = commit;
        }
    }

    pub(super) fn note_stored(&mut self, process: usize, index: usize, commit: Position) {
        match self.latest(process, index) {
            Some(tenure) if tenure >= self.accounts[index].reader => self.tenures[tenure].stored = Some(commit),
            _ => self.breach("ownership", format!("a former owner of {TOPIC}-{index} stored {commit:?}")),
        }
    }

    pub(super) fn note_failure(&mut self, process: usize, how: Failed) {
        self.failures.insert((process, how));
    }

    pub(super) fn has_failed(&self, process: usize) -> bool {
        self.failures.iter().any(|(failed, _)| *failed == process)
    }

    /// A seek passes over the records before its target, but not those that are being worked on.
    pub(super) fn note_seek(&mut self, tenure: usize, log: &Log, place: Place) {
        self.tenures[tenure].place = place;
        let (Place::Offset(target) | Place::Latest(target)) = place else { return };
        let account = &mut self.accounts[self.tenures[tenure].index()];
        if let Place::Offset(_) = place {
            account.sought = account.sought.max(target);
        }
        for (id, _) in log.entries.iter().enumerate().filter(|(_, entry)| entry.offset < target) {
            account.settled[id] |= !self.open.iter().any(|open| (open.tenure, open.id) == (tenure, id));
        }
    }

    /// Promise 2, for a record that is being delivered. It says if that took a reported detour.
    pub(super) fn check_order(&mut self, tenure: usize, log: &Log, id: usize, offset: i64) -> Option<Seen> {
        self.deliveries += 1;
        let owner = &self.tenures[tenure];
        let (index, partition) = (owner.index(), owner.partition.clone());
        let place = match owner.place {
            Place::Committed => owner.offer.map_or(Place::Earliest, |commit| Place::Offset(commit.offset)),
            place => place,
        };
        let Entry { previous, offset: written_at, .. } = log.entries[id];
        let before = previous.map_or(-1, |previous| log.entries[previous].offset);
        let (follows, rewinds) = match place {
            Place::Committed | Place::Earliest => (before < log.start, false),
            Place::Latest(end) => (offset >= end.min(log.lowest_cut), false),
            Place::Offset(target) => (before < target && target <= offset, before < target && log.lowest_cut < target),
            Place::After(last) => {
                let forks = previous.is_none_or(|previous| log.leads_to(previous, last)) && !log.leads_to(id, last);
                (previous == Some(last), log.entries[last].is_cut && forks)
            }
        };
        let reported = || owner.status.lock().counters;
        let detour = match follows {
            true => None,
            false if rewinds && reported().truncations > 0 => Some(Seen::Rewind),
            false if before < log.start && reported().gaps > 0 => Some(Seen::Reset),
            false => None,
        };
        if offset != written_at || !(follows || detour.is_some()) {
            self.breach("order", format!("{partition} offset {offset} (record {id}) cannot follow {place:?}"));
        }
        if std::mem::replace(&mut self.accounts[index].reader, tenure) > tenure {
            self.breach("ownership", format!("{partition} offset {offset} went to a former owner"));
        }
        detour
    }

    pub(super) fn note_handled(&mut self, tenure: usize, id: usize, ack: Option<u64>) {
        self.tenures[tenure].place = Place::After(id);
        self.open.push(Open { tenure, id, is_flushed: false, acks: [ack, None] });
    }

    pub(super) fn note_flush(&mut self, tenure: usize, log: &Log, spans: &[Span], ack: Option<u64>) {
        let (partition, mut uncovered) = (&self.tenures[tenure].partition, None);
        for open in self.open.iter_mut().filter(|open| open.tenure == tenure && !open.is_flushed) {
            (open.is_flushed, open.acks[1]) = (true, ack);
            let offset = log.entries[open.id].offset;
            let covers = |span: &Span| span.partition() == partition && (span.from()..span.next()).contains(&offset);
            if !spans.iter().any(covers) {
                uncovered = Some(format!("{partition} offset {offset} was flushed, but is in none of {spans:?}"));
            }
        }
        uncovered.into_iter().for_each(|how| self.breach("spans", how));
        self.settle();
    }

    pub(super) fn note_ack(&mut self, id: u64) {
        self.open.iter_mut().flat_map(|open| &mut open.acks).for_each(|ack| _ = ack.take_if(|ack| *ack == id));
        self.settle();
    }

    fn settle(&mut self) {
        for done in self.open.extract_if(.., |open| open.is_flushed && open.acks == [None; 2]) {
            self.accounts[self.tenures[done.tenure].index()].settled[done.id] = true;
        }
    }

    pub(super) fn note_revoked(&mut self, tenure: usize, how: Revoke) {
        self.tenures[tenure].is_revoked = true;
        if how == Revoke::Clean && self.open.iter().any(|open| open.tenure == tenure && !open.is_flushed) {
            self.breach("handover", format!("{} was revoked cleanly without a flush", self.tenures[tenure].partition));
        }
    }

    /// The first offset that is still in the log and is not done.
    pub(super) fn first_undone(&self, index: usize, log: &Log) -> Option<i64> {
        let entries = log.entries.iter().zip(&self.accounts[index].settled);
        let mut undone = entries.filter(|(entry, settled)| !**settled && !entry.is_cut && entry.offset >= log.start);
        undone.next().map(|(entry, _)| entry.offset)
    }

    /// Promise 1, for a commit that is being sent.
    pub(super) fn check_done(&mut self, index: usize, log: &Log, commit: Position) {
        if let Some(offset) = self.first_undone(index, log).filter(|offset| *offset < log.resumes_at(commit)) {
            self.breach("no loss", format!("{TOPIC}-{index}: {commit:?} is committed, but {offset} is not done"));
        }
    }

    /// Promise 3, for a partition that the conductor lets go: what the next owner would be given again.
    pub(super) fn repeats(&self, partition: &Partition, log: &Log) -> Option<String> {
        let tenure = self.tenures.iter().rposition(|tenure| tenure.partition == *partition)?;
        let Tenure { place: Place::After(last), stored, offer, status, process, .. } = &self.tenures[tenure] else {
            return None;
        };
        let (last, commit) = (&log.entries[*last], stored.or(*offer));
        if last.is_cut || status.lock().counters.gaps > 0 || self.failures.contains(&(*process, Failed::Badly)) {
            return None;
        }
        let is_covered = commit.is_some_and(|commit| log.resumes_at(commit) > last.offset);
        (!is_covered).then(|| format!("{partition} was let go at {commit:?}, though {} was handled", last.offset))
    }
}
