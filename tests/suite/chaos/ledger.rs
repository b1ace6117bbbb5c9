//! Judges one group from its journal: the handlers' calls, the faults, and the commits as Kafka's own client sees them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use serde::Deserialize;

use crate::support::label;

#[derive(Deserialize)]
#[serde(tag = "call", rename_all = "lowercase")]
enum Entry {
    Assigned { member: usize, worker: usize, partitions: Vec<Name> },
    Record { member: usize, worker: usize, partition: i32, offset: i64, timestamp: i64, value: String },
    Flush { member: usize, worker: usize },
    Revoked { member: usize, worker: usize, partitions: Vec<Name>, lost: bool },
    Killed { member: usize },
    Frozen { member: usize, timestamp: i64 },
    Commits { offsets: Vec<Option<i64>> },
}

#[derive(Deserialize)]
struct Name {
    partition: i32,
}

/// One worker's time with one partition.
#[derive(Default)]
struct Tenure {
    member: usize,
    /// The committed offset when the ownership began.
    floor: i64,
    next: Option<i64>,
    /// Whether the partition was lost, or its process was killed before another took over.
    is_broken: bool,
}

#[derive(Default)]
struct Progress {
    /// The tenure that began to deliver last.
    reader: Option<usize>,
    delivered: i64,
    flushed: i64,
    committed: i64,
    /// When the newest record that was delivered had been written.
    timestamp: i64,
}

/// Offsets that were delivered again after a tenure.
struct Repeat {
    after: usize,
    partition: i32,
    offsets: Range<i64>,
}

#[derive(Default)]
pub struct Ledger {
    tenures: Vec<Tenure>,
    /// The tenures that have not ended, by member, worker and partition.
    open: BTreeMap<(usize, usize, i32), usize>,
    partitions: BTreeMap<i32, Progress>,
    repeats: Vec<Repeat>,
    /// When each member was last frozen, and the tenure in which each of its workers has since straggled.
    freezes: BTreeMap<usize, (i64, BTreeMap<usize, usize>)>,
    breaches: Vec<String>,
    /// Tenures already reported as a second owner.
    trespassers: BTreeSet<usize>,
    lines: usize,
    pub records: u64,
    pub losses: u64,
    /// Records that a thawed member handled after its partition had moved.
    pub stragglers: u64,
}

impl Ledger {
    pub fn read(&mut self, line: &str) {
        self.lines += 1;
        let entry = serde_json::from_str(line).unwrap_or_else(|error| panic!("{error} in the journal: {line}"));
        if let Err(breach) = self.enter(entry) {
            self.breaches.push(format!("line {}: {breach}", self.lines));
        }
    }

    fn enter(&mut self, entry: Entry) -> Result<(), String> {
        match entry {
            Entry::Assigned { member, worker, partitions } => {
                for Name { partition } in partitions {
                    let floor = self.partitions.entry(partition).or_default().committed;
                    self.tenures.push(Tenure { member, floor, ..Tenure::default() });
                    let earlier = self.open.insert((member, worker, partition), self.tenures.len() - 1);
                    if earlier.is_some() {
                        return Err(format!("ownership: partition {partition} was assigned twice to member {member}"));
                    }
                }
            }
            Entry::Record { member, worker, partition, offset, timestamp, value } => {
                self.records += 1;
                let Some(&tenure) = self.open.get(&(member, worker, partition)) else {
                    return Err(format!("ownership: member {member} read partition {partition} without owning it"));
                };
                self.deliver(tenure, worker, partition, offset, timestamp)?;
                if !value.starts_with(&label(partition, offset)) {
                    return Err(format!("content: offset {offset} of partition {partition} holds {value:?}"));
                }
            }
            Entry::Flush { member, worker } => {
                for (&(.., partition), &tenure) in self.open.range((member, worker, 0)..(member, worker + 1, 0)) {
                    let flushed = &mut self.partitions.entry(partition).or_default().flushed;
                    *flushed = self.tenures[tenure].next.unwrap_or(0).max(*flushed);
                }
            }
            Entry::Revoked { member, worker, partitions, lost } => {
                self.losses += u64::from(lost);
                for Name { partition } in partitions {
                    let tenure = self.open.remove(&(member, worker, partition));
                    self.tenures[tenure.ok_or("ownership: a partition was revoked that was not owned")?].is_broken |=
                        lost;
                }
            }
            Entry::Killed { member } => {
                let held = self.open.range((member, 0, 0)..(member + 1, 0, 0)).map(|(_, tenure)| *tenure);
                for tenure in held.chain(self.partitions.values().filter_map(|progress| progress.reader)) {
                    let tenure = &mut self.tenures[tenure];
                    tenure.is_broken |= tenure.member == member;
                }
            }
            Entry::Frozen { member, timestamp } => drop(self.freezes.insert(member, (timestamp, BTreeMap::new()))),
            Entry::Commits { offsets } => {
                for (partition, offset) in (0..).zip(offsets).filter_map(|(at, offset)| Some((at, offset?))) {
                    let Progress { flushed, committed, .. } = self.partitions.entry(partition).or_default();
                    let has_risen = offset > *committed;
                    *committed = offset.max(*committed);
                    if has_risen && offset > *flushed {
                        return Err(format!("loss: partition {partition} is committed at {offset}, past {flushed}"));
                    }
                }
            }
        }
        Ok(())
    }

