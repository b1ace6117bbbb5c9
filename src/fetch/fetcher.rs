//! One broker's fetcher. It takes cursors from the conductor, keeps Fetches in flight for them, and pushes what comes
//! back onto the workers' rings.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::lanes::{Connections, Lane, Lanes, Loss};
use super::planner::Planner;
use super::reply::{Destination, ReplyFault, ReplyReader, ReplySummary};
use super::table::LaneId;
use crate::channel::{ChunkSender, Notify, Receiver, Return, Sender, ToConductor, ToFetcher};
use crate::client::network::{Network, Transport};
use crate::client::{Closure, PoolEvent};
use crate::config::Settings;
use crate::error::{Error, ErrorKind};
use crate::ids::{Address, BrokerId};
use crate::limits::MAX_THROTTLE;
use crate::memory::BudgetSnapshot;
use crate::metrics::BrokerGauges;
use crate::sync::lock;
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
enum Lifecycle {
    Serving,
    /// The fetcher ends once all that it has fetched is on the rings.
    Retiring,
    Halted,
}

pub(crate) struct Fetcher {
    broker: BrokerId,
    wiring: FetcherWiring,
    lifecycle: Lifecycle,
    planner: Planner,
    lanes: Lanes,
    /// What each worker could take at the last step.
    budgets: Vec<BudgetSnapshot>,
    /// Lanes share one quota, so a throttle on one pauses all.
    paused_until: Option<Instant>,
}

impl Fetcher {
    pub(crate) fn new(broker: BrokerId, address: Address, wiring: FetcherWiring, now: Instant) -> Self {
        let budget = wiring.rings.first().map_or(0, |ring| ring.pool.budget());
        Self {
            broker,
            lifecycle: Lifecycle::Serving,
            planner: Planner::new(wiring.settings.fetch.clone(), wiring.rings.len(), budget, now),
            lanes: Lanes::new(address, wiring.settings.net.reconnect_backoff),
            budgets: Vec::new(),
            paused_until: None,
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
        if self.lifecycle == Lifecycle::Halted {
            return Ok(Next::Exit);
        }
        self.handle_events(connections, now)?;
        self.read_replies(connections, now)?;
        self.lanes.adjust(connections, &mut self.planner, now);
        self.read_budgets(now);
        self.send_fetches(connections, now);
        self.watch_budgets();

        let has_overflow = self.budgets.iter().any(|budget| budget.ring_is_full);
        if self.lifecycle == Lifecycle::Retiring && !has_overflow {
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
                ToFetcher::MakeRoom => {
                    if self.lanes.open() > 1 {
                        self.lanes.make_room(1, connections, &mut self.planner, now);
                    }
                }
                ToFetcher::Retire => self.lifecycle = Lifecycle::Retiring,
                ToFetcher::Halt => {
                    self.lifecycle = Lifecycle::Halted;
                    return;
                }
            }
        }
    }

    fn handle_events(&mut self, connections: &mut Connections<impl Network>, now: Instant) -> Result<(), Error> {
        connections.drive(now);
        while let Some((lane, event)) = connections.next_event() {
            match event {
                PoolEvent::Connected => self.lanes.handle_connected(lane),
                PoolEvent::Closed(closure) => self.lose_lane(lane, closure, connections, now)?,
                PoolEvent::Response(_) => unreachable!("a fetcher reads its replies itself"),
            }
        }
        Ok(())
    }

