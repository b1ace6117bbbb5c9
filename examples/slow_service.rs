//! Keeps 1,000 calls to a slow service in flight from each worker, in order for each key. Calls finish in any order,
//! and the commit never passes one that has not.
//!
//! Calls for one key go one at a time, so keep `run.deferred.max` times the length of a call below `run.drain.ms`.
//! Otherwise a busy key can outlast a handover, and its calls overlap with those of the next owner.
//!
//! `cargo run --example slow_service -- CONFIG`

use std::collections::HashMap;
use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use pinlane::{BoxError, Context, Failure, Handler, OwnedRecord, Record};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;

fn main() -> ExitCode {
    pinlane::main(|_| {
        // Tokio's thread starts here, before the worker is pinned, so it may use any core.
        let tokio = Builder::new_multi_thread().worker_threads(1).enable_time().build()?;
        Ok(Caller { tokio, permits: Arc::new(Semaphore::new(1000)), latest: HashMap::new() })
    })
}

/// Stands in for the service.
async fn call(record: &OwnedRecord) -> Result<(), BoxError> {
    tokio::time::sleep(Duration::from_millis(10)).await;
    let key = record.key().unwrap_or_default().escape_ascii();
    Ok(writeln!(io::stdout(), "{} {} {key}", record.partition(), record.offset())?)
}

struct Caller {
    tokio: Runtime,
    permits: Arc<Semaphore>,
    /// Each key's latest call, which says whether it succeeded.
    latest: HashMap<Vec<u8>, JoinHandle<bool>>,
}

impl Handler for Caller {
    /// This never has to wait, because the runtime holds a partition back at `run.deferred.max` open `Ack`s.
    fn record(&mut self, record: Record<'_>, cx: &mut Context<'_>) -> Result<(), Failure> {
        let earlier = record.key().and_then(|key| self.latest.remove(key));
        let owned = record.detach();
        let ack = cx.defer();
        let permits = Arc::clone(&self.permits);
        let task = self.tokio.spawn(async move {
            let outcome = async {
                if let Some(earlier) = earlier
                    && !earlier.await?
                {
                    return Err("an earlier call for the same key failed".into());
                }
                let _permit = permits.acquire().await?;
                call(&owned).await
            };
            let outcome = outcome.await;
            let has_succeeded = outcome.is_ok();
            match outcome {
                Ok(()) => ack.done(),
                Err(error) => ack.fail(error),
            }
            has_succeeded
        });
        if let Some(key) = record.key() {
            self.latest.insert(key.to_vec(), task);
        }
        Ok(())
    }

    fn flush(&mut self, _: &mut Context<'_>) -> Result<(), Failure> {
        self.latest.retain(|_, task| !task.is_finished());
        Ok(())
    }
}
