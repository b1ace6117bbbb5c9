//! The one wake-up protocol. Any thread may notify; one thread owns the `Notify` and sleeps on it.
//!
//! A notifier first leaves its work (in a ring, a channel or a buffer pool) and then swaps the state to `NOTIFIED`.
//! The owner swaps it back before it looks for work, and can fall asleep only from `QUIET`. So the work is seen by the
//! look that follows, or it leaves the state `NOTIFIED`, or its notifier finds the owner `ASLEEP` and wakes it.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};
use std::sync::{Arc, Mutex};
use std::task::{Wake, Waker};

use crossbeam_utils::CachePadded;

use crate::sync::lock;

const QUIET: u8 = 0;
const NOTIFIED: u8 = 1;
const ASLEEP: u8 = 2;

#[derive(Debug)]
pub(crate) struct Notify {
    state: AtomicU8,
    /// A worker reads this after every record, so it has a cache line that `notify_owner` leaves alone.
    interrupted: CachePadded<AtomicBool>,
    sleeper: Mutex<Waker>,
    /// How often the owner has called `clear`. Only the owner writes it. It shows the conductor that the owner runs.
    clears: AtomicU64,
}

impl Default for Notify {
    fn default() -> Self {
        Self {
            state: AtomicU8::new(QUIET),
            interrupted: Default::default(),
            sleeper: Mutex::new(Waker::noop().clone()),
            clears: AtomicU64::new(0),
        }
    }
}

impl Notify {
    /// Says that there is work. Only the first call during a sleep costs a system call.
    pub(crate) fn notify_owner(&self) {
        let before = self.state.swap(NOTIFIED, AcqRel);
        if before == ASLEEP {
            let sleeper = lock(&self.sleeper).clone();
            sleeper.wake();
        }
    }

    /// Asks a busy worker to look for other work after the current record. It wakes nobody.
    pub(crate) fn interrupt(&self) {
        // This pairs with `clear`, which then sees any notification made before it.
        self.interrupted.store(true, Release);
    }

    #[inline(always)]
    pub(crate) fn is_interrupted(&self) -> bool {
        self.interrupted.load(Relaxed)
    }

    pub(crate) fn is_notified(&self) -> bool {
        self.state.load(Relaxed) == NOTIFIED
    }

    pub(crate) fn is_asleep(&self) -> bool {
        self.state.load(Relaxed) == ASLEEP
    }

    pub(crate) fn clears(&self) -> u64 {
        self.clears.load(Relaxed)
    }

    /// The owner calls this before it looks for work. It returns whether there was a notification since the last call.
    pub(crate) fn clear(&self) -> bool {
        self.clears.store(self.clears() + 1, Relaxed);
        if self.is_interrupted() {
            self.interrupted.swap(false, Acquire);
        }
        self.state.swap(QUIET, AcqRel) == NOTIFIED
    }

    /// The owner calls this before it sleeps. It returns true if the owner may, because the next notification will
    /// call `waker`.
    pub(crate) fn prepare_to_sleep(&self, waker: &Waker) -> bool {
        lock(&self.sleeper).clone_from(waker);
        self.state.compare_exchange(QUIET, ASLEEP, AcqRel, Acquire) != Err(NOTIFIED)
    }
}

/// A buffer pool wakes a fetcher through this.
impl Wake for Notify {
    fn wake(self: Arc<Self>) {
        self.notify_owner();
    }
}
