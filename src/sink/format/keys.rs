//! The keys that say how a record's key and value appear in its JSON.

use crate::config::declare::{KeyReader, OneOf, keys};

const ENCODINGS: OneOf<FieldFormat> = OneOf(&[
    (&["auto"], FieldFormat::Auto),
    (&["text"], FieldFormat::Text),
    (&["json"], FieldFormat::Json),
    (&["base64"], FieldFormat::Base64),
]);

keys! {
    KEYS = "Formats";
    KEY: OneOf<FieldFormat> = "format.key", ENCODINGS, Is("auto"), Value,
        "How a record's key appears in [its JSON](sinks.md#a-record-as-json). A record that does not fit is rejected.";
    VALUE: OneOf<FieldFormat> = "format.value", ENCODINGS, Is("auto"), Value, "The same for its value.";
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum FieldFormat {
    /// Text becomes a string, and other bytes become base64.
    #[default]
    Auto,
    Text,
    Json,
    Base64,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Formats {
    pub key: FieldFormat,
    pub value: FieldFormat,
}

impl Formats {
    pub(crate) fn read(reader: &mut KeyReader<'_>) -> Self {
        Self { key: reader.value(KEY), value: reader.value(VALUE) }
    }
}
