//! The thread of a `Producer` or of a courier. It gives the outbox its sockets and its clock.

use std::time::Instant;

use super::outbox::{BatchClaim, Outbox};
use crate::channel::{Notify, poll_waker};
use crate::client::network::Network;
use crate::client::{Dispatcher, Sockets};
use crate::config::Backoff;
use crate::error::Error;

/// Where an outbox's batches come from, and where their outcomes go.
pub(crate) trait Supplier {
    type BatchClaim: BatchClaim;

    fn outbox(&mut self) -> &mut Outbox<Self::BatchClaim>;

    /// Senders use this to say that there is something new.
    fn notify(&self) -> &Notify;

    /// Reports the outcomes that have become known, and gives the outbox what is due. Returns when to call it again.
    fn supply(&mut self, now: Instant) -> Option<Instant>;

    fn has_finished(&self, now: Instant) -> bool;
}

/// Does all that can be done now. Returns when the next round is due, unless a socket or a sender calls for one sooner.
pub(crate) fn run_round<N: Network>(
    supplier: &mut impl Supplier,
    dispatcher: &mut Dispatcher<N>,
    clock: impl Fn() -> Instant,
) -> Option<Instant> {
    supplier.notify().clear();
    dispatcher.receive(supplier.outbox(), clock());
    let supplier_due = supplier.supply(clock());
    let now = clock();
    let outbox_due = supplier.outbox().step(now);
    let connections_due = dispatcher.transmit(supplier.outbox(), now);
    let outcomes_due = supplier.outbox().has_outcomes().then_some(now);
    [supplier_due, outbox_due, connections_due, outcomes_due].into_iter().flatten().min()
}

/// The body of the thread.
pub(crate) fn drive(supplier: &mut impl Supplier, sockets: Sockets, backoff: Backoff) -> Result<(), Error> {
    let waker = poll_waker(sockets.waker());
    let mut dispatcher = Dispatcher::new(sockets, backoff);
    loop {
        let due = run_round(supplier, &mut dispatcher, Instant::now);
        let now = Instant::now();
        if supplier.has_finished(now) {
            return Ok(());
        }
        let may_sleep = supplier.notify().prepare_to_sleep(&waker);
        dispatcher.wait(if may_sleep { due } else { Some(now) }, now)?;
    }
}
