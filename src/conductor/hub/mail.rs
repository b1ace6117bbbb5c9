//! Messages from handles, workers and fetchers.

use std::time::Instant;

use super::Hub;
use crate::channel::{Promise, Return, ToConductor};
use crate::conductor::calls::Call;
use crate::error::{Error, ErrorKind};
use crate::partition::{OwnershipId, Partition};
use crate::sync::lock;

impl Hub {
    pub(crate) fn handle_message(&mut self, message: ToConductor, now: Instant) {
        match message {
            ToConductor::Assign { .. } if self.stop.is_some() => {}
            ToConductor::Assign { topic, indexes, from, promise } => {
                self.awaits_assign = false;
                self.calls.0.push_back(Call { topic, indexes, from: Some(from), promise, since: now });
            }
            ToConductor::Unassign { topic, indexes, promise } => {
                self.calls.0.push_back(Call { topic, indexes, from: None, promise, since: now });
            }
            ToConductor::Stop => self.begin_stop(now),

            ToConductor::Read(ownership, generation, origin) => {
                self.assignments.handle_read(ownership);
                self.router.handle_read(ownership, generation, origin);
            }
            ToConductor::Done(partitions) => {
                partitions.iter().for_each(|partition| self.committer.collect(partition.id()))
            }
            ToConductor::Commit(worker, promise) => self.handle_commit(worker, promise, now),
            ToConductor::Ended(ownership) => self.assignments.handle_end(ownership, None),
            ToConductor::Broken(ownership, error) => self.handle_broken(ownership, error),
            ToConductor::Released(ownership, done) => {
                self.committer.collect(ownership);
                self.assignments.handle_released(ownership, done);
            }
            ToConductor::Close(worker) if self.assignments.is_closed(worker) => {}
            ToConductor::Close(_) if self.assignments.open_workers() == 1 => self.begin_stop(now),
            ToConductor::Close(worker) => self.assignments.close(worker, true, now),
            ToConductor::Exited(worker) => self.exits[worker].has_exited = true,

            ToConductor::Returned(cursor, why) => {
                if let Return::Refused(_, Some((leader, epoch))) = why {
                    self.metadata.handle_hint(cursor.partition.name(), leader, epoch);
                }
                self.router.handle_return(cursor, why, now);
            }
            ToConductor::Endpoints(endpoints) => {
                self.metadata.handle_endpoints(endpoints);
                self.is_view_new = true;
            }
            ToConductor::Unreachable(broker, error) => self.report.note_unreachable(broker, error, now),
            ToConductor::Listed(specs) => self.listing.handle_file(specs),
            ToConductor::Failed(error) => self.fail(error, now),
        }
    }

    fn handle_broken(&mut self, ownership: OwnershipId, error: Error) {
        self.assignments.handle_end(ownership, Some(error));
        self.report.hurry();
    }

    fn handle_commit(&mut self, worker: usize, promise: Promise, now: Instant) {
        // The stream made this commit before it heard of the loss.
        let mut lost = self.assignments.lost().filter(|partition| partition.worker() == worker);
        let is_unstored = |partition: &&Partition| {
            let shared = partition.shared();
            let done = lock(&shared.worker.watermark).map(|(done, _)| done.offset);
            self.wiring.settings.run.commit.covers(partition.topic())
                && done.is_some()
                && done != shared.conductor.committed.get()
        };
        match lost.find(is_unstored) {
            Some(partition) => {
                let error = Error::new(ErrorKind::Uncommitted, "the partition was lost before this commit");
                promise.settle(Err(error.in_partition(partition.name())));
            }
            None => self.committer.watch(worker, promise, now),
        }
    }
}
