//! The conductor's connections, over wires in place of sockets.

use std::collections::BTreeMap;
use std::time::Instant;

use super::wire::{News, Wire};
use super::world::{Mode, World};
use crate::client::{Caller, Closure, Peer, Request as Question, Response as Answer};
use crate::conductor::Conductor as Hub;
use crate::config::NetSettings;
use crate::error::{Error, ErrorKind};
use crate::ids::Position;
use crate::wire::{Api, ApiVersion, ApiVersionsResponse, Versions};

pub(super) struct Links {
    process: usize,
    settings: NetSettings,
    versions: Versions,
    open: Vec<(Peer, Wire<Question, Answer>)>,
    /// Failures in a row, and when to dial again.
    failed: BTreeMap<Peer, (u32, Instant)>,
    pub next_dial: Option<Instant>,
}

impl Links {
    pub(super) fn new(process: usize, settings: NetSettings, mode: Mode) -> Self {
        let offer = ApiVersion { api_key: Api::ConsumerGroupHeartbeat.key(), min_version: 0, max_version: 1 };
        let api_keys = (mode == Mode::Consumer).then_some(offer).into_iter().collect();
        let versions = Versions::from(&ApiVersionsResponse { api_keys, ..Default::default() });
        Self { process, settings, versions, open: Vec::new(), failed: BTreeMap::new(), next_dial: None }
    }

    /// True if there is news for the hub.
    pub(super) fn carry(&mut self, cut_until: Instant, world: &mut World) -> bool {
        let mut has_news = false;
        for (_, wire) in &mut self.open {
            let broker = wire.broker;
            wire.carry(cut_until, world, |world, ask, held| world.answer(self.process, broker, ask, held.is_none()));
            has_news |= wire.has_news();
        }
        has_news
    }

    pub(super) fn listen(&mut self, hub: &mut Hub, world: &World) {
        self.open.retain_mut(|(peer, wire)| {
            match wire.take_news(world) {
                None => {}
                Some(News::Connected) => hub.cluster().handle_connected(*peer),
                Some(News::Answer(answer)) => {
                    self.failed.remove(peer);
                    hub.handle_response(*peer, answer, world.now);
                }
                Some(News::Failed) => {
                    tracing::trace!("the connection to {peer:?} failed");
                    let error = Error::new(ErrorKind::Unreachable, "the connection failed");
                    let closure = match (wire.is_up, wire.is_busy) {
                        (true, false) => Closure::Routine,
                        (true, true) => Closure::Broken(error),
                        (false, _) => Closure::Refused(error),
                    };
                    let failures = self.failed.get(peer).map_or(1, |(failures, _)| failures + 1);
                    self.failed.insert(*peer, (failures, world.now + self.settings.reconnect_backoff.after(failures)));
                    hub.handle_closed(*peer, &closure, world.now);
                    hub.cluster().handle_closed(*peer, &closure, world.now);
                    return false;
                }
            }
            true
        });
    }

    /// True if the hub has news to act on.
    pub(super) fn speak(&mut self, hub: &mut Hub, world: &mut World) -> bool {
        let (count, now) = (self.open.len(), world.now);
        let broker = |hub: &mut Hub, peer| hub.cluster().address(peer).map(|address| usize::from(address.port) - 1);
        self.open.retain(|(peer, wire)| {
            let stays = !hub.cluster().is_hanging_up(*peer) && broker(hub, *peer) == Some(wire.broker);
            if !stays {
                hub.handle_closed(*peer, &Closure::Routine, now);
                hub.cluster().handle_closed(*peer, &Closure::Routine, now);
            }
            stays
        });
        hub.cluster().clear_hangups();
        if self.open.len() < count {
            return true;
        }
        self.open.rotate_left(count.min(1));
        for (peer, wire) in self.open.iter_mut().filter(|(_, wire)| wire.is_idle() && !wire.has_news()) {
            let Some(question) = hub.poll_request(*peer, &self.versions, now) else { continue };
            if let Question::OffsetCommit(request) = &question {
                for part in request.topics.iter().flat_map(|topic| &topic.partitions) {
                    let commit = Position { offset: part.committed_offset, epoch: part.committed_leader_epoch };
                    let index = part.partition_index as usize;
                    world.ledger.check_done(index, &world.cluster.logs[index], commit);
                }
            }
            let parked = question.hold_time();
            wire.send(question, parked + self.settings.request_timeout, world);
        }
        self.next_dial = None;
        for peer in hub.peers_wanted(now) {
            let is_open = self.open.iter().any(|(open, _)| *open == peer);
            match (broker(hub, peer).filter(|_| !is_open), self.failed.get(&peer)) {
                (None, _) => {}
                (_, Some(&(_, time))) if time > now => self.next_dial = self.next_dial.into_iter().chain([time]).min(),
                (Some(broker), _) => self.open.push((peer, Wire::dial(broker, &self.settings, world))),
            }
        }
        false
    }

    pub(super) fn deadline(&self, ready: Instant, or: Instant) -> Instant {
        self.open.iter().map(|(_, wire)| wire.deadline(ready)).fold(or, Instant::min)
    }
}
