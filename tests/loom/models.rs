//! The threads' parts, written once for every copy of the source.

use std::sync::Arc;
use std::task::Wake;

use loom::sync::atomic::{AtomicBool, Ordering::Relaxed};
use loom::thread::JoinHandle;

/// Stands for a parker. It orders no memory, so the `Notify` has to.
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

        /// A worker's or a fetcher's loop: clear, look for work, and sleep if that is allowed.
        fn own(notify: &Notify, mut others: Vec<JoinHandle<()>>, mut is_done: impl FnMut() -> bool) {
            let alarm = Arc::<Alarm>::default();
            while !(notify.clear(), is_done()).1 {
                if notify.prepare_to_sleep(&Arc::clone(&alarm).into()) {
                    alarm.sleep(&mut others);
                }
            }
            others.into_iter().for_each(|other| other.join().unwrap());
        }

        pub fn two_notifiers() {
            let (notify, work) = (Arc::<Notify>::default(), Arc::<[AtomicBool; 2]>::default());
            let notifiers = [0, 1].map(|at| {
                let (notify, work) = (Arc::clone(&notify), Arc::clone(&work));
                spawn(move || {
                    work[at].store(true, Relaxed);
                    notify.notify_owner();
                })
            });
            own(&notify, notifiers.into(), || work.iter().all(|work| work.load(Relaxed)));
        }

        /// A busy worker reads its messages only when it is interrupted, and `clear` takes that flag down.
        pub fn urgent_message() {
            let (notify, message) = (Arc::<Notify>::default(), Arc::<AtomicBool>::default());
            let worker = {
                let (notify, message) = (Arc::clone(&notify), Arc::clone(&message));
                spawn(move || {
                    if notify.is_interrupted() {
                        notify.clear();
                        assert!(message.load(Relaxed), "the worker goes on without its message");
                    }
                })
            };
            message.store(true, Relaxed);
            // `interrupt` must publish the message by itself: the notification may not be seen yet.
            notify.interrupt();
            worker.join().unwrap();
        }

        /// A fetcher waits until a partition's queued bytes, which the pool's lock does not cover, have all been handled.
        pub fn credit_returns() {
            let (pool, notify) = (BufferPool::new(8 * KIB, Arc::default()), Arc::<Notify>::default());
            let partition = Partition::default();
            let mut blocks = [KIB; 2].map(|len| pool.allocate(len).unwrap());
            blocks.iter_mut().for_each(|block| block.seal(KIB, &partition));
            own(&notify, vec![spawn(move || drop(blocks))], || {
                let snapshot = pool.snapshot();
                let is_free = snapshot.runnable == 0 && partition.shared().queued_bytes.load(Relaxed) == 0;
                if !is_free {
                    pool.watch(snapshot.changes, &Arc::clone(&notify).into());
                }
                is_free
            });
            assert_eq!(pool.snapshot().used, 0);
        }

        pub fn two_waiters() {
            let pool = BufferPool::new(8 * KIB, Arc::default());
            let block = pool.allocate(KIB).unwrap();
            let fetchers = [(); 2].map(|()| {
                let (pool, notify) = (Arc::clone(&pool), Arc::<Notify>::default());
                spawn(move || {
                    let snapshot = pool.snapshot();
                    (snapshot.used > 0)
                        .then(|| pool.watch(snapshot.changes, &Arc::clone(&notify).into()))
                        .map(|()| notify)
                })
            });
            drop(block);
            for waiting in fetchers.map(|fetcher| fetcher.join().unwrap()).into_iter().flatten() {
                assert!(waiting.clear(), "a fetcher sleeps for ever");
            }
        }

        /// There is room for one of the small blocks, and one of the large may go beyond it.
        pub fn racing_allocations() {
            let pool = BufferPool::new(8 * KIB, Arc::default());
            let held = pool.allocate(5 * KIB).unwrap();
            let fetchers = [(); 2].map(|()| {
                let pool = Arc::clone(&pool);
                spawn(move || [pool.allocate(2 * KIB), pool.allocate(9 * KIB)])
            });
            let loans = fetchers.map(|fetcher| fetcher.join().unwrap());
            let lent: usize = loans.iter().flatten().flatten().map(|block| block.len()).sum();
            drop((loans, held));
            assert_eq!(lent, 11 * KIB, "too much or too little is lent beyond the budget");
            assert_eq!((pool.snapshot().used, pool.snapshot().has_oversized), (0, false));
        }
    };
}
