//! Steering and watching a runtime from any thread.

use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use crate::channel::{Pending, Promise, Sender, Started, ToConductor};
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

    /// Begins a clean stop: delivery ends, handlers flush, and what is done is committed, all within `run.drain.ms`.
    pub fn stop(&self) {
        self.conductor.send(ToConductor::Stop);
    }

    /// What the runtime is doing now.
    pub fn status(&self) -> Status {
        self.status.status(Instant::now())
    }

    fn call(&self, name: &str, topic: &str, message: impl FnOnce(TopicName, Promise) -> ToConductor) -> Pending {
        let (promise, pending) = Pending::new(&self.started);
        if self.is_member {
            let why = format!(
                "`Handle::{name}` cannot be used in a group, whose coordinator assigns the partitions; \
                 set run.partitions instead of run.topics or run.pattern"
            );
            promise.settle(Err(Error::new(ErrorKind::Usage, why)));
        } else {
            match crate::config::topic_name(topic) {
                Ok(topic) => self.conductor.send(message(topic, promise)),
                Err(why) => promise.settle(Err(Error::new(ErrorKind::Usage, why))),
            }
        }
        pending
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handle").finish_non_exhaustive()
    }
}
