//! Decides whether a record fits `format.key` and `format.value`. A sink asks before it writes any of the record.

pub(super) mod keys;
pub(crate) mod object;

use serde::de::IgnoredAny;

use self::keys::{FieldFormat, Formats};
use crate::{Failure, Record};

impl Formats {
    #[inline]
    pub(super) fn check(&self, record: &Record<'_>) -> Result<(), Failure> {
        check("key", self.key, record.key())?;
        check("value", self.value, record.value())
    }
}

/// A null fits every format. No message quotes the record.
fn check(field: &str, format: FieldFormat, bytes: Option<&[u8]>) -> Result<(), Failure> {
    let (FieldFormat::Text | FieldFormat::Json, Some(bytes)) = (format, bytes) else { return Ok(()) };
    let misfit = |what: &str, error: &dyn std::error::Error| {
        Failure::reject(format!("the {field} is not {what}, as format.{field} requires: {error}"))
    };
    let text = str::from_utf8(bytes).map_err(|error| misfit("UTF-8", &error))?;
    if format == FieldFormat::Json {
        // Skipping builds nothing and does not recurse, so any size and depth are safe.
        serde_json::from_str::<IgnoredAny>(text).map_err(|error| misfit("JSON", &error))?;
    }
    Ok(())
}
