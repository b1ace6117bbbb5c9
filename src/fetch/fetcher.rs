//! One broker's fetcher. It takes cursors from the conductor, keeps Fetches in flight for them, and pushes what comes
//! back onto the workers' rings.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::lanes::{Connections, Lane, Lanes, Loss};
use super::pacing::Pacing;
use super::planner::{FetchOutcome, Planner};
use super::reply::{Destination, ReplyFault, ReplyReader, ReplySummary};
use super::table::LaneId;
use crate::channel::{ChunkSender, Notify, Receiver, Return, Sender, ToConductor, ToFetcher};
use crate::client::network::{Network, Transport};
use crate::client::{CloseReason, PoolEvent};
use crate::config::Settings;
use crate::error::{Error, ErrorKind};
use crate::ids::{Address, BrokerId};
use crate::memory::BudgetSnapshot;
use crate::metrics::BrokerGauges;
use crate::wire::{Api, Remedy, refusal, remedy};

/// A fetcher's ties to the other threads.
pub(crate) struct FetcherWiring {
    pub settings: Arc<Settings>,
    pub inbox: Receiver<ToFetcher>,
    pub conductor: Sender<ToConductor>,
    pub gauges: Arc<BrokerGauges>,
    /// One ring for each worker.
    pub rings: Vec<ChunkSender>,
}

