//! The ranges of one partition that are being fetched at once, and how they are joined in order.
//!
//! Every catch-up Fetch of a partition is a stripe. Usually there is one, at the cursor. On a long link there may be
//! many, whose bounds are guessed from the log's bytes per offset, so their replies can overlap or leave holes.
//!
//! Joining rests on one fact: a reply holds every batch from the one that contains its fetch offset up to its last.
//! So a stripe may be joined as soon as the cursor has reached its fetch offset or its first batch, and nothing is
//! missed. The worker passes over the batches that it has seen already.

use std::ops::Range;

use super::batches::Fetched;
use super::table::LaneId;
use crate::memory::Reservation;

/// Striping stops for as long as more than one byte in this many has been fetched in vain.
const WASTE_RATIO: usize = 16;

#[derive(Default)]
pub(super) struct Stripes {
    /// They are in order of their fetch offsets.
    all: Vec<Stripe>,
    /// The bytes that were new when they were joined.
    useful: usize,
    /// The bytes that overlapped others, belonged to a batch that was cut short, or were given up.
    wasted: usize,
}

struct Stripe {
    /// The offsets that it covers: a guess while it is in flight, and exact once it has arrived.
    offsets: Range<i64>,
    fetch_offset: i64,
    content: Content,
    reservation: Reservation,
}

enum Content {
    InFlight(LaneId),
    Arrived(Fetched),
}

impl Stripes {
    pub(super) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub(super) fn len(&self) -> usize {
        self.all.len()
    }

    /// Whether the guesses have been good enough to go on with. `grace` is the waste that is always forgiven.
    pub(super) fn are_worthwhile(&self, grace: usize) -> bool {
        self.wasted <= self.useful / WASTE_RATIO + grace
    }

    /// The first offset beyond all the stripes.
    pub(super) fn frontier(&self, position: i64) -> i64 {
        self.all.iter().map(|stripe| stripe.offsets.end).fold(position, i64::max)
    }

    pub(super) fn start(&mut self, lane: LaneId, offsets: Range<i64>, reservation: Reservation) {
        let fetch_offset = offsets.start;
        let place = self.all.partition_point(|stripe| stripe.fetch_offset < fetch_offset);
        self.all.insert(place, Stripe { offsets, fetch_offset, content: Content::InFlight(lane), reservation });
    }

    fn index_of(&self, lane: LaneId) -> Option<usize> {
        self.all.iter().position(|stripe| matches!(stripe.content, Content::InFlight(on) if on == lane))
    }

    /// Where the stripe that is in flight on `lane` begins.
    pub(super) fn fetch_offset(&self, lane: LaneId) -> Option<i64> {
        self.index_of(lane).map(|index| self.all[index].fetch_offset)
    }

    pub(super) fn reservation(&mut self, lane: LaneId) -> Option<&mut Reservation> {
        self.index_of(lane).map(|index| &mut self.all[index].reservation)
    }

    /// Keeps what `lane` has brought until the cursor reaches it.
    pub(super) fn arrive(&mut self, lane: LaneId, fetched: Fetched) {
        let Some(index) = self.index_of(lane) else { return };
        let stripe = &mut self.all[index];
        let from = stripe.fetch_offset;
        stripe.offsets = fetched.batches.span.map_or(from..from, |(first, next)| first.min(from)..next.offset);
        stripe.content = Content::Arrived(fetched);
    }

    /// Forgets the stripe on `lane`, which has brought nothing. It returns false if there was none.
    pub(super) fn cancel(&mut self, lane: LaneId) -> bool {
        self.index_of(lane).map(|index| self.all.remove(index)).is_some()
    }

    /// Gives up every stripe. What those in flight bring will be dropped.
    pub(super) fn abandon(&mut self) {
        self.wasted += self.all.drain(..).map(|stripe| stripe.reservation.bytes()).sum::<usize>();
    }

    /// Takes a stripe that has arrived and that leaves no gap after `position`.
    pub(super) fn take_joinable(&mut self, position: i64) -> Option<(Fetched, Reservation)> {
        let is_joinable =
            |stripe: &Stripe| matches!(stripe.content, Content::Arrived(_)) && stripe.offsets.start <= position;
        let index = self.all.iter().position(is_joinable)?;
        let Stripe { content: Content::Arrived(fetched), reservation, .. } = self.all.remove(index) else {
            unreachable!("the stripe has arrived")
        };
        Some((fetched, reservation))
    }

    pub(super) fn count_joined(&mut self, useful: usize, fetched: usize) {
        self.useful += useful;
        self.wasted += fetched - useful;
    }

    /// The first range of offsets that lies before an arrived stripe, and that no Fetch in flight may still cover.
    pub(super) fn first_hole(&self, position: i64) -> Option<Range<i64>> {
        let mut covered = Some(position);
        for stripe in &self.all {
            match (&stripe.content, covered) {
                (Content::InFlight(_), _) => covered = None,
                (Content::Arrived(_), Some(end)) if end < stripe.offsets.start => {
                    return Some(end..stripe.offsets.start);
                }
                (Content::Arrived(_), _) => covered = Some(stripe.offsets.end.max(covered.unwrap_or(position))),
            }
        }
        None
    }
}
