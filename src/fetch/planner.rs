//! Decides what each of one broker's lanes fetches next.
//!
//! A Fetch cannot be cancelled, and the broker pays for every partition in it. So partitions are kept apart by what
//! they need, and each is in one of these states:
//!
//! | State | Meaning |
//! | --- | --- |
//! | Unassigned | It has caught up, or is not known to be behind, and no lane has it |
//! | Tailing | It has caught up, and waits in a long poll with about 32 others |
//! | Short-polling | It is unassigned while every tailing lane is parked, so a spare lane polls it briefly |
//! | Behind | The broker has more for it, and it waits for its turn in its worker's [`Backlog`] |
//! | Catching up | It is in a Fetch with a few others, on a lane that tails nothing, with room reserved |
//! | Held | It has no credit, and is in no Fetch |
//!
//! Only one lane's reply counts for a partition at a time, and its cursor moves only past whole batches that go to the
//! worker. Whatever else a reply brings is dropped and asked for again.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::backlog::{Backlog, Sizes};
use super::session::{FetchEntry, Session};
use super::table::{FetchKey, FetchState, FetchTable, LaneId};
use crate::channel::Cursor;
use crate::config::FetchSettings;
use crate::ids::Position;
use crate::limits::{KIB, LANE_PARTITIONS, MAX_BATCH_BYTES, SHORT_WAIT, SPARE_LANES, WINDOW_REPLIES};
use crate::memory::BudgetSnapshot;
use crate::partition::{OwnershipId, Waiting};
use crate::wire::{BatchHeader, FetchPartition, FetchRequest, FetchedPartition};

/// What one lane carries.
#[derive(Debug)]
pub(crate) struct LaneState {
    pub id: LaneId,
    /// Partitions that have caught up. A watching lane keeps them from one Fetch to the next.
    polled: Vec<FetchKey>,
    /// Partitions that are behind, each with its worker and the bytes reserved there.
    catching_up: Vec<(FetchKey, usize, usize)>,
    is_tailing: bool,
    is_short_polling: bool,
    session: Session,
}

impl LaneState {
    pub(crate) fn new(id: LaneId) -> Self {
        let session = Session::default();
        Self { id, polled: Vec::new(), catching_up: Vec::new(), is_tailing: false, is_short_polling: false, session }
    }

    pub(crate) fn is_tailing(&self) -> bool {
        self.is_tailing
    }

    pub(crate) fn is_catching_up(&self) -> bool {
        !self.catching_up.is_empty()
    }
}

#[derive(Debug)]
pub(crate) struct Planner {
    settings: FetchSettings,
    sizes: Sizes,
    table: FetchTable,
    /// Caught up, or not known to be behind, and on no lane.
    unassigned: VecDeque<FetchKey>,
    /// In flight on the bridging lane, from which a watching lane may take them. `None` if no lane is bridging.
    short_polled: Option<Vec<FetchKey>>,
    tailing_lanes: usize,
    /// By worker.
    backlogs: Vec<Backlog>,
    next_backlog: usize,
    /// The latest measure of any partition, for those that have none of their own.
    bytes_per_offset: Option<f64>,
    /// When a partition last had to be left out, or was let back in.
    last_change: Instant,
}

impl Planner {
    pub(crate) fn new(settings: FetchSettings, workers: usize, budget: usize, now: Instant) -> Self {
        let reply = settings.max_bytes.min(budget / 4).max(1);
        let part = settings.partition_max_bytes.min(reply).min(budget / 8).clamp(1, MAX_BATCH_BYTES);
        Self {
            settings,
            sizes: Sizes { reply, part, window: (WINDOW_REPLIES * reply).max(64 * KIB) },
            table: FetchTable::default(),
            unassigned: VecDeque::new(),
            short_polled: None,
            tailing_lanes: 0,
            backlogs: std::iter::repeat_with(Backlog::default).take(workers).collect(),
            next_backlog: 0,
            bytes_per_offset: None,
            last_change: now,
        }
    }

    pub(crate) fn adopt(&mut self, cursor: Cursor) {
        self.unassigned.push_back(self.table.insert(cursor));
    }

