//! The keys that say how a record becomes JSON.

use super::Formats;
use super::jq::JqProgram;
use crate::config::declare::{KeyReader, OneOf, Parsed, RegistrySettings, Value, keys};

const ENCODINGS: OneOf<FieldFormat> = OneOf(&[
    (&["auto"], FieldFormat::Auto),
    (&["text"], FieldFormat::Text),
    (&["json"], FieldFormat::Json),
    (&["base64"], FieldFormat::Base64),
    (&["registry"], FieldFormat::Registry),
]);

keys! {
    KEYS = "Formats";
    KEY: OneOf<FieldFormat> = "format.key", ENCODINGS, Is("auto"), Value,
        "How a record's key appears in [its JSON](formats.md). A record that does not fit is rejected.";
    VALUE: OneOf<FieldFormat> = "format.value", ENCODINGS, Is("auto"), Value, "The same for its value.";
    JQ: Parsed<JqProgram> = "sink.jq", Parsed("a jq program", program), Unset, Written,
        "[Filters and reshapes](formats.md#jq) each record's JSON. Each result is one output, and none drops the record.";
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum FieldFormat {
    /// Text becomes a string, and other bytes become base64.
    #[default]
    Auto,
    Text,
    Json,
    Base64,
    Registry,
}

/// The result has no decoder yet. `Formats::load` adds it.
pub(super) fn read(reader: &mut KeyReader<'_>) -> Formats {
    let [key, value] = [KEY, VALUE].map(|key| {
        let format = reader.value(key);
        if format == FieldFormat::Registry && !cfg!(feature = "registry") {
            reader.refuse(key, super::needs_feature("registry"));
        }
        format
    });
    let formats = Formats { key, value, jq: reader.optional(JQ), decoder: None };
    if formats.uses_registry() {
        RegistrySettings::read(reader);
    } else {
        RegistrySettings::note_unused(reader);
    }
    formats
}

/// Reports the mistakes in these keys.
pub(crate) fn check(reader: &mut KeyReader<'_>) {
    read(reader);
}

fn program(value: &Value) -> Result<JqProgram, String> {
    if value.array.is_some() {
        return Err("takes a program in a string, not a list".into());
    }
    JqProgram::compile(&value.text)
}
