//! Checks `Notify` and `BufferPool` under loom: `cargo test --manifest-path tests/loom/Cargo.toml`.
//! It tries every schedule with up to three preemptions, or as many as `LOOM_MAX_PREEMPTIONS` says.
//!
//! It is a crate of its own so that the library is not built again, and gains no feature through loom's dependencies.
#![cfg(test)]
#![allow(dead_code, unused_imports, reason = "the models use only part of what they include")]

#[macro_use]
mod models;

#[path = "../../src/memory/budget.rs"]
mod budget;

#[path = "../../src/limits.rs"]
#[allow(unexpected_cfgs)]
mod limits;

#[path = "../../src/memory/storage.rs"]
mod storage;

include!(concat!(env!("OUT_DIR"), "/rings.rs"));

// What the two files import from the rest of the library.

mod loom_sync {
    pub use loom::sync::{Mutex, atomic};
    pub use std::sync::Arc;
}

mod metrics {
    #[derive(Default)]
    pub struct WorkerGauges {
        pub memory_used: std::sync::atomic::AtomicUsize,
        pub discarded_bytes: std::sync::atomic::AtomicU64,
    }
}

mod sync {
    use loom::sync::{Mutex, MutexGuard};

    pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
        mutex.lock().unwrap()
    }
}

mod partition {
    #[derive(Clone, Default)]
    pub struct Partition(std::sync::Arc<SharedState>);

    #[derive(Default)]
    pub struct SharedState {
        pub queued_bytes: loom::sync::atomic::AtomicUsize,
    }

    impl Partition {
        pub fn shared(&self) -> &SharedState {
            &self.0
        }
    }
}

macro_rules! tests {
    ($($(#[$expectation:meta])? $name:ident: $model:expr;)*) => {$(
        #[test]
        $(#[$expectation])?
        fn $name() {
            let mut checker = loom::model::Builder::new();
            checker.preemption_bound.get_or_insert(3);
            checker.check($model);
        }
    )*};
}

tests! {
    a_sleeper_misses_no_work: real::two_notifiers;
    an_interrupt_finds_the_message_that_came_with_it: real::urgent_message;
    returned_credit_wakes_a_fetcher: real::credit_returns;
    one_return_wakes_every_waiting_fetcher: real::two_waiters;
    racing_fetchers_stay_within_the_budget: real::racing_allocations;

    #[should_panic = "sleeps for ever"]
    a_notification_that_publishes_nothing_is_caught: relaxed_notify::two_notifiers;
    #[should_panic = "sleeps for ever"]
    sleeping_without_a_last_look_is_caught: blind_sleep::two_notifiers;
    #[should_panic = "without its message"]
    an_interrupt_that_outruns_its_message_is_caught: relaxed_interrupt::urgent_message;
    #[should_panic = "sleeps for ever"]
    a_watch_that_ignores_earlier_credit_is_caught: late_watch::credit_returns;
    #[should_panic = "beyond the budget"]
    a_second_oversized_block_is_caught: second_oversized::racing_allocations;
}
