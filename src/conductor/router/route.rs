//! One partition's way from a `Start` to a position that its leader vouches for.

use std::time::{Duration, Instant, SystemTime};

use crate::channel::{Cursor, Generation};
use crate::config::Reset;
use crate::error::{Error, ErrorKind};
use crate::ids::{BrokerId, NO_EPOCH, Position, TopicId};
use crate::partition::{Partition, Start};
use crate::wire::ListOffsetsPartition;

pub(super) struct Route {
    pub partition: Partition,
    pub topic_id: TopicId,
    /// Where to start if there is no commit.
    pub fallback: Option<Start>,
    pub generation: Generation,
    pub place: CursorPlace,
    /// The leader and its epoch, as last acted on.
    pub seen: (Option<BrokerId>, i32),
    /// The last broker known to lead, which outlasts a spell without one.
    pub last_leader: Option<BrokerId>,
    /// The replica that the leader prefers, and until when.
    pub follower: Option<(BrokerId, Instant)>,
    pub failures: u32,
    pub trouble: Option<Error>,
}

pub(super) enum CursorPlace {
    /// The worker has not asked to read yet, or reading has failed for good.
    Nowhere,
    Home(Home),
    Lent {
        broker: BrokerId,
        since: Instant,
        from: i64,
        recalled: bool,
    },
}

pub(super) struct Home {
    pub cursor: Cursor,
    pub step: StartStep,
    /// The worker waits for a jump to say where reading goes on.
    pub owes_jump: bool,
    /// The lookup in flight. An answer to any other is stale.
    pub ticket: Option<u64>,
    pub not_before: Option<Instant>,
    /// Since when the position's leader epoch has been newer than the metadata's.
    pub ahead_since: Option<Instant>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum StartStep {
    /// Ask the coordinator for the commit.
    Commit,
    /// Ask the leader for the offset at this timestamp, or at either end.
    Find(i64),
    /// Ask the leader where the log starts, to check the position against.
    Floor {
        sought: bool,
    },
    /// Ask the leader where the log ends, for the same check.
    Ceiling {
        sought: bool,
        floor: i64,
    },
    Ready,
}

/// What to ask a leader. Partitions that need the same go in one request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Need {
    /// How far `run.until=end` goes.
    StopOffset,
    /// Whether the log still holds all that has been read.
    Epoch,
    Offset {
        timestamp: i64,
        committed_only: bool,
    },
}

impl Home {
    pub(super) fn new(cursor: Cursor, step: StartStep, owes_jump: bool) -> Self {
        Self { cursor, step, owes_jump, ticket: None, not_before: None, ahead_since: None }
    }

    /// `sought` says that the user named this start, which makes an offset past the end their mistake.
    pub(super) fn aim(&mut self, start: Start, sought: bool) -> Result<(), Error> {
        self.cursor.position = Position::at(0);
        self.step = match start {
            Start::Committed => StartStep::Commit,
            Start::Earliest => StartStep::Find(ListOffsetsPartition::EARLIEST),
            Start::Latest => StartStep::Find(ListOffsetsPartition::LATEST),
            Start::Time(time) => {
                let millis =
                    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_nanos().div_ceil(1_000_000);
                StartStep::Find(i64::try_from(millis).unwrap_or(i64::MAX))
            }
            Start::Offset(offset @ ..0) => {
                return Err(Error::new(ErrorKind::Offset, "an offset cannot be negative").at_offset(offset));
            }
            Start::Offset(offset) => {
                self.cursor.position = Position::at(offset);
                StartStep::Floor { sought }
            }
        };
        Ok(())
    }

    /// Starts where an earlier owner stopped. The position's leader epoch shows whether the log was truncated since.
    pub(super) fn go_on_from(&mut self, position: Position) {
        self.cursor.position = position;
        self.step = StartStep::Floor { sought: false };
    }

    pub(super) fn aim_without_commit(&mut self, fallback: Option<Start>, reset: Option<Reset>) -> Result<(), Error> {
        match (fallback.filter(|start| *start != Start::Committed), reset) {
            (Some(start), _) => self.aim(start, false),
            (None, None | Some(Reset::Earliest)) => self.aim(Start::Earliest, false),
            (None, Some(Reset::Latest)) => self.aim(Start::Latest, false),
            (None, Some(Reset::ByDuration(age))) => self.aim(ago(age), false),
            (None, Some(Reset::Fail)) => {
                Err(Error::new(ErrorKind::Offset, "there is no committed offset, and auto.offset.reset is none"))
            }
        }
    }

