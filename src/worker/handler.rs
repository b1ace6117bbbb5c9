//! What users implement.

use super::{Context, Failure};
use crate::partition::{Partition, Revoke};
use crate::record::Record;

/// Processes the partitions of one worker.
///
/// There is one handler per worker, built on that worker's thread, so it need not be `Send` and needs no locks. A
/// partition stays with one handler from [`assigned`](Self::assigned) to [`revoked`](Self::revoked), and its records
/// arrive once, in offset order. A record is committed only after a later [`flush`](Self::flush) has returned `Ok`.
///
/// ```
/// use std::io::{BufWriter, Stdout, Write};
/// use pinlane::{Context, Failure, Handler, Record};
///
/// struct Print(BufWriter<Stdout>);
///
/// impl Handler for Print {
///     fn record(&mut self, record: Record<'_>, _: &mut Context<'_>) -> Result<(), Failure> {
///         Ok(self.0.write_all(record.value().unwrap_or_default())?)
///     }
///
///     fn flush(&mut self, _: &mut Context<'_>) -> Result<(), Failure> {
///         Ok(self.0.flush()?)
///     }
/// }
/// ```
///
/// # Failure
/// [`Failure::retry`] repeats the call. Any other error from `record` is repeated `run.retry.max` times and then goes
/// to `run.dead.letter.topic`; with no such topic the runtime flushes, commits up to that record and stops. A panic,
/// or an error from another call, stops the runtime too, and this handler is not called again. [`Failure::reject`]
/// skips the repeats, and [`Failure::fatal`] skips the dead letter too.
pub trait Handler {
    /// Handles one record.
    fn record(&mut self, record: Record<'_>, cx: &mut Context<'_>) -> Result<(), Failure>;

    /// Makes safe all that `record` has been given. It runs every `run.flush.ms`, after [`Context::flush_soon`],
    /// before a clean revocation and at stop.
    fn flush(&mut self, cx: &mut Context<'_>) -> Result<(), Failure>;

    /// These partitions are now this handler's. Nothing is fetched for them until it returns, so a
    /// [`seek`](Context::seek) here sets where they start.
    fn assigned(&mut self, partitions: &[Partition], cx: &mut Context<'_>) -> Result<(), Failure> {
        let _ = (partitions, cx);
        Ok(())
    }

    /// These partitions are no longer this handler's. A clean revocation has just flushed; a lost one has not.
    fn revoked(&mut self, partitions: &[Partition], how: Revoke) -> Result<(), Failure> {
        let _ = (partitions, how);
        Ok(())
    }

    /// The last call about these partitions: their [`Ack`](crate::Ack)s no longer count, so cancel any work that is
    /// left. It follows `revoked`, at once after a loss, and otherwise when their `Ack`s have finished or
    /// `run.drain.ms` is over. A clean handover waits for it to return.
    fn released(&mut self, partitions: &[Partition]) {
        let _ = partitions;
    }

    /// The worker has delivered all that it can and is about to wait. A handler that batches can send its batch
    /// now, and so have large batches under load and no delay without. It commits nothing. To send in
    /// the background, [`defer`](Context::defer) here: that `Ack` holds all records since the last flush.
    fn idle(&mut self, cx: &mut Context<'_>) -> Result<(), Failure> {
        let _ = cx;
        Ok(())
    }
}

impl<H: Handler + ?Sized> Handler for Box<H> {
    #[inline]
    fn record(&mut self, record: Record<'_>, cx: &mut Context<'_>) -> Result<(), Failure> {
        (**self).record(record, cx)
    }

    fn flush(&mut self, cx: &mut Context<'_>) -> Result<(), Failure> {
        (**self).flush(cx)
    }

    fn assigned(&mut self, partitions: &[Partition], cx: &mut Context<'_>) -> Result<(), Failure> {
        (**self).assigned(partitions, cx)
    }

    fn revoked(&mut self, partitions: &[Partition], how: Revoke) -> Result<(), Failure> {
        (**self).revoked(partitions, how)
    }

    fn released(&mut self, partitions: &[Partition]) {
        (**self).released(partitions);
    }

    fn idle(&mut self, cx: &mut Context<'_>) -> Result<(), Failure> {
        (**self).idle(cx)
    }
}

/// A handler from a closure that buffers nothing: each record is safe once the closure has returned.
///
/// ```
/// let mut bytes = 0;
/// let handler = pinlane::handler_fn(move |record| {
///     bytes += record.value().map_or(0, <[u8]>::len);
///     println!("{bytes} bytes so far");
///     Ok(())
/// });
/// ```
///
/// A record cannot outlive the call; [`Record::detach`] makes a copy that can.
///
/// ```compile_fail
/// let mut kept = Vec::new();
/// let handler = pinlane::handler_fn(|record| Ok(kept.push(record)));
/// ```
pub fn handler_fn(f: impl FnMut(Record<'_>) -> Result<(), Failure>) -> impl Handler {
    struct Closure<F>(F);

    impl<F: FnMut(Record<'_>) -> Result<(), Failure>> Handler for Closure<F> {
        #[inline]
        fn record(&mut self, record: Record<'_>, _: &mut Context<'_>) -> Result<(), Failure> {
            (self.0)(record)
        }

        fn flush(&mut self, _: &mut Context<'_>) -> Result<(), Failure> {
            Ok(())
        }
    }

    Closure(f)
}
