//! Carries out `Handle::pause`, `resume`, `place` and `caught_up`. It runs on the conductor's thread.

use std::time::Instant;

use super::Wiring;
use super::assignments::Assignments;
use super::ends::EndWatcher;
use crate::channel::{Promise, Steering};
use crate::client::View;
use crate::error::{Error, ErrorKind};
use crate::ids::{TopicName, TopicPartition};
use crate::partition::Partition;
use crate::sync::lock;

pub(super) struct SteeringCalls {
    wiring: Wiring,
    /// The calls to `place`, in order. Each waits until the assignment has settled.
    moves: Vec<(TopicPartition, usize, Promise)>,
    catch_ups: Vec<CatchUp>,
}

struct CatchUp {
    topic: TopicName,
    promise: Promise,
    since: Instant,
    /// The partitions that have yet to catch up, each with its end once a leader has given that. The list is made when
    /// the assignment has settled.
    behind: Option<Vec<(TopicPartition, Option<i64>)>>,
}

impl SteeringCalls {
    pub(super) fn new(wiring: Wiring) -> Self {
        Self { wiring, moves: Vec::new(), catch_ups: Vec::new() }
    }

    pub(super) fn handle_call(
        &mut self,
        topic: TopicName,
        steering: Steering,
        promise: Promise,
        assignments: &mut Assignments,
        view: &View,
        now: Instant,
    ) {
        let name = |index| TopicPartition { topic: topic.clone(), index };
        match steering {
            Steering::SetPaused(indexes, is_paused) => {
                let count = view.partition_count(&topic).map_or(i32::MAX, |count| count as i32);
                if let Some(&index) = indexes.iter().find(|index| !(0..count).contains(index)) {
                    let error = Error::new(ErrorKind::UnknownTopic, "there is no such partition");
                    return promise.settle(Err(error.in_partition(&name(index))));
                }
                assignments.set_paused(indexes.into_iter().map(name), is_paused, &promise);
                promise.keep();
            }
            Steering::Place(index, worker) => self.moves.push((name(index), worker, promise)),
            Steering::CatchUp => self.catch_ups.push(CatchUp { topic, promise, since: now, behind: None }),
        }
    }

    /// Fails the calls that wait, because the runtime is stopping.
    pub(super) fn clear(&mut self) {
        self.moves.clear();
        self.catch_ups.clear();
    }

    pub(super) fn advance(
        &mut self,
        assignments: &mut Assignments,
        ends: &mut EndWatcher,
        view: &View,
        is_settled: bool,
        now: Instant,
    ) {
        for mut catch_up in std::mem::take(&mut self.catch_ups) {
            match catch_up.check(assignments, ends, view, is_settled, &self.wiring) {
                Some(outcome) => assignments.settle(catch_up.promise, outcome),
                None => self.catch_ups.push(catch_up),
            }
        }
        while is_settled && assignments.is_steady() && !self.moves.is_empty() {
            let (name, worker, promise) = self.moves.remove(0);
            let outcome = self.check_move(&name, worker, assignments);
            if outcome.is_ok() {
                assignments.move_to(&name, worker, Some(&promise), now);
            }
            assignments.settle(promise, outcome);
        }
    }

    fn check_move(&self, name: &TopicPartition, worker: usize, assignments: &Assignments) -> Result<(), Error> {
        let count = self.wiring.workers.len();
        let why = if worker >= count {
            format!("there is no worker {worker} to place it on; they are numbered from 0 to {}", count - 1)
        } else if assignments.is_closed(worker) {
            format!("it cannot be placed on stream {worker}, which is closed")
        } else if !assignments.holds(name) {
            "it cannot be placed, because this process does not own it".to_owned()
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::Usage, why).in_partition(name))
    }
}

impl CatchUp {
    /// Returns the call's outcome, once it has one.
    fn check(
        &mut self,
        assignments: &Assignments,
        ends: &mut EndWatcher,
        view: &View,
        is_settled: bool,
        wiring: &Wiring,
    ) -> Option<Result<(), Error>> {
        if self.behind.is_none() && is_settled && view.revision > 0 {
            if view.partition_count(&self.topic).is_none() {
                let why = format!("`caught_up` names topic {:?}, which this runtime does not read", self.topic);
                return Some(Err(Error::new(ErrorKind::UnknownTopic, why)));
            }
            let owned = assignments.partitions().filter(|partition| partition.name().topic == self.topic);
            self.behind = Some(owned.map(|partition| (partition.name().clone(), None)).collect());
        }
        let behind = self.behind.as_mut()?;
        behind.retain_mut(|(name, end)| {
            let Some(partition) = assignments.partition(name) else { return assignments.is_pending(name) };
            if end.is_none() {
                *end = ends.end_since(partition.id(), self.since);
                if end.is_some_and(|end| !has_reached(partition, end)) {
                    self.promise.needs(&wiring.workers[partition.worker()].thread, Some(partition));
                }
            }
            end.is_none_or(|end| !has_reached(partition, end))
        });
        behind.is_empty().then_some(Ok(()))
    }
}

/// Whether all before `end` has been delivered, and every async call for it has finished.
fn has_reached(partition: &Partition, end: i64) -> bool {
    let shared = partition.shared();
    // The log may have been truncated since, and `run.until=end` may stop short of it.
    let end = [shared.end(), shared.conductor.stop_offset.get()].into_iter().flatten().fold(end, i64::min);
    // The position is read first, because the worker notes a record as unfinished before it moves the position.
    shared.worker.position.get() >= Some(end)
        && lock(&shared.worker.oldest_call).is_none_or(|(offset, _)| offset >= end)
}
