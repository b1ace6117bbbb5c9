//! The model's front on virtual time. It carries requests to the brokers and their replies back, piece by piece.
//!
//! A reply is held to its connection's window, shares its process's bandwidth with the other replies, and takes the
//! link's latency to arrive. So one connection carries one window in each round trip, and more connections carry more.
//! Until the faults end, the network may also delay a message, lose it or reset its connection.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use kafka_protocol::ResponseError;

use super::cluster::next_broker;
use super::observer;
use super::socket::{ReceiveBuffer, SocketCall, SocketCalls, SocketId};
use super::world::World;
use crate::testing::cluster::model::{
    Api, ClientRequest, ConnectionId, Effect, NextStep, RequestBody, describe_cluster,
};
use crate::wire::{self, ApiVersionsRequest, Versions};

/// A window is sent in at least this many pieces.
const PIECES_PER_WINDOW: usize = 2;

#[derive(Default)]
pub(super) struct VirtualNetwork {
    pub calls: Rc<RefCell<SocketCalls>>,
    connections: BTreeMap<SocketId, TcpConnection>,
    /// When each connection that has work to come is next advanced.
    schedule: BTreeSet<(Instant, SocketId)>,
    links: BTreeMap<usize, ProcessLink>,
}

/// The link that all connections of one process share.
#[derive(Default)]
struct ProcessLink {
    /// No packet passes before this time.
    cut_until: Option<Instant>,
    /// When the link has sent all that is queued on it.
    busy_until: Option<Instant>,
}

/// The connection has been reset.
struct ConnectionReset;

struct TcpConnection {
    process: usize,
    broker: i32,
    receiver: Weak<RefCell<ReceiveBuffer>>,
    /// The model's name for the connection, once the broker has accepted it.
    accepted_as: Option<ConnectionId>,
    exchange: Exchange,
    reply: ReplyInTransit,
    /// Its entry in the network's schedule.
    due: Option<Instant>,
}

/// Where a connection's one request is.
enum Exchange {
    /// The connection itself is being set up, until this time.
    Connecting(Instant),
    /// The broker has nothing to answer.
    Idle,
    /// The request reaches the broker at this time.
    Travelling(Instant, Box<ClientRequest>),
    /// The broker has the request, and wants to be polled by this time.
    Parked(Option<Instant>),
}

/// The bytes of a reply between the broker and the client.
#[derive(Default)]
struct ReplyInTransit {
    unsent: Bytes,
    /// No further piece sets out before this time.
    delayed_until: Option<Instant>,
    /// The pieces that are on their way, each with the time at which it arrives.
    travelling: VecDeque<(Instant, Bytes)>,
    /// The sizes of the pieces that count against the window, each with the time at which it is acknowledged.
    unacknowledged: VecDeque<(Instant, usize)>,
    /// The connection is reset as soon as the pieces that are on their way have arrived.
    is_cut_short: bool,
}

impl VirtualNetwork {
    pub(super) fn next_due(&self) -> Option<Instant> {
        self.schedule.first().map(|(due, _)| *due)
    }

    /// Lets no packet of a process pass before `until`.
    pub(super) fn cut_off(&mut self, process: usize, until: Instant) {
        let link = self.links.entry(process).or_default();
        link.cut_until = link.cut_until.max(Some(until));
    }

    /// Advances the connection that is due first.
    pub(super) fn step(&mut self, world: &mut World) {
        if let Some(&(_, id)) = self.schedule.first() {
            self.advance(id, world);
        }
    }

    /// Takes in what threads have done with their sockets, and what has changed in the cluster.
    pub(super) fn catch_up(&mut self, world: &mut World) {
        let calls = std::mem::take(&mut self.calls.borrow_mut().queue);
        for (id, call) in calls {
            self.handle_call(id, call, world);
        }
        while world.cluster.has_changed {
            world.cluster.has_changed = false;
            for id in self.connections.keys().copied().collect::<Vec<_>>() {
                self.advance(id, world);
            }
        }
    }

    fn handle_call(&mut self, id: SocketId, call: SocketCall, world: &mut World) {
        match call {
            SocketCall::Dial { process, broker, receiver } => {
                // TCP takes one round trip, and ApiVersions another.
                let exchange = Exchange::Connecting(draw_delay(world) + 4 * world.scenario.link.latency);
                let reply = ReplyInTransit::default();
                let connection =
                    TcpConnection { process, broker, receiver, accepted_as: None, exchange, reply, due: None };
                self.connections.insert(id, connection);
                self.advance(id, world);
            }
            SocketCall::Write(frame) => {
                let request = ClientRequest::decode(frame.slice(4..)).expect("the request is valid");
                observer::check_request(&request, world);
                let Some(connection) = self.connections.get_mut(&id) else { return };
                if let RequestBody::Fetch(fetch) = &request.body {
                    observer::note_fetch(id, connection.process, fetch, world);
                }
                match connection.send_request(request, world) {
                    Ok(()) => self.advance(id, world),
                    Err(ConnectionReset) => self.close(id, world),
                }
            }
            SocketCall::Close => self.close(id, world),
        }
    }

