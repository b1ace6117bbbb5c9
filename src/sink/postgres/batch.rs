//! The rows that a worker has gathered since its last flush, each with the record that it came from.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Range;

use serde::de::IgnoredAny;

use super::keys::TombstoneRule;
use crate::sink::format::object::{RecordObject, field_bytes};
use crate::sink::line::LineEncoder;
use crate::{OwnedRecord, Partition, Record};

/// Why each refused record was refused, by its place in the batch.
pub(super) type RefusedRecords = BTreeMap<usize, String>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum RowAction {
    /// The JSON is the row.
    Write,
    /// The JSON is the record's key.
    Delete,
}

/// A record's rows land together or not at all.
struct BatchEntry {
    record: OwnedRecord,
    rows: Range<usize>,
}

#[derive(Default)]
pub(super) struct RowBatch {
    entries: Vec<BatchEntry>,
    /// Each row has its place in `json`. It is parsed only in the flush, while the server works on the rows before it.
    rows: Vec<(RowAction, Range<usize>)>,
    json: String,
    /// The memory that all of this takes.
    bytes: usize,
}

impl RowBatch {
    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn record(&self, index: usize) -> &OwnedRecord {
        &self.entries[index].record
    }

    pub(super) fn records(&self) -> impl Iterator<Item = &OwnedRecord> {
        self.entries.iter().map(|entry| &entry.record)
    }

    pub(super) fn rows_of(&self, index: usize) -> impl Iterator<Item = (RowAction, &str)> {
        self.rows[self.entries[index].rows.clone()].iter().map(|(action, place)| (*action, &self.json[place.clone()]))
    }

    /// Adds the rows of the record that `encoder` has prepared, or says why it has to be rejected.
    pub(super) fn push(
        &mut self,
        record: &Record<'_>,
        encoder: &mut LineEncoder,
        tombstones: TombstoneRule,
    ) -> Result<(), String> {
        let first_row = self.rows.len();
        let first_byte = self.json.len();
        if let Err(why) = self.push_rows(record, encoder, tombstones) {
            self.rows.truncate(first_row);
            self.json.truncate(first_byte);
            return Err(why);
        }
        let rows = first_row..self.rows.len();
        if !rows.is_empty() {
            let row_bytes = self.json.len() - first_byte + rows.len() * size_of_val(&self.rows[0]);
            self.bytes += size_of::<BatchEntry>() + copied_bytes(record) + row_bytes;
            self.entries.push(BatchEntry { record: record.detach(), rows });
        }
        Ok(())
    }

    fn push_rows(
        &mut self,
        record: &Record<'_>,
        encoder: &mut LineEncoder,
        tombstones: TombstoneRule,
    ) -> Result<(), String> {
        if !encoder.has_jq() {
            return self.push_value(encoder.value(record), encoder.key(record), tombstones);
        }
        let own_key = encoder.key(record).map(<[u8]>::to_vec);
        for result in encoder.outputs(record) {
            // A mistyped path gives null for every record, which must neither empty the table nor skip the topic.
            if result == b"null" && record.value().is_some() {
                return Err("sink.jq gave null for a record that is no tombstone; `.value = null` makes one".into());
            }
            let object = RecordObject::of_result(result);
            let key = object.key.map_or(Ok(own_key.as_deref().map(Cow::from)), field_bytes)?;
            // A program that builds an object builds one of nulls from a tombstone, which must not become a row.
            let is_tombstone = record.value().is_none() && tombstones != TombstoneRule::Jq;
            let value = if is_tombstone { None } else { field_bytes(object.value)? };
            self.push_value(value.as_deref(), key.as_deref(), tombstones)?;
        }
        Ok(())
    }

    fn push_value(
        &mut self,
        value: Option<&[u8]>,
        key: Option<&[u8]>,
        tombstones: TombstoneRule,
    ) -> Result<(), String> {
        match (value, tombstones) {
            (Some(value), _) => {
                if let [0, _, _, _, _, ..] = value {
                    return Err("the value looks like data from a schema registry; set format.value=registry".into());
                }
                let json = str::from_utf8(value).map_err(|error| format!("the value is not UTF-8: {error}"))?;
                self.push_row(RowAction::Write, json);
            }
            (None, TombstoneRule::Skip) => {}
            (None, TombstoneRule::Reject | TombstoneRule::Jq) => {
                return Err("the value is null; see sink.tombstones".into());
            }
            (None, TombstoneRule::Delete) => {
                let key = key.ok_or("the tombstone has no key")?;
                let key = str::from_utf8(key).map_err(|error| format!("the tombstone's key is not UTF-8: {error}"))?;
                if key.starts_with(['{', '"']) && serde_json::from_str::<IgnoredAny>(key).is_ok() {
                    self.push_row(RowAction::Delete, key.trim_end());
                } else {
                    self.push_row(RowAction::Delete, &serde_json::Value::from(key).to_string());
                }
            }
        }
        Ok(())
    }

    fn push_row(&mut self, action: RowAction, json: &str) {
        let start = self.json.len();
        self.json.push_str(json);
        self.rows.push((action, start..self.json.len()));
    }

    /// Drops the rows of these partitions, and says whether there were any.
    pub(super) fn discard(&mut self, partitions: &[Partition]) -> bool {
        let before = self.entries.len();
        self.entries.retain(|entry| !partitions.contains(entry.record.partition()));
        if self.entries.is_empty() {
            self.clear();
        }
        self.entries.len() < before
    }

    pub(super) fn clear(&mut self) {
        self.entries.clear();
        self.rows.clear();
        self.json.clear();
        self.bytes = 0;
    }
}

fn copied_bytes(record: &Record<'_>) -> usize {
    let length = |bytes: Option<&[u8]>| bytes.map_or(0, <[u8]>::len);
    let headers: usize = record.headers().map(|(name, value)| name.len() + length(value) + 2).sum();
    length(record.key()) + length(record.value()) + headers
}
