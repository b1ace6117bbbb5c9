//! Takes in all that happens to one worker's or stream's partitions, and says what to do next.
//!
//! The engine never sleeps and reads no clock. Its driver asks [`Engine::next`] what to do, does it, and asks again.
//! A worker's thread, a `Stream`, an async handler's runner and the test driver each drive one engine.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::acks::OpenAcks;
use super::calls::{Callback, PendingCall, PendingCalls};
use super::context::{Context, Request, Requests, Span, Steer};
use super::dead_letters::DeadLetters;
use super::queue::QueueState;
use super::rate::RateSchedule;
use super::scheduler::Scheduler;
use crate::channel::{
    ChunkReceiver, Lease, Notify, Promise, Receiver, Sender, ToConductor, ToWorker, Verdict, WorkerThread,
};
use crate::config::Settings;
use crate::error::{Error, ErrorKind};
use crate::limits::LAPSED_LEASE_RECHECK;
use crate::memory::BufferPool;
use crate::metrics::WorkerGauges;
use crate::partition::{Partition, Revoke};
use crate::produce::{Output, OutputNews};
use crate::sync::lock;

/// An engine's ties to the other threads.
pub(crate) struct WorkerWiring {
    pub index: usize,
    pub settings: Arc<Settings>,
    pub inbox: Receiver<ToWorker>,
    /// `Ack`s use this to reach the inbox.
    pub sender: Sender<ToWorker>,
    pub conductor: Sender<ToConductor>,
    pub pool: Arc<BufferPool>,
    pub gauges: Arc<WorkerGauges>,
    pub thread: WorkerThread,
    pub lease: Arc<Lease>,
    pub rate: Arc<RateSchedule>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum WorkerStep {
    /// Call [`Engine::begin_call`], make the call, and report how it went.
    Call,
    /// The open turn has a record ready.
    Records,
    /// There is nothing to do until the engine is notified or this time comes.
    Wait(Instant),
    /// The runtime is stopping, and every partition has been released.
    Drained,
}

/// Who receives the records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Recipient {
    /// A handler is flushed by the clock and before a revocation. It hears `idle` once after each run of records.
    Handler { is_idle_due: bool },
    /// A stream is flushed only by its user.
    Stream,
}

enum WorkerLifecycle {
    Running,
    /// No partition will be assigned any more. Output that is not stored by this time is given up.
    Stopping(Instant),
    /// The conductor has said how the runtime ended.
    Finished(Result<(), Error>),
}

pub(crate) struct Engine {
    pub(super) wiring: WorkerWiring,
    pub(super) requests: Requests,
    pub(super) scheduler: Scheduler,
    pub(super) dead_letters: DeadLetters,
    acks: OpenAcks,
    calls: PendingCalls,
    /// What the flush that is being made covers. It is empty at any other time.
    spans: Vec<Span>,
    flush_due: Instant,
    rings: Vec<ChunkReceiver>,
    recipient: Recipient,
    lifecycle: WorkerLifecycle,
}

impl Engine {
    pub(crate) fn new(wiring: WorkerWiring, has_handler: bool, now: Instant) -> Self {
        let output = Output::new(Arc::clone(&wiring.inbox.notify), Arc::clone(&wiring.gauges.output));
        Self {
            requests: Requests::new(wiring.sender.clone(), output),
            scheduler: Scheduler::new(&wiring, has_handler),
            dead_letters: DeadLetters::new(&wiring),
            acks: OpenAcks::default(),
            calls: PendingCalls::default(),
            spans: Vec::new(),
            flush_due: now + wiring.settings.run.flush,
            rings: Vec::new(),
            recipient: if has_handler { Recipient::Handler { is_idle_due: false } } else { Recipient::Stream },
            lifecycle: WorkerLifecycle::Running,
            wiring,
        }
    }

    /// Notes that the calling thread runs this engine.
    pub(crate) fn claim_thread(&self) {
        self.wiring.thread.claim();
    }

    pub(crate) fn output(&mut self) -> &mut Output {
        &mut self.requests.output
    }

