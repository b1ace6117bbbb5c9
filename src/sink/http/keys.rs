//! The keys of the `http` sink.

use crate::config::declare::{Count, KeyReader, Parsed, Value, keys};
use crate::sink::remote::keys::{HiddenText, RemoteSettings};

keys! {
    KEYS = "The `http` sink";
    HEADERS: Parsed<Vec<HiddenText>> = "sink.headers", Parsed("a list of `Name: value`", headers), Unset, Nothing,
        "Added to each request. Several need an array, because a value may hold commas.";
    BATCH_RECORDS: Count = "sink.batch.records", Count(1, 100_000), Is("1"), Value,
        "Above 1, each request is [an array](sinks.md#batches) of up to this many records.";
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct HttpSettings {
    pub remote: RemoteSettings,
    pub headers: Vec<HiddenText>,
    pub batch_records: usize,
}

pub(crate) fn read(reader: &mut KeyReader<'_>, remote: RemoteSettings) -> HttpSettings {
    let headers = reader.optional(HEADERS).unwrap_or_default();
    HttpSettings { remote, headers, batch_records: reader.value(BATCH_RECORDS) as usize }
}

fn headers(value: &Value) -> Result<Vec<HiddenText>, String> {
    let array = value.as_array();
    if array.is_none() && value.text.trim_start().starts_with('[') {
        return Err("is not a valid array; write `[\"Name: value\", \"Name: value\"]`".into());
    }
    Ok(array.unwrap_or_else(|| vec![value.text.clone()]).into_iter().map(HiddenText).collect())
}
