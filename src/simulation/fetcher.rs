//! A fetcher's thread: the real planner and rings, over wires in place of sockets.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::cluster::Part;
use super::process::Thread;
use super::wire::{News, Served, Wire};
use super::world::{Seen, World};
use crate::channel::{Body, Chunk, ChunkSender, Receiver, Return, Sender, ToConductor, ToFetcher, ToWorker, channel};
use crate::conductor::{Wiring, WorkerHandle};
use crate::config::Settings;
use crate::fetch::{FetchKey, LaneId, LaneState, Planner};
use crate::memory::Block;
use crate::wire::{Aborted, FetchRequest};

pub(super) struct Fetcher {
    pub broker: usize,
    pub thread: Thread,
    /// `None` once it has been told to retire.
    pub sender: Option<Sender<ToFetcher>>,
    inbox: Receiver<ToFetcher>,
    conductor: Sender<ToConductor>,
    settings: Arc<Settings>,
    rings: Vec<ChunkSender>,
    planner: Planner,
    lanes: Vec<Lane>,
    dials: usize,
    dial_at: Instant,
    is_retiring: bool,
}

struct Lane {
    wire: Wire<FetchRequest, Vec<Part>>,
    manifest: LaneState,
    reply: Option<Reply>,
}

/// A reply that is partly read.
struct Reply {
    parts: VecDeque<Part>,
    filling: Option<(FetchKey, Block, Vec<Aborted>)>,
    returns: Vec<(FetchKey, Return)>,
    /// When the rest comes.
    due: Instant,
}

impl Fetcher {
    pub(super) fn new(broker: usize, wiring: &Wiring, world: &World) -> Self {
        let ring = |worker: &WorkerHandle| {
            let (ring, receiver) = ChunkSender::new(&worker.pool, worker.sender.notify());
            worker.sender.send(ToWorker::Ring(receiver));
            ring
        };
        let (sender, inbox) = channel();
        Self {
            broker,
            thread: Thread::new(&inbox.notify, world.now),
            sender: Some(sender),
            inbox,
            conductor: wiring.conductor.clone(),
            settings: Arc::clone(&wiring.settings),
            rings: wiring.workers.iter().map(ring).collect(),
            planner: Planner::new(wiring.settings.fetch.clone(), wiring.workers.len(), world.plan.share, world.now),
            lanes: Vec::new(),
            dials: 0,
            dial_at: world.now,
            is_retiring: false,
        }
    }

    /// False once the thread has ended.
    pub(super) fn step(&mut self, cut_until: Instant, world: &mut World) -> bool {
        let serve = |world: &mut World, request: &FetchRequest, held: Option<Instant>| -> Served<Vec<Part>> {
            world.fetch(self.broker, request, held.unwrap_or(world.now))
        };
        self.lanes.iter_mut().for_each(|lane| lane.wire.carry(cut_until, world, serve));
        if self.thread.wakes(self.lanes.iter().any(|lane| lane.wire.has_news()), world.now) {
            self.read_mail();
            self.read_replies(world);
            let is_flushed = self.send_fetches(world);
            if self.is_retiring && is_flushed {
                return false;
            }
            let replies = self.lanes.iter().filter_map(|lane| Some(lane.reply.as_ref()?.due));
            let others =
                replies.chain(self.planner.deadline(world.now)).chain(self.needs_lane().then_some(self.dial_at));
            self.thread.sleep(others.fold(world.never, Instant::min), world);
        }
        let wires = self.lanes.iter().map(|lane| lane.wire.deadline(self.thread.ready));
        self.thread.network = wires.fold(world.never, Instant::min);
        true
    }

    fn read_mail(&mut self) {
        self.inbox.notify.clear();
        while let Some(message) = self.inbox.try_receive() {
            match message {
                ToFetcher::Adopt(cursor) => self.planner.adopt(cursor),
                ToFetcher::Surrender(ownership) => {
                    if let Some(cursor) = self.planner.surrender(ownership) {
                        self.conductor.send(ToConductor::Returned(cursor, Return::Surrendered));
                    }
                }
                ToFetcher::Retire => self.is_retiring = true,
                _ => {}
            }
        }
    }

