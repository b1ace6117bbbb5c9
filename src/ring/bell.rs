//! The one wake-up protocol. Any thread rings; one thread owns the bell and sleeps on it.
//!
//! A ringer first leaves its work (in a ring, a channel or an account) and then swaps the state to `RUNG`. The owner
//! swaps it back before it looks for work, and can fall asleep only from `QUIET`. So work is either seen by the look
//! that follows, or leaves the state `RUNG`, or finds the owner `ASLEEP` and wakes it.

use std::sync::Mutex;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};
use std::task::Waker;

use crossbeam_utils::CachePadded;

use crate::stats::lock;

const QUIET: u8 = 0;
const RUNG: u8 = 1;
const ASLEEP: u8 = 2;

#[derive(Debug)]
pub(crate) struct Bell {
    state: AtomicU8,
    /// A worker reads this after every record, so it has a cache line that ringing leaves alone.
    attention: CachePadded<AtomicBool>,
    sleeper: Mutex<Waker>,
    /// Written only by the owner. It shows the conductor that the owner is not stuck.
    answers: AtomicU64,
}

impl Default for Bell {
    fn default() -> Self {
        Self {
            state: AtomicU8::new(QUIET),
            attention: Default::default(),
            sleeper: Mutex::new(Waker::noop().clone()),
            answers: AtomicU64::new(0),
        }
    }
}

impl Bell {
    /// Says that there is work. Only the first ring of a sleep costs a system call.
    pub(crate) fn ring(&self) {
        if self.state.swap(RUNG, AcqRel) == ASLEEP {
            let sleeper = lock(&self.sleeper).clone();
            sleeper.wake();
        }
    }

    /// Asks a busy worker to look up after the current record. It wakes nobody.
    pub(crate) fn call_attention(&self) {
        self.attention.store(true, Release); // Pairs with `answer`, which then sees any ring made before this.
    }

    #[inline(always)]
    pub(crate) fn wants_attention(&self) -> bool {
        self.attention.load(Relaxed)
    }

    pub(crate) fn is_rung(&self) -> bool {
        self.state.load(Relaxed) == RUNG
    }

    pub(crate) fn is_asleep(&self) -> bool {
        self.state.load(Relaxed) == ASLEEP
    }

    pub(crate) fn answers(&self) -> u64 {
        self.answers.load(Relaxed)
    }

    /// For the owner, before it looks for work: whether the bell was rung since the last answer.
    pub(crate) fn answer(&self) -> bool {
        self.answers.store(self.answers() + 1, Relaxed);
        if self.wants_attention() {
            self.attention.swap(false, Acquire);
        }
        self.state.swap(QUIET, AcqRel) == RUNG
    }

    /// For the owner: true if it may sleep, because the next ring will call `waker`.
    pub(crate) fn arm(&self, waker: &Waker) -> bool {
        lock(&self.sleeper).clone_from(waker);
        self.state.compare_exchange(QUIET, ASLEEP, AcqRel, Acquire) != Err(RUNG)
    }
}
