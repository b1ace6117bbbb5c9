//! `run.balance=auto`: moves a partition from a saturated worker to one with room. It runs on the conductor's thread.
//!
//! A partition's load is the share of a second that its worker spent delivering it. A move costs a flush, a commit and
//! the handler's state, so one is made only when the same worker has been saturated for some seconds, and only if it
//! clearly lowers the highest load.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::Wiring;
use super::assignments::Assignments;
use crate::ids::{TopicName, TopicPartition};
use crate::limits::SAMPLE_INTERVAL;
use crate::partition::OwnershipId;

/// A worker that has a backlog is saturated from this load on. The rest is left for its flushes.
const SATURATED_LOAD: f64 = 0.8;
/// The least load that is worth moving.
const LEAST_MOVED_LOAD: f64 = 0.1;
/// By how much the receiving worker must then still be below the other's present load, so that nothing moves back.
const HEADROOM: f64 = 0.2;
/// The samples in a row in which a worker must be saturated. A burst is over sooner.
const CONFIRMATIONS: u32 = 3;
/// One turn of a slow handler can last for several samples, so a load is the mean of up to this many.
const MEAN_SAMPLES: u32 = 20;
/// How long a partition stays where it was moved to.
const REST: Duration = Duration::from_secs(60);

/// The partitions that move together. With `run.copartition` the topic does not count.
type MovedSet = (Option<TopicName>, i32);

pub(super) struct Balancer {
    wiring: Wiring,
    last_sample: Instant,
    partitions: BTreeMap<OwnershipId, PartitionLoad>,
    /// For each worker, the number of samples in a row in which it was saturated.
    saturated: Vec<u32>,
    moved_at: BTreeMap<MovedSet, Instant>,
}

#[derive(Clone, Copy, Default)]
struct PartitionLoad {
    /// Its busy time at the last sample, in nanoseconds.
    busy: u64,
    mean: f64,
}

struct SetLoad {
    /// Any partition of the set.
    name: TopicPartition,
    worker: usize,
    load: f64,
    may_move: bool,
}

impl Balancer {
    pub(super) fn new(wiring: Wiring, now: Instant) -> Self {
        let saturated = vec![0; wiring.workers.len()];
        Self { wiring, last_sample: now, partitions: BTreeMap::new(), saturated, moved_at: BTreeMap::new() }
    }

    /// Takes a sample if one is due, and begins a move if it calls for one.
    pub(super) fn advance(&mut self, assignments: &mut Assignments, is_settled: bool, now: Instant) {
        if !self.wiring.settings.run.balance || now < self.last_sample + SAMPLE_INTERVAL {
            return;
        }
        self.sample(assignments, now);
        self.moved_at.retain(|_, time| now < *time + REST);
        if !is_settled || !assignments.is_steady() {
            return;
        }
        let open: Vec<_> = (0..self.saturated.len()).filter(|worker| !assignments.is_closed(*worker)).collect();
        if let Some((SetLoad { name, worker, .. }, target)) = choose_move(&self.sets(assignments), &open) {
            tracing::info!("{name}: moving from worker {worker}, which is saturated, to worker {target} (run.balance)");
            self.moved_at.insert(self.set_of(name), now);
            self.saturated.fill(0);
            assignments.move_to(name, target, None, now);
        }
    }

    fn sample(&mut self, assignments: &Assignments, now: Instant) {
        let elapsed = now - self.last_sample;
        self.last_sample = now;
        let before = std::mem::take(&mut self.partitions);
        let mut workers = vec![(0.0, false); self.saturated.len()];
        let mut samples = Vec::new();
        for partition in assignments.partitions() {
            let last = before.get(&partition.id()).copied().unwrap_or_default();
            let busy = partition.shared().worker.busy_ns.load(Relaxed);
            let load = Duration::from_nanos(busy - last.busy).div_duration_f64(elapsed);
            let (total, is_behind) = &mut workers[partition.worker()];
            *total += load;
            *is_behind |= partition.lag() > Some(0);
            samples.push((partition, PartitionLoad { busy, ..last }, load));
        }
        for (count, (load, is_behind)) in self.saturated.iter_mut().zip(workers) {
            *count = if is_behind && load >= SATURATED_LOAD { count.saturating_add(1) } else { 0 };
        }
        for (partition, mut averaged, load) in samples {
            // On a saturated worker the mean starts anew, so that the quiet time before does not hide the load.
            let count = self.saturated[partition.worker()];
            let weight = if count == 0 { CONFIRMATIONS } else { count.min(MEAN_SAMPLES) };
            averaged.mean += (load - averaged.mean) / f64::from(weight);
            self.partitions.insert(partition.id(), averaged);
        }
    }