/// What the driver does after a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Next {
    Exit,
    /// Step again when a connection has news, when the fetcher is notified, or at this time.
    Wait(Option<Instant>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum FetcherLifecycle {
    Serving,
    /// The fetcher ends once all that it has fetched is on the rings.
    Retiring,
    Halted,
}

pub(crate) struct Fetcher {
    broker: BrokerId,
    wiring: FetcherWiring,
    lifecycle: FetcherLifecycle,
    planner: Planner,
    lanes: Lanes,
    /// What each worker could take at the last step.
    budgets: Vec<BudgetSnapshot>,
    pacing: Pacing,
}

impl Fetcher {
    pub(crate) fn new(broker: BrokerId, address: Address, wiring: FetcherWiring, now: Instant) -> Self {
        let pools = wiring.rings.iter().map(|ring| Arc::clone(&ring.pool));
        Self {
            broker,
            lifecycle: FetcherLifecycle::Serving,
            planner: Planner::new(wiring.settings.fetch.clone(), pools, now),
            lanes: Lanes::new(address, wiring.settings.net.reconnect_backoff),
            budgets: Vec::new(),
            pacing: Pacing::new(Arc::clone(&wiring.gauges), wiring.settings.fetch.min_bytes, now),
            wiring,
        }
    }

    /// Commands and returning credit come through this. [`Self::step`] clears it.
    pub(crate) fn notify(&self) -> &Arc<Notify> {
        &self.wiring.inbox.notify
    }

    /// Does all that can be done now. An error stops the runtime.
    pub(crate) fn step(&mut self, connections: &mut Connections<impl Network>, now: Instant) -> Result<Next, Error> {
        let was_notified = self.notify().clear();
        if was_notified {
            self.handle_commands(connections, now);
        }
        if self.lifecycle == FetcherLifecycle::Halted {
            return Ok(Next::Exit);
        }
        self.handle_events(connections, now)?;
        self.read_replies(connections, now)?;
        self.prepare(now);
        self.lanes.adjust(connections, &mut self.planner, now);
        self.send_fetches(connections, now);
        self.planner.show_reasons(now);
        self.pacing.observe(&self.planner, &self.lanes, now);
        self.watch_budgets();

        let has_overflow = self.budgets.iter().any(|budget| budget.ring_is_full);
        if self.lifecycle == FetcherLifecycle::Retiring && !has_overflow {
            return Ok(Next::Exit);
        }
        Ok(Next::Wait(self.deadline(now)))
    }

    fn handle_commands(&mut self, connections: &mut Connections<impl Network>, now: Instant) {
        while let Some(command) = self.wiring.inbox.try_receive() {
            match command {
                ToFetcher::Adopt(cursor) => self.planner.adopt(cursor),
                ToFetcher::Surrender(ownership) => {
                    if let Some(cursor) = self.planner.surrender(ownership) {
                        self.wiring.conductor.send(ToConductor::Returned(cursor, Return::Surrendered));
                    }
                }
                ToFetcher::CloseSpareLanes => {
                    if self.lanes.open() > 1 {
                        self.lanes.close_spare_lanes(1, connections, &mut self.planner, now);
                    }
                }
                ToFetcher::Retire => {
                    // The conductor sends its recalls to this broker's next fetcher, so no cursor may stay here.
                    self.return_cursors(Return::Surrendered);
                    self.lifecycle = FetcherLifecycle::Retiring;
                }
                ToFetcher::Halt => {
                    self.lifecycle = FetcherLifecycle::Halted;
                    return;
                }
            }
        }
    }

    fn handle_events(&mut self, connections: &mut Connections<impl Network>, now: Instant) -> Result<(), Error> {
        connections.drive(now);
        while let Some((lane, event)) = connections.next_event() {
            match event {
                PoolEvent::Connected => {
                    if let Some(time) = self.lanes.handle_connected(lane, now) {
                        self.pacing.link.handle_exchange(time);
                    }
                }
                PoolEvent::Closed(reason) => self.lose_lane(lane, reason, connections, now)?,
                PoolEvent::Response(_) => unreachable!("a fetcher reads its replies itself"),
            }
        }
        Ok(())
    }

    fn read_replies(&mut self, connections: &mut Connections<impl Network>, now: Instant) -> Result<(), Error> {
        // The loop runs backwards, because a lane that fails is removed, and may take others with it.
        for index in (0..self.lanes.all.len()).rev() {
            let Some(Lane { plan, reply: Some(reply), staging, .. }) = self.lanes.all.get_mut(index) else { continue };
            let lane = plan.id;
            let Some(connection) = connections.connection(lane).filter(|open| open.is_readable()) else { continue };
            let mut destination = Destination {
                lane,
                planner: &mut self.planner,
                rings: &mut self.wiring.rings,
                pacing: &mut self.pacing,
                gauges: &self.wiring.gauges,
            };
            let outcome = reply.read(connection, staging, &mut destination, now);
            self.wiring.rings.iter_mut().for_each(ChunkSender::wake_worker);
            match outcome {
                Ok(None) => {}
                Ok(Some(summary)) => {
                    connection.end_reply();
                    self.end_reply(index, summary, now)?;
                }
                Err(ReplyFault::Net(error)) => connections.fail(lane, error),
                Err(ReplyFault::Wire(cause)) => {
                    let error = Error::new(ErrorKind::Broker, "a Fetch reply cannot be read").caused_by(cause);
                    tracing::debug!("broker {}: a lane is closed: {error}", self.broker);
                    self.lose_lane(lane, CloseReason::Broken(error), connections, now)?;
                }
                Err(ReplyFault::TooLarge(error)) => return Err(error),
            }
        }
        Ok(())
    }

    fn end_reply(&mut self, index: usize, summary: ReplySummary, now: Instant) -> Result<(), Error> {
        let FetcherWiring { gauges, conductor, settings, .. } = &self.wiring;
        let Lane { plan, reply, .. } = &mut self.lanes.all[index];
        let sent_at = reply.take().map_or(now, |reply| reply.sent_at);
        gauges.fetches.fetch_add(1, Relaxed);
        if summary.bytes > 0 {
            // A long poll is timed from its first byte, because the broker holds it on purpose.
            let since = if plan.is_catching_up() { sent_at } else { summary.began_at };
            gauges.fetch.record(now.saturating_duration_since(since), 1);
            self.pacing.link.handle_transfer(summary.bytes, now.saturating_duration_since(summary.began_at));
        }
        if !summary.endpoints.is_empty() {
            conductor.send(ToConductor::Endpoints(summary.endpoints));
        }
        for (key, why) in summary.returns {
            if let Some(cursor) = self.planner.handle_refusal(key, plan.id) {
                let name = cursor.partition.name();
                let offset = cursor.position.offset;
                tracing::debug!(
                    broker = self.broker.0,
                    topic = &*name.topic,
                    partition = name.index,
                    offset,
                    "a Fetch was refused: {why:?}"
                );
                conductor.send(ToConductor::Returned(cursor, why));
            }
        }
        let was_throttled = summary.throttle_ms > 0;
        let outcome = if summary.code.is_error() {
            FetchOutcome::Failed
        } else {
            FetchOutcome::Answered { session_id: summary.session_id, partitions: summary.partitions, was_throttled }
        };
        self.planner.handle_end(plan, outcome, now);
        self.lanes.handle_success();

        if summary.code.is_error() {
            if remedy(Api::Fetch, summary.code) == Remedy::Stop {
                return Err(refusal(Api::Fetch, summary.code));
            }
            tracing::debug!(broker = self.broker.0, "a Fetch was answered with {}", summary.code);
            self.pacing.pause(now + settings.net.retry_backoff.first);
        }
        if was_throttled {
            self.pacing.throttle(Duration::from_millis(summary.throttle_ms.unsigned_abs().into()), now);
            self.pacing.quota.handle_throttle(self.planner.reply_bytes(), sent_at, now);
        } else {
            self.pacing.quota.handle_passed(summary.bytes, sent_at, now);
        }
        Ok(())
    }

    fn lose_lane(
        &mut self,
        lane: LaneId,
        reason: CloseReason,
        connections: &mut Connections<impl Network>,
        now: Instant,
    ) -> Result<(), Error> {
        match reason {
            CloseReason::Fatal(error) => return Err(error),
            CloseReason::Routine => self.lanes.handle_idle_close(lane, connections, &mut self.planner, now),
            CloseReason::Refused(error) | CloseReason::Broken(error) => {
                let loss = self.lanes.handle_failure(lane, connections, &mut self.planner, now);
                if loss == Loss::Broker {
                    self.wiring.conductor.send(ToConductor::Unreachable(self.broker, error));
                    self.return_cursors(Return::Unreachable);
                }
            }
        }
        Ok(())
    }

    fn return_cursors(&mut self, why: Return) {
        for cursor in self.planner.evict_all() {
            self.wiring.conductor.send(ToConductor::Returned(cursor, why));
        }
    }

    /// Readies the planner for a round of Fetches.
    fn prepare(&mut self, now: Instant) {
        for lane in &mut self.lanes.all {
            let overdue = lane.reply.as_mut().and_then(|reply| reply.overdue_at.take_if(|time| *time <= now));
            if overdue.is_some() {
                self.planner.postpone(&lane.plan);
            }
        }
        self.budgets.clear();
        self.budgets.extend(self.wiring.rings.iter_mut().map(ChunkSender::snapshot));
        let link = self.pacing.advance(&self.planner, now);
        self.planner.prepare(&self.budgets, link, now);
    }

    fn send_fetches(&mut self, connections: &mut Connections<impl Network>, now: Instant) {
        if self.pacing.is_paused() {
            return;
        }
        let open = self.lanes.open();
        // Tailing lanes go first, so that they take the unassigned partitions before a spare has to short-poll them.
        // The oldest go before the newest, which leaves those idle that are to be closed first.
        for tailing in [true, false] {
            for Lane { plan, reply, .. } in &mut self.lanes.all {
                if reply.is_some() || plan.is_tailing() != tailing {
                    continue;
                }
                let Some(connection) = connections.connection(plan.id).filter(|open| open.is_idle()) else { continue };
                let Some(request) = self.planner.plan(plan, open, now) else { continue };
                let overdue_at = plan.is_catching_up().then(|| self.pacing.overdue_at(now));
                match connection.send(&request, now, plan.wait) {
                    Ok(sent) => *reply = Some(ReplyReader::new(sent, now, overdue_at)),
                    Err(error) => connections.fail(plan.id, error),
                }
            }
        }
    }

    /// Asks to be notified when a worker that held something back may have room again.
    fn watch_budgets(&self) {
        for (worker, (ring, budget)) in self.wiring.rings.iter().zip(&self.budgets).enumerate() {
            if budget.ring_is_full || self.planner.awaits_credit(worker) {
                ring.pool.watch(budget.changes, &Arc::clone(self.notify()).into());
            }
        }
    }

    fn deadline(&self, now: Instant) -> Option<Instant> {
        let overdue = self.lanes.all.iter().filter_map(|lane| lane.reply.as_ref()?.overdue_at);
        let deadlines = [self.lanes.deadline(&self.planner, now), self.planner.deadline(now), self.pacing.deadline()];
        deadlines.into_iter().flatten().chain(overdue).min()
    }
}
