//! Decides what each of one broker's lanes fetches next.
//!
//! A Fetch cannot be cancelled, and the broker pays for every partition in it. So partitions are kept apart by what
//! they need. Those that have caught up are *watched*: about 32 to a lane, in a long poll. Those that are behind are
//! *drained*: a few at a time, in rotation, with room reserved, on any lane that watches nothing. One that is between
//! the two while every watching lane is parked is *bridged*: polled briefly on a spare lane until one comes back.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::backlog::{Backlog, Sizes};
use super::seats::{LaneId, Seat, SeatId, Seats};
use super::session::{Session, Want};
use crate::channel::Cursor;
use crate::config::FetchSettings;
use crate::ids::Position;
use crate::limits::{KIB, LANE_PARTITIONS, MAX_BATCH_BYTES, SHORT_WAIT, SPARE_LANES, WINDOW_REPLIES};
use crate::memory::BudgetSnapshot;
use crate::partition::{OwnershipId, Waiting};
use crate::wire::{BatchHeader, FetchPartition, FetchRequest, FetchedPartition};

/// What one lane carries.
#[derive(Debug)]
pub(crate) struct Manifest {
    pub id: LaneId,
    /// Partitions that have caught up. A watching lane keeps them from one Fetch to the next.
    polled: Vec<SeatId>,
    /// Partitions that are behind, each with its worker and the bytes reserved there.
    drained: Vec<(SeatId, usize, usize)>,
    is_watching: bool,
    is_bridging: bool,
    session: Session,
}

impl Manifest {
    pub(crate) fn new(id: LaneId) -> Self {
        let session = Session::default();
        Self { id, polled: Vec::new(), drained: Vec::new(), is_watching: false, is_bridging: false, session }
    }

    pub(crate) fn is_watching(&self) -> bool {
        self.is_watching
    }

    pub(crate) fn is_draining(&self) -> bool {
        !self.drained.is_empty()
    }
}

#[derive(Debug)]
pub(crate) struct Planner {
    settings: FetchSettings,
    sizes: Sizes,
    seats: Seats,
    /// Caught up, or not known to be behind, and on no lane.
    loose: VecDeque<SeatId>,
    /// In flight on the bridging lane, from which a watching lane may take them. `None` if no lane is bridging.
    bridged: Option<Vec<SeatId>>,
    watchers: usize,
    /// By worker.
    backlogs: Vec<Backlog>,
    next_backlog: usize,
    /// The latest measure of any partition, for those that have none of their own.
    bytes_per_offset: Option<f64>,
    /// When a partition last had to be left out, or was let back in.
    last_change: Instant,
}

impl Planner {
    pub(crate) fn new(settings: FetchSettings, workers: usize, share: usize, now: Instant) -> Self {
        let reply = settings.max_bytes.min(share / 4).max(1);
        let part = settings.partition_max_bytes.min(reply).min(share / 8).clamp(1, MAX_BATCH_BYTES);
        Self {
            settings,
            sizes: Sizes { reply, part, window: (WINDOW_REPLIES * reply).max(64 * KIB) },
            seats: Seats::default(),
            loose: VecDeque::new(),
            bridged: None,
            watchers: 0,
            backlogs: std::iter::repeat_with(Backlog::default).take(workers).collect(),
            next_backlog: 0,
            bytes_per_offset: None,
            last_change: now,
        }
    }

    pub(crate) fn adopt(&mut self, cursor: Cursor) {
        self.loose.push_back(self.seats.insert(cursor));
    }

    /// Gives a cursor up at once. Whatever a Fetch in flight brings for it is dropped.
    pub(crate) fn surrender(&mut self, ownership: OwnershipId) -> Option<Cursor> {
        self.seats.remove(self.seats.of_slot(ownership)?)
    }

    pub(crate) fn evict(&mut self, id: SeatId) -> Option<Cursor> {
        self.seats.remove(id)
    }