    fn sets(&self, assignments: &Assignments) -> Vec<SetLoad> {
        let mut sets = BTreeMap::new();
        for partition in assignments.partitions() {
            let set = sets.entry(self.set_of(partition.name())).or_insert_with_key(|set| SetLoad {
                name: partition.name().clone(),
                worker: partition.worker(),
                load: 0.0,
                may_move: self.saturated[partition.worker()] >= CONFIRMATIONS && !self.moved_at.contains_key(set),
            });
            set.load += self.partitions[&partition.id()].mean;
        }
        sets.into_values().collect()
    }

    fn set_of(&self, name: &TopicPartition) -> MovedSet {
        ((!self.wiring.settings.run.copartition).then(|| name.topic.clone()), name.index)
    }
}

/// The set whose move to the least busy worker leaves the two most even, with that worker.
fn choose_move<'a>(sets: &'a [SetLoad], open_workers: &[usize]) -> Option<(&'a SetLoad, usize)> {
    let mut workers: BTreeMap<_, _> = open_workers.iter().map(|worker| (*worker, 0.0_f64)).collect();
    for set in sets {
        if let Some(load) = workers.get_mut(&set.worker) {
            *load += set.load;
        }
    }
    let (&target, &target_load) = workers.iter().min_by(|(_, one), (_, other)| one.total_cmp(other))?;
    let moves = sets.iter().filter(|set| set.may_move && set.load >= LEAST_MOVED_LOAD).filter_map(|set| {
        let &load = workers.get(&set.worker)?;
        let received = target_load + set.load;
        (received + HEADROOM <= load).then_some((set, received.max(load - set.load)))
    });
    moves.min_by(|(_, one), (_, other)| one.total_cmp(other)).map(|(set, _)| (set, target))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Takes each partition's worker and load, and returns the partition to move and where to.
    fn chosen(workers: usize, loads: &[(usize, f64)], may_move: bool) -> Option<(i32, usize)> {
        let set = |(&(worker, load), index)| {
            let name = TopicPartition { topic: "orders".into(), index };
            SetLoad { name, worker, load, may_move }
        };
        let sets: Vec<_> = loads.iter().zip(0..).map(set).collect();
        choose_move(&sets, &Vec::from_iter(0..workers)).map(|(set, target)| (set.name.index, target))
    }

    #[test]
    fn the_move_that_evens_the_load_best_is_chosen() {
        assert_eq!(chosen(2, &[(0, 0.5), (0, 0.5), (1, 0.0)], true), Some((0, 1)));
        assert_eq!(chosen(3, &[(0, 0.15), (0, 0.4), (0, 0.45), (1, 0.6), (2, 0.2)], true), Some((1, 2)));
    }

    #[test]
    fn nothing_moves_unless_it_would_help() {
        assert_eq!(chosen(2, &[(0, 0.5), (0, 0.5), (1, 0.5), (1, 0.5)], true), None, "the load is even");
        assert_eq!(chosen(2, &[(0, 0.5), (0, 0.5), (1, 0.98)], true), None, "no worker has room");
        assert_eq!(chosen(2, &[(0, 0.97), (0, 0.02)], true), None, "one partition fills any worker");
        assert_eq!(chosen(2, &[(0, 0.45), (0, 0.45)], false), None, "the worker keeps up");
    }
}
