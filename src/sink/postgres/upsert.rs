//! Inserts, updates and deletes rows by their key, in the order of the records.
//!
//! Consecutive rows share a statement while they have the same columns and different keys. Statements are sent without
//! waiting for the answers to those before them.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet, VecDeque};
use std::ops::Range;

use bytes::BytesMut;
use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, ready};
use tokio_postgres::types::{Format, IsNull, ToSql, Type, to_sql_checked};
use tokio_postgres::{Client, Statement};

use super::batch::{RefusedRecords, RowAction, RowBatch};
use super::error::PostgresError;
use super::limits::{POSTGRES_PIPELINE, POSTGRES_STATEMENT_VALUES, POSTGRES_STATEMENTS};
use super::table::{RowFields, TargetTable};
use crate::BoxError;

/// A value in the text format, which the server reads as the column's type exactly as `COPY` does.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct TextParameter<'a>(Option<Cow<'a, str>>);

impl ToSql for TextParameter<'_> {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, BoxError> {
        let Some(text) = &self.0 else { return Ok(IsNull::Yes) };
        out.extend_from_slice(text.as_bytes());
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        Format::Text
    }

    to_sql_checked!();
}

struct KeyedRow<'a> {
    action: RowAction,
    columns: Vec<usize>,
    values: Vec<TextParameter<'a>>,
    key: Vec<TextParameter<'a>>,
}

impl<'a> KeyedRow<'a> {
    fn read(
        table: &mut TargetTable,
        (action, json): (RowAction, &'a str),
        fields: &mut RowFields<'a>,
    ) -> Result<Self, String> {
        let columns: Vec<_> = match action {
            RowAction::Write => {
                table.read_row(json, fields)?;
                (0..fields.len()).filter(|&column| fields[column].is_some()).collect()
            }
            RowAction::Delete => {
                table.read_key(json, fields)?;
                table.key.clone()
            }
        };
        let parameter = |&column: &usize| table.text(column, fields[column].unwrap_or("null")).map(TextParameter);
        let key: Vec<_> = table.key.iter().map(parameter).collect::<Result<_, _>>()?;
        if let Some(place) = key.iter().position(|value| value.0.is_none()) {
            return Err(format!("there is no value for the key's column {}", table.columns[table.key[place]].quoted));
        }
        let values = columns.iter().map(parameter).collect::<Result<_, _>>()?;
        Ok(Self { action, columns, values, key })
    }
}

/// The statements that this connection has prepared.
#[derive(Default)]
pub(super) struct UpsertStatements {
    /// They are found by their columns and their number of rows.
    upserts: HashMap<(Vec<usize>, usize), Statement>,
    delete: Option<Statement>,
}

impl UpsertStatements {
    async fn upsert(
        &mut self,
        client: &Client,
        table: &TargetTable,
        columns: &[usize],
        rows: usize,
    ) -> Result<Statement, PostgresError> {
        let shape = (columns.to_vec(), rows);
        if let Some(statement) = self.upserts.get(&shape) {
            return Ok(statement.clone());
        }
        if self.upserts.len() >= POSTGRES_STATEMENTS {
            self.upserts.clear();
        }
        let statement = client.prepare(&upsert_sql(table, columns, rows)).await?;
        self.upserts.insert(shape, statement.clone());
        Ok(statement)
    }

