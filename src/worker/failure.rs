//! The error that a handler returns.

use std::fmt;
use std::time::Duration;

use crate::error::{BoxError, with_causes};

/// Why a handler's call failed. Any error or string converts into one, so `?` works.
///
/// | Made with | A record is tried again | It can become a dead letter |
/// | --- | --- | --- |
/// | `?` or `into` | `run.retry.max` times | Yes |
/// | [`retry`](Self::retry) | As often as it takes | No |
/// | [`reject`](Self::reject) | No | Yes |
/// | [`fatal`](Self::fatal) | No | No |
// The box keeps this to one word, so that `Ok` returns in a register.
pub struct Failure(Box<(BoxError, FailureKind)>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FailureKind {
    Plain,
    Retry(Duration),
    Reject,
    Fatal,
}

impl Failure {
    /// Asks for the same call again after a delay, however often it takes. From `record` this holds up only that
    /// record's partition.
    ///
    /// ```
    /// # #[cfg(feature = "testing")] {
    /// use std::time::Duration;
    /// use pinlane::{Failure, handler_fn, testing::Driver};
    ///
    /// let mut answers = vec![Ok(()), Err("the service is busy")];
    /// let mut driver = Driver::new(handler_fn(move |_| {
    ///     answers.pop().unwrap().map_err(|error| Failure::retry(error, Duration::from_secs(5)))
    /// }));
    /// driver.assign("orders", &[0])?;
    /// driver.push("orders", 0, None, Some(b"order"))?;
    /// driver.advance(Duration::from_secs(4))?;
    /// assert_eq!(driver.committed("orders", 0), Some(0));
    /// driver.advance(Duration::from_secs(2))?;
    /// assert_eq!(driver.committed("orders", 0), Some(1));
    /// # }
    /// # Ok::<(), pinlane::Error>(())
    /// ```
    pub fn retry(error: impl Into<BoxError>, after: Duration) -> Self {
        Self(Box::new((error.into(), FailureKind::Retry(after))))
    }

    /// Says that this record can never succeed. It goes to `run.dead.letter.topic` at once, whatever `run.retry.max`
    /// says, and with no such topic the runtime stops. From a call other than `record` it is a plain error.
    ///
    /// ```
    /// let handler = pinlane::handler_fn(|record| {
    ///     let text = str::from_utf8(record.value().unwrap_or_default()).map_err(pinlane::Failure::reject)?;
    ///     println!("{text}");
    ///     Ok(())
    /// });
    /// ```
    pub fn reject(error: impl Into<BoxError>) -> Self {
        Self(Box::new((error.into(), FailureKind::Reject)))
    }

    /// Says that the handler cannot go on, through no fault of the record. The runtime flushes, commits up to that
    /// record and stops. The record is not tried again, and never becomes a dead letter.
    pub fn fatal(error: impl Into<BoxError>) -> Self {
        Self(Box::new((error.into(), FailureKind::Fatal)))
    }

    pub(crate) fn into_parts(self) -> (BoxError, FailureKind) {
        *self.0
    }
}

impl<E: Into<BoxError>> From<E> for Failure {
    #[cold]
    fn from(error: E) -> Self {
        Self(Box::new((error.into(), FailureKind::Plain)))
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.0.fmt(f)
    }
}

impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Failure").field("error", &with_causes(&*self.0.0)).field("kind", &self.0.1).finish()
    }
}