    fn advance(&mut self, id: SocketId, world: &mut World) {
        let Some(connection) = self.connections.get_mut(&id) else { return };
        let outcome = connection.advance(self.links.entry(connection.process).or_default(), world);
        let Ok(due) = outcome else { return self.close(id, world) };
        if due.is_none() && matches!(connection.exchange, Exchange::Idle) {
            world.traffic.note_ended(id);
        }
        if let Some(old) = connection.due {
            self.schedule.remove(&(old, id));
        }
        connection.due = due;
        self.schedule.extend(due.map(|due| (due, id)));
    }

    /// Ends a connection on both sides, with all that is on its way.
    fn close(&mut self, id: SocketId, world: &mut World) {
        let Some(connection) = self.connections.remove(&id) else { return };
        world.traffic.note_ended(id);
        if let Some(due) = connection.due {
            self.schedule.remove(&(due, id));
        }
        if let Some(accepted_as) = connection.accepted_as {
            world.cluster.model.disconnect(accepted_as);
        }
        if let Some(receiver) = connection.receiver.upgrade() {
            receiver.borrow_mut().reset();
        }
    }
}

impl TcpConnection {
    fn send_request(&mut self, request: ClientRequest, world: &mut World) -> Result<(), ConnectionReset> {
        let is_lost = draw_loss(world)?;
        if !is_lost {
            self.exchange = Exchange::Travelling(draw_delay(world) + world.scenario.link.latency, Box::new(request));
        }
        Ok(())
    }

    /// Does all that is due, and returns when more will be.
    fn advance(&mut self, link: &mut ProcessLink, world: &mut World) -> Result<Option<Instant>, ConnectionReset> {
        let receiver = self.receiver.upgrade().ok_or(ConnectionReset)?;
        if self.accepted_as.is_some_and(|id| !world.cluster.model.is_connected(id)) {
            return Err(ConnectionReset);
        }
        let blocked_until = link.cut_until.max(Some(world.cluster.frozen_until(self.broker)));
        if blocked_until > Some(world.now) {
            return Ok(blocked_until);
        }
        match std::mem::replace(&mut self.exchange, Exchange::Idle) {
            Exchange::Connecting(due) if due <= world.now => receiver.borrow_mut().establish(self.accept(world)?),
            Exchange::Travelling(due, request) if due <= world.now => self.hand_over(*request, world)?,
            Exchange::Parked(_) => self.poll_broker(world)?,
            not_due => self.exchange = not_due,
        }
        self.reply.transmit(link, world);
        self.reply.deliver(&mut receiver.borrow_mut(), world.now)?;

        let exchange_due = match self.exchange {
            Exchange::Connecting(due) | Exchange::Travelling(due, _) => Some(due),
            Exchange::Parked(due) => due,
            Exchange::Idle => None,
        };
        Ok(exchange_due.into_iter().chain(self.reply.next_due()).min())
    }

    /// Has the broker accept the connection and answer ApiVersions, which is all of a connection's setup here.
    fn accept(&mut self, world: &mut World) -> Result<Versions, ConnectionReset> {
        const VERSION: i16 = 3;
        let model = &mut world.cluster.model;
        let id = model.connect(self.broker).ok_or(ConnectionReset)?;
        self.accepted_as = Some(id);
        let mut frame = Vec::new();
        wire::encode_request(&mut frame, &ApiVersionsRequest::default(), VERSION, 0, "pinlane");
        let request = ClientRequest::decode(Bytes::from(frame).slice(4..)).expect("the request is valid");
        model.handle_request(world.now, id, request, None);
        let NextStep::Write(reply) = model.poll(world.now, id) else { panic!("ApiVersions is answered at once") };
        let reply = reply.encode().expect("the reply can be encoded");
        let offer = wire::decode_response::<ApiVersionsRequest>(&reply[4..], VERSION, 0).expect("the reply is valid");
        Ok(Versions::from(&offer))
    }

    fn hand_over(&mut self, request: ClientRequest, world: &mut World) -> Result<(), ConnectionReset> {
        let id = self.accepted_as.expect("requests follow setup");
        if world.scenario.has_followers {
            let follower = next_broker(self.broker);
            let is_in_sync = world.cluster.is_up(follower) && world.cluster.frozen_until(follower) <= world.now;
            world.cluster.model.state.broker_mut(self.broker).preferred_replica = is_in_sync.then_some(follower);
        }
        let effect = draw_effect(request.api, self.broker, world);
        world.cluster.has_changed |= request.api.may_end_waits();
        world.cluster.model.handle_request(world.now, id, request, effect);
        self.poll_broker(world)
    }

