//! The error that a handler returns.

use std::fmt;
use std::time::Duration;

use crate::error::BoxError;

/// Why a handler's call failed. Any error or string converts into one, so `?` works.
pub struct Failure(Box<(BoxError, Option<Duration>)>); // One word, so that `Ok` returns in a register.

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
        Self(Box::new((error.into(), Some(after))))
    }

    /// The error, and the delay if a retry was asked for.
    pub(crate) fn into_parts(self) -> (BoxError, Option<Duration>) {
        *self.0
    }
}

impl<E: Into<BoxError>> From<E> for Failure {
    #[cold]
    fn from(error: E) -> Self {
        Self(Box::new((error.into(), None)))
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.0.fmt(f)
    }
}

impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Failure").field("error", &self.0.0).field("retry_after", &self.0.1).finish()
    }
}
