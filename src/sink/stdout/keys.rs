//! The keys of the `stdout` sink.

use crate::config::declare::{KeyReader, OneOf, keys};

keys! {
    KEYS = "The `stdout` sink";
    FORMAT: OneOf<SinkFormat> = "sink.format",
        OneOf(&[(&["json"], SinkFormat::Json), (&["value"], SinkFormat::Value)]), Is("json"), Value,
        "Each record as a line of JSON, or its raw value.";
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SinkFormat {
    Json,
    Value,
}

pub(crate) fn read(reader: &mut KeyReader<'_>) -> SinkFormat {
    reader.value(FORMAT)
}
