//! The keys of the `postgres` sink. A build without that feature knows them too, so that it can name the feature.

use crate::config::declare::{KeyReader, Name, OneOf, Parsed, keys};
use crate::sink::remote::keys::{HiddenText, RemoteSettings};

keys! {
    KEYS = "The `postgres` sink";
    TABLE: Name = "sink.table", Name, Unset, Value, "An existing table, written as in SQL: `orders` or `shop.orders`. Required.";
    PASSWORD: Parsed<HiddenText> = "sink.password", Parsed("text", |value| Ok(HiddenText(value.text.clone()))), Unset,
        Nothing, "The database's password, which needs no escaping here. It replaces one in `sink.url`.";
    MODE: OneOf<TableMode> = "sink.mode", OneOf(&[(&["insert"], TableMode::Insert), (&["upsert"], TableMode::Upsert)]),
        Is("insert"), Value, "`insert` adds rows with `COPY`. `upsert` [updates the row](sinks.md#upserts) that has the same key.";
    KEY_COLUMNS: Parsed<Vec<String>> = "sink.key.columns", Parsed("a list of columns", |value| Ok(value.list())), Unset,
        Value, "That key, as the columns of a unique index. Unset, the primary key.";
    TOMBSTONES: OneOf<TombstoneRule> = "sink.tombstones",
        OneOf(&[
            (&["reject"], TombstoneRule::Reject),
            (&["skip"], TombstoneRule::Skip),
            (&["delete"], TombstoneRule::Delete),
            (&["jq"], TombstoneRule::Jq),
        ]),
        Is("reject"), Value, "What a null value does. `delete` removes the row that the record's key names, and needs `upsert`. `jq` writes the row that `sink.jq` makes of it.";
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TableMode {
    Insert,
    Upsert,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TombstoneRule {
    Reject,
    Skip,
    Delete,
    /// `sink.jq` may make a row of it.
    Jq,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct PostgresSettings {
    pub remote: RemoteSettings,
    pub password: Option<HiddenText>,
    pub table: String,
    pub mode: TableMode,
    /// It is empty for the primary key.
    pub key_columns: Vec<String>,
    pub tombstones: TombstoneRule,
}

pub(crate) fn read(reader: &mut KeyReader<'_>, remote: RemoteSettings) -> PostgresSettings {
    let settings = PostgresSettings {
        remote,
        password: reader.optional(PASSWORD),
        table: reader.optional(TABLE).unwrap_or_default(),
        mode: reader.value(MODE),
        key_columns: reader.optional(KEY_COLUMNS).unwrap_or_default(),
        tombstones: reader.value(TOMBSTONES),
    };
    if settings.mode == TableMode::Insert {
        if settings.tombstones == TombstoneRule::Delete {
            reader.refuse(TOMBSTONES, "`delete` needs `sink.mode=upsert`");
        }
        if !settings.key_columns.is_empty() {
            reader.refuse(KEY_COLUMNS, "needs `sink.mode=upsert`");
        }
    }
    settings
}