    fn read_replies(&mut self, world: &mut World) {
        for index in (0..self.lanes.len()).rev() {
            let Some(lane) = self.lanes.get_mut(index) else { continue };
            let mut has_failed = false;
            match lane.wire.take_news(world) {
                Some(News::Answer(parts)) => {
                    lane.reply = Some(Reply { parts: parts.into(), filling: None, returns: Vec::new(), due: world.now })
                }
                Some(News::Failed) => has_failed = true,
                Some(News::Connected) | None => {}
            }
            if let Some(mut reply) = lane.reply.take_if(|reply| reply.due <= world.now && !has_failed) {
                if reply.read(lane.manifest.id, &mut self.planner, &mut self.rings, world) {
                    for (id, why) in reply.returns {
                        if let Some(cursor) = self.planner.evict(id, lane.manifest.id) {
                            self.conductor.send(ToConductor::Returned(cursor, why));
                        }
                    }
                    self.planner.handle_end(&mut lane.manifest, Some((0, 0)));
                } else {
                    has_failed = world.strikes(2 * world.plan.loss);
                    lane.reply = Some(reply);
                }
                self.rings.iter_mut().for_each(ChunkSender::wake_worker);
            }
            if has_failed {
                self.lose_lane(index, world.now);
            }
        }
    }

    fn lose_lane(&mut self, index: usize, now: Instant) {
        tracing::trace!("a lane to broker {} failed", self.broker);
        self.planner.handle_closed(self.lanes.remove(index).manifest);
        self.dial_at = now + self.settings.net.reconnect_backoff.first;
        if !self.lanes.iter().any(|lane| lane.wire.is_up) {
            self.lanes.drain(..).for_each(|lane| self.planner.handle_closed(lane.manifest));
            for cursor in self.planner.evict_all() {
                self.conductor.send(ToConductor::Returned(cursor, Return::Unreachable));
            }
        }
    }

    fn needs_lane(&self) -> bool {
        self.lanes.len() < self.planner.lanes_wanted() && self.lanes.iter().all(|lane| lane.wire.is_up)
    }

    /// True if no chunk waits for room in a ring.
    fn send_fetches(&mut self, world: &mut World) -> bool {
        let now = world.now;
        if self.needs_lane() && now >= self.dial_at {
            self.dials += 1;
            let wire = Wire::dial(self.broker, &self.settings.net, world);
            self.lanes.push(Lane { wire, manifest: LaneState::new(LaneId(self.dials)), reply: None });
        }
        let snapshots: Vec<_> = self.rings.iter_mut().map(ChunkSender::snapshot).collect();
        self.planner.handle_budgets(&snapshots, now);
        let open = self.lanes.iter().filter(|lane| lane.wire.is_up).count();
        for watching in [true, false] {
            for Lane { wire, manifest, reply } in self.lanes.iter_mut().rev() {
                if wire.is_idle()
                    && reply.is_none()
                    && manifest.is_tailing() == watching
                    && let Some(request) = self.planner.plan(manifest, open, &snapshots, now)
                {
                    let parked = Duration::from_millis(request.max_wait_ms as u64);
                    wire.send(request, parked + self.settings.net.request_timeout, world);
                }
            }
        }
        for (worker, (ring, snapshot)) in self.rings.iter().zip(&snapshots).enumerate() {
            if snapshot.ring_is_full || self.planner.awaits_credit(worker) {
                ring.pool.watch(snapshot.changes, &Arc::clone(&self.inbox.notify).into());
            }
        }
        !snapshots.iter().any(|snapshot| snapshot.ring_is_full)
    }
}

impl Reply {
    /// False if the rest has yet to come. It stops between lending a block and filling it.
    fn read(&mut self, lane: LaneId, planner: &mut Planner, rings: &mut [ChunkSender], world: &mut World) -> bool {
        loop {
            if let Some((id, mut block, aborted)) = self.filling.take()
                && let Some((cursor, whole)) = planner.handle_records(id, lane, &block)
            {
                tracing::trace!("fetched {} up to {:?}", cursor.partition, cursor.position);
                block.seal(whole, &cursor.partition);
                let (ownership, body) = (cursor.partition.id(), Body::Batches { block, aborted, arrived: world.now });
                rings[cursor.partition.worker()].push(Chunk { ownership, stamp: cursor.stamp(), body });
            }
            let Some(Part { head, records, leader }) = self.parts.pop_front() else { return true };
            let Some(id) = planner.handle_part(lane, &head) else {
                world.seen.insert(Seen::StaleReply);
                continue;
            };
            if head.code.is_error() {
                self.returns.push((id, Return::Refused(head.code, leader)));
            } else if let Some(replica) = head.preferred_replica {
                self.returns.push((id, Return::Redirected(replica)));
            } else if let Some(cursor) = planner.cursor(id, lane).filter(|_| !records.is_empty()) {
                if let Some(mut block) = rings[cursor.partition.worker()].pool.allocate(records.len()) {
                    block.copy_from_slice(&records);
                    world.seen.extend((block.cost() > world.plan.share).then_some(Seen::Oversized));
                    self.filling = Some((id, block, head.aborted));
                } else {
                    world.seen.insert(Seen::Discard);
                    planner.handle_discard(id, lane, records.len());
                }
                if world.strikes(3 * world.plan.lateness) {
                    self.due = world.after(0..100);
                    return false;
                }
            }
        }
    }
}
