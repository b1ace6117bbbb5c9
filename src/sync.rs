//! Small pieces for values that several threads share.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks a mutex whose contents stay whole through a panic. A panic stops the runtime by its own route.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A number that is never negative and may not be known yet, such as an offset. It orders no other memory.
#[derive(Debug)]
pub(crate) struct AtomicOptional(AtomicI64);

const UNKNOWN: i64 = -1;

impl Default for AtomicOptional {
    fn default() -> Self {
        Self(AtomicI64::new(UNKNOWN))
    }
}

impl AtomicOptional {
    pub(crate) fn get(&self) -> Option<i64> {
        Some(self.0.load(Relaxed)).filter(|value| *value >= 0)
    }

    pub(crate) fn set(&self, value: i64) {
        self.0.store(value, Relaxed);
    }

    pub(crate) fn clear(&self) {
        self.set(UNKNOWN);
    }
}
