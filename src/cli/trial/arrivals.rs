//! What a trial's records say about themselves, and the count of those lost, repeated and reordered.

/// The start of each value.
#[derive(Clone, Copy)]
pub(super) struct ValuePrefix {
    /// Tells this trial's records from any others in the topic.
    pub trial: u64,
    /// The record's number in its partition, given by the producer, so the check does not rest on offsets.
    pub number: u64,
    /// When it was due to be sent, in nanoseconds since the trial began.
    pub planned: u64,
}

impl ValuePrefix {
    pub(super) const BYTES: usize = 24;

    pub(super) fn write(self, value: &mut [u8]) {
        value[..Self::BYTES]
            .copy_from_slice([self.trial, self.number, self.planned].map(u64::to_le_bytes).as_flattened());
    }

    pub(super) fn read(value: &[u8]) -> Option<Self> {
        let [trial, number, planned] = value.as_chunks().0.first_chunk()?.map(u64::from_le_bytes);
        Some(Self { trial, number, planned })
    }
}

/// One partition's arrivals.
#[derive(Default)]
pub(super) struct PartitionArrivals {
    /// One past the highest number seen.
    next: u64,
    /// The ranges below `next` that have not arrived.
    missing: Vec<std::ops::Range<u64>>,
    repeated: u64,
    reordered: u64,
}

impl PartitionArrivals {
    pub(super) fn record(&mut self, number: u64) {
        if number >= self.next {
            if number > self.next {
                self.missing.push(self.next..number);
            }
            self.next = number.saturating_add(1);
        } else if let Some(at) = self.missing.iter().position(|range| range.contains(&number)) {
            let range = self.missing.swap_remove(at);
            self.missing.extend([range.start..number, number + 1..range.end].into_iter().filter(|it| !it.is_empty()));
            self.reordered += 1;
        } else {
            self.repeated += 1;
        }
    }

    /// Adds this partition to `verdict`, given that the numbers below `sent` were produced.
    pub(super) fn add_to(&self, sent: u64, verdict: &mut TrialVerdict) {
        let skipped: u64 = self.missing.iter().map(|range| range.end.min(sent).saturating_sub(range.start)).sum();
        verdict.sent += sent;
        verdict.lost += skipped + sent.saturating_sub(self.next);
        verdict.repeated += self.repeated;
        verdict.reordered += self.reordered;
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(in crate::cli) struct TrialVerdict {
    pub sent: u64,
    pub lost: u64,
    pub repeated: u64,
    pub reordered: u64,
}

impl TrialVerdict {
    pub(in crate::cli) fn is_clean(&self) -> bool {
        self.sent > 0 && *self == Self { sent: self.sent, ..Self::default() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_damage_is_counted_and_fails_the_check() {
        let check = |numbers: &[u64], sent| {
            let mut arrivals = PartitionArrivals::default();
            let mut verdict = TrialVerdict::default();
            numbers.iter().for_each(|&number| arrivals.record(number));
            arrivals.add_to(sent, &mut verdict);
            (verdict.lost, verdict.repeated, verdict.reordered, verdict.is_clean())
        };
        assert_eq!(check(&[0, 1, 2], 3), (0, 0, 0, true));
        assert_eq!(check(&[1, 4], 6), (4, 0, 0, false));
        assert_eq!(check(&[0, 1, 1, 0], 2), (0, 2, 0, false));
        assert_eq!(check(&[3, 1, 0, 2], 4), (0, 0, 3, false));
        assert_eq!(check(&[3, 1, 1], 4), (2, 1, 1, false));
        assert_eq!(check(&[], 0), (0, 0, 0, false));
    }
}
