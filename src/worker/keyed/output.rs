//! What one task's calls send. Messages wait here until their call succeeds, so that a failure can take them back.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};

use super::limits::HELD_OUTPUT_BYTES;
use crate::error::{Error, ErrorKind};
use crate::produce::{Delivery, Message, OwnedMessage};
use crate::sync::lock;
use crate::worker::Failure;

/// Writes a message, or has the task woken when there is room. It gives no `Delivery` if the message is stored already.
pub(crate) type MessageWriter =
    Arc<dyn Fn(&Message<'_>, &mut Context<'_>) -> Poll<Result<Option<Delivery>, Error>> + Send + Sync>;

pub(super) struct CallOutput {
    write: MessageWriter,
    state: Mutex<CallOutputState>,
}

#[derive(Default)]
struct CallOutputState {
    /// The number of the call that may send. It rises when a call ends, which shuts out a context that was kept.
    call: u64,
    held: VecDeque<OwnedMessage>,
    held_bytes: usize,
    deliveries: Vec<Delivery>,
}

impl CallOutput {
    pub(super) fn new(write: MessageWriter) -> Self {
        Self { write, state: Mutex::default() }
    }

    /// `call` is the number of calls that this task made before.
    pub(super) async fn send(&self, call: u64, message: Message<'_>) -> Result<(), Failure> {
        message.validate().map_err(Failure::reject)?;
        let is_full = self.hold(call, message.detach()).map_err(Failure::fatal)?;
        if is_full {
            // A message that cannot be written stays held, so the error comes again even if the handler ignores it.
            poll_fn(|cx| self.poll_write(&mut lock(&self.state), cx)).await.map_err(Failure::fatal)?;
        }
        Ok(())
    }

    /// Writes what the call has sent, and waits until it is stored.
    pub(super) async fn store(&self) -> Result<(), Error> {
        let deliveries = poll_fn(|cx| {
            let mut state = lock(&self.state);
            self.poll_write(&mut state, cx).map_ok(|()| std::mem::take(&mut state.deliveries))
        });
        for delivery in deliveries.await? {
            delivery.await?;
        }
        Ok(())
    }

    /// Lets only the call with this number send from now on. Returns whether the one before has sent anything.
    pub(super) fn admit(&self, call: u64) -> bool {
        let mut state = lock(&self.state);
        state.call = call;
        !state.held.is_empty() || !state.deliveries.is_empty()
    }

    /// Takes back what has not been written.
    pub(super) fn discard(&self, next_call: u64) {
        *lock(&self.state) = CallOutputState { call: next_call, ..CallOutputState::default() };
    }

    /// Returns whether the held messages must now be written.
    fn hold(&self, call: u64, message: OwnedMessage) -> Result<bool, Error> {
        let mut state = lock(&self.state);
        if state.call != call {
            return Err(Error::new(ErrorKind::Usage, "`AsyncContext::send` was called after its call had ended"));
        }
        state.held_bytes += message.size();
        state.held.push_back(message);
        Ok(state.held_bytes > HELD_OUTPUT_BYTES)
    }

    fn poll_write(&self, state: &mut CallOutputState, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        while let Some(message) = state.held.front() {
            let delivery = ready!((self.write)(&message.as_message(), cx))?;
            state.held_bytes -= message.size();
            state.deliveries.extend(delivery);
            state.held.pop_front();
        }
        Poll::Ready(Ok(()))
    }
}
