//! How many catch-up Fetches to keep in flight when the link is the limit.
//!
//! A broker's send buffer lets one connection carry only so much in a round trip, so the rate grows with the number of
//! lanes until the link, the broker or the worker is full. Nothing says where that is, so it is found by trial:
//!
//! | State | Leaves when |
//! | --- | --- |
//! | Resting | The rest is over, and the link has been the limit for a whole sample. The depth then doubles |
//! | Trying | A sample beats the rate from before, and it doubles again. Or none does, and it goes back for a longer rest |
//! | Thinning | A sample keeps the rate from before with half the depth, which then stays. Or none does, and it goes back |
//!
//! On a long link the first depth is a guess from the round trip, because each doubling takes several. A guess is
//! thinned at each review until that costs rate. Apart from that, a depth that has mostly gone unused since the last
//! review falls to twice what was used.

use std::time::{Duration, Instant};

use super::limits::{
    DEPTH_GAIN, DEPTH_REST, DEPTH_REVIEW, DEPTH_SAMPLE_BYTES, DEPTH_SAMPLE_TIME, DEPTH_TRIAL_SAMPLES, FIRST_DEPTH,
};
use crate::limits::SPARE_LANES;

/// How things stand at the end of a step. It is taken to hold until the next.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Demand {
    /// A worker is short of records that more Fetches at once could bring.
    pub wants_more: bool,
    pub fetches_in_flight: usize,
    pub is_dialling: bool,
}

#[derive(Clone, Copy, Debug)]
enum Search {
    Resting { until: Instant, best_rate: f64 },
    Trying { depth_before: Option<usize>, rate_before: f64, samples_left: u32 },
    Thinning { depth_before: usize, rate_before: f64, samples_left: u32 },
}

/// What has become of the guess with which a backlog may start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Guess {
    NotMade,
    /// The depth may be greater than the link needs.
    Unchecked,
    Checked,
}

/// A stretch of time over which the rate is measured.
#[derive(Clone, Copy, Debug)]
struct RateSample {
    since: Instant,
    bytes: usize,
    /// For how much of it more lanes were wanted.
    wanting: Duration,
}

#[derive(Clone, Copy, Debug)]
struct Usage {
    since: Instant,
    /// The sum over time of the Fetches in flight.
    fetch_time: Duration,
    bytes: usize,
}

#[derive(Debug)]
pub(super) struct Depth {
    /// This is `None` while the worker's small window is enough.
    depth: Option<usize>,
    search: Search,
    guess: Guess,
    next_rest: Duration,
    sample: RateSample,
    usage: Usage,
    demand: Demand,
    demand_since: Instant,
}

impl RateSample {
    fn new(since: Instant) -> Self {
        Self { since, bytes: 0, wanting: Duration::ZERO }
    }
}

impl Usage {
    fn new(since: Instant) -> Self {
        Self { since, fetch_time: Duration::ZERO, bytes: 0 }
    }
}