    pub(crate) fn evict_all(&mut self) -> Vec<Cursor> {
        self.seats.ids().into_iter().filter_map(|id| self.seats.remove(id)).collect()
    }

    pub(crate) fn lanes_wanted(&self) -> usize {
        let seats = self.seats.len();
        if seats == 0 { 0 } else { (seats.div_ceil(LANE_PARTITIONS) + SPARE_LANES).min(self.settings.lanes) }
    }

    /// Lets partitions whose credit has come back be fetched again. Call before each round of [`Self::plan`].
    pub(crate) fn handle_rooms(&mut self, snapshots: &[BudgetSnapshot], now: Instant) {
        for (backlog, snapshot) in self.backlogs.iter_mut().zip(snapshots) {
            backlog.refused = false;
            if std::mem::replace(&mut backlog.seen, snapshot.changes) == snapshot.changes {
                continue;
            }
            backlog.held.retain(|&id| {
                let Some(seat) = self.seats.get(id) else { return false };
                let has_credit = seat.has_credit(snapshot, self.sizes.credit());
                if has_credit {
                    if seat.is_behind() { &mut backlog.behind } else { &mut self.loose }.push_back(id);
                    self.last_change = now;
                }
                !has_credit
            });
        }
    }

    /// Whether returning credit on this worker should wake the fetcher.
    pub(crate) fn awaits(&self, worker: usize) -> bool {
        self.backlogs[worker].refused || !self.backlogs[worker].held.is_empty()
    }

    pub(crate) fn deadline(&self, now: Instant) -> Option<Instant> {
        self.backlogs.iter().filter_map(|backlog| backlog.deadline(now)).min()
    }

    /// The next Fetch for an idle lane, if it has anything to ask. `open` counts the broker's usable lanes.
    pub(crate) fn plan(
        &mut self,
        lane: &mut Manifest,
        open: usize,
        snapshots: &[BudgetSnapshot],
        now: Instant,
    ) -> Option<FetchRequest> {
        let needed = self.seats.len().div_ceil(LANE_PARTITIONS);
        let spares = match open {
            ..2 => 0,
            _ if open >= needed + SPARE_LANES || open >= 4 * SPARE_LANES => SPARE_LANES,
            _ => 1,
        };
        let watchers = needed.min(open.saturating_sub(spares)).max(1);
        self.watchers -= usize::from(lane.is_watching);
        let quota = if self.watchers < watchers { self.seats.len().div_ceil(watchers) } else { 0 };
        self.status(lane, quota, snapshots, now);
        lane.is_watching = !lane.polled.is_empty();
        self.watchers += usize::from(lane.is_watching);

        if !lane.is_watching && self.bridged.is_none() && !self.loose.is_empty() {
            self.status(lane, usize::MAX, snapshots, now);
            lane.is_bridging = !lane.polled.is_empty();
            self.bridged = lane.is_bridging.then(|| lane.polled.clone());
        }
        // A lane that polls also drains only if no other can.
        if lane.polled.is_empty() || spares <= usize::from(lane.is_bridging) {
            self.pick(lane, snapshots, now);
        }
        if lane.polled.is_empty() && lane.drained.is_empty() {
            return None;
        }
        let wait = self.wait(lane, spares, now);
        Some(self.request(lane, watchers, wait))
    }

    /// Brings the lane's polled partitions to `quota`, or as near as there are any with credit.
    fn status(&mut self, lane: &mut Manifest, quota: usize, snapshots: &[BudgetSnapshot], now: Instant) {
        self.loose.extend(lane.polled.drain(quota.min(lane.polled.len())..));
        let mut admit = |id| {
            let Some(seat) = self.seats.get_mut(id) else { return false };
            let has_credit = seat.has_credit(&snapshots[seat.worker()], self.sizes.credit());
            seat.lane = has_credit.then_some(lane.id);
            if !has_credit {
                seat.show(Some(Waiting::Backpressure));
                self.backlogs[seat.worker()].held.push(id);
                self.last_change = now;
            }
            has_credit
        };
        lane.polled.retain(|id| admit(*id));
        while lane.polled.len() < quota
            && let Some(id) = self.loose.pop_front().or_else(|| self.bridged.as_mut()?.pop())
        {
            lane.polled.extend(admit(id).then_some(id));
        }
    }

