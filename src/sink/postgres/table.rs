//! The table as the catalog describes it, and which field of a JSON object goes to which column.

use std::borrow::Cow;
use std::collections::HashSet;
use std::fmt;

use rustc_hash::FxHashMap;
use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use tokio_postgres::Client;

use super::error::PostgresError;
use super::keys::{PostgresSettings, TableMode};
use super::limits::POSTGRES_UNKNOWN_FIELDS;
use super::value::ColumnKind;
use crate::sink::remote::retry::excerpt;

const FIND_TABLE: &str = "SELECT quote_ident(n.nspname), format('%I.%I', n.nspname, c.relname) \
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace \
    WHERE c.oid = to_regclass($1) AND c.relkind IN ('r', 'p')";

/// Lists the columns that can be written.
pub(super) const LIST_COLUMNS: &str = "SELECT a.attname::text, quote_ident(a.attname), a.atttypid, \
    a.atthasdef OR a.attidentity <> '' OR t.typdefault IS NOT NULL, \
    EXISTS (SELECT FROM pg_constraint k WHERE k.conrelid = a.attrelid AND k.contype = 'p' AND a.attnum = ANY (k.conkey)) \
    FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid \
    WHERE a.attrelid = $1::text::regclass AND a.attnum > 0 AND NOT a.attisdropped AND a.attgenerated = '' \
    ORDER BY a.attnum";

/// Both names are quoted for SQL.
pub(super) struct TableName {
    pub schema: String,
    pub qualified: String,
}

impl TableName {
    pub(super) async fn find(client: &Client, name: &str) -> Result<Self, PostgresError> {
        match client.query_opt(FIND_TABLE, &[&name]).await? {
            Some(row) => Ok(Self { schema: row.get(0), qualified: row.get(1) }),
            None => Err(PostgresError::Unusable(format!("there is no table {name:?} (sink.table); create it first"))),
        }
    }
}

/// One row of `LIST_COLUMNS`.
#[derive(PartialEq, Eq)]
pub(super) struct TableColumn {
    pub name: String,
    pub quoted: String,
    type_oid: u32,
    pub has_default: bool,
    is_in_primary_key: bool,
}

impl From<tokio_postgres::Row> for TableColumn {
    fn from(row: tokio_postgres::Row) -> Self {
        Self {
            name: row.get(0),
            quoted: row.get(1),
            type_oid: row.get(2),
            has_default: row.get(3),
            is_in_primary_key: row.get(4),
        }
    }
}

/// For each column, the JSON of the field that goes to it.
pub(super) type RowFields<'a> = Vec<Option<&'a str>>;

pub(super) struct TargetTable {
    /// It is quoted for SQL.
    pub name: String,
    pub columns: Vec<TableColumn>,
    kinds: Vec<ColumnKind>,
    /// The columns on which an upsert matches.
    pub key: Vec<usize>,
    by_name: FxHashMap<String, usize>,
    /// The fields without a column that have been logged.
    unknown_fields: HashSet<String>,
}

impl TargetTable {
    pub(super) async fn new(
        client: &Client,
        name: &str,
        columns: Vec<TableColumn>,
        settings: &PostgresSettings,
    ) -> Result<Self, PostgresError> {
        let by_name: FxHashMap<_, _> = columns.iter().map(|column| column.name.clone()).zip(0..).collect();
        let mut key = Vec::new();
        for column in &settings.key_columns {
            let missing = || PostgresError::Unusable(format!("{name} has no column {column:?} (sink.key.columns)"));
            key.push(*by_name.get(column).ok_or_else(missing)?);
        }
        if key.is_empty() {
            key.extend((0..columns.len()).filter(|&index| columns[index].is_in_primary_key));
        }
        if key.is_empty() && settings.mode == TableMode::Upsert {
            return Err(PostgresError::Unusable(format!(
                "{name} has no primary key to upsert on; add one, or name a unique index's columns in sink.key.columns"
            )));
        }
        let mut table =
            Self { name: name.to_owned(), columns, kinds: Vec::new(), key, by_name, unknown_fields: HashSet::new() };
        // The client looks up what lies behind domains and arrays when it prepares a statement.
        let all = table.list(0..table.columns.len());
        let select = client.prepare(&format!("SELECT {all} FROM {name}")).await?;
        table.kinds = select.columns().iter().map(|column| ColumnKind::of(column.type_())).collect();
        Ok(table)
    }