    fn deliver(&mut self, id: usize, worker: usize, partition: i32, offset: i64, written: i64) -> Result<(), String> {
        let progress = self.partitions.entry(partition).or_default();
        progress.delivered = progress.delivered.max(offset + 1);
        progress.timestamp = progress.timestamp.max(written);
        let tenure = &mut self.tenures[id];
        let member = tenure.member;
        let floor = tenure.floor;
        let place = || format!("member {member}, partition {partition}, offset {offset}");
        match tenure.next.replace(offset + 1) {
            Some(due) if offset != due => Err(format!("order: {} came where {due} was due", place())),
            Some(_) if progress.reader == Some(id) => Ok(()),
            Some(_) => {
                // A worker cannot know that it was frozen, and may finish the turn that it was in.
                let freeze = self.freezes.get_mut(&member).filter(|(frozen, _)| written <= *frozen);
                let straggling_tenure = freeze.map(|(_, turns)| *turns.entry(worker).or_insert(id));
                if straggling_tenure == Some(id) {
                    self.stragglers += 1;
                } else if !self.trespassers.contains(&id) {
                    self.trespassers.insert(id);
                    return Err(format!("ownership: {} came after another owner had begun", place()));
                }
                Ok(())
            }
            None => {
                if let Some(after) = progress.reader.replace(id)
                    && let Some(next) = self.tenures[after].next.filter(|next| offset < *next)
                {
                    self.repeats.push(Repeat { after, partition, offsets: offset..next });
                }
                if offset > progress.flushed {
                    Err(format!("loss: {} starts past the last flush, at {}", place(), progress.flushed))
                } else if offset < floor {
                    Err(format!("repeat: {} starts before the commit, at {floor}", place()))
                } else {
                    Ok(())
                }
            }
        }
    }

    /// Whether each of so many partitions has delivered a record that was written after `timestamp`.
    pub fn has_passed(&self, partitions: i32, timestamp: i64) -> bool {
        (0..partitions).all(|at| self.partitions.get(&at).is_some_and(|progress| progress.timestamp > timestamp))
    }

    pub fn is_owner(&self, member: usize) -> bool {
        self.open.keys().any(|key| key.0 == member)
    }

    pub fn has_finished(&self, ends: &[i64]) -> bool {
        let progress = self.partitions.values().map(|progress| [progress.delivered, progress.committed]);
        progress.eq(ends.iter().map(|&end| [end; 2]))
    }

    pub fn repeated(&self) -> i64 {
        self.repeats.iter().map(|repeat| repeat.offsets.end - repeat.offsets.start).sum()
    }

    pub fn tenures(&self) -> usize {
        self.tenures.len()
    }

    /// Lists every broken promise. `was_reported` says whether a member logged that it could not commit these offsets.
    pub fn breaches(&self, was_reported: impl Fn(usize, i32, &Range<i64>) -> bool) -> Vec<String> {
        let unexcused = self.repeats.iter().filter_map(|Repeat { after, partition, offsets }| {
            let Tenure { member, is_broken, .. } = self.tenures[*after];
            (!is_broken && !was_reported(member, *partition, offsets))
                .then(|| format!("repeat: {offsets:?} of partition {partition}, which member {member} handed over"))
        });
        self.breaches.iter().cloned().chain(unexcused).collect()
    }
}

mod tests {
    use serde_json::json;

    use super::*;

    /// A story is steps such as `1 record 7`: a member, a call and an offset. Returns its breaches.
    fn judge(story: &str) -> Vec<String> {
        let mut ledger = Ledger::default();
        for (timestamp, step) in story.split(", ").enumerate() {
            let words: Vec<_> = step.split(' ').collect();
            let offset: i64 = words.get(2).map_or(0, |word| word.parse().unwrap());
            let entry = json!({
                "member": words[0].parse::<usize>().unwrap(), "worker": 0, "call": words[1].replace("lost", "revoked"),
                "lost": words[1] == "lost", "partition": 0, "partitions": [{"partition": 0}],
                "offset": offset, "offsets": [offset], "value": label(0, offset), "timestamp": timestamp,
            });
            ledger.read(&entry.to_string());
        }
        ledger.breaches(|_, _, _| false)
    }

    #[test]
    fn the_ledger_accepts_handovers_and_crashes_and_names_each_broken_promise() {
        let start = "1 assigned, 1 record 0, 1 flush, 0 commits 1, 1 record 1";
        for (rest, breach) in [
            ("1 flush, 1 revoked, 2 assigned, 2 record 2", None),
            ("1 killed, 2 assigned, 2 record 1", None),
            ("1 frozen, 2 assigned, 2 record 1, 1 lost", None),
            ("1 record 3", Some("order")),
            ("1 record 1", Some("order")),
            ("0 commits 2", Some("loss")),
            ("1 killed, 2 assigned, 2 record 2", Some("loss")),
            ("1 killed, 2 assigned, 2 record 0", Some("before the commit")),
            ("1 flush, 1 revoked, 2 assigned, 2 record 1", Some("handed over")),
            ("1 flush, 2 assigned, 2 record 2, 1 record 2", Some("ownership")),
            ("1 frozen, 2 assigned, 2 record 1, 1 record 2, 1 lost", Some("ownership")),
            ("1 flush, 1 revoked, 1 record 2", Some("ownership")),
        ] {
            let found = judge(&format!("{start}, {rest}"));
            assert_eq!(found.len(), usize::from(breach.is_some()), "{rest}: {found:?}");
            assert!(found.iter().zip(breach).all(|(found, breach)| found.contains(breach)), "{rest}: {found:?}");
        }
    }
}
