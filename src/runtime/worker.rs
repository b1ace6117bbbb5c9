//! A worker's thread, and what its handler's factory is told.

use std::sync::Arc;

use super::Handle;
use super::pinning::PinnedWorkers;
use crate::channel::ToConductor;
use crate::config::Config;
use crate::error::{Error, ErrorKind, catch};
use crate::metrics::WorkerGauges;
use crate::worker::{DeadLetterWriter, Engine, Failure, Handler, Runner};

/// The worker that a handler is being built for.
#[derive(Debug)]
pub struct Worker {
    pub(super) index: usize,
    pub(super) count: usize,
    pub(super) config: Arc<Config>,
    pub(super) handle: Handle,
}

impl Worker {
    /// Its number, from 0.
    pub fn index(&self) -> usize {
        self.index
    }

    /// How many workers there are.
    pub fn count(&self) -> usize {
        self.count
    }

    /// The configuration, in which `app.*` is the handler's own.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// A way to steer the runtime from the handler.
    pub fn handle(&self) -> Handle {
        self.handle.clone()
    }

    /// The body of the thread.
    pub(super) fn work<H: Handler>(
        self,
        engine: Engine,
        gauges: &Arc<WorkerGauges>,
        core: Option<usize>,
        pinned: &PinnedWorkers,
        make: &impl Fn(&Self) -> Result<H, Failure>,
        dead_letters: Option<DeadLetterWriter>,
    ) {
        engine.claim_thread();
        let failed = |failure: Failure| {
            Error::new(ErrorKind::Handler, "cannot build the handler").caused_by(failure.into_parts().0)
        };
        let handler = catch("building the handler", || make(&self)).and_then(|made| made.map_err(failed));
        self.pin_and_run(gauges, core, pinned, || Runner::new(engine, handler, dead_letters).run());
    }

    pub(super) fn pin_and_run(
        &self,
        gauges: &Arc<WorkerGauges>,
        core: Option<usize>,
        pinned: &PinnedWorkers,
        run: impl FnOnce(),
    ) {
        let mut pinned_to = None;
        if let Some(id) = core {
            let is_pinned = core_affinity::set_for_current(core_affinity::CoreId { id });
            if is_pinned {
                pinned_to = Some(id);
                gauges.core.set(id as i64);
            } else {
                tracing::warn!("worker {} could not be pinned to core {id}, and runs unpinned", self.index);
            }
        }
        let _registration = pinned.register(self.index, pinned_to, gauges);
        let outcome = catch("a worker", run);
        if let Err(panic) = outcome {
            self.handle.status.lock().thread_died = true;
            self.handle.conductor.send(ToConductor::Failed(panic));
            self.handle.conductor.send(ToConductor::Exited(self.index));
        }
    }
}