    #[inline]
    pub(super) fn notify(&self) -> &Notify {
        &self.wiring.inbox.notify
    }

    pub(super) fn tell(&self, message: ToConductor) {
        self.wiring.conductor.send(message);
    }

    /// How the runtime ended, once the conductor has said.
    pub(super) fn outcome(&self) -> Option<&Result<(), Error>> {
        match &self.lifecycle {
            WorkerLifecycle::Finished(outcome) => Some(outcome),
            WorkerLifecycle::Running | WorkerLifecycle::Stopping(_) => None,
        }
    }

    fn has_handler(&self) -> bool {
        self.recipient != Recipient::Stream
    }

    // What to do next

    /// Takes in all that has happened and says what to do. Asking twice gives the same answer.
    pub(super) fn next(&mut self, now: Instant) -> WorkerStep {
        // The lease is read before the inbox, because the conductor reports a loss first and clears the lease second.
        let has_lapsed = self.wiring.lease.load().is_some_and(|lease| lease <= now);
        self.catch_up(now);
        self.handle_time(now);
        self.advance_output(now);
        let released = self.scheduler.queues.take_released();
        if !released.is_empty() {
            self.calls.push_released(released);
        }
        let next = self.choose(has_lapsed, now);
        self.scheduler.queues.report();
        next
    }

    /// Accounts for the records delivered, carries out what the last call asked for, and reads the inbox.
    fn catch_up(&mut self, now: Instant) {
        self.scheduler.record_progress(now);
        self.apply_requests(now);
        let was_notified = self.notify().clear();
        if was_notified {
            // The courier's reports come first, so that a commit which has happened is not taken for lost work.
            self.requests.output.receive();
            self.handle_output_news(now);
            self.read_inbox(now);
        }
    }

    fn handle_time(&mut self, now: Instant) {
        self.scheduler.handle_time(now);
        self.dead_letters.send_unsent(&self.scheduler.queues);
        if self.scheduler.is_flush_due() && !self.scheduler.is_halted() {
            self.calls.plan_flush();
        }
        if now >= self.flush_due {
            self.flush_due = now + self.wiring.settings.run.flush;
            self.check_ack_waits(now);
            let has_had_last_flush = self.stop_deadline().is_some();
            if self.has_handler() && !has_had_last_flush {
                self.calls.plan_flush();
            }
        }
    }

    fn choose(&mut self, has_lapsed: bool, now: Instant) -> WorkerStep {
        if self.outcome().is_some() {
            return WorkerStep::Drained;
        }
        // With a lapsed lease another member may own the partitions, so nothing is delivered or flushed.
        if has_lapsed && self.calls.front().is_none_or(|call| call.callback == Callback::Flush) {
            return WorkerStep::Wait(now + LAPSED_LEASE_RECHECK);
        }
        if let Some(call) = self.calls.front() {
            return call.not_before.filter(|time| *time > now).map_or(WorkerStep::Call, WorkerStep::Wait);
        }
        if let Some(deadline) = self.stop_deadline() {
            return self.finish_output(deadline, now).map_or(WorkerStep::Drained, WorkerStep::Wait);
        }
        if self.requests.output.is_blocked() {
            return WorkerStep::Wait(self.deadline(now));
        }
        if let Some(ready) = self.scheduler.find_records(now) {
            self.requests.output.set_alarm();
            self.requests.attempt = ready.attempt;
            if ready.is_alone {
                self.notify().interrupt();
            }
            if let Recipient::Handler { is_idle_due } = &mut self.recipient {
                *is_idle_due = true;
            }
            return WorkerStep::Records;
        }
        if let Recipient::Handler { is_idle_due: is_due @ true } = &mut self.recipient {
            *is_due = false;
            self.calls.push(Callback::Idle, Vec::new());
            return WorkerStep::Call;
        }
        if self.scheduler.has_ready() {
            return WorkerStep::Wait(now);
        }
        if self.scheduler.queues.needs_last_flush() && !self.scheduler.is_halted() {
            self.calls.plan_flush();
            return WorkerStep::Wait(now);
        }
        self.scheduler.decoder.trim();
        WorkerStep::Wait(self.deadline(now))
    }

