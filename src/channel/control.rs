//! Control channels: many senders, one receiver, and a [`Notify`] that wakes the receiver's thread.
//!
//! They have no capacity of their own. What they carry is bounded by its source: a few messages for each partition,
//! one for each open `Ack`, and one for each call on a `Handle`.

use std::sync::Arc;

use super::Notify;

pub(crate) struct Sender<T> {
    messages: crossbeam_channel::Sender<T>,
    notify: Arc<Notify>,
}

pub(crate) struct Receiver<T> {
    messages: crossbeam_channel::Receiver<T>,
    pub notify: Arc<Notify>,
}

pub(crate) fn channel<T>() -> (Sender<T>, Receiver<T>) {
    let (sender, receiver) = crossbeam_channel::unbounded();
    let notify = Arc::<Notify>::default();
    (Sender { messages: sender, notify: Arc::clone(&notify) }, Receiver { messages: receiver, notify })
}

impl<T> Sender<T> {
    /// A message for a thread that has ended is dropped, which gives back its memory and fails its promises.
    pub(crate) fn send(&self, message: T) {
        let sent = self.messages.send(message);
        if sent.is_ok() {
            self.notify.notify_owner();
        }
    }

    /// Like `send`, and also interrupts a worker between two records.
    pub(crate) fn send_urgent(&self, message: T) {
        self.send(message);
        self.notify.interrupt();
    }

    pub(crate) fn notify(&self) -> &Arc<Notify> {
        &self.notify
    }
}

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Self {
        Self { messages: self.messages.clone(), notify: Arc::clone(&self.notify) }
    }
}

impl<T> Receiver<T> {
    pub(crate) fn try_receive(&self) -> Option<T> {
        self.messages.try_recv().ok()
    }

    /// The messages that are waiting now, and none that arrive meanwhile.
    pub(crate) fn waiting(&self) -> impl Iterator<Item = T> {
        self.messages.try_iter().take(self.messages.len())
    }
}

/// Lets a [`Notify`] wake a thread that sleeps in `mio::Poll`.
pub(crate) fn poll_waker(waker: &Arc<mio::Waker>) -> std::task::Waker {
    struct Interrupt(Arc<mio::Waker>);
    impl std::task::Wake for Interrupt {
        fn wake(self: Arc<Self>) {
            // This fails only if the poll has been closed, and then nobody sleeps in it.
            let _ = self.0.wake();
        }
    }
    Arc::new(Interrupt(Arc::clone(waker))).into()
}
