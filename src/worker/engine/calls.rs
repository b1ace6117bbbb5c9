//! The calls other than `record`: when each is due, and what follows from it.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::Engine;
use crate::channel::{Origin, Promise, ToConductor};
use crate::error::{Error, ErrorKind};
use crate::partition::{Partition, Revoke};
use crate::worker::Context;
use crate::worker::queue::Phase;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::worker) enum Call {
    Assigned,
    Flush,
    Revoked(Revoke),
    Idle,
}

impl Call {
    pub(in crate::worker) fn name(self) -> &'static str {
        match self {
            Self::Assigned => "assigned",
            Self::Flush => "flush",
            Self::Revoked(_) => "revoked",
            Self::Idle => "idle",
        }
    }
}

pub(super) struct Task {
    pub call: Call,
    pub partitions: Vec<Partition>,
    pub promises: Vec<Promise>,
    pub attempt: u32,
    pub not_before: Option<Instant>,
}

impl Task {
    pub(super) fn new(call: Call, partitions: Vec<Partition>) -> Self {
        Self { call, partitions, promises: Vec::new(), attempt: 1, not_before: None }
    }

    pub(super) fn names(&self, partition: &Partition) -> bool {
        self.partitions.contains(partition)
    }
}

impl Engine {
    pub(super) fn plan_flush(&mut self) {
        if !self.agenda.iter().any(|task| task.call == Call::Flush) {
            self.agenda.push_back(Task::new(Call::Flush, Vec::new()));
        }
    }

    pub(in crate::worker) fn is_in_call(&self) -> bool {
        self.current.is_some()
    }

    /// Starts the call that [`Engine::next`] announced, and gives its arguments.
    pub(in crate::worker) fn begin_call(&mut self) -> (Call, &[Partition], Context<'_>) {
        let task = self.current.insert(self.agenda.pop_front().expect("a call is begun only when one is due"));
        self.desk.attempt = task.attempt;
        if task.call == Call::Flush {
            let moved = self.touched.iter().filter_map(|ownership| self.queues.get(ownership));
            self.spans.extend(moved.filter(|queue| queue.phase != Phase::Lost).flat_map(|queue| queue.spans()));
        }
        (task.call, &task.partitions, Context { desk: &mut self.desk, spans: &self.spans })
    }

    /// Ends the current call. `made` is false if it failed for good, or there was no handler left to make it on.
    pub(in crate::worker) fn end_call(&mut self, made: bool, now: Instant) {
        if !made {
            self.desk.requests.clear();
        }
        let is_flush = self.current.as_ref().is_some_and(|task| task.call == Call::Flush);
        // A seek made in `flush` must not become part of what that flush covered.
        if is_flush && made {
            self.apply_holds(now);
            self.flushed(now);
        }
        self.apply_requests(now);
        self.spans.clear();
        let Some(task) = self.current.take() else { return };
        for ownership in task.partitions.iter().map(Partition::id) {
            let Some(queue) = self.queues.get_mut(&ownership) else { continue };
            match (task.call, queue.phase) {
                (Call::Assigned, Phase::Assigning(start)) if made => {
                    queue.phase = Phase::Active;
                    self.read_from(ownership, Origin::Start(start));
                    self.review(ownership, now);
                }
                (Call::Revoked(_), Phase::Lost) => self.release(ownership, None),
                (Call::Revoked(_), _) => {
                    queue.phase = Phase::Releasing;
                    self.publish(ownership, now);
                }
                _ => {}
            }
        }
        task.promises.into_iter().filter(|_| made).for_each(Promise::keep);
    }

    /// Puts the current call back, to be made again at `time`. Nothing is delivered meanwhile.
    pub(in crate::worker) fn retry_call(&mut self, time: Instant) {
        self.desk.requests.clear();
        self.spans.clear();
        self.wiring.gauges.retries.fetch_add(1, Relaxed);
        if let Some(task) = self.current.take() {
            self.agenda.push_front(Task { attempt: task.attempt.saturating_add(1), not_before: Some(time), ..task });
        }
    }

    /// All that has been delivered is safe, except what open `Ack`s hold.
    pub(super) fn flushed(&mut self, now: Instant) {
        if self.flushes_itself {
            self.flush_due = now + self.wiring.settings.run.flush;
        }
        self.check_ack_waits(now);
        for ownership in std::mem::take(&mut self.touched) {
            if let Some(queue) = self.queues.get_mut(&ownership) {
                queue.touched = false;
                queue.flushed();
                self.publish(ownership, now);
                self.review(ownership, now);
            }
        }
    }

    /// A stream's flush. The promise is kept once Kafka has stored the result.
    pub(in crate::worker) fn commit(&mut self, promise: Promise, now: Instant) {
        self.catch_up(now);
        let mut moved = self.touched.iter().filter_map(|ownership| self.queues.get(ownership));
        if let Some(queue) = moved.find(|queue| queue.phase == Phase::Lost) {
            let error = Error::new(ErrorKind::Uncommitted, "the partition was lost before this commit");
            promise.fork().settle(Err(error.in_partition(queue.partition.name())));
        }
        self.flushed(now);
        self.report_done();
        self.tell(ToConductor::Commit(self.wiring.index, promise));
        // A conductor that ends says so first and empties its mailbox second: it finds this commit, or we find that.
        self.catch_up(now);
        self.report_done();
        self.notify().interrupt(); // The mail just read may have put a call before the next record.
    }
}