    fn deadline(&self, now: Instant) -> Instant {
        let deadlines = [self.scheduler.deadline(), self.dead_letters.deadline(now), self.requests.output.deadline()];
        deadlines.into_iter().flatten().fold(self.flush_due, Instant::min)
    }

    /// Until when the output may take, once the runtime is stopping and every partition has been released.
    fn stop_deadline(&self) -> Option<Instant> {
        match self.lifecycle {
            WorkerLifecycle::Stopping(deadline) if self.scheduler.queues.is_empty() => Some(deadline),
            _ => None,
        }
    }

    // Output

    fn advance_output(&mut self, now: Instant) {
        self.requests.output.advance(now);
        self.handle_output_news(now);
    }

    fn handle_output_news(&mut self, now: Instant) {
        while let Some(news) = self.requests.output.next_news() {
            match news {
                OutputNews::Stored(id) => self.acks.handle_output(id, true, &mut self.scheduler, now),
                OutputNews::Lost(id) => self.acks.handle_output(id, false, &mut self.scheduler, now),
                OutputNews::Failed(mut error, input) => {
                    if let Some((ownership, offset)) = input
                        && let Some(queue) = self.scheduler.queues.get(ownership)
                    {
                        error = error.in_partition(queue.partition.name()).at_offset(offset);
                    }
                    self.fail(error, now);
                }
                OutputNews::Aborted => self.rewind(now),
            }
        }
    }

    /// Keeps the watermarks from passing this flush until its output is stored, or its transaction has committed.
    fn hold_for_output(&mut self, now: Instant) {
        let has_output = self.requests.output.has_uncovered();
        let is_transactional = self.requests.output.is_transactional();
        let offsets = if is_transactional { self.scheduler.queues.transaction_offsets(has_output) } else { Vec::new() };
        if offsets.is_empty() && !has_output {
            return;
        }
        if offsets.is_empty() && is_transactional {
            // Only offsets let the group fence a transaction, so the output waits until a partition's start is known.
            let has_position_to_come = self
                .scheduler
                .queues
                .iter()
                .any(|queue| matches!(queue.state, QueueState::Assigning(_) | QueueState::Active));
            if !has_position_to_come {
                self.requests.output.drop_unfenced();
            }
            return;
        }
        let id = self.requests.next_ack_id();
        if is_transactional {
            let ownerships: Vec<_> = offsets.iter().map(|(partition, _)| partition.id()).collect();
            for ownership in &ownerships {
                self.scheduler.queues.mark_unflushed(*ownership);
            }
            self.acks.hold_periods(id, ownerships, &mut self.scheduler, now);
        } else {
            self.acks.hold_unflushed(id, &mut self.scheduler, now);
        }
        self.requests.output.cut(id, offsets);
    }

    /// Gives up the transaction and every partition, since the handler's state may rest on any record of it.
    fn rewind(&mut self, now: Instant) {
        let held = self.scheduler.queues.iter().filter(|queue| queue.state.can_commit());
        let mut partitions: Vec<_> = held.map(|queue| queue.partition.clone()).collect();
        partitions.sort_by_key(Partition::id);
        if partitions.is_empty() && self.stop_deadline().is_some() && self.requests.output.has_open_acks() {
            self.fail(Error::new(ErrorKind::Uncommitted, "the transaction of the last flush was aborted"), now);
        }
        for partition in &partitions {
            partition.disown();
        }
        self.tell(ToConductor::Rewind(partitions.iter().map(Partition::id).collect()));
        self.lose(partitions, now);
        for id in self.requests.output.restart() {
            self.acks.handle_output(id, false, &mut self.scheduler, now);
        }
    }

    /// Returns until when the worker has to wait for its output before it ends.
    fn finish_output(&mut self, deadline: Instant, now: Instant) -> Option<Instant> {
        if self.requests.output.has_open_acks() {
            if now < deadline {
                return Some(deadline);
            }
            let error = Error::new(ErrorKind::Uncommitted, "the last output was not stored within run.drain.ms");
            self.requests.output.fail(error, None);
            self.handle_output_news(now);
        }
        self.requests.output.close(now)
    }

