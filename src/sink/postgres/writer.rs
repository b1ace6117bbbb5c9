//! Writes a batch inside an open transaction, and finds the records in it that the database refuses.

use std::ops::Range;

use tokio_postgres::{Client, Statement};

use super::batch::{RefusedRecords, RowBatch};
use super::copy::copy;
use super::error::{PostgresError, within};
use super::keys::{PostgresSettings, TableMode};
use super::table::{LIST_COLUMNS, TableColumn, TableName, TargetTable};
use super::upsert::{UpsertStatements, upsert};

pub(super) struct TableWriter {
    settings: PostgresSettings,
    list_columns: Statement,
    table: TargetTable,
    statements: UpsertStatements,
}

impl TableWriter {
    pub(super) async fn new(
        client: &Client,
        name: &TableName,
        settings: &PostgresSettings,
    ) -> Result<Self, PostgresError> {
        let list_columns = client.prepare(LIST_COLUMNS).await?;
        let columns = columns_of(client, &list_columns, &name.qualified).await?;
        let table = TargetTable::new(client, &name.qualified, columns, settings).await?;
        if settings.mode == TableMode::Upsert {
            // Planning finds out whether a unique index has the key's columns.
            let statement = format!(
                "EXPLAIN INSERT INTO {} DEFAULT VALUES ON CONFLICT ({}) DO NOTHING",
                table.name,
                table.list(table.key.iter().copied())
            );
            client.batch_execute(&statement).await?;
        }
        Ok(Self { settings: settings.clone(), list_columns, table, statements: UpsertStatements::default() })
    }

    pub(super) fn table(&self) -> &TargetTable {
        &self.table
    }

    /// Follows an `ALTER TABLE`, so that a new column is filled from the next batch on.
    pub(super) async fn refresh(&mut self, client: &Client) -> Result<(), PostgresError> {
        let columns = columns_of(client, &self.list_columns, &self.table.name).await?;
        if columns != self.table.columns {
            self.table = TargetTable::new(client, &self.table.name, columns, &self.settings).await?;
            self.statements = UpsertStatements::default();
        }
        Ok(())
    }

    /// Writes the first `count` records, and returns those that were refused. It stops early once the database has
    /// refused more than `most_in_a_row` in a row.
    ///
    /// An error does not always say which row caused it. So a stretch that fails is halved until one record is left,
    /// and the stretches after that record double again.
    pub(super) async fn write(
        &mut self,
        client: &Client,
        batch: &RowBatch,
        count: usize,
        longest_stretch: usize,
        most_in_a_row: u32,
    ) -> Result<RefusedRecords, PostgresError> {
        let mut refused = RefusedRecords::new();
        let mut in_a_row = 0;
        let mut start = 0;
        let mut length = count;
        // A record before this one is known to be bad.
        let mut suspects_end = 0;
        while start < count && in_a_row <= most_in_a_row {
            length = length.min(longest_stretch);
            let end = count.min(start + length);
            let timeout = self.settings.remote.timeout;
            match within(timeout, self.try_stretch(client, batch, start..end, &mut refused)).await? {
                None => {
                    start = end;
                    in_a_row = 0;
                    length = if start < suspects_end { (suspects_end - start).div_ceil(2) } else { 2 * length };
                }
                Some(why) if end - start == 1 => {
                    refused.insert(start, why);
                    start = end;
                    in_a_row += 1;
                    length = 1;
                    suspects_end = 0;
                }
                Some(_) => {
                    length = (end - start) / 2;
                    suspects_end = end;
                }
            }
        }
        Ok(refused)
    }

    /// Writes these records. If the database refuses one, it writes none of them and returns the reason.
    async fn try_stretch(
        &mut self,
        client: &Client,
        batch: &RowBatch,
        records: Range<usize>,
        refused: &mut RefusedRecords,
    ) -> Result<Option<String>, PostgresError> {
        client.batch_execute("SAVEPOINT stretch").await?;
        let outcome = match self.settings.mode {
            TableMode::Insert => copy(client, &mut self.table, batch, records, refused).await,
            TableMode::Upsert => upsert(client, &mut self.table, &mut self.statements, batch, records, refused).await,
        };
        match outcome {
            Ok(()) => {
                client.batch_execute("RELEASE stretch").await?;
                Ok(None)
            }
            Err(PostgresError::Refused(why)) => {
                client.batch_execute("ROLLBACK TO stretch; RELEASE stretch").await?;
                Ok(Some(format!("PostgreSQL refused the row: {why}")))
            }
            Err(error) => Err(error),
        }
    }
}

async fn columns_of(client: &Client, list: &Statement, table: &str) -> Result<Vec<TableColumn>, PostgresError> {
    Ok(client.query(list, &[&table]).await?.into_iter().map(TableColumn::from).collect())
}
