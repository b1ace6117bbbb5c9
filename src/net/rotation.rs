//! Tells a secret that is being replaced from one that is wrong.
//!
//! A broker keeps one SCRAM password for a user, so while it changes the file and the broker disagree for a moment.

use std::time::Instant;

use crate::config::{Sasl, Secret, Token};
use crate::limits::ROTATION_GRACE;

/// Whether another attempt could read other credentials.
pub(super) fn is_possible(sasl: &Sasl) -> bool {
    match sasl {
        Sasl::Plain(login) | Sasl::Scram(_, login) => matches!(login.password, Secret::File(_)),
        Sasl::OAuthBearer { token, .. } => matches!(token, Token::Provider(_) | Token::Stored(Secret::File(_))),
    }
}

/// How a runtime's logins have fared.
#[derive(Clone, Copy, Default)]
pub(super) enum Standing {
    #[default]
    NeverAccepted,
    Accepted,
    Refused {
        first: Instant,
        last: Instant,
    },
}

impl Standing {
    /// Notes a refusal, and says whether it is worth another attempt.
    pub(super) fn forgive(&mut self, now: Instant) -> bool {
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
    fn only_credentials_that_once_worked_are_forgiven_and_not_for_long() {
        let start = Instant::now();
        let verdicts = |mut standing: Standing, quarters: &[u32]| -> Vec<_> {
            quarters.iter().map(|&count| standing.forgive(start + ROTATION_GRACE / 4 * count)).collect()
        };
        assert_eq!(verdicts(Standing::NeverAccepted, &[0]), [false]);
        assert_eq!(verdicts(Standing::Accepted, &[0, 3, 4, 5]), [true, true, false, false]);
        assert_eq!(verdicts(Standing::Accepted, &[0, 100, 103, 104]), [true, true, true, false], "a second rotation");
    }
}