    /// Gives a cursor up at once. Whatever a Fetch in flight brings for it is dropped.
    pub(crate) fn surrender(&mut self, ownership: OwnershipId) -> Option<Cursor> {
        self.table.remove(self.table.of_ownership(ownership)?)
    }

    pub(crate) fn evict(&mut self, id: FetchKey, lane: LaneId) -> Option<Cursor> {
        self.state(id, lane)?;
        self.table.remove(id)
    }

    pub(crate) fn evict_all(&mut self) -> Vec<Cursor> {
        self.table.ids().into_iter().filter_map(|id| self.table.remove(id)).collect()
    }

    pub(crate) fn lanes_wanted(&self) -> usize {
        let table = self.table.len();
        if table == 0 { 0 } else { (table.div_ceil(LANE_PARTITIONS) + SPARE_LANES).min(self.settings.lanes) }
    }

    /// Lets partitions whose credit has come back be fetched again. Call before each round of [`Self::plan`].
    pub(crate) fn handle_budgets(&mut self, snapshots: &[BudgetSnapshot], now: Instant) {
        for (backlog, snapshot) in self.backlogs.iter_mut().zip(snapshots) {
            backlog.refused = false;
            if backlog.seen == snapshot.changes {
                continue;
            }
            backlog.seen = snapshot.changes;
            backlog.held.retain(|&id| {
                let Some(state) = self.table.get(id) else { return false };
                let has_credit = state.has_credit(snapshot, self.sizes.credit());
                if has_credit {
                    if state.is_behind() { &mut backlog.behind } else { &mut self.unassigned }.push_back(id);
                    self.last_change = now;
                }
                !has_credit
            });
        }
    }

    /// Whether returning credit on this worker should wake the fetcher.
    pub(crate) fn awaits_credit(&self, worker: usize) -> bool {
        self.backlogs[worker].refused || !self.backlogs[worker].held.is_empty()
    }

    pub(crate) fn deadline(&self, now: Instant) -> Option<Instant> {
        self.backlogs.iter().filter_map(|backlog| backlog.deadline(now)).min()
    }

    /// The next Fetch for an idle lane, if it has anything to ask. `open` counts the broker's usable lanes.
    pub(crate) fn plan(
        &mut self,
        lane: &mut LaneState,
        open: usize,
        snapshots: &[BudgetSnapshot],
        now: Instant,
    ) -> Option<FetchRequest> {
        let needed = self.table.len().div_ceil(LANE_PARTITIONS);
        let spares = match open {
            ..2 => 0,
            _ if open >= needed + SPARE_LANES || open >= 4 * SPARE_LANES => SPARE_LANES,
            _ => 1,
        };
        let tailing_lanes = needed.min(open.saturating_sub(spares)).max(1);
        self.tailing_lanes -= usize::from(lane.is_tailing);
        let quota = if self.tailing_lanes < tailing_lanes { self.table.len().div_ceil(tailing_lanes) } else { 0 };
        self.fill_poll_set(lane, quota, snapshots, now);
        lane.is_tailing = !lane.polled.is_empty();
        self.tailing_lanes += usize::from(lane.is_tailing);

        if !lane.is_tailing && self.short_polled.is_none() && !self.unassigned.is_empty() {
            self.fill_poll_set(lane, usize::MAX, snapshots, now);
            lane.is_short_polling = !lane.polled.is_empty();
            self.short_polled = lane.is_short_polling.then(|| lane.polled.clone());
        }
        // A lane that polls also drains only if no other can.
        if lane.polled.is_empty() || spares <= usize::from(lane.is_short_polling) {
            self.pick(lane, snapshots, now);
        }
        if lane.polled.is_empty() && lane.catching_up.is_empty() {
            return None;
        }
        let wait = self.wait(lane, spares, now);
        Some(self.request(lane, tailing_lanes, wait))
    }

