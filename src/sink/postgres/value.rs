//! One JSON value as the text that a column's type reads. The server does the rest, so every type works.

use std::borrow::Cow;
use std::fmt::Write;

use serde_json::value::RawValue;
use time::OffsetDateTime;
use tokio_postgres::types::{Kind, Type};

use crate::sink::format::object::field_bytes;

/// PostgreSQL's own limit.
const ARRAY_DIMENSIONS: usize = 6;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum ColumnKind {
    Json,
    Bytes,
    Timestamp,
    Array(Box<ColumnKind>),
    Other,
}

impl ColumnKind {
    pub(super) fn of(column: &Type) -> Self {
        match (column, column.kind()) {
            (_, Kind::Domain(base)) => Self::of(base),
            (_, Kind::Array(element)) => Self::Array(Box::new(Self::of(element))),
            (&Type::JSON | &Type::JSONB, _) => Self::Json,
            (&Type::BYTEA, _) => Self::Bytes,
            (&Type::TIMESTAMP | &Type::TIMESTAMPTZ, _) => Self::Timestamp,
            _ => Self::Other,
        }
    }

    /// Takes valid JSON, and returns `None` for NULL. An error completes "the value ...".
    pub(super) fn text<'a>(&self, json: &'a str) -> Result<Option<Cow<'a, str>>, &'static str> {
        Ok(Some(match (self, json.as_bytes()[0]) {
            (_, b'n') => return Ok(None),
            (Self::Json, _) => json.into(),
            (Self::Bytes, _) => hex(json)?.into(),
            (Self::Timestamp, b'-' | b'0'..=b'9') => timestamp(json)?.into(),
            (Self::Array(element), b'[') => {
                let mut literal = String::new();
                push_array(&mut literal, element, json, 1)?;
                literal.into()
            }
            (_, b'"') => unquote(json)?,
            _ => json.into(),
        }))
    }
}

fn unquote(json: &str) -> Result<Cow<'_, str>, &'static str> {
    if !json.contains('\\') {
        return Ok(json[1..json.len() - 1].into());
    }
    let text: String = serde_json::from_str(json).map_err(|_| "has half of a surrogate pair")?;
    if text.contains('\0') {
        return Err("has a NUL character, which PostgreSQL cannot store in text");
    }
    Ok(text.into())
}

fn hex(json: &str) -> Result<String, &'static str> {
    let bytes = serde_json::from_str(json).ok().and_then(|json| field_bytes(json).ok());
    let mut text = String::from("\\x");
    for byte in bytes.flatten().ok_or("is neither text nor valid base64")?.iter() {
        write!(text, "{byte:02x}").expect("a String accepts every write");
    }
    Ok(text)
}

/// A number counts milliseconds since the Unix epoch, as a record's own timestamp does.
fn timestamp(json: &str) -> Result<String, &'static str> {
    let millis: i64 = json.parse().map_err(|_| "is not a whole number of milliseconds")?;
    let time = OffsetDateTime::from_unix_timestamp_nanos(i128::from(millis) * 1_000_000).ok();
    let time = time.filter(|time| time.year() > 0).ok_or("is not a time in the years 1 to 9999, in milliseconds")?;
    let (hour, minute, second, milli) = time.to_hms_milli();
    Ok(format!("{} {hour:02}:{minute:02}:{second:02}.{milli:03}+00", time.date()))
}

fn push_array(out: &mut String, element: &ColumnKind, json: &str, dimension: usize) -> Result<(), &'static str> {
    if dimension > ARRAY_DIMENSIONS {
        return Err("is an array of more than six dimensions");
    }
    let items: Vec<&RawValue> = serde_json::from_str(json).map_err(|_| "is not an array")?;
    out.push('{');
    for (index, item) in items.into_iter().map(RawValue::get).enumerate() {
        if index > 0 {
            out.push(',');
        }
        if item.starts_with('[') && *element != ColumnKind::Json {
            push_array(out, element, item, dimension + 1)?;
        } else if let Some(text) = element.text(item)? {
            out.push('"');
            out.push_str(&text.replace('\\', "\\\\").replace('"', "\\\""));
            out.push('"');
        } else {
            out.push_str("NULL");
        }
    }
    out.push('}');
    Ok(())
}
