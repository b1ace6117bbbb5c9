//! Control channels: many senders, one owner, and a bell.
//!
//! They have no capacity of their own. What they carry is bounded by its source: a few messages for each partition,
//! one for each open `Ack`, one for each call on a `Handle`.

use std::sync::Arc;
use std::task::{Wake, Waker};

use crossbeam_channel::{Receiver, Sender};

use super::Bell;

pub(crate) struct Post<T> {
    sender: Sender<T>,
    bell: Arc<Bell>,
}

pub(crate) struct Mailbox<T> {
    receiver: Receiver<T>,
    pub bell: Arc<Bell>,
}

pub(crate) fn mailbox<T>() -> (Post<T>, Mailbox<T>) {
    let (sender, receiver) = crossbeam_channel::unbounded();
    let bell = Arc::<Bell>::default();
    (Post { sender, bell: Arc::clone(&bell) }, Mailbox { receiver, bell })
}

impl<T> Post<T> {
    /// A message for a thread that has ended is dropped, which gives back its memory and fails its promises.
    pub(crate) fn send(&self, message: T) {
        if self.sender.send(message).is_ok() {
            self.bell.ring();
        }
    }

    /// Also interrupts a worker between two records.
    pub(crate) fn send_urgent(&self, message: T) {
        self.send(message);
        self.bell.call_attention();
    }

    pub(crate) fn bell(&self) -> &Arc<Bell> {
        &self.bell
    }
}

impl<T> Clone for Post<T> {
    fn clone(&self) -> Self {
        Self { sender: self.sender.clone(), bell: Arc::clone(&self.bell) }
    }
}

impl<T> Mailbox<T> {
    pub(crate) fn take(&self) -> Option<T> {
        self.receiver.try_recv().ok()
    }

    /// The messages that are waiting now.
    pub(crate) fn batch(&self) -> impl Iterator<Item = T> {
        self.receiver.try_iter().take(self.receiver.len())
    }
}

/// Lets a bell interrupt a thread that sleeps in `mio::Poll`.
pub(crate) fn poll_waker(waker: &Arc<mio::Waker>) -> Waker {
    struct Interrupt(Arc<mio::Waker>);
    impl Wake for Interrupt {
        fn wake(self: Arc<Self>) {
            // This fails only if the poll has been closed, and then nobody sleeps in it.
            let _ = self.0.wake();
        }
    }
    Arc::new(Interrupt(Arc::clone(waker))).into()
}