    /// Adds partitions that are behind, from each worker in turn, until they would fill a reply.
    fn pick(&mut self, lane: &mut Manifest, snapshots: &[BudgetSnapshot], now: Instant) {
        let (mut total, mut misses) = (0, 0);
        while misses < self.backlogs.len() && (total == 0 || total + self.sizes.part / 2 < self.sizes.reply) {
            let worker = self.next_backlog;
            self.next_backlog = (worker + 1) % self.backlogs.len();
            match self.backlogs[worker].pick(&self.seats, &snapshots[worker], self.sizes, self.bytes_per_offset, now) {
                Some((id, bytes)) => {
                    lane.drained.push((id, worker, bytes));
                    (total, misses, self.last_change) = (total + bytes, 0, now);
                }
                None => misses += 1,
            }
        }
    }

    fn wait(&self, lane: &Manifest, spares: usize, now: Instant) -> Duration {
        let holds_back = |backlog: &Backlog| !backlog.held.is_empty() || !backlog.behind.is_empty();
        let wait = if lane.is_draining() {
            SHORT_WAIT.start // The broker answers at once. This only paces one that turns out to have nothing.
        } else if lane.is_bridging {
            (Duration::from_micros(250) * lane.polled.len() as u32).clamp(SHORT_WAIT.start, SHORT_WAIT.end)
        } else if spares == 0 && self.backlogs.iter().any(holds_back) {
            // Credit that has been out for long will probably stay out, so a blocked worker causes little polling.
            (now.saturating_duration_since(self.last_change) / 2).max(Duration::from_millis(1))
        } else {
            self.settings.max_wait
        };
        wait.min(self.settings.max_wait)
    }

    fn request(&mut self, lane: &mut Manifest, watchers: usize, wait: Duration) -> FetchRequest {
        let clamp = |bytes: usize| i32::try_from(bytes).unwrap_or(i32::MAX);
        let ids = lane.drained.iter().map(|(id, ..)| id).chain(&lane.polled);
        let mut wants = Vec::with_capacity(lane.drained.len() + lane.polled.len());
        for id in ids {
            let Some(seat) = self.seats.get_mut(*id) else { continue };
            (seat.lane, seat.served) = (Some(lane.id), false);
            seat.show(None);
            let (cursor, name) = (&seat.cursor, seat.cursor.partition.name());
            let entry = FetchPartition {
                partition: name.index,
                current_leader_epoch: cursor.leader_epoch,
                fetch_offset: cursor.position.offset,
                partition_max_bytes: clamp(self.sizes.part),
            };
            wants.push(Want { topic: name.topic.clone(), topic_id: cursor.topic_id, entry });
        }
        // Long polls reserve nothing, so together they ask for about a window. What exceeds that gets drained.
        let polled_bytes = (self.sizes.window / watchers).max(self.settings.min_bytes).min(self.sizes.reply);
        let mut request = FetchRequest {
            max_wait_ms: clamp(wait.as_millis() as usize),
            min_bytes: if lane.is_draining() { 1 } else { clamp(self.settings.min_bytes.min(polled_bytes)) },
            max_bytes: clamp(if lane.is_draining() { self.sizes.reply } else { polled_bytes }),
            read_committed: self.settings.read_committed,
            rack_id: self.settings.rack.clone().unwrap_or_default(),
            ..Default::default()
        };
        lane.session.shape(wants, &mut request);
        request
    }

