//! Adds rows with `COPY`.
//!
//! A `COPY` fills in the default only of a column that it does not list. So the rows are grouped by the columns that
//! they leave to a default. The first group goes to the server as it is encoded, and any others follow it.

use std::collections::BTreeMap;
use std::mem;
use std::ops::Range;
use std::pin::{Pin, pin};

use bytes::Bytes;
use futures_util::SinkExt;
use tokio_postgres::{Client, CopyInSink};

use super::batch::{RefusedRecords, RowBatch};
use super::error::PostgresError;
use super::table::{RowFields, TargetTable};
use crate::sink::limits::SINK_BUFFER_BYTES;

/// Writes these records of the batch. One that cannot be encoded is left out, and noted in `refused`.
pub(super) async fn copy(
    client: &Client,
    table: &mut TargetTable,
    batch: &RowBatch,
    records: Range<usize>,
    refused: &mut RefusedRecords,
) -> Result<(), PostgresError> {
    let mut groups = CopyGroups::default();
    let mut fields = RowFields::new();
    let mut stream = None;
    for index in records {
        if let Err(why) = groups.push_record(table, batch.rows_of(index).map(|(_, json)| json), &mut fields) {
            refused.insert(index, why);
        }
        if let Some(first) = groups.groups.first_mut().filter(|first| first.lines.len() >= SINK_BUFFER_BYTES) {
            let stream = match &mut stream {
                Some(stream) => stream,
                None => stream.insert(Box::pin(begin(client, table, &first.columns).await?)),
            };
            let lines = mem::replace(&mut first.lines, Vec::with_capacity(2 * SINK_BUFFER_BYTES));
            stream.send(lines.into()).await?;
            // This lets the connection's task write them to the socket.
            tokio::task::yield_now().await;
        }
    }
    for group in groups.groups {
        if let Some(mut stream) = stream.take() {
            finish(stream.as_mut(), group.lines).await?;
        } else if !group.lines.is_empty() {
            finish(pin!(begin(client, table, &group.columns).await?), group.lines).await?;
        }
    }
    Ok(())
}

async fn begin(client: &Client, table: &TargetTable, columns: &[usize]) -> Result<CopyInSink<Bytes>, PostgresError> {
    let statement = format!("COPY {} ({}) FROM STDIN", table.name, table.list(columns.iter().copied()));
    Ok(client.copy_in(&statement).await?)
}

async fn finish(mut stream: Pin<&mut CopyInSink<Bytes>>, lines: Vec<u8>) -> Result<(), PostgresError> {
    stream.send(lines.into()).await?;
    stream.finish().await?;
    Ok(())
}

struct CopyGroup {
    columns: Vec<usize>,
    lines: Vec<u8>,
}

#[derive(Default)]
struct CopyGroups {
    groups: Vec<CopyGroup>,
    by_columns: BTreeMap<Vec<usize>, usize>,
    /// The columns of the present row.
    columns: Vec<usize>,
    /// For each row of the present record, its group and that group's length before it.
    undo: Vec<(usize, usize)>,
}

impl CopyGroups {
    /// Encodes all of a record's rows, or none.
    fn push_record<'a>(
        &mut self,
        table: &mut TargetTable,
        mut rows: impl Iterator<Item = &'a str>,
        fields: &mut RowFields<'a>,
    ) -> Result<(), String> {
        self.undo.clear();
        let outcome = rows.try_for_each(|json| {
            table.read_row(json, fields)?;
            self.push_row(table, fields)
        });
        if outcome.is_err() {
            for &(group, length) in self.undo.iter().rev() {
                self.groups[group].lines.truncate(length);
            }
        }
        outcome
    }

    fn push_row(&mut self, table: &TargetTable, fields: &RowFields<'_>) -> Result<(), String> {
        self.columns.clear();
        self.columns.extend((0..fields.len()).filter(|&it| fields[it].is_some() || !table.columns[it].has_default));
        let group = self.find_group();
        let lines = &mut self.groups[group].lines;
        self.undo.push((group, lines.len()));
        for &column in &self.columns {
            match table.text(column, fields[column].unwrap_or("null"))? {
                Some(text) => push_escaped(lines, text.as_bytes()),
                None => lines.extend_from_slice(b"\\N"),
            }
            lines.push(b'\t');
        }
        lines.pop();
        lines.push(b'\n');
        Ok(())
    }

    fn find_group(&mut self) -> usize {
        if let Some(&group) = self.by_columns.get(&self.columns) {
            return group;
        }
        let group = self.groups.len();
        self.by_columns.insert(self.columns.clone(), group);
        self.groups.push(CopyGroup { columns: self.columns.clone(), lines: Vec::new() });
        group
    }
}

/// Escapes what would end a field, a row or the data in the text format of `COPY`.
fn push_escaped(out: &mut Vec<u8>, text: &[u8]) {
    // A fold has no early exit, so the compiler checks many bytes at once.
    let is_plain = text.iter().fold(true, |is_plain, &byte| is_plain & (byte >= b' ') & (byte != b'\\'));
    if is_plain {
        return out.extend_from_slice(text);
    }
    for &byte in text {
        match byte {
            b'\\' => out.extend_from_slice(b"\\\\"),
            b'\t' => out.extend_from_slice(b"\\t"),
            b'\n' => out.extend_from_slice(b"\\n"),
            b'\r' => out.extend_from_slice(b"\\r"),
            _ => out.push(byte),
        }
    }
}
