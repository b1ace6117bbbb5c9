//! Remembers which line each record came from until it is stored, so that a failure can name its line.

use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use crate::{Delivery, Error};

/// How many records are remembered. The producer's buffer alone does not bound them, because later records can be
/// stored while the oldest waits for its partition.
const MAX_UNCONFIRMED: usize = 1 << 18;

#[derive(Default)]
pub(super) struct UnconfirmedLines {
    deliveries: VecDeque<(u64, Delivery)>,
    /// The first record that was not stored.
    failure: Option<(u64, Error)>,
}

impl UnconfirmedLines {
    pub(super) fn push(&mut self, line: u64, delivery: Delivery) {
        self.deliveries.push_back((line, delivery));
        if self.deliveries.len() > MAX_UNCONFIRMED {
            self.wait_for_oldest();
        }
    }

    /// Looking takes a lock, so it looks only now and then: when the input pauses, and every thousand records.
    pub(super) fn has_failed(&mut self, input_pauses: bool) -> bool {
        if input_pauses || self.deliveries.len().is_multiple_of(1024) {
            let mut context = Context::from_waker(Waker::noop());
            while let Some((_, oldest)) = self.deliveries.front_mut()
                && let Poll::Ready(_) = Pin::new(oldest).poll(&mut context)
            {
                self.wait_for_oldest();
            }
        }
        self.failure.is_some()
    }

    pub(super) fn wait_for_all(mut self) -> Result<(), String> {
        while self.failure.is_none() && !self.deliveries.is_empty() {
            self.wait_for_oldest();
        }
        self.failure.map_or(Ok(()), |(line, error)| {
            Err(format!("line {line}: {error}\nAny lines before it are stored, and some later ones may be."))
        })
    }

    fn wait_for_oldest(&mut self) {
        if let Some((line, delivery)) = self.deliveries.pop_front()
            && let Err(error) = delivery.wait()
        {
            self.failure.get_or_insert((line, error));
        }
    }
}