    // Messages from other threads

    fn read_inbox(&mut self, now: Instant) {
        while let Some(message) = self.wiring.inbox.try_receive() {
            self.handle_message(message, now);
        }
        self.rings.retain_mut(|ring| ring.drain(&self.wiring.pool, |chunk| self.scheduler.accept(chunk, now)));
    }

    fn handle_message(&mut self, message: ToWorker, now: Instant) {
        match message {
            ToWorker::Ring(ring) => self.rings.push(ring),
            ToWorker::Chunk(chunk) => self.scheduler.accept(chunk, now),
            ToWorker::Assign(starts, promises) => {
                let partitions = starts.iter().map(|(partition, _)| partition.clone()).collect();
                for (partition, start) in starts {
                    self.scheduler.queues.add(partition, start);
                }
                self.calls.push_assigned(partitions, promises);
            }
            ToWorker::Seek(partition, to, promise) => {
                self.scheduler.seek(partition.id(), to, now);
                if let Some(promise) = promise {
                    self.scheduler.queues.keep_when_applied(promise);
                }
            }
            ToWorker::SetPaused(partitions, is_paused, promise) => {
                for partition in partitions {
                    self.scheduler.set_paused_by_handle(partition.id(), is_paused, now);
                }
                if let Some(promise) = promise {
                    self.scheduler.queues.keep_when_applied(promise);
                }
            }
            ToWorker::Revoke(partitions, Revoke::Clean) => self.revoke(partitions, now),
            ToWorker::Revoke(partitions, Revoke::Lost) => {
                let is_held = |partition: &Partition| {
                    self.scheduler.queues.state(partition.id()).is_some_and(QueueState::can_commit)
                };
                if self.requests.output.is_transactional() && partitions.iter().any(is_held) {
                    self.rewind(now);
                } else {
                    self.lose(partitions, now);
                }
            }
            ToWorker::Acked(id, Verdict::Done) if self.requests.output.delays_acks() => {
                self.requests.output.delay_ack(id, now);
            }
            ToWorker::Acked(id, verdict) => {
                let outcome = self.acks.handle_verdict(id, verdict, &mut self.scheduler, &mut self.dead_letters, now);
                if let Err(error) = outcome {
                    self.fail(error, now);
                }
            }
            ToWorker::Stop | ToWorker::Finish(_) if self.outcome().is_some() => {}
            ToWorker::Stop => self.lifecycle = WorkerLifecycle::Stopping(now + self.wiring.settings.run.drain),
            ToWorker::Finish(outcome) => self.lifecycle = WorkerLifecycle::Finished(outcome),
        }
    }

    fn revoke(&mut self, mut partitions: Vec<Partition>, now: Instant) {
        // An abort may have made this worker give some up before the message came.
        partitions.retain(|partition| self.scheduler.queues.state(partition.id()).is_some_and(QueueState::can_commit));
        for partition in &partitions {
            self.scheduler.end_delivery(partition.id(), QueueState::Revoking, now);
        }
        if self.has_handler() {
            self.calls.push(Callback::Flush, Vec::new());
        }
        if !partitions.is_empty() {
            self.calls.push(Callback::Revoked(Revoke::Clean), partitions);
        }
    }

    fn lose(&mut self, partitions: Vec<Partition>, now: Instant) {
        let mut untold = Vec::new();
        for partition in partitions {
            match self.scheduler.queues.state(partition.id()) {
                None | Some(QueueState::Lost | QueueState::Released(_)) => {}
                Some(QueueState::Releasing) => self.scheduler.queues.release(partition.id(), None),
                Some(QueueState::Assigning(_) | QueueState::Active | QueueState::Revoking) => {
                    self.scheduler.end_delivery(partition.id(), QueueState::Lost, now);
                    untold.push(partition);
                }
            }
        }
        self.calls.plan_loss(untold);
    }

    // Requests from the handler