    pub(super) fn describe(&self) -> String {
        format!("{} ({})", self.name, self.list(0..self.columns.len()))
    }

    /// Joins the names of these columns for SQL.
    pub(super) fn list(&self, columns: impl IntoIterator<Item = usize>) -> String {
        columns.into_iter().map(|index| self.columns[index].quoted.as_str()).collect::<Vec<_>>().join(", ")
    }

    /// Returns the text that the column's type reads, or `None` for NULL.
    pub(super) fn text<'a>(&self, column: usize, json: &'a str) -> Result<Option<Cow<'a, str>>, String> {
        let text = self.kinds[column].text(json);
        text.map_err(|why| format!("the value for the column {} {why}", self.columns[column].quoted))
    }

    /// Sorts the fields of a row into `fields`. No message quotes a value.
    pub(super) fn read_row<'a>(&mut self, json: &'a str, fields: &mut RowFields<'a>) -> Result<(), String> {
        self.sort_fields(json, fields)?;
        if fields.iter().all(Option::is_none) {
            return Err(format!("no field of the row is named as a column of {}", self.name));
        }
        Ok(())
    }

    /// Sorts a tombstone's key into `fields`. It is an object of the key's columns, or the value of its only column.
    pub(super) fn read_key<'a>(&mut self, json: &'a str, fields: &mut RowFields<'a>) -> Result<(), String> {
        self.sort_fields(if json.starts_with('{') { json } else { "{}" }, fields)?;
        // An object that lacks the column would match no row of another type, and the delete would pass in silence.
        if let [only] = self.key[..]
            && (!json.starts_with('{') || self.kinds[only] == ColumnKind::Json)
        {
            fields[only].get_or_insert(json);
        }
        Ok(())
    }

    fn sort_fields<'a>(&mut self, json: &'a str, fields: &mut RowFields<'a>) -> Result<(), String> {
        fields.clear();
        fields.resize(self.columns.len(), None);
        if !json.trim_ascii_start().starts_with('{') {
            return Err("the row is not a JSON object".into());
        }
        let mut parser = serde_json::Deserializer::from_str(json);
        let parsed = parser.deserialize_map(FieldSorter { table: self, fields }).and_then(|()| parser.end());
        parsed.map_err(|error| format!("the row is not valid JSON: {error}"))
    }

    /// SQL makes a name without quotes lower case, so `orderId` also finds the column that was created as `orderId`.
    fn find_folded(&mut self, field: &str) -> Option<usize> {
        let has_capitals = field.bytes().any(|byte| byte.is_ascii_uppercase());
        let found = if has_capitals { self.by_name.get(&field.to_ascii_lowercase()).copied() } else { None };
        if found.is_none()
            && self.unknown_fields.len() < POSTGRES_UNKNOWN_FIELDS
            && !self.unknown_fields.contains(field)
        {
            tracing::warn!("{} has no column for the field {:?}, which is left out", self.name, excerpt(field));
            self.unknown_fields.insert(field.to_owned());
        }
        found
    }
}

#[derive(Deserialize)]
struct FieldName<'a>(#[serde(borrow)] Cow<'a, str>);

struct FieldSorter<'t, 'a> {
    table: &'t mut TargetTable,
    fields: &'t mut RowFields<'a>,
}

impl<'a> Visitor<'a> for FieldSorter<'_, 'a> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(self, mut object: M) -> Result<(), M::Error> {
        while let Some((FieldName(name), value)) = object.next_entry::<_, &RawValue>()? {
            if let Some(&column) = self.table.by_name.get(&*name) {
                self.fields[column] = Some(value.get());
            } else if let Some(column) = self.table.find_folded(&name) {
                self.fields[column].get_or_insert(value.get());
            }
        }
        Ok(())
    }
}