    /// `None` once the cursor can be lent.
    pub(super) fn need(&self, leader_epoch: i32, until_end: bool, read_committed: bool) -> Option<Need> {
        let read_under = self.cursor.position.epoch;
        let validated_under = self.cursor.leader_epoch;
        if until_end && self.cursor.partition.shared().conductor.stop_offset.get().is_none() {
            return Some(Need::StopOffset);
        }
        if read_under >= 0 && leader_epoch >= 0 && leader_epoch != read_under && leader_epoch != validated_under {
            return Some(Need::Epoch);
        }
        let (timestamp, committed_only) = match self.step {
            StartStep::Find(timestamp) => (timestamp, read_committed),
            StartStep::Floor { .. } => (ListOffsetsPartition::EARLIEST, read_committed),
            StartStep::Ceiling { .. } => (ListOffsetsPartition::LATEST, false),
            StartStep::Commit | StartStep::Ready => return None,
        };
        Some(Need::Offset { timestamp, committed_only })
    }

    /// Takes the answer to `Need::Offset`. It returns the gap, if the reset policy has moved the position.
    pub(super) fn handle_offset(&mut self, found: Position, reset: Option<Reset>) -> Result<Option<String>, Error> {
        match self.step {
            StartStep::Find(_) if found.offset < 0 => self.step = StartStep::Find(ListOffsetsPartition::LATEST),
            StartStep::Find(_) => {
                self.cursor.position = found;
                self.step = StartStep::Ready;
            }
            StartStep::Floor { sought } => match self.fresh_stop_offset() {
                Some(end) if self.cursor.position.offset <= end => {
                    return self.check_bounds(found.offset, end, sought, reset);
                }
                _ => self.step = StartStep::Ceiling { sought, floor: found.offset },
            },
            StartStep::Ceiling { sought, floor } => return self.check_bounds(floor, found.offset, sought, reset),
            StartStep::Commit | StartStep::Ready => {}
        }
        Ok(None)
    }

    /// At the start of an ownership the stop offset has just been looked up, which saves asking for the end again.
    fn fresh_stop_offset(&self) -> Option<i64> {
        let shared = self.cursor.partition.shared();
        let is_start = self.owes_jump && shared.worker.start.get().is_none();
        shared.conductor.stop_offset.get().filter(|_| is_start)
    }

    fn check_bounds(
        &mut self,
        floor: i64,
        end: i64,
        sought: bool,
        reset: Option<Reset>,
    ) -> Result<Option<String>, Error> {
        let offset = self.cursor.position.offset;
        let gap = if offset < floor {
            format!(
                "offset {offset} is gone; the log now starts at {floor} ({} offsets were deleted unread)",
                floor - offset
            )
        } else if offset > end {
            format!("offset {offset} is past the end of the log, which holds {floor} to {end}")
        } else {
            self.step = StartStep::Ready;
            return Ok(None);
        };
        let (start, name) = match reset {
            _ if sought && offset > end => {
                return Err(Error::new(ErrorKind::Offset, format!("cannot seek: {gap}")).at_offset(offset));
            }
            Some(Reset::Earliest) => (Start::Earliest, "the start of the log"),
            Some(Reset::Latest) => (Start::Latest, "the end of the log"),
            Some(Reset::ByDuration(age)) => (ago(age), "the first record that is young enough"),
            None | Some(Reset::Fail) => {
                let why = format!("{gap}. Set auto.offset.reset=earliest to continue from the start of the log");
                return Err(Error::new(ErrorKind::Offset, why).at_offset(offset));
            }
        };
        self.aim(start, false)?;
        self.owes_jump = true;
        Ok(Some(format!("{gap}; going on from {name}, as auto.offset.reset says")))
    }

    /// Takes the answer to `Need::Epoch`: where the epoch last read ends in the leader's log. It returns the
    /// divergence, if the position had to go back.
    pub(super) fn handle_epoch(
        &mut self,
        end: Position,
        leader_epoch: i32,
        reset: Option<Reset>,
    ) -> Result<Option<String>, Error> {
        let offset = self.cursor.position.offset;
        self.cursor.leader_epoch = leader_epoch;
        if end.offset < 0 {
            // The epoch belongs to another log, as after a migration.
            self.cursor.position.epoch = NO_EPOCH;
        }
        if !(0..offset).contains(&end.offset) {
            return Ok(None);
        }
        let news = format!(
            "the log was truncated: offsets {} to {} were read, and its new leader lacks them",
            end.offset,
            offset - 1
        );
        if reset == Some(Reset::Fail) {
            return Err(
                Error::new(ErrorKind::Offset, format!("{news}; auto.offset.reset is none")).at_offset(end.offset)
            );
        }
        self.cursor.position = end;
        self.owes_jump = true;
        Ok(Some(format!("{news}; going back to {}", end.offset)))
    }
}

/// Records carry the time of day, so this is the one place where a route reads that clock.
fn ago(age: Duration) -> Start {
    Start::Time(SystemTime::now().checked_sub(age).unwrap_or(SystemTime::UNIX_EPOCH))
}
