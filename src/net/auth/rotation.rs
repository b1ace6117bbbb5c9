//! Tells a secret that is being replaced from one that is wrong.
//!
//! A broker keeps one SCRAM password for a user, so while it changes the file and the broker disagree for a moment.

use std::time::Instant;

use crate::limits::ROTATION_GRACE;

/// How a runtime's logins have fared.
#[derive(Clone, Copy, Default)]
pub(in crate::net) enum LoginHistory {
    #[default]
    NeverAccepted,
    Accepted,
    Refused {
        first: Instant,
        last: Instant,
    },
}

impl LoginHistory {
    /// Notes a refusal, and says whether it is worth another attempt.
    pub(in crate::net) fn note_refusal(&mut self, now: Instant) -> bool {
        let first = match *self {
            Self::NeverAccepted => return false,
            Self::Refused { first, last } if now < last + ROTATION_GRACE => first,
            Self::Accepted | Self::Refused { .. } => now,
        };
        *self = Self::Refused { first, last: now };
        now < first + ROTATION_GRACE
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_credentials_that_once_worked_are_tried_again_and_not_for_long() {
        let start = Instant::now();
        let retries = |mut history: LoginHistory, quarters: &[u32]| -> Vec<_> {
            quarters.iter().map(|&count| history.note_refusal(start + ROTATION_GRACE / 4 * count)).collect()
        };
        assert_eq!(retries(LoginHistory::NeverAccepted, &[0]), [false]);
        assert_eq!(retries(LoginHistory::Accepted, &[0, 3, 4, 5]), [true, true, false, false]);
        assert_eq!(
            retries(LoginHistory::Accepted, &[0, 100, 103, 104]),
            [true, true, true, false],
            "a second rotation"
        );
    }
}