    fn poll_broker(&mut self, world: &mut World) -> Result<(), ConnectionReset> {
        let id = self.accepted_as.expect("requests follow setup");
        match world.cluster.model.poll(world.now, id) {
            NextStep::Read => {}
            NextStep::Wait(due) => self.exchange = Exchange::Parked(due),
            NextStep::Close(reason) => panic!("broker {} hung up: {reason}", self.broker),
            NextStep::Write(frame) => {
                observer::note_response(self.process, &frame.body, world);
                let is_lost = draw_loss(world)?;
                if !is_lost {
                    self.reply.unsent = frame.encode().expect("the reply can be encoded");
                    self.reply.delayed_until = Some(draw_delay(world));
                }
            }
        }
        Ok(())
    }
}

impl ReplyInTransit {
    /// Sends as much as the window allows.
    fn transmit(&mut self, link: &mut ProcessLink, world: &mut World) {
        let profile = world.scenario.link;
        let hazards = world.scenario.hazards;
        self.unacknowledged.retain(|(acknowledged_at, _)| *acknowledged_at > world.now);
        let mut open_window = profile.window - self.unacknowledged.iter().map(|(_, size)| size).sum::<usize>();
        while open_window > 0 && !self.unsent.is_empty() {
            let mut size = self.unsent.len().min(open_window).min(profile.window / PIECES_PER_WINDOW);
            let stops_halfway = size > 1 && world.happens(4 * hazards.lateness);
            if stops_halfway {
                size = world.rng.usize(1..size);
            }
            let time_on_link = Duration::from_secs_f64(size as f64 / profile.bytes_per_second as f64);
            let sent_at = link.busy_until.map_or(world.now, |until| until.max(world.now)) + time_on_link;
            link.busy_until = Some(sent_at);
            let arrival = self.delayed_until.map_or(sent_at, |until| until.max(sent_at)) + profile.latency;
            self.travelling.push_back((arrival, self.unsent.split_to(size)));
            self.unacknowledged.push_back((arrival + profile.latency, size));
            open_window -= size;

            if stops_halfway {
                self.delayed_until = self.delayed_until.max(Some(world.after(0..100)));
                self.is_cut_short = world.happens(2 * hazards.loss);
            }
            if self.is_cut_short {
                self.unsent.clear();
            }
        }
    }

    fn deliver(&mut self, receiver: &mut ReceiveBuffer, now: Instant) -> Result<(), ConnectionReset> {
        while let Some((_, piece)) = self.travelling.pop_front_if(|(arrival, _)| *arrival <= now) {
            receiver.deliver(piece, now);
        }
        if self.is_cut_short && self.travelling.is_empty() { Err(ConnectionReset) } else { Ok(()) }
    }

    fn next_due(&self) -> Option<Instant> {
        let arrival = self.travelling.front().map(|(arrival, _)| *arrival);
        let window_opens = self.unacknowledged.front().filter(|_| !self.unsent.is_empty()).map(|(at, _)| *at);
        arrival.into_iter().chain(window_opens).min()
    }
}

/// Draws whether a message is lost in silence. It may be lost to a reset instead.
fn draw_loss(world: &mut World) -> Result<bool, ConnectionReset> {
    if !world.happens(world.scenario.hazards.loss) {
        return Ok(false);
    }
    if world.rng.bool() { Ok(true) } else { Err(ConnectionReset) }
}

/// Draws when a message sets out.
fn draw_delay(world: &mut World) -> Instant {
    if world.happens(world.scenario.hazards.lateness) { world.after(0..1200) } else { world.after(0..3) }
}

/// Draws how a broker misbehaves over one request, if it does.
fn draw_effect(api: Api, broker: i32, world: &mut World) -> Option<Effect> {
    let hazards = world.scenario.hazards;
    match api {
        Api::Metadata => {
            let lags = world.happens(hazards.repetition);
            if lags && let Some(old) = &world.cluster.old_metadata {
                return Some(Effect::Stale(Arc::clone(old)));
            }
            if world.happens(hazards.repetition) {
                world.cluster.old_metadata = Some(Arc::new(describe_cluster(&world.cluster.model.state)));
            }
            None
        }
        Api::Fetch => world.happens(hazards.repetition).then(|| Effect::RepeatBatches(world.rng.usize(1..4))),
        Api::OffsetCommit
        | Api::OffsetFetch
        | Api::JoinGroup
        | Api::SyncGroup
        | Api::Heartbeat
        | Api::LeaveGroup
        | Api::ConsumerGroupHeartbeat
        | Api::InitProducerId
        | Api::AddPartitionsToTxn
        | Api::AddOffsetsToTxn
        | Api::TxnOffsetCommit
        | Api::EndTxn => {
            let is_loading = broker == world.cluster.coordinator() && world.happens(hazards.loss);
            is_loading.then_some(Effect::Error(ResponseError::CoordinatorLoadInProgress))
        }
        _ => None,
    }
}
