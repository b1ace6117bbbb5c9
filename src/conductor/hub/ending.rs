//! How the runtime stops: drain, commit, leave, all against one deadline.

use std::collections::BTreeSet;
use std::time::Instant;

use super::Hub;
use crate::channel::ToWorker;
use crate::conductor::Ending;
use crate::error::{Error, ErrorKind};
use crate::group::Member;
use crate::limits::{EXIT_GRACE, FIRST_CONTACT};

#[derive(Clone, Copy)]
pub(super) struct Stop {
    /// A worker that has not exited by then is abandoned.
    abandon_at: Instant,
}

/// One worker's or stream's way out.
#[derive(Default)]
pub(super) struct Exit {
    pub has_exited: bool,
    /// A stream has been told how it ended.
    is_told: bool,
    /// What a closing stream could not commit.
    error: Option<Error>,
}

impl Hub {
    /// The first failure is the runtime's result.
    pub(super) fn fail(&mut self, error: Error, now: Instant) {
        match &self.failure {
            None => self.failure = Some(error),
            Some(_) => tracing::debug!("while stopping: {error}"),
        }
        self.begin_stop(now);
    }

    pub(super) fn begin_stop(&mut self, now: Instant) {
        if self.stop.is_some() {
            return;
        }
        self.stop = Some(Stop { abandon_at: now + self.wiring.settings.run.drain + EXIT_GRACE });
        self.failure = self.failure.take().or_else(|| self.assignments.broken().next().cloned());
        self.member.iter_mut().for_each(Member::begin_stop);
        self.calls.0.retain(|call| call.from.is_none());
        (0..self.exits.len()).for_each(|worker| self.assignments.close(worker, false, now));
    }

    pub(super) fn report_uncommitted(&mut self, error: Error, workers: &BTreeSet<usize>) {
        for &worker in workers.iter().filter(|worker| self.assignments.is_closed(**worker)) {
            self.exits[worker].error.get_or_insert_with(|| error.clone());
        }
        if self.stop.is_some() && self.failure.is_none() {
            self.failure = Some(error);
        } else {
            tracing::warn!("{error}");
        }
    }

    /// Stops under `run.until=end`, at the end or when it cannot be reached.
    pub(super) fn check_end(&mut self, now: Instant) {
        if !self.wiring.settings.run.until_end || self.stop.is_some() {
            return;
        }
        if self.is_settled() && self.assignments.is_at_end() {
            self.begin_stop(now);
        } else if let Some(obstacle) = self.listing.obstacle(now) {
            self.fail(obstacle.clone(), now);
        } else if self.contacts.cut_off_since().is_some_and(|since| now >= since + FIRST_CONTACT) {
            self.fail(self.contacts.unreachable(), now);
        }
    }

    pub(super) fn wind_down(&mut self, now: Instant) {
        if let Some(member) = self.member.as_mut().filter(|_| self.stop.is_some() && self.assignments.is_empty()) {
            member.leave(now);
        }
        // The last stream hears only when the group has been left, because its process may exit at once.
        for worker in 0..self.exits.len() {
            let exit = &self.exits[worker];
            if self.wiring.has_streams
                && (exit.has_exited && !exit.is_told)
                && self.exits.iter().filter(|exit| !exit.is_told).count() > 1
                && !self.assignments.has_any_on(worker)
            {
                let error = self.failure.clone().or(exit.error.clone());
                self.wiring.workers[worker].sender.send(ToWorker::Finish(error.map_or(Ok(()), Err)));
                self.exits[worker].is_told = true;
            }
        }
    }

    pub(crate) fn ending(&mut self, now: Instant) -> Option<Ending> {
        let stop = self.stop?;
        let straggler = self.exits.iter().position(|exit| !exit.has_exited);
        let has_left = self.assignments.is_empty() && self.member.as_ref().is_none_or(Member::has_left);
        if !has_left || (straggler.is_some() && now < stop.abandon_at) {
            return None;
        }
        if let Some(worker) = straggler.filter(|_| !self.wiring.has_streams) {
            let why = format!("worker {worker} did not end within run.drain.ms, and its thread was abandoned");
            match self.failure {
                Some(_) => tracing::warn!("{why}"),
                None => self.failure = Some(Error::new(ErrorKind::Stuck, why)),
            }
        }
        self.report.hurry();
        self.publish(now);
        let exited = self.exits.iter().map(|exit| exit.has_exited).collect();
        Some(Ending { outcome: self.failure.take().map_or(Ok(()), Err), exited })
    }
}
