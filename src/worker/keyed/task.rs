//! Makes an async handler's calls, as tasks on the user's tokio runtime.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use super::call_queue::{AsyncCall, CallOutcome, CallTask, Spawner};
use super::output::{CallOutput, MessageWriter};
use super::{AsyncContext, AsyncHandler};
use crate::error::catch;
use crate::worker::Failure;

struct Callee<H> {
    handler: H,
    write: MessageWriter,
    timeout: Option<Duration>,
    clock: fn() -> Instant,
}

/// `clock` must be the one that the workers go by.
pub(crate) fn tokio_spawner<H: AsyncHandler>(
    tokio: tokio::runtime::Handle,
    handler: H,
    write: MessageWriter,
    timeout: Option<Duration>,
    clock: fn() -> Instant,
) -> Spawner {
    let callee = Arc::new(Callee { handler, write, timeout, clock });
    Box::new(move |task| drop(tokio.spawn(Arc::clone(&callee).serve(task))))
}

impl<H: AsyncHandler> Callee<H> {
    async fn serve(self: Arc<Self>, mut task: CallTask) {
        let waker = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
        let output = Arc::new(CallOutput::new(Arc::clone(&self.write)));
        let mut calls = 0;
        let mut outcome = None;
        while let Some(call) = task.next(outcome.take(), &waker, (self.clock)()) {
            let ended = self.guard(self.call(call, &output, calls), &task).await;
            calls += 1;
            if !matches!(ended, CallOutcome::Returned(Ok(()))) {
                output.discard(calls);
            }
            outcome = Some(ended);
            // Calls that never wait must not keep the application's other tasks from running.
            tokio::task::coop::consume_budget().await;
        }
    }

    async fn call(&self, call: AsyncCall, output: &Arc<CallOutput>, number: u64) -> CallOutcome {
        let cx = AsyncContext { attempt: call.attempt, output: Arc::clone(output), call: number };
        let returned = match self.timeout {
            None => self.handler.record(call.record, cx).await,
            Some(timeout) => {
                tokio::time::timeout(timeout, self.handler.record(call.record, cx)).await.unwrap_or_else(|_| {
                    Err(Failure::from(format!("the call took more than {timeout:?} (run.call.timeout.ms)")))
                })
            }
        };
        let has_sent = output.admit(number + 1);
        if has_sent && returned.is_ok() {
            return output.store().await.map_or_else(CallOutcome::Broken, |()| CallOutcome::Returned(Ok(())));
        }
        CallOutcome::Returned(returned)
    }

    /// Runs a call until it ends, panics or is cancelled. It has been dropped when this returns.
    async fn guard(&self, call: impl Future<Output = CallOutcome>, task: &CallTask) -> CallOutcome {
        let mut call = pin!(Some(call));
        let mut has_begun = false;
        let outcome = poll_fn(|cx| {
            if has_begun && task.must_cancel((self.clock)()) {
                return Poll::Ready(CallOutcome::Withdrawn);
            }
            has_begun = true;
            let call = call.as_mut().as_pin_mut().expect("the call is dropped only after its last poll");
            catch("the handler", || call.poll(cx)).unwrap_or_else(|panic| Poll::Ready(CallOutcome::Broken(panic)))
        })
        .await;
        catch("dropping a call", || call.set(None)).map_or_else(CallOutcome::Broken, |()| outcome)
    }
}