    /// Holds come first: they belong to the record or flush just handled, whatever else the call asked for.
    fn apply_requests(&mut self, now: Instant) {
        if self.requests.is_empty() {
            return;
        }
        self.apply_holds(now);
        let current = self.scheduler.current();
        while let Some(request) = self.requests.pop() {
            match request {
                Request::Flush if self.calls.current() == Some(Callback::Flush) => {}
                Request::Flush if self.has_handler() => self.calls.plan_flush(),
                Request::Flush => self.mark_flushed(now),
                Request::Steer(partition, steer) => self.steer(&partition, steer, now),
            }
        }
        if let Some(ownership) = current {
            self.scheduler.reconcile(ownership, now);
        }
    }

    /// Registers the `Ack`s that the last call made.
    fn apply_holds(&mut self, now: Instant) {
        if self.requests.has_new_acks() && self.requests.output.is_transactional() {
            self.requests.void_acks();
            let why = "`defer` cannot be used with run.exactly.once, because a record's output and its offset must \
                       fall into one transaction";
            return self.requests.output.fail(Error::new(ErrorKind::Usage, why), None);
        }
        let is_record = self.calls.current().is_none() && self.scheduler.turn.is_some();
        for id in self.requests.take_acks() {
            if is_record {
                self.acks.hold_record(id, &mut self.scheduler, now);
            } else {
                self.acks.hold_unflushed(id, &mut self.scheduler, now);
            }
        }
    }

    /// Registers the `Ack`s that a stream's user made after an event that was neither a record nor a call.
    pub(super) fn apply_idle_holds(&mut self, now: Instant) {
        self.scheduler.record_progress(now);
        for id in self.requests.take_acks() {
            self.acks.hold_unflushed(id, &mut self.scheduler, now);
        }
    }

    fn steer(&mut self, partition: &Partition, steer: Steer, now: Instant) {
        let ownership = partition.id();
        if matches!(
            self.scheduler.queues.state(ownership),
            None | Some(QueueState::Releasing | QueueState::Released(_))
        ) {
            let whose = if partition.is_active() { "belongs to another worker" } else { "has been revoked" };
            let why = format!("{steer:?} names a `Partition` that {whose}; use only those that `assigned` gave");
            return self.fail(Error::new(ErrorKind::Usage, why).in_partition(partition.name()), now);
        }
        match steer {
            Steer::Pause => self.scheduler.set_paused(ownership, true, now),
            Steer::Resume => self.scheduler.set_paused(ownership, false, now),
            Steer::Seek(to) => self.scheduler.seek(ownership, to, now),
        }
    }

    // Calls other than `record`

    pub(super) fn is_in_call(&self) -> bool {
        self.calls.current().is_some()
    }

    /// Starts the call that [`Engine::next`] announced, and gives its arguments.
    pub(super) fn begin_call(&mut self) -> (Callback, &[Partition], Context<'_>) {
        let call = self.calls.begin();
        self.requests.attempt = call.attempt;
        self.requests.output.begin_call(None);
        if call.callback == Callback::Flush {
            self.spans.extend(self.scheduler.queues.unflushed_spans());
        }
        (call.callback, &call.partitions, Context { requests: &mut self.requests, spans: &self.spans })
    }

    /// Ends the current call, which has succeeded.
    pub(super) fn complete_call(&mut self, now: Instant) {
        // A seek made in `flush` must not become part of what that flush covered, so the requests come after this.
        if self.calls.current() == Some(Callback::Flush) {
            self.apply_holds(now);
            self.hold_for_output(now);
            self.mark_flushed(now);
        }
        self.apply_requests(now);
        self.spans.clear();
        let Some(call) = self.end_call() else { return };
        match call.callback {
            Callback::Assigned => {
                for partition in &call.partitions {
                    self.scheduler.activate(partition.id(), now);
                }
            }
            Callback::Revoked(_) => self.begin_release(&call.partitions, now),
            Callback::Released | Callback::Flush | Callback::Idle => {}
        }
        call.promises.into_iter().for_each(Promise::keep);
    }