    /// Brings the lane's polled partitions to `quota`, or as near as there are any with credit.
    fn fill_poll_set(&mut self, lane: &mut LaneState, quota: usize, snapshots: &[BudgetSnapshot], now: Instant) {
        self.unassigned.extend(lane.polled.drain(quota.min(lane.polled.len())..));
        let mut admit = |id| {
            let Some(state) = self.table.get_mut(id) else { return false };
            let has_credit = state.has_credit(&snapshots[state.worker()], self.sizes.credit());
            state.lane = has_credit.then_some(lane.id);
            if !has_credit {
                state.show(Some(Waiting::Backpressure));
                self.backlogs[state.worker()].held.push(id);
                self.last_change = now;
            }
            has_credit
        };
        lane.polled.retain(|id| admit(*id));
        while lane.polled.len() < quota
            && let Some(id) = self.unassigned.pop_front().or_else(|| self.short_polled.as_mut()?.pop())
        {
            lane.polled.extend(admit(id).then_some(id));
        }
    }

    /// Adds partitions that are behind, from each worker in turn, until they would fill a reply.
    fn pick(&mut self, lane: &mut LaneState, snapshots: &[BudgetSnapshot], now: Instant) {
        let mut total = 0;
        let mut misses = 0;
        while misses < self.backlogs.len() && (total == 0 || total + self.sizes.part / 2 < self.sizes.reply) {
            let worker = self.next_backlog;
            self.next_backlog = (worker + 1) % self.backlogs.len();
            match self.backlogs[worker].pick(&self.table, &snapshots[worker], self.sizes, self.bytes_per_offset, now) {
                Some((id, bytes)) => {
                    lane.catching_up.push((id, worker, bytes));
                    total += bytes;
                    misses = 0;
                    self.last_change = now;
                }
                None => misses += 1,
            }
        }
    }

    fn wait(&self, lane: &LaneState, spares: usize, now: Instant) -> Duration {
        let holds_back = |backlog: &Backlog| !backlog.held.is_empty() || !backlog.behind.is_empty();
        let wait = if lane.is_catching_up() {
            SHORT_WAIT.start // The broker answers at once. This only paces one that turns out to have nothing.
        } else if lane.is_short_polling {
            (Duration::from_micros(250) * lane.polled.len() as u32).clamp(SHORT_WAIT.start, SHORT_WAIT.end)
        } else if spares == 0 && self.backlogs.iter().any(holds_back) {
            // Credit that has been out for long will probably stay out, so a blocked worker causes little polling.
            (now.saturating_duration_since(self.last_change) / 2).max(Duration::from_millis(1))
        } else {
            self.settings.max_wait
        };
        wait.min(self.settings.max_wait)
    }

    fn request(&mut self, lane: &mut LaneState, tailing_lanes: usize, wait: Duration) -> FetchRequest {
        let clamp = |bytes: usize| i32::try_from(bytes).unwrap_or(i32::MAX);
        let ids = lane.catching_up.iter().map(|(id, ..)| id).chain(&lane.polled);
        let mut entries = Vec::with_capacity(lane.catching_up.len() + lane.polled.len());
        for id in ids {
            let Some(state) = self.table.get_mut(*id) else { continue };
            state.lane = Some(lane.id);
            state.served = false;
            state.show(None);
            let (cursor, name) = (&state.cursor, state.cursor.partition.name());
            let entry = FetchPartition {
                partition: name.index,
                current_leader_epoch: cursor.leader_epoch,
                fetch_offset: cursor.position.offset,
                partition_max_bytes: clamp(self.sizes.part),
            };
            entries.push(FetchEntry { topic: name.topic.clone(), topic_id: cursor.topic_id, entry });
        }
        // Long polls reserve nothing, so together they ask for about a window. What exceeds that gets catching_up.
        let polled_bytes = (self.sizes.window / tailing_lanes).max(self.settings.min_bytes).min(self.sizes.reply);
        let mut request = FetchRequest {
            max_wait_ms: clamp(wait.as_millis() as usize),
            min_bytes: if lane.is_catching_up() { 1 } else { clamp(self.settings.min_bytes.min(polled_bytes)) },
            max_bytes: clamp(if lane.is_catching_up() { self.sizes.reply } else { polled_bytes }),
            read_committed: self.settings.read_committed,
            rack_id: self.settings.rack.clone().unwrap_or_default(),
            ..Default::default()
        };
        lane.session.shape(entries, &mut request);
        request
    }

