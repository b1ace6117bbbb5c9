//! A failure of the sink itself, as opposed to a failure of one record.

use crate::{BoxError, Context, Failure};

/// Carries an error from `record` to `flush`.
///
/// A full disk or a dead child also takes the earlier records that were buffered. After an error from `record`, even
/// `Failure::fatal`, the runtime would flush and commit those. An error from `flush` commits nothing further.
#[derive(Default)]
pub(super) struct PendingError(Option<BoxError>);

impl PendingError {
    pub(super) fn is_held(&self) -> bool {
        self.0.is_some()
    }

    pub(super) fn hold(&mut self, error: impl Into<BoxError>, cx: &mut Context<'_>) {
        self.0 = Some(error.into());
        cx.flush_soon();
    }

    /// Every callback but `record` starts with this.
    pub(super) fn raise(&mut self) -> Result<(), Failure> {
        self.0.take().map_or(Ok(()), |error| Err(error.into()))
    }
}