    async fn delete(&mut self, client: &Client, table: &TargetTable) -> Result<Statement, PostgresError> {
        if let Some(statement) = &self.delete {
            return Ok(statement.clone());
        }
        let matches: Vec<_> = table
            .key
            .iter()
            .zip(1..)
            .map(|(&it, number)| format!("{} = ${number}", table.columns[it].quoted))
            .collect();
        let statement = client.prepare(&format!("DELETE FROM {} WHERE {}", table.name, matches.join(" AND "))).await?;
        Ok(self.delete.insert(statement).clone())
    }
}

fn upsert_sql(table: &TargetTable, columns: &[usize], rows: usize) -> String {
    let tuple = |row: usize| {
        let numbers = (1..=columns.len()).map(|place| format!("${}", row * columns.len() + place));
        format!("({})", numbers.collect::<Vec<_>>().join(", "))
    };
    let updated = columns.iter().filter(|column| !table.key.contains(column));
    let assignments: Vec<_> = updated.map(|&it| format!("{0} = excluded.{0}", table.columns[it].quoted)).collect();
    format!(
        "INSERT INTO {} AS existing ({}) OVERRIDING SYSTEM VALUE VALUES {} ON CONFLICT ({}) DO {}",
        table.name,
        table.list(columns.iter().copied()),
        (0..rows).map(tuple).collect::<Vec<_>>().join(", "),
        table.list(table.key.iter().copied()),
        if assignments.is_empty() { "NOTHING".into() } else { format!("UPDATE SET {}", assignments.join(", ")) },
    )
}

/// Writes these records of the batch. One that cannot be encoded is left out, and noted in `refused`.
pub(super) async fn upsert(
    client: &Client,
    table: &mut TargetTable,
    statements: &mut UpsertStatements,
    batch: &RowBatch,
    records: Range<usize>,
    refused: &mut RefusedRecords,
) -> Result<(), PostgresError> {
    let mut pipeline = UpsertPipeline {
        client,
        statements,
        columns: Vec::new(),
        values: Vec::new(),
        keys: HashSet::new(),
        answers: VecDeque::new(),
    };
    let sent = async {
        let mut fields = RowFields::new();
        for index in records {
            let rows = batch.rows_of(index).map(|row| KeyedRow::read(table, row, &mut fields));
            match rows.collect::<Result<Vec<_>, _>>() {
                Ok(rows) => {
                    for row in rows {
                        pipeline.push(table, row).await?;
                    }
                }
                Err(why) => {
                    refused.insert(index, why);
                }
            }
        }
        pipeline.send_gathered(table).await
    }
    .await;
    // After one error the transaction refuses everything, so only the earliest error tells the cause.
    for answer in pipeline.answers {
        answer.await?;
    }
    sent
}

struct UpsertPipeline<'a> {
    client: &'a Client,
    statements: &'a mut UpsertStatements,
    /// The columns, values and keys of the rows that are gathered for one statement.
    columns: Vec<usize>,
    values: Vec<TextParameter<'a>>,
    keys: HashSet<Vec<TextParameter<'a>>>,
    answers: VecDeque<LocalBoxFuture<'a, Result<u64, tokio_postgres::Error>>>,
}

impl<'a> UpsertPipeline<'a> {
    async fn push(&mut self, table: &TargetTable, row: KeyedRow<'a>) -> Result<(), PostgresError> {
        if row.action == RowAction::Delete {
            self.send_gathered(table).await?;
            let statement = self.statements.delete(self.client, table).await?;
            return self.send(statement, row.values).await;
        }
        let rows = self.keys.len();
        let is_full = rows.is_power_of_two() && 2 * self.values.len() > POSTGRES_STATEMENT_VALUES;
        if is_full || row.columns != self.columns || self.keys.contains(&row.key) {
            self.send_gathered(table).await?;
        }
        self.columns = row.columns;
        self.values.extend(row.values);
        self.keys.insert(row.key);
        Ok(())
    }

    /// A statement's number of rows is a power of two, so that few have to be prepared.
    async fn send_gathered(&mut self, table: &TargetTable) -> Result<(), PostgresError> {
        self.keys.clear();
        while !self.values.is_empty() {
            let rows = 1 << (self.values.len() / self.columns.len()).ilog2();
            let statement = self.statements.upsert(self.client, table, &self.columns, rows).await?;
            let values = self.values.drain(..rows * self.columns.len()).collect();
            self.send(statement, values).await?;
        }
        Ok(())
    }

    async fn send(&mut self, statement: Statement, values: Vec<TextParameter<'a>>) -> Result<(), PostgresError> {
        let client = self.client;
        let mut answer = async move { client.execute_raw(&statement, &values).await }.boxed_local();
        // The client queues a request when its future is first polled, so this fixes the order.
        if let Some(outcome) = answer.as_mut().now_or_never() {
            answer = ready(outcome).boxed_local();
        }
        self.answers.push_back(answer);
        if self.answers.len() <= POSTGRES_PIPELINE {
            return Ok(());
        }
        let outcome = self.answers.pop_front().expect("the pipeline is full").await;
        if outcome.is_err() {
            self.answers.clear();
        }
        Ok(outcome.map(drop)?)
    }
}
