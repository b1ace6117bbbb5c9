//! How a worker's thread waits to be notified.

use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::Instant;

use crossbeam_utils::sync::{Parker, Unparker};

use crate::channel::Notify;

pub(super) struct Sleeper {
    parker: Parker,
    waker: Waker,
    spin: bool,
}

struct Unpark(Unparker);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

impl Sleeper {
    pub(super) fn new(spin: bool) -> Self {
        let parker = Parker::new();
        let waker = Waker::from(Arc::new(Unpark(parker.unparker().clone())));
        Self { parker, waker, spin }
    }

    /// Returns when the worker is notified or `deadline` comes, and sometimes sooner.
    pub(super) fn wait(&self, notify: &Notify, deadline: Instant) {
        if self.spin {
            while !notify.is_notified() && !notify.is_interrupted() && Instant::now() < deadline {
                std::hint::spin_loop();
            }
        } else if notify.prepare_to_sleep(&self.waker) {
            self.parker.park_deadline(deadline);
        }
    }
}
