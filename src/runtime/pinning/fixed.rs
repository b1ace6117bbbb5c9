//! Stands in for the monitor on systems that do not report the load on each core. Workers stay where they were pinned.

use std::sync::Arc;

use crossbeam_channel::Receiver;

use super::Machine;
use crate::metrics::WorkerGauges;

#[derive(Clone, Default)]
pub(in crate::runtime) struct PinnedWorkers(());

impl PinnedWorkers {
    pub(in crate::runtime) fn register(
        &self,
        _index: usize,
        _core: Option<usize>,
        _gauges: &Arc<WorkerGauges>,
    ) -> &Self {
        self
    }

    pub(in crate::runtime) fn monitor(&self, _machine: &Machine, _running: &Receiver<()>) {}
}
