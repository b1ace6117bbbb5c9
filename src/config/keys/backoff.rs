//! A pair of keys that give a first delay and a ceiling.

use std::time::Duration;

use crate::config::key::Key;
use crate::config::kinds::Millis;
use crate::config::reader::KeyReader;

/// A delay that doubles with each failure in a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Backoff {
    pub first: Duration,
    pub max: Duration,
}

impl Backoff {
    /// The delay after the `failures`th failure, counted from one.
    pub(crate) fn after(&self, failures: u32) -> Duration {
        self.first.saturating_mul(1 << failures.saturating_sub(1).min(20)).min(self.max.max(self.first))
    }

    /// Like `after`, with three shorter delays first: brokers agree on a new leader within milliseconds.
    pub(crate) fn eager(&self, failures: u32) -> Duration {
        if failures > 3 { self.after(failures - 3) } else { self.first / (16 >> failures) }
    }
}

pub(super) fn read(reader: &mut KeyReader<'_>, first: &Key<Millis>, max: &Key<Millis>) -> Backoff {
    let backoff = Backoff { first: reader.value(first), max: reader.value(max) };
    // A ceiling that was set outranks a first delay that was not.
    if reader.is_set(first) { backoff } else { Backoff { first: backoff.first.min(backoff.max), ..backoff } }
}
