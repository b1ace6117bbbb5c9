//! Stores every record in SQLite exactly once, however the process ends: rows and offsets go in one transaction, and
//! a partition starts where the database says.
//!
//! `cargo run --example database -- CONFIG --set app.database=records.db --set run.commit=false`

use std::process::ExitCode;

use pinlane::{Context, Failure, Handler, OwnedRecord, Partition, Record, Revoke, Start};
use rusqlite::{Connection, OptionalExtension, TransactionBehavior};

const TABLES: &str = "
    CREATE TABLE IF NOT EXISTS records (topic TEXT, part INTEGER, position INTEGER, value BLOB);
    CREATE TABLE IF NOT EXISTS offsets (topic TEXT, part INTEGER, next INTEGER, PRIMARY KEY (topic, part));";

/// Moves a partition's stored offset to the end of a span, but only if the span starts at that offset.
const ADVANCE: &str = "INSERT INTO offsets VALUES (?1, ?2, ?4) ON CONFLICT DO UPDATE SET next = ?4 WHERE next = ?3";

fn main() -> ExitCode {
    pinlane::main(|worker| {
        let database = Connection::open(worker.config().get("app.database").ok_or("set app.database")?)?;
        database.execute_batch(TABLES)?;
        Ok(Store { database, rows: Vec::new() })
    })
}

struct Store {
    database: Connection,
    rows: Vec<OwnedRecord>,
}

impl Handler for Store {
    fn assigned(&mut self, partitions: &[Partition], cx: &mut Context<'_>) -> Result<(), Failure> {
        let mut select = self.database.prepare("SELECT next FROM offsets WHERE topic = ?1 AND part = ?2")?;
        for partition in partitions {
            let next = select.query_row((partition.topic(), partition.index()), |row| row.get(0)).optional()?;
            cx.seek(partition, next.map_or(Start::Earliest, Start::Offset));
        }
        Ok(())
    }

    fn record(&mut self, record: Record<'_>, cx: &mut Context<'_>) -> Result<(), Failure> {
        self.rows.push(record.detach());
        if self.rows.len() >= 1000 {
            cx.flush_soon();
        }
        Ok(())
    }

    fn flush(&mut self, cx: &mut Context<'_>) -> Result<(), Failure> {
        if cx.spans().is_empty() {
            return Ok(());
        }
        let transaction = self.database.transaction_with_behavior(TransactionBehavior::Immediate)?;
        for span in cx.spans() {
            let partition = span.partition();
            let values = (partition.topic(), partition.index(), span.from(), span.next());
            let changed_rows = transaction.execute(ADVANCE, values)?;
            if changed_rows == 0 {
                return Err(format!("the stored offset of {partition} is no longer {}", span.from()).into());
            }
        }
        for row in self.rows.drain(..) {
            let values = (row.partition().topic(), row.partition().index(), row.offset(), row.value());
            transaction.prepare_cached("INSERT INTO records VALUES (?1, ?2, ?3, ?4)")?.execute(values)?;
        }
        Ok(transaction.commit()?)
    }

    /// No later flush has a span for a lost partition, so its rows must not be stored either.
    fn revoked(&mut self, partitions: &[Partition], _: Revoke) -> Result<(), Failure> {
        self.rows.retain(|row| !partitions.contains(row.partition()));
        Ok(())
    }
}
