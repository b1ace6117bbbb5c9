//! What users of async handlers implement, and what each call is given.

use std::fmt;
use std::sync::Arc;

use super::output::CallOutput;
use crate::produce::Message;
use crate::record::OwnedRecord;
use crate::worker::Failure;

/// Processes records as tasks on a tokio runtime, many at once. [`Runtime::run_async`](crate::Runtime::run_async) runs
/// it.
///
/// The calls for one key of a partition go one at a time, in offset order, and up to `run.concurrency` run in all. A
/// record is done when its call returns `Ok`. What is done is not repeated after a stop or a handover, even if an
/// earlier record is still failing.
///
/// ```
/// use pinlane::{AsyncContext, AsyncHandler, Failure, OwnedRecord};
/// use tokio::sync::mpsc::Sender;
///
/// struct Forward(Sender<OwnedRecord>);
///
/// impl AsyncHandler for Forward {
///     async fn record(&self, record: OwnedRecord, _: AsyncContext) -> Result<(), Failure> {
///         self.0.send(record).await.map_err(Failure::fatal)
///     }
/// }
/// ```
///
/// # Failure
/// Each kind of [`Failure`] leads to what it does for a [`Handler`](crate::Handler), except that a retry holds up only
/// the record's key. A panic stops the runtime, with an error that names the record.
///
/// # Cancellation
/// A call's future is dropped after `run.call.timeout.ms`, near the end of `run.drain.ms` in a handover, and at once
/// when its partition is lost. Its record is then not done. Work that goes on without the future, as in
/// `spawn_blocking`, can overlap the key's next call, and so can a call that blocks its thread beyond `run.drain.ms`.
pub trait AsyncHandler: Send + Sync + 'static {
    /// Handles one record.
    fn record(&self, record: OwnedRecord, cx: AsyncContext) -> impl Future<Output = Result<(), Failure>> + Send;
}

impl<H: AsyncHandler> AsyncHandler for Arc<H> {
    fn record(&self, record: OwnedRecord, cx: AsyncContext) -> impl Future<Output = Result<(), Failure>> + Send {
        (**self).record(record, cx)
    }
}

/// An async handler from a closure.
///
/// ```
/// let handler = pinlane::async_handler_fn(|record, cx| async move {
///     println!("{} at {}, try {}", record.partition(), record.offset(), cx.attempt());
///     Ok(())
/// });
/// ```
pub fn async_handler_fn<F, Fut>(f: F) -> impl AsyncHandler
where
    F: Fn(OwnedRecord, AsyncContext) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<(), Failure>> + Send,
{
    struct AsyncClosure<F>(F);

    impl<F, Fut> AsyncHandler for AsyncClosure<F>
    where
        F: Fn(OwnedRecord, AsyncContext) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<(), Failure>> + Send,
    {
        fn record(&self, record: OwnedRecord, cx: AsyncContext) -> impl Future<Output = Result<(), Failure>> + Send {
            (self.0)(record, cx)
        }
    }

    AsyncClosure(f)
}

/// What one call of an [`AsyncHandler`] may ask of the runtime.
pub struct AsyncContext {
    pub(super) attempt: u32,
    pub(super) output: Arc<CallOutput>,
    /// The call's number within its task.
    pub(super) call: u64,
}

impl AsyncContext {
    /// Which try at this record this is: 1 on the first. The count starts again with each new owner.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// Copies the message, to be written when the call returns `Ok`. The record is done only once it is stored, and a
    /// call that fails, or is cancelled before it returns, takes it back.
    ///
    /// Once a call's messages pass 1 MiB they are written at once, and this waits for room in `buffer.memory`.
    ///
    /// ```
    /// let handler = pinlane::async_handler_fn(|record, cx| async move {
    ///     cx.send(pinlane::Message::copy("orders-checked", &record.as_record())).await
    /// });
    /// ```
    ///
    /// # Errors
    /// A [rejection](Failure::reject) if no broker would store the message, as for
    /// [`Context::send`](crate::Context::send), and a [fatal](Failure::fatal) failure if the call has ended. What a
    /// broker refuses later stops the runtime, with an error that names the record.
    pub async fn send(&self, message: Message<'_>) -> Result<(), Failure> {
        self.output.send(self.call, message).await
    }
}

impl fmt::Debug for AsyncContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AsyncContext").field("attempt", &self.attempt).finish_non_exhaustive()
    }
}
