//! How one partition's records have fared in the handler: the retries of the next one, and dead letters in a row.

use std::time::Instant;

#[derive(Default)]
pub(in crate::worker) struct Attempts {
    /// How many records have been delivered. A dead letter counts as one.
    pub delivered: u64,
    /// This is set while the record at the position has failed before.
    pub retry: Option<Retry>,
    pub dead_letters: Streak,
    /// How many delivered records await the verdict of an `Ack` of their own.
    pub deferred: u64,
    /// The dead letters in a row that came from `Ack::reject`.
    pub rejected_acks: Streak,
}

#[derive(Clone, Copy, Debug, Default)]
pub(in crate::worker) struct Retry {
    pub failures: u32,
    /// The failures that count against `run.retry.max`.
    pub errors: u32,
    /// The partition waits until this time. It is cleared when the time comes.
    pub not_before: Option<Instant>,
}

impl Attempts {
    /// Returns the history of the record that failed.
    pub(in crate::worker) fn note_failure(&mut self, is_error: bool) -> Retry {
        let retry = self.retry.get_or_insert_default();
        retry.failures = retry.failures.saturating_add(1);
        retry.errors = retry.errors.saturating_add(u32::from(is_error));
        *retry
    }

    /// How many records have succeeded or become dead letters.
    pub(in crate::worker) fn decided(&self) -> u64 {
        self.delivered.saturating_sub(self.deferred)
    }

    /// Which try the next delivery of the record at the position is.
    pub(in crate::worker) fn next_attempt(&self) -> u32 {
        self.retry.map_or(1, |retry| retry.failures.saturating_add(1))
    }

    pub(in crate::worker) fn retry_time(&self) -> Option<Instant> {
        self.retry?.not_before
    }

    pub(in crate::worker) fn set_retry_time(&mut self, time: Option<Instant>) {
        if let Some(retry) = &mut self.retry {
            retry.not_before = time;
        }
    }
}

/// Counts dead letters in a row. It compares counts of delivered records, so that a good record costs it nothing.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::worker) struct Streak {
    length: u32,
    /// How many records had been delivered after the last dead letter.
    until: u64,
}

impl Streak {
    pub(in crate::worker) fn length(self, delivered: u64) -> u32 {
        if delivered == self.until { self.length } else { 0 }
    }

    pub(in crate::worker) fn extend(&mut self, delivered: u64) {
        self.length = self.length(delivered) + 1;
        self.until = delivered + 1;
    }
}
