//! Steering and watching a runtime from any thread.

use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use crate::channel::{Pending, Promise, Sender, Started, Steering, ToConductor};
use crate::error::{Error, ErrorKind};
use crate::ids::TopicName;
use crate::metrics::StatusCell;
use crate::metrics::status::Status;
use crate::partition::Start;

/// Steers and watches a runtime from any thread. No call blocks, and one made before the runtime starts is queued.
///
/// ```no_run
/// use pinlane::{Config, Runtime, Start, handler_fn};
///
/// let runtime = Runtime::new(Config::new().set("bootstrap.servers", "localhost:9092"))?;
/// let handle = runtime.handle();
/// let running = std::thread::spawn(|| runtime.run(|_| Ok(handler_fn(|_| Ok(())))));
/// handle.assign("orders", &[0, 1], Start::Earliest).wait()?;
/// handle.unassign("orders", &[1]).wait()?;
/// handle.stop();
/// running.join().expect("`run` does not panic")?;
/// # Ok::<(), pinlane::Error>(())
/// ```
#[derive(Clone)]
pub struct Handle {
    pub(super) conductor: Sender<ToConductor>,
    pub(super) status: Arc<StatusCell>,
    pub(super) started: Started,
    pub(super) is_member: bool,
}

impl Handle {
    /// Takes these partitions on. It completes once [`Handler::assigned`](crate::Handler::assigned) has returned for
    /// them; with streams, once each has its stream.
    ///
    /// For a partition that is owned already, [`Start::Committed`] changes nothing and any other start is a seek. It
    /// fails if a partition does not exist, and in a group, where the coordinator assigns. An offset that proves
    /// to lie outside the log stops the runtime, as in [`Context::seek`](crate::Context::seek).
    pub fn assign(&self, topic: &str, partitions: &[i32], from: Start) -> Pending {
        if let Start::Offset(offset @ ..0) = from {
            let (promise, pending) = Pending::new(&self.started);
            promise.settle(Err(Error::new(ErrorKind::Offset, format!("an offset cannot be negative: {offset}"))));
            return pending;
        }
        self.call("assign", topic, |topic, promise| ToConductor::Assign {
            topic,
            indexes: partitions.to_vec(),
            from,
            promise,
        })
    }

    /// Gives these partitions up cleanly. It completes after their last commit, when another process may take them.
    /// One that is not owned is passed over.
    pub fn unassign(&self, topic: &str, partitions: &[i32]) -> Pending {
        self.call("unassign", topic, |topic, promise| ToConductor::Unassign {
            topic,
            indexes: partitions.to_vec(),
            promise,
        })
    }

    /// Delivers no more of these partitions until [`resume`](Self::resume). It completes when no further call will
    /// start; async calls that are running go on.
    ///
    /// The pause outlasts rebalances, and also holds for a partition that this process is given later.
    pub fn pause(&self, topic: &str, partitions: &[i32]) -> Pending {
        self.steer(topic, Steering::SetPaused(partitions.to_vec(), true))
    }

    /// Ends a [`pause`](Self::pause), or one that a handler made with [`Context::pause`](crate::Context::pause).
    pub fn resume(&self, topic: &str, partitions: &[i32]) -> Pending {
        self.steer(topic, Steering::SetPaused(partitions.to_vec(), false))
    }

    /// Moves an owned partition to this worker or stream, without a rebalance. The old handler sees a clean revocation,
    /// and the call completes once the new one's `assigned` has returned. With `run.copartition`, the partitions of
    /// that number in all topics move.
    ///
    /// It waits for the assignment to settle, and then fails if the partition is not owned or there is no such worker.
    pub fn place(&self, topic: &str, partition: i32, worker: usize) -> Pending {
        self.steer(topic, Steering::Place(partition, worker))
    }

    /// Completes once all that was written to this process's partitions of the topic before this call has been
    /// delivered. With an async handler, those calls have also finished.
    ///
    /// It waits for the assignment to settle, and then fails if the runtime does not read the topic. It does not wait
    /// for a partition that is revoked meanwhile.
    pub fn caught_up(&self, topic: &str) -> Pending {
        self.steer(topic, Steering::CatchUp)
    }

    /// Begins a clean stop: delivery ends, handlers flush, and what is done is committed, all within `run.drain.ms`.
    pub fn stop(&self) {
        self.conductor.send(ToConductor::Stop);
    }

    /// What the runtime is doing now.
    pub fn status(&self) -> Status {
        self.status.status(Instant::now())
    }

    /// Makes a call that only a process outside a group may make.
    fn call(&self, name: &str, topic: &str, message: impl FnOnce(TopicName, Promise) -> ToConductor) -> Pending {
        if !self.is_member {
            return self.send(topic, message);
        }
        let why = format!(
            "`Handle::{name}` cannot be used in a group, whose coordinator assigns the partitions; \
             set run.partitions instead of run.topics or run.pattern"
        );
        let (promise, pending) = Pending::new(&self.started);
        promise.settle(Err(Error::new(ErrorKind::Usage, why)));
        pending
    }

    fn steer(&self, topic: &str, steering: Steering) -> Pending {
        self.send(topic, |topic, promise| ToConductor::Steer(topic, steering, promise))
    }

    fn send(&self, topic: &str, message: impl FnOnce(TopicName, Promise) -> ToConductor) -> Pending {
        let (promise, pending) = Pending::new(&self.started);
        match crate::config::topic_name(topic) {
            Ok(topic) => self.conductor.send(message(topic, promise)),
            Err(why) => promise.settle(Err(Error::new(ErrorKind::Usage, why))),
        }
        pending
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handle").finish_non_exhaustive()
    }
}