    /// The state that a part of `lane`'s reply is for, unless it has left, or moved to another lane, since.
    pub(crate) fn handle_part(&mut self, lane: LaneId, part: &FetchedPartition) -> Option<FetchKey> {
        let id = self.table.named_by(part)?;
        let read_committed = self.settings.read_committed && part.last_stable_offset >= 0;
        let state = self.state(id, lane)?;
        if !part.code.is_error() && part.preferred_replica.is_none() {
            state.end = if read_committed { part.last_stable_offset } else { part.high_watermark };
            let shown = &state.cursor.partition.shared().cursor.end;
            if shown.get() != Some(state.end) {
                shown.set(state.end);
            }
        }
        Some(id)
    }

    pub(crate) fn cursor(&mut self, id: FetchKey, lane: LaneId) -> Option<&Cursor> {
        self.state(id, lane).map(|state| &state.cursor)
    }

    fn state(&mut self, id: FetchKey, lane: LaneId) -> Option<&mut FetchState> {
        self.table.get_mut(id).filter(|state| state.lane == Some(lane))
    }

    /// The part's bytes found no room. They are asked for again once there is.
    pub(crate) fn handle_discard(&mut self, id: FetchKey, lane: LaneId, bytes: usize) {
        if let Some(state) = self.state(id, lane) {
            state.need = bytes;
            state.end = state.end.max(state.cursor.position.offset + 1);
        }
    }

    /// Moves the cursor past the whole batches in `records`, and returns it with their length, if there are any.
    pub(crate) fn handle_records(
        &mut self,
        id: FetchKey,
        lane: LaneId,
        records: &[u8],
    ) -> Option<(&mut Cursor, usize)> {
        let state = self.table.get_mut(id).filter(|state| state.lane == Some(lane))?;
        let before = state.cursor.position.offset;
        let mut whole = 0;
        while whole < records.len() {
            match BatchHeader::parse(&records[whole..]) {
                Ok(Some(header)) => {
                    whole += header.size;
                    if header.next_offset() > state.cursor.position.offset {
                        state.cursor.position = Position { offset: header.next_offset(), epoch: header.leader_epoch };
                    }
                }
                Ok(None) => break,
                Err(_) => {
                    whole = records.len();
                    state.broken = true;
                }
            }
        }
        let offsets = state.cursor.position.offset - before;
        if offsets > 0 {
            state.served = true;
            state.need = 0;
            state.bytes_per_offset = Some(whole as f64 / offsets as f64);
            self.bytes_per_offset = state.bytes_per_offset;
        }
        (offsets > 0 || state.broken).then_some((&mut state.cursor, whole))
    }

    /// The lane's reply has ended. `session` is its session id and count of partitions, or `None` after an error.
    pub(crate) fn handle_end(&mut self, lane: &mut LaneState, session: Option<(i32, usize)>) {
        match session {
            Some((id, parts)) => lane.session.handle_reply(id, parts),
            None => lane.session.reset(),
        }
        if lane.is_short_polling {
            lane.is_short_polling = false;
            self.short_polled = None;
        }
        let mut flown = Vec::with_capacity(lane.catching_up.len() + lane.polled.len());
        for (id, worker, bytes) in lane.catching_up.drain(..) {
            self.backlogs[worker].reserved -= bytes;
            flown.push(id);
        }
        flown.append(&mut lane.polled);
        // Backwards, so that those who got nothing keep their order at the front.
        for id in flown.into_iter().rev() {
            let Some(state) = self.table.get_mut(id).filter(|state| state.lane == Some(lane.id)) else { continue };
            state.lane = None;
            if state.is_behind() {
                state.show(Some(Waiting::Backpressure));
                let behind = &mut self.backlogs[state.worker()].behind;
                if state.served { behind.push_back(id) } else { behind.push_front(id) }
            } else if lane.is_tailing {
                lane.polled.push(id);
            } else {
                self.unassigned.push_back(id);
            }
        }
        lane.polled.reverse();
    }

    /// The lane's connection is gone. Its partitions go to the others.
    pub(crate) fn handle_closed(&mut self, mut lane: LaneState) {
        let idle = lane.polled.iter().filter(|id| self.table.get(**id).is_some_and(|state| state.lane.is_none()));
        self.unassigned.extend(idle.filter(|_| lane.is_tailing));
        self.tailing_lanes -= usize::from(lane.is_tailing);
        lane.is_tailing = false;
        self.handle_end(&mut lane, None);
    }
}
