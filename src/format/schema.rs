//! A schema of any of the three types, ready to decode with.

use super::avro::AvroSchema;
use super::framing::Framed;
use super::json;
use super::limits::MAX_JSON_BYTES;
use super::protobuf::ProtobufSchema;
use crate::limits::MIB;

/// A schema as the registry gives it.
pub(crate) struct SchemaText {
    /// The name under which another schema refers to it.
    pub name: String,
    pub text: String,
}

pub(crate) enum CompiledSchema {
    Avro(AvroSchema),
    Protobuf(ProtobufSchema),
    /// The payload is JSON already. Its producer has validated it, if anyone was to.
    Json,
}

impl CompiledSchema {
    /// Each of `references` comes after those that it refers to.
    pub(crate) fn compile(schema_type: &str, text: &str, references: &[SchemaText]) -> Result<Self, String> {
        match schema_type {
            "AVRO" => AvroSchema::compile(text, references).map(Self::Avro),
            "PROTOBUF" => ProtobufSchema::compile(text, references).map(Self::Protobuf),
            "JSON" => Ok(Self::Json),
            other => Err(format!("its type is {other:?}, and not Avro, Protobuf or JSON Schema")),
        }
    }

    pub(super) fn type_name(&self) -> &'static str {
        match self {
            Self::Avro(_) => "Avro",
            Self::Protobuf(_) => "Protobuf",
            Self::Json => "JSON",
        }
    }

    /// Appends the payload as JSON on one line. After an error it has appended nothing.
    pub(crate) fn decode(&self, framed: Framed<'_>, out: &mut Vec<u8>) -> Result<(), String> {
        let start = out.len();
        let outcome = match self {
            _ if framed.payload.len() > MAX_JSON_BYTES => Err(too_much_json()),
            Self::Avro(schema) => schema.decode(framed.payload, out),
            Self::Protobuf(schema) => schema.decode(framed, out),
            Self::Json => json::validate(framed.payload).map(|()| json::push_on_one_line(out, framed.payload)),
        };
        if outcome.is_err() {
            out.truncate(start);
        }
        outcome
    }
}

pub(super) fn too_much_json() -> String {
    format!("it is over the limit of {} MiB as JSON", MAX_JSON_BYTES / MIB)
}
