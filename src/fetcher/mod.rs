//! One thread for each broker that serves an owned partition. It drives that broker's lanes and feeds the workers.

mod lanes;
mod reply;

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use mio::{Events, Poll, Token};

use self::lanes::{Lane, Lanes};
use self::reply::{Ending, Reply};
use crate::channel::{ChunkSender, Receiver, Return, Sender, ToConductor, ToFetcher, poll_waker};
use crate::config::Settings;
use crate::error::{Error, ErrorKind};
use crate::fetch::Planner;
use crate::ids::{Address, BrokerId};
use crate::limits::MAX_THROTTLE;
use crate::memory::BudgetSnapshot;
use crate::metrics::BrokerGauges;
use crate::net::Connector;
use crate::sync::lock;
use crate::wire::{Api, Remedy, refusal, remedy};

const WAKER: Token = Token(0);

pub(crate) struct Fetcher {
    broker: BrokerId,
    settings: Arc<Settings>,
    poll: Poll,
    waker: std::task::Waker,
    inbox: Receiver<ToFetcher>,
    conductor: Sender<ToConductor>,
    gauges: Arc<BrokerGauges>,
    /// By worker.
    rings: Vec<ChunkSender>,
    snapshots: Vec<BudgetSnapshot>,
    planner: Planner,
    lanes: Lanes,
    /// Lanes share one quota, so a throttle on one pauses all.
    paused_until: Option<Instant>,
    retiring: bool,
}

/// A fetcher's ties to the other threads.
pub(crate) struct Wiring {
    pub settings: Arc<Settings>,
    pub connector: Connector,
    pub inbox: Receiver<ToFetcher>,
    pub conductor: Sender<ToConductor>,
    pub gauges: Arc<BrokerGauges>,
    pub rings: Vec<ChunkSender>,
}

impl Fetcher {
    pub(crate) fn new(broker: BrokerId, address: Address, wiring: Wiring, now: Instant) -> io::Result<Self> {
        let Wiring { settings, connector, inbox, conductor, gauges, rings } = wiring;
        let poll = Poll::new()?;
        let waker = Arc::new(mio::Waker::new(poll.registry(), WAKER)?);
        let share = rings.first().map_or(0, |ring| ring.pool.budget());
        Ok(Self {
            planner: Planner::new(settings.fetch.clone(), rings.len(), share, now),
            lanes: Lanes::new(address, connector, Arc::clone(&waker), settings.net.reconnect_backoff),
            waker: poll_waker(&waker),
            snapshots: Vec::new(),
            paused_until: None,
            retiring: false,
            broker,
            settings,
            poll,
            inbox,
            conductor,
            gauges,
            rings,
        })
    }

    /// The body of the thread.
    pub(crate) fn run(mut self) -> Result<(), Error> {
        let mut events = Events::with_capacity(64);
        loop {
            let now = Instant::now();
            if self.inbox.notify.clear() && !self.read_mail(now) {
                return Ok(());
            }
            self.read_replies(now)?;
            self.send_fetches(now)?;
            if self.retiring && !self.snapshots.iter().any(|snapshot| snapshot.ring_is_full) {
                return Ok(());
            }
            let timeout = self.timeout(now);
            match self.poll.poll(&mut events, timeout) {
                Ok(()) => events.iter().for_each(|event| self.lanes.note(event)),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(Error::new(ErrorKind::Io, "cannot wait for sockets").caused_by(error)),
            }
        }
    }

    /// False if the thread is to end now.
    fn read_mail(&mut self, now: Instant) -> bool {
        while let Some(message) = self.inbox.try_receive() {
            match message {
                ToFetcher::Adopt(cursor) => self.planner.adopt(cursor),
                ToFetcher::Surrender(ownership) => {
                    if let Some(cursor) = self.planner.surrender(ownership) {
                        self.conductor.send(ToConductor::Returned(cursor, Return::Surrendered));
                    }
                }
                ToFetcher::MakeRoom if self.lanes.open() > 1 => self.lanes.make_room(1, &mut self.planner, now),
                ToFetcher::MakeRoom => {}
                ToFetcher::Retire => self.retiring = true,
                ToFetcher::Halt => return false,
            }
        }
        true
    }

    fn read_replies(&mut self, now: Instant) -> Result<(), Error> {
        for index in (0..self.lanes.all.len()).rev() {
            let Some(lane) = self.lanes.all.get_mut(index) else { continue };
            let Lane { connection, manifest, reply, staging, .. } = lane;
            let outcome = connection.drive(self.poll.registry(), now).map_err(Into::into).and_then(|()| {
                let Some(reply) = reply.as_mut().filter(|_| connection.is_readable()) else { return Ok(None) };
                let outcome = reply.read(connection, staging, manifest.id, &mut self.planner, &mut self.rings, now);
                self.rings.iter_mut().for_each(ChunkSender::wake_worker);
                outcome
            });
            match outcome {
                Ok(None) => {}
                Ok(Some(ending)) => self.end_reply(index, ending)?,
                Err(fault) => self.lose_lane(index, fault, now)?,
            }
        }
        Ok(())
    }