    fn read_replies(&mut self, connections: &mut Connections<impl Network>, now: Instant) -> Result<(), Error> {
        // The loop runs backwards, because a lane that fails is removed, and may take others with it.
        for index in (0..self.lanes.all.len()).rev() {
            let Some(Lane { state, reply: Some(reply), staging, .. }) = self.lanes.all.get_mut(index) else { continue };
            let lane = state.id;
            let Some(connection) = connections.connection(lane).filter(|open| open.is_readable()) else { continue };
            let mut destination = Destination {
                lane,
                planner: &mut self.planner,
                rings: &mut self.wiring.rings,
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
                    self.lose_lane(lane, Closure::Broken(error), connections, now)?;
                }
                Err(ReplyFault::TooLarge(error)) => return Err(error),
            }
        }
        Ok(())
    }

    fn end_reply(&mut self, index: usize, summary: ReplySummary, now: Instant) -> Result<(), Error> {
        let FetcherWiring { gauges, conductor, settings, .. } = &self.wiring;
        let lane = &mut self.lanes.all[index];
        lane.reply = None;
        gauges.fetches.fetch_add(1, Relaxed);
        if summary.bytes > 0 {
            gauges.bytes.fetch_add(summary.bytes as u64, Relaxed);
            gauges.fetch.record(now.saturating_duration_since(summary.since), 1);
        }
        if !summary.endpoints.is_empty() {
            conductor.send(ToConductor::Endpoints(summary.endpoints));
        }
        for (key, why) in summary.returns {
            if let Some(cursor) = self.planner.evict(key, lane.state.id) {
                conductor.send(ToConductor::Returned(cursor, why));
            }
        }
        let session = (!summary.code.is_error()).then_some((summary.session_id, summary.partitions));
        self.planner.handle_end(&mut lane.state, session);
        self.lanes.handle_success();

        if summary.code.is_error() {
            if remedy(Api::Fetch, summary.code) == Remedy::Stop {
                return Err(refusal(Api::Fetch, summary.code));
            }
            tracing::debug!("broker {}: a Fetch was answered with {}", self.broker, summary.code);
            self.paused_until = self.paused_until.max(Some(now + settings.net.retry_backoff.first));
        }
        if summary.throttle_ms > 0 {
            self.throttle(Duration::from_millis(summary.throttle_ms.unsigned_abs().into()), now);
        }
        Ok(())
    }

    /// Pauses every lane for as long as the broker's quota asks.
    fn throttle(&mut self, time: Duration, now: Instant) {
        let paused_already = self.paused_until.map_or(now, |until| until.max(now));
        let until = paused_already.max(now + time.min(MAX_THROTTLE));
        let added = until - paused_already;
        self.wiring.gauges.throttled_ms.fetch_add(added.as_millis() as u64, Relaxed);
        *lock(&self.wiring.gauges.throttled_until) = Some(until);
        self.paused_until = Some(until);
    }

    fn lose_lane(
        &mut self,
        lane: LaneId,
        closure: Closure,
        connections: &mut Connections<impl Network>,
        now: Instant,
    ) -> Result<(), Error> {
        match closure {
            Closure::Fatal(error) => return Err(error),
            Closure::Routine => self.lanes.handle_idle_close(lane, connections, &mut self.planner, now),
            Closure::Refused(error) | Closure::Broken(error) => {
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

    fn read_budgets(&mut self, now: Instant) {
        self.budgets.clear();
        self.budgets.extend(self.wiring.rings.iter_mut().map(ChunkSender::snapshot));
        self.planner.handle_budgets(&self.budgets, now);
    }

    fn send_fetches(&mut self, connections: &mut Connections<impl Network>, now: Instant) {
        let open = self.lanes.open();
        self.wiring.gauges.lanes.store(open, Relaxed);
        self.paused_until.take_if(|until| *until <= now);
        if self.paused_until.is_some() {
            return;
        }
        // Tailing lanes go first, so that they take the unassigned partitions before a spare has to short-poll them.
        for tailing in [true, false] {
            for Lane { state, reply, .. } in self.lanes.all.iter_mut().rev() {
                if reply.is_some() || state.is_tailing() != tailing {
                    continue;
                }
                let Some(connection) = connections.connection(state.id).filter(|open| open.is_idle()) else { continue };
                let Some(request) = self.planner.plan(state, open, &self.budgets, now) else { continue };
                let hold_time = Duration::from_millis(request.max_wait_ms.unsigned_abs().into());
                match connection.send(&request, now, hold_time) {
                    Ok(sent) => *reply = Some(ReplyReader::new(sent, state.is_catching_up().then_some(now))),
                    Err(error) => connections.fail(state.id, error),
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
        let deadlines = [self.lanes.deadline(&self.planner, now), self.planner.deadline(now), self.paused_until];
        deadlines.into_iter().flatten().min()
    }
}

impl Drop for Fetcher {
    fn drop(&mut self) {
        self.wiring.gauges.lanes.store(0, Relaxed);
    }
}