    /// Ends the current call, which has failed for good or had no handler left to be made on.
    pub(super) fn abandon_call(&mut self, now: Instant) {
        self.requests.clear();
        self.spans.clear();
        let Some(call) = self.end_call() else { return };
        if let Callback::Revoked(_) = call.callback {
            self.begin_release(&call.partitions, now);
        }
    }

    /// Does what follows from a call whether it succeeded or not.
    fn end_call(&mut self) -> Option<PendingCall> {
        let call = self.calls.end()?;
        if !self.calls.has_retry() {
            *lock(&self.wiring.gauges.retrying_call) = None;
        }
        if call.callback == Callback::Released {
            for partition in &call.partitions {
                self.scheduler.queues.remove(partition.id());
            }
        }
        Some(call)
    }

    /// Puts the current call back, to be made again at `time`. Nothing is delivered meanwhile.
    pub(super) fn retry_call(&mut self, time: Instant, error: String, now: Instant) {
        if let Some(callback) = self.calls.current() {
            let mut retrying = lock(&self.wiring.gauges.retrying_call);
            let since = retrying.as_ref().map_or(now, |(_, since, _)| *since);
            *retrying = Some((callback.name(), since, error));
        }
        self.requests.clear();
        self.spans.clear();
        self.wiring.gauges.retries.fetch_add(1, Relaxed);
        self.calls.retry(time);
    }

    /// After `revoked`, a lost partition is released at once, and any other when its open `Ack`s have finished.
    fn begin_release(&mut self, partitions: &[Partition], now: Instant) {
        let queues = &mut self.scheduler.queues;
        for ownership in partitions.iter().map(Partition::id) {
            let Some(queue) = queues.get_mut(ownership) else { continue };
            if queue.state == QueueState::Lost {
                queues.release(ownership, None);
            } else {
                queue.state = QueueState::Releasing;
                queues.publish(ownership, now);
            }
        }
    }

    fn mark_flushed(&mut self, now: Instant) {
        if self.has_handler() {
            self.flush_due = now + self.wiring.settings.run.flush;
        }
        self.check_ack_waits(now);
        self.scheduler.mark_flushed(now);
    }

    /// Flushes a stream. The promise is kept once Kafka has stored the result.
    pub(super) fn commit(&mut self, promise: Promise, now: Instant) {
        self.catch_up(now);
        if let Some(queue) = self.scheduler.queues.unflushed().find(|queue| queue.state == QueueState::Lost) {
            let error = Error::new(ErrorKind::Uncommitted, "the partition was lost before this commit");
            promise.fork().settle(Err(error.in_partition(queue.partition.name())));
        }
        self.mark_flushed(now);
        self.scheduler.queues.report();
        self.tell(ToConductor::Commit(self.wiring.index, promise));
        // A conductor that ends says so first and empties its inbox second. So either it finds this commit, or this
        // second look finds that it has ended.
        self.catch_up(now);
        self.scheduler.queues.report();
        // The messages just read may have put a call before the next record.
        self.notify().interrupt();
    }

    // Failures

    fn check_ack_waits(&mut self, now: Instant) {
        // A transaction's holds are not the handler's, and the status says why they last.
        if self.scheduler.is_halted() || self.requests.output.is_transactional() {
            return;
        }
        let limit = self.wiring.settings.group.max_poll_interval;
        if let Err(error) = self.acks.check_waits(&self.scheduler.queues, limit, now) {
            self.fail(error, now);
        }
    }

    /// Stops delivery at once, and asks the conductor to stop the runtime.
    pub(super) fn fail(&mut self, error: Error, now: Instant) {
        self.apply_holds(now);
        self.scheduler.fail(error, now);
    }

    pub(super) fn stop_delivery(&mut self, now: Instant) {
        self.apply_holds(now);
        self.scheduler.halt(now);
    }
}

/// Returns `now + delay`, for a delay that a user chose and that may be too long for the clock.
pub(super) fn later(now: Instant, delay: Duration) -> Instant {
    now + delay.min(Duration::from_secs(u64::from(u32::MAX)))
}
