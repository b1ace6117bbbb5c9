//! Checks `src/ring/{bell,account}.rs` under loom: `cargo test --manifest-path tests/loom/Cargo.toml`.
//! It tries every schedule with up to three preemptions, or as many as `LOOM_MAX_PREEMPTIONS` says.
//!
//! It is a crate of its own so that the library is not built again, and gains no feature through loom's dependencies.
#![cfg(test)]
#![allow(dead_code, unused_imports, reason = "the models use only part of what they include")]

#[macro_use]
mod models;

#[path = "../../src/fetch/room.rs"]
mod room;

#[path = "../../src/limits.rs"]
#[allow(unexpected_cfgs)]
mod limits;

include!(concat!(env!("OUT_DIR"), "/rings.rs"));

// What the two files import from the rest of the library.

mod sync {
    pub use loom::sync::{Mutex, atomic};
    pub use std::sync::Arc;
}

mod fetch {
    pub(crate) use crate::room::Room;
}

mod stats {
    use loom::sync::{Mutex, MutexGuard};

    #[derive(Default)]
    pub struct WorkerGauges {
        pub memory_used: std::sync::atomic::AtomicUsize,
    }

    pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
        mutex.lock().unwrap()
    }
}

mod partition {
    #[derive(Clone, Default)]
    pub struct Partition(std::sync::Arc<Gauges>);

    #[derive(Default)]
    pub struct Gauges {
        pub queued: loom::sync::atomic::AtomicUsize,
    }

    impl Partition {
        pub fn gauges(&self) -> &Gauges {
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
    a_sleeper_misses_no_work: real::two_ringers;
    attention_finds_the_mail_that_came_with_it: real::urgent_mail;
    returned_credit_wakes_a_fetcher: real::credit_returns;
    one_return_wakes_every_waiting_fetcher: real::two_waiters;
    racing_fetchers_stay_within_the_share: real::racing_loans;

    #[should_panic = "sleeps for ever"]
    a_ring_that_publishes_nothing_is_caught: relaxed_ring::two_ringers;
    #[should_panic = "sleeps for ever"]
    sleeping_without_a_last_look_is_caught: blind_sleep::two_ringers;
    #[should_panic = "without its mail"]
    attention_that_outruns_its_mail_is_caught: relaxed_attention::urgent_mail;
    #[should_panic = "sleeps for ever"]
    a_watch_that_ignores_earlier_credit_is_caught: late_watch::credit_returns;
    #[should_panic = "beyond the share"]
    a_second_oversized_block_is_caught: second_oversized::racing_loans;
}