    /// The seat that a part of `lane`'s reply is for, unless it has left, or moved to another lane, since.
    pub(crate) fn handle_part(&mut self, lane: LaneId, part: &FetchedPartition) -> Option<SeatId> {
        let id = self.seats.named_by(part)?;
        let read_committed = self.settings.read_committed && part.last_stable_offset >= 0;
        let seat = self.seat(id, lane)?;
        if !part.code.is_error() && part.preferred_replica.is_none() {
            seat.end = if read_committed { part.last_stable_offset } else { part.high_watermark };
            let shown = &seat.cursor.partition.shared().cursor.end;
            if shown.get() != Some(seat.end) {
                shown.set(seat.end);
            }
        }
        Some(id)
    }

    pub(crate) fn seat(&mut self, id: SeatId, lane: LaneId) -> Option<&mut Seat> {
        self.seats.get_mut(id).filter(|seat| seat.lane == Some(lane))
    }

    /// The part's bytes found no room. They are asked for again once there is.
    pub(crate) fn handle_discard(&mut self, id: SeatId, lane: LaneId, bytes: usize) {
        if let Some(seat) = self.seat(id, lane) {
            (seat.need, seat.end) = (bytes, seat.end.max(seat.cursor.position.offset + 1));
        }
    }

    /// Moves the cursor past the whole batches in `records`, and returns it with their length, if there are any.
    pub(crate) fn handle_records(&mut self, id: SeatId, lane: LaneId, records: &[u8]) -> Option<(&mut Cursor, usize)> {
        let seat = self.seats.get_mut(id).filter(|seat| seat.lane == Some(lane))?;
        let (before, mut whole) = (seat.cursor.position.offset, 0);
        while whole < records.len() {
            match BatchHeader::parse(&records[whole..]) {
                Ok(Some(header)) => {
                    whole += header.size;
                    if header.next_offset() > seat.cursor.position.offset {
                        seat.cursor.position = Position { offset: header.next_offset(), epoch: header.leader_epoch };
                    }
                }
                Ok(None) => break,
                Err(_) => (whole, seat.broken) = (records.len(), true),
            }
        }
        let offsets = seat.cursor.position.offset - before;
        if offsets > 0 {
            (seat.served, seat.need) = (true, 0);
            seat.bytes_per_offset = Some(whole as f64 / offsets as f64);
            self.bytes_per_offset = seat.bytes_per_offset;
        }
        (offsets > 0 || seat.broken).then_some((&mut seat.cursor, whole))
    }

    /// The lane's reply has ended. `session` is its session id and count of partitions, or `None` after an error.
    pub(crate) fn handle_end(&mut self, lane: &mut Manifest, session: Option<(i32, usize)>) {
        match session {
            Some((id, parts)) => lane.session.handle_reply(id, parts),
            None => lane.session.reset(),
        }
        if std::mem::take(&mut lane.is_bridging) {
            self.bridged = None;
        }
        let mut flown = Vec::with_capacity(lane.drained.len() + lane.polled.len());
        for (id, worker, bytes) in lane.drained.drain(..) {
            self.backlogs[worker].reserved -= bytes;
            flown.push(id);
        }
        flown.append(&mut lane.polled);
        // Backwards, so that those who got nothing keep their order at the front.
        for id in flown.into_iter().rev() {
            let Some(seat) = self.seats.get_mut(id).filter(|seat| seat.lane == Some(lane.id)) else { continue };
            seat.lane = None;
            if seat.is_behind() {
                seat.show(Some(Waiting::Backpressure));
                let behind = &mut self.backlogs[seat.worker()].behind;
                if seat.served { behind.push_back(id) } else { behind.push_front(id) }
            } else if lane.is_watching {
                lane.polled.push(id);
            } else {
                self.loose.push_back(id);
            }
        }
        lane.polled.reverse();
    }

    /// The lane's connection is gone. Its partitions go to the others.
    pub(crate) fn handle_closed(&mut self, mut lane: Manifest) {
        let idle = lane.polled.iter().filter(|id| self.seats.get(**id).is_some_and(|seat| seat.lane.is_none()));
        self.loose.extend(idle.filter(|_| lane.is_watching));
        self.watchers -= usize::from(std::mem::take(&mut lane.is_watching));
        self.handle_end(&mut lane, None);
    }
}
