//! How the runtime ends: whether it is stopping, which workers have exited, and what its result will be.

use std::collections::BTreeSet;
use std::time::Instant;

use super::assignments::Assignments;
use super::{Ending, Wiring};
use crate::channel::ToWorker;
use crate::error::{Error, ErrorKind};
use crate::limits::EXIT_GRACE;

pub(super) struct Shutdown {
    wiring: Wiring,
    /// Present once the stop has begun. A worker that has not exited by then is abandoned.
    abandon_at: Option<Instant>,
    /// The first failure, which is the runtime's result.
    failure: Option<Error>,
    /// One for each worker or stream.
    exits: Vec<WorkerExit>,
}

#[derive(Default)]
struct WorkerExit {
    state: ExitState,
    /// What a stream could not commit when it closed.
    uncommitted: Option<Error>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum ExitState {
    #[default]
    Running,
    /// The worker has nothing left to do, and waits to hear the result.
    Exited,
    /// The stream closed before the others, and has heard its own result.
    Finished,
}

impl Shutdown {
    pub(super) fn new(wiring: Wiring) -> Self {
        let exits = wiring.workers.iter().map(|_| WorkerExit::default()).collect();
        Self { wiring, abandon_at: None, failure: None, exits }
    }

    pub(super) fn begin(&mut self, now: Instant) {
        self.abandon_at = Some(now + self.wiring.settings.run.drain + EXIT_GRACE);
    }

    pub(super) fn has_begun(&self) -> bool {
        self.abandon_at.is_some()
    }

    pub(super) fn record_failure(&mut self, error: Error) {
        match self.failure {
            None => self.failure = Some(error),
            Some(_) => tracing::debug!("while stopping: {error}"),
        }
    }

    pub(super) fn handle_exit(&mut self, worker: usize) {
        let exit = &mut self.exits[worker];
        if exit.state == ExitState::Running {
            exit.state = ExitState::Exited;
        }
    }

    pub(super) fn has_exited(&self, worker: usize) -> bool {
        self.exits[worker].state != ExitState::Running
    }

    /// A handover has left work uncommitted. That fails a stop, and any of its streams that were closing.
    pub(super) fn handle_uncommitted(&mut self, error: Error, closing_workers: &BTreeSet<usize>) {
        for &worker in closing_workers {
            self.exits[worker].uncommitted.get_or_insert_with(|| error.clone());
        }
        if self.has_begun() && self.failure.is_none() {
            self.failure = Some(error);
        } else {
            tracing::warn!("{error}");
        }
    }

    /// Tells each stream that has closed, and has handed over its partitions, how it ended.
    ///
    /// The last stream hears only when the group has been left, because its process may exit at once.
    pub(super) fn finish_closed_streams(&mut self, assignments: &Assignments) {
        if !self.wiring.has_streams {
            return;
        }
        let mut unfinished = self.exits.iter().filter(|exit| exit.state != ExitState::Finished).count();
        for (worker, exit) in self.exits.iter_mut().enumerate() {
            if exit.state == ExitState::Exited && unfinished > 1 && !assignments.has_any_on(worker) {
                let error = self.failure.clone().or(exit.uncommitted.take());
                self.wiring.workers[worker].sender.send(ToWorker::Finish(error.map_or(Ok(()), Err)));
                exit.state = ExitState::Finished;
                unfinished -= 1;
            }
        }
    }

    /// Gives the runtime's result once every worker has exited or has run out of time.
    pub(super) fn finish(&mut self, now: Instant) -> Option<Ending> {
        let abandon_at = self.abandon_at?;
        let straggler = self.exits.iter().position(|exit| exit.state == ExitState::Running);
        if straggler.is_some() && now < abandon_at {
            return None;
        }
        if let Some(worker) = straggler
            && !self.wiring.has_streams
        {
            let why = format!("worker {worker} did not end within run.drain.ms, and its thread was abandoned");
            match self.failure {
                Some(_) => tracing::warn!("{why}"),
                None => self.failure = Some(Error::new(ErrorKind::Stuck, why)),
            }
        }
        let exited = (0..self.exits.len()).map(|worker| self.has_exited(worker)).collect();
        Some(Ending { outcome: self.failure.take().map_or(Ok(()), Err), exited })
    }
}