    fn end_reply(&mut self, index: usize, ending: Ending) -> Result<(), Error> {
        let (lane, now) = (&mut self.lanes.all[index], Instant::now());
        lane.connection.end_reply();
        lane.reply = None;
        self.gauges.fetches.fetch_add(1, Relaxed);
        if ending.bytes > 0 {
            self.gauges.bytes.fetch_add(ending.bytes as u64, Relaxed);
            self.gauges.fetch.record(now.saturating_duration_since(ending.since), 1);
        }
        if !ending.endpoints.is_empty() {
            self.conductor.send(ToConductor::Endpoints(ending.endpoints));
        }
        for (id, why) in ending.returns {
            if let Some(cursor) =
                self.planner.seat(id, lane.manifest.id).is_some().then(|| self.planner.evict(id)).flatten()
            {
                self.conductor.send(ToConductor::Returned(cursor, why));
            }
        }
        let session = (!ending.code.is_error()).then_some((ending.session_id, ending.parts));
        self.planner.handle_end(&mut lane.manifest, session);
        self.lanes.failures = 0;

        let mut pause = Duration::from_millis(ending.throttle_ms.max(0) as u64).min(MAX_THROTTLE);
        if !pause.is_zero() {
            let since = self.paused_until.map_or(now, |until| until.max(now));
            let added = (now + pause).saturating_duration_since(since);
            self.gauges.throttled_ms.fetch_add(added.as_millis() as u64, Relaxed);
            *lock(&self.gauges.throttled_until) = Some(since + added);
        }
        if ending.code.is_error() {
            if remedy(Api::Fetch, ending.code) == Remedy::Stop {
                return Err(refusal(Api::Fetch, ending.code));
            }
            tracing::debug!("broker {}: a Fetch was answered with {}", self.broker, ending.code);
            pause = pause.max(self.settings.net.retry_backoff.first);
        }
        if !pause.is_zero() {
            self.paused_until = self.paused_until.max(Some(now + pause));
        }
        Ok(())
    }

    fn lose_lane(&mut self, index: usize, fault: reply::Fault, now: Instant) -> Result<(), Error> {
        if fault.is_fatal() {
            return Err(fault.into());
        }
        let error = Error::from(fault);
        tracing::debug!("broker {}: a lane closed: {error}", self.broker);
        if self.lanes.lose(index, &mut self.planner, now) {
            self.conductor.send(ToConductor::Unreachable(self.broker, error));
            for cursor in self.planner.evict_all() {
                self.conductor.send(ToConductor::Returned(cursor, Return::Unreachable));
            }
        }
        Ok(())
    }

    fn send_fetches(&mut self, now: Instant) -> Result<(), Error> {
        self.lanes.adjust(&mut self.planner, now);
        self.snapshots.clear();
        self.snapshots.extend(self.rings.iter_mut().map(ChunkSender::snapshot));
        self.planner.handle_rooms(&self.snapshots, now);
        self.paused_until.take_if(|until| *until <= now);
        let open = self.lanes.open();
        self.gauges.lanes.store(open, Relaxed);
        // Lanes that watch go first, and take in the loose partitions before a spare has to bridge them.
        for watching in [true, false] {
            for index in (0..self.lanes.all.len()).rev() {
                if let Some(lane) = self.lanes.all.get_mut(index)
                    && self.paused_until.is_none()
                    && lane.connection.is_idle()
                    && lane.manifest.is_watching() == watching
                    && let Some(request) = self.planner.plan(&mut lane.manifest, open, &self.snapshots, now)
                {
                    let parked = Duration::from_millis(request.max_wait_ms.unsigned_abs().into());
                    match lane.connection.send(&request, now, parked) {
                        Ok(sent) => lane.reply = Some(Reply::new(sent, lane.manifest.is_draining().then_some(now))),
                        Err(error) => self.lose_lane(index, error.into(), now)?,
                    }
                }
            }
        }
        for (worker, (ring, snapshot)) in self.rings.iter().zip(&self.snapshots).enumerate() {
            if snapshot.ring_is_full || self.planner.awaits(worker) {
                ring.pool.watch(snapshot.changes, &Arc::clone(&self.inbox.notify).into());
            }
        }
        Ok(())
    }

    fn timeout(&self, now: Instant) -> Option<Duration> {
        if self.lanes.is_readable() || !self.inbox.notify.prepare_to_sleep(&self.waker) {
            return Some(Duration::ZERO);
        }
        let deadlines = [self.lanes.deadline(&self.planner), self.planner.deadline(now), self.paused_until];
        deadlines.into_iter().flatten().min().map(|deadline| deadline.saturating_duration_since(now))
    }
}

impl Drop for Fetcher {
    fn drop(&mut self) {
        self.gauges.lanes.store(0, Relaxed);
    }
}
