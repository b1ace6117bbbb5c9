//! One stream's share of the partitions, and what has to happen to them next.
//!
//! The engine calls no handler and never sleeps. Its driver asks [`Engine::next`] what to do, does it, and asks
//! again. A handler's thread, a `Stream` and the test driver are three drivers of this one engine.

mod acks;
mod calls;
mod inbox;
mod schedule;

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

pub(super) use self::calls::Call;
use self::calls::Task;
use super::context::{Desk, Span};
use super::queue::Queue;
use super::turn::{Decoder, Turn};
use crate::channel::{AckId, ChunkReceiver, Lease, Notify, Receiver, Sender, ToConductor, ToWorker};
use crate::config::Settings;
use crate::error::Error;
use crate::limits::LAPSED_LEASE_RECHECK;
use crate::memory::BufferPool;
use crate::metrics::WorkerGauges;
use crate::partition::{OwnershipId, Partition};

/// An engine's ties to the other threads.
pub(crate) struct Wiring {
    pub index: usize,
    pub settings: Arc<Settings>,
    pub inbox: Receiver<ToWorker>,
    /// To its own mailbox, for `Ack`s.
    pub sender: Sender<ToWorker>,
    pub conductor: Sender<ToConductor>,
    pub pool: Arc<BufferPool>,
    pub gauges: Arc<WorkerGauges>,
    pub thread: crate::channel::WorkerThread,
    pub lease: Arc<Lease>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Next {
    /// Call [`Engine::begin_call`], make the call, and report how it went.
    Call,
    /// The open turn has a record ready.
    Records,
    /// Nothing until the bell rings or this time comes.
    Wait(Instant),
    /// The runtime is stopping, and every partition has been released.
    Drained,
}

pub(crate) struct Engine {
    pub(super) wiring: Wiring,
    pub(super) desk: Desk,
    pub(super) decoder: Decoder,
    pub(super) turn: Option<Turn>,
    /// How the runtime ended, once the conductor has said.
    pub(super) outcome: Option<Result<(), Error>>,

    rings: Vec<ChunkReceiver>,
    queues: FxHashMap<OwnershipId, Queue>,
    /// Queues that await a turn, in order.
    ready: VecDeque<OwnershipId>,
    /// Queues that have moved since the last flush.
    touched: Vec<OwnershipId>,
    /// Partitions whose new watermark the conductor has yet to hear of.
    newly_done: Vec<Partition>,
    /// Those that reached their end, unless a seek made in the same breath takes them back.
    newly_ended: Vec<OwnershipId>,
    retries: BTreeSet<(Instant, OwnershipId)>,
    stalled_bytes: usize,
    acks: FxHashMap<AckId, acks::Holds>,

    agenda: VecDeque<Task>,
    /// The call being made.
    current: Option<Task>,
    spans: Vec<Span>,
    /// A handler is flushed by the clock and before a revocation. A stream only by its user.
    flushes_itself: bool,
    flush_due: Instant,
    /// Records have been delivered since the handler last heard that the worker was idle.
    worked: bool,
    /// No more records are delivered, because something has failed.
    halted: bool,
    stopping: bool,
    /// Revocations do not wait for open `Ack`s.
    impatient: bool,
}

impl Engine {
    pub(crate) fn new(wiring: Wiring, flushes_itself: bool, now: Instant) -> Self {
        Self {
            desk: Desk::new(wiring.sender.clone()),
            decoder: Decoder {
                decompressor: Default::default(),
                inflated: 0,
                check_crcs: wiring.settings.fetch.check_crcs,
            },
            turn: None,
            outcome: None,
            rings: Vec::new(),
            queues: FxHashMap::default(),
            ready: VecDeque::new(),
            touched: Vec::new(),
            newly_done: Vec::new(),
            newly_ended: Vec::new(),
            retries: BTreeSet::new(),
            stalled_bytes: 0,
            acks: FxHashMap::default(),
            agenda: VecDeque::new(),
            current: None,
            spans: Vec::new(),
            flushes_itself,
            flush_due: now + wiring.settings.run.flush,
            worked: false,
            halted: false,
            stopping: false,
            impatient: false,
            wiring,
        }
    }

    /// Notes that the calling thread runs this engine.
    pub(crate) fn claim_thread(&self) {
        self.wiring.thread.claim();
    }

    #[inline]
    pub(super) fn notify(&self) -> &Notify {
        &self.wiring.inbox.notify
    }

    /// Takes in all that has happened and says what to do. Asking twice gives the same answer.
    pub(super) fn next(&mut self, now: Instant) -> Next {
        // Read before the mail: the conductor reports a loss first and clears the lease second.
        let lapsed = self.wiring.lease.load().is_some_and(|lease| lease <= now);
        self.catch_up(now);
        self.fire_timers(now);
        let next = self.choose(now, lapsed);
        self.report_done();
        next
    }

    /// Accounts for the records delivered, carries out what the last call asked for, and reads the mail.
    pub(super) fn catch_up(&mut self, now: Instant) {
        self.record_progress(now);
        self.apply_requests(now);
        if self.notify().clear() {
            self.read_mail(now);
        }
    }

    fn choose(&mut self, now: Instant, lapsed: bool) -> Next {
        if self.outcome.is_some() {
            return Next::Drained;
        }
        if lapsed && self.agenda.front().is_none_or(|task| task.call == Call::Flush) {
            return Next::Wait(now + LAPSED_LEASE_RECHECK);
        }
        if let Some(task) = self.agenda.front() {
            return task.not_before.filter(|time| *time > now).map_or(Next::Call, Next::Wait);
        }
        if self.stopping && self.queues.is_empty() {
            return Next::Drained;
        }
        if self.find_records(now) {
            self.worked = self.flushes_itself;
            return Next::Records;
        }
        if std::mem::take(&mut self.worked) {
            self.agenda.push_back(Task::new(Call::Idle, Vec::new()));
            return Next::Call;
        }
        if !self.ready.is_empty() && !self.halted {
            return Next::Wait(now);
        }
        self.decoder.decompressor.trim();
        Next::Wait(self.retries.first().map_or(self.flush_due, |(retry, _)| self.flush_due.min(*retry)))
    }

    fn fire_timers(&mut self, now: Instant) {
        while let Some(&(time, ownership)) = self.retries.first().filter(|(time, _)| *time <= now) {
            self.retries.pop_first();
            let retry = self.queues.get_mut(&ownership).and_then(|queue| queue.retry.as_mut());
            if retry.is_some_and(|retry| retry.not_before.take_if(|due| *due == time).is_some()) {
                self.review(ownership, now);
            }
        }
        if now >= self.flush_due {
            self.flush_due = now + self.wiring.settings.run.flush;
            self.check_ack_waits(now);
            if self.flushes_itself {
                self.plan_flush();
            }
        }
    }

    /// Stops delivery at once, and asks the conductor to stop the runtime.
    pub(super) fn fail(&mut self, error: Error, now: Instant) {
        self.stop_delivery(now);
        self.tell(ToConductor::Failed(error));
    }

    pub(super) fn stop_delivery(&mut self, now: Instant) {
        self.halted = true;
        self.apply_holds(now);
        self.end_turn(now);
    }

    pub(super) fn tell(&self, message: ToConductor) {
        self.wiring.conductor.send(message);
    }
}

/// `now + delay`, for a delay that a user chose and that may be too long for the clock.
pub(super) fn later(now: Instant, delay: Duration) -> Instant {
    now + delay.min(Duration::from_secs(u64::from(u32::MAX)))
}
