//! The handler, which gathers rows and decides what each outcome of a flush leads to.

use std::sync::Arc;
use std::time::Instant;

use tokio::runtime::{Builder, Runtime as Executor};

use super::batch::RowBatch;
use super::error::PostgresError;
use super::limits::{POSTGRES_BATCH_BYTES, POSTGRES_BATCH_BYTES_MIN, POSTGRES_FENCED_WAIT};
use super::session;
use super::store::PostgresStore;
use super::target::PostgresTarget;
use crate::sink::line::LineEncoder;
use crate::sink::remote::retry::backoff;
use crate::{Context, Failure, Handler, OwnedRecord, Partition, Record, Revoke, Start, Worker};

pub(crate) struct PostgresSink {
    target: Arc<PostgresTarget>,
    encoder: LineEncoder,
    batch: RowBatch,
    batch_bytes: usize,
    store: PostgresStore,
    has_dead_letters: bool,
    /// When a flush first found that a partition has another owner.
    fenced_since: Option<Instant>,
    executor: Executor,
}

/// Connects and looks at the table, without changing anything.
pub(crate) fn probe(target: &PostgresTarget) -> Result<String, String> {
    let executor = Builder::new_current_thread().enable_all().build().map_err(|error| error.to_string())?;
    match executor.block_on(session::probe(target)) {
        Ok(table) => Ok(format!("writes to {table} at {}", target.address)),
        Err(error) => Err(explain(target, &error)),
    }
}

impl PostgresSink {
    pub(crate) fn new(
        target: Arc<PostgresTarget>,
        encoder: LineEncoder,
        dead_letters_in_a_row: u32,
        worker: &Worker,
    ) -> Result<Self, Failure> {
        let group = worker.config().get("group.id").unwrap_or_default().trim();
        Ok(Self {
            store: PostgresStore::new(Arc::clone(&target), group, dead_letters_in_a_row),
            target,
            encoder,
            batch: RowBatch::default(),
            batch_bytes: (POSTGRES_BATCH_BYTES / worker.count().max(2)).max(POSTGRES_BATCH_BYTES_MIN),
            has_dead_letters: dead_letters_in_a_row > 0,
            fenced_since: None,
            executor: Builder::new_current_thread().enable_all().build()?,
        })
    }

    fn failure(&mut self, error: &PostgresError, attempt: u32) -> Failure {
        // This lets the connection's task see that it was aborted, and close the socket.
        self.executor.block_on(tokio::task::yield_now());
        let text = explain(&self.target, error);
        let may_pass = match error {
            PostgresError::Unavailable(_) => true,
            // A member that was frozen hears of its loss between two tries, and goes on with its other partitions.
            PostgresError::Fenced(_) => {
                self.fenced_since.get_or_insert_with(Instant::now).elapsed() < POSTGRES_FENCED_WAIT
            }
            PostgresError::Refused(_) | PostgresError::Unusable(_) => false,
        };
        if may_pass { Failure::retry(text, backoff(attempt)) } else { Failure::fatal(text) }
    }

    fn explain_stop(&self, record: &OwnedRecord, why: &str) -> String {
        let partition = record.partition();
        let offset = record.offset();
        let advice = if self.has_dead_letters {
            "That is more refused records in a row than run.dead.letter.max allows; mend the table, or raise that key"
                .to_owned()
        } else {
            let entry = format!("{}:{}@{offset}", partition.topic(), partition.index());
            format!("To go on, set run.dead.letter.topic, or add {entry} to run.skip")
        };
        format!("{partition} at offset {offset}: {why}. {advice}")
    }
}

fn explain(target: &PostgresTarget, error: &PostgresError) -> String {
    match error {
        PostgresError::Fenced(partition) => format!(
            "the row of {partition} in pinlane_offsets has changed: another process writes that partition to {}, \
             or the database was restored",
            target.settings.table
        ),
        PostgresError::Refused(why) | PostgresError::Unavailable(why) | PostgresError::Unusable(why) => {
            format!("PostgreSQL at {}: {why}", target.address)
        }
    }
}

impl Handler for PostgresSink {
    fn assigned(&mut self, partitions: &[Partition], cx: &mut Context<'_>) -> Result<(), Failure> {
        let claimed = self.executor.block_on(self.store.claim(partitions));
        let starts = claimed.map_err(|error| self.failure(&error, cx.attempt()))?;
        for (partition, start) in partitions.iter().zip(starts) {
            // The table wins over the commit, be it behind or ahead.
            if let Some(offset) = start {
                cx.seek(partition, Start::Offset(offset));
            }
        }
        Ok(())
    }

    fn record(&mut self, record: Record<'_>, cx: &mut Context<'_>) -> Result<(), Failure> {
        let progress = self.store.progress(record.partition()).expect("`assigned` comes before a partition's records");
        if progress.is_stored(record.offset()) {
            return Ok(());
        }
        let pushed = self.encoder.prepare(&record).and_then(|()| {
            self.batch.push(&record, &mut self.encoder, self.target.settings.tombstones).map_err(Failure::reject)
        });
        match pushed {
            Ok(()) => progress.accept(record.offset()),
            Err(_) => progress.reject(record.offset()),
        }
        if self.batch.bytes() >= self.batch_bytes {
            cx.flush_soon();
        }
        pushed
    }

    fn flush(&mut self, cx: &mut Context<'_>) -> Result<(), Failure> {
        for span in cx.spans() {
            if let Some(progress) = self.store.progress(span.partition()) {
                progress.advance(span.next());
            }
        }
        let flushed = self.executor.block_on(self.store.flush(&self.batch));
        let outcome = flushed.map_err(|error| self.failure(&error, cx.attempt()))?;
        self.batch.clear();
        self.fenced_since = None;
        if let Some((record, why)) = outcome.stopped_at {
            return Err(Failure::fatal(self.explain_stop(&record, &why)));
        }
        for (record, why) in outcome.refused {
            if record.partition().is_owned() {
                cx.defer().reject(record, why);
            }
        }
        Ok(())
    }

    fn revoked(&mut self, partitions: &[Partition], how: Revoke) -> Result<(), Failure> {
        // The offsets of rows that were never written must not be stored either.
        let had_rows = self.batch.discard(partitions);
        if had_rows || how != Revoke::Clean {
            self.store.forget(partitions);
        }
        Ok(())
    }

    fn released(&mut self, partitions: &[Partition]) {
        if let Err(error) = self.executor.block_on(self.store.settle(partitions)) {
            tracing::warn!("the last dead letters may be written again: {}", explain(&self.target, &error));
        }
        self.store.forget(partitions);
    }
}
