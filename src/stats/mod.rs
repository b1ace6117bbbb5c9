//! What the threads count and time, and the snapshot that users read.

mod board;
mod gauges;
pub mod status;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub(crate) use board::Board;
pub(crate) use gauges::{BrokerGauges, PartitionGauges, Timing, WorkerGauges};

/// Locks a mutex whose contents stay whole through a panic. A panic stops the runtime by its own route.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
