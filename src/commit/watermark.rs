//! How far one partition is done: up to the last good flush, less the work that open `Ack`s hold.
//!
//! Holds are ordered by when they were delivered and not by offset, so gaps and seeks need no care.

use std::collections::BTreeMap;
use std::time::Instant;

use crate::ids::Position;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct HoldKey {
    /// This rises with every good flush.
    period: u64,
    /// False sorts first: a flush's own `Ack` covers its period from the start.
    of_record: bool,
    serial: u64,
}

#[derive(Debug)]
struct Hold {
    at: Position,
    since: Instant,
    /// Its `Ack` failed or was dropped, so it will never be lifted.
    abandoned: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Watermark {
    holds: BTreeMap<HoldKey, Hold>,
    flushed: Option<Position>,
    /// What `take_change` last returned.
    published: Option<Position>,
    period: u64,
    serial: u64,
}

impl Watermark {
    /// All that was delivered before `position` has been flushed.
    pub(crate) fn flush(&mut self, position: Position) {
        self.flushed = Some(position);
        self.period += 1;
    }

    /// Keeps the commit from passing the record at `at`.
    pub(crate) fn hold_record(&mut self, at: Position, now: Instant) -> HoldKey {
        self.hold(true, at, now)
    }

    /// Keeps the commit from passing anything since the last good flush. Returns `None` before the start is known.
    pub(crate) fn hold_period(&mut self, now: Instant) -> Option<HoldKey> {
        Some(self.hold(false, self.flushed?, now))
    }

    fn hold(&mut self, of_record: bool, at: Position, since: Instant) -> HoldKey {
        self.serial += 1;
        let key = HoldKey { period: self.period, of_record, serial: self.serial };
        self.holds.insert(key, Hold { at, since, abandoned: false });
        key
    }

    pub(crate) fn lift(&mut self, key: HoldKey) {
        self.holds.remove(&key);
    }

    /// Returns the offset that the commit will now never pass.
    pub(crate) fn abandon(&mut self, key: HoldKey) -> Option<i64> {
        let hold = self.holds.get_mut(&key)?;
        hold.abandoned = true;
        Some(hold.at.offset)
    }

    pub(crate) fn done(&self) -> Option<Position> {
        match self.holds.first_key_value() {
            Some((key, hold)) if key.period < self.period => Some(hold.at),
            _ => self.flushed,
        }
    }

    /// Returns how far the partition is done, if that has changed since the last call.
    pub(crate) fn take_change(&mut self) -> Option<Position> {
        let done = self.done().filter(|done| self.published != Some(*done))?;
        self.published = Some(done);
        Some(done)
    }

    /// Makes the next `take_change` report the watermark even if it has not moved.
    pub(crate) fn republish(&mut self) {
        self.published = None;
    }

    pub(crate) fn open(&self) -> usize {
        self.holds.len()
    }

    pub(crate) fn oldest(&self) -> Option<(i64, Instant)> {
        self.holds.values().next().map(|hold| (hold.at.offset, hold.since))
    }

    /// Whether waiting for `Ack`s can still move the watermark.
    pub(crate) fn may_advance(&self) -> bool {
        self.holds.first_key_value().is_some_and(|(key, hold)| key.period < self.period && !hold.abandoned)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn started_at(offset: i64) -> Watermark {
        let mut watermark = Watermark::default();
        watermark.flush(Position::at(offset));
        watermark
    }

    fn done(watermark: &Watermark) -> i64 {
        watermark.done().unwrap().offset
    }

    #[test]
    fn an_ack_alone_commits_nothing_before_a_flush() {
        let mut watermark = started_at(10);
        let key = watermark.hold_record(Position::at(12), Instant::now());
        assert_eq!(done(&watermark), 10);
        watermark.lift(key);
        assert_eq!(done(&watermark), 10);
    }

    #[test]
    fn a_flush_ack_holds_its_whole_period_even_behind_record_acks() {
        let mut watermark = started_at(10);
        let record = watermark.hold_record(Position::at(15), Instant::now());
        let flush = watermark.hold_period(Instant::now()).unwrap();
        watermark.flush(Position::at(20));
        assert_eq!(done(&watermark), 10);
        watermark.lift(flush);
        assert_eq!(done(&watermark), 15);
        watermark.lift(record);
        assert_eq!(done(&watermark), 20);
    }

    #[test]
    fn a_seek_is_committed_only_after_earlier_work() {
        for target in [0, 1000] {
            let mut watermark = started_at(100);
            let key = watermark.hold_record(Position::at(105), Instant::now());
            watermark.flush(Position::at(target));
            assert_eq!(done(&watermark), 105);
            watermark.lift(key);
            assert_eq!(done(&watermark), target);
        }
    }

    #[test]
    fn the_watermark_is_the_first_record_that_is_unflushed_or_open() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut watermark = started_at(0);
            let mut open = Vec::new();
            let mut next = 0;
            let mut flushed = 0;
            for _ in 0..200 {
                match random.u8(..4) {
                    0 => next += random.i64(1..50),
                    1 => {
                        open.push((next, watermark.hold_record(Position::at(next), Instant::now())));
                        next += 1;
                    }
                    2 if !open.is_empty() => watermark.lift(open.swap_remove(random.usize(..open.len())).1),
                    _ => {
                        flushed = next;
                        watermark.flush(Position::at(next));
                    }
                }
                let expected = open.iter().map(|(offset, _)| *offset).fold(flushed, i64::min);
                assert_eq!(done(&watermark), expected, "seed {seed}");
            }
        }
    }
}
