//! Messages from handles, workers and fetchers.

use std::time::Instant;

use super::Hub;
use crate::conductor::calls::Call;
use crate::error::{Error, ErrorKind};
use crate::fetch::Return;
use crate::partition::{Partition, Slot};
use crate::pending::Promise;
use crate::ring::ToConductor;
use crate::stats::lock;

impl Hub {
    pub(in crate::conductor) fn handle_message(&mut self, message: ToConductor, now: Instant) {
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

            ToConductor::Read(slot, generation, origin) => {
                self.roster.handle_read(slot);
                self.router.handle_read(slot, generation, origin);
            }
            ToConductor::Done(partitions) => {
                partitions.iter().for_each(|partition| self.committer.collect(partition.slot()))
            }
            ToConductor::Commit(worker, promise) => self.handle_commit(worker, promise, now),
            ToConductor::Ended(slot) => self.roster.handle_end(slot, None),
            ToConductor::Broken(slot, error) => self.handle_broken(slot, error),
            ToConductor::Released(slot, done) => {
                self.committer.collect(slot);
                self.roster.handle_released(slot, done);
            }
            ToConductor::Close(worker) if self.roster.is_closed(worker) => {}
            ToConductor::Close(_) if self.roster.open_workers() == 1 => self.begin_stop(now),
            ToConductor::Close(worker) => self.roster.close(worker, true, now),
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

    fn handle_broken(&mut self, slot: Slot, error: Error) {
        self.roster.handle_end(slot, Some(error));
        self.report.hurry();
    }

    fn handle_commit(&mut self, worker: usize, promise: Promise, now: Instant) {
        // The stream made this commit before it heard of the loss.
        let mut lost = self.roster.lost().filter(|partition| partition.worker() == worker);
        let is_unstored = |partition: &&Partition| {
            let gauges = partition.gauges();
            let done = lock(&gauges.done).map(|(done, _)| done.offset);
            self.wiring.settings.run.commit.covers(partition.topic())
                && done.is_some()
                && done != gauges.committed.get()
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
