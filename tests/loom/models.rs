//! The threads' parts, written once for every copy of the source.

use std::sync::Arc;
use std::task::Wake;

use loom::sync::atomic::{AtomicBool, Ordering::Relaxed};
use loom::thread::JoinHandle;

/// Stands for a parker. It orders no memory, so the bell has to.
#[derive(Default)]
pub struct Alarm(AtomicBool);

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.0.swap(true, Relaxed);
    }
}

impl Alarm {
    /// Fails if the other threads all end and none has woken it.
    pub fn sleep(&self, others: &mut Vec<JoinHandle<()>>) {
        while !self.0.swap(false, Relaxed) {
            others.pop().expect("the owner sleeps for ever").join().unwrap();
        }
    }
}

macro_rules! models {
    () => {
        use std::sync::Arc;

        use loom::sync::atomic::{AtomicBool, Ordering::Relaxed};
        use loom::thread::{JoinHandle, spawn};

        use crate::limits::KIB;
        use crate::models::Alarm;
        use crate::partition::Partition;

        /// A worker's or a fetcher's loop: answer, look, and sleep if the bell allows it.
        fn own(bell: &Bell, mut others: Vec<JoinHandle<()>>, mut is_done: impl FnMut() -> bool) {
            let alarm = Arc::<Alarm>::default();
            while !(bell.answer(), is_done()).1 {
                if bell.arm(&Arc::clone(&alarm).into()) {
                    alarm.sleep(&mut others);
                }
            }
            others.into_iter().for_each(|other| other.join().unwrap());
        }

        pub fn two_ringers() {
            let (bell, work) = (Arc::<Bell>::default(), Arc::<[AtomicBool; 2]>::default());
            let ringers = [0, 1].map(|at| {
                let (bell, work) = (Arc::clone(&bell), Arc::clone(&work));
                spawn(move || {
                    work[at].store(true, Relaxed);
                    bell.ring();
                })
            });
            own(&bell, ringers.into(), || work.iter().all(|work| work.load(Relaxed)));
        }

        /// A busy worker reads its mail only when the bell wants attention, and `answer` takes that flag down.
        pub fn urgent_mail() {
            let (bell, mail) = (Arc::<Bell>::default(), Arc::<AtomicBool>::default());
            let worker = {
                let (bell, mail) = (Arc::clone(&bell), Arc::clone(&mail));
                spawn(move || {
                    if bell.wants_attention() {
                        bell.answer();
                        assert!(mail.load(Relaxed), "the worker goes on without its mail");
                    }
                })
            };
            mail.store(true, Relaxed);
            // `call_attention` must publish the mail by itself: the ring may not be seen yet.
            bell.call_attention();
            worker.join().unwrap();
        }

        /// A fetcher waits until a partition's queued bytes, which the books do not hold, have all been handled.
        pub fn credit_returns() {
            let (account, bell) = (Account::new(8 * KIB, Arc::default()), Arc::<Bell>::default());
            let partition = Partition::default();
            let mut blocks = [KIB; 2].map(|len| account.lend(len).unwrap());
            blocks.iter_mut().for_each(|block| block.seal(KIB, &partition));
            own(&bell, vec![spawn(move || drop(blocks))], || {
                let room = account.room();
                let is_free = room.runnable == 0 && partition.gauges().queued.load(Relaxed) == 0;
                if !is_free {
                    account.watch(room.changes, &bell);
                }
                is_free
            });
            assert_eq!(account.room().used, 0);
        }

        pub fn two_waiters() {
            let account = Account::new(8 * KIB, Arc::default());
            let block = account.lend(KIB).unwrap();
            let fetchers = [(); 2].map(|()| {
                let (account, bell) = (Arc::clone(&account), Arc::<Bell>::default());
                spawn(move || {
                    let room = account.room();
                    (room.used > 0).then(|| account.watch(room.changes, &bell)).map(|()| bell)
                })
            });
            drop(block);
            for waiting in fetchers.map(|fetcher| fetcher.join().unwrap()).into_iter().flatten() {
                assert!(waiting.answer(), "a fetcher sleeps for ever");
            }
        }

        /// There is room for one of the small blocks, and one of the large may go beyond it.
        pub fn racing_loans() {
            let account = Account::new(8 * KIB, Arc::default());
            let held = account.lend(5 * KIB).unwrap();
            let fetchers = [(); 2].map(|()| {
                let account = Arc::clone(&account);
                spawn(move || [account.lend(2 * KIB), account.lend(9 * KIB)])
            });
            let loans = fetchers.map(|fetcher| fetcher.join().unwrap());
            let lent: usize = loans.iter().flatten().flatten().map(|block| block.len()).sum();
            drop((loans, held));
            assert_eq!(lent, 11 * KIB, "too much or too little is lent beyond the share");
            assert_eq!((account.room().used, account.room().has_oversized), (0, false));
        }
    };
}