impl Depth {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            depth: None,
            search: Search::Resting { until: now, best_rate: 0.0 },
            guess: Guess::NotMade,
            next_rest: DEPTH_REST.start,
            sample: RateSample::new(now),
            usage: Usage::new(now),
            demand: Demand::default(),
            demand_since: now,
        }
    }

    pub(super) fn get(&self) -> Option<usize> {
        self.depth
    }

    pub(super) fn count_bytes(&mut self, bytes: usize) {
        self.sample.bytes += bytes;
        self.usage.bytes += bytes;
    }

    pub(super) fn set_demand(&mut self, demand: Demand) {
        self.demand = demand;
    }

    /// The broker's quota is used up, so the depth is halved, and not tried deeper before `until`.
    pub(super) fn lower(&mut self, until: Instant) {
        self.depth = self.depth.map(|depth| depth / 2).filter(|depth| *depth >= SPARE_LANES);
        self.search = Search::Resting { until, best_rate: 0.0 };
        self.guess = Guess::Checked;
    }

    /// Goes straight to `likely`, if a backlog has just begun that is large enough for it to spare doublings.
    pub(super) fn guess(&mut self, likely: usize, most: impl FnOnce() -> usize, now: Instant) {
        if self.guess != Guess::NotMade || self.depth.is_some() || !self.demand.wants_more || likely <= FIRST_DEPTH {
            return;
        }
        let depth = likely.min(most());
        if depth > FIRST_DEPTH {
            self.depth = Some(depth);
            self.guess = Guess::Unchecked;
            self.search = Search::Resting { until: now, best_rate: 0.0 };
            self.usage = Usage::new(now);
        }
    }

    /// Takes in the time since the last step. `most` gives the greatest depth that the backlog could use.
    pub(super) fn advance(&mut self, round_trip: Duration, most: impl FnOnce() -> usize, now: Instant) {
        let elapsed = now.saturating_duration_since(self.demand_since);
        self.demand_since = now;
        self.usage.fetch_time += elapsed * self.demand.fetches_in_flight as u32;
        if self.demand.wants_more {
            self.sample.wanting += elapsed;
        } else if self.sample.wanting.is_zero() {
            // A sample starts only when there is something to measure.
            self.sample = RateSample::new(now);
            self.accept_trial_if_sated(now);
        }

        let length = now.saturating_duration_since(self.sample.since);
        if length >= DEPTH_SAMPLE_TIME.max(2 * round_trip) && self.sample.bytes >= DEPTH_SAMPLE_BYTES {
            let rate = self.sample.bytes as f64 / length.as_secs_f64();
            let was_limited = self.sample.wanting >= length.mul_f64(0.75);
            self.sample = RateSample::new(now);
            self.judge(rate, was_limited, most, now);
        }
        if now >= self.usage.since + DEPTH_REVIEW {
            self.review(now);
        }
    }

    /// A trial after which nothing wants more lanes has done its job.
    fn accept_trial_if_sated(&mut self, now: Instant) {
        if matches!(self.search, Search::Trying { .. }) && self.demand.fetches_in_flight == 0 {
            self.search = Search::Resting { until: now, best_rate: 0.0 };
        }
    }

    fn judge(&mut self, rate: f64, was_limited: bool, most: impl FnOnce() -> usize, now: Instant) {
        match &mut self.search {
            Search::Resting { until, best_rate } => {
                // A trial has to beat the best sample of the rest, so that luck alone does not pass it.
                *best_rate = best_rate.max(rate);
                if was_limited && now >= *until {
                    let rate = *best_rate;
                    self.try_deeper(rate, most(), now);
                }
            }
            // The Fetches that were sent at the old depth have to end first.
            Search::Thinning { .. } if Some(self.demand.fetches_in_flight) > self.depth.map(|depth| depth + 1) => {}
            Search::Thinning { rate_before, .. } if !was_limited || rate * DEPTH_GAIN >= *rate_before => {
                self.search = Search::Resting { until: now + 2 * DEPTH_REVIEW, best_rate: rate };
                self.usage = Usage::new(now);
            }
            Search::Thinning { samples_left: left @ 2.., .. } => *left -= 1,
            Search::Thinning { depth_before, .. } => {
                self.depth = Some(*depth_before);
                self.guess = Guess::Checked;
                self.search = Search::Resting { until: now + self.next_rest, best_rate: 0.0 };
            }
            Search::Trying { .. } if self.demand.is_dialling => {}
            Search::Trying { .. } if !was_limited => self.search = Search::Resting { until: now, best_rate: rate },
            Search::Trying { rate_before, .. } if rate >= *rate_before * DEPTH_GAIN => {
                self.next_rest = DEPTH_REST.start;
                self.try_deeper(rate, most(), now);
            }
            Search::Trying { samples_left: left @ 2.., .. } => *left -= 1,
            Search::Trying { depth_before, .. } => {
                self.depth = *depth_before;
                self.search = Search::Resting { until: now + self.next_rest, best_rate: 0.0 };
                self.next_rest = (2 * self.next_rest).min(DEPTH_REST.end);
            }
        }
    }

    fn try_deeper(&mut self, rate: f64, most: usize, now: Instant) {
        let deeper = self.depth.map_or(FIRST_DEPTH, |depth| 2 * depth).min(most);
        if deeper <= self.depth.unwrap_or(1) {
            self.search = Search::Resting { until: now + DEPTH_REST.start, best_rate: 0.0 };
            return;
        }
        self.search = Search::Trying { depth_before: self.depth, rate_before: rate, samples_left: DEPTH_TRIAL_SAMPLES };
        self.depth = Some(deeper);
        self.usage = Usage::new(now);
    }

    fn review(&mut self, now: Instant) {
        let length = now - self.usage.since;
        let enough = (2.0 * self.usage.fetch_time.div_duration_f64(length)).ceil() as usize;
        let rate = self.usage.bytes as f64 / length.as_secs_f64();
        self.usage = Usage::new(now);
        if enough == 0 {
            self.guess = Guess::NotMade;
        }
        let Some(depth) = self.depth else { return };
        let is_thinning = matches!(self.search, Search::Thinning { .. });
        if enough < depth {
            self.depth = Some(enough).filter(|depth| *depth >= SPARE_LANES);
            self.search = Search::Resting { until: now, best_rate: 0.0 };
            self.next_rest = DEPTH_REST.start;
        } else if self.guess == Guess::Unchecked && !is_thinning && depth >= 2 * SPARE_LANES {
            self.depth = Some(depth / 2);
            let samples_left = DEPTH_TRIAL_SAMPLES / 2;
            self.search = Search::Thinning { depth_before: depth, rate_before: rate, samples_left };
        }
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.depth.map(|_| self.usage.since + DEPTH_REVIEW)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::limits::KIB;

    const ROUND_TRIP: Duration = Duration::from_millis(20);

    /// Runs a backlog over a link on which each lane carries 160 KiB in a round trip, and which `lanes_that_fit` fill.
    /// It returns the depth after each round trip.
    fn run(depth: &mut Depth, now: &mut Instant, lanes_that_fit: usize, round_trips: usize) -> Vec<usize> {
        let round_trip = |_| {
            let lanes = depth.get().unwrap_or(2);
            depth.set_demand(Demand { wants_more: true, fetches_in_flight: lanes, is_dialling: false });
            depth.count_bytes(lanes.min(lanes_that_fit) * 160 * KIB);
            *now += ROUND_TRIP;
            depth.advance(ROUND_TRIP, || 32, *now);
            depth.get().unwrap_or(2)
        };
        (0..round_trips).map(round_trip).collect()
    }

    #[test]
    fn the_depth_doubles_to_its_limit_while_the_rate_rises() {
        let mut now = Instant::now();
        let depths = run(&mut Depth::new(now), &mut now, 100, 500);
        assert_eq!(depths[..6], [2, 8, 8, 16, 16, 32]);
        assert!(depths[6..].iter().all(|depth| *depth == 32));
    }

    #[test]
    fn a_doubling_that_gains_nothing_is_undone_and_tried_ever_more_rarely() {
        let mut now = Instant::now();
        let depths = run(&mut Depth::new(now), &mut now, 8, 5000);
        assert_eq!(depths.iter().max(), Some(&16));
        let on_trial = depths.iter().filter(|depth| **depth == 16).count();
        assert!(on_trial < 150, "{on_trial} of 5,000 round trips were spent on trials");
    }

    #[test]
    fn a_guess_is_thinned_to_what_the_link_needs_and_no_further() {
        for lanes_that_fit in [4, 32] {
            let mut now = Instant::now();
            let mut depth = Depth::new(now);
            depth.set_demand(Demand { wants_more: true, ..Demand::default() });
            depth.guess(128, || 32, now);
            let depths = run(&mut depth, &mut now, lanes_that_fit, 2000);
            assert_eq!(depths[0], 32);
            let settled = depths[1000..].iter().filter(|depth| **depth == lanes_that_fit).count();
            assert!(settled > 900, "{settled} of the last 1,000 round trips had {lanes_that_fit} lanes");
        }
    }

    #[test]
    fn the_depth_is_given_up_within_two_reviews_of_a_backlog_ending() {
        let mut now = Instant::now();
        let mut depth = Depth::new(now);
        run(&mut depth, &mut now, 100, 130);
        let ended = now;
        depth.set_demand(Demand::default());
        while let Some(deadline) = depth.deadline() {
            now = deadline;
            depth.advance(ROUND_TRIP, || 32, now);
        }
        assert!(now - ended <= 2 * DEPTH_REVIEW);
    }
}
